"""The costly parts of formulas that no parameter changes, as columns that are computed once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import External, Route
from hepprof.formula.nodes import Formula, Symbol, walk
from hepprof.formula.structure import record, small_whole_number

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
    """`formulas` with a new symbol for each such part. `changes` tells which symbols are no columns."""

    def __init__(self, formulas: Sequence[Formula], changes: Callable[[Symbol], bool]) -> None:
        nodes = walk(formulas, changes)
        costs = _costs(nodes, changes)
        self.formulas, self.names, self._graph = list(formulas), list[str](), None
        if max(costs.values(), default=0) < _WORTH_A_PASS:
            return
        users = [node for node in nodes if id(node) not in costs]
        largest = (part for part in (*formulas, *(o for node in users for o in node.operands)) if id(part) in costs)
        chosen = [part for part in largest if costs[id(part)] >= _WORTH_A_COLUMN]
        columns: dict[int, tuple[Symbol, Formula]] = {}  # equal parts share one
        rebuilt: dict[int, Formula] = {}
        for part, place in zip(chosen, record(chosen).tape.outputs, strict=True):
            rebuilt[id(part)] = columns.setdefault(place, (Symbol(f"\0term {len(columns)}"), part))[0]
        for node in users:
            if any(id(operand) in rebuilt for operand in node.operands):
                rebuilt[id(node)] = node.with_operands([rebuilt.get(id(o), o) for o in node.operands])
        self.formulas = [rebuilt.get(id(formula), formula) for formula in formulas]
        self.names = [symbol.name for symbol, _ in columns.values()]
        self._graph = Graph([part for _, part in columns.values()])

    def extended(self, columns: Mapping[str, Any], route: Route = "compiled") -> dict[str, Floats]:
        """The columns, and the new ones."""
        if self._graph is None:
            return dict(columns)
        rows = max(np.size(column) for column in columns.values()) if all(map(np.size, columns.values())) else 0
        found = self._graph.values(columns, route) if rows else np.empty((len(self.names), 0))
        return {**columns, **dict(zip(self.names, np.broadcast_to(found, (len(found), rows)), strict=True))}


def _costs(nodes: Sequence[Formula], changes: Callable[[Symbol], bool]) -> dict[int, int]:
    """For each node that holds a column and nothing that changes. The walk has left out only what changes."""
    costs: dict[int, int] = {}
    changing: set[int] = set()
    listed: set[int] = set()
    for node in nodes:
        listed.add(id(node))
        if not node.operands:
            if isinstance(node, Symbol):
                changing.add(id(node)) if changes(node) else costs.setdefault(id(node), 0)
        elif not (changing.isdisjoint(operands := [*map(id, node.operands)]) and listed.issuperset(operands)):
            changing.add(id(node))
        elif not costs.keys().isdisjoint(operands):
            costs[id(node)] = min(_cost(node, costs) + sum([costs.get(own, 0) for own in operands]), _WORTH_A_PASS)
    return costs


def _cost(node: Formula, costs: Mapping[int, int]) -> int:
    operation = "" if isinstance(node, External) else node.operation  # type: ignore[attr-defined]
    is_product = (operation == "div" and id(node.operands[1]) not in costs) or (
        operation == "pow" and small_whole_number(node.operands[1]) is not None
    )
    return 1 if is_product else _COSTS.get(operation, _LIBRARY_CALL)
