"""What a model holds, without fitting it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace

import numpy as np

from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Formula, as_formula
from hepprof.inference.result import Notice, Result
from hepprof.model.blinding import hidden_bins
from hepprof.model.hidden import yields_depend_on_shifted
from hepprof.model.model import Model, checked_model
from hepprof.model.parameters import Choice, Parameter, parameters_in
from hepprof.model.parametric.channel import BinnedChannel, Shaped
from hepprof.model.parametric.envelope import envelopes_in, names_outside_envelopes
from hepprof.model.parametric.points import CurveChannel
from hepprof.model.parts import Channel, MultivariateGaussian
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.interpolated import MORPHING
from hepprof.model.templates.modifiers import BinFactors
from hepprof.tables import Table, number


@dataclass(frozen=True)
class SampleSummary:
    """One sample or component.

    Attributes:
        events: Its yield at the start values; for a template, the nominal histogram times its scale.
        systematics: The names of its systematics.
    """

    events: float
    systematics: tuple[str, ...] = ()


@dataclass(frozen=True)
class ChannelSummary:
    """One channel.

    Attributes:
        kind: The name of its class.
        bins: The number of bins; None if it is unbinned.
        observed: The observed events outside blind windows; NaN if the channel is masked or blind. For points, the
            sum of their values; for efficiencies, the events that passed.
        samples: Its samples or components, by name.
        outside: What each histogram held in underflow and overflow.
    """

    kind: str
    bins: int | None
    observed: float
    samples: dict[str, SampleSummary]
    outside: dict[str, float]


@dataclass(frozen=True)
class ParameterSummary:
    """One parameter.

    Attributes:
        value: Its start value.
        bounds: The range that a fit may explore.
        fixed: Whether fits hold it.
        constraint: Its constraint as text, if it has one.
        group: Its group, if it has one.
        options: The functions to choose from, if it is an envelope's choice.
        functions: The envelope functions that use it, if nothing else does.
    """

    value: float
    bounds: tuple[float, float]
    fixed: bool
    constraint: str | None
    group: str | None
    options: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelSummary(Result):
    """What a model holds.

    Attributes:
        edits: What each edit of the model changed.
        poi: The name of the parameter of interest.
        channels: The channels, by name.
        masked: The names of the channels that fits leave out.
        terms: The names of the parts that are not channels.
        parameters: The parameters, by name.
    """

    poi: str | None
    channels: dict[str, ChannelSummary]
    masked: tuple[str, ...]
    terms: tuple[str, ...]
    parameters: dict[str, ParameterSummary]
    edits: tuple[str, ...] = ()

    def table(self) -> Table:
        rows = [*self._channel_rows(), *([f"term {name}", "", ""] for name in self.terms), *self._parameter_rows()]
        title = f"Model of {len(self.channels)} channel(s) and {len(self.parameters)} parameter(s)"
        return self._table(title, ["name", "events or start value", "details"], rows, self.edits)

    def _channel_rows(self) -> Iterator[list[str]]:
        for name, channel in self.channels.items():
            details = [channel.kind, channel.bins and f"{channel.bins} bin(s)", name in self.masked and "masked"]
            yield [f"channel {name}", "", ", ".join(detail for detail in details if detail)]
            yield ["  data", "hidden" if math.isnan(channel.observed) else number(channel.observed, 7), ""]
            for label, sample in channel.samples.items():
                count = len(sample.systematics)
                yield [f"  {label}", number(sample.events, 6), f"{count} systematic(s)" if count else ""]

    def _parameter_rows(self) -> Iterator[list[str]]:
        yield ["parameters", "", ""]
        for name in sorted(self.parameters, key=lambda name: name != self.poi):
            parameter = self.parameters[name]
            details = [
                name == self.poi and "of interest",
                "fixed" if parameter.fixed else parameter.constraint or "free",
                bool(parameter.options) and f"choice of {' | '.join(parameter.options)}",
                bool(parameter.functions) and f"only for {' | '.join(parameter.functions)}",
                any(map(math.isfinite, parameter.bounds)) and "in [{:g}, {:g}]".format(*parameter.bounds),
                parameter.group and f"group {parameter.group}",
            ]
            start = parameter.options[int(parameter.value)] if parameter.options else number(parameter.value, 6)
            yield [f"  {name}", start, ", ".join(detail for detail in details if detail)]


def inspect(model: Model) -> ModelSummary:
    """List the channels, samples, yields and parameters of a model, without fitting it.

    Args:
        model: The model.

    Returns:
        The summary. Its warnings name the underflow and overflow that the model leaves out.
    """
    checked_model(model)
    channels = {name: _visible(channel, model) for name, channel in model.channels.items()}
    functions = _functions_using(model)
    joint = {
        parameter.name: f"correlated in {part.name}"
        for part in model.parts
        if isinstance(part, MultivariateGaussian)
        for parameter in part.parameters
    }
    return ModelSummary(
        poi=model.poi,
        edits=model.edits,
        channels=channels,
        masked=tuple(sorted(model.masked)),
        terms=tuple(part.name for part in model.parts if not isinstance(part, Channel)),
        parameters={
            name: ParameterSummary(
                p.value,
                p.limits,
                p.fixed,
                _constraint(p) or joint.get(name),
                p.group,
                p.options if isinstance(p, Choice) else (),
                tuple(functions.get(name, ())),
            )
            for name, p in model.parameters.items()
        },
        warnings=tuple(_overflow(name, channel.outside) for name, channel in channels.items() if channel.outside),
    )


def _visible(channel: Channel, model: Model) -> ChannelSummary:
    if isinstance(channel, CurveChannel):
        is_hidden = channel.name in model.masked or yields_depend_on_shifted(channel)
        outside = {"the data": float(channel.data.left_out)} if channel.data.left_out and not is_hidden else {}
        observed = math.nan if is_hidden else float(channel.data.values[: channel.size].sum())
        return ChannelSummary(type(channel).__name__, channel.size, observed, {}, outside)
    if not isinstance(channel, TemplateChannel | Shaped):
        return ChannelSummary(type(channel).__name__, None, math.nan, {}, {})
    summary = _templates(channel, model) if isinstance(channel, TemplateChannel) else _shapes(channel, model)
    if revealing := yields_depend_on_shifted(channel):
        summary = replace(summary, samples={name: replace(s, events=math.nan) for name, s in summary.samples.items()})
    if revealing or channel.name in model.masked:
        outside = {name: events for name, events in summary.outside.items() if name != "the data"}
        summary = replace(summary, observed=math.nan, outside=outside)
    return summary


def _functions_using(model: Model) -> dict[str, dict[str, None]]:
    """For each parameter that only functions of envelopes have, their names."""
    found: dict[str, dict[str, None]] = {}
    envelopes = [envelope for part in model.parts for envelope in envelopes_in(part)]
    elsewhere = {name for part in model.parts for name in names_outside_envelopes(part)} if envelopes else set()
    for label, shape in (item for envelope in envelopes for item in envelope.functions.items()):
        for name in {symbol.name for symbol in shape.symbols} - elsewhere:
            found.setdefault(name, {})[label] = None
    return found


def _templates(channel: TemplateChannel, model: Model) -> ChannelSummary:
    samples = {}
    for sample, factor in zip(channel.samples, at_values([s.scale for s in channel.samples], model), strict=True):
        per_bin = [
            item for item in sample.systematics if isinstance(item, BinFactors) and item.name in ("scale", MORPHING)
        ]
        scales = [at_values([as_formula(1 if f is None else f) for f in item.parameters], model) for item in per_bin]
        events = float(factor * np.prod([sample.nominal, *map(np.array, scales)], axis=0).sum())
        names = dict.fromkeys(item.name for item in sample.systematics if item not in per_bin)
        samples[sample.name] = SampleSummary(events, tuple(names))
    histograms = [("the data", channel.data), *(item for sample in channel.samples for item in sample.histograms())]
    outside = {name: histogram.outside for name, histogram in histograms if histogram.outside}
    bins = channel.counts.size - int(hidden_bins(channel).sum()) or channel.counts.size
    return ChannelSummary(type(channel).__name__, bins, float(channel.counts.sum()), samples, outside)


def _shapes(channel: Shaped, model: Model) -> ChannelSummary:
    yields = at_values([component.events for component in channel.components], model)
    samples = {item.name: SampleSummary(events) for item, events in zip(channel.components, yields, strict=True)}
    bins = channel.data.values.size if isinstance(channel, BinnedChannel) else None
    outside = {"the data": float(channel.data.left_out)} if channel.data.left_out else {}
    return ChannelSummary(type(channel).__name__, bins, float(channel.data.total), samples, outside)


def at_values(formulas: list[Formula], model: Model, values: Mapping[str, float] | None = None) -> list[float]:
    """The formulas at the model's start values, or at `values` where it has them."""
    names = sorted({parameter.name for parameter in parameters_in(formulas)})
    x = np.array([(values or {}).get(name, model.parameters[name].value) for name in names])
    return list(map(float, Program(formulas, names)(x)))


def _constraint(parameter: Parameter) -> str | None:
    if parameter.constraint is None:
        return None
    return f"{type(parameter.constraint).__name__}({', '.join(map(number, astuple(parameter.constraint)))})"


def _overflow(channel: str, outside: dict[str, float]) -> Notice:
    shown = ", ".join(f"{number(events)} in {name}" for name, events in list(outside.items())[:3])
    more = f", and some in {len(outside) - 3} more histogram(s)" if len(outside) > 3 else ""
    return Notice("overflow", f"channel {channel!r} leaves out events beyond its axis: {shown}{more}")
