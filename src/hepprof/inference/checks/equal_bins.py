"""Unbinned channels put into bins that a fit expects to be about equally full."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.checks.gaussian_bins import sums_by, trial_points, weighted_points
from hepprof.inference.submodels import fitted_parts, rebuilt
from hepprof.minimize.fitter import Fitter
from hepprof.model.model import Model
from hepprof.model.observables import Category, Observable
from hepprof.model.parametric.channel import BinnedChannel, UnbinnedChannel
from hepprof.model.parametric.events import Counts, Events
from hepprof.model.parametric.points import EfficiencyChannel
from hepprof.model.parts import Part
from hepprof.tables import listing

_FEWEST_BINS = 5
TOLERATED_BIAS = 0.1  # of the standard deviation of chi-squared


def with_equal_bins(model: Model, fitter: Fitter) -> Model:
    """The model's fitted parts in forms that have a saturated likelihood, to start where the model's own fit ends."""
    parts, likelihood = fitted_parts(model), fitter.likelihood
    if not any(map(_needs_bins, parts)):
        return model
    x = fitter.minimize().x
    likelihood.excess_score_covariance(x)  # refuses weighted events under an envelope
    expected = {
        name: data
        for evaluator in likelihood.evaluators
        for name, data in evaluator.as_model_data(evaluator.expected(x)).items()
    }
    values, share = fitter.named(x), _share_of_bins([p for p in parts if isinstance(p, UnbinnedChannel)])
    binned = rebuilt(model, [_testable(p, expected[p.name], values, share) if _needs_bins(p) else p for p in parts])
    moved = (name for name in binned.parameters if name in values and not fitter.held[likelihood.position[name]])
    return binned.with_parameters({name: {"value": values[name]} for name in moved})


def _best_bins(events: float) -> float:
    """The number that gives chi-squared its best power (Mann and Wald)."""
    return float(2 * events**0.4)


def _share_of_bins(channels: list[UnbinnedChannel]) -> float:
    """Each bin adds 1 / (6 expected) too much to the deviance. Many channels get fewer, so that χ² still holds."""
    events = np.array([channel.data.total for channel in channels if channel.data.typical_weight is None]).clip(1)
    if len(events) < 2:
        return 1.0
    bins = np.array([_best_bins(total) for total in events])
    return min(float(0.75 * TOLERATED_BIAS * np.sqrt(2 * bins.sum()) / np.sum(bins**2 / (6 * events))) ** (2 / 3), 1.0)


def _needs_bins(part: Part) -> bool:
    if isinstance(part, BinnedChannel):
        return part.data.variances is not None
    return isinstance(part, UnbinnedChannel) or (isinstance(part, EfficiencyChannel) and part.is_per_event)


def _testable(channel: Any, asimov: Events, values: Mapping[str, float], share: float) -> Part:
    if isinstance(channel, EfficiencyChannel):
        return trial_points(channel, values)
    if isinstance(channel, BinnedChannel):
        return weighted_points(channel, values)
    binned, events = _binned(channel, asimov, share), channel.data
    if events.event_weight is None:
        return binned
    places = [
        (fitted.cumsum() - 1)[edges[1:-1].searchsorted(events.columns[x.name], "right")].clip(0)
        for x, edges, fitted in zip(binned.axes, binned.edges, binned.fitted, strict=True)
    ]
    flat, size = np.ravel_multi_index(places, [fitted.sum() for fitted in binned.fitted]), len(binned.data.values)
    sums = Counts(sums_by(flat, events.weights, size), sums_by(flat, events.variances, size))
    return weighted_points(binned.with_data(sums), values, (events, flat))


def _binned(channel: UnbinnedChannel, asimov: Events, share: float) -> BinnedChannel:
    """Weighted events are only counted."""
    expectation, events = channel.expectation, channel.data
    if conditional := [observable.name for observable in expectation.conditional]:
        raise ModelError(
            f"channel {channel.name!r} cannot be binned for the test, because it has no density of "
            f"{listing(conditional)}; give its components one in place of conditional=, or mask it"
        )
    if not len(asimov):
        raise ModelError(f"the fit expects no event in channel {channel.name!r}, so there is nothing to bin; mask it")
    observables = expectation.observables
    count = max(
        round(
            max(share * _best_bins(asimov.total / (events.typical_weight or 1)), _FEWEST_BINS) ** (1 / len(observables))
        ),
        2,
    )
    edges = [_edges(channel, observable, asimov, count) for observable in observables]
    columns = [events.columns[observable.name] for observable in observables]
    return BinnedChannel(
        channel.name,
        np.histogramdd(columns, edges, weights=events.weights if events.event_weight is None else None)[0],
        channel.components,
        edges=edges if len(edges) > 1 else edges[0],
        observables=observables,
        extended=expectation.extended,
        ranges=dict(expectation.ranges) or None,
    )


def _edges(channel: UnbinnedChannel, observable: Observable, asimov: Events, count: int) -> Floats:
    """Quantiles within each fitted interval. One that is open ends well past the last event or expectation."""
    if isinstance(observable, Category):
        return np.unique([*observable.edges, *np.ravel(channel.expectation.intervals(observable))])
    places, inverse = np.unique(asimov.columns[observable.name], return_inverse=True)
    weights = np.bincount(inverse, asimov.weights)
    is_signal = weights > 1e-9 * np.bincount(inverse, abs(np.asarray(asimov.weights)))  # sidebands cancel
    places, weights = places[is_signal], weights[is_signal]
    seen = np.concatenate([places, channel.data.columns[observable.name]])
    edges: list[float] = []
    for low, high in channel.expectation.intervals(observable):
        edges += [low if np.isfinite(low) else min(seen.min(), high) - np.ptp(seen)]
        edges += [high if np.isfinite(high) else max(seen.max(), low) + np.ptp(seen)]
        inside = (places > low) & (places < high)
        shares = weights[inside] / weights.sum()
        if (bins := round(count * shares.sum())) > 1:
            levels = np.arange(1, bins) / bins * shares.sum()
            edges += np.interp(levels, shares.cumsum() - shares / 2, places[inside]).tolist()
    return np.unique(edges)
