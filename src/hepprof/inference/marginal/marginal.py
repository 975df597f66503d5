"""Credible intervals and limits from the marginal posterior."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Literal, get_args

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.blas import single_threaded
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.inference.arguments import Target, freed
from hepprof.inference.marginal.curve import Curve, NotConverged, laplace_curve, sampled_curve
from hepprof.inference.marginal.laplace import LaplaceCurve, ReachedBound
from hepprof.inference.marginal.mixture import Weights, mixed, weighted_combinations
from hepprof.inference.marginal.nuts import nuts_curve
from hepprof.inference.marginal.posterior import Posterior, Priors, with_priors
from hepprof.inference.result import Notice, Result
from hepprof.inference.submodels import fix_within
from hepprof.minimize.fitter import Fix
from hepprof.model.checks import positive, probability, whole_number
from hepprof.model.model import Model
from hepprof.progress import track
from hepprof.tables import Table, percent, with_error

MarginalMethod = Literal["auto", "importance", "laplace", "nuts"]
_GRID_ERROR = 3e-4  # of the interval's length, from interpolating the curve
_MAX_SAMPLED = 2000  # parameters; sampling handles their covariance as a dense matrix


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalResult(Result):
    """The posterior `density` at `values`. `lower` to `upper` is the central interval that holds `cl`.

    `errors` has the numerical error of each of the numbers, by name; NaN for the Laplace approximation,
    which cannot tell how far off it is. `weights` has the posterior probability of each envelope's functions.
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

    def table(self) -> Table:
        shown = {name: with_error(getattr(self, name), error) for name, error in self.errors.items()}
        rows = [
            ["central interval", shown["lower"], shown["upper"]],
            ["shortest interval", shown["shortest_lower"], shown["shortest_upper"]],
            ["upper limit", "", shown["upper_limit"]],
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

    def curve(self, model: Model, parameter: str, fix: Fix | None) -> tuple[Curve, str, dict[str, dict[str, float]]]:
        """For a model that includes its priors; the method that gave it; and the functions' probabilities."""
        if not (model.choices or self.weights):
            return *self._without_envelopes(model, parameter, fix), {}
        fitter, _ = freed(model, [parameter], fix)
        combinations, heights = weighted_combinations(model, fitter, self.weights, self.seed)
        found = []
        for combination in track(combinations, "integrating each function", len(combinations)):
            alone, held = one_combination(model, {**(fix or {}), **combination})
            found.append(self._without_envelopes(alone, parameter, held))
        curve, masses = mixed([curve for curve, _ in found], heights)
        shares = {name: dict.fromkeys(model.choices[name].options, 0.0) for name in combinations[0]}
        for combination, mass in zip(combinations, masses.tolist(), strict=True):
            for name, function in combination.items():
                shares[name][function] += mass
        return curve, " + ".join(sorted({method for _, method in found})), shares

    def _without_envelopes(self, model: Model, parameter: str, fix: Fix | None) -> tuple[Curve, str]:
        laplace = self.laplace(model, parameter, fix)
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
        fitter, (index,) = freed(model, [parameter], fix)
        return nuts_curve(fitter, index, self.cl, self.precision, self.seed), "nuts"

    def laplace(self, model: Model, parameter: str, fix: Fix | None) -> LaplaceCurve:
        bounded: frozenset[str] = frozenset()
        while True:
            try:
                return LaplaceCurve(Posterior.of(model, parameter, fix, bounded), 1e-4 * min(1 - self.cl, 0.05))
            except ReachedBound as reached:
                if reached.args[0] in bounded:
                    raise FitError(f"the posterior piles up at the bound of {reached.args[0]!r}") from None
                bounded |= {reached.args[0]}


def one_combination(model: Model, fix: Fix) -> tuple[Model, Fix]:
    """The model with just the functions that `fix` names, and what is left of `fix`."""
    from hepprof.model.parametric.envelope import resolved

    alone = resolved(model, fix)
    return alone, fix_within(alone, fix)


@single_threaded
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
) -> MarginalResult:
    """The posterior of a parameter (by default that of interest), with the others integrated out.

    Constraints act as priors. Other parameters are flat within their bounds, unless `priors` gives a
    constraint or a density formula. Sampling goes on until the interval's ends are known to `precision`
    standard deviations. `"auto"` is importance sampling, then NUTS if that fails its checks.

    `weights` are prior weights of envelopes' functions, as `{envelope: {function: weight}}`; 1 by default.
    """
    check_choice("method", method, get_args(MarginalMethod))
    how = Integration(
        method, probability(cl, "cl"), positive(precision, "precision"), whole_number(seed, "seed"),
        Workers(workers, executor), weights,
    )  # fmt: skip
    fitter, (index,) = freed(model, [parameter], fix)
    if fitter.likelihood.is_weighted:
        raise ModelError("weighted events have no likelihood in the Bayesian sense, so there is no posterior")
    name = fitter.likelihood.names[index]
    curve, used, shares = how.curve(with_priors(model, priors), name, fix)
    summary, density = curve.summary(cl)._asdict(), curve.densities[:, 0]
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
        warnings=(Notice("laplace", approximate),) * ("laplace" in used),
        **{key: float(ends[0]) for key, ends in summary.items()},
    )
