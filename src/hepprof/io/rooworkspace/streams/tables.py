"""What the compiled decoder works with: the bytes, its place in them, and the classes that it knows."""

from typing import Annotated, Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepprof.arrays import Indices, Records

Bytes = NDArray[np.uint8]
MAX_NAME: Final = 1000  # letters in the name of a type
BUCKETS: Final = 512
# `text` starts with room for two names: the class that Python asks about, and that of the latest pointer.
ASKED, POINTED = 0, MAX_NAME
# Then come those of the one member of a TArray, and of a container that is a base class.
FIRST_TEXT: Final = bytes(2 * MAX_NAME) + b"fArrayitems"
ARRAY_NAME, ARRAY_LETTERS, ITEMS_NAME, ITEMS_LETTERS = 2 * MAX_NAME, 6, 2 * MAX_NAME + 6, 5
T_NAMED: Final = 0  # the first word
KIND, DAMAGED_BASE = 0, 1  # keys beside the names of an object's members

# ROOT's type codes, and some of our own for what its custom streamers write.
BASE, DOUBLE, INLINE, POINTER, TEXT, CONTAINER, LOOP = 0, 8, 62, 64, 65, 500, 501
POINTERS, POINTERS_WITH_OPTIONS, POINTERS_AFTER_BOUND, REST = -2, -3, -4, -5
LETTERS: Final = " bhiqfi df BHIQIqQ? "  # by the code of a number, as NumPy has them
SIZES: Final = np.array([0 if letter == " " else np.dtype(letter).itemsize for letter in LETTERS])

# What a name stands for. A class has rows; one for BOOKKEEPING gives only the members that are KEPT or SOLE.
# Inside another object, one with a SOLE member is given as that member alone.
UNKNOWN, CLASS, BOOKKEEPING, KEPT, SOLE, INFO, NUMBER, T_STRING, T_OBJECT, T_ARRAY, SYMMETRIC, UNIQUE, PAIR = range(13)
STRING, SEQUENCE, MAP = range(13, 16)  # these have a header of their own
DROPPED: Final = UNKNOWN

# Why decoding has stopped. The first two end all of it; any other only the member that it is found in.
OVERSPENT, FULL, PAST_END, NO_LENGTH, WRONG_LENGTH, UNDESCRIBED, NO_OBJECT, NO_CLASS, TOO_DEEP, BAD_ROW = range(1, 11)
CAUSES: Final = {
    OVERSPENT: "it states more contents than it has room for",
    PAST_END: "an object, a list or a text is longer than the file",
    NO_LENGTH: "an object does not state its length",
    WRONG_LENGTH: "a {kind} does not have the length that it states",
    UNDESCRIBED: "the file does not describe version {version} of the class {kind!r}",
    NO_OBJECT: "a pointer leads to no object",
    NO_CLASS: "an object has no class",
    TOO_DEEP: "its objects or types are nested too deeply",
    BAD_ROW: "the description of the class {kind!r} makes no sense",
}
# The decoder's tasks.
INDEX, DECODE, DESCRIBE, LIST_ROWS, MEMBERS, ITEM, BY_MEMBER, COLUMNS = range(8)


def _record(fields: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in fields.split()], align=True)


# A name is a start in `text` and a number of letters. A WORD holds for the versions from `low` to `high`, and `next`
# is the one after it in its bucket; the first word of a class says which of them was `used` last. A ROW is a member or
# a base class: `length` is that of a fixed array, `counter` and `counter_class` are the hashes of the member that holds
# the length of a variable one, and `seen` is where the member was last met.
WORD = _record("name letters form code low high checksum row rows hash next used")
ROW = _record("name letters code type type_letters length counter counter_class use seen")
STATE = _record("at written budget depth error culprit culprit_letters version sole sole_end is_hidden words rows text")


class Tables(NamedTuple):
    """`shift` turns a place in `raw` into a tag. The decoder calls `itself`, since numba's helpers cannot recurse."""

    raw: Bytes
    out: Bytes
    state: Annotated[Records, STATE]
    text: Bytes
    words: Annotated[Records, WORD]
    rows: Annotated[Records, ROW]
    buckets: Indices
    shift: int
    itself: int
    address: Indices  # of these tables
