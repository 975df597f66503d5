"""Loops as machine code for this processor. LLVM is loaded only when this module is."""

import ctypes
import threading
from collections.abc import Sequence

import llvmlite.binding as llvm
import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.assembly import loop_assembly
from hepprof.formula.nodes import Formula

_POINTER, _WHOLE = ctypes.c_void_p, ctypes.c_int64
_SIGNATURE = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _WHOLE, _WHOLE, _POINTER)  # the call releases the GIL
_COMPILING = threading.Lock()


def address_of(column: Floats) -> int:
    if column.flags.writeable and column.size:  # three times as quick as the general way
        return ctypes.addressof(ctypes.c_char.from_buffer(column))  # type: ignore[arg-type]
    return column.ctypes.data


class NativeLoop:
    """See `loop_assembly`."""

    def __init__(
        self, outputs: Sequence[Formula], once: Sequence[Formula] | None, scalars: Sequence[str], columns: Sequence[str]
    ) -> None:
        self._outputs, self._scalars, self._sums = len(outputs), len(scalars), once is not None
        self._columns, self._addresses = len(columns), _POINTER * len(columns)
        text = loop_assembly(outputs, once, scalars, columns)
        with _COMPILING:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
                cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=1, jit=True
            )
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("loop")
        self._function = _SIGNATURE(self.address)

    def __call__(self, scalars: Floats, columns: Sequence[Floats], rows: int, first: bool) -> Floats:
        columns = [np.ascontiguousarray(column, np.float64) for column in columns]
        packed, sizes = scalars.tobytes(), [column.size for column in columns]
        if len(packed) != 8 * self._scalars or sizes != [rows] * self._columns:
            raise ValueError("the inputs do not match the loop")  # machine code checks nothing itself
        out = np.empty(self._outputs if self._sums else (self._outputs, rows))
        addresses = self._addresses(*map(address_of, columns))
        self._function(packed, addresses, rows, first, ctypes.byref(ctypes.c_char.from_buffer(out.data)))
        return out
