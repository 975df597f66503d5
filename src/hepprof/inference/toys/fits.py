"""The fits of many toys: searched like data, and ended by the compiled solver with Minuit's criterion."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError, ZeroLikelihoodError
from hepprof.inference.toys.source import ToySource, chunks, distinct_toys, fit_toy
from hepprof.likelihood.datasets import Datasets
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.many import finish, values_at

CONFIRMED = 256  # MIGRAD confirms the fits of one toy in this many
# The difference in -ln L by which two fits of the same minimum may disagree.
_NOISE = 1e-4
_NOTHING: Mapping[int, Floats] = {}


class ToyFits(NamedTuple):
    """A row for each toy. `nll` is infinite where the toy is impossible, and NaN where its fit failed.

    `failures` has the message of both kinds, by row.
    """

    x: Floats
    nll: Floats
    failures: dict[int, str]


def fit_toys(
    fitter: Fitter,
    source: ToySource,
    toys: Datasets,
    numbers: Indices,
    fix: Mapping[int, Floats] = _NOTHING,
    near: Floats | None = None,
) -> ToyFits:
    """The lowest minimum of each toy, from `near` or else from the truth, with the values in `fix` held too.

    `numbers` are those of the toys in their source. MIGRAD takes each fit that does not converge, and confirms a
    fixed share of the others. If it rejects one of those, it takes them all.
    """
    x, nll, converged = fitter.minimize_many(toys, source.x, fix, [] if near is None else [near])
    held, failures = fitter.held.copy(), {}
    held[list(fix)] = True
    for row in (converged & (numbers % CONFIRMED == 0)).nonzero()[0].tolist():
        minimum = finish(fitter.likelihood.with_data(toys[row]), x[row], held, fitter.lower, fitter.upper)
        if not minimum.valid or minimum.nll < nll[row] - _NOISE:
            converged[:] = False
            break
    for row in (~converged).nonzero()[0].tolist():
        toy, own = source.fitter_of(fitter, toys[row]), {index: float(values[row]) for index, values in fix.items()}
        guesses = [x[row]] * bool(nll[row] < math.inf) + ([] if near is None else [near[row]])
        try:
            minimum = toy.minimize(own, [*guesses, fitter.likelihood.start]) if own or guesses else fit_toy(toy)
            x[row], nll[row] = minimum.x, minimum.nll
        except FitError as failure:
            nll[row], failures[row] = math.inf if isinstance(failure, ZeroLikelihoodError) else math.nan, str(failure)
    return ToyFits(x, nll, failures)


def conditional_fits(
    fitter: Fitter, source: ToySource, numbers: Indices, best: ToyFits, rows: Indices, fix: Mapping[int, Floats]
) -> ToyFits:
    """A fit for each entry of `rows`, which are those of `numbers` and of the global fits `best`.

    Where one ends below its global fit, that is made again from there, in place.
    """
    toys = source.draw(fitter, numbers[rows])
    found = fit_toys(fitter, source, toys, numbers[rows], fix, best.x[rows])
    if len(lower := (found.nll < best.nll[rows] - _NOISE).nonzero()[0]):
        again = fit_toys(fitter, source, toys.take(lower), numbers[rows[lower]], near=found.x[lower])
        for row, x, nll in zip(rows[lower], again.x, again.nll, strict=True):
            if nll < best.nll[row]:
                best.x[row], best.nll[row] = x, nll
    return found


class _Job(NamedTuple):
    """Some toys with their global fits, and for each the rows of `values` that are `wanted`."""

    numbers: Indices
    x: Floats
    nll: Floats
    values: Floats
    wanted: Mask


class ToyBatch:
    """The first `count` toys of a source with their global fits, for tests of the parameters at `indices`.

    Attributes:
        numbers: Identical toys are fitted once; this has the number of the first of each.
        copies: How often each occurs.
        x: The global fits; NaN where one failed.
        nll: Their values.
        error: The message of one fit that failed, if any did.
    """

    def __init__(self, fitter: Fitter, indices: Sequence[int], source: ToySource, count: int, workers: Workers) -> None:
        self._shared, self._workers, self.error = (fitter, source, list(indices)), workers, ""
        self.numbers, self.copies = distinct_toys(source, fitter, count)
        self._tasks = [
            slice(c.start, c.stop) for c in chunks(len(self.numbers), source.task_size(fitter, len(self.numbers)))
        ]
        tasks = [self.numbers[rows] for rows in self._tasks]
        self._collect(run_tasks(_global_fits, self._shared, tasks, workers, "fitting toys"))

    @property
    def estimates(self) -> Floats:
        """The tested parameters in the global fits."""
        return self.x[:, self._shared[2]]

    def twice_delta(self, values: Floats, wanted: Mask | None = None) -> Floats:
        """2 Δ(-ln L) for each toy and each row of `values`; 0 where it is not `wanted`.

        It is infinite where the toy is impossible, and NaN where a fit failed. A global fit may improve on the way.
        """
        wanted = np.ones((len(self.x), len(values)), dtype=bool) if wanted is None else wanted
        jobs = [_Job(self.numbers[rows], self.x[rows], self.nll[rows], values, wanted[rows]) for rows in self._tasks]
        results = run_tasks(_statistics, self._shared, jobs, self._workers, "fitting toys")
        self._collect(results)
        return np.concatenate([result[3] for result in results])

    def log_densities(self, points: Floats) -> Floats:
        """ln L, up to a constant of each toy's own, for each toy and each row of `points`."""
        jobs = [(self.numbers[rows], np.asarray(points)) for rows in self._tasks]
        return np.concatenate(run_tasks(_log_densities, self._shared, jobs, self._workers, "weighting toys"))

    def _collect(self, results: Sequence[tuple[Floats, Floats, str, *tuple[Floats, ...]]]) -> None:
        self.x, self.nll = (np.concatenate([result[column] for result in results]) for column in (0, 1))
        self.error = self.error or next((result[2] for result in results if result[2]), "")


_Shared = tuple[Fitter, ToySource, list[int]]


def _global_fits(shared: _Shared, numbers: Indices) -> tuple[Floats, Floats, str]:
    fitter, source, _ = shared
    x, nll, failures = fit_toys(fitter, source, source.draw(fitter, numbers), numbers)
    x[list(failures)] = nll[list(failures)] = math.nan
    return x, nll, next(iter(failures.values()), "")


def _statistics(shared: _Shared, job: _Job) -> tuple[Floats, Floats, str, Floats]:
    (fitter, source, indices), best, error = shared, ToyFits(job.x.copy(), job.nll.copy(), {}), ""
    table, (rows, columns) = np.zeros(job.wanted.shape), (job.wanted & ~np.isnan(job.nll)[:, None]).nonzero()
    if len(rows):
        fix = dict(zip(indices, job.values[columns].T, strict=True))
        _, nll, failures = conditional_fits(fitter, source, job.numbers, best, rows, fix)
        table[rows, columns] = 2 * np.maximum(nll - best.nll[rows], 0.0)
        error = next((message for row, message in failures.items() if math.isnan(nll[row])), "")
    table[np.isnan(job.nll)] = math.nan
    return best.x, best.nll, error, table


def _log_densities(shared: _Shared, job: tuple[Indices, Floats]) -> Floats:
    (fitter, source, _), (numbers, points) = shared, job
    likelihood, which = fitter.likelihood, np.arange(len(numbers)).repeat(len(points))
    toys = source.draw(fitter, numbers)
    parts = [evaluator.as_drawn(part) for evaluator, part in zip(likelihood.evaluators, toys.parts, strict=True)]
    values = values_at(likelihood, np.tile(points, (len(numbers), 1)), Datasets(parts, toys.centres), which)
    penalties = [likelihood.envelopes.penalty(x) if likelihood.envelopes else 0.0 for x in points]
    return np.asarray(penalties - values.reshape(len(numbers), len(points)))
