"""The search over the functions of envelopes.

One category simply tries each function. With several, each function is fitted within its own category only,
which gives its -ln L as a quadratic in the parameters that the categories share. Combinations are compared
on those quadratics, and only the promising ones are fitted in full, so the cost is linear in the categories.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import ZeroLikelihoodError
from hepprof.likelihood.evaluation import HESSIAN
from hepprof.minimize.local.local import Alternative, Minimum
from hepprof.minimize.local.plain import NONE_WATCHED
from hepprof.minimize.problem import Problem
from hepprof.minimize.search.combinations import Quadratics, promising_combinations
from hepprof.minimize.search.sketches import GAIN, Search, Sketch, quadratic_at

Refit = Callable[[Floats], Minimum]
_CLOSE = 0.02  # a function that is estimated to be within this of the best one is fitted in full
_MAX_ROUNDS = 50
_NO_LOCALS = np.zeros(0, dtype=bool)


def first_functions(search: Search) -> Floats:
    """The start, with the function that suits each category best there.

    A function that does not suit the data would bend the signal to make up for it, and mislead the search.
    """
    x, categories = search.start.copy(), search.likelihood.categories
    parts = [(search.within(c), c.parameters) for c in categories] if len(categories) > 1 else [(search, slice(None))]
    for part, own in parts:
        found = _sketched(part, np.array(list(part.combinations(part.start))), math.inf)
        start, (nll, best) = part.start.copy(), min(found, key=lambda one: one.nll)
        if nll < math.inf:
            start[part.envelopes.positions] = best[part.envelopes.positions]
            _carry_along(part, start, found)
            x[own] = start
    return x


def _carry_along(search: Search, x: Floats, alternatives: list[Alternative]) -> None:
    """Puts the other functions' parameters into `x`, as starts for the next fit."""
    idle = search.envelopes.optional & ~search.held & search.envelopes.held(x)
    for alternative in alternatives:
        np.copyto(x, alternative.x, where=idle & ~search.envelopes.held(alternative.x))


def best_functions(search: Search, minimum: Minimum, refit: Refit) -> Minimum:
    """The lowest minimum over the free choices, with the others as its `alternatives`."""
    several = len(search.likelihood.categories) > 1
    tried = {_key(search, minimum.x)}
    for _ in range(_MAX_ROUNDS):
        alternatives, candidates = (_by_category if several else _one_by_one)(search, minimum)
        best = minimum
        for nll, x in sorted(candidates, key=lambda candidate: candidate.nll):
            # Where a sketch found the data impossible, a full fit looks harder for a start.
            if (nll < best.nll + _CLOSE or nll == math.inf) and (key := _key(search, x)) not in tried:
                tried.add(key)
                try:
                    other = refit(x)
                except ZeroLikelihoodError:
                    continue
                best = other if other.nll < best.nll - GAIN else best
        if best is minimum or not several:
            break
        minimum = best
    _carry_along(search, best.x, alternatives)
    return replace(best, alternatives=tuple(alternatives))


def _key(search: Search, x: Floats) -> bytes:
    return x[search.envelopes.positions].tobytes()


def _others(search: Search, x: Floats) -> Floats:
    """`x` with each other combination."""
    key = _key(search, x)
    return np.array([other for other in search.combinations(x) if _key(search, other) != key]).reshape(-1, len(x))


def _sketched(search: Search, starts: Floats, rival: float) -> list[Alternative]:
    found = search.sketches(starts[:, None], NONE_WATCHED, rival, margin=0)
    return list(map(Alternative, found.values.tolist(), found.x))


def _one_by_one(search: Search, minimum: Minimum) -> tuple[list[Alternative], list[Alternative]]:
    """The alternatives to report, and the candidates for a lower minimum."""
    others = _sketched(search, _others(search, minimum.x), minimum.nll)
    return [Alternative(minimum.nll, minimum.x), *(other for other in others if other.nll < math.inf)], others


def shared_parameters(search: Search) -> Indices:
    """The free ones that a category has in common with something outside it."""
    is_shared = np.zeros(len(search.held), dtype=bool)
    for category in search.likelihood.categories:
        is_shared[category.parameters[category.shared]] = True
    return np.flatnonzero(is_shared & ~search.held)


def _by_category(search: Search, minimum: Minimum) -> tuple[list[Alternative], list[Alternative]]:
    categories, x, shared = search.likelihood.categories, minimum.x, shared_parameters(search)
    parts = [search.within(category) for category in categories]
    starts = [_others(part, x[category.parameters]) for category, part in zip(categories, parts, strict=True)]
    shape = len(categories), 1 + max(map(len, starts))
    values, slopes = np.full(shape, math.inf), np.zeros((*shape, len(shared)))
    bends, options = np.zeros((*shape, len(shared), len(shared))), np.tile(x, (*shape, 1))
    values[:, 0] = 0.0  # option 0 is the present one
    for row, (category, part, others) in enumerate(zip(categories, parts, starts, strict=True)):
        present, (inside, among) = x[category.parameters], category.share_of(shared)
        spread = np.eye(len(shared))[among]
        point = part.likelihood.evaluate(present, HESSIAN, _NO_LOCALS)
        pinned = Problem.of(part.likelihood, *part.box, present).pinned(point)
        value, slope, bend = Sketch.around(point, point.curvature, pinned).quadratic(point.curvature, inside)
        found, own = part.sketches(others[:, None], inside, value, margin=1), (row, slice(1, 1 + len(others)))
        values[own], slopes[own] = found.values - value, (found.slopes - slope) @ spread
        bends[own], options[own][:, category.parameters] = spread.T @ (found.bends - bend) @ spread, found.x
    _, slope, bend = quadratic_at(minimum, shared)
    box = search.lower[shared] - x[shared], search.upper[shared] - x[shared]
    quadratics = Quadratics(slope, bend, values, slopes, bends, *box)
    rises, steps, _ = quadratics.single_changes(quadratics.present)
    neighbours = options.copy()
    neighbours[..., shared] += steps
    changes = np.isfinite(values)
    changes[1:, 0] = False
    alternatives = list(map(Alternative, (minimum.nll + rises[changes]).tolist(), neighbours[changes]))
    promising = promising_combinations(quadratics)
    candidates = np.tile(x, (len(promising), 1))
    for start, (combination, step) in zip(candidates, promising, strict=True):
        for category, listed, option in zip(categories, options, combination, strict=True):
            start[category.parameters] = listed[option, category.parameters]
        start[shared] += step
    return alternatives, _sketched(search, candidates, minimum.nll)
