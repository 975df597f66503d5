"""Digests of what a result depends on, which are the same in every process."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hepprof.errors import ModelError

_PLAIN = (type(None), bool, int, float, complex, str, range, type(Ellipsis))
_PACKAGE = Path(__file__).parents[1]


def key_of(*contents: object) -> str:
    """Changes with any number, name or user's function inside the contents, and with hepprof itself."""
    return _Digests(exact=True).of((_own_source(), contents)).hex()


def outline_of(task: object) -> str:
    """Like `key_of`, but blind to the last digits of fits, which differ between processors."""
    return _Digests(exact=False).of(task).hex()


@cache
def _own_source() -> bytes:
    """More than the version, which two checkouts may share."""
    return _hashed(b"", *(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))))


def _hashed(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()[:16]


@cache
def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module in sys.builtin_module_names
    roots = [str(_PACKAGE), *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))]
    return module != "__main__" and any(Path(file).is_relative_to(root) for root in roots)


@cache
def _derived_names(kind: type) -> frozenset[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return frozenset(name for name, member in members if isinstance(member, cached_property))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _Digests:
    """Pickles will not do: their bytes depend on which objects are shared, on caches, and on the order of sets."""

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._seen: dict[int, tuple[object, bytes]] = {}  # the object is kept so that its id is not reused

    def of(self, value: Any) -> bytes:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is float and not self._exact:
            return b"%.4g" % round(value, 8)
        if type(value) in _PLAIN:
            return ascii(value).encode()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle"
            self._seen[id(value)] = value, _hashed(type(value).__name__.encode(), *self._parts(value))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[bytes]:
        if isinstance(value, bytes):
            return [value]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            is_hidden = value.dtype.kind == "f" and not self._exact
            return [f"{value.dtype} {value.shape}".encode(), b"" if is_hidden else value.tobytes()]
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        return [self.of(part) for part in (value if isinstance(value, list | tuple) else _contents(value))]


def _contents(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, PurePath):
        return [str(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, ModuleType):
        file = None if _is_library(value.__name__) else getattr(value, "__file__", None)
        return [value.__name__, Path(file).read_bytes() if file else getattr(value, "__version__", None)]
    if isinstance(value, FunctionType):
        enclosed = [value.__qualname__, [cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__]
        if _is_library(value.__globals__.get("__name__", "")):
            return [value.__module__, *enclosed]
        used = {name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__}
        return [*enclosed, value.__kwdefaults__, value.__code__, used]
    if isinstance(value, type):
        if _is_library(value.__module__):
            return [value.__module__, value.__qualname__]
        own = {name: item for name, item in vars(value).items() if callable(item) or not name.startswith("__")}
        return [value.__bases__, {name: item for name, item in own.items() if name != "_abc_impl"}]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if hasattr(value, "__wrapped__"):  # static methods, and functions that are cached or compiled
        return [value.__wrapped__]
    if isinstance(value, BuiltinFunctionType | np.ufunc) and not hasattr(getattr(value, "__self__", 0), "__len__"):
        return [getattr(value, "__module__", None), value.__name__]
    return _state(value)


def _state(value: Any) -> list[Any]:
    try:
        recipe = value.__reduce_ex__(4)
    except TypeError as error:
        raise ModelError(f"results cannot be saved for an input that holds a {type(value).__name__}: {error}") from None
    if isinstance(recipe, str):
        return [recipe]
    padded: list[Any] = [*recipe, None]
    build, arguments, state, *items = padded
    if type(state) is dict:
        state = {name: state[name] for name in sorted(state.keys() - _derived_names(value.__class__))}
    return [build, arguments, state or None, [list(part) for part in items[:2] if part is not None]]
