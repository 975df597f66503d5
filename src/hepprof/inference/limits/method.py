"""Choosing between the asymptotic formulae and toys, and saying which was used."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.inference.limits.allowed import Allowed
from hepprof.inference.limits.hypotheses import SignalTest
from hepprof.inference.limits.validity import Comparison, unknown_to_null
from hepprof.inference.result import Result
from hepprof.tables import listing

Method = Literal["auto", "asymptotic", "toys"]
# The numbers of events from which asymptotic limits and bands are within 10% of exact ones: if the statistic is
# continuous, and if it moves in steps, as in a single bin without systematics.
ENOUGH_FOR_TESTS = (14.0, 40.0)
# The same for the coverage of profile intervals, within 3 points.
ENOUGH_FOR_INTERVALS = (14.0, 65.0)
# In radians, between steps of 1.5 standard deviations. Up to there a p-value is off by less than a fifth.
_LARGEST_BEND = 0.5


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

    def fields(self, names: Sequence[str] = ("asymptotic", "toys")) -> dict[str, str]:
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
    verdicts = []
    for allowed in sides:
        test, pairs = allowed.test, _expected_pairs(allowed)
        if floating := floating_parameters(test):
            return Verdict(True, unknown_without_signal(floating))
        if cl is not None and not test.blind and (limit := allowed.limit(allowed.observed(cl))) < math.inf:
            pairs.append((test.data.best.x, test.generator(limit)))
        verdicts.append(by_events(Comparison(test.fitter, test.background.calibration), pairs, ENOUGH_FOR_TESTS))
    return max(verdicts, key=lambda verdict: verdict.needs_toys)


def for_significance(test: SignalTest) -> Verdict:
    """Judges the null against the signals that could just be seen, and against the best fit."""
    if floating := floating_parameters(test):
        return Verdict(True, unknown_without_signal(floating))
    comparison, null = Comparison(test.fitter, test.background.calibration), test.generator(0.0)
    sides = [Allowed(test)] + [
        Allowed(SignalTest(test.interest, s, "q0", test.blind)) for s in test.interest.sides[:-1]
    ]
    pairs = [pair for allowed in sides for pair in _expected_pairs(allowed)]
    if not test.blind and test.observed(0.0)[0] > 1:
        pairs.append((null, test.data.best.x))
    verdict = by_events(comparison, pairs, ENOUGH_FOR_TESTS)
    if verdict.needs_toys or all(side.is_linear for side in test.interest.sides):
        return verdict
    # A model that curves around the null fits a fluctuation in more ways than one parameter should.
    paths = [[null, *(_first_point(allowed, level) for level in (1.5, 3.0))] for allowed in sides]
    path = paths[0] if len(paths) == 1 else [paths[1][2], paths[1][1], *paths[0]]
    if sum(comparison.bend(*path[i : i + 3]) for i in range(len(path) - 2)) > _LARGEST_BEND:
        return Verdict(True, f"the expected events are far from linear in {test.interest.name!r} near the null")
    return verdict


def by_events(comparison: Comparison, pairs: Iterable[tuple[Floats, Floats]], enough: tuple[float, float]) -> Verdict:
    """Judges by the pair of points that the fewest events tell apart."""
    found = [comparison.sparsity(*pair) for pair in pairs]
    counts = [(one.events, enough[0] + one.steps * (enough[1] - enough[0]), one.place) for one in found]
    events, needed, place = min(counts, key=lambda count: count[0] / count[1], default=(math.inf, enough[0], ""))
    if events >= needed:
        amount = "over 1000" if events > 1000 else f"about {events:.0f}"
        return Verdict(False, f"the result rests on {amount} events, enough for the large-sample formulae")
    amount = "less than one event" if events < 0.95 else f"about {events:.{int(events < 10)}f} events"
    where = f" (mostly in {place})" * bool(place)
    return Verdict(True, f"the result rests on {amount}{where}; the large-sample formulae need {needed:.0f}")


def floating_parameters(test: SignalTest) -> list[str]:
    """The free parameters that the null does not know."""
    null = test.fitter.start.copy()
    signal = test.place(min(abs(test.value_at(float(null[test.index]))) or 1.0, test.reach))
    null[test.index] = test.origin
    found = unknown_to_null(test.fitter, test.index, null, signal)
    return [test.fitter.likelihood.names[index] for index in found]


def unknown_without_signal(names: Sequence[str]) -> str:
    return (
        f"the fit can choose {listing(names)}, which only a signal has; the large-sample formulae cannot allow for it"
    )


def _expected_pairs(allowed: Allowed) -> list[tuple[Floats, Floats]]:
    """The null and its expected limit, with the nuisance parameters refitted and held: a large systematic can make the
    ratio look Gaussian while a few events still decide it."""
    test, median = allowed.test, allowed.limit(allowed.expected(0.95, 0.5))
    null, held = test.generator(0.0), test.generator(0.0)
    held[test.index] = test.place(median if median < math.inf else allowed.faintest)
    return [(null, held), *([(null, test.background.at(test.place(median)).x)] if median < math.inf else [])]


def _first_point(allowed: Allowed, level: float) -> Floats:
    """The fit to the null's Asimov set at the nearest signal that is so many standard deviations away."""
    test, value = allowed.test, allowed.within(level)[0][1]
    return test.background.at(test.place(value if value < test.reach else allowed.faintest)).x
