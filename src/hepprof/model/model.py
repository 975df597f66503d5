"""A model: parts that share parameters by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np

from hepprof.errors import ModelError, check_choice
from hepprof.model.blinding.hidden import ShiftedParameter, is_withheld
from hepprof.model.checks import copy_with, refuse_repeats, settle, tuple_of
from hepprof.model.parameters import Choice, Parameter, checked_bounds
from hepprof.model.parts import Channel, MultivariateGaussian, Part

T = TypeVar("T")
_SETTINGS = tuple(field.name for field in fields(Parameter) if field.name != "name")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model:
    """The product of its parts' likelihoods and its parameters' constraints.

    `parts` are channels and terms. `poi` names the parameter of interest. `parameters` replace those
    of the same name in the parts.
    """

    parts: tuple[Part, ...]
    poi: str | None
    masked: frozenset[str]
    _parameters: dict[str, Parameter]
    _derived: dict[object, Any]

    def __init__(
        self, parts: Sequence[Part], poi: str | Parameter | None = None, *, parameters: Sequence[Parameter] = ()
    ) -> None:
        parts = tuple_of(parts, Part, "the parts of a model")
        if not parts:
            raise ModelError("a model needs at least one channel or term")
        refuse_repeats((part.name for part in parts), "a channel or term", "the model")
        given = tuple_of(parameters, Parameter, "the parameters of a model")
        refuse_repeats((parameter.name for parameter in given), "parameter", "the list of parameters")
        name, overrides = poi.name if isinstance(poi, Parameter) else poi, {p.name: p for p in given}
        collected = _collect(parts, overrides)
        if name is not None:
            check_choice("parameter of interest", name, collected)
        settle(self, parts=parts, poi=name, _parameters=collected, _derived={})
        settle(self, masked=self.blind_channels)
        if len(self.masked) == len(parts):
            raise ModelError("every channel is blind, so nothing is left to fit; use a window, an offset or hp.asimov")

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """Every parameter by name, in natural order."""
        return MappingProxyType(self._parameters)

    @property
    def channels(self) -> Mapping[str, Channel]:
        """Every channel by name, masked ones too."""
        return {part.name: part for part in self.parts if isinstance(part, Channel)}

    @property
    def blind_channels(self) -> frozenset[str]:
        """The channels whose data `hp.blind` has taken out. They stay masked until they get other data."""
        return frozenset(part.name for part in self.parts if is_withheld(part))

    @property
    def blind_parameters(self) -> tuple[str, ...]:
        """The twins that `hp.blind` has put in the place of hidden parameters."""
        return tuple(name for name, parameter in self._parameters.items() if isinstance(parameter, ShiftedParameter))

    @property
    def choices(self) -> Mapping[str, Choice]:
        """The discrete parameters among them: one for each envelope."""
        return self.derived(_choices)

    @property
    def groups(self) -> Mapping[str, tuple[str, ...]]:
        """The names of each group's parameters."""
        members: dict[str, list[str]] = {}
        for parameter in self._parameters.values():
            if parameter.group is not None:
                members.setdefault(parameter.group, []).append(parameter.name)
        return {group: tuple(names) for group, names in members.items()}

    def measurements(self) -> dict[str, tuple[float, float]]:
        """The centre and width of each constrained parameter's auxiliary measurement."""
        known = {
            name: (p.constraint.centre, p.constraint.width) for name, p in self._parameters.items() if p.constraint
        }
        for part in self.parts:
            if isinstance(part, MultivariateGaussian):
                widths = np.sqrt(part.covariance.diagonal())
                for parameter, centre, width in zip(part.parameters, part.mean, widths, strict=True):
                    known[parameter.name] = (float(centre), float(width))
        return known

    def with_parameter(self, name: str, **settings: Any) -> Self:
        """A copy in which one parameter has another `value`, `bounds`, `fixed`, `constraint` or `group`."""
        return self.with_parameters({name: settings})

    def with_parameters(self, settings: Mapping[str, Mapping[str, Any]]) -> Self:
        """`with_parameter` for many at once. A start value outside new bounds moves to the nearest one."""
        changed = dict(self._parameters)
        for name, changes in settings.items():
            check_choice("parameter", name, changed)
            for setting in changes:
                check_choice("parameter setting", setting, _SETTINGS)
            changed[name] = _changed_parameter(changed[name], changes)
        return copy_with(self, _parameters=changed)

    def with_poi(self, name: str) -> Self:
        """A copy with another parameter of interest."""
        check_choice("parameter of interest", name, self._parameters)
        return copy_with(self, poi=name)

    def with_parts(self, parts: Sequence[Part]) -> "Model":
        """A model of these parts, in which parameters and masks stay as they are here, where they still apply."""
        names = {name for part in parts for name in part.parameter_names()}
        kept = [parameter for name, parameter in self._parameters.items() if name in names]
        model = Model(parts, self.poi if self.poi in names else None, parameters=kept)
        return model.mask(*self.masked.intersection(model.channels))

    def with_data(self, data: Mapping[str, Any]) -> Self:
        """A copy with other data in the named channels."""
        for name in data:
            check_choice("channel", name, [part.name for part in self.parts])
        return copy_with(self, parts=tuple(p.with_data(data[p.name]) if p.name in data else p for p in self.parts))

    def mask(self, *channels: str) -> Self:
        """A copy whose fits leave these channels out. They can still be predicted."""
        for name in channels:
            check_choice("channel", name, self.channels)
        masked = self.masked.union(channels)
        if all(part.name in masked for part in self.parts):
            raise ModelError("every channel is masked, so nothing is left to fit")
        return copy_with(self, masked=masked)

    def unmask(self) -> Self:
        """A copy that uses all its channels."""
        if blind := sorted(self.blind_channels):
            raise ModelError(
                f"the model holds no data for the blind channel {blind[0]!r}; unmask hp.asimov(model), "
                "or unblind by leaving out hp.blind"
            )
        return self.for_prediction()

    def for_prediction(self) -> Self:
        """A copy with all its channels, to compute expectations. It is not to be fitted: blind ones are empty."""
        return copy_with(self, masked=frozenset()) if self.masked else self

    def derived(self, build: Callable[["Model"], T]) -> T:
        """`build(self)`, computed once for this model: how later layers keep their layout of it."""
        if build not in self._derived:
            self._derived[build] = build(self)
        result: T = self._derived[build]
        return result

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out what was derived."""
        return {**vars(self), "_derived": {}}

    def __repr__(self) -> str:
        return f"<Model: {len(self.channels)} channels, {len(self._parameters)} parameters, poi={self.poi!r}>"


def checked_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise ModelError(f"expected a Model, not {type(model).__name__}; wrap channels in hp.Model([...])")
    return model


def combine(models: Sequence[Model], poi: str | None = None, *, parameters: Sequence[Parameter] = ()) -> Model:
    """One model of all the parts. Parameters of one name become one, and their constraint counts once.

    They must agree in their constraint and in being fixed, unless `parameters` settles it. Their
    bounds are intersected, and the first model's start value is used.
    """
    models = tuple_of(models, Model, "the models to combine")
    if any(model.blind_parameters for model in models):
        raise ModelError("a parameter with an offset cannot be shared; combine the models first, then blind the result")
    merged = {parameter.name: parameter for parameter in parameters}
    settled = set(merged)
    for model in models:
        for name, parameter in model.parameters.items():
            if name not in settled:
                merged[name] = _merged(merged[name], parameter) if name in merged else parameter
    if poi is None:
        named = sorted({model.poi for model in models if model.poi is not None})
        if len(named) > 1:
            raise ModelError(f"the models have different parameters of interest, {named}; choose one with poi=")
        poi = named[0] if named else None
    combined = Model([part for model in models for part in model.parts], poi, parameters=list(merged.values()))
    return combined.mask(*(name for model in models for name in model.masked))


def _choices(model: Model) -> dict[str, Choice]:
    return {name: parameter for name, parameter in model.parameters.items() if isinstance(parameter, Choice)}


def _merged(first: Parameter, second: Parameter) -> Parameter:
    lower, upper = max(first.limits[0], second.limits[0]), min(first.limits[1], second.limits[1])
    for setting, differs in {
        "constraint": first.constraint != second.constraint,
        "fixed": first.fixed != second.fixed,
        "value": first.fixed and first.value != second.value,
        "bounds": lower > upper,
    }.items():
        if differs:
            raise ModelError(
                f"the models disagree on parameter {first.name!r}: {setting}={getattr(first, setting)!r} against "
                f"{getattr(second, setting)!r}; give the one you want in parameters="
            )
    return _changed_parameter(first, {"bounds": (lower, upper), "group": first.group or second.group})


def _changed_parameter(parameter: Parameter, changes: Mapping[str, Any]) -> Parameter:
    if "bounds" in changes and "value" not in changes and not changes.get("fixed", parameter.fixed):
        lower, upper = checked_bounds(changes["bounds"], f"parameter {parameter.name!r}")
        value = parameter.value if lower is None else max(parameter.value, lower)
        changes = {**changes, "value": value if upper is None else min(value, upper)}
    return replace(parameter, **changes)


def _collect(parts: Iterable[Part], overrides: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """One parameter for each name, refusing declarations that contradict each other."""
    found: dict[str, Parameter] = {}
    jointly_constrained: set[str] = set()
    for part in parts:
        for parameter in part.declared_parameters():
            earlier = found.setdefault(parameter.name, parameter)
            if earlier is not parameter and earlier != parameter and parameter.name not in overrides:
                settings = (*_SETTINGS, "options", "penalty", "restarts", "function")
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
