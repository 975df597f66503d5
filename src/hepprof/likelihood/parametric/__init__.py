"""The likelihood of channels that are made of shapes or of a formula."""

from collections.abc import Mapping

from hepprof.errors import ModelError
from hepprof.likelihood.evaluation import Evaluator
from hepprof.likelihood.parametric.binned import BinnedEvaluator
from hepprof.likelihood.parametric.points import curve_evaluator
from hepprof.likelihood.parametric.unbinned import UnbinnedEvaluator
from hepprof.likelihood.parametric.weighted import ScatteredBinsEvaluator, WeightedEvaluator
from hepprof.model.parametric.channel import BinnedChannel, UnbinnedChannel
from hepprof.model.parametric.points import CurveChannel
from hepprof.model.parts import Part


def parametric_evaluator(part: Part, position: Mapping[str, int]) -> Evaluator:
    if isinstance(part, UnbinnedChannel):
        return (UnbinnedEvaluator if part.data.first_fit is None else WeightedEvaluator)(part, position)
    if isinstance(part, BinnedChannel):
        is_plain = part.data.first_fit is None and not part.expectation.is_simulated
        return (BinnedEvaluator if is_plain else ScatteredBinsEvaluator)(part, position)
    if isinstance(part, CurveChannel):
        return curve_evaluator(part, position)
    raise ModelError(f"{part.name!r} is a {type(part).__name__}, which has no likelihood")
