"""One finished task as a file. It holds only data: reading it imports nothing and calls nothing that it names."""

import base64
import dataclasses
import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.files import replacing
from hepprof.version import __version__

FORMAT_VERSION = 2
# Format 1 has the fields of a record in order, without their names.
_METHOD = "warnings method reason toys failed_toys seed choices parameter"
_FIELDS_IN_FORMAT_1 = {
    "LimitResult": f"{_METHOD} cl statistic observed expected quantiles observed_error expected_errors",
    "SignificanceResult": f"{_METHOD} observed p_value expected expected_p_value signal observed_error p_value_error "
    "expected_error distributions",
    "StatisticHistogram": "observed edges tested other asymptotic_tested asymptotic_other",
    "Notice": "code message",
    "ProfilePoint": "value nll slope curvature tangent x functions",
    "Request": "tree selections observable edges weights renames has_variances",
    "Estimate": "value lower upper",
    "Impact": "value measurement post_fit post_fit_at pre_fit pre_fit_at functions",
    "Proposal": "x mean root stiff sides bent",
    "Side": "parameter divide sign",
    "_Lower": "nll x",
    "_Picture": "pdf png inches",
}
Build = Callable[[str, str, dict[str, Any]], Any]  # from a record's module, class and fields
_NUMERIC = "biuf"


def write_record(path: Path, result: object) -> None:
    """Two lines of JSON: a header, and the result. The file's name is its key."""
    body = json.dumps(_plain(result)).encode()
    header = {"format": FORMAT_VERSION, "version": __version__, "sha256": _checksum(path, body)}
    with replacing(path) as partial:
        partial.write_bytes(json.dumps(header).encode() + b"\n" + body)


def read_record(path: Path) -> tuple[Any] | None:
    """The result in a tuple; None if the file is absent, damaged, renamed or holds classes that have changed."""
    try:
        return (stored(path, _as_written),)
    except (OSError, ValueError, TypeError, LookupError, RecursionError):
        return None


def stored(path: Path, build: Build) -> Any:
    """What the file holds, in any format so far."""
    first, _, body = path.read_bytes().partition(b"\n")
    header = json.loads(first)
    if header["format"] > FORMAT_VERSION:
        raise ValueError(f"it is from hepprof {header['version']}, which is newer")
    if header["sha256"] != _checksum(path, body):
        raise ValueError("its checksum fails, so it was changed or renamed")
    return _rebuilt(json.loads(body), build)


def _checksum(path: Path, body: bytes) -> str:
    return hashlib.sha256(path.name.encode() + body).hexdigest()


def _plain(value: Any) -> Any:
    """Scalars stay as they are; all else becomes a list that starts with its kind."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _NUMERIC:
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return [kind, value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if type(value) in (list, tuple):
        return [type(value).__name__, *map(_plain, value)]
    if type(value) is dict:
        return ["dict", *map(_plain, value.items())]
    if not _is_record(type(value)):
        raise TypeError(f"a task's result cannot hold a {type(value).__name__}")
    names = _field_names(type(value))
    return [
        "record",
        type(value).__module__,
        type(value).__name__,
        {name: _plain(getattr(value, name)) for name in names},
    ]


def _field_names(kind: Any) -> list[str]:
    return list(kind._fields) if issubclass(kind, tuple) else [field.name for field in dataclasses.fields(kind)]


def _is_record(kind: Any) -> bool:
    is_ours = isinstance(kind, type) and kind.__module__.startswith("hepprof.")
    return is_ours and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple))


def _as_written(module: str, name: str, fields: dict[str, Any]) -> Any:
    if not _is_record(kind := vars(sys.modules[module])[name]) or list(fields) != _field_names(kind):
        raise TypeError(f"{name} is no class of records with these fields")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    made = object.__new__(kind)
    for field, item in fields.items():
        object.__setattr__(made, field, item)
    return made


def _rebuilt(plain: Any, build: Build) -> Any:
    match plain:
        case ["array" | "scalar" as kind, str(dtype), shape, text] if np.dtype(dtype).kind in _NUMERIC:
            array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["list" | "tuple" | "dict" as kind, *items]:
            return {"list": list, "tuple": tuple, "dict": dict}[kind](_rebuilt(item, build) for item in items)
        case ["record", module, name, dict(fields)]:
            return build(module, name, {field: _rebuilt(item, build) for field, item in fields.items()})
        case ["record", module, name, *items]:
            return _rebuilt(
                ["record", module, name, dict(zip(_FIELDS_IN_FORMAT_1[name].split(), items, strict=True))], build
            )
        case list() | dict():
            raise ValueError("not a saved value")
    return plain
