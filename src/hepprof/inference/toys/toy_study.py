"""Fits to many pseudo-experiments: bias, pulls and coverage."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.blas import single_threaded
from hepprof.errors import FitError, ModelError
from hepprof.inference.arguments import ONE_SIGMA, freed, two_sided_level
from hepprof.inference.fits.asimov import holding
from hepprof.inference.fits.fit import errors_of
from hepprof.inference.limits.toys.ensemble import ToySettings
from hepprof.inference.result import Notice, Result
from hepprof.inference.toys.source import CHUNK, Nuisances, ToySource, chunks, fit_toy
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix
from hepprof.minimize.local.metric import CholeskyMetric
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import dict_of, tuple_of, whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent, with_error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ToyStudy(Result):
    """For each parameter, arrays with one entry per toy, NaN where its fit is among the `failures`.

    `errors` come from the curvature, to about 1%, and are NaN at a bound. `ratios` is the signed root of the likelihood
    ratio at the truth: the profile interval of z standard deviations covers it where that is within ±z.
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
        """(estimate - truth) / error."""
        return (self.estimates[name] - self.truth[name]) / self.errors[name]

    def bias(self, name: str) -> tuple[float, float]:
        """The mean estimate less the truth, and its MC error."""
        return mean_and_error(self.estimates[name] - self.truth[name])

    def coverage(self, name: str, cl: float = ONE_SIGMA) -> tuple[float, float]:
        """The share of converged toys whose profile interval holds the truth, and its MC error."""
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


@single_threaded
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
    """A copy of the model with pseudo-data: the very toy of that `index` in `toy_study` with the same arguments."""
    ToySettings(None, seed, nuisances, Workers())  # checks them
    source, fitter = toy_source(model, truth, blind, fix, seed, nuisances), Fitter.of(model, fix).for_many_fits()
    (dataset,) = source.datasets(fitter.likelihood, [whole_number(index, "index")], fitter.held)
    return holding(model, fitter.likelihood, dataset)


@single_threaded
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
) -> ToyStudy:
    """Draws toys at `truth`, with the other parameters from their fit to the data, and fits each one.

    It follows the named `parameters`: by default that of interest, or else every one without a constraint.
    `fix` holds parameters in the toys' fits, and also in their generation unless `truth` says otherwise.
    """
    settings = ToySettings(whole_number(toys, "toys"), seed, nuisances, Workers(workers, executor))
    source, fitter = toy_source(model, truth, blind, fix, seed, nuisances), Fitter.of(model, fix).for_many_fits()
    likelihood, constrained = fitter.likelihood, model.measurements()
    if parameters is None:
        varying = ~fitter.held & (~likelihood.envelopes.optional if likelihood.envelopes else True)
        free = [name for name in compress(likelihood.names, varying) if name not in model.choices]
        parameters = [model.poi] if model.poi in free else [name for name in free if name not in constrained]
    names = tuple_of(parameters, str, "parameters")
    indices = [likelihood.index(name) for name in names]
    for name, index in zip(names, indices, strict=True):
        if fitter.held[index]:
            raise ModelError(f"{name!r} is fixed, so the toys say nothing about it")
        freed(model, [name], fix, fitter.minimizer)  # refuses what cannot be profiled
    return run_studies([Study(fitter, source, indices)], toys, settings.workers)[0]


def run_studies(studies: Sequence[Study], toys: int, workers: Workers) -> list[ToyStudy]:
    """All in one batch, so that the workers are started once and kept busy."""
    tasks = list(product(chunks(toys, min(max(toys // 20, CHUNK), 200)), range(len(studies))))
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
    """By (toy; estimate, error, ratio; each parameter, then each choice)."""
    chunk, study = task[0], studies[task[1]]
    table, failures = np.full((len(chunk), 3, len(study.indices) + len(study.choices)), math.nan), {}
    for index, row, fitter in zip(chunk, table, study.source.fitters(study.fitter, chunk), strict=True):
        try:
            row[:] = _fit_one(fitter, study)
        except FitError as failure:
            failures[index] = str(failure)
    return table, failures


def _fit_one(fitter: Fitter, study: Study) -> Floats:
    best, columns = fit_toy(fitter), list[tuple[float, float, float]]()
    while len(columns) < len(study.indices):
        index = study.indices[len(columns)]
        profile, truth = Profile(fitter, index, best), float(study.source.x[index])
        ratio = math.copysign(math.sqrt(profile.twice_delta(truth)[0]), profile.estimate - truth)
        if profile.best is not best:
            best, columns = profile.best, []
        elif isinstance(best.metric, CholeskyMetric) and index < best.point.size and not best.metric.pinned[index]:
            columns.append((profile.estimate, profile.at(profile.estimate).curvature ** -0.5, ratio))
        else:
            columns.append((profile.estimate, errors_of(uncertainty(best))[index], ratio))
    return np.array(columns + [(best.x[index],) * 3 for index in study.choices]).T
