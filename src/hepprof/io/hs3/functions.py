"""Parameters and formulas as the variables and functions of an HS3 document."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, walk
from hepprof.model.observables import FAR, Observable
from hepprof.model.parameters import Parameter

_LONGEST = 1000  # characters in one expression
_FUNCTIONS = "exp expm1 log log1p log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh erf erfc floor abs"
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_TESTS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!=", "and": "&&", "or": "||"}
# In C++, as ROOT reads them. Truth values become real numbers, so that no division is one of integers.
_TEXTS = {
    **{name: f"{name}({{0}})" for name in _FUNCTIONS.split()},
    **{name: f"{name}({{0}},{{1}})" for name in ("pow", "atan2", "min", "max")},
    **{name: f"({{0}}{sign}{{1}})" for name, sign in _SIGNS.items()},
    **{name: f"(({{0}}{sign}{{1}})*1.0)" for name, sign in _TESTS.items()},
    **dict.fromkeys(("argument", "frozen"), "{0}"),
    "neg": "(-{0})",
    "not": "(({0}==0)*1.0)",
    "sign": "({0}<0?-1.0:1.0)",
    "where": "({0}!=0?{1}:{2})",
    "erfcx": "(exp({0}*{0})*erfc({0}))",
}


class Functions:
    """Collects the entries of a document. Every name in it is distinct, and one that ROOT accepts."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.functions: list[dict[str, Any]] = []
        self.values: list[dict[str, Any]] = []
        self.ranges: dict[str, dict[str, Any]] = {}
        self._taken: Counter[str] = Counter()
        self._observables: dict[tuple[str, float, float], str] = {}
        self._written: dict[int, tuple[str, Formula]] = {}
        self.parameters = {name: self.variable(name, p.value, *p.limits, p.fixed) for name, p in parameters.items()}

    def name(self, wanted: str) -> str:
        name = stem = re.sub(r"^(?=\d|$)", "_", re.sub(r"\W", "_", wanted.removesuffix("]"), flags=re.ASCII))
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 1
        return name

    def variable(self, wanted: str, value: float, low: float, high: float, fixed: bool = False) -> str:
        name = self.name(wanted)
        self.values.append({"name": name, "value": value, **({"const": True} if fixed else {})})
        self.ranges[name] = {"name": name, **{k: v for k, v in (("min", low), ("max", high)) if math.isfinite(v)}}
        return name

    def observable(self, x: Observable) -> str:
        if (key := (x.name, x.lower, x.upper)) not in self._observables:
            self._observables[key] = self.variable(x.name, min(max(0.0, x.lower), x.upper), x.lower, x.upper)
        return self._observables[key]

    def add(self, wanted: str, kind: str, **keys: Any) -> str:
        self.functions.append({"name": (name := self.name(wanted)), "type": kind, **keys})
        return name

    def argument(self, formula: Formula, wanted: str = "f") -> str | float:
        """A number as it is; anything else by name."""
        return formula.value if isinstance(formula, Constant) else self.named(formula, wanted)

    def named(self, formula: Formula, wanted: str = "f") -> str:
        text = self.text(formula)
        return text if text in self._taken else self._function(formula, text, wanted)

    def text(self, formula: Formula) -> str:
        """An expression. Parts that are long, or used twice, become functions of their own."""
        nodes = walk([formula])
        uses = Counter(id(operand) for node in nodes for operand in node.operands)
        texts: dict[int, str] = {}
        for node in nodes:
            if id(node) in self._written:
                text = self._written[id(node)][0]
            elif isinstance(node, Constant):
                text = _number(node.value)
            elif isinstance(node, Symbol):
                text = self.observable(node) if isinstance(node, Observable) else self.parameters[node.name]
            elif isinstance(node, Call) and node.operation in _TEXTS:
                template, operands = _TEXTS[node.operation], (texts[id(operand)] for operand in node.operands)
                # ROOT misreads sqrt(r) and erfc(f), where the name is part of the function's, but not sqrt((r)).
                text = template.format(*(f"({operand})" if operand in template else operand for operand in operands))
                if len(text) * uses[id(node)] ** 3 > _LONGEST and text not in self._taken:
                    text = self._function(node, text, "f")
            else:
                raise ModelError(f"a formula with {getattr(node, 'operation', 'a table or an integral')}")
            texts[id(node)] = text
        return texts[id(formula)]

    def _function(self, formula: Formula, text: str, wanted: str) -> str:
        name = self.add(wanted, "generic_function", expression=text)
        self._written[id(formula)] = name, formula
        return name


def _number(value: float) -> str:
    if math.isnan(value):
        return "sqrt(-1.0)"
    text = repr(min(max(value, -FAR * FAR), FAR * FAR))
    return f"({text})" if text.startswith("-") else text
