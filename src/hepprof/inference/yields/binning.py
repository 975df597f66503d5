"""The bins of a projection, and a channel's data in them."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.model.checks import whole_number
from hepprof.model.histograms import checked_edges
from hepprof.model.observables import Category, Observable, refuse_edges_on_values
from hepprof.model.parametric.channel import BinnedChannel, Shaped, UnbinnedChannel
from hepprof.model.parametric.events import Events, bins_inside
from hepprof.model.shapes.curves import Intervals
from hepprof.model.shapes.sampling import within

MAX_BINS = 10_000
_FEW_EVENTS = 10


def requested_bins(bins: Any, x: Observable) -> int | Floats | None:
    """The user's `bins`, checked: a number or edges."""
    count = None if bins is None or np.ndim(bins) else whole_number(bins, "the number of bins", 1)
    if (count or np.size(bins)) > MAX_BINS:
        raise ModelError(f"a projection can have at most {MAX_BINS:,} bins")
    if not np.ndim(bins):
        return count
    edges = np.unique(checked_edges(bins, "a projection").clip(x.lower, x.upper))
    refuse_edges_on_values(x, edges.tolist(), "a projection")
    if len(edges) < 2:
        raise ModelError(f"the bins of the projection lie outside the range of {x.name!r}")
    return edges


def common_edges(parts: Sequence[Shaped], x: Observable, bins: Any, usual: int | None = None) -> Floats:
    """Bins for these channels, with an edge at each end of a fitted range. `usual` is their default number."""
    ends = np.concatenate([np.ravel(part.expectation.intervals(x)) for part in parts])
    wanted, binned = requested_bins(bins, x), [part for part in parts if isinstance(part, BinnedChannel)]
    if isinstance(wanted, np.ndarray):
        edges = wanted
    elif isinstance(x, Category):
        edges = np.array(x.edges)
    elif binned:
        own = min((part.edges[axis_of(part, x)].clip(x.lower, x.upper) for part in binned), key=len)
        edges = np.append(own[:: math.ceil((len(own) - 1) / (wanted or len(own)))], own[-1])
    else:
        seen = np.concatenate([part.data.columns[x.name] for part in parts if isinstance(part, UnbinnedChannel)])
        seen = np.concatenate([seen, ends[np.isfinite(ends)], [] if len(seen) else [-1, 1]])
        low, high = (x.lower if x.lower > -math.inf else seen.min()), (x.upper if x.upper < math.inf else seen.max())
        low, high = (low, high) if low < high else (max(low - 1, x.lower), min(high + 1, x.upper))
        width = (high - low) / (
            wanted or usual or int(np.clip(2 * math.sqrt(effective_events(parts)), 10, 100) // 10 * 10)
        )
        stops = np.unique([low, high, *ends.clip(low, high)])
        edges = np.concatenate([np.linspace(a, b, max(round((b - a) / width), 1) + 1) for a, b in pairwise(stops)])
    return np.unique(np.concatenate([edges, ends.clip(edges[0], edges[-1])]))


def effective_events(parts: Sequence[Shaped]) -> float:
    return sum(part.data.total / (part.data.typical_weight or 1.0) for part in parts)


def axis_of(part: Shaped, x: Observable) -> int:
    return [axis.name for axis in part.axes].index(x.name)


def shares_within(events: Events, cuts: Mapping[str, Intervals]) -> Floats:
    """For each row, 1 if it passes the cuts and else 0. A row of an Asimov set is a cell, of which a part may pass."""
    shares = np.ones(len(events))
    for name, intervals in cuts.items():
        column = events.columns[name]
        if name not in (rules := events.rules or {}):
            shares *= within(column, intervals)
            continue
        order = np.argsort(rules[name][0])
        widths = np.interp(column, rules[name][0][order], rules[name][1][order])
        below = ((np.ravel(intervals)[:, None] - column) / widths + 0.5).clip(0, 1)
        shares *= (below[1::2] - below[::2]).sum(axis=0)
    return shares


def filled(
    part: UnbinnedChannel, axes: Sequence[Observable], edges: Sequence[Floats], cuts: Mapping[str, Intervals]
) -> tuple[Floats, Floats]:
    """The sums of weights in the bins, and their variances."""
    events, shares = part.data, shares_within(part.data, cuts)
    columns = [events.columns[x.name] for x in axes]
    sums, variances = (shares if own is None else shares * own for own in (events.weights, events.variances))
    if not (events.rules and any(x.name in events.rules for x in axes) and len(events)):
        return np.histogramdd(columns, edges, weights=sums)[0], np.histogramdd(columns, edges, weights=variances)[0]
    if len(axes) > 1:
        raise ModelError(f"the Asimov data of channel {part.name!r} are a grid, which a map of pulls would only show")
    # The sidebands in an Asimov set with sWeights are no nodes, and add only variance.
    rule, (x,) = events.rules[axes[0].name], axes
    on_grid = np.isin(columns[0], rule[0])
    sums, smooth = (
        _spread(columns[0][on_grid], w[on_grid], rule, edges[0], part.expectation.intervals(x))
        for w in (sums, variances)
    )
    return sums, smooth + np.histogram(columns[0][~on_grid], edges[0], weights=variances[~on_grid])[0]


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


def rebinned(
    part: BinnedChannel, axes: Sequence[Observable], edges: Sequence[Floats], cuts: Mapping[str, Intervals]
) -> tuple[Floats, Floats]:
    """The same for a histogram, whose bins no edge or cut may divide."""
    owner, places = f"the projection of {part.name!r}", [axis_of(part, x) for x in axes]
    for x, place, own in zip(axes, places, edges, strict=True):
        bins_inside(part.edges[place], list(pairwise(own)), x, owner)
    kept, centres = np.ones(()), []
    for axis, bins, fitted in zip(part.axes, part.edges, part.fitted, strict=True):
        inside = bins_inside(bins, cuts[axis.name], axis, owner) if axis.name in cuts else fitted
        kept = np.multiply.outer(kept, inside[fitted])
        centres.append(((bins[1:] + bins[:-1]) / 2)[fitted])
    grid, data = np.meshgrid(*centres, indexing="ij"), part.data
    columns, variances = (
        [grid[place].ravel() for place in places],
        data.values if data.variances is None else data.variances,
    )
    sums, squares = (np.histogramdd(columns, edges, weights=own * kept.ravel())[0] for own in (data.values, variances))
    return sums, squares


def pulls_of(data: Floats, variances: Floats, expected: Floats, weight: float | None) -> Floats:
    """The signed root of the Poisson deviance; for events of this typical weight, the residual over its error."""
    with np.errstate(all="ignore"):
        if weight is not None:
            # A few weights say little of their own variance, and too little if they fell short.
            least = np.where(data * data <= _FEW_EVENTS * variances, weight * expected, 0.0)
            pulls = (data - expected) / np.sqrt(np.maximum(variances, least))
        else:
            deviance = 2 * (expected - data + np.where(data == 0, 0, data * np.log(data / expected)))
            pulls = np.sign(data - expected) * np.sqrt(deviance.clip(0))
    return np.where(data == expected, 0.0, pulls)
