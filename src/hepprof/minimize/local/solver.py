"""The descent of `newton` in compiled code, for many fits in a row. Any fit that it cannot settle is left to that."""

import math
from typing import Final, NamedTuple

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.jit import call_entry, entry, helper, unpack
from hepprof.formula.compile.packing import Matrix
from hepprof.likelihood.compiled.passes import BARRIER, REQUEST, SOFTNESS, Pass
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE
from hepprof.minimize.local.local import KINK
from hepprof.minimize.local.newton import FISHER_STEPS, MAX_STEPS, REACH, RIDGE, SINGULAR_GOAL, SOFT_BARRIERS
from hepprof.minimize.local.steps import Solver, bounded_step, factorise, list_moving, newton_direction, solve
from hepprof.minimize.problem import FAINT

# How a fit ends. One that is above its rival, or impossible, is settled without having converged.
UNSETTLED: Final = 0
SETTLED: Final = 1
CONVERGED: Final = 2
_JAMMED: Final = 3


class Batch(NamedTuple):
    """The arguments of `fit_many`, with `held` flat, then its results. `x` has the starts until their fits end."""

    next_row: Indices
    tolerance: float
    softness: float
    held: Mask
    lower: Floats
    upper: Floats
    centres: Matrix
    spans: Indices
    which: Indices
    after: Indices
    rivals: Floats
    x: Matrix
    nll: Floats
    edm: Floats
    status: Indices
    gradient: Matrix
    curvature: Matrix


@entry
def fit_rows(address: int, arguments: int) -> float:
    """From `next_row` on, until the last row or a request for Python."""
    s, b = unpack(address, Solver), unpack(arguments, Batch)
    p, x, size, outer = unpack(s.tables, Pass), s.x, len(s.x), len(s.step)
    for row in range(b.next_row[0], len(b.x)):
        earlier, free = b.after[row], 0
        earlier = earlier if earlier >= 0 and b.nll[earlier] < math.inf else row
        for i in range(size):
            held = b.held[row * size + i]
            x[i] = b.x[row, i] if held else min(max(b.x[earlier, i], b.lower[i]), b.upper[i])
            p.centres[i] = b.centres[b.which[row], i]
            if i < outer:
                s.held[i], s.lower[i], s.upper[i] = (
                    held,
                    -math.inf if held else b.lower[i],
                    math.inf if held else b.upper[i],
                )
                free += not held
            else:
                p.profiled[i - outer] = not held
        for k in range(len(p.spans)):
            p.spans[k] = b.spans[b.which[row] * len(p.spans) + k]
        s.state[SOFTNESS] = b.softness
        if free:
            status, value, fall = _fit(address, FISHER if earlier == row else HESSIAN, b.tolerance, b.rivals[row])
        else:
            order = HESSIAN if len(b.curvature) else GRADIENT if b.softness else VALUE
            status, value, fall = CONVERGED, call_entry(s.run_pass, s.tables, order), 0.0
        if s.state[REQUEST]:
            break
        if value == math.inf or (status != UNSETTLED and b.softness and s.state[BARRIER] > 1):
            status, value, fall = SETTLED, math.inf, math.inf
        b.status[row], b.nll[row], b.edm[row] = status, value, fall
        for i in range(size):
            b.x[row, i], b.gradient[row, i] = x[i], s.gradient[i]
        for i in range(outer if len(b.curvature) else 0):
            for j in range(outer):
                b.curvature[row * outer + i, j] = s.curvature[i, j]
        b.next_row[0] = row + 1
    return 0.0


@helper
def _fit(address: int, order: int, goal: float, rival: float) -> tuple[int, float, float]:
    """How it ends, its value and its estimated fall. A kink at 0 is a bound until the other side is downhill too."""
    s = unpack(address, Solver)
    x, lower, upper, stage, rounds = s.x, s.lower, s.upper, -1, 0
    for i in s.kinked:
        if not s.held[i] and lower[i] < 0 < upper[i]:
            s.far[i] = lower[i] if x[i] >= 0 else upper[i]
            x[i] = max(x[i], KINK) if x[i] >= 0 else min(x[i], -KINK)
            lower[i], upper[i] = (KINK, upper[i]) if x[i] > 0 else (lower[i], -KINK)
    while True:
        # Along a steep, curved barrier only tiny steps succeed. So a jammed fit softens it, and hardens it by stages.
        is_soft = 0 <= stage < len(SOFT_BARRIERS)
        s.state[SOFTNESS] = SOFT_BARRIERS[stage] if is_soft else 1.0
        status, value, fall = _descend(address, order, max(goal, 1e-4) if is_soft else goal, rival, stage < 0)
        order = FISHER
        if is_soft and value > rival + 1:  # a harder barrier only adds to that
            return SETTLED, value, fall
        if status == _JAMMED or is_soft:
            stage = stage + 1 if status == _JAMMED or s.state[BARRIER] else len(SOFT_BARRIERS)
            continue
        if status == UNSETTLED or not _cross_kinks(address):
            return status, value, fall
        stage, rounds = -1, rounds + 1
        if rounds > 10 + 2 * len(s.kinked):
            return UNSETTLED, value, fall


@helper
def _cross_kinks(address: int) -> bool:
    """Moves the parameters that rest against a kink to its other side, if -ln L falls there."""
    s, resting, crossed = unpack(address, Solver), False, False
    x, lower, upper = s.x, s.lower, s.upper
    for i in s.kinked:
        if not s.held[i] and abs(x[i]) == KINK:
            x[i], resting = -x[i], True
    if resting:
        call_entry(s.run_pass, s.tables, GRADIENT)
        for i in s.kinked:
            if not s.held[i] and abs(x[i]) == KINK:
                if not s.gradient[i] * x[i] < -1e-6 * KINK:
                    x[i] = -x[i]
                elif x[i] > 0:
                    s.far[i], lower[i], upper[i], crossed = lower[i], KINK, s.far[i], True
                else:
                    s.far[i], lower[i], upper[i], crossed = upper[i], s.far[i], -KINK, True
        call_entry(s.run_pass, s.tables, HESSIAN)
    return crossed


@helper
def _descend(address: int, order: int, goal: float, rival: float, may_jam: bool) -> tuple[int, float, float]:
    s, fisher_steps, fall = unpack(address, Solver), 0.0, math.inf
    value = call_entry(s.run_pass, s.tables, order)
    for _ in range(MAX_STEPS):
        if value == math.inf or s.state[REQUEST]:
            break
        _drop_rounding(address, value)
        count, ridge, tightness = list_moving(address), RIDGE if order == FISHER else 0.0, 0.0
        is_regular, steepest = factorise(address, count, ridge, tightness)
        if not is_regular and order == HESSIAN and fisher_steps < FISHER_STEPS:
            order, value = FISHER, call_entry(s.run_pass, s.tables, FISHER)
            continue
        fall, enough = newton_direction(address, count, False), 1e-12
        is_fisher, lead = order == FISHER, value - fall - rival
        if is_fisher:
            fisher_steps = FISHER_STEPS if fall < 1e-2 else fisher_steps + (1 if fall < 1e3 else 0.2)
            order = FISHER if fall > 1 and fisher_steps < FISHER_STEPS else HESSIAN
        else:
            enough = goal if is_regular else min(goal, SINGULAR_GOAL)
            enough = max(enough, min(lead / 10, 0.3) if is_regular else min(lead / 1000, 1e-3))
        trial = math.inf
        if not is_fisher and steepest >= 0 and fall < 1e-4:
            trial = _leave_saddle(address, count, steepest, value)
            if trial < value:
                value = trial
                continue
            newton_direction(address, count, False)
        if fall > enough:
            # From a poor start, a step would throw constrained parameters far out, so their constraints are tightened.
            while True:
                reach = bounded_step(address, count, is_regular, tightness)
                if not (reach > REACH**2 and is_fisher and fall > 50 and tightness < 1e12):
                    break
                tightness, count = max(tightness, 1.0) * max(math.sqrt(reach), 10.0), list_moving(address)
                factorise(address, count, ridge, tightness)
                newton_direction(address, count, False)
            trial = _search(address, value, order, may_jam)
        if math.isnan(trial):
            return _JAMMED, value, fall
        if trial < math.inf:
            value = trial
        elif is_fisher:
            order, fisher_steps, value = HESSIAN, FISHER_STEPS, call_entry(s.run_pass, s.tables, HESSIAN)
        else:
            return CONVERGED if fall <= max(goal, 1e-7) else SETTLED if lead > 0 else UNSETTLED, value, fall
    return SETTLED if value - fall > rival else UNSETTLED, value, fall


@helper
def _move(address: int, length: float, order: int) -> float:
    s = unpack(address, Solver)
    for i in range(len(s.step)):
        s.x[i] = min(max(s.origin[i] + length * s.step[i], s.lower[i]), s.upper[i]) if length else s.origin[i]
    return call_entry(s.run_pass, s.tables, order)


@helper
def _slope(address: int) -> float:
    s, slope = unpack(address, Solver), 0.0
    for i in range(len(s.step)):
        slope += s.gradient[i] * s.step[i] if s.step[i] else 0.0
    return slope


@helper
def _search(address: int, value: float, order: int, may_jam: bool) -> float:
    """Goes to a clearly lower point along the step. Else it stays, and gives infinity, or NaN at a barrier."""
    slope, length = _slope(address), 1.0
    if not -math.inf < slope < 0:
        return math.inf
    trial = _move(address, length, order)
    if trial < value + 1e-4 * slope:
        if _slope(address) > 0.45 * slope or slope > -1e-4:
            return trial
        # Still steep, as next to a logarithm's pole, where Newton steps only double the distance.
        while length < 1e12:
            further = _move(address, 3 * length, VALUE)
            if not further < trial:
                break
            trial, length = further, 3 * length
        return _move(address, length, order)
    is_jammed = may_jam and unpack(address, Solver).state[BARRIER] > 0
    while not is_jammed and -slope * length > 1e-14 * (1 + abs(value)):
        excess = trial - value - slope * length
        length *= min(max(-0.5 * slope * length / excess, 0.1), 0.5) if 0 < excess < math.inf else 0.5
        trial = _move(address, length, VALUE)
        if trial < value + 1e-4 * slope * length:
            return _move(address, length, order)
    _move(address, 0.0, order)
    return math.nan if is_jammed else math.inf


@helper
def _leave_saddle(address: int, count: int, pivot: int, value: float) -> float:
    """Goes to a lower point along the negative curvature that a pivot shows, if there is one."""
    s, best, length = unpack(address, Solver), 0.0, 1.0
    for k in range(count):
        s.vector[k] = min(1.0, 10 * s.root[k, k] / math.sqrt(abs(s.curvature[s.moving[k], s.moving[k]]))) * (k == pivot)
    solve(address, count, True)
    for i in range(len(s.step)):
        s.origin[i], s.step[i] = s.x[i], 0.0
    for k in range(count):
        s.step[s.moving[k]] = s.vector[k]
    lowest = value - 1e-9
    while not best and abs(length) > 3e-3:
        for _ in range(2):
            length = -length
            trial = _move(address, length, VALUE)
            if trial < lowest:
                best, lowest = length, trial
        length *= 0.25
    trial = _move(address, best, HESSIAN)
    return trial if best else math.inf


@helper
def _drop_rounding(address: int, value: float) -> None:
    """See `Problem.evaluate`."""
    s = unpack(address, Solver)
    for i in range(len(s.step)):
        here, second = s.x[i], abs(s.curvature[i, i])
        if s.held[i] or not 0 < second * max(here * here, 1.0) < FAINT:
            continue
        change = -1.0
        for sign in (-1.0, 1.0):
            s.x[i] = min(max(here + sign / math.sqrt(second), s.lower[i]), s.upper[i])
            other = call_entry(s.run_pass, s.tables, VALUE)
            if s.x[i] != here and other < math.inf:
                change = max(change, abs(other - value))
        s.x[i] = here
        call_entry(s.run_pass, s.tables, VALUE)
        if 0 <= change < 1e-8:
            for j in range(len(s.step)):
                s.gradient[i] = s.curvature[i, j] = s.curvature[j, i] = 0.0
