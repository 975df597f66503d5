"""The likelihood ratio between a model and the saturated one, which has a free expectation in every bin."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from hepprof.arrays import Floats
from hepprof.inference.submodels import fitted_parts
from hepprof.likelihood.evaluation import VALUE, Evaluation
from hepprof.likelihood.likelihood import Dataset, Likelihood
from hepprof.likelihood.terms import MultivariateGaussianEvaluator, TermEvaluator
from hepprof.minimize.covariance import measured_directions
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.model.model import Model
from hepprof.model.parametric.channel import ParametricChannel
from hepprof.model.parametric.events import Counts
from hepprof.model.parametric.points import EfficiencyChannel, Points
from hepprof.model.parts import Channel, Part

_NO_EVENTS = (TermEvaluator, MultivariateGaussianEvaluator)


class Bins(NamedTuple):
    observed: Floats
    expected: Floats
    chi_square: float | None = None

    @property
    def deviance(self) -> float:
        if self.chi_square is not None:
            return self.chi_square
        return max(2 * float(kl_div(self.observed, self.expected).sum()), 0.0)

    @property
    def used(self) -> Floats:
        """The expectations of the bins that can hold an event. Gaussian points count as infinitely full."""
        if self.chi_square is not None:
            return np.full(len(self.observed), np.inf)
        return self.expected[self.expected > 0]


def counts_of(likelihood: Likelihood, x: Floats) -> dict[str, Bins]:
    """The bins of every channel in the fit; none may be unbinned."""
    counts = {}
    for evaluator, data in zip(likelihood.evaluators, likelihood.data.parts, strict=True):
        if isinstance(data, Points):
            evaluator.add(total := Evaluation(x, x, likelihood.outer, VALUE, None), data)
            (name,) = evaluator.as_model_data(data)
            counts[name] = Bins(data.values, data.values, 2 * total.value)
        elif not isinstance(evaluator, _NO_EVENTS):
            expected = evaluator.as_model_data(evaluator.expected(x))
            for name, observed in evaluator.as_model_data(data).items():
                counts[name] = Bins(_contents(observed), _contents(expected[name]))
    return counts


def _contents(data: Floats | Counts) -> Floats:
    return data.values if isinstance(data, Counts) else data


def misfit(fitter: Fitter, x: Floats, counts: dict[str, Bins]) -> float:
    """The channels' deviances, and twice what the terms and the constraints of free parameters add to -ln L."""
    likelihood = fitter.likelihood
    centres = np.where(fitter.held, x, likelihood.data.centres)
    total = Evaluation(x.copy(), centres, likelihood.outer, VALUE, None)
    likelihood.constraints.add(total)
    for evaluator, data in zip(likelihood.evaluators, likelihood.data.parts, strict=True):
        if isinstance(evaluator, _NO_EVENTS):
            evaluator.add(total, data)
        elif evaluator is likelihood.templates:  # at its own expectation, only its local constraints are left
            evaluator.add(total, evaluator.expected(x))
    return 2 * total.value + sum(bins.deviance for bins in counts.values())


def spare_bins(fitter: Fitter, minimum: Minimum, counts: dict[str, Bins]) -> int:
    """Bins and constraints, less the directions that the fit has used: not the flat ones, nor those at a bound."""
    problem, likelihood = minimum.problem, fitter.likelihood
    constraints = np.count_nonzero(likelihood.constraints.constrained[: likelihood.outer] & ~problem.held)
    used = measured_directions(minimum, problem.pinned(minimum.point))
    return sum(len(bins.used) for bins in counts.values()) + int(constraints) - used


def fixed_totals(parts: list[Part]) -> int:
    """How many numbers of events are taken from the data, each of which costs a degree of freedom."""
    trials = sum(int(np.count_nonzero(part.total)) for part in parts if isinstance(part, EfficiencyChannel))
    return trials + sum(isinstance(part, ParametricChannel) and not part.expectation.extended for part in parts)


def fitter_of_parts(model: Model, parts: list[Part], whole: Fitter, x: Floats) -> Fitter:
    """A fitter for some of the model's parts alone. It starts at `x`, and holds what `whole` holds."""
    own = {name: model.parameters[name] for part in parts for name in part.parameter_names()}  # no walk over all
    alone = Model(parts, [name for name in model.pois if name in own], parameters=list(own.values()))
    fitter = Fitter.of(alone, None, whole.minimizer)
    shared = [whole.likelihood.position[name] for name in fitter.likelihood.names]
    subject = f"{whole.subject} of {parts[0].name!r}" if len(parts) == 1 else f"part of {whole.subject}"
    return replace(fitter, start=x[shared], held=whole.held[shared], subject=subject)


class Baseline:
    """What is left of the misfit when every bin is free: that of the terms and correlated constraints alone."""

    def __init__(self, model: Model, whole: Fitter, x: Floats) -> None:
        parts = [part for part in fitted_parts(model) if not isinstance(part, Channel)]
        self._fitter = fitter_of_parts(model, parts, whole, x) if parts else None

    def of(self, likelihood: Likelihood) -> tuple[float, int]:
        """The misfit and the spare bins, for the data of the whole model's likelihood."""
        if self._fitter is None:
            return 0.0, 0
        pairs = zip(likelihood.evaluators, likelihood.data.parts, strict=True)
        parts = tuple(data for evaluator, data in pairs if isinstance(evaluator, _NO_EVENTS))
        centres = likelihood.data.centres[[likelihood.position[name] for name in self._fitter.likelihood.names]]
        fitter = self._fitter.with_data(Dataset(parts, centres), "the terms without the channels")
        minimum = fitter.minimize()
        return misfit(fitter, minimum.x, {}), spare_bins(fitter, minimum, {})
