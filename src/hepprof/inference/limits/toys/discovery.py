"""The p-value of the null from toys. Arrays have the estimate first, then its bootstrap replicas."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hepprof.arrays import Floats
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.toys.cls import DEFAULT_TOYS
from hepprof.inference.limits.toys.pool import Distribution, ToyPool
from hepprof.inference.toys.source import ToySettings

_ANCHOR = 50  # the toys in the part of the tail from which the rest is extrapolated


class Discovery(NamedTuple):
    """The `distribution` of q0 under the null and under the signal, with `floating` parameters that only that has."""

    distribution: Distribution
    pool: ToyPool
    null_toys: int
    floating: int
    calibration: float  # the factor for weights, which the toys' statistic lacks

    def is_extrapolated(self, q: float) -> bool:
        return not self.pool.shared and q > self._anchor

    def p_value(self, q: Floats | float) -> Floats:
        """Toys that are not shared end near 3 sigma. Beyond, the tail falls as that of chi-squared does, with one more
        degree of freedom for each floating parameter (Davies; Gross and Vitells, arXiv:1005.1891)."""
        counted = self.distribution.tails(q)[0]
        if self.pool.shared:
            return counted
        anchor, freedom = self._anchor, 1 + self.floating
        fall = chdtrc(freedom, self.calibration * q) / chdtrc(freedom, self.calibration * anchor)
        extrapolated = self.distribution.tails(anchor)[0] * fall
        return np.where(np.greater(q, anchor), np.maximum(counted, extrapolated), counted)

    @property
    def _anchor(self) -> float:
        q, chances = self.distribution.q, self.distribution.tested[0]
        return float(q[min(chances.searchsorted(min(_ANCHOR / self.null_toys, 0.25)), len(q) - 1)])


def discovery(test: SignalTest, settings: ToySettings, signal: float, floating: int) -> Discovery:
    """Shared toys at the best fit fill the tail beyond the data. With floating parameters they would fill only
    that part of it which is near the best fit, so then each hypothesis keeps its own."""
    pool = ToyPool(test, settings, may_share=not floating)
    count = pool.default_count(DEFAULT_TOYS, signal)
    pool.draw(0.0, count)
    pool.draw(signal, count if pool.shared else max(count // 3, 10))
    if pool.shared:
        q = 0.0 if test.blind else test.observed(0.0)[0]
        if q > 0:
            pool.draw(test.value_at(test.data.estimate), count)
        if len(test.interest.sides) > 1 or not test.side.is_linear:  # other signals are as far from the null
            for level in {math.sqrt(q), math.sqrt(test.ratio(test.background, signal)[0])}:
                for value in _equally_far(test, level) if 2 < level < math.inf else ():
                    pool.draw(value, count // 2)
    return Discovery(pool.distributions([0.0], other=signal)[0], pool, count, floating, test.background.calibration)


def _equally_far(test: SignalTest, level: float) -> list[float]:
    crossings = (test.background.crossing(level, side.sign) for side in test.interest.sides)
    return [test.value_at(place) for place in crossings if place is not None]
