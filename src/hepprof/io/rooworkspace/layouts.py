"""Which members a C++ class has on disk: from the file's own descriptions, or from here where those are wrong."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

# ROOT's type codes, and some of our own for what its custom streamers write.
BASE, DOUBLE, INLINE, POINTER, TEXT, CONTAINER = 0, 8, 62, 64, 65, 500
POINTERS, POINTERS_WITH_OPTIONS, POINTERS_AFTER_BOUND, REST = -2, -3, -4, -5
SEQUENCES = frozenset({"vector", "list", "deque", "set", "multiset", "unordered_set"})
MAPS = frozenset({"map", "multimap", "unordered_map"})
WITH_HEADER = SEQUENCES | MAPS | {"string"}
_PROXY = re.compile(r"Roo(Real|Template|Category|List|Set|Collection|Arg)Proxy")


class Damaged(Exception):
    """The bytes are not what the descriptions say."""


class Row(NamedTuple):
    """One member or base class. `length` is that of a fixed array; `counter` names the length of a variable one."""

    name: str
    code: int
    type: str = ""
    length: int = 0
    counter: str = ""

    @property
    def is_proxy(self) -> bool:
        """Whether a RooFit class refers to its arguments through it."""
        return _PROXY.match(self.type) is not None


def _base(name: str) -> Row:
    return Row(name, BASE, name)


_OBJECT, _REST = _base("TObject"), Row("", REST)
_LIST = [_OBJECT, Row("fName", TEXT), Row("items", POINTERS_WITH_OPTIONS)]
_FIXED: dict[str, list[Row]] = {
    "TNamed": [_OBJECT, Row("fName", TEXT), Row("fTitle", TEXT)],
    **dict.fromkeys(("TList", "THashList", "TSortedList"), _LIST),
    "TObjArray": [_OBJECT, Row("fName", TEXT), Row("items", POINTERS_AFTER_BOUND)],
    # Combine writes this one without a description.
    "FastVerticalInterpHistPdfBase::Morph": [Row("sum", INLINE, "FastTemplate"), Row("diff", INLINE, "FastTemplate")],
}


def _real_variable(version: int) -> list[Row]:
    errors = [Row(name, DOUBLE) for name in ("_error", "_asymErrLo", "_asymErrHi")]
    shared = [Row("shared", POINTER if version == 3 else INLINE, "RooRealVarSharedProperties")] * (version >= 3)
    return [_base("RooAbsRealLValue"), *errors, Row("_binning", POINTER), *shared]


# None stands for the file's description.
_BY_VERSION: dict[str, Callable[[int], list[Row] | None]] = {
    "RooRealVar": _real_variable,
    "RooCategory": lambda version: [_base("RooAbsCategoryLValue"), _REST] if version < 3 else None,
    "RooAbsBinning": lambda version: [_base("TObject" if version == 1 else "TNamed"), _REST],
    "RooLinkedList": lambda version: [_OBJECT, Row("items", POINTERS), *[Row("_name", TEXT)] * (1 < version < 4)],
}


Description = tuple[int, int, list[Row]]  # the version, the checksum and the rows


class Layouts:
    """The rows of each class, by version or by checksum. A class's descriptions are decoded when first needed."""

    def __init__(self, described: Mapping[str, Sequence[Description]]) -> None:
        self._described = described
        self._ancestors: dict[str, frozenset[str]] = {}

    def rows(self, kind: str, version: int, checksum: int | None = None) -> Sequence[Row]:
        own = self._described.get(kind, ())
        if checksum is not None:  # a type may be described under another of its names
            for _, its_sum, rows in chain(own, chain.from_iterable(self._described.values())):
                if its_sum == checksum:
                    return rows
        if known := _known_rows(kind, version):
            return known
        for its_version, _, rows in reversed(own):
            if its_version == version:
                return rows
        raise Damaged(f"the file does not describe version {version} of the class {kind[:60]!r}")

    def describes(self, kind: str) -> bool:
        return kind in self._described or kind in _FIXED or kind in _BY_VERSION

    def latest(self, kind: str) -> Sequence[Row]:
        return self.rows(kind, max((version for version, _, _ in self._described.get(kind, ())), default=1))

    def has_member(self, kind: str, name: str) -> bool:
        """Whether any version of a class has it, or inherits it."""
        return any(
            name == "fArray"
            if ancestor.startswith("TArray")
            else name in (row.name for row in self._all_rows(ancestor))
            for ancestor in self.ancestors(kind)
        )

    def ancestors(self, kind: str) -> frozenset[str]:
        """The class and all that it derives from."""
        if kind not in self._ancestors:
            bases = [self.ancestors(row.type) for row in self._all_rows(kind) if row.code == BASE]
            self._ancestors[kind] = frozenset([kind]).union(*bases)
        return self._ancestors[kind]

    def _all_rows(self, kind: str) -> Sequence[Row]:
        if kind in _FIXED:
            return _FIXED[kind]
        if own := self._described.get(kind):
            return [row for version, _, rows in own for row in _known_rows(kind, version) or rows]
        return _known_rows(kind, 2 if kind == "RooCategory" else 4) or ()


def _known_rows(kind: str, version: int) -> list[Row] | None:
    return _BY_VERSION[kind](version) if kind in _BY_VERSION else _FIXED.get(kind)


@lru_cache(maxsize=4096)
def type_name(written: str) -> str:
    """A C++ type without spaces, `const` and `std::`."""
    return re.sub(r"\bconst\b|std::|\s", "", written)


@lru_cache(maxsize=4096)
def template_parts(name: str) -> tuple[str, list[str]]:
    """`map<string,vector<int>>` as `map` and its two arguments."""
    head, _, inside = name.partition("<")
    arguments, depth = [""], 0
    for character in inside[:-1]:
        depth += {"<": 1, ">": -1}.get(character, 0)
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    return head, arguments
