"""The profile likelihood over two parameters: on a grid, and as contours."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.blas import single_threaded
from hepprof.errors import ModelError, ZeroLikelihoodError
from hepprof.inference.arguments import ONE_SIGMA, Target, freed, values_within_bounds
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.scan import automatic_range
from hepprof.inference.result import Notice, Result
from hepprof.likelihood.evaluation import VALUE
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import NOISE, Profile
from hepprof.minimize.profile.roots import crossing
from hepprof.model.checks import probability, whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent

T = TypeVar("T")
R = TypeVar("R")
_WEDGE = 60  # the most points of a grid in one task
_ON_EDGE = 0.02  # standard deviations; one Newton step from there leaves about the square of that
_AUTOMATIC_REACH = 3.6  # in one parameter: the 99.7% contour of two is at 3.44


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scan2DResult(Result):
    """`twice_delta_nll[i, j]` is at `x_values[i]`, `y_values[j]`; the other two arrays are as in a `ScanResult`."""

    parameters: tuple[str, str]
    x_values: Floats
    y_values: Floats
    twice_delta_nll: Floats
    fixed_nuisances: Floats
    parabola: Floats
    best_fit: tuple[float, float]

    def table(self) -> Table:
        x, y = self.parameters
        shown = slice(None, None, math.ceil(len(self.y_values) / 9))
        rows = [
            [number(value), *(f"{rise:.2f}" for rise in rises[shown])]
            for value, rises in zip(self.x_values, self.twice_delta_nll, strict=True)
        ]
        title = f"Scan of 2 Δ(-ln L); best fit {x} = {number(self.best_fit[0])}, {y} = {number(self.best_fit[1])}"
        return self._table(title, [f"{x} \\ {y}", *map(number, self.y_values[shown])], rows)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ContourResult(Result):
    """`curves[i]` is the closed contour for `cl[i]`, as rows of (x, y)."""

    parameters: tuple[str, str]
    cl: tuple[float, ...]
    curves: tuple[Floats, ...]
    best_fit: tuple[float, float]

    def table(self) -> Table:
        rows = [
            [percent(cl), *(f"{number(values.min())} to {number(values.max())}" for values in curve.T)]
            for cl, curve in zip(self.cl, self.curves, strict=True)
        ]
        rows.append(["best fit", *map(number, self.best_fit)])
        return self._table("Extent of the confidence regions", ["level", *self.parameters], rows)


class _Surface:
    """Conditional fits at points of the plane, each from the nearest one before."""

    def __init__(self, fitter: Fitter, indices: list[int], best: Minimum) -> None:
        self.fitter, self.indices, self.best = fitter, indices, best
        self._minima = [best.x]
        self._places = [best.x[indices]]
        profiles = [Profile(fitter, index, best) for index in indices]
        self.widths = np.array([profile.width for profile in profiles])

    def twice_delta(self, place: Floats) -> tuple[float, Floats]:
        """2 Δ(-ln L) and its gradient."""
        recent = slice(-200, None)
        distances = (((np.array(self._places[recent]) - place) / self.widths) ** 2).sum(axis=1)
        try:
            held = dict(zip(self.indices, place.tolist(), strict=True))
            minimum = self.fitter.minimize(held, [self._minima[recent][distances.argmin()]])
        except ZeroLikelihoodError:
            return math.inf, np.full(2, math.nan)
        self._minima.append(minimum.x)
        self._places.append(place)
        rise = minimum.nll - self.best.nll
        if rise < -NOISE:
            raise _LowerMinimum(self.fitter.minimize(near=[minimum.x]))
        return max(2 * rise, 0.0), 2 * minimum.point.gradient[self.indices]

    def over(self, measure: Callable[["_Surface", T], R], tasks: Sequence[T], workers: Workers, what: str) -> list[R]:
        """`measure(surface, task)` for each task, on a fresh surface so that no task depends on another."""
        shared = (self.fitter, self.indices, self.best, measure)
        outcomes = run_tasks(_measured, shared, tasks, workers, what)
        if lower := [found for _, found in outcomes if found is not None]:
            raise _LowerMinimum(self.fitter.minimize(near=[min(lower, key=lambda found: found[0])[1]]))
        return [result for result, _ in outcomes]


def _measured(shared: tuple[Any, ...], task: Any) -> tuple[Any, tuple[float, Floats] | None]:
    *surface, measure = shared
    try:
        return measure(_Surface(*surface), task), None
    except _LowerMinimum as lower:
        return None, (lower.args[0].nll, lower.args[0].x)


def _rises(surface: _Surface, places: Floats) -> Floats:
    return np.array([surface.twice_delta(place)[0] for place in places])


class _LowerMinimum(Exception):
    """A conditional fit led to a better global one, so the work starts again from there."""


def _settled(fitter: Fitter, indices: list[int], compute: Callable[[_Surface], T]) -> tuple[T, Minimum]:
    best = fitter.minimize()
    if fitter.likelihood.is_weighted:
        raise ModelError("with weighted events a likelihood ratio in two parameters has no known distribution")
    while True:
        try:
            return compute(_Surface(fitter, indices, best)), best
        except _LowerMinimum as lower:
            best = lower.args[0]


@single_threaded
def scan2d(
    model: Model,
    x: Target,
    y: Target,
    x_values: ArrayLike | None = None,
    y_values: ArrayLike | None = None,
    *,
    points: int = 25,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> Scan2DResult:
    """The profile of two parameters on a grid. An axis without values gets `points` that cover the 99.7% region."""
    fitter, indices = freed(model, [x, y], fix, minimizer)
    fitter, pool = fitter.for_many_fits(), Workers(workers, executor)

    def axis(surface: _Surface, index: int, values: ArrayLike | None) -> Floats:
        if values is not None:
            return values_within_bounds(fitter, index, values)
        reach = automatic_range(Profile(fitter, index, surface.best), _AUTOMATIC_REACH)
        return np.linspace(*reach, whole_number(points, "points", least=2))

    def compute(surface: _Surface) -> tuple[Floats, Floats]:
        axes = [axis(surface, index, values) for index, values in zip(indices, (x_values, y_values), strict=True)]
        places = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        flat = places.reshape(-1, 2)
        # Wedges, each worked outwards from the best fit. Rounding keeps them the same on every processor.
        across, up = ((flat - surface.best.x[indices]) / surface.widths).round(3).T + 0.0
        wedges = np.array_split(np.arctan2(up, across).argsort(kind="stable"), math.ceil(len(flat) / _WEDGE))
        wedges = [wedge[np.hypot(across, up)[wedge].argsort(kind="stable")] for wedge in wedges]
        found = surface.over(_rises, [flat[wedge] for wedge in wedges], pool, "scanning the plane")
        rises = np.concatenate(found)[np.concatenate(wedges).argsort()]
        return places, rises.reshape(places.shape[:2])

    (places, rises), best = _settled(fitter, indices, compute)
    first, second = (fitter.likelihood.names[index] for index in indices)
    frozen, steps = np.zeros(len(best.problem.profiled), dtype=bool), places - best.x[indices]

    def others_fixed(place: Floats) -> float:
        moved = best.x.copy()
        moved[indices] = place
        return 2 * (fitter.likelihood.evaluate(moved, VALUE, frozen).value - best.nll)

    spread = uncertainty(best)
    covariance = spread.covariance.of([first, second])
    precision = np.linalg.inv(covariance) if np.linalg.det(covariance) > 0 else np.full((2, 2), math.nan)
    return Scan2DResult(
        parameters=(first, second),
        x_values=places[:, 0, 0],
        y_values=places[0, :, 1],
        twice_delta_nll=rises,
        fixed_nuisances=np.apply_along_axis(others_fixed, -1, places),
        parabola=((steps @ precision) * steps).sum(axis=-1),
        best_fit=(float(best.x[indices[0]]), float(best.x[indices[1]])),
        warnings=tuple(review(fitter, best, spread)),
    )


@single_threaded
def contour(
    model: Model,
    x: Target,
    y: Target,
    *,
    cl: float | Sequence[float] = (ONE_SIGMA, 0.95),
    points: int = 60,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ContourResult:
    """The confidence regions of two parameters around the best fit, each as `points` points on its edge."""
    fitter, indices = freed(model, [x, y], fix, minimizer)
    levels = tuple(probability(level, "cl") for level in np.atleast_1d(cl).tolist())
    count = whole_number(points, "points", least=8)
    fitter, pool, tasks = fitter.for_many_fits(), Workers(workers, executor), [(level, count) for level in levels]
    curves, best = _settled(fitter, indices, lambda surface: surface.over(_trace, tasks, pool, "tracing contours"))
    first, second = (fitter.likelihood.names[index] for index in indices)
    edge = np.concatenate(curves)
    bounded = ((edge <= fitter.lower[indices]) | (edge >= fitter.upper[indices])).any()
    return ContourResult(
        parameters=(first, second),
        cl=levels,
        curves=tuple(curves),
        best_fit=(float(best.x[indices[0]]), float(best.x[indices[1]])),
        warnings=(*review(fitter, best), *[Notice("open_contour", "a contour runs along a bound")] * int(bounded)),
    )


def _trace(surface: _Surface, task: tuple[float, int]) -> Floats:
    """Starts from each parameter's extremes, then keeps splitting the longest side at right angles, as MINUIT
    does. Unlike rays from the best fit, that follows a bent region."""
    cl, count = task
    fitter, indices, level = surface.fitter, surface.indices, math.sqrt(-2 * math.log1p(-cl))
    profiles = [Profile(fitter, index, surface.best) for index in indices]
    ends = np.array([profile.interval(level) for profile in profiles])
    for profile, extremes in zip(profiles, ends, strict=True):
        if profile.best is not surface.best:
            raise _LowerMinimum(profile.best)
        if not np.isfinite(extremes).all():
            name = fitter.likelihood.names[profile.index]
            raise ModelError(f"the {percent(cl)} region is not closed along {name!r}; bound it or use scan2d")
    corners = ((0, 0), (1, 0), (0, 1), (1, 1))  # left, bottom, right, top: anticlockwise
    edge = [profiles[axis].at(float(ends[axis, side])).x[indices] for axis, side in corners]
    scale = np.ptp(ends, axis=1)
    for _ in range(count - len(edge)):
        sides = (np.roll(edge, -1, axis=0) - edge) / scale
        longest = int(np.hypot(*sides.T).argmax())
        middle = edge[longest] + sides[longest] * scale / 2
        outwards = np.array([sides[longest, 1], -sides[longest, 0]]) * scale
        edge.insert(longest + 1, _edge_point(surface, middle, outwards, level))
    return np.array([*edge, edge[0]])


def _edge_point(surface: _Surface, middle: Floats, outwards: Floats, level: float) -> Floats:
    """Where the line through the middle of a side meets the contour, or else a bound."""
    lower, upper = surface.fitter.lower[surface.indices], surface.fitter.upper[surface.indices]
    at_middle = surface.twice_delta(middle)
    sign = 1.0 if at_middle[0] < level**2 else -1.0
    direction = sign * outwards

    def place(distance: float) -> Floats:
        return np.clip(middle + distance * direction, lower, upper)

    def probe(distance: float) -> tuple[float, float]:
        rise, gradient = surface.twice_delta(place(distance)) if distance else at_middle
        root = math.sqrt(rise)
        return sign * (root - level), sign * float(gradient @ direction) / (2 * root) if root else math.nan

    moving = direction != 0
    room = float(((np.where(direction > 0, upper, lower) - middle)[moving] / direction[moving]).min())
    if room <= 0:
        return middle
    excess, slope = probe(0.0)
    newton = -excess / slope if slope > 0 else math.inf
    if -excess < _ON_EDGE and newton < min(room, 0.1):
        return place(newton)
    found = crossing(probe, 0.0, newton if 0 < newton < 0.5 else 0.03, room if sign > 0 else min(room, 2.0))
    if found is None and sign < 0:  # the line missed a thin region, so head for the best fit instead
        direction = surface.best.x[surface.indices] - middle
        found, room = crossing(probe, 0.0, 0.1, 1.0), 1.0
    return place(room * (1 + 1e-12) if found is None else found)
