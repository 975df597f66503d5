"""ROOT's expression syntax, as in `TFormula` and `TTree::Draw`, parsed to a tree. Nothing in the text is ever run.

The tree gives no meaning to names, functions or operators: that is left to whoever folds it. Operators bind as in
C++. Beyond C++, `^` and `**` are powers, which bind tighter than a sign and group from the right, and Python's
`and`, `or` and `not` stand for `&&`, `||` and `!`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, NoReturn, TypeVar

from hepprof.errors import FormulaError

T = TypeVar("T")
Kind = Literal["number", "name", "call", "index", "unary", "binary", "conditional"]

MAX_LENGTH = 100_000
MAX_DEPTH = 100
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

_WORD = r"[^\W\d][\w$]*"
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
      | (?P<number>0[xX][0-9a-fA-F]+ | (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>@[0-9]+ | @?{_WORD}(?:(?:\.|::){_WORD})*)
      | (?P<member>(?:\.{_WORD})+)
      | (?P<quoted>`[^`]+`)
      | (?P<operator>\*\*|&&|\|\||<<|>>|[<>=!]=|[-+*/%^<>!~&|(),?:\[\]])""",
    re.VERBOSE,
)
_CONDITIONAL, _OR, _AND, _NOT, _BIT_OR, _BIT_AND, _EQUALITY, _ORDER, _SHIFT, _SUM, _PRODUCT, _SIGN, _POWER = range(13)
_STRENGTHS = {
    "||": _OR,
    "&&": _AND,
    "|": _BIT_OR,
    "&": _BIT_AND,
    **dict.fromkeys(("==", "!="), _EQUALITY),
    **dict.fromkeys(("<", "<=", ">", ">="), _ORDER),
    **dict.fromkeys(("<<", ">>"), _SHIFT),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/%", _PRODUCT),
    "^": _POWER,
}
_SYNONYMS = {"or": "||", "and": "&&", "**": "^"}


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One step of an expression.

    | `kind` | `label` | `operands` |
    |---|---|---|
    | number | as written: `2`, `2.`, `0x1f` | none |
    | name | `pt`, `Jet.pt`, `@0`, `Entry$`; without backticks | none |
    | call | `sqrt`, `TMath::Abs`, `Sum$` | the arguments |
    | index | `[]` | what is indexed, then the index unless it is left open, as in `pt[]` |
    | unary | `-`, `+`, `!`, `~` | one |
    | binary | an operator of C++, or `^` for a power | two |
    | conditional | `?` | the test and the two values |

    As in ROOT, `jets[0].pt` is `jets.pt[0]`.

    Attributes:
        kind: See the table.
        label: See the table.
        operands: See the table.
        start: Where the node's text begins, with its brackets.
        end: Where the node's text ends.
        bracketed: Whether it stands in round brackets of its own.
    """

    kind: Kind
    label: str
    operands: tuple["Node", ...]
    start: int
    end: int
    bracketed: bool = False

    def is_bare(self, *operators: str) -> bool:
        """Whether this is one of the binary operators, with no brackets around it."""
        return self.kind == "binary" and self.label in operators and not self.bracketed


def parse_syntax(text: str) -> Node:
    """The syntax tree of an expression in ROOT's spelling."""
    check_length(text)
    return _Parser(text).whole()


def fold(tree: Node, visit: Callable[[Node, Sequence[T]], T]) -> T:
    """`visit(node, results of its operands)` from the leaves up, without recursion: a long sum is a deep tree."""
    results: list[T] = []
    pending, nodes = [tree], []
    while pending:
        nodes.append(node := pending.pop())
        pending += node.operands
    for node in reversed(nodes):
        first = len(results) - len(node.operands)
        results[first:] = [visit(node, results[first:])]
    return results[0]


def number_value(label: str) -> int | float:
    """The value of a number node: an `int` if it is written as a whole number, in decimal or hexadecimal."""
    if label[:2].lower() == "0x":
        value = int(label, 16)
        if value >= 2**64:
            raise FormulaError(f"{label[:40]} has more than 64 bits")
        return value
    return int(label) if label.isdigit() and len(label) <= 20 and int(label) < 2**64 else float(label)


def check_length(text: str) -> None:
    if not isinstance(text, str):
        raise FormulaError(f"a formula's text must be a string, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"a formula of {len(text):,} characters is over the limit of {MAX_LENGTH:,}")


def fail_at(text: str, column: int, cause: str) -> NoReturn:
    """Raise a `FormulaError` that shows the place in the text."""
    start = max(0, column - 40)
    shown = ("..." if start else "") + text[start : column + 40]
    raise FormulaError(f"{cause} (character {column + 1} of formula {shown!r})") from None


class Token(NamedTuple):
    kind: str
    text: str
    column: int


_token = partial(tuple.__new__, Token)  # twice as fast as the constructor


class Tokens:
    """A text's tokens, read one ahead. `pattern` has a named group for each kind; the last kind is "end"."""

    def __init__(self, text: str, pattern: re.Pattern[str]) -> None:
        self.text, self.end = text, 0
        self._rest = self._tokenize(pattern)
        self.next = next(self._rest)

    def take(self) -> Token:
        token, self.next = self.next, next(self._rest)
        self.end = token.column + len(token.text)
        return token

    def fail(self, cause: str, column: int) -> NoReturn:
        fail_at(self.text, column, cause)

    def close(self, opening: Token, closing: str = ")") -> None:
        if self.next.kind == "end":
            self.fail(f"this {opening.text!r} is never closed", opening.column)
        if (token := self.take()).text != closing:
            self.fail(f"expected an operator or {closing!r} before {token.text!r}", token.column)

    def finish(self) -> None:
        if self.next.kind != "end":
            self.fail(f"expected an operator before {self.next.text!r}", self.next.column)

    def _tokenize(self, pattern: re.Pattern[str]) -> Iterator[Token]:
        column = 0
        while column < len(self.text):
            match = pattern.match(self.text, column)
            if match is None or match.lastgroup is None:
                hint = "; write == to compare" if self.text[column] == "=" else ""
                self.fail(f"unexpected {self.text[column]!r}{hint}", column)
            if match.lastgroup != "space":
                yield _token((match.lastgroup, match.group(), column))
            column = match.end()
        while True:
            yield Token("end", "", column)


class _Parser(Tokens):
    def __init__(self, text: str) -> None:
        super().__init__(text, _TOKEN)
        self.depth = 0

    def whole(self) -> Node:
        tree = self._expression(_CONDITIONAL)
        self.finish()
        return tree

    def _expression(self, weakest: int) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"nesting is over the limit of {MAX_DEPTH} levels", self.next.column)
        left = self._operand()
        while (strength := _STRENGTHS.get(label := _SYNONYMS.get(self.next.text, self.next.text), -1)) >= weakest:
            self.take()
            right = self._expression(_SIGN if strength == _POWER else strength + 1)
            left = Node("binary", label, (left, right), left.start, self.end)
        if weakest == _CONDITIONAL and self.next.text == "?":
            question, if_true = self.take(), self._expression(_CONDITIONAL)
            if self.take().text != ":":
                self.fail("this '?' has no ':'", question.column)
            if_false = self._expression(_CONDITIONAL)
            left = Node("conditional", "?", (left, if_true, if_false), left.start, self.end)
        self.depth -= 1
        return left

    def _operand(self) -> Node:
        token = self.take()
        match token.kind, token.text:
            case "number", text:
                return Node("number", text, (), token.column, self.end)
            case "operator", "(":
                inner = self._expression(_CONDITIONAL)
                self.close(token)
                return Node(inner.kind, inner.label, inner.operands, token.column, self.end, True)
            case ("operator", "-" | "+" | "!" | "~") | ("name", "not"):
                operand = self._expression(_NOT if token.text == "not" else _SIGN)
                return Node("unary", token.text.replace("not", "!"), (operand,), token.column, self.end)
            case "name", _ if self.next.text == "(":
                return self._call(token)
            case "name" | "quoted", _:
                return self._indexed(token)
        self.fail(f"expected a value, found {repr(token.text) if token.text else 'the end'}", token.column)

    def _call(self, function: Token) -> Node:
        opening, arguments = self.take(), []
        if self.next.text != ")":
            arguments.append(self._expression(_CONDITIONAL))
            while self.next.text == ",":
                self.take()
                arguments.append(self._expression(_CONDITIONAL))
        self.close(opening)
        return Node("call", function.text, tuple(arguments), function.column, self.end)

    def _indexed(self, first: Token) -> Node:
        name, name_end, indices = first.text.strip("`"), self.end, []
        while self.next.text == "[" or self.next.kind == "member":
            if (token := self.take()).kind == "member":
                name += token.text
                continue
            index = () if self.next.text == "]" else (self._expression(_CONDITIONAL),)
            self.close(token, "]")
            indices.append((index, self.end))
        node = Node("name", name, (), first.column, name_end)
        for index, end in indices:
            node = Node("index", "[]", (node, *index), first.column, end)
        node.end = self.end
        return node
