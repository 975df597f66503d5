"""A CSV file, or another text file of columns, as a table."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, takewhile

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.files import PathLike
from hepprof.io.events.tables import Chunk, Table
from hepprof.io.text import read_text

_LINES_AT_ONCE = 50_000
_MAX_TITLE_LINES = 20
_SEPARATORS = ",;\t"
_EXCEL_HINT = re.compile(r'"?sep=.?"?[,;\s]*', re.IGNORECASE)  # the header shows the separator anyway
_DECIMAL_COMMA = re.compile(r"\s*[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*")
_WORDS = {"": "nan", "true": "1", "false": "0"}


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
        places, blank, notation = [names.index(name) for name in wanted], list(wanted), _Notation(path, separator)
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            rows, numbers = [_fields(path, line, separator) for line in batch], [number for number, _ in batch]
            for row, number in zip(rows, numbers, strict=True):
                if len(row) != len(names) and (len(row) < len(names) - (not names[-1]) or any(row[len(names) :])):
                    raise InputError(f"{path}, line {number}: {len(row)} values, but the header has {len(names)}")
            cells = {name: [row[place] for row in rows] for name, place in zip(wanted, places, strict=True)}
            blank = [name for name in blank if not any(map(str.strip, cells[name]))]
            yield Chunk({name: notation.numbers(name, cells[name], numbers) for name in wanted}, numbers)
        notation.finish()
        if blank:
            raise InputError(f"{path}: column {blank[0]!r} is empty in every row")

    def in_another_case(name: str) -> str | None:
        alike = [header for header in names if header.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    return Table(str(path), "line", names, chunks, in_another_case)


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


class _Notation:
    """Turns cells into numbers. One file has decimal points or decimal commas, or 1.234 could mean either."""

    def __init__(self, path: PathLike, separator: str) -> None:
        self._path = path
        self._is_settled = separator == ";"  # what spreadsheets use where the comma is the decimal mark
        self._first: dict[str, str] = {}  # the first cell with each mark

    def numbers(self, name: str, cells: list[str], lines: Sequence[int]) -> Floats:
        def described(index: int) -> str:
            return f"line {lines[index]}: column {name!r} holds {cells[index][:40]!r}"

        if "." not in self._first:
            pointed = (index for index, cell in enumerate(cells) if "." in cell and "," not in cell)
            if (first := next(pointed, None)) is not None:
                self._first["."] = described(first)
        with suppress(ValueError):
            return np.array(cells, dtype=np.float64)
        plain = [_WORDS.get(cell.strip().lower(), cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]
        for index, cell in enumerate(plain):
            if _DECIMAL_COMMA.fullmatch(cell):
                self._first.setdefault(",", described(index))
                self._is_settled |= not _THOUSANDS.fullmatch(cell)
                plain[index] = cell.replace(".", "").replace(",", ".")
            elif not _is_number(cell):
                hint = "; write numbers without a separator of thousands" if "," in cell else ""
                raise InputError(f"{self._path}, {described(index)}, which is no number{hint}")
        return np.array(plain, dtype=np.float64)

    def finish(self) -> None:
        if len(self._first) > 1:
            raise InputError(f"{self._path}, {self._first[',']}, but {self._first['.']}; use one decimal mark")
        if "," in self._first and not self._is_settled:
            raise InputError(
                f"{self._path}, {self._first[',']}, whose comma could mark decimals or thousands; use a decimal point"
            )
