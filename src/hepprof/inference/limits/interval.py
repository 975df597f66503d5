"""Confidence intervals, from the profile likelihood or by the construction of Feldman and Cousins."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

from hepprof.batch.tasks import Workers
from hepprof.blas import single_threaded
from hepprof.errors import check_choice
from hepprof.inference.arguments import ONE_SIGMA, Target, freed, two_sided_level
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.limits.method import MethodResult
from hepprof.inference.limits.toys.cls import mc_error
from hepprof.inference.limits.toys.ensemble import ToySettings
from hepprof.inference.limits.toys.feldman_cousins import feldman_cousins
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import Nuisances
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile.regions import confidence_set
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent, rounded_like

IntervalMethod = Literal["profile", "feldman-cousins"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntervalResult(MethodResult):
    """The confidence set is the union of `intervals`, usually one; `lower` and `upper` enclose them all.

    An end that the likelihood does not close is the parameter's bound, or infinite, with a warning. The
    errors are those of the toys.
    """

    parameter: str
    cl: float
    best_fit: float
    lower: float
    upper: float
    intervals: tuple[tuple[float, float], ...] = ()
    lower_error: float = 0.0
    upper_error: float = 0.0

    def table(self) -> Table:
        rows = []
        for lower, upper in self.intervals or [(self.lower, self.upper)]:
            shown = partial(rounded_like, error=(upper - lower) / 2)
            best = f"{shown(self.best_fit)} +{shown(upper - self.best_fit)} -{shown(self.best_fit - lower)}"
            rows.append([self.parameter, best if lower <= self.best_fit <= upper else "", shown(lower), shown(upper)])
        if self.toys:
            rows.append(["MC error", "", number(self.lower_error, 2), number(self.upper_error, 2)])
        title = f"{percent(self.cl)} confidence interval ({self.method})"
        return self._table(title, ["parameter", "best fit", "lower", "upper"], rows, self._method_notes())


@single_threaded
def interval(
    model: Model,
    parameter: Target = None,
    *,
    cl: float = ONE_SIGMA,
    method: IntervalMethod = "profile",
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> IntervalResult:
    """The values of a parameter (by default that of interest) whose profile likelihood ratio is acceptable.

    `"profile"` takes the ratio's distribution to be chi-squared. `"feldman-cousins"` finds it from toys.
    """
    check_choice("method", method, get_args(IntervalMethod))
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    test = Hypotheses(fitter, index, one_sided=False)
    pieces = confidence_set(test.data, two_sided_level(cl))
    notices: list[Notice] = []
    fields: dict[str, Any] = {}
    if method == "feldman-cousins":
        (lower, upper), ensemble = feldman_cousins(test, settings, cl, (pieces[0][0], pieces[-1][1]))
        pieces = [(float(lower[0]), float(upper[0]))]
        fields = {**ensemble.fields(), "lower_error": mc_error(lower), "upper_error": mc_error(upper)}
        notices += ensemble.notices()
    for side, end, edges in (("lower", pieces[0][0], fitter.lower), ("upper", pieces[-1][1], fitter.upper)):
        if end == edges[index]:
            notices.append(Notice("open_interval", f"the {side} end is the edge of the range of {test.parameter!r}"))
    if len(pieces) > 1:
        notices.append(Notice("disjoint", f"the confidence set is {len(pieces)} separate intervals"))
    return IntervalResult(
        parameter=test.parameter,
        cl=cl,
        method=method,
        best_fit=test.data.estimate,
        lower=pieces[0][0],
        upper=pieces[-1][1],
        intervals=tuple(pieces),
        choices=test.choices(),
        warnings=(*review(fitter, test.data.best), *notices),
        **fields,
    )
