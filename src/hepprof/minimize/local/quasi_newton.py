"""Steps that reuse one factor of the curvature. In a large model a new one costs as much as tens of gradients."""

import math

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import GRADIENT, Evaluation
from hepprof.minimize.local.metric import Metric
from hepprof.minimize.problem import Problem

_MAX_STEPS = 200
# The factor is too stale if so many steps do not divide the distance by ten: this many, and one more for each
# hundred parameters that are coupled, since a new one costs more.
_PATIENCE = 6
_LENGTHS, _LONGEST = (1.0, 0.3, 0.05), 200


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
    distances, patience = list[float](), _PATIENCE + metric.coupled // 100
    for _ in range(_MAX_STEPS):
        direction = -_bfgs_product(history, gradient)
        # Either estimate alone can be too hopeful.
        distances.append(distance := 0.5 * max(-float(gradient @ direction), float(gradient @ gradient)))
        if distance < max(goal, min((point.value - distance - rival) / 30, 0.1)):
            return point, True
        if len(distances) > patience and not min(distances[-patience:]) < distances[-1 - patience] / 10:
            break
        step = metric.step(direction)
        length, trial = _line_search(problem, point, step, float(gradient @ direction))
        if not length:
            break
        if not problem.contains(point.x[: point.size] + length * step):
            return trial, False
        point, previous, gradient = trial, gradient, metric.whiten(trial.gradient[: trial.size])
        if not direction @ (gradient - previous) > 0:  # not convex
            break
        history.append((length * direction, gradient - previous))
    return point, False


def _line_search(problem: Problem, start: Evaluation, step: Floats, slope: float) -> tuple[float, Evaluation]:
    """A multiple of the step that leads to a lower point where the slope has eased, and that point; or else 0."""
    for length in _LENGTHS:
        trial = problem.evaluate(problem.moved(start.x, length * step), GRADIENT)
        if trial.value < start.value + 1e-4 * length * slope + 1e-12 * (1 + abs(start.value)):  # with rounding
            break
    else:
        return 0.0, start
    while 1 <= length < _LONGEST and trial.gradient[: start.size] @ step < 0.8 * slope:
        further = problem.evaluate(problem.moved(start.x, 4 * length * step), GRADIENT)
        if not further.value < trial.value:
            break
        trial, length = further, 4 * length
    return length, trial


def _bfgs_product(history: list[tuple[Floats, Floats]], gradient: Floats) -> Floats:
    """The gradient times the inverse curvature that the past steps, and their changes of gradient, imply."""
    product, weights = gradient.copy(), []
    for step, change in reversed(history):
        weights.append(step @ product / (step @ change))
        product -= weights[-1] * change
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        product += (weight - change @ product / (step @ change)) * step
    return product
