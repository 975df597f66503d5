"""Derivatives of formulas, as formulas."""

from collections.abc import Collection, Sequence

from hepprof.formula.external import External
from hepprof.formula.functions import where
from hepprof.formula.nodes import Call, Constant, Formula, Operand, Symbol, as_formula, constant_value, walk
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
        elif node.operands:
            common = {key: test for key, test in received[0][1].items() if all(key in g for _, g in received)}
            for operand, share in _pass_down(node, _total(received, common), common):
                if constant_value(share[0]) != 0:
                    shares.setdefault(id(operand), []).append(share)
    return {name: _total(received, {}) for name, received in by_name.items()}


def _pass_down(node: Formula, adjoint: Formula, guards: _Guards) -> list[tuple[Formula, _Share]]:
    if isinstance(node, Call) and node.operation == "where":
        test, if_true, if_false = node.operands
        return [
            (branch, (adjoint, {**guards, (id(test), taken): test}))
            for branch, taken in ((if_true, True), (if_false, False))
        ]
    slopes = _partials(node)
    return [(operand, (adjoint * slope, guards)) for operand, slope in zip(node.operands, slopes, strict=False)]


def _total(shares: list[_Share], kept: _Guards) -> Formula:
    """The sum of the shares, with every guard applied but those in `kept`."""
    total = as_formula(0)
    for share, guards in shares:
        for key, test in guards.items():
            if key not in kept:
                share = where(test, share, 0) if key[1] else where(test, 0, share)
        total = total + share
    return total


def tangents(formulas: Sequence[Formula], names: Collection[str]) -> list[dict[str, Formula]]:
    """Each formula's partial derivatives by the named symbols, in one forward sweep. Zero ones are left out.

    Unlike in `gradient`, the derivatives of what is the same for all events are the same for all events
    too, so they stay out of a loop over them.
    """
    found: dict[int, dict[str, Formula]] = {}
    for node in walk(formulas):
        incoming = [found[id(operand)] for operand in node.operands]
        own = found[id(node)] = {}
        if isinstance(node, Symbol) and node.name in names:
            own[node.name] = Constant(1)
        elif isinstance(node, Call) and node.operation == "where":
            _, if_true, if_false = incoming
            for name in if_true | if_false:
                own[name] = where(node.operands[0], if_true.get(name, 0), if_false.get(name, 0))
        elif any(incoming):
            for slope, operand in zip(_partials(node), incoming, strict=False):
                for name, tangent in operand.items():
                    own[name] = own[name] + slope * tangent if name in own else slope * tangent
    return [{n: slope for n, slope in found[id(f)].items() if constant_value(slope) != 0} for f in formulas]


def _partials(node: Formula) -> Sequence[Operand]:
    if isinstance(node, External):
        return [node.partial(index) for index in range(len(node.operands))]
    assert isinstance(node, Call)
    partials = OPERATIONS[node.operation].partials
    return () if partials is None else partials(node, *node.operands)
