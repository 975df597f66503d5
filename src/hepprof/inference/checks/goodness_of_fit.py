"""Whether the model describes the data: all of them, and each channel."""

import math
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from scipy.special import chdtrc

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.inference.arguments import fitting
from hepprof.inference.checks.channel_gains import Gain, channel_gains
from hepprof.inference.checks.equal_bins import TOLERATED_BIAS, with_equal_bins
from hepprof.inference.checks.saturated import (
    Baseline,
    Bins,
    counts_of,
    fixed_totals,
    misfit,
    spare_bins,
)
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.method import Method, MethodResult
from hepprof.inference.result import Notice
from hepprof.inference.submodels import fitted_parts, fix_within
from hepprof.inference.toys.fits import fit_toys
from hepprof.inference.toys.source import ToySettings, ToySource, chunks, failure_notices, toy_p_value
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.model.model import Model
from hepprof.tables import Table, number

_TOYS = 1000
_NO_DEVIANCE = 0.05
# A Poisson deviance is chi-squared from about this expectation. Below it, a bin's mean deviance is off by up to 1.
_ENOUGH_EVENTS = 5.0


@dataclass(frozen=True)
class ChannelTest:
    """One channel's test, with the meanings of a `GoodnessOfFit`."""

    bins: int
    statistic: float
    dof: float
    p_value: float
    p_value_error: float = 0.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GoodnessOfFit(MethodResult):
    """The test of a fit against the saturated model, which has a free expectation in every bin.

    Attributes:
        bins: The number of bins that can hold an event.
        statistic: 2 Δ(-ln L) between the two, constraints included.
        dof: The degrees of freedom.
        p_value: The chance of so large a statistic if the model is right. NaN if χ² has no degree of freedom.
        p_value_error: Its MC error, if it comes from toys.
        channels: Each channel's test. Asymptotically, its statistic is what a refit gains when that channel alone
            is saturated. With toys it is the channel's deviance at the common fit, and its `dof` is the toys' mean.
        toy_statistics: The statistic of each toy.
    """

    bins: int
    statistic: float
    dof: int
    p_value: float
    p_value_error: float = 0.0
    channels: dict[str, ChannelTest]
    toy_statistics: Floats

    def table(self) -> Table:
        def row(name: str, test: "ChannelTest | GoodnessOfFit") -> list[str]:
            p_value = number(test.p_value, 3) + f" ± {test.p_value_error:.1g}" * bool(test.p_value_error)
            return [name, str(test.bins), f"{test.statistic:.2f}", f"{test.dof:g}", p_value]

        rows = [row("all", self), *(row(f"  {name}", test) for name, test in self.channels.items())]
        header = ["channel", "bins", "2 Δ(-ln L)", "degrees of freedom", "p-value"]
        return self._table(f"Goodness of fit (saturated, {self.method})", header, rows, self._method_notes())


@fitting
def goodness_of_fit(
    model: Model,
    *,
    method: Method = "auto",
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> GoodnessOfFit:
    """Test whether the best fit describes the data, against a model with a free expectation in every bin.

    Unbinned channels are put into bins that the fit expects to be equally full, and refitted. For points with errors
    the statistic is their χ². Weighted events, conditional channels, shapes that are normalised on a simulated sample
    and per-event efficiencies are summed in bins that get a χ² too. It includes the errors of that sample, and of the
    fit behind sWeights.

    Args:
        model: The model, with its data.
        method: "asymptotic" takes the p-values from chi-squared, and "toys" from toys. "auto" draws toys if the
            counts of any channel are too low for chi-squared.
        fix: Parameters to hold, with their values.
        toys: The number of toys; 1,000 by default. Giving it makes "auto" draw them.
        seed: The seed of the toys.
        workers: The number of processes; by default all cores, for long jobs.
        executor: An executor to run the tasks on instead.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        The statistic and p-value of the whole model, and of each channel.

    Examples:
        >>> samples = [hp.Sample("background", [100, 100, 100], scale=hp.Parameter("k", 1.0))]
        >>> test = hp.goodness_of_fit(hp.Model([hp.TemplateChannel("cr", [90, 120, 105], samples)]))
        >>> test.dof, round(test.p_value, 2)
        (2, 0.12)
    """
    check_choice("method", method, get_args(Method))
    settings = ToySettings(toys, seed, "fitted", Workers(workers, executor))
    fitter = Fitter.of(model, fix, minimizer)
    model = with_equal_bins(model, fitter)
    fitter = Fitter.of(model, fix_within(model, fix), minimizer)
    best = fitter.minimize()
    if not (counts := counts_of(fitter.likelihood, best.x)):
        raise ModelError("the fit has no channel whose data could be tested")
    baseline = Baseline(model, fitter, best.x)
    whole, spare = misfit(fitter, best.x, counts), spare_bins(fitter, best, counts) - fixed_totals(fitted_parts(model))
    least, spare_without = baseline.of(fitter.likelihood)
    statistic, dof = max(whole - least, 0.0), max(spare - spare_without, 0)
    notices, reason, sparse = list(review(fitter, best)), "", _too_sparse(counts)
    if method == "auto":
        method = "toys" if sparse or toys is not None else "asymptotic"
        reason = "a number of toys was given" if toys is not None else sparse
    fields: dict[str, Any]
    if method == "toys":
        fields = _from_toys(fitter, best, baseline, statistic, counts, settings, notices)
    else:
        notices += [Notice("low_counts", f"{sparse}; use toys")] * bool(sparse)
        names = [name for name in model.channels if name in counts]
        gains = channel_gains(model, fitter, best, names, Gain(whole, spare), settings.workers)
        channels = {name: _asymptotic(len(counts[name].used), *gain) for name, gain in gains.items()}
        fields = {"p_value": _tail(statistic, dof), "channels": channels, "toy_statistics": np.empty(0)}
    if not dof:
        notices.append(Notice("no_freedom", "the model has as many free parameters as bins, so it fits any data"))
    bins = sum(len(channel.used) for channel in counts.values())
    fields["channels"] = {name: fields["channels"][name] for name in model.channels if name in counts}
    return GoodnessOfFit(
        method=method, reason=reason, bins=bins, statistic=statistic, dof=dof, warnings=tuple(notices), **fields
    )


def _too_sparse(counts: dict[str, Bins]) -> str:
    """Why chi-squared does not hold, for all bins or for those of one channel; or nothing."""
    everything = {"": np.concatenate([channel.used for channel in counts.values()])}
    for place, expected in (everything | {f" of {name!r}": bins.used for name, bins in counts.items()}).items():
        if (few := np.count_nonzero(expected < _ENOUGH_EVENTS)) > 0.2 * len(expected):
            return f"{few} of the {len(expected)} bins{place} expect fewer than {_ENOUGH_EVENTS:g} events"
        # A bin's mean deviance exceeds 1 by about 1 / (6 expected); over very many bins even that adds up.
        bias = np.sum(1 / (6 * expected.clip(1))) + np.count_nonzero(expected < 0.5)
        if bias > TOLERATED_BIAS * math.sqrt(2 * len(expected)):
            return f"the counts{place} are too low for chi-squared"
    return ""


def _tail(statistic: float, dof: int) -> float:
    return float(chdtrc(dof, statistic)) if dof else math.nan


def _asymptotic(bins: int, statistic: float, dof: int) -> ChannelTest:
    statistic, dof = max(statistic, 0.0), min(max(dof, 0), bins)
    return ChannelTest(bins, statistic, dof, _tail(statistic, dof))


def _from_toys(
    fitter: Fitter,
    best: Minimum,
    baseline: Baseline,
    statistic: float,
    counts: dict[str, Bins],
    settings: ToySettings,
    notices: list[Notice],
) -> dict[str, Any]:
    total, source = settings.toys or _TOYS, ToySource(best.x, settings.seed, "the best fit")
    done = run_tasks(
        _toy_statistics,
        (fitter, source, baseline),
        chunks(total, source.task_size(fitter)),
        settings.workers,
        "fitting toys",
    )
    table = np.array([row for rows in done for row in rows]).reshape(-1, 1 + len(counts))
    notices += failure_notices(total - len(table), total, "a fit did not converge")
    observed = np.array([statistic, *(channel.deviance for channel in counts.values())])
    p_values, errors = toy_p_value(table, observed)
    means = table.mean(axis=0)
    # A channel that a free parameter always fits has only the fits' rounding to compare.
    idle = np.maximum(means, observed) < _NO_DEVIANCE
    idle[0] = False
    p_values[idle], errors[idle] = math.nan, 0.0
    tests = zip(counts.items(), means[1:].tolist(), p_values[1:].tolist(), errors[1:].tolist(), strict=True)
    return {
        "p_value": float(p_values[0]),
        "p_value_error": float(errors[0]),
        "channels": {
            name: ChannelTest(len(bins.used), bins.deviance, round(mean, 1), p_value, error)
            for (name, bins), mean, p_value, error in tests
        },
        "toy_statistics": table[:, 0],
        "toys": total,
        "failed_toys": total - len(table),
        "seed": settings.seed,
    }


def _toy_statistics(shared: tuple[Fitter, ToySource, Baseline], indices: range) -> list[list[float]]:
    """For each toy that could be fitted: the statistic, then each channel's deviance."""
    fitter, source, baseline = shared
    data, rows = source.draw(fitter, indices), []
    fits = fit_toys(fitter, source, data, np.array(indices))
    for index in np.flatnonzero(np.isfinite(fits.nll)).tolist():
        toy, x = fitter.with_data(data[index], "a toy of the best fit"), fits.x[index]
        counts = counts_of(toy.likelihood, x)
        with suppress(FitError):
            statistic = misfit(toy, x, counts) - baseline.of(toy.likelihood)[0]
            rows.append([statistic, *(channel.deviance for channel in counts.values())])
    return rows
