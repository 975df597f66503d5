"""A chunk's columns as flat arrays, and the elements of them that one evaluation of a formula reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from hepprof.arrays import Indices, Mask
from hepprof.errors import InputError
from hepprof.io.events.tables import Chunk, Table


class Column(NamedTuple):
    """The numbers, and for each level of nested lists where each list starts and how long it is."""

    values: Any
    levels: Sequence[tuple[Indices, Indices]] = ()


class Events(dict[str, Column]):
    """The columns of one chunk by name. `reduced` keeps the sums over lists that have been taken."""

    def __init__(self, table: Table, chunk: Chunk) -> None:
        self.table, self.numbers, self._stored = table, chunk.numbers, chunk.columns
        self.reduced: dict[object, Any] = {}

    def __missing__(self, name: str) -> Column:
        try:
            self[name] = _column(self._stored[name])
        except (ValueError, TypeError):
            raise InputError(f"{self.table.place}: column {name!r} holds neither numbers nor lists of them") from None
        return self[name]

    def place(self, row: int) -> str:
        return f"{self.table.place}, {self.table.unit} {self.numbers[row]}"


def _column(stored: Any) -> Column:
    flat = getattr(getattr(stored, "layout", None), "data", None)  # of an awkward array without lists
    if isinstance(flat, np.ndarray) and flat.ndim == 1:
        return Column(_numbers(flat))
    if not hasattr(stored, "layout") and not any(hasattr(first, "__len__") for first in _first(stored)):
        return Column(_numbers(stored))
    import awkward

    lists, levels = stored if hasattr(stored, "layout") else awkward.from_iter(stored), []
    while lists.ndim > 1:
        # Each array gets one more element, which stands in for those that an event lacks.
        lengths = np.append(awkward.to_numpy(awkward.fill_none(awkward.num(lists), 0)), 0)
        levels.append((np.cumsum(lengths) - lengths, lengths))
        lists = awkward.flatten(lists)
    values = _numbers(awkward.to_numpy(lists))
    return Column(np.append(values, np.zeros(1, values.dtype)) if levels else values, levels)


def _first(stored: Any) -> list[Any]:
    return [first for first, _ in zip(stored, range(1), strict=False)]


def _numbers(stored: Any) -> Any:
    array = np.asanyarray(stored)
    if array.dtype.kind == "O" or np.ma.is_masked(array):
        array = np.ma.filled(array.astype(np.float64), np.nan)
    if array.dtype.kind not in "biuf":
        raise TypeError
    return np.asarray(array)


class OpenList(Exception):
    """A formula read a list that no index and no loop picks from. `lengths` are those of that list."""

    def __init__(self, name: str, lengths: Indices) -> None:
        self.name, self.lengths = name, lengths


@dataclass
class Scope:
    """One evaluation of a formula: for which `rows`, at which place in each `loop` over lists, and by whose rules.

    It notes the instances for which an element was `missing`, and what it met that ROOT takes another way.
    """

    events: Events
    rows: slice | Indices
    size: int
    as_root: bool = False
    loop: tuple[Indices, ...] = ()
    has_alternative: bool = False  # within Alt$
    missing: Mask | None = None
    contested: set[str] = field(default_factory=set)

    def anew(self, as_root: bool, has_alternative: bool = False) -> Self:
        return type(self)(self.events, self.rows, self.size, as_root, self.loop, has_alternative)

    def row_numbers(self) -> Indices:
        return np.arange(self.rows.start, self.rows.start + self.size) if isinstance(self.rows, slice) else self.rows

    def read(self, name: str, indices: Sequence[Any], written: Sequence[bool]) -> Any:
        """A column's elements. An index of None takes the next loop; `written` marks those that are plain numbers."""
        values, levels = self.events[name]
        if len(indices) > len(levels):
            held = "does not hold a list for each event" if not levels else f"takes only {len(levels)} indices"
            raise InputError(f"{self.events.table.place}: column {name!r} {held}")
        if not levels:
            return values[self.rows]
        position, found, loops = self.rows, np.ones(self.size, bool), iter(self.loop)
        for level, (starts, lengths) in enumerate(levels):
            index = indices[level] if level < len(indices) else None
            is_computed, length = index is not None and not written[level], lengths[position] * found
            if index is None and (index := next(loops, None)) is None:
                raise OpenList(name, length)
            inside = (index > -1) & (index < length)
            if self.has_alternative or not is_computed:  # beyond a computed index ROOT keeps the event, and reads NaN
                self.miss(found & ~inside)
            found &= inside
            position = np.where(found, starts[position] + np.where(found, index, 0).astype(np.intp), -1)
        return values[position] if found.all() else np.where(found, values[position], np.nan)

    def miss(self, lacking: Mask) -> None:
        if lacking.any():
            self.missing = lacking if self.missing is None else self.missing | lacking
