"""A channel's pass with its chain rule, as compiled loops that hand numbers on through one array."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph, Kernel, Outputs
from hepprof.formula.derivatives import tangents
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, constant_value, walk
from hepprof.formula.structure import argument
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.shapes.density import ZERO, total

_MOST_PARAMETERS = 20  # the chain rule is straight-line code, which grows with the cube of this


class Wiring(NamedTuple):
    """The memory holds the parameters `names`, the channel's own scalars, and then `rest`.

    `program` has the number of loops. For each come its address, whether it runs over the rows, the place of its
    outputs, the number of its inputs, and their places. Last are the places of the results: the value, the
    channel's last sum, the gradient and the Hessian.
    """

    names: tuple[str, ...]
    rest: Floats
    program: Indices
    kernels: tuple[Kernel, ...]  # which own the code at those addresses


class Piece(NamedTuple):
    """One channel with its data. `clear` is the truth of its last sum wherever no wall can be touched."""

    wiring: Wiring
    scalars: Floats
    columns: list[Floats]
    parameters: Indices
    offset: float
    clear: bool


@lru_cache(maxsize=1024)
def wiring_of(sums: Kernel, arguments: tuple[Formula, ...], slots: tuple[int, ...], scalars: int) -> Wiring | None:
    """For a kernel of Hessian sums, which takes the `arguments` at `slots` among its `scalars`."""
    names, size = tuple(dict.fromkeys(p.name for p in parameters_in(arguments))), len(arguments)
    if len(names) > _MOST_PARAMETERS or not sums.is_one_loop:
        return None
    rest: list[float] = []
    program: list[int] = []
    kernels: list[Kernel] = []

    def keep(*numbers: float) -> int:
        rest.extend(numbers)
        return len(names) + scalars + len(rest) - len(numbers)

    def run(kernel: Kernel, inputs: Sequence[int]) -> list[int]:
        address, places = kernel.machine_code()
        start = keep(*[0.0] * (places.max() + 1))
        program.extend([address, kernel is sums, start, len(inputs), *inputs])
        kernels.append(kernel)
        return [start + place for place in places.tolist()]

    derivatives = [Symbol(f"\0{index}") for index in range(size + size * size)]
    graph = Graph([*_numbers_as_inputs(arguments), *derivatives])
    places = [names.index(f.name) if isinstance(f, Parameter) else keep(constant_value(f) or 0.0) for f in graph.inputs]
    variables = tuple(places.index(index) for index in range(len(names)))
    none_vary, is_direct = (False,) * len(places), all(isinstance(formula, Parameter) for formula in arguments)
    inputs = list(range(len(names), len(names) + scalars))
    values = range(size) if is_direct else run(graph.structure.kernel(none_vary, _arguments, size), places)
    for slot, place in zip(slots, values, strict=True):
        inputs[slot] = place
    value, *found = run(sums, inputs)
    results = found[: len(derivatives)]
    if not is_direct:
        places[-len(derivatives) :] = results
        results = run(graph.structure.kernel(none_vary, _chain_rule, size, variables), places)
    return Wiring(names, np.array(rest), np.array([len(kernels), *program, value, found[-1], *results]), tuple(kernels))


def _numbers_as_inputs(formulas: Sequence[Formula]) -> list[Formula]:
    """So that channels which differ only in their numbers share their code."""
    rebuilt: dict[int, Formula] = {}
    for node in walk(formulas):
        if isinstance(node, Call):
            operands = tuple(rebuilt[id(operand)] for operand in node.operands)
            rebuilt[id(node)] = operands[0] if node.operation == "argument" else Call(node.operation, operands)
        else:
            rebuilt[id(node)] = argument(node) if isinstance(node, Constant) else node
    return [rebuilt[id(formula)] for formula in formulas]


def _arguments(formulas: Sequence[Formula], size: int) -> Outputs:
    return Outputs([ZERO] * size, formulas[:size])


def _chain_rule(formulas: Sequence[Formula], size: int, variables: tuple[int, ...]) -> Outputs:
    """From the arguments, and the gradient and Hessian by them, those by the variables."""
    arguments, slopes, bends = formulas[:size], formulas[size : 2 * size], formulas[2 * size :]
    names = [str(index) for index in variables]
    jacobian = tangents(arguments, names)

    def along(weights: Sequence[Formula], name: str) -> Formula:
        return total(weight * row.get(name, ZERO) for weight, row in zip(weights, jacobian, strict=True))

    gradient = [along(slopes, name) for name in names]
    halfway = [[along(bends[row * size : (row + 1) * size], name) for row in range(size)] for name in names]
    upper = {
        (i, j): along(halfway[i], names[j]) + second.get(names[j], ZERO)
        for i, second in enumerate(tangents(gradient, names))
        for j in range(i, len(names))
    }
    results = [*gradient, *(upper[min(i, j), max(i, j)] for i in range(len(names)) for j in range(len(names)))]
    return Outputs([ZERO] * len(results), results)
