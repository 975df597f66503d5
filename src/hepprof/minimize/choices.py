"""The search over the functions of envelopes.

One category simply tries each function. With several, each function is fitted within its own category only,
which gives its -ln L as a quadratic in the parameters that the categories share. Combinations are compared
on those quadratics, and only the promising ones are fitted in full, so the cost is linear in the categories.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import ZeroLikelihoodError
from hepprof.likelihood.evaluation import FISHER, HESSIAN, Evaluation
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.combinations import Quadratics, promising_combinations
from hepprof.minimize.local import Alternative, Minimum, local_minimum
from hepprof.minimize.metric import EigenMetric, Metric, cholesky_metric
from hepprof.minimize.newton import descend
from hepprof.minimize.problem import Problem
from hepprof.minimize.restarts import further_starts

if TYPE_CHECKING:
    from hepprof.likelihood.envelopes import Envelopes

Refit = Callable[[Floats], Minimum]
_GAIN = 1e-6
_PRECISION = 1e-3
_CLOSE = 0.02  # a function that is estimated to be within this of the best one is fitted in full
_BEYOND_RESTARTS = 10.0  # a function this far above the best one is not searched for its other minima
_MAX_ROUNDS = 50


class Sketch(NamedTuple):
    """A point near a minimum, with its gradient `whitened` by the metric, and an `estimate` of the minimum."""

    point: Evaluation
    metric: Metric
    whitened: Floats
    estimate: float

    def is_regular(self, held: Mask) -> bool:
        """Whether every free parameter has an effect of its own."""
        return not isinstance(self.metric, EigenMetric) and bool(self.point.curvature.diagonal()[~held].all())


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

    def combinations(self, x: Floats) -> Iterator[Floats]:
        """`x` with each combination of the choices that are free."""
        envelopes = self.envelopes
        free = [
            (i, len(c.options)) for i, c in zip(envelopes.positions, envelopes.choices, strict=True) if not self.held[i]
        ]
        for options in product(*(range(count) for _, count in free)):
            changed = x.copy()
            changed[[index for index, _ in free]] = options
            yield changed

    def sketch(self, x: Floats, lowest: float) -> Sketch | None:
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
            if other is not None and (found is None or other.estimate < found.estimate - _GAIN):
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


def best_functions(search: Search, minimum: Minimum, refit: Refit) -> Minimum:
    """The lowest minimum over the free choices, with the others as its `alternatives`."""
    several = len(search.likelihood.categories) > 1
    tried = {_key(search, minimum.x)}
    for _ in range(_MAX_ROUNDS):
        alternatives, candidates = (_by_category if several else _one_by_one)(search, minimum)
        best = minimum
        for x, bound in candidates:
            if bound < best.nll and (key := _key(search, x)) not in tried:
                tried.add(key)
                try:
                    other = refit(x)
                except ZeroLikelihoodError:
                    continue
                best = other if other.nll < best.nll - _GAIN else best
        if best is minimum or not several:
            break
        minimum = best
    # The other functions' parameters ride along, as starts for the next fit.
    idle = search.envelopes.optional & ~search.held
    idle &= search.envelopes.held(best.x)
    for alternative in alternatives:
        used = idle & ~search.envelopes.held(alternative.x)
        best.x[used] = alternative.x[used]
    return replace(best, alternatives=tuple(alternatives))


def _key(search: Search, x: Floats) -> bytes:
    return x[search.envelopes.positions].tobytes()


def _one_by_one(search: Search, minimum: Minimum) -> tuple[list[Alternative], list[tuple[Floats, float]]]:
    alternatives, candidates = [Alternative(minimum.nll, minimum.x)], []
    for x in search.combinations(minimum.x):
        if (x != minimum.x).any():
            found = search.sketch(x, min(alternative.nll for alternative in alternatives))
            if found is None:  # a full fit looks harder for a start
                candidates.append((x, -math.inf))
            else:
                alternatives.append(Alternative(found.estimate, found.point.x))
    candidates += [(other.x, other.nll - _CLOSE) for other in sorted(alternatives, key=lambda other: other.nll)]
    return alternatives, candidates


def _by_category(search: Search, minimum: Minimum) -> tuple[list[Alternative], list[tuple[Floats, float]]]:
    whole, x = search.likelihood, minimum.x
    is_shared = np.zeros(len(x), dtype=bool)
    for category in whole.categories:
        is_shared[category.parameters[category.shared]] = True
    shared = np.flatnonzero(is_shared & ~search.held)
    place_of = np.full(len(x), -1)
    place_of[shared] = np.arange(len(shared))
    options: list[list[tuple[Indices, Floats]]] = []
    terms: list[list[tuple[float, Floats, Floats]]] = []
    for category in whole.categories:
        own, present = category.parameters, x[category.parameters]
        held = (search.held | is_shared)[own]
        part = Search(category.within(whole), search.start[own], held, search.lower[own], search.upper[own])
        inside = (place_of[own] >= 0).nonzero()[0]
        spread = np.eye(len(shared))[place_of[own][inside]]
        point = part.likelihood.evaluate(present, HESSIAN, _NO_LOCALS)
        pinned = Problem.of(part.likelihood, held, part.lower, part.upper, present).pinned(point)
        here = _quadratic(_around(point, point.curvature, pinned), point.curvature, inside)
        options.append([(own, present)])
        terms.append([(0.0, np.zeros(len(shared)), np.zeros((len(shared), len(shared))))])
        for start in part.combinations(present):
            if (start != present).any() and (found := part.sketch(start, here[0] + 1)):
                value, slope, bend = _quadratic(found, found.point.curvature, inside)
                options[-1].append((own, found.point.x))
                terms[-1].append((value - here[0], (slope - here[1]) @ spread, spread.T @ (bend - here[2]) @ spread))
    pinned = minimum.metric.pinned | (place_of >= 0)[: minimum.point.size]
    base = _quadratic(_around(minimum.point, minimum.curvature, pinned), minimum.curvature, shared)
    quadratics = Quadratics(base[1], base[2], terms, search.lower[shared] - x[shared], search.upper[shared] - x[shared])

    def start_of(combination: tuple[int, ...], step: Floats) -> Floats:
        moved = x.copy()
        for listed, option in zip(options, combination, strict=True):
            if option:
                moved[listed[option][0]] = listed[option][1]
        moved[shared] += step
        return moved

    neighbours, promising = promising_combinations(quadratics)
    alternatives = [Alternative(minimum.nll + rise, start_of(chosen, step)) for chosen, rise, step in neighbours]
    return alternatives, [(start_of(chosen, step), minimum.nll + bound) for chosen, bound, step in promising]


_NO_LOCALS = np.zeros(0, dtype=bool)


def _around(point: Evaluation, curvature: Floats, pinned: Mask) -> Sketch:
    pinned = pinned | ~curvature.any(axis=0)
    metric = cholesky_metric(curvature, pinned) or EigenMetric(curvature, pinned)
    whitened = metric.whiten(point.gradient[: point.size])
    return Sketch(point, metric, whitened, point.value - 0.5 * float(whitened @ whitened))


def _quadratic(sketch: Sketch, curvature: Floats, shared: Indices) -> tuple[float, Floats, Floats]:
    """The minimum, and its gradient and curvature by the held `shared` parameters, as the others follow."""
    rows = curvature[shared]
    coupling = np.array([sketch.metric.whiten(row) for row in rows]).reshape(len(shared), len(sketch.whitened))
    slope = sketch.point.gradient[shared] - coupling @ sketch.whitened
    return sketch.estimate, slope, rows[:, shared] - coupling @ coupling.T
