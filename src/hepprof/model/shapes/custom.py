"""Shapes that users write themselves."""

from collections.abc import Callable

from hepprof.errors import ModelError
from hepprof.formula import nodes
from hepprof.formula.external import Differenced, External
from hepprof.formula.integral import Landmarks
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate, depends_on
from hepprof.model.shapes.density import ZERO, Density

_MAX_LANDMARKS = 16


class Formula(Univariate):
    """Any expression of the observable and of parameters, normalised by checked quadrature.

    Other observables in it are given for each event.
    """

    def __init__(self, observable: Observable, expression: nodes.Operand) -> None:
        super().__init__(observable)
        if isinstance(expression, str):
            raise ModelError(f"{self!r} takes a formula, not text; hp.parse(text, [x, a, ...]) makes one")
        self._expression = self._argument("the expression", expression, may_hold_x=True)

    def curve(self) -> Density:
        if isinstance(self._expression, nodes.Call) and self._expression.operation == "exp":
            return Density(exponent=self._expression.operands[0])
        return Density(self._expression)

    def landmarks(self) -> Landmarks:
        return landmarks_in(self._expression, self.x)

    def never_negative(self) -> nodes.Formula:
        return ZERO


def landmarks_in(formula: nodes.Formula, x: Observable) -> Landmarks:
    """Whatever `x` is compared with or offset by: the likely places of narrow peaks, steps and kinks."""
    places: dict[int, nodes.Formula] = {}
    for node in nodes.walk([formula]):
        if isinstance(node, nodes.Call) and node.operation in ("sub", "less", "less_equal", "min", "max"):
            for one, other in (node.operands, node.operands[::-1]):
                if isinstance(one, Observable) and one.name == x.name and not depends_on(other, x):
                    places[id(other)] = other
    return Landmarks(peaks=tuple((place, 0) for place in places.values())[:_MAX_LANDMARKS])


class Function(Univariate):
    """A Python function `function(x, **arguments)` of an array, normalised by checked quadrature.

    It is not compiled, and its derivatives are finite differences. Worker processes must be able to pickle it.
    """

    def __init__(self, observable: Observable, function: Callable[..., object], /, **arguments: nodes.Operand) -> None:
        super().__init__(observable)
        if not callable(function):
            raise ModelError(f"{self!r} needs a function, not {type(function).__name__}")
        self._function = Differenced(function, list(arguments))
        self._operands = [self._argument(name, value) for name, value in arguments.items()]

    def curve(self) -> Density:
        return Density(External(self._function, [self.x, *self._operands]))

    def landmarks(self) -> Landmarks:
        # Any argument may be the place of a narrow peak.
        return Landmarks(peaks=tuple((operand, 0) for operand in self._operands[:_MAX_LANDMARKS]))

    def never_negative(self) -> nodes.Formula:
        return ZERO
