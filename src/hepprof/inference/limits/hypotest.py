"""The test of one value of the parameter of interest."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import starmap, zip_longest

import numpy as np

from hepprof.batch.tasks import Workers
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import band_labels, checked_quantiles, fitting
from hepprof.inference.limits.allowed import Allowed
from hepprof.inference.limits.asymptotics import BAND_QUANTILES, STATISTICS, Statistic, expected_log_tails, log_tails
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.method import Method, MethodResult, for_limits, stated
from hepprof.inference.limits.poi.interest import Alternative, Interest
from hepprof.inference.limits.toys.cls import DEFAULT_TOYS, cls_curves, populate
from hepprof.inference.limits.toys.histogram import StatisticHistogram, histogram_of
from hepprof.inference.limits.toys.pool import ToyPool, mc_error, toy_fields
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import finite
from hepprof.model.model import Model
from hepprof.tables import Table, with_error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HypotestResult(MethodResult):
    """The CLs test of one value. Observed numbers are NaN when blind, and errors are those of the toys.

    Attributes:
        parameter: The name of the parameter of interest.
        value: Its tested value.
        statistic: The test statistic.
        cls: `p_value` over `clb`.
        p_value: The chance of a statistic at least as large as the data's, if the tested value is true (CLs+b).
        clb: The same chance if the null is true.
        q: The statistic of the data.
        q_asimov: The statistic of the null's Asimov set.
        expected: CLs for the outcome of the null at each of `quantiles`.
        quantiles: The quantiles of `expected`.
        cls_error: The MC error of `cls`.
        p_value_error: The MC error of `p_value`.
        clb_error: The MC error of `clb`.
        expected_errors: The MC errors of `expected`.
        distributions: Histograms of the toys' statistic, for the plot.
        null: The value at which there is no signal.
    """

    parameter: str
    value: float
    statistic: str
    cls: float
    p_value: float
    clb: float
    q: float
    q_asimov: float
    expected: tuple[float, ...]
    quantiles: tuple[float, ...]
    cls_error: float = 0.0
    p_value_error: float = 0.0
    clb_error: float = 0.0
    expected_errors: tuple[float, ...] = ()
    distributions: StatisticHistogram | None = None
    null: float = 0.0

    def table(self) -> Table:
        labels = ["CLs", "CLs+b", "CLb", self.statistic, *(f"CLs {label}" for label in band_labels(self.quantiles))]
        values = [self.cls, self.p_value, self.clb, self.q, *self.expected]
        errors = [self.cls_error, self.p_value_error, self.clb_error, 0.0, *self.expected_errors]
        rows = zip(labels, starmap(with_error, zip_longest(values, errors, fillvalue=0.0)), strict=True)
        against = f" against {self.null:g}" * (self.null != 0)
        title = f"Test of {self.parameter} = {self.value:g}{against} ({self.method})"
        return self._table(title, ["quantity", "value"], rows, self._method_notes())


@fitting
def hypotest(
    model: Model,
    value: float = 1.0,
    *,
    method: Method = "auto",
    statistic: Statistic = "qtilde",
    quantiles: Sequence[float] = BAND_QUANTILES,
    null: float | None = None,
    alternative: Alternative = "auto",
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> HypotestResult:
    """Compute CLs for one value of the parameter of interest, against the null.

    Args:
        model: The model with its data.
        value: The value to test.
        method: "asymptotic" uses the large-sample formulae, and "toys" pseudo-experiments. "auto" takes the formulae
            where they hold, and else toys.
        statistic: "qtilde" or "q" for a one-sided test, "ttilde" or "t" for a two-sided one. With a tilde the best fit
            stays on the signal's side of the null.
        quantiles: The quantiles of the expected CLs. By default those from -2 to +2 standard deviations.
        null: The value at which there is no signal. By default it follows from the model, and is 0 for a strength.
        alternative: The values that count as a signal: "greater" or "less" than the null, or "two-sided". "auto"
            takes one side for a signal strength, and both for a coupling.
        blind: Never look at the data. Expected results then rest on the start values, and not on a fit.
        fix: Parameters to hold, with their values.
        toys: The number of toys for the null, and again for the signal. With method "auto", giving it chooses toys.
        seed: The seed of the toys.
        nuisances: "fitted" draws toys at the fit to the data, with new auxiliary measurements. "prior" draws the
            constrained parameters from their constraints.
        workers: The number of processes for toys. By default all cores, if the job is long.
        executor: An executor for the toys, such as a cluster's, in place of `workers`.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        CLs with its two p-values, the expected CLs, and the method used and why.

    Examples:
        >>> samples = [hp.Sample("signal", [10], scale=hp.Parameter("mu", 1)), hp.Sample("background", [100])]
        >>> round(hp.hypotest(hp.Model([hp.TemplateChannel("sr", [100], samples)], poi="mu"), 2).cls, 3)
        0.06
    """
    if statistic == "q0":
        raise ModelError("q0 tests the background-only hypothesis; use hp.significance")
    check_choice("statistic", statistic, STATISTICS)
    quantiles, verdict, value = checked_quantiles(quantiles), stated(method, toys), finite(value, "the tested value")
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    interest = Interest.of(model, null, alternative, fix, minimizer, blind)
    test, distance = on_its_side([SignalTest(interest, side, statistic, blind) for side in interest.sides], value)
    verdict = verdict or for_limits([Allowed(test)])
    notices = (*test.notices(), *interest.bound_notices([value]))
    result = replace(asymptotic_test(test, distance, quantiles), value=value, warnings=notices, **verdict.fields())
    if not verdict.needs_toys:
        return result
    pool = ToyPool(test, settings)
    populate(test, pool, [distance], pool.default_count(DEFAULT_TOYS, distance))
    (cls,), *expected = cls_curves(pool, [distance], quantiles)
    (distribution,), q = pool.distributions([distance], other=0.0), test.uncalibrated(distance)
    p_value, clb = np.array(distribution.tails(q)) * (math.nan if blind else 1.0)
    return replace(
        result,
        **toy_fields([pool]),
        cls=float(cls[0]),
        cls_error=mc_error(cls),
        p_value=float(p_value[0]),
        p_value_error=mc_error(p_value),
        clb=float(clb[0]),
        clb_error=mc_error(clb),
        expected=tuple(float(band[0, 0]) for band in expected),
        expected_errors=tuple(mc_error(band[0]) for band in expected),
        distributions=histogram_of(distribution, statistic, q, result.q_asimov),
        warnings=(*notices, *pool.notices()),
    )


def on_its_side(tests: Sequence[SignalTest], value: float) -> tuple[SignalTest, float]:
    """The test of the side that a value of the user's parameter is on, and its distance from the null."""
    interest = tests[0].interest
    place = interest.fitted(value)
    test = max(reversed(tests), key=lambda test: test.value_at(place))
    lower, upper = test.fitter.lower[test.index], test.fitter.upper[test.index]
    if not lower <= place <= upper:
        raise ModelError(
            f"{interest.name!r} cannot be {value:g}: its bounds in this test are [{lower:g}, {upper:g}]; "
            "change the value, or null= or alternative="
        )
    return test, test.value_at(place)


def asymptotic_test(test: SignalTest, distance: float, quantiles: tuple[float, ...]) -> HypotestResult:
    asimov = test.ratio(test.background, distance)[0]
    observed = math.nan if test.blind else test.observed(distance)[0]
    tails = log_tails(test.statistic, observed, asimov)
    return HypotestResult(
        parameter=test.interest.name,
        value=test.shown(distance),
        null=test.interest.null,
        statistic=test.statistic,
        method="asymptotic",
        choices=test.choices(),
        cls=math.exp(tails.log_cls),
        p_value=math.exp(tails.tested),
        clb=math.exp(tails.other),
        q=observed,
        q_asimov=asimov,
        expected=tuple(math.exp(expected_log_tails(test.statistic, asimov, p).log_cls) for p in quantiles),
        quantiles=quantiles,
    )
