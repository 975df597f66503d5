"""Confidence intervals, from the profile likelihood or by the construction of Feldman and Cousins."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

from hepprof.batch.tasks import Workers
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import ONE_SIGMA, Target, fitting, freed, two_sided_level
from hepprof.inference.derived import Quantity, formula_of, is_derived, name_of, quantity_of
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.limits.method import MethodResult, Verdict, for_interval, stated
from hepprof.inference.limits.poi.scales import Scales
from hepprof.inference.limits.poi.strength import strength_with_null_at_infinity
from hepprof.inference.limits.stretches import image
from hepprof.inference.limits.toys.feldman_cousins import feldman_cousins
from hepprof.inference.limits.toys.pool import ToyPool, toy_fields
from hepprof.inference.monotonic import Monotonic, peeled
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent, rounded_like

IntervalMethod = Literal["auto", "profile", "feldman-cousins"]
METHODS = get_args(IntervalMethod)
_CUTS = {
    "bound": "is a bound of {name!r}",
    "zero expectation": "is where an expected count reaches zero",
    "open": "does not exist: the data allow any such {name!r}",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntervalResult(MethodResult):
    """A confidence interval of one parameter.

    Attributes:
        parameter: Its name.
        cl: The confidence level.
        best_fit: Its value at the minimum.
        lower: The lower end, which encloses all `intervals`.
        upper: The upper end, likewise.
        intervals: The pieces of the confidence set; usually one.
        profile: The pieces by the profile likelihood, to compare with; `intervals` too if that was the method.
        lower_error: The MC error of `lower`, if toys were used.
        upper_error: The same for `upper`.
        lower_cut: What ends the interval at `lower` if the data do not: "bound", "zero expectation", or "open"
            for an infinite end. Otherwise empty.
        upper_cut: The same for `upper`.
    """

    parameter: str
    cl: float
    best_fit: float
    lower: float
    upper: float
    intervals: tuple[tuple[float, float], ...] = ()
    profile: tuple[tuple[float, float], ...] = ()
    lower_error: float = 0.0
    upper_error: float = 0.0
    lower_cut: str = ""
    upper_cut: str = ""

    def table(self) -> Table:
        marks = {self.lower: self.lower_cut, self.upper: self.upper_cut}
        rows = [self._row(self.parameter, piece, marks) for piece in self.intervals or [(self.lower, self.upper)]]
        if self.toys:
            rows.append(["MC error", "", number(self.lower_error, 2), number(self.upper_error, 2)])
            rows += [self._row("by profile", piece, {}) for piece in self.profile]
        title = f"{percent(self.cl)} confidence interval ({self.method})"
        return self._table(title, ["parameter", "best fit", "lower", "upper"], rows, self._method_notes())

    def _row(self, label: str, piece: tuple[float, float], marks: dict[float, str]) -> list[str]:
        (lower, upper), shown = piece, partial(rounded_like, error=(piece[1] - piece[0]) / 2)
        best = f"{shown(self.best_fit)} +{shown(upper - self.best_fit)} -{shown(self.best_fit - lower)}"
        ends = [f"{shown(end)} ({marks[end]})" if marks.get(end) else shown(end) for end in piece]
        return [label, best if lower <= self.best_fit <= upper else "", *ends]


@fitting
def interval(
    model: Model,
    parameter: Target | Formula = None,
    *,
    cl: float = ONE_SIGMA,
    method: IntervalMethod = "auto",
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> IntervalResult:
    """Find the confidence interval of a parameter within its bounds, or of a formula of parameters.

    Args:
        model: The model with its data.
        parameter: A parameter or its name, or a formula of parameters such as "a / b". By default the parameter of
            interest.
        cl: The confidence level. By default one standard deviation, 68.27%.
        method: "profile" takes twice the log-likelihood ratio to be chi-squared, as MINOS does. "feldman-cousins" finds
            its distribution from toys. "auto" takes the first where it holds, and else the second.
        fix: Parameters to hold, with their values.
        toys: The number of toys for each end. With method "auto", giving it chooses Feldman-Cousins.
        seed: The seed of the toys.
        nuisances: "fitted" draws toys at the fit to the data, with new auxiliary measurements. "prior" draws the
            constrained parameters from their constraints.
        workers: The number of processes for toys. By default all cores, if the job is long.
        executor: An executor for the toys, such as a cluster's, in place of `workers`.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        The interval, with the method used and why. Its set has several pieces if the likelihood has several minima.

    Examples:
        >>> signal = hp.Sample("signal", [1], scale=hp.Parameter("s", 1, bounds=(0, None)))
        >>> found = hp.interval(hp.Model([hp.TemplateChannel("sr", [400], [signal])], poi="s"))
        >>> found.method, round(found.lower), round(found.upper)
        ('profile', 380, 420)
    """
    verdict = stated(method, toys, METHODS)
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    inner, outer = peeled(formula_of(model, parameter)) if is_derived(model, parameter) else (None, Monotonic())
    quantity = quantity_of(model, inner if outer.steps else parameter, fix, minimizer)
    fitter, (index,) = freed(quantity.model, [quantity.target], fix, minimizer)
    test, name = Hypotheses(fitter, index), fitter.likelihood.names[index]
    if outer.steps:
        outer.check(test.data.estimate, name := name_of(parameter))
    if strength := strength_with_null_at_infinity(quantity.model, Scales(quantity.model, fitter, index)):
        rewritten = strength.model.with_parameter(str(strength.model.poi), bounds=strength.bounds)
        fix = {key: value for key, value in (fix or {}).items() if key in rewritten.parameters}
        own, (place,) = freed(rewritten, [None], fix, minimizer)
        found = _interval(Hypotheses(own, place), Quantity(rewritten, None), cl, verdict, settings, fix)
        notices = [notice for notice in found.warnings if repr(found.parameter) not in notice.message]
        found = _mapped(replace(found, warnings=tuple(notices)), name, strength.original)
        found = found if math.isfinite(found.best_fit) else replace(found, best_fit=test.data.estimate)
    else:
        found = _interval(test, quantity, cl, verdict, settings, fix)
    found = _mapped(found, name, outer) if outer.steps else found
    cuts = {"lower": found.lower_cut, "upper": found.upper_cut}
    notices = [
        Notice("open_interval", f"the {end} end {_CUTS[cut].format(name=name)}") for end, cut in cuts.items() if cut
    ]
    if len(found.intervals) > 1:
        notices.append(Notice("disjoint", f"the confidence set is {len(found.intervals)} separate intervals"))
    return replace(found, warnings=(*found.warnings, *notices))


def _interval(
    test: Hypotheses, quantity: Quantity, cl: float, verdict: Verdict | None, settings: ToySettings, fix: Fix | None
) -> IntervalResult:
    pieces = profile = test.profile_set(level := two_sided_level(cl))
    verdict = verdict or for_interval(quantity.model, test, level, fix)
    pools, errors = [ToyPool(test, settings)] if verdict.needs_toys else [], (0.0, 0.0)
    if pools:
        pieces, errors = feldman_cousins(pools[0], cl)
    exact = partial(_exact, test, quantity)
    return IntervalResult(
        parameter=test.fitter.likelihood.names[test.index],
        cl=cl,
        best_fit=test.data.estimate,
        lower=exact(pieces[0][0]),
        upper=exact(pieces[-1][1]),
        intervals=tuple((exact(low), exact(high)) for low, high in pieces),
        profile=tuple((exact(low), exact(high)) for low, high in profile),
        lower_error=errors[0],
        upper_error=errors[1],
        lower_cut=_cut(test, quantity, pieces[0][0]),
        upper_cut=_cut(test, quantity, pieces[-1][1]),
        choices=test.choices(),
        warnings=(*review(test.fitter, test.data.best), *(notice for pool in pools for notice in pool.notices())),
        **verdict.fields(METHODS[1:]),
        **toy_fields(pools),
    )


def _mapped(found: IntervalResult, name: str, shown: Callable[[float], float]) -> IntervalResult:
    """The interval of a monotonic function of the parameter."""
    pieces, fields = image(found.intervals, shown), dict[str, Any]()
    ends = [(found.lower, found.lower_error, found.lower_cut), (found.upper, found.upper_error, found.upper_cut)]
    for side, place in (("lower", pieces[0][0]), ("upper", pieces[-1][1])):
        end, error, cut = next((own for own in ends if shown(own[0]) == place), (math.nan, 0.0, ""))
        is_level = cut == "open" or shown(end) == shown(end + 1e-3 * (found.best_fit - end))
        fields[side], fields[f"{side}_cut"] = place, "open" if math.isinf(place) else "bound" if is_level else cut
        fields[f"{side}_error"] = abs(shown(end + error) - place) if error and math.isfinite(place) else 0.0
    profile = image(found.profile, shown)
    return replace(found, parameter=name, best_fit=shown(found.best_fit), intervals=pieces, profile=profile, **fields)


def _exact(test: Hypotheses, quantity: Quantity, end: float) -> float:
    """For a formula, its own value in the fit at an end."""
    if quantity.formula is None or math.isinf(end):
        return end
    return quantity.exact(test.fitter.named(test.generator(end)))


def _cut(test: Hypotheses, quantity: Quantity, end: float) -> str:
    """What ends an interval there, if the data do not."""
    if math.isinf(end):
        return "open"
    is_stretched = abs(_exact(test, quantity, end) - end) > 0.2 * quantity.slack  # by the bounds of its parameters
    if is_stretched or end in (test.fitter.lower[test.index], test.fitter.upper[test.index]):
        return "bound"
    codes = {code for code, _ in test.fitter.likelihood.remarks(test.generator(end))}
    return "zero expectation" if codes & {"zero_expectation", "zero_density"} else ""
