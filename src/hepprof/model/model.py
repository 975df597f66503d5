"""A model: parts that share parameters by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np

from hepprof.errors import ModelError, check_choice
from hepprof.garbage import collection_paused
from hepprof.model.checks import copy_with, refuse_repeats, settle, tuple_of
from hepprof.model.declarations import SETTINGS, as_declared, changed_parameter, collected_parameters, merged_parameter
from hepprof.model.editing.base import listed
from hepprof.model.editing.of_histograms import HistogramEdits
from hepprof.model.editing.of_parameters import ParameterEdits
from hepprof.model.editing.of_systematics import SystematicEdits
from hepprof.model.hidden import ShiftedParameter, is_withheld
from hepprof.model.names import in_natural_order, is_per_bin, selected
from hepprof.model.parameters import Choice, Parameter
from hepprof.model.parts import Channel, MultivariateGaussian, Part

T = TypeVar("T")
Pois = str | Parameter | Sequence[str | Parameter] | None


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model(ParameterEdits, SystematicEdits, HistogramEdits):
    """A likelihood: the product of channels, terms and the constraints of their parameters.

    Parts share parameters by name. A model is immutable; its methods return changed copies.

    Args:
        parts: The channels and terms.
        poi: The parameter of interest or its name, or a list of several. Limits and significances are for the first;
            the likelihood does not depend on them.
        parameters: Parameters that replace those of the same name in the parts.

    Attributes:
        pois: The names of the parameters of interest.
        is_asimov: Whether its data are those of `hp.asimov`.
        masked: The names of the channels that fits leave out.
        edits: A line for each edit so far, such as `rename` or `prune`, which says what it changed.

    Examples:
        >>> samples = [hp.Sample("signal", [5], scale=hp.Parameter("mu", 1.0)), hp.Sample("top", [100])]
        >>> model = hp.Model([hp.TemplateChannel("sr", [110], samples)], poi="mu")
        >>> round(hp.fit(model).values["mu"], 2)
        2.0
    """

    parts: tuple[Part, ...]
    pois: tuple[str, ...]
    is_asimov: bool
    masked: frozenset[str]
    _parameters: dict[str, Parameter]
    _derived: dict[object, Any]

    def __init__(self, parts: Sequence[Part], poi: Pois = None, *, parameters: Sequence[Parameter] = ()) -> None:
        parts = tuple_of(parts, Part, "the parts of a model")
        if not parts:
            raise ModelError("a model needs at least one channel or term")
        refuse_repeats((part.name for part in parts), "a channel or term", "the model")
        given = tuple_of(parameters, Parameter, "the parameters of a model")
        refuse_repeats((parameter.name for parameter in given), "parameter", "the list of parameters")
        collected = collected_parameters(parts, {p.name: p for p in given})
        settle(self, parts=parts, pois=_poi_names(poi, collected), is_asimov=False, _parameters=collected, _derived={})
        settle(self, masked=self.blind_channels)
        if len(self.masked) == len(parts):
            raise ModelError("every channel is blind, so nothing is left to fit; use a window, an offset or hp.asimov")

    @property
    def poi(self) -> str | None:
        """The name of the first parameter of interest."""
        return self.pois[0] if self.pois else None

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
        """The names of the shifted parameters that `hp.blind` has put in the place of hidden ones."""
        return tuple(name for name, parameter in self._parameters.items() if isinstance(parameter, ShiftedParameter))

    @property
    def choices(self) -> Mapping[str, Choice]:
        """The discrete parameters by name: one for each envelope."""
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
        """The auxiliary measurements of the constrained parameters.

        Returns:
            By parameter name, the measurement's centre and width.
        """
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
        """Change the settings of one parameter.

        Args:
            name: The parameter's name, or a pattern with `*` and `?`.
            **settings: Any of `value`, `bounds`, `fixed`, `constraint` and `group`, as in `Parameter`.

        Returns:
            A changed copy. A start value outside new bounds moves to the nearest one.
        """
        return self.with_parameters({name: settings})

    def with_parameters(self, settings: Mapping[str, Mapping[str, Any]]) -> Self:
        """Change the settings of several parameters.

        Args:
            settings: By parameter name or pattern, the settings that `with_parameter` takes.

        Returns:
            A changed copy.
        """
        changed = dict(self._parameters)
        for pattern, changes in settings.items():
            for setting in changes:
                check_choice("parameter setting", setting, SETTINGS)
            for name in [pattern] if pattern in changed else selected([pattern], changed, "parameter"):
                changed[name] = changed_parameter(changed[name], changes)
        return copy_with(self, _parameters=changed)

    def with_poi(self, name: Pois) -> Self:
        """Choose another parameter of interest.

        Args:
            name: Its name, or a list of several names or patterns. One of the present ones moves to the front.

        Returns:
            A copy with the same likelihood.
        """
        names = _poi_names(name, self._parameters)
        is_one_of_them = isinstance(name, str) and name in self.pois
        return copy_with(self, pois=tuple(dict.fromkeys((*names, *self.pois))) if is_one_of_them else names)

    def with_parts(self, parts: Sequence[Part]) -> "Model":
        """Make a model of other parts, with this one's settings.

        Args:
            parts: The channels and terms.

        Returns:
            A model that keeps the parameter settings, the parameter of interest and the masks that still apply.
        """
        names = {name for part in parts for name in part.parameter_names()}
        kept = [parameter for name, parameter in self._parameters.items() if name in names]
        model = Model(parts, [name for name in self.pois if name in names], parameters=kept)
        settle(model, is_asimov=self.is_asimov)
        return model.mask(*self.masked.intersection(model.channels))

    def _edited(self, parts: Sequence[Part], report: str, copies: Sequence[tuple[str, str]] = ()) -> Self:
        before, after = as_declared(self.parts), as_declared(parts)
        # The parameter of a bin that an edit has derived anew takes its new constraint.
        settings = {
            name: parameter
            for name, parameter in self._parameters.items()
            if name in after and (after[name] == before.get(name) or not is_per_bin(name))
        }
        moved = {old for old, _ in copies} & {new for _, new in copies}  # their names now belong to others
        settings = {name: parameter for name, parameter in settings.items() if name not in moved}
        for old, new in copies:
            copy = replace(self._parameters[old], name=new)
            settings[new] = (
                merged_parameter(settings[new], copy, "the parameters that become") if new in settings else copy
            )
        pois = [name for poi in self.pois for name in [n for o, n in copies if o == poi] or [poi] if name in after]
        model = type(self)(
            parts, list(dict.fromkeys(pois)), parameters=[p for p in settings.values() if p.name in after]
        )
        if gone := [n for n in self._parameters if n not in after and n not in dict(copies) and not is_per_bin(n)]:
            report += f"; no longer in the model: {listed(gone)}"
        return copy_with(model, masked=self.masked, is_asimov=self.is_asimov, edits=(*self.edits, report))

    def with_data(self, data: Mapping[str, Any]) -> Self:
        """Replace the data of some channels.

        Args:
            data: By channel name, its new data in any form that the channel takes.

        Returns:
            A changed copy.
        """
        for name in data:
            check_choice("channel", name, [part.name for part in self.parts])
        parts = tuple(p.with_data(data[p.name]) if p.name in data else p for p in self.parts)
        return copy_with(self, parts=parts, is_asimov=False)

    def mask(self, *channels: str) -> Self:
        """Leave channels out of fits. They can still be predicted.

        Args:
            *channels: Their names, or patterns with `*` and `?`.

        Returns:
            A copy in which these are masked too.
        """
        masked = self.masked.union(selected(channels, self.channels, "channel"))
        if all(part.name in masked for part in self.parts):
            raise ModelError("every channel is masked, so nothing is left to fit")
        return copy_with(self, masked=masked)

    def unmask(self) -> Self:
        """Use all channels in fits.

        Returns:
            A copy without masks. A model with a blind channel is refused, since it holds no data there.
        """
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
        """`build(self)`, cached for this model. Later layers keep their layout of it here."""
        if build not in self._derived:
            with collection_paused():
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


def combine(models: Sequence[Model], poi: Pois = None, *, parameters: Sequence[Parameter] = ()) -> Model:
    """Combine models into one, in which parameters of one name are shared and their constraint counts once.

    Shared parameters must agree in their constraint and in being fixed. Their bounds are intersected, and the first
    model's start value is used.

    Args:
        models: The models. Their channels and terms need distinct names.
        poi: The parameter of interest, or several; by default those of the models, which must share the first.
        parameters: Parameters that replace those of the same name, which settles any disagreement.

    Returns:
        The model of all their parts.

    Examples:
        >>> x = hp.Parameter("x", 0.0)
        >>> first, second = (hp.Model([hp.Term(f"at {seen}", (x - seen) ** 2 / 2)]) for seen in (1, 3))
        >>> round(hp.fit(hp.combine([first, second])).values["x"], 3)
        2.0
    """
    models = tuple_of(models, Model, "the models to combine")
    if any(model.blind_parameters for model in models):
        raise ModelError("a parameter with an offset cannot be shared; combine the models first, then blind the result")
    merged = {parameter.name: parameter for parameter in parameters}
    settled = set(merged)
    for model in models:
        for name, parameter in model.parameters.items():
            if name not in settled:
                merged[name] = merged_parameter(merged[name], parameter) if name in merged else parameter
    if poi is None:
        named = sorted({model.poi for model in models if model.poi is not None})
        if len(named) > 1:
            raise ModelError(f"the models have different parameters of interest, {named}; choose one with poi=")
        poi = list(dict.fromkeys(name for model in models for name in model.pois))
    combined = Model([part for model in models for part in model.parts], poi, parameters=list(merged.values()))
    return combined.mask(*(name for model in models for name in model.masked))


def _poi_names(poi: Pois, known: Mapping[str, Parameter]) -> tuple[str, ...]:
    given = [] if poi is None else poi if isinstance(poi, list | tuple) else [poi]
    names = [item.name if isinstance(item, Parameter) else item for item in given]
    for name in names:
        if not isinstance(name, str) or not set(name) & set("*?"):
            check_choice("parameter of interest", name, known)
    return tuple(in_natural_order(list(map(str, names)), known, "parameter of interest"))


def _choices(model: Model) -> dict[str, Choice]:
    return {name: parameter for name, parameter in model.parameters.items() if isinstance(parameter, Choice)}
