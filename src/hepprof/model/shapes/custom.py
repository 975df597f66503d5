"""Shapes that users write themselves."""

from collections.abc import Callable
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula import nodes
from hepprof.formula.external import Differenced, External
from hepprof.formula.integrate.integral import Landmarks
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ZERO, Density
from hepprof.model.shapes.joint.formula import Formula as Formula

_MAX_LANDMARKS = 16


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
