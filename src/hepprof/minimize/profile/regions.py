"""All the values of a parameter at which its profile is below a level, which need not be one interval."""

import math
from dataclasses import replace

from hepprof.arrays import Floats
from hepprof.minimize.profile.profile import Profile

_SLACK = 2e-4  # in -ln L: the precision of an end


def confidence_set(profile: Profile, level: float) -> list[tuple[float, float]]:
    """The intervals, in order. Under an envelope they are the union of each function's own."""
    envelopes = profile.fitter.likelihood.envelopes
    if envelopes is None or profile.fitter.held[envelopes.positions].all():
        return profile.intervals(level)
    return profile.settled(lambda: _union(profile, level))


def _union(profile: Profile, level: float) -> list[tuple[float, float]]:
    """Functions that overlap the set found so far win at one of its ends. The others have their best fit outside."""
    fitter, index, ceiling = profile.fitter, profile.index, profile.best.nll + level**2 / 2
    assert fitter.likelihood.envelopes is not None
    positions, held = fitter.likelihood.envelopes.positions, fitter.held.copy()
    held[positions] = True
    pieces: list[tuple[float, float]] = []
    taken: set[bytes] = set()
    checked = {float(fitter.lower[index]), float(fitter.upper[index])}

    def add(x: Floats) -> None:
        if (key := x[positions].tobytes()) not in taken:
            taken.add(key)
            alone = replace(fitter, held=held, start=profile.best.x.copy())
            alone.start[positions] = x[positions]
            own = Profile(alone, index, alone.minimize(near=[x]))
            if own.best.nll < ceiling:
                pieces[:] = _merged([*pieces, own.interval(math.sqrt(2 * (ceiling - own.best.nll)))])

    add(profile.best.x)
    for alternative in profile.best.alternatives:
        if alternative.nll < ceiling + 0.05 and not any(low <= alternative.x[index] <= high for low, high in pieces):
            add(alternative.x)
    while ends := [end for piece in pieces for end in piece if end not in checked]:
        checked.add(ends[0])
        if (point := profile.at(ends[0])).nll < ceiling - _SLACK:
            add(point.x)
    return pieces


def _merged(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for low, high in sorted(intervals):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged
