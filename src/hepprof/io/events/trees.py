"""A TTree or RNTuple as a table: its branches, the leaves of its leaf lists, its aliases and its friends."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hepprof.errors import InputError
from hepprof.files import PathLike
from hepprof.io.events.tables import Chunk, Table, Tree
from hepprof.io.root.files import RootFiles, reading
from hepprof.tables import listing

_ROWS_AT_ONCE = 500_000
_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


class _Source(NamedTuple):
    """Where a column is stored. `leaf` picks from a leaf list."""

    path: PathLike
    tree: Any
    branch: str
    leaf: str | None = None


class _Friend(NamedTuple):
    alias: str
    file: str
    tree: str


def root_table(files: RootFiles, path: PathLike, key: str | None, friend_files: set[str] | None = None) -> Table:
    """The tree `key`, or the file's only one. The stored names of the friends' files in use go to `friend_files`."""
    key, tree = _opened(files, path, key)
    with reading(path):
        own, entries = _sources(path, tree), tree.num_entries
        weight, aliases = getattr(tree, "members", {}).get("fWeight", 1.0), getattr(tree, "aliases", {})
    sources, place = dict(own), f"{path}, tree {key!r}"
    friends = cache(lambda: _friends(files, path, key) if hasattr(tree, "aliases") else [])

    def look_further(name: str) -> str | None:
        if name.startswith(f"{tree.name}.") and (plain := name.removeprefix(f"{tree.name}.")) in own:
            return plain
        for friend in () if name in sources else friends():
            located = friend_path(path, friend.file)
            other = _opened(files, located, friend.tree)[1]
            if friend.file and friend_files is not None:
                friend_files.add(friend.file)
            with reading(located):
                theirs = _sources(located, other)
            for spelling in (name, name.removeprefix(f"{friend.alias}."), name.removeprefix(f"{friend.tree}.")):
                if spelling in theirs:
                    _check_aligned(files, located, friend, entries, place)
                    sources[name] = theirs[spelling]
                    return name
        return name if name in sources else None

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        for start in range(0, entries, _ROWS_AT_ONCE):
            rows = range(start, min(start + _ROWS_AT_ONCE, entries))
            yield Chunk({name: _read(sources[name], rows, place) for name in wanted}, rows)

    return Table(place, "entry", list(own), chunks, look_further, Tree(entries, weight, aliases))


def friend_path(path: PathLike, stored: str) -> Path:
    """The file of a friend of a tree in `path`: where its stored name says, or else beside that file."""
    if not stored:
        return Path(path)
    folder = Path(path).parent
    for candidate in (folder / stored, folder / Path(stored).name, Path(stored)):
        if os.path.isfile(candidate):  # noqa: PTH113, since Path.is_file raises for a name that is too long
            return candidate
    raise InputError(f"{path}: a tree has a friend in {stored}, which is not there; put that file beside this one")


def _opened(files: RootFiles, path: PathLike, key: str | None) -> tuple[str, Any]:
    with reading(path):
        if key is None:
            trees = [name for name, kind in files.file(path).classnames(cycle=False).items() if kind in _TREES]
            if len(trees) != 1:
                raise InputError(f"{path}: " + (f"choose one of {listing(trees)} with tree=" if trees else "no tree"))
            key = trees[0]
        tree = files.get(path, key)
        if not hasattr(tree, "num_entries") or not hasattr(tree, "keys"):
            raise InputError(f"{path}: {key!r} is a {getattr(tree, 'classname', 'directory')}, not a TTree or RNTuple")
    return key, tree


def _sources(path: PathLike, tree: Any) -> dict[str, _Source]:
    """Every spelling of every column. A branch's own name comes before the short names of other branches' parts."""
    full = list(tree.keys())
    sources = {name: _Source(path, tree, name) for name in full}
    short = {}
    for name in full:
        parts = name.split("/")
        short[parts[-1]] = short[".".join(parts)] = sources[name]
    for name, branch in tree.items() if hasattr(tree, "aliases") else ():
        if len(leaves := branch.member("fLeaves")) > 1:
            for leaf in (leaf.member("fName") for leaf in leaves):
                short.setdefault(leaf, sources.setdefault(f"{name}.{leaf}", _Source(path, tree, name, leaf)))
    return sources | {name: source for name, source in short.items() if name not in sources}


def _read(source: _Source, rows: range, place: str) -> Any:
    with reading(source.path):
        # Branch by branch: uproot would run the names in `arrays` as Python, or ignore them.
        column = source.tree[source.branch].array(entry_start=rows.start, entry_stop=rows.stop)
    if len(column) != len(rows):
        raise InputError(f"{place}: branch {source.branch!r} has fewer entries than the tree")
    return column if source.leaf is None else column[source.leaf]


def _members(files: RootFiles, path: PathLike, key: str) -> dict[str, Any]:
    """All of a tree's members. By default uproot skips its friends and index, as user objects lie beside them."""
    import uproot

    with reading(path):
        members: dict[str, Any] = files.enter_context(uproot.open(Path(path), minimal_ttree_metadata=False))[
            key
        ].members
    return members


def _friends(files: RootFiles, path: PathLike, key: str) -> list[_Friend]:
    elements = _members(files, path, key).get("fFriends") or ()
    return [_Friend(*(str(one.member(name)) for name in ("fName", "fTitle", "fTreeName"))) for one in elements]


def _check_aligned(files: RootFiles, path: PathLike, friend: _Friend, entries: int, place: str) -> None:
    members = _members(files, path, friend.tree)
    if members.get("fTreeIndex") is not None:
        raise InputError(
            f"{place}: its friend {friend.alias!r} is matched by an index (BuildIndex), which cannot be read; "
            "write that friend again with its entries in this tree's order"
        )
    if members["fEntries"] < entries:
        raise InputError(f"{place}: its friend {friend.alias!r} has only {members['fEntries']} of {entries} entries")
