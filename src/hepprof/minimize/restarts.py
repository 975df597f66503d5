"""Fitting again from further starts: those that some parameters bring along, and those that a bound suggests."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import FISHER
from hepprof.minimize.local import Minimum, local_minimum
from hepprof.minimize.newton import descend
from hepprof.minimize.problem import Problem
from hepprof.model.restarts import Restarted

_GAIN = 1e-5


def further_starts(problem: Problem, x: Floats) -> Iterator[Floats]:
    """`x` with the free parameters of one function at a time at each of their restarts."""
    functions: dict[str, dict[int, Restarted]] = {}
    for index in (~problem.held).nonzero()[0].tolist():
        if isinstance(parameter := problem.likelihood.parameters[problem.likelihood.names[index]], Restarted):
            functions.setdefault(parameter.function, {})[index] = parameter
    for parameters in functions.values():
        indices = list(parameters)
        for values in zip(*(parameter.restarts for parameter in parameters.values()), strict=True):
            start = x.copy()
            start[indices] = values
            start[indices] = start[indices].clip(problem.lower[indices], problem.upper[indices])
            yield start


def starts_off_bounds(minimum: Minimum, start: Floats) -> Iterator[Floats]:
    """From a poor start, a peak may vanish or patch up the background, in a false minimum with parameters on bounds.

    So those wait at their start values while the others are fitted, from the start and from the minimum.
    Last, their whole components wait.
    """
    problem, likelihood = minimum.problem, minimum.problem.likelihood
    pressed = minimum.metric.pinned & ~problem.held
    if not pressed.any():
        return
    returned, related = minimum.x.copy(), pressed.copy()
    for component in likelihood.components:
        own = [likelihood.position[parameter.name] for parameter in component.parameters]
        related[own] |= pressed[own].any()
    returned[: len(pressed)] = np.where(pressed, start[: len(pressed)], returned[: len(pressed)])
    stages = [(start, pressed), (returned, pressed)]
    if (related != pressed).any():
        stages.append((start, related))
    for x, held in stages:
        waiting = replace(problem, held=problem.held | held)
        if (point := waiting.evaluate(x, FISHER)).value < math.inf:
            yield descend(waiting, point, 0.1).point.x


def restarted(minimum: Minimum, starts: Iterable[Floats]) -> Minimum:
    """The minimum, or a lower one that one of the starts leads to."""
    problem = minimum.problem
    for start in starts:
        if (point := problem.evaluate(start, FISHER)).value < math.inf:
            point = descend(problem, point, 1e-3, minimum.nll).point
            if point.value < minimum.nll + 1e-3:
                other = local_minimum(problem, point)
                minimum = other if other.valid and other.nll < minimum.nll - _GAIN else minimum
    return minimum
