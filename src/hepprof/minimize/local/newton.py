"""Damped Newton steps, which bring a start close to the minimum and settle which bounds are active."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.likelihood.curvature import Curvature, add_diagonal
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE, Evaluation
from hepprof.minimize.local.metric import Metric, RestrictedMetric, cholesky_metric, eigen_metric, reused_metric
from hepprof.minimize.local.quasi_newton import quasi_newton
from hepprof.minimize.problem import Problem

MAX_STEPS = 300
# Far from the minimum the Fisher curvature is safer than the exact one, and cheaper; but it converges slowly.
FISHER_STEPS = 6
_FISHER_DISTANCE = 1.0
RIDGE = 1e-8
REACH = 3.0  # the longest step of a constrained parameter from a poor start, in its constraint's widths
SOFT_BARRIERS = (1e5, 3e3, 60.0)
# Singular curvature hides how far the minimum is, so such fits get closer before they hand over.
SINGULAR_GOAL = 1e-11
# A large fit gets this close by gradients, so that its one Hessian also serves for the errors.
_SETTLED = 1e-15
_GUIDED_GOAL = 1e-6
# From this many parameters on, a step that overshoots is worth some gradients before the next Hessian.
_DEAR_HESSIAN, _LINE_STEPS = 50, 8
_GUIDED_ROUNDS = 4


class Guide(Protocol):
    """A minimum nearby, whose curvature and factor a large fit can use in place of its own."""

    @property
    def curvature(self) -> Curvature: ...

    @property
    def metric(self) -> Metric: ...


class Descent(NamedTuple):
    """Where the steps ended. If they `arrived`, the metric is that of the exact curvature there, or the guide's."""

    point: Evaluation
    metric: Metric
    arrived: bool


def first_point(problem: Problem, x: Floats, order: int, guide: Guide | None) -> Evaluation:
    """The evaluation that a descent starts from: without a curvature if the guide's will serve."""
    return problem.evaluate(x, GRADIENT if guide is not None and not problem.likelihood.is_small else order)


@np.errstate(over="ignore")  # a far start can promise an infinite fall
def descend(
    problem: Problem, point: Evaluation, goal: float, rival: float = math.inf, guide: Guide | None = None
) -> Descent:
    """Step from a `first_point` until -ln L is expected to fall by less than `goal`.

    The further the value is above that of a `rival`, the sooner it is precise enough.
    """
    if np.count_nonzero(problem.held) == point.size:
        if point.order < FISHER and guide is not None:
            point.curvature = guide.curvature
        elif point.order < HESSIAN:
            point = problem.evaluate(point.x, HESSIAN)
        return Descent(point, _all_pinned(point.size), arrived=point.value < math.inf)
    if point.order < FISHER:
        if guide is not None:
            point, metric = _guided(problem, point, goal if goal > 1e-3 else min(goal, _GUIDED_GOAL), rival, guide)
            if metric is not None:
                return Descent(point, metric, arrived=True)
        point = problem.evaluate(point.x, FISHER)
    try:
        return _descend(problem, point, goal, rival, may_jam=True)
    except _Jammed as jammed:
        x = jammed.args[0]
    # Along a steep, curved barrier only tiny steps succeed. So start with a soft one, and harden it by stages.
    # Each stage begins with the Fisher curvature, which the suddenly steeper slope does not enter.
    for barrier_width in SOFT_BARRIERS:
        soft = replace(problem, barrier_width=barrier_width)
        near = _descend(soft, soft.evaluate(x, FISHER), max(goal, 1e-4), rival)
        x = near.point.x
        if near.point.value > rival + 1:  # a harder barrier only adds to that
            return near
        if not near.point.barrier:
            break
        if goal > 1e-3 and near.point.barrier < goal:  # close enough to screen: hardening adds that much again
            near.point.value += near.point.barrier
            return near
    return _descend(problem, problem.evaluate(x, FISHER if near.point.barrier else HESSIAN), goal, rival)


@lru_cache(maxsize=16)
def _all_pinned(size: int) -> Metric:
    return eigen_metric(np.broadcast_to(0.0, (size, size)), np.ones(size, dtype=bool))


def _guided(
    problem: Problem, point: Evaluation, goal: float, rival: float, guide: Guide
) -> tuple[Evaluation, Metric | None]:
    """Steps on the guide's curvature alone, and their metric if they arrived. Each change of bounds takes a round."""
    inert, previous = guide.curvature.diagonal() == 0, np.zeros(0, dtype=bool)
    for _ in range(_GUIDED_ROUNDS):
        pinned = problem.pinned(point) | (inert & (point.gradient[: point.size] == 0))
        if np.array_equal(pinned, previous) or not (metric := reused_metric(guide.metric, guide.curvature, pinned)):
            break
        (point, arrived), previous = quasi_newton(problem, point, metric, goal, rival), pinned
        if arrived and not point.gradient[: point.size][pinned & ~problem.pinned(point)].any():
            point.curvature = guide.curvature
            return point, metric
    return point, None


class _Jammed(Exception):
    """A step from the point in the argument ran into a barrier."""


def _descend(problem: Problem, point: Evaluation, goal: float, rival: float, may_jam: bool = False) -> Descent:
    fisher_steps, overshot = 0.0, False
    aim = _SETTLED if problem.likelihood.is_large and goal <= 1e-3 else goal / 10

    def advance(step: Floats, metric: Metric, order: int) -> Evaluation | None:
        """A lower point. In a large model, or once a step has overshot, the factor serves for further steps."""
        nonlocal overshot
        if not (problem.likelihood.is_large or overshot):
            lower = _search(problem, point, step, order, may_jam)
            if lower is not None and point.size >= _DEAR_HESSIAN:
                overshot = (lower.x[: point.size] - point.x[: point.size]).dot(step) < 0.9 * step.dot(step)
            return lower
        if (lower := _search(problem, point, step, GRADIENT, may_jam)) is None:
            return None
        lower, arrived = quasi_newton(problem, lower, metric, aim, rival)
        return problem.evaluate(lower.x, HESSIAN if arrived else order)

    for _ in range(MAX_STEPS):
        slope, pinned = point.gradient[: point.size], _pinned(problem, point)
        metric: Metric | None = cholesky_metric(point.curvature, pinned, RIDGE if point.order == FISHER else 0.0)
        if metric is None and point.order == HESSIAN and fisher_steps < FISHER_STEPS:
            point = problem.evaluate(point.x, FISHER)
            continue
        regular = metric is not None
        metric = metric or eigen_metric(point.curvature, pinned, slope)
        whitened = metric.whiten(slope)
        distance = 0.5 * float(whitened.dot(whitened))
        better = None
        if point.order == FISHER:
            fisher_steps = FISHER_STEPS if distance < 1e-2 else fisher_steps + (1 if distance < 1e3 else 0.2)
            order = FISHER if distance > _FISHER_DISTANCE and fisher_steps < FISHER_STEPS else HESSIAN
            if distance > 1e-12:
                better = advance(_cautious_step(problem, point, metric, whitened), metric, order)
            if better is None:
                better, fisher_steps = problem.evaluate(point.x, HESSIAN), FISHER_STEPS
        else:
            if metric.downhill is not None and distance < 1e-4:
                better = _leave_saddle(problem, point, metric.downhill)
            lead = point.value - distance - rival
            enough = goal if regular else min(goal, SINGULAR_GOAL)
            if lead > 0:
                enough = max(enough, min(lead / 10, 0.3) if regular else min(lead / 1000, 1e-3))
            if better is None and distance > enough:
                better = advance(_bounded_step(problem, point, metric, whitened), metric, HESSIAN)
            if better is None:
                return Descent(point, metric, arrived=distance <= max(goal, 1e-7))
        point = better
    return Descent(point, eigen_metric(point.curvature, _pinned(problem, point)), arrived=False)


def _pinned(problem: Problem, point: Evaluation) -> Mask:
    """The parameters that are held, pressed against a bound, or without any effect."""
    pinned = problem.pinned(point)
    if np.count_nonzero(point.curvature.diagonal()[~pinned] == 0):
        pinned |= (point.gradient[: point.size] == 0) & ~point.curvature.any(axis=0)
    return pinned


def _cautious_step(problem: Problem, point: Evaluation, metric: Metric, whitened: Floats) -> Floats:
    """From a poor start, with much to gain, a step would happily throw constrained parameters far out to
    where nothing is linear any more. So it is made as if their constraints were tight."""
    step, precision = _bounded_step(problem, point, metric, whitened), problem.likelihood.constraints.precision
    if whitened.dot(whitened) < 100 or (reach := (precision * step * step).max()) < REACH**2:
        return step
    tightened = point.again(FISHER)
    tightened.gradient, tightened.curvature = point.gradient, point.curvature.copy()
    for _ in range(8):
        add_diagonal(tightened.curvature, precision := precision * max(math.sqrt(reach), 10))
        if (tight := cholesky_metric(tightened.curvature, metric.pinned, RIDGE)) is None:
            break
        step = _bounded_step(problem, tightened, tight, tight.whiten(point.gradient[: point.size]))
        if (reach := (problem.likelihood.constraints.precision * step * step).max()) < REACH**2:
            break
    return step


def _bounded_step(problem: Problem, point: Evaluation, metric: Metric, whitened: Floats) -> Floats:
    """The Newton step, turned along each bound that it meets. Merely cutting it off could lead uphill."""
    x, slope = point.x[: point.size], point.gradient[: point.size]
    taken, direction, pinned = np.zeros(point.size), -metric.step(whitened), metric.pinned
    while True:
        target = x + taken + direction
        blocked = (((target < problem.lower) | (target > problem.upper)) & (direction != 0)).nonzero()[0]
        if not len(blocked):
            return taken + direction
        room = np.where(direction > 0, problem.upper, problem.lower)[blocked] - x[blocked]
        fractions = (room - taken[blocked]) / direction[blocked]
        first = fractions.argmin()
        taken += max(fractions[first], 0.0) * direction
        taken[blocked[first]] = room[first] * (1 + 1e-12)  # so that rounding cannot leave it short of the bound
        pinned = pinned.copy()
        pinned[blocked[first]] = True
        if problem.likelihood.is_large and (rest := reused_metric(metric, point.curvature, pinned)):
            metric = metric if isinstance(rest, RestrictedMetric) else rest
        elif (rest := cholesky_metric(point.curvature, pinned, RIDGE)) is None:
            return taken
        direction = -rest.solve(slope + point.curvature @ taken)


def _search(problem: Problem, point: Evaluation, step: Floats, order: int, may_jam: bool) -> Evaluation | None:
    """A clearly lower point along the step, evaluated to `order`."""
    slope = float(point.gradient[: point.size].dot(step))
    if not slope < 0:
        return None
    trial = problem.evaluate(problem.moved(point.x, step), order)
    length = 1.0
    is_dear = point.size >= _DEAR_HESSIAN and not trial.barrier
    if trial.value < point.value + 1e-4 * slope:
        if is_dear and trial.gradient[: point.size].dot(step) > -0.3 * slope:
            return problem.evaluate(_line_minimum(problem, point, trial, trial).x, order)
        if trial.gradient[: point.size].dot(step) > 0.45 * slope or slope > -1e-4:
            return trial
        # Still steep, as next to a logarithm's pole, where Newton steps only double the distance.
        while length < 1e12:
            further = problem.evaluate(problem.moved(point.x, 3 * length * step), VALUE)
            if not further.value < trial.value:
                break
            trial, length = further, 3 * length
        return trial if length == 1 else problem.evaluate(trial.x, order)
    if trial.barrier and may_jam:
        raise _Jammed(point.x)
    while -slope * length > 1e-14 * (1 + abs(point.value)):
        excess = trial.value - point.value - slope * length
        length *= min(max(-0.5 * slope * length / excess, 0.1), 0.5) if 0 < excess < math.inf else 0.5
        beyond, trial = trial, problem.evaluate(problem.moved(point.x, length * step), GRADIENT if is_dear else VALUE)
        if trial.value < point.value + 1e-4 * slope * length:
            return problem.evaluate((_line_minimum(problem, point, trial, beyond) if is_dear else trial).x, order)
    return None


def _line_minimum(problem: Problem, start: Evaluation, trial: Evaluation, beyond: Evaluation) -> Evaluation:
    """A point near the lowest on a line. If that is a corner, such as a sample's floor, the next Hessian then sees it;
    from either side, steps would zigzag across it."""
    step, low, high, lowest = beyond.x[: start.size] - start.x[: start.size], start, beyond, trial

    def slope(point: Evaluation) -> float:
        return float(point.gradient[: start.size].dot(step)) if point.value < math.inf else math.inf

    for _ in range(_LINE_STEPS):
        low, high = (trial, high) if slope(trial) < 0 and trial.value < low.value else (low, trial)
        if high.value == math.inf:
            break
        way = high.x[: start.size] - low.x[: start.size]
        left, right = (float(end.gradient[: start.size].dot(way)) for end in (low, high))
        if abs(slope(trial)) < -0.1 * slope(start) or not left < 0 < right:
            break
        tangents_meet = (high.value - low.value - right) / (left - right)
        trial = problem.evaluate(problem.moved(low.x, min(max(tangents_meet, 0.05), 0.95) * way), GRADIENT)
        lowest = trial if trial.value < lowest.value else lowest
    return lowest


def _leave_saddle(problem: Problem, point: Evaluation, downhill: Floats) -> Evaluation | None:
    for length in (1.0, 0.3, 0.1, 0.02, 0.004):
        trials = [problem.evaluate(problem.moved(point.x, sign * length * downhill), VALUE) for sign in (1, -1)]
        lowest = min(trials, key=lambda trial: trial.value)
        if lowest.value < point.value - 1e-9:
            return problem.evaluate(lowest.x, HESSIAN)
    return None
