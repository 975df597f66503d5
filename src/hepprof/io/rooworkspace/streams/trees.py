"""The columns of a TTree with one number in each entry of a branch, which is how older datasets are stored."""

import struct

import numpy as np

from hepprof.arrays import Floats
from hepprof.io.root.keys import KeyIndex
from hepprof.io.rooworkspace.streams.records import MAX_BYTES, Damaged, Record, unpacked

_LEAVES = {"TLeafD": ">f8", "TLeafF": ">f4", "TLeafI": ">i4"}
# A basket's header is a key's, which states its size, and ends with the end of the contents and with flags.
_HEADER_SIZE, _HEADER_END = struct.Struct(">14xH"), struct.Struct(">IB")
_HAS_ONLY_CONTENTS = 12  # the flags of a basket without a table of offsets


def column_of(branch: Record, keys: KeyIndex) -> Floats:
    """Full baskets are keys of the file, and any others are inside the branch."""
    entries, (leaf,) = int(branch["fEntries"]), branch["fLeaves"]["items"]
    if not 0 <= entries <= MAX_BYTES // 8:
        raise Damaged(f"a tree of {entries:,} entries is over the limit of {MAX_BYTES // 8:,}")
    dtype, inside, content = np.dtype(_LEAVES[leaf.kind]), branch["fBaskets"]["items"], bytearray()
    for index, seek in enumerate(branch["fBasketSeek"].tolist()):
        if len(content) >= entries * dtype.itemsize:
            break
        piece = unpacked(keys, keys.at(seek, b"TBasket")) if seek else _contents(inside[index])
        if not piece:
            break
        content += piece
    if len(content) != entries * dtype.itemsize:
        raise Damaged(f"the branch {branch.name!r} does not hold the {entries:,} entries that it states")
    return np.frombuffer(content, dtype).astype(np.float64)


def _contents(basket: Record) -> bytes:
    """After its header comes its buffer, which begins with room for the header."""
    raw = basket.stream.bytes
    (size,) = _HEADER_SIZE.unpack_from(raw, basket.at)
    end, flags = _HEADER_END.unpack_from(raw, basket.at + size - _HEADER_END.size)
    return raw[basket.at + 2 * size : basket.at + size + end] if flags == _HAS_ONLY_CONTENTS else b""
