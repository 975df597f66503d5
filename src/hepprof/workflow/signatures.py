"""A function's arguments as the keys of a step: types from its signature, and help from its docstring."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from numpy.typing import ArrayLike

from hepprof.config.references import (
    CHANNELS,
    OBSERVABLES,
    PARAMETERS,
    ParameterName,
    ParameterPatterns,
    Priors,
    QuantityText,
    Refers,
    Values,
    Weights,
    groups_of,
)
from hepprof.config.schema import Many, option
from hepprof.formula.nodes import Formula

_ARGUMENTS = re.compile(r"^Args:\n((?: +.*\n?|\n)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^ {4}\**(\w+): (.*(?:\n {5,}.*)*)", re.MULTILINE)


def _number_or_edges(bins: list[float], _model: object) -> int | list[float]:
    return int(bins[0]) if len(bins) == 1 and bins[0].is_integer() else bins


# An argument's name has one meaning in all functions. These name things in the model, so they can be checked early.
_BY_NAME: dict[str, Any] = {
    **dict.fromkeys(("parameter", "envelope", "variable", "x", "y"), ParameterName),
    **dict.fromkeys(("fix", "truth"), Values),
    "parameters": Annotated[Many[str] | None, PARAMETERS],
    "channel": Annotated[str | None, CHANNELS],
    "observable": Annotated[str | None, OBSERVABLES],
    "of": ParameterPatterns,
    "groups": Annotated[dict[str, Many[str]] | None, groups_of("parameter")],
    "priors": Priors,
    "weights": Weights,
    "bins": Annotated[Many[float] | None, Refers(_number_or_edges)],
}
# Of the types that an argument takes, the first here is the one that a config can spell.
_BY_TYPE: dict[Any, Any] = {
    get_args(ArrayLike)[0]: Many[float],
    Sequence[float]: Many[float],
    Sequence[str]: Many[str],
    Mapping[str, float]: dict[str, float],
    Mapping[str, Sequence[float]]: dict[str, Many[float]],
    **{kind: kind for kind in (bool, float, int, str)},
}


def documented_arguments(function: Callable[..., Any]) -> dict[str, str]:
    """What the `Args:` section of a docstring says of each argument."""
    section = _ARGUMENTS.search(inspect.getdoc(function) or "")
    return {name: " ".join(text.split()) for name, text in _ARGUMENT.findall(section[1] if section else "")}


def options_of(function: Callable[..., Any], without: Collection[str]) -> dict[str, Any]:
    """A field for each argument after the model. One that only Python can give, such as an executor, has none."""
    meanings, fields = documented_arguments(function), {}
    for name, argument in list(inspect.signature(function).parameters.items())[1:]:
        if name in without or argument.kind is argument.VAR_KEYWORD:
            continue
        taken = list(_alternatives(argument.annotation))
        spelt = _BY_NAME.get(name) or next((_BY_TYPE[kind] | None for kind in _BY_TYPE if kind in taken), None)
        spelt = QuantityText if name == "parameter" and Formula in taken else spelt
        if spelt is not None:
            meaning = meanings.get(name, "")
            default = ... if argument.default is argument.empty else None
            fields[name] = spelt, option(meaning[:1].upper() + meaning[1:], default)
    return fields


def _alternatives(hint: Any) -> Iterator[Any]:
    if get_origin(hint) in (Union, UnionType):
        for one in get_args(hint):
            yield from _alternatives(one)
    elif get_origin(hint) is Literal:
        yield from map(type, get_args(hint))
    elif hint is not NoneType:
        yield hint
