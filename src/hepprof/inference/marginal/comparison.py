"""Profiling against marginalising the nuisance parameters, side by side."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts on first use: plots import this module, and need none
from scipy.linalg import eigh

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError
from hepprof.inference.arguments import NORMAL, ONE_SIGMA, Target, fitting, freed, two_sided_level
from hepprof.inference.fits.asimov import holding
from hepprof.inference.fits.scan import scan
from hepprof.inference.marginal.combinations import Weights
from hepprof.inference.marginal.laplace import conditional_covariance
from hepprof.inference.marginal.marginal import Integration, MarginalMethod, MarginalResult, marginal, one_combination
from hepprof.inference.marginal.priors import Priors, WithPriors, with_priors
from hepprof.inference.result import Notice, Result, distinct
from hepprof.inference.toys.source import ToySource, chunks, failure_notices, fit_toy
from hepprof.inference.toys.toy_study import mean_and_error
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent, with_error

TREATMENTS = ("fixed", "profile", "marginal")
_POINTS = 61
_SHOWN_CAUSES = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProfileVsMarginal(Result):
    """Three treatments of the nuisance parameters: "fixed" at their best fit, "profile" and "marginal".

    The likelihood's intervals and limits follow the chi-squared rule; the marginal's are credible.

    Attributes:
        parameter: The parameter's name.
        cl: The level of the intervals and of the one-sided limits.
        values: A grid of the parameter.
        curves: By treatment, 2 Δ(-ln L) at `values`.
        estimates: By treatment, the peak.
        intervals: By treatment, the interval.
        limits: By treatment, the upper limit.
        coverage: By treatment, how often the interval covers in toys of the best fit, and the MC error of that.
        volume_shifts: How far each nuisance parameter moves the marginal from the profile, the largest first,
            because its allowed range grows or shrinks with the parameter.
        marginal: The marginal's own result.
    """

    parameter: str
    cl: float
    values: Floats
    curves: dict[str, Floats]
    estimates: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    limits: dict[str, float]
    coverage: dict[str, tuple[float, float]]
    volume_shifts: dict[str, float]
    marginal: MarginalResult

    def table(self) -> Table:
        keys = ("mode", "lower", "upper", "upper_limit")
        rows = []
        for name in TREATMENTS:
            errors = [self.marginal.errors.get(key, 0.0) if name == "marginal" else 0.0 for key in keys]
            cells = map(with_error, (self.estimates[name], *self.intervals[name], self.limits[name]), errors)
            rows.append([name, *cells, *([with_error(*self.coverage[name])] if self.coverage else [])])
        header = ["nuisances", "peak", "lower", "upper", "upper limit", *["coverage"] * bool(self.coverage)]
        causes = list(self.volume_shifts.items())[:_SHOWN_CAUSES]
        notes = ["shift of the marginal by the volume of " + ", ".join(f"{n}: {number(s, 2)}" for n, s in causes)]
        return self._table(f"{self.parameter} at {percent(self.cl)}", header, rows, notes * bool(causes))


@fitting
def profile_vs_marginal(
    model: Model,
    parameter: Target = None,
    *,
    cl: float = ONE_SIGMA,
    priors: Priors | None = None,
    weights: Weights | None = None,
    method: MarginalMethod = "auto",
    precision: float = 0.02,
    fix: Fix | None = None,
    toys: int = 0,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ProfileVsMarginal:
    """Compare the likelihood with the nuisance parameters fixed, profiled and integrated out.

    Args:
        model: The model, with its data.
        parameter: The parameter to compare the curves of; by default that of interest.
        cl: The level of the intervals and limits.
        priors: By parameter, a constraint or a density as a formula, for the marginal.
        weights: The prior weights of envelopes' functions, as {envelope: {function: weight}}; 1 by default.
        method: How to integrate: "auto", "importance", "laplace" or "nuts", as in `marginal`.
        precision: How well the marginal's interval is to be known, in standard deviations.
        fix: Parameters to hold, with their values.
        toys: The number of toys that measure each interval's coverage. Each costs a marginal of its own.
        seed: The seed of the sampling and the toys.
        workers: The number of processes; by default all cores, for long jobs.
        executor: An executor to run the tasks on instead.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        The three curves, intervals and limits, and the nuisance parameters that cause their difference.
    """
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    name, pool = fitter.likelihood.names[index], Workers(workers, executor)
    posterior = marginal(
        model, name, cl=cl, priors=priors, weights=weights, method=method, precision=precision, fix=fix, seed=seed,
        workers=workers, executor=executor, minimizer=minimizer,
    )  # fmt: skip
    profiles = _profiles(fitter, index, fitter.minimize())
    sets = {key: profile.intervals(two_sided_level(cl)) for key, profile in profiles.items()}
    cumulative = scipy.integrate.cumulative_trapezoid(posterior.density, posterior.values, initial=0)
    ends = [*np.interp([1e-3, 1 - 1e-3], cumulative, posterior.values), *profiles["profile"].interval(3.0)]
    edges = [edge for edge in (fitter.lower[index], fitter.upper[index]) if edge in posterior.values[[0, -1]]]
    ends = [end for end in ends if math.isfinite(end)]
    ends += [edge for edge in edges if min(abs(edge - end) for end in ends) < 0.02 * np.ptp(ends)]
    curves = scan(model, name, np.linspace(min(ends), max(ends), _POINTS), fix=fix, minimizer=minimizer)
    with np.errstate(divide="ignore"):
        integrated = -2 * np.log(_smoothed(posterior, cumulative, curves.values))
    how = Integration(method, cl, 5 * precision, seed, Workers(1), weights, minimizer)
    coverage: dict[str, tuple[float, float]] = {}
    lost: tuple[Notice, ...] = ()
    if whole_number(toys, "toys"):
        source = ToySource(profiles["profile"].best.x, seed, "the best fit")
        study = _Coverage(model, priors, fix, fitter, index, source, how)
        outcomes = list(chain(*run_tasks(_covered, study, chunks(toys, 5), pool, "checking coverage")))
        errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
        lost = failure_notices(len(errors), toys, errors[0] if errors else "")
        covered = np.array([outcome for outcome in outcomes if not isinstance(outcome, str)], dtype=float)
        coverage = dict(zip(TREATMENTS, map(mean_and_error, covered.T), strict=True))
    chosen, held = one_combination(
        with_priors(model, priors, fix), {**(fix or {}), **fitter.likelihood.choices(profiles["profile"].best.x)}, {}
    )
    # Like the likelihood's limits, this one is taken over the parameter's whole range.
    limit = (
        posterior.upper_limit if posterior.limit_from is None else float(np.interp(cl, cumulative, posterior.values))
    )
    one_sided = NORMAL.inv_cdf(max(cl, 0.51))
    return ProfileVsMarginal(
        parameter=name,
        cl=cl,
        values=curves.values,
        curves={"fixed": curves.fixed_nuisances, "profile": curves.twice_delta_nll, "marginal": integrated},
        estimates={key: profile.estimate for key, profile in profiles.items()} | {"marginal": posterior.mode},
        intervals={key: (pieces[0][0], pieces[-1][1]) for key, pieces in sets.items()}
        | {"marginal": (posterior.lower, posterior.upper)},
        limits={key: profile.intervals(one_sided)[-1][1] for key, profile in profiles.items()} | {"marginal": limit},
        coverage=coverage,
        volume_shifts=_volume_shifts(how, chosen, name, held, posterior, cumulative),
        marginal=posterior,
        warnings=distinct([*curves.warnings, *posterior.warnings, *lost]),
    )


def _profiles(fitter: Fitter, index: int, best: Minimum) -> dict[str, Profile]:
    frozen = replace(fitter, start=best.x, held=np.arange(len(best.x)) != index)
    return {"fixed": Profile(frozen, index), "profile": Profile(fitter, index, best)}


def _smoothed(posterior: MarginalResult, cumulative: Floats, values: Floats) -> Floats:
    """The density at the values, with its peak at 1. One from NUTS is averaged over the step between them."""
    if "nuts" not in posterior.method:
        return np.asarray(np.interp(values, posterior.values, posterior.density / posterior.peak_density, 0, 0))
    low, high = ((values + side * (values[1] - values[0])).clip(values[0], values[-1]) for side in (-1, 1))
    density = (np.interp(high, posterior.values, cumulative) - np.interp(low, posterior.values, cumulative)) / (
        high - low
    )
    return np.asarray(density / density.max())


def _volume_shifts(
    how: Integration, model: WithPriors, name: str, fix: Fix | None, result: MarginalResult, cumulative: Floats
) -> dict[str, float]:
    """In the Laplace approximation the marginal is the profile times sqrt(det C), for the conditional covariance
    C. Its change across the posterior's bulk, shared out along the diagonal, tilts the curve."""
    laplace = how.laplace(model, name, fix)
    posterior, low, high = laplace.posterior, *np.interp([0.16, 0.84], cumulative, result.values).tolist()
    names = [posterior.fitter.likelihood.names[index] for index in posterior.free]
    if not 0 < len(names) <= 2000:
        return {}
    start = [laplace.minima[laplace.centre].x]
    minima = [posterior.fitter.minimize({posterior.index: value}, start) for value in (low, high)]
    below, above = (conditional_covariance(posterior, minimum).of(names) for minimum in minima)
    ratios, axes = eigh(above, below)
    shares = np.einsum("ik,k,ik->i", below @ axes, np.log(ratios), axes) / 2  # the diagonal of ln(above / below) / 2
    shifts = shares * (high - low) / 4
    order = np.argsort(-abs(shifts), kind="stable")
    return {names[i]: float(shifts[i]) for i in order if abs(shifts[i]) > 1e-6 * (high - low)}


class _Coverage(NamedTuple):
    model: Model
    priors: Priors | None
    fix: Fix | None
    fitter: Fitter
    parameter: int
    source: ToySource
    how: Integration


def _covered(study: _Coverage, chunk: range) -> list[tuple[bool, ...] | str]:
    """For each toy, whether each treatment's interval holds the truth; or why it failed."""
    index, how = study.parameter, study.how
    truth, name = float(study.source.x[index]), study.fitter.likelihood.names[index]
    outcomes: list[tuple[bool, ...] | str] = []
    for toy in study.source.fitters(study.fitter, chunk):
        try:
            rises = [profile.twice_delta(truth)[0] for profile in _profiles(toy, index, fit_toy(toy)).values()]
            model = with_priors(holding(study.model, toy.likelihood, toy.likelihood.data), study.priors, study.fix)
            ends = how.curve(model, name, study.fix)[0].summary(how.cl)
        except FitError as failure:
            outcomes.append(str(failure))
            continue
        inside = [rise <= two_sided_level(how.cl) ** 2 for rise in rises]
        outcomes.append((*inside, bool(ends.lower[0] <= truth <= ends.upper[0])))
    return outcomes
