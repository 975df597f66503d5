"""Fits keep BLAS to one thread, since on small matrices threads only wait for each other. Large ones get them back."""

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from hepprof.cores import slot_cores

P = ParamSpec("P")
T = TypeVar("T")

# From this many parameters on, the products and factors of a dense curvature gain from threads.
WORTH_THREADS = 500
_users_threads: ContextVar[Sequence[tuple[Any, int]]] = ContextVar("hepprof_blas_threads", default=())
_postponed_threads: ContextVar[int] = ContextVar("hepprof_postponed_threads", default=0)


def postpone_threads() -> None:
    """Before NumPy loads: start no threads until a large model needs them, unless the user has set their number."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        _postponed_threads.set(slot_cores())


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def single_threaded(function: Callable[P, T]) -> Callable[P, T]:
    """Run the function with one BLAS thread, and restore the user's setting afterwards."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        threaded = [(library, count) for library in _libraries() if (count := library.get_num_threads()) != 1]
        for library, _ in threaded:
            library.set_num_threads(1)
        token = _users_threads.set(threaded)
        try:
            return function(*args, **kwargs)
        finally:
            _restore()
            _users_threads.reset(token)

    return wrapper


def restore_threads() -> None:
    """Go back to the user's setting for the rest of the innermost `single_threaded` call."""
    for library in _libraries() if _postponed_threads.get() else ():
        library.set_num_threads(_postponed_threads.get())
    _restore()


def _restore() -> None:
    for library, count in _users_threads.get():
        library.set_num_threads(count)
