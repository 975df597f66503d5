"""Special functions as branch-free arithmetic, because calls into libm cannot be vectorised."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from hepprof.formula.functions import exp, sqrt, where
from hepprof.formula.nodes import Formula, as_formula, call
from hepprof.formula.structure import small_whole_number

# ln 2 in two parts; a whole number of up to 11 bits times the first is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
_ROOT_PI = math.sqrt(math.pi)
_TERMS = 40
_SCALE = math.sqrt(_TERMS / math.sqrt(2))


def _polynomial(x: Formula, coefficients: Sequence[float]) -> Formula:
    """Lowest power first. The even and odd powers are two chains, which the processor runs side by side."""
    square, even, odd = x * x, as_formula(0), as_formula(0)
    for coefficient in reversed(coefficients[::2]):
        even = even * square + coefficient
    for coefficient in reversed(coefficients[1::2]):
        odd = odd * square + coefficient
    return odd * x + even


def _exp(x: Formula) -> Formula:
    x = where(x < -746, -746, where(x > 710, 710, x))
    twos = call("floor", x * math.log2(math.e) + 0.5)
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    series = 1 + (rest + rest * rest * _polynomial(rest, [1 / math.factorial(k) for k in range(2, 14)]))
    half = call("floor", 0.5 * twos)  # two factors, so that overflow and subnormal results come out right
    return series * call("power_of_two", half) * call("power_of_two", twos - half)


def _log(x: Formula) -> Formula:
    subnormal = x < 2.0**-1022
    normal = where(subnormal, x * 2.0**54, x)
    mantissa = call("mantissa", normal)
    high = mantissa > math.sqrt(2)
    twos = call("biased_exponent", normal) - where(subnormal, 1077, 1023) + high
    excess = where(high, 0.5 * mantissa, mantissa) - 1
    ratio = excess / (2 + excess)
    square = ratio * ratio
    series = square * _polynomial(square, [2 / (2 * k + 1) for k in range(1, 11)])
    result = twos * _LN2_HIGH + (excess - (ratio * (excess - series) - twos * _LN2_LOW))
    return where(x > 0, where(x < math.inf, result, x), where(call("equal", x, 0), -math.inf, math.nan))


def _log1p(x: Formula) -> Formula:
    total = 1 + x
    return _log(total) + where((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)


def _asinh(x: Formula) -> Formula:
    size = abs(x)
    huge = size > 1e150
    result = _log1p(where(huge, size, size + x * x / (1 + sqrt(1 + x * x)))) + huge * math.log(2)
    return call("sign", x) * result


def _pow(base: Formula, power: Formula) -> Formula:
    if (whole := small_whole_number(power)) is not None:
        product = math.prod([base] * abs(whole), start=as_formula(1))
        return product if whole >= 0 else 1 / product
    parity = power - 2 * call("floor", 0.5 * power)
    sign = where(call("equal", parity, 0), 1, where(call("equal", parity, 1), -1, math.nan))
    sign = where(base < 0, sign, where(call("equal", parity, 1), call("sign", base), 1))
    return where(call("equal", power, 0) | call("equal", base, 1), 1, sign * _exp(power * _log(abs(base))))


@cache
def _faddeeva_coefficients() -> list[float]:
    """Weideman's expansion of w(z) in powers of (L + iz) / (L - iz), lowest first."""
    angles = np.pi * np.arange(1 - 2 * _TERMS, 2 * _TERMS) / (2 * _TERMS)
    points = _SCALE * np.tan(angles / 2)
    samples = np.exp(-(points**2)) * (_SCALE**2 + points**2)
    return [math.fsum(samples * np.cos(k * angles)) / (4 * _TERMS) for k in range(1, _TERMS + 1)]


def _erfcx(x: Formula) -> Formula:
    inverse = 1 / (_SCALE + x)
    return inverse * (2 * inverse * _polynomial(2 * _SCALE * inverse - 1, _faddeeva_coefficients()) + 1 / _ROOT_PI)


def _erfc(x: Formula) -> Formula:
    tail = _exp(-(x * x)) * _erfcx(abs(x))
    return where(x < 0, 2 - tail, tail)


def _scaled_erfc(x: Formula, level: Formula, exp: Callable[[Formula], Formula]) -> Formula:
    tail = exp(-(x * x) - level) * _erfcx(abs(x))
    return where(x < 0, 2 * exp(-level) - tail, tail)


def _erf(x: Formula) -> Formula:
    series = [2 / _ROOT_PI * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
    return where(abs(x) < 0.5, x * _polynomial(x * x, series), call("sign", x) * (1 - _erfc(abs(x))))


def _faddeeva(x: Formula, y: Formula) -> tuple[Formula, Formula]:
    scale = 1 / ((_SCALE + y) * (_SCALE + y) + x * x)
    inverse = ((_SCALE + y) * scale, x * scale)
    real, imag = 2 * _SCALE * inverse[0] - 1, 2 * _SCALE * inverse[1]
    # Real coefficients allow a real recurrence, at half the cost of a complex Horner scheme.
    twice_real, norm = 2 * real, real * real + imag * imag
    upper, lower = as_formula(0), as_formula(0)
    for coefficient in reversed(_faddeeva_coefficients()):
        upper, lower = lower + twice_real * upper, coefficient - norm * upper
    series = _times((upper * real + lower, upper * imag), inverse)
    return _times((2 * series[0] + 1 / _ROOT_PI, 2 * series[1]), inverse)


def _times(a: tuple[Formula, Formula], b: tuple[Formula, Formula]) -> tuple[Formula, Formula]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


# These are not in libm, or not with NumPy's meaning.
ALWAYS: dict[str, Callable[..., Formula]] = {
    "erfcx": _erfcx,
    "faddeeva_real": lambda x, y: _faddeeva(x, y)[0],
    "faddeeva_imag": lambda x, y: _faddeeva(x, y)[1],
    "scaled_erfc": lambda x, level: _scaled_erfc(x, level, exp),
    "mod": lambda a, b: a - b * call("floor", a / b),
    "min": lambda a, b: where((a <= b) | call("not_equal", a, a), a, b),
    "max": lambda a, b: where((a >= b) | call("not_equal", a, a), a, b),
    "frozen": lambda a: a,
}
IN_LOOPS: dict[str, Callable[..., Formula]] = ALWAYS | {
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "asinh": _asinh,
    "pow": _pow,
    "scaled_erfc": lambda x, level: _scaled_erfc(x, level, _exp),
    "erf": _erf,
    "erfc": _erfc,
}
