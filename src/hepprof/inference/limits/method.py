"""Choosing between the asymptotic formulae and toys, and saying which was used."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from hepprof.arrays import Floats, Mask
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.inference.limits.allowed import Allowed
from hepprof.inference.limits.hypotheses import Hypotheses, SignalTest
from hepprof.inference.limits.poi.interest import Interest
from hepprof.inference.limits.poi.scales import Scales
from hepprof.inference.limits.validity import Comparison, unknown_to_null
from hepprof.inference.result import Result
from hepprof.minimize.fitter import Fix
from hepprof.model.model import Model
from hepprof.tables import listing

Method = Literal["auto", "asymptotic", "toys"]
Pairs: TypeAlias = Sequence[tuple[Floats, Floats]]
# The numbers of events from which asymptotic limits and bands are within 10% of exact ones: if the statistic is
# continuous, and if it moves in steps, as in a single bin without systematics.
ENOUGH_FOR_TESTS = (14.0, 40.0)
# The same for the coverage of profile intervals, within about 3 points at the worst true value.
ENOUGH_FOR_INTERVALS = (14.0, 50.0)
# The angles, in radians, by which the expectation may turn within 3 standard deviations before the coverage of an
# interval is off by about 2 points, and before a p-value is off by about a third.
_LARGEST_ANGLE, _LARGEST_ANGLE_FOR_TESTS = 1.5, 0.4
_CLEAR_SIGNAL = 5.0  # standard deviations from which no fluctuation elsewhere competes with a peak


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MethodResult(Result):
    """A result that says how it was computed.

    Attributes:
        method: The method that was used.
        reason: Why `method="auto"` chose it; empty if the caller did.
        toys: The number of toys drawn, the failed ones included.
        failed_toys: The number of toys whose fits failed.
        seed: The seed of the toys, if there were any.
        choices: The function that each envelope chose in the best fit to the data.
    """

    method: str
    reason: str = ""
    toys: int = 0
    failed_toys: int = 0
    seed: int | None = None
    choices: dict[str, str] = field(default_factory=dict)

    def _method_notes(self) -> list[str]:
        notes = [f"{name} at the best fit: {choice}" for name, choice in self.choices.items()]
        notes += [f"{self.method}: {self.reason}"] * bool(self.reason)
        return notes + [f"{self.toys} toys, {self.failed_toys} failed, seed {self.seed}"] * bool(self.toys)


class Verdict(NamedTuple):
    needs_toys: bool
    reason: str

    def fields(self, names: Sequence[str] = ("asymptotic", "toys")) -> dict[str, Any]:
        """Those of a `MethodResult`."""
        return {"method": names[self.needs_toys], "reason": self.reason}


def stated(method: str, toys: int | None, methods: Sequence[str] = get_args(Method)) -> Verdict | None:
    """The caller's own choice, if there is one. `methods` are the names for: automatic, without toys, with toys."""
    check_choice("method", method, methods)
    if toys is not None and method == methods[1]:
        raise ModelError(f"method={method!r} uses no toys; leave out toys=, or choose method={methods[2]!r}")
    if method != methods[0]:
        return Verdict(method == methods[2], "")
    return None if toys is None else Verdict(True, "a number of toys was given")


def for_limits(sides: Sequence[Allowed], cl: float | None = None) -> Verdict:
    """Judges each side at its expected limit and, given the `cl` of the observed one, there too."""
    test, (pairs, held) = sides[-1].test, _expected_pairs(sides)
    if floating := floating_parameters(test):
        return Verdict(True, _unknown_without_signal(floating))
    for allowed in sides:
        if cl and not test.blind and (limit := allowed.limit(allowed.observed(cl))) < math.inf:
            pairs = [*pairs, (allowed.test.data.best.x, allowed.test.generator(limit))]
    return by_events(Comparison(test.fitter, test.background.calibration), pairs, ENOUGH_FOR_TESTS, held)


def for_significance(test: SignalTest) -> Verdict:
    """Judges the null against the signals that could just be seen, and against the best fit."""
    if floating := floating_parameters(test):
        return Verdict(True, _unknown_without_signal(floating))
    comparison, null = Comparison(test.fitter, test.background.calibration), test.generator(0.0)
    sides = [Allowed(test)] + [
        Allowed(SignalTest(test.interest, s, "q0", test.blind)) for s in test.interest.sides[:-1]
    ]
    pairs, held = _expected_pairs(sides)
    if not test.blind and test.observed(0.0)[0] > 1:
        pairs = [*pairs, (null, test.data.best.x)]
    verdict = by_events(comparison, pairs, ENOUGH_FOR_TESTS, held)
    if verdict.needs_toys or all(side.is_linear for side in test.interest.sides):
        return verdict
    # A model that curves around the null fits a fluctuation in more ways than one parameter should.
    paths = [_path(allowed) for allowed in sides]
    if (
        comparison.turning_angle([*(paths[1][::-1] if len(paths) > 1 else ()), null, *paths[0]])
        > _LARGEST_ANGLE_FOR_TESTS
    ):
        return Verdict(True, _far_from_linear(test.interest.name))
    return verdict


def for_interval(model: Model, test: Hypotheses, level: float, fix: Fix | None) -> Verdict:
    """Judges the best fit against the ends of the profile interval at so many standard deviations."""
    name, comparison = test.fitter.likelihood.names[test.index], Comparison(test.fitter, test.data.calibration)
    with suppress(ModelError, FitError):  # a model need not have a signal
        search = SignalTest.of_null(Interest.of(model, fix=fix, minimizer=test.fitter.minimizer))
        floating = floating_parameters(search)
        if floating and name in (model.poi, *floating) and search.observed(0.0)[0] < _CLEAR_SIGNAL**2:
            return Verdict(True, _unknown_without_signal(floating))
    ends = test.profile_ends(level)
    pairs = [(test.data.best.x, test.generator(end)) for end in (ends[0], ends[-1]) if math.isfinite(end)]
    verdict = by_events(comparison, pairs, ENOUGH_FOR_INTERVALS)
    if verdict.needs_toys or not Scales(model, test.fitter, test.index).is_curved:
        return verdict
    # Another branch of the curve may pass close by, and fit better more often than chi-squared allows for.
    values = sorted({test.data.estimate, *ends, *test.profile_ends(level + 2), *test.data.valleys(level + 2)})
    if comparison.turning_angle([test.generator(value) for value in values if math.isfinite(value)]) > _LARGEST_ANGLE:
        return Verdict(True, _far_from_linear(name))
    return verdict


def by_events(comparison: Comparison, pairs: Pairs, enough: tuple[float, float], held: Pairs = ()) -> Verdict:
    """Judges by the pair of points that the fewest events tell apart.

    `held` are pairs between which no nuisance parameter moves. A large systematic smooths the statistic and makes it
    look Gaussian, and those show whether a few events still decide it.
    """
    found = [comparison.sparsity(*pair) for pair in pairs]
    needed = enough[0] + max((one.steps for one in found), default=0.0) * (enough[1] - enough[0])
    events, _, place = min([*found, *(comparison.sparsity(*pair) for pair in held)], default=(math.inf, 0.0, ""))
    if events >= needed:
        amount = "over 1000" if events > 1000 else f"about {events:.0f}"
        return Verdict(False, f"the result rests on {amount} events, enough for the large-sample formulae")
    amount = "less than one event" if events < 0.95 else f"about {events:.{int(events < 10)}f} events"
    where = f" (mostly in {place})" * bool(place)
    return Verdict(True, f"the result rests on {amount}{where}; the large-sample formulae need {needed:.0f}")


def floating_parameters(test: SignalTest) -> list[str]:
    """The free parameters that the null does not know."""
    likelihood = test.fitter.likelihood
    return [likelihood.names[index] for index in _of_signal_alone(test, ~likelihood.constraints.constrained)]


def _of_signal_alone(test: SignalTest, among: Mask) -> list[int]:
    null = test.fitter.start.copy()
    signal = test.place(min(abs(test.value_at(float(null[test.index]))) or 1.0, test.reach))
    null[test.index] = test.origin
    return unknown_to_null(test.fitter, test.index, null, signal, among)


def _far_from_linear(name: str) -> str:
    return f"within the errors the expected events are far from linear in {name!r}, as the large-sample formulae need"


def _unknown_without_signal(names: Sequence[str]) -> str:
    return (
        f"the fit can choose {listing(names)}, which only a signal has; the large-sample formulae cannot allow for it"
    )


def _expected_pairs(sides: Sequence[Allowed]) -> tuple[Pairs, Pairs]:
    """The null and its expected limit on each side: with the nuisance parameters refitted, and with them held."""
    refitted, held = [], []
    for allowed in sides:
        test, median = allowed.test, allowed.limit(allowed.expected(0.95, 0.5))
        null, signal = test.generator(0.0), test.generator(0.0)
        signal[test.index] = test.place(median if median < math.inf else allowed.faintest)
        held.append((null, signal))
        refitted.append((null, test.background.at(test.place(median)).x if median < math.inf else signal))
    return refitted, held


def _path(allowed: Allowed) -> list[Floats]:
    """Fits to the null's Asimov set, outwards, wherever the signal is 0.5, 1.5 or 3 standard deviations away.

    The signal's own systematics stay as they are: their pulls bend the path, but leave the test of the null alone.
    """
    test, values = allowed.test, (root for level in (0.5, 1.5, 3.0) for root in allowed.roots(allowed.within(level)))
    path = [test.background.at(test.place(value)).x.copy() for value in sorted(values)]
    own = _of_signal_alone(test, test.fitter.likelihood.constraints.constrained)
    for x in path:
        x[own] = test.background.best.x[own]
    return path
