"""The test of `conditional=`: do all components share one density of the per-event arguments?

If they do, the components' fractions do not change with those arguments. This is the score test of that,
against fractions that change linearly or quadratically. Fitted shape parameters only make it conservative.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce

import numpy as np

from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.functions import exp
from hepprof.formula.nodes import Formula, Symbol
from hepprof.model.parametric.channel import Expectation
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.density import ONE, ZERO, Density
from hepprof.model.shapes.marginals import marginal, term_marginal

_WEIGHT, _EVENT_WEIGHT = Symbol("\0weight"), Symbol("\0event weight")
_ROWS_FOR_QUARTILES = 500


def _moments(formulas: Sequence[Formula]) -> Outputs:
    weight, event_weight, *scores = formulas
    sums = [weight * score for score in scores]
    size = len(scores)
    sums += [event_weight * sums[min(i, j)] * scores[max(i, j)] for i in range(size) for j in range(size)]
    return Outputs(sums, [ZERO] * len(sums))


def shared_density_p_value(expectation: Expectation, values: Mapping[str, float], data: Events) -> float:
    """The p-value of the hypothesis that a conditional channel's components share one density, at a fit."""
    return _test_of(expectation).p_value(values, data)


class _ScoreTest:
    def __init__(self, expectation: Expectation) -> None:
        mixture, region = expectation.mixture, expectation.region
        parts = [(shape.density(), marginal(shape, region)) for shape in mixture.children]
        if len(parts) == 1:  # the parts of a sum have fractions too
            terms = mixture.terms()
            parts = [(reduce(Density.times, (f.density() for f in t.factors)), term_marginal(t, region)) for t in terms]
        whole = mixture.density()
        excesses = [
            part.factor * exp(part.exponent - whole.exponent) / whole.factor - share * expectation.per_fitted_event
            for part, share in parts
        ]
        trends: list[Formula] = [ONE]
        self._names = [observable.name for observable in expectation.conditional]
        for observable in expectation.conditional:
            offset = observable - Symbol(f"\0middle {observable.name}")
            bounded = offset / (abs(offset) + Symbol(f"\0spread {observable.name}"))
            trends += [bounded, bounded * bounded]
        self._parts, self._size = len(parts), len(parts) * len(trends)
        self._graph = Graph([_WEIGHT, _EVENT_WEIGHT, *(trend * excess for trend in trends for excess in excesses)])

    def p_value(self, values: Mapping[str, float], data: Events) -> float:
        from scipy.special import chdtrc

        if self._parts < 2 or not len(data):
            return 1.0
        named = {**values, **data.columns, _WEIGHT.name: 1.0 if data.weights is None else data.weights}
        named[_EVENT_WEIGHT.name] = 1.0 if data.event_weight is None else data.event_weight
        for name in self._names:
            some = np.sort(data.columns[name][:: len(data) // _ROWS_FOR_QUARTILES + 1])
            named[f"\0middle {name}"] = some[len(some) // 2]
            named[f"\0spread {name}"] = (some[9 * len(some) // 10] - some[len(some) // 10]) or np.ptp(some) or 1.0
        sums = self._graph.values(named, "compiled", _moments)
        if not np.isfinite(sums).all():
            return 1.0
        scores, covariance = sums[: self._size], sums[self._size :].reshape(self._size, self._size)
        # What constant changes of the fractions explain is taken off.
        everything, rank = _chi_squared(scores, covariance)
        constant, constant_rank = _chi_squared(scores[: self._parts], covariance[: self._parts, : self._parts])
        return float(chdtrc(rank - constant_rank, max(everything - constant, 0.0))) if rank > constant_rank else 1.0


_test_of = lru_cache(maxsize=16)(_ScoreTest)


def _chi_squared(scores: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """The chi-squared of the scores and its degrees of freedom, which are fewer since the fractions add up to 1."""
    errors = np.sqrt(covariance.diagonal())
    errors = np.where(errors > 1e-10 * errors.max(), errors, np.inf)
    variances, axes = np.linalg.eigh(covariance / errors / errors[:, None])
    kept = variances > 1e-9
    return float((((scores / errors) @ axes)[kept] ** 2 / variances[kept]).sum()), int(kept.sum())
