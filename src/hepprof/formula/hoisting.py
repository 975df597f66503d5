"""The costly parts of formulas that no parameter changes, as columns that are computed once."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph, Structure
from hepprof.formula.external import External, Route
from hepprof.formula.nodes import Formula, Symbol, walk
from hepprof.formula.structure import replay, small_whole_number

# In multiplications, for a row in compiled code. Operations that are not listed call the C library.
_COSTS = {
    **dict.fromkeys(("argument", "frozen", "neg"), 0),
    **dict.fromkeys(("add", "sub", "mul", "abs", "min", "max", "where", "floor", "sign", "mod"), 1),
    **dict.fromkeys(("less", "less_equal", "equal", "not_equal", "and", "or", "not"), 1),
    **dict.fromkeys(("div", "sqrt"), 8),
    **dict.fromkeys(("exp", "log", "log1p"), 20),
}
_LIBRARY_CALL = 60
_WORTH_A_COLUMN, _WORTH_A_PASS = 16, 50


class Hoisted:
    """`graph` has a new symbol for each such part of its first `count` formulas, or of all.

    `changes` tells which symbols are no columns.
    """

    def __init__(self, graph: Graph, changes: Callable[[Symbol], bool], count: int | None = None) -> None:
        is_column = tuple([isinstance(node, Symbol) and not changes(node) for node in graph.inputs])
        is_number = tuple([index not in graph.open for index in range(len(graph.inputs))])
        self.graph, self._graph, self.names = graph, None, list[str]()
        if split := _split(graph.structure, is_column, is_number, count):
            inputs = {str(index): node for index, node in enumerate(graph.inputs)}
            self.graph, self._graph = (part.substituted(inputs, graph.functions) for part in split[:2])
            self.names = split[2]

    def extended(self, columns: Mapping[str, Any], route: Route = "compiled") -> dict[str, Floats]:
        """The columns, and the new ones."""
        if self._graph is None:
            return dict(columns)
        rows = max(np.size(column) for column in columns.values()) if all(map(np.size, columns.values())) else 0
        found = self._graph.values(columns, route) if rows else np.empty((len(self.names), 0))
        return {**columns, **dict(zip(self.names, np.broadcast_to(found, (len(found), rows)), strict=True))}


@lru_cache(maxsize=512)
def _split(
    structure: Structure, is_column: tuple[bool, ...], is_number: tuple[bool, ...], count: int | None
) -> tuple[Graph, Graph, list[str]] | None:
    """What is left, the parts, and their names. Inputs and functions are named by their positions."""
    inputs = [Symbol(str(index)) for index in range(len(is_column))]
    everything = replay(structure.tape, inputs, range(len(structure.tape.steps)))
    nodes = walk(formulas := everything[:count])
    costs = dict.fromkeys(map(id, compress(inputs, is_column)), 0)  # of what holds a column and nothing that changes
    changing = set(map(id, inputs)).difference(costs, map(id, compress(inputs, is_number)))
    for node in nodes:
        if not changing.isdisjoint(operands := [*map(id, node.operands)]):
            changing.add(id(node))
        elif not costs.keys().isdisjoint(operands):
            costs[id(node)] = min(_cost(node, costs) + sum([costs.get(own, 0) for own in operands]), _WORTH_A_PASS)
    if max(costs.values(), default=0) < _WORTH_A_PASS:
        return None
    users = [node for node in nodes if id(node) not in costs]
    used = (*formulas, *(operand for node in users for operand in node.operands))
    parts = list(dict.fromkeys(part for part in used if costs.get(id(part), 0) >= _WORTH_A_COLUMN))
    names = [f"\0term {index}" for index in range(len(parts))]
    rebuilt: dict[int, Formula] = {id(part): Symbol(name) for part, name in zip(parts, names, strict=True)}
    for node in users:
        if any(id(operand) in rebuilt for operand in node.operands):
            rebuilt[id(node)] = node.with_operands([rebuilt.get(id(o), o) for o in node.operands])
    left = [rebuilt.get(id(formula), formula) for formula in formulas]
    return Graph([*left, *everything[len(left) :]]), Graph(parts), names


def _cost(node: Formula, costs: Mapping[int, int]) -> int:
    operation = "" if isinstance(node, External) else node.operation  # type: ignore[attr-defined]
    is_product = (operation == "div" and id(node.operands[1]) not in costs) or (
        operation == "pow" and small_whole_number(node.operands[1]) is not None
    )
    return 1 if is_product else _COSTS.get(operation, _LIBRARY_CALL)
