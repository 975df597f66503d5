"""The profile likelihood of two parameters on a grid."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.inference.arguments import Target, fitting, freed, values_within_bounds
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.scan import automatic_range
from hepprof.inference.fits.surface import Surface, settled
from hepprof.inference.result import Result
from hepprof.likelihood.evaluation import VALUE
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, number

_WEDGE = 60  # the most points of a grid in one task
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

    def axis(surface: Surface, index: int, values: ArrayLike | None) -> Floats:
        if values is not None:
            return values_within_bounds(fitter, index, values)
        reach = automatic_range(Profile(fitter, index, surface.best), _AUTOMATIC_REACH)
        return np.linspace(*reach, whole_number(points, "points", least=2))

    def compute(surface: Surface) -> tuple[Floats, Floats]:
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

    (places, rises), best = settled(fitter, indices, compute)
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


def _rises(surface: Surface, places: Floats) -> Floats:
    return np.array([rise for rise, _ in surface.at(places)])
