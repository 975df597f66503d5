"""The built-in shape that an expression is, whose integral and sign are known without any quadrature or test."""

import math
from collections import Counter

from hepprof.formula.nodes import Formula, Symbol, constant_value, substitute, walk
from hepprof.formula.structure import record, small_whole_number
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.continua import Bernstein, Exponential, PowerLaw
from hepprof.model.shapes.density import ONE, ZERO
from hepprof.model.shapes.distribution import depends_on
from hepprof.model.shapes.peaks.gaussians import Gaussian

_MOST_FACTORS = 32


def recognised(expression: Formula, x: Observable) -> Univariate | None:
    """A straight line, a power of `x`, an exponential, or a Gaussian."""
    operation, operands = getattr(expression, "operation", ""), expression.operands
    if operation == "exp":
        return _gaussian(operands[0], x) if (slope := _slope(operands[0], x)) is None else Exponential(x, slope)
    if operation == "pow":
        base, power = operands
        is_power = isinstance(base, Symbol) and base.name == x.name and x.lower > 0 and not depends_on(power, x)
        # A whole power goes on below 0, from where a `Convolution` may smear it in.
        return PowerLaw(x, power) if is_power and small_whole_number(power) is None else None
    if x.is_finite and _slope(expression, x) is not None:
        return Bernstein(x, [substitute(expression, {x.name: end}) for end in (x.lower, x.upper)])
    return None


def _slope(formula: Formula, x: Observable) -> Formula | None:
    """If it is a straight line that holds `x`."""
    slopes: dict[int, Formula] = {}
    for node in walk([formula]):
        if isinstance(node, Symbol) and node.name == x.name:
            slopes[id(node)] = ONE
        elif any(holds := [id(operand) in slopes for operand in node.operands]):
            match getattr(node, "operation", ""), holds:
                case "add" | "sub" | "neg", _:
                    operands = [slopes.get(id(operand), ZERO) for operand in node.operands]
                case ("mul", [False, True]) | ("mul" | "div", [True, False]):
                    operands = [slopes.get(id(operand), operand) for operand in node.operands]
                case _:
                    return None
            slopes[id(node)] = node.with_operands(operands)
    return slopes.get(id(formula))


def _gaussian(exponent: Formula, x: Observable) -> Gaussian | None:
    """If the exponent is a negative number times squares, one of which is that of a straight line."""
    number, pending, factors = 1.0, [(exponent, 1)], list[tuple[Formula, int]]()
    for _ in range(_MOST_FACTORS):
        if not pending:
            break
        node, power = pending.pop()
        operation, operands = getattr(node, "operation", ""), node.operands
        if (value := constant_value(node)) and abs(power * math.log(abs(value))) < 100:
            number *= value**power
        elif operation in ("mul", "div"):
            pending += (operands[0], power), (operands[1], power if operation == "mul" else -power)
        elif operation == "neg":
            number, pending = number * (-1) ** power, [*pending, (operands[0], power)]
        elif operation == "pow" and (whole := small_whole_number(operands[1])):
            pending.append((operands[0], power * whole))
        else:
            factors.append((node, power))
    if pending or not -math.inf < number < 0:
        return None
    powers = Counter[int]()
    places = record([node for node, _ in factors]).tape.outputs
    for place, (_, power) in zip(places, factors, strict=True):
        powers[place] += power
    bases = dict(zip(places, (node for node, _ in factors), strict=True))
    lines = [place for place, base in bases.items() if depends_on(base, x)]
    if len(lines) != 1 or powers.pop(lines[0]) != 2 or any(power % 2 for power in powers.values()):
        return None
    if (slope := _slope(line := bases[lines[0]], x)) is None or constant_value(slope) not in (1, -1):
        return None
    width = math.prod((bases[place] ** (-power // 2) for place, power in powers.items()), start=ONE)
    width = math.sqrt(-0.5 / number) * (abs(width) if powers else ONE)
    at_zero = substitute(line, {x.name: 0})
    return Gaussian(x, at_zero if constant_value(slope) == -1 else _negated(at_zero), width)


def _negated(formula: Formula) -> Formula:
    return formula.operands[0] if getattr(formula, "operation", "") == "neg" else -formula
