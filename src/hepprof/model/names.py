"""Choosing parameters or channels by name or by pattern."""

import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from hepprof.errors import ModelError, unknown_name
from hepprof.model.checks import checked_name, tuple_of

Names = str | Sequence[str]
_PER_BIN = re.compile(r"\[\d+\]$|_bin_?\d+(_|$)")
_DIGITS = re.compile(r"(\d+)")
T = TypeVar("T")


def is_per_bin(name: str) -> bool:
    """Whether a parameter is named as hepprof, pyhf, HistFactory and Combine name those of single bins."""
    return bool(_PER_BIN.search(name))


def matches(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern. Only `*` and `?` are special, since brackets are common in names."""
    if "*" not in pattern and "?" not in pattern:
        return name == pattern
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))


def selected(patterns: Names, known: Collection[str], kind: str) -> list[str]:
    """The names that match, in the order of `known`. `*` and `?` are wildcards, and `x` stands for all `x[i]`."""
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else tuple_of(patterns, str, f"the {kind} names"):
        if pattern in known:
            found.add(pattern)
            continue
        matched = [name for name in known if matches(name, pattern) or name.startswith(f"{pattern}[")]
        if not matched:
            raise ModelError(unknown_name(kind, pattern, known))
        found.update(matched)
    return [name for name in known if name in found]


def in_natural_order(patterns: Names, known: Collection[str], kind: str) -> list[str]:
    """Like `selected`, but in the order of the patterns, and within each with `r2` before `r10`."""

    def key(name: str) -> list[str]:
        return [piece.zfill(20) if piece.isdigit() else piece for piece in _DIGITS.split(name)]

    listed = [patterns] if isinstance(patterns, str) else tuple_of(patterns, str, f"the {kind} names")
    return list(dict.fromkeys(name for one in listed for name in sorted(selected(one, known, kind), key=key)))


def spelled_out(values: Mapping[str, T], parameters: Collection[str]) -> dict[str, T]:
    """The values, with each pattern replaced by the parameters that it matches. A whole name overrides a pattern."""
    patterns = [key for key in values if key not in parameters]
    matched = {name: values[key] for key in patterns for name in selected(key, parameters, "parameter")}
    return matched | {name: value for name, value in values.items() if name in parameters}


def grouped(groups: Mapping[str, Names], known: Collection[str], kind: str) -> dict[str, list[str]]:
    """The members of each group. None can be in two."""
    if not isinstance(groups, Mapping):
        raise ModelError(f"groups must be a dict from a group's name to its {kind}s, not {type(groups).__name__}")
    members = {checked_name(group, "group"): selected(patterns, known, kind) for group, patterns in groups.items()}
    owner: dict[str, str] = {}
    for group, names in members.items():
        for name in names:
            if owner.setdefault(name, group) != group:
                raise ModelError(f"{kind} {name!r} is in two groups, {owner[name]!r} and {group!r}")
    return members
