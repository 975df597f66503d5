"""Hypothesis tests by the asymptotic formulae of Cowan, Cranmer, Gross and Vitells (arXiv:1007.1727)."""

import math
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import log_ndtr

from hepprof.inference.arguments import NORMAL

Statistic = Literal["qtilde", "q", "ttilde", "t", "q0"]
STATISTICS = get_args(Statistic)
BAND_QUANTILES = tuple(NORMAL.cdf(sigmas) for sigmas in range(-2, 3))
# Below this Asimov value the two hypotheses are the same to the precision of the fits.
_INDISTINGUISHABLE = 1e-9


class LogTails(NamedTuple):
    """The logarithms of the chance of a statistic at least this large: if the tested value is true
    (CLs+b), and if the other hypothesis is (CLb)."""

    tested: float
    other: float

    @property
    def log_cls(self) -> float:
        return min(self.tested - self.other, 0.0)


def log_tails(statistic: Statistic, observed: float, asimov: float) -> LogTails:
    """The tails beyond the statistic of the data, given that of the other hypothesis's Asimov set."""
    if observed == math.inf or asimov == math.inf:
        return LogTails(-math.inf if observed == math.inf else float(log_ndtr(-math.sqrt(observed))), 0.0)
    root, separation = math.sqrt(observed), math.sqrt(asimov)
    distance = root
    if statistic in ("qtilde", "ttilde") and observed > asimov > _INDISTINGUISHABLE:
        distance = (observed + asimov) / (2 * separation)
    tested, other = float(log_ndtr(-distance)), float(log_ndtr(separation - distance))
    if statistic in ("t", "ttilde"):
        return LogTails(
            float(np.logaddexp(tested, log_ndtr(-root))), float(np.logaddexp(other, log_ndtr(-root - separation)))
        )
    return LogTails(tested, other)


def expected_log_tails(statistic: Statistic, asimov: float, quantile: float) -> LogTails:
    """The tails beyond the outcome at this quantile of the best fit, if the other hypothesis is true."""
    separation, shift = math.sqrt(asimov), NORMAL.inv_cdf(quantile)
    if statistic not in ("t", "ttilde"):
        return LogTails(float(log_ndtr(shift - separation)), float(log_ndtr(shift)))
    below_zero = shift**2 if statistic == "ttilde" and shift < 0 else 0.0
    return log_tails(statistic, (separation - shift) ** 2 - below_zero, asimov)
