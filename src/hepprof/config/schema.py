"""What every section of the config is built from, and its mistakes in plain words."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from hepprof.errors import unknown_name

T = TypeVar("T")
Location = tuple[str | int, ...]
_EXPECTED = {
    **dict.fromkeys(("dict_type", "model_type"), "lines of 'key: value'"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list such as [1, 2]"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "a finite number such as 1.5"),
    **dict.fromkeys(("int_type", "int_parsing"), "a whole number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    "string_type": "text",
}


def mistake(message: str, key: str | None = None) -> PydanticCustomError:
    """For a validator to raise. `key` narrows the blame to one entry of the mapping that it checks."""
    return PydanticCustomError("mistake", "{message}", {"key": key, "message": message})


def first_mistake(error: ValidationError) -> tuple[Location, str]:
    """Where the first mistake is, and what it is."""
    details = error.errors(include_url=False)[0]
    location, found = details["loc"], details["input"]
    if details["type"] == "mistake":
        key = details["ctx"]["key"]
        return (location if key is None else (*location, key)), details["msg"]
    if details["type"] == "missing":
        return location, "this is needed, but missing"
    shown = "nothing" if found is None else f"{found!r:.60}"
    if details["type"] not in _EXPECTED:
        return location, f"{details['msg'][0].lower()}{details['msg'][1:]}; found {shown}"
    is_placeholder = isinstance(found, dict) and list(found.values()) == [None]
    hint = "; a pattern that starts with { needs quotes" if is_placeholder else ""
    return location, f"expected {_EXPECTED[details['type']]}, found {shown}{hint}"


class Section(BaseModel):
    """A mapping with known keys. Each field's description is its entry in the manual and in `--help`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, entries: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in entries if isinstance(entries, dict) else ():
            if key not in known:
                hint = "; put a space after the colon" if ":" in key else ""
                raise mistake(unknown_name("key", key, known) + hint, key)
        return {} if entries is None else entries

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the named fields, or of all, that the user set. The library's defaults then stay the only ones."""
        values = {name: getattr(self, name) for name in names or type(self).model_fields}
        return {name: value for name, value in values.items() if value is not None}


def option(meaning: str, default: Any = None, **more: Any) -> Any:
    """A field with its documentation. A default of `...` makes it required."""
    return Field(default, description=meaning, **more)


def one_of(kinds: Mapping[str, type[Section]], default: str | None = None) -> PlainValidator:
    """Validates a mapping as the kind that its `type` names."""

    def validate(entries: Any) -> Section:
        if not isinstance(entries, dict | None):
            raise mistake(f"expected lines of 'key: value', found {entries!r:.60}")
        rest = dict(entries or {})
        kind = rest.pop("type", default)
        if kind is None:
            raise mistake(f"needs a 'type': one of {', '.join(kinds)}")
        if not isinstance(kind, str) or kind not in kinds:
            raise mistake(unknown_name("type", kind, kinds), "type")
        return kinds[kind].model_validate(rest)

    return PlainValidator(validate)


def flag_or(*words: str) -> PlainValidator:
    """Validates true, false or one of the words."""
    choices = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False} | {
        word: word for word in words
    }

    def validate(text: Any) -> Any:
        if str(text).lower() not in choices:
            raise mistake(unknown_name("choice", text, ["true", "false", *words]))
        return choices[str(text).lower()]

    return PlainValidator(validate)


def _open_end(text: Any) -> Any:
    return None if str(text).lower().lstrip("+-.") in ("", "inf", "none") else text


def _number_or_text(text: Any) -> Any:
    with suppress(TypeError, ValueError):
        return float(text)
    return text


def _nested(value: Any) -> Any:
    return [value] if isinstance(value, list) and not any(isinstance(item, list) for item in value) else value


LISTS = BeforeValidator(_nested)  # a list of lists, where one flat list will do
NumberOrText = Annotated[Any, BeforeValidator(_number_or_text)]
Many = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Named = Annotated[dict[str, T], BeforeValidator(lambda value: {} if value is None else value)]
Bound = Annotated[float | None, BeforeValidator(_open_end)]
Intervals = Annotated[list[tuple[Bound, Bound]], LISTS]


def mass_label(mass: float) -> str:
    """A mass as it appears in names: 500, or 125.38."""
    return repr(float(mass)).removesuffix(".0")
