"""The tables of a channel's compiled entry. Loops and test points are filled in when a pass first asks for them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hepprof.formula.compile.kernel import NATIVE_BLOCK, Structure
from hepprof.formula.compile.packing import address_of
from hepprof.formula.nodes import Symbol
from hepprof.likelihood.entry import Entry
from hepprof.likelihood.parametric.rows import POINTS, TEST, RowTables, add_rows
from hepprof.likelihood.parametric.sums import LossOf, RowSums, derived

# Every channel's formulas have these two numbers: the observed events, and the barrier's width.
TOTAL, WIDTH = Symbol("\0total"), Symbol("\0width")


class Tests(NamedTuple):
    """Where a density must not be negative: at fixed `points`, and at so many `peaks` along an `observable`."""

    points: Callable[[], Mapping[str, Any]]
    peaks: int
    observable: str


class _Loops:
    """For the loss of the data, and that of the test points if there are any."""

    def __init__(
        self,
        structure: Structure,
        varying: tuple[bool, ...],
        variables: tuple[int, ...],
        losses: tuple[LossOf, ...],
        peaks: int,
    ) -> None:
        self._structure, self._varying, self._variables, self._losses = structure, varying, variables, losses
        self.functions, self.stages = np.zeros((2, 2 * TEST), np.intp)
        self.places = np.zeros((2 * TEST, 3 + peaks + len(variables) * (1 + len(variables))), np.intp)
        self._extras, self._owners = 2 + peaks, list[Any]()

    def supply(self, loop: int, functions: Sequence[Any]) -> bool:
        order, loss = loop % TEST, self._losses[loop // TEST]
        kernel = self._structure.kernel(self._varying, derived, loss, self._variables, order)
        if not (code := kernel.machine_code(functions, is_long=len(self._losses) > 1)):
            return False
        routine, found = code
        self._owners.append(routine)
        self.places[loop, : len(found)] = found
        if loop < TEST:
            self.places[loop, -self._extras :] = found[-self._extras :]
        self.stages[loop], self.functions[loop] = routine.tables, routine.function
        return True


_shared_loops = lru_cache(maxsize=512)(_Loops)


def entries_of(
    sums: RowSums, losses: tuple[LossOf, ...], named: Mapping[str, Any], own: list[str], tests: Tests | None = None
) -> list[Entry] | None:
    """For the loss of the data and that of the `tests`. The columns `own` are those of the flat data, in order."""
    if sums.needs_python or len(named[own[0]]) > NATIVE_BLOCK:  # so many rows repay threads
        return None
    varying, scalars, slots, names = sums.slots(named, TOTAL.name, WIDTH.name)
    graph, peaks = sums.graph, tests.peaks if tests else 0
    # Without tables or integrals of their own, all channels of one structure run the same loops.
    loops = (_Loops if graph.functions else _shared_loops)(graph.structure, varying, sums.variables, losses, peaks)
    fixed = {name: np.ascontiguousarray(named[name], float) for name in names if name not in own}
    columns = np.array([address_of(fixed[name]) if name in fixed else -1 - own.index(name) for name in names])
    tables = RowTables(
        loops.functions, loops.stages, loops.places.reshape(-1), scalars, slots, columns,
        np.zeros(len(names), np.intp), np.array([-1]), peaks, names.index(tests.observable if tests else own[0]),
    )  # fmt: skip
    owners: list[Any] = [fixed]  # of what the addresses point to

    def supply(request: int) -> bool:
        if request != POINTS or tests is None:
            return loops.supply(request - 1, graph.functions)
        found = tests.points()
        owners.append(points := [np.ascontiguousarray(found[name], float) for name in names])
        tables.test_columns[:], tables.test_rows[0] = [address_of(column) for column in points], len(points[0])
        return True

    scratch = len(scalars) + len(columns) + peaks + loops.places.shape[1]
    return [Entry(add_rows, tables, sums.arguments, scratch, supply=supply)]
