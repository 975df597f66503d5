"""ROOT's histograms: a TH1D or TH1F straight from its bytes, and any other from uproot.

A model has thousands of histograms with a few binnings. ROOT starts the axes and the looks of each with their length,
so they can be stepped over, and each binning is decoded once.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.io.root.keys import string_at
from hepprof.model.histograms import Axis

CELL_TYPES = {b"TH1D": ">f8", b"TH1F": ">f4"}
_TH1_VERSIONS, _AXIS_VERSIONS = range(5, 9), range(9, 11)
_HAS_LENGTH = 0x40000000
_HEADER = 6  # an object's length and version
_STATISTICS = 2 * 2 + 8 * 8  # from fBarOffset to fNormFactor
_IS_REFERENCED, _CAN_EXTEND = 1 << 4, 1 << 21
_integer_at = struct.Struct(">I").unpack_from


class PackedTH1(NamedTuple):
    """A histogram's members as the file has them. `binning` is the name of its class, followed by its x axis.

    `squares` is empty if the histogram keeps no sums of squared weights, and None if they were not asked for.
    """

    binning: bytes
    cells: bytes
    squares: bytes | None

    @property
    def cell_type(self) -> str:
        return CELL_TYPES[self.binning[:4]]


def packed_th1(class_name: bytes, raw: bytes, with_errors: bool) -> PackedTH1 | None:
    """None if the bytes are not laid out as expected, or if entries wait in a buffer."""
    try:
        axis = _after(raw, 2 * _HEADER, 4) + 4  # TNamed, three kinds of attributes, and fNcells
        axis_end, (size,) = _after(raw, axis), _integer_at(raw, axis - 4)
        contours = _after(raw, axis_end, 2) + _STATISTICS
        squares = contours + 8 + 8 * _integer_at(raw, contours)[0]
        option = squares + 8 * _integer_at(raw, squares - 4)[0]
        (buffer_size,) = _integer_at(raw, _after(raw, string_at(raw, option)[1]))  # after the list of functions
        cells = _after(raw, _HEADER) + 4
    except (struct.error, ValueError, IndexError):
        return None
    is_whole = len(raw) - cells == size * (8 if class_name == b"TH1D" else 4) and option - squares in (0, 8 * size)
    if buffer_size or not is_whole or size < 3 or raw[2 * _HEADER - 1] not in _TH1_VERSIONS:
        return None
    return PackedTH1(class_name + raw[axis:axis_end], raw[cells:], raw[squares:option] if with_errors else None)


def plain_axis(binning: bytes) -> Axis | None:
    """None for an axis with labels, or one that is not laid out as expected."""
    raw = binning[4:]
    try:
        (bits,) = _integer_at(raw, 2 * _HEADER + 6)
        title = string_at(raw, string_at(raw, 2 * _HEADER + (12 if bits & _IS_REFERENCED else 10))[1])[0]
        position = _after(raw, _HEADER, 2)
        bins, low, high, count = struct.unpack_from(">iddI", raw, position)
        edges = np.frombuffer(raw, ">f8", count, position + 24).astype(float)
        (labels,) = _integer_at(raw, string_at(raw, position + 24 + 8 * count + 11)[1])  # after the format of times
    except (struct.error, ValueError, IndexError):
        return None
    if labels or raw[_HEADER - 1] not in _AXIS_VERSIONS or count not in (0, bins + 1) or not 0 < bins < 2**24:
        return None
    return Axis(edges if count else np.linspace(low, high, bins + 1), title.decode(errors="surrogateescape"))


def cells_and_squares(histogram: Any, what: str) -> tuple[Floats, Floats]:
    """The contents of uproot's histogram and its sums of squared weights, with flow bins.

    ROOT fills in the entries of a histogram's buffer when it is first read.
    """
    cells = np.array(histogram.values(flow=True), dtype=float)
    kept = np.array(histogram.member("fSumw2"), dtype=float)
    squares = kept.reshape(cells.shape[::-1]).T if kept.size == cells.size else np.abs(cells)
    buffer = np.asarray(histogram.member("fBuffer", none_if_missing=True) if histogram.member("fBufferSize") else [])
    if not buffer.size or buffer[0] <= 0:  # a negative count marks entries that are filled in already
        return cells, squares
    weights, *points = buffer[1 : 1 + int(buffer[0]) * (1 + cells.ndim)].reshape(-1, 1 + cells.ndim).T
    bins = tuple(np.searchsorted(axis.edges(), x, "right") for axis, x in zip(histogram.axes, points, strict=True))
    for axis, index in zip(histogram.axes, bins, strict=True):
        grows = axis.member("@fBits") & _CAN_EXTEND and ((index == 0) | (index > len(axis))).any()
        if grows or axis.low >= axis.high:
            raise InputError(
                f"{what} was written before ROOT had chosen its bins; call BufferEmpty(1) on it before writing"
            )
    np.add.at(cells, bins, weights)
    np.add.at(squares, bins, weights**2)
    return cells, squares


def _after(raw: bytes, position: int, objects: int = 1) -> int:
    for _ in range(objects):
        (length,) = _integer_at(raw, position)
        if not length & _HAS_LENGTH:
            raise ValueError
        position += 4 + length - _HAS_LENGTH
    return position
