"""The one loop of the search: screen the proposed starts, refine the promising ones, keep what is lower."""

import math
from collections.abc import Sequence
from weakref import WeakSet

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.many import Fits
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer

_MAX_ROUNDS, _UNSETTLED = 40, 2
_RUNAWAY = 1e12  # times the largest start value
# All in -ln L.
_STAGE, _SCREEN = 0.1, 1e-2  # the tolerances of a fit with some parameters held first, and of the fit that follows
_REACH = 2.0  # a fit that cannot come this close to the lowest minimum ends early
_CLOSE = 0.03  # a fit that is estimated to come this close to the lowest minimum is refined
_NEARBY = 3.0  # a conditional fit
TIE = 1e-5
_UNDOUBTED: WeakSet[Minimum] = WeakSet()  # global minima for which no start was proposed


@np.errstate(over="ignore", invalid="ignore")  # a trial may run away along a flat direction
def search(pool: Pool, proposers: Sequence[Proposer], seeds: Sequence[Moves] = ()) -> Pool:
    """Fit from the `seeds`, and from the proposers' starts until they have no more."""
    cases, guide = pool.cases, pool.cases.guide
    if guide and cases.is_conditional and guide in _UNDOUBTED and (abs(pool.nll - guide.nll) < _NEARBY).all():
        proposers = [proposer for proposer in proposers if not proposer.has_margin]
    for proposer in proposers:
        if np.count_nonzero(spurious := proposer.spurious(cases, pool.improved, pool.x)):
            pool.x[spurious], pool.nll[spurious] = cases.starts[spurious], math.inf
    while pool.round < _MAX_ROUNDS:
        moves = [*seeds, *(move for proposer in proposers for move in proposer.moves(pool))]
        if not (moves := [move for move in moves if len(move.case)]):
            break
        moves = [move if move.ladder is None else _off_the_slope(pool, move, move.ladder) for move in moves]
        pool.improved, seeds = _keep_lowest(pool, proposers, *_screened(pool, proposers, moves)), ()
        pool.round += 1
        pool.forget_derivatives()
    if guide and not (pool.round or cases.is_conditional or cases.data):
        _UNDOUBTED.add(guide)
    return pool


def _is_spurious(cases: Cases, proposers: Sequence[Proposer], case: Indices, x: Floats) -> Mask:
    """The trials that ran away, to where rounding decides -ln L, or that end at no meaningful minimum."""
    scale = np.maximum(abs(cases.starts[case]), abs(cases.likelihood.start)).max(axis=1, initial=1.0)
    found: Mask = ~(abs(x).max(axis=1, initial=0.0) < _RUNAWAY * scale)
    for proposer in proposers:
        found |= proposer.spurious(cases, case, x)
    return found


def _held_first(move: Moves) -> Mask:
    return np.zeros(move.x.shape, dtype=bool) | (move.held_first is not None and move.held_first)


def _staged(cases: Cases, case: Indices, x: Floats, held: Mask) -> Fits:
    """Rough fits with more parameters `held`, a row of them for each."""
    fits = cases.fit(case, x, held, tolerance=_STAGE, fallback=False)
    # The other parameters may have leant on those that moved, as a background that is negative under a peak.
    if len(again := (fits.nll == math.inf).nonzero()[0]):
        afresh = cases.reset(x[again], cases.free(x[again]) & ~held[again])
        fits.x[again] = cases.fit(case[again], afresh, held[again], tolerance=_STAGE, fallback=False).x
    return fits


def _off_the_slope(pool: Pool, move: Moves, along: Indices) -> Moves:
    """The fits on a ladder's rungs, but for those from which the profile falls steadily towards the lowest minimum.

    It does if the slope leads to a lower rung, and is not so steep that a cubic through both would have a dip.
    """
    rows = (move.x != pool.x[move.case]).any(axis=1)
    case, x = move.case[rows], move.x[rows]
    fits = _staged(pool.cases, case, x, _held_first(move)[rows])
    way, rise = (x - pool.x[case])[:, along], fits.nll - fits.edm - pool.nll[case]
    lean, squares = (fits.gradient[:, along] * way).sum(axis=1), (way * way).sum(axis=1)
    step, fall = np.ones(len(case)), rise.copy()  # to the next rung inwards, the first as a share of the way
    for own, other in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        share = (way[own] * way[other]).sum(axis=1) / (squares[own] + 1e-300)
        is_inner = (case[own] == case[other]) & (share > 0) & (share < 1)
        step[own][is_inner], fall[own][is_inner] = 1 - share[is_inner], (rise[own] - rise[other])[is_inner]
    kept = ~((lean > _SCREEN + 10 * fits.edm) & (lean * step < 3 * fall) & (rise > 0))
    return Moves(case[kept], fits.x[kept])


def _has_returned(pool: Pool, case: Indices, starts: Floats, fits: Fits, is_level: Mask) -> Mask:
    """Of the fits that end level with the lowest minimum, those that are at its place, or have no ridge before it."""
    home = pool.x[case]
    way = abs(starts - home)
    returned: Mask = ((abs(fits.x - home) <= 0.2 * way) | (way == 0)).all(axis=1) & is_level
    if len(rows := (is_level & ~returned & pool.cases.have_same_functions(fits.x, home)).nonzero()[0]):
        between = pool.cases.heights(case[rows], home[rows] + 0.4 * (fits.x - home)[rows])
        returned[rows] = between < np.maximum(fits.nll, pool.nll[case])[rows] + TIE
    return returned


def _screened(pool: Pool, proposers: Sequence[Proposer], moves: Sequence[Moves]) -> tuple[Indices, Floats]:
    """The cases and ends of the rough fits that may be lower than the pool's. It remembers the others."""
    cases = pool.cases
    case, starts = np.concatenate([move.case for move in moves]), np.concatenate([move.x for move in moves])
    if not len(case):
        return case, starts
    x, best = starts.copy(), pool.nll[case]
    if any(move.held_first is not None for move in moves):
        held = np.concatenate(list(map(_held_first, moves)))
        if len(rows := np.flatnonzero(held.any(axis=1))):
            x[rows] = _staged(cases, case[rows], x[rows], held[rows]).x
    fits = cases.fit(case, x, tolerance=_SCREEN, rivals=best + _REACH, fallback=False)
    estimate = fits.nll - np.where(fits.edm < 1, fits.edm, 0.0)
    returned = _has_returned(pool, case, starts, fits, (abs(estimate - best) < _CLOSE) & (fits.nll > best - TIE))
    if returned.all():
        return case[:0], x[:0]
    spurious = _is_spurious(cases, proposers, case, fits.x)
    fits.nll[spurious] = estimate[spurious] = math.inf
    has_twins = any(len(proposer.coordinates) for proposer in proposers)
    promising = (fits.nll < best - TIE) | ((estimate < best + _CLOSE * has_twins) & ~returned)
    # Of those that are clearly lower, only the lowest few need refining.
    lowest = pool.nll.copy()
    np.minimum.at(lowest, case[fits.converged], estimate[fits.converged])
    promising &= estimate < lowest[case] + _CLOSE
    # One that the compiled solver did not settle is dear, and many such mean that there is no minimum to find.
    if len(unsettled := np.flatnonzero(promising & ~fits.converged)) > _UNSETTLED:
        unsettled = unsettled[np.lexsort((estimate[unsettled], case[unsettled]))]
        places = np.arange(len(unsettled)) - case[unsettled].searchsorted(case[unsettled])
        promising[unsettled] = places < _UNSETTLED
    others = ~promising & ~returned & (fits.edm < 1)
    pool.remember(case[others], fits.x[others], estimate[others])
    return case[promising], fits.x[promising]


def _keep_lowest(pool: Pool, proposers: Sequence[Proposer], case: Indices, x: Floats) -> Indices:
    """Refines these rows, and returns the cases that they improve."""
    if not len(case):
        return case
    cases, fits = pool.cases, pool.cases.fit(case, x, near=True)
    valid = fits.converged & (fits.nll < math.inf) & ~_is_spurious(cases, proposers, case, fits.x)
    case, x, nll = case[valid], fits.x[valid], fits.nll[valid]
    own = np.unique(case)
    pool.remember(own, pool.x[own], pool.nll[own])
    pool.remember(case, x, nll)
    before = pool.nll[own]
    # The present minimum competes too. It gets a head start, so that it is not replaced by itself.
    case, x, nll = np.concatenate([own, case]), np.concatenate([pool.x[own], x]), np.concatenate([before, nll])
    lowest = pool.nll.copy()
    np.minimum.at(lowest, case, nll)
    coordinates = np.concatenate([proposer.coordinates for proposer in proposers] or [case[:0]])
    distance = abs(x[:, coordinates] - cases.starts[case[:, None], coordinates]).sum(axis=1)
    distance[: len(own)] = 0.8 * distance[: len(own)] - 1e-3 * abs(x[: len(own), coordinates]).sum(axis=1)
    order = np.lexsort((distance, nll > lowest[case] + TIE, case))
    winners = order[np.searchsorted(case[order], own)]
    pool.x[own], pool.nll[own] = x[winners], nll[winners]
    pool.moved[own] |= winners >= len(own)
    return own[pool.nll[own] < before - TIE]
