"""Starts for the coefficients of interfering amplitudes, whose phases give -ln L several minima."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.datasets import Datasets, FlatBatch, joined_part
from hepprof.likelihood.likelihood import Likelihood
from hepprof.likelihood.parametric.flat_events import thinned_toys
from hepprof.minimize.search.pool import KEPT, Cases, Moves, Pool, Proposer
from hepprof.minimize.search.resonances import Line, promising_lines
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.joint.coefficients import coefficients_of

_STARTS_PER_COEFFICIENT, _MOST_STARTS = 4, 400
_MORE_PER_COEFFICIENT, _FEWEST_MORE = 1.5, 8  # for each further minimum; the second if phases interplay
# Times the starts and the events, where amplitudes overlap so far that one can stand in for another. A held coefficient
# takes those starts too: it sets apart the mirror images, of which any would have served.
_HARDER, _OVERLAPPING = 3, 0.6
_EVENTS_PER_COEFFICIENT, _MOST_EVENTS = 800, 5000  # that the starts are fitted to
# Far from a minimum, fewer events show the way just as well. The starts share out so many such samples.
_FIRST_EVENTS_PER_COEFFICIENT, _SAMPLES = 100, 4
_BENT = 3  # minima go on however high they are, if their line shapes were held
_SCREEN, _SAME = 1e-2, 0.1  # in -ln L
_PARABOLIC = 0.15  # how far a fall may differ from that of a parabola, relatively
# Another mass or width is tried if its chi-squared is unlikely by chance, and a fair share of the highest one; or if
# the amplitude is within so many errors of 0 where it is.
_UNLIKELY, _FAIR_SHARE, _FAINT, _STARTS_PER_LINE = 20.0, 0.3, 7.0, 6
_ROUGH_THEN_EXACT = np.array([-math.inf, math.inf])  # a fit far above its rival ends early
_THINNED: WeakKeyDictionary[Events, dict[tuple[int, int], Events]] = WeakKeyDictionary()  # by step and seed


class _Ends(NamedTuple):
    """Fits to the thinned events, in order of case and height. Those of one height have one `level`."""

    case: Indices
    x: Floats
    nll: Floats
    level: Indices


class Amplitudes(Proposer):
    """Fits from scattered phases until new minima stop appearing, on a part of the events if those are many."""

    def __init__(self, likelihood: Likelihood, shapes: Sequence[Any]) -> None:
        constrained = frozenset(compress(likelihood.names, likelihood.constraints.constrained.tolist()))
        self.coefficients = own = coefficients_of(tuple(shapes), constrained)
        self.coordinates = np.array([likelihood.position[name] for name in own.parameters], dtype=np.intp)
        self._start = likelihood.start[self.coordinates]
        # Masses and widths wait until the phases have settled, or they would wander far.
        lines = own.names.difference(own.parameters, constrained)
        self._lines = np.array([name in lines for name in likelihood.names])

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.fresh
        free = self.coefficients.count(cases.held[self.coordinates])
        has_lines = bool(np.count_nonzero(self._lines > cases.held))
        if (known := pool.notes.get(self)) is None:  # with free line shapes, the integrals cost more than the events
            size = min(_EVENTS_PER_COEFFICIENT * max(free, 2) * _HARDER ** self._are_alike(free), _MOST_EVENTS)
            known = pool.notes[self] = _thinned(cases, max(free, 2), size, 0 if has_lines else _SAMPLES)
        few, scale = known
        ends = self._minima(pool, few, scale, free, has_lines) if free and not pool.round else None
        plain = self._canonical(cases, np.concatenate([x := pool.x[case], ends.x if ends else x[:0]]))
        if np.count_nonzero(plain[: len(x)] != x):
            pool.x[case] = _where_equivalent(few, case, x, plain[: len(x)])
            pool.moved[case] |= (pool.x[case] != x).any(axis=1)
            pool.forget_derivatives()
        if ends and len(rows := (~_is_present(pool, few, scale, ends._replace(x=plain[len(x) :]))).nonzero()[0]):
            case, level = ends.case[rows], ends.level[rows]
            x = _where_equivalent(few, case, ends.x[rows], plain[len(x) + rows])
            # Minima of one height may be mirror images, so their places decide too.
            first, present = level.searchsorted(level), np.where(pool.nll[:, None] < math.inf, pool.x, np.nan)[case]
            kept = ((first == np.arange(len(x))) | self._differs(x, x[first])) & self._differs(x, present)
            yield Moves(case[kept], x[kept])
        for row, own in enumerate(pool.improved.tolist() if has_lines and not cases.is_conditional else ()):
            if pool.nll[own] < math.inf:
                yield from (self._moved_line(pool, few, own, line) for line in self._other_lines(pool, row))

    def _are_alike(self, free: int) -> bool:
        return free > 1 and self.coefficients.overlap > _OVERLAPPING

    def _other_lines(self, pool: Pool, row: int) -> list[Line]:
        """For this one of the improved minima."""
        cases, x, names = pool.cases, pool.x[pool.improved[row]], pool.cases.likelihood.names
        free = (self._lines & cases.free(x[None])[0]).nonzero()[0]
        sizes = self.coordinates[is_size := self.coefficients.periods == 0]
        units = {names[index]: zero + 1 for index, zero in zip(sizes, self.coefficients.zeros[is_size], strict=True)}
        ranges = {names[index]: (cases.lower[index], cases.upper[index]) for index in free}
        lines = list(promising_lines(cases.likelihood_of(pool.improved[row]), x, ranges, units))
        errors = pool.errors(self.coordinates)[row, is_size]
        pulls = np.where(cases.held[sizes], math.inf, abs(x[sizes] - self.coefficients.zeros[is_size]) / errors)
        by_name, highest = dict(zip(units, pulls, strict=True)), max((line.chi_squared for line in lines), default=0)
        return [
            line
            for line in lines
            if line.chi_squared > _FAIR_SHARE * highest
            and (
                line.chi_squared > _UNLIKELY
                or max((by_name[name] for name in line.others if name in by_name), default=math.inf) < _FAINT
            )
        ]

    def _moved_line(self, pool: Pool, few: Cases, case: int, line: Line) -> Moves:
        """The best of some fits from scattered phases, with the line shapes held."""
        own, starts = np.full(_STARTS_PER_LINE, case), self._starts(few, pool.x[[case]], _STARTS_PER_LINE, pool.round)
        starts = few.reset(starts, self._lines & np.isin(few.likelihood.names, line.others))
        starts[:, line.position] = line.value
        fits = few.fit(own, starts, self._lines, tolerance=_SAME, fallback=False)
        return Moves(own[:1], fits.x[[fits.nll.argmin()]])

    def _minima(self, pool: Pool, few: Cases, scale: Floats, free: int, has_lines: bool) -> _Ends:
        """The ends of the starts that may compete."""
        count, found, case = _STARTS_PER_COEFFICIENT * free, list[Any](), np.arange(len(pool.x))
        more = max(_MORE_PER_COEFFICIENT * free, _FEWEST_MORE * (free > 1))
        if free > 1 and np.count_nonzero((few.held > few.likelihood.fixed)[self.coordinates]):
            count, more = _HARDER * count, _HARDER * more
        elif self._are_alike(free):
            count *= _HARDER
        while len(case):
            own = case.repeat(count)
            starts = self._starts(few, pool.x[case], count, len(found))
            found.append((own, *self._descended(few, len(pool.x), own, starts, count)))
            owners, x, nll, edm = map(np.concatenate, zip(*found, strict=True)) if len(found) > 1 else found[0]
            order = np.lexsort((nll := nll - edm, owners))
            order = order[((edm < scale[owners]) & (nll < math.inf))[order]]
            owners, nll, is_new = owners[order], nll[order], np.ones(len(order), dtype=bool)
            is_new[1:] = (owners[1:] > owners[:-1]) | (nll[1:] > nll[:-1] + _SAME)
            further = np.bincount(owners, is_new, len(pool.x))[case] - 1
            case = case[count * len(found) < np.minimum(count + more * further, _MOST_STARTS)]
        lowest, level = owners.searchsorted(owners), is_new.cumsum()
        close = nll < nll[lowest] + KEPT * scale[owners]
        if has_lines:
            close |= level < level[lowest] + _BENT
        return _Ends(owners[close], x[order[close]], nll[close], level[close])

    def _descended(self, few: Cases, cases: int, case: Indices, x: Floats, count: int) -> tuple[Floats, ...]:
        """The end, value and estimated fall of a fit from each start. Each of so many `cases` has `count` or none."""
        rows, options = np.arange(len(case)), dict[str, Any]()
        if samples := len(few.which) // cases - 1:
            options = {"after": np.concatenate([0 * rows - 1, rows]), "rivals": _ROUGH_THEN_EXACT.repeat(len(rows))}
            case, x = np.concatenate([case + cases * (1 + rows % count % samples), case]), np.concatenate([x, x])
        fits = few.fit(case, x, self._lines, tolerance=_SCREEN, fallback=False, **options)
        return fits.x[-len(rows) :], fits.nll[-len(rows) :], fits.edm[-len(rows) :]

    def _starts(self, cases: Cases, x: Floats, count: int, seed: int) -> Floats:
        starts, own = x.repeat(count, axis=0), self.coordinates
        if len(own) < x.shape[1]:  # a false minimum may have bent the line shapes
            starts[1::2] = cases.reset(starts[1::2], cases.free(starts[1::2]))
        drawn = self.coefficients.scattered(x[:, own], self._start, count, seed).reshape(len(starts), -1)
        starts[:, own] = np.where(cases.held[own], starts[:, own], drawn)
        return starts

    def _differs(self, x: Floats, other: Floats) -> Mask:
        first, second, periods = x[:, self.coordinates], other[:, self.coordinates], self.coefficients.periods
        return np.asarray(~(abs(first - second) < np.where(periods, periods / 100, 0.03 * abs(second) + 0.01)).all(1))

    def _canonical(self, cases: Cases, x: Floats) -> Floats:
        plain, own = x.copy(), self.coordinates
        limits = cases.held[own], cases.lower[own], cases.upper[own]
        plain[:, own] = self.coefficients.canonical(x[:, own], self._start, *limits)
        return plain


def _is_present(pool: Pool, few: Cases, scale: Floats, ends: _Ends) -> Mask:
    """The minima of the thinned events that are the pool's own, as most are. Thinning moves that by chance, but
    within its parabola: with a ridge in between, -ln L would fall by far less than the curvature says."""
    outer, own, (case, x, nll, _) = few.likelihood.outer, np.arange(len(pool.x)), ends
    falls, rank = few.heights(own, pool.x)[case] - nll, np.arange(len(case)) - case.searchsorted(case)
    steps = np.zeros((len(own), rank.max(initial=0) + 1, outer))
    steps[case, rank] = (x - pool.x[case])[:, :outer]
    expected = (steps @ pool.hessians(np.arange(outer)) * steps).sum(axis=2)[case, rank] / 2
    by_chance = (scale[case] - 1) * (outer / 2 + 3 * math.sqrt(outer))
    is_parabolic = abs(falls - expected) < _PARABOLIC * expected + _SAME / 2
    return np.asarray(is_parabolic & (expected < by_chance + _SAME) & (pool.nll[case] < math.inf))


def _where_equivalent(cases: Cases, case: Indices, x: Floats, plain: Floats) -> Floats:
    """`plain` where that has the same -ln L as `x`. A parameter may also act outside its coefficient."""
    if len(rows := (plain != x).any(axis=1).nonzero()[0]):
        both = np.concatenate([x[rows], plain[rows].clip(cases.lower, cases.upper)])
        before, after = cases.heights(np.concatenate([case[rows]] * 2), both).reshape(2, -1)
        differs = rows[~(abs(after - before) < 1e-6)]
        plain[differs] = x[differs]
    return plain


def _thinned(cases: Cases, free: int, size: int, samples: int) -> tuple[Cases, Floats]:
    """The cases with each unbinned channel cut to about this `size`; and for each, what one of those events stands
    for. If that is worth it, the same cases follow with each of some `samples`, as few as `free` coefficients need."""
    observed = cases.likelihood.data.parts
    data = cases.likelihood.datasets if cases.data is None else cases.data.take(cases.which)
    first, repeats = min(_FIRST_EVENTS_PER_COEFFICIENT * free, size // 3), len(cases.which) // len(data)
    # The route must not depend on the other cases, so the observed data decide. Few events with weights can mislead.
    is_long = [isinstance(own, Events) and own.weights is None and len(own) > 3 * first for own in observed]
    copies, parts, steps = 1 + samples * any(is_long), [], []
    for part, own, long in zip(data.parts, observed, is_long, strict=True):
        few, step = _cut(part, own, size, 0)
        parts.append(
            joined_part([few, *(_cut(part, own, first, seed)[0] if long else few for seed in range(1, copies))])
        )
        steps.append(step)
    scale = np.array(steps, dtype=float).max(axis=0).repeat(repeats)
    if copies == 1 and scale.max() < 2:
        return cases, scale
    which, starts = np.arange(copies * len(data)).repeat(repeats), np.concatenate([cases.starts] * copies)
    held = None if cases.own is None else np.concatenate([cases.own] * copies)
    data = Datasets(parts, np.concatenate([data.centres] * copies))
    return replace(cases, starts=starts, data=data, which=which, own=held), scale


def _cut(part: Any, observed: Any, size: int, seed: int) -> tuple[Any, Any]:
    """One channel's data of many cases, each with at least so many events; and how many each of those stands for."""
    if not isinstance(observed, Events):
        return part, [1] * len(part)
    if isinstance(part, FlatBatch) and observed.typical_weight is None:
        return thinned_toys(part, sorted(observed.columns), size, seed)
    given, steps = [], []
    for own in map(part.__getitem__, range(len(part))):
        steps.append(max(len(own) // size, 1) if isinstance(own, Events) and (own.weights is None or not seed) else 1)
        given.append(_part_of(own, steps[-1], seed))
    return given, steps


def _part_of(events: Any, step: int, seed: int) -> Any:
    if step > 1 and (step, seed) not in (known := _THINNED.setdefault(events, {})):
        known[step, seed] = events.thinned(step, seed)
    return known[step, seed] if step > 1 else events
