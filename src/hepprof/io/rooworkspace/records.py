"""The C++ objects in one key of a ROOT file, each decoded when one of its members is first asked for.

Nearly every object starts with its length, so it can be stepped over and found again by its offset. That needs no
recursion, copes with cycles, and leaves alone whatever the model does not reach, such as stored source code.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from hepprof.io.root.keys import Key, KeyIndex
from hepprof.io.rooworkspace import layouts as codes
from hepprof.io.rooworkspace.layouts import Damaged, Layouts, Row, template_parts, type_name

MAX_BYTES = 1_000_000_000
# Real workspaces shrink about 10-fold; zlib reaches 1000-fold on zeros.
MAX_EXPANSION, ALWAYS_UNPACKED = 400, 50_000_000
_HAS_LENGTH, _NEW_CLASS, _IS_CLASS, _BY_MEMBER, _IS_REFERENCED = 0x40000000, 0xFFFFFFFF, 0x80000000, 0x4000, 16
_MAX_CLASS_NAME = 1000
_BY_CODE = dict(zip((1, 2, 3, 4, 5, 6, 8, 9, 11, 12, 13, 14, 15, 16, 17, 18), "bhiqfidfBHIQIqQ?", strict=True))
_BY_NAME = {
    name: letter
    for letter, names in {
        "d": "double Double_t",
        "f": "float Float_t",
        "i": "int Int_t CMSHistFunc::VerticalSetting",
        "I": "unsignedint UInt_t",
        "q": "long Long_t Long64_t",
        "Q": "unsignedlong ULong_t ULong64_t size_t",
        "h": "short",
        "H": "unsignedshort",
        "b": "char",
        "B": "unsignedchar",
        "?": "bool Bool_t",
    }.items()
    for name in names.split()
}
_STRUCTS = {letter: struct.Struct(f">{letter}") for letter in "bhiqfdBHIQ?"}
_WORD, _TWO_WORDS = _STRUCTS["I"].unpack_from, struct.Struct(">II").unpack_from
_ELEMENT = struct.Struct(">i4xi24x")  # of a member's description: its type code, and its length if it is an array
_SEQUENCES = frozenset({"vector", "list", "deque", "set", "multiset", "unordered_set"})
_MAPS = frozenset({"map", "multimap", "unordered_map"})
_WITH_HEADER = _SEQUENCES | _MAPS | {"string"}


class Record:
    """One object, or the part of one that belongs to a base class."""

    __slots__ = ("_bases", "_members", "at", "kind", "stream")

    def __init__(self, stream: "Stream", kind: str, at: int, members: dict[str, Any] | None = None) -> None:
        self.stream, self.kind, self.at, self._members = stream, kind, at, members
        self._bases: list[Record] = []

    def is_a(self, kind: str) -> bool:
        return kind in self.stream.layouts.ancestors(self.kind)

    def get(self, name: str, default: Any = None) -> Any:
        members = self._own()
        if name in members:
            if type(value := members[name]) is partial:
                value = members[name] = value()
            return value
        for base in self._bases:
            if name in self.stream.layouts.members(base.kind):
                return base.get(name, default)
        return default

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name, self)) is self:
            raise Damaged(f"a {self.kind[:60]} has no member {name!r}")
        return value

    def names(self, without: frozenset[str]) -> Iterator[str]:
        """The names of its members, but for those that it has from the classes in `without`."""
        own = self._own()
        for base in self._bases:
            if base.kind not in without:
                yield from base.names(without)
        yield from own

    @property
    def name(self) -> str:
        """The name of anything whose first bases lead to TNamed, without decoding those."""
        return Cursor(self.stream, self.at).name()

    def _own(self) -> dict[str, Any]:
        if self._members is None:
            self.decode(Cursor(self.stream, self.at))
        return self._members  # type: ignore[return-value]

    def decode(self, cursor: "Cursor") -> None:
        self.stream.spend(1)
        version, end = cursor.header()
        self._members, self._bases = {}, []
        if cursor.at != end:
            checksum = cursor.number("I") if version == 0 and end is not None else None
            for row in self.stream.layouts.rows(self.kind, version, checksum):
                if row.code == codes.REST:
                    return
                self.read(cursor, row)
        if end not in (None, cursor.at):
            raise Damaged(f"a {self.kind[:60]} does not have the length that it states")

    def read(self, cursor: "Cursor", row: Row) -> None:
        assert self._members is not None
        if row.code != codes.BASE:
            self._members[row.name] = cursor.member(row, self)
        elif (base := cursor.inline(row.type)) is not None:
            self._bases.append(base)


class Stream:
    """The unpacked bytes of a key. `top` is the object that it holds."""

    def __init__(self, keys: KeyIndex, key: Key, layouts: Layouts, kind: str) -> None:
        size = key.unpacked_size
        if size > min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_EXPANSION * (key.stop - key.start))):
            raise Damaged(
                f"an object of {size:,} bytes is over the limit of {MAX_BYTES:,}, "
                f"or of {MAX_EXPANSION} times its packed size"
            )
        self.layouts, self.bytes, self.shift = layouts, keys.unpacked(key), key.header_size + 2
        self.top = Record(self, kind, 0)
        self._objects: dict[int, Record] = {1: self.top}
        self._classes: dict[int, str] = {}
        # No byte of a sound file is decoded twice, but objects of a damaged one can overlap without end.
        self._budget = len(self.bytes) + 10_000

    def spend(self, items: int) -> None:
        self._budget -= items
        if items < 0 or self._budget < 0:
            raise Damaged("it states more contents than it has room for")

    def object(self, tag: int) -> Record:
        if (record := self._objects.get(tag)) is None:
            at = tag - self.shift
            length, kind = _TWO_WORDS(self.bytes, at)
            if at < 0 or not length & _HAS_LENGTH or not kind & _IS_CLASS:
                raise Damaged("a pointer leads to no object")
            is_new = kind == _NEW_CLASS
            name = self.class_name(tag + 4 if is_new else kind & ~_IS_CLASS)
            record = self._objects[tag] = Record(self, name, self.bytes.index(0, at + 8) + 1 if is_new else at + 8)
        return record

    def is_class(self, tag: int) -> bool:
        return tag >= self.shift and self.bytes.startswith(b"\xff" * 4, tag - self.shift)

    def class_name(self, tag: int) -> str:
        if tag not in self._classes:
            if not self.is_class(tag):
                raise Damaged("an object has no class")
            at = tag - self.shift + 4
            self._classes[tag] = type_name(self.bytes[at : self.bytes.index(0, at, at + _MAX_CLASS_NAME)].decode())
        return self._classes[tag]


class Cursor:
    """Reads onwards from a place in a stream. All numbers are big-endian."""

    __slots__ = ("at", "bytes", "stream")

    def __init__(self, stream: Stream, at: int) -> None:
        self.stream, self.bytes, self.at = stream, stream.bytes, at

    def number(self, letter: str) -> Any:
        form = _STRUCTS[letter]
        self.at += form.size
        return form.unpack_from(self.bytes, self.at - form.size)[0]

    def count(self) -> int:
        count: int = self.number("i")
        if count > len(self.bytes) - self.at:
            raise Damaged("a list is longer than the file")
        self.stream.spend(count)
        return count

    def array(self, letter: str, count: int) -> Any:
        """A view of the bytes, not a copy."""
        if count < 0:
            raise Damaged("an array has a negative length")
        values = np.frombuffer(self.bytes, f">{letter}", count, self.at)
        self.at += values.nbytes
        return values

    def text(self) -> str:
        size = self.bytes[self.at]
        self.at += 1
        size = self.count() if size == 255 else size
        self.at += size
        return self.bytes[self.at - size : self.at].decode(errors="replace")

    def name(self) -> str:
        while self.has_length():
            self.at += 6
        self.skip_object()
        return self.text()

    def has_length(self) -> bool:
        return self.bytes[self.at] & 0xC0 == 0x40

    def header(self) -> tuple[int, int | None]:
        """The version, and where the object ends if it says so."""
        end = None
        if self.has_length():
            end = self.number("I") - _HAS_LENGTH + self.at
        return self.number("H"), end

    def skip(self) -> int:
        """Steps over something that starts with its length, and returns where that was."""
        start = self.at
        if not self.has_length():
            raise Damaged("an object does not state its length")
        self.at += 4 + _WORD(self.bytes, start)[0] - _HAS_LENGTH
        return start

    def skip_object(self) -> None:
        """TObject: a version, an id, and flags that say whether a process id follows."""
        self.at += 12 if self.bytes[self.at + 9] & _IS_REFERENCED else 10

    def pointer(self) -> Record | None:
        tag = self.tag()
        return self.stream.object(tag) if tag else None

    def tag(self) -> int:
        return self.skip() + self.stream.shift if self.has_length() else int(self.number("I"))

    def inline(self, kind: str) -> Record | None:
        if kind in ("TObject", "TRef"):
            self.skip_object()
            self.at += 2 * (kind == "TRef")
            return None
        if kind.startswith("TArray"):
            letter = {"C": "b", "S": "h", "I": "i", "F": "f", "D": "d"}.get(kind[6:], "q")
            return Record(self.stream, kind, self.at, {"fArray": self.array(letter, self.count())})
        if kind.startswith("TMatrixTSym"):
            return self._symmetric_matrix(kind)
        if self.has_length():
            return Record(self.stream, kind, self.skip())
        record = Record(self.stream, kind, self.at)
        record.decode(self)
        return record

    def _symmetric_matrix(self, kind: str) -> Record:
        """It has no header of its own: its base class, then the upper triangle."""
        size = Record(self.stream, kind.replace("Sym", "Base"), self.skip())["fNrows"]
        upper = self.array("d", size * (size + 1) // 2)
        self.stream.spend(upper.size)
        matrix = np.zeros((size, size))
        matrix[np.triu_indices(size)] = upper
        return Record(self.stream, kind, self.at, {"matrix": matrix + np.triu(matrix, 1).T})

    def member(self, row: Row, owner: Record) -> Any:
        code = row.code
        if 0 < code < 40:
            return self.array(_BY_CODE[code % 20], row.length) if row.length else self.number(_BY_CODE[code % 20])
        if 40 <= code < 60:
            return self.array(_BY_CODE[code - 40], owner[row.counter]) if self.number("B") else None
        if code == codes.TEXT:
            return self.text()
        if code in (64, 69):
            return partial(self.stream.object, tag) if (tag := self.tag()) else None
        if code in (61, 62, 63, 66, 67, 68):
            return self.inline(row.type.rstrip("*"))
        if code in (300, 365, 500):
            return partial(Cursor(self.stream, self.skip()).container, row.type.rstrip("*"))
        if code == codes.POINTERS_WITH_OPTIONS:
            return [(self.pointer(), self.text())[0] for _ in range(self.count())]
        if code in (codes.POINTERS, codes.POINTERS_AFTER_BOUND):
            count = self.count()
            self.at += 4 * (code == codes.POINTERS_AFTER_BOUND)
            return [self.pointer() for _ in range(count)]
        if code == 501 and row.counter:
            return partial(Cursor(self.stream, self.skip()).objects, row.type.rstrip("*"), owner, row.counter)
        self.skip()  # fixed arrays of objects, which no likelihood needs
        return None

    def objects(self, kind: str, owner: Record, counter: str) -> list[Record | None]:
        self.header()
        self.stream.spend(count := owner[counter])
        return [self.inline(kind) for _ in range(count)]

    def container(self, kind: str) -> Any:
        version, end = self.header()
        contents = self._reader(version)(kind)
        if self.at != end:
            raise Damaged(f"a {kind[:60]} does not have the length that it states")
        return contents

    def _reader(self, version: int) -> Callable[[str], Any]:
        return self._by_member if version & _BY_MEMBER else self._item

    def _item(self, kind: str) -> Any:
        if kind in _BY_NAME:
            return self.number(_BY_NAME[kind])
        if kind in ("string", "TString"):
            return self.text()
        if kind.endswith("*"):
            return self.pointer()
        head, arguments = template_parts(kind)
        if head in _SEQUENCES and arguments[0] in _BY_NAME:
            return self.array(_BY_NAME[arguments[0]], self.count())
        if head in _SEQUENCES:
            return [self._item(arguments[0]) for _ in range(self.count())]
        if head == "pair":
            return self._item(arguments[0]), self._item(arguments[1])
        if head == "unique_ptr":
            return self.pointer()
        if head in _MAPS:
            return [(self._item(arguments[0]), self._item(arguments[1])) for _ in range(self.count())]
        return self.inline(kind)

    def _by_member(self, kind: str) -> list[Any]:
        """A container that holds all its items' first members, then all the second ones, and so on."""
        head, arguments = template_parts(kind)
        version = self.number("H")
        checksum = self.number("I") if version == 0 else None
        count = self.count()
        if head in _MAPS or arguments[0].startswith("pair<"):
            first, second = (arguments if head in _MAPS else template_parts(arguments[0])[1])[:2]
            return list(zip(self._column(first, count), self._column(second, count), strict=True))
        records = [Record(self.stream, arguments[0], self.at, {}) for _ in range(count)]
        if records:
            self._columns(self.stream.layouts.rows(arguments[0], version, checksum), records)
        return records

    def _column(self, kind: str, count: int) -> list[Any]:
        read = self._reader(self.header()[0]) if count and template_parts(kind)[0] in _WITH_HEADER else self._item
        return [read(kind) for _ in range(count)]

    def _columns(self, rows: Sequence[Row], records: list[Record]) -> None:
        for row in rows:
            self.stream.spend(len(records))
            if row.code == codes.BASE and row.type not in ("TObject", "TNamed"):
                self._columns(self.stream.layouts.latest(row.type), records)
            elif row.code == codes.CONTAINER:
                for record, value in zip(records, self._column(row.type, len(records)), strict=True):
                    record._own()[row.name] = value
            else:
                for record in records:
                    record.read(self, row)


def layouts_of(keys: KeyIndex) -> Layouts:
    """The descriptions of the classes in a file."""
    layouts = Layouts()
    for info in Stream(keys, keys.descriptions(), Layouts(), "TList").top["items"]:
        if info.kind == "TStreamerInfo":
            layouts.describe(type_name(info.name), info["version"], info["sum"], partial(_rows, info))
    return layouts


def _rows(info: Record) -> list[Row]:
    rows = []
    for element in info["elements"]["items"]:
        cursor = Cursor(element.stream, element.at)
        name, _ = cursor.name(), cursor.text()
        code, length = _ELEMENT.unpack_from(cursor.bytes, cursor.at)
        cursor.at += _ELEMENT.size
        kind, counter = type_name(cursor.text()), ""
        if element.kind in ("TStreamerBasicPointer", "TStreamerLoop"):
            cursor.at = element.at + 6
            cursor.skip()
            cursor.at += 4
            counter = cursor.text()
        if kind != "BASE":
            rows.append(Row(name, code, kind, length, counter))
        elif template_parts(name)[0] in _WITH_HEADER:
            rows.append(Row("items", codes.CONTAINER, type_name(name)))
        elif code != -1:  # a TObject that the class leaves out
            rows.append(Row(name, codes.BASE, type_name(name)))
    return rows
