"""Columns of events, from the tables and arrays that users have."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, unknown_name
from hepprof.model.observables import Category


def checked_columns(data: Any, weights: Any, names: Collection[str], owner: str) -> tuple[dict[str, Floats], Any]:
    """The named columns and the weights, which may be given by name too. They are not copied."""
    if len(names) == 1 and column_names(data) is None:
        data = {next(iter(names)): data}
    columns = {name: numeric_column(named_column(data, name, owner), f"column {name!r} of {owner}") for name in names}
    if weights is not None:
        given = named_column(data, weights, owner) if isinstance(weights, str) else weights
        weights = numeric_column(given, f"the weights of {owner}")
    lengths = {repr(name): len(column) for name, column in columns.items()}
    lengths |= {} if weights is None else {"the weights": len(weights)}
    if len(set(lengths.values())) > 1:
        raise ModelError(
            f"{owner} has columns of different lengths: {', '.join(f'{name} {size}' for name, size in lengths.items())}"
        )
    return columns, weights


def check_values(columns: Mapping[str, Floats], category: Category, owner: str) -> None:
    column = columns[category.name]
    if len(others := column[~np.isin(column, category.values)]):
        raise ModelError(
            f"column {category.name!r} of {owner} holds {others[0]:.17g}, which is not among the category's values "
            f"{list(category.values)}; list it there, or remove such events"
        )


def column_names(data: Any) -> list[str] | None:
    """The names in a dict, a structured or awkward array, a data frame or an Arrow table; None for plain numbers."""
    if isinstance(data, (dict, Mapping)):
        return list(data)
    for names in (
        getattr(getattr(data, "dtype", None), "names", None),
        *(getattr(data, attribute, None) for attribute in ("column_names", "columns", "fields")),
    ):
        if names is not None and len(names):
            return list(names)
    return None


def numeric_column(values: Any, what: str) -> Any:
    """A flat array of finite numbers, not copied."""
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise ModelError(f"{what} has masked entries; fill or remove them first")
    try:
        column = np.asarray(values)
        column = column.astype(np.float64) if column.dtype.kind == "O" else column
    except (TypeError, ValueError):
        column = np.array("")
    if column.ndim != 1 or column.dtype.kind not in "biuf":
        raise ModelError(f"{what} must hold one number for each event")
    if not np.isfinite(column).all():
        row = int(np.isfinite(column).argmin())
        raise ModelError(f"{what} holds {column[row]} in row {row}; remove such events or fix their values")
    return column.astype(np.float64, copy=False)


def named_column(data: Any, name: str, owner: str) -> Any:
    if (names := column_names(data)) is None:
        raise ModelError(f"the data of {owner} must be a dict or data frame with a column {name!r}")
    if name not in names:
        raise ModelError(f"the data of {owner}: {unknown_name('column', name, map(str, names))}")
    return data[name]
