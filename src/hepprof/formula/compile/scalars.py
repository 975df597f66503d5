"""A formula of a few parameters as machine code, with its first and second derivatives."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from hepprof.formula.derivatives import gradient
from hepprof.formula.external import External
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, walk
from hepprof.formula.structure import Tape, argument, record, replay, small_whole_number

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
    rebuilt: dict[int, Formula] = {}
    for node in walk([formula]):
        if isinstance(node, External):
            return None
        rebuilt[id(node)] = argument(node) if isinstance(node, Constant) else node
        if isinstance(node, Call):
            operands = [rebuilt[id(operand)] for operand in node.operands]
            if node.operation == "pow" and small_whole_number(node.operands[1]) is not None:
                operands[1] = node.operands[1]
            rebuilt[id(node)] = operands[0] if node.operation == "argument" else Call(node.operation, tuple(operands))
    tape, inputs, _ = record([rebuilt[id(formula)]])
    names = [node.name for node in inputs if isinstance(node, Symbol)]
    if len(names) > _MOST_SYMBOLS:
        return None
    loop, pairs = _derived(tape, tuple(isinstance(node, Symbol) for node in inputs))
    return ScalarLoop(loop, names, [node.value for node in inputs if isinstance(node, Constant)], pairs)


@lru_cache(maxsize=1024)
def _derived(tape: Tape, is_symbol: tuple[bool, ...]) -> tuple["NativeLoop", list[tuple[int, int]]]:
    from hepprof.formula.compile.native import NativeLoop

    zero = Constant(0)
    (formula,) = replay(tape, [Symbol(str(index)) for index in range(len(is_symbol))], ())
    names, numbers = ([str(i) for i, kind in enumerate(is_symbol) if kind == wanted] for wanted in (True, False))
    found = gradient(formula)
    first = [found.get(name, zero) for name in names]
    second = {
        (i, j): row[names[j]]
        for i, row in enumerate(map(gradient, first))
        for j in range(i, len(names))
        if names[j] in row
    }
    outputs = [formula, *first, *second.values()]
    return NativeLoop([zero] * len(outputs), outputs, [*names, *numbers], []), list(second)
