"""The figures that each kind of result has."""

import math
from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from typing import TypeVar

from hepprof.errors import ModelError
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.style import Style

T = TypeVar("T")
Views = dict[str, Callable[[], Canvas]]
MAIN = ""  # the name of a view whose files need no more than the stem
ROWS_PER_PAGE = 40


@singledispatch
def views(result: object, style: Style) -> Views:
    """A function that draws each figure, by name, the main one first. Add a kind with `@views.register`."""
    raise ModelError(f"there is no plot for a {type(result).__name__}; pass the result of hp.fit, hp.scan, ...")


def pages(name: str, items: Sequence[T], draw: Callable[[Sequence[T]], Canvas], most: int = ROWS_PER_PAGE) -> Views:
    """The items on pages of equal length: `name`, `name_2`, ..."""
    size = math.ceil(len(items) / math.ceil(len(items) / most)) if items else 1
    return {
        f"{name}_{page}".lstrip("_") if page > 1 else name: partial(draw, items[start : start + size])
        for page, start in enumerate(range(0, len(items), size), start=1)
    }
