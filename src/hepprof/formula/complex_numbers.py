"""Formulas that hold the imaginary unit, as pairs of real ones."""

from weakref import WeakKeyDictionary

from hepprof.errors import FormulaError
from hepprof.formula.functions import atan2, cos, exp, log, sin, sqrt, where
from hepprof.formula.nodes import IMAGINARY, Call, Constant, Formula, Symbol, constant_value, symbols, walk
from hepprof.formula.structure import small_whole_number

Parts = tuple[Formula, Formula]
_ZERO, _ONE = Constant(0), Constant(1)
_LOWERED: WeakKeyDictionary[Formula, Parts] = WeakKeyDictionary()  # an amplitude is asked for again after its sum


def parts(formula: Formula) -> Parts:
    """The real and the imaginary part. Whatever is real stays the same object."""
    if formula in _LOWERED or IMAGINARY.name not in [symbol.name for symbol in symbols([formula])]:
        return _LOWERED.get(formula) or (formula, _ZERO)
    found: dict[int, Parts] = {}
    for node in walk([formula]):
        operands = [found[id(operand)] for operand in node.operands]
        if isinstance(node, Symbol) and node.name == IMAGINARY.name:
            found[id(node)] = _ZERO, _ONE
        elif not all(map(_is_real, operands)):
            found[id(node)] = _LOWERED[node] = _applied(node, operands)
        elif (size := _size_in_even_power(node)) is not None and not _is_real(inner := found[id(size)]):
            # The square root in between would hide that the result is quadratic, and has no derivative at 0.
            found[id(node)] = squared_size(inner) ** (node.operands[1] / 2), _ZERO
        elif all(real is old for (real, _), old in zip(operands, node.operands, strict=True)):
            found[id(node)] = node, _ZERO
        else:
            found[id(node)] = node.with_operands([real for real, _ in operands]), _ZERO
    return found[id(formula)]


def real_valued(formula: Formula, owner: str) -> Formula:
    """The formula without the imaginary unit, if its value is real by its form, as that of `abs(z) ** 2` is."""
    if not _is_real(found := parts(formula)):
        raise FormulaError(f"{owner} is complex; a density is real, such as abs(amplitude) ** 2")
    return found[0]


def squared_size(z: Parts) -> Formula:
    return z[0] ** 2 if _is_real(z) else z[0] ** 2 + z[1] ** 2


def _is_real(z: Parts) -> bool:
    return constant_value(z[1]) == 0


def _size_in_even_power(node: Formula) -> Formula | None:
    """The z of abs(z) ** 2."""
    if isinstance(node, Call) and node.operation == "pow" and (small_whole_number(node.operands[1]) or 1) % 2 == 0:
        base = node.operands[0]
        return base.operands[0] if isinstance(base, Call) and base.operation == "abs" else None
    return None


def _applied(node: Formula, operands: list[Parts]) -> Parts:
    first, last, operation = operands[0], operands[-1], getattr(node, "operation", "a table")
    match operation:
        case "add":
            return first[0] + last[0], first[1] + last[1]
        case "sub":
            return first[0] - last[0], first[1] - last[1]
        case "neg":
            return -first[0], -first[1]
        case "mul":
            return _product(first, last)
        case "div":
            return (first[0] / last[0], first[1] / last[0]) if _is_real(last) else _product(first, _inverse(last))
        case "abs":
            return sqrt(squared_size(first)), _ZERO
        case "exp":
            return _exp(first)
        case "log":
            return _log(first)
        case "sqrt":
            return _exp(_product((Constant(0.5), _ZERO), _log(first)))
        case "pow" if (power := small_whole_number(node.operands[1])) is not None:
            result: Parts = _ONE, _ZERO
            for _ in range(abs(power)):
                result = _product(result, first)
            return result if power > 0 else _inverse(result)
        case "pow":
            return _exp(_product(last, _log(first)))
        case "where" if _is_real(first):
            return where(first[0], operands[1][0], last[0]), where(first[0], operands[1][1], last[1])
    raise FormulaError(
        f"{operation!r} takes no complex number; those can be added, multiplied, divided and raised to a power, "
        "and go into abs, exp, log, sqrt and the branches of where"
    )


def _product(a: Parts, b: Parts) -> Parts:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _inverse(z: Parts) -> Parts:
    scale = 1 / squared_size(z)
    return z[0] * scale, -z[1] * scale


def _exp(z: Parts) -> Parts:
    size = _ONE if constant_value(z[0]) == 0 else exp(z[0])
    return size * cos(z[1]), size * sin(z[1])


def _log(z: Parts) -> Parts:
    return 0.5 * log(squared_size(z)), atan2(z[1], z[0])
