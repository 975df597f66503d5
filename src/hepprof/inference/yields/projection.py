"""Channels and their data, along one observable."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Result
from hepprof.inference.yields.binning import common_edges, pulls_of
from hepprof.inference.yields.curves import project_points
from hepprof.inference.yields.rivals import rival_fits
from hepprof.inference.yields.slices import (
    Named,
    Slice,
    Values,
    chosen_channels,
    curve_points,
    error_band,
    named_values,
    refuse_revealing,
    shown_ranges,
    slices_of,
)
from hepprof.model.model import Model, checked_model
from hepprof.model.names import selected
from hepprof.model.observables import Observable
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.channel import Shaped
from hepprof.model.parametric.points import CurveChannel
from hepprof.model.shapes.curves import Intervals
from hepprof.tables import Table, number

_ONE_SIGMA = math.erf(1 / math.sqrt(2))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Projection(Result):
    """Data and expected events in bins of one observable, and the same expectation as smooth curves.

    Attributes:
        channel: The channel's name; for a sum, the names joined by " + ".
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
        asimov: Whether the data are Asimov data.
        ranges: The narrower ranges of other observables, by name; for a category, each value twice.
        band: The fit's standard error of `curve`, if it was asked for.
        channel_weights: The weight of each channel, if they are weighted by S/(S+B).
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
    asimov: bool = False
    ranges: dict[str, Floats] = field(default_factory=dict)
    band: Floats | None = None
    channel_weights: dict[str, float] = field(default_factory=dict)

    def table(self) -> Table:
        rows = [
            [f"[{low:g}, {high:g}]", number(seen, 6), number(expected, 6), "-" if math.isnan(pull) else f"{pull:+.2f}"]
            for (low, high), seen, expected, pull in zip(
                pairwise(self.edges), self.data, self.total, self.pulls, strict=True
            )
        ]
        title = f"{'Post' if self.post_fit else 'Pre'}-fit projection of {self.channel!r}"
        return self._table(title, [self.observable, "Asimov data" if self.asimov else "data", "expected", "pull"], rows)


def project(
    model: Model,
    values: Values = None,
    channel: str | Sequence[str] | None = None,
    observable: str | Observable | None = None,
    *,
    bins: int | ArrayLike | None = None,
    ranges: Mapping[str, Intervals] | None = None,
    band: bool = False,
    by_purity: bool = False,
    signal: str | Sequence[str] | None = None,
    blind: bool | None = None,
) -> Any:
    """Project channels of shapes onto one observable, with the others integrated over their fitted ranges.

    Args:
        model: The model.
        values: A fit, or parameter values by name. By default the start values.
        channel: The channel's name; not needed if there is only one. A list or a pattern, such as "cat*", gives the
            sum of those channels. One channel of points or efficiencies can be shown too.
        observable: The observable to project on; not needed if there is only one.
        bins: The number of bins, or their edges. The ends of sidebands become edges too.
        ranges: Narrower ranges for other observables, by name, as for a signal window or one tag. Conditional
            observables can have them too.
        band: Whether to give the fit's error on the curve. Points and efficiencies always have it.
        by_purity: Weight each channel by S/(S+B) in the shortest interval that holds 68.3% of its signal. The weights
            are scaled so that they leave the summed signal as it is.
        signal: The components that are the signal; by default those whose yield holds a parameter of interest.
        blind: Whether to leave the data out; by default only if the channel is masked.

    Returns:
        A `Projection`, with the data and the expectation in bins and the expectation as curves. For points and
        efficiencies, a `CurveProjection`.
    """
    parts, named = chosen_channels(checked_model(model), channel, Shaped | CurveChannel), named_values(model, values)
    if any(isinstance(part, CurveChannel) for part in parts):
        if len(parts) > 1 or by_purity:
            raise ModelError("channels of points or efficiencies cannot be summed or weighted; project one at a time")
        return project_points(model, values, parts[0], observable, bins, ranges, blind)
    slices = slices_of(model, parts, [observable], ranges, named, blind)
    (x,), fit = slices[0].axes, values if isinstance(values, FitResult) else None
    edges = common_edges(parts, x, bins)
    refuse_revealing(model, slices, [edges])
    points, signals = curve_points(slices, edges, named), _signals(model, parts, signal)
    own_curves = [one.curves(named, points) for one in slices]
    weights = _purities(slices, own_curves, points, signals) if by_purity else np.ones(len(slices))
    counts = _by_component(slices, weights, [one.counts(named, [edges]) for one in slices])
    curves, total = _by_component(slices, weights, own_curves), np.sum([*counts.values()], axis=0)
    data, variances = np.einsum("pc,cpb->pb", [weights, weights**2], [one.data([edges]) for one in slices])
    typical = np.array([part.data.typical_weight or 1.0 for part in parts]) * weights
    is_weighted = bool((typical != 1).any())

    def curve_at(at: Named) -> Floats:
        return np.asarray(weights @ [one.curves(at, points).sum(axis=0) for one in slices])

    functions = {}
    if fit is not None and len(parts) == 1 and not np.isnan(data).all():
        for name, at in rival_fits(model, parts[0], fit).items():
            (rival,) = slices_of(model, parts, [x], ranges, named | at, blind)
            functions[name] = rival.curves(named | at, points).sum(axis=0)
    return Projection(
        channel=" + ".join(part.name for part in parts),
        observable=x.name,
        label=x.label or x.name,
        unit=x.unit,
        post_fit=fit is not None,
        weighted=is_weighted,
        edges=edges,
        fitted=np.all([one.fitted([edges]) for one in slices], axis=0),
        data=data,
        variances=variances,
        components=counts,
        total=total,
        pulls=pulls_of(data, variances, total, float(typical.mean()) if is_weighted else None),
        points=points,
        curves=curves,
        curve=np.sum([*curves.values()], axis=0),
        signals=signals,
        functions=functions,
        asimov=model.is_asimov,
        ranges=shown_ranges(parts[0], slices[0].cuts),
        band=error_band(model, parts, values, curve_at) if band else None,
        channel_weights={part.name: float(w) for part, w in zip(parts, weights, strict=True) if by_purity},
        warnings=() if fit is None else fit.warnings,
    )


def _signals(model: Model, parts: Sequence[Shaped], signal: str | Sequence[str] | None) -> tuple[str, ...]:
    components = [component for part in parts for component in part.components]
    if signal is not None:
        return tuple(selected(signal, dict.fromkeys(component.name for component in components), "component"))
    scaled = (c.name for c in components if any(p.name in model.pois for p in parameters_in([c.events])))
    return tuple(dict.fromkeys(scaled))


def _by_component(slices: Sequence[Slice], weights: Floats, rows: Sequence[Floats]) -> dict[str, Floats]:
    """The weighted sums over the channels of the components of one name."""
    sums: dict[str, Floats] = {}
    for one, weight, own in zip(slices, weights, rows, strict=True):
        for component, row in zip(one.part.components, own, strict=True):
            sums[component.name] = sums.get(component.name, 0.0) + weight * row
    return sums


def _purities(slices: Sequence[Slice], curves: Sequence[Floats], points: Floats, signals: Sequence[str]) -> Floats:
    """Each channel's S/(S+B) around its peak, times the factor that keeps the sum of the signal."""
    if not signals:
        raise ModelError("no yield holds a parameter of interest; to weight by S/(S+B), name the signal with signal=")
    purities, events = np.zeros((2, len(slices)))
    for index, (one, own) in enumerate(zip(slices, curves, strict=True)):
        below = np.pad(((own[:, 1:] + own[:, :-1]) / 2 * np.diff(points)).cumsum(axis=1), ((0, 0), (1, 0)))
        signal, both = below[[c.name in signals for c in one.part.components]].sum(axis=0), below.sum(axis=0)
        if signal[-1] > 0:  # a channel without signal gets no weight
            starts = np.linspace(0, 1 - _ONE_SIGMA, 201) * signal[-1]
            ends = np.interp([starts, starts + _ONE_SIGMA * signal[-1]], signal, points)
            low, high = np.interp(ends[:, np.diff(ends, axis=0).argmin()], points, both)
            purities[index], events[index] = _ONE_SIGMA * signal[-1] / (high - low), signal[-1]
    if not events.any():
        raise ModelError("S/(S+B) needs a positive signal; give values at which there is one")
    return np.asarray(purities * events.sum() / (purities @ events))
