"""Reading ROOT's big-endian bytes, and writing values in the format of `marshal`, from which Python builds them.

Machine code checks nothing itself, so these are the only functions that touch `raw` and `out`, and each tests its
places. After a failure they read zeros, and their callers' loops end.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepprof.formula.compile.jit import call_entry, helper
from hepprof.io.rooworkspace.streams import tables as c
from hepprof.io.rooworkspace.streams.tables import Bytes, Tables

# In compiled code this widens a byte, so that it can be shifted.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]
HAS_LENGTH, _IS_REFERENCED, _MAX_DEPTH = 0x40000000, 16, 200
NONE, LIST, TUPLE, DICT, END, _INT, _FLOAT, _TRUE, FALSE, _LATIN, _BYTES = b"N[({0igTFas"
_STD, _CONST, _S = int.from_bytes(b"std::"), int.from_bytes(b"const"), ord("s")  # c differs from s by the bit 16
ARRAY, TABLE, DAMAGE = -1, -2, -3  # a tuple starts with one of these, or with the tag of an object


@helper
def fail(t: Tables, cause: int) -> None:
    if not t.state[0].error:
        t.state[0].error = cause


@helper
def blame(t: Tables, cause: int, kind: int, letters: int) -> None:
    s = t.state[0]
    if not s.error:
        s.error, s.culprit, s.culprit_letters = cause, kind, letters


@helper
def spend(t: Tables, items: int) -> None:
    """No byte of a sound file is decoded twice, but objects of a damaged one can overlap without end."""
    s = t.state[0]
    s.budget -= items
    if s.budget < 0:
        s.error = c.OVERSPENT


@helper
def recurse(t: Tables, task: int, first: int, second: int) -> None:
    """Both arguments are below 2³⁰."""
    s = t.state[0]
    if s.depth >= _MAX_DEPTH:
        fail(t, c.TOO_DEEP)
    if not s.error:
        s.depth += 1
        call_entry(t.itself, t.address[0], task << 60 | first << 30 | second)
        s.depth -= 1


@helper
def peek(t: Tables, at: int, size: int) -> int:
    """An unsigned number; 0 outside the bytes."""
    raw, value = t.raw, 0
    if 0 <= at <= len(raw) - size:
        if size == 4:  # most are, and loops are not unrolled
            return as_int(raw[at]) << 24 | as_int(raw[at + 1]) << 16 | as_int(raw[at + 2]) << 8 | as_int(raw[at + 3])
        for index in range(at, at + size):
            value = value << 8 | as_int(t.raw[index])
    return value


@helper
def advance(t: Tables, size: int) -> int:
    """Steps over so many bytes, and returns where they start."""
    s = t.state[0]
    if not 0 <= size <= len(t.raw) - s.at:
        fail(t, c.PAST_END)
    elif not s.error:
        s.at += size
        return as_int(s.at - size)
    return -1


@helper
def number(t: Tables, size: int) -> int:
    return peek(t, advance(t, size), size)


@helper
def count(t: Tables) -> int:
    """The length of a list, whose items take at least a byte each."""
    found = number(t, 4)
    if found > len(t.raw) - t.state[0].at:
        fail(t, c.PAST_END)
    else:
        spend(t, found)
    return 0 if t.state[0].error else found


@helper
def end_of(t: Tables, at: int) -> int:
    """Where something that starts with its length ends; -1 if it does not start so."""
    word = peek(t, at, 4)
    return at + 4 + word - HAS_LENGTH if word >> 30 == 1 else -1


@helper
def skip(t: Tables) -> int:
    """Steps over something that starts with its length, and returns where that was."""
    end = end_of(t, t.state[0].at)
    if end < 0:
        fail(t, c.NO_LENGTH)
    return advance(t, end - t.state[0].at)


@helper
def version_of(t: Tables) -> int:
    """Steps over a header."""
    advance(t, 4 * (end_of(t, t.state[0].at) >= 0))
    return number(t, 2)


@helper
def past_object(t: Tables, at: int) -> int:
    """A TObject has a version, an id, and flags that say whether a process id follows."""
    return at + (12 if peek(t, at + 9, 1) & _IS_REFERENCED else 10)


@helper
def past_headers(t: Tables, at: int) -> int:
    """A first base class starts right after the header. This is the innermost one."""
    for _ in range(_MAX_DEPTH):
        if end_of(t, at) < 0:
            break
        at += 6
    return at


@helper
def text(t: Tables) -> tuple[int, int]:
    """The start and the size of a TString."""
    size = number(t, 1)
    if size == 255:
        size = number(t, 4)
    start = advance(t, size)
    return (0, 0) if start < 0 else (start, size)


@helper
def copy_name(t: Tables, start: int, size: int, to: int, is_type: bool) -> int:
    """Puts it into `text`, a type without spaces, `const` and `std::`, and returns the number of letters there."""
    if start < 0 or not 0 <= size <= min(c.MAX_NAME, len(t.raw) - start, len(t.text) - to):
        fail(t, c.NO_CLASS)
        return 0
    letters, at = 0, start
    while at < start + size:
        five = peek(t, at, 5) if is_type and t.raw[at] | 16 == _S and at + 5 <= start + size else 0
        is_const = five == _CONST and not (at > start and _is_in_word(peek(t, at - 1, 1)))
        if five == _STD or (is_const and not (at + 5 < start + size and _is_in_word(peek(t, at + 5, 1)))):
            at += 4
        elif t.raw[at] != 32 or not is_type:
            t.text[to + letters] = t.raw[at]
            letters += 1
        at += 1
    return letters


@helper
def _is_in_word(letter: int) -> bool:
    return 48 <= letter <= 57 or 97 <= letter | 32 <= 122 or letter == 95


@helper
def _room(t: Tables, size: int) -> int:
    """Where so many bytes may be written; -1 if nowhere."""
    s = t.state[0]
    if size > len(t.out) - s.written:
        s.error = c.OVERSPENT if s.budget < 0 else c.FULL
        return -1
    s.written += size
    return as_int(s.written - size)


@helper
def put(t: Tables, mark: int, value: int, size: int) -> None:
    """A mark, and so many bytes of a number."""
    at = _room(t, 1 + size)
    if at >= 0:
        t.out[at] = mark
        for index in range(size):
            t.out[at + 1 + index] = value >> 8 * index & 255


@helper
def put_mark(t: Tables, mark: int) -> None:
    put(t, mark, 0, 0)


@helper
def put_int(t: Tables, value: int) -> None:
    put(t, _INT, value, 4)


@helper
def put_tuple(t: Tables, size: int, first: int, second: int) -> None:
    """The start of one."""
    put(t, TUPLE, size, 4)
    put_int(t, first)
    put_int(t, second)


@helper
def put_list(t: Tables, size: int) -> None:
    put(t, LIST, size, 4)


@helper
def _put_letters(t: Tables, source: Bytes, start: int, size: int, may_be_utf8: bool) -> None:
    spend(t, size >> 5)
    if start < 0 or not 0 <= size <= len(source) - start:
        fail(t, c.PAST_END)
    elif not t.state[0].error:
        mark = t.state[0].written
        put(t, _LATIN, size, 4)
        at = _room(t, size)
        if not t.state[0].error:
            for index in range(size):
                t.out[at + index] = source[start + index]
                if may_be_utf8 and source[start + index] > 127:
                    t.out[mark] = _BYTES


@helper
def put_text(t: Tables, start: int, size: int) -> None:
    """From `raw`; as bytes unless it is ASCII."""
    _put_letters(t, t.raw, start, size, True)


@helper
def put_name(t: Tables, start: int, letters: int) -> None:
    """From `text`."""
    _put_letters(t, t.text, start, letters, False)


@helper
def put_array(t: Tables, code: int, length: int) -> None:
    """Where its numbers are, which are not copied. The length -1 stands for a single number."""
    if not (0 <= code < len(c.SIZES) and c.SIZES[code]):
        fail(t, c.BAD_ROW)
    else:
        put_tuple(t, 4, ARRAY, code)
        put_int(t, advance(t, c.SIZES[code] * abs(length)))
        put_int(t, length)


@helper
def put_number(t: Tables, code: int) -> None:
    if code == 18:
        put_mark(t, _TRUE if number(t, 1) else FALSE)
    elif code == c.DOUBLE:
        put(t, _FLOAT, number(t, 8), 8)
    elif code in (3, 6):
        put_int(t, number(t, 4))
    else:
        put_array(t, code, -1)


@helper
def keep_only(t: Tables, mark: int, start: int, stop: int) -> None:
    """Of what has been written since the mark."""
    if 0 <= mark <= start <= stop <= t.state[0].written:
        for index in range(stop - start):
            t.out[mark + index] = t.out[start + index]
        t.state[0].written = mark + stop - start


@helper
def put_damage(t: Tables, mark: int) -> None:
    """Takes back what has been written since the mark, and gives the error as a value instead."""
    s = t.state[0]
    if s.error > c.FULL:
        cause, s.error, s.written = s.error, 0, mark
        put_tuple(t, 4, DAMAGE, cause)
        put_name(t, s.culprit, min(s.culprit_letters, 60))
        put_int(t, s.version)
