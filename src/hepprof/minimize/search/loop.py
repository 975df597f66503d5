"""The one loop of the search: screen the proposed starts, refine the promising ones, keep what is lower."""

import math
from collections.abc import Sequence

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer

_MAX_ROUNDS, _UNSETTLED = 40, 2
_RUNAWAY = 1e12  # times the largest start value
# All in -ln L.
_STAGE, _SCREEN = 0.1, 1e-2  # the tolerances of a fit with some parameters held first, and of the fit that follows
_REACH = 2.0  # a fit that cannot come this close to the lowest minimum ends early
_CLOSE = 0.03  # a fit that is estimated to come this close to the lowest minimum is refined
TIE = 1e-5


@np.errstate(over="ignore", invalid="ignore")  # a trial may run away along a flat direction
def search(pool: Pool, proposers: Sequence[Proposer], seeds: Sequence[Moves] = ()) -> Pool:
    """Fit from the `seeds`, and from the proposers' starts until they have no more."""
    for proposer in proposers:
        spurious = proposer.spurious(pool.cases, pool.improved, pool.x)
        if spurious.any():
            pool.x[spurious], pool.nll[spurious] = pool.cases.starts[spurious], math.inf
    while pool.round < _MAX_ROUNDS:
        moves = [*seeds, *(move for proposer in proposers for move in proposer.moves(pool))]
        if not (moves := [move for move in moves if len(move.case)]):
            break
        pool.improved, seeds = _keep_lowest(pool, proposers, *_screened(pool, proposers, moves)), ()
        pool.round += 1
        pool.forget_derivatives()
    return pool


def _is_spurious(cases: Cases, proposers: Sequence[Proposer], case: Indices, x: Floats) -> Mask:
    """The trials that ran away, to where rounding decides -ln L, or that end at no meaningful minimum."""
    scale = np.maximum(abs(cases.starts[case]), abs(cases.likelihood.start)).max(axis=1, initial=1.0)
    found: Mask = ~(abs(x).max(axis=1, initial=0.0) < _RUNAWAY * scale)
    for proposer in proposers:
        found |= proposer.spurious(cases, case, x)
    return found


def _screened(pool: Pool, proposers: Sequence[Proposer], moves: Sequence[Moves]) -> tuple[Indices, Floats]:
    """The cases and ends of the rough fits that may be lower than the pool's. It remembers the others."""
    cases = pool.cases
    case, starts = np.concatenate([move.case for move in moves]), np.concatenate([move.x for move in moves])
    x, best = starts.copy(), pool.nll[case]
    if any(move.held_first is not None for move in moves):
        held = np.concatenate([np.broadcast_to(m.held_first is not None and m.held_first, m.x.shape) for m in moves])
        staged = held.any(axis=1)
        first = cases.fit(case[staged], x[staged], held[staged], tolerance=_STAGE, fallback=False)
        x[staged] = first.x
        # The other parameters may have leant on those that moved, as a background that is negative under a peak.
        if len(again := np.flatnonzero(staged)[first.nll == math.inf]):
            afresh = cases.reset(starts[again], cases.free(starts[again]) & ~held[again])
            x[again] = cases.fit(case[again], afresh, held[again], tolerance=_STAGE, fallback=False).x
    fits = cases.fit(case, x, tolerance=_SCREEN, rivals=best + _REACH, fallback=False)
    fits.nll[_is_spurious(cases, proposers, case, fits.x)] = math.inf
    estimate = fits.nll - np.where(fits.edm < 1, fits.edm, 0.0)
    way = abs(starts - pool.x[case])
    returned = ((abs(fits.x - pool.x[case]) <= 0.2 * way) | (way == 0)).all(axis=1) & (estimate < best + _CLOSE)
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
    others = ~promising & ~(returned & (estimate > best - _CLOSE)) & (fits.edm < 1)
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
