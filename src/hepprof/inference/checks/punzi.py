"""The fit with and without each component's density of the per-event arguments."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.inference.fits.fit import FitResult, fit
from hepprof.inference.result import Notice, Result
from hepprof.inference.submodels import fix_within
from hepprof.likelihood.parametric.shared_density import SharedDensityTest
from hepprof.minimize.fitter import Fix
from hepprof.model.checks import dict_of, whole_number
from hepprof.model.model import Model, checked_model
from hepprof.model.observables import Observable
from hepprof.model.parametric.channel import Component, UnbinnedChannel
from hepprof.model.parametric.envelope import resolved
from hepprof.model.shapes import Product, Shape, Steps, Sum
from hepprof.model.shapes.marginals import cell_columns, cell_region, marginal
from hepprof.model.templates.histograms import checked_edges
from hepprof.tables import Table, number, rounded_like

_EVENTS_PER_STEP = 40
_MOST_STEPS = 10


@dataclass(frozen=True, eq=False)
class ResolutionDensities:
    """Each component's mean density of one per-event argument between the `edges`, from the complete fit."""

    channel: str
    observable: str
    label: str
    unit: str | None
    edges: Floats
    densities: dict[str, Floats]
    errors: dict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PunziResult(Result):
    """`shifts` are the conditional estimates less the complete ones, in errors of the complete fit.

    `p_values` test, for each channel, that its components share one density.
    """

    conditional: FitResult
    complete: FitResult
    shifts: dict[str, float]
    p_values: dict[str, float]
    densities: tuple[ResolutionDensities, ...]

    def table(self) -> Table:
        def cell(result: FitResult, name: str) -> str:
            value, error = result.values[name], result.errors[name]
            return f"{rounded_like(value, error)} ± {rounded_like(error, error)}" if error > 0 else number(value)

        rows = [
            [name, cell(self.conditional, name), cell(self.complete, name), "-" if math.isnan(z) else f"{z:+.2f}σ"]
            for name, z in self.shifts.items()
        ]
        notes = [f"{name}: p = {p:.2g} for one shared density" for name, p in self.p_values.items()]
        return self._table("Punzi check", ["parameter", "conditional", "complete", "shift"], rows, notes)


def punzi_check(model: Model, *, bins: int | ArrayLike | None = None, fix: Fix | None = None) -> PunziResult:
    """Fit the conditional likelihood and the complete one, whichever of the two the model is.

    Where the model has `conditional=`, each component gets free steps: `bins` of equal population, or with
    these edges. Where it has the densities, they are taken out. Envelopes keep the functions of the model's own fit.
    """
    checked_model(model)
    for name in dict_of(fix, "fix"):
        check_choice("parameter", name, model.parameters)
    if model.choices:  # both likelihoods then have the same functions, so that the shifts are the densities' alone
        model = resolved(model, fit(model, fix=fix).values)
        fix = fix_within(model, fix)
    channels = [c for c in model.channels.values() if isinstance(c, UnbinnedChannel) and c.name not in model.masked]
    edges = {(c.name, x.name): _edges(c, x, bins) for c in channels for x in _arguments(c)}
    if not (channels := [channel for channel in channels if _arguments(channel)]):
        raise ModelError("no unbinned channel of the model has a per-event argument, so there is no Punzi effect")
    without = {channel.name: _without_densities(channel) for channel in channels}
    having = {channel.name: _with_densities(channel, edges) for channel in channels}
    conditional, complete = (_fitted(model, variant, fix) for variant in (without, having))
    shifts = {
        name: (value - complete.values[name]) / error if 0 < (error := complete.errors[name]) < math.inf else math.nan
        for name, value in conditional.values.items()
        if conditional.errors[name] != 0
    }
    return PunziResult(
        conditional=conditional,
        complete=complete,
        shifts=dict(sorted(shifts.items(), key=lambda item: item[0] != model.poi)),
        p_values={n: SharedDensityTest(c.expectation).p_value(conditional.values, c.data) for n, c in without.items()},
        densities=tuple(
            _densities(having[channel.name], x, edges[channel.name, x.name], complete)
            for channel in channels
            for x in _arguments(channel)
        ),
        warnings=tuple(
            Notice("punzi", notice.message.partition(". Give each")[0])
            for notice in conditional.warnings
            if notice.code == "punzi"
        ),
    )


def _arguments(channel: UnbinnedChannel) -> list[Observable]:
    names = {observable.name for shape in channel.shapes() for observable in shape.given}
    return [observable for observable in channel.observables if observable.name in names]


def _edges(channel: UnbinnedChannel, x: Observable, bins: Any) -> Floats:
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


def _classes(channel: UnbinnedChannel) -> dict[str, Shape]:
    """What needs a density of its own: the components, or the terms of the only one."""
    first, *others = channel.components
    if others or len(terms := first.shape.terms()) == 1:
        return {component.name: component.shape for component in channel.components}
    return {f"{first.name}_{index}": Product(term.factors) for index, term in enumerate(terms)}


def _with_densities(channel: UnbinnedChannel, edges: Mapping[tuple[str, str], Floats]) -> UnbinnedChannel:
    classes = _classes(channel)
    for x in channel.expectation.conditional:
        bins = edges[channel.name, x.name]
        counts = np.histogram(channel.data.columns[x.name], bins, weights=channel.data.weights)[0].clip(1e-3)
        classes = {n: shape * Steps(x, bins, f"{channel.name}_{n}_{x.name}", counts) for n, shape in classes.items()}
    shapes = list(classes.values())
    if len(shapes) > len(channel.components):
        shapes = [Sum(shapes, [term.weight for term in channel.components[0].shape.terms()[:-1]])]
    return _rebuilt(channel, shapes, ())


def _without_densities(channel: UnbinnedChannel) -> UnbinnedChannel:
    arguments = _arguments(channel)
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


def _fitted(model: Model, channels: Mapping[str, UnbinnedChannel], fix: Fix | None) -> FitResult:
    variant = model.with_parts([channels.get(part.name, part) for part in model.parts])
    return fit(variant, fix=fix_within(variant, fix))


def _densities(channel: UnbinnedChannel, x: Observable, edges: Floats, result: FitResult) -> ResolutionDensities:
    classes = _classes(channel)
    graph = Graph([marginal(shape, cell_region([x.name])) for shape in classes.values()])
    named: dict[str, Any] = result.values | cell_columns([x], [edges], [np.ones(len(edges) - 1, dtype=bool)])
    densities = graph.values(named) / np.diff(edges)
    free = [name for name in graph.names if 0 < result.errors.get(name, 0) < math.inf]
    slopes = np.zeros((len(free), *densities.shape))
    for index, name in enumerate(free):
        step = 1e-4 * result.errors[name]
        slopes[index] = (graph.values(named | {name: named[name] + step}) / np.diff(edges) - densities) / step
    errors = np.sqrt(np.einsum("icb,ij,jcb->cb", slopes, result.covariance.of(free), slopes).clip(0))
    by_class = (dict(zip(classes, rows, strict=True)) for rows in (densities, errors))
    return ResolutionDensities(channel.name, x.name, x.label or x.name, x.unit, edges, *by_class)
