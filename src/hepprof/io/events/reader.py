"""Columns of events from files and tables, with a selection."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.io.events.columns import Events
from hepprof.io.events.expressions import TREE_WEIGHT, Binder
from hepprof.io.events.selection import selected, values_of
from hepprof.io.events.tables import Table, memory_table
from hepprof.io.events.text_tables import csv_table
from hepprof.io.events.trees import root_table
from hepprof.io.root.files import RootFiles
from hepprof.model.checks import tuple_of

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


def read_events(
    source: Any, columns: Sequence[str] | Mapping[str, str], *, tree: str | None = None, selection: str | None = None
) -> dict[str, Floats]:
    """Read columns of events, in the form that an unbinned channel takes.

    Args:
        source: A ROOT file with a TTree or RNTuple, a CSV file, a list of such files, a dict or a data frame.
        columns: The names of columns, or a dict from new names to formulas such as `"B_M / 1000"` or `"Sum$(pt)"`.
        tree: The TTree or RNTuple, if a ROOT file has several.
        selection: A formula that is true for the events to keep. On a tree it means what it does to `TTree::Draw`.

    Returns:
        A float64 array for each column, by name.

    Examples:
        >>> hp.read_events({"mass": [5279, 5301], "pt": [4.1, 0.9]}, {"m": "mass / 1000"}, selection="pt > 1")
        {'m': array([5.279])}
    """
    named = dict(columns) if isinstance(columns, Mapping) else {c: c for c in tuple_of(columns, str, "the columns")}
    if not named:
        raise InputError("name at least one column to read")
    parts: dict[str, list[Floats]] = {name: [np.empty(0)] for name in named}
    with RootFiles() as files:
        for table in _tables(source, tree, files):
            for chunk in _selected(table, named, selection):
                for name, values in zip(named, chunk, strict=True):
                    parts[name].append(values)
    return {name: np.concatenate(parts.pop(name)) for name in named}


def _tables(source: Any, tree: str | None, files: RootFiles) -> Iterator[Table]:
    if not isinstance(source, str | os.PathLike | list | tuple):
        yield memory_table(source)
        return
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("a list of sources must hold the paths of one or more files")
    seen: set[str] = set()
    for path in paths:
        if os.path.realpath(path) in seen:
            raise InputError(f"{path}: listed twice, so its events would count twice")
        seen.add(os.path.realpath(path))
        is_text = Path(str(path).lower().removesuffix(".gz")).suffix in _TEXT_SUFFIXES
        yield csv_table(path) if is_text else root_table(files, path, tree)


def _selected(table: Table, named: Mapping[str, str], selection: str | None) -> Iterator[list[Floats]]:
    if table.tree and not table.tree.entries and not table.names:
        return
    bind = Binder(table)
    expressions, selections = [bind(text) for text in named.values()], [bind(selection)] if selection else []
    if table.tree and table.tree.weight != 1 and not bind.reads_tree_weight:
        raise InputError(
            f"{table.place}: the tree has the weight {table.tree.weight:g} (TTree::SetWeight); "
            f"read it with a weight such as '{TREE_WEIGHT}' or '{TREE_WEIGHT} * w'"
        )
    for chunk in table.chunks(list(bind.columns)):
        events = Events(table, chunk)
        rows, weights = selected(selections, events, slice(0, len(chunk.numbers)))
        if weights is not None:
            raise InputError(
                f"{table.place}: the selection {selection!r} also weights the events; "
                "give the cut alone as the selection, and read the weight as a column"
            )
        yield [values_of(expression, events, rows) for expression in expressions]
