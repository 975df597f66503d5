"""The significance with which the data reject the null."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from scipy.special import ndtr, ndtri

from hepprof.batch.tasks import Workers
from hepprof.errors import FitError, ModelError
from hepprof.inference.arguments import fitting
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.method import Method, MethodResult, Verdict, floating_parameters, for_significance, stated
from hepprof.inference.limits.poi.interest import Alternative, Interest
from hepprof.inference.limits.toys.discovery import discovery
from hepprof.inference.limits.toys.histogram import StatisticHistogram, histogram_of
from hepprof.inference.limits.toys.pool import mc_error, toy_fields
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import finite
from hepprof.model.model import Model
from hepprof.tables import Table, listing, with_error

# Beyond this a p-value is no longer a floating-point number, and nobody needs toys to believe it.
_MOST_FOR_TOYS = 30.0
_EVIDENCE = 3.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SignificanceResult(MethodResult):
    """The test of the null. Observed numbers are NaN when blind, and errors are those of the toys.

    Attributes:
        parameter: The name of the parameter of interest.
        observed: The significance in standard deviations of a Gaussian: of one tail, or of both if the test is
            two-sided. It is 0 for a deficit in a one-sided test.
        p_value: The chance of data that fit the null at least as badly.
        expected: The median significance if the parameter is `signal`.
        expected_p_value: The p-value of `expected`.
        signal: The value for which the significance is expected.
        observed_error: The MC error of `observed`.
        p_value_error: The MC error of `p_value`.
        expected_error: The MC error of `expected`.
        distributions: Histograms of the toys' statistic, for the plot.
        null: The value that is tested.
        alternative: The values that count as a signal: "greater" or "less" than the null, or "two-sided".
        floating: The free parameters that only a signal has, such as its mass. With toys, the significances are
            global: they allow for the search over those.
        local: The root of q0: the asymptotic significance, without any allowance for that search.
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
    null: float = 0.0
    alternative: str = "greater"
    floating: tuple[str, ...] = ()
    local: float | None = None

    @property
    def is_global(self) -> bool:
        """Whether the significances allow for a search over `floating` parameters."""
        return bool(self.floating and self.toys)

    def table(self) -> Table:
        rows = [
            ["observed", with_error(self.observed, self.observed_error), with_error(self.p_value, self.p_value_error)],
            [
                f"expected for {self.parameter} = {self.signal:g}",
                with_error(self.expected, self.expected_error),
                with_error(self.expected_p_value, 0.0),
            ],
        ]
        if self.is_global and self.local is not None:
            rows.insert(1, ["observed, local", with_error(self.local, 0.0), ""])
        notes = self._method_notes()
        if (self.null, self.alternative) != (0, "greater"):
            sides = {"greater": "larger values", "less": "smaller values"}.get(self.alternative, "values on both sides")
            notes.insert(0, f"tests {self.parameter} = {self.null:g} against {sides}")
        title = f"{'Global significance' if self.is_global else 'Significance'} ({self.method}, q0)"
        return self._table(title, ["", "standard deviations", "p-value"], rows, notes)


@fitting
def significance(
    model: Model,
    *,
    method: Method = "auto",
    signal: float | None = None,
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
) -> SignificanceResult:
    """Find how strongly the data reject the null in favour of a signal.

    If the signal has free parameters of its own, such as a mass, the result is the global significance over their
    ranges. Hold them with `fix` for a local one.

    Args:
        model: The model with its data.
        method: "asymptotic" uses the large-sample formulae, and "toys" pseudo-experiments. "auto" takes the formulae
            where they hold, and else toys.
        signal: The value of the parameter of interest for the expected significance. By default its start value, or
            one more than the null if it starts there.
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
        The observed and expected significances with their p-values, and the method used and why.

    Examples:
        >>> samples = [hp.Sample("signal", [10], scale=hp.Parameter("mu", 1)), hp.Sample("background", [100])]
        >>> round(hp.significance(hp.Model([hp.TemplateChannel("sr", [130], samples)], poi="mu")).observed, 2)
        2.87
    """
    verdict, settings = stated(method, toys), ToySettings(toys, seed, nuisances, Workers(workers, executor))
    interest = Interest.of(model, null, alternative, fix, minimizer, blind)
    test, tails = SignalTest.of_null(interest, blind), len(interest.sides)
    signal, distance = _signal(test, signal)
    if not blind:
        test.data.at(test.origin)  # data that are impossible without a signal are an error, not infinite significance
    observed = math.nan if blind else math.sqrt(test.observed(0.0)[0])
    if interest.may_be_coupling and observed < 1e-2 and interest.alternative == "greater":
        _check_other_side(SignalTest.of_null(Interest.of(model, null, "two-sided", fix, minimizer)))
    expected, floating = math.sqrt(test.ratio(test.asimov(distance), 0.0)[0]), floating_parameters(test)
    if verdict is None and _is_beyond_toys(expected if blind else observed):
        verdict = Verdict(False, "the significance is beyond the reach of toys")
    if verdict is None and expected == math.inf:
        verdict = Verdict(True, "the signal has events where no background is expected")
    verdict = verdict or for_significance(test)
    notices = [
        *test.notices(),
        *interest.bound_notices([] if blind else [test.shown(test.value_at(test.data.estimate))]),
    ]
    if floating and not verdict.needs_toys:
        notices.append(Notice("local", f"this is local: the formulae leave out the search over {listing(floating)}"))
    result = SignificanceResult(
        parameter=interest.name,
        choices=test.choices(),
        observed=observed,
        p_value=tails * float(ndtr(-observed)),
        expected=expected,
        expected_p_value=tails * float(ndtr(-expected)),
        signal=signal,
        null=interest.null,
        alternative=interest.alternative,
        floating=tuple(floating),
        local=observed,
        warnings=tuple(notices),
        **verdict.fields(),
    )
    return _from_toys(test, settings, distance, result) if verdict.needs_toys else result


def _signal(test: SignalTest, signal: float | None) -> tuple[float, float]:
    """The value for the expected significance, and its distance from the null."""
    interest, lower, upper = test.interest, test.fitter.lower[test.index], test.fitter.upper[test.index]
    if signal is None:
        if (start := float(interest.fitter.start[test.index])) != test.origin and lower <= start <= upper:
            return interest.start, test.value_at(start)
        return test.shown(min(1.0, test.reach)), min(1.0, test.reach)
    place = interest.fitted(signal := finite(signal, "signal"))
    if place == test.origin or not lower <= place <= upper:
        side = {"greater": "above", "less": "below"}.get(interest.alternative, "other than")
        raise ModelError(f"signal must be a value of {interest.name!r} {side} {interest.null:g}, not {signal:g}")
    return signal, test.value_at(place)


def _check_other_side(test: SignalTest) -> None:
    """An excess is no evidence for a signal that removes events, but is some for a coupling of the other sign."""
    if (sigmas := math.sqrt(test.observed(0.0)[0])) > _EVIDENCE:
        raise ModelError(
            f"{test.interest.name!r} removes events, but the data have {sigmas:.1f} standard deviations more than the "
            'null. If it is a coupling of either sign, pass alternative="two-sided"; if not, bound it at the null'
        )


def _is_beyond_toys(sigmas: float) -> bool:
    """An infinite significance is not: it comes of a bin without background, which may expect hardly any signal."""
    return _MOST_FOR_TOYS < sigmas < math.inf


def _from_toys(
    test: SignalTest, settings: ToySettings, signal: float, asymptotic: SignificanceResult
) -> SignificanceResult:
    # An expected significance that is out of reach keeps its asymptotic value.
    is_expected = not _is_beyond_toys(asymptotic.expected)
    found = discovery(test, settings, signal if is_expected else 0.0, len(asymptotic.floating))
    q, tails = test.uncalibrated(0.0), len(test.interest.sides)
    p_value = found.p_value(q) * (math.nan if test.blind else 1.0)
    expected_p_value = found.p_value(found.distribution.quantile(0.5))
    if p_value[0] == 0:
        raise FitError("no background toy has an excess as large as that of the data; use more toys")
    observed, expected = (-ndtri((p / tails).clip(max=0.5)) + 0.0 for p in (p_value, expected_p_value))
    notices = [*asymptotic.warnings, *found.pool.notices()]
    if found.is_extrapolated(q):
        notices.append(Notice("extrapolated", "few toys are as extreme as the data, so their tail is extrapolated"))
    result = replace(
        asymptotic,
        **toy_fields([found.pool]),
        observed=float(observed[0]),
        observed_error=mc_error(observed),
        p_value=float(p_value[0]),
        p_value_error=mc_error(p_value),
        distributions=histogram_of(found.distribution, "q0" if tails == 1 else "t", q, asymptotic.expected**2),
        warnings=tuple(notices),
    )
    if not is_expected:
        return result
    numbers = float(expected[0]), mc_error(expected), float(expected_p_value[0])
    return replace(result, expected=numbers[0], expected_error=numbers[1], expected_p_value=numbers[2])
