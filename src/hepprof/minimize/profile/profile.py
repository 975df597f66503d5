"""The profile likelihood along one parameter, each fit starting from what the earlier ones predict."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError, ZeroLikelihoodError
from hepprof.likelihood.evaluation import HESSIAN
from hepprof.minimize.fitter import Attempt, Fitter
from hepprof.minimize.local.local import Alternative, Minimum
from hepprof.minimize.local.metric import FLAT
from hepprof.minimize.profile.roots import crossing
from hepprof.model.yields import Ratio

T = TypeVar("T")
# A conditional fit may end this far below the global one through rounding and the fits' tolerance alone.
NOISE = 1e-5
_BESIDE = 2e-3  # in -ln L
_FAR_RATIO = 1e3  # widths
_ON_LEVEL = 5e-4  # standard deviations
_FAR_ALONG = 1e3  # errors of a parameter with all others held
_RIDGE_STEPS = (6, 40)  # halvings, down to a quarter of the narrower valley's width
_FURTHEST_BOUND = 1e4  # times the way gone; a bound further off is only reached by a tangent's rounding


class ProfilePoint(NamedTuple):
    """A conditional minimum. `tangent` is how all parameters move with the profiled one.

    `stiffness` is the curvature with all others held.
    `functions` has an estimate of the minimum for each (choice, option) of the envelopes, if any.
    """

    value: float
    nll: float
    slope: float
    curvature: float
    stiffness: float
    tangent: Floats
    x: Floats
    functions: Floats


class _End(NamedTuple):
    """Where to look for the crossing of a level: from a value `inside` towards the `edge`."""

    level: float
    inside: float
    guess: float
    edge: float


class Profile:
    """`best` is the global minimum. It is refitted whenever a conditional fit ends below it.

    With weighted events the likelihood ratio is not chi-squared; `calibration` is the factor that makes it so.
    """

    def __init__(self, fitter: Fitter, index: int, best: Minimum | None = None) -> None:
        self.fitter, self.index = fitter, index
        self._points: dict[float, ProfilePoint] = {}
        self._unsearched: set[float] = set()  # steps towards a root, which only guide other fits
        self._roots: dict[tuple[float, float], float | None] = {}  # by level and side
        self._adopt(best or fitter.minimize())

    @property
    def estimate(self) -> float:
        return self._lowest.value

    @property
    def width(self) -> float:
        """The distance over which -ln L first rises by a half; a guess where it is flat."""
        return self._distance(self._lowest, 0.5, -1.0 if self._lowest.slope < 0 else 1.0)

    def at(self, value: float) -> ProfilePoint:
        """The conditional minimum. Raises `ZeroLikelihoodError` where the data are impossible."""
        if value not in self._points or value in self._unsearched:
            self._fit(value)
        return self._points[value]

    def _fit(self, value: float) -> None:
        """Right beside a searched point, as in the last step to a root, no other minimum can have got ahead."""
        searched = (point for point in self._points.values() if point.value not in self._unsearched)
        near = min(searched, key=lambda point: abs(point.value - value))
        step, attempt = value - near.value, self._nearest(value)
        rise = attempt.minimum.nll - near.nll if attempt.minimum and attempt.minimum.valid else math.inf
        changes = abs(rise), abs(step * near.slope), step**2 * near.stiffness
        if attempt.minimum and near is not self._lowest and max(changes) < _BESIDE:
            self.include(self.point_of(attempt.minimum)._replace(functions=near.functions + rise))
        else:
            self._search([attempt], strict=True)

    def _nearest(self, value: float) -> Attempt:
        return self.fitter.nearest({self.index: value}, self._guesses(value), self.best)

    def _search(self, attempts: Sequence[Attempt], strict: bool = False) -> None:
        """Takes in the lowest minimum for each. Unless `strict`, those where the data are impossible are left out."""
        for found in self.fitter.searched(attempts, self.best) if attempts else ():
            if isinstance(found, Minimum):
                self._keep(found)
            elif strict or not isinstance(found, ZeroLikelihoodError):
                raise found

    def refitted(self, value: float) -> Minimum:
        """The conditional fit in full, which is too large to keep for every point."""
        minimum = self.fitter.minimize({self.index: value}, self._guesses(value), self.best)
        self._keep(minimum)
        return minimum

    def fill(self, values: Sequence[float]) -> list[ProfilePoint]:
        """`at` for each value where the data are possible: local fits one after another, then one search for all."""
        attempts = []
        if (
            (likelihood := self.fitter.likelihood).is_small
            and likelihood.compiled
            and self.fitter.minimizer != "migrad"
        ):
            attempts = self.fitter.along(self.index, values, self.best)
        for value in values[len(attempts) :]:  # where a fit is dear, a good start is worth its cost in Python
            attempts.append(attempt := self._nearest(value))
            if attempt.minimum is not None and attempt.minimum.valid:
                self._points[value] = self.point_of(attempt.minimum)
        self._search(attempts)
        return [self._points[value] for value in values if value in self._points]

    def confirm(self, value: float) -> bool:
        """Search thoroughly at a value that a result hinges on. False if that found a lower minimum."""
        if not self.fitter.has_thorough_search:
            return True
        try:
            minimum = self.refitted(value)
        except ZeroLikelihoodError:
            return True
        (lowest,) = self.fitter.searched([Attempt({self.index: value}, minimum.x, minimum)], self.best, True)
        if isinstance(lowest, FitError) or lowest.nll > minimum.nll - 1e-3:
            return True
        self._points, self._roots = {self.estimate: self._lowest}, {}  # the others may lie in the same, higher valley
        self._keep(lowest)
        return False

    def other_minima(self, level: float, thorough: bool = True) -> list[Minimum]:
        """The minima at other values at which the root of `twice_delta` is below the level, with the same functions."""
        apart = self.index, self.width / 2 if self._lowest.curvature > 0 else 0.0
        others = self.fitter.other_minima(self.best, level**2 / (2 * self.calibration), thorough, apart)
        if others and others[0].nll < self.best.nll - NOISE:
            self._keep(others[0])
        return others

    def valleys(self, level: float) -> list[float]:
        """The parameter's values, in order, at all minima below the level, those with other functions included."""
        known: list[Minimum | Alternative] = [*self.other_minima(level, False), self.best, *self.best.alternatives]
        ceiling = self.best.nll + level**2 / (2 * self.calibration)
        return sorted({float(other.x[self.index]) for other in known if other.nll <= ceiling})

    def twice_delta(self, value: float) -> tuple[float, float]:
        """2 (-ln L - its minimum) and its slope; infinite where the data are impossible."""
        try:
            point = self.at(value)
        except ZeroLikelihoodError:
            return math.inf, math.nan
        return 2 * self.calibration * max(point.nll - self.best.nll, 0.0), 2 * self.calibration * point.slope

    def settled(self, compute: Callable[[], T]) -> T:
        """`compute()`, repeated until it no longer turns up a lower global minimum."""
        while True:
            best, result = self.best, compute()
            if self.best is best:
                return result

    def crossing(self, level: float, side: float) -> float | None:
        """Where the root of `twice_delta` reaches `level`, above (+1) or below (-1) the best fit.

        None if it does not before the parameter's bound.
        """
        return self.crossings([(level, side)])[0]

    def crossings(self, wanted: Sequence[tuple[float, float]]) -> list[float | None]:
        """`crossing` for several pairs of a level and a side, with one search for all."""
        best, known = self.best, self._roots
        new = [pair for pair in wanted if pair not in known]
        edges = (float((self.fitter.upper if side > 0 else self.fitter.lower)[self.index]) for _, side in new)
        ends = (
            _End(level, self.estimate, self._first_guess(level, side), edge)
            for (level, side), edge in zip(new, edges, strict=True)
        )
        known.update(zip(new, self._confirmed(ends), strict=True))
        return [known[pair] for pair in wanted] if self.best is best else self.crossings(wanted)

    def _confirmed(self, ends: Iterable[_End]) -> list[float | None]:
        """The roots. Local fits lead to each, unless the search there ends elsewhere.

        A local fit is never below the profile, so a level that it does not reach is not reached, nor is a higher one.
        """
        local: list[tuple[_End, float | None]] = []
        for end in ends:
            unreached = (o.level for o, root in local if root is None and (o.inside, o.edge) == (end.inside, end.edge))
            is_out_of_reach = end.inside == end.edge or end.level >= min(unreached, default=math.inf)
            local.append((end, None if is_out_of_reach else self._root(self._step, end, 1e-2)))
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

    def _step(self, value: float) -> tuple[float, float]:
        """`twice_delta` from a local fit alone, where that converges."""
        if value not in self._points:
            minimum = self._nearest(value).minimum
            if minimum is None or not minimum.valid or minimum.nll < self.best.nll - NOISE:
                return self.twice_delta(value)
            self._points[value] = self.point_of(minimum)
            self._unsearched.add(value)
        point = self._points[value]
        return 2 * self.calibration * max(point.nll - self.best.nll, 0.0), 2 * self.calibration * point.slope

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
        valleys = self._separate_valleys(level)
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
        if ratio is not None and low < ratio.ridge < high and self.twice_delta(ratio.ridge)[0] > level**2:
            return ratio.ridge
        width = min(self._distance(self.at(low), 0.5, 1.0), self._distance(self.at(high), 0.5, -1.0))
        for _ in range(int(np.clip(math.log2(4 * (high - low) / (width or 1.0)), *_RIDGE_STEPS))):
            rise, slope = self.twice_delta(middle := (low + high) / 2)
            if rise > level**2:
                return middle
            low, high = (middle, high) if slope > 0 else (low, middle)
        return None

    def revisit(self, value: float, neighbour: float) -> bool:
        """Refit at `value` from the minimum at `neighbour`, if that may lie in another, lower valley."""
        point, other = self._points.get(value), self._points.get(neighbour)
        if point is None or other is None or value in self._unsearched:
            return False
        step = value - neighbour
        # In one valley the rise is the mean slope times the step, with a correction from the curvatures.
        smooth = step * (point.slope + other.slope) / 2 - step**2 * (point.curvature - other.curvature) / 12
        if abs(point.nll - other.nll - smooth) < 1e-3 + 2e-3 * abs(point.nll - other.nll):
            return False
        if self.fitter.likelihood.choices(point.x) != self.fitter.likelihood.choices(other.x):
            return False  # a kink that the search over functions has already settled
        try:
            again = self.fitter.minimize({self.index: value}, [other.x + step * other.tangent, other.x], self.best)
        except FitError:  # the point already has a converged fit
            return False
        if improved := again.nll < point.nll - NOISE:
            self._keep(again)
        return improved

    def include(self, point: ProfilePoint) -> None:
        """Take in a conditional minimum, which may have been found elsewhere."""
        self._points[point.value] = point
        self._unsearched.discard(point.value)
        if point.nll < self.best.nll - NOISE:
            try:
                best = self.fitter.minimize(near=[point.x])
            except FitError:
                if point.nll < self.best.nll - _BESIDE:
                    raise
                return  # where a signal of 0 leaves its shape free, the grid of an Asimov set shows through
            if best.nll < self.best.nll:  # or else the point is on the way to a width that collapses
                earlier = Alternative(self.best.nll, self.best.x), *self.best.others
                self._adopt(replace(best, others=(*best.others, *earlier)))

    def _keep(self, minimum: Minimum) -> None:
        self.include(self.point_of(minimum))

    def _adopt(self, best: Minimum) -> None:
        self.best, self._lowest = best, self.point_of(best)
        self._points[self._lowest.value] = self._lowest
        self._unsearched.discard(self._lowest.value)
        self._roots = {}
        excess = self.fitter.likelihood.excess_score_covariance(best.x)
        self.calibration = 1.0
        if excess is not None:
            # With small weights the excess nearly cancels the curvature, so both must be of the very same point.
            tangent = self._lowest.tangent[: len(excess)]
            curvature = float(tangent @ best.problem.evaluate(best.x, HESSIAN).curvature @ tangent)
            self.calibration = curvature / (curvature + float(tangent @ excess @ tangent)) if curvature > 0 else 1.0

    def point_of(self, minimum: Minimum) -> ProfilePoint:
        index, size = self.index, minimum.point.size
        tangent, curvature, stiffness = np.zeros(len(minimum.x)), math.nan, 0.0
        tangent[index] = 1.0
        if index < size:
            row = minimum.curvature[index]
            if minimum.metric.pinned[index]:
                tangent[:size] = -minimum.metric.solve(row)
            else:
                column = minimum.metric.solve(tangent[:size])
                tangent[:size] = column / column[index] if column[index] > 0 else 0.0
            tangent[index] = 1.0
            curvature, stiffness = float(row.dot(tangent[:size])), float(row[index])
        elif own := self.fitter.likelihood.parameters[self.fitter.likelihood.names[index]].constraint:
            curvature = own.width**-2  # a fit has none for a bin's own parameter, and most of it is the constraint's
        # Along the tangent, what is left of the other parameters' gradient cancels.
        slope = float(minimum.point.gradient.dot(tangent))
        functions = np.maximum(minimum.by_function(), minimum.nll)
        return ProfilePoint(
            float(minimum.x[index]), minimum.nll, slope, curvature, stiffness, tangent, minimum.x, functions
        )

    def _guesses(self, value: float) -> list[Floats]:
        nearest, *others = heapq.nsmallest(2, self._points.values(), key=lambda point: abs(point.value - value))
        step = value - nearest.value
        predicted = nearest.x + step * nearest.tangent
        choices = self.fitter.likelihood.choices
        if (
            others
            and choices(others[0].x) == choices(nearest.x)
            and abs(step) < 2 * abs(spacing := others[0].value - nearest.value)
        ):
            predicted += (0.5 * step**2 / spacing) * (others[0].tangent - nearest.tangent)
        return [predicted, nearest.x]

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

    def _distance(self, point: ProfilePoint, rise: float, direction: float) -> float:
        """How far the parabola at a point must be followed to change by `rise`."""
        slope, curvature = (
            direction * point.slope,
            point.curvature if point.curvature > FLAT * abs(point.stiffness) else 0.0,
        )
        speed = slope + math.copysign(math.sqrt(max(slope**2 + 2 * curvature * rise, 0.0)), rise)
        distance = 2 * rise / speed if speed * rise > 0 else math.inf
        return distance if distance < 1e30 else max(abs(point.value), 1.0) if rise else 0.0
