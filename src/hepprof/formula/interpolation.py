"""How HistFactory and Combine continue variations, given at ±1, to any value of their parameter; as formulas."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from hepprof.errors import InputError
from hepprof.formula.functions import exp, log, where
from hepprof.formula.nodes import Formula, Operand, as_formula, call, constant_value

# The coefficients of x to x⁶ in the polynomial that is 0 at 0, from its value and two derivatives at +1 and at -1.
_POWERS = np.arange(1.0, 7.0)
_AT_ONE = np.array([np.ones(6), _POWERS, _POWERS * (_POWERS - 1)])
_SEXTIC = np.linalg.inv(np.vstack([_AT_ONE, _AT_ONE * (-1.0) ** (_POWERS - np.arange(3)[:, None])])).tolist()


def polynomial(x: Formula, coefficients: Iterable[Operand]) -> Formula:
    """The sum of the coefficients times 1, x, x², ..."""
    result = as_formula(0)
    for coefficient in reversed(list(coefficients)):
        result = result * x + coefficient
    return result


def smooth_sign(x: Formula, width: float) -> Formula:
    """The sign of x, rounded off within ±width so that it has two derivatives."""
    t = x * (1 / width)
    return where(abs(t) < 1, t * (15 + t * t * (3 * t * t - 10)) / 8, call("sign", t))


@lru_cache(maxsize=4096)
def _rounded_magnitude(x: Formula, width: float) -> Formula:
    """One object for all the yields that a parameter acts on, so that it is differentiated once."""
    return x * smooth_sign(x, width)


def shift(x: Formula, up: Operand, down: Operand, width: float = 1.0) -> Formula:
    """x times `up` above `width`, -x times `down` below -`width`, and smooth between them."""
    return x * (0.5 * (up - down)) + _rounded_magnitude(x, width) * (0.5 * (up + down))


def parabola(x: Formula, up: Operand, down: Operand) -> Formula:
    """The parabola through `down`, 0 and `up`, continued by its tangents."""
    return x * (0.5 * (up - down)) + where(abs(x) < 1, x * x, 2 * abs(x) - 1) * (0.5 * (up + down))


def two_sided(x: Formula, up: Operand, down: Operand) -> Formula:
    return x * where(x > 0, up, -down)


def _log(value: Operand) -> Operand:
    number = constant_value(as_formula(value))
    return math.log(number) if number is not None and number > 0 else log(value)


def smooth_factor(x: Formula, up: Operand, down: Operand, width: float = 1.0) -> Formula:
    """up**x above `width`, down**-x below -`width`, and between them the polynomial of degree 6 that joins both."""
    high, low = width * _log(up), width * _log(down)
    above, below = (exp(side) if isinstance(side, Formula) else math.exp(side) for side in (high, low))
    targets = [above - 1, above * high, above * high * high, below - 1, -below * low, below * low * low]
    coefficients = [sum(weight * target for weight, target in zip(row, targets, strict=True)) for row in _SEXTIC]
    t = x * (1 / width)
    return where(abs(t) < 1, polynomial(t, [1, *coefficients]), exp(two_sided(t, high, low)))


def norm_factor(x: Formula, up: float, down: float, interpolation: str) -> Formula:
    """The factor of a `NormSys`."""
    if interpolation == "combine":
        return exp(shift(x, math.log(up), math.log(down), 0.5))
    code = {"linear": 0, "exponential": 1, "polynomial": 5}[interpolation]
    return interpolated(as_formula(1), [(x, up, down, code)])


def interpolated(
    nominal: Formula, variations: Iterable[tuple[Formula, Operand, Operand, int]], width: float = 1.0
) -> Formula:
    """The nominal value after each (parameter, up, down, code), with the codes of `PiecewiseInterpolation`."""
    result = nominal
    for x, up, down, code in variations:
        if code == 0:
            result = result + two_sided(x, up - nominal, down - nominal)
        elif code in (2, 3):
            result = result + parabola(x, up - nominal, down - nominal)
        elif code == 4:
            result = result + shift(x, up - nominal, down - nominal, width)
        elif code in (1, 5, 6):
            high, low = (side / nominal for side in (up, down))
            if not constant_value(nominal):
                high, low = (where(call("equal", nominal, 0), 1, side) for side in (high, low))
            if code == 1:
                result = result * exp(two_sided(x, _log(high), _log(low)))
            else:
                result = result * (smooth_factor(x, high, low, width) if code == 5 else 1 + shift(x, high - 1, low - 1))
        else:
            raise InputError(f"the interpolation code {code} is unknown")
    return result
