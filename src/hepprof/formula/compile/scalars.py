"""A formula of a few parameters as machine code, with its first and second derivatives."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from hepprof.formula.derivatives import gradient
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, walk
from hepprof.formula.structure import Step, Tape, replay, small_whole_number

if TYPE_CHECKING:
    from hepprof.formula.compile.native import NativeLoop

_MOST_SYMBOLS = 40  # the second derivatives are straight-line code, which grows with the square of this


class ScalarLoop(NamedTuple):
    """The loop takes the values of `names` and then `numbers`, and no rows.

    It writes the value, the derivative by each name, and the second derivative by each of the `pairs` of them.
    """

    loop: "NativeLoop"
    names: list[str]
    numbers: list[float]
    pairs: list[tuple[int, int]]


def scalar_loop(formula: Formula) -> ScalarLoop | None:
    """None if the formula is too large, or calls Python. Those that differ only in their numbers share their code."""
    steps, place, names, numbers = list[Step](), dict[int, int](), dict[str, int](), list[float]()
    for node in walk([formula]):
        if isinstance(node, Call):
            operands = [place[id(operand)] for operand in node.operands]
            if node.operation == "argument":
                place[id(node)] = operands[0]
                continue
            if node.operation == "pow" and (power := small_whole_number(node.operands[1])) is not None:
                operands[1] = len(steps)
                steps.append(("constant", float(power).hex(), ()))
            steps.append((node.operation, None, tuple(operands)))
        elif isinstance(node, Constant):
            numbers.append(node.value)
            steps.append(("input", -len(numbers), ()))
        elif isinstance(node, Symbol):
            steps.append(("input", names.setdefault(node.name, len(names)), ()))
        else:
            return None
        place[id(node)] = len(steps) - 1
    if len(names) > _MOST_SYMBOLS:
        return None
    loop, pairs = _derived(Tape(tuple(steps), (place[id(formula)],)), len(names), len(numbers))
    return ScalarLoop(loop, list(names), numbers[::-1], pairs)


@lru_cache(maxsize=1024)
def _derived(tape: Tape, symbols: int, constants: int) -> tuple["NativeLoop", list[tuple[int, int]]]:
    """The tape counts the inputs that are constants from the end."""
    from hepprof.formula.compile.native import NativeLoop

    zero = Constant(0)
    inputs = [str(index) for index in range(symbols + constants)]
    (formula,), names = replay(tape, list(map(Symbol, inputs)), ()), inputs[:symbols]
    found = gradient(formula)
    first = [found.get(name, zero) for name in names]
    second = {
        (i, j): row[names[j]]
        for i, row in enumerate(map(gradient, first))
        for j in range(i, len(names))
        if names[j] in row
    }
    outputs = [formula, *first, *second.values()]
    return NativeLoop([zero] * len(outputs), outputs, inputs, []), list(second)
