"""What no file tells: the classes whose descriptions are wrong, C++'s own types, and what a model never needs."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Records
from hepprof.io.rooworkspace.streams import tables as c

_EVERY_VERSION = (0, 0xFFFF)
# These classes hold RooFit's bookkeeping, and nothing of a pdf's definition. Few of their members are ever needed.
_BOOKKEEPING = "RooAbsPdf RooAbsReal RooAbsArg RooAbsRealLValue RooAbsCategory RooArgProxy RooAbsCollection"


class _Row(NamedTuple):
    name: str
    code: int
    type: str = ""
    use: int = c.KEPT


def _base(name: str) -> _Row:
    return _Row(name, c.BASE, name)


def _classes() -> Iterator[tuple[str, tuple[int, int], Sequence[_Row]]]:
    """The rows of a class, for a range of its versions. They come before the file's."""
    t_object, rest, name = _base("TObject"), _Row("", c.REST), _Row("fName", c.TEXT)
    yield "TNamed", _EVERY_VERSION, [t_object, name, _Row("fTitle", c.TEXT)]
    for kind in ("TList", "THashList", "TSortedList"):
        yield kind, _EVERY_VERSION, [t_object, name, _Row("items", c.POINTERS_WITH_OPTIONS, use=c.SOLE)]
    yield "TObjArray", _EVERY_VERSION, [t_object, name, _Row("items", c.POINTERS_AFTER_BOUND)]
    # Combine writes this one without a description.
    morph = [_Row(side, c.INLINE, "FastTemplate") for side in ("sum", "diff")]
    yield "FastVerticalInterpHistPdfBase::Morph", _EVERY_VERSION, morph
    errors = [_Row(error, c.DOUBLE, use=c.DROPPED) for error in ("_error", "_asymErrLo", "_asymErrHi")]
    variable = [_base("RooAbsRealLValue"), *errors, _Row("_binning", c.POINTER)]
    yield "RooRealVar", (0, 2), variable
    yield "RooRealVar", (3, 3), [*variable, _Row("shared", c.POINTER)]
    yield "RooRealVar", (4, 0xFFFF), [*variable, _Row("shared", c.INLINE, "RooRealVarSharedProperties")]
    yield "RooCategory", (0, 2), [_base("RooAbsCategoryLValue"), rest]
    for kind in ("RooAbsBinning", "RooSharedProperties", "RooAbsPdf"):  # nothing in these bases is ever needed
        yield kind, _EVERY_VERSION, [rest]
    linked = [t_object, _Row("items", c.POINTERS, use=c.SOLE)]
    yield "RooLinkedList", _EVERY_VERSION, linked
    yield "RooLinkedList", (2, 3), [*linked, _Row("_name", c.TEXT)]


def _words() -> Iterator[tuple[str, int, int]]:
    """Names with a space between them, their form, and the code of their numbers or the bytes after a TObject."""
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
    }.items():
        yield names, c.NUMBER, c.LETTERS.index(letter)
    for ending, letter in {"C": "b", "S": "h", "I": "i", "F": "f", "D": "d", "L": "q", "L64": "q"}.items():
        yield f"TArray{ending}", c.T_ARRAY, c.LETTERS.index(letter)
    yield from (("TObject", c.T_OBJECT, 0), ("TRef", c.T_OBJECT, 2), ("TString", c.T_STRING, 0))
    yield from (("string", c.STRING, 0), ("pair", c.PAIR, 0), ("unique_ptr", c.UNIQUE, 0))
    yield "vector list deque set multiset unordered_set", c.SEQUENCE, 0
    yield "map multimap unordered_map", c.MAP, 0
    yield from (("TMatrixTSym", c.SYMMETRIC, 0), ("TStreamerInfo", c.INFO, 0))
    yield _BOOKKEEPING, c.BOOKKEEPING, 0
    yield "_value _unit _boolAttrib _types _stateNames _currentIndex _name", c.KEPT, 0
    yield "_list _arg", c.SOLE, 0


@cache
def known_tables() -> tuple[bytes, Records, Records]:
    """The text, the words and the rows that those of a file are added to. A later word hides an earlier one."""
    text, words, rows = bytearray(c.FIRST_TEXT), list[tuple[int, ...]](), list[tuple[int, ...]]()

    def stored(name: str) -> tuple[int, int]:
        text.extend(name.encode())
        return len(text) - len(name), len(name)

    for kind, versions, own in _classes():
        words.append((*stored(kind), c.CLASS, 0, *versions, -1, len(rows), len(own), 0, 0, -1))
        rows += [(*stored(row.name), row.code, *stored(row.type), 0, -1, -1, row.use, 0) for row in own]
    for names, form, code in _words():
        words += [(*stored(name), form, code, 0, -1, -1, 0, 0, 0, 0, -1) for name in names.split()]
    return bytes(text), np.array(words, c.WORD), np.array(rows, c.ROW)
