"""The C++ objects in one key of a ROOT file, each decoded when one of its members is first asked for.

Nearly every object starts with its length, so it can be stepped over and found again by its offset. That copes with
cycles, and leaves alone whatever the model does not reach.
"""

import marshal
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Indices, Records
from hepprof.formula.compile.packing import pack
from hepprof.io.root.keys import Key, KeyIndex
from hepprof.io.rooworkspace.streams import tables as c
from hepprof.io.rooworkspace.streams.cursor import ARRAY, TABLE
from hepprof.io.rooworkspace.streams.layouts import known_tables
from hepprof.io.rooworkspace.streams.objects import decode

MAX_BYTES = 1_000_000_000
# Real workspaces shrink about 10-fold; zlib reaches 1000-fold on zeros.
MAX_EXPANSION, ALWAYS_UNPACKED = 400, 50_000_000
_FIRST_ROOM, _MOST_ROOM = 1 << 16, 16  # for one object's values: in bytes, and for each byte of its key
_TOP = 1  # the tag of a key's own object
_LEAST_ELEMENT = 40  # bytes in the description of a member
_BUDGET = list(c.STATE.names or ()).index("budget")
_DTYPES = {code: np.dtype(f">{letter}") for code, letter in enumerate(c.LETTERS) if letter != " "}
CODED = frozenset([tuple, list, dict, bytes])


class Damaged(Exception):
    """The bytes are not what the descriptions say."""


class Layouts(NamedTuple):
    """The classes of a file, as the decoder has them."""

    text: bytearray
    words: Records
    rows: Records
    buckets: Indices


class Record:
    """One object. `name` is that of anything whose first bases lead to TNamed. One inside another has no `tag`."""

    __slots__ = ("_members", "at", "kind", "name", "stream", "tag")

    def __init__(self, stream: "Stream", tag: int, at: int, kind: str, name: str | bytes, members: Any = None) -> None:
        self.stream, self.tag, self.at, self.kind, self._members = stream, tag, at, kind, members
        self.name: str = name if type(name) is str else stream.resolved(name)

    def is_a(self, kind: str) -> bool:
        return kind == self.kind or self.stream.described(self.kind).get(kind, "") is None

    def has(self, name: str) -> bool:
        """Whether this version of its class has the member; also if damage hides that."""
        members = self._members or self._decoded()
        return name in members or c.DAMAGED_BASE in members

    def coded(self, name: str) -> Any:
        """A member as the decoder has written it, for `Stream.resolved`."""
        members = self._members or self._decoded()
        return members[name] if name in members else self[name]

    def get(self, name: str, default: Any = None) -> Any:
        members = self._members or self._decoded()
        if name in members:
            return self.stream.resolved(value) if type(value := members[name]) in CODED else value
        if c.DAMAGED_BASE in members and self.stream.described(self.kind).get(name) is not None:
            self.stream.resolved(members[c.DAMAGED_BASE])
        return default

    def __getitem__(self, name: str) -> Any:
        members = self._members or self._decoded()
        if name in members:
            return self.stream.resolved(value) if type(value := members[name]) in CODED else value
        self.get(name)
        raise Damaged(f"a {self.kind[:60]} has no member {name!r}")

    def _decoded(self) -> Any:
        self._members = self.stream.ask(c.DECODE, self.kind, self.at) or {c.KIND: self.kind}
        return self._members


class Stream:
    """The unpacked bytes of a key."""

    def __init__(self, keys: KeyIndex, key: Key, layouts: Layouts, kind: str) -> None:
        self.bytes, self.shift, self._layouts = unpacked(keys, key), key.header_size + 2, layouts
        self._objects = {_TOP: Record(self, _TOP, 0, kind, "")}
        self._classes: dict[str, dict[str, Any]] = {}
        self.state = np.zeros(1, c.STATE)
        self.state["budget"] = len(self.bytes) + 10_000
        self._counts = self.state.view(np.int64).data
        self._make_room(_FIRST_ROOM)

    @property
    def top(self) -> Record:
        """The object that the key holds."""
        return self._objects[_TOP]

    def close(self) -> None:
        """Lets go of the records, which refer back to it, so that they are freed without the cycle collector."""
        self._objects.clear()

    def _make_room(self, size: int) -> None:
        out, address, (text, words, rows, buckets) = np.empty(size, np.uint8), np.zeros(1, np.intp), self._layouts
        raw, letters = np.frombuffer(self.bytes, np.uint8), np.frombuffer(text, np.uint8)
        tables = c.Tables(raw, out, self.state, letters, words, rows, buckets, self.shift, decode.address, address)
        self._tables = pack(tables)
        self._out, address[0] = out.data, self._tables.address

    def ask(self, task: int, kind: str, at: int = 0) -> Any:
        """The decoder's answer about a class, or about the object of that class at a place."""
        name, budget = kind.encode("latin-1")[: c.MAX_NAME], self._counts[_BUDGET]
        self._layouts.text[: len(name)] = name
        while (size := int(decode(self._tables.address, task << 60 | at << 30 | len(name)))) < 0:
            most = min(_MOST_ROOM * len(self.bytes), MAX_BYTES)
            if size != -c.FULL or len(self._out) >= most:
                raise Damaged(c.CAUSES[c.OVERSPENT])
            self._counts[_BUDGET] = budget
            self._make_room(min(4 * len(self._out), most))
        answer = marshal.loads(self._out[:size])  # only plain values, which the decoder has written itself
        return self.resolved(answer) if type(answer) is tuple else answer

    def described(self, kind: str) -> Mapping[str, Any]:
        """By name, what any version of a class has: None for a base, a member's type, or False for bookkeeping."""
        if kind not in self._classes:
            self._classes[kind] = self.ask(c.DESCRIBE, kind)
        return self._classes[kind]

    def resolved(self, value: Any) -> Any:
        """What one of the decoder's tuples, lists, dicts or bytes stands for."""
        if (form := type(value)) is tuple:
            if (record := self._objects.get(tag := value[0])) is not None:
                return record
            if tag < 0:
                return self._not_an_object(*value)
            record = self._objects[tag] = Record(self, tag, value[1], value[2], value[3])
            return record
        if form is list:
            return [self.resolved(item) if type(item) in CODED else item for item in value]
        if form is dict:
            return Record(self, 0, -1, value[c.KIND], value.get("fName", ""), value)
        return value.decode(errors="replace")

    def _not_an_object(self, form: int, first: int, second: Any, third: Any) -> Any:
        if form == ARRAY:  # a view of the bytes
            values = np.frombuffer(self.bytes, _DTYPES[first], abs(third), second)
            return values if third >= 0 else values.item()
        if form != TABLE:
            raise Damaged(c.CAUSES[first].format(kind=second, version=third))
        if not second:
            return self.resolved(list(map(list, zip(*third.values(), strict=True))))
        rows = ({name: column[index] for name, column in third.items()} for index in range(first))
        return [self.resolved({**row.pop("TNamed", {}), **row, c.KIND: second}) for row in rows]


def unpacked(keys: KeyIndex, key: Key) -> bytes:
    _check_size(key)
    return keys.unpacked(key)


def _check_size(key: Key) -> None:
    size = key.unpacked_size
    if size > min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_EXPANSION * (key.stop - key.start))):
        raise Damaged(
            f"an object of {size:,} bytes is over the limit of {MAX_BYTES:,}, "
            f"or of {MAX_EXPANSION} times its packed size"
        )


def layouts_of(keys: KeyIndex) -> Layouts:
    """The descriptions of the classes in a file."""
    key, (text, words, rows) = keys.descriptions(), known_tables()
    _check_size(key)
    size = max(key.unpacked_size, 0)
    room = size // _LEAST_ELEMENT
    own = Layouts(
        bytearray(len(text) + size),
        np.empty(len(words) + room, c.WORD),
        np.empty(len(rows) + room, c.ROW),
        np.empty(c.BUCKETS, np.intp),
    )
    own.text[: len(text)], own.words[: len(words)], own.rows[: len(rows)] = text, words, rows
    stream = Stream(keys, key, own, "TList")
    stream.state["text"], stream.state["words"], stream.state["rows"] = len(text), len(words), len(rows)
    stream.ask(c.INDEX, "")
    stream.close()
    return own._replace(words=own.words[: stream.state["words"][0]])
