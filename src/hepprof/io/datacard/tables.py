"""Histograms in a CSV table, as Combine reads them through pandas."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from hepprof.errors import InputError, unknown_name
from hepprof.io.inputs import noted
from hepprof.io.lines import NUMBER, Line
from hepprof.io.text import read_text
from hepprof.model.histograms import Histogram, float_array

_Labels = tuple[str | float, ...]
_Rows = list[tuple[Line, list[str]]]
_DEFAULT_COLUMNS, _NOMINAL = "sum_w:sum_ww", "nominal"


class ShapeTable:
    """Each row is a bin. Its first columns label the histogram, and the last two hold a content and its variance.

    A histogram's name is `LABEL:LABEL:...[,CONTENT:VARIANCE]`. With fewer than three labels, `nominal` is added.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._rows = path, _Rows()
        reader = csv.reader(read_text(noted(path)).split("\n"))
        try:
            rows = [(Line(path, reader.line_num), [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            Line(path, reader.line_num).fail(f"not a CSV table: {error}")
        rows = [(line, row) for line, row in rows if any(row)]
        if not rows or len(rows[0][1]) < 3:
            raise InputError(f"{path}: expected labels, contents and variances in columns that commas separate")
        (_, self._header), *self._rows = rows
        for line, row in self._rows:
            if len(row) != len(self._header):
                line.fail(f"the row has {len(row)} cells, but the header has {len(self._header)}")
        self._by_labels: dict[int, dict[_Labels, _Rows]] = {}

    def __contains__(self, name: str) -> bool:
        return bool(self._bins(name))

    def histogram(self, name: str) -> Histogram:
        if not (rows := self._bins(name)):
            labels = name.partition(",")[0]
            known = {":".join(row[: labels.count(":") + 1]) for _, row in self._rows}
            raise InputError(f"{self._path}: {unknown_name('histogram', labels, sorted(known))}")
        columns = (name.partition(",")[2] or _DEFAULT_COLUMNS).split(":")
        if len(columns) != 2:
            raise InputError(f"{name!r} must end in two columns, as in ',{_DEFAULT_COLUMNS}'")
        for column in columns:
            if column not in self._header:
                raise InputError(f"{self._path}: {unknown_name('column', column, self._header)}")
        places = {column: self._header.index(column) for column in columns}
        values, variances = np.array([[line.number(row[places[c]], repr(c)) for line, row in rows] for c in columns])
        if (variances < 0).any():
            rows[int(variances.argmin())][0].fail(f"{columns[1]!r} cannot be negative")
        return Histogram(float_array(values, name), float_array(variances, name))

    def _bins(self, name: str) -> _Rows:
        labels = name.partition(",")[0].split(":")
        labels += [_NOMINAL] * (len(labels) < 3)
        if len(labels) not in self._by_labels:
            grouped = self._by_labels[len(labels)] = defaultdict(list)
            for line, row in self._rows:
                grouped[_comparable(row[: len(labels)])].append((line, row))
        return self._by_labels[len(labels)].get(_comparable(labels), [])


def _comparable(labels: list[str]) -> _Labels:
    """The labels with numbers as numbers, so that the mass 125 finds 125.0."""
    return tuple(float(label) if NUMBER.fullmatch(label) else label for label in labels)
