"""What a loop must really add up for each row, to give the sums of some formulas.

The derivatives of a density are mostly the same few products of columns, times factors that no row changes. Multiplied
out, each product is summed once, and the factors are applied after the loop.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hepprof.formula.nodes import Call, Constant, Formula, Symbol, constant_value, walk
from hepprof.formula.polynomials import Polynomial, multiplied_out

# The factor of each product of formulas that vary with the row, which are given by their sorted positions in a list.
_MOST_TERMS = 32
_COST_OF_A_SUM = 2  # in operations: it is loaded and stored
_ZERO, _ONE = Constant(0), Constant(1)


class Plan(NamedTuple):
    """Each output as a combination of sums.

    Attributes:
        rows: The formulas to sum. The first is for the first output.
        terms: For each output, (factor, position in `rows`). No factor depends on the row.
        logarithm: Empty, or the w and f of a term w log(f) that belongs to the first of the `rows`.
    """

    rows: list[Formula]
    terms: list[list[tuple[Formula, int]]]
    logarithm: list[Formula]


def planned(outputs: Sequence[Formula], columns: Collection[str]) -> Plan:
    """For formulas whose equal parts are one object. The first is summed as it stands, and keeps all its digits."""
    varying, first, logarithm = _varying(outputs, columns), _addends(outputs[0]), list[Formula]()
    if _is(first[0], "mul") and _is(last := first[0].operands[1], "log") and last in varying:
        logarithm = [first.pop(0).operands[0], last.operands[0]]
    value = sum(first, _ZERO)
    expansion = _Expansion(outputs, varying)
    plain = Plan([value, *outputs[1:]], [[(_ONE, index)] for index in range(len(outputs))], logarithm)
    expanded = Plan([value, *expansion.rows], [[(_ONE, 0)], *expansion.terms], logarithm)
    return min(plain, expanded, key=lambda p: len(_varying(p.rows + logarithm, columns)) + _COST_OF_A_SUM * len(p.rows))


class _Expansion:
    """All outputs but the first, multiplied out. What that computes anyway is left whole, such as x - mean."""

    def __init__(self, outputs: Sequence[Formula], varying: set[Formula]) -> None:
        self._varying, self._factors, self._found = varying, list[Formula](), dict[Formula, Polynomial]()
        self._products: dict[tuple[int, ...], Formula] = {(): _ONE}
        self._uses = Counter[int]()
        addends = {term: None for output in outputs[1:] for term in _addends(output) if _is(term, "mul")}
        # So is a factor of several terms, such as a score in an outer product.
        shared, whole = Counter(factor for term in addends for factor in term.operands), set(walk(outputs[:1]))
        for node in walk(outputs[1:]):
            if node in varying:
                if (found := self._expanded(node, node in whole)) is None:
                    found = self._factor(node)
                self._found[node] = self._gathered(found) if shared[node] > 1 and len(found) > 1 else found
        polynomials = [{} if constant_value(output) == 0 else self._of(output) for output in outputs[1:]]
        places = {key: index for index, key in enumerate(dict.fromkeys(k for own in polynomials for k in own), 1)}
        self._uses.update(index for key in places for index in set(key))
        self.rows = list(map(self._product, places))
        self.terms = [[(factor, places[key]) for key, factor in own.items()] for own in polynomials]

    def _of(self, node: Formula) -> Polynomial:
        return self._found[node] if node in self._varying else {(): node}

    def _factor(self, node: Formula, scale: Formula = _ONE) -> Polynomial:
        self._factors.append(node)
        return {(len(self._factors) - 1,): scale}

    def _expanded(self, node: Formula, is_whole: bool) -> Polynomial | None:
        if not isinstance(node, Call):
            return None
        first, last = node.operands[0], node.operands[-1]
        if node.operation == "neg":
            return multiplied_out(self._of(first), {(): -_ONE})
        if node.operation == "div" and last not in self._varying:
            return multiplied_out(self._of(first), {(): 1 / last})
        if node.operation == "mul" and not (is_whole and first in self._varying and last in self._varying):
            left, right = self._of(first), self._of(last)
            return multiplied_out(left, right) if len(left) * len(right) <= _MOST_TERMS else None
        if node.operation in ("add", "sub") and not is_whole:
            left, right = (
                self._of(first),
                multiplied_out(self._of(last), {(): _ONE if node.operation == "add" else -_ONE}),
            )
            total = left | {key: left[key] + factor if key in left else factor for key, factor in right.items()}
            return {key: factor for key, factor in total.items() if constant_value(factor) != 0}
        return None

    def _gathered(self, polynomial: Polynomial) -> Polynomial:
        """As one factor, with a common number taken out."""
        self._uses.update(index for key in polynomial for index in set(key))
        number = constant_value(next(iter(polynomial.values()))) or 1.0
        scale = Constant(number if all(abs(constant_value(f) or 0) == abs(number) for f in polynomial.values()) else 1)
        total: Formula = _ZERO
        for key, factor in polynomial.items():
            own, product = factor / scale, self._product(key)
            total = total - product if constant_value(own) == -1 else total + own * product
        return self._factor(total, scale)

    def _product(self, key: tuple[int, ...]) -> Formula:
        """The commonest factors come first, so that products share their beginnings."""
        key = tuple(sorted(key, key=lambda index: -self._uses[index]))
        for count in range(1, len(key) + 1):
            if key[:count] not in self._products:
                self._products[key[:count]] = self._products[key[: count - 1]] * self._factors[key[count - 1]]
        return self._products[key]


def _varying(formulas: Sequence[Formula], columns: Collection[str]) -> set[Formula]:
    varying: set[Formula] = set()
    for node in walk(formulas):
        if node.name in columns if isinstance(node, Symbol) else not varying.isdisjoint(node.operands):
            varying.add(node)
    return varying


def _is(node: Formula, operation: str) -> bool:
    return isinstance(node, Call) and node.operation == operation


def _addends(formula: Formula) -> list[Formula]:
    """Those of a + b + c, in this order."""
    later = []
    while _is(formula, "add"):
        formula, last = formula.operands
        later.append(last)
    return [formula, *reversed(later)]
