"""Formulas as text that ROOT's `TFormula` reads with the same meaning."""

import math

import numpy as np

from hepprof.errors import FormulaError
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, walk
from hepprof.formula.root_syntax import MAX_LENGTH

# Every value is a double, so that no division is one of whole numbers.
_TEMPLATES = {
    **{name: f"{name}({{0}})" for name in ("abs", "exp", "log", "log10", "sqrt", "floor", "sin", "cos", "tan")},
    **{name: f"{name}({{0}})" for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh")},
    **{name: f"std::{name}({{0}})" for name in ("expm1", "log1p", "asinh", "erf", "erfc")},
    **{name: f"({{0}}{sign}{{1}})" for name, sign in {"add": "+", "sub": "-", "mul": "*", "div": "/"}.items()},
    **{
        name: f"({{0}}{sign}{{1}}?1.:0.)"
        for name, sign in {
            "less": "<",
            "less_equal": "<=",
            "equal": "==",
            "not_equal": "!=",
            "and": "&&",
            "or": "||",
        }.items()
    },
    "pow": "pow({0},{1})",
    "atan2": "atan2({0},{1})",
    "min": "TMath::Min({0},{1})",
    "max": "TMath::Max({0},{1})",
    "mod": "({0}-{1}*floor({0}/{1}))",
    "neg": "(-{0})",
    "not": "({0}==0.?1.:0.)",
    "sign": "TMath::Sign(1.,{0})",
    "where": "({0}!=0.?{1}:{2})",
    "erfcx": "(exp({0}*{0})*std::erfc({0}))",
    "argument": "{0}",
    "frozen": "{0}",
}
_CHAINS = {"add": ("add", "sub"), "sub": ("add", "sub"), "mul": ("mul", "div"), "div": ("mul", "div")}


def root_text(formula: Formula) -> tuple[str, list[str]]:
    """A text without spaces, and the names of the symbols that `@0`, `@1`, ... stand for in it."""
    nodes, names = walk([formula]), dict[str, int]()
    varying: set[int] = set()
    for node in nodes:
        if isinstance(node, Symbol) or any(id(operand) in varying for operand in node.operands):
            varying.add(id(node))
        if not isinstance(node, Symbol | Constant) and not (isinstance(node, Call) and node.operation in _TEMPLATES):
            raise FormulaError(f"ROOT's formulas have nothing like {getattr(node, 'operation', type(node).__name__)}")
    constants = [node for node in nodes if id(node) not in varying]
    texts = dict(zip(map(id, constants), map(_number, Program(constants, [])(np.zeros(0))), strict=True))
    for node in nodes:
        if isinstance(node, Symbol):
            texts[id(node)] = f"@{names.setdefault(node.name, len(names))}"
        elif isinstance(node, Call) and id(node) in varying:
            operands, first = [texts[id(operand)] for operand in node.operands], node.operands[0]
            if isinstance(first, Call) and id(first) in varying and first.operation in _CHAINS.get(node.operation, ()):
                operands[0] = operands[0][1:-1]  # a long sum or product would otherwise nest too deep
            text = texts[id(node)] = _TEMPLATES[node.operation].format(*operands)
            if len(text) > MAX_LENGTH:
                raise FormulaError(f"as text, the formula has over {MAX_LENGTH:,} characters")
    return texts[id(formula)], list(names)


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "sqrt(-1.)" if math.isnan(value) else f"({math.copysign(1, value)}*TMath::Infinity())"
    return f"({float(value)!r})" if math.copysign(1, value) < 0 else repr(float(value))
