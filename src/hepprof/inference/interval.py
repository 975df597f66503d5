"""Confidence intervals from the profile likelihood."""

from dataclasses import dataclass

from hepprof.errors import check_choice
from hepprof.inference.arguments import ONE_SIGMA, Target, freed, two_sided_level
from hepprof.inference.diagnostics import review
from hepprof.inference.result import Notice, Result
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile import Profile
from hepprof.minimize.threads import single_threaded
from hepprof.model.model import Model
from hepprof.tables import Table, percent, rounded_like


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntervalResult(Result):
    """An end that the likelihood does not close is the parameter's bound, or infinite, with a warning."""

    parameter: str
    cl: float
    method: str
    best_fit: float
    lower: float
    upper: float

    def table(self) -> Table:
        half = (self.upper - self.lower) / 2
        best, lower, upper, up, down = (
            rounded_like(value, half)
            for value in (self.best_fit, self.lower, self.upper, self.upper - self.best_fit, self.best_fit - self.lower)
        )
        row = [self.parameter, f"{best} +{up} -{down}", lower, upper]
        title = f"{percent(self.cl)} confidence interval ({self.method})"
        return self._table(title, ["parameter", "best fit", "lower", "upper"], [row])


@single_threaded
def interval(
    model: Model,
    parameter: Target = None,
    *,
    cl: float = ONE_SIGMA,
    method: str = "profile",
    fix: Fix | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> IntervalResult:
    """Where the profile likelihood of a parameter (by default that of interest) stays within the level of `cl`."""
    check_choice("method", method, ["profile"])
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    name, level = fitter.likelihood.names[index], two_sided_level(cl)
    profile = Profile(fitter, index)
    lower, upper = profile.interval(level)
    open_ends = [
        Notice("open_interval", f"the {side} end is the edge of the range of {name!r}, not a crossing")
        for side, end, edge in (("lower", lower, fitter.lower[index]), ("upper", upper, fitter.upper[index]))
        if end == edge
    ]
    return IntervalResult(
        parameter=name,
        cl=cl,
        method=method,
        best_fit=profile.estimate,
        lower=lower,
        upper=upper,
        warnings=(*review(fitter, profile.best), *open_ends),
    )
