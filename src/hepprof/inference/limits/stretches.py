"""All the stretches on which a function is negative, where each of its values costs a fit."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from hepprof.minimize.profile.roots import crossing

Probe: TypeAlias = Callable[[float], tuple[float, float]]
Pieces: TypeAlias = tuple[tuple[float, float], ...]
_MOST_SPLITS = 10
_TAIL = 10.0  # a function that has levelled off is taken to rise by no more than its slope gives over this many e-folds


class _Point(NamedTuple):
    place: float
    height: float
    slope: float


def negative_stretches(probe: Probe, places: Sequence[float], edge: float) -> Pieces:
    """The stretches between 0, where the function is negative, and `edge`. `probe` gives the function and its slope.

    The rising `places` must be so close that the function turns at most once between two of them, and reach so far
    that it has levelled off or is positive for good.
    """
    points = [_Point(0.0, -1.0, math.nan), *(_Point(place, *probe(place)) for place in places)]
    points = sorted(points + [found for pair in pairwise(points) for found in _hidden_crossing(probe, *pair)])
    ends = [0.0]
    for low, high in pairwise(points):
        if (low.height < 0) != (high.height < 0):
            inside, outside = (low, high) if low.height < 0 else (high, low)
            share = inside.height / (inside.height - outside.height) or 0.5
            guess = inside.place + share * (outside.place - inside.place)
            ends.append(crossing(probe, inside.place, guess, outside.place) or outside.place)
    if len(ends) % 2:
        last = points[-1]
        may_close = 0 < last.place < edge and _TAIL * last.slope * last.place > -last.height
        ends.append((may_close and crossing(probe, last.place, 2 * last.place, edge)) or edge)
    return tuple(zip(ends[::2], ends[1::2], strict=True))


def united(pieces: Sequence[tuple[float, float]]) -> Pieces:
    """The union of intervals, in order."""
    union: list[tuple[float, float]] = []
    for low, high in sorted(pieces):
        if union and low <= union[-1][1]:
            union[-1] = union[-1][0], max(high, union[-1][1])
        else:
            union.append((low, high))
    return tuple(union)


def image(pieces: Pieces, function: Callable[[float], float]) -> Pieces:
    """That of a set under a monotonic function. A piece on which that is level counts only if it is alone."""
    images = [(min(ends), max(ends)) for ends in ([*map(function, piece)] for piece in pieces)]
    return united([(low, high) for low, high in images if low < high] or images)


def complement(pieces: Pieces, lower: float, upper: float) -> Pieces:
    """What ordered intervals leave of a range."""
    ends = [-math.inf, *(end for piece in pieces for end in piece), math.inf]
    gaps = ((max(low, lower), min(high, upper)) for low, high in zip(ends[::2], ends[1::2], strict=True))
    return tuple((low, high) for low, high in gaps if low < high)


def _hidden_crossing(probe: Probe, low: _Point, high: _Point) -> list[_Point]:
    """A point of the other sign, if the function heads for zero at `low` and comes back from it at `high`."""
    sign = math.copysign(1.0, low.height)
    if sign * high.height <= 0:
        return []
    for split in range(_MOST_SPLITS):
        if not sign * low.slope < 0 < sign * high.slope:
            break
        width = high.place - low.place
        meeting = (high.height - low.height - high.slope * width) / (low.slope - high.slope)  # of the two tangents
        if split and sign * (low.height + low.slope * meeting) > 0.5 * min(abs(low.height), abs(high.height)):
            break
        place = low.place + min(max(meeting, 0.1 * width), 0.9 * width)
        middle = _Point(place, *probe(place))
        if sign * middle.height <= 0:
            return [middle]
        low, high = (middle, high) if sign * middle.slope < 0 else (low, middle)
    return []
