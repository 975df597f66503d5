"""Sums of weights, and counts of single trials, as Gaussian points for the goodness of fit.

Their prediction is the model's to first order around its fit. The least χ² then has the textbook's degrees of freedom.
"""

from collections.abc import Callable, Mapping

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.rows import FormulaRows
from hepprof.model.parameters import Parameter
from hepprof.model.parametric.channel import BinnedChannel
from hepprof.model.parametric.envelope import with_choices
from hepprof.model.parametric.events import Events
from hepprof.model.parametric.points import EfficiencyChannel, PointsChannel
from hepprof.model.parts import Channel
from hepprof.model.shapes.density import total
from hepprof.model.shapes.marginals import cell_columns
from hepprof.model.weights.first_fit import covariance_from_first_fits

_EFFECTIVE_EVENTS = 20.0  # in each point, so that it is Gaussian and its variance is known


def weighted_points(
    binned: BinnedChannel, values: Mapping[str, float], events: tuple[Events, Indices] | None = None
) -> PointsChannel:
    """A histogram of weights, with neighbouring bins merged. `events` are its events, and the flat bin of each."""
    binned = with_choices(binned, values)
    expectation, axes, data = binned.expectation, [axis.name for axis in binned.axes], binned.data
    assert data.variances is not None
    mean = total(term.weight * expectation.cell_share(term, axes) for term in expectation.mixture.terms())
    names, size = sorted(binned.parameter_names()), len(data.values)
    rows, named = FormulaRows(mean, names, size), {**values, **cell_columns(binned.axes, binned.edges, binned.fitted)}
    sizes = abs(data.values) if events is None else sums_by(events[1], abs(np.asarray(events[0].weights)), size)
    groups = _merged(lambda own: own[0] ** 2 > _EFFECTIVE_EVENTS * own[1], sizes, data.variances)
    observed, variances, expected = (sums_by(groups, own) for own in (data.values, data.variances, rows.values(named)))
    slopes, scale = _summed(groups, rows.jacobian(named)), None
    if not expectation.extended:
        expected, slopes = (own * data.total / expected.sum() for own in (expected, slopes))
        scale = Parameter(f"events in {binned.name}", 1.0)
    covariance, typical = np.zeros((len(observed),) * 2), variances / sums_by(groups, sizes)
    if events is not None:
        weights, places = np.asarray(events[0].weights), groups[events[1]]

        def sums(own: Floats) -> Floats:
            return sums_by(places, own, len(observed))

        typical = sums(weights * weights * np.asarray(events[0].event_weight)) / variances
        if events[0].first_fit is not None:
            covariance = covariance_from_first_fits([(events[0].first_fit, weights, sums)])
    # A sum of squared weights fluctuates with the sum of weights. Taking that out turns Neyman's χ² into Pearson's.
    variances = np.maximum(variances - typical * (observed - expected), variances / 4)
    return _linear(binned, values, observed, expected, slopes, covariance + np.diag(variances), scale)


def trial_points(channel: EfficiencyChannel, values: Mapping[str, float]) -> PointsChannel:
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
    return _linear(channel, values, observed, expected, slopes, np.diag(sums_by(groups, variances).clip(1e-6)))


def sums_by(groups: Indices, numbers: Floats | None, count: int = 0) -> Floats:
    return np.bincount(groups, numbers, count).astype(np.float64)


def _merged(is_enough: Callable[[Floats], bool], *columns: Floats) -> Indices:
    """Each bin's group: runs of bins whose sums of the columns are enough. What is left joins the last."""
    groups, sums, count = [], np.zeros(len(columns)), 0
    for row in np.transpose(columns):
        groups.append(count)
        sums += row
        if is_enough(sums):
            sums, count = 0 * sums, count + 1
    return np.minimum(groups, max(count - 1, 0))


def _summed(groups: Indices, rows: Floats) -> Floats:
    sums = np.zeros((groups.max() + 1, rows.shape[1]))
    np.add.at(sums, groups, rows)
    return sums


def _linear(
    channel: Channel,
    values: Mapping[str, float],
    observed: Floats,
    expected: Floats,
    slopes: Floats,
    covariance: Floats,
    scale: Parameter | None = None,
) -> PointsChannel:
    """`slopes` are by the channel's parameters in the order of their names, and `scale` is a free factor near 1."""
    parameters = {parameter.name: parameter for parameter in channel.declared_parameters()}
    shifts = [parameters[name] - values[name] for name in sorted(parameters)]
    predictions = [
        total(
            [
                centre * (1 if scale is None else scale),
                *(slope * shift for slope, shift in zip(row, shifts, strict=True)),
            ]
        )
        for centre, row in zip(expected.tolist(), slopes.tolist(), strict=True)
    ]
    return PointsChannel(channel.name, observed, predictions, covariance=covariance)
