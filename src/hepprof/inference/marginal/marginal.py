"""Credible intervals and limits from the marginal posterior."""

import math
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, get_args

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.formula.functions import log
from hepprof.formula.nodes import as_formula
from hepprof.inference.arguments import Target, fitting, freed
from hepprof.inference.limits.poi.interest import Interest
from hepprof.inference.marginal.combinations import Combinations, Weights
from hepprof.inference.marginal.curve import Curve, NotConverged, laplace_curve, sampled_curve
from hepprof.inference.marginal.laplace import LaplaceCurve, ReachedBound
from hepprof.inference.marginal.mixture import Mixture
from hepprof.inference.marginal.nuts import nuts_curve
from hepprof.inference.marginal.posterior import Posterior
from hepprof.inference.marginal.priors import Priors, WithPriors, plus_term, with_priors
from hepprof.inference.result import Notice, Result
from hepprof.inference.submodels import fix_within
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import positive, probability, whole_number
from hepprof.model.model import Model
from hepprof.model.parts import Part
from hepprof.tables import Table, percent, with_error

Shares = dict[str, dict[str, float]]
MarginalMethod = Literal["auto", "importance", "laplace", "nuts"]
_GRID_ERROR = 3e-4  # of the interval's length, from interpolating the curve
_LEAST_CALIBRATION = 0.95  # at which the posterior is 2.5% too narrow
_MAX_SAMPLED = 2000  # parameters; sampling handles their covariance as a dense matrix


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalResult(Result):
    """The posterior of one parameter, with the others integrated out.

    Attributes:
        parameter: The parameter's name.
        cl: The probability that each interval holds.
        method: How the others were integrated out.
        values: A grid of the parameter.
        density: The posterior density at `values`.
        lower: The lower end of the central interval.
        upper: Its upper end.
        shortest_lower: The lower end of the shortest interval.
        shortest_upper: Its upper end.
        upper_limit: The value below which the probability is `cl`, among those above `limit_from`.
        median: The posterior's median.
        mode: Its peak.
        errors: The numerical error of each of these numbers, by name. NaN for the Laplace approximation, which
            cannot tell how far off it is.
        effective_samples: The least effective number of samples along the curve.
        seed: The seed of the sampling.
        weights: The posterior probability of each envelope's functions.
        limit_from: The null of a signal strength whose bounds reach below it; the limit leaves those values out.
    """

    parameter: str
    cl: float
    method: str
    values: Floats
    density: Floats
    lower: float
    upper: float
    shortest_lower: float
    shortest_upper: float
    upper_limit: float
    median: float
    mode: float
    errors: dict[str, float]
    effective_samples: float
    seed: int
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    limit_from: float | None = None

    @property
    def peak_density(self) -> float:
        """The highest density; beside a prior's pole, that beyond the first and last tenth of the probability."""
        shares = np.diff(self.values) * (self.density[1:] + self.density[:-1]) / 2
        bulk = self.density[1:][abs(shares.cumsum() - 0.5) < 0.4].max(initial=0.0)
        return float(bulk if 0 < 100 * bulk < self.density.max() else self.density.max())

    def table(self) -> Table:
        shown = {name: with_error(getattr(self, name), error) for name, error in self.errors.items()}
        rows = [
            ["central interval", shown["lower"], shown["upper"]],
            ["shortest interval", shown["shortest_lower"], shown["shortest_upper"]],
            ["upper limit", "" if self.limit_from is None else f"from {self.limit_from:g}", shown["upper_limit"]],
        ]
        notes = [f"median {shown['median']}, mode {with_error(self.mode, 0)}"]
        notes += [f"{self.effective_samples:.0f} effective samples, seed {self.seed}"] * (self.effective_samples > 0)
        for name, weights in self.weights.items():
            notes.append(f"{name}: " + ", ".join(f"{choice} {weight:.1%}" for choice, weight in weights.items()))
        title = f"{percent(self.cl)} credible intervals of {self.parameter} ({self.method})"
        return self._table(title, ["", "lower", "upper"], rows, notes)


@dataclass(frozen=True)
class Integration:
    """How to integrate out the nuisance parameters."""

    method: MarginalMethod
    cl: float
    precision: float
    seed: int
    workers: Workers
    weights: Weights | None = None
    minimizer: Minimizer = "newton+migrad"

    def curve(self, posterior: WithPriors, parameter: str, fix: Fix | None) -> tuple[Curve, str, Shares]:
        """The marginal, the method that gave it, and the probabilities of the envelopes' functions."""
        model, pole = posterior.model, posterior.poles.get(parameter)
        if not (model.choices or self.weights):
            curve, method = self._without_envelopes(posterior, parameter, fix)
            return curve.with_pole(parameter, pole), method, {}
        fitter, (index,) = freed(model, [parameter], fix, self.minimizer)
        combinations = Combinations(model, fitter, self.weights, self.seed)
        methods, variants = set(), dict[Any, Part]()

        def integrate(functions: dict[str, str]) -> Curve:
            alone, held = one_combination(posterior, {**(fix or {}), **functions}, variants)
            curve, method = self._without_envelopes(alone, parameter, held)
            methods.add(method)
            return curve

        mixture = Mixture(combinations, integrate, index, (fitter.lower[index], fitter.upper[index]), self.seed)
        curve, parts = mixture.converged(self.cl, self.precision)
        each = Curve(curve.values, parts).with_pole(parameter, pole)
        masses = np.trapezoid(each.densities, each.values, axis=0)
        shares = {
            name: dict(zip(options, np.bincount(chosen, masses / masses.sum(), len(options)).tolist(), strict=True))
            for (name, options), chosen in zip(combinations.options.items(), combinations.chosen.T, strict=True)
        }
        return curve.with_pole(parameter, pole), " + ".join(sorted(methods)), shares

    def _without_envelopes(self, posterior: WithPriors, parameter: str, fix: Fix | None) -> tuple[Curve, str]:
        laplace = self.laplace(posterior, parameter, fix)
        size = len(laplace.posterior.free)
        if size == 0:
            return laplace_curve(laplace), "quadrature"
        if self.method == "laplace":
            return laplace_curve(laplace), "laplace"
        if size > _MAX_SAMPLED:
            raise ModelError(
                f"{size} parameters are over the limit of {_MAX_SAMPLED} for sampling; use method='laplace'"
            )
        if self.method != "nuts":
            try:
                return sampled_curve(laplace, self.cl, self.precision, self.seed, self.workers), "importance"
            except NotConverged as failure:
                if self.method == "importance" or find_spec("nutpie") is None:
                    advice = "this posterior needs method='nuts', and the package nutpie for it"
                    raise FitError(f"the marginal of {parameter!r} did not converge: {failure}; {advice}") from None
        guide, (index,) = freed(posterior.model, [parameter], fix, self.minimizer)
        ratios = (log(pole.ratio) for pole in laplace.posterior.poles.values())
        exact, _ = freed(plus_term(posterior.model, "poles", -sum(ratios, as_formula(0))), [parameter], fix)
        return nuts_curve(guide, exact.likelihood, index, self.cl, self.precision, self.seed), "nuts"

    def laplace(self, posterior: WithPriors, parameter: str, fix: Fix | None) -> LaplaceCurve:
        model, bounded = posterior.model, frozenset[str]()
        poles = {name: pole for name, pole in posterior.poles.items() if name != parameter and name in model.parameters}
        while True:
            try:
                return LaplaceCurve(
                    Posterior.of(model, parameter, fix, bounded, poles, self.minimizer), 1e-4 * min(1 - self.cl, 0.05)
                )
            except ReachedBound as reached:
                if reached.args[0] in bounded:
                    raise FitError(f"the posterior piles up at the bound of {reached.args[0]!r}") from None
                bounded |= {reached.args[0]}


def one_combination(posterior: WithPriors, fix: Fix, variants: dict[Any, Part]) -> tuple[WithPriors, Fix]:
    """The model with just the functions that `fix` names, and what is left of `fix`.

    `variants` keeps each channel under each of its choices, so that combinations share their layouts.
    """
    from hepprof.model.parametric.envelope import envelopes_in, with_choices

    model, parts = posterior.model, []
    chosen = {name: fix.get(name, choice.value) for name, choice in model.choices.items()}
    for part in model.parts:
        if (key := (part.name, *(chosen[envelope.name] for envelope in envelopes_in(part)))) not in variants:
            variants[key] = with_choices(part, chosen)
        parts.append(variants[key])
    alone = model.with_parts(parts) if chosen else model
    return WithPriors(alone, posterior.poles), fix_within(alone, fix)


def _null_within_bounds(model: Model, name: str, fix: Fix | None, curve: Curve) -> float | None:
    """The null of a signal strength that has some of its posterior at negative numbers of events."""
    if name == model.poi:
        with suppress(ModelError):  # a parameter without one meaning as a signal has its plain quantile
            interest = Interest.of(model, fix=fix)
            if interest.alternative == "greater" and curve.values[0] < interest.null:
                return interest.null
    return None


@fitting
def marginal(
    model: Model,
    parameter: Target = None,
    *,
    cl: float = 0.95,
    priors: Priors | None = None,
    weights: Weights | None = None,
    method: MarginalMethod = "auto",
    precision: float = 0.02,
    fix: Fix | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> MarginalResult:
    """The Bayesian posterior of a parameter, with the others integrated out.

    Constraints act as priors. Other parameters are flat within their bounds, unless `priors` says otherwise.

    Args:
        model: The model, with its data.
        parameter: The parameter whose posterior is wanted; by default that of interest.
        cl: The probability that the intervals and the limit hold.
        priors: By parameter, a constraint or a density as a formula. It may have an integrable pole at a bound.
        weights: The prior weights of envelopes' functions, as {envelope: {function: weight}}; 1 by default.
        method: "importance" sampling, the "laplace" approximation or "nuts". "auto" is importance sampling, and
            then NUTS if that fails its checks.
        precision: How well the interval's ends are to be known, in standard deviations of the posterior.
        fix: Parameters to hold, with their values.
        seed: The seed of the sampling.
        workers: The number of processes; by default all cores, for long jobs.
        executor: An executor to run the tasks on instead.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        The density, credible intervals and upper limit, each with its numerical error.

    Examples:
        >>> s = hp.Parameter("s", 1.0, bounds=(0, None))
        >>> model = hp.Model([hp.TemplateChannel("sr", [0], [hp.Sample("signal", [1], scale=s)])], poi="s")
        >>> round(hp.marginal(model).upper_limit, 1)
        3.0
    """
    check_choice("method", method, get_args(MarginalMethod))
    how = Integration(
        method, probability(cl, "cl"), positive(precision, "precision"), whole_number(seed, "seed"),
        Workers(workers, executor), weights, minimizer,
    )  # fmt: skip
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    if fitter.likelihood.is_weighted:
        raise ModelError("weighted events have no likelihood in the Bayesian sense, so there is no posterior")
    name = fitter.likelihood.names[index]
    if fitter.likelihood.is_simulated and (kept := Profile(fitter, index).calibration) < _LEAST_CALIBRATION:
        raise ModelError(
            f"the simulated sample's own error widens that of {name!r} by {kept**-0.5 - 1:.0%}, and is no part of the "
            "likelihood, so there is no posterior; simulate more events, or use hp.interval"
        )
    curve, used, shares = how.curve(with_priors(model, priors, fix), name, fix)
    summary, density = curve.summary(cl)._asdict(), curve.densities[:, 0]
    if (null := _null_within_bounds(model, name, fix, curve)) is not None:
        if (above := curve.above(null)) is None:  # too little of it was resolved
            physical = model.with_parameter(name, bounds=(null, model.parameters[name].bounds[1]))
            above = how.curve(with_priors(physical, priors, fix), name, fix)[0]
        summary["upper_limit"] = above.summary(cl).upper_limit
    floor = _GRID_ERROR * (summary["upper"][0] - summary["lower"][0])
    errors = {key: math.hypot(ends.std(), floor * (5 if "shortest" in key else 1)) for key, ends in summary.items()}
    approximate = "the Laplace approximation is not checked; use the default method for a result to quote"
    return MarginalResult(
        parameter=name,
        cl=cl,
        method=used,
        values=curve.values,
        density=density / np.trapezoid(density, curve.values),
        mode=curve.mode(),
        errors=dict.fromkeys(errors, math.nan) if "laplace" in used else errors,
        effective_samples=curve.effective_samples,
        seed=seed,
        weights=shares,
        limit_from=null,
        warnings=(Notice("laplace", approximate),) * ("laplace" in used),
        **{key: float(ends[0]) for key, ends in summary.items()},
    )
