"""Starts for the parameters of shapes, other than those that screening finds for a peak."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer
from hepprof.minimize.search.scatter import Scatter

_HUGE_PULL, _SIGNIFICANT, _CLEAR_OF_BOUNDS = 5.0, 5.0, 2.0  # in standard deviations
_PRECISE = 0.1  # an error, as a share of the parameter's range


class Restarts(Proposer):
    """The starts that functions bring along, such as sums of exponentials: a row each, NaN for other parameters."""

    def __init__(self, values: Floats) -> None:
        self._values, self._given = values, ~np.isnan(values)

    def moves(self, pool: Pool) -> Iterator[Moves]:
        if len(case := pool.improved):
            rows, starts = (pool.cases.free(pool.x[case]) @ self._given.T).nonzero()
            yield Moves(
                case[rows], np.where(self._given[starts] & ~pool.cases.held, self._values[starts], pool.x[case[rows]])
            )


class Shapes(Scatter):
    """A component can vanish, stand in for another or fasten on a few events, and a tail can move out to a plateau.

    Such a minimum shows: a yield is not significant, a pull is huge, or one of the `nonlinear` parameters of shapes is
    imprecise or near a bound. `shapes` and `yields` have a mask of parameters for each component.
    """

    def __init__(self, nonlinear: Mask, shapes: Mask, yields: Mask, peaks: Sequence[Proposer]) -> None:
        self.indices, self._shapes, self._yields = np.flatnonzero(nonlinear), shapes & nonlinear, yields
        self._measured, self._unscreened = (shapes | yields).any(axis=0), nonlinear.copy()
        self._unscreened[[index for peak in peaks for index in peak.coordinates if len(peaks) == 1]] = False
        self.is_persistent = len(peaks) > 1

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, x = pool.cases, pool.x[pool.improved]
        moving = cases.free(x)
        # By case, the components with a shape to find. One whose yield is held at 0 has none.
        shaped = moving @ self._shapes.T & ~((cases.held & (x == 0)) @ self._yields.T)
        rows = np.flatnonzero(shaped.any(axis=1))
        doubtful = self._doubts(pool, rows, moving[rows]) & (shaped[rows] @ self._shapes) & moving[rows]
        counts = PER * (doubtful.sum(axis=1) - 1).clip(0) ** 2 + UNS * (doubtful & self._unscreened).sum(axis=1)
        yield from self.scatter(pool, pool.improved[rows], np.minimum(counts, MOST))

    def _doubts(self, pool: Pool, rows: Indices, moving: Mask) -> Mask:
        """For these rows of the improved minima, the parameters that are imprecise or in a faint component."""
        cases, case, (low, high) = pool.cases, pool.improved[rows], _ranges(pool.cases)
        x, errors, outer = pool.x[case], np.zeros(moving.shape), cases.likelihood.outer
        if len(measured := np.flatnonzero(self._measured & moving.any(axis=0))):
            errors[:, measured] = pool.errors(measured, rows)
        room = np.minimum(np.minimum(x - cases.lower, cases.upper - x) / _CLEAR_OF_BOUNDS, _PRECISE * (high - low))
        imprecise, faint = moving & (errors >= room), moving & (_SIGNIFICANT * errors >= abs(x))
        pulls = cases.likelihood.constraints.precision * ((x - cases.centres(case)) * moving)[:, :outer] ** 2
        is_pulled = (pulls > _HUGE_PULL**2).any(axis=1, keepdims=True)
        return np.asarray(imprecise | faint @ self._yields.T @ self._shapes | is_pulled)

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        """Each parameter stays, or is anywhere in its range; in equal ratios if that is positive."""
        cases, here = pool.cases, pool.x[case]
        moving, (low, high) = cases.free(here), (ends[free] for ends in _ranges(cases))
        shares = ((1 + 2 * OVER) * shares - OVER).clip(0, 1)
        with np.errstate(all="ignore"):
            anywhere = np.where(low > 0, low * (high / low) ** shares, low + shares * (high - low))
        x, held = cases.reset(here, moving), np.zeros(here.shape, dtype=bool)
        x[:, free] = np.where(moving[:, free] & (kinds > STAY), anywhere, here[:, free])
        held[:, free] = True
        return Moves(case, x, held)


UNS, MOST, OVER, PER, STAY, STAGED = 6, 36, 0.1, 4, 0.25, 0.5


def _ranges(cases: Cases) -> tuple[Floats, Floats]:
    """Each parameter's bounds, or else values around its start."""
    start = cases.likelihood.start
    reach = np.where(cases.upper - cases.lower < math.inf, math.inf, 2 * np.where(start == 0, 1.0, abs(start)))
    return np.maximum(cases.lower, start - reach), np.minimum(cases.upper, start + reach)
