"""Tables of events behind one interface: trees in ROOT files, CSV files, and tables in memory."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.files import PathLike
from hepprof.io.root_files import RootFiles, reading
from hepprof.io.text import read_text
from hepprof.model.events import column_names
from hepprof.tables import listing

_ROWS_AT_ONCE = 500_000
_LINES_AT_ONCE = 50_000
_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_WORDS = {"": "nan", "true": "1", "false": "0"}


class Chunk(NamedTuple):
    """Some rows of the wanted columns, and each row's number as the user would look it up."""

    columns: dict[str, Any]
    numbers: Sequence[int]


class Table(NamedTuple):
    """`place` names it in messages, and `unit` is what its rows are called."""

    place: str
    unit: str
    names: list[str]
    chunks: Callable[[Sequence[str]], Iterator[Chunk]]


def memory_table(data: Any) -> Table:
    if (names := column_names(data)) is None:
        raise InputError(f"events come from a file, a dict or a data frame, not from a {type(data).__name__}")

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        columns = {name: data[name] for name in wanted}
        sizes = {len(column) if hasattr(column, "__len__") else -1 for column in columns.values()}
        if len(sizes) > 1 or -1 in sizes:
            raise InputError(f"the table: {listing(wanted)} are not columns of one length")
        yield Chunk(columns, range(sizes.pop()))

    return Table("the table", "row", list(map(str, names)), chunks)


def root_table(files: RootFiles, path: PathLike, key: str | None) -> Table:
    with reading(path):
        if key is None:
            trees = [name for name, kind in files.file(path).classnames(cycle=False).items() if kind in _TREES]
            if len(trees) != 1:
                raise InputError(f"{path}: " + (f"choose one of {listing(trees)} with tree=" if trees else "no tree"))
            key = trees[0]
        tree = files.get(path, key)
        if not hasattr(tree, "num_entries") or not hasattr(tree, "keys"):
            raise InputError(f"{path}: {key!r} is a {getattr(tree, 'classname', 'directory')}, not a TTree or RNTuple")
        names, entries = list(dict.fromkeys([*tree.keys(), *tree.keys(full_paths=False)])), tree.num_entries

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        for start in range(0, entries, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, entries)
            with reading(path):
                # Column by column: uproot would run the names in `arrays` as Python, or ignore them.
                columns = {name: tree[name].array(entry_start=start, entry_stop=stop) for name in wanted}
            yield Chunk(columns, range(start, stop))

    return Table(f"{path}, tree {key!r}", "entry", names, chunks)


def csv_table(path: PathLike) -> Table:
    """A header, then rows, separated by commas, semicolons, tabs or spaces. `# ` starts a comment line."""
    lines = _lines(path)
    first = next(lines, None)
    if first is None:
        raise InputError(f"{path}: the file is empty")
    second = next(lines, None)
    separator = max(",;\t", key=first[1].count)
    if separator not in first[1]:
        separator = " " if second and len(second[1].split()) > 1 else ","
    names = [name.strip() for name in _fields(path, first, separator)]
    if all(_is_number(name) for name in names):
        raise InputError(f"{path}, line {first[0]}: the first row must name the columns, but it holds numbers")

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        for name in wanted:
            if names.count(name) > 1:
                raise InputError(f"{path}, line {first[0]}: column {name!r} appears {names.count(name)} times")
        places, batch = [names.index(name) for name in wanted], [second] if second else []
        while batch := [*batch, *islice(lines, _LINES_AT_ONCE)]:
            rows, numbers = [_fields(path, line, separator) for line in batch], [number for number, _ in batch]
            for row, number in zip(rows, numbers, strict=True):
                if len(row) != len(names) and (len(row) < len(names) - (not names[-1]) or any(row[len(names) :])):
                    raise InputError(f"{path}, line {number}: {len(row)} values, but the header has {len(names)}")
            cells = ([row[place] for row in rows] for place in places)
            yield Chunk({n: _numbers(path, n, c, numbers) for n, c in zip(wanted, cells, strict=True)}, numbers)
            batch = []

    return Table(str(path), "line", names, chunks)


def _lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold something. A comment straight above the numbers is a header, as NumPy writes it."""
    comment, started = None, False
    for number, line in enumerate(io.StringIO(read_text(path)), 1):
        # Among the data, "#N/A" is a spreadsheet's cell and no comment.
        if line.lstrip().startswith(("# ", "#\n") if started else "#"):
            comment = number, line.lstrip("# \t").rstrip("\n")
        elif line.strip(',;" \t\n'):
            if comment and not started and _is_number(line.replace(",", " ").replace(";", " ").split()[0]):
                yield comment
            started = True
            yield number, line.rstrip("\n")


def _fields(path: PathLike, line: tuple[int, str], separator: str) -> list[str]:
    text = line[1].strip() if separator == " " else line[1]
    if '"' not in text:
        return text.split(None if separator == " " else separator)
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"{path}, line {line[0]}: a quote is misplaced or not closed on this line ({error})") from None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _numbers(path: PathLike, name: str, cells: list[str], numbers: Sequence[int]) -> Floats:
    try:
        return np.array(cells, dtype=np.float64)
    except ValueError:
        cells = [_WORDS.get(cell.strip().lower(), cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]
    for cell, number in zip(cells, numbers, strict=True):
        if not _is_number(cell):
            hint = "; write numbers with a decimal point and no other separator" if "," in cell else ""
            raise InputError(f"{path}, line {number}: column {name!r} holds {cell[:40]!r}, which is no number{hint}")
    return np.array(cells, dtype=np.float64)
