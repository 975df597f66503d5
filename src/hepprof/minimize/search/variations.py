"""Starts for the nuisance parameters of templates, whose variations need not move a yield in opposite directions.

-ln L is convex in the yields. So a lower minimum needs a place where it would be lower even with its dependence on
the yields made linear, and one pass finds those places for every parameter.
"""

from collections.abc import Iterator

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.templates.records import TRIAL_VALUES
from hepprof.minimize.search.pool import Moves, Pool, Proposer, best_of, changed, dealt

# A trial is followed up if it costs less than this fraction of its constraint; the others could pay the rest.
# A thorough search, which also wants minima that are only nearly as low, takes the second value.
_MARGINS = (0.05, 0.3)
_MAX_TRIALS, _AGAIN = 12, 1.5
_FEW, _SCATTERED = 12, 4  # systematics, and pairs of scattered starts for so few
# Scattered starts need pulls of this size, and variations whose nonlinearity is this share of a constraint.
_TENSION, _NONLINEARITY = 0.5, 0.1
_ALIKE, _RUNAWAY = 0.9, 1e4  # a correlation of two factors; a factor over its start


class Variations(Proposer):
    def __init__(self, indices: Indices) -> None:
        self._indices = indices

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case, indices = pool.cases, pool.fresh, self._indices
        free = ~cases.held[indices]
        if not (len(case) and free.any()):
            return
        x, precision = pool.x[case], cases.likelihood.constraints.precision[indices, None]
        nonlinear, steps, change = self._changes(pool, case, x)
        if (allowed := (change < 0) & free[:, None]).any():
            allowed &= (cases.lower[indices, None] <= TRIAL_VALUES) & (cases.upper[indices, None] >= TRIAL_VALUES)
            promise = np.where(allowed, -change, -np.inf).max(axis=2)
            if len(indices) > _FEW:
                yield self._together(pool, case)
                promise = self._untried(pool, case, promise)
            rows, columns = best_of(promise, _MAX_TRIALS)
            if len(indices) > _FEW:
                pool.notes[self][case[rows], columns] = promise[rows, columns]
            from_mirror = np.where(allowed[rows, columns], abs(TRIAL_VALUES + x[rows, indices[columns], None]), np.inf)
            yield Moves(case[rows], changed(x[rows], indices[columns], TRIAL_VALUES[from_mirror.argmin(axis=1)]))
            for side in (-1.0, 1.0) if len(indices) <= _FEW else ():
                yield Moves(case[rows], changed(x[rows], indices[columns], np.full(len(rows), side)))
        if free.sum() > 1 and (len(indices) <= _FEW or (pool.thorough and not cases.likelihood.is_large)):
            is_curved = (abs(nonlinear) > 0.5 * _NONLINEARITY * precision * steps * steps + 1e-6)[:, free]
            yield self._scattered(pool, case[is_curved.any(axis=(1, 2)) | pool.thorough], indices[free])

    def _changes(self, pool: Pool, case: Indices, x: Floats) -> tuple[Floats, Floats, Floats]:
        """By (case, parameter, trial value): what the variations' nonlinearity adds to -ln L, the step, and the sum
        with the constraint's share. The other minimum is where the parameter has the opposite sign."""
        cases, here = pool.cases, x[:, self._indices, None]
        assert cases.likelihood.templates is not None
        centres, steps = np.broadcast_to(cases.centres(case), x.shape).copy(), TRIAL_VALUES - here
        nonlinear = cases.likelihood.templates.trial_changes_many(x, cases.counts(case), centres)
        precision = cases.likelihood.constraints.precision[self._indices, None] - _MARGINS[pool.thorough]
        return nonlinear, steps, np.where(TRIAL_VALUES * here <= 1e-6, nonlinear + 0.5 * precision * steps**2, np.inf)

    def _untried(self, pool: Pool, case: Indices, promise: Floats) -> Floats:
        """Among many systematics, one is tried again only if it promises clearly more than when it last was.

        That may have been in the search that ended at the guide, whose lowest other minima are starts here anyway.
        """
        if self not in pool.notes:
            tried = pool.notes[self] = np.full((len(pool.x), len(self._indices)), -np.inf)
            if (guide := pool.cases.guide) is not None and pool.cases.is_conditional and not pool.thorough:
                there = -self._changes(pool, case[:1], guide.x[None].copy())[2].min(axis=2)
                same = (there > 0) & (guide.x[self._indices] * pool.x[:, self._indices] > 0)
                tried[:] = np.where(same, there, -np.inf)
        return np.where(promise > _AGAIN * pool.notes[self][case] + 0.02, promise, -np.inf)

    def _together(self, pool: Pool, case: Indices) -> Moves:
        """Changes of side that each lowered -ln L in the last round hardly interfere, so all are made at once."""
        x, nll = pool.notes.get((self, "last"), (pool.x, pool.nll))
        pool.notes[self, "last"], (owners, minima, heights) = (pool.x.copy(), pool.nll.copy()), pool.met()
        case, starts = case[nll[case] > pool.nll[case]], []
        for own in case.tolist():
            shifts = np.vstack([pool.x[own], minima[(owners == own) & (heights < nll[own] - 1e-3)]]) - x[own]
            starts.append(x[own] + np.take_along_axis(shifts, abs(shifts).argmax(axis=0)[None], axis=0)[0])
        return Moves(case, np.reshape(starts, (len(case), x.shape[1])))

    def _scattered(self, pool: Pool, case: Indices, free: Indices) -> Moves:
        """With few systematics each is large, and minima can differ in several at once; but fits are cheap."""
        pulls = pool.x[case[:, None], free] - pool.cases.centres(case)[:, free]
        sizes = np.linalg.norm(pulls, axis=1)
        case, pulls, sizes = (column[sizes > _TENSION] for column in (case, pulls, sizes))
        if not len(case):
            return Moves(case, pool.x[case])
        draws = np.random.default_rng(0).standard_normal((_SCATTERED if len(self._indices) <= _FEW else 1, len(free)))
        draws = np.concatenate([draws, -draws]) / np.tile(np.linalg.norm(draws, axis=1), 2)[:, None]
        x = pool.x[case].repeat(len(draws), axis=0)
        x[:, free] += (sizes.clip(1.5)[:, None, None] * dealt(draws, pulls) - pulls[:, None]).reshape(-1, len(free))
        return Moves(case.repeat(len(draws)), x)


class Factors(Proposer):
    """Of two samples that look alike, the one with the larger uncertainties can describe the data better.

    So where one's free factor ends on a bound, the other's is held on its own at first. Factors that have grown
    without measure, until their uncertainties cover everything, are held at their starts. If one grew as another
    vanished, their product may want both with the other sign.
    """

    def __init__(self, indices: Indices) -> None:
        self._indices = indices

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case, indices = pool.cases, pool.fresh, self._indices[~pool.cases.held[self._indices]]
        if len(indices) < 2:
            return
        x, everything = pool.x[case[:, None], indices], np.arange(len(cases.held))
        sizes = abs(x) / np.maximum(abs(cases.likelihood.start[indices]), 1)
        rows, columns = (sizes > _RUNAWAY).nonzero()
        if len(rows):
            afresh = cases.reset(pool.x[case[rows]], ~cases.held)
            yield Moves(case[rows], afresh, everything == indices[columns, None])
            flipped = afresh.copy()
            flipped[:, indices] *= np.where((sizes > _RUNAWAY) | (sizes < 1 / _RUNAWAY), -1, 1)[rows]
            yield Moves(case[rows], flipped)
        on_bound = (x <= cases.lower[indices]) | (x >= cases.upper[indices])
        can_yield = (x > cases.lower[indices]) & (cases.lower[indices] > -np.inf)
        if (suspect := on_bound.any(axis=1) & can_yield.any(axis=1)).any():
            case = case[suspect]
            hessian = cases.evaluate(case, pool.x[case], curvature=True).curvature[:, indices[:, None], indices]
            sizes = abs(hessian.diagonal(axis1=1, axis2=2))
            alike = (hessian**2 > _ALIKE**2 * sizes[:, None] * sizes[..., None]) & ~np.eye(len(indices), dtype=bool)
            rows, columns = ((alike & on_bound[suspect, None]).any(axis=2) & can_yield[suspect]).nonzero()
            x = changed(pool.x[case[rows]], indices[columns], cases.lower[indices[columns]])
            yield Moves(case[rows], x, everything == indices[columns, None])
