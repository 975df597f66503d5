"""Starts for the coefficients of interfering amplitudes, whose phases give -ln L several minima."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.pool import KEPT, Cases, Moves, Pool, Proposer
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.joint.coefficients import Coefficients

_STARTS_PER_COEFFICIENT, _STARTS_PER_MINIMUM, _MOST_STARTS = 4, 1.5, 400  # the second for each coefficient too
_EVENTS_PER_COEFFICIENT, _MOST_EVENTS = 800, 5000  # that the starts are fitted to
_BENT = 3  # minima go on however high they are, if their line shapes were held
_SCREEN, _SAME = 1e-2, 0.1  # in -ln L


class Amplitudes(Proposer):
    """Fits from scattered phases until new minima stop appearing, on a part of the events if those are many."""

    def __init__(self, likelihood: Likelihood, shapes: Sequence[Any]) -> None:
        constrained = likelihood.constraints.constrained
        self.coefficients = Coefficients(shapes, likelihood.position, likelihood.start, constrained)
        self.coordinates = self.coefficients.indices
        # Masses and widths wait until the phases have settled, or they would wander far.
        self._lines = np.isin(likelihood.names, list(self.coefficients.names)) & ~constrained
        self._lines[self.coordinates] = False

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.fresh
        free = self.coefficients.count(cases.held)
        if (known := pool.notes.get(self)) is None:
            known = pool.notes[self] = _thinned(cases, min(_EVENTS_PER_COEFFICIENT * max(free, 2), _MOST_EVENTS))
        few, scale = known
        x = self._canonical(few, case, pool.x[case])
        pool.moved[case] |= (x != pool.x[case]).any(axis=1)
        pool.x[case] = x
        if pool.round or not free:
            return
        case, x, nll, is_new = self._minima(pool, few, scale, free)
        lowest, level = case.searchsorted(case), is_new.cumsum()
        close = nll < nll[lowest] + KEPT * scale[case]
        close |= (level < level[lowest] + _BENT) & (self._lines & ~cases.held).any()
        case, x, level = case[close], self._canonical(few, case[close], x[close]), level[close]
        present = np.where(pool.nll[:, None] < math.inf, pool.x, np.nan)
        # Minima of one height may be mirror images, so their places decide too.
        kept = (is_new[close] | self._differs(x, x[level.searchsorted(level)])) & self._differs(x, present[case])
        yield Moves(case[kept], x[kept])

    def _minima(self, pool: Pool, few: Cases, scale: Floats, free: int) -> tuple[Indices, Floats, Floats, Mask]:
        """The case, place and height of each start's end, in order of both; and whether it is of a new height."""
        count, found, case = _STARTS_PER_COEFFICIENT * free, list[Any](), np.arange(len(pool.x))
        most = _MOST_STARTS
        if few.is_conditional:  # the minima of the free fit are starts already
            count = most = max(free, _STARTS_PER_COEFFICIENT)
        while len(case):
            starts, own = self.coefficients.scattered(pool.x[case], count, len(found)), case.repeat(count)
            starts = np.where(few.held, pool.x[case, None], starts).reshape(len(own), -1)
            others = few.free(starts[1::2]).copy()
            others[:, self.coordinates] = False
            starts[1::2] = few.reset(starts[1::2], others)  # a false minimum may have bent the line shapes
            fits = few.fit(own, starts, self._lines, tolerance=_SCREEN, fallback=False)
            ended = (fits.edm < scale[own]) & (fits.nll < math.inf)
            found.append((own[ended], fits.x[ended], (fits.nll - fits.edm)[ended]))
            owners, x, nll = map(np.concatenate, zip(*found, strict=True))
            order = np.lexsort((nll, owners))
            is_new = (np.diff(owners[order], prepend=-1) > 0) | (np.diff(nll[order], prepend=0) > _SAME)
            further = np.bincount(owners[order][is_new], minlength=len(pool.x))[case] - 1
            case = case[count * len(found) < np.minimum(count + _STARTS_PER_MINIMUM * free * further, most)]
        return owners[order], x[order], nll[order], is_new

    def _differs(self, x: Floats, other: Floats) -> Mask:
        first, second = x[:, self.coordinates], other[:, self.coordinates]
        return np.asarray(~(abs(first - second) < 0.03 * abs(second) + 0.01).all(axis=1))

    def _canonical(self, cases: Cases, case: Indices, x: Floats) -> Floats:
        """The same minima in their plainest form, where that has the same -ln L."""
        plain = self.coefficients.canonical(x, cases.held, cases.lower, cases.upper)
        if len(rows := np.flatnonzero((plain != x).any(axis=1))):
            before, after = (
                cases.evaluate(case[rows], own[rows]).nll for own in (x, plain.clip(cases.lower, cases.upper))
            )
            differs = rows[~(abs(after - before) < 1e-6)]
            plain[differs] = x[differs]
        return plain


def _thinned(cases: Cases, size: int) -> tuple[Cases, Floats]:
    """The cases with each unbinned channel cut to about so many events; and for each, what one of those stands for."""
    datasets = [cases.likelihood_of(case).data for case in range(1 if cases.data is None else len(cases.which))]
    steps = [[len(part) // size if isinstance(part, Events) else 0 for part in own.parts] for own in datasets]
    scale = np.broadcast_to(np.max(steps, axis=1, initial=1), len(cases.which))
    if scale.max() < 2:
        return cases, scale
    thinned = [
        own._replace(parts=tuple(p.thinned(step) if step > 1 else p for p, step in zip(own.parts, row, strict=True)))
        for own, row in zip(datasets, steps, strict=True)
    ]
    return replace(cases, data=Datasets.of(thinned), which=np.arange(len(scale)) % len(thinned)), scale
