"""How formulas depend on their parameters, as far as that decides whether they can take a value twice."""

import math
from collections.abc import Iterable
from typing import Any

from hepprof.formula.nodes import Call, Formula, constant_value, walk
from hepprof.model.parameters import Parameter

# The operations that are not linear, on the way from a parameter to the formula's value.
Form = tuple[str, ...]
POLYNOMIAL: Form = ("polynomial",)
TURNING: Form = ("turning",)
PERIODIC = ("sin", "cos", "tan", "mod")
_LINEAR = ("add", "sub", "neg", "mul", "div", "argument")


def shapes_in(components: Iterable[Any]) -> list[Any]:
    """All their shapes, the inner ones too. A user's formula counts as the built-in shape that it is, if any."""
    return [getattr(shape, "built_in", None) or shape for one in components for shape in one.shape.walk()]


def forms_of(formulas: Iterable[Formula]) -> dict[str, set[Form]]:
    """By name, each parameter's forms in these formulas. The empty form is a linear dependence."""
    roots = list(formulas)
    below: dict[int, dict[str, Form]] = {}
    for node in walk(roots):
        forms: dict[str, Form] = {node.name: ()} if isinstance(node, Parameter) else {}
        for place, operand in enumerate(node.operands):
            inner = below[id(operand)]
            if (step := _step(node, place)) or not forms.keys().isdisjoint(inner):
                inner = {name: _joined(node, forms.get(name), form, step) for name, form in inner.items()}
            forms.update(inner)
        below[id(node)] = forms
    found: dict[str, set[Form]] = {}
    for root in roots:
        for name, form in below[id(root)].items():
            found.setdefault(name, set()).add(form)
    return found


def _step(node: Formula, place: int) -> Form:
    """What a node does to its operand at this place."""
    if not isinstance(node, Call):
        return ("external",)
    if node.operation == "pow" and place == 0:
        power = constant_value(node.operands[1])
        return POLYNOMIAL if power is not None and power > 0 and power % 2 == 0 else (f"power {power}",)
    if node.operation in (*PERIODIC, "cosh", "abs"):
        return TURNING
    return () if node.operation in _LINEAR and (node.operation, place) != ("div", 1) else (node.operation,)


def _joined(node: Formula, other: Form | None, form: Form, step: Form) -> Form:
    """The form after a step, together with the `other` one that an earlier operand has."""
    form = form if form == step == POLYNOMIAL else (*form[:2], *step)
    if other is None:
        return form
    if {form, other} <= {(), POLYNOMIAL}:
        return POLYNOMIAL if getattr(node, "operation", "") == "mul" else form or other
    return TURNING


def degree_of(formula: Formula) -> float:
    """Its degree as a polynomial in all parameters together; infinite if it is none."""
    degrees: dict[int, float] = {}
    for node in walk([formula]):
        own, operation = [degrees[id(operand)] for operand in node.operands], getattr(node, "operation", "")
        if operation == "pow" and (power := constant_value(node.operands[1])) in (1, 2):
            degrees[id(node)] = power * own[0]
        elif operation in ("add", "sub", "neg") or not any(own):
            degrees[id(node)] = max(own, default=isinstance(node, Parameter))
        else:
            degrees[id(node)] = sum(own) if operation == "mul" or (operation == "div" and not own[1]) else math.inf
    return degrees[id(formula)]


def turns_back(forms: set[Form]) -> bool:
    """Whether a sum of formulas of these forms can fail to be monotonic."""
    return len(forms) > 1 or any(step in (*POLYNOMIAL, *TURNING) for form in forms for step in form)


def is_localised(form: Form) -> bool:
    """Whether the parameter may matter only near some value, as in exp(-(a - m)²) or max(0, 1 - |a - m|)."""
    return len(form) > 1 and form[:1] in (POLYNOMIAL, TURNING)


def beyond_squares(formulas: Iterable[Formula]) -> set[str]:
    """The parameters that enter otherwise than by their own squares, so that their signs matter."""
    roots = list(formulas)
    found = {root.name for root in roots if isinstance(root, Parameter)}
    for node in walk(roots):
        names = [operand.name for operand in node.operands if isinstance(operand, Parameter)]
        is_product = getattr(node, "operation", "") == "mul" and len(names) == 2 and names[0] == names[1]
        if names and not (is_product or (len(names) == 1 and _step(node, 0) == POLYNOMIAL)):
            found.update(names)
    return found
