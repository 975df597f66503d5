"""The unfolding fit, the choice of its regularisation, and its closure."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from scipy.special import ndtr

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula, as_formula
from hepprof.inference.arguments import fitting, freed
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.measurement.joint_test import JointTest
from hepprof.inference.measurement.measure import measure
from hepprof.inference.result import Notice, distinct
from hepprof.inference.submodels import fix_within
from hepprof.inference.toys.fits import ToyBatch
from hepprof.inference.toys.source import ToySource, failure_notices
from hepprof.inference.unfolding.result import Closure, StrengthScan, UnfoldResult
from hepprof.likelihood.evaluation import FISHER
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.model.checks import dict_of, positive, whole_number
from hepprof.model.histograms import checked_edges, float_array
from hepprof.model.model import Model, checked_model
from hepprof.model.names import in_natural_order
from hepprof.model.parameters import Parameter
from hepprof.model.parts import Penalty
from hepprof.tables import listing

Regularisation = Literal["curvature", "size"]
_STRENGTH = "(regularisation strength)"
_SCANNED = np.geomspace(1e-5, 10, 37)  # times the information on one bin when all else is known
_NOTABLE_BIAS = 0.5  # in errors; a 68% interval then covers 62%
_NOMINAL, _OWN = "Nominal", "the unfolded spectrum"


class _Fit(NamedTuple):
    """The fit of the strengths at `indices`. `penalties` has each of the model's penalties as a function."""

    fitter: Fitter
    indices: list[int]
    penalties: ParameterFunctions | None

    def covariance(self, minimum: Minimum) -> Floats:
        """That of the strengths. A penalty stiffens the fit but does not fluctuate, so its share is taken out."""
        names, spread = self.fitter.likelihood.names, uncertainty(minimum)
        own = [names[i] for i in self.indices]
        if flat := [names[i] for group in spread.flat for i in group if i in self.indices]:
            raise ModelError(f"the data cannot tell the bins of {listing(flat)} apart; merge bins, or regularise")
        covariance, size = spread.covariance.of(own), len(own)
        if self.penalties is not None:
            columns = spread.inverse_curvature.of([*own, *(names[i] for i in self.penalties.parameters)])[:size, size:]
            covariance = covariance - columns @ self.penalties.weighted_hessian(minimum.x, np.ones(1)) @ columns.T
        return covariance


@fitting
def unfold(
    model: Model,
    generated: Sequence[float],
    *,
    edges: Sequence[float] | None = None,
    parameters: Sequence[str] | None = None,
    predictions: Mapping[str, Sequence[float]] | None = None,
    regularisation: Regularisation | None = None,
    strength: float | None = None,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> UnfoldResult:
    """Unfold a spectrum, by a fit in which each generator-level bin has a strength.

    Args:
        model: The model, with its data. The events of each generator-level bin are scaled by that bin's strength.
        generated: The generator-level spectrum when all strengths are 1, in any unit, before efficiencies.
        edges: The edges of its bins; by default 0, 1, 2 and so on.
        parameters: The strengths in the order of the bins, or a pattern; by default the parameters of interest.
        predictions: Other spectra in the same bins and unit, by name. Each is tested, and is a closure's truth.
        regularisation: "curvature" penalises the strengths' second differences, and "size" their distances from 1.
            Either trades variance for bias. By default there is none.
        strength: The factor on that sum of squares in -2 ln L; by default that with the least global correlation.
        fix: Parameters to hold, with their values.
        toys: The number of toys for each closure's coverage; by default it follows from the bias and the error.
        seed: The seed of the toys.
        workers: The number of processes; by default all cores, for long jobs.
        executor: An executor to run the tasks on instead.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        The spectrum with its covariance, each prediction's p-value, and the bias and coverage for each truth.

    Examples:
        >>> samples = hp.response_samples([[800, 100], [200, 400]])
        >>> model = hp.Model([hp.TemplateChannel("reco", [950, 800], samples)], poi=["r0", "r1"])
        >>> hp.unfold(model, [2000, 1000]).values.round().tolist()
        [2000.0, 1500.0]
    """
    names = (
        checked_model(model).pois if parameters is None else in_natural_order(parameters, model.parameters, "parameter")
    )
    spectra, bins = _spectra(names, generated, predictions, edges)
    nominal, pool = spectra[_NOMINAL], Workers(workers, executor)
    if regularisation is None and strength is not None:
        raise ModelError("a strength needs regularisation='curvature' or 'size'")
    unpenalised = model.with_parts([part for part in model.parts if not isinstance(part, Penalty)])
    freed(model, list(names), fix)  # before they are used in a formula
    if regularisation is not None:
        factor = Parameter(_STRENGTH, 1.0 if strength is None else positive(strength, "strength"), fixed=True)
        roughness = _roughness([model.parameters[name] for name in names], regularisation)
        model = model.with_parts([*model.parts, Penalty("(regularisation)", factor * roughness / 2)])
    fitter, indices = freed(model, list(names), fix, minimizer)
    penalties = [part.formula for part in model.parts if isinstance(part, Penalty)]
    total = ParameterFunctions([sum(penalties, as_formula(0))], fitter.likelihood.position) if penalties else None
    fit, scan, notices = _Fit(fitter, indices, total), None, list[Notice]()
    if regularisation is not None:
        scan = _scan(fit, ParameterFunctions([roughness], fitter.likelihood.position))
        strength = strength or _least_correlated(scan)
        start = np.where(np.arange(len(fitter.start)) == fitter.likelihood.index(_STRENGTH), strength, fitter.start)
        fit = fit._replace(fitter=(fitter := replace(fitter, start=start)))
    best = fitter.minimize()
    covariance, values, position = fit.covariance(best), best.x[indices], fitter.likelihood.position
    systematics = {position[name] for name in (*model.measurements(), *model.choices)} - set(indices)
    frozen = {index: best.x[index] for index in sorted(systematics) if not fitter.held[index]}
    statistical = fit.covariance(fitter.minimize(frozen, [best.x]))
    options: dict[str, Any] = {"seed": seed, "workers": workers, "executor": executor, "minimizer": minimizer}
    p_values, ends = _tests(unpenalised, names, {key: one / nominal for key, one in spectra.items()}, fix, options)
    if penalties or ends is None:
        ends = values + np.outer([-1, 1], np.sqrt(covariance.diagonal()))
    closures, toys = {}, None if toys is None else whole_number(toys, "toys", 20)
    for name, truth in (spectra | {_OWN: values * nominal} if penalties or toys else {}).items():
        closures[name] = _closure(fit, best, name, truth / nominal, nominal, toys, seed, pool, notices)
        if (worst := abs(closures[name].bias / closures[name].errors).max()) > _NOTABLE_BIAS:
            notices.append(
                Notice("biased", f"if the truth is {name}, the result is biased by up to {worst:.1f} errors")
            )
    return UnfoldResult(
        parameters=tuple(names),
        edges=bins,
        values=values * nominal,
        lower=ends[0] * nominal,
        upper=ends[1] * nominal,
        covariance=covariance * np.outer(nominal, nominal),
        statistical_covariance=statistical * np.outer(nominal, nominal),
        predictions=spectra,
        p_values=p_values,
        regularisation=regularisation,
        strength=strength or 0.0,
        scan=scan,
        closures=closures,
        toys=toys or 0,
        asimov=model.is_asimov,
        warnings=distinct([*review(fitter, best), *notices]),
    )


def _spectra(
    names: Sequence[str], generated: Any, predictions: Mapping[str, Any] | None, edges: Any
) -> tuple[dict[str, Floats], Floats]:
    """The checked spectra by name, the nominal one first, and the bin edges."""
    if _NOMINAL in (others := dict_of(predictions, "predictions")):
        raise ModelError(f"{_NOMINAL!r} is the name of the generated spectrum; give that prediction another")
    spectra = {key: float_array(one, f"the spectrum {key!r}") for key, one in {_NOMINAL: generated, **others}.items()}
    for key, spectrum in spectra.items():
        if spectrum.shape != (len(names),):
            raise ModelError(
                f"the spectrum {key!r} has {spectrum.size} bins, for {len(names)} strengths ({listing(names)}); "
                "name one for each bin, in order, with parameters= or as the model's parameters of interest"
            )
    if not (spectra[_NOMINAL] > 0).all():
        raise ModelError("every bin of the generated spectrum must be positive")
    bins = np.arange(len(names) + 1.0) if edges is None else checked_edges(edges, "the generated spectrum")
    if len(bins) != len(names) + 1:
        raise ModelError(f"the generated spectrum has {len(names)} bins, but {len(bins)} edges")
    return spectra, bins


def _roughness(strengths: list[Parameter], kind: Regularisation) -> Formula:
    check_choice("regularisation", kind, get_args(Regularisation))
    if kind == "size":
        return sum(((r - 1) ** 2 for r in strengths), as_formula(0))
    if len(strengths) < 3:
        raise ModelError("a curvature needs at least three bins")
    triples = zip(strengths, strengths[1:], strengths[2:], strict=False)
    return sum(((a - 2 * b + c) ** 2 for a, b, c in triples), as_formula(0))


def _scan(fit: _Fit, roughness: ParameterFunctions) -> StrengthScan:
    fitter, rows = fit.fitter, []
    place, x = fitter.likelihood.index(_STRENGTH), fitter.start.copy()
    x[place] = 0.0
    strengths = _SCANNED * fitter.likelihood.evaluate(x, FISHER).curvature.diagonal()[fit.indices].mean()
    for strength in strengths[::-1].tolist():  # from the smoothest, which is the easiest fit
        minimum = fitter.minimize({place: strength}, [x])
        x, covariance = minimum.x, fit.covariance(minimum)
        errors = np.sqrt(covariance.diagonal())
        variances, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
        correlation = np.sqrt((1 - 1 / (axes**2 / variances.clip(1e-14)).sum(axis=1)).clip(0)).mean()
        rough = float(roughness.values(x)[0])
        rows.append((correlation, 2 * minimum.nll - strength * rough, rough))
    correlations, misfits, roughs = np.array(rows[::-1]).T
    return StrengthScan(strengths, correlations, misfits - misfits.min(), roughs)


def _least_correlated(scan: StrengthScan) -> float:
    if scan.global_correlation.min() > 0.9999:
        raise ModelError("with more bins than the data measure, the global correlation is always 1; give strength=")
    return float(scan.strengths[scan.global_correlation.argmin()])


def _tests(
    model: Model, names: Sequence[str], strengths: dict[str, Floats], fix: Fix | None, options: dict[str, Any]
) -> tuple[dict[str, float], Floats | None]:
    """Each prediction's p-value and the strengths' intervals, from a model without penalties, if it measures them."""
    fix = fix_within(model, fix)
    if not set(names) <= set(model.parameters):  # only a penalty knows of some bin
        return dict.fromkeys(strengths, math.nan), None
    fitter, indices = freed(model, list(names), fix, options["minimizer"])
    best = fitter.minimize()
    if any(index in indices for group in uncertainty(best).flat for index in group):
        return dict.fromkeys(strengths, math.nan), None
    found, p_values, predicted = measure(model, names, fix=fix, **options), {}, fitter.start.copy()
    is_sparse = any(method != "profile" for method in found.methods.values())
    for key, values in strengths.items():
        predicted[indices] = values
        test, pool = JointTest(fitter, indices, predicted, best), Workers(options["workers"], options["executor"])
        p_values[key] = test.outcome(is_sparse or test.needs_toys, None, options["seed"], pool).p_value
    return p_values, np.array([found.intervals[name] for name in names]).T


def _closure(
    fit: _Fit,
    best: Minimum,
    name: str,
    truth: Floats,
    units: Floats,
    toys: int | None,
    seed: int,
    workers: Workers,
    notices: list[Notice],
) -> Closure:
    """The test of one truth, given as strengths, with the other parameters at their best fit."""
    x = best.x.copy()
    x[fit.indices] = truth
    asimov = fit.fitter.with_data(fit.fitter.likelihood.expected(x), f"the Asimov data of {name}", x).minimize()
    bias, errors = asimov.x[fit.indices] - truth, np.sqrt(fit.covariance(asimov).diagonal())
    coverage = ndtr(1 - bias / errors) - ndtr(-1 - bias / errors)
    if toys:
        batch = ToyBatch(fit.fitter, fit.indices, ToySource(x, seed, name), toys, workers)
        fitted = ~np.isnan(batch.nll)
        notices += failure_notices(round(batch.copies[~fitted].sum()), toys, batch.error)
        coverage = np.average(abs(batch.estimates[fitted] - truth) <= errors, axis=0, weights=batch.copies[fitted])
    return Closure(bias * units, errors * units, coverage)
