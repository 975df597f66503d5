"""Gaussian points for the goodness of fit of weighted events, conditional or simulated shapes and single trials.

Their prediction is the model's to first order around its fit. The least χ² then has the textbook's degrees of freedom.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.rows import FormulaRows
from hepprof.model.first_fit import covariance_from_first_fits
from hepprof.model.observables import Category
from hepprof.model.parameters import Parameter
from hepprof.model.parametric.bin_errors import Bins, SampleEffect, bin_mean, covariance_from_samples, sample_effects
from hepprof.model.parametric.channel import BinnedChannel, Shaped, UnbinnedChannel
from hepprof.model.parametric.envelope import with_choices
from hepprof.model.parametric.events import Events
from hepprof.model.parametric.grids import crossed, typical_conditions
from hepprof.model.parametric.points import EfficiencyChannel, PointsChannel
from hepprof.model.parts import Channel
from hepprof.model.shapes.curves import at_rows
from hepprof.model.shapes.density import total
from hepprof.model.shapes.marginals import cell_columns
from hepprof.model.shapes.sampling import within

_EFFECTIVE_EVENTS = 20.0  # in each point, so that it is Gaussian and its variance is known
_CONDITIONS, _MOST_CLASSES = 4000, 12
Values = Mapping[str, float]


class _Predicted(NamedTuple):
    """Some points' expectation, its slopes by the channel's parameters in the order of their names, and its factor.

    `effects` are those of simulated samples on it.
    """

    centres: Floats
    slopes: Floats
    scale: Parameter | float = 1.0
    effects: Sequence[SampleEffect] = ()


def histogram_points(channel: BinnedChannel, values: Values) -> PointsChannel:
    """A histogram, with neighbouring bins merged."""
    channel, data = with_choices(channel, values), channel.data
    squares = data.values if data.variances is None else data.variances
    # Sums of sWeights cancel, so their size says little about the number of events.
    sizes = abs(data.values) if data.first_fit is None else squares / data.first_fit.shares
    groups = _merged(sizes, squares)
    predicted = _predicted(channel, values, Bins.of(channel), [], groups, data.total, "")
    observed, variances = sums_by(groups, data.values), sums_by(groups, squares)
    covariance = np.diag(_as_pearson(variances, variances / sums_by(groups, sizes), observed - predicted.centres))
    if data.first_fit is not None:
        covariance += covariance_from_first_fits([(data.first_fit, 1.0, partial(sums_by, groups))])
    return _linear(channel, values, observed, [predicted], covariance)


def event_points(channel: UnbinnedChannel, edges: Sequence[Floats], values: Values) -> PointsChannel:
    """The sums of weights in these bins, apart for each class of conditional tags, with neighbouring bins merged."""
    channel, events = with_choices(channel, values), channel.data
    pairs = list(zip(channel.axes, edges, strict=True))
    fitted = [within((own[1:] + own[:-1]) / 2, channel.expectation.intervals(x)) for x, own in pairs]
    places = [own[1:-1].searchsorted(events.columns[x.name], "right") for x, own in pairs]
    places = [(kept.cumsum() - 1)[own].clip(0) for kept, own in zip(fitted, places, strict=True)]
    shape, cells = [int(kept.sum()) for kept in fitted], Bins(channel.axes, edges, fitted)
    bins, size = np.ravel_multi_index(places, shape), int(np.prod(shape))
    weights, squares = (np.ones(len(events)) if own is None else own for own in (events.weights, events.variances))
    points, predicted = np.empty(len(events), np.intp), list[_Predicted]()
    for index, rows in enumerate(_classes(channel, weights)):
        groups = _merged(*(sums_by(bins[rows], own[rows], size) for own in (abs(weights), squares)))
        points[rows] = groups[bins[rows]] + sum(len(own.centres) for own in predicted)
        own = Events(
            at_rows(events.columns, rows), None if events.weights is None else weights[rows], rules=events.rules
        )
        given = [typical_conditions(channel.expectation, own, _CONDITIONS)] if channel.expectation.conditional else []
        predicted.append(_predicted(channel, values, cells, given, groups, own.total, f" {index}"))
    expected = np.concatenate([own.centres for own in predicted])

    def sums(numbers: Floats) -> Floats:
        return sums_by(points, numbers, len(expected))

    typical = sums(squares * (1.0 if events.event_weight is None else events.event_weight)) / sums(squares)
    covariance = np.diag(_as_pearson(sums(squares), typical, sums(weights) - expected))
    if events.first_fit is not None:
        covariance += covariance_from_first_fits([(events.first_fit, weights, sums)])
    return _linear(channel, values, sums(weights), predicted, covariance)


def _classes(channel: UnbinnedChannel, weights: Floats) -> list[Mask]:
    """The events of each combination of conditional tags; all together if those are many, or one is nearly empty."""
    tags = [channel.data.columns[x.name] for x in channel.expectation.conditional if isinstance(x, Category)]
    which = np.unique(tags, axis=1, return_inverse=True)[1].ravel() if tags else np.zeros(len(weights), np.intp)
    sums, squares = sums_by(which, weights), sums_by(which, weights**2)
    which *= len(sums) <= _MOST_CLASSES and bool((sums > np.sqrt(_EFFECTIVE_EVENTS * squares)).all())
    return [which == index for index in range(which.max() + 1)]


def _predicted(
    channel: Shaped, values: Values, bins: Bins, conditions: list[Any], groups: Indices, events: float, label: str
) -> _Predicted:
    """For groups of cells, averaged over the conditions. Where the model gives no number of events, it is free."""
    expectation, axes = channel.expectation, [axis.name for axis in channel.axes]
    mean = bin_mean(expectation, axes)
    scale: Parameter | float = 1.0
    if conditions or not expectation.extended:
        mean, scale = mean * (events * expectation.per_fitted_event), Parameter(f"events in {channel.name}{label}", 1.0)
    columns, shares = crossed([(cell_columns(*bins), np.ones(len(groups))), *conditions])
    rows, named = FormulaRows(mean, sorted(channel.parameter_names()), len(shares), "auto"), {**values, **columns}
    means = (shares * rows.values(named)).reshape(len(groups), -1).sum(axis=1)
    middle = {name: np.sort(column)[len(column) // 2] for own, _ in conditions for name, column in own.items()}
    effects = [
        effect._replace(on_bins=_indicator(groups, groups.max() + 1) @ effect.on_bins)
        for effect in sample_effects(expectation, bins, means, {**values, **middle})
    ]
    slopes = _summed(groups.repeat(len(shares) // len(groups)), shares[:, None] * rows.jacobian(named))
    return _Predicted(sums_by(groups, means), slopes, scale, effects)


def _indicator(points: Indices, count: int) -> Any:
    """The sparse matrix that adds each row to one of so many points."""
    from scipy import sparse

    return sparse.csr_array((np.ones(len(points)), (points, np.arange(len(points)))), (count, len(points)))


def _as_pearson(variances: Floats, weight: Floats, residuals: Floats) -> Floats:
    """A sum of squared weights fluctuates with the sum of weights. Taking that out turns Neyman's χ² into Pearson's."""
    return np.maximum(variances - weight * residuals, variances / 4)


def trial_points(channel: EfficiencyChannel, values: Values) -> PointsChannel:
    """How many passed, in groups of equal variance along the observable; with several, along the efficiency."""
    (mean, columns), names = channel.mean(), sorted(channel.parameter_names())
    rows, named = FormulaRows(mean, names, channel.size), {**values, **columns}
    chances = rows.values(named).clip(0, 1)
    order = np.argsort(next(iter(columns.values())) if len(columns) == 1 else chances, kind="stable")
    variances = channel.total * chances * (1 - chances)
    least = max(variances.sum() ** 0.6 / 2, _EFFECTIVE_EVENTS / 4)
    groups = np.empty(channel.size, np.intp)
    groups[order] = np.minimum(variances[order].cumsum() // least, max(variances.sum() // least - 1, 0))
    observed, expected = (
        sums_by(groups, own) for own in (channel.data.values[: channel.size], channel.total * chances)
    )
    slopes = _summed(groups, channel.total[:, None] * rows.jacobian(named))
    return _linear(
        channel, values, observed, [_Predicted(expected, slopes)], np.diag(sums_by(groups, variances).clip(1e-6))
    )


def sums_by(groups: Indices, numbers: Floats | None, count: int = 0) -> Floats:
    return np.bincount(groups, numbers, count).astype(np.float64)


def _merged(sizes: Floats, variances: Floats) -> Indices:
    """Each bin's group: runs of bins with enough effective events. What is left joins the last."""
    groups, size, variance, count = [], 0.0, 0.0, 0
    for own_size, own_variance in zip(sizes.tolist(), variances.tolist(), strict=True):
        groups.append(count)
        size, variance = size + own_size, variance + own_variance
        if size * size > _EFFECTIVE_EVENTS * variance:
            size, variance, count = 0.0, 0.0, count + 1
    return np.minimum(groups, max(count - 1, 0))


def _summed(groups: Indices, rows: Floats) -> Floats:
    sums = np.zeros((groups.max() + 1, rows.shape[1]))
    np.add.at(sums, groups, rows)
    return sums


def _linear(
    channel: Channel, values: Values, observed: Floats, predicted: Sequence[_Predicted], covariance: Floats
) -> PointsChannel:
    parameters = {parameter.name: parameter for parameter in channel.declared_parameters()}
    shifts = [parameters[name] - values[name] for name in sorted(parameters)]
    predictions = [
        total([centre * scale, *(slope * shift for slope, shift in zip(row, shifts, strict=True))])
        for centres, slopes, scale, _ in predicted
        for centre, row in zip(centres.tolist(), slopes.tolist(), strict=True)
    ]
    starts = np.cumsum([0, *(len(own.centres) for own in predicted)])
    effects = [
        effect._replace(on_bins=_indicator(start + np.arange(len(own.centres)), len(observed)) @ effect.on_bins)
        for own, start in zip(predicted, starts, strict=False)
        for effect in own.effects
    ]
    return PointsChannel(channel.name, observed, predictions, covariance=covariance + covariance_from_samples(effects))
