"""What is left of formulas without their names and numbers. Generated code is shared by structure."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hepprof.formula.external import External
from hepprof.formula.nodes import Call, Constant, Formula, Operand, Symbol, as_formula, call, constant_value

# One node: its operation; an input's position, a constant in hex, or an external's (position, partial); its operands.
Step = tuple[str, Any, tuple[int, ...]]


class Tape(NamedTuple):
    """Formulas as steps, with no subexpression twice."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


class Recording(NamedTuple):
    tape: Tape
    inputs: list[Formula]
    functions: list[Any]


def argument(value: Operand) -> Formula:
    """Mark a formula that is the same for all events. Generated code gets its value, and does not look inside."""
    return Call("argument", (as_formula(value),))


def small_whole_number(formula: Formula) -> int | None:
    value = constant_value(formula)
    return int(value) if value is not None and abs(value) <= 12 and value.is_integer() else None


def record(formulas: Sequence[Formula]) -> Recording:
    """The tape, with the symbols and arguments that are its inputs and the functions of its externals."""
    inputs: dict[object, tuple[int, Formula]] = {}
    functions: dict[Any, int] = {}
    steps: dict[Step, int] = {}
    place: dict[int, int] = {}
    parents: list[Any] = []
    pending: list[Iterator[Any]] = [iter(formulas)]
    while True:
        for node in pending[-1]:
            if id(node) in place:
                continue
            if (kind := type(node)) is Constant:
                place[id(node)] = steps.setdefault(("constant", node.value.hex(), ()), len(steps))
            elif node.operation != "argument" if kind is Call else kind is External:
                parents.append(node)
                pending.append(iter(node.operands))
                break
            else:
                inner = node.operands[0] if kind is Call else node
                key = inner.name if isinstance(inner, Symbol) else id(inner)
                position = inputs.setdefault(key, (len(inputs), inner))[0]
                place[id(node)] = steps.setdefault(("input", position, ()), len(steps))
        else:
            if not parents:
                break
            pending.pop()
            own = (node := parents.pop()).operands
            operands = (place[id(own[0])], place[id(own[1])]) if len(own) == 2 else tuple([place[id(o)] for o in own])
            if type(node) is Call:
                place[id(node)] = steps.setdefault((node.operation, None, operands), len(steps))
            else:
                detail = functions.setdefault(node.function, len(functions)), node.by
                place[id(node)] = steps.setdefault(("external", detail, operands), len(steps))
    tape = Tape(tuple(steps), tuple([place[id(formula)] for formula in formulas]))
    return Recording(tape, [inner for _, inner in inputs.values()], list(functions))


def replay(
    tape: Tape, inputs: Sequence[Formula], functions: Sequence[Any], build: Callable[..., Formula] = call
) -> list[Formula]:
    """The tape's formulas, over these inputs and functions. `build(operation, *operands)` makes each node."""
    nodes: list[Formula] = []
    for operation, detail, places in tape.steps:
        operands = [nodes[place] for place in places]
        if operation == "input":
            nodes.append(inputs[detail])
        elif operation == "constant":
            nodes.append(Constant(float.fromhex(detail)))
        elif operation == "external":
            nodes.append(External(functions[detail[0]], operands, detail[1]))
        else:
            nodes.append(build(operation, *operands))
    return [nodes[place] for place in tape.outputs]


def simplified(formulas: Sequence[Formula]) -> list[Formula]:
    """The same formulas, with equal subexpressions made one object."""
    return replay(*record(formulas))
