"""Where formulas step or bend along a variable: the places at which their comparisons turn."""

from collections.abc import Collection, Sequence

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import Axis, Named, at_rows, table
from hepprof.formula.derivatives import tangents
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, symbols, walk
from hepprof.formula.structure import simplified

_SCAN, _PARTS, _ZOOMS = 64, 16, 9  # a crossing is located to 2e-13 of the range


def switches(formulas: Sequence[Formula], variables: Collection[str]) -> list[Formula]:
    """Formulas that change sign where these may step or bend, or, as in `x - mu`, have a peak."""
    found = []
    for node in walk(formulas):
        if isinstance(node, Call):
            is_offset = node.operation == "sub" and any(getattr(o, "name", "") in variables for o in node.operands)
            if node.operation in ("less", "less_equal", "min", "max") or (is_offset and _has_number(node, variables)):
                found.append(node.operands[0] - node.operands[1])
            elif node.operation in ("abs", "sign"):
                found.append(node.operands[0])
    return list({id(formula): formula for formula in simplified(found)}.values())


def _has_number(node: Formula, variables: Collection[str]) -> bool:
    return any(all(symbol.name not in variables for symbol in symbols([o])) for o in node.operands)


class Crossings:
    """The places along an axis where any of some formulas changes sign, for each row of their other symbols."""

    def __init__(self, formulas: Sequence[Formula], axis: Axis) -> None:
        self._axis, self._straight, self._curved = axis, list[Formula](), list[tuple[Graph, Graph]]()
        for formula, slopes in zip(formulas, tangents(formulas, {axis.name}), strict=True):
            slope = slopes.get(axis.name, Constant(0))
            if axis.name in slopes and all(symbol.name != axis.name for symbol in symbols([slope])):
                self._straight.append(Symbol(axis.name) - formula / slope)
            else:
                self._curved.append((Graph([formula]), Graph([slope])))
        self._roots = Graph(self._straight)

    def __call__(self, named: Named, count: int) -> tuple[Indices, Floats]:
        """The row and the place of each."""
        axis = self._axis
        roots = table(self._roots, {**named, axis.name: (axis.lower + axis.upper) / 2}, count, "numpy")
        found = [(np.tile(np.arange(count), len(roots)), roots.ravel())]
        for formula, slope in self._curved:
            rows, places = (
                np.arange(count).repeat(_SCAN + 1),
                np.tile(np.linspace(axis.lower, axis.upper, _SCAN + 1), count),
            )
            # A narrow window lies around an extremum, which therefore joins the scanned points.
            more_rows, extrema = self._changes(slope, named, rows, places)
            rows, places = np.append(rows, more_rows), np.append(places, extrema)
            order = np.lexsort((places, rows))
            found.append(self._changes(formula, named, rows[order], places[order]))
        rows, places = map(np.concatenate, zip(*found, strict=True))
        inside = (places > axis.lower) & (places < axis.upper)
        return rows[inside], places[inside]

    def _changes(self, graph: Graph, named: Named, rows: Indices, places: Floats) -> tuple[Indices, Floats]:
        """Between neighbours among the sorted places. To be undefined counts as a third sign."""

        def signs(rows: Indices, places: Floats) -> Floats:
            own = at_rows({name: named[name] for name in graph.names if name != self._axis.name}, rows)
            values = table(graph, own | {self._axis.name: places}, len(places), "numpy")[0]
            return np.asarray((values > 0) + 2.0 * np.isnan(values))

        found = signs(rows, places)
        first = np.flatnonzero((found[1:] != found[:-1]) & (rows[1:] == rows[:-1]))
        rows, lower, upper, start = rows[first], places[first], places[first + 1], found[first, None]
        for _ in range(_ZOOMS if len(rows) else 0):
            points, own = np.linspace(lower, upper, _PARTS + 1, axis=1), np.arange(len(rows))
            differs = signs(rows.repeat(_PARTS), points[:, 1:].ravel()).reshape(-1, _PARTS) != start
            part = differs.argmax(axis=1)
            lower, upper = points[own, part], points[own, part + 1]
        return rows, (lower + upper) / 2
