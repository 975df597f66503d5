"""Shapes that users write themselves."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula import nodes
from hepprof.formula.external import Differenced, External
from hepprof.formula.integrate.integral import Landmarks
from hepprof.model.checks import refuse_repeats, tuple_of
from hepprof.model.observables import Observable, observables_in
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.density import ONE, ZERO, Density
from hepprof.model.shapes.distribution import Term, landmarks_in

MAX_OBSERVABLES = 3
_MAX_LANDMARKS = 16


class Formula(Shape):
    """Any expression of one or several observables and of parameters, normalised by checked quadrature.

    Args:
        observable: The observable that it is a density of, or a list of up to three.
        expression: The density up to a factor. Observables in it that are not listed are given for each event.

    Example:
        >>> x = hp.Observable("x", 0, 1)
        >>> round(float(hp.shapes.Formula(x, 1 + hp.Parameter("a", 2) * x).pdf(1)), 6)
        1.5
    """

    def __init__(self, observable: Observable | Sequence[Observable], expression: nodes.Operand) -> None:
        listed: Any = observable if isinstance(observable, list | tuple) else [observable]
        self.observables = tuple_of(listed, Observable, "the observables of a Formula")
        refuse_repeats((x.name for x in self.observables), "observable", "a Formula")
        if not 0 < len(self.observables) <= MAX_OBSERVABLES:
            raise ModelError(f"a Formula takes 1 to {MAX_OBSERVABLES} observables, not {len(self.observables)}")
        if isinstance(expression, str):
            raise ModelError(f"{self!r} takes a formula, not text; hp.parse(text, [x, a, ...]) makes one")
        # Each factor is one observable's density given the later ones, with the earlier ones integrated out.
        self._factors = [_Expression(self.observables[0], expression)]
        for x in self.observables[1:]:
            self._factors.append(_Expression(x, expression, self._factors[-1]))
        self.formulas = self._factors[0].formulas

    def arguments(self) -> tuple[Any, ...]:
        return self.observables, self.formulas[0]

    def density(self) -> Density:
        return self._factors[0].curve().scaled(self._factors[-1].normalisation)

    def terms(self) -> list[Term]:
        return [Term(ONE, tuple(reversed(self._factors)))]

    def never_negative(self) -> nodes.Formula:
        return ZERO


class _Expression(Univariate):
    """An expression along one observable, after those of `inner` have been integrated out."""

    def __init__(self, observable: Observable, expression: nodes.Operand, inner: "_Expression | None" = None) -> None:
        super().__init__(observable)
        self._expression, self._inner = self._argument("the expression", expression, may_hold_x=True), inner
        self._integrated: tuple[str, ...] = () if inner is None else (inner.x.name, *inner._integrated)

    @cached_property
    def symbols(self) -> tuple[nodes.Symbol, ...]:
        return tuple(symbol for symbol in nodes.symbols(self.formulas) if symbol.name not in self._integrated)

    def curve(self) -> Density:
        if self._inner is not None:
            return Density(self._inner.area(*self._inner.x.ends))
        if isinstance(self._expression, nodes.Call) and self._expression.operation == "exp":
            return Density(exponent=self._expression.operands[0])
        return Density(self._expression)

    def landmarks(self) -> Landmarks:
        breaks, peaks = landmarks_in(self._expression, self.x)
        hidden = set(self._integrated)
        return Landmarks(
            breaks,
            tuple(p for p in peaks if hidden.isdisjoint(x.name for x in observables_in([nodes.as_formula(p[0])]))),
        )

    def __repr__(self) -> str:
        return f"Formula({self.x.name})"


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
