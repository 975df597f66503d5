"""CLs, limits and significance from toys. Arrays have the estimate first, then its bootstrap replicas."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.inference.limits.asymptotics import Asymptotics, log_tails
from hepprof.inference.limits.toys.ensemble import Distribution, Ensemble, ToySettings

DEFAULT_TOYS = 1500
_PILOT_SHARE = 8
_LEAST_PILOT = 100
_DEFICIT = 0.1  # a CLb below which the background's own toys seldom resemble the data
# The ratio of neighbouring tested values. Discrete data make toys cheap, and their MC errors small.
_STEP, _DISCRETE_STEP = 1.5, 1.1
_MARGIN = 1.15
_MAX_EXTENSIONS = 40


def cls_curves(test: Asymptotics, ensemble: Ensemble, values: Sequence[float], quantiles: Sequence[float]) -> Floats:
    """CLs by (observed, then each quantile; value; replica). The observed one is NaN when blind."""
    columns = []
    for value, distribution in zip(values, ensemble.distributions(values, other=0.0), strict=True):
        outcomes: list[Floats | float] = [
            math.nan if test.blind else test.observed(value)[0],
            *map(distribution.quantile, quantiles),
        ]
        columns.append([_cls(distribution, q) for q in outcomes])
    curves = np.array(columns).swapaxes(0, 1)
    if test.blind:
        curves[0] = math.nan
    elif np.isnan(curves[0, :, 0]).any():
        raise FitError("no background toy has a deficit as large as that of the data; use more toys")
    return curves


def _cls(distribution: Distribution, q: Floats | float) -> Floats:
    tested, other = distribution.tails(q)
    ratio: Floats = np.divide(tested, other, out=np.full(len(other), math.nan), where=other > 0)
    return ratio.clip(max=1.0)


def populate(test: Asymptotics, ensemble: Ensemble, values: Sequence[float], count: int) -> None:
    """Draws `count` toys of the background, and as many of the tested values together if they can be pooled."""
    ensemble.draw(0.0, count)
    for value in values:
        ensemble.draw(value, ensemble.share(count, len(values)))
    top = max(values)
    if ensemble.pooled and not test.blind and top > 0:
        clb = math.exp(log_tails(test.statistic, test.observed(top)[0], test.background.twice_delta(top)[0]).other)
        with suppress(FitError):  # the model need not make sense for a negative signal
            if clb < _DEFICIT and (x := test.fitter.freeing(test.index, (-math.inf, 0.0)).minimize().x)[test.index] < 0:
                ensemble.draw(float(x[test.index]), count // 3, x)


def toy_limits(
    test: Asymptotics, settings: ToySettings, cl: float, quantiles: Sequence[float]
) -> tuple[Floats, Ensemble]:
    """Limits by (observed, then each quantile; replica). A pilot finds where to spend the toys."""
    guesses = [test.expected_limit(cl, quantile) for quantile in quantiles]
    guesses += [] if test.blind else [test.observed_limit(cl)]
    if math.inf in guesses:
        raise FitError(
            "nuisance parameters can hide any signal, so part of the band has no end; choose other quantiles"
        )
    main, pilot = Ensemble(test, settings), Ensemble(test, settings, " (pilot)")
    count = main.default_count(DEFAULT_TOYS, max(guesses))
    step = _DISCRETE_STEP if main.pooled and main.is_discrete(max(guesses)) else _STEP
    found = _crossings(test, pilot, guesses, _STEP, max(count // _PILOT_SHARE, _LEAST_PILOT), cl, quantiles)[:, 0]
    return _crossings(test, main, found[np.isfinite(found)].tolist(), step, count, cl, quantiles), main


def _grid(guesses: list[float], step: float) -> list[float]:
    """Round values that enclose the guesses, in steps that interpolation can bridge, and skip wide gaps."""
    ordered = sorted(guesses)
    breaks = [i for i in range(1, len(ordered)) if ordered[i] > 3 * ordered[i - 1]]
    values: list[float] = []
    for first, last in pairwise([0, *breaks, len(ordered)]):
        low, high = ordered[first] / _MARGIN, ordered[last - 1] * _MARGIN
        values += np.geomspace(low, high, 1 + math.ceil(math.log(high / low, step) - 1e-9)).tolist()
    return [_rounded(value) for value in values]


def _rounded(value: float) -> float:
    """So that the last digits of a fit cannot change which toys are drawn."""
    return float(f"{value:.3g}")


def _crossings(
    test: Asymptotics,
    ensemble: Ensemble,
    guesses: list[float],
    step: float,
    count: int,
    cl: float,
    quantiles: Sequence[float],
) -> Floats:
    grid = _grid(guesses, step)
    populate(test, ensemble, grid, count)
    share, seen = ensemble.share(count, len(grid)), slice(int(test.blind), None)
    for _ in range(_MAX_EXTENSIONS):
        curves = cls_curves(test, ensemble, grid, quantiles)
        # The last value that each curve allows. A limit lies above all of them.
        allowed = curves[seen, :, 0] > 1 - cl
        last = np.where(allowed.any(axis=1), len(grid) - 1 - allowed[:, ::-1].argmax(axis=1), -1)
        padded = [grid[0] / _STEP**2, *grid, grid[-1] * _STEP**2]
        brackets = {(padded[i + 1], padded[i + 2]) for i in last}
        more = [_rounded(math.sqrt(low * high)) for low, high in brackets if high > 1.1 * step * low]
        if not more:
            return _interpolated(np.array(grid), curves, 1 - cl)
        for value in sorted(more):
            ensemble.draw(value, share)
        grid = sorted(grid + more)
    raise FitError(f"the toys' CLs does not cross {1 - cl:.3g} between {test.name(grid[0])} and {grid[-1]:g}")


def _interpolated(grid: Floats, curves: Floats, alpha: float) -> Floats:
    """The last crossing. -ln CLs is close to a power of the tested value: the first for no events at all."""
    heights = np.log(-np.log(curves.clip(1e-12, 1 - 1e-3)))
    level = math.log(-math.log(alpha))
    last = np.where(heights < level, np.arange(len(grid))[:, None], 0).max(axis=1).clip(max=len(grid) - 2)
    below, above = (np.take_along_axis(heights, (last + step)[:, None], axis=1)[:, 0] for step in (0, 1))
    fraction = ((level - below) / np.maximum(above - below, 1e-9)).clip(-1, 2)
    crossings: Floats = grid[last] * (grid[last + 1] / grid[last]) ** fraction
    return crossings


def discovery(test: Asymptotics, settings: ToySettings, signal: float) -> tuple[Distribution, Ensemble]:
    """The distribution of q0 without and with the signal. Toys at the best fit fill the tail beyond the data."""
    ensemble = Ensemble(test, settings)
    count = ensemble.default_count(DEFAULT_TOYS, signal)
    ensemble.draw(0.0, count)
    ensemble.draw(signal, count)
    if ensemble.pooled and not test.blind and test.data.estimate > 0:
        ensemble.draw(_rounded(test.data.estimate), count)
    return ensemble.distributions([0.0], other=signal)[0], ensemble


def mc_error(estimate_and_replicas: Floats) -> float:
    replicas = estimate_and_replicas[1:]
    replicas = replicas[np.isfinite(replicas)]
    return float(replicas.std()) if len(replicas) else math.nan
