"""CLs and limits from toys. Arrays have the estimate first, then its bootstrap replicas."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.inference.limits.allowed import Allowed
from hepprof.inference.limits.asymptotics import log_tails
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.stretches import Pieces
from hepprof.inference.limits.toys.pool import Distribution, ToyPool

DEFAULT_TOYS = 1500
_TAIL = 4.0  # a two-sided statistic that the tested value's own toys seldom reach
_DEFICIT = 0.1  # a CLb below which the background's own toys seldom resemble the data
# The ratio of neighbouring tested values. Discrete data make toys cheap, and their MC errors small.
_STEP, _DISCRETE_STEP = 1.5, 1.1
_SOURCE_STEP = 2.2  # the ratio of neighbouring values at which shared toys are drawn
_STEEPEST = 0.9  # the change of ln(-ln CLs) in one step, which leaves an error of 0.04 standard deviations
_NARROWEST = 0.3  # times the smallest limit: a step within which CLs may jump
_BELOW, _ABOVE = 1.05, 1.25  # the margins around asymptotic limits, which are too low where events are few
_FURTHEST = 100.0  # times the largest asymptotic limit: a signal that is still allowed there is allowed at any size
_MOST_ROUNDS = 40


def cls_curves(pool: ToyPool, values: Sequence[float], quantiles: Sequence[float]) -> Floats:
    """CLs by (observed, then each quantile; value; replica). The observed one is NaN when blind."""
    columns = []
    for value, distribution in zip(values, pool.distributions(values, other=0.0), strict=True):
        # Beyond the most extreme toys CLs is unknown, but smaller than theirs.
        observed = min(pool.test.uncalibrated(value), distribution.extreme(pool.shared))
        outcomes: list[Floats | float] = [observed, *map(distribution.quantile, quantiles)]
        columns.append([_cls(distribution, q) for q in outcomes])
    curves = np.array(columns).swapaxes(0, 1)
    if pool.test.blind:
        curves[0] = math.nan
    else:
        curves[0, [pool.test.uncalibrated(value) == math.inf for value in values]] = 0.0  # the data are impossible
    return curves


def _cls(distribution: Distribution, q: Floats | float) -> Floats:
    tested, other = distribution.tails(q)
    ratio: Floats = np.divide(tested, other, out=np.full(len(other), math.nan), where=other > 0)
    return ratio.clip(max=1.0)


def populate(test: SignalTest, pool: ToyPool, values: Sequence[float], count: int) -> None:
    """Draws `count` toys of the background, and as many of the tested values together if they can be shared."""
    pool.draw(0.0, count)
    for value in values:
        pool.draw(value, max(count // len(values), 10) if pool.shared else count)
    top = max(values)
    if not pool.shared or test.blind or top <= 0:
        return
    observed, asimov = test.observed(top)[0], test.ratio(test.background, top)[0]
    if not test.one_sided and asimov > 0 and _TAIL < observed < math.inf:  # outcomes as extreme lie on both sides
        for sign in (1, -1) if test.statistic == "t" else (1,):
            with suppress(FitError):
                pool.draw(min(top * (1 + sign * math.sqrt(observed / asimov)), test.reach), count // 3)
    if math.exp(log_tails(test.statistic, observed, asimov).other) < _DEFICIT:
        behind = sorted([test.origin, test.place(-math.inf)])
        with suppress(FitError):  # the model need not make sense for a negative signal
            x = test.fitter.freeing(test.index, (behind[0], behind[1])).minimize().x
            if (value := test.value_at(float(x[test.index]))) < 0:
                pool.draw(value, count // 3, x)


def toy_limits(
    allowed: Allowed, pool: ToyPool, guesses: Sequence[Pieces], cl: float, quantiles: Sequence[float]
) -> list[tuple[Pieces, Floats]]:
    """The allowed set and the replicas of its far end: observed, then at each quantile.

    The asymptotic sets, `guesses`, say where to spend the toys.
    """
    test = allowed.test
    marks = [value for pieces in guesses for value in allowed.roots(pieces)] or [3 * allowed.faintest]
    marks += [math.sqrt(a * b) for pieces in guesses for a, b in pairwise(allowed.roots(pieces))]
    furthest = _furthest(test, min(marks) / 2, max(marks))
    marks = [min(mark, furthest) for mark in marks]
    count = pool.default_count(DEFAULT_TOYS, max(marks))
    step = _DISCRETE_STEP if pool.shared and pool.is_discrete(max(marks)) else _STEP
    grid = _grid(marks, step, furthest)
    sources = _grid(marks, _SOURCE_STEP if test.side.is_linear else _STEP, furthest) if pool.shared else grid
    populate(test, pool, sources, count)
    seen = slice(int(test.blind), None)
    for _ in range(_MOST_ROUNDS):
        curves = cls_curves(pool, grid, quantiles)
        flags = np.pad(curves[seen, :, 0] > 1 - cl, ((0, 0), (1, 0)), constant_values=True)
        if test.side.is_linear:  # all that is short of an allowed signal is allowed, whatever the MC noise says
            flags = np.logical_or.accumulate(flags[:, ::-1], axis=1)[:, ::-1]
        padded = [grid[0] / _STEP**2, *grid]
        brackets = {(padded[i], padded[i + 1]) for i in np.diff(flags).nonzero()[1]}
        more = [math.sqrt(low * high) for low, high in brackets if high > 1.1 * step * low]
        steep = _steep(grid, curves[seen, :, 0], flags, _NARROWEST * min(marks))
        more = sorted({*more, *steep})
        more += [min(grid[-1] * _STEP, furthest)] * bool(flags[:, -1].any() and grid[-1] < furthest)
        if not more:
            found = [
                _allowed(np.array(grid), *row, 1 - cl, test.reach) for row in zip(curves[seen], flags, strict=True)
            ]
            return [((), np.full(2, math.nan))] * test.blind + found
        for value in sorted(more):
            is_far = min(abs(math.log(value / source)) for source in sources) > math.log(1.1 * _STEP)
            is_far |= value in steep and min(abs(value - source) for source in sources) > _STEP * min(marks)
            if is_far or not pool.shared:
                pool.draw(value, count // 3 if pool.shared else count)
                sources = [*sources, value]
        grid = sorted(grid + more)
    raise FitError(f"the toys' CLs does not cross {1 - cl:.3g} between {test.name(grid[0])} and {test.name(grid[-1])}")


def _steep(grid: list[float], curves: Floats, flags: np.ndarray, narrowest: float) -> list[float]:
    """The middles of the steps across which a curve falls too far to interpolate, as it does above a large excess."""
    is_steep = (np.diff(flags[:, 1:]) & (abs(np.diff(_heights(curves))) > _STEEPEST)).any(axis=0)
    return [math.sqrt(grid[i] * grid[i + 1]) for i in np.flatnonzero(is_steep & (np.diff(grid) > narrowest))]


def _heights(curves: Floats) -> Floats:
    """-ln CLs is close to a power of the tested value, and is interpolated as one: the first for no events at all."""
    return np.asarray(np.log(-np.log(np.nan_to_num(curves).clip(1e-12, 1 - 1e-3))))


def _furthest(test: SignalTest, possible: float, largest: float) -> float:
    """The largest signal to test. A signal that removes events can make no toys once it has removed them all."""
    beyond = min(_FURTHEST * largest, test.reach)
    likelihood, x = test.background.fitter.likelihood, test.generator(0.0)
    x[test.index] = test.place(beyond)
    if likelihood.log_density(x) > -math.inf:
        return beyond
    for _ in range(14):
        middle = math.sqrt(possible * beyond)
        possible, beyond = (middle, beyond) if test.ratio(test.background, middle)[0] < math.inf else (possible, middle)
    return possible


def _grid(marks: list[float], step: float, furthest: float) -> list[float]:
    """Values that enclose the marks, in steps that interpolation can bridge, and skip wide gaps."""
    ordered = sorted(marks)
    breaks = [i for i in range(1, len(ordered)) if ordered[i] > 3 * ordered[i - 1]]
    values: list[float] = []
    for first, last in pairwise([0, *breaks, len(ordered)]):
        low, high = ordered[first] / _BELOW, min(ordered[last - 1] * _ABOVE, furthest)
        values += np.geomspace(low, high, 1 + math.ceil(math.log(high / low, step) - 1e-9)).tolist()
    return values


def _allowed(grid: Floats, curve: Floats, flags: np.ndarray, alpha: float, reach: float) -> tuple[Pieces, Floats]:
    heights = _heights(curve)
    level, replicas = math.log(-math.log(alpha)), np.arange(curve.shape[1])

    def root(before: np.ndarray) -> Floats:
        before = before.clip(0, len(grid) - 2)
        below, rise = heights[before, replicas], heights[before + 1, replicas] - heights[before, replicas]
        fraction = ((level - below) / np.copysign(abs(rise) + 1e-9, rise)).clip(-1, 2)
        return np.asarray(grid[before] * (grid[before + 1] / grid[before]) ** fraction)

    ends = [0.0, *(float(root(np.full(len(replicas), i - 1))[0]) for i in np.flatnonzero(np.diff(flags)))]
    far = root(np.where(heights < level, np.arange(len(grid))[:, None], 0).max(axis=0))
    if flags[-1]:
        ends, far = [*ends, reach], np.full(len(replicas), math.inf)
    return tuple(zip(ends[::2], ends[1::2], strict=True)), far
