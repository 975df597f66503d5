"""The ends of one quantity's interval, with and without the systematics."""

import math
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import freed, two_sided_level
from hepprof.inference.derived import Quantity, tied
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.limits.interval import interval
from hepprof.inference.limits.method import for_interval
from hepprof.inference.measurement.result import Pair, piece_around
from hepprof.inference.systematics.breakdown import frozen_profile
from hepprof.minimize.covariance import Uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.points import NOISE
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter


class Study(NamedTuple):
    """What the intervals of all quantities share. `frozen` are the systematics."""

    model: Model
    fitter: Fitter
    best: Minimum
    spread: Uncertainty
    frozen: list[str]
    options: dict[str, Any]


class Ends(NamedTuple):
    """`lower` is the place of a fit that ended below the global one, if one did."""

    method: str
    pieces: tuple[Pair, ...]
    profile: Pair
    statistical: Pair
    lower: Floats | None = None


class _StraightProfile(Profile):
    """That of a tied parameter. Far starts crawl along the tie, so other minima are first looked for without it."""

    def __init__(self, fitter: Fitter, index: int, best: Minimum, untied: Study) -> None:
        super().__init__(fitter, index, best)
        self._untied = untied

    def other_minima(self, level: float, thorough: bool = True) -> list[Minimum]:
        known = self._untied.fitter.other_minima(self._untied.best, level**2 / (2 * self.calibration), thorough)
        return super().other_minima(level, thorough) if known else []


def ends_of(study: Study, task: tuple[str, Formula]) -> Ends:
    (model, fitter, best, spread, frozen, options), (name, formula) = study, task
    fix, level = options["fix"], two_sided_level(options["cl"])
    if isinstance(formula, Parameter):
        quantity, own, start = Quantity(model, formula.name), fitter, best
    else:
        quantity = tied(model, formula, f"({name})" if name in model.parameters else name, fix, fitter, best, spread)
        own = freed(quantity.model, [quantity.target], fix, fitter.minimizer)[0]
        start = own.minimize()
    index = own.likelihood.index(str(quantity.target))
    test = Hypotheses(own, index)
    test.data = _StraightProfile(own, index, start, study) if quantity.is_straight else Profile(own, index, start)
    profile = test.profile_set(level)
    if test.data.best.nll < best.nll - NOISE:
        lower = own.named(test.data.best.x)
        return Ends("", (), (0.0, 0.0), (0.0, 0.0), np.array([lower[key] for key in fitter.likelihood.names]))
    method = options["method"]
    if method == "auto":
        needs_toys = options["toys"] or for_interval(quantity.model, test, level, fix).needs_toys
        method = "feldman-cousins" if needs_toys else "profile"
    pieces = profile = tuple((_exact(quantity, test.data, a), _exact(quantity, test.data, b)) for a, b in profile)
    if method != "profile":
        pieces = interval(quantity.model, quantity.target, **options | {"method": method}).intervals
    statistical = nearest = piece_around(profile, test.data.estimate)
    if frozen:
        alone = frozen_profile(own, index, test.data.best, [own.likelihood.position[key] for key in frozen])
        low, high = (_exact(quantity, alone, end) for end in alone.interval(level))
        statistical = low, high
    return Ends(method, pieces, nearest, statistical)


def _exact(quantity: Quantity, profile: Profile, end: float) -> float:
    """The end of an interval without the tie's slack, which matters where systematics make most of the error."""
    if quantity.formula is None or math.isinf(end):
        return end
    centre, reached = profile.estimate, quantity.exact(profile.fitter.named(profile.at(end).x))
    # The parameter overshoots by the factor by which the formula falls short, unless a bound has stopped that.
    is_stopped = abs(end - reached) * abs(end - centre) > 1.5 * quantity.slack**2 * profile.twice_delta(end)[0]
    return (
        reached if is_stopped else centre + math.copysign(abs((end - centre) * (reached - centre)) ** 0.5, end - centre)
    )
