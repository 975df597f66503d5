"""Starts for a frequency, a phase, or a position other than a peak's, from -ln L on a grid over its range."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula, symbols
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.pool import Moves, Pool, Proposer, best_of, changed, local_maxima
from hepprof.model.observables import Observable

Span = tuple[float, float]
PULL = 4.0  # how far a constrained parameter is screened, in widths of its constraint
_PHASE_STEP, _MOST_FREQUENCIES, _POSITIONS = 0.5, 20_000, 300
_MOST_PERIODS = 100  # over an observable's range, at which the open end of a frequency is closed
_PRECISE = 0.2  # the error of the largest phase, for a signal of about 20 standard deviations
_DIPS, _CRESTS, _ROUNDS = 5, 2, 4
# Changes of the largest phase; and how far -ln L must rise there, in units of its scatter and at least.
_OFF_THE_LINE, _CLEAR, _DEEP = 19.0 * np.r_[-7:-1, 2:8], 5.0, 30.0
_SIDE_STEPS = np.array([-_MOST_FREQUENCIES, -6, -3, 2, 5, _MOST_FREQUENCIES])  # and both ends


class Screen(Proposer):
    """Screens a frequency or phase over its whole range, in steps of a fraction of a period.

    `rates` are the derivatives of the phases by the parameter. Without any it is a position, such as a resonance's
    mass, and the steps are a fixed share of the range, which the `span` closes where it is open. Where a frequency has
    no bound, it is screened as far as the data resolve it; but only nearby if a strong signal confirms its start.
    """

    def __init__(self, likelihood: Likelihood, index: int, rates: Sequence[Formula], span: Span | None = None) -> None:
        self.coordinates, self._index, self._rate, self.is_phase = np.array([index]), index, 0.0, False
        start, (lower, upper) = likelihood.start[index], screened_range(likelihood, index)
        self._is_open = not likelihood.constraints.constrained[index]
        ranges = {s.name: finite_range(likelihood, s) for s in symbols(rates) if isinstance(s, Observable)}

        def values(reach: float, count: int) -> Floats:
            """Within the bounds; an open end is closed at this distance from the start."""
            return np.linspace(
                lower if lower > -math.inf else start - reach, upper if upper < math.inf else start + reach, count
            )

        def speeds(places: Floats) -> Floats:
            """The sizes of the rates by (rate and place in the observables, place of the parameter)."""
            named: dict[str, Any] = dict(zip(likelihood.names, likelihood.start.tolist(), strict=True))
            named |= {name: np.linspace(*ends, 10).repeat(len(places)) for name, ends in ranges.items()}
            found = Graph(rates).values(named | {likelihood.names[index]: np.tile(places, 10)})
            found = np.broadcast_to(np.nan_to_num(abs(found), posinf=0.0), (len(rates), 10 * len(places)))
            return found.reshape(-1, len(places))

        def by_phase(reach: float) -> Floats:
            """The rates may depend on the parameter itself, as for a period."""
            fine = values(reach, 2000)
            phases = np.append(0, np.cumsum(speeds((fine[1:] + fine[:-1]) / 2).max(axis=0) * np.diff(fine)))
            count = int(np.clip(phases[-1] / _PHASE_STEP, 16, _MOST_FREQUENCIES))
            return np.interp(np.linspace(0, phases[-1], count + 1), phases, fine)

        if span is not None and not rates:
            lower, upper = np.where(np.isinf([lower, upper]), span, [lower, upper])
        self._near = self._far = values(2 * abs(start) or 1.0, _POSITIONS)
        if rates:
            distinct = np.unique(speeds(np.array([start])))
            self._rate, self.is_phase = distinct[-1] or 1.0, len(distinct) == 1  # that only repeats itself
            self._near = self._far = by_phase(reach := max(2 * abs(start), math.pi / self._rate))
            if upper - lower == math.inf and not self.is_phase:
                bins = [len(edges) for part in likelihood.parts for edges in _edges_of(part)]
                samples = min(max(bins, default=math.inf) if ranges else len(distinct), 2 * _MOST_PERIODS)
                self._far = by_phase(max(reach, math.pi * samples / self._rate))

    @property
    def is_narrow(self) -> bool:
        """Whether its whole range turns no phase by half a period."""
        return bool(0 < self._rate * np.ptp(self._far) < math.pi)

    def is_beyond(self, x: Floats) -> bool:
        """Whether the parameter is outside the screened range, where a periodic function only repeats itself."""
        return self._is_open and self._rate > 0 and not self._far[0] <= x[self._index] <= self._far[-1]

    def doubted(self, pool: Pool) -> Indices:
        """The improved cases that are screened."""
        return pool.improved

    def faded(self, pool: Pool) -> Mask | None:
        """A false minimum has faded the signal out, so it is also screened with these parameters at their starts."""
        is_early = pool.round == 0 or (pool.round == 1 and self._far is not self._near)
        return ~pool.cases.likelihood.constraints.constrained if is_early else None

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, index = pool.cases, self._index
        if cases.held[index] or not len(pool.improved) or pool.round >= _ROUNDS:
            return
        is_confirmed = np.ones(len(case := self.doubted(pool)), dtype=bool)
        if self._far is not self._near:
            errors = pool.errors(self.coordinates)[pool.improved.searchsorted(case), 0]
            shifts = abs(pool.x[case, index] - cases.likelihood.start[index])
            is_confirmed = (errors * self._rate < _PRECISE) & (shifts * self._rate < math.pi)
        for own, grid in ((case[is_confirmed], self._near), (case[~is_confirmed], self._far)):
            if len(own):
                yield from self._screened(pool, own, np.unique(grid.clip(cases.lower[index], cases.upper[index])))

    def _screened(self, pool: Pool, case: Indices, grid: Floats) -> Iterator[Moves]:
        cases, index = pool.cases, self._index
        # The next minima are about a period away, and may show only once the other parameters follow.
        held_first, x = np.arange(len(cases.held)) == index, pool.x[case].repeat(len(_SIDE_STEPS), axis=0)
        places = (grid.searchsorted(x[:, index]) + np.tile(_SIDE_STEPS, len(case))).clip(0, len(grid) - 1)
        yield Moves(case.repeat(len(_SIDE_STEPS)), changed(x, index, grid[places]), held_first)
        bases = [pool.x[case]]
        if (faded := self.faded(pool)) is not None:
            bases.append(cases.reset(bases[0], faded & cases.free(bases[0])))
        for base in bases:
            values = np.empty((len(case), len(grid)))
            for own in np.array_split(np.arange(len(case)), min(len(case), 1 + values.size // _MOST_FREQUENCIES)):
                x = changed(base[own].repeat(len(grid), axis=0), index, np.tile(grid, len(own)))
                values[own] = cases.heights(case[own].repeat(len(grid)), x).reshape(len(own), -1)
            # An amplitude of the wrong sign turns a dip into a crest.
            for scores, count in ((-values, _DIPS), (np.where(values < math.inf, values, -math.inf), _CRESTS)):
                rows, columns = best_of(local_maxima(scores), count)
                yield Moves(case[rows], changed(base[rows], index, grid[columns]), held_first)


class Mixing(Screen):
    """The frequency of a decay, whose spectrum is one line on a floor of noise. A line far above that has no rival."""

    def doubted(self, pool: Pool) -> Indices:
        case = pool.improved.repeat(len(_OFF_THE_LINE))
        places = pool.x[case, self._index] + np.tile(_OFF_THE_LINE, len(pool.improved)) / self._rate
        rises = pool.cases.heights(case, changed(pool.x[case], self._index, places)) - pool.nll[case]
        floors = rises.reshape(len(pool.improved), 2, -1)
        scatter = np.sqrt((np.diff(floors) ** 2).mean(axis=(1, 2)) / 2)  # without the slope that the resolution gives
        return np.asarray(pool.improved[~(floors.min(axis=(1, 2)) > np.maximum(_CLEAR * scatter, _DEEP))])


class Swaps(Proposer):
    """Of two positions or frequencies, each may have taken the other's place, which no screening of one can undo."""

    def __init__(self, indices: Sequence[int]) -> None:
        self._pairs = [list(pair) for pair in combinations(indices, 2)]

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.fresh
        here = pool.x[case]
        afresh = cases.reset(here, ~cases.likelihood.constraints.constrained & cases.free(here))
        afresh[:, self._pairs] = here[:, self._pairs]
        for pair, base in product(self._pairs, (here, afresh)) if pool.round < _ROUNDS else ():
            if not cases.held[pair].any():
                x = base.copy()
                x[:, pair] = here[:, pair[::-1]].clip(cases.lower[pair], cases.upper[pair])
                yield Moves(case, x, np.isin(np.arange(x.shape[1]), self._pairs))


def screened_range(likelihood: Likelihood, index: int) -> Span:
    """A parameter's bounds, narrowed to where its constraint lets it go."""
    lower, upper = float(likelihood.lower[index]), float(likelihood.upper[index])
    if (own := likelihood.parameters[likelihood.names[index]].constraint) is None:
        return lower, upper
    return max(lower, own.centre - PULL * own.width), min(upper, own.centre + PULL * own.width)


def finite_range(likelihood: Likelihood, observable: Observable) -> Span:
    """An observable's range, with an open end closed at the outermost event, point or bin."""
    if observable.is_finite:
        return observable.lower, observable.upper
    columns = [np.zeros(0)]
    for part in likelihood.parts:
        if observable.name in (events := getattr(part if _is_curve(part) else getattr(part, "data", 0), "columns", {})):
            columns.append(events[observable.name])
        pairs = zip(getattr(part, "axes", ()), _edges_of(part), strict=False)
        columns += [edges[np.isfinite(edges)] for axis, edges in pairs if axis.name == observable.name]
    seen = np.concatenate(columns)
    low, high = (float(seen.min()), float(seen.max())) if len(seen) else (0.0, 0.0)
    low = observable.lower if observable.lower > -math.inf else low
    return low, observable.upper if observable.upper < math.inf else max(high, low + 1e-9)


def _is_curve(part: Any) -> bool:
    return hasattr(part, "predictions")


def _edges_of(part: Any) -> Sequence[Floats]:
    """Along each axis of a binned channel."""
    return () if _is_curve(part) else getattr(part, "edges", ())
