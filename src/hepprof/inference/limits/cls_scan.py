"""CLs against the parameter of interest."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import starmap, zip_longest

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import band_labels, checked_quantiles, fitting
from hepprof.inference.limits.allowed import Allowed
from hepprof.inference.limits.asymptotics import BAND_QUANTILES, Statistic
from hepprof.inference.limits.hypotest import asymptotic_test, on_its_side
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.limit import check_sensitivity
from hepprof.inference.limits.method import Method, MethodResult, for_limits, stated
from hepprof.inference.limits.poi.interest import Alternative, Interest
from hepprof.inference.limits.toys.cls import DEFAULT_TOYS, cls_curves, populate
from hepprof.inference.limits.toys.pool import ToyPool, mc_error, toy_fields
from hepprof.inference.result import distinct
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import probability, whole_number
from hepprof.model.histograms import float_array
from hepprof.model.model import Model
from hepprof.progress import track
from hepprof.tables import Table, number, with_error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClsScanResult(MethodResult):
    """CLs as a function of the parameter of interest.

    Attributes:
        parameter: Its name.
        cl: The confidence level that the plot marks.
        values: Its tested values.
        observed: CLs of the data at each value; NaN when blind.
        expected: CLs for the outcomes of the null, with a row for each of `quantiles`.
        quantiles: The quantiles of `expected`.
        observed_errors: The MC errors of `observed`, if toys were used.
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


@fitting
def cls_scan(
    model: Model,
    values: ArrayLike | None = None,
    *,
    cl: float = 0.95,
    points: int | None = None,
    method: Method = "auto",
    statistic: Statistic = "qtilde",
    quantiles: Sequence[float] = BAND_QUANTILES,
    null: float | None = None,
    alternative: Alternative = "auto",
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ClsScanResult:
    """Compute CLs for a series of values of the parameter of interest.

    Args:
        model: The model with its data.
        values: The values to test. By default they go from the null to past the limits.
        cl: The confidence level of those limits.
        points: The number of default values on each side of the null: 41, or 13 with toys.
        method: "asymptotic" uses the large-sample formulae, and "toys" pseudo-experiments. "auto" takes the formulae
            where they hold, and else toys.
        statistic: "qtilde" keeps the best fit on the signal's side of the null, and "q" does not.
        quantiles: The quantiles of the expected CLs. By default those from -2 to +2 standard deviations.
        null: The value at which there is no signal. By default it follows from the model, and is 0 for a strength.
        alternative: The values that count as a signal: "greater" or "less" than the null, or "two-sided". "auto"
            takes one side for a signal strength, and both for a coupling.
        blind: Never look at the data. Expected results then rest on the start values, and not on a fit.
        fix: Parameters to hold, with their values.
        toys: The number of toys for the null, and again for the signal. With method "auto", giving it chooses toys.
        seed: The seed of the toys.
        nuisances: "fitted" draws toys at the fit to the data, with new auxiliary measurements. "prior" draws the
            constrained parameters from their constraints.
        workers: The number of processes for toys. By default all cores, if the job is long.
        executor: An executor for the toys, such as a cluster's, in place of `workers`.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        The observed and expected CLs at each value, and the method used and why.
    """
    check_choice("statistic for limits", statistic, ["qtilde", "q"])
    cl, quantiles, verdict = probability(cl, "cl"), checked_quantiles(quantiles), stated(method, toys)
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    interest = Interest.of(model, null, alternative, fix, minimizer, blind)
    tests = [SignalTest(interest, side, statistic, blind) for side in interest.sides]
    sides = [Allowed(test) for test in tests]
    verdict = verdict or for_limits(sides)
    if values is None:
        count = whole_number((13 if verdict.needs_toys else 41) if points is None else points, "points", least=2)
        values = _past_the_limits(sides, cl, quantiles, count)
    if (grid := float_array(values, f"the list of values of {interest.name!r}")).ndim != 1 or not len(grid):
        raise ModelError(f"the values of {interest.name!r} must be a flat list")
    located = [on_its_side(tests, value) for value in grid.tolist()]
    table, errors, pools = np.empty((1 + len(quantiles), len(grid))), np.zeros(len(grid)), []
    for test in tests:
        if not (own := {column: distance for column, (side, distance) in enumerate(located) if side is test}):
            continue
        distances = list(own.values())
        if verdict.needs_toys:
            pools.append(pool := ToyPool(test, settings))
            populate(test, pool, distances, pool.default_count(DEFAULT_TOYS, max(distances)))
            curves = cls_curves(pool, distances, quantiles)
            table[:, list(own)], errors[list(own)] = curves[:, :, 0], list(map(mc_error, curves[0]))
        else:
            results = [asymptotic_test(test, distance, quantiles) for distance in track(distances, "testing", len(own))]
            table[:, list(own)] = np.transpose([[result.cls, *result.expected] for result in results])
    notices = [*(n for test in tests for n in test.notices()), *(n for pool in pools for n in pool.notices())]
    return ClsScanResult(
        parameter=interest.name,
        cl=cl,
        choices=tests[-1].choices(),
        values=np.array(grid),
        observed=table[0],
        expected=table[1:],
        quantiles=quantiles,
        observed_errors=tuple(errors.tolist()) if pools else (),
        warnings=distinct([*notices, *interest.bound_notices(grid.tolist())]),
        **verdict.fields(),
        **toy_fields(pools),
    )


def _past_the_limits(sides: Sequence[Allowed], cl: float, quantiles: tuple[float, ...], count: int) -> Floats:
    check_sensitivity(sides, cl)
    values: list[float] = []
    for side in sides:
        sets = side.band(cl, (0.5, *quantiles))
        roots = [
            root for pieces in (*sets, () if side.test.blind else side.observed(cl)) for root in side.roots(pieces)
        ]
        furthest = min(1.15 * max(roots, default=10 * side.faintest), side.test.reach)
        values += map(side.test.shown, np.linspace(0, furthest, count).tolist())
    return np.unique([value for value in values if math.isfinite(value)])
