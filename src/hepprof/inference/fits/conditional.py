"""Channels with and without each component's density of the per-event arguments, and the shift between their fits."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import FitError, ModelError
from hepprof.inference.submodels import fitted_parts, fix_within
from hepprof.likelihood.datasets import Datasets
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.many import fit_many
from hepprof.model.checks import whole_number
from hepprof.model.histograms import checked_edges
from hepprof.model.model import Model
from hepprof.model.observables import Observable
from hepprof.model.parametric.channel import Component, UnbinnedChannel
from hepprof.model.parametric.envelope import resolved
from hepprof.model.parametric.events import Events
from hepprof.model.shapes import Product, Shape, Steps, Sum
from hepprof.model.shapes.curves import at_rows

_EVENTS_PER_STEP = 40
_MOST_STEPS = 10
_GROUPS = 40  # of events, whose scatter gives the error of a shift to about a tenth
_COMPLETED: WeakKeyDictionary[UnbinnedChannel, UnbinnedChannel] = WeakKeyDictionary()  # each keeps its layout


def shifts_to_complete(model: Model, fitter: Fitter, minimum: Minimum) -> dict[str, tuple[float, float]]:
    """How far each parameter of the conditional channels moves when their components get free densities, and the
    error of that shift. Empty if there is nothing to compare, or the complete fit fails."""
    likelihood, values = fitter.likelihood, fitter.named(minimum.x)
    channels, complete = resolved(model, values).derived(_completed)
    if complete is None:
        return {}
    held = {name: value for name, value in values.items() if fitter.held[likelihood.position[name]]}
    second = Fitter.of(complete, fix_within(complete, held), "local")  # it is this minimum that shifts
    try:
        best = second.minimize(near=[second.likelihood.vector(fix_within(complete, values))])
    except FitError:
        return {}
    involved = {model.poi, *(name for channel in channels for name in channel.parameter_names())}
    names = [name for name in values if name in involved and name not in held]
    count = min(_GROUPS, *(len(channel.data) for channel in channels))
    random = np.random.default_rng(0)
    groups = [(c.data, np.array_split(random.permutation(len(c.data)), count)) for c in channels]
    # Both fits use the same events, so the shift scatters as the difference of the events' influences on them.
    influences = _influences(best, names, groups, count) - _influences(minimum, names, groups, count)
    errors = math.sqrt(count) * influences.std(axis=0, ddof=1)
    moved = second.named(best.x)
    return {name: (moved[name] - values[name], float(error)) for name, error in zip(names, errors, strict=True)}


def _completed(model: Model) -> tuple[list[UnbinnedChannel], Model | None]:
    """The channels that `conditional=` can bias, and if there are any the model in which they have free densities."""
    channels = [part for part in fitted_parts(model) if isinstance(part, UnbinnedChannel) and _can_be_biased(part)]
    for channel in (channel for channel in channels if channel not in _COMPLETED):
        edges = {(channel.name, x.name): step_edges(channel, x, None) for x in channel.expectation.conditional}
        _COMPLETED[channel] = with_densities(channel, edges)
    having = {channel.name: _COMPLETED[channel] for channel in channels}
    return channels, model.with_parts([having.get(part.name, part) for part in model.parts]) if channels else None


def _can_be_biased(channel: UnbinnedChannel) -> bool:
    events, conditional = channel.data, channel.expectation.conditional
    is_asimov = events.weights is not None and events.event_weight is None  # these share one density by construction
    varies = all(np.ptp(events.columns[x.name]) > 0 for x in conditional)
    return bool(conditional) and varies and not is_asimov and len(classes_of(channel)) > 1


def _influences(minimum: Minimum, names: list[str], groups: list[tuple[Events, list[Indices]]], count: int) -> Floats:
    """By (group, name): the Newton step that each group of events alone would cause, up to a constant."""
    likelihood, subsets = minimum.problem.likelihood, {id(events): rows for events, rows in groups}
    parts = [
        [_some(part, rows) for rows in subsets[id(part)]] if id(part) in subsets else [part] * count
        for part in likelihood.data.parts
    ]
    data, x = Datasets(parts, np.tile(likelihood.data.centres, (count, 1))), np.tile(minimum.x, (count, 1))
    slopes = fit_many(likelihood, x, np.ones(len(minimum.x), bool), likelihood.lower, likelihood.upper, data=data)
    # Parameters at a bound stay there.
    steps = np.array([minimum.metric.solve(gradient[: likelihood.outer]) for gradient in slopes.gradient])
    return steps[:, [likelihood.position[name] for name in names]]


def _some(events: Events, rows: Indices) -> Events:
    weights = at_rows({"weights": events.weights, "event_weight": events.event_weight}, rows)
    return Events(at_rows(events.columns, rows), **weights)


def per_event_arguments(channel: UnbinnedChannel) -> list[Observable]:
    names = {observable.name for shape in channel.shapes() for observable in shape.given}
    return [observable for observable in channel.observables if observable.name in names]


def step_edges(channel: UnbinnedChannel, x: Observable, bins: Any) -> Floats:
    """The edges of the free steps in `x`: those given, or of so many equally full bins."""
    column = np.sort(channel.data.columns[x.name])
    if not len(column) or column[0] == column[-1]:
        raise ModelError(f"channel {channel.name!r}: {x.name!r} is the same for all events; there is nothing to check")
    if np.ndim(bins):
        edges = checked_edges(bins, "the Punzi check")
        if edges[0] > column[0] or edges[-1] < column[-1]:
            raise ModelError(f"the edges must cover the values of {x.name!r}, from {column[0]:g} to {column[-1]:g}")
        return edges
    default = min(max(len(column) // _EVENTS_PER_STEP, 2), _MOST_STEPS)
    count = min(default if bins is None else whole_number(bins, "the number of bins", 2), len(column))
    # Halfway between distinct values, so that a discrete resolution is split properly.
    distinct = np.unique(column)
    above = distinct.searchsorted(column[np.arange(1, count) * len(column) // count]).clip(1)
    return np.unique([column[0], *(distinct[above - 1] + distinct[above]) / 2, column[-1]])


def _rebuilt(channel: UnbinnedChannel, shapes: Sequence[Shape], conditional: Sequence[Observable]) -> UnbinnedChannel:
    components = [Component(c.name, shape, c.events) for c, shape in zip(channel.components, shapes, strict=True)]
    extended, ranges = channel.expectation.extended, dict(channel.expectation.ranges) or None
    return UnbinnedChannel(
        channel.name, channel.data, components, extended=extended, conditional=conditional, ranges=ranges
    )


def classes_of(channel: UnbinnedChannel) -> dict[str, Shape]:
    """What needs a density of its own: the components, or the terms of the only one."""
    first, *others = channel.components
    if others or len(terms := first.shape.terms()) == 1:
        return {component.name: component.shape for component in channel.components}
    return {f"{first.name}_{index}": Product(cast(Sequence[Shape], term.factors)) for index, term in enumerate(terms)}


def with_densities(channel: UnbinnedChannel, edges: Mapping[tuple[str, str], Floats]) -> UnbinnedChannel:
    classes = classes_of(channel)
    for x in channel.expectation.conditional:
        bins = edges[channel.name, x.name]
        counts = np.histogram(channel.data.columns[x.name], bins, weights=channel.data.weights)[0].clip(1e-3)
        classes = {n: shape * Steps(x, bins, f"{channel.name}_{n}_{x.name}", counts) for n, shape in classes.items()}
    shapes = list(classes.values())
    if len(shapes) > len(channel.components):
        shapes = [Sum(shapes, [term.weight for term in channel.components[0].shape.terms()[:-1]])]
    return _rebuilt(channel, shapes, ())


def without_densities(channel: UnbinnedChannel) -> UnbinnedChannel:
    arguments = per_event_arguments(channel)
    names = {observable.name for observable in arguments}
    return _rebuilt(channel, [_stripped(component.shape, names) for component in channel.components], arguments)


def _stripped(shape: Shape, names: Collection[str]) -> Shape:
    """The shape without its factors in these observables."""
    if not any(observable.name in names for observable in shape.observables):
        return shape
    kept = [_stripped(child, names) for child in shape.children if not all(o.name in names for o in child.observables)]
    if isinstance(shape, Product):
        return Product(kept)
    changed = shape.with_children(kept)
    changed.observables = kept[0].observables
    return changed
