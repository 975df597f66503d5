"""Shapes that users write themselves."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula import nodes
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import Differenced, External
from hepprof.formula.functions import where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.structure import argument
from hepprof.model.checks import refuse_repeats, tuple_of
from hepprof.model.observables import Category, Observable, observables_in
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of, total
from hepprof.model.shapes.distribution import Factor, Term, landmarks_in, marked
from hepprof.model.shapes.separation import separated

MAX_OBSERVABLES = 6
MAX_NESTED_INTEGRALS = 3
MAX_COMBINATIONS = 1000
_MAX_LANDMARKS = 16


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
            self._factors.append(_Integrated(x, self._factors[-1]))

    def density(self) -> Density:
        return self._factors[0].curve().scaled(self._factors[-1].normalisation)

    def terms(self) -> list[Term]:
        return [Term(ONE, tuple(reversed(self._factors)))]

    def never_negative(self) -> nodes.Formula:
        return self._factors[0].never_negative()


class Formula(Joint):
    """Any expression of one or several observables and of parameters, normalised by checked quadrature.

    With several observables, a sum of terms (formula of parameters) * (formula of observables) is integrated
    only once, and not at each step of a fit.

    Args:
        observable: The observable that it is a density of, or a list of up to six and any categories.
        expression: The density up to a factor. Observables in it that are not listed are given for each event.

    Examples:
        >>> x = hp.Observable("x", 0, 1)
        >>> round(float(hp.shapes.Formula(x, 1 + hp.Parameter("a", 2) * x).pdf(1)), 6)
        1.5
    """

    def __init__(self, observable: Observable | Sequence[Observable], expression: nodes.Operand) -> None:
        self._declare(observable)
        if not self.observables or len(self._continuous) > MAX_OBSERVABLES:
            raise ModelError(f"a Formula takes 1 to {MAX_OBSERVABLES} observables, not {len(self._continuous)}")
        if isinstance(expression, str):
            raise ModelError(f"{self!r} takes a formula, not text; hp.parse(text, [x, a, ...]) makes one")
        # Categories are summed first: they are quick to draw for each event, and one integral serves all values.
        first, *others = list[Observable]([*self._categories, *self._continuous])
        self._chain(_Expression(first, expression, separates=bool(others)), others)
        if len(self._continuous) > MAX_NESTED_INTEGRALS:
            self._refuse_deep_nesting()

    def _refuse_deep_nesting(self) -> None:
        nested = 0
        for factor in self._factors:
            nested += any(isinstance(node, External) for node in nodes.walk([factor.curve().value]))
            if nested >= MAX_NESTED_INTEGRALS:
                raise ModelError(
                    f"{self!r} would need more than {MAX_NESTED_INTEGRALS} nested integrals; write it as a sum of "
                    "products of formulas that each hold either parameters or one observable, or as a product of shapes"
                )

    def arguments(self) -> tuple[Any, ...]:
        return self.observables, self.formulas[0]


class _Separable(Univariate):
    """A factor of a `Joint` shape, whose integral is taken term by term where that frees it of parameters."""

    _separates = True

    def integral(self, integrand: nodes.Formula, lower: nodes.Formula, upper: nodes.Formula) -> nodes.Formula:
        directly = super().integral
        may_separate = self._separates and self.x.is_finite and not isinstance(self.x, Category)
        if not may_separate or (parts := separated(integrand, self.x)) is None:
            return directly(integrand, lower, upper)
        areas = [directly(part, lower, upper) for _, part in parts]
        if fixed := [index for index, area in enumerate(areas) if not nodes.symbols([area])]:
            numbers = Graph([areas[index] for index in fixed]).values({})[:, 0]
            if not np.isfinite(numbers).all():  # singularities of the terms may cancel in their sum
                return directly(integrand, lower, upper)
            for index, number in zip(fixed, numbers.tolist(), strict=True):
                areas[index] = argument(number)
        return total(coefficient * area for (coefficient, _), area in zip(parts, areas, strict=True))

    def never_negative(self) -> nodes.Formula:
        return ZERO

    def __repr__(self) -> str:
        return f"Formula({self.x.name})"


class _Expression(_Separable):
    """An expression along one observable."""

    def __init__(self, observable: Observable, expression: nodes.Operand, *, separates: bool) -> None:
        super().__init__(observable)
        self._expression, self._separates = self._argument("the expression", expression, may_hold_x=True), separates

    def curve(self) -> Density:
        if isinstance(self._expression, nodes.Call) and self._expression.operation == "exp":
            return Density(exponent=self._expression.operands[0])
        return Density(self._expression)

    def landmarks(self) -> Landmarks:
        return landmarks_in(self._expression, self.x)


class _Integrated(_Separable):
    """What is left along one observable after that of `inner` has been integrated out."""

    inner: Factor

    def __init__(self, observable: Observable, inner: Factor) -> None:
        super().__init__(observable)
        self.inner, self.formulas = inner, inner.formulas
        self._hidden: set[str] = {inner.x.name, *(inner._hidden if isinstance(inner, _Integrated) else ())}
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
        breaks, peaks = landmarks_in(total(map(marked, self.formulas)), self.x)
        return Landmarks(
            breaks,
            tuple(
                p for p in peaks if self._hidden.isdisjoint(x.name for x in observables_in([nodes.as_formula(p[0])]))
            ),
        )


class Function(Univariate):
    """A Python function `function(x, **arguments)` of an array, normalised by checked quadrature.

    It is not compiled, and its derivatives are finite differences. Worker processes must be able to pickle it.

    Args:
        observable: The observable that it is a density of.
        function: Gives the density, up to a factor, for each entry of an array.
        **arguments: Numbers, parameters or formulas, whose values it gets under the same names.
    """

    def __init__(self, observable: Observable, function: Callable[..., object], /, **arguments: nodes.Operand) -> None:
        super().__init__(observable)
        if not callable(function):
            raise ModelError(f"{self!r} needs a function, not {type(function).__name__}")
        self._function = Differenced(function, list(arguments))
        self._operands = [self._argument(name, value) for name, value in arguments.items()]

    def arguments(self) -> tuple[Any, ...]:
        raise ModelError(f"{self!r} calls a Python function, which a file cannot hold; write it as hp.shapes.Formula")

    def curve(self) -> Density:
        return Density(External(self._function, [self.x, *self._operands]))

    def landmarks(self) -> Landmarks:
        # Any argument may be the place of a narrow peak.
        return Landmarks(peaks=tuple((operand, 0) for operand in self._operands[:_MAX_LANDMARKS]))

    def never_negative(self) -> nodes.Formula:
        return ZERO
