"""Checks of parsed JSON, with errors that say where in the document the fault is."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError, ModelError, unknown_name
from hepprof.files import PathLike
from hepprof.io.text import read_text

T = TypeVar("T")
_NUMBERS = frozenset({int, float})
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", type(None): "null"}


class Located(ModelError):
    """A fault, with the JSON pointer that has been collected on the way out."""

    def __init__(self, step: str, error: ModelError) -> None:
        super().__init__(*error.args)
        self.pointer: str = f"/{step}{error.pointer if isinstance(error, Located) else ''}"


def load_json(path: PathLike) -> Any:
    try:
        return json.loads(read_text(path), object_pairs_hook=_without_repeats)
    except ModelError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free") from None
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}, column {error.colno}"
        is_open = error.doc.lstrip().startswith(("{", "[")) and not error.doc.rstrip().endswith(("}", "]"))
        hint = "; is the file cut short?" if is_open else ""
        raise InputError(f"{place}: not valid JSON: {error.msg}{hint}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON is nested too deeply, or holds a number that is too long") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. The parser alone would keep the last value of a repeated key, and say nothing."""
    if len(unique := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        named = f" named {name[:40]!r}" if isinstance(name := unique.get("name"), str) else ""
        raise ModelError(f"an object{named} has the same key twice: {key[:40]!r}")
    return unique


@contextmanager
def document(source: PathLike) -> Iterator[None]:
    """Blames the file for every fault found within."""
    try:
        yield
    except ModelError as error:
        place = f", at {error.pointer}" if isinstance(error, Located) else ""
        raise InputError(f"{source}{place}: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: the JSON is nested too deeply") from None


@contextmanager
def at(step: str) -> Iterator[None]:
    """Adds a step to the location of faults found within."""
    try:
        yield
    except ModelError as error:
        raise Located(step, error) from None


def each(parent: dict[str, Any], key: str, read: Callable[[Any], T]) -> list[T]:
    """`read` of every item of the list `parent[key]`."""
    items, results = of_kind(parent[key], list, repr(key)), []
    try:
        for item in items:
            results.append(read(item))
    except ModelError as error:
        raise Located(f"{key}/{len(results)}", error) from None
    return results


def of_kind(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise ModelError(f"{what} must be {_KINDS[kind]}, not {_KINDS.get(type(value), 'a number')}")
    return value


def record(value: object, what: str, required: set[str], optional: Collection[str] = ()) -> dict[str, Any]:
    """An object that has the required keys and no unknown ones."""
    found: dict[str, Any] = of_kind(value, dict, what)
    if found.keys() != required:
        for key in found:
            if key not in required and key not in optional:
                raise ModelError(f"{what} has an {unknown_name('key', key, [*sorted(required), *optional])}")
        if missing := required - found.keys():
            raise ModelError(f"{what} lacks {', '.join(map(repr, sorted(missing)))}")
    return found


def name_of(item: dict[str, Any]) -> str:
    name = item["name"]
    if not isinstance(name, str) or not name:
        raise ModelError("'name' must be a non-empty string")
    return name


def number(value: Any, what: str) -> float:
    if type(value) not in _NUMBERS or not -1.7e308 < value < 1.7e308:
        raise ModelError(f"{what} must be a finite number, not {json.dumps(value)[:40]}")
    return float(value)


def numbers(values: Any, what: str, size: int | None = None) -> Floats:
    """A list of finite numbers, as a read-only array."""
    if type(values) is not list or not values:
        of_kind(values, list, what)
        raise ModelError(f"{what} is empty")
    if size is not None and len(values) != size:
        raise ModelError(f"{what} has {len(values)} entries, but needs {size}")
    if not are_numbers(values):
        for index, value in enumerate(values):
            number(value, f"entry {index} of {what}")
    array = np.array(values, dtype=np.float64)
    array.setflags(write=False)
    return array


def are_numbers(values: list[Any]) -> bool:
    """Whether `number` would take every one."""
    if not _NUMBERS.issuperset(map(type, values)):
        return False
    try:
        return math.isfinite(sum(values, 0.0)) or all(map(math.isfinite, values))
    except OverflowError:
        return False
