"""The conditional minima along one parameter, each fit starting from what the earlier ones predict."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError, ZeroLikelihoodError
from hepprof.likelihood.curvature import Curvature
from hepprof.likelihood.evaluation import HESSIAN, Evaluation
from hepprof.minimize.fitter import Attempt, Fitter
from hepprof.minimize.local.local import Alternative, Minimum
from hepprof.minimize.local.many import plain_descent
from hepprof.minimize.local.metric import FLAT, Metric

T = TypeVar("T")
# A conditional fit may end this far below the global one through rounding and the fits' tolerance alone.
NOISE = 1e-5
_BESIDE = 2e-3  # in -ln L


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


class ProfilePoints:
    """`best` is the global minimum. It is refitted whenever a conditional fit ends below it.

    With weighted events the likelihood ratio is not chi-squared; `calibration` is the factor that makes it so.
    """

    def __init__(self, fitter: Fitter, index: int, best: Minimum | None = None) -> None:
        self.fitter, self.index = fitter, index
        self._points: dict[float, ProfilePoint] = {}
        self._unsearched: set[float] = set()  # steps towards a root, which only guide other fits
        self._confirmed_at: set[float] = set()
        self._revision = 0  # rises whenever what was derived from the points may no longer hold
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

    def _search(self, attempts: Sequence[Attempt], strict: bool = False, thorough: bool = False) -> None:
        """Takes in the lowest minimum for each. Unless `strict`, those where the data are impossible are left out."""
        for attempt, found in zip(attempts, self._searched(attempts, thorough) if attempts else (), strict=True):
            if isinstance(found, Minimum):
                self._keep(found)
                if attempt.minimum and self.best.nll < found.nll < attempt.minimum.nll - _BESIDE:
                    self._follow(found.x)
            elif strict or not isinstance(found, ZeroLikelihoodError):
                raise found

    def _searched(self, attempts: Sequence[Attempt], thorough: bool) -> list[Minimum | FitError]:
        return self.fitter.searched(attempts, self.best, thorough)

    def _follow(self, x: Floats) -> None:
        """A valley that only a conditional search has met may lead below the best fit."""
        floor = self._rough(x, {})
        if floor is not None and floor.nll < self.best.nll - _BESIDE:
            with suppress(FitError):
                self._keep(self.fitter.minimize({self.index: floor.value}, [floor.x], self.best))

    @property
    def _is_quick(self) -> bool:
        """Whether the compiled solver makes the fits."""
        likelihood = self.fitter.likelihood
        return likelihood.is_small and likelihood.compiled is not None and self.fitter.minimizer != "migrad"

    def refitted(self, value: float) -> Minimum:
        """The conditional fit in full, which is too large to keep for every point."""
        minimum = self.fitter.minimize({self.index: value}, self._guesses(value), self.best)
        self._keep(minimum)
        return minimum

    def fill(self, values: Sequence[float]) -> list[ProfilePoint]:
        """`at` for each value where the data are possible: local fits one after another, then one search for all."""
        attempts = self.fitter.along(self.index, values, self.best) if self._is_quick else []
        for value in values[len(attempts) :]:  # where a fit is dear, a good start is worth its cost in Python
            attempts.append(attempt := self._nearest(value))
            if attempt.minimum is not None and attempt.minimum.valid:
                self._points[value] = self.point_of(attempt.minimum)
        self._search(attempts)
        return [self._points[value] for value in values if value in self._points]

    def confirm(self, value: float) -> bool:
        """Search thoroughly at a value that a result hinges on. False if that found a lower minimum than was known."""
        if not self.fitter.has_thorough_search or value in self._confirmed_at:
            return True
        attempt, before = self._nearest(value), self._points.get(value)
        known = min(before.nll if before else math.inf, attempt.minimum.nll if attempt.minimum else math.inf)
        self._search([attempt], thorough=True)
        if value not in self._points or self._points[value].nll > known - 1e-3:
            self._confirmed_at.add(value)
            return True
        # The others may lie in the same, higher valley.
        self._points = {self.estimate: self._lowest, value: self._points[value]}
        self._unsearched, self._confirmed_at = set(), {value}
        self._revision += 1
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

    def local(self, value: float) -> tuple[float, float]:
        """`twice_delta` from a local fit alone, where that converges. It only shows where to search."""
        if value not in self._points:
            point = self._rough(self._guesses(value)[0], {self.index: value})
            if point is None and (minimum := self._nearest(value).minimum) and minimum.valid:
                point = self.point_of(minimum)
            if point is None or point.nll < self.best.nll - NOISE:
                return self.twice_delta(value)
            self._points[value] = point
            self._unsearched.add(value)
        point = self._points[value]
        return 2 * self.calibration * max(point.nll - self.best.nll, 0.0), 2 * self.calibration * point.slope

    def _rough(self, near: Floats, fix: Mapping[int, float]) -> ProfilePoint | None:
        """The nearest minimum without MIGRAD's verdict, if it is quick to find and a plain one."""
        if not self._is_quick:
            return None
        fitter, (held, start) = self.fitter, self.fitter.holding(fix)
        np.copyto(start, near, where=~held)
        if (end := plain_descent(fitter.likelihood, start, held, fitter.lower, fitter.upper, NOISE / 10)) is None:
            return None
        return self._point(end.point, end.point.curvature, end.metric, self._lowest.functions)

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
        self._revision += 1
        excess = self.fitter.likelihood.excess_score_covariance(best.x)
        self.calibration = 1.0
        if excess is not None:
            # With small weights the excess nearly cancels the curvature, so both must be of the very same point.
            tangent = self._lowest.tangent[: len(excess)]
            curvature = float(tangent @ best.problem.evaluate(best.x, HESSIAN).curvature @ tangent)
            self.calibration = curvature / (curvature + float(tangent @ excess @ tangent)) if curvature > 0 else 1.0

    def point_of(self, minimum: Minimum) -> ProfilePoint:
        return self._point(minimum.point, minimum.curvature, minimum.metric, minimum.by_function())

    def _point(self, end: Evaluation, hessian: Curvature, metric: Metric, functions: Floats) -> ProfilePoint:
        index, x, size = self.index, end.x, end.size
        tangent, curvature, stiffness = np.zeros(len(x)), math.nan, 0.0
        tangent[index] = 1.0
        if index < size:
            row = hessian[index]
            if metric.pinned[index]:
                tangent[:size] = -metric.solve(row)
            else:
                column = metric.solve(tangent[:size])
                tangent[:size] = column / column[index] if column[index] > 0 else 0.0
            tangent[index] = 1.0
            curvature, stiffness = float(row.dot(tangent[:size])), float(row[index])
        elif own := self.fitter.likelihood.parameters[self.fitter.likelihood.names[index]].constraint:
            curvature = own.width**-2  # a fit has none for a bin's own parameter, and most of it is the constraint's
        # Along the tangent, what is left of the other parameters' gradient cancels.
        slope = float(end.gradient.dot(tangent))
        return ProfilePoint(float(x[index]), end.value, slope, curvature, stiffness, tangent, x, functions)

    def _guesses(self, value: float) -> list[Floats]:
        nearest, *others = (self._points[own] for own in sorted(self._points, key=lambda own: abs(own - value))[:2])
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

    def _distance(self, point: ProfilePoint, rise: float, direction: float) -> float:
        """How far the parabola at a point must be followed to change by `rise`."""
        slope, curvature = (
            direction * point.slope,
            point.curvature if point.curvature > FLAT * abs(point.stiffness) else 0.0,
        )
        speed = slope + math.copysign(math.sqrt(max(slope**2 + 2 * curvature * rise, 0.0)), rise)
        distance = 2 * rise / speed if speed * rise > 0 else math.inf
        return distance if distance < 1e30 else max(abs(point.value), 1.0) if rise else 0.0
