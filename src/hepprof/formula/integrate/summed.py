"""A long sum of terms of one form, as a loop, whose code does not grow with their number."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.jit import array_at, entry, stack_space, unpack
from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.compile.packing import Matrix, address_of, pack
from hepprof.formula.compile.staged import Operands, Routine, run_routine
from hepprof.formula.external import External, Partial
from hepprof.formula.integrate.integral import only_partials
from hepprof.formula.integrate.wrapped import CompiledFunction, as_operands
from hepprof.formula.nodes import Constant, Formula, Symbol


def summed(term: Callable[..., Formula], shared: Sequence[Formula], columns: Mapping[str, Floats]) -> Formula:
    """The sum of `term(*shared)`, which calls no Python, over the entries of the symbols that `columns` names.

    The loop gets the values of the `shared` formulas, so its code does not depend on them.
    """
    stand_ins = {f"\0shared {index}": formula for index, formula in enumerate(shared)}
    graph = Graph([term(*(Symbol(name) for name in stand_ins))])
    names = [node.name if isinstance(node, Symbol) and node.name in columns else None for node in graph.inputs]
    table = np.array([columns[name] for name in names if name], dtype=np.float64)
    others = [node for node, name in zip(graph.inputs, names, strict=True) if not name]
    return External(
        Summed(graph, tuple(map(bool, names)), table),
        [stand_ins.get(getattr(o, "name", ""), o) for o in as_operands(others)],
    )


class _Terms(NamedTuple):
    """The routine that sums; the addresses of the `table`'s columns; each result's place among the sums."""

    function: int
    tables: int
    table: Matrix
    columns: Indices
    places: Indices


@entry
def _sum_rows(tables: int, arguments: int) -> float:
    t, call = unpack(tables, _Terms), unpack(arguments, Operands)
    scalars = array_at(stack_space(len(call.values)), (len(call.values),), np.float64)
    sums = array_at(stack_space(len(t.places)), (len(t.places),), np.float64)
    for row in range(call.values.shape[1]):
        for k in range(len(scalars)):
            scalars[k] = call.values[k, row]
        run_routine(
            t.function, t.tables, scalars.ctypes.data, t.columns.ctypes.data, t.table.shape[1], sums.ctypes.data
        )
        for k in range(len(t.places)):
            call.results[k, row] = sums[t.places[k]]
    return 0.0


def _sums_of_partials(formulas: Sequence[Formula], wanted: tuple[Partial, ...]) -> Outputs:
    return Outputs(only_partials(formulas, wanted).per_row, [Constant(0)] * len(wanted))


class Summed(CompiledFunction):
    """Its operands are the term's inputs that do not vary from term to term."""

    algorithm = _sum_rows

    def __init__(self, graph: Graph, varying: tuple[bool, ...], table: Floats) -> None:
        self._graph, self._varying, self._table = graph, varying, table

    def arguments(self) -> tuple[Any, ...]:
        return self._graph, self._varying, self._table

    def _make_routine(self, wanted: tuple[Partial, ...]) -> Routine:
        places = [index for index, varies in enumerate(self._varying) if not varies]
        by_input = tuple(tuple(places[index] for index in by) for by in wanted)
        kernel = self._graph.structure.kernel(self._varying, _sums_of_partials, by_input)
        found = kernel.machine_code(self._graph.functions, is_long=False)
        assert found is not None
        loop, columns = found[0], np.array([address_of(column) for column in self._table], np.intp)
        tables = pack(_Terms(*loop[:2], self._table, columns, found[1]))
        return Routine(_sum_rows.address, tables.address, (tables, loop))
