"""Options of steps that name things in the model, so that they can be checked before any step runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from hepprof.config.schema import Many, one_of
from hepprof.errors import ModelError, check_choice
from hepprof.model.names import grouped, selected, spelled_out

if TYPE_CHECKING:
    from hepprof.model.model import Model


@dataclass(frozen=True)
class Refers:
    """Marks a field. `resolve(value, model)` refuses unknown names, and gives what the library takes."""

    resolve: Callable[[Any, "Model"], Any]


def names_of(kind: str, known: Callable[["Model"], Any]) -> Refers:
    """For one name, a list of them, or a mapping by name."""

    def resolve(value: Any, model: "Model") -> Any:
        for name in [value] if isinstance(value, str) else value:
            check_choice(kind, name, known(model))
        return value

    return Refers(resolve)


PARAMETERS = names_of("parameter", lambda model: model.parameters)
CHANNELS = names_of("channel", lambda model: model.channels)
CHANNEL_PATTERNS = Refers(lambda patterns, model: selected(patterns, model.channels, "channel"))
OBSERVABLES = names_of(
    "observable", lambda model: {x.name for part in model.parts for x in getattr(part, "observables", ())}
)


def parameter_values(texts: Mapping[str, str], model: "Model") -> dict[str, Any]:
    """Numbers, except for envelopes: their functions stay names, also one that is called `2`."""
    values: dict[str, Any] = {}
    for name, text in spelled_out(texts, model.parameters).items():
        if name in model.choices:
            values[name] = model.choices[name].options[model.choices[name].position(text)]
            continue
        try:
            values[name] = float(text)
        except ValueError:
            raise ModelError(f"the value of {name!r} must be a number, not {text!r}") from None
    return values


def _selected(patterns: list[str], model: "Model") -> list[str]:
    return selected(patterns, model.parameters, "parameter")


def _quantity(text: str, model: "Model") -> str:
    from hepprof.inference.derived import formula_of, is_derived

    if is_derived(model, text):
        formula_of(model, text)
    else:
        PARAMETERS.resolve(text, model)
    return text


def groups_of(kind: str) -> Refers:
    def resolve(groups: Mapping[str, list[str]], model: "Model") -> Any:
        grouped(groups, getattr(model, f"{kind}s"), kind)
        return groups

    return Refers(resolve)


def _prior(entry: Any) -> Any:
    from hepprof.config.parameters import CONSTRAINTS

    kinds = {name: kind for name, kind in CONSTRAINTS.items() if kind.builds}
    return entry if isinstance(entry, str) else one_of(kinds).func(entry)  # type: ignore[call-arg]


def _priors(entries: Mapping[str, Any], model: "Model") -> dict[str, Any]:
    from hepprof.formula.parser import parse

    return {
        name: parse(entry, model.parameters.values()) if isinstance(entry, str) else entry.build()
        for name, entry in PARAMETERS.resolve(entries, model).items()
    }


def _weights(weights: Mapping[str, Mapping[str, float]], model: "Model") -> Any:
    for name, functions in weights.items():
        check_choice("envelope", name, model.choices)
        for function in functions:
            model.choices[name].position(function)
    return weights


ParameterName = Annotated[str | None, PARAMETERS]
QuantityText = Annotated[str | None, Refers(_quantity)]
ParameterPatterns = Annotated[Many[str] | None, Refers(_selected)]
Values = Annotated[dict[str, str] | None, Refers(parameter_values)]
ValuesOrStart = Annotated[
    Annotated[dict[str, str], BeforeValidator(lambda value: {} if value in ("true", "start") else value)] | None,
    Refers(parameter_values),
]
Priors = Annotated[dict[str, Annotated[Any, PlainValidator(_prior)]] | None, Refers(_priors)]
Weights = Annotated[dict[str, dict[str, float]] | None, Refers(_weights)]
