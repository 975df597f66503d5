"""Columns of events from files and tables, with a selection that our own parser reads."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FormulaError, InputError, unknown_name
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, symbols, walk
from hepprof.formula.parser import parse
from hepprof.io.events.tables import Table, csv_table, memory_table, root_table
from hepprof.io.root.files import RootFiles
from hepprof.model.checks import tuple_of

_ELEMENT = re.compile(r"(.+)\[([0-9]{1,9})\]")
_CONDITIONS = {"and": 2, "or": 2, "not": 1, "where": 1}  # how many of the operands are taken as true or false
_VERDICTS = ("and", "or", "not", "less", "less_equal", "equal", "not_equal")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


def read_events(
    source: Any, columns: Sequence[str] | Mapping[str, str], *, tree: str | None = None, selection: str | None = None
) -> dict[str, Floats]:
    """Float64 columns by name, for the events that pass the `selection`, as a channel takes them.

    `source` is a ROOT file with a TTree or RNTuple, a CSV file, a list of files, a dict or a data frame.
    `columns` lists names, or maps new names to formulas such as `"B_M / 1000"`. `pt[0]` is an element of a list;
    where an event has none it is NaN, which fails every comparison but `!=`, and is an error in the result.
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
    texts = [*named.values(), selection or "1"]
    formulas = [column_formula(table, text) for text in texts]
    inputs = list(dict.fromkeys(symbol.name for symbol in symbols(formulas)))
    program = Program(formulas, inputs)
    sources = [column_source(name, table.names) for name in inputs]
    for columns, numbers in table.chunks(list(dict.fromkeys(name for name, _ in sources)) or table.names[:1]):
        values = [flat_column(columns[name], index, f"{table.place}: column {name!r}") for name, index in sources]
        *results, verdict = (np.broadcast_to(result, len(numbers)) for result in program(values))
        passed = verdict != 0
        for text, result in zip(texts, [*results, verdict], strict=True):
            for row in np.flatnonzero(passed & ~np.isfinite(result))[:1]:
                raise InputError(
                    f"{table.place}, {table.unit} {numbers[row]}: {text!r} is missing or not finite "
                    f"({result[row]}); fix the value, or leave the event out with a selection"
                )
        yield [result[passed] for result in results]


def column_formula(table: Table, text: str) -> Formula:
    def lookup(name: str) -> Formula:
        if column_source(name, table.names)[0] in table.names:
            return Symbol(name)
        if name == "pi":
            return Constant(np.pi)
        raise FormulaError(unknown_name("column", name, table.names))

    try:
        return Symbol(text) if text in table.names else _missing_is_false(parse(text, lookup))
    except FormulaError as error:
        raise InputError(f"{table.place}: {error}") from None


def _missing_is_false(formula: Formula) -> Formula:
    """NaN is not 0, so `tagged[1] && x` would otherwise keep the events that have no second element."""
    rebuilt: dict[int, Formula] = {}
    for node in walk([formula]):
        if isinstance(node, Call):
            operands = [rebuilt[id(operand)] for operand in node.operands]
            for place in range(_CONDITIONS.get(node.operation, 0)):
                if getattr(operands[place], "operation", None) not in _VERDICTS:
                    operands[place] = abs(operands[place]) > 0
        rebuilt[id(node)] = Call(node.operation, tuple(operands)) if isinstance(node, Call) else node
    return rebuilt[id(formula)]


def column_source(name: str, known: Sequence[str]) -> tuple[str, int | None]:
    """The column that a name refers to, and the element of it."""
    element = None if name in known else _ELEMENT.fullmatch(name)
    return (element[1], int(element[2])) if element else (name, None)


def flat_column(column: Any, index: int | None, what: str) -> Floats:
    if index is not None:
        import awkward  # type: ignore[import-untyped,unused-ignore]

        try:
            lists = awkward.Array(column) if isinstance(column, awkward.Array) else awkward.from_iter(column)
            column = awkward.to_numpy(awkward.pad_none(lists, index + 1, axis=1)[:, index])
        except (ValueError, TypeError, IndexError):
            raise InputError(f"{what} does not hold a list for each event, so it has no element {index}") from None
    try:
        array: Any = np.ma.asarray(column if isinstance(column, np.ndarray) else np.asarray(column))
        array = array.astype(np.float64) if array.dtype.kind == "O" else array
    except (ValueError, TypeError):
        array = np.ma.asarray("")
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{what} does not hold one number for each event; for a list, choose an element with [0]")
    if array.dtype.kind in "iu" and (abs(array) > 2**53).any():
        raise InputError(f"{what} holds whole numbers above 2^53, which formulas cannot tell apart")
    return np.asarray(array.astype(np.float64, copy=False).filled(np.nan))
