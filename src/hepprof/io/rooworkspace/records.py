"""The C++ objects in one key of a ROOT file. Each member is decoded when it is first asked for.

Nearly every object starts with its length, so it can be stepped over and found again by its offset. That needs no
recursion, copes with cycles, and leaves alone whatever the model does not reach, such as stored source code.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hepprof.io.root.keys import Key, KeyIndex
from hepprof.io.rooworkspace import layouts as codes
from hepprof.io.rooworkspace.layouts import (
    MAPS,
    SEQUENCES,
    WITH_HEADER,
    Damaged,
    Layouts,
    Row,
    template_parts,
    type_name,
)
from hepprof.io.rooworkspace.wire import (
    BY_CODE,
    BY_MEMBER,
    BY_NAME,
    CONTAINER,
    CONTAINER_CODES,
    HAS_LENGTH,
    HEADER,
    IS_CLASS,
    IS_REFERENCED,
    NEW_CLASS,
    OBJECT,
    OBJECT_CODES,
    POINTER,
    POINTER_CODES,
    STRUCTS,
    T_OBJECT,
    TEXT,
    TWO_WORDS,
    WORD,
    Plan,
    name_at,
    text_at,
)

MAX_BYTES = 1_000_000_000
# Real workspaces shrink about 10-fold; zlib reaches 1000-fold on zeros.
MAX_EXPANSION, ALWAYS_UNPACKED = 400, 50_000_000
_MAX_CLASS_NAME = 1000
_PAST_LENGTH = 4 - HAS_LENGTH  # added to a length as it is written, it leads past the object
# Where a member is: the offset of the class's part within the object, that class and its plan, the step, the offset
# within that, and the row. Without a row, the step is a base class to look in.
Route = tuple[int, str, Plan, int, int, Row | None]


class Record:
    """One object. Those without a place of their own come with all their `members`, and are `is_complete`."""

    __slots__ = ("_members", "at", "is_complete", "kind", "stream")

    def __init__(self, stream: "Stream", kind: str, at: int, members: dict[Any, Any] | None = None) -> None:
        self.stream, self.kind, self.at, self.is_complete = stream, kind, at, members is not None
        self._members = members or {}  # and by each plan that has been followed, the places of its steps

    def is_a(self, kind: str) -> bool:
        return kind in self.stream.layouts.ancestors(self.kind)

    def get(self, name: str, default: Any = None) -> Any:
        members = self._members
        if name in members:
            return members[name]
        stream = self.stream
        if self.is_complete or (route := stream.routes.get((self.kind, name)) or stream.route(self, name)) is None:
            return default
        start, kind, plan, index, offset, row = route
        at = (members.get(plan) or self.places(kind, plan, self.at + start))[index]
        step = plan.steps[index]
        if type(at) is tuple:  # it had to be read, to get past it
            value = at[0]
        elif step == OBJECT:
            value = Record(stream, plan.rows[index].type.rstrip("*"), at)
        elif step == POINTER:
            word = WORD(stream.bytes, at)[0]
            value = stream.object(at + stream.shift if word >> 30 == 1 else word) if word else None
        elif row and step > 0 and not row.length:
            value = STRUCTS[BY_CODE[row.code % 20]].unpack_from(stream.bytes, at + offset)[0]
        else:
            value = Cursor(stream, at + offset).member(plan.rows[index] if row is None else row, self)
        if row is None and (value is None or (value := value.get(name, self)) is self):
            return default
        members[name] = value
        return value

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name, self)) is self:
            raise Damaged(f"a {self.kind[:60]} has no member {name!r}")
        return value

    def rows(self, without: frozenset[str]) -> Iterator[Row]:
        """Those of its members, but for the ones that it has from the classes in `without`."""
        if self.is_complete:
            yield from (Row(name, codes.INLINE) for name in self._members)
            return
        plan = self.stream.plan(self.kind, self.at)
        for index, kind in plan.bases:
            if kind not in without:
                at = (self._members.get(plan) or self.places(self.kind, plan, self.at))[index]
                if (base := at[0] if type(at) is tuple else Record(self.stream, kind, at)) is not None:
                    yield from base.rows(without)
        yield from (row for _, _, row in plan.members.values())

    @property
    def name(self) -> str:
        """The name of anything whose first bases lead to TNamed, without decoding those."""
        raw = self.stream.bytes
        return text_at(raw, name_at(raw, self.at))[0]

    def places(self, kind: str, plan: Plan, at: int) -> list[Any]:
        """Where each step starts in the part that belongs to one class, and last where that ends."""
        stream = self.stream
        raw, stream.budget = stream.bytes, stream.budget - 1
        word, version = HEADER(raw, at)
        end, version = (at + word + _PAST_LENGTH, version) if word >> 30 == 1 else (None, word >> 16)
        if version != plan.version or (end is None) != (plan.header == 2):
            raise Damaged(f"it holds several versions of the class {kind[:60]!r}")
        if stream.budget < 0:
            stream.spend(0)
        at += plan.header
        found: list[Any] = []
        self._members[plan] = found  # the length of an array is an earlier member
        for step in plan.steps:
            found.append(at)
            if step > 0:
                at += step
            elif step >= CONTAINER and (word := WORD(raw, at)[0]) >> 30 == 1:
                at += word + _PAST_LENGTH
            elif step == POINTER:
                at += 4
            elif step == TEXT and raw[at] < 255:
                at += 1 + raw[at]
            elif step == T_OBJECT:
                at += 12 if raw[at + 9] & IS_REFERENCED else 10
            else:
                cursor = Cursor(stream, at)
                found[-1] = (cursor.member(plan.rows[len(found) - 1], self),)
                at = cursor.at
        if end != at and end is not None and plan.is_whole:
            del self._members[plan]
            raise Damaged(f"a {kind[:60]} does not have the length that it states")
        found.append(at)
        return found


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
        self.budget = len(self.bytes) + 10_000
        # One program wrote the key, so all objects of a class are laid out alike.
        self._plans: dict[str, Plan] = {}
        self.routes: dict[tuple[str, str], Route | None] = {}

    def plan(self, kind: str, at: int) -> Plan:
        """That of a class, from one of its objects."""
        if kind not in self._plans:
            cursor = Cursor(self, at)
            version, end = cursor.header()
            rows: Sequence[Row] = ()
            if cursor.at != end:
                checksum = cursor.number("I") if version == 0 and end is not None else None
                rows = self.layouts.rows(kind, version, checksum)
            self._plans[kind] = Plan(rows, version, cursor.at - at)
        return self._plans[kind]

    def route(self, record: Record, name: str) -> Route | None:
        """The way to a member in all objects of a class. A first base starts right after the header."""
        if (key := (record.kind, name)) not in self.routes:
            kind, start, route = record.kind, 0, None
            while name not in (plan := self.plan(kind, record.at + start)).members:
                self.spend(1)  # a damaged class may be its own base
                bases = plan.bases
                if not (bases and bases[0][0] == 0 and plan.steps[0] == OBJECT and self.layouts.describes(bases[0][1])):
                    break
                kind, start = bases[0][1], start + plan.header
            else:
                route = start, kind, plan, *plan.members[name]
            self.routes[key] = route or self._through_any_base(record, name)
        return self.routes[key]

    def _through_any_base(self, record: Record, name: str) -> Route | None:
        plan = self.plan(record.kind, record.at)
        found = (index for index, base in plan.bases if self.layouts.has_member(base, name))
        return next(((0, record.kind, plan, index, 0, None) for index in found), None)

    def spend(self, items: int) -> None:
        self.budget -= items
        if items < 0 or self.budget < 0:
            raise Damaged("it states more contents than it has room for")

    def object(self, tag: int) -> Record:
        if (record := self._objects.get(tag)) is None:
            at = tag - self.shift
            length, kind = TWO_WORDS(self.bytes, at)
            if at < 0 or not length & HAS_LENGTH or not kind & IS_CLASS:
                raise Damaged("a pointer leads to no object")
            is_new = kind == NEW_CLASS
            class_tag = tag + 4 if is_new else kind - IS_CLASS
            name = self._classes.get(class_tag) or self.class_name(class_tag)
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
    """Reads onwards from a place in a stream."""

    __slots__ = ("at", "bytes", "stream")

    def __init__(self, stream: Stream, at: int) -> None:
        self.stream, self.bytes, self.at = stream, stream.bytes, at

    def number(self, letter: str) -> Any:
        form = STRUCTS[letter]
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
        text, end = text_at(self.bytes, self.at)
        if end - self.at > 255:
            self.stream.spend(end - self.at)
        self.at = end
        return text

    def has_length(self) -> bool:
        return self.bytes[self.at] & 0xC0 == 0x40

    def header(self) -> tuple[int, int | None]:
        """The version, and where the object ends if it says so."""
        if not self.has_length():
            return self.number("H"), None
        length, version = HEADER(self.bytes, self.at)
        self.at += 6
        return version, self.at - 6 + length + _PAST_LENGTH

    def skip(self) -> int:
        """Steps over something that starts with its length, and returns where that was."""
        start = self.at
        if not self.has_length():
            raise Damaged("an object does not state its length")
        self.at += 4 + WORD(self.bytes, start)[0] - HAS_LENGTH
        return start

    def pointers(self, count: int, with_options: bool = False) -> list[Record | None]:
        raw, at, stream, found = self.bytes, self.at, self.stream, []
        for _ in range(count):
            tag = WORD(raw, at)[0]
            tag, at = (at + stream.shift, at + tag + _PAST_LENGTH) if tag >> 30 == 1 else (tag, at + 4)
            found.append(stream.object(tag) if tag else None)
            if with_options:
                at = text_at(raw, at)[1] if raw[at] else at + 1
        self.at = at
        return found

    def inline(self, kind: str) -> Record | None:
        if kind in ("TObject", "TRef"):  # a version, an id, and flags that say whether a process id follows
            self.at += (12 if self.bytes[self.at + 9] & IS_REFERENCED else 10) + 2 * (kind == "TRef")
            return None
        if kind.startswith("TArray"):
            letter = {"C": "b", "S": "h", "I": "i", "F": "f", "D": "d"}.get(kind[6:], "q")
            return Record(self.stream, kind, self.at, {"fArray": self.array(letter, self.count())})
        if kind.startswith("TMatrixTSym"):
            return self._symmetric_matrix(kind)
        if self.has_length():
            return Record(self.stream, kind, self.skip())
        record = Record(self.stream, kind, self.at)
        self.at = record.places(kind, self.stream.plan(kind, self.at), self.at)[-1]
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
        if code in CONTAINER_CODES:
            return self.container(row.type.rstrip("*"))
        if code in (codes.POINTERS, codes.POINTERS_AFTER_BOUND, codes.POINTERS_WITH_OPTIONS):
            count = self.count()
            self.at += 4 * (code == codes.POINTERS_AFTER_BOUND)
            return self.pointers(count, code == codes.POINTERS_WITH_OPTIONS)
        if code in OBJECT_CODES:
            return self.inline(row.type.rstrip("*"))
        if code == codes.TEXT:
            return self.text()
        if code in POINTER_CODES:
            return self.pointers(1)[0]
        if 0 < code < 40:
            return self.array(BY_CODE[code % 20], row.length) if row.length else self.number(BY_CODE[code % 20])
        if 40 <= code < 60:
            return self.array(BY_CODE[code - 40], owner[row.counter]) if self.number("B") else None
        cursor = Cursor(self.stream, self.skip())
        if code != 501 or not row.counter:
            return None  # fixed arrays of objects, which no likelihood needs
        cursor.header()
        self.stream.spend(count := owner[row.counter])
        return [cursor.inline(row.type.rstrip("*")) for _ in range(count)]

    def container(self, kind: str) -> Any:
        version, end = self.header()
        contents = self._reader(version)(kind)
        if self.at != end:
            raise Damaged(f"a {kind[:60]} does not have the length that it states")
        return contents

    def _reader(self, version: int) -> Callable[[str], Any]:
        return self._by_member if version & BY_MEMBER else self._item

    def _item(self, kind: str) -> Any:
        head, arguments = template_parts(kind)
        if kind.endswith("*") or head == "unique_ptr":
            return self.pointers(1)[0]
        if head in SEQUENCES:
            count, inner = self.count(), arguments[0]
            if inner in BY_NAME:
                return self.array(BY_NAME[inner], count)
            return self.pointers(count) if inner.endswith("*") else [self._item(inner) for _ in range(count)]
        if kind in ("string", "TString"):
            return self.text()
        if kind in BY_NAME:
            return self.number(BY_NAME[kind])
        if head == "pair":
            return self._item(arguments[0]), self._item(arguments[1])
        if head in MAPS:
            return [(self._item(arguments[0]), self._item(arguments[1])) for _ in range(self.count())]
        return self.inline(kind)

    def _by_member(self, kind: str) -> list[Any]:
        """A container that holds all its items' first members, then all the second ones, and so on."""
        head, arguments = template_parts(kind)
        version = self.number("H")
        checksum = self.number("I") if version == 0 else None
        count = self.count()
        if head in MAPS or arguments[0].startswith("pair<"):
            first, second = (arguments if head in MAPS else template_parts(arguments[0])[1])[:2]
            return list(zip(self._column(first, count), self._column(second, count), strict=True))
        records = [Record(self.stream, arguments[0], self.at, {}) for _ in range(count)]
        if records:
            self._columns(self.stream.layouts.rows(arguments[0], version, checksum), records)
        return records

    def _column(self, kind: str, count: int) -> list[Any]:
        read = self._reader(self.header()[0]) if count and template_parts(kind)[0] in WITH_HEADER else self._item
        return [read(kind) for _ in range(count)]

    def _columns(self, rows: Sequence[Row], records: list[Record]) -> None:
        for row in rows:
            self.stream.spend(len(records))
            if row.code == codes.BASE and row.type not in ("TObject", "TNamed"):
                self._columns(self.stream.layouts.latest(row.type), records)
            elif row.code == codes.CONTAINER:
                for record, value in zip(records, self._column(row.type, len(records)), strict=True):
                    record._members[row.name] = value
            else:
                for record in records:
                    if row.code != codes.BASE:
                        record._members[row.name] = self.member(row, record)
                    elif (named := self.inline(row.type)) is not None:
                        record._members |= {name: named[name] for name in ("fName", "fTitle")}
