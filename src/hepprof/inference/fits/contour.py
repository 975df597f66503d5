"""The profile likelihood over two parameters: on a grid, and as contours."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import ModelError, ZeroLikelihoodError
from hepprof.inference.arguments import ONE_SIGMA, Target, fitting, freed, values_within_bounds
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.refits import with_functions_of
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
    """The profile likelihood of two parameters on a grid.

    Attributes:
        parameters: The names of x and y.
        x_values: The grid along x.
        y_values: The grid along y.
        twice_delta_nll: 2 Δ(-ln L) with the other parameters profiled; `[i, j]` is at `x_values[i]`, `y_values[j]`.
        fixed_nuisances: The same with the other parameters held at their best fit.
        parabola: What the covariance predicts.
        best_fit: x and y at the lowest minimum.
    """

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
    """The confidence regions of two parameters.

    Attributes:
        parameters: The names of x and y.
        cl: The confidence levels.
        curves: For each level the closed contour, as rows of (x, y). Several islands follow one another.
        best_fit: x and y at the lowest minimum.
        island_sizes: For each level, the number of rows that each island has in `curves`; empty if each has one island.
    """

    parameters: tuple[str, str]
    cl: tuple[float, ...]
    curves: tuple[Floats, ...]
    best_fit: tuple[float, float]
    island_sizes: tuple[tuple[int, ...], ...] = ()

    @property
    def islands(self) -> tuple[tuple[Floats, ...], ...]:
        """For each level, the closed contour of each separate region; that of the best fit comes first."""
        sizes = self.island_sizes or [(len(curve),) for curve in self.curves]
        return tuple(tuple(np.split(c, np.cumsum(own)[:-1])) for c, own in zip(self.curves, sizes, strict=True))

    def table(self) -> Table:
        rows = [
            [percent(cl), *(f"{number(values.min())} to {number(values.max())}" for values in island.T)]
            for cl, islands in zip(self.cl, self.islands, strict=True)
            for island in islands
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
            minimum = self.fitter.minimize(held, [self._minima[recent][distances.argmin()]], self.best)
        except ZeroLikelihoodError:
            return math.inf, np.full(2, math.nan)
        self._minima.append(minimum.x)
        self._places.append(place)
        rise = minimum.nll - self.best.nll
        if rise < -NOISE and (lower := self.fitter.minimize(near=[minimum.x])).nll < self.best.nll - NOISE:
            raise _LowerMinimum(lower)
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


@fitting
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
    """Profile the likelihood on a grid of two parameters.

    Args:
        model: The model, with its data.
        x: The first parameter.
        y: The second parameter.
        x_values: The values of the first parameter; by default `points` that cover the 99.7% region.
        y_values: The values of the second parameter; by default `points` that cover the 99.7% region.
        points: The number of values along an axis that has none given.
        fix: Parameters to hold, with their values, by name.
        workers: The number of processes; by default all cores, if the job is long enough.
        executor: An executor to run on in place of local processes, such as a cluster's.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        2 Δ(-ln L) at each point of the grid.
    """
    fitter, indices = freed(model, [x, y], fix, minimizer)
    pool = Workers(workers, executor)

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


@fitting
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
    """Trace the edges of the confidence regions of two parameters, with an island around each minimum that counts.

    Args:
        model: The model, with its data.
        x: The first parameter.
        y: The second parameter.
        cl: The confidence level, or several, for two degrees of freedom.
        points: The number of points on the edge of each island.
        fix: Parameters to hold, with their values, by name.
        workers: The number of processes; by default all cores, if the job is long enough.
        executor: An executor to run on in place of local processes, such as a cluster's.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        The closed contours.

    Examples:
        >>> a, b = hp.Parameter("a", 0.5), hp.Parameter("b", 0.0)
        >>> model = hp.Model([hp.Term("t", 50 * (a**2 - 1) ** 2 + b**2 / 2)])
        >>> (islands,) = hp.contour(model, "a", "b", cl=0.95, points=12).islands
        >>> [float(island[:, 0].mean().round(1)) for island in islands]
        [1.0, -1.0]
    """
    fitter, indices = freed(model, [x, y], fix, minimizer)
    levels = tuple(probability(level, "cl") for level in np.atleast_1d(cl).tolist())
    count = whole_number(points, "points", least=8)
    pool, tasks = Workers(workers, executor), [(level, count) for level in levels]
    found, best = _settled(fitter, indices, lambda surface: surface.over(_islands, tasks, pool, "tracing contours"))
    surface = _Surface(fitter, indices, best)
    first, second = (fitter.likelihood.names[index] for index in indices)
    curves, warnings = tuple(np.concatenate(islands) for islands in found), list(review(fitter, best))
    if any(((curve <= fitter.lower[indices]) | (curve >= fitter.upper[indices])).any() for curve in curves):
        warnings.append(Notice("open_contour", "a contour runs along a bound"))
    for level, islands in zip(levels, found, strict=True):
        middles = [middle for island in islands if _encloses(island, middle := island.mean(axis=0))]
        if any(surface.twice_delta(middle)[0] > -2 * math.log1p(-level) + 0.1 for middle in middles):
            warnings.append(Notice("hole", f"the {percent(level)} region has a hole, which hp.scan2d shows"))
    split = [(cl, len(islands)) for cl, islands in zip(levels, found, strict=True) if len(islands) > 1]
    warnings += [Notice("disjoint", f"the {percent(cl)} region has {count} islands") for cl, count in split]
    return ContourResult(
        parameters=(first, second),
        cl=levels,
        curves=curves,
        best_fit=(float(best.x[indices[0]]), float(best.x[indices[1]])),
        island_sizes=tuple(tuple(map(len, islands)) for islands in found) if split else (),
        warnings=tuple(warnings),
    )


def _islands(surface: _Surface, task: tuple[float, int]) -> list[Floats]:
    """The contour of each group of minima that no ridge above the level sets apart."""
    cl, count = task
    fitter, indices, best, level = surface.fitter, surface.indices, surface.best, math.sqrt(-2 * math.log1p(-cl))
    others = fitter.other_minima(best, level**2 / 2, thorough=True)
    apart = [
        x
        for nll, x in best.alternatives
        if nll < best.nll + level**2 / 2 and (abs(x - best.x)[indices] > surface.widths).any()
    ]
    groups = [[best.x]]
    for x in [other.x for other in others] + apart:
        joined = [group for group in groups if any(_is_joined(surface, x, other, level) for other in group)]
        if joined:
            joined[0] += [x, *(other for group in joined[1:] for other in group)]
            groups = [group for group in groups if not any(group is other for other in joined[1:])]
        elif surface.twice_delta(x[indices])[0] < level**2:
            groups.append([x])
    islands: list[Floats] = []
    for group in groups:
        if not any(_encloses(island, group[0][indices]) for island in islands):
            corners = _corners(surface, group if len(groups) > 1 else [], level, cl)
            # Minima along a bent valley, such as a ring, lead to the same corners.
            box, tolerance = np.sort(corners, axis=0)[[0, -1]], 0.01 * np.ptp(corners, axis=0)
            if not any((abs(np.sort(island, axis=0)[[0, -1]] - box) < tolerance).all() for island in islands):
                islands.append(_traced(surface, corners, group[0][indices], level, count))
    return islands


def _is_joined(surface: _Surface, one: Floats, other: Floats, level: float) -> bool:
    between = (one + share * (other - one) for share in (0.5, 0.25, 0.75))
    return all(surface.twice_delta(x[surface.indices])[0] < level**2 for x in between)


def _encloses(polygon: Floats, place: Floats) -> bool:
    angles = np.unwrap(np.arctan2(*(polygon - place).T))
    return bool(abs(angles[-1] - angles[0]) > math.pi)


def _corners(surface: _Surface, group: Sequence[Floats], level: float, cl: float) -> Floats:
    """The left, lowest, right and highest point of the island around some minima; without any, of the whole region."""
    fitter, indices, places = surface.fitter, surface.indices, []
    for x in group or [surface.best.x]:
        # Local fits stay on their own island.
        own = with_functions_of(replace(fitter, minimizer="local"), x) if group else fitter
        minimum = own.minimize(near=[x]) if group else surface.best
        reach = math.sqrt(max(level**2 - 2 * (minimum.nll - surface.best.nll), 1e-4))
        for profile in (Profile(own, index, minimum) for index in indices):
            pieces = profile.intervals(reach)
            if profile.best.nll < surface.best.nll - NOISE:
                raise _LowerMinimum(fitter.minimize(near=[profile.best.x]))
            if not math.isfinite(pieces[-1][1] - pieces[0][0]):
                name = fitter.likelihood.names[profile.index]
                raise ModelError(f"the {percent(cl)} region is not closed along {name!r}; bound it or use scan2d")
            places += [profile.at(end).x[indices] for end in (pieces[0][0], pieces[-1][1])]
    # Where a bound makes several places extreme, each axis keeps its own.
    by_axis, outwards = np.reshape(places, (-1, 2, 2, 2)), np.array([[-1.0, 0], [0, -1], [1, 0], [0, 1]])
    own_ends = [by_axis[:, axis, side] for side in (0, 1) for axis in (0, 1)]
    corners = np.array([ends[(ends @ way).argmax()] for ends, way in zip(own_ends, outwards, strict=True)])
    if not group:
        return corners
    steps, inside = 0.1 * outwards * np.ptp(corners, axis=0), group[0][indices]
    return np.array([_edge_point(surface, *pair, level, inside) for pair in zip(corners, steps, strict=True)])


def _traced(surface: _Surface, corners: Floats, inside: Floats, level: float, count: int) -> Floats:
    """Keeps splitting the longest side at right angles, as MINUIT does. Unlike rays, that follows a bent region."""
    edge, scale = list(corners), np.ptp(corners, axis=0)
    for _ in range(count - len(edge)):
        sides = (np.roll(edge, -1, axis=0) - edge) / scale
        longest = int(np.hypot(*sides.T).argmax())
        middle = edge[longest] + sides[longest] * scale / 2
        outwards = np.array([sides[longest, 1], -sides[longest, 0]]) * scale
        edge.insert(longest + 1, _edge_point(surface, middle, outwards, level, inside))
    return np.array([*edge, edge[0]])


def _edge_point(surface: _Surface, middle: Floats, outwards: Floats, level: float, inside: Floats) -> Floats:
    """Where the line through the middle of a side meets the contour, or else a bound, confirmed by a fit there."""
    place = _edge_estimate(surface, middle, outwards, level, inside)
    if abs(math.sqrt(surface.twice_delta(place)[0]) - level) > _ON_EDGE and place is not middle:
        surface.twice_delta(place := _edge_estimate(surface, place, outwards, level, inside))
    return place


def _edge_estimate(surface: _Surface, middle: Floats, outwards: Floats, level: float, inside: Floats) -> Floats:
    lower, upper = surface.fitter.lower[surface.indices], surface.fitter.upper[surface.indices]
    at_middle = surface.twice_delta(middle)
    sign = 1.0 if at_middle[0] < level**2 else -1.0
    # In the hole of a ring, the region lies further out.
    is_in_hole = sign < 0 and at_middle[1] @ outwards < 0 and at_middle[0] > (level + _ON_EDGE) ** 2
    direction = outwards if is_in_hole else sign * outwards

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
    if -excess < _ON_EDGE and 0 <= newton < min(room, 0.1):
        return place(newton)
    found = crossing(probe, 0.0, newton if 0 < newton < 0.5 else 0.03, room if sign > 0 else min(room, 2.0))
    if is_in_hole and found is not None and surface.twice_delta(within := place(1.02 * found))[0] < level**2:
        return _edge_estimate(surface, within, outwards, level, inside)
    if found is None and sign < 0:  # the line missed a thin region, so head for its minimum instead
        direction = inside - middle
        found, room = crossing(probe, 0.0, 0.1, 1.0), 1.0
    return place(room * (1 + 1e-12) if found is None else found)
