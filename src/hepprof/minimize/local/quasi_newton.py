"""Steps that reuse one factor of the curvature. In a large model a new one costs as much as tens of gradients."""

import math

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import GRADIENT, Evaluation
from hepprof.minimize.local.metric import Metric
from hepprof.minimize.problem import Problem

_MAX_STEPS = 40
# The factor is too stale if this many steps do not divide the distance by ten.
_PATIENCE = 6
_LENGTHS = (1.0, 0.3, 0.05)


def quasi_newton(
    problem: Problem, point: Evaluation, metric: Metric, goal: float, rival: float = math.inf
) -> tuple[Evaluation, bool]:
    """BFGS steps in the metric's whitened coordinates. They end at the first difficulty, such as a bound.

    Args:
        problem: What is minimised.
        point: The start, with its gradient.
        metric: The factor of the curvature at some point nearby.
        goal: The expected fall in -ln L that is small enough.
        rival: A value of -ln L. The further above it, the sooner the steps end.

    Returns:
        The lowest point, and whether it reached the goal.
    """
    gradient = metric.whiten(point.gradient[: point.size])
    history: list[tuple[Floats, Floats]] = []
    distances: list[float] = []
    for _ in range(_MAX_STEPS):
        direction = -_bfgs_product(history, gradient)
        # Either estimate alone can be too hopeful.
        distances.append(distance := 0.5 * max(-float(gradient @ direction), float(gradient @ gradient)))
        if distance < max(goal, min((point.value - distance - rival) / 30, 0.1)):
            return point, True
        if len(distances) > _PATIENCE and not distance < distances[-1 - _PATIENCE] / 10:
            break
        step, rounding = metric.step(direction), 1e-12 * (1 + abs(point.value))
        for length in _LENGTHS:
            trial = problem.evaluate(problem.moved(point.x, length * step), GRADIENT)
            if trial.value < point.value + 1e-4 * length * float(gradient @ direction) + rounding:
                break
        else:
            break
        if not problem.contains(point.x[: point.size] + length * step):
            return trial, False
        point, previous, gradient = trial, gradient, metric.whiten(trial.gradient[: trial.size])
        if not direction @ (gradient - previous) > 0:  # not convex
            break
        history.append((length * direction, gradient - previous))
    return point, False


def _bfgs_product(history: list[tuple[Floats, Floats]], gradient: Floats) -> Floats:
    """The gradient times the inverse curvature that the past steps, and their changes of gradient, imply."""
    product, weights = gradient.copy(), []
    for step, change in reversed(history):
        weights.append(step @ product / (step @ change))
        product -= weights[-1] * change
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        product += (weight - change @ product / (step @ change)) * step
    return product
