"""The fields of a config section as options of a command, and back.

Values reach the section as text, exactly as they do from YAML, so it checks both alike.
"""

from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import typer
from pydantic import ValidationError

from hepprof.config.schema import Section, first_mistake

S = TypeVar("S", bound=Section)
F = TypeVar("F", bound=Callable[..., None])
_METAVARS = {float: "NUMBER", int: "INTEGER", str: "TEXT"}


def with_options(*sections: type[Section]) -> Callable[[F], F]:
    """Gives a command an option for each field of the sections. They arrive in its `**given`."""

    def decorate(command: F) -> F:
        own = [p for p in signature(command).parameters.values() if p.kind is not Parameter.VAR_KEYWORD]
        added = {parameter.name: parameter for section in sections for parameter in _parameters(section)}
        ordered = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in (*own, *added.values())]
        command.__signature__ = signature(command).replace(parameters=ordered)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in ordered}
        return command

    return decorate


def section_from(kind: type[S], given: Mapping[str, Any]) -> S:
    """The section that the command's options spell."""
    entries = {
        name: _entry(name, _bare(field.annotation), given[name])
        for name, field in kind.model_fields.items()
        if given.get(name) not in (None, [], ())
    }
    try:
        return kind.model_validate(entries)
    except ValidationError as error:
        location, message = first_mistake(error)
        name = str(location[0])
        hint = name.upper() if name in getattr(kind, "arguments", ()) else _flag(name)
        raise typer.BadParameter(message, param_hint=hint) from None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _bare(hint: Any) -> Any:
    """The type without `| None` and validators."""
    if get_origin(hint) in (Annotated, Union, UnionType):
        return _bare(next(argument for argument in get_args(hint) if argument is not NoneType))
    return hint


def _is_mapping(hint: Any) -> bool:
    return get_origin(hint) is dict or (get_origin(hint) is None and issubclass(hint, Section))


def _holds_numbers(hint: Any) -> bool:
    return get_origin(hint) in (list, tuple) and _bare(get_args(hint)[0]) in (float, int)


def _holds_pairs(hint: Any) -> bool:
    return get_origin(hint) is list and get_origin(_bare(get_args(hint)[0])) is tuple


def _parameters(section: type[Section]) -> Iterator[Parameter]:
    for name, field in section.model_fields.items():
        hint, meaning = _bare(field.annotation), (field.description or "").replace("`", "'")
        annotation: Any
        if name in getattr(section, "arguments", ()):
            annotation = Annotated[
                (list[str] if get_origin(hint) is list else str) | None, typer.Argument(help=meaning)
            ]
        elif hint is bool:
            annotation = Annotated[bool | None, typer.Option(f"{_flag(name)}/--no-{_flag(name)[2:]}", help=meaning)]
        elif _is_mapping(hint) or get_origin(hint) is list:
            option = typer.Option(_flag(name), help=f"{meaning} Repeatable.", metavar=_metavar(hint))
            annotation = Annotated[list[str] | None, option]
        else:
            annotation = Annotated[str | None, typer.Option(_flag(name), help=meaning, metavar=_metavar(hint))]
        default = Parameter.empty if field.is_required() else None
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _item(hint: Any) -> Any:
    """The type of a mapping's values."""
    return _bare(get_args(hint)[1]) if get_args(hint) else str


def _metavar(hint: Any) -> str:
    if not _is_mapping(hint):
        if _holds_pairs(hint):
            return "LOW,HIGH"
        return "A,B,..." if _holds_numbers(hint) else _METAVARS.get(hint, "TEXT")
    if get_origin(_item(hint)) not in (list, tuple):
        return "NAME=VALUE"
    return "NAME=A,B,..." if get_args(_item(hint))[0] is str else "NAME=LOW,HIGH"


def _value(name: str, item: Any, text: str) -> Any:
    """Lists are split at commas, and mappings are written as in YAML."""
    if get_origin(item) in (list, tuple) and not text.startswith("{"):
        return text.split(",")
    if item is str or not text.startswith("{"):
        return text
    from hepprof.config.document import ConfigError, parse_document

    try:
        return parse_document(text, "value").plain()
    except ConfigError as error:
        raise typer.BadParameter(str(error).removeprefix("value:1: "), param_hint=_flag(name)) from None


def _entry(name: str, hint: Any, given: Any) -> Any:
    if _holds_numbers(hint):
        given = [given] if isinstance(given, str) else given
        return [number for text in given for number in text.split(",")]
    if _holds_pairs(hint):
        return [text.split(",") for text in given]
    if not _is_mapping(hint):
        return given
    if given == ["start"]:
        return "start"
    entries: dict[str, Any] = {}
    for text in given:
        key, equals, value = text.partition("=")
        if not equals or key in entries:
            problem = f"{key!r} is given twice" if equals else f"expected {_metavar(hint)}, found {text!r}"
            raise typer.BadParameter(problem, param_hint=_flag(name))
        entries[key] = _value(name, _item(hint), value)
    return entries
