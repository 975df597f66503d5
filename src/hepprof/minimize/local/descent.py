"""The descent of `newton` in compiled code. A fit that it cannot settle is left to that."""

import math
from typing import Final, NamedTuple

from hepprof.formula.compile.jit import call_entry, entry, helper, unpack
from hepprof.likelihood.compiled.passes import BARRIER, REQUEST
from hepprof.likelihood.evaluation import FISHER, HESSIAN, VALUE
from hepprof.minimize.local.newton import FISHER_STEPS, MAX_STEPS, REACH, RIDGE, SINGULAR_GOAL
from hepprof.minimize.local.steps import Solver, bounded_step, factorise, list_moving, newton_direction, solve
from hepprof.minimize.problem import FAINT, LINEAR

# How a descent ends. One that is above its rival, or impossible, is settled without having converged.
UNSETTLED: Final = 0
SETTLED: Final = 1
CONVERGED: Final = 2
JAMMED: Final = 3
_CRAWL, _RETURNS = 12, 4  # steps after which a descent may leap; steps back down to the valley after a leap
_NO_SLOPE: Final = 1e-20  # a squared slope over the curvature
_HOPELESS: Final = 1e3  # a descent that is stuck this far above its rival is not worth Python's time


class Goal(NamedTuple):
    """The order of the first pass; the arguments of `newton.descend`; and whether a barrier may end the descent."""

    order: int
    fall: float
    rival: float
    may_jam: int


@entry
def descend(address: int, arguments: int) -> float:
    """Returns how it ends, and fills in the solver's `result`."""
    s, g, fisher_steps, fall = unpack(address, Solver), unpack(arguments, Goal), 0.0, math.inf
    order, goal, rival, may_jam, status = g.order, g.fall, g.rival, g.may_jam > 0, UNSETTLED
    value, s.result[2] = call_entry(s.run_pass, s.tables, order), 0.0
    s.result[3] = 1.0
    for steps in range(MAX_STEPS):
        if value == math.inf or s.state[REQUEST]:
            break
        _drop_rounding(s, value)
        count, ridge, tightness = list_moving(s), RIDGE if order == FISHER else 0.0, 0.0
        is_regular, steepest = factorise(s, count, ridge, tightness)
        if not is_regular and order == HESSIAN and fisher_steps < FISHER_STEPS:
            order, value = FISHER, call_entry(s.run_pass, s.tables, FISHER)
            continue
        fall, enough = newton_direction(s, count, False), 1e-12
        is_fisher, lead = order == FISHER, value - fall - rival
        if is_fisher:
            fisher_steps = FISHER_STEPS if fall < 1e-2 else fisher_steps + (1 if fall < 1e3 else 0.2)
            order = FISHER if fall > 1 and fisher_steps < FISHER_STEPS else HESSIAN
        else:
            enough = goal if is_regular else min(goal, SINGULAR_GOAL)
            enough = max(enough, min(lead / 10, 0.3) if is_regular else min(lead / 1000, 1e-3))
        trial = math.inf
        if not is_fisher and steepest >= 0 and fall < 1e-4:
            trial = _leave_saddle(s, count, steepest, value)
            if trial < value:
                value = trial
                continue
            newton_direction(s, count, False)
        if fall > enough:
            # From a poor start, a step would throw constrained parameters far out, so their constraints are tightened.
            while True:
                reach = bounded_step(s, count, is_regular, tightness)
                if not (reach > REACH**2 and is_fisher and fall > 50 and tightness < 1e12):
                    break
                tightness, count = max(tightness, 1.0) * max(math.sqrt(reach), 10.0), list_moving(s)
                factorise(s, count, ridge, tightness)
                newton_direction(s, count, False)
            trial = _search(s, value, order, may_jam, steps >= _CRAWL and order == HESSIAN)
        if math.isnan(trial):
            status = JAMMED
            break
        if trial < math.inf:
            value = trial
        elif is_fisher:
            order, fisher_steps, value = HESSIAN, FISHER_STEPS, call_entry(s.run_pass, s.tables, HESSIAN)
        else:
            status = CONVERGED if fall <= max(goal, 1e-7) else UNSETTLED
            s.result[2] = count * (is_regular and fall <= enough)
            break
    s.result[0], s.result[1] = value, fall
    return SETTLED if status == UNSETTLED and value - min(fall, _HOPELESS) > rival else status


@helper
def _move(s: Solver, length: float, order: int) -> float:
    for i in range(len(s.step)):
        s.x[i] = min(max(s.origin[i] + length * s.step[i], s.lower[i]), s.upper[i]) if length else s.origin[i]
    return call_entry(s.run_pass, s.tables, order)


@helper
def _slope(s: Solver) -> float:
    slope = 0.0
    for i in range(len(s.step)):
        slope += s.gradient[i] * s.step[i] if s.step[i] else 0.0
    return slope


@helper
def _search(s: Solver, value: float, order: int, may_jam: bool, may_leap: bool) -> float:
    """Goes to a clearly lower point along the step. Else it stays, and gives infinity, or NaN at a barrier."""
    slope, length = _slope(s), 1.0
    if not -math.inf < slope < 0:
        return math.inf
    trial = _move(s, length, order)
    if trial < value + 1e-4 * slope:
        if _slope(s) > 0.45 * slope or slope > -1e-4:
            return trial
        # Still steep, as next to a logarithm's pole, where Newton steps only double the distance.
        while length < 1e12:
            further = _move(s, 3 * length, VALUE)
            if not further < trial:
                break
            trial, length = further, 3 * length
        return _move(s, length, order if length > 1 else VALUE)  # which leaves the derivatives as they were
    is_jammed = may_jam and s.state[BARRIER] > 0
    landing = _leap(s, value, slope) if may_leap and not is_jammed else math.inf
    if landing < math.inf:
        return landing
    while not is_jammed and -slope * length > 1e-14 * (1 + abs(value)):
        excess = trial - value - slope * length
        length *= min(max(-0.5 * slope * length / excess, 0.1), 0.5) if 0 < excess < math.inf else 0.5
        trial = _move(s, length, VALUE)
        if trial < value + 1e-4 * slope * length:
            return _move(s, length, order)
    _move(s, 0.0, order)
    return math.nan if is_jammed else math.inf


@helper
def _leap(s: Solver, value: float, slope: float) -> float:
    """Along a narrow, curved valley only tiny steps lead downhill. So this takes a long one, which climbs the
    valley's wall, and judges it after the steps back to the floor. If it fails, the step is as it was."""
    stride, last = s.result[3], math.inf
    for i in range(len(s.step)):
        s.kept[0, i], s.kept[1, i] = s.origin[i], s.step[i]
    trial = _move(s, stride, HESSIAN)
    for _ in range(_RETURNS):
        if not value + 0.1 * stride * slope < trial < last:
            break
        count, last = list_moving(s), trial
        is_regular = factorise(s, count, 0.0, 0.0)[0]
        newton_direction(s, count, False)
        bounded_step(s, count, is_regular, 0.0)
        trial = _move(s, 1.0, HESSIAN)
    if trial < value + 1e-4 * stride * slope:
        s.result[3] = min(3 * stride, 1.0)
        return trial
    s.result[3] = stride / 4
    for i in range(len(s.step)):
        s.origin[i], s.step[i] = s.kept[0, i], s.kept[1, i]
    return math.inf


@helper
def _leave_saddle(s: Solver, count: int, pivot: int, value: float) -> float:
    """Goes to a lower point along the negative curvature that a pivot shows, if there is one."""
    best, length = 0.0, 1.0
    for k in range(count):
        s.vector[k] = min(1.0, 10 * s.root[k, k] / math.sqrt(abs(s.curvature[s.moving[k], s.moving[k]]))) * (k == pivot)
    solve(s, count, True)
    for i in range(len(s.step)):
        s.origin[i], s.step[i] = s.x[i], 0.0
    for k in range(count):
        s.step[s.moving[k]] = s.vector[k]
    lowest = value - 1e-9
    while not best and abs(length) > 3e-3:
        for _ in range(2):
            length = -length
            trial = _move(s, length, VALUE)
            if trial < lowest:
                best, lowest = length, trial
        length *= 0.25
    trial = _move(s, best, HESSIAN)
    return trial if best else math.inf


@helper
def _drop_rounding(s: Solver, value: float) -> None:
    """See `Problem.evaluate`. And at a bound, as in an Asimov set without signal, a slope of mere rounding presses."""
    for i in range(len(s.step)):
        here, second = s.x[i], abs(s.curvature[i, i])
        if s.gradient[i] * s.gradient[i] < _NO_SLOPE * s.curvature[i, i] and not s.lower[i] < here < s.upper[i]:
            s.gradient[i] = math.copysign(s.gradient[i], 1.0 if here <= s.lower[i] else -1.0)
        if s.held[i] or not 0 < second * max(here * here, 1.0) < FAINT:
            continue
        change, is_linear = -1.0, second < LINEAR * s.gradient[i] * s.gradient[i]
        for sign in (-1.0, 1.0):
            s.x[i] = min(max(here + sign / math.sqrt(second), s.lower[i]), s.upper[i])
            other = call_entry(s.run_pass, s.tables, VALUE)
            if s.x[i] != here and other < math.inf:
                change = max(change, abs(other - value))
        s.x[i] = here
        call_entry(s.run_pass, s.tables, VALUE)
        if 0 <= change < 1e-8 or is_linear:
            s.gradient[i] *= is_linear
            for j in range(len(s.step)):
                s.curvature[i, j] = s.curvature[j, i] = 0.0
