"""Formulas from text, in Python's or ROOT's spelling. Nothing in the text is ever run."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from functools import reduce

from hepprof.errors import FormulaError, unknown_name
from hepprof.formula.nodes import Constant, Formula, Symbol, as_formula, call
from hepprof.formula.operations import OPERATIONS
from hepprof.formula.root_syntax import MAX_DEPTH, Token, Tokens, check_length
from hepprof.formula.special_functions import BESSEL_NAMES, gamma, log_gamma

_TOKEN = re.compile(
    r"""(?P<space>\s+)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?:j(?!\w))?)
      | (?P<name>@[0-9]+ | [^\W\d]\w*(?:(?:\.|::)[^\W\d]\w*)*(?:\[\ *[0-9]+\ *\])*)
      | (?P<quoted>`[^`]+`)
      | (?P<operator>\*\*|&&|\|\||[<>=!]=|[-+*/%^<>!~&|(),])""",
    re.VERBOSE,
)
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 9)
_BINARY = {
    **dict.fromkeys(("or", "||", "|"), ("or", _OR)),
    **dict.fromkeys(("and", "&&", "&"), ("and", _AND)),
    **dict.fromkeys(("**", "^"), ("pow", _POWER)),
    **dict.fromkeys(("<", ">"), ("less", _COMPARISON)),
    **dict.fromkeys(("<=", ">="), ("less_equal", _COMPARISON)),
    "==": ("equal", _COMPARISON),
    "!=": ("not_equal", _COMPARISON),
    "+": ("add", _SUM),
    "-": ("sub", _SUM),
    "*": ("mul", _PRODUCT),
    "/": ("div", _PRODUCT),
    "%": ("mod", _PRODUCT),
}
_FUNCTIONS = {
    name: name
    for name in (
        *("abs", "min", "max", "pow", "sqrt", "exp", "expm1", "log", "log1p", "log10", "floor", "erf", "erfc"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "where"),
    )
} | {
    "fabs": "abs",
    "power": "pow",
    "ln": "log",
    "minimum": "min",
    "maximum": "max",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    "arcsinh": "asinh",
}
_SPECIAL: dict[str, Callable[..., Formula]] = {
    **dict.fromkeys(("gamma", "tgamma"), gamma),
    **dict.fromkeys(("log_gamma", "lgamma", "lngamma", "gammaln"), log_gamma),
    **BESSEL_NAMES,
}
_NAMESPACE = re.compile(r"^(TMath::|std::|np\.|numpy\.|math\.|hp\.)")
_TRUTH_VALUES = {"true": 1.0, "True": 1.0, "false": 0.0, "False": 0.0}


def parse(text: str, symbols: Iterable[Symbol] | Callable[[str], Formula]) -> Formula:
    """Turn text into a formula.

    Operators bind as in Python, and both `**` and `^` are powers. Functions have their names from Python, NumPy or
    ROOT. A name with other characters than letters, digits and `_` goes in backticks.

    Args:
        text: The expression, such as `"mu * exp(-x / 2)"`.
        symbols: The parameters and observables that the text may name, or a function from a name to a formula.

    Returns:
        The formula.

    Examples:
        >>> hp.parse("1 + 0.1 * mu^2", [hp.Parameter("mu", 1.0)])
        <formula of mu>
    """
    check_length(text)
    return _Parser(text, symbols if callable(symbols) else _lookup(symbols)).whole()


def _lookup(symbols: Iterable[Symbol]) -> Callable[[str], Formula]:
    known: dict[str, Formula] = {"pi": Constant(math.pi)} | {symbol.name: symbol for symbol in symbols}

    def lookup(name: str) -> Formula:
        if name not in known:
            raise FormulaError(unknown_name("name", name, known))
        return known[name]

    return lookup


class _Parser(Tokens):
    def __init__(self, text: str, lookup: Callable[[str], Formula]) -> None:
        super().__init__(text, _TOKEN)
        self.lookup, self.depth = lookup, 0

    def whole(self) -> Formula:
        formula = self._expression(_OR)
        self.finish()
        return formula

    def _expression(self, weakest: int) -> Formula:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"nesting is over the limit of {MAX_DEPTH} levels", self.next.column)
        left, compared = self._operand(), None
        while (entry := _BINARY.get(self.next.text)) and entry[1] >= weakest:
            token, (operation, strength) = self.take(), entry
            right = self._expression(_SIGN if strength == _POWER else strength + 1)
            if token.text in ("&", "|") and (isinstance(left, Constant) or isinstance(right, Constant)):
                self.fail(f"{token.text!r} joins conditions; it does not test bits", token.column)
            if strength != _COMPARISON:
                left, compared = call(operation, left, right), None
                continue
            # As in Python, a < b < c means a < b and b < c.
            pair = (left if compared is None else compared, right)
            test = call(operation, *(reversed(pair) if token.text.startswith(">") else pair))
            left, compared = (test if compared is None else left & test), right
        self.depth -= 1
        return left

    def _operand(self) -> Formula:
        token = self.take()
        match token.kind, token.text:
            case "number", text:
                return as_formula(complex(text) if text.endswith("j") else float(text))
            case "operator", "(":
                inner = self._expression(_OR)
                self.close(token)
                return inner
            case "operator", "-":
                return -self._expression(_SIGN)
            case "operator", "+":
                return self._expression(_SIGN)
            case "operator", "!" | "~":
                return ~self._expression(_SIGN)
            case "name", "not":
                return ~self._expression(_NOT)
            case "name", _ if self.next.text == "(":
                return self._call(token)
            case "name", text if text in _TRUTH_VALUES:
                return Constant(_TRUTH_VALUES[text])
            case "name" | "quoted", text:
                try:
                    return self.lookup(text[1:-1] if token.kind == "quoted" else text.replace(" ", ""))
                except FormulaError as error:
                    self.fail(str(error), token.column)
        self.fail(f"expected a value, found {repr(token.text) if token.text else 'the end'}", token.column)

    def _call(self, function: Token) -> Formula:
        opening, arguments = self.take(), []
        if self.next.text != ")":
            arguments.append(self._expression(_OR))
            while self.next.text == ",":
                self.take()
                arguments.append(self._expression(_OR))
        self.close(opening)
        name = _NAMESPACE.sub("", function.text).lower()
        if name == "pi" and not arguments:
            return Constant(math.pi)
        if name in _SPECIAL:
            if len(arguments) != (arity := len(inspect.signature(_SPECIAL[name]).parameters)):
                self.fail(f"{function.text} takes {arity} argument(s), not {len(arguments)}", function.column)
            return _SPECIAL[name](*arguments)
        if name not in _FUNCTIONS:
            self.fail(unknown_name("function", function.text, [*_FUNCTIONS, *_SPECIAL]), function.column)
        operation = _FUNCTIONS[name]
        if operation in ("min", "max") and len(arguments) > 2:
            return reduce(lambda a, b: call(operation, a, b), arguments)
        if len(arguments) != (arity := OPERATIONS[operation].arity):
            self.fail(f"{function.text} takes {arity} argument(s), not {len(arguments)}", function.column)
        return call(operation, *arguments)
