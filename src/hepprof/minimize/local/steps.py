"""The linear algebra of the compiled solver: one Newton step within bounds, for any curvature."""

import math
from typing import NamedTuple

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.jit import helper
from hepprof.formula.compile.packing import Matrix
from hepprof.minimize.local.metric import FLAT
from hepprof.minimize.local.newton import RIDGE


class Solver(NamedTuple):
    """The working space of one fit.

    `run_pass` and `tables` evaluate the likelihood at `x`, into `gradient`, `curvature` and `state`. A held
    parameter has infinite bounds here, and one with a kink has the bound beyond that in `far`.
    `root` factorises the curvature of the parameters listed in `moving`. `result` has the value at the end, the
    estimated fall, and the size of that factor if it is of the exact curvature there and safely positive, or else 0;
    and last the share of a step that the next leap takes. During a leap, `kept` has the `origin` and `step` before it.
    """

    run_pass: int
    tables: int
    descend: int
    fit_one: int
    result: Floats
    x: Floats
    gradient: Floats
    curvature: Matrix
    state: Floats
    precision: Floats
    kinked: Indices
    held: Mask
    lower: Floats
    upper: Floats
    far: Floats
    origin: Floats
    step: Floats
    vector: Floats
    moving: Indices
    root: Matrix
    kept: Matrix


@helper
def _is_pinned(s: Solver, i: int) -> bool:
    slope = s.gradient[i]
    return bool(s.held[i] or (slope > 0 and s.x[i] <= s.lower[i]) or (slope < 0 and s.x[i] >= s.upper[i]))


@helper
def list_moving(s: Solver) -> int:
    """The number of parameters that are free, have an effect, and are not pressed against a bound.

    They are listed by falling curvature: raised pivots depend on the order, and must not on the parameters' names.
    """
    count = 0
    for i in range(len(s.step)):
        if _is_pinned(s, i):
            continue
        matters = s.gradient[i] != 0
        for j in range(0 if matters else len(s.step)):
            matters |= s.curvature[i, j] != 0 and not _is_pinned(s, j)
        if matters:
            place, size = count, abs(s.curvature[i, i])
            while place and abs(s.curvature[s.moving[place - 1], s.moving[place - 1]]) < size:
                s.moving[place], place = s.moving[place - 1], place - 1
            s.moving[place], count = i, count + 1
    return count


@helper
def factorise(s: Solver, count: int, ridge: float, tightness: float) -> tuple[bool, int]:
    """Cholesky's factor, with pivots raised as by Gill and Murray where the curvature is not safely positive.

    The diagonal grows by the fraction `ridge`, and by `tightness` times the constraints' precision. Returns whether
    no pivot was raised, and the one that shows the most negative curvature, or -1.
    """
    root, scale, moving, curvature = s.root, s.vector, s.moving, s.curvature
    is_regular, steepest, lowest = True, -1, -FLAT
    for i in range(count):
        root[i, i] = curvature[moving[i], moving[i]] * (1 + ridge) + tightness * s.precision[moving[i]]
        scale[i] = abs(root[i, i]) if root[i, i] else 1.0
    for j in range(count):
        pivot, least, own = root[j, j], 0.0, root[j]
        for i in range(j + 1, count):
            rest, other = curvature[moving[i], moving[j]], root[i]
            for k in range(j):
                rest -= other[k] * own[k]
            other[j], least = rest, max(least, rest * rest / (4 * scale[i]))
        is_regular &= pivot > max(10 * FLAT * scale[j], least)
        if pivot < lowest * scale[j]:
            steepest, lowest = j, pivot / scale[j]
        pivot = max(abs(pivot), least)
        own[j] = math.sqrt(pivot if pivot > FLAT * scale[j] else scale[j])
        for i in range(j + 1, count):
            root[i, j] /= own[j]
            root[i, i] -= root[i, j] * root[i, j]
    return is_regular, steepest


@helper
def solve(s: Solver, count: int, is_whitened: bool) -> float:
    """Turns `vector` from a gradient, or a whitened one, into the Newton step. Returns the fall that it promises."""
    fall = 0.0
    root, vector = s.root, s.vector
    for i in range(0 if is_whitened else count):
        rest = -vector[i]
        for k in range(i):
            rest -= root[i, k] * vector[k]
        vector[i] = rest / root[i, i]
        fall += 0.5 * vector[i] * vector[i]
    for i in range(count - 1, -1, -1):
        vector[i] /= root[i, i]
        for k in range(i):
            vector[k] -= root[i, k] * vector[i]
    return fall


@helper
def newton_direction(s: Solver, count: int, has_moved: bool) -> float:
    """Puts in `vector` the Newton step from `x`, or if it `has_moved` from the end of `step`. Returns its fall."""
    for k in range(count):
        s.vector[k] = s.gradient[s.moving[k]]
        for j in range(len(s.step) if has_moved else 0):
            s.vector[k] += s.curvature[s.moving[k], j] * s.step[j]
    return solve(s, count, False)


@helper
def bounded_step(s: Solver, count: int, is_regular: bool, tightness: float) -> float:
    """Makes `step` of the direction in `vector`, turning along each bound that it meets: cut off, it could lead uphill.

    Returns the square of its longest part, in units of the constraints' widths.
    """
    reach = 0.0
    step, vector, moving = s.step, s.vector, s.moving
    for i in range(len(step)):
        step[i] = 0.0
    while count:
        first, fraction, room = -1, 1.0, 0.0
        for k in range(count):
            i = moving[k]
            own = (s.upper[i] if vector[k] > 0 else s.lower[i]) - s.x[i]
            if vector[k] and (own - step[i]) / vector[k] < fraction:
                first, fraction, room = k, (own - step[i]) / vector[k], own
        for k in range(count):
            step[moving[k]] += max(fraction, 0.0) * vector[k]
        if first < 0:
            break
        step[moving[first]] = room * (1 + 1e-12)  # so that rounding cannot leave it short of the bound
        count -= 1
        for k in range(first, count):
            moving[k] = moving[k + 1]
        factorise(s, count, RIDGE, tightness)
        newton_direction(s, count, is_regular)
    for i in range(len(step)):
        s.origin[i], reach = s.x[i], max(reach, s.precision[i] * step[i] * step[i])
    return reach
