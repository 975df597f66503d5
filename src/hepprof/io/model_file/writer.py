"""A model as a table of objects, each of which refers only to earlier ones.

A dataclass is stored as its attributes and a shape as its arguments, so a new kind of part needs no code here.
"""

import base64
import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.errors import InputError, ModelError
from hepprof.files import PathLike
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import External
from hepprof.formula.nodes import Call, Constant, Formula, Symbol
from hepprof.formula.structure import argument, replay
from hepprof.io.model_file.classes import DTYPES, FORMAT_VERSION, HEADER, checksum, stored_name
from hepprof.io.text import write_text
from hepprof.model.model import Model, checked_model
from hepprof.model.shapes.tabulated import KernelDensity, Smoothed
from hepprof.version import __version__


def save_model(model: Model, path: PathLike) -> None:
    """Write a model, with its data, to a file that `hp.read` gives back exactly.

    Args:
        model: Any model that calls no Python function. A blind one stays blind.
        path: A name that ends in `.json` or `.json.gz`. The file is replaced whole or not at all.
    """
    if not str(path).lower().removesuffix(".gz").endswith(".json"):
        raise InputError(f"{path}: the name of a saved model must end in .json or .json.gz")
    table = _Table()
    try:
        table.value(checked_model(model))
    except ModelError as error:
        raise InputError(f"{path}: cannot save the model: {error}") from None
    contents = {"numbers": _packed(np.array(table.numbers, dtype=np.float64)), "objects": table.objects}
    header = {"format": FORMAT_VERSION, "version": __version__, "model": checksum(contents)}
    write_text(path, json.dumps({HEADER: header, "contents": contents}, separators=(",", ":"), allow_nan=False) + "\n")


def _packed(array: Any) -> str:
    return base64.b64encode(array.tobytes()).decode()


class _Table:
    """The numbers in formulas are packed apart from the `objects`, so that a blind offset cannot be read off."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.numbers: list[float] = []
        self._places: dict[int, tuple[int, object]] = {}  # the object is kept, so that its id stays its own

    def value(self, item: Any) -> Any:
        """A number, text or None as it is, a tuple as a list, and anything else as an object with one key."""
        if isinstance(item, np.generic):
            item = item.item()
        if item is None or isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item)):
            return item
        if isinstance(item, float):
            return {"float": str(item)}
        if type(item) is tuple:
            return [self.value(entry) for entry in item]
        if isinstance(item, list | set | frozenset):
            entries = item if isinstance(item, list) else sorted(item)
            return {type(item).__name__: [self.value(entry) for entry in entries]}
        if isinstance(item, Mapping):
            return {"dict": [[self.value(key), self.value(entry)] for key, entry in item.items()]}
        return {"at": self._place(item)}

    def _place(self, item: Any) -> int:
        pending = [item]  # a long sum is deeper than Python can recurse
        while id(item) not in self._places:
            last = pending[-1]
            missing = [o for o in last.operands if id(o) not in self._places] if isinstance(last, Formula) else []
            if missing:
                pending += missing
            elif id(pending.pop()) not in self._places:
                entry = self._entry(last)
                self._places[id(last)] = len(self.objects), last
                self.objects.append(entry)
        return self._places[id(item)][0]

    def _entry(self, item: Any) -> Any:
        if isinstance(item, Constant):
            self.numbers.append(item.value)
            return len(self.numbers) - 1
        if isinstance(item, Call):
            return [item.operation, *map(self._place, item.operands)]
        if isinstance(item, np.ndarray) and item.dtype.kind in "fib":
            array = item.astype(DTYPES["fib".index(item.dtype.kind)])
            form = {"shape": array.shape, "writeable": item.flags.writeable}
            return {"array": array.dtype.str, **form, "base64": _packed(array)}
        if isinstance(item, External):
            return {"external": self.value((item.function, item.operands, item.by))}
        if isinstance(item, Graph):
            inputs = [node if isinstance(node, Symbol) else argument(node) for node in item.inputs]
            return {"graph": self.value(tuple(replay(item.structure.tape, inputs, item.functions)))}
        kind = Smoothed if type(item) is KernelDensity else type(item)  # its sample is not kept
        if kind.__module__.startswith("scipy.") and kind.__name__ in ("PPoly", "BSpline"):
            return {kind.__name__: self.value((item.c, item.x) if hasattr(item, "x") else item.tck)}
        if (name := stored_name(kind)) is None:
            what = "a Python function" if callable(item) else f"an object of the class {kind.__name__}"
            raise ModelError(f"it holds {what}, and a model file holds only data of hepprof's own classes")
        if hasattr(kind, "arguments"):
            return {"class": name, "arguments": self.value(item.arguments())}
        kept = (pair for pair in (item.__getstate__() or {}).items() if not _is_cached(kind, pair[0]))
        return {"class": name, "attributes": {key: self.value(entry) for key, entry in kept}}


def _is_cached(kind: type, attribute: str) -> bool:
    return isinstance(getattr(kind, attribute, None), cached_property)
