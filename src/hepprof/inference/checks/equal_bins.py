"""Unbinned channels put into bins that a fit expects to be about equally full."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.checks.gaussian_bins import event_points, histogram_points, trial_points
from hepprof.inference.submodels import fitted_parts, rebuilt
from hepprof.minimize.fitter import Fitter
from hepprof.model.model import Model
from hepprof.model.observables import Category, Observable
from hepprof.model.parametric.channel import BinnedChannel, UnbinnedChannel
from hepprof.model.parametric.events import Events
from hepprof.model.parametric.points import EfficiencyChannel
from hepprof.model.parts import Part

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
        return part.data.variances is not None or part.expectation.is_simulated
    return isinstance(part, UnbinnedChannel) or (isinstance(part, EfficiencyChannel) and part.is_per_event)


def _testable(channel: Any, asimov: Events, values: Mapping[str, float], share: float) -> Part:
    if isinstance(channel, EfficiencyChannel):
        return trial_points(channel, values)
    if isinstance(channel, BinnedChannel):
        return histogram_points(channel, values)
    expectation, events, observables = channel.expectation, channel.data, channel.axes
    if not len(asimov):
        raise ModelError(f"the fit expects no event in channel {channel.name!r}, so there is nothing to bin; mask it")
    bins = max(share * _best_bins(asimov.total / (events.typical_weight or 1)), _FEWEST_BINS)
    edges = [_edges(channel, x, asimov, max(round(bins ** (1 / len(observables))), 2)) for x in observables]
    # Each cell needs an integral over a per-event resolution, which a whole fit in several observables cannot afford.
    is_slow = len(observables) > 2 and any(not isinstance(x, Category) for s in channel.shapes() for x in s.given)
    if expectation.conditional or expectation.is_simulated or events.event_weight is not None or is_slow:
        return event_points(channel, edges, values)
    columns = [events.columns[observable.name] for observable in observables]
    return BinnedChannel(
        channel.name,
        np.histogramdd(columns, edges, weights=events.weights)[0],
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
