"""One minimisation: a likelihood, the parameters held, and the box that the others stay in."""

from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.likelihood.evaluation import Evaluation
from hepprof.likelihood.likelihood import Likelihood


@dataclass(frozen=True, eq=False)
class Problem:
    """`held`, `lower` and `upper` cover the outer parameters, and `profiled` the local ones."""

    likelihood: Likelihood
    held: Mask
    lower: Floats
    upper: Floats
    profiled: Mask

    @classmethod
    def of(cls, likelihood: Likelihood, held: Mask, lower: Floats, upper: Floats, x: Floats) -> "Problem":
        """From a mask and bounds over all parameters, for the functions that envelopes have at `x`."""
        outer = likelihood.outer
        if likelihood.envelopes is not None:
            held = held | likelihood.envelopes.held(x)
        lower, upper = np.where(held, -np.inf, lower), np.where(held, np.inf, upper)
        return cls(likelihood, held[:outer], lower[:outer], upper[:outer], ~held[outer:])

    def evaluate(self, x: Floats, order: int) -> Evaluation:
        return self.likelihood.evaluate(x, order, self.profiled)

    def moved(self, x: Floats, step: Floats) -> Floats:
        """`x` after a step of the outer parameters, cut off at the box."""
        moved = x.copy()
        np.minimum(np.maximum(x[: len(step)] + step, self.lower), self.upper, out=moved[: len(step)])
        return moved

    def pinned(self, point: Evaluation) -> Mask:
        """The parameters that are held, or that the slope presses against a bound."""
        x, slope = point.x[: point.size], point.gradient[: point.size]
        return self.held | ((x <= self.lower) & (slope > 0)) | ((x >= self.upper) & (slope < 0))

    def contains(self, x: Floats) -> bool:
        outer = x[: len(self.lower)]
        return not ((outer < self.lower) | (outer > self.upper)).any()
