"""Which members a C++ class has on disk: from the file's own descriptions, or from here where those are wrong."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

# ROOT's type codes, and some of our own for what its custom streamers write.
BASE, INT, DOUBLE, UNSIGNED, INLINE, POINTER, TEXT, CONTAINER = 0, 3, 8, 13, 62, 64, 65, 500
POINTERS, POINTERS_WITH_OPTIONS, POINTERS_AFTER_BOUND, REST = -2, -3, -4, -5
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


def _base(name: str) -> Row:
    return Row(name, BASE, name)


_OBJECT, _REST = _base("TObject"), Row("", REST)
_LIST = [_OBJECT, Row("fName", TEXT), Row("items", POINTERS_WITH_OPTIONS)]
_FIXED: dict[str, list[Row]] = {
    "TNamed": [_OBJECT, Row("fName", TEXT), Row("fTitle", TEXT)],
    **dict.fromkeys(("TList", "THashList", "TSortedList"), _LIST),
    "TObjArray": [_OBJECT, Row("fName", TEXT), Row("items", POINTERS_AFTER_BOUND)],
    "TStreamerInfo": [_base("TNamed"), Row("sum", UNSIGNED), Row("version", INT), Row("elements", POINTER)],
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


class Layouts:
    """The rows of each class, by version or by checksum. A description is decoded when it is first needed."""

    def __init__(self) -> None:
        self._by_version: dict[str, dict[int, Callable[[], list[Row]]]] = {}
        self._by_sum: dict[int, Callable[[], list[Row]]] = {}
        self._rows: dict[tuple[str, int], list[Row]] = {}
        self._proxies: dict[str, frozenset[str]] = {}
        self._contents: dict[str, tuple[frozenset[str], frozenset[str]]] = {}

    def describe(self, kind: str, version: int, checksum: int, rows: Callable[[], list[Row]]) -> None:
        self._by_version.setdefault(kind, {})[version] = self._by_sum[checksum] = lru_cache(1)(rows)

    def rows(self, kind: str, version: int, checksum: int | None = None) -> Sequence[Row]:
        if checksum is not None and checksum in self._by_sum:
            return self._by_sum[checksum]()
        if (rows := self._rows.get((kind, version))) is None:
            rows = _FIXED.get(kind) or (_BY_VERSION[kind](version) if kind in _BY_VERSION else None)
            if rows is None:
                if version not in self._by_version.get(kind, ()):
                    raise Damaged(f"the file does not describe version {version} of the class {kind[:60]!r}")
                rows = self._by_version[kind][version]()
            self._rows[kind, version] = rows
        return rows

    def latest(self, kind: str) -> Sequence[Row]:
        return self.rows(kind, max(self._by_version.get(kind, [1])))

    def members(self, kind: str) -> frozenset[str]:
        """The names of the members that any version of a class has, inherited ones too."""
        return self._content(kind)[0]

    def ancestors(self, kind: str) -> frozenset[str]:
        """The class and all that it derives from."""
        return self._content(kind)[1]

    def proxies(self, kind: str) -> frozenset[str]:
        """The members through which a RooFit class refers to its arguments."""
        if kind not in self._proxies:
            rows = (row for ancestor in self.ancestors(kind) for row in self._all_rows(ancestor))
            self._proxies[kind] = frozenset(row.name for row in rows if _PROXY.match(row.type) and row.code != BASE)
        return self._proxies[kind]

    def _content(self, kind: str) -> tuple[frozenset[str], frozenset[str]]:
        if kind not in self._contents:
            members, ancestors = {"fArray"} if kind.startswith("TArray") else set(), {kind}
            for row in self._all_rows(kind):
                if row.code == BASE:
                    inherited = self._content(row.type)
                    members |= inherited[0]
                    ancestors |= inherited[1]
                else:
                    members.add(row.name)
            self._contents[kind] = frozenset(members), frozenset(ancestors)
        return self._contents[kind]

    def _all_rows(self, kind: str) -> Iterator[Row]:
        known = kind in _FIXED or kind in _BY_VERSION
        for version in self._by_version.get(kind) or ([2 if kind == "RooCategory" else 4] if known else []):
            yield from self.rows(kind, version)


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
