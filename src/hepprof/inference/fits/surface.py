"""The profile likelihood over two parameters, which grids and contours both read."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError, ModelError, ZeroLikelihoodError
from hepprof.likelihood.evaluation import HESSIAN
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.points import NOISE
from hepprof.minimize.profile.profile import Profile

T = TypeVar("T")
R = TypeVar("R")
_RECENT = 200  # points, among which the nearest gives a start


class Surface:
    """Conditional fits at points of the plane, each from the nearest one before."""

    def __init__(self, fitter: Fitter, indices: list[int], best: Minimum) -> None:
        self.fitter, self.indices, self.best = fitter, indices, best
        self._minima = [best.x]
        self._places = [best.x[indices]]
        profiles = [Profile(fitter, index, best) for index in indices]
        self.widths, self._metrics = np.array([profile.width for profile in profiles]), None
        if fitter.likelihood.is_simulated and (excess := fitter.likelihood.excess_score_covariance(best.x)) is not None:
            tangents = np.array([profile.point_of(best).tangent for profile in profiles])
            plane = np.linalg.solve(tangents[:, indices], tangents)[:, : len(excess)]
            own = plane @ np.asarray(best.problem.evaluate(best.x, HESSIAN).curvature) @ plane.T
            self._metrics = own @ np.linalg.pinv(own + plane @ excess @ plane.T) @ own, own

    def twice_delta(self, place: Floats) -> tuple[float, Floats]:
        """2 Δ(-ln L) and its gradient."""
        return self.at(place[None])[0]

    def at(self, places: Floats) -> list[tuple[float, Floats]]:
        """`twice_delta` at each of the places: local fits one after another, then one search for all."""
        attempts, first = [], len(self._minima)
        for place in places:
            distances = (((np.array(self._places[-_RECENT:]) - place) / self.widths) ** 2).sum(axis=1)
            held, near = (
                dict(zip(self.indices, place.tolist(), strict=True)),
                self._minima[-_RECENT:][distances.argmin()],
            )
            attempts.append(attempt := self.fitter.nearest(held, [near], self.best))
            if attempt.minimum and attempt.minimum.valid:
                self._minima.append(attempt.minimum.x)
                self._places.append(place)
        del self._minima[first:], self._places[first:]
        return list(map(self._measured, places, self.fitter.searched(attempts, self.best)))

    def _measured(self, place: Floats, minimum: Minimum | FitError) -> tuple[float, Floats]:
        if isinstance(minimum, ZeroLikelihoodError):
            return math.inf, np.full(2, math.nan)
        if isinstance(minimum, FitError):
            raise minimum
        self._minima.append(minimum.x)
        self._places.append(place)
        rise = minimum.nll - self.best.nll
        if rise < -NOISE and (lower := self.fitter.minimize(near=[minimum.x])).nll < self.best.nll - NOISE:
            raise LowerMinimum(lower)
        value, slopes = max(2 * rise, 0.0), 2 * minimum.point.gradient[self.indices]
        step = place - self.best.x[self.indices]
        if self._metrics is None or not step @ self._metrics[1] @ step > 0:
            return value, slopes
        # A simulation's error widens the region, in each direction by as much as it widens the covariance.
        wide, own = (metric @ step / (step @ self._metrics[1] @ step) for metric in self._metrics)
        return value * (factor := float(wide @ step)), factor * slopes + 2 * value * (wide - factor * own)

    def over(self, measure: Callable[["Surface", T], R], tasks: Sequence[T], workers: Workers, what: str) -> list[R]:
        """`measure(surface, task)` for each task, on a fresh surface so that no task depends on another."""
        shared = (self.fitter, self.indices, self.best, measure)
        outcomes = run_tasks(_measured, shared, tasks, workers, what)
        if lower := [found for _, found in outcomes if found is not None]:
            raise LowerMinimum(self.fitter.minimize(near=[min(lower, key=lambda found: found[0])[1]]))
        return [result for result, _ in outcomes]


def _measured(shared: tuple[Any, ...], task: Any) -> tuple[Any, tuple[float, Floats] | None]:
    *surface, measure = shared
    try:
        return measure(Surface(*surface), task), None
    except LowerMinimum as lower:
        return None, (lower.args[0].nll, lower.args[0].x)


class LowerMinimum(Exception):
    """A conditional fit led to a better global one, so the work starts again from there."""


def settled(fitter: Fitter, indices: list[int], compute: Callable[[Surface], T]) -> tuple[T, Minimum]:
    best = fitter.minimize()
    if fitter.likelihood.is_weighted:
        raise ModelError("with weighted events a likelihood ratio in two parameters has no known distribution")
    while True:
        try:
            return compute(Surface(fitter, indices, best)), best
        except LowerMinimum as lower:
            best = lower.args[0]
