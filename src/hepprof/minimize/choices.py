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
from hepprof.minimize.local import Alternative, Minimum
from hepprof.minimize.metric import EigenMetric, cholesky_metric
from hepprof.minimize.newton import descend
from hepprof.minimize.problem import Problem
from hepprof.minimize.restarts import further_starts

if TYPE_CHECKING:
    from hepprof.likelihood.envelopes import Envelopes

Refit = Callable[[Floats], Minimum]
_GAIN = 1e-6
_CLOSE = 0.02  # a function that is estimated to be within this of the best one is fitted in full
_BEYOND_RESTARTS = 10.0  # a function this far above the best one is not searched for its other minima
_MAX_ROUNDS = 50


class Sketch(NamedTuple):
    """A point near a minimum, and an `estimate` of that. It `is_regular` if every free parameter has an effect."""

    point: Evaluation
    estimate: float
    is_regular: bool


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
        fresh[: len(own)][own] = self.likelihood.start[: len(own)][own]
        is_warm = (fresh != x).any()
        found = _descent(problem, x, HESSIAN if is_warm else FISHER, lowest)
        if found is not None and found.estimate > lowest + _BEYOND_RESTARTS and found.is_regular:
            return found
        starts = list(further_starts(problem, x if found is None else found.point.x))
        # A term that an earlier fit switched off cannot find its way back, so start anew as well.
        if not starts and is_warm and (found is None or not found.is_regular):
            starts = [fresh]
        for start in starts:
            other = _descent(problem, start, FISHER, min(lowest, math.inf if found is None else found.estimate))
            if other is not None and (found is None or other.estimate < found.estimate - _GAIN):
                found = other
        return found


def _descent(problem: Problem, start: Floats, order: int, lowest: float) -> Sketch | None:
    if (point := problem.evaluate(start, order)).value == math.inf:
        return None
    point, metric, _ = descend(problem, point, 1e-3, lowest)
    whitened = metric.whiten(point.gradient[: point.size])
    is_regular = not isinstance(metric, EigenMetric) and bool(point.curvature.diagonal()[~problem.held].all())
    return Sketch(point, point.value - 0.5 * float(whitened @ whitened), is_regular)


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
    options: list[list[tuple[Indices, Floats]]] = []
    terms: list[list[tuple[float, Floats, Floats]]] = []
    for category in whole.categories:
        own = category.parameters
        held = (search.held | is_shared)[own]
        part = Search(category.within(whole), search.start[own], held, search.lower[own], search.upper[own])
        places, inside = np.flatnonzero(np.isin(shared, own)), np.flatnonzero(np.isin(own, shared))
        here = _quadratic(part, part.likelihood.evaluate(x[own], HESSIAN, _NO_LOCALS), inside)
        options.append([(own, x[own])])
        terms.append([(0.0, np.zeros(len(shared)), np.zeros((len(shared), len(shared))))])
        for start in part.combinations(x[own]):
            if (start != x[own]).any() and (found := part.sketch(start, here[0] + 1)):
                value, slope, bend = _quadratic(part, found.point, inside)
                gradient, curvature = np.zeros(len(shared)), np.zeros((len(shared), len(shared)))
                gradient[places], curvature[np.ix_(places, places)] = slope - here[1], bend - here[2]
                options[-1].append((own, found.point.x))
                terms[-1].append((value - here[0], gradient, curvature))
    base = _profiled(minimum.point.gradient[: minimum.point.size], minimum.curvature, minimum.metric.pinned, shared)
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


def _quadratic(part: Search, point: Evaluation, shared: Indices) -> tuple[float, Floats, Floats]:
    pinned = Problem.of(part.likelihood, part.held, part.lower, part.upper, point.x).pinned(point)
    fall, slope, bend = _profiled(point.gradient, point.curvature, pinned, shared)
    return point.value - fall, slope, bend


def _profiled(gradient: Floats, curvature: Floats, pinned: Mask, shared: Indices) -> tuple[float, Floats, Floats]:
    """What is left to gain, and the gradient and curvature by the `shared` parameters, as the others follow."""
    pinned = pinned | ~curvature.any(axis=0)
    pinned[shared] = True
    metric = cholesky_metric(curvature, pinned) or EigenMetric(curvature, pinned)
    whitened = metric.whiten(gradient)
    coupling = np.array([metric.whiten(curvature[index]) for index in shared]).reshape(len(shared), len(whitened))
    bend = curvature[np.ix_(shared, shared)] - coupling @ coupling.T
    return 0.5 * float(whitened @ whitened), gradient[shared] - coupling @ whitened, bend
