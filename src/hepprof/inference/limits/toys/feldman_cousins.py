"""Feldman-Cousins intervals: the values whose own toys often fit worse than the data do.

The values to test are the ends of profile intervals at several levels, so the construction is the same under any
monotonic map of the parameter, and follows each island of the likelihood.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.inference.arguments import two_sided_level
from hepprof.inference.limits.stretches import Pieces
from hepprof.inference.limits.toys.pool import REPLICAS, ToyPool, mc_error
from hepprof.minimize.profile.roots import crossing

DEFAULT_TOYS = 2000
_HIGHEST_ISLAND = 0.8  # standard deviations above the nominal level; two degrees of freedom would add 0.5
_FAR = 30.0  # times the width of the profile interval
_MOST_ROUNDS = 30
_LEVEL_STEP = 0.35  # standard deviations between the profile intervals whose ends are tested


class _Resolution(NamedTuple):
    """The levels to start with, in steps from the nominal one; the number of parts into which a gap between tested
    values is split; and the widest gap at an end, in standard deviations."""

    steps: tuple[int, ...]
    parts: int
    gap: float


_SMOOTH = _Resolution((-1, 0, 1), 2, 1.5 * _LEVEL_STEP)
# With discrete data the p-value jumps up and down, but toys are cheap.
_DISCRETE = _Resolution((-1, 0, 1, 2, 3), 8, 2e-3)


def feldman_cousins(pool: ToyPool, cl: float) -> tuple[Pieces, tuple[float, float]]:
    """The confidence set, and the MC errors of its two outer ends."""
    belt = _Belt(pool, cl)
    for _ in range(_MOST_ROUNDS):
        if not belt.refine():
            return belt.pieces()
    raise FitError(f"the Feldman-Cousins interval around {pool.test.name(pool.test.data.estimate)} does not close")


class _Belt:
    """`_sigmas` has, for each tested value, its p-value and that one's replicas as standard deviations."""

    def __init__(self, pool: ToyPool, cl: float) -> None:
        self._pool, self._test, self._level = pool, pool.test, two_sided_level(cl)
        ends, estimate = list(filter(math.isfinite, self._ends(0))), self._test.data.estimate
        self._width = max((abs(end - estimate) for end in ends), default=0.0)
        self._count = pool.default_count(DEFAULT_TOYS, max(ends, default=estimate))
        self._resolution = _DISCRETE if pool.shared and pool.is_discrete(max(ends, default=estimate)) else _SMOOTH
        self._sigmas = {estimate: np.zeros(1 + REPLICAS)}
        self._sources: list[float] = []
        # A minimum that chi-squared rejects may be accepted here, so the levels rise until they enclose it.
        self._valleys = valleys = self._test.data.valleys(self._level + _HIGHEST_ISLAND)
        ridges = [max(np.linspace(*pair, 7)[1:-1].tolist(), key=self._root) for pair in pairwise(valleys)]
        steps = [*self._resolution.steps, math.ceil((max(map(self._root, valleys)) - self._level) / _LEVEL_STEP + 0.5)]
        self._step = max(steps)
        ends = [end for step in range(steps[0], self._step + 1) for end in self._ends(step) if math.isfinite(end)]
        top = self._level + _LEVEL_STEP * self._step
        self._frontier = self._ends(self._step)  # lower and upper ends in turn
        values = sorted({estimate, *valleys, *ends, *(v for v in ridges if self._root(v) < top), *self._plateaus()})
        self._draw(values, is_first=True)
        between = [np.linspace(*pair, self._resolution.parts + 1).tolist() for pair in pairwise(values)]
        self._judge(values + [value for row in between for value in row] * (self._resolution is _DISCRETE))

    def refine(self) -> bool:
        """Test more values, further out or where an end is not yet sharp. False if there are none."""
        more = self._further_out()
        for inside, outside in self._brackets():
            is_blunt = abs(self._root(outside) - self._root(inside)) > self._resolution.gap
            if is_blunt and abs(outside - inside) > 1e-3 * self._width and not self._is_barrier(inside, outside):
                more += np.linspace(inside, outside, self._resolution.parts + 1)[1:-1].tolist()
        self._draw(more, is_first=False)
        self._judge(more)
        return bool(more)

    def pieces(self) -> tuple[Pieces, tuple[float, float]]:
        values, ends = sorted(self._sigmas), [self._end(*bracket) for bracket in self._brackets()]
        if self._is_accepted(values[0]):
            ends.insert(0, (min(values[0], self._frontier[0]), 0.0))
        if self._is_accepted(values[-1]):
            ends.append((max(values[-1], self._frontier[-1]), 0.0))
        places = [float(place) for place, _ in ends]
        return tuple(zip(places[::2], places[1::2], strict=True)), (ends[0][1], ends[-1][1])

    def _ends(self, step: int) -> list[float]:
        return self._test.profile_ends(max(self._level + _LEVEL_STEP * step, self._level / 2))

    def _further_out(self) -> list[float]:
        """For each accepted end of the highest level, the next value outwards that a still higher level gives."""
        bounds = self._test.fitter.lower[self._test.index], self._test.fitter.upper[self._test.index]
        rising = [
            (end, 1.0 if row % 2 else -1.0)
            for row, end in enumerate(self._frontier)
            if end in self._sigmas and end not in bounds and self._is_accepted(end)
        ]
        if not rising:
            return []
        self._step += max(self._step // 2, 1)
        self._frontier = self._ends(self._step)
        beyond = ([sign * new for new in self._frontier if sign * new > sign * end] for end, sign in rising)
        nearest = [sign * min(row) for row, (_, sign) in zip(beyond, rising, strict=True) if row]
        return [value for value in (*filter(math.isfinite, nearest), *self._plateaus()) if value not in self._sigmas]

    def _plateaus(self) -> Iterator[float]:
        """A value far out on each side where the ratio levels off, which toys may reject all the same."""
        for end in filter(math.isinf, self._frontier):
            value = self._test.data.estimate + math.copysign(_FAR * (self._width or self._test.data.width), end)
            with suppress(FitError):
                self._root(value)
                yield value

    def _root(self, value: float) -> float:
        return math.sqrt(self._test.observed(value)[0])

    def _is_accepted(self, value: float) -> bool:
        return bool(self._sigmas[value][0] < self._level)

    def _is_barrier(self, inside: float, outside: float) -> bool:
        """Whether the ratio shoots up between two values, as it does where an expectation would turn negative."""
        return abs(outside - inside) < 0.01 * self._width and self._root(outside) - self._root(inside) > 0.1

    def _brackets(self) -> list[tuple[float, float]]:
        """An accepted value and its rejected neighbour, for each end in order. Holes that the jumps of discrete
        data leave are filled: only between two minima is the set in pieces."""
        values = sorted(self._sigmas)
        accepted = [row for row, value in enumerate(values) if self._is_accepted(value)]
        found = [(values[accepted[0]], values[accepted[0] - 1])] * (accepted[0] > 0)
        for left, right in pairwise(accepted):
            if right > left + 1 and self._valleys[0] <= values[left] and values[right] <= self._valleys[-1]:
                found += [(values[left], values[left + 1]), (values[right], values[right - 1])]
        return found + [(values[accepted[-1]], value) for value in values[accepted[-1] + 1 :][:1]]

    def _end(self, inside: float, outside: float) -> tuple[float, float]:
        """An end and its MC error. Against the data's root statistic, the sigmas are close to a straight line."""
        near, far = self._root(inside), self._root(outside)
        if not near < far < math.inf or self._resolution is _DISCRETE:
            return self._discrete_end(inside, outside)
        below, above = self._sigmas[inside], self._sigmas[outside]
        shares = (self._level - below) / max(above[0] - below[0], 1e-9)
        shares = shares + shares[0] * (below - below[0] - above + above[0]) / max(above[0] - below[0], 1e-9)
        level = near + shares[0] * (far - near)

        def probe(value: float) -> tuple[float, float]:
            twice_delta, slope = self._test.observed(value)
            return math.sqrt(twice_delta) - level, slope / (2 * math.sqrt(twice_delta) or math.nan)

        end = crossing(probe, inside, inside + max(shares[0], 1e-3) * (outside - inside), outside)
        self._root(end := outside if end is None else end)  # so that Minuit has judged the fit at each reported end
        return end, mc_error(shares) * abs(outside - inside)

    def _discrete_end(self, inside: float, outside: float) -> tuple[float, float]:
        """The first rejected value. Its error is the scatter of the replicas' last accepted ones."""
        side, estimate = math.copysign(1.0, outside - inside), self._test.data.estimate
        values = np.array([value for value in self._sigmas if side * (value - estimate) >= 0])
        accepted = np.array([self._sigmas[value] for value in values]) < self._level
        return outside, mc_error(np.where(accepted, side * values[:, None], -np.inf).max(axis=0))

    def _draw(self, values: list[float], is_first: bool) -> None:
        """Shared toys also serve for the values between and near those at which they were drawn."""
        for value in sorted(values, key=lambda value: abs(self._root(value) - self._level)):
            near = [other for other in self._sources if abs(other - value) <= abs(value - self._test.data.estimate)]
            is_served = any(abs(self._root(other) - self._root(value)) < 2.2 * _LEVEL_STEP for other in near)
            if value not in self._sigmas and self._root(value) < math.inf and not (self._pool.shared and is_served):
                self._pool.draw(value, self._count if is_first or not self._pool.shared else self._count // 2)
                self._sources.append(value)

    def _judge(self, values: list[float]) -> None:
        values = [value for value in dict.fromkeys(values) if value not in self._sigmas]
        self._sigmas |= {value: np.full(1 + REPLICAS, math.inf) for value in values}
        possible = [value for value in values if self._root(value) < math.inf]
        for value, distribution in zip(possible, self._pool.distributions(possible, other=None), strict=True):
            self._sigmas[value] = _as_sigmas(distribution.tails(self._test.uncalibrated(value))[0])


def _as_sigmas(p_values: Floats) -> Floats:
    sigmas: Floats = -ndtri(p_values.clip(1e-9, 1.0) / 2)
    return sigmas
