"""A result's numbers as HEPData's independent and dependent variables."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.result import Result

Variable = dict[str, Any]
Errors = Mapping[str, Iterable[Any]]  # by label: for each row a size, or the signed shifts down and up


class DataTable(NamedTuple):
    """`part` tells several tables of one result apart, and `view` names the result's figure that goes with it."""

    description: str
    independent: list[Variable]
    dependent: list[Variable]
    part: str = ""
    view: str | None = None


def variable(name: str, values: Iterable[Any], errors: Errors | None = None, /, **qualifiers: str) -> Variable:
    """A column. HEPData has no NaN or infinity, so a missing value is a dash and an open end is text."""
    rows: list[dict[str, Any]] = [{"value": _plain(value)} for value in values]
    for label, sizes in (errors or {}).items():
        for row, size in zip(rows, sizes, strict=True):
            if np.isfinite(size).all() and np.any(size) and not isinstance(row["value"], str):
                sides = dict(zip(("minus", "plus"), map(_plain, size), strict=True)) if np.ndim(size) else None
                error = {"symerror": _plain(size)} if sides is None else {"asymerror": sides}
                row.setdefault("errors", []).append({"label": label, **error})
    listed = [{"name": key, "value": value} for key, value in qualifiers.items()]
    return {"header": {"name": name}, **({"qualifiers": listed} if listed else {}), "values": rows}


def _plain(value: Any) -> float | str:
    if isinstance(value, str):
        return value
    return (
        float(f"{value:.8g}") if math.isfinite(value) else "-" if math.isnan(value) else f"{'-' * (value < 0)}infinity"
    )


def binned(name: str, pairs: Iterable[Sequence[float]], unit: str | None = None) -> Variable:
    header = {"name": name} | ({"units": unit} if unit else {})
    return {"header": header, "values": [{"low": float(low), "high": float(high)} for low, high in pairs]}


def matrix(name: str, names: Sequence[str], values: Floats, view: str | None = None) -> DataTable:
    """A covariance or correlation matrix, with a row for each pair."""
    rows, columns = zip(*itertools.product(names, names), strict=True)
    axes = [variable("First parameter", rows), variable("Second parameter", columns)]
    return DataTable(f"The {name} matrix.", axes, [variable(name.title(), values.ravel())], name, view)


@singledispatch
def data_tables(result: Result) -> Iterator[DataTable]:
    """The tables of a result. Add a kind with `@data_tables.register`; the others give their printed table."""
    table = result.table()
    first, *rest = (variable(name or "Quantity", cells) for name, *cells in zip(table.header, *table.rows, strict=True))
    yield DataTable(" ".join([f"{table.title}.", *table.notes]), [first], rest)


def pieces_table(name: str, pieces: Sequence[tuple[float, float]], description: str, part: str) -> Iterator[DataTable]:
    ends = [
        variable(f"{side} end of {name}", [piece[i] for piece in pieces]) for i, side in enumerate(("Lower", "Upper"))
    ]
    if pieces:
        yield DataTable(description, [variable("Piece", range(1, len(pieces) + 1))], ends, part)
