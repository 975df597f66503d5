"""Limits on the parameter of interest."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import starmap, zip_longest
from typing import Any

import numpy as np

from hepprof.batch.tasks import Workers
from hepprof.errors import FitError, check_choice
from hepprof.inference.arguments import band_labels, checked_quantiles, fitting
from hepprof.inference.limits.allowed import Allowed
from hepprof.inference.limits.asymptotics import BAND_QUANTILES, Statistic
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.method import Method, MethodResult, for_limits, stated
from hepprof.inference.limits.poi.interest import Alternative, Interest
from hepprof.inference.limits.stretches import Pieces, complement, united
from hepprof.inference.limits.toys.cls import toy_limits
from hepprof.inference.limits.toys.pool import ToyPool, mc_error, toy_fields
from hepprof.inference.result import Notice, distinct
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import probability
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent, with_error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitResult(MethodResult):
    """A CLs limit, with the limits that are expected if the null is true.

    Attributes:
        parameter: The name of the parameter of interest.
        cl: The confidence level.
        statistic: The test statistic.
        observed: The allowed value that is furthest from the null: the upper limit, or the lower one if `alternative`
            is "less". Infinite if there is none, and NaN when blind.
        expected: The same for the outcome of the null at each of `quantiles`.
        quantiles: The quantiles of the expected limits.
        observed_error: The MC error of `observed`, if toys were used.
        expected_errors: The MC errors of `expected`.
        null: The value at which there is no signal.
        alternative: The values that count as a signal: "greater" or "less" than the null, or "two-sided".
        allowed: The values that are not excluded, as (lower, upper) pieces in order. Empty when blind.
        excluded: The pieces that are excluded within the parameter's stated bounds. Empty when blind.
        expected_allowed: `allowed` for each of `quantiles`.
        expected_excluded: `excluded` for each of `quantiles`.
    """

    parameter: str
    cl: float
    statistic: str
    observed: float
    expected: tuple[float, ...]
    quantiles: tuple[float, ...]
    observed_error: float = 0.0
    expected_errors: tuple[float, ...] = ()
    null: float = 0.0
    alternative: str = "greater"
    allowed: tuple[tuple[float, float], ...] | None = None
    excluded: tuple[tuple[float, float], ...] | None = None
    expected_allowed: tuple[tuple[tuple[float, float], ...], ...] = ()
    expected_excluded: tuple[tuple[tuple[float, float], ...], ...] = ()

    @property
    def has_pieces(self) -> bool:
        """Whether one number for each limit leaves something out: a second side, or an excluded gap."""
        sets = (self.allowed or (), *self.expected_allowed)
        return self.alternative == "two-sided" or any(len(pieces) > 1 for pieces in sets)

    def table(self) -> Table:
        observed = "blind" if math.isnan(self.observed) else with_error(self.observed, self.observed_error)
        limits = [observed, *starmap(with_error, zip_longest(self.expected, self.expected_errors, fillvalue=0.0))]
        columns = {"": ["observed", *band_labels(self.quantiles)], self.parameter: limits}
        if self.has_pieces:
            sets = (self.allowed or (), *self.expected_allowed)
            columns["not excluded"] = [", ".join(f"{number(a)} to {number(b)}" for a, b in pieces) for pieces in sets]
        title = f"{percent(self.cl)} CLs {limit_kind(self.alternative)} limit ({self.method}, {self.statistic})"
        notes = [f"against {self.parameter} = {self.null:g}"] * (self.null != 0) + self._method_notes()
        return self._table(title, list(columns), zip(*columns.values(), strict=True), notes)


def limit_kind(alternative: str) -> str:
    return "lower" if alternative == "less" else "upper"


@fitting
def limit(
    model: Model,
    *,
    cl: float = 0.95,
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
) -> LimitResult:
    """Find the values of the parameter of interest that CLs excludes, observed and expected.

    Args:
        model: The model with its data.
        cl: The confidence level: a value is excluded if its CLs is below 1 - cl.
        method: "asymptotic" uses the large-sample formulae, and "toys" pseudo-experiments. "auto" takes the formulae
            where they hold, and else toys.
        statistic: "qtilde" keeps the best fit on the signal's side of the null, and "q" does not.
        quantiles: The quantiles of the expected limits. By default those from -2 to +2 standard deviations.
        null: The value at which there is no signal. By default it follows from the model, and is 0 for a strength.
        alternative: The values that count as a signal: "greater" or "less" than the null, or "two-sided". "auto"
            takes one side for a signal strength, and both for a coupling.
        blind: Never look at the data. Expected limits then rest on the start values, and not on the fit of the null.
        fix: Parameters to hold, with their values.
        toys: The number of toys for the null, and again for the signals. With method "auto", giving it chooses toys.
        seed: The seed of the toys.
        nuisances: "fitted" draws toys at the fit to the data, with new auxiliary measurements. "prior" draws the
            constrained parameters from their constraints.
        workers: The number of processes for toys. By default all cores, if the job is long.
        executor: An executor for the toys, such as a cluster's, in place of `workers`.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        The observed and expected limits, the excluded sets, and the method used and why.

    Examples:
        >>> samples = [hp.Sample("signal", [10], scale=hp.Parameter("mu", 1)), hp.Sample("background", [100])]
        >>> found = hp.limit(hp.Model([hp.TemplateChannel("sr", [100], samples)], poi="mu"))
        >>> found.method, round(found.observed, 2)
        ('asymptotic', 2.09)
    """
    check_choice("statistic for limits", statistic, ["qtilde", "q"])
    cl, quantiles, verdict = probability(cl, "cl"), checked_quantiles(quantiles), stated(method, toys)
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    interest = Interest.of(model, null, alternative, fix, minimizer, blind)
    sides = [Allowed(SignalTest(interest, side, statistic, blind)) for side in interest.sides]
    bands = [side.band(cl, quantiles) for side in sides]
    check_sensitivity(sides, cl)
    sets = [[() if blind else side.observed(cl), *band] for side, band in zip(sides, bands, strict=True)]
    verdict = verdict or for_limits(sides, cl)
    fields: dict[str, Any] = verdict.fields()
    pools = [ToyPool(side.test, settings) for side in sides] if verdict.needs_toys else []
    for row, pool in enumerate(pools):
        found = toy_limits(sides[row], pool, sets[row], cl, quantiles)
        sets[row] = [pieces for pieces, _ in found]
        errors = [mc_error(interest.shown(interest.origin + pool.test.sign * far)) for _, far in found]
        fields |= {**toy_fields(pools), "observed_error": errors[0], "expected_errors": tuple(errors[1:])}
    allowed = [_shown(sides, by_side) for by_side in zip(*sets, strict=True)]
    observed, *expected = limits = [_limit(sides[-1], pieces) for pieces in sets[-1]]
    notices = [notice for side in sides for notice in side.test.notices()]
    notices += [*_about_sets(interest, allowed, limits), *(notice for pool in pools for notice in pool.notices())]
    return LimitResult(
        parameter=interest.name,
        cl=cl,
        statistic=statistic,
        choices=sides[-1].test.choices(),
        observed=observed,
        expected=tuple(expected),
        quantiles=quantiles,
        null=interest.null,
        alternative=interest.alternative,
        allowed=allowed[0],
        excluded=() if blind else complement(allowed[0], *interest.tested_range),
        expected_allowed=tuple(allowed[1:]),
        expected_excluded=tuple(complement(pieces, *interest.tested_range) for pieces in allowed[1:]),
        warnings=distinct(notices),
        **fields,
    )


def check_sensitivity(sides: Sequence[Allowed], cl: float) -> None:
    """Raises `FitError` if neither the median outcome of the null nor the data exclude anything."""
    for side in sides:
        if side.roots(side.expected(cl, 0.5)) or (not side.test.blind and side.roots(side.observed(cl))):
            return
    name = sides[0].test.interest.name
    raise FitError(f"there is no expected limit and no observed one: the model can describe the data at any {name!r}")


def _limit(side: Allowed, pieces: Pieces) -> float:
    return side.test.shown(side.limit(pieces)) if pieces else math.nan


def _shown(sides: Sequence[Allowed], by_side: Sequence[Pieces]) -> Pieces:
    """Sets of distances on each side as one set of the user's parameter."""
    interest, rows = sides[0].test.interest, []
    for side, pieces in zip(sides, by_side, strict=True):
        ends = interest.shown(interest.origin + side.test.sign * np.reshape(pieces, (-1, 2)))
        rows += np.sort([*ends, *(2 * interest.null - ends if interest.is_even else ())]).reshape(-1, 2).tolist()
    return united([(low + 0.0, high + 0.0) for low, high in rows if low < high])


def _about_sets(interest: Interest, allowed: Sequence[Pieces], limits: Sequence[float]) -> Iterator[Notice]:
    if math.isinf(limits[0]):
        yield Notice("open_interval", f"the data allow signals of any size that {interest.name!r} can give")
    if any(map(math.isinf, limits[1:])):
        yield Notice("open_interval", "some outcomes of the null allow a signal of any size, so the band is open")
    if len(allowed[0]) > 1:
        yield Notice("disjoint", f"the allowed values are {len(allowed[0])} separate intervals")
    ends = [end for pieces in allowed for piece in pieces for end in piece]
    yield from interest.bound_notices(limits if interest.is_even else ends)
