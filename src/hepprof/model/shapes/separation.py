"""Formulas as sums of (a coefficient without some observables) times (a function of them without parameters)."""

import operator
from collections.abc import Sequence
from functools import reduce

from hepprof.formula.nodes import Call, Formula, Symbol, walk
from hepprof.formula.polynomials import Polynomial, multiplied_out
from hepprof.formula.structure import argument, small_whole_number
from hepprof.model.observables import Observable
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ONE

_MAX_TERMS = 2000
_PARAMETER, _AXIS, _COLUMN = 1, 2, 4


def separated(formula: Formula, *axes: Observable) -> list[tuple[Formula, Formula]] | None:
    """The pairs (coefficient, function of the axes) whose products add up to the formula; None if there are none."""
    return _Separation(axes).of(formula)


class _Separation:
    def __init__(self, axes: Sequence[Observable]) -> None:
        self._names = {x.name for x in axes}
        middles = [(x, argument((x.lower + x.upper) / 2)) for x in axes if x.is_finite]
        self._functions: list[Formula] = [x - middle for x, middle in middles]
        self._centred_axes: dict[str, Polynomial] = {x.name: {(i,): ONE, (): m} for i, (x, m) in enumerate(middles)}
        self._found: dict[int, Polynomial] = {}  # only for the nodes that hold an axis

    def of(self, formula: Formula) -> list[tuple[Formula, Formula]] | None:
        held: dict[int, int] = {}  # the kinds of symbols in each node
        for node in walk([formula]):
            kinds = 0
            for operand in node.operands:
                kinds |= held[id(operand)]
            if isinstance(node, Symbol):
                kinds = _PARAMETER if isinstance(node, Parameter) else _AXIS if node.name in self._names else _COLUMN
            held[id(node)] = kinds
            if not kinds & _AXIS:
                continue
            terms = self._expanded(node) if kinds != _AXIS else None
            if terms is None or len(terms) > _MAX_TERMS:
                if kinds & _PARAMETER:
                    return None
                terms = {(len(self._functions),): ONE}
                self._functions.append(node)
            self._found[id(node)] = terms
        return [
            (coefficient, reduce(operator.mul, (self._functions[index] for index in key), ONE))
            for key, coefficient in self._terms(formula).items()
        ]

    def _terms(self, node: Formula) -> Polynomial:
        return self._found.get(id(node), {(): node})

    def _centred(self, node: Formula) -> Polynomial:
        """The observable is measured from the middle of its range, or powers of x - mu would lose their digits."""
        return self._centred_axes.get(getattr(node, "name", "")) or self._terms(node)

    def _expanded(self, node: Formula) -> Polynomial | None:
        if not isinstance(node, Call):
            return None
        first, last = node.operands[0], node.operands[-1]
        match node.operation:
            case "neg":
                return multiplied_out(self._terms(first), {(): -ONE})
            case "add":
                return _sum(self._centred(first), self._centred(last))
            case "sub":
                return _sum(self._centred(first), multiplied_out(self._centred(last), {(): -ONE}))
            case "mul" if len(self._terms(first)) * len(self._terms(last)) <= 4 * _MAX_TERMS:
                return multiplied_out(self._terms(first), self._terms(last))
            case "div" if len(below := self._terms(last)) == 1:
                ((key, coefficient),) = below.items()
                inverse = tuple(range(len(self._functions), len(self._functions) + len(key)))
                self._functions += [1 / self._functions[index] for index in key]
                return multiplied_out(self._terms(first), {inverse: 1 / coefficient})
            case "pow" if (power := small_whole_number(last) or 0) > 0:
                terms = base = self._terms(first)
                for _ in range(power - 1):
                    if len(terms) * len(base) > 4 * _MAX_TERMS:
                        return None
                    terms = multiplied_out(terms, base)
                return terms
        return None


def _sum(first: Polynomial, second: Polynomial) -> Polynomial:
    return first | {key: first[key] + value if key in first else value for key, value in second.items()}
