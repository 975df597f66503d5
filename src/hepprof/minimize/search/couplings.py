"""Starts for the parameters of formulas that turn back: couplings, effective operators, frequencies and phases."""

import math
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula, symbols
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer, best_of, changed, local_maxima
from hepprof.minimize.search.scatter import STRATA, Scatter, bell
from hepprof.model.observables import Observable

# The other minimum of a parabola is twice as far as its vertex, so steps of less than a factor 2 find it.
_LADDER = 0.5 * 1.8 ** np.arange(30)
_REACH, _REACH_IN_ERRORS = 30.0, 1000.0
_SCATTER_RISE = 10.0  # in -ln L: scattered starts spread as far as a single parameter can go for this
_FURTHEST = 64.0  # and some up to this many times further, to come in from every direction
_CALM, _PARABOLIC = 3.0, 0.3  # standard deviations; and the share of the slope there by which a parabola may be off
_PHASE_STEP, _MOST_FREQUENCIES = 0.5, 20_000
_POSITIONS = 300
_DIPS, _CRESTS = 5, 2
_PARABOLOIDS: WeakKeyDictionary[Minimum, bool] = WeakKeyDictionary()
_SIDE_STEPS = np.array([-_MOST_FREQUENCIES, -6, -3, 2, 5, _MOST_FREQUENCIES])  # and both ends


class Couplings(Scatter):
    """Looks along each parameter for a place beyond a ridge, and scatters starts until new minima stop appearing."""

    is_persistent = True

    def __init__(self, indices: Indices) -> None:
        self.indices = self.coordinates = indices

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, free = pool.cases, self.indices[~pool.cases.held[self.indices]]
        if not len(free) or (pool.round == 0 and self._is_calm(pool)):
            return
        spreads = pool.notes.setdefault("spreads", np.ones((len(pool.x), len(free))))
        if len(case := pool.fresh):
            errors = _conditional_errors(cases, case, pool.x[case], free)
            rows, indices = case.repeat(len(free)), np.tile(free, len(case))
            moves, reaches = _along(pool, rows, indices, errors.ravel())
            spreads[case] = reaches.reshape(errors.shape)
            yield moves
        if len(free) > 1:
            # Squares do not know the sign of all parameters together.
            yield Moves(case, np.where(np.isin(np.arange(len(cases.held)), free), -pool.x[case], pool.x[case]))
            yield from self.scatter(pool, case, np.full(len(case), STRATA + 2 * len(free)))

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        x = pool.x[case]
        x[:, free] += bell(shares) * pool.notes["spreads"][case] * _FURTHEST ** (kinds.sum(axis=1, keepdims=True) % 1)
        return Moves(case, x)

    def _is_calm(self, pool: Pool) -> bool:
        """Whether these are conditional fits within a paraboloid around a global minimum that has no rival.

        Each separate region below a level holds a minimum. With one minimum there is one region, and if that is
        an ellipsoid, a cut through it has one minimum too. The profiles of all the coefficients share this test.
        """
        guide = pool.cases.guide
        if guide is None or not pool.cases.is_conditional or guide.others or guide.alternatives:
            return False
        if not (pool.nll < guide.nll + _CALM**2 / 2).all():
            return False
        if guide not in _PARABOLOIDS:
            _PARABOLOIDS[guide] = _is_paraboloid(pool.cases, guide, self.indices)
        return _PARABOLOIDS[guide]


def _is_paraboloid(cases: Cases, minimum: Minimum, indices: Indices) -> bool:
    """Whether the curvature predicts the gradient some standard deviations along each parameter's profile."""
    metric, outer = minimum.metric, minimum.point.size
    indices = indices[~minimum.problem.held[indices]]
    steps = np.array([metric.solve(1.0 * (np.arange(outer) == index)) for index in indices])
    variances = steps[np.arange(len(indices)), indices]
    if not (variances > 0).all():
        return False
    steps = np.concatenate([steps, -steps]) * (_CALM / np.sqrt(np.tile(variances, 2)))[:, None]
    x = np.tile(minimum.x, (len(steps), 1))
    x[:, :outer] += steps
    found = cases.evaluate(np.zeros(len(x), np.intp), x)
    misses = (
        metric.whiten(g - minimum.curvature @ step) for g, step in zip(found.gradient[:, :outer], steps, strict=True)
    )
    is_inside = ((found.x == x)[:, :outer].all()) and (found.nll < math.inf).all()
    return bool(is_inside) and all(miss @ miss < (_PARABOLIC * _CALM) ** 2 for miss in misses)


def _conditional_errors(cases: Cases, case: Indices, x: Floats, free: Indices) -> Floats:
    """Each parameter's error with the others held, from the change of its slope over a small step."""
    steps = 1e-4 * np.where(x[:, free] == 0, 1.0, abs(x[:, free])).clip(1e-12)
    steps = np.where(x[:, free] + steps > cases.upper[free], -steps, steps)
    rows, columns = np.arange(len(x)).repeat(len(free)), np.tile(free, len(x))
    moved = changed(x[rows], columns, (x[:, free] + steps).ravel())
    slopes = cases.evaluate(np.concatenate([case, case[rows]]), np.concatenate([x, moved])).gradient
    curvature = abs((slopes[len(x) + np.arange(len(rows)), columns] - slopes[rows, columns]) / steps.ravel())
    return np.asarray(np.where((curvature > 1e-20) & (curvature < 1e24), curvature, 1.0).reshape(steps.shape) ** -0.5)


def _along(pool: Pool, case: Indices, index: Indices, errors: Floats) -> tuple[Moves, Floats]:
    """For pairs of a case and a parameter: where on each side -ln L starts to fall again, and how far it stays low."""
    cases, here = pool.cases, pool.x[case, index]
    sizes = np.maximum(abs(here), 1.0)
    distances = np.minimum(errors, sizes)[:, None] * _LADDER
    sides = np.array([-1.0, 1.0])[:, None]
    values = (here[:, None, None] + sides * distances[:, None]).clip(
        cases.lower[index, None, None], cases.upper[index, None, None]
    )
    tried = (distances < np.maximum(_REACH * sizes, _REACH_IN_ERRORS * errors)[:, None])[:, None] & (
        np.diff(values, axis=2, prepend=here[:, None, None].repeat(2, axis=1)) != 0
    )
    rows = tried.nonzero()[0]
    x = changed(pool.x[case[rows]], index[rows], values[tried])
    found = cases.evaluate(case[rows], x)
    slopes, rises = np.zeros(values.shape), np.full(values.shape, math.inf)
    slopes[tried], rises[tried] = found.gradient[np.arange(len(x)), index[rows]], found.nll - pool.nll[case[rows]]
    falling = (sides * slopes < -1e-9 / errors[:, None, None]) & (rises < math.inf)
    falling[..., 1:] &= ~falling[..., :-1].copy()
    spreads = np.where(rises < _SCATTER_RISE, abs(values - here[:, None, None]), 0.0).max(axis=(1, 2))
    spreads = np.minimum(np.maximum(spreads, distances[:, 0]), _REACH * np.maximum(sizes, errors))
    return Moves(case[rows[falling[tried]]], x[falling[tried]]), spreads


class Screen(Proposer):
    """Screens a frequency or phase over its whole range, in steps of a fraction of a period.

    `rates` are the derivatives of the phases by the parameter. Without any it is a position in a formula of yields,
    such as a resonance's mass, and the steps are a fixed share of the range.
    """

    def __init__(self, likelihood: Likelihood, index: int, rates: Sequence[Formula]) -> None:
        self.coordinates, self._index, self._is_periodic = np.array([index]), index, bool(rates)
        start, lower, upper = likelihood.start[index], likelihood.lower[index], likelihood.upper[index]

        def values(reach: float, count: int) -> Floats:
            """Within the bounds; an open end is closed at this distance from the start."""
            return np.linspace(
                lower if lower > -math.inf else start - reach, upper if upper < math.inf else start + reach, count
            )

        def fastest(places: Floats) -> Floats:
            ranges = {s.name: finite_range(likelihood, s) for s in symbols(rates) if isinstance(s, Observable)}
            named: dict[str, Any] = dict(zip(likelihood.names, likelihood.start.tolist(), strict=True))
            named |= {name: np.tile(np.linspace(*ends, 10), len(places)) for name, ends in ranges.items()}
            named[likelihood.names[index]] = places.repeat(10)
            found = np.nan_to_num(abs(Graph(rates).values(named)), nan=0.0, posinf=0.0).max(axis=0)
            return np.asarray(np.broadcast_to(found, 10 * len(places)).reshape(-1, 10).max(axis=1))

        self._grid = values(2 * abs(start) or 1.0, _POSITIONS)
        if rates:  # they may depend on the parameter itself, as for a period
            fine = values(max(2 * abs(start), math.pi / (fastest(np.array([start]))[0] or 1.0)), 2000)
            phases = np.append(0, np.cumsum(fastest((fine[1:] + fine[:-1]) / 2) * np.diff(fine)))
            count = int(np.clip(phases[-1] / _PHASE_STEP, 16, _MOST_FREQUENCIES))
            self._grid = np.interp(np.linspace(0, phases[-1], count + 1), phases, fine)

    def is_beyond(self, x: Floats) -> bool:
        """Whether the parameter is outside the screened range, where a periodic function only repeats itself."""
        return self._is_periodic and not self._grid[0] <= x[self._index] <= self._grid[-1]

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, index, case = pool.cases, self._index, pool.improved
        if cases.held[index] or not len(case) or pool.round > 3:
            return
        grid = np.unique(self._grid.clip(cases.lower[index], cases.upper[index]))
        # The next minima are about a period away, and may show only once the other parameters follow.
        held_first, x = np.arange(len(cases.held)) == index, pool.x[case].repeat(len(_SIDE_STEPS), axis=0)
        places = (grid.searchsorted(x[:, index]) + np.tile(_SIDE_STEPS, len(case))).clip(0, len(grid) - 1)
        yield Moves(case.repeat(len(_SIDE_STEPS)), changed(x, index, grid[places]), held_first)
        # A false minimum has faded the oscillation out, so the first screening is with the model's start values.
        bases = [pool.x[case]]
        if pool.round == 0:
            bases.append(cases.reset(bases[0], ~cases.likelihood.constraints.constrained & cases.free(bases[0])))
        for base in bases:
            values = np.empty((len(case), len(grid)))
            for own in np.array_split(np.arange(len(case)), min(len(case), 1 + values.size // _MOST_FREQUENCIES)):
                x = changed(base[own].repeat(len(grid), axis=0), index, np.tile(grid, len(own)))
                values[own] = cases.evaluate(case[own].repeat(len(grid)), x).nll.reshape(len(own), -1)
            # An amplitude of the wrong sign turns a dip into a crest.
            for scores, count in ((-values, _DIPS), (np.where(values < math.inf, values, -math.inf), _CRESTS)):
                rows, columns = best_of(local_maxima(scores), count)
                yield Moves(case[rows], changed(base[rows], index, grid[columns]), held_first)


def finite_range(likelihood: Likelihood, observable: Observable) -> tuple[float, float]:
    """An observable's range, with an open end closed at the outermost event or bin."""
    columns = [np.zeros(0)]
    for part in likelihood.parts:
        if observable.name in (events := getattr(getattr(part, "data", None), "columns", {})):
            columns.append(events[observable.name])
        pairs = zip(getattr(part, "axes", ()), getattr(part, "edges", ()), strict=False)
        columns += [edges[np.isfinite(edges)] for axis, edges in pairs if axis.name == observable.name]
    if observable.is_finite:
        return observable.lower, observable.upper
    seen = np.concatenate(columns)
    low, high = (float(seen.min()), float(seen.max())) if len(seen) else (0.0, 0.0)
    low = observable.lower if observable.lower > -math.inf else low
    return low, observable.upper if observable.upper < math.inf else max(high, low + 1e-9)
