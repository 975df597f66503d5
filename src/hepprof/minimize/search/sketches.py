"""Quick estimates of the minimum with each function of an envelope."""

import math
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.evaluation import FISHER, HESSIAN, Evaluation
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Minimum, local_minimum
from hepprof.minimize.local.metric import EigenMetric, Metric, cholesky_metric
from hepprof.minimize.local.newton import descend
from hepprof.minimize.local.plain import Minima, plain_minima
from hepprof.minimize.problem import Problem
from hepprof.minimize.search.restarts import further_starts

if TYPE_CHECKING:
    from hepprof.likelihood.envelopes.categories import Category
    from hepprof.likelihood.envelopes.evaluator import Envelopes

GAIN = 1e-6
_PRECISION, _PLAIN_PRECISION = 1e-3, 1e-4
_BEYOND_RESTARTS = 10.0  # a function this far above the best one is not searched for its other minima


class Sketch(NamedTuple):
    """A point near a minimum, with its gradient `whitened` by the metric, and an `estimate` of the minimum."""

    point: Evaluation
    metric: Metric
    whitened: Floats
    estimate: float

    @classmethod
    def around(cls, point: Evaluation, curvature: Floats, pinned: Mask) -> "Sketch":
        pinned = pinned | ~curvature.any(axis=0)
        metric = cholesky_metric(curvature, pinned) or EigenMetric(curvature, pinned)
        whitened = metric.whiten(point.gradient[: point.size])
        return cls(point, metric, whitened, point.value - 0.5 * float(whitened @ whitened))

    def is_regular(self, held: Mask) -> bool:
        """Whether every free parameter has an effect of its own."""
        return not isinstance(self.metric, EigenMetric) and bool(self.point.curvature.diagonal()[~held].all())

    def quadratic(self, curvature: Floats, shared: Indices) -> tuple[float, Floats, Floats]:
        """The minimum, and its gradient and curvature by the held `shared` parameters, as the others follow."""
        rows = curvature[shared]
        coupling = np.array([self.metric.whiten(row) for row in rows]).reshape(len(shared), len(self.whitened))
        slope = self.point.gradient[shared] - coupling @ self.whitened
        return self.estimate, slope, rows[:, shared] - coupling @ coupling.T


def quadratic_at(minimum: Minimum, shared: Indices) -> tuple[float, Floats, Floats]:
    """`Sketch.quadratic` for a fit in which the `shared` parameters may have been free."""
    pinned = minimum.metric.pinned.copy()
    pinned[shared] = True
    return Sketch.around(minimum.point, minimum.curvature, pinned).quadratic(minimum.curvature, shared)


class Search(NamedTuple):
    """The fit that is being made: its `start`, what it holds, and its bounds, over all parameters."""

    likelihood: Likelihood
    start: Floats
    held: Mask
    lower: Floats
    upper: Floats

    @property
    def envelopes(self) -> "Envelopes":
        assert self.likelihood.envelopes is not None
        return self.likelihood.envelopes

    @property
    def box(self) -> tuple[Mask, Floats, Floats]:
        return self.held, self.lower, self.upper

    def within(self, category: "Category") -> "Search":
        """That of a category's own parameters."""
        own = category.parameters
        held = self.held[own] | category.shared
        return Search(category.within(self.likelihood), self.start[own], held, self.lower[own], self.upper[own])

    def combinations(self, x: Floats) -> Iterator[Floats]:
        """`x` with each combination of the choices that are free."""
        envelopes = self.envelopes
        free = [
            (i, len(c.options)) for i, c in zip(envelopes.positions, envelopes.choices, strict=True) if not self.held[i]
        ]
        for options in product(*(range(count) for _, count in free)):
            changed = x.copy()
            for (index, _), option in zip(free, options, strict=True):
                changed[index] = option
            yield changed

    def sketches(
        self, starts: Floats, watched: Indices, rival: float, margin: float, follows: Mask | None = None
    ) -> Minima:
        """Rows for `starts` by (combination, point). The value is infinite for what cannot describe the data.

        Those more than `margin` above the `rival`, or above another one at their point, are less precise.
        A point that `follows` starts from the minimum at the one before.
        """
        count, points, size = starts.shape
        follows = np.zeros(points, dtype=bool) if follows is None else follows
        rows, chained = starts.reshape(-1, size), np.concatenate([follows] * count or [follows[:0]])
        found = plain_minima(self.likelihood, self.box, rows, watched, _PLAIN_PRECISION, chained)
        for row in np.isnan(found.values).nonzero()[0].tolist():
            start = np.where(self.held, rows[row], found.x[row - 1]) if chained[row] else rows[row]
            lowest = float(np.fmin.reduce(found.values[row % points :: points], initial=rival))
            if (sketch := self._sketch(start, lowest + margin)) is None:
                found.values[row] = math.inf
                continue
            found.x[row], found.values[row] = sketch.point.x, sketch.estimate
            if len(watched):
                _, found.slopes[row], found.bends[row] = sketch.quadratic(sketch.point.curvature, watched)
        return found

    def _sketch(self, x: Floats, lowest: float) -> Sketch | None:
        """Newton steps for the functions chosen in `x`, as far as their height above `lowest` deserves, and
        an estimate of the minimum. None if they cannot describe the data."""
        problem = Problem.of(self.likelihood, self.held, self.lower, self.upper, x)
        own = self.envelopes.optional[: len(problem.held)] & ~problem.held
        fresh = x.copy()
        np.copyto(fresh[: len(own)], self.likelihood.start[: len(own)], where=own)
        is_warm = (fresh != x).any()
        found = _descent(problem, x, HESSIAN if is_warm else FISHER, lowest)
        is_far = found is not None and found.estimate > lowest + _BEYOND_RESTARTS
        starts = [] if is_far or not self.likelihood.has_restarts else list(further_starts(problem, x))
        # A term that an earlier fit switched off cannot find its way back, so start anew as well.
        if not starts and is_warm and (found is None or not found.is_regular(problem.held)):
            starts = [fresh]
        for start in starts:
            other = _descent(problem, start, FISHER, min(lowest, math.inf if found is None else found.estimate))
            if other is not None and (found is None or other.estimate < found.estimate - GAIN):
                found = other
        if starts and found is not None and found.point.value - found.estimate > _PRECISION:
            return _descent(problem, found.point.x, HESSIAN, math.inf)  # such a function is far from quadratic
        return found


def _descent(problem: Problem, start: Floats, order: int, lowest: float) -> Sketch | None:
    if (point := problem.evaluate(start, order)).value == math.inf:
        return None
    point, metric, _ = descend(problem, point, _PRECISION, lowest)
    whitened = metric.whiten(point.gradient[: point.size])
    fall = 0.5 * float(whitened @ whitened)
    # What a last step promises only counts if no bound can change it.
    if fall > _PRECISION and (
        isinstance(metric, EigenMetric)
        or (metric.pinned != problem.held).any()
        or not problem.contains(point.x[: point.size] - metric.step(whitened))
    ):
        point, metric, arrived = descend(problem, point, _PRECISION)
        if not arrived and (minimum := local_minimum(problem, point)).nll < point.value:
            point, metric = problem.evaluate(minimum.x, HESSIAN), minimum.metric
        whitened, fall = np.zeros(metric.dimension), 0.0
    return Sketch(point, metric, whitened, point.value - fall)
