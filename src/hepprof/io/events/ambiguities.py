"""Operators that ROOT and Python group in different ways. Without brackets, either could be meant."""

from collections.abc import Sequence

from hepprof.errors import FormulaError
from hepprof.formula.root_syntax import COMPARISONS, Node

# By operator, those in its operands that bind tighter in Python and C++, but not to TTree::Draw.
_MISGROUPED = {**dict.fromkeys(("<<", ">>"), ("+", "-", "*", "/", "%", "<<", ">>")), "<": ("<<",), ">": (">>",)}


def refuse_ambiguous(text: str, node: Node, are_verdicts: Sequence[bool], is_python: bool) -> None:
    """`are_verdicts` says which operands are true or false by their form, and `is_python` that ROOT is not meant."""
    if node.kind == "unary" and node.label == "!" and not is_python and (power := node.operands[0]).is_bare("^"):
        base, exponent = (_text(text, part) for part in power.operands)
        _refuse(root=f"(!{base})^{exponent}", python=f"!({base}^{exponent})")
    if node.kind != "binary":
        return
    (left, right), operator = node.operands, node.label

    def regrouped(inner: Node) -> str:
        """The reading in which `operator` binds tighter than that of its operand `inner`."""
        first, second = (_text(text, part) for part in inner.operands)
        if inner is left:
            return f"{first} {inner.label} ({second} {operator} {_text(text, right)})"
        return f"({_text(text, left)} {operator} {first}) {inner.label} {second}"

    def as_parsed(inner: Node) -> str:
        first, second = (f"({_text(text, part)})" if part is inner else _text(text, part) for part in node.operands)
        return f"{first} {operator} {second}"

    for inner, is_other_verdict in zip(node.operands, reversed(are_verdicts), strict=True):
        if operator in ("&", "|") and inner.is_bare(*COMPARISONS) and not is_other_verdict:
            _refuse(root=as_parsed(inner), python=regrouped(inner))
        if operator in COMPARISONS and inner is right and inner.is_bare(*COMPARISONS):
            _refuse(root=as_parsed(inner), python=_chain(text, node, inner))
        if is_python:
            continue
        if operator in COMPARISONS and inner.is_bare(*COMPARISONS):
            _refuse(root=regrouped(inner), python=_chain(text, node, inner))
        if inner.is_bare(*_MISGROUPED.get(operator, ())):
            _refuse(root=regrouped(inner), python=as_parsed(inner))
    if is_python:
        return
    if (operator in ("*", "/", "%") and left.is_bare("%")) or (operator == "%" and left.is_bare("*", "/")):
        _refuse(root=regrouped(left), python=as_parsed(left))
    if operator == "^" and right.is_bare("^"):
        _refuse(root=regrouped(right), python=as_parsed(right))


def _text(text: str, node: Node) -> str:
    return text[node.start : node.end]


def _chain(text: str, node: Node, inner: Node) -> str:
    left, right = node.operands
    if inner is left:
        return f"{_text(text, left)} && {_text(text, left.operands[1])} {node.label} {_text(text, right)}"
    return f"{_text(text, left)} {node.label} {_text(text, right.operands[0])} && {_text(text, right)}"


def _refuse(root: str, python: str) -> None:
    raise FormulaError(f"ROOT can read this as {root:.80}, and Python as {python:.80}; write the one that you mean")
