"""The test of one value of the parameter of interest, or of a series of them."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import starmap, zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.blas import single_threaded
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import band_labels, checked_quantiles, values_within_bounds
from hepprof.inference.limits.asymptotics import BAND_QUANTILES, Asymptotics, Statistic, expected_log_tails, log_tails
from hepprof.inference.limits.method import Method, MethodResult, chosen
from hepprof.inference.limits.toys.cls import DEFAULT_TOYS, cls_curves, mc_error, populate
from hepprof.inference.limits.toys.ensemble import Ensemble, ToySettings
from hepprof.inference.limits.toys.histogram import StatisticHistogram, histogram_of
from hepprof.inference.toys.source import Nuisances
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import finite, probability, whole_number
from hepprof.model.model import Model
from hepprof.progress import track
from hepprof.tables import Table, number, with_error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HypotestResult(MethodResult):
    """`cls` is `p_value` (CLs+b) over `clb`. `expected` is CLs at each of `quantiles` if there is no signal.

    `q` and `q_asimov` are the statistic of the data and of the Asimov set. Observed numbers are NaN when
    blind. The errors are those of the toys, and 0 for the asymptotic formulae.
    """

    parameter: str
    value: float
    statistic: str
    cls: float
    p_value: float
    clb: float
    q: float
    q_asimov: float
    expected: tuple[float, ...]
    quantiles: tuple[float, ...]
    cls_error: float = 0.0
    p_value_error: float = 0.0
    clb_error: float = 0.0
    expected_errors: tuple[float, ...] = ()
    distributions: StatisticHistogram | None = None

    def table(self) -> Table:
        labels = ["CLs", "CLs+b", "CLb", self.statistic, *(f"CLs {label}" for label in band_labels(self.quantiles))]
        values = [self.cls, self.p_value, self.clb, self.q, *self.expected]
        errors = [self.cls_error, self.p_value_error, self.clb_error, 0.0, *self.expected_errors]
        rows = zip(labels, starmap(with_error, zip_longest(values, errors, fillvalue=0.0)), strict=True)
        title = f"Test of {self.parameter} = {self.value:g} ({self.method})"
        return self._table(title, ["quantity", "value"], rows, self._method_notes())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClsScanResult(MethodResult):
    """CLs at each of `values`: `observed` (NaN when blind), and `expected[i]` for `quantiles[i]`.

    `observed_errors` are those of the toys.
    """

    parameter: str
    cl: float
    values: Floats
    observed: Floats
    expected: Floats
    quantiles: tuple[float, ...]
    observed_errors: tuple[float, ...] = ()

    def table(self) -> Table:
        observed = starmap(with_error, zip_longest(self.observed, self.observed_errors, fillvalue=0.0))
        rows = [
            [number(value), seen, *map(number, band)]
            for value, seen, band in zip(self.values, observed, self.expected.T, strict=True)
        ]
        header = [self.parameter, "observed", *band_labels(self.quantiles)]
        return self._table(f"CLs ({self.method})", header, rows, self._method_notes())


@single_threaded
def hypotest(
    model: Model,
    value: float = 1.0,
    *,
    method: Method = "auto",
    statistic: Statistic = "qtilde",
    quantiles: Sequence[float] = BAND_QUANTILES,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> HypotestResult:
    """CLs for one value of the parameter of interest, against the hypothesis that it is 0."""
    if statistic == "q0":
        raise ModelError("q0 tests the background-only hypothesis; use hp.significance")
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    test, quantiles = Asymptotics(model, statistic, blind, fix, minimizer), checked_quantiles(quantiles)
    (value,) = values_within_bounds(test.fitter, test.index, [finite(value, "the tested value")]).tolist()
    used, reason = chosen(method, test, toys)
    result = replace(_asymptotic(test, value, quantiles), method=used, reason=reason, choices=test.choices())
    if used == "asymptotic":
        return replace(result, warnings=tuple(test.notices([value])))
    ensemble = Ensemble(test, settings)
    populate(test, ensemble, [value], ensemble.default_count(DEFAULT_TOYS, value))
    (cls,), *expected = cls_curves(test, ensemble, [value], quantiles)
    (distribution,) = ensemble.distributions([value], other=0.0)
    p_value, clb = np.array(distribution.tails(result.q)) * (math.nan if blind else 1.0)
    return replace(
        result,
        **ensemble.fields(),
        cls=float(cls[0]),
        cls_error=mc_error(cls),
        p_value=float(p_value[0]),
        p_value_error=mc_error(p_value),
        clb=float(clb[0]),
        clb_error=mc_error(clb),
        expected=tuple(float(band[0, 0]) for band in expected),
        expected_errors=tuple(mc_error(band[0]) for band in expected),
        distributions=histogram_of(distribution, statistic, result.q, result.q_asimov),
        warnings=(*test.notices([value]), *ensemble.notices()),
    )


@single_threaded
def cls_scan(
    model: Model,
    values: ArrayLike | None = None,
    *,
    cl: float = 0.95,
    points: int | None = None,
    method: Method = "auto",
    statistic: Statistic = "qtilde",
    quantiles: Sequence[float] = BAND_QUANTILES,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ClsScanResult:
    """CLs at `values`, or at `points` values (41, or 13 with toys) from 0 to past the limits at `cl`."""
    check_choice("statistic for limits", statistic, ["qtilde", "q"])
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    test, cl = Asymptotics(model, statistic, blind, fix, minimizer), probability(cl, "cl")
    quantiles, (used, reason) = checked_quantiles(quantiles), chosen(method, test, toys)
    if values is None:
        band = (test.expected_limit(cl, quantile) for quantile in sorted({0.5, *quantiles}, reverse=True))
        highest = max(next(filter(math.isfinite, band)), 0.0 if blind else test.observed_limit(cl))
        count = whole_number((13 if used == "toys" else 41) if points is None else points, "points", least=2)
        values = np.linspace(0, 1.15 * highest, count)
    grid = values_within_bounds(test.fitter, test.index, values).tolist()
    fields: dict[str, Any] = {"warnings": ()}
    if used == "asymptotic":
        results = [_asymptotic(test, value, quantiles) for value in track(grid, "testing", len(grid))]
        table = np.array([[result.cls, *result.expected] for result in results]).T
    else:
        ensemble = Ensemble(test, settings)
        populate(test, ensemble, grid, ensemble.default_count(DEFAULT_TOYS, max(grid)))
        curves = cls_curves(test, ensemble, grid, quantiles)
        table, errors = curves[:, :, 0], tuple(map(mc_error, curves[0]))
        fields = {**ensemble.fields(), "observed_errors": errors, "warnings": ensemble.notices()}
    fields["warnings"] = (*test.notices(grid), *fields["warnings"])
    return ClsScanResult(
        parameter=test.parameter,
        cl=cl,
        method=used,
        reason=reason,
        choices=test.choices(),
        values=np.array(grid),
        observed=table[0],
        expected=table[1:],
        quantiles=quantiles,
        **fields,
    )


def _asymptotic(test: Asymptotics, value: float, quantiles: tuple[float, ...]) -> HypotestResult:
    asimov = test.background.twice_delta(value)[0]
    observed = math.nan if test.blind else test.observed(value)[0]
    tails = log_tails(test.statistic, observed, asimov)
    return HypotestResult(
        parameter=test.parameter,
        value=value,
        statistic=test.statistic,
        method="asymptotic",
        cls=math.exp(tails.log_cls),
        p_value=math.exp(tails.tested),
        clb=math.exp(tails.other),
        q=observed,
        q_asimov=asimov,
        expected=tuple(math.exp(expected_log_tails(test.statistic, asimov, p).log_cls) for p in quantiles),
        quantiles=quantiles,
    )
