"""What each operation means: its source and its partial derivatives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hepprof.formula.functions import cos, cosh, exp, log, sin, sinh, sqrt
from hepprof.formula.nodes import Formula, Operand, call


@dataclass(frozen=True)
class Operation:
    """`source` has `{0}`, `{1}` for the operands. `partials(result, *operands)` has one entry per operand.

    Without `partials` the operation is piecewise constant. Truth values are the numbers 0 and 1.
    """

    arity: int
    source: str
    partials: Callable[..., Sequence[Operand]] | None = None


_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _faddeeva_slopes(x: Formula, y: Formula) -> tuple[Formula, ...]:
    """Of the real part by x and y, then of the imaginary part: w' = 2i/sqrt(pi) - 2zw."""
    real, imag = call("faddeeva_real", x, y), call("faddeeva_imag", x, y)
    slope_real, slope_imag = 2 * (y * imag - x * real), _ERF_SLOPE - 2 * (x * imag + y * real)
    return slope_real, -slope_imag, slope_imag, slope_real


OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, "{0} + {1}", lambda f, a, b: (1, 1)),
    "sub": Operation(2, "{0} - {1}", lambda f, a, b: (1, -1)),
    "mul": Operation(2, "{0} * {1}", lambda f, a, b: (b, a)),
    "div": Operation(2, "{0} / {1}", lambda f, a, b: (1 / b, -f * (1 / b))),
    "pow": Operation(2, "{0} ** {1}", lambda f, a, b: (b * a ** (b - 1), f * log(a))),
    "mod": Operation(2, "{0} % {1}", lambda f, a, b: (1, -call("floor", a / b))),
    "neg": Operation(1, "-{0}", lambda f, a: (-1,)),
    "abs": Operation(1, "abs({0})", lambda f, a: (call("sign", a),)),
    "min": Operation(2, "minimum({0}, {1})", lambda f, a, b: (a <= b, a > b)),
    "max": Operation(2, "maximum({0}, {1})", lambda f, a, b: (a >= b, a < b)),
    "exp": Operation(1, "exp({0})", lambda f, a: (f,)),
    "expm1": Operation(1, "expm1({0})", lambda f, a: (exp(a),)),
    "log": Operation(1, "log({0})", lambda f, a: (1 / a,)),
    "log1p": Operation(1, "log1p({0})", lambda f, a: (1 / (1 + a),)),
    "log10": Operation(1, "log10({0})", lambda f, a: (math.log10(math.e) / a,)),
    "sqrt": Operation(1, "sqrt({0})", lambda f, a: (0.5 / f,)),
    "sin": Operation(1, "sin({0})", lambda f, a: (cos(a),)),
    "cos": Operation(1, "cos({0})", lambda f, a: (-sin(a),)),
    "tan": Operation(1, "tan({0})", lambda f, a: (1 + f * f,)),
    "asin": Operation(1, "arcsin({0})", lambda f, a: (1 / sqrt(1 - a * a),)),
    "acos": Operation(1, "arccos({0})", lambda f, a: (-1 / sqrt(1 - a * a),)),
    "atan": Operation(1, "arctan({0})", lambda f, a: (1 / (1 + a * a),)),
    "atan2": Operation(2, "arctan2({0}, {1})", lambda f, y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
    "sinh": Operation(1, "sinh({0})", lambda f, a: (cosh(a),)),
    "cosh": Operation(1, "cosh({0})", lambda f, a: (sinh(a),)),
    "tanh": Operation(1, "tanh({0})", lambda f, a: (1 - f * f,)),
    "asinh": Operation(1, "arcsinh({0})", lambda f, a: (1 / sqrt(1 + a * a),)),
    "erf": Operation(1, "erf({0})", lambda f, a: (_ERF_SLOPE * exp(-a * a),)),
    "erfc": Operation(1, "erfc({0})", lambda f, a: (-_ERF_SLOPE * exp(-a * a),)),
    "erfcx": Operation(1, "erfcx({0})", lambda f, a: (2 * a * f - _ERF_SLOPE,)),  # exp(a²) erfc(a), for a >= 0
    # erfc(a) exp(-b), with no derivative by b.
    "scaled_erfc": Operation(
        2,
        "where({0} < 0, erfc({0}) * exp(-{1}), erfcx(abs({0})) * exp(-{0} * {0} - {1}))",
        lambda f, a, b: (-_ERF_SLOPE * exp(-a * a - b), 0),
    ),
    # The Faddeeva function w(x + iy), for y >= 0.
    "faddeeva_real": Operation(2, "wofz({0} + 1j * {1}).real", lambda f, x, y: _faddeeva_slopes(x, y)[:2]),
    "faddeeva_imag": Operation(2, "wofz({0} + 1j * {1}).imag", lambda f, x, y: _faddeeva_slopes(x, y)[2:]),
    "argument": Operation(1, "{0}", lambda f, a: (1,)),  # see `structure.argument`
    "frozen": Operation(1, "{0}"),  # the operand's value, with no derivative
    "where": Operation(3, "where({0} != 0, {1}, {2})"),  # `derivatives` follows the branches itself
    "floor": Operation(1, "floor({0})"),
    "sign": Operation(1, "copysign(1.0, {0})"),
    "less": Operation(2, "truth({0} < {1})"),
    "less_equal": Operation(2, "truth({0} <= {1})"),
    "equal": Operation(2, "truth({0} == {1})"),
    "not_equal": Operation(2, "truth({0} != {1})"),
    "and": Operation(2, "truth(({0} != 0) & ({1} != 0))"),
    "or": Operation(2, "truth(({0} != 0) | ({1} != 0))"),
    "not": Operation(1, "truth({0} == 0)"),
}
