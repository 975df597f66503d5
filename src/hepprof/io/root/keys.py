"""The objects of a ROOT file by name, as bytes.

A card may name tens of thousands of small histograms. uproot spends far longer on its own object for each key than it
takes to unpack the histogram, and importing it takes longer than most fits.
"""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from isal import isal_zlib

_LARGE_FILE, _LARGE_RECORD = 1_000_000, 1000  # above these versions, positions have 64 bits
_KEY, _LARGE_KEY = struct.Struct(">ihi4xHhI4x"), struct.Struct(">ihi4xHhq8x")
_BLOCK_HEADER = 9
_DIRECTORIES = (b"TDirectory", b"TDirectoryFile")


class Key(NamedTuple):
    class_name: bytes
    cycle: int
    start: int
    stop: int
    unpacked_size: int
    header_size: int


class KeyIndex:
    """Lists each directory when it is first needed. A damaged file raises whatever `struct` or `isal` do."""

    def __init__(self, content: mmap) -> None:
        if content[:4] != b"root":
            raise ValueError("it does not begin like one")
        version, begin = struct.unpack_from(">ii", content, 4)
        (name_size,) = struct.unpack_from(">i", content, 28 if version < _LARGE_FILE else 36)
        self._content, self._top = content, begin + name_size
        self._listings: dict[str, dict[bytes, list[Key]]] = {}

    def cycles(self, path: str) -> list[Key]:
        """The keys of one name, such as `folder/name` or `name;2`, in the order in which the file lists them."""
        folder, _, name = path.rpartition("/")
        listing = self._listings[folder] if folder in self._listings else self._listing(folder)
        if (keys := listing.get(name.encode(errors="surrogateescape"))) is not None:
            return keys
        name, _, cycle = name.rpartition(";")
        return [key for key in listing.get(name.encode(errors="surrogateescape"), ()) if str(key.cycle) == cycle]

    def names(self, class_name: bytes) -> Iterator[str]:
        """The paths of the objects of one class, in all directories."""
        folders, seen = [""], set[int]()
        for folder in folders:
            for name, keys in self._listing(folder).items():
                path = "/".join(filter(None, [folder, name.decode(errors="surrogateescape")]))
                if any(key.class_name == class_name for key in keys):
                    yield path
                elif keys[0].class_name in _DIRECTORIES and keys[0].start not in seen:
                    seen.add(keys[0].start)
                    folders.append(path)

    def descriptions(self) -> Key:
        """The key of the list that describes the file's classes."""
        is_large = struct.unpack_from(">i", self._content, 4)[0] >= _LARGE_FILE
        (seek,) = struct.unpack_from(">45xq" if is_large else ">37xI", self._content)
        return self.at(seek, b"TList")

    def at(self, seek: int, class_name: bytes) -> Key:
        """A key that no directory lists, by its place in the file."""
        stored_size, _, unpacked_size, header_size, cycle, _ = _KEY.unpack_from(self._content, seek)
        return Key(class_name, cycle, seek + header_size, seek + stored_size, unpacked_size, header_size)

    def unpacked(self, key: Key) -> bytes:
        packed = self._content[key.start : key.stop]
        if len(packed) != key.stop - key.start:
            raise ValueError("an object lies beyond its end")
        if len(packed) == key.unpacked_size:
            return packed
        if packed[:2] == b"ZL" and int.from_bytes(packed[6:_BLOCK_HEADER], "little") == key.unpacked_size > 0:
            inflater = isal_zlib.decompressobj()
            raw = inflater.decompress(packed[_BLOCK_HEADER:], key.unpacked_size + 1)
            if not inflater.eof:  # only then has the checksum been tested
                raise ValueError("an object does not unpack to its stated size")
            return raw
        import uproot

        chunk, cursor = uproot.source.chunk.Chunk.wrap(None, packed), uproot.source.cursor.Cursor(0)
        return bytes(uproot.compression.decompress(chunk, cursor, {}, len(packed), key.unpacked_size).raw_data)

    def _listing(self, folder: str) -> dict[bytes, list[Key]]:
        place = ""
        if place not in self._listings:
            self._listings[place] = self._keys(self._top)
        listing = self._listings[place]
        for name in filter(None, folder.split("/")):
            place = f"{place}/{name}" if place else name
            if place not in self._listings:
                keys = listing.get(name.encode(errors="surrogateescape"), ())
                start = next((key.start for key in keys if key.class_name in _DIRECTORIES), None)
                self._listings[place] = {} if start is None else self._keys(start)
            if not (listing := self._listings[place]):
                break
        self._listings[folder] = listing
        return listing

    def _keys(self, directory: int) -> dict[bytes, list[Key]]:
        (version,) = struct.unpack_from(">h", self._content, directory)
        size, start = struct.unpack_from(
            ">10xi12xI" if version <= _LARGE_RECORD else ">10xi20xq", self._content, directory
        )
        listing: dict[bytes, list[Key]] = {}
        if not start:
            return listing
        table = self._content[start : start + size + 8]  # ROOT may leave the count out of the size
        (position,) = struct.unpack_from(">H", table, 14)
        (count,), position = struct.unpack_from(">i", table, position), position + 4
        for _ in range(count):
            layout = _KEY if table[position + 4] * 256 + table[position + 5] <= _LARGE_RECORD else _LARGE_KEY
            stored_size, _, unpacked_size, header_size, cycle, seek = layout.unpack_from(table, position)
            class_name, position = string_at(table, position + layout.size)
            name, position = string_at(table, position)
            position = string_at(table, position)[1]
            key = Key(class_name, cycle, seek + header_size, seek + stored_size, unpacked_size, header_size)
            listing.setdefault(name, []).append(key)
        return listing


def string_at(raw: bytes, position: int) -> tuple[bytes, int]:
    """A `TString`, and the position after it."""
    size, position = raw[position], position + 1
    if size == 255:
        size, position = int.from_bytes(raw[position : position + 4]), position + 4
    return raw[position : position + size], position + size
