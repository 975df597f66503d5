"""What compiled code can call: helpers, and a few operations that `numba_backend` writes in LLVM."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
helpers: list[Callable[..., Any]] = []


def helper(function: F) -> F:
    """Let compiled functions call this one."""
    helpers.append(function)
    return function


def unpack(address: int, kind: type[T]) -> T:
    """In compiled code: the named tuple that `pack` or `call_entry` has put at this address, to read by name."""
    raise NotImplementedError


def array_at(address: int, shape: tuple[int, ...], dtype: Any) -> Any:
    """In compiled code: the array at this address, such as a matrix within scratch space."""
    raise NotImplementedError


def stack_space(count: int) -> int:
    """In compiled code, outside loops: the address of so many words, which last until the function returns."""
    raise NotImplementedError


def call_entry(address: int, tables: int, argument: Any) -> float:
    """In compiled code: call an `entry` with an integer, or with the address of a named tuple."""
    raise NotImplementedError


def call_loop(address: int, scalars: int, columns: int, rows: int, first: int, out: int) -> None:
    """In compiled code: call a formula's loop; see `loop_assembly`. All but `rows` and `first` are addresses."""
    raise NotImplementedError


def call_fortran(address: int, arguments: tuple[Any, ...]) -> None:
    """In compiled code: call a BLAS routine. Numbers are passed by reference, integers and letters as 32 bits."""
    raise NotImplementedError
