"""Derivatives of formulas, as formulas."""

from hepprof.formula.functions import where
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, as_formula, constant_value, walk
from hepprof.formula.operations import OPERATIONS

# The branches of `where` that lead to a node: (id of the condition, branch taken) -> condition.
# A branch not taken may be NaN, and 0 * NaN is NaN, so its share is selected away, not multiplied away.
_Guards = dict[tuple[int, bool], Formula]
_Share = tuple[Formula, _Guards]


def gradient(formula: Formula) -> dict[str, Formula]:
    """The partial derivative by each symbol's name, in one reverse sweep. Zero ones are left out."""
    shares: dict[int, list[_Share]] = {id(formula): [(Constant(1), {})]}
    by_name: dict[str, list[_Share]] = {}
    for node in reversed(walk([formula])):
        received = shares.get(id(node))
        if received is None:
            continue
        if isinstance(node, Symbol):
            by_name.setdefault(node.name, []).extend(received)
        elif isinstance(node, Call):
            common = {key: test for key, test in received[0][1].items() if all(key in g for _, g in received)}
            for operand, share in _pass_down(node, _total(received, common), common):
                if constant_value(share[0]) != 0:
                    shares.setdefault(id(operand), []).append(share)
    return {name: _total(received, {}) for name, received in by_name.items()}


def _pass_down(node: Call, adjoint: Formula, guards: _Guards) -> list[tuple[Formula, _Share]]:
    if node.operation == "where":
        test, if_true, if_false = node.operands
        return [
            (branch, (adjoint, {**guards, (id(test), taken): test}))
            for branch, taken in ((if_true, True), (if_false, False))
        ]
    partials = OPERATIONS[node.operation].partials
    if partials is None:
        return []
    slopes = partials(node, *node.operands)
    return [(operand, (adjoint * slope, guards)) for operand, slope in zip(node.operands, slopes, strict=True)]


def _total(shares: list[_Share], kept: _Guards) -> Formula:
    """The sum of the shares, with every guard applied but those in `kept`."""
    total = as_formula(0)
    for share, guards in shares:
        for key, test in guards.items():
            if key not in kept:
                share = where(test, share, 0) if key[1] else where(test, 0, share)
        total = total + share
    return total
