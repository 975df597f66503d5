"""Conditional minima so close to the global one that its curvature still leads to them.

Most nuisance parameters hardly move the others. Their refits then need a few gradients and no new Hessian.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import GRADIENT
from hepprof.minimize.local.local import Minimum

# No other parameter may move by more than this many of its errors, so that the valley stays the same.
_NEAR = 0.35
# Both are judged before a last step, which leaves much less. The first is a hundredth of Minuit's goal.
_DISTANCE_GOAL, _LEVEL_GOAL = 1e-6, 1e-2
_MAX_STEPS = 7


class TooFar(Exception):
    """The shortcut does not hold here; a full fit is needed."""


class Solution(NamedTuple):
    """A conditional minimum, the root of its 2 Δ(-ln L), and the slope of -ln L along the profile."""

    x: Floats
    level: float
    slope: float


@dataclass(frozen=True, eq=False)
class Valley:
    """The profile of the parameter at `index`. `tangent` is how the outer parameters follow it at the minimum,
    `variance` is its own, and `errors` are theirs."""

    index: int
    tangent: Floats
    variance: float
    errors: Floats

    def at(self, best: Minimum, value: float) -> Solution:
        """The conditional minimum at this value."""
        return self._solve(best, self._along(best.x, value), to_level=False)

    def crossing(self, best: Minimum, near: Solution) -> Floats:
        """The conditional minimum at which 2 Δ(-ln L) is 1, on the side of another."""
        x = self._to_level(near)
        return x if abs(near.level - 1) < _LEVEL_GOAL else self._solve(best, x, to_level=True).x

    def _along(self, x: Floats, value: float) -> Floats:
        moved = x.copy()
        moved[: len(self.tangent)] += (value - x[self.index]) * self.tangent
        moved[self.index] = value
        return moved

    def _to_level(self, near: Solution) -> Floats:
        if not (near.slope and 0.3 < near.level < 3):
            raise TooFar
        return self._along(near.x, near.x[self.index] + (1 - near.level) * near.level / near.slope)

    def _solve(self, best: Minimum, x: Floats, to_level: bool) -> Solution:
        problem, index, size = best.problem, self.index, len(self.tangent)
        profiled, last, pinned = problem.profiled, math.inf, best.metric.pinned
        if index >= size:
            profiled = profiled.copy()
            profiled[index - size] = False
        for _ in range(_MAX_STEPS):
            point = problem.likelihood.evaluate(x, GRADIENT, profiled)
            # The held parameter's own slope stays large. Left in, it would turn the slight difference between
            # the metric and the covariance into a false step.
            gradient = point.gradient[:size].copy()
            gradient[index : index + 1] = 0.0
            along = float(gradient.dot(self.tangent))
            slope = along + float(point.gradient[index])
            step = best.metric.solve(gradient) - (along * self.variance) * self.tangent
            if index < size:
                step[index] = 0.0
            distance = 0.5 * float(step.dot(gradient))
            rise = point.value - distance - best.nll
            if not (0 < rise < math.inf and -_DISTANCE_GOAL < distance < max(last / 4, _DISTANCE_GOAL)):
                raise TooFar
            x, last = point.x.copy(), math.inf if to_level else distance
            x[:size] -= step
            found = Solution(x, math.sqrt(2 * rise), slope)
            x = self._to_level(found) if to_level else x
            if distance < _DISTANCE_GOAL and not (to_level and abs(found.level - 1) > _LEVEL_GOAL):
                far = abs(x[:size] - best.x[:size]) > _NEAR * self.errors
                far[index : index + 1] = False
                if far.any() or not problem.contains(x) or not np.array_equal(problem.pinned(point), pinned):
                    raise TooFar
                return found._replace(x=x)
        raise TooFar
