"""Digests of what a result depends on, which are the same in every process."""

import hashlib
import math
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.custom import Function

_PLAIN = (type(None), bool, int, float, complex, str, range, type(Ellipsis))
_PROBES = 256
_PACKAGE = Path(__file__).parents[1]


def key_of(*contents: object) -> str:
    """Changes with any number, name or user's function inside the contents, and with hepprof itself."""
    return digest_of((_own_source(), contents))[:32]


def digest_of(content: object) -> str:
    """Like `key_of`, but the same from one hepprof to the next while its classes stay as they are."""
    return _Digests(exact=True).of(content).hex()


def outline_of(task: object) -> str:
    """Like `key_of`, but blind to the last digits of fits, which differ between processors."""
    return _Digests(exact=False).of(task).hex()[:32]


@cache
def _own_source() -> bytes:
    """More than the version, which two checkouts may share."""
    return _hashed(b"", *(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))))


def _hashed(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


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
        return [*enclosed, value.__kwdefaults__, value.__code__, vars(value), _referred_to(value)]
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
    return [_state(value), _probed(value)] if isinstance(value, Function) else _state(value)


def _referred_to(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, and whatever those names reach in the user's own modules."""
    names = list(dict.fromkeys(_names_in(function.__code__)))
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    modules = {item.__name__: item for item in (*found.values(), *enclosed) if isinstance(item, ModuleType)}
    for module in (waiting := list(modules.values())):
        for name in () if _is_library(module.__name__) else filter(vars(module).__contains__, names):
            found[f"{module.__name__}.{name}"] = item = vars(module)[name]
            if isinstance(item, ModuleType) and modules.setdefault(item.__name__, item) not in waiting:
                waiting.append(item)
    return found


def _probed(shape: Function) -> list[Any]:
    """What a user's function returns: it may read the environment, a file or a library, which its code does not show.

    Single precision, since the last digits differ between processors.
    """
    random, found = np.random.default_rng(0), list[Any]()
    points = {x.name: _spread(x.lower, x.upper, random.random(_PROBES)) for x in (shape.x, *shape.given)}
    parameters = sorted(
        (one for one in shape.symbols if isinstance(one, Parameter)), key=lambda parameter: parameter.name
    )
    for reach in (0.0, 0.1, 0.5, 1.0):
        values = {}
        for one in parameters:
            size = reach * (abs(one.value) or 1.0)
            values[one.name] = float(np.clip(one.value + random.uniform(-size, size), *one.limits))
        try:
            with np.errstate(all="ignore"):
                found.append(shape.pdf(points, values).astype(np.float32))
        except Exception as error:  # the fit may never come here, and reports it if it does
            found.append(type(error).__name__)
    return found


def _spread(lower: float, upper: float, shares: Floats) -> Floats:
    """Points all over a range, which may be open."""
    if math.isfinite(upper - lower):
        return lower + (upper - lower) * shares
    return np.tan(math.atan(lower) + (math.atan(upper) - math.atan(lower)) * shares)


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
