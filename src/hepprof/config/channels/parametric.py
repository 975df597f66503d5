"""Unbinned and binned channels of shapes, and their observables."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, TypeAdapter

from hepprof.config.blinding import visible_part
from hepprof.config.channels.events import Binning, Contents, Events, EventsSection
from hepprof.config.channels.joint import REGION, RegionEntry, built_region
from hepprof.config.channels.shapes import AnyShape, Scope
from hepprof.config.channels.weights import WeightsSection
from hepprof.config.context import ChannelSection, Context, OwnData
from hepprof.config.document import Node
from hepprof.config.schema import Bound, Intervals, Many, Section, option
from hepprof.errors import ModelError, check_choice
from hepprof.io.inputs import current_inputs
from hepprof.model.observables import Category, Observable, observables_in
from hepprof.model.parametric.channel import BinnedChannel, Component, UnbinnedChannel
from hepprof.model.parts import Channel


class ObservableSection(Section):
    """A measured quantity. Formulas in shapes can use it."""

    range: tuple[Bound, Bound] | None = option("`[lower, upper]`, where shapes are normalised; `null` for an open end.")
    values: list[float] | None = option("In place of `range`: the values of a discrete one, such as a flavour tag.")
    label: str | None = option("The title of its axis.")
    unit: str | None = option("Its unit, for plots.")

    def build(self, name: str) -> Observable:
        if (self.range is None) == (self.values is None):
            raise ModelError(f"observable {name!r} needs either a 'range' or, if it is discrete, its 'values'")
        if self.values is not None:
            return Category(name, self.values, label=self.label, unit=self.unit)
        ends: Any = self.range
        return Observable(name, *ends, label=self.label, unit=self.unit)


class ComponentSection(Section):
    """A process in a channel of shapes. Its texts, and those of its shapes, may hold `{channel}` and `{mass}`."""

    shape: AnyShape = option("Its shape, or the name of one under `shapes`.", ...)
    events: str = option("A formula for its yield in the observables' whole ranges.", ...)


def _ranges(value: Any) -> Any:
    return TypeAdapter(dict[str, Intervals] if isinstance(value, dict) else Intervals).validate_python(value)


class ShapedSection(ChannelSection):
    components: dict[str, ComponentSection] = option("The processes, by name.", ...)
    extended: bool = option("`false` takes the yields as relative weights only.", True)
    ranges: Annotated[Any, PlainValidator(_ranges)] = option(
        "The intervals to fit, such as `[[110, 120], [130, 150]]`; by observable if there are several."
    )
    sweights: WeightsSection | None = option("In place of `data`: another channel's events with their sWeights.")
    known_weights: bool = option("Accept sWeights from a file, although errors then leave their fit out.", False)

    def build(self, name: str, at: Node, context: Context) -> Channel:
        context = replace(context, placeholders={**context.placeholders, "channel": name}, own_data=OwnData())
        channel = self._channel(name, at, context)
        if not context.own_data.is_wanted:
            return channel
        visible = visible_part(channel, current_inputs().hidden) if self._has_data else None
        return self._channel(name, at, replace(context, own_data=OwnData(is_draft=False, visible=visible)))

    @property
    def _has_data(self) -> bool:
        return not self.given().keys().isdisjoint({"data", "sweights"})

    @abstractmethod
    def _channel(self, name: str, at: Node, context: Context) -> Channel: ...

    def _source(self, data: Any, names: list[str], context: Context, at: Node) -> tuple[Any, str]:
        """What holds the data, and its key."""
        if self.sweights is not None:
            if data is not None:
                at["data"].fail("with 'sweights', the events are those of the channel that they come from")
            return self.sweights, "sweights"
        if data is None and not context.config.is_simulated:
            at.fail("this channel needs 'data', unless the config has 'asimov' or 'toy'")
        if isinstance(data, EventsSection) and not self.known_weights:
            data.refuse_lost_sweights(names, context, at["data"])
        return data, "data"

    def _components(self, context: Context, at: Node) -> list[Component]:
        components = []
        for name, section in self.components.items():
            scope, line = Scope(context), at["components"][name]
            with line.blamed():
                shape, events = scope.shape(section.shape, line["shape"]), scope.formula(section.events, line["events"])
                components.append(Component(name, shape, events))
        if not components:
            at["components"].fail("there are no components")
        return components


def _observables(components: list[Component]) -> dict[str, Observable]:
    return {x.name: x for component in components for x in (*component.shape.observables, *component.shape.given)}


class UnbinnedSection(ShapedSection):
    """Events, predicted by shapes."""

    data: Events | None = option("The observed events.")
    conditional: Many[str] = option("Per-event arguments whose density all components share. The fit tests that.", [])
    region: RegionEntry | None = option(f"A cut of the selection, such as a veto, on every shape. {REGION}")

    def _channel(self, name: str, at: Node, context: Context) -> UnbinnedChannel:
        components = self._components(context, at)
        region = built_region(self.region, Scope(context), at["region"])
        names = list(_observables(components) | {x.name: x for x in observables_in([] if region is None else [region])})
        source, key = self._source(self.data, names, context, at)
        if source is None:
            if self.conditional or not self.extended:
                at.fail("to simulate a channel that is conditional or not extended, its 'data' are needed")
            columns, weights = {name: np.empty(0) for name in names}, None
        else:
            columns, weights = source.read(names, context, at[key])
        options = self.given("extended", "conditional", "ranges", "known_weights")
        try:
            return UnbinnedChannel(name, columns, components, weights=weights, region=region, **options)
        except ModelError as error:
            cause, is_punzi, _ = str(error).partition("Multiply each component's shape by its own density")
            if not is_punzi:
                raise
        at.fail(  # the library's advice is in Python
            f"{cause}Make each shape a 'product' with its own density ('steps', a 'histogram' from a control sample, "
            "or any other shape), or state that all components share one with 'conditional', which the fit then tests."
        )


class BinnedSection(Binning, ShapedSection):
    """A histogram, predicted by shapes that are integrated over its bins."""

    data: Contents | None = option("The observed histogram, or events to fill one.")
    observables: Many[str] | None = option("The observable of each axis, if the shapes have several.")

    def _channel(self, name: str, at: Node, context: Context) -> BinnedChannel:
        components = self._components(context, at)
        known = _observables(components)
        if self.observables is None and len(known) > 1:
            at.fail(f"say which of {', '.join(known)} each axis is, with 'observables'")
        axes = self.observables or list(known)
        with at["observables"].blamed():
            for axis in axes:
                check_choice("observable", axis, known)
            if (self.sweights or isinstance(self.data, EventsSection)) and known.keys() - set(axes):
                raise ModelError("to be filled from events, the histogram needs an axis for each observable")
        source, key = self._source(self.data, axes, context, at)
        data = self.binned(source, [known[axis] for axis in axes], context, at, key)
        return BinnedChannel(name, data, components, observables=axes, **self.given("extended", "ranges"))
