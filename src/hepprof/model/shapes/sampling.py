"""Random events from a shape."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import table
from hepprof.formula.external import Route
from hepprof.formula.functions import maximum, where
from hepprof.model.observables import Category
from hepprof.model.shapes.curves import Curve, Intervals, Named, Quantiles, at_rows, landmarks_of
from hepprof.model.shapes.density import Density, total
from hepprof.model.shapes.distribution import Distribution, Factor, Term
from hepprof.model.shapes.domains.domain import Domain
from hepprof.model.shapes.domains.rejection import Rejection
from hepprof.model.shapes.marginals import multiplied_out, per_event_sum

Columns = dict[str, Floats]
IMPORTANCE = "\0importance"
_MAX_ROUNDS = 20_000
_DIRECT_ROUNDS = 12


def within(values: Floats, intervals: Intervals) -> Mask:
    return reduce(np.logical_or, ((values >= low) & (values <= high) for low, high in intervals))


def domains_in(terms: Iterable[Term]) -> list[Domain]:
    """Those of the joint densities whose observables are drawn together."""
    firsts = (factor for term in multiplied_out(terms) for factor in term.factors if factor.inner is None)
    return list(dict.fromkeys(filter(None, (getattr(factor, "domain", None) for factor in firsts))))


def _joints(terms: Iterable[Term]) -> dict[Factor, Any]:
    """For each first factor of such a density its domain, or the sum with per-event fractions that holds some."""
    firsts = (factor for term in terms for factor in term.factors if factor.inner is None)
    found = {f: per_event_sum(f) or getattr(f, "domain", None) for f in firsts}
    return {f: own for f, own in found.items() if own and (isinstance(own, Domain) or domains_in(own.terms()))}


def _steps(term: Term, joints: Mapping[Factor, Any]) -> list[Factor]:
    """The factors to draw in turn."""
    covered = {x.name for factor in term.factors if factor in joints for x in joints[factor].observables}
    return [factor for factor in term.factors if factor in joints or factor.x.name not in covered]


class _Choice:
    """Draws from a sum with per-event fractions: first which of its shapes each event is of."""

    def __init__(self, shape: Any, values: Mapping[str, float], route: Route) -> None:
        self._shape, self._fractions = shape, Graph(shape._weights)
        self._sources = [Sampler(child, {}).at(values, route) for child in shape.children]

    def bootstrapped(self, factors: Mapping[bytes, Floats]) -> "_Choice":
        changed = copy.copy(self)
        changed._sources = [source.bootstrapped(factors) for source in self._sources]
        return changed

    def weighted(self, size: int, random: np.random.Generator, named: Named) -> tuple[Columns, Floats]:
        drawn = self.draw(size, random, named, weighted=True)
        return drawn, drawn.pop(IMPORTANCE)

    def draw(self, size: int, random: np.random.Generator, named: Named, weighted: bool = False) -> Columns:
        if not ((fractions := table(self._fractions, named, size, "numpy")) >= 0).all():
            raise ModelError(f"cannot draw events from {self._shape!r}: a fraction is not between 0 and 1")
        choices = (fractions.cumsum(axis=0)[:-1] <= random.random(size)).sum(axis=0)
        drawn = {name: np.ones(size) for name in [x.name for x in self._shape.observables] + [IMPORTANCE] * weighted}
        given = {x.name: np.broadcast_to(named[x.name], size) for x in self._shape.given}
        for index, source in enumerate(self._sources):
            rows = np.flatnonzero(choices == index)
            # Events of one observable come sorted, which must not tie them to the rows.
            rows = rows[random.random(len(rows)).argsort()] if len(self._shape.observables) == 1 else rows
            for name, column in source.draw(len(rows), random, at_rows(given, rows), weighted).items():
                drawn[name][rows] = column
        return drawn


class Sampler:
    """What sampling a shape inside `ranges` needs, whatever the parameters. `at` prepares it for some."""

    def __init__(self, shape: Distribution, ranges: Mapping[str, Intervals]) -> None:
        self.shape, self.ranges, self.terms = shape, ranges, shape.terms()
        self.whole = None
        self.joints = _joints(self.terms)
        if len(shape.observables) == 1 and not shape.given and not self.joints:
            x = shape.observables[0]
            self.whole = Curve(maximum(shape.density().value, 0), x, landmarks_of(self.terms, x))
            return
        self.steps = [_steps(term, self.joints) for term in self.terms]
        factors = dict.fromkeys(factor for steps in self.steps for factor in steps if factor not in self.joints)
        # A factor with per-event arguments is drawn row by row, where its normalisation does not matter.
        self.curves = {f: Curve((f.curve() if f.given else f.density()).value, f.x, f.landmarks()) for f in factors}
        self.arguments = {factor: Graph(factor.formulas) for factor in factors if factor.given}
        self.weights = Graph([term.weight for term in self.terms])

    @cached_property
    def kept_share(self) -> Graph:
        """Terms are drawn by their magnitudes; this is the share of those events that the negative ones leave."""
        values = [reduce(Density.times, (f.density() for f in t.factors)).value * t.weight for t in self.terms]
        values = [where(abs(value) > 0, value, 0) for value in values]  # in a slice where a term is empty, it is 0 / 0
        return Graph([total(values) / total(map(abs, values))])

    def at(self, values: Mapping[str, float], route: Route = "numpy") -> "Source":
        return Source(self, values, route)


class Source:
    """Events at fixed parameter values. They depend on nothing but the generator, and may come sorted."""

    def __init__(self, sampler: Sampler, values: Mapping[str, float], route: Route) -> None:
        self._sampler, self._values, self._route = sampler, values, route
        self._joints: dict[Factor, Any] = {
            factor: Rejection(own, values, route) if isinstance(own, Domain) else _Choice(own, values, route)
            for factor, own in sampler.joints.items()
        }
        if sampler.whole is not None:
            x = sampler.whole.x
            self.quantiles = Quantiles(sampler.whole, values, sampler.ranges.get(x.name, [(x.lower, x.upper)]), route)
            return
        self._tables = {
            factor: Quantiles(curve, values, [(factor.x.lower, factor.x.upper)], route)
            for factor, curve in sampler.curves.items()
            if not factor.given
        }
        weights = sampler.weights.values(values)[:, 0]
        masses = [np.prod([self._tables[f].mass for f in steps if f in self._tables]) for steps in sampler.steps]
        running = np.cumsum(abs(weights) * masses)
        if not running[-1] > 0:
            raise ModelError(f"{sampler.shape!r} is undefined or empty at these parameter values")
        self._thresholds = running[:-1] / running[-1]
        self._thinned = (weights < 0).any() or any(table.negative_mass for table in self._tables.values())

    def bootstrapped(self, factors: Mapping[bytes, Floats]) -> "Source":
        """With these factors on the weights of each simulated sample."""
        changed = copy.copy(self)
        changed._joints = {factor: own.bootstrapped(factors) for factor, own in self._joints.items()}
        return changed

    def toys(self, sizes: Indices, random: np.random.Generator, given: Mapping[str, Floats]) -> Columns:
        """`draw` for several experiments in a row.

        Each has its own bootstrap of any simulated sample, so its truth differs from that sample as nature does.
        """
        domains = domains_in(self._sampler.terms) if self._joints else []
        if not (lengths := {own.simulation.key: len(own.simulation.weights) for own in domains if own.simulation}):
            return self.draw(int(sizes.sum()), random, given)
        parts = []
        for size, end in zip(sizes.tolist(), sizes.cumsum().tolist(), strict=True):
            source = self.bootstrapped({key: random.standard_exponential(length) for key, length in lengths.items()})
            parts.append(source.draw(size, random, at_rows(given, slice(end - size, end))))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def draw(
        self, size: int, random: np.random.Generator, given: Mapping[str, Floats], weighted: bool = False
    ) -> Columns:
        """The shape's own observables, for each row of the `given` ones. `weighted` rows may have an IMPORTANCE."""
        sampler = self._sampler
        if sampler.whole is not None:
            shares = random.random(size)
            shares.sort()  # the table is then read in order, several times faster
            return {sampler.whole.x.name: self.quantiles(shares)}
        names = [observable.name for observable in sampler.shape.observables] + [IMPORTANCE] * weighted
        drawn = {name: np.empty(size) for name in names}
        pending = np.arange(size)
        for _ in range(_MAX_ROUNDS):
            if not len(pending):
                return drawn
            named = self._proposed(names, len(pending), random, {**self._values, **at_rows(given, pending)})
            kept = np.ones(len(pending), dtype=bool)
            if self._thinned:
                kept = random.random(len(pending)) < sampler.kept_share.values(named, self._route)[0]
            for name, intervals in sampler.ranges.items():
                kept &= within(named[name], intervals)
            for name, column in drawn.items():
                column[pending] = named[name]
            pending = pending[~kept]
        raise ModelError(f"cannot draw events from {sampler.shape!r}: almost none of it lies in the fitted ranges")

    def _proposed(self, names: list[str], size: int, random: np.random.Generator, named: Named) -> Named:
        drawn = {name: np.empty(size) for name in names}
        choices = self._thresholds.searchsorted(random.random(size), "right")
        for index, steps in enumerate(self._sampler.steps):
            rows = (choices == index).nonzero()[0]
            own = at_rows(named, rows) | {IMPORTANCE: 1.0}
            for factor in steps if len(rows) else ():
                if factor in self._joints and IMPORTANCE in drawn:
                    columns, weights = self._joints[factor].weighted(len(rows), random, own)
                    own |= columns | {IMPORTANCE: own[IMPORTANCE] * weights}
                elif factor in self._joints:
                    own |= self._joints[factor].draw(len(rows), random, own)
                else:
                    own[factor.x.name] = self._factor(factor, len(rows), random, own)
            for name, column in drawn.items() if len(rows) else ():
                column[rows] = own[name]
        return {**named, **drawn}

    def _factor(self, factor: Factor, size: int, random: np.random.Generator, named: Named) -> Floats:
        if factor in self._tables:
            return self._tables[factor](random.random(size))
        arguments = np.broadcast_to(self._arguments(factor, named), (len(factor.formulas), size))
        drawn, pending = np.empty(size), np.arange(size)
        for _ in range(0 if isinstance(factor.x, Category) else _DIRECT_ROUNDS):
            if (direct := factor.draw(random, len(pending), *arguments[:, pending])) is None:
                break
            drawn[pending] = direct
            pending = pending[~within(direct, [(factor.x.lower, factor.x.upper)])]
            if not len(pending):
                return drawn
        curve = self._sampler.curves[factor]
        drawn[pending] = curve.draw_by_row(at_rows(named, pending), len(pending), random, self._route)
        return drawn

    def _arguments(self, factor: Factor, named: Named) -> Floats:
        # A user's expression holds the observable itself; such a shape has no direct way and ignores these.
        graph = self._sampler.arguments[factor]
        return graph.values({**dict.fromkeys(graph.names, np.nan), **named})
