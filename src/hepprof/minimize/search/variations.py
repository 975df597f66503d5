"""Starts for the nuisance parameters of templates, whose variations need not move a yield in opposite directions.

-ln L is convex in the yields. So a lower minimum needs a place where it would be lower even with its dependence on
the yields made linear, and one pass finds those places for every parameter.
"""

from collections.abc import Iterator

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.templates.records import TRIAL_VALUES
from hepprof.minimize.search.pool import Moves, Pool, best_of, changed
from hepprof.minimize.search.scatter import STRATA, Scatter, bell

# A trial is followed up if it costs less than this fraction of its constraint; the others could pay the rest.
# A thorough search, which also wants minima that are only nearly as low, takes the second value.
_MARGINS = (0.05, 0.3)
_MAX_TRIALS = 12
_FEW = 12  # systematics, or free factors
_NONLINEARITY = 0.1  # the share of a constraint from which variations count as curved
_PERFECT = 0.1  # a fit whose -ln L is this close to the saturated model's has nothing to gain
_POOR = 4.0  # and one that is this far above a good fit takes more starts
_RUNAWAY = 1e4  # a factor over its start


class Variations(Scatter):
    """Tries each of the `varied` parameters on its other side, where that could be lower.

    With few systematics each is large, and minima can differ in several at once and in the free `factors`. So starts
    are scattered if the variations are curved; if a factor ends on a bound, where a like sample may do better through
    its uncertainties; or if one has grown without measure.
    """

    def __init__(self, varied: Indices, factors: Indices) -> None:
        self._varied, self._is_few = varied, len(varied) <= _FEW
        self._factors = factors if len(factors) <= _FEW else factors[:0]
        self.indices = np.sort(np.concatenate([varied, self._factors]))

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases = pool.cases
        if not len(case := pool.fresh):
            return
        factors, free = self._factors[~cases.held[self._factors]], ~cases.held[self._varied]
        here, doubt = pool.x[case], np.zeros(len(case), dtype=bool)
        if count := np.count_nonzero(free):
            assert cases.likelihood.templates is not None
            varied = self._varied[:, None]
            precision, pulls = cases.likelihood.constraints.precision[varied], here[:, varied]
            squares = (TRIAL_VALUES - pulls) ** 2 / 2
            # By (case, parameter, trial value), what the variations' nonlinearity adds to -ln L.
            nonlinear = cases.likelihood.templates.trial_changes_many(here, cases.counts(case), cases.centres(case))
            change = nonlinear + (precision - _MARGINS[pool.thorough]) * squares
            if np.count_nonzero(change < 0):
                yield from self._trials(pool, case, change)
            if self._is_few and count + (len(factors) > 1) > 1:
                doubt = (abs(nonlinear) > _NONLINEARITY * precision * squares + 1e-6)[:, free].any(axis=(1, 2))
            elif self._is_few:  # where the data measure a lone systematic well, one side can hold two minima
                doubt = (change < -1e-6)[:, free].any(axis=(1, 2))
            doubt |= pool.thorough and count > 1
        if len(factors) > 1:
            x = here[:, factors]
            doubt |= (abs(x) > _RUNAWAY * np.maximum(abs(cases.likelihood.start[factors]), 1)).any(axis=1)
            doubt |= ((x <= cases.lower[factors]) | (x >= cases.upper[factors])).any(axis=1) & self._is_few
        if np.count_nonzero(doubt) and not cases.likelihood.is_large:
            counts = np.where(pool.misfit(case) > _POOR, 5 * STRATA, STRATA) if self._is_few else 2
            yield from self.scatter(pool, case, counts * (doubt & (abs(pool.nll[case]) > _PERFECT)))

    def _trials(self, pool: Pool, case: Indices, change: Floats) -> Iterator[Moves]:
        """The most promising parameters, each at the allowed value that is nearest to its mirror image."""
        cases, varied = pool.cases, self._varied[:, None]
        allowed = (change < 0) & (TRIAL_VALUES * pool.x[case][:, varied] <= 1e-6) & ~cases.held_in(case)[..., varied]
        allowed &= (cases.lower[varied] <= TRIAL_VALUES) & (cases.upper[varied] >= TRIAL_VALUES)
        if not allowed.any():
            return
        if not self._is_few:
            yield self._together(pool, case)
        rows, columns = best_of(np.where(allowed, -change, -np.inf).max(axis=2), _MAX_TRIALS)
        x, indices = pool.x[case[rows]], self._varied[columns]
        from_mirror = np.where(allowed[rows, columns], abs(TRIAL_VALUES + pool.x[case[rows], indices, None]), np.inf)
        for values in (TRIAL_VALUES[from_mirror.argmin(axis=1)], *(-1.0, 1.0) * self._is_few):
            yield Moves(case[rows], changed(x, indices, values))

    def _together(self, pool: Pool, case: Indices) -> Moves:
        """Changes of side that each lowered -ln L in the last round hardly interfere, so all are made at once."""
        x, nll = pool.notes.get("last", (pool.x, pool.nll))
        pool.notes["last"], (owners, minima, heights) = (pool.x.copy(), pool.nll.copy()), pool.met()
        case, starts = case[nll[case] > pool.nll[case]], []
        for own in case.tolist():
            shifts = np.vstack([pool.x[own], minima[(owners == own) & (heights < nll[own] - 1e-3)]]) - x[own]
            starts.append(x[own] + np.take_along_axis(shifts, abs(shifts).argmax(axis=0)[None], axis=0)[0])
        return Moves(case, np.reshape(starts, (len(case), x.shape[1])))

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        """Pulls as large as the present ones. A factor stays, goes near its start, or is held on its bound at first;
        without a bound it changes its sign."""
        cases, x, is_factor = pool.cases, pool.x[case], (free[:, None] == self._factors).any(axis=1)
        centres, lower, start = cases.centres(case)[:, free], cases.lower[free], cases.likelihood.start[free]
        size = np.sqrt((x[:, free] - centres) ** 2 @ ~is_factor)[:, None]
        size = np.maximum(size, np.sqrt(pool.misfit(case).clip(9, 100))[:, None] / 2)
        pulled = centres + (normal := bell(shares)) * size / max(int(np.count_nonzero(~is_factor)), 1) ** 0.5
        around, held = np.where(start == 0, 1.0, start) * np.exp(normal), np.zeros(x.shape, dtype=bool)
        held[:, free] = is_factor & (kinds < 0.25)
        factors = np.where(kinds < 0.25, np.where(lower > -np.inf, lower, -around), around)
        stays = (kinds > 0.5) & (abs(x[:, free]) < _RUNAWAY * abs(around))
        x[:, free] = np.where(is_factor, np.where(stays, x[:, free], factors), pulled)
        return Moves(case, x, held)
