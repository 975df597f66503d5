"""Tables of events behind one interface: trees in ROOT files, CSV files, and tables in memory."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.files import PathLike
from hepprof.io.root.files import RootFiles, reading
from hepprof.io.text import read_text
from hepprof.model.parametric.events import column_names
from hepprof.tables import listing

_ROWS_AT_ONCE = 500_000
_LINES_AT_ONCE = 50_000
_MAX_TITLE_LINES = 20
_SEPARATORS = ",;\t"
_EXCEL_HINT = re.compile(r'"?sep=.?"?[,;\s]*', re.IGNORECASE)  # the header shows the separator anyway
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
    if not (head := list(islice(lines, _MAX_TITLE_LINES + 2))):
        raise InputError(f"{path}: the file is empty")
    first, *rest = head[_title_lines([text for _, text in head]) :]
    separator = max(_SEPARATORS, key=first[1].count)
    if separator not in first[1]:
        separator = " " if rest and len(rest[0][1].split()) > 1 else ","
    names = [name.strip() for name in _fields(path, first, separator)]
    if all(_is_number(name) for name in names):
        raise InputError(f"{path}, line {first[0]}: the first row must name the columns, but it holds numbers")
    if not rest:
        raise InputError(f"{path}: no events follow the header on line {first[0]}; is the file cut short?")
    lines = chain(rest, lines)

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        for name in wanted:
            if names.count(name) > 1:
                raise InputError(f"{path}, line {first[0]}: column {name!r} appears {names.count(name)} times")
        places, blank = [names.index(name) for name in wanted], list(wanted)
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            rows, numbers = [_fields(path, line, separator) for line in batch], [number for number, _ in batch]
            for row, number in zip(rows, numbers, strict=True):
                if len(row) != len(names) and (len(row) < len(names) - (not names[-1]) or any(row[len(names) :])):
                    raise InputError(f"{path}, line {number}: {len(row)} values, but the header has {len(names)}")
            cells = {name: [row[place] for row in rows] for name, place in zip(wanted, places, strict=True)}
            blank = [name for name in blank if not any(map(str.strip, cells[name]))]
            yield Chunk({name: _numbers(path, name, cells[name], numbers) for name in wanted}, numbers)
        if blank:
            raise InputError(f"{path}: column {blank[0]!r} is empty in every row")

    return Table(str(path), "line", names, chunks)


def _title_lines(texts: list[str]) -> int:
    """How many lines precede the header, which is the fullest row above the first that holds a number."""
    rows = ([cell for part in re.split(f"[{_SEPARATORS}]", text) if (cell := part.strip('" '))] for text in texts)
    widths = [len(row) for row in takewhile(lambda row: not any(map(_is_number, row)), rows)]
    return widths.index(max(widths)) if widths else 0


def _lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold something. A comment straight above the numbers is a header, as NumPy writes it."""
    comment, started = None, False
    for number, line in enumerate(io.StringIO(read_text(path)), 1):
        if not started and _EXCEL_HINT.fullmatch(line):
            continue
        # Among the data, "#N/A" is a spreadsheet's cell and no comment.
        if line.lstrip().startswith(("# ", "#\n") if started else "#"):
            comment = number, line.lstrip("# \t").rstrip("\n")
        elif line.strip(',;" \t\n'):
            if comment and not started and any(map(_is_number, re.sub("[,;]", " ", line).split()[:1])):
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
