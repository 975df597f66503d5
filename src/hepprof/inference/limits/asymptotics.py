"""Hypothesis tests by the asymptotic formulae of Cowan, Cranmer, Gross and Vitells (arXiv:1007.1727)."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from hepprof.errors import FitError, ModelError, check_choice
from hepprof.inference.arguments import NORMAL, freed
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.result import Notice
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.minimize.profile.roots import crossing
from hepprof.model.model import Model

Statistic = Literal["qtilde", "q", "ttilde", "t", "q0"]
STATISTICS = get_args(Statistic)
BAND_QUANTILES = tuple(NORMAL.cdf(sigmas) for sigmas in range(-2, 3))
# Below this Asimov value the two hypotheses are the same to the precision of the fits.
_INDISTINGUISHABLE = 1e-9
_MOST_CONFIRMATIONS = 5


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


class Asymptotics(Hypotheses):
    """The profiles of the parameter of interest in the data and in the background-only Asimov set.

    Its range is that of the statistic, not its own: from 0 (or unbounded, for q and t) with no upper end.
    """

    def __init__(self, model: Model, statistic: Statistic, blind: bool, fix: Fix | None, minimizer: Minimizer) -> None:
        check_choice("statistic", statistic, STATISTICS)
        fitter, (index,) = freed(model, [None], fix, minimizer)
        if model.poi in model.blind_parameters:
            raise ModelError(
                f"{model.poi!r} has a secret offset, and a limit or significance would give its true value away; "
                "for expected ones, pass blind=True with the model as it was before hp.blind"
            )
        self.statistic, self.stated_upper = statistic, float(fitter.upper[index])
        fitter = fitter.freeing(index, (-math.inf if statistic in ("q", "t") else 0.0, math.inf))
        super().__init__(fitter, index, statistic in ("q", "qtilde"), blind)
        self._crossings: dict[float, float | None] = {}

    @cached_property
    def data(self) -> Profile:
        profile = Profile(self.fitter, self.index)
        profile.confirm(0.0)  # the significance and the Asimov set rest on it
        return profile

    @cached_property
    def background(self) -> Profile:
        return self.asimov(0.0)

    def asimov(self, value: float) -> Profile:
        x = self.generator(value)
        subject = f"the Asimov data of {self.name(value)}"
        fitter = self.fitter.with_data(self.fitter.likelihood.expected(x), subject, x)
        return Profile(fitter, self.index, fitter.minimize(near=[x]))

    def expected_limit(self, cl: float, quantile: float) -> float:
        level = NORMAL.inv_cdf(quantile) - NORMAL.inv_cdf((1 - cl) * quantile)
        if level not in self._crossings:
            self._crossings[level] = self.background.settled(lambda: self.background.crossing(level, 1.0))
        found = self._crossings[level]
        # Where nuisance parameters can switch the signal off, the upper band may never close.
        return (
            math.inf
            if found is None and quantile > 0.5 and self.expected_limit(cl, 0.5)
            else self._found(found, "expected")
        )

    def observed_limit(self, cl: float) -> float:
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
            estimate, expected_median = max(self.data.estimate, 0.0), self.expected_limit(cl, 0.5)
            found = crossing(probe, 0.0, estimate + expected_median * (0.85 if estimate else 0.7), math.inf)
            # Another function of an envelope may allow larger values again.
            for value in sorted(float(other.x[self.index]) for other in self.data.best.alternatives):
                if found is not None and value > found and probe(value)[0] < 0:
                    found = crossing(probe, value, value + expected_median / 2, math.inf)
            return found

        limit = self._found(self.data.settled(search), "observed")
        for _ in range(_MOST_CONFIRMATIONS):
            if self.data.confirm(limit):
                break
            limit = self._found(self.data.settled(search), "observed")
        return limit

    def notices(self, values: Sequence[float]) -> Iterator[Notice]:
        """About the fit to the data, and about results that lie beyond the parameter's own range."""
        if not self.blind:
            yield from review(self.fitter, self.data.best, ignore=[self.index])
        if math.inf in values:
            yield Notice("open_interval", "nuisance parameters can hide any signal, so part of the band has no end")
        if max((value for value in values if value < math.inf), default=0.0) > self.stated_upper:
            message = f"this goes beyond the upper bound of {self.parameter!r}, {self.stated_upper:g}, which was lifted"
            yield Notice("beyond_bound", message)

    def _found(self, limit: float | None, kind: str) -> float:
        if limit is None:
            raise FitError(f"there is no {kind} limit: the model can describe the data at any large {self.parameter!r}")
        return limit
