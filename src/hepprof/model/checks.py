"""Checks of plain arguments, with errors that say whose argument it was."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from hepprof.errors import ModelError

T = TypeVar("T")
_REAL = (float, int, numbers.Real)
_ITERABLE = (list, tuple, Iterable)  # in both, the test for the last is slow


def settle(frozen: object, **attributes: Any) -> None:
    """Store checked values on a frozen dataclass while it is being built."""
    vars(frozen).update(attributes)


def copy_with(frozen: T, **attributes: Any) -> T:
    """A copy with other attributes, which are not checked again."""
    changed = object.__new__(type(frozen))  # as copy.copy would, which is several times slower
    vars(changed).update(frozen.__getstate__() or {}, **attributes)  # type: ignore[call-overload]
    return changed


def checked_name(name: object, kind: str) -> str:
    if not isinstance(name, str) or not name:
        raise ModelError(f"the name of a {kind} must be a non-empty string, not {name!r}")
    return name


def finite(value: object, what: str) -> float:
    if not isinstance(value, _REAL) or not math.isfinite(value):
        raise ModelError(f"{what} must be a finite number, not {value!r}")
    return float(value)


def positive(value: object, what: str) -> float:
    if (number := finite(value, what)) <= 0:
        raise ModelError(f"{what} must be positive, not {number:g}")
    return number


def probability(value: object, what: str) -> float:
    if not 0 < (number := finite(value, what)) < 1:
        raise ModelError(f"{what} must lie between 0 and 1 (0.95 for 95%), not {number:g}")
    return number


def whole_number(value: object, what: str, least: int = 0) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ModelError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def tuple_of(items: Iterable[T], kind: type, what: str) -> tuple[T, ...]:
    """The items as a tuple, all of the given kind."""
    if isinstance(items, str) or not isinstance(items, _ITERABLE):
        raise ModelError(f"{what} must be a list, not {type(items).__name__}")
    collected = tuple(items)
    for found in dict.fromkeys(map(type, collected)):
        if not issubclass(found, kind):
            raise ModelError(f"{what} cannot hold a {found.__name__}")
    return collected


def dict_of(given: Mapping[str, T] | None, what: str) -> Mapping[str, T]:
    """An optional dict, as a dict."""
    if not isinstance(given, Mapping | None):
        raise ModelError(f"{what} must be a dict by name, not {type(given).__name__}")
    return given or {}


def refuse_repeats(names: Iterable[str], kind: str, owner: str) -> None:
    if len(set(listed := list(names))) == len(listed):
        return
    for name, count in Counter(listed).items():
        if count > 1:
            raise ModelError(f"{owner} has {kind} {name!r} {'twice' if count == 2 else f'{count} times'}")
