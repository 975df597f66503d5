"""Formulas as RooFit takes them, text and a list of arguments, with the meaning that ROOT's `TFormula` gives them."""

import inspect
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, NoReturn

from hepprof.errors import FormulaError, unknown_name
from hepprof.formula.functions import where
from hepprof.formula.nodes import Constant, Formula, as_formula, call, constant_value
from hepprof.formula.root_functions import (
    ALWAYS_WHOLE,
    CONSTANTS,
    FUNCTIONS,
    KEEP_WHOLE,
    PHYSICAL_CONSTANTS,
    TRUTH_VALUES,
    Function,
    function_key,
    truncated,
)
from hepprof.formula.root_syntax import COMPARISONS, Node, fail_at, fold, number_value, parse_syntax

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul"}
_TESTS = {"<": "less", "<=": "less_equal", "==": "equal", "!=": "not_equal", "&&": "and", "||": "or"}
_MIRRORED = {">": "less", ">=": "less_equal"}
_BITWISE = {"&": operator.and_, "|": operator.or_, "<<": operator.lshift, ">>": operator.rshift}
_NEEDS_NO_QUOTES = re.compile(r"[^\W\d]\w*|x\[[0-9]+\]|@?[0-9.]*")


def root_formula(
    text: str,
    arguments: Sequence[tuple[str, Formula]],
    *,
    strict: bool = True,
    report: Callable[[str], None] | None = None,
    functions: Mapping[str, Function] | None = None,
    trees: dict[str, Node] | None = None,
) -> Formula:
    """The formula that ROOT makes of a text.

    Args:
        text: The expression. It may call the first argument `@0`, `x[0]` or by its name.
        arguments: The name and formula of each argument.
        strict: Whether to refuse what ROOT reads otherwise than its author may think, such as `1/2`, which is 0.
        report: Without `strict`, it is called with a description of each such place.
        functions: Further functions, by their names in lower case and without a namespace.
        trees: Keeps what has been parsed, since the channels of a file often repeat a text.
    """
    known = dict(arguments)
    for index, (name, argument) in enumerate(arguments):
        known[f"@{index}"] = known[f"x[{index}]"] = argument
        if name in text and not _NEEDS_NO_QUOTES.fullmatch(name):  # RooFit finds a name whatever characters it has
            text = re.sub(rf"(?<![\w@.`]){re.escape(name)}(?![\w.`])", f"@{index}", text)
    trees = {} if trees is None else trees
    if text not in trees:
        trees[text] = parse_syntax(text)
    lowering = _Lowering(text, known, len(arguments), strict, report, functions or {})
    return lowering.formula(fold(trees[text], lowering.visit))


@cache
def _takes(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


@dataclass(slots=True)
class _Value:
    """A formula with its type in C++. A name waits as it is until it is used, because an index may follow."""

    content: Formula | tuple[str, Node]
    is_whole: bool = False
    is_truth: bool = False


class _Lowering(NamedTuple):
    text: str
    known: Mapping[str, Formula]
    arguments: int
    strict: bool
    report: Callable[[str], None] | None
    functions: Mapping[str, Function]

    def visit(self, node: Node, operands: Sequence[_Value]) -> _Value:
        if node.kind == "number":
            return self._number(node)
        if node.kind == "name":
            if node.label in TRUTH_VALUES and node.label not in self.known:
                return _Value(Constant(TRUTH_VALUES[node.label]), True, True)
            return _Value((node.label, node))
        if node.kind == "index":
            return self._indexed(node, operands[0])
        formulas = list(map(self.formula, operands))
        if node.kind == "call":
            return self._call(node, formulas, operands)
        if node.kind == "conditional":
            return _Value(where(*formulas), operands[1].is_whole and operands[2].is_whole)
        if node.kind == "unary":
            return self._unary(node, formulas[0], operands[0])
        return self._binary(node, formulas, operands)

    def formula(self, value: _Value) -> Formula:
        if isinstance(value.content, Formula):
            return value.content
        name, node = value.content
        if name in self.known:
            return self.known[name]
        if name in CONSTANTS:
            return Constant(CONSTANTS[name])
        missing = f"{name!r} is not among the {self.arguments} arguments"
        if name not in PHYSICAL_CONSTANTS:
            self._fail(node, missing)
        self._ambiguous(node, f"{missing}, so ROOT takes its constant {PHYSICAL_CONSTANTS[name]:g}", "list it")
        return Constant(PHYSICAL_CONSTANTS[name])

    def _number(self, node: Node) -> _Value:
        try:
            value = number_value(node.label)
        except FormulaError as error:
            self._fail(node, str(error))
        if isinstance(value, int) and node.label.isdigit() and node.label[0] == "0" and value > 7:
            if set(node.label) & set("89"):
                self._fail(node, "ROOT reads a whole number with a leading 0 as octal, which this one is not")
            decimal, value = value, int(node.label, 8)
            self._ambiguous(node, f"ROOT reads {node.label} as the octal number {value}, not {decimal}", "drop the 0")
        return _Value(Constant(value), isinstance(value, int))

    def _indexed(self, node: Node, base: _Value) -> _Value:
        if isinstance(base.content, Formula) or len(node.operands) < 2 or not node.operands[1].label.isdigit():
            self._fail(node, "an index must be a whole number, as in x[0]")
        return _Value((f"{base.content[0]}[{node.operands[1].label}]", node))

    def _call(self, node: Node, formulas: Sequence[Formula], operands: Sequence[_Value]) -> _Value:
        key = function_key(node.label)
        if (function := self.functions.get(key) or FUNCTIONS.get(key)) is None:
            self._fail(node, unknown_name("function", node.label.rpartition(":")[2], {**FUNCTIONS, **self.functions}))
        if not _takes(function, len(formulas)):
            self._fail(node, f"{node.label} does not take {len(formulas)} argument(s)")
        is_whole = key in ALWAYS_WHOLE or (key in KEEP_WHOLE and all(operand.is_whole for operand in operands))
        return _Value(as_formula(function(*formulas)), is_whole or (key == "sign" and operands[0].is_whole))

    def _unary(self, node: Node, formula: Formula, operand: _Value) -> _Value:
        if node.label == "!":
            return _Value(~formula, True, True)
        if node.label == "~":
            if not operand.is_whole:
                self._fail(node, "'~' flips the bits of a whole number; write ! for 'not'")
            if operand.is_truth:
                self._ambiguous(node, "ROOT flips the bits and gets -1 or -2, where NumPy reads 'not'", "write !")
            return _Value(-formula - 1, True)
        return _Value(-formula if node.label == "-" else formula, operand.is_whole)

    def _binary(self, node: Node, formulas: Sequence[Formula], operands: Sequence[_Value]) -> _Value:
        (left, right), label = formulas, node.label
        is_whole = operands[0].is_whole and operands[1].is_whole
        if label in _ARITHMETIC:
            return _Value(call(_ARITHMETIC[label], left, right), is_whole)
        if label == "^":
            return _Value(left**right)
        if label == "/" and not is_whole:
            return _Value(left / right)
        if label in _TESTS or label in _MIRRORED:
            if label in COMPARISONS and any(operand.is_bare(*COMPARISONS) for operand in node.operands):
                self._ambiguous(
                    node,
                    f"ROOT reads {self._shown(node)} as a comparison with the 0 or 1 that the other comparison gives, "
                    "where Python asks that both hold",
                    "join the two with &&, or add brackets",
                )
            test = call(_TESTS[label], left, right) if label in _TESTS else call(_MIRRORED[label], right, left)
            return _Value(test, True, True)
        if not is_whole:
            hint = {"%": "; write fmod(a, b)", "&": "; write && for 'and'", "|": "; write || for 'or'"}.get(label, "")
            self._fail(node, f"{label!r} takes only whole numbers in ROOT{hint}")
        if label in ("&", "|") and all(operand.is_truth for operand in operands):
            return _Value(call(_TESTS[2 * label], left, right), True, True)
        return _Value(self._bits(node, left, right) if label in _BITWISE else self._division(node, left, right), True)

    def _bits(self, node: Node, left: Formula, right: Formula) -> Formula:
        a, b = constant_value(left), constant_value(right)
        if a is None or b is None or max(abs(a), abs(b)) > 2**64 or (node.label in ("<<", ">>") and not 0 <= b < 64):
            self._fail(node, f"{node.label!r} works only on the bits of constants here")
        return Constant(_BITWISE[node.label](int(a), int(b)))

    def _division(self, node: Node, left: Formula, right: Formula) -> Formula:
        """The quotient or the remainder of whole numbers, which C++ rounds towards 0."""
        if constant_value(right) == 0:
            self._fail(node, "division by zero")
        exact = constant_value(left / right)
        quotient = truncated(left / right) if exact is None else Constant(exact - exact % (1 if exact > 0 else -1))
        shown, remainder = self._shown(node), left - right * quotient
        if exact is not None and exact.is_integer():
            return quotient if node.label == "/" else remainder
        if node.label == "%":
            if exact is not None and exact < 0:
                readings = f"{shown} is {remainder} to ROOT and {remainder + right} to Python"
                self._ambiguous(node, readings, "write the number")
            return remainder
        readings = "is rounded towards 0, and in Python it is not"
        if exact is not None:
            readings = f"is {constant_value(quotient):g}, and in Python {exact:g}"
        self._ambiguous(node, f"ROOT divides whole numbers as C++ does, so {shown} {readings}", "add a decimal point")
        return quotient

    def _ambiguous(self, node: Node, readings: str, remedy: str) -> None:
        if self.strict:
            self._fail(node, f"{readings}; {remedy}, or read with strict=False to follow ROOT")
        if self.report is not None:
            self.report(readings)

    def _shown(self, node: Node) -> str:
        return repr(self.text[node.start : min(node.end, node.start + 60)])

    def _fail(self, node: Node, cause: str) -> NoReturn:
        fail_at(self.text, node.start, cause)
