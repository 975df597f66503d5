"""A channel of shapes and its data, along one observable."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Result
from hepprof.inference.yields.rivals import rival_fits
from hepprof.likelihood.parametric.grids import crossed, typical_conditions
from hepprof.model.blinding import check_predictable
from hepprof.model.checks import dict_of, finite, whole_number
from hepprof.model.hidden import depends_on_shifted, is_withheld
from hepprof.model.histograms import checked_edges
from hepprof.model.model import Model, checked_model
from hepprof.model.observables import Category, Observable, limit, refuse_edges_on_values
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.channel import BinnedChannel, Shaped, UnbinnedChannel, checked_intervals
from hepprof.model.parametric.envelope import with_choices
from hepprof.model.parametric.events import Events, bins_inside
from hepprof.model.shapes.curves import Curve, Intervals, landmarks_of
from hepprof.model.shapes.density import ONE
from hepprof.model.shapes.marginals import cell_columns, cell_region, marginal
from hepprof.model.shapes.queries import why_undefined
from hepprof.model.shapes.sampling import within
from hepprof.tables import Table, number

MAX_BINS = 10_000
_CURVE_POINTS = 400
_CONDITIONS = 200


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Projection(Result):
    """Data and expected events in bins of one observable, and the same expectation as smooth curves.

    Attributes:
        channel: The channel's name.
        observable: The observable's name.
        label: Its title, for plots.
        unit: Its unit, if it has one.
        post_fit: Whether the values come from a fit.
        weighted: Whether the events have weights.
        edges: The bin edges.
        fitted: Whether each bin lies in the fitted range.
        data: The observed events in each bin; NaN where it is not fitted, or the channel is blind.
        variances: The variances of `data`.
        components: Each component's expected events in each bin.
        total: Their sum.
        pulls: The signed root of the Poisson deviance; for weighted events, the residual over its error.
        points: The values of the observable at which the curves are given.
        curves: Each component's events per unit of the observable. Times a bin's width, they match `data`.
        curve: Their sum.
        signals: The components that the parameter of interest scales.
        functions: After a fit with envelopes, the total curve with each function in turn, refitted with the other
            components held.
    """

    channel: str
    observable: str
    label: str
    unit: str | None
    post_fit: bool
    weighted: bool
    edges: Floats
    fitted: Mask
    data: Floats
    variances: Floats
    components: dict[str, Floats]
    total: Floats
    pulls: Floats
    points: Floats
    curves: dict[str, Floats]
    curve: Floats
    signals: tuple[str, ...]
    functions: dict[str, Floats] = field(default_factory=dict)

    def table(self) -> Table:
        rows = [
            [f"[{low:g}, {high:g}]", number(seen, 6), number(expected, 6), "-" if math.isnan(pull) else f"{pull:+.2f}"]
            for (low, high), seen, expected, pull in zip(
                pairwise(self.edges), self.data, self.total, self.pulls, strict=True
            )
        ]
        title = f"{'Post' if self.post_fit else 'Pre'}-fit projection of {self.channel!r}"
        return self._table(title, [self.observable, "data", "expected", "pull"], rows)


def project(
    model: Model,
    values: Mapping[str, float | str] | FitResult | None = None,
    channel: str | None = None,
    observable: str | Observable | None = None,
    *,
    bins: int | ArrayLike | None = None,
    ranges: Mapping[str, Intervals] | None = None,
    blind: bool | None = None,
) -> Projection:
    """Project a channel of shapes onto one observable, with the others integrated over their fitted ranges.

    Args:
        model: The model.
        values: A fit, or parameter values by name. By default the start values.
        channel: The channel's name; not needed if there is only one.
        observable: The observable to project on; not needed if there is only one.
        bins: The number of bins, or their edges. The ends of sidebands become edges too.
        ranges: Narrower ranges for other observables, by name, as for a signal window.
        blind: Whether to leave the data out; by default only if the channel is masked.

    Returns:
        The data and the expectation in bins, and the expectation as curves.
    """
    checked_model(model)
    shaped = {name: part for name, part in model.channels.items() if isinstance(part, Shaped)}
    whole, named = shaped[_chosen("channel of shapes", channel, list(shaped))], _named_values(model, values)
    check_predictable(whole)
    if depends_on_shifted(whole):
        raise ModelError(f"channel {whole.name!r} is withheld, since it would give a hidden parameter away")
    part = with_choices(whole, named)
    expectation = part.expectation
    axes = {o.name: o for o in part.axes}
    x = axes[_chosen("observable to project on", getattr(observable, "name", observable), list(axes))]
    cuts = _cuts(part, {name: axis for name, axis in axes.items() if name != x.name}, dict_of(ranges, "ranges"))
    edges = _edges(part, x, bins)
    fitted = within((edges[1:] + edges[:-1]) / 2, expectation.intervals(x))
    data, variances = (
        _histogram(part, x, edges, cuts) if isinstance(part, BinnedChannel) else _filled(part, x, edges, cuts)
    )
    shown = fitted & (not (is_withheld(part) or (part.name in model.masked if blind is None else blind)))
    data, variances = np.where(shown, data, np.nan), np.where(shown, variances, np.nan)

    others = {name: ends for name, ends in expectation.region.items() if name != x.name}
    others |= {name: [(limit(low), limit(high)) for low, high in intervals] for name, intervals in cuts.items()}
    scale = _scale(part)
    in_bins = [c.events * scale * marginal(c.shape, {**others, **cell_region([x.name])}) for c in part.components]
    counts = _averaged(part, in_bins, named, cell_columns([x], [edges], [np.ones(len(fitted), dtype=bool)]))
    points = _curve_points(part, x, edges, named)

    def curves_at(at: Mapping[str, float]) -> Floats:
        chosen = with_choices(whole, at)
        densities = [c.events * _scale(chosen) * marginal(c.shape, others, kept=[x.name]) for c in chosen.components]
        if isinstance(x, Category):  # a step for each value, whose area is its events
            return (_averaged(chosen, densities, at, {x.name: np.array(x.values)}) / np.diff(x.edges)).repeat(2, axis=1)
        return _averaged(chosen, densities, at, {x.name: points})

    curves = curves_at(named)
    rivals = rival_fits(model, whole, values) if isinstance(values, FitResult) and shown.any() else {}
    names, weight = [component.name for component in part.components], part.data.typical_weight
    return Projection(
        channel=part.name,
        observable=x.name,
        label=x.label or x.name,
        unit=x.unit,
        post_fit=isinstance(values, FitResult),
        weighted=weight is not None,
        edges=edges,
        fitted=fitted,
        data=data,
        variances=variances,
        components=dict(zip(names, counts, strict=True)),
        total=counts.sum(axis=0),
        pulls=_pulls(data, variances, counts.sum(axis=0), weight),
        points=points,
        curves=dict(zip(names, curves, strict=True)),
        curve=curves.sum(axis=0),
        signals=tuple(c.name for c in part.components if any(p.name in model.pois for p in parameters_in([c.events]))),
        functions={name: curves_at(named | at).sum(axis=0) for name, at in rivals.items()},
        warnings=values.warnings if isinstance(values, FitResult) else (),
    )


def _scale(part: Shaped) -> Formula:
    """What turns the yields into events; they are only relative in a channel that is not extended."""
    return ONE if part.expectation.extended else part.data.total * part.expectation.per_fitted_event


def _chosen(kind: str, name: Any, known: Sequence[str]) -> str:
    if name is None and len(known) != 1:
        raise ModelError(f"name a {kind}, one of {list(known)}" if known else f"the model has no {kind}")
    check_choice(kind, known[0] if name is None else name, known)
    return str(known[0] if name is None else name)


def _named_values(model: Model, values: Mapping[str, float | str] | FitResult | None) -> dict[str, float]:
    named = {name: parameter.value for name, parameter in model.parameters.items()}
    if isinstance(values, FitResult):
        if named and named.keys().isdisjoint(values.values):
            raise ModelError("the fit has no parameter in common with the model; it belongs to another one")
        return named | values.values
    for name in dict_of(values, "parameter values, unless they are a fit,"):
        check_choice("parameter", name, named)
    return named | {
        name: model.choices[name].position(value) if name in model.choices else finite(value, f"the value of {name!r}")
        for name, value in (values or {}).items()
    }


def _cuts(part: Shaped, others: Mapping[str, Observable], ranges: Mapping[str, Intervals]) -> dict[str, Intervals]:
    """Where the given ranges overlap the fitted ones."""
    cuts: dict[str, Intervals] = {}
    for name, given in ranges.items():
        check_choice("other observable", name, others)
        wanted, fitted = (
            checked_intervals(given, others[name], "a projection"),
            part.expectation.intervals(others[name]),
        )
        cuts[name] = [(max(a, c), min(b, d)) for a, b in wanted for c, d in fitted if max(a, c) < min(b, d)]
        if not cuts[name]:
            raise ModelError(f"no part of these ranges of {name!r} is fitted")
    return cuts


def _edges(part: Shaped, x: Observable, bins: Any) -> Floats:
    ends = np.ravel(part.expectation.intervals(x))
    count = None if bins is None or np.ndim(bins) else whole_number(bins, "the number of bins", 1)
    if (count or np.size(bins)) > MAX_BINS:
        raise ModelError(f"a projection can have at most {MAX_BINS:,} bins")
    if np.ndim(bins):
        edges = checked_edges(bins, "a projection").clip(x.lower, x.upper)
        refuse_edges_on_values(x, edges.tolist(), "a projection")
    elif isinstance(x, Category):
        edges = np.array(x.edges)
    elif isinstance(part, BinnedChannel):
        own = part.edges[part.axes.index(x)].clip(x.lower, x.upper)
        edges = np.append(own[:: math.ceil((len(own) - 1) / (count or len(own)))], own[-1])
    else:
        seen = np.concatenate([part.data.columns[x.name], ends[np.isfinite(ends)], [] if len(part.data) else [-1, 1]])
        low, high = (x.lower if x.lower > -math.inf else seen.min()), (x.upper if x.upper < math.inf else seen.max())
        low, high = (low, high) if low < high else (max(low - 1, x.lower), min(high + 1, x.upper))
        width = (high - low) / (count or int(np.clip(2 * math.sqrt(part.data.total), 10, 100) // 10 * 10))
        stops = np.unique([low, high, *ends.clip(low, high)])
        edges = np.concatenate([np.linspace(a, b, max(round((b - a) / width), 1) + 1) for a, b in pairwise(stops)])
    if edges[0] == edges[-1]:
        raise ModelError(f"the bins of the projection lie outside the range of {x.name!r}")
    return np.unique(np.concatenate([edges, ends.clip(edges[0], edges[-1])]))


def _filled(
    part: UnbinnedChannel, x: Observable, edges: Floats, cuts: Mapping[str, Intervals]
) -> tuple[Floats, Floats]:
    events: Events = part.data
    kept = np.ones(len(events), dtype=bool)
    for name, intervals in cuts.items():
        kept &= within(events.columns[name], intervals)
    column, variances = events.columns[x.name][kept], events.variances
    if events.weights is None or variances is None:
        counts = np.histogram(column, edges)[0].astype(np.float64)
        return counts, counts
    if events.rules and x.name in events.rules and len(column):
        counts = _spread(column, events.weights[kept], events.rules[x.name], edges, part.expectation.intervals(x))
        return counts, counts * (events.typical_weight or 1.0)
    sums, squares = (np.histogram(column, edges, weights=weights[kept])[0] for weights in (events.weights, variances))
    return sums, squares


def _spread(
    column: Floats, weights: Floats, rule: tuple[Floats, Floats], edges: Floats, intervals: Intervals
) -> Floats:
    """The rows of an Asimov set sample a smooth density; counting them would give ragged bins."""
    from scipy.interpolate import PchipInterpolator

    nodes, first = np.unique(rule[0], return_index=True)
    density = np.bincount(nodes.searchsorted(column), weights, len(nodes)) / rule[1][first]
    counts = np.zeros(len(edges) - 1)
    for low, high in intervals:
        if (inside := within(nodes, [(low, high)])).sum() > 1:
            smooth = PchipInterpolator(nodes[inside], density[inside])
            counts += np.diff(smooth.antiderivative()(edges.clip(low, high))).clip(0)
    return counts


def _histogram(
    part: BinnedChannel, x: Observable, edges: Floats, cuts: Mapping[str, Intervals]
) -> tuple[Floats, Floats]:
    owner, index = f"the projection of {part.name!r}", part.axes.index(x)
    bins_inside(part.edges[index], list(pairwise(edges)), x, owner)  # refuses edges that cut through a bin
    masks = [
        bins_inside(bins, cuts[axis.name], axis, owner)[fitted] if axis.name in cuts else fitted[fitted]
        for axis, bins, fitted in zip(part.axes, part.edges, part.fitted, strict=True)
    ]
    centres = ((part.edges[index][1:] + part.edges[index][:-1]) / 2)[part.fitted[index]]

    def summed(flat: Floats) -> Floats:
        kept = np.moveaxis(flat.reshape(tuple(map(len, masks)))[np.ix_(*masks)], index, 0)
        return np.histogram(centres, edges, weights=kept.reshape(len(centres), -1).sum(axis=1))[0]

    return summed(part.data.values), summed(part.data.values if part.data.variances is None else part.data.variances)


def _curve_points(part: Shaped, x: Observable, edges: Floats, named: Mapping[str, float]) -> Floats:
    """Evenly spaced, and closer around narrow peaks."""
    if isinstance(x, Category):
        return np.repeat(x.edges, 2)[1:-1]
    landmarks = landmarks_of(part.expectation.mixture.terms(), x)
    middle = {o.name: float(np.clip(1.0, o.lower, o.upper)) for o in part.observables}
    if isinstance(part, UnbinnedChannel) and len(part.data):
        middle = {name: float(column.mean()) for name, column in part.data.columns.items()}
    panels = Curve(ONE, x, landmarks).start({**named, **middle}, [(edges[0], edges[-1])])
    step = (edges[-1] - edges[0]) / _CURVE_POINTS
    narrow = panels.upper - panels.lower < 8 * step
    dense = np.linspace(panels.lower[narrow], panels.upper[narrow], 9).ravel()
    steps = [np.nextafter(b, side) for b in landmarks.breaks for side in (-math.inf, math.inf)]
    return np.unique(np.clip([*np.linspace(edges[0], edges[-1], _CURVE_POINTS + 1), *dense, *steps], *edges[[0, -1]]))


def _averaged(part: Shaped, formulas: list[Formula], named: Mapping[str, float], columns: dict[str, Floats]) -> Floats:
    """The formulas at each row of the columns, averaged over the observed conditional observables."""
    size = len(next(iter(columns.values())))
    grids = [(columns, np.ones(size))]
    if isinstance(part, UnbinnedChannel) and part.expectation.conditional:
        grids.append(typical_conditions(part.expectation, part.data, _CONDITIONS))
    rows, shares = crossed(grids)
    found = Graph(formulas).values({**named, **rows}) * shares
    if np.isnan(found).all(axis=1).any():
        cause = why_undefined(part.expectation.mixture, {**named, **rows})
        raise ModelError(
            f"channel {part.name!r} is undefined at these parameter values" + (f": {cause}" if cause else "")
        )
    return np.asarray(found.reshape(len(formulas), size, -1).sum(axis=2))


def _pulls(data: Floats, variances: Floats, expected: Floats, weight: float | None) -> Floats:
    with np.errstate(all="ignore"):
        if weight is not None:
            pulls = (data - expected) / np.sqrt(np.where(variances == 0, weight * expected, variances))
        else:
            deviance = 2 * (expected - data + np.where(data == 0, 0, data * np.log(data / expected)))
            pulls = np.sign(data - expected) * np.sqrt(deviance.clip(0))
    return np.where(data == expected, 0.0, pulls)
