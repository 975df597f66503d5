"""Fitting again from the further starts that some parameters bring along."""

import math
from collections.abc import Iterator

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


def restarted(minimum: Minimum) -> Minimum:
    """The minimum, or a lower one that a further start leads to."""
    problem = minimum.problem
    for start in further_starts(problem, minimum.x):
        if (point := problem.evaluate(start, FISHER)).value < math.inf:
            point = descend(problem, point, 1e-3, minimum.nll).point
            if point.value < minimum.nll + 1e-3:
                other = local_minimum(problem, point)
                minimum = other if other.valid and other.nll < minimum.nll - _GAIN else minimum
    return minimum
