"""sWeights: the distribution of one component in observables that were not fitted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Notice, Result
from hepprof.inference.weights.discriminant import Discriminant, Values, solved
from hepprof.inference.weights.independence import independence_p_value
from hepprof.model.columns import checked_columns, column_names, numeric_column
from hepprof.model.estimated_weights import EstimatedWeights
from hepprof.model.first_fit import FirstFit
from hepprof.model.model import Model
from hepprof.model.parametric.channel import UnbinnedChannel
from hepprof.tables import Table, listing, number

_WARNING_LEVEL = 0.01
_ROUNDING = 1e-5  # of a column that went through text with six digits


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SWeights(Result):
    """The weights with which the events of an unbinned channel show one component alone.

    Attributes:
        channel: The channel's name.
        weights: For each component, a weight for each event of the channel, in their order. They include the
            weights that the events had. Such an array remembers the fit, also when it is indexed, joined or
            multiplied, so the errors of a channel with these weights include that fit's. A data frame or a file of
            events forgets it; `weights_of` gives those events their weights again.
        independence: For each control observable, the p-value of its being independent of the fitted ones
            within each component.
        fitted: The columns of the fitted observables, for the plot of the weights.
        titles: The label and unit of each.
        first_fits: What each component's weights remember.
    """

    channel: str
    weights: dict[str, Floats]
    independence: dict[str, float]
    fitted: dict[str, Floats] = field(default_factory=dict)
    titles: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    first_fits: dict[str, FirstFit] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, first_fit in self.first_fits.items():
            self.weights[name] = EstimatedWeights.of(self.weights[name], first_fit)

    def weights_of(self, events: Any) -> dict[str, Floats]:
        """Each component's weights for any selection of the fitted events, in any order, with their record of the fit.

        Args:
            events: A dict or data frame with a column for each fitted observable, by whose values the events are
                found. They may have been rounded, as in a file. Events beyond all fitted ones get the weight 0.
        """
        from scipy.spatial import KDTree

        owner, names = f"the events for the sWeights of {self.channel!r}", list(self.fitted)
        wanted = np.transpose(list(checked_columns(events, None, names, owner)[0].values()))
        fitted = np.transpose(list(self.fitted.values()))
        unit = _ROUNDING * abs(fitted).max(axis=0).clip(1e-300)
        distances, rows = map(np.asarray, KDTree(fitted / unit).query(wanted / unit, 2, p=np.inf))
        rows, is_single = rows.clip(None, len(fitted) - 1), (wanted.astype(np.float32) == wanted).all(axis=0)
        # An event just beyond the range must not pass for the last one inside it.
        is_exact = np.count_nonzero(distances[:, 0] < 1e-9) > len(wanted) / 2 and not is_single.any()
        found = distances[:, 0] <= (1e-9 if is_exact else 1)
        beyond = ((wanted < fitted.min(axis=0)) | (wanted > fitted.max(axis=0))).any(axis=1)
        for row in np.flatnonzero(~found & ~beyond)[:1]:
            raise ModelError(f"{owner}: the one in row {row} was not in the fit; select them as for that fit")
        if not found.any():
            raise ModelError(f"{owner}: none was in the fit; check the units of {listing(names)}")
        ties = rows[found & (distances[:, 1] <= 2 * distances[:, 0])].T
        for own in map(np.asarray, self.weights.values()):
            if (abs(own[ties[0]] - own[ties[1]]) > 0.05 * abs(own).max()).any():
                raise ModelError(
                    f"{owner}: some have the same {listing(names)} but different weights; keep each event's "
                    "position among the fitted ones as a column, and index the weights with it"
                )
        return {name: own[rows[:, 0]] * found for name, own in self.weights.items()}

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
    source = Discriminant(model, fit, channel)
    part, own = source.channel, source.own_weights

    def weights_at(values: Values) -> Floats:
        ratios = source.components(values)[1]
        return solved((ratios * own) @ ratios.T, ratios, part.name, "components") * own

    weights, slopes, (yields, ratios) = weights_at(fit.values), source.slopes(weights_at), source.components(fit.values)
    columns, fitted = _control_columns(control, part), {x.name: part.data.columns[x.name] for x in part.axes}
    shifts = list(source.shifts()) if columns else []
    independence = {
        name: independence_p_value(column, list(fitted.values()), yields * ratios, shifts, own)
        for name, column in columns.items()
    }
    remarks: tuple[tuple[str, str], ...] = ()
    if failed := [name for name, p in independence.items() if p < _WARNING_LEVEL / len(independence)]:
        message = (
            f"within a component of {part.name!r}, {listing(failed)} is not independent of the fitted observables, or "
            "their shapes are wrong, so the sWeights are biased; fit them together, or use hp.orthogonal_weights"
        )
        remarks = (("not_independent", message),)
    first_fits = {}
    for index, component in enumerate(part.components):
        # The matrix of overlaps is a sum over the events, and so is the total of a fit that is not extended.
        by_sums, terms = -weights, weights[index] * ratios
        if not part.expectation.extended:
            by_sums, terms = np.vstack([by_sums, weights[index]]), np.vstack([terms, own / part.data.total])
        first_fits[component.name] = source.first_fit(index, slopes[:, index], (by_sums, terms), remarks=remarks)
    return SWeights(
        channel=part.name,
        weights=dict(zip(first_fits, weights, strict=True)),
        independence=independence,
        fitted=fitted,
        titles={x.name: (x.label or x.name, x.unit) for x in part.axes},
        first_fits=first_fits,
        warnings=(*fit.warnings, *(Notice(*remark) for remark in remarks)),
    )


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
