"""A channel of shapes along some of its observables, within narrower ranges of the others."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula
from hepprof.inference.fits.fit import FitResult, fit
from hepprof.inference.yields.binning import effective_events, filled, rebinned, shares_within
from hepprof.model.blinding import check_predictable
from hepprof.model.checks import dict_of, finite
from hepprof.model.hidden import is_withheld
from hepprof.model.model import Model
from hepprof.model.names import Names, selected
from hepprof.model.observables import Category, Observable, distinct_observables, limit
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.channel import BinnedChannel, Shaped, UnbinnedChannel, checked_intervals
from hepprof.model.parametric.envelope import with_choices
from hepprof.model.parametric.events import Events
from hepprof.model.parametric.grids import crossed, typical_conditions
from hepprof.model.parts import Channel
from hepprof.model.shapes.curves import Curve, Intervals, at_rows, landmarks_of, values_within
from hepprof.model.shapes.density import ONE
from hepprof.model.shapes.marginals import cell_columns, cell_region, marginal
from hepprof.model.shapes.queries import why_undefined
from hepprof.model.shapes.sampling import within

CURVE_POINTS = 400
_CONDITIONS = 200
_STEP = 1e-3  # in standard deviations
_BLURRED = 30  # a plot may be shown if it measures a hidden parameter this many times worse than the fit does
Values = Mapping[str, float | str] | FitResult | None
Named = Mapping[str, float]


class WithheldError(ModelError):
    """A plot would give a hidden parameter away."""


class Slice:
    """The data and the expectation of one channel, with the observables that are not `axes` integrated out.

    Attributes:
        part: The channel, with the functions of its envelopes as the `named` values choose them.
        cuts: The narrower ranges of other observables.
        is_shown: Whether its data may be shown.
    """

    def __init__(
        self, whole: Shaped, axes: Sequence[str], ranges: Mapping[str, Intervals] | None, named: Named, *, blind: bool
    ) -> None:
        check_predictable(whole)
        self.part = part = with_choices(whole, named)
        known = {x.name: x for x in part.axes}
        self.axes = [known.pop(chosen("observable to project on", name, list(known))) for name in axes]
        self.is_shown = not (blind or is_withheld(part))
        conditional = {x.name: x for x in part.expectation.conditional}
        self.cuts = _cuts(part, known | conditional, dict_of(ranges, "ranges"))
        region = {name: ends for name, ends in part.expectation.region.items() if name not in axes}
        cut = {name: [(limit(a), limit(b)) for a, b in self.cuts[name]] for name in self.cuts.keys() - conditional}
        self._others, self._names = region | cut, list(axes)

    def fitted(self, edges: Sequence[Floats]) -> Mask:
        """Whether each bin lies in the fitted ranges."""
        pairs = zip(self.axes, edges, strict=True)
        inside = (within((own[1:] + own[:-1]) / 2, self.part.expectation.intervals(x)) for x, own in pairs)
        return reduce(np.logical_and.outer, inside)

    def data(self, edges: Sequence[Floats]) -> Floats:
        """The events in each bin, and their variances; NaN where they are not fitted or not shown."""
        part = self.part
        found = (rebinned if isinstance(part, BinnedChannel) else filled)(part, self.axes, edges, self.cuts)  # type: ignore[arg-type]
        return np.where(self.fitted(edges) & self.is_shown, found, np.nan)

    def counts(self, named: Named, edges: Sequence[Floats]) -> Floats:
        """Each component's expected events in each bin."""
        cells = cell_columns(self.axes, edges, [np.ones(len(own) - 1, dtype=bool) for own in edges])
        return self._averaged(self._in_cells, named, cells).reshape(-1, *(len(own) - 1 for own in edges))

    def curves(self, named: Named, points: Floats) -> Floats:
        """Each component's events per unit of the one axis, at the `curve_points`."""
        (x,) = self.axes
        if isinstance(x, Category):  # a step for each value, whose area is its events
            at_values = self._averaged(self._densities, named, {x.name: np.array(x.values)})
            return (at_values / np.diff(x.edges)).repeat(2, axis=1)
        return self._averaged(self._densities, named, {x.name: points})

    @cached_property
    def _in_cells(self) -> Graph:
        region = {**self._others, **cell_region(self._names)}
        return Graph([c.events * self._scale * marginal(c.shape, region) for c in self.part.components])

    @cached_property
    def _densities(self) -> Graph:
        shares = (marginal(c.shape, self._others, kept=self._names) for c in self.part.components)
        return Graph([c.events * self._scale * share for c, share in zip(self.part.components, shares, strict=True)])

    @property
    def _scale(self) -> Formula:
        """What turns the yields into events; they are only relative in a channel that is not extended."""
        expectation = self.part.expectation
        return ONE if expectation.extended else self.part.data.total * expectation.per_fitted_event

    @cached_property
    def _conditions(self) -> list[tuple[dict[str, Floats], Floats]]:
        """Rows that stand for the conditional observables in the slice, and their shares of all events."""
        part = self.part
        if not (isinstance(part, UnbinnedChannel) and (conditional := [x.name for x in part.expectation.conditional])):
            return []
        events = part.data
        if cuts := {name: self.cuts[name] for name in conditional if name in self.cuts}:
            kept = (shares := shares_within(events, cuts)) > 0
            weights = None if events.weights is None else (events.weights * shares)[kept]
            if not (events := Events(at_rows(events.columns, kept), weights, rules=events.rules)).total > 0:
                raise ModelError(f"channel {part.name!r} has no events in these ranges of {', '.join(cuts)}")
        rows, shares = typical_conditions(part.expectation, events, _CONDITIONS)
        return [(rows, shares * (events.total / part.data.total))]

    def _averaged(self, graph: Graph, named: Named, columns: dict[str, Floats]) -> Floats:
        """The formulas at each row of the columns, averaged over the observed conditional observables."""
        size, part = len(next(iter(columns.values()))), self.part
        rows, shares = crossed([(columns, np.ones(size)), *self._conditions])
        found = graph.values({**named, **rows}, "auto") * shares
        if np.isnan(found).all(axis=1).any():
            cause = why_undefined(part.expectation.mixture, {**named, **rows})
            raise ModelError(
                f"channel {part.name!r} is undefined at these parameter values" + (f": {cause}" if cause else "")
            )
        return np.asarray(found.reshape(len(found), size, -1).sum(axis=2))


def chosen_channels(model: Model, channel: Names | None, kind: Any = Shaped) -> list[Any]:
    """The channels of this kind that names or patterns pick; by default the only one."""
    known = {name: part for name, part in model.channels.items() if isinstance(part, kind)}
    what = "channel of shapes"
    names = [chosen(what, None, list(known))] if channel is None else selected(channel, known, what)
    if not names:
        raise ModelError("the list of channels is empty")
    return [known[name] for name in names]


def slices_of(
    model: Model,
    parts: Sequence[Shaped],
    axes: Sequence[str | Observable | None],
    ranges: Mapping[str, Intervals] | None,
    named: Named,
    blind: bool | None,
) -> list[Slice]:
    """The same slice of each channel. An axis that is None is the first channel's only observable."""
    known = [x.name for x in parts[0].axes]
    names = [chosen("observable to project on", getattr(x, "name", x), known) for x in axes]
    slices = [Slice(p, names, ranges, named, blind=p.name in model.masked if blind is None else blind) for p in parts]
    distinct_observables((x for one in slices for x in one.axes), "the sum of these channels")
    return slices


def chosen(kind: str, name: Any, known: Sequence[str]) -> str:
    if name is None and len(known) != 1:
        raise ModelError(f"name the {kind}, one of {list(known)}" if known else f"the model has no {kind}")
    check_choice(kind, known[0] if name is None else name, known)
    return str(known[0] if name is None else name)


def named_values(model: Model, values: Values) -> dict[str, float]:
    named = {name: parameter.value for name, parameter in model.parameters.items()}
    if isinstance(values, FitResult):
        if named and named.keys().isdisjoint(values.values):
            raise ModelError("the fit has no parameter in common with the model; it belongs to another one")
        return named | values.values
    for name in dict_of(values, "parameter values, unless they are a fit,"):
        check_choice("parameter", name, named)
    return named | {
        name: model.choices[name].position(value) if name in model.choices else finite(value, f"the value of {name!r}")
        for name, value in (values or {}).items()
    }


def _cuts(part: Shaped, others: Mapping[str, Observable], ranges: Mapping[str, Intervals]) -> dict[str, Intervals]:
    """Where the given ranges overlap the fitted ones."""
    cuts: dict[str, Intervals] = {}
    for name, given in ranges.items():
        check_choice("other observable", name, others)
        wanted, fitted = (
            checked_intervals(given, others[name], "a projection"),
            part.expectation.intervals(others[name]),
        )
        cuts[name] = [(max(a, c), min(b, d)) for a, b in wanted for c, d in fitted if max(a, c) < min(b, d)]
        if not cuts[name]:
            raise ModelError(f"no part of these ranges of {name!r} is fitted")
    return cuts


def curve_points(slices: Sequence[Slice], edges: Floats, named: Named) -> Floats:
    """Evenly spaced, and closer around narrow peaks."""
    if isinstance(x := slices[0].axes[0], Category):
        return np.repeat(x.edges, 2)[1:-1]
    points, step = [np.linspace(edges[0], edges[-1], CURVE_POINTS + 1)], (edges[-1] - edges[0]) / CURVE_POINTS
    for part in (one.part for one in slices):
        landmarks = landmarks_of(part.expectation.mixture.terms(), x)
        middle = {o.name: float(np.clip(1.0, o.lower, o.upper)) for o in part.observables}
        if isinstance(part, UnbinnedChannel) and len(part.data):
            middle = {name: float(column.mean()) for name, column in part.data.columns.items()}
        panels = Curve(ONE, x, landmarks).start({**named, **middle}, [(edges[0], edges[-1])])
        narrow = panels.upper - panels.lower < 8 * step
        points.append(np.linspace(panels.lower[narrow], panels.upper[narrow], 9).ravel())
        points.append(np.array([np.nextafter(b, side) for b in landmarks.breaks for side in (-math.inf, math.inf)]))
        if sum(map(len, points)) > 4 * CURVE_POINTS:  # more channels would only make the curves slow
            break
    return np.unique(np.concatenate(points).clip(edges[0], edges[-1]))


def error_band(model: Model, parts: Sequence[Channel], values: Values, curve: Callable[[Named], Floats]) -> Floats:
    """The standard deviation of a curve of these channels, to first order in the fit's errors."""
    if not isinstance(values, FitResult):
        raise ModelError("an error band needs a fit")
    named, used = named_values(model, values), {name for part in parts for name in part.parameter_names()}
    names, centre = [name for name in sorted(used) if 0 < values.errors.get(name, 0) < math.inf], curve(named)
    slopes = np.zeros((len(names), len(centre)))
    for row, name in enumerate(names):
        step = _STEP * values.errors[name]
        step = step if named[name] + step < model.parameters[name].limits[1] else -step
        slopes[row] = (curve(named | {name: named[name] + step}) - centre) / step
    return np.asarray(np.sqrt((slopes * (values.covariance.of(names) @ slopes)).sum(axis=0).clip(0)))


def shown_ranges(part: Any, cuts: Mapping[str, Intervals]) -> dict[str, Floats]:
    """The cuts as results hold them. Each value of a category is an interval of no width."""
    categories = {x.name: x for x in part.observables if isinstance(x, Category)}
    return {
        name: np.outer(values_within(categories[name], ends), [1, 1]) if name in categories else np.array(ends)
        for name, ends in cuts.items()
    }


def withheld(part: Channel, axes: Sequence[Observable] = ()) -> WithheldError:
    view = f"this view of {' and '.join(repr(x.name) for x in axes)} in " * bool(axes)
    return WithheldError(f"{view}channel {part.name!r} is withheld, since it would give a hidden parameter away")


def refuse_revealing(model: Model, slices: Sequence[Slice], edges: Sequence[Floats]) -> None:
    """Withhold a view in which a yield, or to the eye a component's curve, depends on a hidden parameter."""
    for one, name in product(slices, model.blind_parameters):
        if name not in one.part.parameter_names():
            continue
        if name in {parameter.name for parameter in parameters_in(one.part.scales())}:
            raise withheld(one.part)
        best = model.derived(fit)
        change = _change_from(best.values, model, one, edges)
        for distance in (1, -1, 5, -5):  # further out too, in case it enters by its square
            found = change(best.values | {name: best.values[name] + distance * best.errors[name]})
            if found > (distance / _BLURRED) ** 2 or (math.isnan(found) and abs(distance) == 1):
                raise withheld(one.part, one.axes)


def _change_from(best: Named, model: Model, one: Slice, edges: Sequence[Floats]) -> Callable[[Named], float]:
    """The χ² between the components at other values and at the best, if each had all the events of the model."""
    points = curve_points([one], edges[0], best) if len(edges) == 1 else None

    def events(named: Named) -> Floats:
        found = one.counts(named, edges) if points is None else one.curves(named, points) * np.gradient(points)
        return found.reshape(len(found), -1)

    centre = events(best)
    sizes = abs(centre).sum(axis=1, keepdims=True)
    everything = effective_events([part for part in model.channels.values() if isinstance(part, Shaped)])
    variances = ((abs(centre) + 1e-9 * sizes) * sizes / max(everything, 1.0)).clip(1e-300)

    def change(named: Named) -> float:
        try:
            with np.errstate(over="ignore"):
                return float(np.sum((events(named) - centre) ** 2 / variances))
        except ModelError:
            return math.nan

    return change
