"""The significance of an excess."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from hepprof.batch.tasks import Workers
from hepprof.blas import single_threaded
from hepprof.errors import FitError
from hepprof.inference.limits.asymptotics import Asymptotics
from hepprof.inference.limits.method import Method, MethodResult, chosen
from hepprof.inference.limits.toys.cls import discovery, mc_error
from hepprof.inference.limits.toys.ensemble import ToySettings
from hepprof.inference.limits.toys.histogram import StatisticHistogram, histogram_of
from hepprof.inference.toys.source import Nuisances
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import positive
from hepprof.model.model import Model
from hepprof.tables import Table, with_error

# Beyond this a p-value is no longer a floating-point number, and nobody needs toys to believe it.
_MOST_FOR_TOYS = 30.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SignificanceResult(MethodResult):
    """Local significances in standard deviations, 0 for a deficit. Observed numbers are NaN when blind.

    `expected` is the median if the parameter of interest is `signal`. The errors are those of the toys.
    """

    parameter: str
    observed: float
    p_value: float
    expected: float
    expected_p_value: float
    signal: float
    observed_error: float = 0.0
    p_value_error: float = 0.0
    expected_error: float = 0.0
    distributions: StatisticHistogram | None = None

    def table(self) -> Table:
        rows = [
            ["observed", with_error(self.observed, self.observed_error), with_error(self.p_value, self.p_value_error)],
            [
                f"expected for {self.parameter} = {self.signal:g}",
                with_error(self.expected, self.expected_error),
                with_error(self.expected_p_value, 0.0),
            ],
        ]
        header = ["", "standard deviations", "p-value"]
        return self._table(f"Significance ({self.method}, q0)", header, rows, self._method_notes())


@single_threaded
def significance(
    model: Model,
    *,
    method: Method = "auto",
    signal: float = 1.0,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> SignificanceResult:
    """How strongly the data reject 0 for the parameter of interest, in favour of a positive value."""
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    test = Asymptotics(model, "q0", blind, fix, minimizer)
    observed = math.nan if blind else _rejection(test.data)
    expected = _rejection(test.asimov(positive(signal, "signal")))
    used, reason = chosen(method, test, toys)
    if method == "auto" and used == "toys" and np.nanmax([observed, expected]) > _MOST_FOR_TOYS:
        used, reason = "asymptotic", "the significance is beyond the reach of toys"
    result = SignificanceResult(
        parameter=test.parameter,
        method=used,
        reason=reason,
        choices=test.choices(),
        observed=observed,
        p_value=float(ndtr(-observed)),
        expected=expected,
        expected_p_value=float(ndtr(-expected)),
        signal=float(signal),
        warnings=tuple(test.notices([] if blind else [test.data.estimate])),
    )
    return result if used == "asymptotic" else _from_toys(test, settings, result)


def _rejection(profile: Profile) -> float:
    profile.at(0.0)  # data that are impossible without a signal are an error, not an infinite significance
    return math.sqrt(profile.twice_delta(0.0)[0])


def _from_toys(test: Asymptotics, settings: ToySettings, asymptotic: SignificanceResult) -> SignificanceResult:
    distribution, ensemble = discovery(test, settings, asymptotic.signal)
    q = asymptotic.observed**2
    p_value = distribution.tails(q)[0] * (math.nan if test.blind else 1.0)
    expected_p_value = distribution.tails(distribution.quantile(0.5))[0]
    if p_value[0] == 0:
        raise FitError("no background toy has an excess as large as that of the data; use more toys")
    resolved = ensemble.pooled or expected_p_value[0] > 0  # pooled toys give 0 only where there is no background
    observed, expected = (-ndtri(p.clip(max=0.5)) + 0.0 for p in (p_value, expected_p_value))
    return replace(
        asymptotic,
        **ensemble.fields(),
        observed=float(observed[0]),
        observed_error=mc_error(observed),
        p_value=float(p_value[0]),
        p_value_error=mc_error(p_value),
        expected=float(expected[0]) if resolved else math.nan,
        expected_error=mc_error(expected),
        expected_p_value=float(expected_p_value[0]) if resolved else math.nan,
        distributions=histogram_of(distribution, "q0", q, asymptotic.expected**2),
        warnings=(*asymptotic.warnings, *ensemble.notices()),
    )
