"""The expression graph, and the Python operators that build it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from hepprof.errors import FormulaError

Operand: TypeAlias = "Formula | float"
_REAL = (float, int, numbers.Real)  # the test for the last is slow


class Formula:
    """An immutable expression. Arithmetic on parameters and numbers builds one."""

    __array_ufunc__ = None  # so that `np.float64(2) * mu` comes to our operators
    operands: tuple[Formula, ...] = ()
    _sources: tuple[Formula, ...] | None = None

    def with_operands(self, operands: Sequence[Formula]) -> Formula:
        """The same operation on other operands; a leaf is its own copy."""
        return self

    def __add__(self, other: Operand) -> Formula:
        return call("add", self, other)

    def __radd__(self, other: Operand) -> Formula:
        return call("add", other, self)

    def __sub__(self, other: Operand) -> Formula:
        return call("sub", self, other)

    def __rsub__(self, other: Operand) -> Formula:
        return call("sub", other, self)

    def __mul__(self, other: Operand) -> Formula:
        if hasattr(other, "observables"):  # an acceptance times a shape, which the shape builds
            return NotImplemented
        return call("mul", self, other)

    def __rmul__(self, other: Operand) -> Formula:
        return call("mul", other, self)

    def __truediv__(self, other: Operand) -> Formula:
        return call("div", self, other)

    def __rtruediv__(self, other: Operand) -> Formula:
        return call("div", other, self)

    def __pow__(self, other: Operand) -> Formula:
        return call("pow", self, other)

    def __rpow__(self, other: Operand) -> Formula:
        return call("pow", other, self)

    def __neg__(self) -> Formula:
        return call("neg", self)

    def __pos__(self) -> Formula:
        return self

    def __abs__(self) -> Formula:
        return call("abs", self)

    def __lt__(self, other: Operand) -> Formula:
        return call("less", self, other)

    def __le__(self, other: Operand) -> Formula:
        return call("less_equal", self, other)

    def __gt__(self, other: Operand) -> Formula:
        return call("less", other, self)

    def __ge__(self, other: Operand) -> Formula:
        return call("less_equal", other, self)

    def __and__(self, other: Operand) -> Formula:
        return call("and", self, other)

    def __or__(self, other: Operand) -> Formula:
        return call("or", self, other)

    def __invert__(self) -> Formula:
        return call("not", self)

    def __bool__(self) -> bool:
        raise FormulaError(
            "a formula has no truth value before the fit; use hp.where, hp.minimum or hp.maximum "
            "in place of if, min or max"
        )

    def __float__(self) -> float:
        raise FormulaError("a formula is not a number; use hp.exp, hp.log, ... in place of math or numpy")


class Constant(Formula):
    """A number."""

    def __init__(self, value: float) -> None:
        self.value = float(value)

    def __repr__(self) -> str:
        return repr(self.value)


class Symbol(Formula):
    """A named leaf. Symbols of one name are the same variable."""

    name: str

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Call(Formula):
    """An operation from `operations.OPERATIONS`, applied to other formulas."""

    def __init__(self, operation: str, operands: tuple[Formula, ...]) -> None:
        self.operation = operation
        self.operands = operands

    def with_operands(self, operands: Sequence[Formula]) -> Formula:
        return call(self.operation, *operands)

    def __repr__(self) -> str:
        return f"<formula of {', '.join(dict.fromkeys(symbol.name for symbol in symbols([self])))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, because a sum of a thousand terms is deeper than pickle can recurse.
        nodes = walk([self])
        position = {id(node): index for index, node in enumerate(nodes)}
        steps = [
            (node.operation, [position[id(operand)] for operand in node.operands]) if isinstance(node, Call) else node
            for node in nodes
        ]
        return _rebuild, (steps,)


def _rebuild(steps: list[Formula | tuple[str, list[int]]]) -> Formula:
    nodes: list[Formula] = []
    for step in steps:
        nodes.append(Call(step[0], tuple(nodes[i] for i in step[1])) if isinstance(step, tuple) else step)
    return nodes[-1]


IMAGINARY = Symbol("1j")
"""The imaginary unit. `complex_numbers.parts` takes it out again, before anything is computed."""


def as_formula(value: Operand | complex) -> Formula:
    """A formula as it is, or a number as a constant."""
    if isinstance(value, Formula):
        return value
    if isinstance(value, _REAL):
        return Constant(value)
    if isinstance(value, complex):
        return value.real + value.imag * IMAGINARY
    hint = "; hp.parse turns text into a formula" if isinstance(value, str) else ""
    raise FormulaError(f"expected a number, parameter or formula, not {type(value).__name__}{hint}")


def constant_value(formula: Formula) -> float | None:
    """The number that a formula is, if it is one."""
    return formula.value if isinstance(formula, Constant) else None


def call(operation: str, *arguments: Operand) -> Formula:
    """Apply an operation, leaving out the zeros and ones that differentiation produces."""
    operands: tuple[Any, ...] = arguments
    for operand in operands:
        if not isinstance(operand, Formula):
            operands = tuple(map(as_formula, arguments))
            break
    first: Formula = operands[0]
    last: Formula = operands[-1]
    if type(first) is not Constant and type(last) is not Constant:
        return Call(operation, operands)
    left, right = first.value if type(first) is Constant else None, last.value if type(last) is Constant else None
    if None not in (left, right) or left in (0, 1) or right in (0, 1):
        return _simplified(operation, operands, left, right)
    return Call(operation, operands)


def _simplified(operation: str, operands: tuple[Formula, ...], left: float | None, right: float | None) -> Formula:
    first, last = operands[0], operands[-1]
    match operation, left, right:
        case ("add", 0, _) | ("mul", 1, _) | ("mul", _, 0):
            return last
        case ("add" | "sub", _, 0) | ("mul" | "div" | "pow", _, 1) | ("mul" | "div", 0, _):
            return first
        case "sub", 0, _:
            return call("neg", last)
        case "pow", _, 0:
            return Constant(1)
        case "neg", float(value), _:
            return Constant(-value)
        case "add", float(left), float(right):
            return Constant(left + right)
        case "sub", float(left), float(right):
            return Constant(left - right)
        case "mul", float(left), float(right):
            return Constant(left * right)
        case "div", float(left), float(right) if right:
            return Constant(left / right)
    return Call(operation, operands)


def walk(roots: Iterable[Formula], skips: Callable[[Symbol], bool] | None = None) -> list[Formula]:
    """Every node beneath the roots, once, each after its operands.

    It does not enter a node that is known to hold only symbols that it `skips`, such as a large yield.
    """
    ordered: list[Formula] = []
    seen: set[int] = set()
    parents: list[Formula] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if id(node) not in seen:
                seen.add(id(node))
                if node.operands and not (skips and node._sources and _holds_only(node._sources, skips)):
                    parents.append(node)
                    pending.append(iter(node.operands))
                    break
                ordered.append(node)
        else:
            pending.pop()
            if parents:
                ordered.append(parents.pop())
    return ordered


def _holds_only(sources: Sequence[Formula], wanted: Callable[[Symbol], bool]) -> bool:
    return all(isinstance(source, Symbol) and wanted(source) for source in sources)


def sources_of(formula: Formula) -> tuple[Formula, ...]:
    """The symbols and externals in it, in the order of `walk`. It keeps them, for the many checks that ask."""
    if formula._sources is None:
        if not formula.operands:
            return () if isinstance(formula, Constant) else (formula,)
        found: dict[int, Formula] = {}
        seen: set[int] = set()
        pending: list[Any] = [formula]
        while pending:
            if (kind := type(node := pending.pop())) is tuple:  # an external, after its operands
                found[id(node[0])] = node[0]
            elif kind is not Constant and id(node) not in seen:
                seen.add(id(node))
                if node._sources is not None:
                    found.update(zip(map(id, node._sources), node._sources, strict=True))
                elif kind is Call:
                    pending += node.operands[::-1]
                else:
                    pending += ((node,), *node.operands[::-1])
        formula._sources = tuple(found.values())
    return formula._sources


def symbols(roots: Iterable[Formula]) -> list[Symbol]:
    """The symbol objects beneath the roots, in order of appearance."""
    roots = tuple(roots)
    # Together, so that parts which many of them share are passed once.
    whole = roots[0] if len(roots) == 1 else Call("", roots)
    return [node for node in sources_of(whole) if isinstance(node, Symbol)]


def substitute(formula: Formula, replacements: Mapping[str, Operand]) -> Formula:
    """The formula with the named symbols replaced. Parts without them stay the same objects."""
    replaced: dict[int, Formula] = {}
    for node in walk([formula], lambda symbol: symbol.name not in replacements):
        if not replaced.keys().isdisjoint(map(id, node.operands)):
            replaced[id(node)] = node.with_operands([replaced.get(id(operand), operand) for operand in node.operands])
        elif isinstance(node, Symbol) and (new := replacements.get(node.name, node)) is not node:
            replaced[id(node)] = as_formula(new)
    return replaced.get(id(formula), formula)
