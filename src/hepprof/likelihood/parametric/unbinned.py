"""Events, one by one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import Route
from hepprof.formula.functions import exp, log, where
from hepprof.formula.nodes import Formula, Symbol
from hepprof.likelihood.compiled.wiring import Piece
from hepprof.likelihood.evaluation import FISHER, GRADIENT, VALUE
from hepprof.likelihood.parametric.evaluator import TOLERATED_PENALTY, WALL, ParametricEvaluator
from hepprof.likelihood.parametric.grids import Grids, crossed, fixed_centres
from hepprof.likelihood.parametric.shared_density import SharedDensityTest
from hepprof.likelihood.parametric.sums import Loss, RowSums
from hepprof.model.observables import observables_in
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.channel import Expectation, UnbinnedChannel
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.curves import at_rows
from hepprof.model.shapes.density import ONE, ZERO
from hepprof.model.shapes.marginals import marginal
from hepprof.model.shapes.queries import why_undefined
from hepprof.model.shapes.sampling import Sampler, within
from hepprof.tables import listing

_WEIGHT, _OFFSET = Symbol("\0weight"), Symbol("\0offset")
_NO_ROWS = np.empty(0)


def _events(
    factor: Formula, exponent: Formula, weight: Formula, offset: Formula, count: Formula, x: Formula, *checks: Formula
) -> Loss:
    """`x` is an input even if the density is a constant, because the columns tell how many rows there are."""
    value = -weight * (log(factor) + (exponent - offset))
    return Loss(value, factor, 1 / factor, -weight, weight, weight, exponent, count, [(ZERO, c) for c in checks])


def _wall(factor: Formula, exponent: Formula, weight: Formula, *unused: Formula) -> Loss:
    """Here a row is a test point, and its weight turns the density into events."""
    events = weight * factor * exp(exponent)
    below = events < 0
    deficit, stiffness = where(below, events, 0), below / WALL
    return Loss(deficit * deficit / (2 * WALL), deficit, ONE, deficit / WALL, stiffness, stiffness)


class _Layout:
    """All that follows from the components alone."""

    def __init__(self, expectation: Expectation) -> None:
        self.expectation, mixture = expectation, expectation.mixture
        self.density, self.count = mixture.density(), marginal(mixture, expectation.region)
        if not expectation.extended:
            self.density, self.count = self.density.scaled(expectation.per_fitted_event), ZERO
        # A narrow negative peak could slip between fixed test points, so its centre is one too.
        centres = fixed_centres(expectation, mixture.observables[0]) if len(mixture.observables) == 1 else []
        centres = [centre for centre in centres if parameters_in([centre])]  # the others are among the fixed ones
        self.checks = 1 + len(centres)
        never_negative = mixture.never_negative()
        never_negative = ZERO if observables_in([never_negative]) else never_negative
        x = mixture.observables[0]
        self.sums = RowSums([*self.density, _WEIGHT, _OFFSET, self.count, x, *centres, never_negative])
        widths = [o.upper - o.lower for o in expectation.observables if o.is_finite]
        self.log_volume = sum(map(math.log, widths))

    @cached_property
    def grids(self) -> Grids:
        return Grids(self.expectation)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.expectation.mixture, dict(self.expectation.ranges))

    @cached_property
    def shared_density(self) -> SharedDensityTest:
        return SharedDensityTest(self.expectation)

    @cached_property
    def density_graph(self) -> Graph:
        return Graph([self.density.value, self.density.factor])

    @cached_property
    def count_graph(self) -> Graph:
        return Graph([self.count])


_layout = lru_cache(maxsize=1024)(_Layout)


class UnbinnedEvaluator(ParametricEvaluator):
    """Its data are `Events`."""

    def __init__(self, channel: UnbinnedChannel, position: Mapping[str, int]) -> None:
        self._layout, self._extended = _layout(channel.expectation), channel.expectation.extended
        super().__init__(channel, self._layout.sums, position)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._channel, self._position), {"_route": self._route}

    def _named(self, data: Events, weights: Floats | None) -> dict[str, Any]:
        # The log density of a flat distribution is taken off each event, which keeps the sum small.
        offset = (math.log(data.total) if self._extended and data.total > 0 else 0.0) - self._layout.log_volume
        return {**data.columns, _WEIGHT.name: 1.0 if weights is None else weights, _OFFSET.name: offset}

    def _pass(self, arguments: Floats, data: Events, order: int, wall: float = WALL) -> tuple[Floats, float]:
        sums = self._sums(_events, order, arguments, self._named(data, data.weights), self._route)
        if self._extended:
            sums[0] -= data.total
        if sums[-1] or not math.isfinite(sums[0]):
            return sums, 0.0
        named = self._test_points(sums[-self._layout.checks : -1], data)
        penalty = self._sums(_wall, VALUE, arguments, named, self._route)
        if penalty[0] > 0:
            penalty = self._sums(_wall, order, arguments, named, self._route) if order != VALUE else penalty
            sums[: len(penalty)] += penalty * (WALL / wall)
        return sums, penalty[0]

    def piece(self, data: Events) -> Piece | None:
        return self._piece(data, _events, self._named(data, data.weights), -data.total * self._extended, clear=True)

    def _penalty(self, arguments: Floats, data: Events) -> float:
        checks = self._checks(arguments, data, self._route)
        if checks[-1]:
            return 0.0
        return float(self._sums(_wall, VALUE, arguments, self._test_points(checks[:-1], data), self._route)[0])

    def touches_wall(self, x: Floats, data: Events) -> bool:
        if self._layout.checks > 1:
            return super().touches_wall(x, data)
        return bool(self._sums(_wall, VALUE, self._arguments(x), self._test_points(_NO_ROWS, data), self._route)[0] > 0)

    def _checks(self, arguments: Floats, data: Events, route: Route) -> Floats:
        """The peaks' centres, and whether the density is sure not to be negative."""
        named = {**dict.fromkeys(data.columns, _NO_ROWS), _WEIGHT.name: 1.0, _OFFSET.name: 0.0}
        return self._sums(_events, VALUE, arguments, named, route)[1:]

    @cached_property
    def _fixed_test_points(self) -> tuple[dict[str, Floats], float]:
        return self._layout.grids.test_points(self.observed())

    def _test_points(self, centres: Floats, data: Events) -> dict[str, Any]:
        points, volume = self._fixed_test_points
        if len(centres):
            x = self._channel.expectation.observables[0]
            centres = centres[within(centres, self._channel.expectation.intervals(x))]
            more = {name: centres if name == x.name else column[: len(centres)] for name, column in points.items()}
            points = {name: np.concatenate([column, more[name]]) for name, column in points.items()}
        return {**points, _WEIGHT.name: volume * (1.0 if self._extended else data.total), _OFFSET.name: 0.0}

    def _scatter(self, arguments: Floats, data: Events) -> Floats:
        return self._sums(_events, FISHER, arguments, self._named(data, data.variances), self._route)

    def _count(self, x: Floats) -> float:
        """The expected events in the fitted ranges. Raises if the density is no density."""
        observed, values = self.observed(), self._values(x)
        count = float(self._layout.count_graph.values(values)[0, 0]) if self._extended else observed.total
        if cause := self._why_negative(x) or (None if count > -1 else f"it expects {count:g} events"):
            raise ModelError(f"channel {self._channel.name!r} can make no data at these parameter values: {cause}")
        return max(count, 0.0)

    def expected(self, x: Floats) -> Events:
        count, observed, values = self._count(x), self.observed(), self._values(x)
        if count == 0:
            return Events(at_rows(observed.columns, slice(0)))
        axes = self._layout.grids.nodes(values, observed)
        columns, volumes = crossed(axes)
        weights = volumes * self._layout.density_graph.values(values | columns)[0] * (1 if self._extended else count)
        if np.isnan(weights).any():
            cause = why_undefined(self._channel.expectation.mixture, values | columns) or "its density is undefined"
            raise ModelError(f"channel {self._channel.name!r} can make no data at these parameter values: {cause}")
        kept = weights > 1e-30 * count
        weights = weights[kept] * (count / weights[kept].sum())
        rules = {name: (nodes, widths) for own, widths in axes if len(own) == 1 for name, nodes in own.items()}
        events = Events(at_rows(columns, kept), weights, observed.typical_weight, rules=rules)
        return events if len(columns) == 1 else replace(events, weights=self._balanced(x, events, weights))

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

    def sampler(self, x: Floats) -> Callable[[np.random.Generator], Events]:
        count, observed = self._count(x), self.observed()
        route: Route = "compiled" if self._route == "compiled" else "numpy"  # never by what ran before
        source = self._layout.sampler.at(self._values(x), route) if count else None
        weight = observed.typical_weight
        mean = count / (weight or 1.0)
        conditions = {o.name: observed.columns[o.name] for o in self._channel.expectation.conditional}
        running = observed.weights.clip(0).cumsum() if conditions and observed.weights is not None else None

        def draw(random: np.random.Generator) -> Events:
            size, given = int(random.poisson(mean)) if self._extended else max(round(mean), 1), conditions
            if source is None or size == 0:
                return Events(at_rows(observed.columns, slice(0)))
            if running is not None:
                given = at_rows(given, running.searchsorted(running[-1] * random.random(size)))
            elif given and self._extended:
                given = at_rows(given, random.integers(len(observed), size=size))
            weights = None if weight is None else np.full(size, weight)
            return Events(source.draw(size, random, given) | given, weights, weight)

        return draw

    def why_impossible(self, x: Floats, data: Events) -> str | None:
        named, owner = self._values(x) | data.columns, f"channel {self._channel.name!r}"
        density, factor = self._layout.density_graph.values(named)
        if np.isnan(factor).any() and (cause := why_undefined(self._channel.expectation.mixture, named)):
            return f"{owner}: {cause}"
        for row in np.flatnonzero(~(factor > 0) | np.isnan(density))[:1]:
            return (
                f"{owner} has an event at {_place(data.columns, row)}, where the expected density is {density[row]:g}"
            )
        return f"{owner}: {cause}" if (cause := self._why_negative(x)) else None

    def _why_negative(self, x: Floats) -> str | None:
        observed, arguments = self.observed(), self._arguments(x)
        with np.errstate(all="ignore"):
            checks = self._checks(arguments, observed, "numpy")
            named = self._test_points(checks[:-1], observed)
            if checks[-1] or self._sums(_wall, VALUE, arguments, named, "numpy")[0] <= TOLERATED_PENALTY:
                return None
        lowest = int(np.nanargmin(self._layout.density_graph.values(self._values(x) | named)[0]))
        return f"the expected density is negative at {_place({name: named[name] for name in observed.columns}, lowest)}"

    def remarks(self, x: Floats, data: Events) -> list[tuple[str, str]]:
        found = super().remarks(x, data)
        if conditional := self._channel.expectation.conditional:
            p_value = self._layout.shared_density.p_value(self._values(x), data, self._route)
            if p_value < SharedDensityTest.LEVEL:
                message = (
                    f"channel {self._channel.name!r}: the components do not share one density of "
                    f"{listing([o.name for o in conditional])} (p = {p_value:.2g}), so this fit is biased. "
                    "Give each its own in place of conditional=; hp.punzi_check shows the shifts"
                )
                found.append(("punzi", message))
        return found


def _place(columns: Mapping[str, Floats], row: int) -> str:
    return ", ".join(f"{name} = {column[row]:g}" for name, column in columns.items())
