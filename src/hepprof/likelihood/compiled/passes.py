"""One pass over a likelihood in compiled code: each entry's inputs, the entry itself, and the chain rule."""

import math
from typing import Annotated, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask, Records
from hepprof.formula.compile.jit import array_at, call_entry, entry, helper, unpack
from hepprof.formula.compile.packing import Matrix
from hepprof.formula.compile.staged import run_routine
from hepprof.likelihood.constraints import ConstraintCall
from hepprof.likelihood.entry import Call
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, HUGE, STEEP, VALUE

# An `Entry`, whose function is 0 if it needs Python. `input`, `choice`, `slope` and `pair` start its runs in tables.
_RUNS = ("input", "inputs", "choice", "choices", "slope", "slopes", "pair", "pairs")
BLOCK: Final = np.dtype([(name, np.intp) for name in ("function", "tables", "part", "exact", *_RUNS)])
# A formula, or with a loop of 0 a bare parameter. Its `slopes` name its parameters. `memory` has the loop's `scalars`,
# which begin with those, and at `out` its value and derivatives.
INPUT: Final = np.dtype([(name, np.intp) for name in ("loop", "tables", "slope", "slopes", "scalars", "out")])
# The `place` in `memory` of an input's derivative by the parameter `first`, and if it is a second one by `last`.
DERIVATIVE: Final = np.dtype([(name, np.uint32) for name in ("input", "first", "last", "place")])
# The places in `Pass.state`. A request is for `Entry.supply`, or negative for Python.
BARRIER: Final = 0
REQUEST: Final = 1
REQUESTER: Final = 2
SOFTNESS: Final = 3


class Pass(NamedTuple):
    """A likelihood's tables, then what a pass reads, then what it writes.

    `indices` has the blocks' choices as (position, option), and `spans` each part's (address, size). `memory` begins
    with `x`.
    """

    blocks: Annotated[Records, BLOCK]
    inputs: Annotated[Records, INPUT]
    slopes: Annotated[Records, DERIVATIVE]
    pairs: Annotated[Records, DERIVATIVE]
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
        for k in range(block.choice, block.choice + block.choices, 2):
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
    block, memory, row, x = p.blocks[number], p.memory, p.row, p.x
    size, outer = block.inputs, len(row)
    is_exact = order == HESSIAN or (order == FISHER and block.exact != 0)
    if not block.function:
        p.state[REQUEST] = -1.0
        return math.inf
    space, inputs = p.scratch.ctypes.data, p.inputs[block.input :]
    values, slopes = array_at(space, (size,), np.float64), array_at(space + 8 * size, (size,), np.float64)
    second, rest = array_at(space + 16 * size, (size, size), np.float64), p.scratch[(2 + size) * size :]
    _clear(space + 8 * size, size + size * size * (order >= FISHER))
    for i in range(size):
        own = inputs[i]
        if own.loop:
            for a in range(own.slopes):
                memory[own.scalars + a] = x[p.slopes[own.slope + a].first]
            start = memory.ctypes.data
            run_routine(own.loop, own.tables, start + 8 * own.scalars, int(is_exact), 0, start + 8 * own.out)
        values[i] = memory[own.out]
    data = array_at(p.spans[2 * block.part], (p.spans[2 * block.part + 1],), np.float64)
    call = Call(
        order, p.state[SOFTNESS], data, values, slopes, second,
        x[outer:], p.gradient[outer:], p.profiled, p.centres[outer:], rest, p.state,
    )  # fmt: skip
    value = call_entry(block.function, block.tables, call)
    links, done = p.slopes[block.slope :], -1
    for a in range(0 if order == VALUE else block.slopes):
        link = links[a]
        slope = memory[link.place]
        p.gradient[link.first] += slopes[link.input] * slope
        if order < FISHER or not slope:
            continue
        if link.input != done:
            done = link.input
            _clear(row.ctypes.data, outer)
            for b in range(block.slopes):
                weight = second[link.input, links[b].input]
                row[links[b].first] += weight * memory[links[b].place] if weight else 0.0
        for j in range(outer):
            p.curvature[link.first, j] += slope * row[j]
    for k in range(block.pairs if is_exact else 0):
        pair = p.pairs[block.pair + k]
        share = slopes[pair.input] * memory[pair.place]
        p.curvature[pair.first, pair.last] += share
        p.curvature[pair.last, pair.first] += share if pair.first != pair.last else 0.0
    return value
