"""The classes that a model file may name, and the header that marks such a file."""

import dataclasses
import hashlib
import importlib
import json
import pkgutil
from collections.abc import Iterator
from functools import cache

from hepprof.formula.external import ExternalFunction
from hepprof.formula.nodes import Symbol
from hepprof.model.shapes.distribution import Distribution

FORMAT_VERSION = 1
HEADER = "hepprof"
DTYPES = ("<f8", "<i8", "|b1")
_PACKAGE = "hepprof.model"
# The modules outside it whose tables and integrals can be part of a formula.
_OF_FORMULAS = tuple(
    f"hepprof.formula.{name}"
    for name in (
        "nodes",
        "external",
        "special_functions",
        *(f"integrate.{kind}" for kind in ("integral", "scaled", "interpolated", "summed")),
    )
)


def stored_name(kind: type) -> str | None:
    """The name of a class in a file, which does not depend on its module; None if a file cannot hold it."""
    if not (kind.__module__.startswith(f"{_PACKAGE}.") or kind.__module__ in _OF_FORMULAS):
        return None
    if issubclass(kind, Distribution):
        return f"shapes.{kind.__name__}"
    is_function = "__call__" in vars(kind) or hasattr(kind, "arguments")
    is_allowed = dataclasses.is_dataclass(kind) or kind is Symbol or (is_function and kind is not ExternalFunction)
    return kind.__name__ if is_allowed else None


def all_classes() -> Iterator[tuple[str, type]]:
    """Each class that a file may name. Modules are imported only as far as the search goes."""
    own = sorted(
        pkgutil.walk_packages(importlib.import_module(_PACKAGE).__path__, f"{_PACKAGE}."),
        key=lambda m: _is_heavy(m.name),
    )
    for name in (*(module.name for module in own), *_OF_FORMULAS):
        for kind in vars(importlib.import_module(name)).values():
            if isinstance(kind, type) and kind.__module__ == name and (stored := stored_name(kind)):
                yield stored, kind


def _is_heavy(module: str) -> tuple[bool, bool]:
    return module.endswith(("families", "spectra")), any(part in module for part in ("shapes", "parametric", "blind"))


@cache
def class_named(name: str) -> type | None:
    return next((kind for stored, kind in all_classes() if stored == name), None)


def checksum(contents: object) -> str:
    """The same for any layout of the JSON, and any order of its keys."""
    return hashlib.sha256(json.dumps(contents, separators=(",", ":"), sort_keys=True).encode()).hexdigest()
