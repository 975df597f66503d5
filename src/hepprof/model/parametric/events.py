"""The data of unbinned and binned parametric channels, checked and cut to the fitted ranges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import table
from hepprof.formula.hoisting import Hoisted
from hepprof.formula.nodes import Formula
from hepprof.model.columns import checked_columns, named_column
from hepprof.model.estimated_weights import has_many_negative_values
from hepprof.model.first_fit import FirstFit, first_fit_at
from hepprof.model.histograms import Histogram, non_negative
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.curves import Intervals, at_rows
from hepprof.model.shapes.density import ONE
from hepprof.model.shapes.sampling import within

# A column counts as discrete with at most so many values, each in so many rows on average.
_FEW_VALUES, _ROWS_PER_VALUE = 12, 5


@dataclass(frozen=True, eq=False)
class Events:
    """Rows of observables, each standing for `weights` events, or for one.

    `event_weight` is a row's variance over its weight. It is None unless events really are weighted: the
    rows of an Asimov set have weights too, and `rules` has the nodes and widths of their grid along each axis.
    `left_out` rows were outside the ranges. `first_fit` is what sWeights owe to the fit that they came from.
    """

    columns: dict[str, Floats]
    weights: Floats | None = None
    event_weight: Floats | float | None = None
    left_out: int = 0
    rules: dict[str, tuple[Floats, Floats]] | None = None
    first_fit: FirstFit | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def has_unknown_sweights(self) -> bool:
        """Whether the weights could be sWeights, such as another program's, of whose fit nothing is known."""
        return self.weights is not None and self.first_fit is None and has_many_negative_values(self.weights)

    def thinned(self, step: int, seed: int = 0) -> "Events":
        """One row in `step`, which stands for them all. The choice is random, since rows may be in any order."""
        rows = np.random.default_rng(seed).integers(step, size=len(self) // step) + step * np.arange(len(self) // step)
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return Events(at_rows(self.columns, rows), weights * (self.total / weights.sum()), self.typical_weight)

    def with_terms(self, terms: Hoisted) -> Mapping[str, Floats]:
        """The columns, and the parts of a density that no parameter changes. Those are computed once."""
        if not terms.names:
            return self.columns
        if (known := self._terms.get(terms)) is None:
            known = self._terms[terms] = terms.extended(self.columns)
        return known

    @cached_property
    def _terms(self) -> WeakKeyDictionary[Hoisted, dict[str, Floats]]:
        return WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_terms"}

    @cached_property
    def total(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def variances(self) -> Floats | None:
        return self.weights if self.weights is None or self.event_weight is None else self.weights * self.event_weight

    @cached_property
    def typical_weight(self) -> float | None:
        """The one weight that would give the total the same variance."""
        if self.event_weight is None or isinstance(self.event_weight, float):
            return self.event_weight
        return float(np.sum(self.event_weight * (1.0 if self.weights is None else self.weights))) / self.total


@dataclass(frozen=True, eq=False)
class Counts:
    """The contents of the fitted bins, flat. `variances` is None unless events are weighted."""

    values: Floats
    variances: Floats | None = None
    left_out: float = 0.0
    has_unknown_sweights: bool = False
    first_fit: FirstFit | None = None

    @cached_property
    def total(self) -> float:
        return float(self.values.sum())

    @cached_property
    def typical_weight(self) -> float | None:
        return None if self.variances is None else float(self.variances.sum()) / self.total


def selected_events(
    data: Any, weights: Any, ranges: Mapping[str, Intervals], owner: str, region: Formula = ONE
) -> Events:
    """A copy of the rows inside the ranges, which name every column that is needed, and inside the region."""
    if isinstance(data, Events):
        if weights is None:
            return _narrowed(data, ranges, region, owner)
        data = data.columns
    given = named_column(data, weights, owner) if isinstance(weights, str) else weights
    columns, weights = checked_columns(data, given, ranges, owner)
    kept = _inside(columns, ranges, region)
    left_out = len(kept) - int(np.count_nonzero(kept))
    if weights is not None:
        kept &= weights != 0
        weights = _frozen_copy(weights, kept)
        if (weights == 1).all():
            weights = None
        elif not weights.sum() > 0:
            raise ModelError(
                f"the weights of {owner} add up to {weights.sum():g} in the fitted range; no fit is possible"
            )
    columns = {name: _frozen_copy(column, kept) for name, column in columns.items()}
    return Events(columns, weights, weights, left_out, first_fit=None if weights is None else first_fit_at(given, kept))


def refuse_discrete(events: Events, observables: Sequence[Observable], owner: str) -> None:
    """Toys and Asimov sets would fill the whole range of an observable that the data show to be discrete."""
    for x in (o for o in observables if not isinstance(o, Category) and not events.rules):
        if len(set((column := events.columns[x.name])[: 2 * _FEW_VALUES].tolist())) > _FEW_VALUES:
            continue
        values = np.unique(column)
        if 2 <= len(values) <= min(_FEW_VALUES, len(events) // _ROWS_PER_VALUE):
            listed = ", ".join(f"{value:g}" for value in values)
            raise ModelError(
                f"in the data of {owner}, {x.name!r} takes only the values {listed}, but toys and Asimov sets would "
                f"spread it over its whole range. Declare it as hp.Category({x.name!r}, [{listed}]); "
                "or, if these are the centres of bins, use a BinnedChannel"
            )


def _narrowed(events: Events, ranges: Mapping[str, Intervals], region: Formula, owner: str) -> Events:
    """Another channel's events, shared if they all fit."""
    columns = {name: named_column(events.columns, name, owner) for name in ranges}
    kept = _inside(columns, ranges, region)
    if kept.all() and len(columns) == len(events.columns):
        return events
    cut = at_rows({"weights": events.weights, "event_weight": events.event_weight}, kept)
    cut["first_fit"] = first_fit_at(events, kept)
    return replace(events, columns=at_rows(columns, kept), left_out=events.left_out + int((~kept).sum()), **cut)


def _inside(columns: Mapping[str, Floats], ranges: Mapping[str, Intervals], region: Formula) -> Mask:
    kept: Mask = reduce(np.logical_and, (within(columns[name], intervals) for name, intervals in ranges.items()))
    return kept if region is ONE else kept & (table(Graph([region]), columns, len(kept), "numpy")[0] != 0)


def _frozen_copy(column: Floats, kept: Mask) -> Floats:
    copy = column.copy() if kept.all() else column[kept]
    copy.flags.writeable = False
    return copy


def bins_inside(edges: Floats, intervals: Intervals, observable: Observable, owner: str) -> Mask:
    """The bins that lie in the intervals. One that an end cuts through cannot be fitted."""
    slack = 1e-4 * np.diff(edges)  # edges may have gone through 32 bits
    inside = np.zeros(len(slack), dtype=bool)
    for low, high in intervals:
        inside |= (edges[:-1] >= low - slack) & (edges[1:] <= high + slack)
        for end in (low, high):
            for index in ((edges[:-1] + slack < end) & (end < edges[1:] - slack)).nonzero()[0]:
                raise ModelError(
                    f"{owner}: the range of {observable.name!r} ends at {end:g}, inside the bin "
                    f"[{edges[index]:g}, {edges[index + 1]:g}]; move it to an edge"
                )
    if not inside.any():
        raise ModelError(f"{owner} has no bin in the range of {observable.name!r}")
    return inside


def without_traces(counts: Floats) -> Floats:
    """With 0 for what a prediction leaves far out in a tail. An expectation over such a count would overflow."""
    return np.where(abs(counts) < 1e-100, 0.0, counts)


def selected_counts(histogram: Histogram, fitted: Sequence[Mask], owner: str) -> Counts:
    """The bins that are `fitted` along every axis."""
    values, variances = histogram.values, histogram.variances
    if values.shape != tuple(map(len, fitted)):
        raise ModelError(f"{owner} has {tuple(map(len, fitted))} bins, but its data have {values.shape}")
    if variances is None or np.array_equal(variances, abs(values)):
        values, variances = non_negative(values, f"the data of {owner}"), None
    place = np.ix_(*fitted)
    kept = without_traces(values[place].reshape(-1))
    if variances is not None and not kept.sum() > 0:
        raise ModelError(f"the weights of {owner} add up to {kept.sum():g} in the fitted range; no fit is possible")
    left_out = histogram.outside + (float(values.sum() - kept.sum()) if kept.size < values.size else 0.0)
    if variances is None:
        return Counts(kept, None, left_out)
    first_fit = first_fit_at(histogram, np.arange(values.size).reshape(values.shape)[place].reshape(-1))
    return Counts(kept, variances[place].reshape(-1), left_out, first_fit is None and bool((kept < 0).any()), first_fit)
