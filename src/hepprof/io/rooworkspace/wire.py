"""How ROOT writes numbers, text and the members of a class. All numbers are big-endian."""

import re
import struct
from collections.abc import Sequence

from hepprof.io.rooworkspace import layouts as codes
from hepprof.io.rooworkspace.layouts import Damaged, Row

HAS_LENGTH, NEW_CLASS, IS_CLASS, BY_MEMBER, IS_REFERENCED = 0x40000000, 0xFFFFFFFF, 0x80000000, 0x4000, 16
BY_CODE = dict(zip((1, 2, 3, 4, 5, 6, 8, 9, 11, 12, 13, 14, 15, 16, 17, 18), "bhiqfidfBHIQIqQ?", strict=True))
BY_NAME = {
    name: letter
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
    }.items()
    for name in names.split()
}
STRUCTS = {letter: struct.Struct(f">{letter}") for letter in "bhiqfdBHIQ?"}
WORD, TWO_WORDS, HEADER = (struct.Struct(form).unpack_from for form in (">I", ">II", ">IH"))
POINTER_CODES, OBJECT_CODES, CONTAINER_CODES = (64, 69), (codes.BASE, 61, 62, 63, 66, 67, 68), (300, 365, 500)
_HEADERS = re.compile(rb"(?:[\x40-\x7f].....)*+", re.DOTALL).match

# How to get past a member, unless its size is fixed. The first three usually start with their length.
OBJECT, POINTER, CONTAINER, TEXT, T_OBJECT, BY_READING = range(-1, -7, -1)
_STEPS = {
    **dict.fromkeys(OBJECT_CODES, OBJECT),
    **dict.fromkeys(POINTER_CODES, POINTER),
    **dict.fromkeys(CONTAINER_CODES, CONTAINER),
    codes.TEXT: TEXT,
}
_SIZES = {code: STRUCTS[BY_CODE[code % 20]].size for code in range(40) if code % 20 in BY_CODE}


class Plan:
    """The way through the bytes of one version of a class, in `steps`. A run of numbers is one step, of its size.

    `members` has the step of each, its offset within that, and its row. `bases` have the step and the class.
    """

    __slots__ = ("bases", "header", "is_whole", "members", "rows", "steps", "version")

    def __init__(self, rows: Sequence[Row], version: int, header: int) -> None:
        self.version, self.header, self.is_whole = version, header, True
        self.steps: list[int] = []
        self.rows: list[Row] = []  # the first of each step
        self.members: dict[str, tuple[int, int, Row]] = {}
        self.bases: list[tuple[int, str]] = []
        steps, members = self.steps, self.members
        for row in rows:
            name, code, kind, length, _ = row
            if code == codes.REST:
                self.is_whole = False
                break
            if code in _SIZES:
                if length < 0:
                    raise Damaged("an array has a negative length")
                step = _SIZES[code] * (length or 1)
                if steps and steps[-1] > 0:
                    members[name] = len(steps) - 1, steps[-1], row
                    steps[-1] += step
                    continue
            elif (step := _STEPS.get(code, BY_READING)) == OBJECT and kind.startswith(("TO", "TR", "TA", "TM")):
                is_special = kind.rstrip("*") in ("TObject", "TRef") or kind.startswith(("TArray", "TMatrixTSym"))
                step = T_OBJECT if kind == "TObject" else BY_READING if is_special else OBJECT
            if code != codes.BASE:
                members[name] = len(steps), 0, row
            elif step != T_OBJECT:
                self.bases.append((len(steps), kind))
            steps.append(step)
            self.rows.append(row)


def text_at(raw: bytes, at: int) -> tuple[str, int]:
    """A TString, and the place after it."""
    end = at + 1 + raw[at]
    if raw[at] == 255:
        at += 4
        if (end := at + 1 + WORD(raw, at - 3)[0]) > len(raw):
            raise Damaged("a text is longer than the file")
    return raw[at + 1 : end].decode("utf-8", "replace"), end


def name_at(raw: bytes, at: int) -> int:
    """Where the name is, in anything whose first bases lead to TNamed: after their headers, and a TObject."""
    at = _HEADERS(raw, at).end()  # type: ignore[union-attr]
    return at + (12 if raw[at + 9] & IS_REFERENCED else 10)
