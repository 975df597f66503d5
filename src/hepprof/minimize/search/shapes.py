"""Starts for the parameters of shapes, other than those that screening finds for a peak."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer
from hepprof.minimize.search.scatter import Scatter

_HUGE_PULL, _SIGNIFICANT, _CLEAR_OF_BOUNDS = 5.0, 6.0, 2.0  # in standard deviations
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
        self._measured, self._unscreened = np.flatnonzero((shapes | yields).any(axis=0)), nonlinear.copy()
        self._unscreened[[index for peak in peaks for index in peak.coordinates if len(peaks) == 1]] = False
        self.is_persistent = len(peaks) > 1

    def moves(self, pool: Pool) -> Iterator[Moves]:
        if not pool.cases.held[self.indices].all():
            yield from self.scatter(pool, pool.improved, self._needed(pool) if len(pool.improved) else pool.improved)

    def _needed(self, pool: Pool) -> Indices:
        cases, x = pool.cases, pool.x[pool.improved]
        moving, outer, (low, high) = cases.free(x), cases.likelihood.outer, _ranges(cases)
        errors = np.zeros(x.shape)
        errors[:, self._measured] = pool.errors(self._measured)
        room = np.minimum(np.minimum(x - cases.lower, cases.upper - x) / _CLEAR_OF_BOUNDS, _PRECISE * (high - low))
        pulls = ((x - cases.centres(pool.improved)) * moving)[:, :outer]
        # By component; one whose yield is held at 0 has no shape to find.
        doubt = (moving & (errors >= room)) @ self._shapes.T | (
            moving & (_SIGNIFICANT * errors >= abs(x))
        ) @ self._yields.T
        doubt |= (cases.likelihood.constraints.precision * pulls * pulls > _HUGE_PULL**2).any(axis=1, keepdims=True)
        doubtful = ((doubt & ~((cases.held & (x == 0)) @ self._yields.T)) @ self._shapes) & moving
        counts = PER * (doubtful.sum(axis=1) - 1).clip(0) ** 2 + UNS * (doubtful & self._unscreened).sum(axis=1)
        return np.minimum(counts, MOST)

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        """Each parameter stays, or is anywhere in its range; in equal ratios if that is positive."""
        cases, here = pool.cases, pool.x[case]
        moving, (low, high) = cases.free(here), (ends[free] for ends in _ranges(cases))
        shares = ((1 + 2 * OVER) * shares - OVER).clip(0, 1)
        with np.errstate(all="ignore"):
            anywhere = np.where(low > 0, low * (high / low) ** shares, low + shares * (high - low))
        x, held = cases.reset(here, moving), np.zeros(here.shape, dtype=bool)
        x[:, free] = np.where(moving[:, free] & (kinds > STAY), anywhere, here[:, free])
        held[:, free] = kinds.sum(axis=1, keepdims=True) * 1e3 % 1 < STAGED
        return Moves(case, x, held)


UNS, MOST, OVER, PER, STAY, STAGED = 6, 48, 0.1, 4, 0.25, 0.5


def _ranges(cases: Cases) -> tuple[Floats, Floats]:
    """Each parameter's bounds, or else values around its start."""
    start = cases.likelihood.start
    reach = np.where(cases.upper - cases.lower < math.inf, math.inf, 2 * np.where(start == 0, 1.0, abs(start)))
    return np.maximum(cases.lower, start - reach), np.minimum(cases.upper, start + reach)
