"""The ends of each quantity's interval, with and without the systematics."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import freed, two_sided_level
from hepprof.inference.derived import Quantity, tied
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.shifts import interval_ends
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.limits.interval import interval
from hepprof.inference.limits.method import for_interval
from hepprof.inference.limits.stretches import image
from hepprof.inference.measurement.result import Pair, piece_around
from hepprof.inference.monotonic import peeled
from hepprof.inference.result import Notice
from hepprof.inference.systematics.breakdown import frozen_profile
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.points import NOISE
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.parts import Penalty
from hepprof.tables import listing


class Study(NamedTuple):
    """What the intervals of all quantities share. `frozen` are the systematics.

    `ends` has, by position, conditional minima at the ends of the parameters' intervals.
    """

    model: Model
    fitter: Fitter
    best: Minimum
    spread: Uncertainty
    frozen: list[str]
    options: dict[str, Any]
    ends: dict[int, list[Minimum]]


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


def all_ends(
    model: Model,
    fitter: Fitter,
    best: Minimum,
    formulas: Mapping[str, Formula],
    frozen: list[str],
    options: dict[str, Any],
    workers: Workers,
) -> tuple[Minimum, Uncertainty, list[Ends]]:
    """The ends of each formula's interval, after the global minimum and its errors: a profile may lead below `best`."""
    indices = sorted({fitter.likelihood.index(one.name) for one in formulas.values() if isinstance(one, Parameter)})
    while True:
        spread = uncertainty(best)
        known = interval_ends(fitter, best, spread.covariance, indices, two_sided_level(options["cl"]))
        study = Study(model, fitter, best, spread, frozen, options, known)
        ends = run_tasks(_ends_of, study, list(formulas.items()), workers, "measuring")
        lower = [one.lower for one in ends if one.lower is not None]
        if not lower or (best := fitter.minimize(near=lower[:1])).nll > study.best.nll - NOISE:
            return study.best, spread, ends


def notices_of(model: Model, fitter: Fitter, best: Minimum, spread: Uncertainty) -> list[Notice]:
    """What a reader of intervals around this minimum must know."""
    notices = [*review(fitter, best, spread)]
    if penalties := [part.name for part in model.parts if type(part) is Penalty]:
        message = f"the intervals and the p-value take {listing(penalties)} for data; hp.unfold shows the bias"
        notices.append(Notice("penalised", message))
    return notices


def _ends_of(study: Study, task: tuple[str, Formula]) -> Ends:
    (model, fitter, best, spread, frozen, options, known), (name, formula) = study, task
    fix, level = options["fix"], two_sided_level(options["cl"])
    formula, outer = peeled(formula)
    if isinstance(formula, Parameter):
        quantity, own, start = Quantity(model, formula.name), fitter, best
    else:
        quantity = tied(model, formula, f"({name})" if name in model.parameters else name, fix, fitter, best, spread)
        own = freed(quantity.model, [quantity.target], fix, fitter.minimizer)[0]
        start = own.minimize()
    index = own.likelihood.index(str(quantity.target))
    test = Hypotheses(own, index)
    test.data = _StraightProfile(own, index, start, study) if quantity.is_straight else Profile(own, index, start)
    for end in known.get(index, ()) if own is fitter else ():
        test.data.include(test.data.point_of(end))
    outer.check(test.data.estimate, name)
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
    return Ends(method, image(pieces, outer), image((nearest,), outer)[0], image((statistical,), outer)[0])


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
