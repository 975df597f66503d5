"""A ROOT file's descriptions of its classes, its streamer infos."""

import struct

from hepprof.io.root.keys import KeyIndex
from hepprof.io.rooworkspace.graph import Lazy
from hepprof.io.rooworkspace.layouts import (
    BASE,
    CONTAINER,
    WITH_HEADER,
    Damaged,
    Description,
    Layouts,
    Row,
    template_parts,
    type_name,
)
from hepprof.io.rooworkspace.records import Cursor, Record, Stream
from hepprof.io.rooworkspace.wire import HAS_LENGTH, NEW_CLASS, TWO_WORDS, name_at, text_at

_HEADER = 6
_ELEMENT = struct.Struct(">i4xi24x")  # of a member's description: its type code, and its length if it is an array


def layouts_of(keys: KeyIndex) -> Layouts:
    infos: dict[str, list[Record]] = {}
    for info in Stream(keys, keys.descriptions(), Layouts({}), "TList").top["items"]:
        if info.kind == "TStreamerInfo":
            infos.setdefault(type_name(info.name), []).append(info)
    return Layouts(Lazy(infos, lambda versions: [_description(info) for info in versions]))


def _description(info: Record) -> Description:
    """A TNamed, the checksum, the version, and a pointer to a TObjArray of elements."""
    stream, raw = info.stream, info.stream.bytes
    end, at = _extent(raw, info.at)[0], _extent(raw, info.at + _HEADER)[0]
    checksum, version = TWO_WORDS(raw, at)
    array_end, at = _extent(raw, at + 8)
    cursor = Cursor(stream, text_at(raw, name_at(raw, at))[1])
    count, at, rows = cursor.count(), cursor.at + 4, []
    for _ in range(count):
        at, element = _extent(raw, at)
        name, place = text_at(raw, name_at(raw, element))
        place = place + 1 + raw[place] if raw[place] < 255 else text_at(raw, place)[1]  # the title
        code, length = _ELEMENT.unpack_from(raw, place)
        kind = type_name(text_at(raw, place + _ELEMENT.size)[0])
        if kind != "BASE":
            has_counter = 40 <= code < 60 or code == 501
            rows.append(Row(name, code, kind, length, _counter(raw, element) if has_counter else ""))
        elif ("<" in name and template_parts(name)[0] in WITH_HEADER) or name == "string":
            rows.append(Row("items", CONTAINER, type_name(name)))
        elif code != -1:  # a TObject that the class leaves out
            rows.append(Row(name, BASE, type_name(name)))
    if not at == array_end == end:
        raise Damaged("a TStreamerInfo does not have the length that it states")
    return version, checksum, rows


def _counter(raw: bytes, element: int) -> str:
    """The member that holds an array's length. The element of a fixed array ends with its base class."""
    place = _extent(raw, element + _HEADER)[0]
    return text_at(raw, place + 4)[0] if place < _extent(raw, element)[0] else ""


def _extent(raw: bytes, at: int) -> tuple[int, int]:
    """Where something that starts with its length ends; and if it is a pointer, where its object starts."""
    length, tag = TWO_WORDS(raw, at)
    if length >> 30 != 1:
        raise Damaged("an object does not state its length")
    return at + 4 + length - HAS_LENGTH, raw.index(0, at + 8) + 1 if tag == NEW_CLASS else at + 8
