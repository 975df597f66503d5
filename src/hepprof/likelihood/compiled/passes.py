"""One pass over a linked likelihood, for compiled callers."""

from typing import NamedTuple

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.jit import call_loop, helper
from hepprof.likelihood.compiled.tables import CHOICE, CLEAR, MEMORY, OPTION, PARAMETERS, PROGRAM, ROWS, SIZE


class Tables(NamedTuple):
    """A `Linked` with the constraints. A pass writes to `memory` and to `inputs`, which is as long."""

    pieces: Indices
    words: Indices
    memory: Floats
    inputs: Floats
    offsets: Floats
    centres: Floats
    precision: Floats


@helper
def mark_used(tables: Tables, x: Floats, used: Mask) -> bool:
    """The parameters of the functions chosen in `x`, and the constrained ones. False if a function is not linked."""
    pieces = tables.pieces
    for index in range(len(x)):
        used[index] = tables.precision[index] > 0
    for piece in range(len(pieces)):
        if pieces[piece, CHOICE] < 0 or x[pieces[piece, CHOICE]] == pieces[piece, OPTION]:
            if pieces[piece, SIZE] < 0:
                return False
            for index in range(pieces[piece, SIZE]):
                used[tables.words[pieces[piece, PARAMETERS] + index]] = True
    return True


@helper
def evaluate(tables: Tables, x: Floats, place: Indices, gradient: Floats, hessian: Floats) -> tuple[float, bool]:
    """-ln L, and whether it is sure to be clear of all walls. Derivatives go to each parameter's `place`, if any."""
    pieces, words, memory, inputs = tables.pieces, tables.words, tables.memory, tables.inputs
    offsets, centres, precision = tables.offsets, tables.centres, tables.precision
    value, is_clear = 0.0, True
    gradient.fill(0.0)
    hessian.fill(0.0)
    for index in range(len(x)):
        if precision[index] > 0:
            slope = precision[index] * (x[index] - centres[index])
            value += 0.5 * slope * (x[index] - centres[index])
            if place[index] >= 0:
                gradient[place[index]] = slope
                hessian[place[index], place[index]] = precision[index]
    for piece in range(len(pieces)):
        if pieces[piece, CHOICE] >= 0 and x[pieces[piece, CHOICE]] != pieces[piece, OPTION]:
            continue
        size, parameters, base = pieces[piece, SIZE], pieces[piece, PARAMETERS], pieces[piece, MEMORY]
        for index in range(size):
            memory[base + index] = x[words[parameters + index]]
        columns = words.ctypes.data + 8 * (parameters + size)
        at = pieces[piece, PROGRAM] + 1
        for _ in range(words[at - 1]):
            for index in range(words[at + 3]):
                inputs[index] = memory[base + words[at + 4 + index]]
            rows = words[at + 1] * pieces[piece, ROWS]
            out = memory.ctypes.data + 8 * (base + words[at + 2])
            call_loop(words[at], inputs.ctypes.data, columns, rows, out)
            at += 4 + words[at + 3]
        value += memory[base + words[at]] + offsets[piece]
        is_clear &= (memory[base + words[at + 1]] != 0) == pieces[piece, CLEAR]
        for i in range(size):
            row = place[words[parameters + i]]
            if row >= 0:
                gradient[row] += memory[base + words[at + 2 + i]]
                for j in range(size):
                    column = place[words[parameters + j]]
                    if column >= 0:
                        hessian[row, column] += memory[base + words[at + 2 + (1 + i) * size + j]]
    return value, is_clear
