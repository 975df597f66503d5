"""One finished task as a file. It holds only data: reading it imports nothing and calls nothing that it names."""

import base64
import dataclasses
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.files import replacing
from hepprof.version import __version__

FORMAT_VERSION = 1
_NUMERIC = "biuf"


def write_record(path: Path, result: object) -> None:
    """Two lines of JSON: a header, and the result. The file's name is its key."""
    body = json.dumps(_plain(result)).encode()
    header = {"format": FORMAT_VERSION, "version": __version__, "sha256": _checksum(path, body)}
    with replacing(path) as partial:
        partial.write_bytes(json.dumps(header).encode() + b"\n" + body)


def read_record(path: Path) -> tuple[Any] | None:
    """The result in a tuple; None if the file is absent, damaged, renamed or of another format."""
    try:
        first, _, body = path.read_bytes().partition(b"\n")
        header = json.loads(first)
        if header["format"] == FORMAT_VERSION and header["sha256"] == _checksum(path, body):
            return (_rebuilt(json.loads(body)),)
    except (OSError, ValueError, TypeError, LookupError, RecursionError):
        pass
    return None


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
    fields = value if isinstance(value, tuple) else [getattr(value, field.name) for field in dataclasses.fields(value)]
    return ["record", type(value).__module__, type(value).__name__, *map(_plain, fields)]


def _is_record(kind: Any) -> bool:
    is_ours = isinstance(kind, type) and kind.__module__.startswith("hepprof.")
    return is_ours and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple))


def _rebuilt(plain: Any) -> Any:
    match plain:
        case ["array" | "scalar" as kind, str(dtype), shape, text] if np.dtype(dtype).kind in _NUMERIC:
            array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["list" | "tuple" | "dict" as kind, *items]:
            return {"list": list, "tuple": tuple, "dict": dict}[kind](map(_rebuilt, items))
        case ["record", module, name, *fields] if _is_record(record := vars(sys.modules[module])[name]):
            if issubclass(record, tuple):
                return tuple.__new__(record, map(_rebuilt, fields))
            made = object.__new__(record)
            for field, item in zip(dataclasses.fields(record), fields, strict=True):
                object.__setattr__(made, field.name, _rebuilt(item))
            return made
        case list() | dict():
            raise ValueError("not a saved value")
    return plain
