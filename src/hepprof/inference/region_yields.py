"""What the yields in a formula stand for in one model."""

from collections.abc import Collection
from typing import Any

import numpy as np

from hepprof.arrays import Mask
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, as_formula, substitute, symbols
from hepprof.model.blinding import predicting_all
from hepprof.model.hidden import depends_on_shifted
from hepprof.model.model import Model
from hepprof.model.names import selected
from hepprof.model.observables import Observable, limit
from hepprof.model.parts import counts_events
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.counting import counted
from hepprof.model.yields import TemplateYield, Yield


def with_yields_of(model: Model, formula: Formula) -> Formula:
    """The formula with each `Yield` as the sum of a `TemplateYield` and the formulas of components."""
    wanted = [symbol for symbol in symbols([formula]) if isinstance(symbol, Yield)]
    return substitute(formula, {one.name: _events(model.derived(predicting_all), one) for one in wanted})


def _events(model: Model, wanted: Yield) -> Formula:
    channels: list[Any] = [model.channels[name] for name in selected(wanted.channels, model.channels, "channel")]
    for other in (c for c in channels if not counts_events(c)):
        raise ModelError(f"channel {other.name!r} holds points or efficiencies, so it has no yield")
    members = {c.name: c.samples if isinstance(c, TemplateChannel) else c.components for c in channels}
    known = dict.fromkeys(member.name for own in members.values() for member in own)
    if not (names := set(selected(wanted.samples, known, "sample")) - set(selected(wanted.without, known, "sample"))):
        raise ModelError(f"{wanted.name} leaves out every sample")
    templates, total = [], as_formula(0)
    for channel in (c for c in channels if any(member.name in names for member in members[c.name])):
        if depends_on_shifted(channel):
            raise ModelError(f"the yields of {channel.name!r} are withheld: they would give a hidden parameter away")
        if isinstance(channel, TemplateChannel):
            templates.append(counted(channel, names, _bins(channel, wanted)))
        else:
            total = total + _components_events(channel, names, wanted)
    return total + TemplateYield(wanted.name, templates) if templates else total


def _bins(channel: TemplateChannel, wanted: Yield) -> Mask:
    if wanted.between is None:
        return np.ones(channel.counts.size, dtype=bool)
    from hepprof.model.parametric.events import bins_inside

    if channel.data.values.ndim > 1:
        raise ModelError(f"{wanted.name} has a range, but channel {channel.name!r} has several axes")
    edges = channel.axes[0].edges if channel.axes else np.arange(channel.counts.size + 1.0)
    return bins_inside(edges, [wanted.between], Observable(wanted.name, *wanted.between), f"channel {channel.name!r}")


def _components_events(channel: Any, names: Collection[str], wanted: Yield) -> Formula:
    from hepprof.model.shapes.marginals import marginal

    if not channel.expectation.extended:
        raise ModelError(f"channel {channel.name!r} is not extended, so it predicts no number of events")
    components = [component for component in channel.components if component.name in names]
    if wanted.between is None:
        return sum((component.events for component in components), as_formula(0))
    if len(channel.observables) > 1:
        raise ModelError(f"{wanted.name} has a range, but channel {channel.name!r} has several observables")
    (x,), (low, high) = channel.observables, wanted.between
    if high <= x.lower or low >= x.upper:
        raise ModelError(f"{wanted.name} lies outside the range of {x.name!r}, [{x.lower:g}, {x.upper:g}]")
    region = {x.name: [(limit(max(low, x.lower)), limit(min(high, x.upper)))]}
    return sum((component.events * marginal(component.shape, region) for component in components), as_formula(0))
