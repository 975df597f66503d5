"""Loops as machine code for this processor. LLVM is loaded only when this module is."""

import ctypes
import hashlib
import marshal
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.assembly import loop_assembly
from hepprof.formula.compile.cache import cached
from hepprof.formula.compile.packing import address_of
from hepprof.formula.nodes import Formula, Symbol
from hepprof.formula.structure import record

_POINTER, _WHOLE = ctypes.c_void_p, ctypes.c_int64
_SIGNATURE = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _WHOLE, _WHOLE, _POINTER)  # the call releases the GIL
COMPILING = threading.Lock()


@cache
def target_machines() -> Callable[..., Any]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    features = llvm.get_host_cpu_features().flatten()
    return partial(target.create_target_machine, cpu=llvm.get_host_cpu_name(), features=features, opt=1, jit=True)


def load(code: bytes, name: str) -> tuple[Any, int]:
    """The engine that holds an object file's code, and the address of one of its functions."""
    with COMPILING:
        # The engine only links, and a machine for the plainest processor is far quicker to make.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machines()(cpu="", features="", opt=0))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine, engine.get_function_address(name)


@cache
def _machine(is_optimising: bool) -> Any:
    return target_machines()(opt=int(is_optimising))


def _compile(text: str) -> bytes:
    """Code without a loop is not worth the optimiser, which takes four fifths of the time."""
    with COMPILING:
        machine, module = _machine("\nbody:" in text), llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        return bytes(machine.emit_object(module))


def _code(text: str) -> bytes:
    return cached(text, partial(_compile, text))


@cache
def _writer_digest() -> str:
    """Of the code that turns formulas into assembly."""
    folder = Path(__file__).parent
    paths = sorted([*folder.glob("*.py"), *folder.parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


class NativeLoop:
    """See `loop_assembly`."""

    def __init__(
        self, outputs: Sequence[Formula], once: Sequence[Formula] | None, scalars: Sequence[str], columns: Sequence[str]
    ) -> None:
        self._outputs, self._scalars, self._sums = len(outputs), len(scalars), once is not None
        self._columns, self._addresses = len(columns), _POINTER * len(columns)
        # Writing the assembly takes longer than loading its code, so the cache is asked for what that follows from.
        tape, inputs, _ = record([*outputs, *(once or ())])
        places = {name: (kind, i) for kind, names in enumerate((scalars, columns)) for i, name in enumerate(names)}
        bound = [places[node.name] if isinstance(node, Symbol) else None for node in inputs]
        key = marshal.dumps((tape.steps, tape.outputs, bound, len(outputs), self._sums), 2)
        source = _writer_digest() + hashlib.sha256(key).hexdigest()
        code = cached(source, lambda: _code(loop_assembly(outputs, once, scalars, columns)))
        self._engine, self.address = load(code, "loop")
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
