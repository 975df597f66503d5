"""Starts for the coefficients of interfering amplitudes, whose phases give -ln L several minima."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.pool import KEPT, Cases, Moves, Pool, Proposer
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.joint.coefficients import Coefficients

_STARTS_PER_COEFFICIENT, _STARTS_PER_MINIMUM, _MOST_STARTS = 4, 3, 400
_EVENTS_PER_COEFFICIENT = 800  # that the starts are fitted to
_SCREEN, _SAME = 1e-2, 0.1  # in -ln L


class Amplitudes(Proposer):
    """Fits from scattered phases until new minima stop appearing, on a part of the events if those are many."""

    def __init__(self, likelihood: Likelihood, shapes: Sequence[Any]) -> None:
        constrained = likelihood.constraints.constrained
        self.coefficients = Coefficients(shapes, likelihood.position, likelihood.start, constrained)
        self.coordinates = self.coefficients.indices

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.fresh
        x = self._canonical(cases, case, pool.x[case])
        pool.moved[case] |= (x != pool.x[case]).any(axis=1)
        pool.x[case] = x
        if pool.round or not (free := self.coefficients.count(cases.held)):
            return
        (few, scale), case = _thinned(cases, _EVENTS_PER_COEFFICIENT * max(free, 2)), np.arange(len(pool.x))
        count, found = _STARTS_PER_COEFFICIENT * free, list[tuple[Indices, Floats, Floats]]()
        while len(case):
            starts = self.coefficients.scattered(pool.x[case], count, len(found))
            starts = np.where(cases.held, pool.x[case, None], starts).reshape(-1, pool.x.shape[1])
            others = cases.free(starts[1::2]) & ~np.isin(np.arange(starts.shape[1]), self.coordinates)
            starts[1::2] = cases.reset(starts[1::2], others)  # a false minimum may have bent the line shapes
            fits = few.fit(case.repeat(count), starts, tolerance=_SCREEN, fallback=False)
            ended = (fits.edm < scale[case.repeat(count)]) & (fits.nll < math.inf)
            found.append((case.repeat(count)[ended], fits.x[ended], (fits.nll - fits.edm)[ended]))
            owners, x, nll = map(np.concatenate, zip(*found, strict=True))
            order = np.lexsort((nll, owners))
            owners, x, nll = owners[order], x[order], nll[order]
            is_new = (np.diff(owners, prepend=-1) > 0) | (np.diff(nll, prepend=0) > _SAME)
            minima = np.bincount(owners[is_new], minlength=len(pool.x))[case]
            case = case[
                count * len(found) < np.minimum(count + _STARTS_PER_MINIMUM * free * (minima - 1) / 2, _MOST_STARTS)
            ]
        close = nll < nll[owners.searchsorted(owners)] + KEPT * scale[owners]
        owners, x, level = owners[close], self._canonical(few, owners[close], x[close]), is_new.cumsum()[close]
        # Minima of one height may be mirror images, so their places decide too.
        own = x[:, self.coordinates]
        first = own[level.searchsorted(level)]
        kept = is_new[close] | (abs(own - first) > 0.1 * abs(first) + 0.02).any(axis=1)
        yield Moves(owners[kept], x[kept])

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
