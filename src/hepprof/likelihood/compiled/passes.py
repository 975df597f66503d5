"""One pass over a likelihood in compiled code: each entry's inputs, the entry itself, and the chain rule."""

import math
from typing import Annotated, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask, Records
from hepprof.formula.compile.jit import array_at, call_entry, call_loop, entry, helper, unpack
from hepprof.formula.compile.packing import Matrix
from hepprof.likelihood.constraints import ConstraintCall
from hepprof.likelihood.entry import Call
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, HUGE, STEEP, VALUE

# An `Entry`, whose function is 0 if it needs Python. `input` and `choice` start its runs of `inputs` and `indices`.
BLOCK: Final = np.dtype(
    [(name, np.intp) for name in ("function", "tables", "part", "input", "inputs", "choice", "choices", "exact")]
)
# A formula, or with a loop of 0 a bare parameter. From `first` on, `indices` has its parameters' positions, then a
# pair of them for each second derivative. `memory` has the loop's scalars, parameters first, and at `out` its value,
# first derivatives and second derivatives.
INPUT: Final = np.dtype([(name, np.intp) for name in ("loop", "first", "parameters", "pairs", "scalars", "out")])
# The places in `Pass.state`. A request is for `Entry.supply`, or negative for Python.
BARRIER: Final = 0
REQUEST: Final = 1
REQUESTER: Final = 2
SOFTNESS: Final = 3


class Pass(NamedTuple):
    """A likelihood's tables, then what a pass reads, then what it writes. `spans` has each part's (address, size)."""

    blocks: Annotated[Records, BLOCK]
    inputs: Annotated[Records, INPUT]
    indices: Indices
    add_constraints: int
    constraints: int
    choices: Indices
    penalties: Matrix
    x: Floats
    profiled: Mask
    centres: Floats
    spans: Indices
    state: Floats
    gradient: Floats
    curvature: Matrix
    row: Floats
    memory: Floats
    scratch: Floats


@entry
def run_pass(address: int, order: int) -> float:
    """-ln L, which is infinite wherever it is undefined, and for as long as a request is open."""
    p = unpack(address, Pass)
    x, gradient, curvature, state, outer = p.x, p.gradient, p.curvature, p.state, len(p.row)
    if state[REQUEST]:
        return math.inf
    state[BARRIER] = 0.0
    _clear(gradient.ctypes.data, len(x) * (order >= GRADIENT))
    _clear(curvature.ctypes.data, outer * outer * (order >= FISHER))
    value = call_entry(p.add_constraints, p.constraints, ConstraintCall(order, x, p.centres, gradient, p.row))
    for i in range(outer * (order >= FISHER)):
        curvature[i, i] = p.row[i]
    for k in range(len(p.choices)):
        if not 0 <= x[p.choices[k]] < p.penalties.shape[1]:
            return math.inf
        value += p.penalties[k, int(x[p.choices[k]])]
    for b in range(len(p.blocks)):
        block, is_chosen = p.blocks[b], True
        for k in range(block.choice, block.choice + 2 * block.choices, 2):
            is_chosen &= x[p.indices[k]] == p.indices[k + 1]
        if is_chosen:
            value += _add_block(p, b, order)
        if state[REQUEST]:
            state[REQUESTER] = b
            return math.inf
    if not math.isfinite(value):
        return math.inf
    size = 0.0
    for i in range(outer * (order >= FISHER)):
        size += curvature[i, i] * gradient[i]
    for i in range(0 if abs(size) < HUGE**3 else outer):
        if not abs(gradient[i]) < HUGE:
            gradient[i] = STEEP if gradient[i] > 0 else -STEEP if gradient[i] < 0 else 0.0
        for j in range(outer):
            curvature[i, j] = curvature[i, j] if abs(curvature[i, j]) < HUGE else 0.0
    return value


@helper
def _clear(address: int, count: int) -> None:
    numbers = array_at(address, (count,), np.float64)
    for i in range(count):
        numbers[i] = 0.0


@helper
def _add_block(p: Pass, number: int, order: int) -> float:
    block, indices, memory, row, x = p.blocks[number], p.indices, p.memory, p.row, p.x
    size, outer, inputs = block.inputs, len(row), p.inputs[block.input :]
    if not block.function:
        p.state[REQUEST] = -1.0
        return math.inf
    values, slopes, rest = p.scratch[:size], p.scratch[size : 2 * size], p.scratch[(2 + size) * size :]
    second = array_at(p.scratch.ctypes.data + 16 * size, (size, size), np.float64)
    _clear(slopes.ctypes.data, size + size * size * (order >= FISHER))
    for i in range(size):
        own = inputs[i]
        for a in range(own.parameters):
            memory[own.scalars + a] = x[indices[own.first + a]]
        if own.loop:
            call_loop(own.loop, memory.ctypes.data + 8 * own.scalars, 0, 0, 1, memory.ctypes.data + 8 * own.out)
        values[i] = memory[own.out]
    data = array_at(p.spans[2 * block.part], (p.spans[2 * block.part + 1],), np.float64)
    call = Call(
        order, p.state[SOFTNESS], data, values, slopes, second,
        x[outer:], p.gradient[outer:], p.profiled, p.centres[outer:], rest, p.state,
    )  # fmt: skip
    value = call_entry(block.function, block.tables, call)
    for i in range(0 if order == VALUE else size):
        own = inputs[i]
        if order >= FISHER:
            _clear(row.ctypes.data, outer)
            for j in range(size):
                other = inputs[j]
                for a in range(other.parameters if second[i, j] else 0):
                    row[indices[other.first + a]] += second[i, j] * memory[other.out + 1 + a]
        for a in range(own.parameters):
            target, slope = indices[own.first + a], memory[own.out + 1 + a]
            p.gradient[target] += slopes[i] * slope
            for j in range(outer if order >= FISHER and slope else 0):
                p.curvature[target, j] += slope * row[j]
        for k in range(own.pairs if order == HESSIAN or (order == FISHER and block.exact) else 0):
            first, last = indices[own.first + own.parameters + 2 * k], indices[own.first + own.parameters + 2 * k + 1]
            share = slopes[i] * memory[own.out + 1 + own.parameters + k]
            p.curvature[first, last] += share
            p.curvature[last, first] += share if first != last else 0.0
    return value
