"""Integrals as a factor times an exponential, for integrands that would underflow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.compile.staged import Routine
from hepprof.formula.external import External, Partial
from hepprof.formula.functions import exp, where
from hepprof.formula.integrate.compiled import Rule, integrate_rows, quadrature_routine
from hepprof.formula.integrate.integral import Landmarks, only_partials
from hepprof.formula.integrate.wrapped import Wrapper, as_operands
from hepprof.formula.nodes import Constant, Formula, Operand, Symbol, call

_LEVEL = Symbol("\0level")
_THE_LEVEL: Partial = (-1,)  # asked for like a derivative
_FLANK = np.array([1.5, 3.5, 8, 20, 60, 240, *10.0 ** np.arange(3, 9)])
_AROUND_A_PEAK = np.concatenate([-_FLANK[::-1], [0], _FLANK])
# Each rule is checked by one of the same order, so this is about the error of a panel.
_TOLERANCE = 2e-9
_LARGEST_EXPONENT = 600.0


def scaled_integral(
    factor: Formula, exponent: Formula, variable: Symbol, lower: Operand, upper: Operand, landmarks: Landmarks
) -> tuple[Formula, Formula]:
    """The integral of `factor` exp(`exponent`) in the same form, to about 1e-8. Where that is negative it counts as 0.

    It takes a third of the points that `integral` does, and is always compiled.
    """
    left = exponent - _LEVEL
    integrand = where((factor > 0) | ((factor >= 0) & (left < _LARGEST_EXPONENT)), factor * exp(left), 0)
    graph = Graph([integrand, where(factor > 0, left, -np.inf), variable])
    place = next(i for i, node in enumerate(graph.inputs) if isinstance(node, Symbol) and node.name == variable.name)
    others = [node for index, node in enumerate(graph.inputs) if index != place]
    level = next(index for index, node in enumerate(others) if node is _LEVEL)
    operands = as_operands([*others[:level], Constant(0), *others[level + 1 :]])
    guides = [lower, upper, *(centre for centre, _ in landmarks.peaks), *(width for _, width in landmarks.peaks)]
    operands += [call("frozen", guide) for guide in guides]
    function = ScaledIntegral(graph, place, level, np.unique(landmarks.breaks))
    return External(function, operands), call("frozen", External(function, operands, _THE_LEVEL))


def _value_and_exponent(formulas: Sequence[Formula]) -> Outputs:
    return Outputs(formulas[:2])


class ScaledIntegral(Wrapper):
    """Its operands are the integrand's inputs but for the variable, then the limits, centres and widths."""

    algorithm = integrate_rows
    is_quadrature = True

    def __init__(self, graph: Graph, variable: int, level: int, breaks: Floats) -> None:
        super().__init__(graph, tuple(index == variable for index in range(len(graph.inputs))))
        self._variable, self._level, self._breaks = variable, level, breaks

    def arguments(self) -> tuple[Any, ...]:
        return self.graph, self._variable, self._level, self._breaks

    def _make_routine(self, wanted: tuple[Partial, ...]) -> Routine:
        by_input = tuple(tuple(index + (index >= self._variable) for index in by) for by in wanted)
        size = 8 if len(self._breaks) < 40 else 5 if len(self._breaks) < 100 else 3  # narrow panels need fewer nodes
        return quadrature_routine(
            self._loop(_value_and_exponent),
            self._loop(only_partials, by_input),
            len(self.varying) - 1,
            self._breaks,
            Rule(size, size + 1, _TOLERANCE, _AROUND_A_PEAK),
            self._level,
            wanted.index(_THE_LEVEL) if _THE_LEVEL in wanted else -1,
        )
