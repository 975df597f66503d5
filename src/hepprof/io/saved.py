"""Results as JSON: each field under its own name, beside a header that says how to read them.

Writing follows the values and reading follows the type hints, so a new result needs no code here.
"""

import dataclasses
import importlib
import json
import math
import pkgutil
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

import numpy as np

from hepprof.batch.records import stored
from hepprof.errors import HepprofError, InputError, unknown_name
from hepprof.files import PathLike
from hepprof.inference.result import Result
from hepprof.io.pyhf.schema import load_json
from hepprof.io.text import write_text
from hepprof.model.model import Model
from hepprof.version import __version__

FORMAT_VERSION = 2
_RENAMED_SINCE_FORMAT_1 = {("Covariance", "freedom"): "variances_if_held"}
_PACKAGES_WITH_RESULTS = ("hepprof.inference", "hepprof.io.ntuples", "hepprof.reporting")
_HEADER = "hepprof"
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as text, because strict JSON has no such numbers
_SCALAR_OF_KIND = {"f": float, "i": int, "u": int, "b": bool, "U": str}


def save(result: Result | Model, path: PathLike) -> None:
    """Write a result or a model as JSON. The file is replaced whole or not at all.

    Args:
        result: What one of hepprof's functions returned, which `load` opens; or a model, which `read` opens.
        path: The file to write; it is gzipped if its name ends in `.gz`.
    """
    if isinstance(result, Model):
        from hepprof.io.model_file.writer import save_model

        save_model(result, path)
    else:
        write_text(path, as_json(result) + "\n")


def load(path: PathLike) -> Any:
    """Open a result that `save` wrote. The file only supplies data: nothing that it names is imported or run.

    Args:
        path: The saved file, from this or any earlier release; or a `.task` file of a batch job, or a folder of them.

    Returns:
        The result, of the class that it had. For a task, what it computed, and for a folder, that by each file's path.
    """
    if tasks := sorted(Path(path).rglob("[!.]*.task")):
        return {task.relative_to(path).as_posix(): load(task) for task in tasks}
    is_task = Path(path).suffix == ".task"
    document = None if is_task else load_json(path)
    try:
        if is_task:
            return stored(Path(path), _from_task)
        result = _result(document)
        result.table()  # fails if the fields do not fit together
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None
    except HepprofError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path}: the saved result is damaged ({error})") from error
    return result


def _from_task(_module: str, name: str, fields: dict[str, Any]) -> Any:
    """A result as itself. The other records are internal, so they become plain named tuples."""
    if "warnings" not in fields or not name.endswith("Result"):
        return namedtuple(name, fields)(**fields)
    arrays: dict[str, Any] = {}
    plain = _plain(fields, "", arrays)
    return _Reader(arrays).record(_result_class(name), plain, "")


def as_json(results: Result | Mapping[str, Result]) -> str:
    """The text that `save` writes; for several results, one object that holds each by name."""
    if not isinstance(results, Result | Mapping):
        raise InputError(f"only results and models can be saved, not a {type(results).__name__}")
    return json.dumps(_plain(results, "", {}), allow_nan=False)


def _plain(value: Any, place: str, arrays: dict[str, Any]) -> Any:
    """The value in JSON's types. `arrays` gains the layout of each array that nested lists would not keep."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in _SCALAR_OF_KIND:
        if value.dtype != np.float64 or not value.size:
            arrays[place] = {"dtype": "str" if value.dtype.kind == "U" else value.dtype.name, "shape": value.shape}
        is_plain = value.dtype.kind != "f" or np.isfinite(value).all()
        return value.tolist() if is_plain else _plain(value.tolist(), place, arrays)
    if dataclasses.is_dataclass(value):
        fields = {one.name.lstrip("_"): getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
        if not isinstance(value, Result):
            return _plain(fields, place, arrays)
        header = {"format": FORMAT_VERSION, "version": __version__, "result": type(value).__name__}
        own_arrays: dict[str, Any] = {}
        return {_HEADER: {**header, "arrays": own_arrays}, **_plain(fields, "", own_arrays)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _plain(value._asdict(), place, arrays)
    if isinstance(value, Mapping):
        keys = [key if isinstance(key, str) else json.dumps(_plain(key, place, arrays)) for key in value]
        return {key: _plain(item, _below(place, key), arrays) for key, item in zip(keys, value.values(), strict=True)}
    if isinstance(value, Sequence | Set):
        items = sorted(value) if isinstance(value, Set) else value
        return [_plain(item, f"{place}/{index}", arrays) for index, item in enumerate(items)]
    raise InputError(f"cannot save {place}, which is a {type(value).__name__}")


def _below(place: str, key: str) -> str:
    """A JSON pointer one level down."""
    return f"{place}/{key.replace('~', '~0').replace('/', '~1')}"


def _result(document: Any) -> Result:
    header = document.get(_HEADER) if isinstance(document, dict) else None
    if (
        not isinstance(header, dict)
        or "model" in header
        or type(header.get("format")) is not int
        or header["format"] < 1
    ):
        raise InputError("not a result saved by hepprof; models are opened with hp.read")
    if header["format"] > FORMAT_VERSION:
        raise InputError(
            f"saved in format {header['format']} by hepprof {header.get('version')!r}, but this is hepprof "
            f"{__version__}, which reads formats up to {FORMAT_VERSION}; upgrade it"
        )
    fields = {name: value for name, value in document.items() if name != _HEADER}
    result: Result = _Reader(dict(header["arrays"])).record(_result_class(header["result"]), fields, "")
    return result


def _result_class(name: str) -> type[Result]:
    modules = (
        module.name
        for package in _PACKAGES_WITH_RESULTS
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    )
    while name not in (known := {kind.__name__: kind for kind in _descendants(Result)}):
        if (module := next(modules, None)) is None:
            raise InputError(unknown_name("kind of result", name, known))
        with suppress(ModuleNotFoundError):  # it needs an extra that is not installed
            importlib.import_module(module)
    return known[name]


def _descendants(base: type) -> Iterator[type]:
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        yield kind
        yield from _descendants(kind)


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _wrong(place: str, wanted: str, found: Any) -> NoReturn:
    raise InputError(f"the saved result is damaged: {place} should be {wanted}, not {json.dumps(found):.40}")


def _scalar(kind: type, value: Any, place: str) -> Any:
    if kind is float and (type(value) is int or value in _NOT_FINITE):
        return float(value)
    if type(value) is not kind:
        _wrong(place, f"of type {kind.__name__}", value)
    return value


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Rebuilds the fields of one result."""

    arrays: dict[str, Any]

    def record(self, kind: type, fields: Any, place: str) -> Any:
        hints, values = _hints(kind), {}
        names = {name.lstrip("_"): name for name in hints}  # a private field is saved without its underscore
        for key, item in _scalar(dict, fields, place).items():
            name = names.get(key) or names.get(_RENAMED_SINCE_FORMAT_1.get((kind.__name__, key), key))
            if name is None:
                problem = unknown_name(f"field of {kind.__name__}", key, names)
                raise InputError(f"the saved result is damaged, or from a newer hepprof: {problem}")
            values[name] = self.value(hints[name], item, _below(place, key))
        return kind(**values)

    def value(self, hint: Any, value: Any, place: str) -> Any:
        hint = getattr(hint, "__value__", hint)  # an alias made by a `type` statement, such as NDArray
        kind, arguments = get_origin(hint) or hint, get_args(hint)
        if kind in (float, int, bool, str, NoneType):
            return _scalar(kind, value, place)
        if kind is Any or (kind is Literal and value in arguments):
            return value
        if kind is Literal:
            _wrong(place, f"one of {arguments}", value)
        if kind in (Union, UnionType):
            *others, last = sorted(arguments, key=lambda alternative: alternative is not NoneType)
            for alternative in others:
                with suppress(InputError, TypeError):
                    return self.value(alternative, value, place)
            return self.value(last, value, place)
        if kind is np.ndarray:
            return self._array(value, place)
        if issubclass(kind, Result):
            if not isinstance(nested := _result(value), kind):
                _wrong(place, f"a {kind.__name__}", type(nested).__name__)
            return nested
        if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            return self.record(kind, value, place)
        if issubclass(kind, Mapping):
            return {
                self._key(arguments[0], key, place): self.value(arguments[1], item, _below(place, key))
                for key, item in _scalar(dict, value, place).items()
            }
        return self._collection(kind, arguments, _scalar(list, value, place), place)

    def _key(self, hint: Any, key: str, place: str) -> Any:
        is_text = hint is str or get_origin(hint) is Literal
        return self.value(hint, key if is_text else json.loads(key), place)

    def _collection(self, kind: type, hints: tuple[Any, ...], items: list[Any], place: str) -> Any:
        if kind is not tuple or hints[-1] is Ellipsis:
            hints = hints[:1] * len(items)
        if len(hints) != len(items):
            _wrong(place, f"a list of {len(hints)}", items)
        build = kind if kind in (list, set, frozenset) else tuple
        return build(self.value(hints[index], item, f"{place}/{index}") for index, item in enumerate(items))

    def _array(self, value: Any, place: str) -> Any:
        cells = np.array(value, dtype=object)
        layout = self.arrays.get(place, {"dtype": "float64", "shape": cells.shape})
        dtype = np.dtype(_scalar(str, layout["dtype"], place))
        if dtype.kind not in _SCALAR_OF_KIND or dtype.itemsize > 8:
            _wrong(place, "an array of numbers or text", layout["dtype"])
        scalar = _SCALAR_OF_KIND[dtype.kind]
        return np.array([_scalar(scalar, cell, place) for cell in cells.flat], dtype=dtype).reshape(layout["shape"])
