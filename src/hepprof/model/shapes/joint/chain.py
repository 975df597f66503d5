"""Joint densities as chains of factors, each of which is the integral of the one before."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula import nodes
from hepprof.formula.derivatives import tangents
from hepprof.formula.functions import maximum, where
from hepprof.formula.integrate.integral import Landmarks, fixed_integrals
from hepprof.formula.structure import argument
from hepprof.model.checks import refuse_repeats, tuple_of
from hepprof.model.observables import Category, Observable, observables_in
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of, total
from hepprof.model.shapes.distribution import Factor, Term, depends_on, landmarks_in, marked
from hepprof.model.shapes.domains.domain import Domain, OnDomain
from hepprof.model.shapes.separation import separated

MAX_COMBINATIONS = 1000
Peaks = Callable[[Observable], Landmarks]


class Joint(Shape):
    """A shape of several observables, normalised over all of them together.

    Each factor is one observable's density given the later ones, with the earlier ones integrated out.
    """

    def _declare(self, observable: Observable | Sequence[Observable]) -> None:
        owner = f"a {type(self).__name__}"
        listed: Any = observable if isinstance(observable, list | tuple) else [observable]
        self.observables = tuple_of(listed, Observable, f"the observables of {owner}")
        refuse_repeats((x.name for x in self.observables), "observable", owner)
        self._categories = [x for x in self.observables if isinstance(x, Category)]
        self._continuous = [x for x in self.observables if not isinstance(x, Category)]
        if math.prod(len(x.values) for x in self._categories) > MAX_COMBINATIONS:
            raise ModelError(f"the categories of {self!r} have over {MAX_COMBINATIONS:,} combinations of values")

    def _chain(self, first: Factor, others: Sequence[Observable]) -> None:
        self._factors, self.formulas = [first], first.formulas
        for x in others:
            self._factors.append(Integrated(x, self._factors[-1]))

    def density(self) -> Density:
        first, last = self._factors[0], self._factors[-1]
        return first.density() if isinstance(first, OnDomain) else first.curve().scaled(last.normalisation)

    def terms(self) -> list[Term]:
        return [Term(ONE, tuple(reversed(self._factors)))]

    def never_negative(self) -> nodes.Formula:
        return self._factors[0].never_negative()


class _Separable(Univariate):
    """A factor of a `Joint` shape, whose integral is taken term by term where that frees it of parameters."""

    _separates = True

    def integral(self, integrand: nodes.Formula, lower: nodes.Formula, upper: nodes.Formula) -> nodes.Formula:
        directly = super().integral
        may_separate = self._separates and self.x.is_finite and not isinstance(self.x, Category)
        if not may_separate or (parts := separated(integrand, self.x)) is None:
            return directly(integrand, lower, upper)
        guides, areas = self._guides(), dict[nodes.Formula, nodes.Formula]()
        is_fixed = not nodes.symbols([lower, upper, *(nodes.as_formula(p) for peak in guides.peaks for p in peak)])
        if fixed := [
            part for _, part in parts if is_fixed and {s.name for s in nodes.symbols([part])} <= {self.x.name}
        ]:
            if not np.isfinite(numbers := fixed_integrals(fixed, self.x, lower, upper, guides)).all():
                return directly(integrand, lower, upper)  # singularities of the terms may cancel in their sum
            areas = dict(zip(fixed, map(argument, numbers.tolist()), strict=True))
        return total(own * (areas[part] if part in areas else directly(part, lower, upper)) for own, part in parts)

    def never_negative(self) -> nodes.Formula:
        return ZERO

    def __repr__(self) -> str:
        return f"Formula({self.x.name})"


class Expression(_Separable):
    """An expression along one observable. Events of the whole chain are drawn at once if it has a `domain`."""

    domain: Domain | None = None

    def __init__(self, observable: Observable, expression: nodes.Operand, *, separates: bool) -> None:
        super().__init__(observable)
        self._expression, self._separates = self._argument("the expression", expression, may_hold_x=True), separates

    def curve(self) -> Density:
        return self._curve

    @cached_property
    def _curve(self) -> Density:
        if isinstance(self._expression, nodes.Call) and self._expression.operation == "exp":
            exponent, name = self._expression.operands[0], self.x.name
            slope = ONE if self._separates else tangents([exponent], {name})[0].get(name, ZERO)
            if self._separates or not self.x.is_finite or depends_on(slope, self.x):
                return Density(exponent=exponent)
            highest = maximum(*(nodes.substitute(exponent, {name: end}) for end in self.x.ends))
            return Density(exponent=exponent - self._level(highest))
        return Density(self._expression)

    def landmarks(self) -> Landmarks:
        return self._landmarks

    @cached_property
    def _landmarks(self) -> Landmarks:
        return landmarks_in(self._expression, self.x)


class Integrated(_Separable):
    """What is left along one observable after that of `inner` has been integrated out."""

    inner: Factor

    def __init__(self, observable: Observable, inner: Factor) -> None:
        super().__init__(observable)
        self.inner, self.formulas = inner, inner.formulas
        self._hidden: set[str] = {inner.x.name, *(inner._hidden if isinstance(inner, Integrated) else ())}
        # What an inner factor requires of its arguments holds for the whole, at each value of this observable.
        self._is_defined = all_of(test for _, test in inner.requirements)

    @cached_property
    def symbols(self) -> tuple[nodes.Symbol, ...]:
        return tuple(symbol for symbol in nodes.symbols(self.formulas) if symbol.name not in self._hidden)

    def curve(self) -> Density:
        mass = self.inner.whole_mass
        return Density(mass if self._is_defined is ONE else where(self._is_defined, mass, math.nan))

    def __repr__(self) -> str:
        return f"{self.inner!r} along {self.x.name}"

    def landmarks(self) -> Landmarks:
        return self._landmarks

    @cached_property
    def _landmarks(self) -> Landmarks:
        breaks, peaks = landmarks_in(total(map(marked, self.formulas)), self.x)
        return Landmarks(
            breaks,
            tuple(
                p for p in peaks if self._hidden.isdisjoint(x.name for x in observables_in([nodes.as_formula(p[0])]))
            ),
        )


class Whole(Expression, OnDomain):
    """The first factor of a density that is normalised on a `Domain`: all of that density."""

    domain: Domain

    def __init__(self, domain: Domain, formulas: tuple[nodes.Formula, ...], peaks: Peaks | None) -> None:
        Univariate.__init__(self, domain.observables[0])
        self.domain, self.formulas, self._expression = domain, formulas, domain.expression
        self.peaks = peaks

    def curve(self) -> Density:
        whole = super().curve()
        if (region := self.domain.region) is ONE:
            return whole
        return Density(
            where(region, whole.factor, 0), ZERO if whole.exponent is ZERO else where(region, whole.exponent, 0)
        )

    @cached_property
    def whole_mass(self) -> nodes.Formula:
        return self.domain.whole.value

    def landmarks(self) -> Landmarks:
        return super().landmarks() if self.peaks is None else self.peaks(self.x)


class Covered(Integrated, OnDomain):
    """The place in a chain of a further observable of a `Whole`."""

    def __init__(self, observable: Observable, inner: "Whole | Covered") -> None:
        super().__init__(observable, inner)
        self.domain: Domain = inner.domain
        self.peaks: Peaks | None = inner.peaks

    def curve(self) -> Density:
        return Density()

    def density(self) -> Density:
        return Density()

    @cached_property
    def whole_mass(self) -> nodes.Formula:
        return ONE

    def landmarks(self) -> Landmarks:
        return super().landmarks() if self.peaks is None else self.peaks(self.x)


def on_domain(domain: Domain, formulas: tuple[nodes.Formula, ...], peaks: Peaks | None = None) -> list[Factor]:
    """The chain of such a density. Without `peaks`, its landmarks are read off its formulas."""
    factors: list[Any] = [Whole(domain, formulas, peaks)]
    for x in domain.observables[1:]:
        factors.append(Covered(x, factors[-1]))
    return factors
