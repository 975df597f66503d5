"""Confidence intervals, from the profile likelihood or by the construction of Feldman and Cousins."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast, get_args

from hepprof.batch.tasks import Workers
from hepprof.blas import single_threaded
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import ONE_SIGMA, Target, freed, two_sided_level
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.derived import derived, formula_of
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.limits.method import MethodResult, for_interval, stated
from hepprof.inference.limits.toys.feldman_cousins import feldman_cousins
from hepprof.inference.limits.toys.pool import ToyPool, toy_fields
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.model import Model, checked_model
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


@single_threaded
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
        minimizer: "migrad" gives Minuit every local fit, without Newton steps before it.

    Returns:
        The interval, with the method used and why. Its set has several pieces if the likelihood has several minima.

    Example:
        >>> signal = hp.Sample("signal", [1], scale=hp.Parameter("s", 1, bounds=(0, None)))
        >>> found = hp.interval(hp.Model([hp.TemplateChannel("sr", [400], [signal])], poi="s"))
        >>> found.method, round(found.lower), round(found.upper)
        ('profile', 380, 420)
    """
    verdict = stated(method, toys, METHODS)
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    quantity = None
    if (formula := formula_of(checked_model(model), parameter)) is not None:
        quantity = derived(model, formula, parameter if isinstance(parameter, str) else None, fix, minimizer)
        model, test = quantity.model, quantity.test
    else:
        fitter, (index,) = freed(model, [cast(Target, parameter)], fix, minimizer)
        test = Hypotheses(fitter, index)
    name = test.fitter.likelihood.names[test.index]
    pieces = profile = test.profile_set(level := two_sided_level(cl))
    verdict = verdict or for_interval(model, test, level, fix)
    notices: list[Notice] = []
    fields: dict[str, Any] = verdict.fields(METHODS[1:])
    if verdict.needs_toys:
        pool = ToyPool(test, settings)
        pieces, errors = feldman_cousins(pool, cl)
        fields |= {**toy_fields([pool]), "lower_error": errors[0], "upper_error": errors[1]}
        notices += pool.notices()
    for side, end in (("lower", pieces[0][0]), ("upper", pieces[-1][1])):
        if cut := _cut(test, end) or "bound" * bool(quantity and quantity.is_out_of_reach(end)):
            fields[f"{side}_cut"] = cut
            notices.append(Notice("open_interval", f"the {side} end {_CUTS[cut].format(name=name)}"))
    if len(pieces) > 1:
        notices.append(Notice("disjoint", f"the confidence set is {len(pieces)} separate intervals"))
    if quantity:
        pieces, profile = (tuple((quantity.exact(a), quantity.exact(b)) for a, b in own) for own in (pieces, profile))
    return IntervalResult(
        parameter=name,
        cl=cl,
        best_fit=test.data.estimate,
        lower=pieces[0][0],
        upper=pieces[-1][1],
        intervals=pieces,
        profile=profile,
        choices=test.choices(),
        warnings=(*review(test.fitter, test.data.best), *notices),
        **fields,
    )


def _cut(test: Hypotheses, end: float) -> str:
    """What ends an interval there, if the data do not."""
    if math.isinf(end):
        return "open"
    if end in (test.fitter.lower[test.index], test.fitter.upper[test.index]):
        return "bound"
    codes = {code for code, _ in test.fitter.likelihood.remarks(test.generator(end))}
    return "zero expectation" if codes & {"zero_expectation", "zero_density"} else ""
