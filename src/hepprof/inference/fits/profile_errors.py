"""Errors for the minima at which the curvature does not give them: at a bound, a kink or zero, or under an envelope."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.inference.edges import kinks_among_events
from hepprof.inference.fits.refits import with_functions_of
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile

Interval = tuple[float, float]
_AT_ZERO = frozenset({"zero_expectation", "zero_density"})
_MOST_PROFILED = 5  # parameters, the one of interest first; each costs about six fits
_LARGE = 100  # parameters; at a kink or zero, a larger model has only the first one profiled


class LowerMinimum(Exception):
    """A profile turned up a lower minimum than the one being described."""

    def __init__(self, minimum: Minimum) -> None:
        self.minimum = minimum


class Errors(NamedTuple):
    """Each parameter's error, and by position the 68% intervals that replace the curvature.

    `pieces` is the confidence set of the parameter of interest under an envelope.
    """

    errors: Floats
    at_bound: dict[int, Interval]
    intervals: dict[int, Interval]
    pieces: list[Interval]


def errors_of(spread: Uncertainty) -> Floats:
    """Each parameter's error from the curvature: NaN at a bound, and infinite along a flat direction."""
    errors: Floats = np.sqrt(np.maximum(spread.covariance.variances(), 0.0))
    errors[spread.at_bound] = math.nan
    for group in spread.flat:
        errors[group] = math.inf
    return errors


def fit_errors(
    fitter: Fitter,
    minimum: Minimum,
    spread: Uncertainty,
    poi: int | None,
    constrained: Collection[str],
    codes: set[str],
) -> Errors:
    """The errors that a fit reports. `codes` are those of its warnings. Raises `LowerMinimum`."""
    errors, names = errors_of(spread), fitter.likelihood.names
    kinked = [index for index in kinks_among_events(fitter.likelihood, minimum.x) if errors[index] > 0]
    is_irregular = bool(kinked) or not codes.isdisjoint({"kink", *_AT_ZERO})
    if not (is_irregular or minimum.alternatives or np.count_nonzero(spread.at_bound)):
        return Errors(errors, {}, {}, [])

    def leading(mask: np.ndarray) -> list[int]:
        free = (index for index in np.flatnonzero(mask).tolist() if index == poi or names[index] not in constrained)
        return sorted(free, key=lambda index: index != poi)[:_MOST_PROFILED]

    def profiled(index: int) -> list[Interval]:
        profile, pieces = Profile(fitter, index, minimum), []
        with suppress(FitError):  # the fit itself stands; hp.interval would tell what is wrong
            pieces = profile.intervals(1.0) if minimum.alternatives else [profile.interval(1.0)]
        if profile.best is not minimum:
            raise LowerMinimum(profile.best)
        return pieces

    shared = np.ones(len(errors), dtype=bool)
    if (envelopes := fitter.likelihood.envelopes) is not None and minimum.alternatives:
        shared = ~envelopes.optional
    measured = (errors > 0) & (errors < math.inf) & shared
    intervals = _over_functions(fitter, minimum, errors, measured) if minimum.alternatives else {}
    bounded = leading(spread.at_bound & shared)
    irregular = list(dict.fromkeys([*leading(measured), *kinked])) if is_irregular else []
    if fitter.likelihood.outer > _LARGE:
        irregular = irregular[:1]
    enveloped = [poi] if poi is not None and minimum.alternatives and errors[poi] != 0 else []
    sets = {index: pieces for index in dict.fromkeys([*bounded, *irregular, *enveloped]) if (pieces := profiled(index))}
    spans = {index: (pieces[0][0], pieces[-1][1]) for index, pieces in sets.items()}
    intervals |= {index: span for index, span in spans.items() if index in irregular or index in intervals}
    for index, (low, high) in intervals.items():
        sides = minimum.x[index] - low, high - minimum.x[index]
        # A side that a bound or an expectation of zero cuts short says nothing of the precision.
        if low <= fitter.lower[index] or high >= fitter.upper[index]:
            errors[index] = max(*sides, errors[index])
        else:
            errors[index] = max(sides) if codes & _AT_ZERO else sum(sides) / 2
    return Errors(
        errors,
        {index: spans[index] for index in bounded if index in spans},
        intervals,
        sets.get(enveloped[0], []) if enveloped else [],
    )


def _over_functions(fitter: Fitter, minimum: Minimum, errors: Floats, measured: np.ndarray) -> dict[int, Interval]:
    """The intervals that other functions of the envelopes widen: the union of each function's parabola."""
    choices, x = fitter.likelihood.choices, minimum.x
    low, high, own = x - errors, x + errors, choices(minimum.x)
    for alternative in minimum.alternatives:
        if alternative.nll < minimum.nll + 0.55 and choices(alternative.x) != own:
            with suppress(FitError):
                rival = with_functions_of(fitter, alternative.x).minimize(near=[alternative.x])
                if (room := 1 - 2 * (rival.nll - minimum.nll)) > 0:
                    reach = np.nan_to_num(errors_of(uncertainty(rival)), posinf=0.0) * math.sqrt(room)
                    low, high = np.minimum(low, rival.x - reach), np.maximum(high, rival.x + reach)
    with np.errstate(invalid="ignore"):
        widened = np.flatnonzero(measured & (high - low > 2.002 * errors)).tolist()
    low, high = np.maximum(low, fitter.lower), np.minimum(high, fitter.upper)
    return {index: (float(low[index]), float(high[index])) for index in widened}
