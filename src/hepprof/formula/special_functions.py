"""The gamma function and Bessel functions in formulas."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from hepprof.formula.external import External, Partial, Route
from hepprof.formula.functions import exp, log, sin, where
from hepprof.formula.nodes import Formula, Operand, as_formula, call

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
# Central differences of the eighth order, by the order of a Bessel function, in which it is an entire function.
_STEP = 1 / 64
_DIFFERENCES = (
    np.array([3, -32, 168, -672, 0, 672, -168, 32, -3]) / (840 * _STEP),
    np.array([-9, 128, -1008, 8064, -14350, 8064, -1008, 128, -9]) / (5040 * _STEP**2),
)


def log_gamma(x: Operand) -> Formula:
    """The logarithm of the gamma function's magnitude, as a formula.

    Args:
        x: A number, parameter, observable or formula.
    """
    # Stirling's series at x + 10, and the reflection formula below 0.
    x = as_formula(x)
    positive = where(x > 0, x, 1 - x)
    z = positive + 10
    series = sum(coefficient * z ** (-2 * k - 1) for k, coefficient in enumerate(_STIRLING))
    steps = log(math.prod((positive + k) / z for k in range(10)))
    result = (positive - 0.5) * log(z) - z + 0.5 * math.log(2 * math.pi) + series - steps
    return where(x > 0, result, math.log(math.pi) - log(abs(sin(math.pi * x))) - result)


def gamma(x: Operand) -> Formula:
    """The gamma function, as a formula.

    Args:
        x: A number, parameter, observable or formula.
    """
    x = as_formula(x)
    return where(x > 0, 1, call("sign", sin(math.pi * x))) * exp(log_gamma(x))


class Bessel:
    """SciPy's Bessel function of the kind "i", "j", "k" or "y". Its operands are the order and the argument."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def arguments(self) -> tuple[Any, ...]:
        return (self._kind,)

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        from scipy import special

        function = {"i": special.ivp, "j": special.jvp, "k": special.kvp, "y": special.yvp}[self._kind]
        order, x = operands

        def partial(by_order: int, by_argument: int) -> Any:
            if not by_order:
                return function(order, x, by_argument)
            steps = enumerate(_DIFFERENCES[by_order - 1], -4)
            return sum(weight * function(order + k * _STEP, x, by_argument) for k, weight in steps if weight)

        return [partial(by.count(0), by.count(1)) for by in wanted]


_one_of_kind = cache(Bessel)  # so that equal calls are made once


def _bessel(kind: str, meaning: str) -> Callable[[Operand, Operand], Formula]:
    def function(order: Operand, x: Operand) -> Formula:
        return External(_one_of_kind(kind), [as_formula(order), as_formula(x)])

    function.__name__ = function.__qualname__ = f"bessel_{kind}"
    function.__doc__ = (
        f"The {meaning}, as a formula.\n\nArgs:\n    order: Any real number, or a formula.\n"
        "    x: A number, parameter, observable or formula."
    )
    return function


bessel_i = _bessel("i", "modified Bessel function of the first kind")
bessel_j = _bessel("j", "Bessel function of the first kind")
bessel_k = _bessel("k", "modified Bessel function of the second kind")
bessel_y = _bessel("y", "Bessel function of the second kind")


def _of_order(function: Callable[[Operand, Operand], Formula], order: int) -> Callable[[Operand], Formula]:
    return lambda x: function(order, x)


_KINDS = {"i": bessel_i, "j": bessel_j, "k": bessel_k, "y": bessel_y}
# Their names in text: ours, ROOT's and those of C++.
BESSEL_NAMES: dict[str, Callable[..., Formula]] = {
    **{f"{stem}{kind}": function for kind, function in _KINDS.items() for stem in ("bessel_", "bessel")},
    **{f"bessel{kind}{order}": _of_order(function, order) for kind, function in _KINDS.items() for order in (0, 1)},
    **{f"cyl_bessel_{kind}": _KINDS[kind] for kind in "ijk"},
    "cyl_neumann": bessel_y,
}
