"""A cut, weight or observable, bound to a table's columns as a list of steps. Nothing in its text is run as code."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Indices
from hepprof.errors import FormulaError, InputError, unknown_name
from hepprof.formula.root_functions import TRUTH_VALUES
from hepprof.formula.root_syntax import COMPARISONS, Node, fail_at, fold, number_value, parse_syntax
from hepprof.io.events.ambiguities import refuse_ambiguous
from hepprof.io.events.columns import OpenList, Scope
from hepprof.io.events.operators import BINARY, UNARY, Operator, choose, function, real, truth
from hepprof.io.events.tables import Table

MAX_STEPS = 200_000  # with every alias written out
MAX_ALIAS_DEPTH = 20
TREE_WEIGHT = "Weight$"
_PYTHONS_OWN = re.compile(r"\b(and|or|not|where|True|False)\b|\b(np|numpy|math|hp)\.|[`~]")
_SIZE = re.compile(r"@?(.+)\.size")
_REDUCTIONS = {"Sum$": 1, "Length$": 1, "Max$": 1, "Min$": 1, "MaxIf$": 2, "MinIf$": 2}
_VERDICTS = (*COMPARISONS, "&&", "||")


class _Element(NamedTuple):
    """A column with the indices written after it; None for one that is left open."""

    name: str
    indices: tuple["Code | None", ...] = ()

    def read(self, scope: Scope) -> Any:
        values = [None if index is None else index.run(scope) for index in self.indices]
        return scope.read(self.name, values, [index is None or index.is_number for index in self.indices])


@dataclass(eq=False, repr=False)
class Code:
    """Steps for a stack, each with the number of values that it takes.

    `elements` are the columns that set the length of a loop over lists. `alone` is set if it is nothing but one.
    """

    steps: list[tuple[int, Operator]]
    elements: list[_Element] = field(default_factory=list)
    alone: _Element | None = None
    is_number: bool = False
    is_verdict: bool = False

    def run(self, scope: Scope) -> Any:
        stack: list[Any] = []
        for count, operator in self.steps:
            first = len(stack) - count
            stack[first:] = [np.asarray(operator(scope, *stack[first:]))]
        return stack[0]


class Expression(NamedTuple):
    """`may_be_roots` says that `TTree::Draw` could be meant. `is_product` is true of `w * (x > 0)` and `c ? w : 0`."""

    text: str
    code: Code
    may_be_roots: bool
    is_product: bool


class Binder:
    """Turns texts into expressions over one table, and collects the `columns` that they read.

    `renames` maps a name, or one element such as `pt[0]`, to what is read in its place.
    """

    def __init__(self, table: Table, renames: Mapping[str, str] | None = None) -> None:
        self._table, self._known, self._renames = table, set(table.names), renames or {}
        self._bound: dict[str, Expression] = {}
        self._within: list[str] = []
        self._steps_left = MAX_STEPS
        self._is_python = False
        self.columns: dict[str, None] = {}
        self.reads_tree_weight = False

    def __call__(self, text: str) -> Expression:
        if text not in self._bound:
            self._steps_left, self._is_python = MAX_STEPS, self._table.tree is None or bool(_PYTHONS_OWN.search(text))
            try:
                tree = self._syntax(text)
                is_product = tree.kind == "conditional" or (tree.kind == "binary" and tree.label in "*/")
                is_product |= tree.kind == "call" and tree.label.endswith("where")
                self._bound[text] = Expression(text, self._code(text, tree), not self._is_python, is_product)
            except FormulaError as error:
                raise InputError(f"{self._table.place}: {error}") from None
        return self._bound[text]

    def _syntax(self, text: str) -> Node:
        """A column's whole name needs no backticks."""
        is_name = text in self._known or (self._table.tree is None and self._table.look_further(text))
        return Node("name", text, (), 0, len(text)) if is_name else parse_syntax(text)

    def _code(self, text: str, tree: Node) -> Code:
        def visit(node: Node, operands: Sequence[Code]) -> Code:
            try:
                self._spend(1)
                refuse_ambiguous(text, node, [operand.is_verdict for operand in operands], self._is_python)
                return self._visit(text, node, operands, chained)
            except FormulaError as error:
                fail_at(text, node.start, str(error))

        chained: dict[Node, Code] = {}
        return fold(tree, visit)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise FormulaError(f"with its aliases written out, this is over the limit of {MAX_STEPS:,} operations")

    def _visit(self, text: str, node: Node, operands: Sequence[Code], chained: dict[Node, Code]) -> Code:
        match node.kind:
            case "number":
                return _constant(number_value(node.label))
            case "name":
                return self._name(node.label)
            case "index":
                spelt = text[node.start : node.end].replace(" ", "").strip("()")
                return self._name(spelt) if spelt in self._renames or spelt in self._known else _indexed(*operands)
            case "call":
                return self._call(node.label, operands)
            case "conditional":
                return _applied(choose, operands)
            case "unary" if node.label == "~" and operands[0].is_number:
                return _constant(~int(number_value(node.operands[0].label)))
            case "unary":
                return _applied(UNARY[node.label], operands, is_verdict=node.label in "!~")
        left, right = operands
        if node.label in COMPARISONS:
            chained[node] = Code(list(right.steps), list(right.elements))
            if node.operands[0].is_bare(*COMPARISONS):  # Python's a < b < c
                self._spend(len(right.steps))
                further = _applied(BINARY[node.label], [chained[node.operands[0]], right])
                return _applied(BINARY["&&"], [left, further], is_verdict=True)
        is_verdict = node.label in _VERDICTS or (node.label in ("&", "|") and left.is_verdict and right.is_verdict)
        return _applied(BINARY[node.label], operands, is_verdict)

    def _name(self, name: str) -> Code:
        tree = self._table.tree
        if name in self._renames and "=" not in self._within:
            return self._written_out("=", self._renames[name])
        if name in self._known or (not (tree and name in tree.aliases) and name not in _SPECIAL and self._finds(name)):
            column = name if name in self._known else self._table.look_further(name) or name
            self.columns[column] = None
            return _read(_Element(column))
        if tree and name in tree.aliases:
            return self._written_out(name, tree.aliases[name])
        if name in _SPECIAL:
            self.reads_tree_weight |= name == TREE_WEIGHT
            return Code([(0, _SPECIAL[name])])
        if any(known.startswith(f"{name}[") for known in self._known):  # a table's column "pt[0]"; its index follows
            return Code([(0, _SPECIAL["pi"])])
        known = [*self._table.names, *(tree.aliases if tree else ())]
        raise FormulaError(unknown_name("branch" if "=" in self._within else "column", name, known))

    def _finds(self, name: str) -> bool:
        return self._table.look_further(name) is not None

    def _written_out(self, name: str, text: str) -> Code:
        if name in self._within or len(self._within) >= MAX_ALIAS_DEPTH:
            raise FormulaError(f"alias {name!r} holds itself, or lies over {MAX_ALIAS_DEPTH} aliases deep")
        self._within.append(name)
        try:
            return self._code(text, self._syntax(text))
        finally:
            self._within.pop()

    def _call(self, name: str, arguments: Sequence[Code]) -> Code:
        if (sized := _SIZE.fullmatch(name)) and not arguments and (element := self._name(sized[1]).alone):
            return Code([(0, partial(_length, element))])
        if name not in (*_REDUCTIONS, "Alt$"):
            return _applied(function(name, len(arguments)), arguments)
        if len(arguments) != (count := _REDUCTIONS.get(name, 2)):
            raise FormulaError(f"{name} takes {count} argument(s), not {len(arguments)}")
        if name == "Alt$":
            return _applied(partial(_alternative, arguments[0]), arguments[1:])
        return Code([(0, partial(_reduced, name, tuple(arguments)))])


def _constant(value: float) -> Code:
    array = np.asarray(value)
    return Code([(0, lambda _scope: array)], is_number=True)


def _read(element: _Element) -> Code:
    within = [inner for index in element.indices if index is not None for inner in index.elements]
    return Code([(0, element.read)], [element, *within], element)


def _indexed(target: Code, index: Code | None = None) -> Code:
    if target.alone is None:
        raise FormulaError("only a column can take an index")
    return _read(target.alone._replace(indices=(*target.alone.indices, index)))


def _applied(operator: Operator, operands: Sequence[Code], is_verdict: bool = False) -> Code:
    """The first operand's lists are taken over, so that a long sum is bound in linear time."""
    steps, elements = (operands[0].steps, operands[0].elements) if operands else ([], [])
    for operand in operands[1:]:
        steps += operand.steps
        elements += operand.elements
    steps.append((len(operands), operator))
    return Code(steps, elements, is_verdict=is_verdict)


def _alternative(first: Code, scope: Scope, otherwise: Any) -> Any:
    own = scope.anew(scope.as_root, has_alternative=True)
    values = first.run(own)
    scope.contested |= own.contested
    return values if own.missing is None else np.where(own.missing, real(otherwise), real(values))


def _length(element: _Element, scope: Scope) -> Any:
    try:
        element.read(Scope(scope.events, scope.rows, scope.size))
    except OpenList as found:
        return found.lengths
    raise InputError(f"{scope.events.table.place}: column {element.name!r} holds no lists, so it has no size()")


def _reduced(name: str, arguments: tuple[Code, ...], scope: Scope) -> Any:
    """Taken once for all the events of a chunk, so that a sum inside another does not multiply the work."""
    events, size = scope.events, len(scope.events.numbers)
    if (key := (name, arguments, scope.as_root)) not in events.reduced:
        inner = _instances(arguments, Scope(events, np.arange(size), size, scope.as_root))
        values, *test = (np.broadcast_to(argument.run(inner), inner.size) for argument in arguments)
        kept = truth(inner, test[0]) if test else np.ones(inner.size, bool)
        kept = kept if inner.missing is None else kept & ~inner.missing
        events.reduced[key] = _REDUCE[name[:3]](real(values)[kept], inner.row_numbers()[kept], size), inner.contested
    result, contested = events.reduced[key]
    scope.contested |= contested
    return result[scope.rows]


def _instances(arguments: Sequence[Code], scope: Scope) -> Scope:
    """A scope that loops over every open index. As in ROOT, lists run side by side, as far as the shortest."""
    while True:
        lengths = []
        for element in (element for argument in arguments for element in argument.elements):
            try:
                element.read(scope.anew(scope.as_root))
            except OpenList as found:
                lengths.append(found.lengths)
        if not lengths:
            return scope
        shortest = np.min(lengths, axis=0)
        rows, *loop = (np.repeat(outer, shortest) for outer in (scope.row_numbers(), *scope.loop))
        loop.append(np.arange(len(rows)) - np.repeat(np.cumsum(shortest) - shortest, shortest))
        scope = Scope(scope.events, rows, len(rows), scope.as_root, tuple(loop))


def _extreme(function: np.ufunc, values: Any, rows: Indices, size: int) -> Any:
    """0 for an event without elements, as in ROOT."""
    result, starts = np.zeros(size), np.flatnonzero(np.diff(rows, prepend=-1))
    result[rows[starts]] = function.reduceat(values, starts)
    return result


def _iteration(scope: Scope) -> Any:
    rows = scope.row_numbers()
    return np.arange(scope.size) - np.searchsorted(rows, rows)


_REDUCE: dict[str, Callable[[Any, Indices, int], Any]] = {
    "Sum": lambda values, rows, size: np.bincount(rows, values, size),
    "Len": lambda _values, rows, size: np.bincount(rows, minlength=size),
    "Max": partial(_extreme, np.maximum),
    "Min": partial(_extreme, np.minimum),
}
_SPECIAL: dict[str, Operator] = {
    **{name: partial(lambda value, _scope: value, bool(value)) for name, value in TRUTH_VALUES.items()},
    "pi": lambda _scope: np.pi,
    **dict.fromkeys(("Entry$", "LocalEntry$"), lambda scope: np.asarray(scope.events.numbers)[scope.rows]),
    "Entries$": lambda scope: scope.events.table.tree.entries if scope.events.table.tree else np.nan,
    "Iteration$": _iteration,
    TREE_WEIGHT: lambda scope: scope.events.table.tree.weight if scope.events.table.tree else 1.0,
}
