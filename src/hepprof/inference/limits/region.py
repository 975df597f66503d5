"""Confidence regions of two parameters by the construction of Feldman and Cousins."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError, ModelError, ZeroLikelihoodError
from hepprof.inference.arguments import ONE_SIGMA, Target, fitting, freed
from hepprof.inference.fits.contour import ContourResult
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.result import Notice
from hepprof.inference.toys.fits import ToyBatch
from hepprof.inference.toys.source import Nuisances, ToySettings, ToySource, failure_notices, tied_with
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.model.checks import probability, whole_number
from hepprof.model.model import Model
from hepprof.tables import Table

DEFAULT_TOYS = 1000
# How far the grid reaches beyond the largest profile contour, in standard deviations. It grows if that is too little.
_MARGINS = (0.7, 1.5, 3.0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegionResult(ContourResult):
    """Feldman-Cousins regions of two parameters, with their contours as in a `ContourResult`.

    Attributes:
        x_values: The grid of the first parameter.
        y_values: The grid of the second.
        twice_delta_nll: The data's statistic at `x_values[i]`, `y_values[j]`; infinite where they are impossible.
        p_values: The share of that point's toys with a statistic at least as large; 0 far outside the regions.
        toys: The number of toys drawn, the failed ones included.
        failed_toys: The number of toys whose fits failed.
        seed: The seed of the toys.
    """

    x_values: Floats
    y_values: Floats
    twice_delta_nll: Floats
    p_values: Floats
    toys: int
    failed_toys: int
    seed: int

    def table(self) -> Table:
        table = super().table()
        notes = [f"{self.toys} toys, {self.failed_toys} failed, seed {self.seed}", *table.notes]
        return replace(table, title="Extent of the Feldman-Cousins regions", notes=notes)


class _Point(NamedTuple):
    """A point of the grid: its number, the data's statistic, and the conditional fit."""

    number: int
    twice_delta: float
    x: Floats


class _Verdict(NamedTuple):
    """What a point's toys say. `heights` are negative for the confidence levels that accept it."""

    p_value: float
    heights: Floats
    failed: int
    error: str


@fitting
def confidence_region(
    model: Model,
    x: Target,
    y: Target,
    *,
    cl: float | Sequence[float] = (ONE_SIGMA, 0.95),
    points: int = 21,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> RegionResult:
    """Construct the Feldman-Cousins confidence regions of two parameters, within their bounds.

    Unlike the contours of `contour`, they also cover with few events, near bounds, and for periodic parameters.

    Args:
        model: The model with its data.
        x: The first parameter or its name.
        y: The second parameter or its name.
        cl: One confidence level or several.
        points: The number of grid points along each axis.
        fix: Parameters to hold, with their values.
        toys: The number of toys at each grid point: 1,000 by default.
        seed: The seed of the toys.
        nuisances: "fitted" draws toys at the fit to the data, with new auxiliary measurements. "prior" draws the
            constrained parameters from their constraints.
        workers: The number of processes for toys. By default all cores, if the job is long.
        executor: An executor for the toys, such as a cluster's, in place of `workers`.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        The contours of the regions, and the p-value at each grid point.
    """
    levels = tuple(probability(level, "cl") for level in np.atleast_1d(cl).tolist())
    settings, size = ToySettings(toys, seed, nuisances, Workers(workers, executor)), whole_number(points, "points", 5)
    fitter, indices = freed(model, [x, y], fix, minimizer)
    tests, count = [Hypotheses(fitter, index) for index in indices], toys or DEFAULT_TOYS
    shared = (fitter, indices, replace(settings, toys=count, workers=Workers(1, None)), levels)
    for margin in _MARGINS:
        reach = math.sqrt(-2 * math.log1p(-max(levels))) + margin
        axes = [_axis(test, reach, size) for test in tests]
        grid, best = _fitted(fitter, indices, axes, min((test.data.best for test in tests), key=lambda fit: fit.nll))
        near = [point for point in grid if point.twice_delta * tests[0].data.calibration <= (reach + 0.5) ** 2]
        verdicts = run_tasks(_verdict, shared, near, settings.workers, "fitting toys")
        rises, p_values, heights = np.full(size**2, np.inf), np.zeros(size**2), np.ones((size**2, len(levels)))
        rises[[point.number for point in grid]] = [point.twice_delta for point in grid]
        for point, verdict in zip(near, verdicts, strict=True):
            p_values[point.number], heights[point.number] = verdict.p_value, verdict.heights
        surfaces = heights.reshape(size, size, -1)
        if not (is_open := _reaches_border(fitter, indices, axes, surfaces)):
            break
    islands = [_islands(axes, surfaces[:, :, row], best.x[indices]) for row in range(len(levels))]
    failed, error = sum(verdict.failed for verdict in verdicts), max(verdict.error for verdict in verdicts)
    notices = [*review(fitter, best), *failure_notices(failed, count * len(near), error)]
    return RegionResult(
        parameters=(fitter.likelihood.names[indices[0]], fitter.likelihood.names[indices[1]]),
        cl=levels,
        curves=tuple(np.concatenate(own) for own in islands),
        island_sizes=tuple(tuple(map(len, own)) for own in islands),
        best_fit=(float(best.x[indices[0]]), float(best.x[indices[1]])),
        x_values=axes[0],
        y_values=axes[1],
        twice_delta_nll=rises.reshape(size, size),
        p_values=p_values.reshape(size, size),
        toys=count * len(near),
        failed_toys=failed,
        seed=seed,
        warnings=(*notices, *[Notice("open_contour", "a region runs along the edge of the grid")] * is_open),
    )


def _axis(test: Hypotheses, reach: float, size: int) -> Floats:
    ends = test.profile_ends(reach)
    if not math.isfinite(ends[-1] - ends[0]):
        raise ModelError(f"the region is not closed along {test.fitter.likelihood.names[test.index]!r}; bound it")
    return np.linspace(ends[0], ends[-1], size)


def _fitted(fitter: Fitter, indices: list[int], axes: list[Floats], best: Minimum) -> tuple[list[_Point], Minimum]:
    """The points at which the data are possible, and the global minimum, which one of them may improve on."""
    fits, last = {}, best.x
    for number, place in enumerate(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2).tolist()):
        with suppress(ZeroLikelihoodError):
            minimum = fitter.minimize(dict(zip(indices, place, strict=True)), [last, best.x])
            fits[number], last = (minimum.nll, minimum.x), minimum.x
            best = fitter.minimize(near=[last]) if minimum.nll < best.nll - 1e-5 else best
    return [_Point(number, 2 * max(nll - best.nll, 0.0), x) for number, (nll, x) in fits.items()], best


def _verdict(shared: tuple[Fitter, list[int], ToySettings, tuple[float, ...]], point: _Point) -> _Verdict:
    fitter, indices, settings, levels = shared
    source = ToySource(point.x, settings.seed, f"grid point {point.number}", settings.nuisances)
    batch = ToyBatch(fitter, indices, source, settings.toys or DEFAULT_TOYS, settings.workers)
    q = batch.twice_delta(point.x[indices][None])[:, 0]
    order = np.argsort(-q)[: np.count_nonzero(~np.isnan(q))]
    if not len(order):
        return _Verdict(math.nan, np.ones(len(levels)), int(batch.copies.sum()), batch.error)
    q, tails = q[order], batch.copies[order].cumsum()
    p_value = batch.copies[order][q >= tied_with(point.twice_delta)].sum() / tails[-1]
    heights = []
    for level in levels:
        # Halfway from the last accepted outcome to the next, so that the contour runs between grid points.
        critical = q[min(tails.searchsorted((1 - level) * tails[-1], side="right"), len(q) - 1)]
        beyond = q[tied_with(q) > critical].min(initial=critical + 4)
        if critical < tied_with(point.twice_delta) < beyond:
            beyond = critical
        heights.append(math.sqrt(point.twice_delta) - math.sqrt((critical + beyond) / 2))
    return _Verdict(p_value, np.array(heights), int(batch.copies.sum() - tails[-1]), batch.error)


def _reaches_border(fitter: Fitter, indices: list[int], axes: list[Floats], heights: Floats) -> bool:
    """Whether a point is accepted on an edge of the grid that is not a bound."""
    return any(
        axis[end] != bounds[index] and (heights.take(end, axis=row) < 0).any()
        for row, (index, axis) in enumerate(zip(indices, axes, strict=True))
        for end, bounds in ((0, fitter.lower), (-1, fitter.upper))
    )


def _islands(axes: list[Floats], heights: Floats, best: Floats) -> list[Floats]:
    """The closed contours around the negative heights, the one nearest to the best fit first."""
    import contourpy

    if heights.min() >= 0:
        raise FitError("no point of the grid is accepted, so the region lies between them; use more points")
    generator = contourpy.contour_generator(axes[0], axes[1], heights.T, fill_type="ChunkCombinedOffset")
    (corners,), (offsets,) = cast(Any, generator.filled(float(heights.min()) - 1, 0.0))
    widths = np.ptp(axes, axis=1)
    return sorted(np.split(corners, offsets[1:-1]), key=lambda ring: np.hypot(*((ring.mean(axis=0) - best) / widths)))
