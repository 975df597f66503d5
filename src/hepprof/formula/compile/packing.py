"""Named tuples of numbers and arrays as blocks of 64-bit words, which compiled code reads through one address."""

import ctypes
import struct
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from hepprof.arrays import Floats

Matrix = Annotated[Floats, 2]
_AFTER_HEADER = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_ssize_t))  # by an object's address in words


class Field(NamedTuple):
    """A number takes one word. An array takes one for its address, and one for the length of each axis."""

    dtype: np.dtype[Any]
    axes: int


@cache
def fields_of(kind: type) -> list[Field]:
    """From the annotations: `int`, `float`, `Floats`, `Indices`, `Mask`, `Matrix` or `Annotated[Records, dtype]`."""
    fields = []
    for hint in get_type_hints(kind, include_extras=True).values():
        array, detail = get_args(hint) if get_origin(hint) is Annotated else (hint, 1)
        if hint in (int, float):
            fields.append(Field(np.dtype(hint), 0))
        elif isinstance(detail, int):
            fields.append(Field(np.dtype(get_args(get_args(array)[1])[0]), detail))
        else:
            fields.append(Field(np.dtype(detail), 1))
    return fields


@cache
def _format(kind: type) -> struct.Struct:
    return struct.Struct(
        "".join("d" if field == Field(np.dtype(float), 0) else "q" * (1 + field.axes) for field in fields_of(kind))
    )


def address_of(array: np.ndarray) -> int:
    """That of its data, which NumPy's C structure has right after the object's header. `array.ctypes` is far slower."""
    address: int = _AFTER_HEADER[id(array) // 8]
    return address


class Packed:
    """The words of a named tuple, at `address`. It keeps the `source`, whose arrays they point to, alive."""

    __slots__ = ("_words", "address", "source")

    def __init__(self, source: Any) -> None:
        kind: type = type(source)
        words = []
        for value, (dtype, axes) in zip(source, fields_of(kind), strict=True):
            if not axes:
                words.append(value)
            elif (value.dtype is dtype or value.dtype == dtype) and value.ndim == axes and value.flags.c_contiguous:
                words.append(_AFTER_HEADER[id(value) // 8])
                words += value.shape
            else:  # machine code checks nothing itself
                name = next(name for name, own in source._asdict().items() if own is value)
                raise TypeError(f"{kind.__name__}.{name} must be a contiguous array of {dtype} with {axes} axes")
        self.source, self._words = source, bytearray(_format(kind).pack(*words))
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._words))

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.source,)  # addresses mean nothing in another process


def pack(source: Any) -> Packed:
    return Packed(source)
