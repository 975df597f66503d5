"""The confidence regions of two parameters, from their profile likelihood."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.inference.arguments import ONE_SIGMA, Target, fitting, freed
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.surface import Surface, settled
from hepprof.inference.fits.tracing import holes_at, islands_at
from hepprof.inference.result import Notice, Result
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import probability, whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ContourResult(Result):
    """The confidence regions of two parameters.

    Attributes:
        parameters: The names of x and y.
        cl: The confidence levels.
        curves: For each level the closed contour, as rows of (x, y). Several islands follow one another.
        best_fit: x and y at the lowest minimum.
        island_sizes: For each level, the number of rows that each island has in `curves`; empty if each has one island.
        holes: For each level, the closed inner edges of its islands, as of a ring; empty if no level has any.
    """

    parameters: tuple[str, str]
    cl: tuple[float, ...]
    curves: tuple[Floats, ...]
    best_fit: tuple[float, float]
    island_sizes: tuple[tuple[int, ...], ...] = ()
    holes: tuple[tuple[Floats, ...], ...] = ()

    @property
    def islands(self) -> tuple[tuple[Floats, ...], ...]:
        """For each level, the closed contour of each separate region; that of the best fit comes first."""
        sizes = self.island_sizes or [(len(curve),) for curve in self.curves]
        return tuple(tuple(np.split(c, np.cumsum(own)[:-1])) for c, own in zip(self.curves, sizes, strict=True))

    def table(self) -> Table:
        edges = [(percent(cl), edge) for cl, own in zip(self.cl, self.islands, strict=True) for edge in own]
        edges += [(f"{percent(cl)}, hole", edge) for cl, own in zip(self.cl, self.holes, strict=False) for edge in own]
        rows = [[label, *(f"{number(x.min())} to {number(x.max())}" for x in edge.T)] for label, edge in edges]
        rows.append(["best fit", *map(number, self.best_fit)])
        return self._table("Extent of the confidence regions", ["level", *self.parameters], rows)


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

    def traced(surface: Surface) -> tuple[list[list[Floats]], list[tuple[Floats, ...]]]:
        found = surface.over(islands_at, tasks, pool, "tracing contours")
        each = [(level, island) for level, islands in zip(levels, found, strict=True) for island in islands]
        inner = iter(surface.over(holes_at, each, pool, "looking for holes"))
        return found, [tuple(hole for _ in islands for hole in next(inner)) for islands in found]

    (found, holes), best = settled(fitter, indices, traced)
    first, second = (fitter.likelihood.names[index] for index in indices)
    curves, warnings = tuple(np.concatenate(islands) for islands in found), list(review(fitter, best))
    if any(((curve <= fitter.lower[indices]) | (curve >= fitter.upper[indices])).any() for curve in curves):
        warnings.append(Notice("open_contour", "a contour runs along a bound"))
    holed = [level for level, own in zip(levels, holes, strict=True) if own]
    warnings += [Notice("hole", f"the {percent(level)} region has a hole, whose edge is in .holes") for level in holed]
    split = [(cl, len(islands)) for cl, islands in zip(levels, found, strict=True) if len(islands) > 1]
    warnings += [Notice("disjoint", f"the {percent(cl)} region has {count} islands") for cl, count in split]
    return ContourResult(
        parameters=(first, second),
        cl=levels,
        curves=curves,
        best_fit=(float(best.x[indices[0]]), float(best.x[indices[1]])),
        island_sizes=tuple(tuple(map(len, islands)) for islands in found) if split else (),
        holes=tuple(holes) if holed else (),
        warnings=tuple(warnings),
    )
