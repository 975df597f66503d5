"""Weighted points, and the variables that they cover."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import Route

Named = Mapping[str, Any]  # a number or a column for each symbol


class Axis(NamedTuple):
    """A variable: its range with known kinks and steps at `breaks`, or its discrete `values`."""

    name: str
    lower: float
    upper: float
    breaks: tuple[float, ...] = ()
    values: tuple[float, ...] = ()


class Rule(NamedTuple):
    """The points of one or several integrals, each of which belongs to the one numbered in `rows`.

    The two rows of `checks` are other weights, whose sums would be 0 if the points resolved the integrand.
    """

    columns: dict[str, Floats]
    weights: Floats
    checks: Floats
    rows: Indices

    def only(self, kept: Any) -> "Rule":
        return Rule(at_rows(self.columns, kept), self.weights[kept], self.checks[:, kept], self.rows[kept])


def at_rows(named: Named, rows: Any) -> dict[str, Any]:
    return {name: value[rows] if isinstance(value, np.ndarray) else value for name, value in named.items()}


def table(graph: Graph, named: Named, size: int, route: Route = "auto") -> Floats:
    """A graph's values as (formula, row), also if it holds no column."""
    values = graph.values(named, route) if size else np.empty((len(graph.structure.tape.outputs), 0))
    return values if values.shape[1] == size else np.broadcast_to(values, (len(values), size))


def summed(graph: Graph, named: Named, size: int, variants: Sequence[Named], route: Route = "auto") -> Floats:
    """A formula's values, added over several settings of its other symbols; 0 where it is undefined."""
    values = reduce(np.add, (table(graph, {**named, **variant}, size, route)[0] for variant in variants))
    return np.asarray(np.where(np.isfinite(values), values, 0.0))
