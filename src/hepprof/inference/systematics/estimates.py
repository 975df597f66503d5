"""The fit that impacts and breakdowns start from."""

from typing import NamedTuple

from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.profile_errors import LowerMinimum, fit_errors
from hepprof.inference.result import Notice
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum


class Estimate(NamedTuple):
    """A global minimum, with the error of one parameter as `hp.fit` gives it for the parameter of interest."""

    best: Minimum
    spread: Uncertainty
    error: float
    warnings: tuple[Notice, ...]


def estimate(fitter: Fitter, best: Minimum, target: int) -> Estimate:
    """The estimate at this minimum, or at a lower one if the target's profile turns one up."""
    spread = uncertainty(best)
    warnings = tuple(review(fitter, best, spread))
    try:
        found = fit_errors(fitter, best, spread, target, set(fitter.likelihood.names), {w.code for w in warnings})
    except LowerMinimum as lower:
        return estimate(fitter, lower.minimum, target)
    return Estimate(best, spread, float(found.errors[target]), warnings)
