"""One pass over one file, in chunks, that fills every histogram wanted from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from operator import mul
from typing import Any, NamedTuple

import boost_histogram
import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError, unknown_name
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Formula, symbols
from hepprof.io.events.reader import column_formula, column_source, flat_column
from hepprof.io.events.tables import Chunk, Table, root_table
from hepprof.io.ntuples.inputs import InputFile
from hepprof.io.root.files import RootFiles

Renames = tuple[tuple[str, str], ...]
_BLOCK = 32768  # rows whose weights are worked on together, so that they stay in the processor's cache


class Request(NamedTuple):
    """One histogram of one file. All `selections` must hold, and the `weights` multiply."""

    tree: str | None
    selections: tuple[str, ...]
    observable: str
    edges: tuple[float, ...]
    weights: tuple[str, ...]
    renames: Renames = ()
    has_variances: bool = False


# By request: the sums of weights and of their squares, in two rows that start and end with the flow bins.
Sums = dict[Request, Floats]


class FileTask(NamedTuple):
    """`known` has sums from earlier runs, which need no filling."""

    file: InputFile
    requests: tuple[Request, ...]
    known: Sums


def fill_file(_: None, task: FileTask) -> Sums:
    sums, trees = dict(task.known), defaultdict(list)
    for request in task.requests:
        if request not in sums:
            trees[request.tree].append(request)
    with RootFiles(streamed=True) as files, quick_inflation():
        for tree, requests in trees.items():
            sums |= _fill_tree(root_table(files, task.file.path, tree), requests)
    if InputFile.at(task.file.path)[:2] != task.file[:2]:
        raise InputError(f"{task.file.path}: the file changed while it was in use; run again")
    return {request: sums[request] for request in task.requests}


@contextmanager
def quick_inflation() -> Iterator[None]:
    """Most of the time goes to zlib, and ISA-L is quicker. uproot's public `ZLIB.library` only reaches writing."""
    import uproot

    inflater = getattr(uproot.compression, "_decompress_ZLIB", None)
    if inflater is None or inflater.library != "zlib":
        yield
        return
    inflater.library = "isal"
    try:
        yield
    finally:
        inflater.library = "zlib"


class _Formulas:
    """Several formulas over a tree's branches, or over those that stand in for them."""

    def __init__(self, table: Table, formulas: Sequence[Formula], renames: dict[str, str]) -> None:
        inputs = list(dict.fromkeys(symbol.name for symbol in symbols(formulas)))
        sources = (column_source(renames.get(name, name), table.names) for name in inputs)
        self.sources = [
            (name if given in renames else renames.get(name, name), index)
            for given, (name, index) in zip(inputs, sources, strict=True)
        ]
        for name in {name for name, _ in self.sources}.difference(table.names):
            raise InputError(f"{table.place}: {unknown_name('branch', name, table.names)}")
        self._program = Program(formulas, inputs)

    def __call__(self, columns: "_Columns", rows: Any, size: int) -> list[Floats]:
        values = self._program([columns[source][rows].astype(np.float64, copy=False) for source in self.sources])
        return [value if np.ndim(value) else np.full(size, value) for value in values]


class _Columns(dict[tuple[str, int | None], Any]):
    """A chunk's flat arrays by (branch, element). Floats stay as stored until rows are taken from them."""

    def __init__(self, table: Table, chunk: Chunk) -> None:
        self._table, self._chunk = table, chunk

    def __missing__(self, source: tuple[str, int | None]) -> Any:
        name, index = source
        column = self._chunk.columns[name]
        stored = getattr(getattr(column, "layout", None), "data", None)
        is_ready = index is None and isinstance(stored, np.ndarray) and stored.ndim == 1 and stored.dtype.kind == "f"
        self[source] = stored if is_ready else flat_column(column, index, f"{self._table.place}: branch {name!r}")
        return self[source]


class _Group:
    """Histograms that differ only in their weights, so events are selected and binned once for all."""

    def __init__(self, table: Table, parsed: Callable[[str], Formula], requests: list[Request]) -> None:
        first, renames = requests[0], dict(requests[0].renames)
        self.requests, self._table = requests, table
        self._selections = _Formulas(table, [parsed(text) for text in first.selections], renames)
        weights = [reduce(mul, map(parsed, request.weights)) for request in requests]
        self._values = _Formulas(table, [parsed(first.observable), *weights], renames)
        self._axis: Any = boost_histogram.axis.Variable(first.edges)
        self.branches = [name for name, _ in (*self._selections.sources, *self._values.sources)]
        self.sums = np.zeros((len(requests), 2, len(first.edges) + 1))

    def add(self, columns: _Columns, block: slice, numbers: Sequence[int]) -> None:
        passed = np.ones(len(numbers), dtype=bool)
        for text, verdict in zip(
            self.requests[0].selections, self._selections(columns, block, len(passed)), strict=True
        ):
            self._check(text, np.where(passed, verdict, 0.0), numbers, range(len(passed)))
            passed &= verdict != 0
        rows = np.flatnonzero(passed)
        observable, *weights = self._values(columns, block if passed.all() else rows + block.start, len(rows))
        self._check(self.requests[0].observable, observable, numbers, rows)
        bins = np.asarray(self._axis.index(observable), dtype=np.intp) + 1
        for request, weight, (total, squares) in zip(self.requests, weights, self.sums, strict=True):
            total += np.bincount(bins, weight, len(total))
            if not np.isfinite(total.sum()):
                self._check(" * ".join(request.weights), weight, numbers, rows)
            if request.has_variances:
                squares += np.bincount(bins, weight * weight, len(total))

    def _check(self, text: str, values: Floats, numbers: Sequence[int], rows: Any) -> None:
        if not (is_finite := np.isfinite(values)).all():
            row = is_finite.argmin()
            raise InputError(
                f"{self._table.place}, entry {numbers[rows[row]]}: {text!r} is missing or not finite "
                f"({values[row]}); fix the value, or leave the event out with a selection"
            )


def _fill_tree(table: Table, requests: Iterable[Request]) -> Sums:
    alike, parsed = defaultdict(list), cache(partial(column_formula, table))
    for request in requests:
        alike[request._replace(weights=(), has_variances=False)].append(request)
    groups = [_Group(table, parsed, members) for members in alike.values()]
    for chunk in table.chunks(list(dict.fromkeys(name for group in groups for name in group.branches))):
        columns, size = _Columns(table, chunk), len(chunk.numbers)
        for name, column in chunk.columns.items():
            if len(column) != size:
                raise InputError(f"{table.place}: branch {name!r} has fewer entries than the tree")
        with np.errstate(all="ignore"):
            for start in range(0, size, _BLOCK):
                block = slice(start, start + _BLOCK)
                for group in groups:
                    group.add(columns, block, chunk.numbers[block])
    return {request: sums for group in groups for request, sums in zip(group.requests, group.sums, strict=True)}
