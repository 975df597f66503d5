"""The profile likelihood along one parameter: its crossings of a level, and the intervals between them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.metric import FLAT
from hepprof.minimize.profile.points import ProfilePoint, ProfilePoints
from hepprof.minimize.profile.roots import crossing
from hepprof.model.yields import Ratio

_FAR_RATIO = 1e3  # widths
_ON_LEVEL = 5e-4  # standard deviations
_FAR_ALONG = 1e3  # errors of a parameter with all others held
_RIDGE_STEPS = (6, 40)  # halvings, down to a quarter of the narrower valley's width
_FURTHEST_BOUND = 1e4  # times the way gone; a bound further off is only reached by a tangent's rounding


class _End(NamedTuple):
    """Where to look for the crossing of a level: from a value `inside` towards the `edge`."""

    level: float
    inside: float
    guess: float
    edge: float


class Profile(ProfilePoints):
    """The points, and the values at which their curve crosses a level."""

    def __init__(self, fitter: Fitter, index: int, best: Minimum | None = None) -> None:
        super().__init__(fitter, index, best)
        self._roots: dict[int, dict[tuple[float, float], float | None]] = {}  # by revision, then by level and side

    def crossing(self, level: float, side: float) -> float | None:
        """Where the root of `twice_delta` reaches `level`, above (+1) or below (-1) the best fit.

        None if it does not before the parameter's bound.
        """
        return self.crossings([(level, side)])[0]

    def crossings(self, wanted: Sequence[tuple[float, float]]) -> list[float | None]:
        """`crossing` for several pairs of a level and a side, with one search for all."""
        best, known = self.best, self._roots.setdefault(self._revision, {})
        known.update(
            {pair: root for pair in wanted if pair not in known and (root := self._reached(*pair)) is not None}
        )
        if not (new := [pair for pair in wanted if pair not in known]):
            return [known[pair] for pair in wanted]
        edges = (float((self.fitter.upper if side > 0 else self.fitter.lower)[self.index]) for _, side in new)
        ends = (
            _End(level, self.estimate, self._first_guess(level, side), edge)
            for (level, side), edge in zip(new, edges, strict=True)
        )
        known.update(zip(new, self._confirmed(ends), strict=True))
        return [known[pair] for pair in wanted] if self.best is best else self.crossings(wanted)

    def _reached(self, level: float, side: float) -> float | None:
        """The value of a searched point at which the profile first rises to the level, if there is one already."""
        for point in sorted(self._points.values(), key=lambda point: side * point.value):
            if side * (point.value - self.estimate) > 0:
                excess = math.sqrt(2 * self.calibration * max(point.nll - self.best.nll, 0.0)) - level
                if excess > -_ON_LEVEL:
                    is_root = excess < _ON_LEVEL and side * point.slope > 0 and point.value not in self._unsearched
                    return point.value if is_root else None
        return None

    def _confirmed(self, ends: Iterable[_End]) -> list[float | None]:
        """The roots. Local fits lead to each, unless the search there ends elsewhere.

        A local fit is never below the profile, so a level that it does not reach is not reached, nor is a higher one.
        """
        local: list[tuple[_End, float | None]] = []
        for end in ends:
            unreached = (o.level for o, root in local if root is None and (o.inside, o.edge) == (end.inside, end.edge))
            is_out_of_reach = end.inside == end.edge or end.level >= min(unreached, default=math.inf)
            local.append((end, None if is_out_of_reach else self._root(self.local, end, 1e-2)))
        values = [
            value
            for _, value in local
            if value is not None and (value not in self._points or value in self._unsearched)
        ]
        self._search([self._nearest(value) for value in values])
        roots = []
        for end, root in local:
            for tolerance in (1e-2, _ON_LEVEL / 10):
                if root is not None and abs(math.sqrt(self.twice_delta(root)[0]) - end.level) >= _ON_LEVEL:
                    root = self._root(self.twice_delta, end._replace(guess=root), tolerance)
            roots.append(root)
        return roots

    def _root(self, measure: Callable[[float], tuple[float, float]], end: _End, tolerance: float) -> float | None:
        level, inside, guess, edge = end
        side = math.copysign(1.0, edge - inside)

        def probe(value: float) -> tuple[float, float]:
            twice_delta, slope = measure(value)
            root = math.sqrt(twice_delta)
            if level < root < math.inf and self._is_unresolved(self._points[value], inside):
                return -level / 2, 0.0
            if not 0 < root < math.inf or root == level:
                return root - level, slope / (2 * level)
            # The slope that sends a Newton step to where the local parabola reaches the level.
            rise, direction = (level**2 - twice_delta) / (2 * self.calibration), side if root < level else -side
            if side * slope > 0:
                return root - level, (level - root) / (direction * self._distance(self._points[value], rise, direction))
            return root - level, math.nan

        # Next to a bound or a pole, the curvature can make the guess far too short.
        scale = max(abs(inside), abs(float(self.fitter.likelihood.start[self.index]))) or 1.0
        try:
            found = crossing(probe, inside, guess, edge, tolerance, scale)
        except FitError:
            if math.isfinite(edge) or not any(self._is_unresolved(point, inside) for point in self._points.values()):
                raise
            found = None
        if found is None and math.isinf(edge):  # a level valley may still end, where another parameter meets its bound
            last = max(self._points.values(), key=lambda point: side * point.value)
            rooms = self._rooms(last, side)
            if room := rooms[rooms < _FURTHEST_BOUND * abs(last.value - inside)].max(initial=0.0):
                with suppress(FitError):
                    if probe(beyond := last.value + 2 * side * room)[0] > 0:
                        return crossing(probe, last.value, beyond, edge, tolerance)
        return found

    def _is_unresolved(self, point: ProfilePoint, inside: float) -> bool:
        """Whether a point is so far along a level valley that rounding hides the valley's floor from its fit."""
        is_level = abs(point.curvature) < 10 * FLAT * point.stiffness
        return is_level and point.stiffness * (point.value - inside) ** 2 > _FAR_ALONG**2

    def interval(self, level: float) -> tuple[float, float]:
        """The two crossings of a level. An end that has none is the parameter's bound."""

        ends = self.crossings([(level, -1.0), (level, 1.0)])
        low, high = (
            float(bounds[self.index]) if end is None else end
            for end, bounds in zip(ends, (self.fitter.lower, self.fitter.upper), strict=True)
        )
        return low, high

    def intervals(self, level: float) -> list[tuple[float, float]]:
        """Like `interval`, with a further one for each other minimum below the level that a ridge sets apart."""
        return self.settled(lambda: self._intervals(level))

    def _intervals(self, level: float) -> list[tuple[float, float]]:
        is_alone = not (self.best.others or self.best.alternatives or self.fitter.has_thorough_search)
        valleys = [self.estimate] if is_alone else self._separate_valleys(level)
        if self._ratio is not None:  # its set may wrap round through infinity
            far = (self.estimate + side * _FAR_RATIO * self.width for side in (-1, 1))
            valleys = sorted([*valleys, *(value for value in far if self.twice_delta(value)[0] < level**2)])
        if len(valleys) == 1:
            return [self.interval(level)]

        pairs = [(valleys[0], float(self.fitter.lower[self.index]))]
        for low, high in pairwise(valleys):
            if (ridge := self._ridge(low, high, level)) is not None:
                pairs += [(low, ridge), (high, ridge)]
        pairs.append((valleys[-1], float(self.fitter.upper[self.index])))
        reaches = [self._distance(self.at(inside), level**2 / 2, 1.0) for inside, _ in pairs]
        roots = self._confirmed(
            _End(level, inside, inside + math.copysign(reach, edge - inside), edge)
            for (inside, edge), reach in zip(pairs, reaches, strict=True)
        )
        ends = [edge if root is None else root for root, (_, edge) in zip(roots, pairs, strict=True)]
        return list(zip(ends[::2], ends[1::2], strict=True))

    @property
    def _ratio(self) -> Ratio | None:
        likelihood = self.fitter.likelihood
        parameter = likelihood.parameters[likelihood.names[self.index]]
        return parameter if isinstance(parameter, Ratio) else None

    def _separate_valleys(self, level: float) -> list[float]:
        """`valleys`, without those so close to a lower one that no ridge between them can reach the level."""
        points = [self._lowest, *map(self.point_of, self.other_minima(level))]
        known = [(p.nll, p.value, self._distance(p, 0.5, math.copysign(1.0, p.slope))) for p in points]
        known += [(nll, float(x[self.index]), self.width) for nll, x in self.best.alternatives]
        room, kept = level**2 / (2 * self.calibration), known[:1]
        for nll, value, width in sorted(known[1:]):
            spare = self.best.nll + room - nll
            is_apart = all((value - other) ** 2 >= 2 * spare * min(width, own) ** 2 for _, other, own in kept)
            if spare > -0.05 and is_apart and self.twice_delta(value)[0] < level**2:
                kept.append((nll, value, width))
        return sorted({value for _, value, _ in kept})

    def _ridge(self, low: float, high: float, level: float) -> float | None:
        """A value between two valleys at which the profile is above the level, found by walking uphill."""
        ratio = self._ratio
        ends = [self.at(low), self.at(high)]
        if ratio is not None and low < ratio.ridge < high:
            rise, slope = self.twice_delta(ratio.ridge)
            if rise > level**2:
                return ratio.ridge
            ends[slope <= 0] = self.at(ratio.ridge)  # a far end's width says nothing of the valleys' own
        low, high = (end.value for end in ends)
        width = min(self._distance(ends[0], 0.5, 1.0), self._distance(ends[1], 0.5, -1.0))
        for _ in range(int(np.clip(math.log2(4 * (high - low) / (width or 1.0)), *_RIDGE_STEPS))):
            rise, slope = self.twice_delta(middle := (low + high) / 2)
            if rise > level**2:
                return middle
            low, high = (middle, high) if slope > 0 else (low, middle)
        return None

    def _first_guess(self, level: float, side: float) -> float:
        """From the parabola at the known point on that side that is closest to the level."""
        level /= math.sqrt(self.calibration)
        target = self.best.nll + level**2 / 2
        known = (point for point in self._points.values() if side * (point.value - self.estimate) >= 0)
        point = min(known, key=lambda point: abs(math.sqrt(2 * max(point.nll - self.best.nll, 0.0)) - level))
        direction = side if target > point.nll else -side
        # Along a nearly flat valley the parabola holds only until another parameter meets its bound.
        room = self._rooms(point, direction).min(initial=math.inf)
        distance = min(self._distance(point, target - point.nll, direction), 2 * room)
        guess = point.value + direction * distance
        return guess if side * (guess - self.estimate) > 0 else (self.estimate + point.value) / 2

    def _rooms(self, point: ProfilePoint, direction: float) -> Floats:
        """How far the tangent at a point can be followed before each parameter meets its bound."""
        moving = np.flatnonzero(point.tangent)
        speeds = direction * point.tangent[moving]
        bounds = np.where(speeds > 0, self.fitter.upper[moving], self.fitter.lower[moving])
        with np.errstate(over="ignore"):
            rooms = (bounds - point.x[moving]) / speeds
        return np.asarray(rooms[rooms > 0])
