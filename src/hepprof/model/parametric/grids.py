"""Points that cover a channel's observables: to integrate over them, and to look for a negative density."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import count as counting
from typing import Any, cast

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.functions import where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.integrate.quadrature import even_breaks, gauss_rule
from hepprof.formula.nodes import Formula, as_formula
from hepprof.model.observables import Category, Observable, observables_in
from hepprof.model.parametric.channel import Component, Expectation
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.curves import Curve, at_rows, landmarks_of, values_within
from hepprof.model.shapes.density import total
from hepprof.model.shapes.joint.chain import Whole
from hepprof.model.shapes.marginals import multiplied_out
from hepprof.model.shapes.sampling import IMPORTANCE, Sampler, within

Grid = tuple[dict[str, Floats], Floats]  # columns, and the volume that each point stands for

_TEST_POINTS = 512
_MOST_CROSSED, _SCATTERED_TESTS = 4, 16_384  # axes; and test points where there are more
_CONDITIONS = 32
_ROWS_FOR_RANKS = 50_000
_SCATTERED_CONDITIONS = 100
_SCATTERED_NODES = 400_000
_NODES_IN_A_PLANE = 65_000
_MAX_NODES = 5_000_000
_RULES = {size: gauss_rule(size) for size in (5, 12)}


class _EvenStream:
    """Stands in for a generator. Each draw is the multiples of another irrational number, modulo 1.

    Those fill space far more evenly than random points, whose noise would swamp a weak signal's curvature.
    """

    def __init__(self) -> None:
        primes = (n for n in counting(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        self._steps: Iterator[float] = map(math.sqrt, primes)

    def random(self, size: int | tuple[int, ...]) -> Floats:
        multiples = np.arange(1, np.prod(size) + 1) * next(self._steps)
        return np.asarray((multiples - np.floor(multiples)).reshape(size))

    def standard_normal(self, size: int) -> Floats:
        from scipy.special import ndtri

        return np.asarray(ndtri(self.random(size)))

    def standard_exponential(self, size: int) -> Floats:
        return -np.log(self.random(size))

    def standard_cauchy(self, size: int) -> Floats:
        return np.tan(np.pi * (self.random(size) - 0.5))


class Grids:
    def __init__(self, expectation: Expectation) -> None:
        self._expectation, terms = expectation, expectation.mixture.terms()
        factors = list(dict.fromkeys(factor for term in terms for factor in term.factors))
        self._curves: dict[str, Curve] = {}
        self._domains = [f.domain for term in multiplied_out(terms) for f in term.factors if isinstance(f, Whole)]
        # Every shape counts alike, since the data may be fitted with a signal that their truth lacks.
        for x in expectation.observables:
            own = total(abs(factor.density().value) for factor in factors if factor.x.name == x.name)
            # The even panels are fine enough for a wide peak, and every node costs time in a fit.
            (breaks, peaks), even = landmarks_of(terms, x), np.diff(even_breaks(x.lower, x.upper)).max()
            narrow = tuple((centre, where(abs(as_formula(width)) < even, width, 0)) for centre, width in peaks)
            self._curves[x.name] = Curve(own, x, Landmarks(breaks, narrow))
        self._needs = {x.name: {o.name for f in factors if f.x.name == x.name for o in f.given} for x in self._axes}

    @property
    def _axes(self) -> Sequence[Observable]:
        return self._expectation.observables

    @property
    def _continuous(self) -> Sequence[Observable]:
        return [x for x in self._axes if not isinstance(x, Category)]

    def _categories(self) -> list[Grid]:
        """The fitted values of each category."""
        listed = {
            x.name: values_within(x, self._expectation.intervals(x)) for x in self._axes if isinstance(x, Category)
        }
        return [({name: values}, np.ones(len(values))) for name, values in listed.items()]

    def nodes(self, values: Mapping[str, float], observed: Events) -> list[Grid]:
        """A quadrature rule for each axis of the density at these values. Conditional ones follow the data."""
        grids = [typical_conditions(self._expectation, observed, _CONDITIONS)] if self._expectation.conditional else []
        dimensions = len(self._continuous) + any(not isinstance(o, Category) for o in self._expectation.conditional)
        grids += self._categories()
        if dimensions <= 2 and not any(domain.simulation or len(domain.names) > 1 for domain in self._domains):
            # An axis that depends on the other comes second, and is divided to suit several values of that.
            for x in sorted(self._continuous, key=lambda axis: len(self._needs[axis.name])):
                panels = self._panels(x, [{**values, **row} for row in self._settings(x, grids)])
                grids.append(_rule(x, *panels, 12 if dimensions == 1 else 5))
            if math.prod(len(volumes) for _, volumes in grids) <= 2 * _SCATTERED_NODES:
                return grids
        return [self._scattered(values, observed)]

    def _settings(self, x: Observable, grids: Sequence[Grid]) -> list[dict[str, float]]:
        """Low, middle and high values of the observables that an axis depends on."""
        if not self._needs[x.name]:
            return [{}]
        known = {name: column for columns, _ in grids for name, column in columns.items()}
        # Any value serves where two axes depend on each other, in different components.
        others = {o.name: float(np.clip(1.0, o.lower, o.upper)) for o in self._axes}
        rows = [others | {n: float(np.quantile(c, q)) for n, c in known.items()} for q in (0.02, 0.3, 0.9)]
        for o in (*self._axes, *self._expectation.conditional):
            if isinstance(o, Category) and o.name in self._needs[x.name]:
                rows = [row | {o.name: value} for row in rows for value in np.unique(known[o.name]).tolist()]
        return rows

    def _panels(self, x: Observable, settings: Sequence[Mapping[str, float]]) -> tuple[Floats, Floats]:
        """The ends of panels that suit each of the settings."""
        intervals, ends = self._expectation.intervals(x), list[Floats]()
        for totals, panels, areas in (self._curves[x.name].refined(named, intervals) for named in settings):
            ends += panels.lower[needed := areas > 1e-18 * totals[0, 0]], panels.upper[needed]
        if len(settings) == 1 and np.count_nonzero(needed) == len(needed):
            return ends[0], ends[1]
        cuts = np.unique(np.concatenate(ends))
        inside = within((cuts[1:] + cuts[:-1]) / 2, intervals)
        return cuts[:-1][inside], cuts[1:][inside]

    def _scattered(self, values: Mapping[str, float], observed: Events) -> Grid:
        """Quasi-random points from each shape, where no affordable product of rules resolves a peak or a boundary."""
        alike = replace(
            self._expectation, components=tuple(Component(c.name, c.shape, 1) for c in self._expectation.components)
        )
        given: dict[str, Floats] = {}
        size = (
            _NODES_IN_A_PLANE if self._domains and len(self._axes) <= 2 and not alike.conditional else _SCATTERED_NODES
        )
        if alike.conditional:
            rows, shares = typical_conditions(alike, observed, _SCATTERED_CONDITIONS)
            given = {name: column.repeat((size * shares).round().astype(int)) for name, column in rows.items()}
        size, source = (
            min(map(len, given.values()), default=size),
            Sampler(alike.mixture, dict(alike.ranges)).at(values),
        )
        columns = source.draw(size, cast(Any, _EvenStream()), given, weighted=True) | given
        importance = columns.pop(IMPORTANCE, np.ones(size))
        columns, graph = (
            at_rows(columns, importance > 0),
            Graph([alike.mixture.density().value * alike.per_fitted_event]),
        )
        return columns, importance[importance > 0] / (size * graph.values({**values, **columns}, "auto")[0])

    def test_points(self, observed: Events, starts: Mapping[str, float]) -> Events:
        """Points that do not move during a fit, weighted by the volume that a fit's barrier gives each."""
        grids = [typical_conditions(self._expectation, observed, 3)] if self._expectation.conditional else []
        dimensions = len(self._continuous) or 1
        count = max(round((_TEST_POINTS * dimensions**2) ** (1 / dimensions)), 3)
        volume, axes = 1 / 64, list[Grid]()
        for x in self._continuous:
            parts = [
                np.linspace(*self._finite(x, low, high, observed), count // len(self._expectation.intervals(x)) + 2)
                for low, high in self._expectation.intervals(x)
            ]
            volume *= sum(part[-1] - part[0] for part in parts)
            points = np.concatenate([*parts, self._declared_centres(x, starts)])
            axes.append(({x.name: points}, np.ones(len(points))))
        simulated = [domain for domain in self._domains if domain.simulation]
        if dimensions <= _MOST_CROSSED and not simulated:
            columns = crossed([*grids, *axes, *self._categories()])[0]
        else:
            random, columns = np.random.default_rng(0), {}
            for own, widths in (*grids, *axes, *self._categories()):
                columns |= at_rows(own, random.integers(len(widths), size=_SCATTERED_TESTS))
            for domain in simulated:  # what it does not reach may be outside the phase space
                columns |= {name: np.resize(column, _SCATTERED_TESTS) for name, column in domain.probes.items()}
            inside = np.all([within(columns[x.name], self._expectation.intervals(x)) for x in self._axes], axis=0)
            columns = at_rows(columns, inside)
        return Events(columns, np.full(len(columns[self._axes[0].name]), volume))

    def _declared_centres(self, x: Observable, starts: Mapping[str, float]) -> Floats:
        """Where the peaks are at the parameters' declared values. A coarse grid would miss a narrow one."""
        centres = Graph(fixed_centres(self._expectation, x)).values(starts)[:, 0]
        return np.unique(centres[within(centres, self._expectation.intervals(x))])

    def _finite(self, x: Observable, low: float, high: float, observed: Events) -> tuple[float, float]:
        """An open interval is tested over three times the span of the data."""
        column = observed.columns[x.name]
        seen = [*([column.min(), column.max()] if len(column) else [0.0]), *filter(np.isfinite, (low, high))]
        span = (max(seen) - min(seen)) or 1.0
        return low if np.isfinite(low) else min(seen) - span, high if np.isfinite(high) else max(seen) + span


def fixed_centres(expectation: Expectation, x: Observable) -> list[Formula]:
    """The centres of the peaks along `x`, but for those that differ from event to event."""
    centres = (as_formula(centre) for centre, _ in landmarks_of(expectation.mixture.terms(), x).peaks)
    return [centre for centre in centres if not (observables_in([centre]) or isinstance(x, Category))]


def typical_conditions(expectation: Expectation, observed: Events, count: int) -> Grid:
    """The conditional observables of `count` observed rows at evenly spaced ranks, or of all if there are fewer.

    Each combination of categories gets rows of its own, which stand for its exact share of the events.
    """
    columns = {o.name: observed.columns[o.name] for o in expectation.conditional}
    if not (tags := [columns[o.name] for o in expectation.conditional if isinstance(o, Category)]):
        return _at_even_ranks(replace(observed, columns=columns), count)
    groups, parts = np.unique(tags, axis=1, return_inverse=True)[1].ravel(), []
    for group in range(groups.max() + 1):
        kept = groups == group
        weights = None if observed.weights is None else observed.weights[kept]
        if (events := Events(at_rows(columns, kept), weights, rules=observed.rules)).total > 0:
            rows, shares = _at_even_ranks(events, 1 if len(tags) == len(columns) else count)
            parts.append((rows, shares * events.total))
    shares = np.concatenate([own for _, own in parts])
    return {name: np.concatenate([rows[name] for rows, _ in parts]) for name in columns}, shares / shares.sum()


def _at_even_ranks(observed: Events, count: int) -> Grid:
    columns = observed.columns
    if observed.weights is None and len(observed) <= count:
        return columns, np.full(len(observed), 1 / len(observed))
    stride = 1 if observed.rules else len(observed) // _ROWS_FOR_RANKS + 1
    columns = at_rows(columns, slice(None, None, stride))
    order = np.lexsort(list(columns.values()))
    running = np.cumsum(np.ones(len(order)) if observed.weights is None else observed.weights[::stride][order])
    rows = order[np.maximum.accumulate(running).searchsorted(running[-1] * (np.arange(count) + 0.5) / count)]
    return {name: column[rows] for name, column in columns.items()}, np.full(count, 1 / count)


def _rule(x: Observable, lower: Floats, upper: Floats, size: int) -> Grid:
    nodes, weights = _RULES[size]
    width = (upper - lower)[:, None]
    return {x.name: (lower[:, None] + width * nodes).ravel()}, (width * weights).ravel()


def crossed(grids: Sequence[Grid]) -> Grid:
    if len(grids) == 1:
        return grids[0]
    sizes = [len(volumes) for _, volumes in grids]
    if math.prod(sizes) > _MAX_NODES:
        raise ModelError(f"a grid over {len(sizes)} observables would have over {_MAX_NODES:,} points")
    columns = {
        name: np.tile(column.repeat(math.prod(sizes[axis + 1 :])), math.prod(sizes[:axis]))
        for axis, (own, _) in enumerate(grids)
        for name, column in own.items()
    }
    return columns, reduce(np.multiply.outer, [volumes for _, volumes in grids]).ravel()
