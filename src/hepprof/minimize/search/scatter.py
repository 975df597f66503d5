"""Scattered starts, for minima that are in doubt. The more minima they turn up, the more starts follow."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.minimize.search.pool import Moves, Pool, Proposer

STRATA = 12
# Starts for each other minimum; further ones if it is within a few times _RIVAL of the lowest -ln L; and in all.
_PER_MINIMUM, _PER_RIVAL, _RIVAL, _MOST = 6, 60, 3.0, 2000
_FAR_TOO_POOR, _ROUNDS_AFRESH = 30.0, 4  # the first in -ln L
_DRAWS, _FOLLOWED = 20 * STRATA, 3  # in search of a possible start


class Scatter(Proposer):
    """A proposer that draws random values for the parameters at `indices`."""

    indices: Indices
    is_persistent = False
    """Whether each further minimum calls for further starts."""

    @abstractmethod
    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        """A start for each entry of `case`, from two uniform random numbers for each of the `free` parameters."""

    def scatter(self, pool: Pool, doubted: Indices, needed: Indices) -> Iterator[Moves]:
        """The starts that are `needed` for each of the `doubted` cases, and those that new minima call for."""
        is_wanted = np.count_nonzero(needed) or (self.is_persistent and self in pool.notes)
        if not is_wanted or not len(free := self.indices[~pool.cases.held[self.indices]]):
            return
        used, counts = pool.notes.setdefault(self, np.zeros(len(pool.x), np.intp)), np.zeros(len(pool.x), np.intp)
        counts[doubted] = needed
        if self.is_persistent and used.any():
            case, rises = pool.distinct_rises()
            closeness = np.exp(-rises / (_RIVAL + pool.misfit(case)))  # in a poor fit, minima lie further apart
            wanted = np.bincount(case, _PER_MINIMUM + _PER_RIVAL * closeness, len(used))
            wanted = np.minimum(wanted, _MOST).astype(np.intp)
            counts = np.maximum(counts, (wanted - used) * (used > 0))
        if counts.any():
            case = np.arange(len(counts)).repeat(counts)
            numbers = np.arange(len(case)) + (used - counts.cumsum() + counts)[case]
            used += counts
            draws = _stratified(len(free), 1 << int(numbers.max() // STRATA).bit_length())
            ranks = _ranks(pool, counts.nonzero()[0], free).repeat(counts[counts > 0], axis=0)
            yield self.scattered(pool, case, free, draws[numbers[:, None], 0, ranks], draws[numbers[:, None], 1, ranks])


@lru_cache(maxsize=16)
def _stratified(size: int, blocks: int) -> Floats:
    """By (start, 2, parameter), Latin hypercubes one after the other. More blocks leave the first ones as they are."""
    uniform = np.random.default_rng(0).random((blocks, 2, STRATA, 2, size))
    return np.asarray((uniform[:, 0].argsort(axis=1) + uniform[:, 1]) / STRATA).reshape(-1, 2, size)


def _ranks(pool: Pool, case: Indices, free: Indices) -> Indices:
    """For each case, an order of the parameters that no name affects.

    It goes by their starts and bounds, then by the slopes beside the start, then by the present values.
    """
    cases, start = pool.cases, pool.cases.likelihood.start
    beside = np.where(start == 0, 0.1, start).clip(cases.lower, cases.upper)
    found = cases.evaluate(case, np.where(cases.free(pool.x[case]), beside, pool.x[case]))
    slopes = np.where(found.nll[:, None] < math.inf, found.gradient[:, free], 0.0).astype(np.float32)  # less rounding
    fixed = (own[free][None].repeat(len(case), axis=0) for own in (cases.upper, cases.lower, start))
    return np.lexsort((pool.x[case[:, None], free], slopes, *fixed)).argsort(axis=1)


def bell(shares: Floats) -> Floats:
    """Quantiles of a logistic distribution with a variance of 1."""
    return np.log(shares / (1 - shares)) * (math.sqrt(3) / math.pi)


class Afresh(Scatter):
    """Where a fit is far too poor, and need not be convex, starts some parameters anew, and resets the others.

    They go as far from their start values as the false minimum has gone, or by 1, within a factor 10 either way.
    Unless `along_profiles`, it leaves out the conditional fits of a searched minimum: far out they are all poor.
    """

    def __init__(self, indices: Indices, along_profiles: bool) -> None:
        self.indices, self._along_profiles = indices, along_profiles

    def moves(self, pool: Pool) -> Iterator[Moves]:
        if pool.round < _ROUNDS_AFRESH and (self._along_profiles or not pool.cases.is_conditional):
            case = (pool.nll < math.inf).nonzero()[0]
            yield from self.scatter(pool, case, STRATA * (pool.misfit(case) > _FAR_TOO_POOR))

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        cases, start = pool.cases, pool.cases.likelihood.start[free]
        x, sizes = cases.reset(pool.x[case], cases.free(pool.x[case])), abs(pool.x[case[:, None], free] - start)
        x[:, free] += (
            np.maximum(sizes, np.maximum(abs(start), pool.round % 2))
            * bell(shares)
            * 10 ** (2 * kinds - 1)
            * (kinds > 0.25)
        )
        return Moves(case, x)


class Feasible(Scatter):
    """Where no fit has succeeded, looks for starts at which the data are possible.

    An unconstrained parameter is set to 0, takes any sign and size, or moves around its start like the others.
    `shaping` are the parameters of shapes, which get more starts.
    """

    finds_minima = False

    def __init__(self, indices: Indices, shaping: Mask) -> None:
        self.indices, self._shaping = indices, shaping

    def moves(self, pool: Pool) -> Iterator[Moves]:
        if pool.round == 0 and len(case := (pool.nll == math.inf).nonzero()[0]):
            yield from self.scatter(pool, case, np.full(len(case), _DRAWS if self._shaping.any() else _DRAWS // 4))

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        cases, x, number = pool.cases, pool.x[case], np.arange(len(case)) - case.searchsorted(case)
        here, size = x[:, free], np.maximum(abs(x[:, free]), 1.0)
        nearby = here + size * bell(shares) * 3 * 0.5 ** (number[:, None] % 9)
        anywhere = np.where(kinds < 0.3, 0.0, np.sign(shares - 0.5) * size * 10 ** (12 * abs(shares - 0.5) - 3.5))
        is_wild = ~cases.likelihood.constraints.constrained[free]
        wild = np.where(is_wild & (kinds < 0.8), anywhere, here)
        x[:, free] = np.where(is_wild.any() & (number % 4 > 0)[:, None], wild, nearby)
        x[number == 0] = cases.reset(x[number == 0], cases.free(x[number == 0]))
        x[number == 1] = np.where(self._shaping & ~cases.held, 0.0, pool.x[case[number == 1]])
        x = np.where(cases.free(pool.x[case]) & ~cases.held_in(case), x.clip(cases.lower, cases.upper), pool.x[case])
        values = cases.heights(case, x)
        lowest = np.lexsort((values, case))[number < _FOLLOWED]
        lowest = lowest[values[lowest] < math.inf]
        return Moves(case[lowest], x[lowest])
