"""The contents of a TH1D or TH1F, taken straight from its bytes.

A model has thousands of histograms with a few binnings, and uproot spends most of its time on each one's three axes
and its looks. ROOT starts each of those with its length, so they can be stepped over.
"""

import struct
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hepprof.arrays import Floats
from hepprof.model.templates.histograms import Histogram

_TYPES = {"TH1D": ">f8", "TH1F": ">f4"}
_HAS_LENGTH = 0x40000000
_HEADER = 6  # an object's length and version
_STATISTICS = 2 * 2 + 8 * 8  # from fBarOffset to fNormFactor


@dataclass(frozen=True)
class BareTH1:
    """A UHI histogram without axes. Those with the same `binning` have the same class, version and axis."""

    binning: tuple[str, bytes, bytes]
    cells: Floats
    squares: Floats
    axes = ()
    kind = "COUNT"

    @classmethod
    def of(cls, key: Any) -> Self | None:
        """From uproot's key; None for another class, or bytes that are not laid out as expected."""
        if key.fClassName not in _TYPES:
            return None
        raw = key.get_uncompressed_chunk_cursor()[0].raw_data.tobytes()
        try:
            axis = _after(raw, 2 * _HEADER, 4) + 4  # TNamed, three kinds of attributes, and fNcells
            _, after_contours = _array(raw, _after(raw, axis, 3) + _STATISTICS, ">f8")
            squares, _ = _array(raw, after_contours, ">f8")
            cells, end = _array(raw, _after(raw, _HEADER), _TYPES[key.fClassName])
        except (struct.error, ValueError):
            return None
        if end != len(raw) or len(cells) != int.from_bytes(raw[axis - 4 : axis]):
            return None
        binning = key.fClassName, raw[_HEADER + 4 : 2 * _HEADER], raw[axis - 4 : _after(raw, axis)]
        return cls(binning, cells, np.where(squares > 0, squares, 0.0) if len(squares) == len(cells) else abs(cells))

    def values(self, flow: bool = False) -> Floats:
        return self.cells if flow else self.cells[1:-1]

    def variances(self) -> Floats:
        return self.squares[1:-1]

    def agrees_with(self, whole: Histogram) -> bool:
        same_variances = whole.variances is not None and np.array_equal(self.variances(), whole.variances)
        return same_variances and np.array_equal(self.values(), whole.values)


def _after(raw: bytes, position: int, objects: int = 1) -> int:
    for _ in range(objects):
        (length,) = struct.unpack_from(">I", raw, position)
        if not length & _HAS_LENGTH:
            raise ValueError
        position += 4 + length - _HAS_LENGTH
    return position


def _array(raw: bytes, position: int, dtype: str) -> tuple[Floats, int]:
    (count,) = struct.unpack_from(">I", raw, position)
    array = np.frombuffer(raw, dtype, count, position + 4)
    return array.astype(np.float64), position + 4 + array.nbytes
