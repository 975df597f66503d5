"""A formula of parameters and columns, with its derivatives by the parameters at every row."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.derivatives import tangents
from hepprof.formula.external import Route
from hepprof.formula.nodes import Constant, Formula

_ZERO = Constant(0)


class FormulaRows:
    """By default NumPy evaluates it, with no compiling. Each method takes a number or a column for every symbol."""

    def __init__(self, formula: Formula, parameters: Sequence[str], rows: int, route: Route = "numpy") -> None:
        self._route: Route = route
        self._formula, self._names, self._rows = formula, list(parameters), rows

    def values(self, named: Mapping[str, Any]) -> Floats:
        return np.asarray(self._at(self._value, named)[0])

    def jacobian(self, named: Mapping[str, Any]) -> Floats:
        """As (row, parameter)."""
        return self._at(self._first, named).T if self._names else np.zeros((self._rows, 0))

    def weighted_hessian(self, named: Mapping[str, Any], weights: Floats) -> Floats:
        """The sum of the rows' second derivatives, each times its weight."""
        (graph, places), hessian = self._second, np.zeros((len(self._names),) * 2)
        if places:
            rows, columns = zip(*places, strict=True)
            hessian[rows, columns] = hessian[columns, rows] = self._at(graph, named) @ weights
        return hessian

    def _at(self, graph: Graph, named: Mapping[str, Any]) -> Floats:
        found = graph.values(named, self._route)
        return np.broadcast_to(found, (len(found), self._rows))

    @cached_property
    def _value(self) -> Graph:
        return Graph([self._formula])

    @cached_property
    def _slopes(self) -> list[Formula]:
        (found,) = tangents([self._formula], set(self._names))
        return [found.get(name, _ZERO) for name in self._names]

    @cached_property
    def _first(self) -> Graph:
        return Graph(self._slopes)

    @cached_property
    def _second(self) -> tuple[Graph, list[tuple[int, int]]]:
        found = tangents(self._slopes, set(self._names))
        entries = {
            (i, j): row[n] for i, row in enumerate(found) for j, n in enumerate(self._names[: i + 1]) if n in row
        }
        return Graph(list(entries.values())), list(entries)
