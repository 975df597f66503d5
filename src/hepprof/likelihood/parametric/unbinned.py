"""Events, one by one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial, reduce
from operator import or_
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Column, Graph, Outputs
from hepprof.formula.compile.program import Program
from hepprof.formula.functions import exp, log, where
from hepprof.formula.hoisting import Hoisted
from hepprof.formula.nodes import Formula, Symbol, constant_value, symbols
from hepprof.formula.structure import argument
from hepprof.likelihood.datasets import FlatBatch
from hepprof.likelihood.entry import Entry
from hepprof.likelihood.evaluation import FISHER, GRADIENT, VALUE
from hepprof.likelihood.parametric.evaluator import ParametricEvaluator, magnification
from hepprof.likelihood.parametric.flat_events import event_places, packed, unflattened
from hepprof.likelihood.parametric.rows import BARRIER, HEADER, TOLERATED_PENALTY
from hepprof.likelihood.parametric.sums import Loss, RowSums
from hepprof.likelihood.parametric.tables import TOTAL, WIDTH, Tests, entries_of
from hepprof.model.observables import Category, observables_in
from hepprof.model.parameters import Parameter
from hepprof.model.parametric.channel import Expectation, UnbinnedChannel
from hepprof.model.parametric.events import Events, refuse_discrete
from hepprof.model.parametric.grids import Grids, crossed, fixed_centres
from hepprof.model.parametric.outline import is_fitted, outlined
from hepprof.model.shapes.curves import Intervals, at_rows
from hepprof.model.shapes.density import ONE, ZERO, total
from hepprof.model.shapes.marginals import marginal
from hepprof.model.shapes.queries import why_undefined
from hepprof.model.shapes.sampling import Sampler

_WEIGHT = Symbol("\0weight")
_NO_ROWS = np.empty(0)


def _events(factor: Formula, exponent: Formula, *others: Formula) -> Loss:
    _, _, weight, offset, count, _, _, _, _, *checks = others
    value = -weight * log(factor * exp(-offset)) + -weight * exponent
    extras = [(ZERO, ZERO), *((ZERO, check) for check in checks)]  # events add nothing to the barrier
    inner, common = _without_common_factors(factor)
    return Loss(value, inner, 1 / inner, -weight, weight, weight, exponent + common, count, extras)


def _without_common_factors(factor: Formula) -> tuple[Formula, Formula]:
    """The part of a product that differs between events, where it is not 0; and the logarithm of the rest.

    The derivatives of the rest, such as a normalisation, then stay out of the loop.
    """
    common = ZERO
    while True:
        operation, operands = getattr(factor, "operation", ""), factor.operands
        varies = [any(isinstance(symbol, Column) for symbol in symbols([operand])) for operand in operands]
        if operation == "where" and constant_value(operands[2]) == 0:
            factor = operands[1]
        elif operation == "mul" and varies.count(True) == 1:
            factor, common = operands[varies.index(True)], common + log(operands[varies.index(False)])
        else:
            return factor, common


def _barrier(*formulas: Formula) -> Loss:
    """Here a row is a test point, and its weight turns the density into events."""
    _, _, factor, exponent, weight, _, _, scale, width, *_ = formulas
    events = weight * scale * factor * exp(exponent)
    below = events < 0
    deficit, stiffness = where(below, events, 0), below / width
    return Loss(deficit * deficit / (2 * width), deficit, ONE, deficit / width, stiffness, stiffness)


def _densities(formulas: Sequence[Formula]) -> Outputs:
    """The density, and its factor in front of the exponential."""
    factor, exponent, *_ = formulas
    return Outputs([factor * exp(exponent), factor])


def _checks(formulas: Sequence[Formula]) -> Outputs:
    """The expected events less the observed ones, whether the density may be negative, and the peaks' centres."""
    return Outputs([formulas[6], *formulas[11:]])


def _inside(centre: Formula, intervals: Intervals) -> Formula:
    """The centre, or an end of the range if it lies outside."""
    ends = [(argument(low), argument(high)) for low, high in intervals]
    end = next((end for interval in intervals for end in interval if math.isfinite(end)), 0.0)
    return where(reduce(or_, ((centre >= low) & (centre <= high) for low, high in ends)), centre, argument(end))


class _Outline:
    """All that follows from the components but for their arguments."""

    def __init__(self, expectation: Expectation) -> None:
        self._expectation, mixture, extended = expectation, expectation.mixture, expectation.extended
        density = mixture.density() if extended else mixture.density().scaled(expectation.per_fitted_event)
        # A narrow negative peak could slip between fixed test points, so its centre is one too.
        x = mixture.observables[0]
        centres = fixed_centres(expectation, x) if len(mixture.observables) == 1 else []
        centres = [_inside(centre, expectation.intervals(x)) for centre in centres if is_fitted(centre)]
        never_negative = mixture.never_negative()
        needs_test = ONE if observables_in([never_negative]) else ~never_negative
        self.needs_test = None if symbols([needs_test]) else bool(Program([needs_test], [])([])[0])  # if it is known
        # The log density of a flat distribution is taken off each event, which keeps the sum small.
        offset = argument(-sum(math.log(o.upper - o.lower) for o in expectation.observables if o.is_finite))
        offset = offset + log(where(TOTAL > 0, TOTAL, 1)) if extended else offset
        count, scale = (marginal(mixture, expectation.region) - TOTAL, ONE) if extended else (ZERO, TOTAL)
        # Every observable is an input even if the density ignores it, because the flat data have all.
        self.x, self.names = x.name, sorted(o.name for o in (*expectation.observables, *expectation.conditional))
        inputs, self.peaks = total(map(Symbol, self.names)), len(centres)
        self.graph = Graph(
            [*density, *density, _WEIGHT, offset, count, scale, WIDTH, TOTAL, inputs, needs_test, *centres]
        )

    @cached_property
    def grids(self) -> Grids:
        return Grids(self._expectation)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self._expectation.mixture, dict(self._expectation.ranges))


_outline = lru_cache(maxsize=1024)(_Outline)


class _Layout:
    """All that follows from the components alone."""

    def __init__(self, expectation: Expectation) -> None:
        outline, self._arguments = outlined(expectation)
        self.outline, self._expectation, self._tests = _outline(outline), expectation, list[Events]()
        graph, count = self.outline.graph.substituted(self._arguments), 2 if self.outline.peaks else 4  # centres move
        self.terms = Hoisted(graph, lambda s: expectation.is_chosen or isinstance(s, Parameter), count)
        self.columns, self.sums = [*self.outline.names, *self.terms.names], RowSums(self.terms.graph)
        self.flat: WeakKeyDictionary[Events, Floats] = WeakKeyDictionary()

    def at(self, named: dict[str, float]) -> tuple[Floats, dict[str, float]]:
        """The arguments of the sums; and these values with those of the outline's parameters."""
        formulas, size = [*self.sums.arguments, *self._arguments.values()], len(self.sums.arguments)
        found = Program(formulas, list(named))(np.array(list(named.values())))
        return np.array(found[:size]), named | dict(zip(self._arguments, found[size:], strict=True))

    def test_points(self, data: Events) -> dict[str, Any]:
        expectation = self._expectation
        if not self._tests or expectation.conditional or not all(x.is_finite for x in expectation.observables):
            starts = {p.name: p.value for component in expectation.components for p in component.parameters}
            self._tests = [self.outline.grids.test_points(data, self.at(starts)[1])]  # the data seldom have a say
        return {**self._tests[0].with_terms(self.terms), _WEIGHT.name: self._tests[0].weights}


_layout = lru_cache(maxsize=1024)(_Layout)


class UnbinnedEvaluator(ParametricEvaluator):
    """Its data are `Events`."""

    measured_numbers = None

    def __init__(self, channel: UnbinnedChannel, position: Mapping[str, int]) -> None:
        self._layout, self._extended = _layout(channel.expectation), channel.expectation.extended
        self._outline = self._layout.outline
        super().__init__(channel, self._layout.sums, position)
        self.is_density &= not channel.expectation.is_simulated  # each toy has a bootstrap of the sample

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._channel, self._position)

    def _named(self, data: Events, weights: Floats | None, width: float = BARRIER) -> dict[str, Any]:
        numbers = {TOTAL.name: data.total, WIDTH.name: width}
        return {**data.with_terms(self._layout.terms), _WEIGHT.name: 1.0 if weights is None else weights, **numbers}

    def _pass(self, arguments: Floats, data: Events, order: int, width: float = BARRIER) -> tuple[Floats, float]:
        sums = self._sums(_events, order, arguments, self._named(data, data.weights, width), "compiled")
        needs_test, *centres = sums[-1 - self._outline.peaks :]
        if not (needs_test and math.isfinite(sums[0])):
            return sums, 0.0
        named = self._named(data, None, width) | self._test_points(centres)
        penalty = self._sums(_barrier, VALUE, arguments, named, "compiled")
        if penalty[0] > 0:
            penalty = self._sums(_barrier, order, arguments, named, "compiled") if order != VALUE else penalty
            sums[: len(penalty)] += penalty
        return sums, penalty[0]

    def entries(self, data: Events) -> list[Entry] | None:
        layout, outline, losses = self._layout, self._outline, (_events, _barrier)
        tests = Tests(partial(layout.test_points, self.observed()), outline.peaks, outline.x)
        own = [*layout.columns, _WEIGHT.name]
        return self._kept("entries", lambda: entries_of(self._sums, losses, self._named(data, _NO_ROWS), own, tests))

    def flat(self, data: Events) -> Floats:
        if (known := (layout := self._layout).flat.get(data)) is None:
            columns, header = data.with_terms(layout.terms), [data.total, magnification(data.typical_weight)]
            weights = np.ones(len(data)) if data.weights is None else data.weights
            known = layout.flat[data] = np.concatenate([header, *(columns[name] for name in layout.columns), weights])
        return known

    def with_terms(self, toys: FlatBatch) -> FlatBatch:
        if not (layout := self._layout).terms.names:
            return toys
        names, header = [*layout.outline.names, _WEIGHT.name], toys.numbers[[toys.starts, toys.starts + 1]]
        first, step = event_places(toys.starts, sizes := (toys.sizes - HEADER) // len(names))
        columns = layout.terms.extended({name: toys.numbers[first + index * step] for index, name in enumerate(names)})
        return FlatBatch(*packed(header, sizes, [*layout.columns, _WEIGHT.name], columns))

    def _penalty(self, x: Floats, data: Events) -> float:
        if self._outline.needs_test is False:
            return 0.0
        named = self._tests(arguments := self._arguments(x), data)
        return 0.0 if named is None else float(self._sums(_barrier, VALUE, arguments, named, "compiled")[0])

    def _tests(self, arguments: Floats, data: Events) -> dict[str, Any] | None:
        """The inputs of the barrier; None if the density is sure not to be negative."""
        needs_test, centres = self._outline.needs_test, list[float]()
        if needs_test is None or self._outline.peaks:
            _, needs_test, *centres = self._sums.values(_checks, arguments, self._numbers)[:, 0].tolist()
        return self._named(data, None) | self._test_points(centres) if needs_test else None

    @cached_property
    def _numbers(self) -> dict[str, float]:
        """Stand-ins for the inputs that a recipe does not read, and no observed events."""
        return dict.fromkeys([*self._layout.columns, _WEIGHT.name, TOTAL.name, WIDTH.name], 0.0)

    def _densities(self, arguments: Floats, columns: Mapping[str, Floats]) -> Floats:
        own = {name: columns[name] for name in self._outline.names}
        return self._sums.values(_densities, arguments, self._numbers | self._layout.terms.extended(own, "numpy"))

    def _test_points(self, centres: list[float]) -> dict[str, Floats]:
        x, points = self._outline.x, self._kept("test points", partial(self._layout.test_points, self.observed()))
        if not centres:
            return points
        return {name: np.append(own, centres if name == x else own[: len(centres)]) for name, own in points.items()}

    def _scatter(self, arguments: Floats, data: Events) -> Floats:
        return self._sums(_events, FISHER, arguments, self._named(data, data.variances), "auto")

    def _count(self, arguments: Floats) -> float:
        """The expected events in the fitted ranges. Raises if the density is no density."""
        refuse_discrete(self.observed(), self._channel.expectation.observables, f"channel {self._channel.name!r}")
        count, needs_test = self._sums.values(_checks, arguments, self._numbers)[:2, 0].tolist()
        count = count if self._extended else self.observed().total
        cause = self._why_negative(arguments) if needs_test else None
        if cause := cause or (None if count > -1 else f"it expects {count:g} events"):
            raise ModelError(f"channel {self._channel.name!r} can make no data at these parameter values: {cause}")
        return max(count, 0.0)

    def expected(self, x: Floats) -> Events:
        (arguments, values), observed = self._layout.at(self._values(x)), self.observed()
        if (count := self._count(arguments)) == 0:
            return Events(at_rows(observed.columns, slice(0)))
        columns, volumes = crossed(axes := self._outline.grids.nodes(values, observed))
        weights = volumes * self._densities(arguments, columns)[0]
        if math.isnan(whole := weights.sum()):
            cause = why_undefined(self._channel.expectation.mixture, values | columns) or "its density is undefined"
            raise ModelError(f"channel {self._channel.name!r} can make no data at these parameter values: {cause}")
        weights = weights[kept := weights > 1e-30 * whole]
        weights *= count / weights.sum()
        rules = {name: (nodes, widths) for own, widths in axes if len(own) == 1 for name, nodes in own.items()}
        rules = {
            o.name: rules[o.name] for o in self._channel.observables if o.name in rules and not isinstance(o, Category)
        }
        events = Events(at_rows(columns, kept), weights, observed.typical_weight, rules=rules)
        is_exact = len(columns) == 1 and not self._channel.expectation.is_simulated
        return events if is_exact else replace(events, weights=self._balanced(x, events, weights))

    def _balanced(self, x: Floats, events: Events, weights: Floats) -> Floats:
        """The nearest weights, of the same sum, at which the gradient is 0: coarse nodes leave a little of it."""
        arguments, named = self._arguments(x), self._named(events, weights)
        gradient = self._by_parameters(x, self._sums(_events, GRADIENT, arguments, named, "numpy"), GRADIENT)[0]
        jacobian = np.eye(self._size) if self._chain is None else self._chain.jacobian(x)
        blocks = self._sums.outer_factors(_events, FISHER, arguments, named, "numpy")
        scores = np.hstack([np.vstack([np.ones(rows.shape[1]), jacobian.T @ rows[1:]]) for rows in blocks])
        information = (scores * weights) @ scores.T
        if not (np.isfinite(information).all() and np.isfinite(gradient).all()):
            return weights
        scale = 1 / np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), np.inf))
        solution = np.linalg.lstsq(information * scale * scale[:, None], scale * np.append(0, gradient), 1e-10)[0]
        return np.asarray(weights * (1 + (scale * solution) @ scores).clip(0.01))

    def toy_size(self, x: Floats) -> int:
        events = self._count(self._arguments(x)) / (self.observed().typical_weight or 1.0)
        return round(events) * (len(self._layout.columns) + 1)

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], FlatBatch]:
        (arguments, values), observed, names = self._layout.at(self._values(x)), self.observed(), self._outline.names
        source = self._outline.sampler.at(values, "compiled") if (expected := self._count(arguments)) else None
        weight = observed.typical_weight
        mean = expected / (weight or 1.0)
        conditions = {o.name: observed.columns[o.name] for o in self._channel.expectation.conditional}
        running = observed.weights.clip(0).cumsum() if conditions and observed.weights is not None else None

        def events(random: np.random.Generator, sizes: Indices) -> dict[str, Floats]:
            assert source is not None
            size, given = int(sizes.sum()), conditions
            if running is not None:
                given = at_rows(given, running.searchsorted(running[-1] * random.random(size)))
            elif given:
                rows = len(observed)
                given = at_rows(given, random.integers(rows, size=size) if self._extended else np.arange(size) % rows)
            if self._outline.sampler.whole is None:
                return source.toys(sizes, random, given) | given
            unused = np.arange(sizes.max()) >= sizes[:, None]
            shares = np.sort(random.random(unused.shape) + 2.0 * unused)[~unused]  # in order, the table is read faster
            return {self._outline.x: source.quantiles(shares)} | given

        def draw(random: np.random.Generator, count: int) -> FlatBatch:
            sizes = random.poisson(mean, count) if self._extended else np.full(count, max(round(mean), 1))
            weights = {_WEIGHT.name: weight or 1.0}
            header = sizes * (weight or 1.0), np.where(sizes > 0, magnification(weight), 1.0)
            columns = events(random, sizes) | weights if sizes.any() else {}
            return FlatBatch(*packed(header, sizes, [*names, *weights], columns), partial(unflattened, names, weight))

        return draw

    def why_impossible(self, x: Floats, data: Events) -> str | None:
        named, owner = self._values(x) | data.columns, f"channel {self._channel.name!r}"
        density, factor = self._densities(arguments := self._arguments(x), data.columns)
        if np.isnan(factor).any() and (cause := why_undefined(self._channel.expectation.mixture, named)):
            return f"{owner}: {cause}"
        for row in np.flatnonzero(~(factor > 0) | np.isnan(density))[:1]:
            return (
                f"{owner} has an event at {_place(data.columns, row)}, where the expected density is {density[row]:g}"
            )
        return f"{owner}: {cause}" if (cause := self._why_negative(arguments)) else None

    def _why_negative(self, arguments: Floats) -> str | None:
        observed = self.observed()
        with np.errstate(all="ignore"):
            named = self._tests(arguments, observed)
            if named is None or self._sums(_barrier, VALUE, arguments, named, "numpy")[0] <= TOLERATED_PENALTY:
                return None
        lowest = int(np.nanargmin(self._densities(arguments, named)[0]))
        return f"the expected density is negative at {_place({name: named[name] for name in observed.columns}, lowest)}"


def _place(columns: Mapping[str, Floats], row: int) -> str:
    return ", ".join(f"{name} = {column[row]:g}" for name, column in columns.items())
