"""Toys from each function of an envelope, fitted with each function and with the envelope."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import ONE_SIGMA, Target, fitting, freed
from hepprof.inference.result import Notice, Result
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.inference.toys.toy_study import Study, ToyStudy, mean_and_error, run_studies, toy_source
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.model.checks import dict_of, tuple_of, whole_number
from hepprof.model.model import Model
from hepprof.model.parameters import Choice
from hepprof.tables import Table, listing, percent


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BiasStudy(Result):
    """For each generating function, the same toys fitted with each function (`fixed`) and the envelope (`profiled`).

    The matrices have a row for each generating function, and a column for each of `fitted` and then the envelope.
    A pull is the signed root of the likelihood ratio at the truth, which holds for an envelope too.

    Attributes:
        parameter: The name of the parameter studied.
        truth: Its value in the toys.
        envelope: The name of the envelope.
        fitted: The functions that the toys were fitted with, one at a time.
        fixed: The toy study of each generating function and each fitted one.
        profiled: The toy study of each generating function, fitted with the envelope.
        toys: The number of toys of each generating function.
        seed: The seed of the toys.
    """

    parameter: str
    truth: float
    envelope: str
    fitted: tuple[str, ...]
    fixed: dict[str, dict[str, ToyStudy]]
    profiled: dict[str, ToyStudy]
    toys: int
    seed: int

    def mean_pulls(self) -> tuple[Floats, Floats]:
        """The matrix of mean pulls, and the matrix of their MC errors."""
        cells = np.array([[mean_and_error(study.ratios[self.parameter]) for study in row] for row in self._rows()])
        return cells[..., 0], cells[..., 1]

    def coverage(self, cl: float = ONE_SIGMA) -> tuple[Floats, Floats]:
        """The share of toys whose confidence set holds the truth.

        Args:
            cl: The confidence level.

        Returns:
            The matrix of shares, and the matrix of their MC errors.
        """
        cells = np.array([[study.coverage(self.parameter, cl) for study in row] for row in self._rows()])
        return cells[..., 0], cells[..., 1]

    def failed(self) -> Floats:
        """The number of toys whose fit failed. The other matrices leave them out."""
        return np.array([[len(study.failures) for study in row] for row in self._rows()], dtype=np.float64)

    def wins(self, generated: str) -> dict[str, float]:
        """How often the envelope chose each function.

        Args:
            generated: The function whose toys are counted.

        Returns:
            The share of those toys by chosen function, the commonest first.
        """
        check_choice("generating function", generated, self.profiled)
        names, counts = np.unique([c for c in self.profiled[generated].choices[self.envelope] if c], return_counts=True)
        return {str(names[i]): float(counts[i] / counts.sum()) for i in np.argsort(-counts, kind="stable")}

    def table(self) -> Table:
        (pulls, pull_errors), (covered, errors), failed = self.mean_pulls(), self.coverage(), self.failed()
        blocks = [("mean pull", pulls, "+.2f"), (f"{percent(ONE_SIGMA)} covers", covered, ".3f")]
        blocks += [("95% covers", self.coverage(0.95)[0], ".3f")]
        blocks += [("failed fits", failed, ".0f")] if failed.any() else []
        rows = [
            [label * (not index), name, *("-" if math.isnan(cell) else format(cell, form) for cell in row)]
            for label, matrix, form in blocks
            for index, (name, row) in enumerate(zip(self.profiled, matrix, strict=True))
        ]
        note = (
            f"{self.toys} toys of each function, {failed.sum():.0f} fits failed, seed {self.seed}; MC errors up to "
            f"{np.nan_to_num(pull_errors).max():.2g} on a pull and {np.nan_to_num(errors).max():.2g} on a coverage"
        )
        title = f"Bias of {self.parameter} at {self.truth:g}, by the fitted function of {self.envelope!r}"
        return self._table(title, ["", "generated", *self.fitted, "envelope"], rows, [note])

    def _rows(self) -> list[list[ToyStudy]]:
        return [[*(self.fixed[name][f] for f in self.fitted), study] for name, study in self.profiled.items()]


@fitting
def bias_study(
    model: Model,
    truth: Fix | None = None,
    *,
    parameter: Target = None,
    envelope: str | None = None,
    generate: Sequence[str] | None = None,
    fit: Sequence[str] | None = None,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int = 1000,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> BiasStudy:
    """Measure the bias and coverage from fitting one function of an envelope to toys of another.

    Args:
        model: A model with an `Envelope` whose choice is free.
        truth: Parameter values at which the toys are drawn. The others come from a fit to the data.
        parameter: The parameter to study; by default that of interest, at its start value unless `truth` has it.
        envelope: The envelope to study, if there are several. The others are profiled.
        generate: The functions to draw toys from; by default all.
        fit: The functions to fit each toy with, besides the envelope; by default all.
        blind: Draw the toys at the start values, without any fit to the data.
        fix: Values at which parameters are held in the fits, and in the toys unless `truth` gives others.
        toys: The number of toys of each generating function.
        seed: The seed of the random numbers.
        nuisances: "fitted" fluctuates the auxiliary measurements; "prior" keeps them, and draws each toy's
            constrained parameters from their constraints.
        workers: The number of local processes; by default all cores, if the work is long.
        executor: A `concurrent.futures.Executor` to run the toys on, in place of `workers`.
        minimizer: "newton+migrad" searches each toy for its lowest minimum; "migrad" does too, and leaves every
            local fit to Minuit; "local" takes the minimum nearest to the truth.

    Returns:
        A `BiasStudy`, with the `toy_study` of each pair of functions.
    """
    settings = ToySettings(whole_number(toys, "toys"), seed, nuisances, Workers(workers, executor))
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    name, choice = fitter.likelihood.names[index], _choice(model, fitter, envelope)
    if choice.name in dict_of(truth, "truth"):
        raise ModelError(f"{choice.name!r} cannot be in the truth; generate= lists the functions to draw from")
    generated, fitted = _functions(choice, generate, "generate"), _functions(choice, fit, "fit")
    if not generated:
        raise ModelError("generate= needs at least one function")
    truth = {name: float(fitter.start[index]), **(truth or {})}
    fitters = [freed(model, [name], {**(fix or {}), choice.name: f}, minimizer)[0] for f in fitted] + [fitter]
    sources = [toy_source(model, {**truth, choice.name: f}, blind, fix, seed, nuisances) for f in generated]
    studies = [Study(one, source, [index]) for source in sources for one in fitters]
    results = iter(run_studies(studies, toys, settings.workers))
    fixed, profiled, lost = {}, {}, []
    for function in generated:
        fixed[function], profiled[function] = {f: next(results) for f in fitted}, next(results)
        lost += [text for study in (*fixed[function].values(), profiled[function]) for text in study.failures.values()]
    return BiasStudy(
        parameter=name,
        truth=float(sources[0].x[index]),
        envelope=choice.name,
        fitted=fitted,
        fixed=fixed,
        profiled=profiled,
        toys=toys,
        seed=seed,
        warnings=tuple(
            Notice("failed_toys", f"{len(lost)} of {toys * len(studies)} fits failed; for example, {text}")
            for text in lost[:1]
        ),
    )


def _choice(model: Model, fitter: Fitter, envelope: str | None) -> Choice:
    free = [name for name in fitter.likelihood.choices(fitter.start) if not fitter.held[fitter.likelihood.index(name)]]
    if not free:
        raise ModelError("a bias study needs an hp.Envelope whose choice is not fixed")
    if envelope is None and len(free) > 1:
        raise ModelError(f"the model has several envelopes; name one of {listing(free)} with envelope=")
    check_choice("free envelope", envelope or free[0], free)
    return model.choices[envelope or free[0]]


def _functions(choice: Choice, names: Sequence[str] | None, argument: str) -> tuple[str, ...]:
    listed = choice.options if names is None else tuple_of(names, str, f"{argument}=")
    return tuple(dict.fromkeys(choice.options[choice.position(name)] for name in listed))
