"""Fits keep BLAS to one thread, since on small matrices threads only wait for each other. Large ones get them back."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")

# From this many parameters on, the products and factors of a dense curvature gain from threads.
WORTH_THREADS = 500
_users_threads: ContextVar[Sequence[tuple[Any, int]]] = ContextVar("hepprof_blas_threads", default=())


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be loaded to be found)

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
            restore_threads()
            _users_threads.reset(token)

    return wrapper


def restore_threads() -> None:
    """Go back to the user's setting for the rest of the innermost `single_threaded` call."""
    for library, count in _users_threads.get():
        library.set_num_threads(count)
