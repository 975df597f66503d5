"""Fits keep BLAS to one thread: on matrices of this size more threads only wait for each other."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")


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
        try:
            return function(*args, **kwargs)
        finally:
            for library, count in threaded:
                library.set_num_threads(count)

    return wrapper
