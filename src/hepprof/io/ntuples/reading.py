"""One pass over one file, in chunks, that fills every histogram wanted from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, reduce
from operator import mul
from typing import Any, NamedTuple

import boost_histogram
import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.io.events.columns import Events
from hepprof.io.events.expressions import TREE_WEIGHT, Binder
from hepprof.io.events.selection import selected, values_of
from hepprof.io.events.tables import Table
from hepprof.io.events.trees import friend_path, root_table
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


class FileSums(NamedTuple):
    """The sums from one file, and the state of each file of a friend tree that they read, by its stored name."""

    sums: Sums
    friends: dict[str, tuple[str, int]]

    def is_current(self, file: InputFile) -> bool:
        try:
            return self.friends == _states(file, self.friends)
        except InputError:  # reading again will say what is wrong, if that friend is still needed
            return False


class FileTask(NamedTuple):
    """`known` has sums from earlier runs, which need no filling."""

    file: InputFile
    requests: tuple[Request, ...]
    known: FileSums


def fill_file(_: None, task: FileTask) -> FileSums:
    sums, friends, trees = dict(task.known.sums), dict(task.known.friends), defaultdict(list)
    for request in task.requests:
        if request not in sums:
            trees[request.tree].append(request)
    with RootFiles(streamed=True) as files, quick_inflation():
        for tree, requests in trees.items():
            table = root_table(files, task.file.path, tree, friend_files := set[str]())
            groups = _groups(table, requests)
            friends = _states(task.file, friend_files) | friends
            sums |= _filled(table, groups)
    result = FileSums({request: sums[request] for request in task.requests}, friends)
    if InputFile.at(task.file.path)[:2] != task.file[:2] or not result.is_current(task.file):
        raise InputError(f"{task.file.path}: the file, or a friend of its tree, changed while it was in use; run again")
    return result


def _states(file: InputFile, friends: Iterable[str]) -> dict[str, tuple[str, int]]:
    return {name: InputFile.at(str(friend_path(file.path, name)))[1:] for name in friends}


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


class _Group:
    """Histograms that differ only in their weights, so events are selected and binned once for all."""

    def __init__(self, table: Table, bind: Binder, requests: list[Request]) -> None:
        first = requests[0]
        self.requests, self.bind = requests, bind
        self.sums = np.zeros((len(requests), 2, len(first.edges) + 1))
        self._axis: Any = boost_histogram.axis.Variable(first.edges)
        if table.names or (table.tree and table.tree.entries):  # a job that kept no event may have made no branch
            self._selections, self._observable = [bind(text) for text in first.selections], bind(first.observable)
            self._factors = {text: bind(text) for request in requests for text in request.weights}

    def add(self, events: Events, block: slice) -> None:
        rows, common = selected(self._selections, events, block)
        bins = np.asarray(self._axis.index(values_of(self._observable, events, rows)), dtype=np.intp) + 1
        # Few are kept, so that they stay in the processor's cache; the one that all variations share is.
        factor = lru_cache(4)(lambda text: values_of(self._factors[text], events, rows))
        for request, (total, squares) in zip(self.requests, self.sums, strict=True):
            weight = reduce(mul, [*map(factor, request.weights), *([] if common is None else [common])])
            total += np.bincount(bins, weight, len(total))
            if request.has_variances:
                squares += np.bincount(bins, weight * weight, len(total))


def _groups(table: Table, requests: Iterable[Request]) -> list[_Group]:
    alike, binder = defaultdict(list), cache(lambda renames: Binder(table, dict(renames)))
    for request in requests:
        alike[request._replace(weights=(), has_variances=False)].append(request)
    return [_Group(table, binder(shared.renames), members) for shared, members in alike.items()]


def _filled(table: Table, groups: Sequence[_Group]) -> Sums:
    for chunk in table.chunks(list(dict.fromkeys(name for group in groups for name in group.bind.columns))):
        events, size = Events(table, chunk), len(chunk.numbers)
        for start in range(0, size, _BLOCK):
            for group in groups:
                group.add(events, slice(start, min(start + _BLOCK, size)))
    weight = table.tree.weight if table.tree else 1.0
    scale = np.array([[weight], [weight**2]])
    if weight != 1 and any(group.bind.reads_tree_weight for group in groups):
        raise InputError(f"{table.place}: the tree's own weight is applied anyway; leave {TREE_WEIGHT} out")
    return {request: scale * sums for group in groups for request, sums in zip(group.requests, group.sums, strict=True)}
