"""One number against an observable, beside its prediction: measured values, efficiencies and asymmetries."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError, check_choice
from hepprof.formula.rows import FormulaRows
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.result import Result
from hepprof.inference.yields.binning import common_edges, effective_events, pulls_of, requested_bins
from hepprof.inference.yields.slices import (
    CURVE_POINTS,
    Named,
    Slice,
    Values,
    chosen,
    chosen_channels,
    curve_points,
    error_band,
    named_values,
    refuse_revealing,
    shown_ranges,
    slices_of,
    withheld,
)
from hepprof.likelihood.parametric.points import CurveEvaluator
from hepprof.model.checks import dict_of
from hepprof.model.hidden import depends_on_shifted, is_withheld
from hepprof.model.model import Model, checked_model
from hepprof.model.observables import Category, Observable
from hepprof.model.parametric.channel import checked_intervals
from hepprof.model.parametric.points import CurveChannel, EfficiencyChannel
from hepprof.model.shapes.curves import Intervals
from hepprof.model.shapes.sampling import within
from hepprof.tables import Table, number

_TAIL = math.erfc(1 / math.sqrt(2)) / 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CurveProjection(Result):
    """Measured values, efficiencies or asymmetries along an observable, with their prediction.

    Attributes:
        quantity: Which of the three it is.
        channel: The channel's name.
        observable: The observable's name; "point" if the points are only numbered.
        label: Its title, for plots.
        unit: Its unit, if it has one.
        post_fit: Whether the values come from a fit.
        asimov: Whether the data are Asimov data.
        centres: Where the data lie.
        edges: The edges of their bins, if they have any.
        data: The measured numbers; NaN in an empty bin, or if the channel is blind.
        lower: The lower end of each one's 68.3% interval. For unweighted events that is Clopper and Pearson's.
        upper: Its upper end.
        expected: The prediction for each.
        pulls: The residuals over their errors; for unweighted events, the signed root of the binomial deviance.
        points: The values of the observable at which the curve is given.
        curve: The prediction there. With further observables it is that for each bin or point, as in `expected`.
        band: The fit's standard error of the curve.
        ranges: The narrower ranges of other observables, by name; for a category, each value twice.
    """

    quantity: Literal["value", "efficiency", "asymmetry"]
    channel: str
    observable: str
    label: str
    unit: str | None
    post_fit: bool
    asimov: bool
    centres: Floats
    edges: Floats | None
    data: Floats
    lower: Floats
    upper: Floats
    expected: Floats
    pulls: Floats
    points: Floats
    curve: Floats
    band: Floats | None
    ranges: dict[str, Floats] = field(default_factory=dict)

    def table(self) -> Table:
        columns = zip(self.centres, self.data, self.lower, self.upper, self.expected, strict=True)
        rows = [
            [*(number(entry, 5) for entry in row), "-" if math.isnan(pull) else f"{pull:+.2f}"]
            for row, pull in zip(columns, self.pulls, strict=True)
        ]
        header = [self.observable, "Asimov data" if self.asimov else "data", "lower", "upper", "expected", "pull"]
        return self._table(
            f"{'Post' if self.post_fit else 'Pre'}-fit {self.quantity} in {self.channel!r}", header, rows
        )


def asymmetry(
    model: Model,
    values: Values = None,
    channel: str | Sequence[str] | None = None,
    observable: str | Observable | None = None,
    *,
    tag: str | Observable | None = None,
    against: str | Sequence[str] | None = None,
    bins: int | ArrayLike | None = None,
    ranges: Mapping[str, Intervals] | None = None,
    band: bool = False,
    blind: bool | None = None,
) -> CurveProjection:
    """The asymmetry (N₊ − N₋) / (N₊ + N₋) along an observable: between the signs of a tag, or between channels.

    Args:
        model: The model.
        values: A fit, or parameter values by name. By default the start values.
        channel: The channel's name; not needed if there is only one. A list or a pattern gives the sum of channels.
        observable: The observable to show it along; not needed if there is only one besides the tag.
        tag: The observable whose sign tells N₊ from N₋, such as a flavour tag or a cosine. Events at 0 are left out.
        against: In place of a tag, the channels that count as N₋.
        bins: The number of bins, or their edges.
        ranges: Narrower ranges for other observables, by name.
        band: Whether to give the fit's error on the curve.
        blind: Whether to leave the data out; by default only if the channel is masked.

    Returns:
        The asymmetry of the data and of the expectation in bins, and that of the expectation as a curve.

    Examples:
        >>> x, q = hp.Observable("x", 0, 1), hp.Category("q", [-1, 1])
        >>> shape = hp.shapes.Formula([x, q], 1 + hp.Parameter("a", 0.4) * q * x)
        >>> model = hp.Model([hp.UnbinnedChannel("c", shape.sample(100, 1), [hp.Component("all", shape, 100)])])
        >>> hp.asymmetry(model, tag="q", bins=2).expected.round(3).tolist()
        [0.1, 0.3]
    """
    parts, named = chosen_channels(checked_model(model), channel), named_values(model, values)
    if (tag is None) == (against is None):
        raise ModelError("an asymmetry is between the signs of an observable, tag=, or between channels, against=")
    sides: list[tuple[list[Any], Mapping[str, Intervals] | None]]
    if tag is None:
        sides = [(parts, ranges), (others := chosen_channels(model, against), ranges)]
        if shared := [part.name for part in others if part in parts]:
            raise ModelError(f"channel {shared[0]!r} is on both sides of the asymmetry")
        parts = [*parts, *others]
    else:
        known = {x.name: x for x in parts[0].observables}
        check_choice("tag", name := str(getattr(tag, "name", tag)), known)
        if observable is None:
            observable = chosen("observable to project on", None, [x.name for x in parts[0].axes if x.name != name])
        sides = [(parts, {**dict_of(ranges, "ranges"), name: side}) for side in _signs(known[name], ranges)]
    plus, minus = (slices_of(model, own, [observable], cuts, named, blind) for own, cuts in sides)
    whole = slices_of(model, parts, [plus[0].axes[0]], ranges, named, blind)[0]
    (x,), both = whole.axes, [*plus, *minus]
    edges = common_edges(parts, x, bins, int(np.clip(math.sqrt(effective_events(parts)) / 4, 5, 40)))
    refuse_revealing(model, both, [edges])
    points = curve_points(both, edges, named)
    (first, first_variance), (second, second_variance) = (sum(one.data([edges]) for one in s) for s in (plus, minus))  # type: ignore[misc]

    def share(sides: Sequence[Sequence[Slice]], events: Any) -> Floats:
        one, other = (sum(events(own).sum(axis=0) for own in side) for side in sides)
        return np.asarray(one / (one + other))

    def curve(at: Named) -> Floats:
        return 2 * share((plus, minus), lambda one: one.curves(at, points)) - 1

    with np.errstate(all="ignore"):
        expected, total = share((plus, minus), lambda one: one.counts(named, [edges])), first + second
        if any(part.data.typical_weight is not None for part in parts):
            total = np.where(
                total > 2 * np.sqrt(first_variance + second_variance), total, np.nan
            )  # else no ratio is known
            error = np.sqrt((1 - expected) ** 2 * first_variance + expected**2 * second_variance) / total
            data = first / total
            found = [data, data - error, data + error, (data - expected) / error]
        else:
            found = _binomial(first, total, expected)
        data, lower, upper, expected = (2 * own - 1 for own in (*found[:3], expected))
        line, errors = curve(named), error_band(model, parts, values, curve) if band else None
    return CurveProjection(
        quantity="asymmetry",
        channel=" + ".join(part.name for part in parts),
        **_common(model, values, x, shown_ranges(parts[0], whole.cuts)),
        centres=(edges[1:] + edges[:-1]) / 2,
        edges=edges,
        data=data,
        lower=lower,
        upper=upper,
        expected=expected,
        pulls=found[3],
        points=points,
        curve=line,
        band=errors,
    )


def _signs(tag: Observable, ranges: Mapping[str, Intervals] | None) -> list[Intervals]:
    """The positive and the negative part of the tag's range."""
    whole = checked_intervals(dict_of(ranges, "ranges").get(tag.name, (None, None)), tag, "an asymmetry")
    gap = min(abs(value) for value in tag.values if value) / 2 if isinstance(tag, Category) else 0.0
    sides = [[(max(a, gap), b) for a, b in whole if b > gap], [(a, min(b, -gap)) for a, b in whole if a < -gap]]
    if not all(sides) or (isinstance(tag, Category) and not tag.values[0] < 0 < tag.values[-1]):
        raise ModelError(f"the tag {tag.name!r} must take positive and negative values")
    return list(sides)


def _binomial(passed: Floats, total: Floats, expected: Floats) -> list[Floats]:
    """The share that passed, the ends of its interval, and its pull."""
    from scipy.special import betaincinv

    with np.errstate(all="ignore"):
        share, failed = passed / total, total - passed
        lower = np.where(passed > 0, betaincinv(passed, failed + 1, _TAIL), share)
        upper = np.where(failed > 0, betaincinv(passed + 1, failed, 1 - _TAIL), share)
        chance = expected.clip(0, 1)
        pulls = (pulls_of(seen, seen, total * p, None) for seen, p in ((passed, chance), (failed, 1 - chance)))
        return [share, lower, upper, np.sign(share - expected) * np.hypot(*pulls)]


def _common(model: Model, values: Values, x: Observable, ranges: dict[str, Floats]) -> dict[str, Any]:
    return {
        "observable": x.name,
        "label": x.label or x.name,
        "unit": x.unit,
        "post_fit": isinstance(values, FitResult),
        "asimov": model.is_asimov,
        "ranges": ranges,
        "warnings": values.warnings if isinstance(values, FitResult) else (),
    }


def project_points(
    model: Model,
    values: Values,
    part: CurveChannel,
    observable: str | Observable | None,
    bins: Any,
    ranges: Mapping[str, Intervals] | None,
    blind: bool | None,
) -> CurveProjection:
    """`project` for a channel of points or efficiencies."""
    known, named, names = {x.name: x for x in part.axes}, named_values(model, values), sorted(part.parameter_names())
    if depends_on_shifted(part):
        raise withheld(part)
    if known or observable is not None:
        x = known.pop(chosen("observable to project on", getattr(observable, "name", observable), list(known)))
    else:
        x = Observable("point", -math.inf, math.inf)
    centres = np.arange(float(part.size)) if part.edges is None else (part.edges[1:] + part.edges[:-1]) / 2
    centres, kept, cuts = part.columns.get(x.name, centres), np.ones(part.size, dtype=bool), {}
    for name, given in dict_of(ranges, "ranges").items():
        check_choice("other observable", name, known)
        cuts[name] = checked_intervals(given, known[name], "a projection")
        kept &= within(part.columns[name], cuts[name])
    if not kept.any():
        raise ModelError(f"channel {part.name!r} has no point in these ranges")
    means = CurveEvaluator(part, {name: index for index, name in enumerate(names)}).means
    edges, rows = _groups(part, x, centres, kept, bins)
    trials = part.total if isinstance(part, EfficiencyChannel) else np.ones(part.size)

    def summed(numbers: Floats) -> Floats:
        return numbers[kept] if rows is None else np.histogram(centres[kept], rows, weights=numbers[kept])[0]

    def expected(at: Named) -> Floats:
        own = means.values(np.array([at[name] for name in names]))
        with np.errstate(invalid="ignore"):
            return own[kept] if rows is None else summed(trials * own) / summed(trials)

    places = centres[kept] if edges is None else (edges[1:] + edges[:-1]) / 2
    points, curve = places, expected
    if len(part.axes) == 1 and not isinstance(x, Category):
        low, high = (places.min(), places.max()) if edges is None else edges[[0, -1]]
        points, smooth = (
            np.linspace(low, high, CURVE_POINTS + 1),
            FormulaRows(part.predictions[0], [], CURVE_POINTS + 1),
        )
        curve = lambda at: smooth.values({**at, x.name: points})  # noqa: E731
    if isinstance(part, EfficiencyChannel):
        found = _binomial(summed(part.data.values[: part.size]), summed(trials), expected(named))
    else:
        data, errors = part.data.values[kept], np.sqrt(part.data.variances[kept])
        found = [data, data - errors, data + errors, (data - expected(named)) / errors]
    if is_withheld(part) or (part.name in model.masked if blind is None else blind):
        found = [np.full(len(places), np.nan)] * 4
    return CurveProjection(
        quantity="efficiency" if isinstance(part, EfficiencyChannel) else "value",
        channel=part.name,
        **_common(model, values, x, shown_ranges(part, cuts)),
        centres=places,
        edges=edges,
        data=found[0],
        lower=found[1],
        upper=found[2],
        pulls=found[3],
        expected=expected(named),
        points=points,
        curve=np.array(curve(named)),
        band=error_band(model, [part], values, curve) if isinstance(values, FitResult) else None,
    )


def _groups(part: CurveChannel, x: Observable, centres: Floats, kept: Mask, bins: Any) -> tuple[Any, Floats | None]:
    """The edges of what is shown, if it has any; and the same if the channel's points must be summed into them."""
    wanted = requested_bins(bins, x)
    if not isinstance(part, EfficiencyChannel):
        if wanted is not None:
            raise ModelError(f"the points of channel {part.name!r} are shown as they are, and take no bins")
        return part.edges, None
    if wanted is None and not (part.is_per_event or len(part.axes) > 1):
        return part.edges, None
    if part.edges is not None:
        own = part.edges
        if not isinstance(wanted, np.ndarray):
            wanted = np.unique(np.append(own[:: math.ceil(part.size / (wanted or part.size))], own[-1]))
        if not np.isclose(wanted[:, None], own, rtol=0, atol=1e-4 * np.diff(own).min()).any(axis=1).all():
            raise ModelError(f"the edges of the projection must be edges of channel {part.name!r}")
    elif isinstance(x, Category):
        wanted = wanted if isinstance(wanted, np.ndarray) else np.array(x.edges)
    elif not isinstance(wanted, np.ndarray):
        count = wanted or int(np.clip(math.sqrt(part.total[kept].sum()) / 3, 5, 50))
        wanted = np.histogram_bin_edges(centres[kept], count, (x.lower, x.upper) if x.is_finite else None)
    return wanted, wanted
