"""Fits to many pseudo-experiments: bias, pulls and coverage."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import ModelError
from hepprof.inference.arguments import ONE_SIGMA, fitting, freed, public, two_sided_level
from hepprof.inference.edges import refuse_free_jumps
from hepprof.inference.fits.asimov import holding
from hepprof.inference.fits.fit import errors_of
from hepprof.inference.result import Notice, Result
from hepprof.inference.toys.fits import conditional_fits, fit_toys
from hepprof.inference.toys.source import Nuisances, ToySettings, ToySource, chunks
from hepprof.likelihood.datasets import Datasets
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.many import finish, fit_many
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import dict_of, tuple_of, whole_number
from hepprof.model.model import Model, checked_model
from hepprof.tables import Table, number, percent, with_error

_REGULAR = 1e-7  # the least eigenvalue of a Hessian with a unit diagonal that is inverted as it is


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ToyStudy(Result):
    """The fits of many toys. Each array has one entry per toy, which is NaN where its fit failed.

    Attributes:
        truth: The value of each followed parameter in the toys.
        estimates: Its fitted values.
        errors: Its errors from the Hessian; NaN at a bound.
        ratios: The signed root of the likelihood ratio at the truth. The profile interval of z standard deviations
            covers the truth where this is within ±z.
        failures: The message of each failed fit, by the toy's number.
        toys: The number of toys.
        seed: Their seed.
        choices: For each envelope, the function that each toy's fit chose.
    """

    truth: dict[str, float]
    estimates: dict[str, Floats]
    errors: dict[str, Floats]
    ratios: dict[str, Floats]
    failures: dict[str, str]
    toys: int
    seed: int
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def pulls(self, name: str) -> Floats:
        """The pull of each toy: (estimate - truth) / error.

        Args:
            name: A followed parameter.
        """
        return (self.estimates[name] - self.truth[name]) / self.errors[name]

    def bias(self, name: str) -> tuple[float, float]:
        """The mean estimate less the truth, and its MC error.

        Args:
            name: A followed parameter.
        """
        return mean_and_error(self.estimates[name] - self.truth[name])

    def coverage(self, name: str, cl: float = ONE_SIGMA) -> tuple[float, float]:
        """The share of converged toys whose profile interval holds the truth, and its MC error.

        Args:
            name: A followed parameter.
            cl: The interval's confidence level.
        """
        ratios = self.ratios[name][~np.isnan(self.ratios[name])]
        return mean_and_error((abs(ratios) <= two_sided_level(cl)).astype(float))

    def table(self) -> Table:
        rows = []
        for name, truth in self.truth.items():
            pulls = self.pulls(name)[np.isfinite(self.pulls(name))]
            width = float(pulls.std(ddof=1)) if len(pulls) > 1 else math.nan
            numbers = [self.bias(name), mean_and_error(pulls), (width, width / math.sqrt(2 * max(len(pulls), 1)))]
            numbers += [self.coverage(name), self.coverage(name, 0.95)]
            rows.append([name, number(truth), *(with_error(*pair) for pair in numbers)])
        header = ["parameter", "truth", "bias", "mean pull", "pull width", f"{percent(ONE_SIGMA)} covers", "95% covers"]
        return self._table(f"{self.toys} toys, {len(self.failures)} failed, seed {self.seed}", header, rows)


def mean_and_error(values: Floats) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    return (
        (float(known.mean()), float(known.std(ddof=1) / math.sqrt(len(known)))) if len(known) > 1 else (math.nan,) * 2
    )


class Study(NamedTuple):
    """How toys are drawn and fitted, and the positions of the parameters to follow."""

    fitter: Fitter
    source: ToySource
    indices: list[int]

    @property
    def choices(self) -> list[int]:
        likelihood = self.fitter.likelihood
        return [likelihood.position[name] for name in likelihood.choices(self.fitter.start)]


def toy_source(
    model: Model, truth: Fix | None, blind: bool, fix: Fix | None, seed: int, nuisances: Nuisances
) -> ToySource:
    """At the fit to the data with the values in `truth` and `fix` held, or if `blind` at the start values."""
    truth = dict_of(truth, "truth")
    fitter = Fitter.of(model, {**dict_of(fix, "fix"), **truth})
    name = ", ".join(f"{key} = {value}" for key, value in sorted(truth.items())) or "the best fit"
    return ToySource(fitter.start if blind else fitter.minimize().x, seed, name, nuisances)


@public
def toy(
    model: Model,
    truth: Fix | None = None,
    *,
    index: int = 0,
    blind: bool = False,
    fix: Fix | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
) -> Model:
    """Replace a model's data by pseudo-data: the very toy of that `index` in `toy_study` with the same arguments.

    Args:
        model: The model.
        truth: Parameter values at which the toys are drawn. The others come from a fit to the data.
        index: The number of the toy.
        blind: Draw the toys at the start values, without any fit to the data.
        fix: Values at which parameters are held in the fits, and in the toys unless `truth` gives others.
        seed: The seed of the random numbers.
        nuisances: "fitted" fluctuates the auxiliary measurements; "prior" keeps them, and draws each toy's
            constrained parameters from their constraints.

    Returns:
        A copy of the model, with the toy's data and auxiliary measurements.
    """
    ToySettings(None, seed, nuisances, Workers())  # checks them
    if not blind:
        refuse_free_jumps(checked_model(model), [*dict_of(truth, "truth"), *dict_of(fix, "fix")])
    source, fitter = toy_source(model, truth, blind, fix, seed, nuisances), Fitter.of(model, fix)
    (dataset,) = source.datasets(fitter.likelihood, [whole_number(index, "index")], fitter.held)
    return holding(model, fitter.likelihood, dataset)


@fitting
def toy_study(
    model: Model,
    truth: Fix | None = None,
    *,
    parameters: Sequence[str] | None = None,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int = 1000,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ToyStudy:
    """Draw toys and fit each one, to measure bias, pulls and coverage.

    Args:
        model: The model.
        truth: Parameter values at which the toys are drawn. The others come from a fit to the data.
        parameters: The parameters to follow; by default those of interest, or else all without a constraint.
        blind: Draw the toys at the start values, without any fit to the data.
        fix: Values at which parameters are held in the fits, and in the toys unless `truth` gives others.
        toys: The number of toys.
        seed: The seed of the random numbers.
        nuisances: "fitted" fluctuates the auxiliary measurements; "prior" keeps them, and draws each toy's
            constrained parameters from their constraints.
        workers: The number of local processes; by default all cores, if the work is long.
        executor: A `concurrent.futures.Executor` to run the toys on, in place of `workers`.
        minimizer: "newton+migrad" searches each toy for its lowest minimum; "migrad" does too, and leaves every
            local fit to Minuit; "local" takes the minimum nearest to the truth.

    Returns:
        A `ToyStudy`.

    Examples:
        >>> signal = hp.Sample("signal", [100], scale=hp.Parameter("mu", 1.0))
        >>> model = hp.Model([hp.TemplateChannel("region", [100], [signal])], poi="mu")
        >>> study = hp.toy_study(model, {"mu": 1.0}, toys=2000)
        >>> round(float(study.estimates["mu"].std()), 2)
        0.1
    """
    settings = ToySettings(whole_number(toys, "toys"), seed, nuisances, Workers(workers, executor))
    source, fitter = toy_source(model, truth, blind, fix, seed, nuisances), Fitter.of(model, fix, minimizer)
    likelihood, constrained = fitter.likelihood, model.measurements()
    if parameters is None:
        varying = ~fitter.held & (~likelihood.envelopes.optional if likelihood.envelopes else True)
        free = [name for name in compress(likelihood.names, varying) if name not in model.choices]
        parameters = [name for name in model.pois if name in free] or [name for name in free if name not in constrained]
    names = tuple_of(parameters, str, "parameters")
    indices = [likelihood.index(name) for name in names]
    for name, index in zip(names, indices, strict=True):
        if fitter.held[index]:
            raise ModelError(f"{name!r} is fixed, so the toys say nothing about it")
        freed(model, [name], fix, fitter.minimizer)  # refuses what cannot be profiled
    return run_studies([Study(fitter, source, indices)], toys, settings.workers)[0]


def run_studies(studies: Sequence[Study], toys: int, workers: Workers) -> list[ToyStudy]:
    """All in one batch, so that the workers are started once and kept busy."""
    tasks = list(product(chunks(toys, studies[0].source.task_size(studies[0].fitter, toys)), range(len(studies))))
    results = run_tasks(_fit_toys, studies, tasks, workers, "fitting toys")
    return [_summary(study, results[first :: len(studies)], toys) for first, study in enumerate(studies)]


def _summary(study: Study, results: Sequence[tuple[Floats, dict[int, str]]], toys: int) -> ToyStudy:
    (_, source, indices), likelihood = study, study.fitter.likelihood
    names = [likelihood.names[index] for index in indices]
    envelopes = likelihood.envelopes.choices if likelihood.envelopes else []
    table = np.concatenate([rows for rows, _ in results])
    failures = {str(index): message for _, failed in results for index, message in failed.items()}
    lost = [
        Notice("failed_toys", f"{len(failures)} of {toys} fits failed; toy {i}: {text}") for i, text in failures.items()
    ]
    estimates, errors, ratios = (dict(zip(names, table[:, column, : len(names)].T, strict=True)) for column in range(3))
    return ToyStudy(
        truth=dict(zip(names, source.x[indices].tolist(), strict=True)),
        estimates=estimates,
        errors=errors,
        ratios=ratios,
        failures=failures,
        toys=toys,
        seed=source.seed,
        choices={
            choice.name: tuple("" if math.isnan(i) else choice.options[int(i)] for i in column)
            for choice, column in zip(envelopes, table[:, 0, len(names) :].T, strict=True)
        },
        warnings=tuple(lost[:1]),
    )


def _fit_toys(studies: Sequence[Study], task: tuple[range, int]) -> tuple[Floats, dict[int, str]]:
    """A table by (toy; estimate, error, ratio; each parameter, then each choice), and the failures by toy."""
    numbers, study = np.array(task[0]), studies[task[1]]
    (fitter, source, indices), toys = study, study.source.draw(study.fitter, numbers)
    best = fit_toys(fitter, source, toys, numbers)
    failures, at_truth = dict(best.failures), np.full((len(numbers), len(indices)), math.nan)
    rows = np.isfinite(best.nll).nonzero()[0]
    for column, index in enumerate(indices if len(rows) else ()):
        found = conditional_fits(fitter, source, numbers, best, rows, {index: np.full(len(rows), source.x[index])})
        at_truth[rows, column] = found.nll
        failures |= {int(rows[row]): text for row, text in found.failures.items() if math.isnan(found.nll[row])}
    table = np.full((len(numbers), 3, len(indices) + len(study.choices)), math.nan)
    if len(rows := np.setdiff1d(rows, list(failures))):
        x = best.x[rows]
        errors, calibrations = _errors(study, toys.take(rows), x)
        ratios = np.sqrt(2 * calibrations * np.maximum(at_truth[rows] - best.nll[rows, None], 0.0))
        table[rows] = x[:, None, indices + study.choices]
        table[rows, 1, : len(indices)] = errors
        table[rows, 2, : len(indices)] = np.copysign(ratios, (x - source.x)[:, indices])
    return table, {int(numbers[row]): text for row, text in sorted(failures.items())}


def _errors(study: Study, toys: Datasets, x: Floats) -> tuple[Floats, Floats]:
    """The errors of the followed parameters, and the factors that event weights put on their likelihood ratios."""
    (fitter, source, indices), likelihood = study, study.fitter.likelihood
    errors, calibrations, outer = (
        np.full((len(x), len(indices)), math.nan),
        np.ones((len(x), len(indices))),
        likelihood.outer,
    )
    at_bound = (x <= fitter.lower) | (x >= fitter.upper)
    regular = at_bound[:, indices].all(axis=1) & (not (likelihood.is_weighted or likelihood.is_simulated))
    if max(indices, default=outer) < outer and not (
        likelihood.is_weighted or likelihood.is_simulated or likelihood.is_large
    ):
        held = fitter.held | (likelihood.envelopes.held(x) if likelihood.envelopes else np.zeros(x.shape, dtype=bool))
        still = fitter.held | (np.arange(x.shape[1]) < outer)
        hessians = fit_many(likelihood, x, still, fitter.lower, fitter.upper, data=toys, curvature=True).curvature
        variances = _variances(hessians, held[:, :outer])[:, indices]
        errors, regular = np.sqrt(variances), regular | (variances > 0).all(axis=1) & ~(at_bound & ~held).any(axis=1)
    for row in np.flatnonzero(~regular).tolist():
        toy = source.fitter_of(fitter, toys[row])
        minimum = finish(toy.likelihood, x[row], fitter.held, fitter.lower, fitter.upper)
        errors[row] = errors_of(uncertainty(minimum))[indices]
        if likelihood.is_weighted or likelihood.is_simulated:
            calibrations[row] = [Profile(toy, index, minimum).calibration for index in indices]
    return np.where(at_bound[:, indices], math.nan, errors), calibrations


def _variances(hessians: Floats, held: Mask) -> Floats:
    """The diagonal of each inverse over the parameters not held; NaN unless the Hessian is safely positive."""
    diagonal, unit = np.einsum("nii->ni", hessians), np.eye(held.shape[1])
    scale = np.where(held | ~(diagonal > 0), math.inf, diagonal) ** -0.5
    scaled = hessians * scale[:, None] * scale[:, :, None] + unit * held[:, None]
    scaled[~np.isfinite(scaled).all(axis=(1, 2))] = 0.0
    is_regular = np.linalg.eigvalsh(scaled)[:, 0] > _REGULAR
    inverses = np.linalg.inv(np.where(is_regular[:, None, None], scaled, unit))
    return np.where(is_regular[:, None], np.einsum("nii->ni", inverses) * scale**2, math.nan)
