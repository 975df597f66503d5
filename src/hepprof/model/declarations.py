"""One parameter for each name, from the declarations of several parts or models."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from hepprof.errors import ModelError, check_choice
from hepprof.model.parameters import Parameter, checked_bounds
from hepprof.model.parts import MultivariateGaussian, Part

SETTINGS = tuple(field.name for field in fields(Parameter) if field.name != "name")


def as_declared(parts: Iterable[Part]) -> dict[str, Parameter]:
    return {p.name: p for part in parts for p in (*part.implied_parameters(), *part.declared_parameters())}


def merged_parameter(first: Parameter, second: Parameter, owners: str | None = None) -> Parameter:
    lower, upper = max(first.limits[0], second.limits[0]), min(first.limits[1], second.limits[1])
    for setting, differs in {
        "constraint": first.constraint != second.constraint,
        "fixed": first.fixed != second.fixed,
        "value": first.fixed and first.value != second.value,
        "bounds": lower > upper,
    }.items():
        if differs:
            values = f"{setting}={getattr(first, setting)!r} against {getattr(second, setting)!r}"
            if owners is not None:
                raise ModelError(f"{owners} {first.name!r} disagree: {values}; make them agree with with_parameter")
            raise ModelError(
                f"the models disagree on parameter {first.name!r}: {values}; give the one you want in parameters="
            )
    return changed_parameter(first, {"bounds": (lower, upper), "group": first.group or second.group})


def changed_parameter(parameter: Parameter, changes: Mapping[str, Any]) -> Parameter:
    if "bounds" in changes and "value" not in changes and not changes.get("fixed", parameter.fixed):
        lower, upper = checked_bounds(changes["bounds"], f"parameter {parameter.name!r}")
        value = parameter.value if lower is None else max(parameter.value, lower)
        changes = {**changes, "value": value if upper is None else min(value, upper)}
    return replace(parameter, **changes)


def collected_parameters(parts: Iterable[Part], overrides: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """One parameter for each name, refusing declarations that contradict each other."""
    found: dict[str, Parameter] = {}
    jointly_constrained: set[str] = set()
    for part in parts:
        for parameter in part.declared_parameters():
            earlier = found.setdefault(parameter.name, parameter)
            if earlier is not parameter and earlier != parameter and parameter.name not in overrides:
                settings = (*SETTINGS, "options", "penalty", "restarts", "function")
                setting = next(s for s in settings if getattr(earlier, s, None) != getattr(parameter, s, None))
                raise ModelError(
                    f"parameter {parameter.name!r} is declared twice with different settings: {setting}="
                    f"{getattr(earlier, setting, None)!r}, and {getattr(parameter, setting, None)!r} in {part.name!r}"
                )
        if isinstance(part, MultivariateGaussian):
            jointly_constrained |= part.parameter_names()
    for part in parts:
        for parameter in part.implied_parameters():
            name = parameter.name
            declared = found.setdefault(name, parameter)
            loses_constraint = parameter.constraint is not None and declared.constraint is None
            if loses_constraint and name not in overrides and name not in jointly_constrained:
                raise ModelError(
                    f"{name!r} names a systematic in {part.name!r} and also a parameter without a constraint; "
                    "rename one, or pass the parameter itself to the systematic if it should be free"
                )
    for name in overrides:
        check_choice("parameter", name, found)
    found.update(overrides)
    return {name: found[name] for name in sorted(found, key=_natural_order)}


def _natural_order(name: str) -> tuple[str, str, int, str]:
    """Alphabetical, with `x[2]` before `x[10]`."""
    stem, _, index = name.partition("[")
    return stem.lower(), stem, len(index), index
