"""Formulas over many rows, run by NumPy or as machine code."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.program import Program
from hepprof.formula.compile.staged import Routine, spline_routine, staged
from hepprof.formula.compile.threads import in_order
from hepprof.formula.external import External, Partial, Route, Spline
from hepprof.formula.nodes import Constant, Formula, Symbol, constant_value, sources_of, substitute, symbols, walk
from hepprof.formula.structure import Tape, record, replay, simplified
from hepprof.garbage import collection_paused

if TYPE_CHECKING:
    from hepprof.formula.compile.native import NativeLoop

_ROWS_THAT_REPAY = 30_000  # compiling, for a single call
_NUMPY_BLOCK = 4096
NATIVE_BLOCK = 65536


class Outputs(NamedTuple):
    """Formulas for each row. With `once` they are summed over the rows, and each gets that one's value added."""

    per_row: Sequence[Formula]
    once: Sequence[Formula] | None = None


class Column(Symbol):
    """An input with a value for each row."""


# (formulas, *options) -> outputs. The formulas' inputs are the symbols "0", "1", ..., of which some are `Column`s.
Recipe = Callable[..., Outputs]


def as_they_are(formulas: Sequence[Formula]) -> Outputs:
    return Outputs(formulas)


class Structure:
    """The kernels made from one tape."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._kernels: dict[Hashable, Kernel] = {}

    def kernel(self, varying: tuple[bool, ...], recipe: Recipe = as_they_are, *options: Hashable) -> "Kernel":
        """`varying` tells, for each input, whether it is a column or a scalar."""
        key = (varying, recipe, options)
        if key not in self._kernels:
            inputs = [(Column if varies else Symbol)(str(i)) for i, varies in enumerate(varying)]
            with collection_paused():
                formulas = replay(self.tape, inputs, range(len(self.tape.steps)))
                self._kernels[key] = Kernel(recipe(formulas, *options), varying)
        return self._kernels[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return _structure, (self.tape,)


@lru_cache(maxsize=512)
def _structure(tape: Tape) -> Structure:
    return Structure(tape)


class Graph:
    """Formulas split into a shared `structure`, and their own `inputs` and external `functions`."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        tape, self.inputs, self.functions = record(formulas)
        self.structure = _structure(tape)

    def substituted(self, replacements: Mapping[str, Formula], functions: Sequence[Any] | None = None) -> "Graph":
        """With other inputs in place of the named symbols. `functions` replace those that are given as positions."""
        graph = object.__new__(Graph)
        graph.structure = self.structure
        graph.inputs = [
            replacements.get(node.name, node)
            if isinstance(node, Symbol)
            else substitute(node, replacements)
            if node.operands
            else node
            for node in self.inputs
        ]
        graph.functions = self.functions if functions is None else [functions[index] for index in self.functions]
        return graph

    def run(self, inputs: Sequence[Any], route: Route, recipe: Recipe = as_they_are, *options: Hashable) -> Floats:
        """A kernel's outputs, for a number or a flat array in place of each input."""
        varying, scalars, columns = _split(np.empty(len(inputs)), enumerate(inputs))
        return self.structure.kernel(varying, recipe, *options)(scalars, columns, self.functions, route)

    def values(self, named: Any, route: Route = "numpy", recipe: Recipe = as_they_are, *options: Hashable) -> Floats:
        """`run`, for a number or a flat array under the name of each symbol."""
        varying, scalars, columns = self.bound(self._program([np.float64(named[name]) for name in self.names]))
        return self.structure.kernel(varying, recipe, *options)(scalars, columns, self.functions, route)

    def bound(self, values: Iterable[Any]) -> tuple[tuple[bool, ...], Floats, list[Floats]]:
        """For these values of the `open` inputs: which of all inputs are columns, the others, and the columns."""
        return _split(self._numbers.copy(), zip(self.open, values, strict=True))

    @cached_property
    def open(self) -> dict[int, Formula]:
        """By position, the inputs that hold a symbol."""
        return {i: node for i, node in enumerate(self.inputs) if any(isinstance(s, Symbol) for s in sources_of(node))}

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(symbol.name for symbol in symbols(self.open.values())))

    @cached_property
    def _numbers(self) -> Floats:
        numbers = np.array([constant_value(node) or 0.0 for node in self.inputs])
        if computed := {i: node for i, node in enumerate(self.inputs) if node.operands and i not in self.open}:
            numbers[list(computed)] = Program(list(computed.values()), [])([])
        return numbers

    @cached_property
    def _program(self) -> Program:
        return Program(list(self.open.values()), self.names)


def _split(numbers: Floats, values: Iterable[tuple[int, Any]]) -> tuple[tuple[bool, ...], Floats, list[Floats]]:
    columns = {}
    for index, value in values:
        if isinstance(value, np.ndarray) and value.ndim:
            columns[index] = value
        else:
            numbers[index] = value
    varying, scalars = _places(len(numbers), *columns)
    return varying, numbers[scalars], list(columns.values())


@lru_cache(maxsize=1024)
def _places(size: int, *columns: int) -> tuple[tuple[bool, ...], Indices]:
    return tuple(index in columns for index in range(size)), np.delete(np.arange(size), np.array(columns, np.intp))


class _Stage(NamedTuple):
    """One call of an external function, whose results become further inputs."""

    function: int
    formulas: Sequence[Formula]
    operands: Program
    wanted: tuple[Partial, ...]
    varies: bool


class Kernel:
    """Gives an array of (output, row), or of one sum for each output. Without columns there is one row."""

    def __init__(self, outputs: Outputs, varying: Sequence[bool]) -> None:
        size = len(outputs.per_row)
        self._scalars = [str(index) for index, varies in enumerate(varying) if not varies]
        self._columns = [str(index) for index, varies in enumerate(varying) if varies]
        self._inputs, self._stages = (len(self._scalars), len(self._columns)), list[_Stage]()
        formulas = self._staged(simplified([*outputs.per_row, *(outputs.once or ())]))
        self._outputs, self._places = Outputs(formulas), np.arange(size)
        if outputs.once is not None:  # a symmetric or sparse matrix repeats most of its sums
            pairs = list(zip(formulas[:size], formulas[size:], strict=True))
            distinct = {(id(row), id(once)): (row, once) for row, once in pairs}
            place = {key: index for index, key in enumerate(distinct)}
            self._outputs = Outputs(*zip(*distinct.values(), strict=True))
            self._places = np.array([place[id(row), id(once)] for row, once in pairs])
        self._size = len(self._outputs.per_row)

    def __call__(self, scalars: Floats, columns: Sequence[Floats], functions: Sequence[Any], route: Route) -> Floats:
        found = self._run(scalars, columns, functions, route)
        return found if self._outputs.once is None else found[self._places]

    def machine_code(self, functions: Sequence[Any], is_long: bool) -> tuple[Routine, Indices] | None:
        """For compiled callers: the routine, and each output's place among those that it writes.

        None if it needs Python: for a user's function, or for an integral in each row of a column that `is_long`.
        """
        stages = []
        for stage, loop in zip(self._stages, self._operand_loops, strict=True):
            function = functions[stage.function]
            if isinstance(function, Spline):
                routine = spline_routine(function.spline, stage.wanted)
            else:
                is_costly = stage.varies and is_long and not getattr(function, "is_table", False)
                is_compiled = hasattr(function, "routine") and not is_costly
                routine = function.routine(stage.wanted) if is_compiled else None
            if routine is None:
                return None
            stages.append((loop, routine, len(stage.formulas), len(stage.wanted), stage.varies))
        if not stages:
            return Routine(self._native.address, 0, self._native), self._places
        sums = self._size * (self._outputs.once is not None)
        return staged(stages, self._native, *self._inputs, sums), self._places

    def _run(self, scalars: Floats, columns: Sequence[Floats], functions: Sequence[Any], route: Route) -> Floats:
        rows = len(columns[0]) if columns else 1
        native = route == "compiled" or (route == "auto" and rows > _ROWS_THAT_REPAY)
        sums = self._outputs.once is not None
        loop, size = (self._native, NATIVE_BLOCK) if native and (rows or sums) else (self._interpret, _NUMPY_BLOCK)
        if rows <= size and not self._stages:
            return loop(scalars, columns, rows, True)
        shared: dict[int, Sequence[Any]] = {}

        def block(start: int) -> Floats:
            inputs = self._with_externals(scalars, [c[start : start + size] for c in columns], functions, route, shared)
            return loop(*inputs, min(size, rows - start), start == 0)

        starts = range(0, max(rows, 1), size)
        if len(starts) == 1:
            return block(0)
        if native and not any(stage.varies for stage in self._stages):
            self._with_externals(scalars, [column[:1] for column in columns], functions, route, shared)
            blocks = in_order(block, starts)
        else:  # users' functions need not be safe for threads
            blocks = [block(start) for start in starts]
        # NumPy sums pairwise along the last axis only.
        return np.stack(blocks, axis=1).sum(axis=1) if sums else np.concatenate(blocks, axis=1)

    def _with_externals(
        self,
        scalars: Floats,
        columns: list[Floats],
        functions: Sequence[Any],
        route: Route,
        shared: dict[int, Sequence[Any]],
    ) -> tuple[Floats, list[Floats]]:
        """The inputs, followed by each stage's results. `shared` keeps those that are the same in every block."""
        for index, (function, _, operands, wanted, varies) in enumerate(self._stages):
            if varies or index not in shared:
                with np.errstate(all="ignore"):
                    shared[index] = functions[function](operands([*scalars, *columns]), wanted, route)
            if varies:
                columns = [*columns, *(np.broadcast_to(result, len(columns[0])) for result in shared[index])]
            else:
                scalars = np.concatenate([scalars, shared[index]])
        return scalars, columns

    def _staged(self, formulas: list[Formula]) -> list[Formula]:
        """The formulas with each external replaced by a further input."""
        nodes = walk(formulas)
        calls: dict[Hashable, list[External]] = {}
        for node in nodes:
            if isinstance(node, External):
                calls.setdefault((node.function, *map(id, node.operands)), []).append(node)
        if not calls:
            return formulas
        rebuilt: dict[int, Formula] = {}
        for node in nodes:
            operands = [rebuilt[id(operand)] for operand in node.operands]
            if not isinstance(node, External):
                rebuilt[id(node)] = node.with_operands(operands)
            elif id(node) not in rebuilt:
                partials = calls[node.function, *map(id, node.operands)]
                varies = any(symbol.name in self._columns for symbol in symbols(operands))
                program = Program(operands, [*self._scalars, *self._columns])
                self._stages.append(_Stage(node.function, operands, program, tuple(p.by for p in partials), varies))
                for partial in partials:
                    name = str(len(self._scalars) + len(self._columns))
                    (self._columns if varies else self._scalars).append(name)
                    rebuilt[id(partial)] = Symbol(name)
        return [rebuilt[id(formula)] for formula in formulas]

    @cached_property
    @collection_paused()
    def _native(self) -> "NativeLoop":
        from hepprof.formula.compile.native import NativeLoop

        return NativeLoop(*self._outputs, self._scalars, self._columns)

    @cached_property
    def _operand_loops(self) -> "list[NativeLoop]":
        from hepprof.formula.compile.native import NativeLoop

        parts = (
            Outputs(stage.formulas) if stage.varies else Outputs([Constant(0)] * len(stage.formulas), stage.formulas)
            for stage in self._stages
        )
        return [NativeLoop(*outputs, self._scalars, self._columns) for outputs in parts]

    @cached_property
    def _program(self) -> Program:
        formulas = [*self._outputs.per_row, *(self._outputs.once or ())]
        return Program(formulas, [*self._scalars, *self._columns], walks=0)  # a walk would keep every column

    def _interpret(self, scalars: Floats, columns: Sequence[Floats], rows: int, first: bool) -> Floats:
        results = self._program([*scalars, *columns])
        table = np.empty((self._size, rows))
        for index in range(self._size):
            table[index] = results[index]
        if self._outputs.once is None:
            return table
        with np.errstate(all="ignore"):
            sums: Floats = table.sum(axis=1)
            return sums + results[self._size :] if first else sums
