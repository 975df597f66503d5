"""A quantity that is a monotonic function of a simpler one. Its confidence set is the image of that one's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.formula.fractions import as_fraction
from hepprof.formula.nodes import Formula, Symbol, constant_value, symbols
from hepprof.model.parameters import Parameter

_ALL, _POSITIVE = (-math.inf, math.inf), (0.0, math.inf)
_ARITHMETIC = ("add", "sub", "mul", "neg")
_DOMAINS = {
    **dict.fromkeys((*_ARITHMETIC, "exp", "expm1", "atan", "sinh", "tanh", "asinh", "erf", "erfc"), _ALL),
    **dict.fromkeys(("sqrt", "log", "log10"), _POSITIVE),
    **dict.fromkeys(("asin", "acos"), (-1.0, 1.0)),
    "log1p": (-1.0, math.inf),
}
_INNER = Symbol("inner")


@dataclass(frozen=True)
class Monotonic:
    """Functions of one argument, each with its domain, the innermost first. Beyond its domain each is level."""

    steps: Sequence[tuple[Program, tuple[float, float]]] = ()

    def __call__(self, value: float) -> float:
        for step, domain in self.steps:
            (value,) = step([np.clip(value, *domain)])
        return float(value)

    def check(self, best_fit: float, name: str) -> None:
        for step, _ in self.steps:
            (best_fit,) = step([np.float64(best_fit)])
        if not math.isfinite(best_fit):
            raise ModelError(f"the quantity {name} is {best_fit} at the best fit")


def peeled(formula: Formula) -> tuple[Formula, Monotonic]:
    """A parameter or a ratio, and the function of it that the formula is; or else the formula itself.

    Such a function, as in log(a / b), can be too steep or too flat to tie a parameter to.
    """
    inner, steps, is_curved = formula, list[tuple[Program, tuple[float, float]]](), False
    while len(varying := [one for one in inner.operands if symbols([one])]) == 1 and (domain := _domain(inner)):
        step = inner.with_operands([_INNER if one is varying[0] else one for one in inner.operands])
        steps.insert(0, (Program([step], [_INNER.name]), domain))
        inner, is_curved = varying[0], is_curved or getattr(inner, "operation", "") not in (*_ARITHMETIC, "div")
    if is_curved and (not inner.fixed if isinstance(inner, Parameter) else as_fraction(inner)):
        return inner, Monotonic(steps)
    return formula, Monotonic()


def _domain(node: Formula) -> tuple[float, float] | None:
    """Where it is defined, if it is monotonic there in its one operand that is no number."""
    operation, last = getattr(node, "operation", ""), node.operands[-1]
    if operation == "div":
        return None if symbols([last]) else _ALL
    if operation == "pow":
        exponent = constant_value(last)
        return _ALL if symbols([last]) else _POSITIVE if exponent and not exponent.is_integer() else None
    return _DOMAINS.get(operation)
