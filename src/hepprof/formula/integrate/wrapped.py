"""External functions that are compiled algorithms around the loop of another formula."""

import ctypes
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph, Kernel, Recipe
from hepprof.formula.compile.packing import pack
from hepprof.formula.compile.staged import Operands, Routine
from hepprof.formula.external import Partial, Route
from hepprof.formula.nodes import Formula, Symbol
from hepprof.formula.structure import argument

_NUMBERS = ctypes.POINTER(ctypes.c_double)
_LOOP = ctypes.CFUNCTYPE(None, _NUMBERS, ctypes.POINTER(_NUMBERS), ctypes.c_int64, ctypes.c_int64, _NUMBERS)


class _Raised(threading.local):
    """What Python raised under compiled code, which cannot pass it on."""

    error: BaseException | None = None


_raised = _Raised()


def as_operands(inputs: Sequence[Formula]) -> list[Formula]:
    """A graph's inputs, as the operands of the external function that holds it."""
    return [node if isinstance(node, Symbol) else argument(node) for node in inputs]


def stacked(operands: Sequence[Any]) -> Floats:
    """A row for each operand, with one column if all are numbers."""
    values = np.empty((len(operands), np.broadcast_shapes((1,), *map(np.shape, operands))[0]))
    for index, operand in enumerate(operands):
        values[index] = operand
    return values


class CompiledFunction(ABC):
    """An `ExternalFunction` that is one compiled `algorithm`, whether Python or compiled code calls it."""

    algorithm: ClassVar[Any]

    @abstractmethod
    def _make_routine(self, wanted: tuple[Partial, ...]) -> Routine:
        """The algorithm with its tables."""

    @cached_property
    def _routines(self) -> dict[tuple[Partial, ...], Routine]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}

    def _routine(self, wanted: tuple[Partial, ...]) -> Routine:
        if wanted not in self._routines:
            self._routines.setdefault(wanted, self._make_routine(wanted))
        return self._routines[wanted]

    def routine(self, wanted: tuple[Partial, ...]) -> Routine | None:
        return self._routine(wanted)

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        values = stacked(operands)
        results = np.empty((len(wanted), values.shape[1]))
        run_from_python(self.algorithm, self._routine(wanted), Operands(values, results, np.zeros(1)))
        return list(results if any(map(np.ndim, operands)) else results[:, 0])


class Wrapper(CompiledFunction):
    """An algorithm that runs loops of a `graph`. A loop that needs Python is called back."""

    def __init__(self, graph: Graph, varying: tuple[bool, ...]) -> None:
        self.graph, self.varying = graph, varying
        self._calls_back = False

    def routine(self, wanted: tuple[Partial, ...]) -> Routine | None:
        routine = self._routine(wanted)
        return None if self._calls_back else routine

    def _loop(self, recipe: Recipe, *options: Hashable) -> Routine:
        kernel, functions = self.graph.structure.kernel(self.varying, recipe, *options), self.graph.functions
        # A table is kept from one call to the next only in Python.
        has_table = any(getattr(function, "keeps_table", False) for function in functions)
        if not has_table and (found := kernel.machine_code(functions, is_long=False)):
            return found[0]
        self._calls_back = True
        return _called_back(kernel, functions, self.varying)


def _called_back(kernel: Kernel, functions: Sequence[Any], varying: Sequence[bool]) -> Routine:
    """A bare loop that runs in Python. After an error it writes nothing."""

    def loop(scalars: Any, columns: Any, rows: int, first: int, out: Any) -> None:
        try:
            if _raised.error is None:
                arrays = [np.ctypeslib.as_array(columns[k], (rows,)).copy() for k in range(sum(varying))]
                found = kernel(np.array(scalars[: len(varying) - len(arrays)]), arrays, functions, "compiled")
                np.ctypeslib.as_array(out, found.shape)[...] = found
        except BaseException as error:
            _raised.error = error

    callback = _LOOP(loop)
    return Routine(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, callback)


def run_from_python(algorithm: Any, routine: Routine, arguments: Any) -> None:
    packed = pack(arguments)
    algorithm(routine.tables, packed.address)
    if (error := _raised.error) is not None:
        _raised.error = None
        raise error
