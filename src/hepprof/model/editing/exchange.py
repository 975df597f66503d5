"""Copies of parts of any kind, with some of the objects in them exchanged."""

import io
import pickle
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from hepprof.formula.nodes import Formula
from hepprof.model.checks import copy_with
from hepprof.model.parameters import Parameter
from hepprof.model.templates.modifiers import ShapeFactor, ShapeSys, Variation

T = TypeVar("T")


def exchanged(whole: T, replacement: Callable[[Any], Any]) -> T:
    """A copy in which each object is `replacement(object)`, unless that is None.

    Parts are picklable data, so a round trip in memory reaches every formula. Arrays and functions are shared.
    """
    kept: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            new = replacement(item)
            if new is None and not isinstance(item, np.ndarray | Parameter | FunctionType | Variation):
                return None
            kept.append(item if new is None else new)
            return len(kept) - 1

        def reducer_override(self, item: Any) -> Any:
            """What a dataclass has worked out from its fields is left behind, since those may change."""
            kind = type(item)
            cached = {
                name for name in getattr(item, "__dict__", ()) if isinstance(getattr(kind, name, 0), cached_property)
            }
            if not is_dataclass(kind) or not (stale := cached - {field.name for field in fields(kind)}):
                return NotImplemented
            make, arguments, state, *rest = item.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            return make, arguments, {name: value for name, value in state.items() if name not in stale}, *rest

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: Any) -> Any:
            return kept[number]

    stream = io.BytesIO()
    Writer(stream).dump(whole)
    copied: T = Reader(io.BytesIO(stream.getvalue())).load()
    return copied


def substituted(whole: T, name: str, new: Formula) -> T:
    """A copy with a formula wherever it held the parameter of this name. A variation takes only a parameter."""

    def replacement(item: Any) -> Any:
        if isinstance(item, Variation) and item.parameter is not None and item.name == name:
            return copy_with(item, parameter=new)
        return new if isinstance(item, Parameter) and item.name == name else None

    return exchanged(whole, replacement)


def renamed(whole: T, names: Mapping[str, str], parameters: Mapping[str, Parameter]) -> T:
    """A copy of a part or sample in which parameters have new `names`. `parameters` holds their settings."""
    new = {old: replace(parameters[old], name=name) for old, name in names.items()}

    def replacement(item: Any) -> Any:
        if isinstance(item, Parameter):
            return new.get(item.name)
        if isinstance(item, Variation) and item.name in new:
            return copy_with(item, name=names[item.name], parameter=new[item.name])
        if isinstance(item, ShapeFactor | ShapeSys) and names.get(f"{item.name}[0]", "").endswith("[0]"):
            return copy_with(item, name=names[f"{item.name}[0]"].removesuffix("[0]"))
        return None

    return exchanged(whole, replacement)
