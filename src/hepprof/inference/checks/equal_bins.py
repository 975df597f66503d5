"""Unbinned channels put into bins that a fit expects to be about equally full."""

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.submodels import fitted_parts, rebuilt
from hepprof.minimize.fitter import Fitter
from hepprof.model.model import Model
from hepprof.model.observables import Category, Observable
from hepprof.model.parametric.channel import BinnedChannel, UnbinnedChannel
from hepprof.model.parametric.events import Events
from hepprof.tables import listing

_FEWEST_BINS = 5


def with_equal_bins(model: Model, fitter: Fitter) -> Model:
    """The model's fitted parts with every unbinned channel binned, to start where the unbinned fit ends."""
    parts, likelihood = fitted_parts(model), fitter.likelihood
    if not any(isinstance(part, UnbinnedChannel) for part in parts):
        return model
    x = fitter.minimize().x
    expected = {
        name: data
        for evaluator in likelihood.evaluators
        for name, data in evaluator.as_model_data(evaluator.expected(x)).items()
    }
    binned = rebuilt(model, [_binned(p, expected[p.name]) if isinstance(p, UnbinnedChannel) else p for p in parts])
    moved = (name for name in binned.parameters if not fitter.held[likelihood.position[name]])
    return binned.with_parameters({name: {"value": float(x[likelihood.position[name]])} for name in moved})


def _binned(channel: UnbinnedChannel, asimov: Events) -> BinnedChannel:
    expectation, events = channel.expectation, channel.data
    if conditional := [observable.name for observable in expectation.conditional]:
        raise ModelError(
            f"channel {channel.name!r} cannot be binned for the test, because it has no density of "
            f"{listing(conditional)}; give its components one in place of conditional=, or mask it"
        )
    if not len(asimov):
        raise ModelError(f"the fit expects no event in channel {channel.name!r}, so there is nothing to bin; mask it")
    observables = expectation.observables
    # About 2 n^0.4 bins give chi-squared its best power (Mann and Wald).
    count = max(round(max(2 * asimov.total**0.4, _FEWEST_BINS) ** (1 / len(observables))), 2)
    edges = [_edges(channel, observable, asimov, count) for observable in observables]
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
