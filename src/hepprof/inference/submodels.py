"""Models made of some of another's parts, or of copies of them with a parameter exchanged."""

import io
import pickle
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from hepprof.formula.nodes import Formula
from hepprof.minimize.fitter import Fix
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.parametric.channel import Component
from hepprof.model.parts import Part


def fix_within(model: Model, fix: Fix | None) -> dict[str, float | str]:
    """The entries of another model's `fix` whose parameters this model has."""
    return {name: value for name, value in (fix or {}).items() if name in model.parameters}


def fitted_parts(model: Model) -> list[Part]:
    return [part for part in model.parts if part.name not in model.masked]


def rebuilt(model: Model, parts: Sequence[Part]) -> Model:
    """A model of these parts, in which the parameters keep the settings that they have in `model`."""
    return model.for_prediction().with_parts(parts)


def exchanged(part: Part, name: str, replacement: Formula) -> Part:
    """A copy of a part of any kind, with the replacement wherever it held the parameter of this name.

    Parts are picklable data, so a round trip in memory reaches every formula. Arrays and functions are shared.
    """
    kept: list[Any] = [replacement]

    class Writer(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if isinstance(item, Parameter) and item.name == name:
                return 0
            if isinstance(item, np.ndarray | Parameter | FunctionType):
                kept.append(item)
                return len(kept) - 1
            return None

        def reducer_override(self, item: Any) -> Any:
            # Built anew, so that it forgets which parameters it had.
            return (Component, (item.name, item.shape, item.events)) if isinstance(item, Component) else NotImplemented

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: Any) -> Any:
            return kept[number]

    stream = io.BytesIO()
    Writer(stream).dump(part)
    copied: Part = Reader(io.BytesIO(stream.getvalue())).load()
    return copied
