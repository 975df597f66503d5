"""Where a joint density lives, and how it is integrated there: on a grid, or on a simulated sample."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.nested import MOST_AXES, NestedGrid
from hepprof.formula.cubature.rule import Axis, Named, Rule, at_rows, table
from hepprof.formula.cubature.scattered import scattered_rule
from hepprof.formula.cubature.sums import PointSum, nudged, operand_name
from hepprof.formula.external import External
from hepprof.formula.functions import maximum, minimum, where
from hepprof.formula.nodes import Formula, Symbol, call, symbols
from hepprof.formula.structure import argument, record, replay
from hepprof.model.observables import Category, Observable, observables_in
from hepprof.model.parameters import parameters_in
from hepprof.model.shapes.density import ONE, ZERO, all_of, total
from hepprof.model.shapes.separation import separated

# For some observables, by name, the intervals to integrate over.
Region = Mapping[str, Sequence[tuple[Formula, Formula]]]

_PROBES = _BLOCK = 4096
_WINDOWS = 50  # a curve through a sample averages over this share of the range


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated events that passed the selection. Their weights add up to 1."""

    columns: dict[str, Floats]
    weights: Floats

    @cached_property
    def key(self) -> bytes:
        """The same for equal events."""
        arrays = (self.weights, *(self.columns[name] for name in sorted(self.columns)))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


class Integral(NamedTuple):
    """`error` is a generous estimate of what the points leave out; it has no derivatives."""

    value: Formula
    error: Formula = ZERO


class _Term(NamedTuple):
    """One grid suits the sum of all functions times their shares, which make them alike in size but not equal."""

    coefficient: Formula
    function: Formula
    share: float


@dataclass(frozen=True, eq=False)
class Domain:
    """The part of the observables' ranges in which `region` holds, with points that suit the `expression`."""

    observables: tuple[Observable, ...]
    expression: Formula
    region: Formula = ONE
    simulation: Simulation | None = None
    refine: int = 0
    breaks: Mapping[str, tuple[float, ...]] = field(default_factory=dict)

    @cached_property
    def whole(self) -> Integral:
        """That of the expression."""
        return self.integral(self.expression)

    @cached_property
    def given(self) -> dict[str, float]:
        """A typical value of each observable that is only an argument."""
        others = (x for x in observables_in([self.expression, self.region]) if x.name not in self.names)
        return {x.name: typical(x) for x in others}

    @cached_property
    def names(self) -> list[str]:
        return [x.name for x in self.observables]

    def integral(self, integrand: Formula, limits: Region | None = None, kept: Collection[str] = ()) -> Integral:
        """Over the observables that are not `kept`, and within the `limits`."""
        own = {name: ends for name, ends in (limits or {}).items() if name in self.names and name not in kept}
        axes, scale = [x for x in self.observables if x.name not in kept], ONE
        if not axes and self.simulation is None:
            return Integral(where(self.region, integrand, 0))
        if len(axes) < len(self.observables) and self._fixed is not None:
            windows = {x.name: self._window(x) for x in self.observables if x.name in kept}
            own |= {name: [(lower, upper)] for name, (lower, upper, _) in windows.items()}
            axes, scale = list(self.observables), reduce(Formula.__mul__, (w[2] for w in windows.values()))
        ends = [end for intervals in own.values() for interval in intervals for end in interval]
        if (terms := self._terms(integrand)) is None:
            found = None
        elif len(axes) < len(self.observables) or symbols(ends) or self.given.keys() & _names(self.region):
            found = self._by_terms_in_rows(terms, axes, own)
        else:
            found = self._by_terms(terms, self._inside(self.region, own))
        found = found or self._summed(integrand, axes, own)
        return Integral(found.value * scale, found.error * scale)

    def points(self, named: Named) -> Rule:
        """Weighted points that suit the expression at these values of its other symbols."""
        if self._fixed is None:
            return self._grid.rule(named)
        return self._fixed.only(
            table(Graph([self.region]), {**named, **self._fixed.columns}, len(self._fixed.rows))[0] != 0
        )

    @cached_property
    def probes(self) -> dict[str, Floats]:
        """A few thousand points in the region, to see the size and sign of formulas."""
        if self.simulation is not None:
            return at_rows(self.simulation.columns, slice(None, None, len(self.simulation.weights) // _PROBES + 1))
        random = np.random.default_rng(0)
        columns = {
            x.name: random.choice(x.values, _PROBES)
            if isinstance(x, Category)
            else random.uniform(x.lower, x.upper, _PROBES)
            for x in self.observables
        }
        return at_rows(columns, table(Graph([self.region]), self.given | columns, _PROBES)[0] != 0)

    def _axes(self, observables: Sequence[Observable]) -> list[Axis]:
        return [
            Axis(x.name, x.lower, x.upper, self.breaks.get(x.name, ()), getattr(x, "values", ())) for x in observables
        ]

    @cached_property
    def _grid(self) -> NestedGrid:
        return NestedGrid(self.expression, self.region, self._axes(self.observables), self.refine)

    @cached_property
    def _fixed(self) -> Rule | None:
        """The points, where they are not made anew for each integral."""
        continuous = [x for x in self.observables if not isinstance(x, Category)]
        if self.simulation is not None:
            # As if it had been generated evenly, so that -ln L compares with that on a grid.
            weights = self.simulation.weights * math.prod(x.upper - x.lower for x in continuous if x.is_finite)
            return Rule(self.simulation.columns, weights, np.zeros((2, len(weights))), np.zeros(len(weights), int))
        if len(continuous) <= MOST_AXES:
            return None
        starts = {parameter.name: parameter.value for parameter in parameters_in([self.expression])}
        variants = [{**self.given, **starts, **variant} for variant in nudged(starts)]
        inside = ONE if self.given.keys() & _names(self.region) else self.region
        return scattered_rule(self.expression, inside, self._axes(self.observables), variants, self.refine)

    def _window(self, x: Observable) -> tuple[Formula, Formula, Formula]:
        """Scattered points give a density as a count in a window: its ends, and 1 over its width."""
        assert self._fixed is not None
        if isinstance(x, Category):
            return x, x, ONE
        half = argument((x.upper - x.lower if x.is_finite else np.ptp(self._fixed.columns[x.name])) / (2 * _WINDOWS))
        lower, upper = maximum(x - half, x.ends[0]), minimum(x + half, x.ends[1])
        return lower, upper, 1 / (upper - lower)

    @staticmethod
    def _inside(region: Formula, limits: Region) -> Formula:
        def within(x: Formula, intervals: Sequence[tuple[Formula, Formula]]) -> Formula:
            return reduce(Formula.__or__, ((x >= lower) & (x <= upper) for lower, upper in intervals))

        return all_of([region, *(within(Symbol(name), intervals) for name, intervals in limits.items())])

    def _terms(self, integrand: Formula) -> list[_Term] | None:
        """If it is a sum of coefficients times functions without parameters, which can be integrated once."""
        if (pairs := separated(integrand, *self.observables)) is None:
            return None
        graph = Graph([function for _, function in pairs])
        if not set(graph.names) <= set(self.names):
            return None
        sizes = table(graph, self.probes, len(self.probes[self.names[0]]), "numpy")
        sizes = np.where(np.isfinite(sizes), abs(sizes), 0).sum(axis=1)
        shares = (1 + np.arange(len(sizes)) * math.sqrt(0.5) % 1) / np.where(sizes > 0, sizes, 1)
        return [_Term(*pair, share) for pair, share in zip(pairs, shares.tolist(), strict=True)]

    def _by_terms_in_rows(self, terms: Sequence[_Term], axes: Sequence[Observable], limits: Region) -> Integral:
        """Each function's integral is the derivative of their sum's by its share, so one pass gives them all."""
        shares = {f"\0share {index}": term.share for index, term in enumerate(terms)}
        guide = total(Symbol(name) * term.function for name, term in zip(shares, terms, strict=True))
        places: dict[str, int] = {}
        whole: Any = self._summed(guide, axes, limits, shares, places).value
        parts = (whole.partial(places[name]) for name in shares)
        return Integral(total(term.coefficient * part for term, part in zip(terms, parts, strict=True)))

    def _by_terms(self, terms: Sequence[_Term], inside: Formula) -> Integral | None:
        graph = Graph([term.function for term in terms])
        if (rule := self._fixed) is None:
            guide = total(argument(term.share) * term.function for term in terms)
            rule = NestedGrid(guide, inside, self._axes(self.observables), self.refine).rule({})
        elif inside is not self.region:
            rule = rule.only(table(Graph([inside]), rule.columns, len(rule.rows))[0] != 0)
        sums = np.zeros((len(terms), 3))
        for part in (rule.only(slice(start, start + _BLOCK)) for start in range(0, len(rule.rows), _BLOCK)):
            sums += table(graph, part.columns, len(part.rows), "numpy") @ np.vstack([part.weights, part.checks]).T
        if not np.isfinite(sums).all():  # singularities of the terms may cancel in their sum
            return None
        value, first, second = (
            total(term.coefficient * argument(number) for term, number in zip(terms, own, strict=True))
            for own in sums.T.tolist()
        )
        return Integral(value, abs(first) + abs(second))

    def _summed(
        self,
        integrand: Formula,
        observables: Sequence[Observable],
        limits: Region,
        numbers: Mapping[str, float] | None = None,
        places: dict[str, int] | None = None,
    ) -> Integral:
        """The symbols in `numbers` become operands with derivatives, and `places` gets their positions."""
        operands: list[Formula] = []
        starts: list[float | None] = []

        def operand(formula: Formula, is_limit: bool = False) -> Formula:
            operands.append(formula)
            starts.append(_start(formula) if not is_limit and parameters_in([formula]) else None)
            return Symbol(operand_name(len(operands) - 1))

        def renamed(node: Formula) -> Formula:
            if isinstance(node, Symbol) and numbers and places is not None and node.name in numbers:
                places[node.name], symbol = len(operands), operand(argument(numbers[node.name]))
                starts[-1] = numbers[node.name]
                return symbol
            if isinstance(node, Symbol):
                return Symbol(node.name) if any(node.name == x.name for x in observables) else operand(node)
            return operand(argument(node)) if symbols([node]) else argument(node)

        tape, inputs, functions = record([integrand, self.region])
        integrand, region = replay(tape, list(map(renamed, inputs)), functions)
        ends: dict[str, list[Any]] = {
            name: [tuple(operand(call("frozen", end), True) for end in interval) for interval in intervals]
            for name, intervals in limits.items()
        }
        windows = [(name, own[0][0].name, own[-1][1].name) for name, own in ends.items() if len(own) == 1]
        inside = self._inside(region, ends)
        points = None if self._fixed is None else self._fixed[:3]
        function = PointSum(integrand, inside, self._axes(observables), starts, points, self.refine, *windows[-1:])
        return Integral(External(function, operands), External(function.check, operands))


class OnDomain:
    """One of the factors of a density that is normalised on a `Domain`. The one without an `inner` is all of it."""

    domain: Domain


def _names(formula: Formula) -> set[str]:
    return {symbol.name for symbol in symbols([formula])}


def _start(formula: Formula) -> float:
    return float(Graph([formula]).values({p.name: p.value for p in parameters_in([formula])})[0, 0])


def typical(x: Observable) -> float:
    if isinstance(x, Category):
        return x.values[-1]
    return (x.lower + x.upper) / 2 if x.is_finite else float(np.clip(1.0, x.lower, x.upper))
