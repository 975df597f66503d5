"""Tables of events behind one interface, whether they are trees, text files or columns in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from hepprof.errors import InputError
from hepprof.model.columns import column_names
from hepprof.tables import listing


class Chunk(NamedTuple):
    """Some rows of the wanted columns, and each row's number as the user would look it up."""

    columns: dict[str, Any]
    numbers: Sequence[int]


class Tree(NamedTuple):
    """What a ROOT tree has beside its branches. `weight` is that of `TTree::SetWeight`."""

    entries: int
    weight: float = 1.0
    aliases: Mapping[str, str] = MappingProxyType({})


class Table(NamedTuple):
    """`place` names it in messages, and `unit` is what its rows are called.

    `look_further` is asked for a name that is not among `names`, and gives the name that `chunks` takes, or None.
    """

    place: str
    unit: str
    names: Sequence[str]
    chunks: Callable[[Sequence[str]], Iterator[Chunk]]
    look_further: Callable[[str], str | None] = lambda _name: None
    tree: Tree | None = None


def memory_table(data: Any) -> Table:
    if (names := column_names(data)) is None:
        raise InputError(f"events come from a file, a dict or a data frame, not from a {type(data).__name__}")

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        columns = {name: data[name] for name in wanted or names[:1]}
        sizes = {len(column) if hasattr(column, "__len__") else -1 for column in columns.values()}
        if len(sizes) != 1 or -1 in sizes:
            raise InputError(f"the table: {listing(wanted)} are not columns of one length")
        yield Chunk(columns, range(sizes.pop()))

    return Table("the table", "row", list(map(str, names)), chunks)
