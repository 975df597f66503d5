"""The model that `save_model` wrote. The file only supplies data: nothing that it names is imported or run."""

import base64
import dataclasses
from typing import Any

import numpy as np

from hepprof.errors import HepprofError, InputError
from hepprof.files import PathLike
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import External
from hepprof.formula.nodes import Call, Constant, Formula
from hepprof.formula.operations import OPERATIONS
from hepprof.io.model_file.classes import DTYPES, FORMAT_VERSION, HEADER, checksum, class_named
from hepprof.io.pyhf.schema import load_json
from hepprof.model.model import Model
from hepprof.version import __version__

_COLLECTIONS: dict[str, Any] = {"list": list, "set": set, "frozenset": frozenset, "dict": dict}


def read_model_file(path: PathLike) -> Model:
    document = load_json(path)
    try:
        return _model(document[HEADER], document)
    except HepprofError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path}: the saved model is damaged ({error!s:.200})") from error


def _model(header: Any, document: Any) -> Model:
    if "model" not in header:
        raise InputError("it holds a result and no model; open it with hp.load")
    if header["format"] > FORMAT_VERSION:
        raise InputError(
            f"saved in format {header['format']} by hepprof {header.get('version')!r}, but this is hepprof "
            f"{__version__}, which reads models up to format {FORMAT_VERSION}; upgrade it"
        )
    contents = document["contents"]
    if checksum(contents) != header["model"]:
        raise InputError(
            "the saved model was changed or damaged: its checksum differs. Change a model after reading it"
        )
    table = _Table(np.frombuffer(base64.b64decode(contents["numbers"]), "<f8").tolist())
    for entry in contents["objects"]:
        table.objects.append(table.entry(entry))
    if not isinstance(model := table.objects[-1], Model):
        raise ValueError("its last object is no model")
    return model


class _Table:
    def __init__(self, numbers: list[float]) -> None:
        self._numbers = numbers
        self.objects: list[Any] = []

    def value(self, item: Any) -> Any:
        if type(item) is list:
            return tuple([self.value(entry) for entry in item])
        if type(item) is not dict:
            return item
        ((key, content),) = item.items()
        if key == "at":
            return self.objects[content]
        return float(content) if key == "float" else _COLLECTIONS[key](self.value(content))

    def entry(self, entry: Any) -> Any:
        match entry:
            case int():
                return Constant(self._numbers[entry])
            case [operation, *places]:
                operands = tuple([self.objects[place] for place in places])
                if OPERATIONS[operation].arity != len(operands) or not all(isinstance(o, Formula) for o in operands):
                    raise ValueError(f"{operation} has the wrong operands")
                return Call(operation, operands)
            case {"class": str(name)}:
                return self._object(name, entry)
            case {"array": dtype, "shape": shape, "writeable": writeable, "base64": packed} if dtype in DTYPES:
                array = np.frombuffer(base64.b64decode(packed), dtype).reshape(shape).copy()
                array.flags.writeable = writeable
                return array
            case {"external": arguments}:
                return External(*self.value(arguments))
            case {"graph": formulas}:
                return Graph(self.value(formulas))
        from scipy.interpolate import BSpline, PPoly

        ((kind, arguments),) = entry.items()
        spline: Any = {"PPoly": PPoly, "BSpline": BSpline}[kind]
        return spline(*self.value(arguments))

    def _object(self, name: str, entry: Any) -> Any:
        if (kind := class_named(name)) is None:
            raise InputError(f"it needs the class {name[:60]!r}, which hepprof {__version__} does not have")
        if hasattr(kind, "arguments"):
            return kind(*self.value(entry["arguments"]))
        attributes = {key: self.value(item) for key, item in entry["attributes"].items()}
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            if field.name not in attributes and not hasattr(kind, field.name):  # a field added since needs a default
                if field.default_factory is dataclasses.MISSING:
                    raise ValueError(f"a {name} lacks its {field.name}")
                attributes[field.name] = field.default_factory()
        made: Any = object.__new__(kind)
        vars(made).update(attributes)
        return made
