"""sWeights: the distribution of one component in observables that were not fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.functions import exp
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Notice, Result
from hepprof.inference.weights.independence import independence_p_value
from hepprof.model.blinding import has_window
from hepprof.model.hidden import depends_on_shifted, is_withheld
from hepprof.model.model import Model, checked_model
from hepprof.model.parametric.channel import UnbinnedChannel
from hepprof.model.parametric.envelope import with_choices
from hepprof.model.parametric.events import column_names, numeric_column
from hepprof.model.shapes.marginals import marginal
from hepprof.tables import Table, listing, number

_WARNING_LEVEL = 0.01
_STEP = 0.01  # in standard deviations


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SWeights(Result):
    """The sWeights of an unbinned channel.

    Attributes:
        channel: The channel's name.
        weights: For each component, a weight for each event of the channel, in their order. They include the
            weights that the events had.
        independence: For each control observable, the p-value of its being independent of the fitted ones
            within each component.
    """

    channel: str
    weights: dict[str, Floats]
    independence: dict[str, float]

    def table(self) -> Table:
        """Each component's sum of weights, and the number of unweighted events that would be as precise."""
        rows = (
            [
                name,
                number(float(w.sum()), 6),
                number(float(np.sqrt(w @ w)), 3),
                number(float(w.sum() ** 2 / (w @ w)), 4),
            ]
            for name, w in self.weights.items()
        )
        notes = [f"independence of {name}: p = {number(p, 2)}" for name, p in self.independence.items()]
        return self._table(
            f"sWeights of {self.channel}", ["component", "sum", "error", "effective events"], rows, notes
        )


def sweights(model: Model, fit: FitResult, channel: str | None = None, *, control: Any = None) -> SWeights:
    """Weights with which the events of an unbinned channel show one component alone (Pivk and Le Diberder's sPlot).

    They are valid for observables that, within each component, are independent of the fitted ones.

    Args:
        model: The model.
        fit: A fit of it. The shapes may have been free in it.
        channel: The name of an unbinned channel; not needed if there is only one.
        control: The observables that the weights are for, as a dict or data frame with a row for each event of the
            channel. Each is tested for independence, with a warning if it fails.

    Returns:
        The weights by component, and the p-values of the tests.

    Examples:
        >>> m = hp.Observable("m", 0, 2)
        >>> peak = hp.Component("peak", hp.shapes.Uniform(m, 0, 1), hp.Parameter("s", 1))
        >>> flat = hp.Component("flat", hp.shapes.Uniform(m), hp.Parameter("b", 1))
        >>> model = hp.Model([hp.UnbinnedChannel("c", [0.2, 0.5, 0.7, 1.5], [peak, flat])])
        >>> hp.sweights(model, hp.fit(model)).weights["peak"].round(2).tolist()
        [1.0, 1.0, 1.0, -1.0]
    """
    whole = _channel(checked_model(model), channel)
    if not isinstance(fit, FitResult) or any(p.name not in fit.values for p in whole.declared_parameters()):
        raise ModelError("sWeights need a result of hp.fit for the same model")
    part = with_choices(whole, fit.values)
    events, components = part.data, _Components(part)
    own = np.ones(len(events)) if events.weights is None else events.weights
    yields, ratios = components.at(fit.values)
    information = (ratios * own) @ ratios.T
    scale = np.sqrt(abs(information.diagonal()))
    if (
        not (np.isfinite(information).all() and scale.all())
        or np.linalg.cond(information / np.outer(scale, scale)) > 1e10
    ):
        raise ModelError(
            f"the events of channel {part.name!r} cannot tell its components apart, so there are no sWeights"
        )
    weights = np.linalg.solve(information, ratios) * own

    columns = _control_columns(control, part)
    shifts = components.shifts(fit) if columns else []
    fitted = [events.columns[x.name] for x in part.axes]
    independence = {
        name: independence_p_value(column, fitted, yields * ratios, shifts, own) for name, column in columns.items()
    }
    warnings = fit.warnings
    if failed := [name for name, p in independence.items() if p < _WARNING_LEVEL / len(independence)]:
        message = (
            f"within a component, {listing(failed)} is not independent of the fitted observables, or their shapes are "
            "wrong, so the weighted distribution is biased; fit them together, or find weights in bins of it"
        )
        warnings += (Notice("not_independent", message),)
    by_name = {component.name: row for component, row in zip(part.components, weights, strict=True)}
    return SWeights(channel=part.name, weights=by_name, independence=independence, warnings=warnings)


class _Components:
    """The components of a channel at its events."""

    def __init__(self, channel: UnbinnedChannel) -> None:
        self._channel, expectation = channel, channel.expectation
        whole, yields, ratios = expectation.mixture.density(), [], []
        scale = 1.0 if expectation.extended else channel.data.total * expectation.per_fitted_event
        for component in channel.components:
            density, share = component.shape.density(), marginal(component.shape, expectation.region)
            yields.append(scale * component.events * share)
            ratios.append(density.factor * exp(density.exponent - whole.exponent) / (whole.factor * scale * share))
        self._graph = Graph([*yields, *ratios])

    def at(self, values: Mapping[str, float]) -> tuple[Floats, Floats]:
        """Each yield in the fitted ranges, and each density on them over the sum of all, as (component, event)."""
        yields, ratios = np.split(self._graph.values({**values, **self._channel.data.columns}), 2)
        return yields, ratios

    def shifts(self, fit: FitResult) -> list[Floats]:
        """The change of the components' probabilities along each independent standard deviation of the fit."""
        names = [name for name in self._graph.names if 0 < fit.errors.get(name, 0) < np.inf]
        covariance = np.array([[fit.covariance[a, b] for b in names] for a in names]).reshape(len(names), len(names))
        errors = np.sqrt(covariance.diagonal())
        variances, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
        centre, found = np.multiply(*self.at(fit.values)), []
        for step in (_STEP * errors[:, None] * axes * np.sqrt(variances.clip(0))).T:
            moved = {name: fit.values[name] + change for name, change in zip(names, step, strict=True)}
            found.append((np.multiply(*self.at(fit.values | moved)) - centre) / _STEP)
        return found


def _channel(model: Model, name: str | None) -> UnbinnedChannel:
    unbinned = {key: part for key, part in model.channels.items() if isinstance(part, UnbinnedChannel)}
    if name is None and len(unbinned) != 1:
        raise ModelError(
            f"name a channel, one of {list(unbinned)}" if unbinned else "sWeights need an unbinned channel"
        )
    check_choice("unbinned channel", name := next(iter(unbinned)) if name is None else name, unbinned)
    channel = unbinned[name]
    if is_withheld(channel) or has_window(channel) or depends_on_shifted(channel):
        raise ModelError(f"channel {name!r} is blind, and its sWeights would give away what is hidden")
    return channel


def _control_columns(control: Any, channel: UnbinnedChannel) -> dict[str, Floats]:
    if control is None:
        return {}
    if (names := column_names(control)) is None:
        raise ModelError("control= must be a dict or data frame, with a column for each observable to test")
    columns = {name: numeric_column(control[name], f"the control column {name!r}") for name in names}
    for name, column in columns.items():
        if len(column) != len(channel.data):
            raise ModelError(
                f"the control column {name!r} has {len(column)} rows, but channel {channel.name!r} fits "
                f"{len(channel.data)} events; leave out those outside its ranges, and those of weight 0"
            )
    return columns
