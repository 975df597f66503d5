"""Channels whose expectation is a sum of shapes: unbinned, or integrated over bins."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.errors import ModelError, check_choice
from hepprof.formula.functions import where
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.model.checks import checked_name, copy_with, finite, refuse_repeats, settle, tuple_of
from hepprof.model.columns import check_values
from hepprof.model.estimated_weights import refuse_lost_sweights
from hepprof.model.histograms import Axis, HistogramLike, as_histogram, checked_edges
from hepprof.model.observables import Category, Observable, distinct_observables, limit, refuse_edges_on_values
from hepprof.model.parameters import Parameter, checked_bounds, only_parameters, parameters_in
from hepprof.model.parametric.consistency import check_densities, check_simulations
from hepprof.model.parametric.events import Counts, Events, bins_inside, selected_counts, selected_events
from hepprof.model.parts import Channel
from hepprof.model.shapes.base import Shape, on_simulation
from hepprof.model.shapes.combined import Mixture
from hepprof.model.shapes.curves import Intervals, values_within
from hepprof.model.shapes.distribution import Term, names_of
from hepprof.model.shapes.domains.options import checked_region
from hepprof.model.shapes.joint.cuts import Restricted
from hepprof.model.shapes.marginals import Region, at_cell_centre, cell_region, marginal, term_marginal
from hepprof.tables import listing

Ranges = Mapping[str, Intervals] | Intervals | None


@dataclass(frozen=True, eq=False, init=False)
class Component:
    """A process in a channel of shapes: its shape and its yield.

    Args:
        name: The process's name in tables and plots.
        shape: A shape from `hp.shapes`, or an `hp.Envelope`.
        events: The expected events in the observables' whole ranges: a number or a formula of parameters.
    """

    name: str
    shape: Shape
    events: Formula

    def __init__(self, name: str, shape: Shape, events: Operand) -> None:
        owner = f"component {checked_name(name, 'component')!r}"
        if not isinstance(shape, Shape):
            raise ModelError(f"the shape of {owner} must come from hp.shapes, not be a {type(shape).__name__}")
        formula = events if isinstance(events, Formula) else as_formula(finite(events, f"the yield of {owner}"))
        settle(self, name=name, shape=shape, events=only_parameters(formula, f"the yield of {owner}"))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*parameters_in([self.events]), *(s for s in self.shape.symbols if isinstance(s, Parameter)))


@dataclass(frozen=True)
class Expectation:
    """What a channel predicts, without its data. Equal ones share their layout.

    `observables` have densities and `conditional` ones do not. `ranges` are the sidebands, by observable.
    """

    components: tuple[Component, ...]
    observables: tuple[Observable, ...]
    conditional: tuple[Observable, ...]
    extended: bool
    ranges: tuple[tuple[str, tuple[tuple[float, float], ...]], ...]
    at_centres: bool = False
    is_chosen: bool = False  # one of an envelope's variants, which all read the same columns

    @property
    def settings(self) -> tuple[Any, ...]:
        """All its fields but the components."""
        return self.observables, self.conditional, self.extended, self.ranges, self.at_centres, self.is_chosen

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture([c.shape for c in self.components], [c.events for c in self.components])

    @cached_property
    def is_simulated(self) -> bool:
        """Whether a shape is normalised on a simulated sample."""
        return bool(on_simulation(self.mixture))

    @cached_property
    def region(self) -> Region:
        return {name: [(limit(low), limit(high)) for low, high in intervals] for name, intervals in self.ranges}

    @cached_property
    def per_fitted_event(self) -> Formula:
        """What normalises the mixture on the fitted ranges."""
        count = marginal(self.mixture, self.region)
        return where(count > 0, 1, math.nan) / count

    def cell_share(self, term: Term, axes: Sequence[str]) -> Formula:
        """The share of a term of the mixture in a bin, as a formula of the columns that `cell_columns` gives."""
        if not self.at_centres:
            return term_marginal(term, {**self.region, **cell_region(axes)})
        return at_cell_centre(term_marginal(term, self.region, axes), axes)

    def intervals(self, observable: Observable) -> Intervals:
        """The parts of an observable's range that are fitted."""
        return dict(self.ranges).get(observable.name, ((observable.lower, observable.upper),))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ParametricChannel(Channel):
    """What unbinned and binned channels share."""

    name: str
    expectation: Expectation

    @property
    def components(self) -> tuple[Component, ...]:
        """The processes."""
        return self.expectation.components

    @property
    def observables(self) -> tuple[Observable, ...]:
        """The observables that have a density, then the conditional ones."""
        return (*self.expectation.observables, *self.expectation.conditional)

    def shapes(self) -> Iterator[Shape]:
        """Every shape, those inside sums and products too."""
        for component in self.components:
            yield from component.shape.walk()

    def replacing(self, old: Shape, new: Shape) -> Self:
        """A copy on the same data with `new`, a shape of the same observables, wherever the object `old` was."""
        shapes = [component.shape.replacing(old, new) for component in self.components]
        components = tuple(
            component if shape is component.shape else Component(component.name, shape, component.events)
            for component, shape in zip(self.components, shapes, strict=True)
        )
        return copy_with(self, expectation=replace(self.expectation, components=components))

    def declared_parameters(self) -> Iterable[Parameter]:
        return [parameter for component in self.components for parameter in component.parameters]

    def scales(self) -> Iterable[Formula]:
        return [component.events for component in self.components]

    @property
    def _owner(self) -> str:
        return f"channel {self.name!r}"

    def _declare(self, name: str, components: Sequence[Component], extended: bool, conditional: Any) -> None:
        settle(self, name=checked_name(name, "channel"))
        owner = self._owner
        components = tuple_of(components, Component, f"the components of {owner}")
        if not components:
            raise ModelError(f"{owner} has no components")
        refuse_repeats((component.name for component in components), "component", owner)
        shapes = [component.shape for component in components]
        everything = distinct_observables((o for s in shapes for o in (*s.observables, *s.given)), owner)
        by_name = {observable.name: observable for observable in everything}
        listed = tuple_of(conditional, object, f"conditional= of {owner}")
        given = list(dict.fromkeys(item.name if isinstance(item, Observable) else item for item in listed))
        for item in given:
            check_choice("conditional observable", item, by_name)
        arguments = {observable.name for shape in shapes for observable in shape.given}
        for component in components:
            check_densities(component.name, component.shape, by_name, given, arguments, owner)
        check_simulations({component.name: component.shape for component in components}, owner)
        conditions = tuple(by_name.pop(item) for item in given)
        settle(self, expectation=Expectation(components, tuple(by_name.values()), conditions, bool(extended), ()))
        for parameter in self.declared_parameters():
            if parameter.name in by_name or parameter.name in given:
                raise ModelError(f"{owner} has both a parameter and an observable named {parameter.name!r}")

    def _restrict(self, ranges: Ranges) -> None:
        if ranges is None:
            return
        by_name = {observable.name: observable for observable in self.expectation.observables}
        if not isinstance(ranges, Mapping):
            if len(by_name) > 1:
                raise ModelError(f"{self._owner} has several observables, so its ranges must be a dict by name")
            ranges = {next(iter(by_name)): ranges}
        named = {key.name if isinstance(key, Observable) else key: value for key, value in ranges.items()}
        for name in named:
            check_choice("observable with a density", name, by_name)
        checked = tuple((name, checked_intervals(named[name], by_name[name], self._owner)) for name in named)
        settle(self, expectation=replace(self.expectation, ranges=checked))

    def __repr__(self) -> str:
        components = listing([component.name for component in self.components])
        return f"<{type(self).__name__} {self.name!r} in {listing(names_of(self.observables))}: {components}>"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class UnbinnedChannel(ParametricChannel):
    """Events, and the components that predict them.

    Args:
        name: The channel's name.
        data: A column for each observable: a dict, a data frame, or a plain array if there is only one.
        components: The processes, as a list of `hp.Component`.
        weights: One weight for each event, or the name of their column.
        extended: Whether the number of events is part of the likelihood. If not, yields are only relative weights.
        conditional: Per-event arguments of the shapes whose density all components share.
        ranges: The intervals to fit, such as sidebands; by observable if there are several. Yields still count
            the whole range. Events outside are left out and counted.
        region: A condition on observables that was part of the selection, such as a veto or a kinematic boundary.
            Every shape is normalised where it holds, and yields count the events there.
        known_weights: Accept sWeights that have lost the record of their fit, as they do in a data frame or a file.
            The errors then leave that fit out.

    Examples:
        >>> x = hp.Observable("x", 0, 10)
        >>> flat = hp.Component("flat", hp.shapes.Uniform(x), hp.Parameter("n", 1))
        >>> round(hp.fit(hp.Model([hp.UnbinnedChannel("c", [1.5, 4.0, 7.2], [flat])])).values["n"], 2)
        3.0
    """

    data: Events
    known_weights: bool = False

    def __init__(
        self,
        name: str,
        data: Any,
        components: Sequence[Component],
        *,
        weights: Any = None,
        extended: bool = True,
        conditional: Sequence[Observable | str] = (),
        ranges: Ranges = None,
        region: Formula | None = None,
        known_weights: bool = False,
    ) -> None:
        self._declare(name, _restricted(components, region, f"channel {name!r}"), extended, conditional)
        settle(self, known_weights=bool(known_weights))
        self._restrict(ranges)
        for shape in self.shapes() if extended and ranges is not None else ():
            if shared := set(names_of(shape.given)) & set(names_of(self.expectation.conditional)):
                raise ModelError(
                    f"{self._owner}: how many events fall in the ranges depends on the density of "
                    f"{listing(sorted(shared))}; give each component one, or use extended=False"
                )
        settle(self, data=self._events(data, weights))

    @property
    def axes(self) -> tuple[Observable, ...]:
        """The observables that the data can be shown along, as in a `BinnedChannel`."""
        return self.expectation.observables

    def with_data(self, data: Any, weights: Any = None) -> Self:
        """A copy with other events.

        Args:
            data: The events, in any form that the constructor takes.
            weights: Their weights. They do not inherit this channel's.
        """
        return copy_with(self, data=self._events(data, weights))

    def _events(self, data: Any, weights: Any) -> Events:
        ranges = {observable.name: self.expectation.intervals(observable) for observable in self.observables}
        categories = [observable for observable in self.observables if isinstance(observable, Category)]
        # A value that a category does not list is a mistake, also beyond its ends.
        ranges |= {c.name: dict(self.expectation.ranges).get(c.name, ((-math.inf, math.inf),)) for c in categories}
        events = selected_events(data, weights, ranges, self._owner, self.expectation.mixture.support())
        if weights is not None and not self.known_weights:
            refuse_lost_sweights(data.columns if isinstance(data, Events) else data, weights, self._owner)
        for category in categories:
            check_values(events.columns, category, self._owner)
        if not len(events) and (self.expectation.conditional or not self.expectation.extended):
            raise ModelError(f"{self._owner} has no events in the fitted range; {events.left_out} lie outside it")
        return events


@dataclass(frozen=True, eq=False, init=False, repr=False)
class BinnedChannel(ParametricChannel):
    """A histogram, and the components that predict it, integrated over each bin.

    Args:
        name: The channel's name.
        data: Counts, or a histogram of any library. Variances that differ from the contents mean weighted events.
        components: The processes, as a list of `hp.Component`.
        edges: The bin edges of plain counts (a list of them for several axes); by default even over the range.
        observables: The observable of each axis. Those without an axis are integrated out.
        extended: Whether the number of events is part of the likelihood. If not, yields are only relative weights.
        ranges: The intervals to fit, such as sidebands; by observable if there are several. Yields still count
            the whole range. Events outside are left out and counted.
        at_centres: Take the density at each bin's centre in place of its integral over the bin, as RooFit does.
            That is biased where the density curves within a bin.
    """

    data: Counts
    axes: tuple[Observable, ...]
    edges: tuple[Floats, ...]
    fitted: tuple[Mask, ...]

    def __init__(
        self,
        name: str,
        data: HistogramLike,
        components: Sequence[Component],
        *,
        edges: Any = None,
        observables: Sequence[Observable | str] | None = None,
        extended: bool = True,
        ranges: Ranges = None,
        at_centres: bool = False,
    ) -> None:
        self._declare(name, components, extended, ())
        settle(self, expectation=replace(self.expectation, at_centres=bool(at_centres)))
        if at_centres and self.expectation.is_simulated:
            raise ModelError(
                f"{self._owner}: a simulated sample has no density at a point, so at_centres cannot be set"
            )
        self._restrict(ranges)
        histogram = as_histogram(data, f"the data of {self._owner}")
        settle(self, axes=self._axes(observables, histogram.values.ndim))
        settle(self, edges=self._edges(edges, histogram.axes, histogram.values.shape))
        fitted, region = [], dict(self.expectation.ranges)
        for axis, bins in zip(self.axes, self.edges, strict=True):
            refuse_edges_on_values(axis, bins.tolist(), self._owner)
            if at_centres and isinstance(axis, Category):
                raise ModelError(
                    f"{self._owner} has the category {axis.name!r} as an axis, so at_centres cannot be set"
                )
            fitted.append(bins_inside(bins, self.expectation.intervals(axis), axis, self._owner))
            runs = np.flatnonzero(np.diff(fitted[-1], prepend=False, append=False))
            region[axis.name] = tuple(map(tuple, bins[runs].clip(axis.lower, axis.upper).reshape(-1, 2).tolist()))
            if region[axis.name] == ((axis.lower, axis.upper),):
                del region[axis.name]
        settle(self, fitted=tuple(fitted), expectation=replace(self.expectation, ranges=tuple(region.items())))
        settle(self, data=self._counts(histogram))

    def with_data(self, data: HistogramLike | Counts) -> Self:
        """A copy with other contents in the same bins.

        Args:
            data: Counts or a histogram, with all the bins of the first.
        """
        if not isinstance(data, Counts):
            return copy_with(self, data=self._counts(data))
        if len(data.values) != len(self.data.values):
            raise ModelError(f"{self._owner} fits {len(self.data.values)} bins, not {len(data.values)}")
        return copy_with(self, data=data)

    def _counts(self, data: HistogramLike) -> Counts:
        histogram = as_histogram(data, f"the data of {self._owner}")
        for axis, bins in zip(histogram.axes or (), self.edges, strict=False):
            if not axis.matches(Axis(bins)):
                raise ModelError(f"the data of {self._owner} do not have the channel's numeric bin edges")
        counts = selected_counts(histogram, self.fitted, self._owner)
        if not (counts.total or self.expectation.extended):
            raise ModelError(f"{self._owner} has no events in the fitted range")
        return counts

    def _axes(self, observables: Sequence[Observable | str] | None, count: int) -> tuple[Observable, ...]:
        by_name = {observable.name: observable for observable in self.observables}
        if observables is None and len(by_name) > 1:
            raise ModelError(f"{self._owner} has several observables; say which each axis is, with observables=[...]")
        listed = tuple_of(by_name if observables is None else observables, object, f"the observables of {self._owner}")
        names: list[Any] = [item.name if isinstance(item, Observable) else item for item in listed]
        for name in names:
            check_choice("observable", name, by_name)
        refuse_repeats(names, "observable", self._owner)
        if len(names) != count:
            raise ModelError(f"the data of {self._owner} have {count} axes, for the observables {listing(names)}")
        return tuple(by_name[name] for name in names)

    def _edges(self, edges: Any, axes: Sequence[Axis] | None, sizes: Sequence[int]) -> tuple[Floats, ...]:
        if edges is not None:
            edges = [edges] if len(sizes) == 1 else tuple_of(edges, object, f"the edges of {self._owner}")
        elif axes is not None:
            edges = [axis.edges for axis in axes]
        elif all(axis.is_finite for axis in self.axes):
            edges = [
                axis.edges if isinstance(axis, Category) else np.linspace(axis.lower, axis.upper, size + 1)
                for axis, size in zip(self.axes, sizes, strict=True)
            ]
        if edges is None or len(edges) != len(sizes):
            raise ModelError(f"{self._owner} needs edges= for each of its {len(sizes)} axes")
        return tuple(checked_edges(bins, self._owner) for bins in edges)


Shaped = UnbinnedChannel | BinnedChannel


def _restricted(components: Sequence[Component], region: Formula | None, owner: str) -> Sequence[Component]:
    if (condition := checked_region(region, owner)) is None:
        return components
    listed = tuple_of(components, Component, f"the components of {owner}")
    return [Component(own.name, Restricted(own.shape, condition), own.events) for own in listed]


def checked_intervals(given: Any, observable: Observable, owner: str) -> tuple[tuple[float, float], ...]:
    what = f"a range of {observable.name!r} in {owner}"
    pairs = tuple_of(given, object, f"the ranges of {owner}")
    pairs = (pairs,) if pairs and not isinstance(pairs[0], Iterable) else pairs
    bounds = [checked_bounds(pair, what) for pair in pairs]
    intervals = sorted((observable.lower if a is None else a, observable.upper if b is None else b) for a, b in bounds)
    for low, high in intervals or [(math.nan, math.nan)]:
        if not observable.lower <= low < high <= observable.upper:
            raise ModelError(f"{what} is empty or not within [{observable.lower:g}, {observable.upper:g}]")
    if any(first[1] > second[0] for first, second in pairwise(intervals)):
        raise ModelError(f"the ranges of {observable.name!r} in {owner} overlap")
    refuse_edges_on_values(observable, (end for interval in intervals for end in interval), owner)
    if isinstance(observable, Category) and not len(values_within(observable, intervals)):
        raise ModelError(f"the ranges of {observable.name!r} in {owner} hold none of its values")
    return tuple(intervals)
