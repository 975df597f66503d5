"""The mathematical functions that formulas can use, from Python and from text."""

from collections.abc import Callable

from hepprof.formula.nodes import Formula, Operand, call


def _unary(name: str, meaning: str) -> Callable[[Operand], Formula]:
    def function(x: Operand) -> Formula:
        return call(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}, as a formula.\n\nArgs:\n    x: A number, parameter, observable or formula."
    return function


exp = _unary("exp", "The exponential")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0")
log = _unary("log", "The natural logarithm")
log1p = _unary("log1p", "log(1 + x), accurate near 0")
log10 = _unary("log10", "The logarithm to base 10")
sqrt = _unary("sqrt", "The square root")
sin = _unary("sin", "The sine")
cos = _unary("cos", "The cosine")
tan = _unary("tan", "The tangent")
asin = _unary("asin", "The inverse sine")
acos = _unary("acos", "The inverse cosine")
atan = _unary("atan", "The inverse tangent")
sinh = _unary("sinh", "The hyperbolic sine")
cosh = _unary("cosh", "The hyperbolic cosine")
tanh = _unary("tanh", "The hyperbolic tangent")
asinh = _unary("asinh", "The inverse hyperbolic sine")
erf = _unary("erf", "The error function")
erfc = _unary("erfc", "The complementary error function")


def atan2(y: Operand, x: Operand) -> Formula:
    """The angle of a point in the plane, between -π and π, as a formula.

    Args:
        y: The point's height: a number or a formula.
        x: Its horizontal position.
    """
    return call("atan2", y, x)


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Formula:
    """One of two formulas, chosen by a comparison. The other may be undefined there.

    Args:
        condition: A comparison, such as `x > 0`.
        if_true: The number or formula that holds where the condition does.
        if_false: The one that holds elsewhere.
    """
    return call("where", condition, if_true, if_false)


def minimum(a: Operand, b: Operand) -> Formula:
    """The smaller of two numbers or formulas, `a` and `b`."""
    return call("min", a, b)


def maximum(a: Operand, b: Operand) -> Formula:
    """The larger of two numbers or formulas, `a` and `b`."""
    return call("max", a, b)
