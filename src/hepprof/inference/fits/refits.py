"""Many refits around one global minimum, any of which may turn up a lower one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.points import NOISE
from hepprof.minimize.profile.profile import Profile

T = TypeVar("T")
R = TypeVar("R")


class _Lower(NamedTuple):
    nll: float
    x: Floats


def with_functions_of(fitter: Fitter, x: Floats) -> Fitter:
    """A fitter that keeps the functions which the envelopes have at `x`, and holds the others' parameters."""
    envelopes = fitter.likelihood.envelopes
    return fitter if envelopes is None else replace(fitter, start=x.copy(), held=fitter.held | envelopes.held(x))


def one_sigma_ends(profile: Profile) -> tuple[float, float]:
    """The outermost ends of the 68% confidence set, which under an envelope may have several pieces."""
    pieces = profile.intervals(1.0)
    return pieces[0][0], pieces[-1][1]


def over_profiles(
    fitter: Fitter,
    plan: Callable[[Minimum], Sequence[tuple[int, T]]],
    measure: Callable[[Profile, T], R],
    workers: Workers,
    description: str,
) -> tuple[Minimum, list[R]]:
    """The global minimum, and `measure(profile, argument)` for each (position, argument) that `plan` makes of it."""
    best = fitter.minimize()
    while True:
        outcomes = run_tasks(_measured, (fitter, best, measure), plan(best), workers, description)
        lower = [found for _, found in outcomes if found is not None]
        if not lower:
            return best, [result for result, _ in outcomes]
        best = fitter.minimize(near=[min(lower, key=lambda found: found.nll).x])


def _measured(
    shared: tuple[Fitter, Minimum, Callable[[Profile, T], R]], task: tuple[int, T]
) -> tuple[R, _Lower | None]:
    fitter, best, measure = shared
    profile = Profile(fitter, task[0], best)
    result = measure(profile, task[1])
    return result, _Lower(profile.best.nll, profile.best.x) if profile.best.nll < best.nll - NOISE else None
