"""Integrals without a closed form, as nodes of a formula."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.compile.staged import Routine
from hepprof.formula.derivatives import tangents
from hepprof.formula.external import External, Partial, Route
from hepprof.formula.integrate.compiled import Rule, quadrature_routine
from hepprof.formula.integrate.quadrature import TOLERANCE, first_panels, integrate
from hepprof.formula.nodes import Constant, Formula, Operand, Symbol, as_formula, call
from hepprof.formula.structure import argument, simplified

_ROWS_AT_ONCE, _SIDE_BY_SIDE = 256, 6
_INTERPOLATION_SIZES = (24, 48, 96)


class Landmarks(NamedTuple):
    """Where an integrand needs care: fixed `breaks`, and `peaks` as (centre, width); a kink has width 0."""

    breaks: tuple[float, ...] = ()
    peaks: tuple[tuple[Operand, Operand], ...] = ()

    def __or__(self, other: "Landmarks") -> "Landmarks":
        return Landmarks(self.breaks + other.breaks, self.peaks + other.peaks)


def integral(integrand: Formula, variable: Symbol, lower: Operand, upper: Operand, landmarks: Landmarks) -> Formula:
    """The integral over `variable`, by checked quadrature. The limits must not depend on parameters."""
    graph = Graph([integrand])
    is_variable = [isinstance(node, Symbol) and node.name == variable.name for node in graph.inputs]
    others = [
        node if isinstance(node, Symbol) else argument(node)
        for node, skipped in zip(graph.inputs, is_variable, strict=True)
        if not skipped
    ]
    guides = [lower, upper, *(centre for centre, _ in landmarks.peaks), *(width for _, width in landmarks.peaks)]
    function = _Integral(graph, is_variable.index(True) if any(is_variable) else None, np.unique(landmarks.breaks))
    return External(function, [*others, *(call("frozen", guide) for guide in guides)])


def fixed_integrals(
    integrands: Sequence[Formula], variable: Symbol, lower: Operand, upper: Operand, landmarks: Landmarks
) -> Floats:
    """The values of the `integral` of each, where nothing holds another symbol. They are divided side by side."""
    parts = lower, upper, *(centre for centre, _ in landmarks.peaks), *(width for _, width in landmarks.peaks)
    guides, totals = Graph(list(map(as_formula, parts))).values({}), list[Floats]()
    for start in range(0, len(integrands), _SIDE_BY_SIDE):
        graph = Graph([*(own := integrands[start : start + _SIDE_BY_SIDE]), variable])

        def integrand(points: Floats, rows: Indices, graph: Graph = graph) -> Floats:
            values = graph.values({variable.name: points})
            return values.reshape(len(values), len(rows), -1)[rows, np.arange(len(rows))].reshape(1, -1)

        with np.errstate(all="ignore"):
            panels = first_panels(guides.repeat(len(own), axis=1), np.array(landmarks.breaks))
            totals.append(integrate(integrand, panels, len(own)).totals[0] if len(panels.rows) else np.zeros(len(own)))
    return np.concatenate(totals)


def only_partials(formulas: Sequence[Formula], wanted: tuple[Partial, ...]) -> Outputs:
    """The first formula's wanted derivatives by its inputs."""
    return Outputs(_with_partials(formulas, wanted).per_row[1:])


def _with_partials(formulas: Sequence[Formula], wanted: tuple[Partial, ...]) -> Outputs:
    """The formula, then its wanted derivatives by its inputs."""
    names = {str(index) for by in wanted for index in by}
    found: dict[tuple[str, ...], Formula] = {(): formulas[0]}
    first = tangents(formulas[:1], names)[0]
    found |= {(name,): slope for name, slope in first.items()}
    if any(len(by) == 2 for by in wanted):
        for name, row in zip(first, tangents(simplified(list(first.values())), names), strict=True):
            found |= {(name, other): slope for other, slope in row.items()}
    return Outputs([found.get(tuple(map(str, by)), Constant(0)) for by in ((), *wanted)])


class _Integral:
    """Its operands are the integrand's inputs but for the variable, then the limits, centres and widths."""

    is_quadrature = True

    def __init__(self, graph: Graph, variable: int | None, breaks: Floats) -> None:
        self._graph, self._variable, self._breaks = graph, variable, breaks
        self._places = [index for index in range(len(graph.inputs)) if index != variable]

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        wanted = tuple([tuple([self._places[index] for index in by]) for by in wanted])
        columns = [index for index, operand in enumerate(operands) if isinstance(operand, np.ndarray)]
        if not columns:
            return list(_single(self, tuple(operands), wanted, route))
        return list(self._many(operands, columns, wanted, route)[1:])

    def _many(self, operands: Sequence[Any], columns: list[int], wanted: tuple[Partial, ...], route: Route) -> Floats:
        count = len(operands[columns[0]])
        found = self._interpolated(operands, columns, wanted, route) if count > _ROWS_AT_ONCE else None
        if found is None:
            found = np.empty((1 + len(wanted), count))
            for start in range(0, count, _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                part = [operand[rows] if index in columns else operand for index, operand in enumerate(operands)]
                found[:, rows] = self._rows(part, len(part[columns[0]]), wanted, route)
        return found

    def routine(self, wanted: tuple[Partial, ...]) -> Routine | None:
        """The same in compiled code, unless the integrand needs Python, or a table that only Python keeps."""
        if self._variable is None or any(getattr(function, "keeps_table", False) for function in self._graph.functions):
            return None
        varying = tuple(index == self._variable for index in range(len(self._graph.inputs)))
        routines = []
        for own in (((),), tuple([tuple([self._places[index] for index in by]) for by in wanted])):
            kernel = self._graph.structure.kernel(varying, only_partials, own)
            if (found := kernel.machine_code(self._graph.functions, is_long=True)) is None:
                return None
            routines.append(found[0])
        return quadrature_routine(routines[0], routines[1], len(self._places), self._breaks, Rule())

    def _rows(self, operands: Sequence[Any], count: int, wanted: tuple[Partial, ...], route: Route) -> Floats:
        size = len(self._places)
        guides = np.empty((len(operands) - size, count))
        for index, guide in enumerate(operands[size:]):
            guides[index] = guide
        panels = first_panels(guides, self._breaks)
        if not len(panels.rows):
            return np.zeros((1 + len(wanted), count))

        def integrand(points: Floats, rows: Indices) -> Floats:
            run = len(points) // len(rows)
            inputs = [x[rows].repeat(run) if isinstance(x, np.ndarray) else x for x in operands[:size]]
            if self._variable is not None:
                inputs.insert(self._variable, points)
            values = self._graph.run(inputs, route, _with_partials, wanted)
            return values if values.shape[1] == len(points) else values.repeat(len(points), axis=1)

        return integrate(integrand, panels, count).totals

    def _interpolated(
        self, operands: Sequence[Any], columns: list[int], wanted: tuple[Partial, ...], route: Route
    ) -> Floats | None:
        """Where events differ in one input only, such as their resolution, a few integrals fix a smooth curve.

        A range that one polynomial cannot cover is halved.
        """
        inputs = [index for index in columns if index < len(self._places)]
        if len(inputs) != 1 or {len(self._places), len(self._places) + 1} & set(columns):
            return None
        values = operands[inputs[0]]
        ends = [values.argmin(), values.argmax()]
        forward, back = (np.log, np.exp) if values[ends[0]] > 0 else (np.positive, np.positive)
        low, high = forward(values[ends])
        if not np.isfinite(high - low):
            return None
        for size in _INTERPOLATION_SIZES:
            nodes = chebyshev.chebpts1(size)
            points = back(low + (high - low) * (nodes + 1) / 2)
            # The landmarks need not be exact.
            part = [np.interp(points, values[ends], x[ends]) if i in columns else x for i, x in enumerate(operands)]
            part[inputs[0]] = points
            exact = self._rows(part, size, wanted, route)
            series = exact @ chebyshev.chebvander(nodes, size - 1) * (2 / size)
            series[:, 0] /= 2
            if not np.isfinite(exact[0]).any():
                return None
            if abs(series[0, -4:]).max() <= 0.03 * TOLERANCE * abs(exact[0]).min():
                places = (2 * forward(values) - low - high) / (high - low or 1.0)
                result: Floats = series @ chebyshev.chebvander(places, size - 1).T
                return result
        below, result = forward(values) < (low + high) / 2, np.empty((1 + len(wanted), len(values)))
        if not below.any():
            return None
        for half in (below, ~below):
            part = [x[half] if i in columns else x for i, x in enumerate(operands)]
            result[:, half] = self._many(part, columns, wanted, route)
        return result


@lru_cache(maxsize=8)
def _single(integral: _Integral, operands: tuple[float, ...], wanted: tuple[Partial, ...], route: Route) -> Floats:
    """The formulas of one channel at one point ask for the same norms in turn."""
    return integral._rows(operands, 1, wanted, route)[1:, 0]
