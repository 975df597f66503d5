"""A formula as one numerator over one denominator."""

import math
from collections import Counter
from typing import NamedTuple

from hepprof.formula.nodes import Constant, Formula, as_formula, symbols, walk
from hepprof.formula.structure import simplified, small_whole_number


class Fraction(NamedTuple):
    """`poles` are the factors of the denominator, each with its power."""

    numerator: Formula
    denominator: Formula
    poles: dict[Formula, int]


def as_fraction(formula: Formula) -> Fraction | None:
    """None if it does not divide by a symbol, outside other functions. Factors that are written alike cancel."""
    (formula,) = simplified([formula])
    powers: dict[Formula, Counter[Formula]] = {}  # of each node's factors
    for node in walk([formula]):
        powers[node] = _powers(node, [powers[operand] for operand in node.operands])
    if not (below := -powers[formula]):
        return None
    return Fraction(_product(+powers[formula]), _product(below), below)


def _powers(node: Formula, operands: list[Counter[Formula]]) -> Counter[Formula]:
    operation, divides = getattr(node, "operation", ""), any(-powers for powers in operands)
    if operation == "div" and not symbols([node.operands[1]]):
        return _combined((operands[0], 1), (Counter([1 / node.operands[1]]), 1))
    if operation in ("mul", "div"):
        return _combined((operands[0], 1), (operands[1], 1 if operation == "mul" else -1))
    if operation == "pow" and symbols([node]) and (exponent := small_whole_number(node.operands[1])) is not None:
        return _combined((operands[0], exponent))
    if operation == "neg":
        return _combined((operands[0], 1), (Counter([Constant(-1)]), 1))
    if operation == "abs" and divides:
        return Counter({abs(factor): power for factor, power in operands[0].items()})
    if operation in ("add", "sub") and divides:
        common = -operands[0] | -operands[1]
        above = node.with_operands([_product(_combined((powers, 1), (common, 1))) for powers in operands])
        return _combined((Counter([above]), 1), (common, -1))
    return Counter([node])


def _combined(*factors: tuple[Counter[Formula], int]) -> Counter[Formula]:
    """The product of these, each raised to a power."""
    total = Counter[Formula]()
    for powers, exponent in factors:
        total.update({factor: power * exponent for factor, power in powers.items()})
    return total


def _product(powers: Counter[Formula]) -> Formula:
    return math.prod((factor**power for factor, power in powers.items()), start=as_formula(1))
