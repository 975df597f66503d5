"""What a report was made from."""

import dataclasses
import hashlib
import platform
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from hepprof.formula.nodes import Call, Formula, walk
from hepprof.model.model import Model
from hepprof.model.shapes.base import Shape
from hepprof.version import __version__

_LIBRARIES = ("iminuit", "numpy", "scipy", "numba", "matplotlib")


def versions() -> dict[str, str]:
    return {"hepprof": __version__, "Python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def fingerprints(model: Model) -> dict[str, str]:
    """A hash of the contents of each part, and one of the parameters' settings. A user's function counts by name."""
    contents = {f"part {part.name}": part for part in model.parts}
    settings = [model.poi, sorted(model.masked), list(model.parameters.values())]
    return {name: _Hasher().of(content).hex() for name, content in {**contents, "parameters": settings}.items()}


class _Hasher:
    """Depends on values alone, unlike a pickle, which also shows what is shared or cached."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, bytes]] = {}

    def of(self, item: Any) -> bytes:
        if item is None or isinstance(item, str | int | float):
            return ascii(item.item() if isinstance(item, np.generic) else item).encode()
        if id(item) not in self._known:
            if isinstance(item, Call):  # operands first, since a long sum is deeper than Python can recurse
                for node in walk([item])[:-1]:
                    self._remember(node)
            self._remember(item)
        return self._known[id(item)][1]

    def _remember(self, item: Any) -> None:
        if id(item) not in self._known:
            self._known[id(item)] = item, hashlib.sha256(b"\0".join(self._pieces(item))).digest()

    def _pieces(self, item: Any) -> Iterator[bytes]:
        if isinstance(item, np.ndarray):
            yield from (str(item.shape).encode(), item.tobytes())
        elif dataclasses.is_dataclass(item):
            yield type(item).__name__.encode()
            yield from (self.of(getattr(item, field.name)) for field in dataclasses.fields(item))
        elif isinstance(item, Shape | Formula):
            yield from (type(item).__name__.encode(), self.of(item.__getstate__()))
        elif isinstance(item, Mapping):
            yield from (self.of(piece) for pair in item.items() for piece in pair)
        elif isinstance(item, list | tuple):
            yield from map(self.of, item)
        else:
            yield getattr(item, "__qualname__", type(item).__name__).encode()
