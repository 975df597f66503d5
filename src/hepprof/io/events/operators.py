"""What the operators and functions of a cut do to arrays.

Each takes the `Scope` first. Where ROOT and Python part ways it follows `scope.as_root`, and says in `scope.contested`
that the other reading may give another result. Whole numbers stay whole for bits, remainders and comparisons.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from hepprof.errors import FormulaError, InputError, unknown_name
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Symbol, as_formula
from hepprof.formula.root_functions import FUNCTIONS, function_key
from hepprof.io.events.columns import Scope

Operator = Callable[..., Any]

# TTree::Draw's own functions give a number outside their domain too. Those of TMath do not.
_DOMAINS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("log", "log10"), lambda x: x <= 0),
    **dict.fromkeys(("asin", "acos", "atanh"), lambda x: abs(x) > 1),
    "acosh": lambda x: x < 1,
    "sqrt": lambda x: x < 0,
}


def real(values: Any) -> Any:
    return np.asarray(values, dtype=np.float64)


def truth(scope: Scope, values: Any) -> Any:
    if values.dtype.kind != "f":
        return values.astype(bool, copy=False)
    unknown = np.isnan(values)
    if (unknown if scope.missing is None else unknown & ~scope.missing).any():
        scope.contested.add("ROOT takes NaN as true")
    return values != 0 if scope.as_root else abs(values) > 0


def _are_whole(*operands: Any) -> bool:
    return all(values.dtype.kind in "biu" for values in operands)


def _arithmetic(function: np.ufunc) -> Operator:
    return lambda _scope, *operands: function(*operands, dtype=np.float64)


def _comparison(function: np.ufunc) -> Operator:
    return lambda _scope, a, b: function(a, b) if _are_whole(a, b) else function(real(a), real(b))


def _divide(scope: Scope, a: Any, b: Any) -> Any:
    quotient = np.divide(a, b, dtype=np.float64)
    return quotient if scope.events.table.tree is None or b.all() else np.where(b == 0, 0.0, quotient)


def _remainder(scope: Scope, a: Any, b: Any) -> Any:
    is_tree = scope.events.table.tree is not None
    if _are_whole(a, b) and (b > 0).all():
        size = abs(a).astype(np.uint64) % b.astype(np.uint64)
        return np.where(a < 0, -real(size) if is_tree else np.mod(-real(size), real(b)), real(size))
    a, b = real(a), real(b)
    if not is_tree:
        return np.mod(a, b)
    if (is_fraction := (abs(a - np.trunc(a)) > 0) | (abs(b - np.trunc(b)) > 0)).any():
        scope.contested.add("ROOT's % first drops the fractions of both numbers, which fmod(a, b) keeps")
    return np.where(is_fraction & (not scope.as_root), np.mod(a, b), np.fmod(np.trunc(a), np.trunc(b)))


def _bitwise(function: np.ufunc) -> Operator:
    def apply(scope: Scope, a: Any, b: Any) -> Any:
        is_shift = function in (np.left_shift, np.right_shift)
        if a.dtype == b.dtype == bool and not is_shift:
            return function(a, b)
        result = function(_bits(a), _bits(b))
        if ((a < 0) | (b < 0)).any() and (is_shift or (result >> np.uint64(63)).any()):
            scope.contested.add("ROOT takes the bits of a negative number as those of a large positive one")
            result = real(result) if scope.as_root else function(_bits(a).astype(np.int64), _bits(b).astype(np.int64))
        return result

    return apply


def _bits(values: Any) -> Any:
    """An element that is missing has no bit set."""
    if values.dtype.kind != "f":
        return values.astype(np.uint64)
    whole = np.where(np.isfinite(values), values, 0)
    return np.where(whole < 0, whole.astype(np.int64).astype(np.uint64), whole.astype(np.uint64))


def _invert(scope: Scope, values: Any) -> Any:
    """`~` as NumPy has it for truth values. ROOT has none."""
    if values.dtype != bool and (abs(values) * abs(values - 1.0) > 0).any():
        raise InputError(
            f"{scope.events.table.place}: ~ could flip bits or negate; write !x, or flags & ~4 with a number"
        )
    return ~truth(scope, values)


UNARY: dict[str, Operator] = {
    "-": _arithmetic(np.negative),
    "+": lambda _scope, values: values,
    "!": lambda scope, values: ~truth(scope, values),
    "~": _invert,
}
BINARY: dict[str, Operator] = {
    "+": _arithmetic(np.add),
    "-": _arithmetic(np.subtract),
    "*": _arithmetic(np.multiply),
    "^": _arithmetic(np.power),
    "/": _divide,
    "%": _remainder,
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "&&": lambda scope, a, b: truth(scope, a) & truth(scope, b),
    "||": lambda scope, a, b: truth(scope, a) | truth(scope, b),
    "&": _bitwise(np.bitwise_and),
    "|": _bitwise(np.bitwise_or),
    "<<": _bitwise(np.left_shift),
    ">>": _bitwise(np.right_shift),
}


def choose(scope: Scope, test: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(truth(scope, test), real(if_true), real(if_false))


_OWN_FUNCTIONS: dict[tuple[str, int], Operator] = {
    ("where", 3): choose,
    ("sign", 1): lambda _scope, x: np.where(x < 0, -1.0, 1.0),
    ("isnan", 1): lambda _scope, x: np.isnan(x),
    **dict.fromkeys((("finite", 1), ("isfinite", 1)), lambda _scope, x: np.isfinite(x)),
    **dict.fromkeys(
        (("phi_mpi_pi", 1), ("tvector2::phi_mpi_pi", 1)), lambda _, x: (real(x) + np.pi) % (2 * np.pi) - np.pi
    ),
}


def function(name: str, count: int) -> Operator:
    """The function of this name, for so many arguments."""
    key = function_key(name)
    if (key, count) in _OWN_FUNCTIONS:
        return _OWN_FUNCTIONS[key, count]
    if key not in FUNCTIONS:
        raise FormulaError(unknown_name("function", name, [*FUNCTIONS, *(own for own, _ in _OWN_FUNCTIONS)]))
    try:
        inspect.signature(FUNCTIONS[key]).bind(*range(count))
    except TypeError:
        raise FormulaError(f"{name} does not take {count} argument(s)") from None
    return partial(_call, name, _program(key, count))


@cache
def _program(key: str, count: int) -> Program:
    names = [str(place) for place in range(count)]
    return Program([as_formula(FUNCTIONS[key](*map(Symbol, names)))], names)


def _call(name: str, program: Program, scope: Scope, *arguments: Any) -> Any:
    values = [real(argument) for argument in arguments]
    result = real(program(values)[0])
    if name not in _DOMAINS or not (outside := _DOMAINS[name](values[0])).any():
        return result
    scope.contested.add(f"outside its domain, ROOT's {name} gives {'that of -x' if name == 'sqrt' else 0}")
    return np.where(outside & scope.as_root, np.sqrt(abs(values[0])) if name == "sqrt" else 0.0, result)
