"""Algorithms in machine code. An `entry` is compiled once, and loaded without importing numba."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property, wraps
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from hepprof.formula.compile.intrinsics import (
    array_at,
    call_entry,
    call_fortran,
    call_loop,
    helper,
    helpers,
    stack_space,
    unpack,
)

__all__ = [
    "array_at",
    "call_entry",
    "call_fortran",
    "call_loop",
    "entry",
    "helper",
    "kernel",
    "stack_space",
    "unpack",
]

F = TypeVar("F", bound=Callable[..., Any])

# numba's own convention: the places for the result and for an exception, then the arguments.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2)  # releases the GIL
_Result = ctypes.c_double * 1
_MACHINERY = ("bitcode.py", "numba_backend.py", "packing.py")


class entry:
    """A function of two integers, usually addresses, that returns a float and neither allocates nor raises.

    Python calls it directly, and compiled code by its `address` with `call_entry`.
    """

    def __init__(self, function: Callable[[int, int], float]) -> None:
        self.function, self._engines = function, list[Any]()

    def __call__(self, tables: int, argument: int) -> float:
        result = _Result()
        self._callable(result, _Result(), tables, argument)
        return float(result[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return _imported, (self.function.__module__, self.function.__name__)

    @cached_property
    def address(self) -> int:
        from hepprof.formula.compile.cache import cached
        from hepprof.formula.compile.native import load

        engine, address = load(cached(fingerprint(self.function), self._compile), "entry")
        self._engines.append(engine)  # threads may each load one
        return address

    @cached_property
    def _callable(self) -> Any:
        return _SIGNATURE(self.address)

    def _compile(self) -> bytes:
        announce()
        from hepprof.formula.compile.bitcode import object_code

        return object_code(self.function)


def _imported(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


def kernel(function: F) -> F:
    """Compile a function of arrays on its first call from Python. Unlike an `entry` it needs numba loaded."""

    @cache
    def compiled() -> Any:
        from hepprof.formula.compile.numba_backend import dispatcher

        return dispatcher(function, fingerprint(function), announce)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return compiled()(*arguments)
        except SystemError as error:  # how numba passes on a Ctrl-C that lands in its own Python code
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    return cast(F, call)


@cache
def announce() -> None:
    from hepprof.formula.compile.cache import cache_directory

    print(f"hepprof: compiling a kernel; this takes some seconds, once (cache: {cache_directory()})", file=sys.stderr)


def fingerprint(function: Callable[..., Any]) -> str:
    """All that goes into a function's machine code: its own code, and every helper, constant and type that it names."""
    machinery = [Path(__file__).with_name(name).read_text("utf-8") for name in _MACHINERY]
    return "\n".join([sys.version, *machinery, *_described(function, set())])


def _described(thing: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(thing, FunctionType):
        yield thing.__qualname__
        if id(thing) not in seen and (not seen or thing in helpers):
            seen.add(id(thing))
            yield from _described((thing.__code__, thing.__defaults__), seen)
            names = list(_names(thing.__code__))
            named = [thing.__globals__[name] for name in names if name in thing.__globals__]
            own = [vars(m) for m in named if isinstance(m, ModuleType) and m.__name__.startswith("hepprof")]
            yield from _described((*named, *(space[name] for space in own for name in names if name in space)), seen)
    elif isinstance(thing, CodeType):
        yield f"{thing.co_code.hex()} {thing.co_names} {thing.co_varnames}"
        yield from _described(thing.co_consts, seen)
    elif isinstance(thing, tuple):
        yield f"{len(thing)} of {getattr(thing, '_fields', ())}"
        for item in thing:
            yield from _described(item, seen)
    elif isinstance(thing, np.ndarray):
        yield f"{thing.dtype} {thing.shape} {thing.tobytes().hex()}"
    elif isinstance(thing, type) and issubclass(thing, tuple):
        yield f"{thing.__module__} {thing.__name__} {thing.__annotations__} {getattr(thing, '_field_defaults', ())}"
    elif isinstance(thing, int | float | str | np.generic | np.dtype | frozenset | None):
        yield repr(thing)
    else:
        yield getattr(thing, "__name__", type(thing).__name__)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
