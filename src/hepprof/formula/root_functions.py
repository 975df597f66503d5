"""The functions and constants of ROOT's `TFormula`, as formulas."""

import math
import re
from collections.abc import Callable
from functools import partial, reduce

from hepprof.formula.functions import atan2, erfc, exp, log, log1p, sqrt, where
from hepprof.formula.nodes import Formula, Operand, as_formula, call
from hepprof.formula.special_functions import BESSEL_NAMES, gamma, log_gamma

Function = Callable[..., Operand]

CONSTANTS = {
    "pi": math.pi,
    "e": math.e,
    "sqrt2": math.sqrt(2),
    "ln10": math.log(10),
    "loge": math.log10(math.e),
}
TRUTH_VALUES = {"true": 1, "True": 1, "kTRUE": 1, "false": 0, "False": 0, "kFALSE": 0}
# ROOT knows these too, but in a model they are more likely a forgotten argument.
PHYSICAL_CONSTANTS = {
    "c": 299792458.0,
    "g": 6.6743e-11,
    "h": 6.62607015e-34,
    "k": 1.380649e-23,
    "r": 8.31446261815324,
    "sigma": 5.670373e-8,
    "eg": 0.5772156649015329,
}
# The functions whose result is a whole number to C++: always, or if their arguments are.
ALWAYS_WHOLE = frozenset({"int", "bool", "nint", "floornint", "ceilnint"})
KEEP_WHOLE = frozenset({"abs", "min", "max"})

_NAMESPACE = re.compile(r"^(TMath::|ROOT::Math::|std::|np\.|numpy\.|math\.|hp\.)")
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def function_key(name: str) -> str:
    """The key in `FUNCTIONS` of a name such as `TMath::Exp`."""
    return _NAMESPACE.sub("", name).lower()


def truncated(x: Operand) -> Formula:
    """The whole number that is next towards 0."""
    return call("sign", x) * _floor(abs(as_formula(x)))


def _floor(x: Operand) -> Formula:
    return call("floor", x)


def _nearest_even(x: Formula) -> Formula:
    up = _floor(x + 0.5)
    return up - (call("equal", up, x + 0.5) & call("mod", up, 2))


def _gaus(x: Formula, mean: Operand = 0, sigma: Operand = 1, normalised: Operand = 0) -> Formula:
    return exp(-0.5 * ((x - mean) / sigma) ** 2) / where(normalised, _ROOT_TWO_PI * sigma, 1)


def _normal_cdf(x: Formula, sigma: Operand = 1, mean: Operand = 0) -> Formula:
    return 0.5 * erfc((mean - x) / (math.sqrt(2) * sigma))


def _cauchy(x: Formula, mean: Operand = 0, half_width: Operand = 1) -> Formula:
    return half_width / (math.pi * ((x - mean) ** 2 + half_width * half_width))


def _voigt(x: Formula, sigma: Formula, width: Formula, accuracy: Operand = 4) -> Formula:
    unit = math.sqrt(2) * sigma
    return call("faddeeva_real", x / unit, 0.5 * width / unit) / (_ROOT_TWO_PI * sigma)


def _poisson(count: Formula, mean: Formula) -> Formula:
    return where(count < 0, 0, exp(where(count > 0, count * log(mean), 0) - mean - log_gamma(count + 1)))


def _gamma_density(x: Formula, shape: Formula, start: Operand = 0, scale: Operand = 1) -> Formula:
    z = (x - start) / scale
    return where(z > 0, exp((shape - 1) * log(z) - z - log_gamma(shape)) / scale, 0)


def _log_normal(x: Formula, sigma: Formula, start: Operand = 0, median: Operand = 1) -> Formula:
    return where(x > start, _gaus(log((x - start) / median), 0, sigma, 1) / (x - start), 0)


def _binomial(n: Formula, k: Formula) -> Formula:
    return _floor(0.5 + exp(log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)))


def _unary(operation: str) -> Function:
    return lambda x: call(operation, x)


def _extreme(operation: str, first: Formula, second: Formula, *others: Formula) -> Formula:
    return reduce(partial(call, operation), (first, second, *others))


def _constant(value: float) -> Function:
    return lambda: value


FUNCTIONS: dict[str, Function] = {
    **{name: _unary(name) for name in ("abs", "sqrt", "exp", "expm1", "log", "log1p", "log10", "floor", "erf", "erfc")},
    **{name: _unary(name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh")},
    **{f"arc{name}": _unary(f"a{name}") for name in ("sin", "cos", "tan", "sinh")},
    "fabs": _unary("abs"),
    "ln": log,
    "log2": lambda x: log(x) / math.log(2),
    "exp2": lambda x: 2**x,
    "sq": lambda x: x * x,
    "cbrt": lambda x: call("sign", x) * abs(x) ** (1 / 3),
    "hypot": lambda x, y: sqrt(x * x + y * y),
    "acosh": lambda x: log(x + sqrt(x * x - 1)),
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    **dict.fromkeys(("pow", "power"), lambda x, y: x**y),
    **dict.fromkeys(("atan2", "arctan2"), atan2),
    **dict.fromkeys(("min", "fmin", "minimum"), partial(_extreme, "min")),
    **dict.fromkeys(("max", "fmax", "maximum"), partial(_extreme, "max")),
    **dict.fromkeys(("sign", "copysign"), lambda size, sign: abs(size) * call("sign", sign)),
    "range": lambda low, high, x: where(x < low, low, where(x > high, high, x)),
    "where": where,
    "fmod": lambda x, y: x - y * truncated(x / y),
    **dict.fromkeys(("int", "trunc"), truncated),
    **dict.fromkeys(("double", "float"), lambda x: x),
    "bool": lambda x: call("not_equal", x, 0),
    "ceil": lambda x: -_floor(-x),
    "round": lambda x: call("sign", x) * _floor(abs(x) + 0.5),
    **dict.fromkeys(("nint", "rint"), _nearest_even),
    "floornint": _floor,
    "ceilnint": lambda x: -_floor(-x),
    **dict.fromkeys(("lngamma", "lgamma"), log_gamma),
    **dict.fromkeys(("gamma", "tgamma"), gamma),
    **BESSEL_NAMES,
    "beta": lambda p, q: exp(log_gamma(p) + log_gamma(q) - log_gamma(p + q)),
    "factorial": lambda n: _floor(0.5 + gamma(truncated(n) + 1)),
    "binomial": lambda n, k: _binomial(truncated(n), truncated(k)),
    "gaus": _gaus,
    **dict.fromkeys(("gaussian_pdf", "normal_pdf"), lambda x, sigma=1, mean=0: _gaus(x, mean, sigma, 1)),
    **dict.fromkeys(("freq", "gaussian_cdf", "normal_cdf"), _normal_cdf),
    **dict.fromkeys(("gaussian_cdf_c", "normal_cdf_c"), lambda x, sigma=1, mean=0: _normal_cdf(-x, sigma, -mean)),
    "cauchydist": _cauchy,
    "breitwigner": lambda x, mean=0, width=1: _cauchy(x, mean, 0.5 * width),
    "breitwigner_pdf": lambda x, width, mean=0: _cauchy(x, mean, 0.5 * width),
    "voigt": _voigt,
    "poisson": _poisson,
    "gammadist": _gamma_density,
    "lognormal": _log_normal,
    **{name: _constant(value) for name, value in CONSTANTS.items()},
    "twopi": _constant(2 * math.pi),
    "piover2": _constant(math.pi / 2),
    "piover4": _constant(math.pi / 4),
    "invpi": _constant(1 / math.pi),
    "degtorad": _constant(math.pi / 180),
    "radtodeg": _constant(180 / math.pi),
    "infinity": _constant(math.inf),
}
