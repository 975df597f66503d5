"""Fitting again from further starts: those that some parameters bring along, and those that a stuck one suggests."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hepprof.arrays import Floats, Mask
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


def unstuck(minimum: Minimum, start: Floats) -> Minimum:
    """From a poor start, a peak may vanish or patch up the background, in a false minimum with parameters on bounds
    or on plateaus. This is the minimum, or a lower one that is found if those are held back."""
    for find in (_on_bounds, _on_plateaus):
        if (stuck := find(minimum)).any():
            minimum = restarted(minimum, _staged_starts(minimum, start, stuck | _on_bounds(minimum)))
    return minimum


def _on_bounds(minimum: Minimum) -> Mask:
    return minimum.metric.pinned & ~minimum.problem.held


def _on_plateaus(minimum: Minimum) -> Mask:
    """The shapes' parameters whose errors span much of their range; without one, more than their size."""
    problem, size = minimum.problem, minimum.point.size
    span = problem.upper - problem.lower
    limit = np.where(span < math.inf, span / 4, np.maximum(abs(minimum.x[:size]), 1.0))
    return problem.likelihood.shaping & (minimum.metric.inverse().diagonal() > limit * limit)


def _staged_starts(minimum: Minimum, start: Floats, stuck: Mask) -> Iterator[Floats]:
    """The stuck parameters wait at their start values while the others are fitted, from the start and from the minimum.

    Last, their whole components wait.
    """
    problem, likelihood = minimum.problem, minimum.problem.likelihood
    returned, related = minimum.x.copy(), stuck.copy()
    for component in likelihood.components:
        own = [likelihood.position[parameter.name] for parameter in component.parameters]
        related[own] |= stuck[own].any()
    returned[: len(stuck)] = np.where(stuck, start[: len(stuck)], returned[: len(stuck)])
    stages = [(start, stuck), (returned, stuck)]
    if (related != stuck).any():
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
