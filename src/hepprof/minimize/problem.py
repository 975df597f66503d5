"""One minimisation: a likelihood, the parameters held, and the box that the others stay in."""

import math
from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.likelihood.curvature import clear_parameter
from hepprof.likelihood.evaluation import FISHER, VALUE, Evaluation
from hepprof.likelihood.likelihood import Likelihood

FAINT = 1e-7  # a second derivative that may be mere rounding
LINEAR = 1e-100  # one that, over the square of the slope, would make a Newton step overflow


@dataclass(frozen=True, eq=False)
class Problem:
    """`held`, `lower` and `upper` cover the outer parameters, and `profiled` the local ones."""

    likelihood: Likelihood
    held: Mask
    lower: Floats
    upper: Floats
    profiled: Mask
    barrier_width: float = 1.0

    @classmethod
    def of(cls, likelihood: Likelihood, held: Mask, lower: Floats, upper: Floats, x: Floats) -> "Problem":
        """From a mask and bounds over all parameters, for the functions that envelopes have at `x`."""
        outer = likelihood.outer
        if likelihood.envelopes is not None:
            held = held | likelihood.envelopes.held(x)
        lower, upper = np.where(held, -np.inf, lower), np.where(held, np.inf, upper)
        return cls(likelihood, held[:outer], lower[:outer], upper[:outer], ~held[outer:])

    def evaluate(self, x: Floats, order: int) -> Evaluation:
        point = self.likelihood.evaluate(x, order, self.profiled, self.barrier_width)
        if order >= FISHER and point.size and point.value < math.inf:
            diagonal = abs(point.curvature.diagonal()) + self.held
            if diagonal[diagonal.argmin()] < FAINT:
                self._drop_rounding(point, diagonal)
        return point

    def _drop_rounding(self, point: Evaluation, diagonal: Floats) -> None:
        """A parameter that cancels, like the only yield of a fit that is not extended, leaves derivatives of
        mere rounding. They look like those of a very weak one, until a step of that one's error shows nothing."""
        x = point.x[: point.size]
        for index in ((diagonal > 0) & (diagonal < FAINT * abs(x).clip(1) ** -2)).nonzero()[0].tolist():
            if diagonal[index] < LINEAR * point.gradient[index] ** 2:
                clear_parameter(point.curvature, index)
                continue
            step = np.where(np.arange(point.size) == index, diagonal[index] ** -0.5, 0.0)
            trials = [self.moved(point.x, sign * step) for sign in (1, -1)]
            changes = [abs(self.evaluate(y, VALUE).value - point.value) for y in trials if y[index] != x[index]]
            if max((change for change in changes if change < math.inf), default=1.0) < 1e-8:
                point.gradient[index] = 0.0
                clear_parameter(point.curvature, index)

    def moved(self, x: Floats, step: Floats) -> Floats:
        """`x` after a step of the outer parameters, cut off at the box."""
        moved = x.copy()
        np.minimum(np.maximum(x[: len(step)] + step, self.lower), self.upper, out=moved[: len(step)])
        return moved

    def pinned(self, point: Evaluation) -> Mask:
        """The parameters that are held, or that the slope presses against a bound."""
        x = point.x[: point.size]
        low, high = x <= self.lower, x >= self.upper
        if not (np.count_nonzero(low) or np.count_nonzero(high)):
            return self.held.copy()
        slope = point.gradient[: point.size]
        return self.held | (low & (slope > 0)) | (high & (slope < 0))

    def is_through_barrier(self, point: Evaluation) -> bool:
        """Whether an expectation is more negative than a fit that merely rests against the barrier leaves it."""
        return point.barrier > 1

    def contains(self, x: Floats) -> bool:
        outer = x[: len(self.lower)]
        return not (np.count_nonzero(outer < self.lower) or np.count_nonzero(outer > self.upper))
