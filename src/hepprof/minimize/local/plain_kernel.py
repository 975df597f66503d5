"""Newton steps in compiled code, for fits that need nothing more. Any difficulty ends a fit as a failure."""

import math
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.compiled.passes import Tables, evaluate, mark_used
from hepprof.likelihood.jit import helper, kernel
from hepprof.minimize.local.metric import FLAT

_MAX_STEPS, _MAX_SHORTENINGS = 25, 5


class _Work(NamedTuple):
    """Derivatives by the parameters in `order`. `root` factorises the Hessian of the entries in `moving`."""

    order: Indices
    place: Indices
    gradient: Floats
    hessian: Floats
    moving: Indices
    root: Floats
    step: Floats
    origin: Floats


@kernel
def plain_fits(
    pieces: Indices,
    words: Indices,
    memory: Floats,
    offsets: Floats,
    centres: Floats,
    precision: Floats,
    held: Mask,
    lower: Floats,
    upper: Floats,
    points: Floats,
    follows: Mask,
    watched: Indices,
    goal: float,
) -> tuple[Floats, Mask, Floats, Floats, Floats]:
    """See `plain_minima`. `points` become the minima; a failed fit has the value NaN, and keeps its start."""
    tables = Tables(pieces, words, memory.copy(), np.empty(len(memory)), offsets, centres, precision)
    rows, size = points.shape
    values, are_clear = np.full(rows, math.nan), np.ones(rows, dtype=np.bool_)
    slopes, bends = np.zeros((rows, len(watched))), np.zeros((rows, len(watched), len(watched)))
    tangents, used, x = np.zeros((rows, size)), np.zeros(size, dtype=np.bool_), np.empty(size)
    work, count = _prepared(used, held, watched), -1
    for row in range(rows):
        for index in range(size):
            x[index] = points[row, index] if held[index] else min(max(points[row, index], lower[index]), upper[index])
        if follows[row] and count >= 0:
            _predict(work, count, points[row - 1], held, lower, upper, x)
        elif mark_used(tables, x, used):
            work = _prepared(used, held, watched)
        else:
            count = -1
            continue
        value, are_clear[row], count = _descend(tables, work, held, lower, upper, goal, x)
        if count >= 0:
            values[row] = value
            for index in range(size):
                points[row, index] = x[index]
            _reduce(work, count, slopes[row], bends[row], tangents[row])
    return values, are_clear, slopes, bends, tangents


@helper
def _prepared(used: Mask, held: Mask, watched: Indices) -> _Work:
    """The watched parameters come last, so that the factor of the others is the start of the whole one."""
    order, place, size = np.empty(len(used), dtype=np.intp), np.full(len(used), -1), 0
    for index in watched:
        place[index] = 0
    for index in range(len(used)):
        if used[index] and not held[index] and place[index] < 0:
            order[size], place[index], size = index, size, size + 1
    for index in watched:
        order[size], place[index], size = index, size, size + 1
    vectors, matrices = np.zeros((3, size)), np.zeros((2, size, size))
    return _Work(order, place, vectors[0], matrices[0], order.copy(), matrices[1], vectors[1], vectors[2])


@helper
def _predict(work: _Work, count: int, last: Floats, held: Mask, lower: Floats, upper: Floats, x: Floats) -> None:
    """Moves the free parameters of `x` to where the last minimum goes as the held ones change."""
    order, _, _, hessian, moving, root, step, _ = work
    step.fill(0.0)
    for i in range(len(step)):
        if held[order[i]]:
            for k in range(count):
                step[k] += hessian[moving[k], i] * (x[order[i]] - last[order[i]])
        else:
            x[order[i]] = last[order[i]]
    _forward(root, count, step)
    _backward(root, count, step)
    for k in range(count):
        index = order[moving[k]]
        x[index] = min(max(x[index] - step[k], lower[index]), upper[index])


@helper
def _descend(
    tables: Tables, work: _Work, held: Mask, lower: Floats, upper: Floats, goal: float, x: Floats
) -> tuple[float, bool, int]:
    """The minimum, whether it is clear of walls, and the number of entries in `moving`, or -1 for a failure."""
    order, place, gradient, hessian, moving, _, step, origin = work
    value, is_clear = evaluate(tables, x, place, gradient, hessian)
    for _ in range(_MAX_STEPS):
        count = _newton_step(work, held, lower, upper, x)
        if count < 0 or not math.isfinite(value):
            break
        fall, length = 0.0, 1.0
        for k in range(count):
            index = order[moving[k]]
            origin[k] = x[index]
            fall -= 0.5 * step[k] * gradient[moving[k]]
            if not lower[index] <= x[index] + step[k] <= upper[index]:  # a little too far, whatever the rounding
                length = min(length, ((upper if step[k] > 0 else lower)[index] - x[index]) / step[k] * (1 + 1e-12))
        if fall < goal and length == 1:
            for k in range(count):
                x[order[moving[k]]] = min(max(origin[k] + step[k], lower[order[moving[k]]]), upper[order[moving[k]]])
                for i in range(len(gradient)):
                    gradient[i] += hessian[i, moving[k]] * step[k]
            return value - fall, is_clear, count
        last = value
        for _ in range(_MAX_SHORTENINGS):
            for k in range(count):
                index = order[moving[k]]
                x[index] = min(max(origin[k] + length * step[k], lower[index]), upper[index])
            value, is_clear = evaluate(tables, x, place, gradient, hessian)
            if value < last - 2e-4 * length * fall:
                break
            length *= 0.3
        else:
            break
    return math.nan, True, -1


@helper
def _newton_step(work: _Work, held: Mask, lower: Floats, upper: Floats, x: Floats) -> int:
    """Fills `moving`, `root` and `step`, leaving out what the slope or the step presses against a bound."""
    order, _, gradient, hessian, moving, root, step, _ = work
    count = 0
    for i in range(len(gradient)):
        index = order[i]
        if not held[index]:
            if not (abs(hessian[i, i]) > 0 and math.isfinite(gradient[i])):
                return -1
            if not ((x[index] <= lower[index] and gradient[i] > 0) or (x[index] >= upper[index] and gradient[i] < 0)):
                moving[count], count = i, count + 1
    while _factorise(hessian, moving, count, root):
        for k in range(count):
            step[k] = -gradient[moving[k]]
        _forward(root, count, step)
        _backward(root, count, step)
        kept = 0
        for k in range(count):
            index = order[moving[k]]
            if not ((x[index] <= lower[index] and step[k] < 0) or (x[index] >= upper[index] and step[k] > 0)):
                moving[kept], kept = moving[k], kept + 1
        if kept == count:
            return count
        count = kept
    return -1


@helper
def _reduce(work: _Work, count: int, slopes: Floats, bends: Floats, tangent: Floats) -> None:
    """The derivatives by the watched parameters as the others follow, and how all that moves follows the first."""
    order, _, gradient, hessian, moving, root, step, _ = work
    first = len(gradient) - len(slopes)
    inner = count
    while inner and moving[inner - 1] >= first:
        inner -= 1
    for i in range(len(slopes) - 1, -1, -1):
        for k in range(count):
            step[k] = hessian[moving[k], first + i]
        _forward(root, inner, step)
        _backward(root, inner, step)
        slopes[i] = gradient[first + i]
        for j in range(len(slopes)):
            bends[i, j] = hessian[first + j, first + i]
            for k in range(inner):
                bends[i, j] -= hessian[first + j, moving[k]] * step[k]
    if len(slopes):
        for k in range(count):
            step[k] = -hessian[moving[k], first]
        _forward(root, count, step)
        _backward(root, count, step)
        for k in range(count):
            tangent[order[moving[k]]] = step[k]
        tangent[order[first]] = 1.0


@helper
def _factorise(hessian: Floats, moving: Indices, count: int, root: Floats) -> bool:
    """Cholesky's, with the inverse diagonal. False unless the Hessian is safely positive."""
    for i in range(count):
        for j in range(i + 1):
            rest = hessian[moving[i], moving[j]]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if j < i:
                root[i, j] = rest * root[j, j]
            elif math.inf > rest > max(10 * FLAT * hessian[moving[i], moving[i]], 0.0):
                root[i, i] = 1 / math.sqrt(rest)
            else:
                return False
    return True


@helper
def _forward(root: Floats, count: int, vector: Floats) -> None:
    for i in range(count):
        rest = vector[i]
        for k in range(i):
            rest -= root[i, k] * vector[k]
        vector[i] = rest * root[i, i]


@helper
def _backward(root: Floats, count: int, vector: Floats) -> None:
    for i in range(count - 1, -1, -1):
        vector[i] *= root[i, i]
        for k in range(i):
            vector[k] -= root[i, k] * vector[i]
