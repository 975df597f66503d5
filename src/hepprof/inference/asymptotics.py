"""Hypothesis tests by the asymptotic formulae of Cowan, Cranmer, Gross and Vitells (arXiv:1007.1727)."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from hepprof.arrays import Floats
from hepprof.errors import FitError, check_choice
from hepprof.inference.arguments import NORMAL, freed
from hepprof.inference.diagnostics import review
from hepprof.inference.result import Notice
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile import Profile
from hepprof.minimize.roots import crossing
from hepprof.model.model import Model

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
    """From the statistic of the data, and that of the other hypothesis's Asimov set."""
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
    """For the outcome at this quantile of the best fit, if the other hypothesis is true."""
    separation, shift = math.sqrt(asimov), NORMAL.inv_cdf(quantile)
    if statistic not in ("t", "ttilde"):
        return LogTails(float(log_ndtr(shift - separation)), float(log_ndtr(shift)))
    below_zero = shift**2 if statistic == "ttilde" and shift < 0 else 0.0
    return log_tails(statistic, (separation - shift) ** 2 - below_zero, asimov)


class Asymptotics:
    """The profiles of the parameter of interest in the data and in the background-only Asimov set.

    Its range is that of the statistic, not its own: from 0 (or unbounded, for q and t) with no upper end.
    When `blind`, the Asimov sets come from the start values and the data are never looked at.
    """

    def __init__(self, model: Model, statistic: Statistic, blind: bool, fix: Fix | None, minimizer: Minimizer) -> None:
        check_choice("statistic", statistic, STATISTICS)
        fitter, (self.index,) = freed(model, [None], fix, minimizer)
        self.statistic, self.blind = statistic, blind
        self.parameter, self.stated_upper = fitter.likelihood.names[self.index], float(fitter.upper[self.index])
        self.fitter = fitter.freeing(self.index, (-math.inf if statistic in ("q", "t") else 0.0, math.inf))

    @cached_property
    def data(self) -> Profile:
        return Profile(self.fitter, self.index)

    @cached_property
    def background(self) -> Profile:
        return self.asimov(0.0)

    def generator(self, value: float) -> Floats:
        """The parameters from which data are generated for this value of the parameter of interest."""
        x = self.fitter.start.copy() if self.blind else self.data.at(value).x.copy()
        x[self.index] = value
        return x

    def asimov(self, value: float) -> Profile:
        x = self.generator(value)
        subject = f"the Asimov data of {self.parameter} = {value:g}"
        fitter = self.fitter.with_data(self.fitter.likelihood.expected(x), subject, x)
        return Profile(fitter, self.index, fitter.minimize(near=[x]))

    def observed(self, value: float) -> tuple[float, float]:
        """The statistic of the data, and its slope by the tested value."""
        self.data.twice_delta(value)  # which may move the best fit
        if self.statistic in ("q", "qtilde") and value < self.data.estimate:
            return 0.0, 0.0
        return self.data.twice_delta(value)

    def expected_limit(self, cl: float, quantile: float) -> float:
        level = NORMAL.inv_cdf(quantile) - NORMAL.inv_cdf((1 - cl) * quantile)
        return self._found(self.background.settled(lambda: self.background.crossing(level, 1.0)), "expected")

    def observed_limit(self, cl: float, expected_median: float) -> float:
        def sigmas(observed: float, asimov: float) -> float:
            """CLs on a scale on which it is nearly straight."""
            log_cls = log_tails(self.statistic, max(observed, 0.0), max(asimov, 0.0)).log_cls
            return -float(ndtri_exp(log_cls - math.log(2)))

        def probe(value: float) -> tuple[float, float]:
            (observed, slope), (asimov, asimov_slope) = self.observed(value), self.background.twice_delta(value)
            here, step = sigmas(observed, asimov), 1e-5 * value
            ahead = sigmas(observed + step * slope, asimov + step * asimov_slope) if here < math.inf else here
            return here + NORMAL.inv_cdf((1 - cl) / 2), (ahead - here) / step

        def search() -> float | None:
            estimate = max(self.data.estimate, 0.0)
            return crossing(probe, 0.0, estimate + expected_median * (0.85 if estimate else 0.7), math.inf)

        return self._found(self.data.settled(search), "observed")

    def notices(self, values: Iterable[float]) -> Iterator[Notice]:
        """About the fit to the data, and about results that lie beyond the parameter's own range."""
        if not self.blind:
            yield from review(self.fitter, self.data.best, ignore=[self.index])
        if max(values, default=0.0) > self.stated_upper:
            message = f"this goes beyond the upper bound of {self.parameter!r}, {self.stated_upper:g}, which was lifted"
            yield Notice("beyond_bound", message)

    def _found(self, limit: float | None, kind: str) -> float:
        if limit is None:
            raise FitError(f"there is no {kind} limit: the model can describe the data at any large {self.parameter!r}")
        return limit
