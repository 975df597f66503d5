"""Formulas of one observable as numbers: where they need fine steps, and random values that follow them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.compile.program import Program
from hepprof.formula.cubature.rule import at_rows as at_rows
from hepprof.formula.cubature.rule import table
from hepprof.formula.external import Route
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.integrate.quadrature import Integrals, Panels, even_breaks, first_panels, gauss_rule, integrate
from hepprof.formula.nodes import Formula, as_formula, symbols
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.distribution import Term

Intervals = Sequence[tuple[float, float]]
Named = Mapping[str, Any]  # a number or a column for each symbol

_CELLS = 64
_ROWS_AT_ONCE = 256
_NODES, _WEIGHTS = gauss_rule(2)


def landmarks_of(terms: Iterable[Term], x: Observable) -> Landmarks:
    factors = dict.fromkeys(factor for term in terms for factor in term.factors if factor.x.name == x.name)
    found = Landmarks()
    for factor in factors:
        found |= factor.landmarks()
    return found


def values_within(category: Category, intervals: Intervals) -> Floats:
    return np.array([value for value in category.values if any(low <= value <= high for low, high in intervals)])


class Curve:
    """A formula along `x`. Where other observables are columns, each row is a curve of its own."""

    def __init__(self, formula: Formula, x: Observable, landmarks: Landmarks) -> None:
        self.x, self._formula = x, formula
        self.breaks = np.concatenate([landmarks.breaks, even_breaks(x.lower, x.upper)])
        peaks = [as_formula(peak[part]) for part in (0, 1) for peak in landmarks.peaks]
        self._names = list({symbol.name for symbol in symbols(peaks)})
        self._peaks = Program(peaks, self._names)

    @cached_property
    def _graph(self) -> Graph:
        return Graph([self._formula])

    def __call__(self, named: Named, points: Floats, route: Route = "numpy") -> Floats:
        return np.asarray(table(self._graph, {**named, self.x.name: points}, len(points), route)[0])

    def start(self, named: Named, intervals: Intervals, count: int = 1) -> Panels:
        """Panels that follow the landmarks."""
        peaks = self._peaks([np.float64(named[name]) for name in self._names])
        guides, parts = np.empty((2 + len(peaks), count)), []
        for row, peak in enumerate(peaks, 2):
            guides[row] = peak
        for guides[0], guides[1] in intervals:
            parts.append(first_panels(guides, self.breaks))
        return Panels.joined(parts) if len(parts) > 1 else parts[0]

    @np.errstate(all="ignore")
    def refined(self, named: Named, intervals: Intervals, count: int = 1, route: Route = "numpy") -> Integrals:
        """Panels fine enough to integrate the curve's magnitude, in order."""

        def integrand(points: Floats, rows: Indices) -> Floats:
            own = at_rows(named, rows.repeat(len(points) // len(rows)) if count > 1 else 0)
            return abs(self(own, points, route))[None]

        totals, panels, areas = found = integrate(integrand, first := self.start(named, intervals, count), count)
        self.check_totals(totals)
        if panels is first and count == 1:
            return found
        order = np.lexsort((panels.lower, panels.rows))
        return Integrals(totals, panels.only(order), areas[order])

    def check_totals(self, totals: Floats) -> None:
        if np.count_nonzero((totals > 0) & (totals < np.inf)) < totals.size:
            raise ModelError(f"the density of {self.x.name!r} is undefined or empty at these parameter values")

    def cells(self, named: Named, lower: Floats, upper: Floats, count: int, route: Route) -> tuple[Floats, Floats]:
        """Each panel in `count` equal cells: their edges, and the curve's integral in each."""
        edges = np.linspace(lower, upper, count + 1, axis=1)
        width = (upper - lower)[:, None] / count
        points = edges[:, :-1, None] + width[:, :, None] * _NODES
        rows = np.arange(len(lower)).repeat(count * len(_NODES))
        return edges, self(at_rows(named, rows), points.reshape(-1), route).reshape(points.shape) @ _WEIGHTS * width

    def draw_by_row(self, named: Named, count: int, random: np.random.Generator, route: Route) -> Floats:
        """One value from each row's curve: a panel is drawn, then ever smaller cells within it."""
        if isinstance(self.x, Category):
            running = abs(np.array([self(named, np.full(count, v), route) for v in self.x.values])).cumsum(axis=0)
            self.check_totals(running[-1])
            return np.asarray(np.take(self.x.values, (running < running[-1] * random.random(count)).sum(axis=0)))
        drawn = np.empty(count)
        for first in range(0, count, _ROWS_AT_ONCE):
            size = min(_ROWS_AT_ONCE, count - first)
            part, rows = at_rows(named, slice(first, first + size)), np.arange(size)
            totals, panels, areas = self.refined(part, [(self.x.lower, self.x.upper)], size, route)
            chosen = np.cumsum(areas / totals[0, panels.rows]).searchsorted(rows + random.random(size))
            chosen = chosen.clip(panels.rows.searchsorted(rows), panels.rows.searchsorted(rows, "right") - 1)
            lower, upper = panels.lower[chosen], panels.upper[chosen]
            for _ in range(3):
                edges, masses = self.cells(part, lower, upper, 8, route)
                running = abs(masses).cumsum(axis=1)
                cell = (running < running[:, -1:] * random.random((size, 1))).sum(axis=1)
                lower, upper = edges[rows, cell], edges[rows, cell + 1]
            drawn[first : first + size] = lower + (upper - lower) * random.random(size)
        return drawn


class Quantiles:
    """The inverse of the cumulative distribution of a curve's magnitude, as a fine table."""

    def __init__(self, curve: Curve, named: Named, intervals: Intervals, route: Route = "numpy") -> None:
        if isinstance(curve.x, Category):  # each value is a cell without width
            values = values_within(curve.x, intervals)
            edges, masses = np.column_stack([values, values]), curve(named, values, route)[:, None]
            curve.check_totals(abs(masses).sum(axis=0))
        else:
            panels = curve.refined(named, intervals, 1, route).panels
            edges, masses = curve.cells(named, panels.lower, panels.upper, _CELLS, route)
        self.mass, self.negative_mass = float(abs(masses).sum()), -float(masses.clip(None, 0).sum())
        self._edges = edges.reshape(-1)
        self._shares = np.concatenate([np.zeros((len(masses), 1)), abs(masses)], axis=1).cumsum()
        self._shares /= self._shares[-1]

    def __call__(self, shares: Floats) -> Floats:
        return np.asarray(np.interp(shares, self._shares, self._edges))
