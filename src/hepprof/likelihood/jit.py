"""The names of `formula.compile.jit` and `formula.compile.packing`."""

from hepprof.formula.compile.jit import array_at, call_entry, entry, helper, kernel, unpack
from hepprof.formula.compile.packing import Matrix, pack

__all__ = ["Matrix", "array_at", "call_entry", "entry", "helper", "kernel", "pack", "unpack"]
