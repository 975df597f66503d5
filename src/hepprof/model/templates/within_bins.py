"""The distribution functions of histograms between their edges, and beyond them."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline, PchipInterpolator
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from hepprof.arrays import Floats

_DEGREES_OF_FREEDOM = (math.inf, 8, 4, 2.5, 1.5, 1)  # from a Gaussian to a Breit-Wigner
_TAIL_BINS, _SLOWEST_FALL, _GROWTH = 30, 0.9, 1.15
_CLEAR_GAIN = 2.0  # by which heavy tails must predict better, since noise favours any choice a little
_TRACE = 1e-12  # what empty bins get, so that distribution functions rise


class Distributions(NamedTuple):
    """For each histogram with its tails, the `totals` and the shares `below` the `edges`.

    Between those it is a monotonic cubic on the scale on which a Student's t with this `freedom` is straight. Its
    slopes come from the two nearest bins, or if it `is_smooth` from a spline.
    """

    edges: Floats
    below: Floats
    totals: Floats
    freedom: float
    is_smooth: bool

    def at(self, places: Floats, known: slice = slice(None)) -> Floats:
        """The shares below these places, from those at the `known` edges."""
        student = partial(stdtrit, self.freedom), partial(stdtr, self.freedom)
        scale, share = (ndtri, ndtr) if self.freedom == math.inf else student
        edges, scores = self.edges[known], np.asarray(scale(self.below[:, known]), np.float64)
        if not self.is_smooth:
            return np.asarray(share(PchipInterpolator(edges, scores, axis=1)(places)))
        chords = np.pad(np.diff(scores) / np.diff(edges), ((0, 0), (1, 1)), "edge")
        slopes = CubicSpline(edges, scores, axis=1)(edges, 1).clip(0, 3 * np.minimum(chords[:, 1:], chords[:, :-1]))
        return np.asarray(share(CubicHermiteSpline(edges, scores, slopes, axis=1)(places)))

    def miss(self) -> float:
        """How badly every second edge predicts the others within the histograms' range."""
        inside, found = np.arange(_TAIL_BINS, len(self.edges) - _TAIL_BINS), 0.0
        for first in (0, 1):
            others = inside[inside % 2 != first]
            found += abs(self.at(self.edges[others], slice(first, None, 2)) - self.below[:, others]).sum()
        return found


def distributions(edges: Floats, contents: Floats) -> Distributions:
    """Those that suit the rows of `contents` best. A peak that is only a few bins wide needs the right ones."""
    # Heavy tails do not suit a histogram that ends within its range.
    tried = _DEGREES_OF_FREEDOM if contents[:, [0, -1]].all() else _DEGREES_OF_FREEDOM[:1]
    kinds = (Distributions(*_continued(edges, contents, kind[0]), *kind) for kind in product(tried, (False, True)))
    return min(kinds, key=lambda kind: kind.miss() * (1 if kind.freedom == math.inf else _CLEAR_GAIN))


def _continued(edges: Floats, contents: Floats, freedom: float) -> tuple[Floats, Floats, Floats]:
    """With a tail at each end, since events also move in from beyond the range. It starts as the last bins fall."""
    widths, tails = np.diff(edges), []
    steps = np.r_[-1, 0, np.cumsum((1.0 if freedom == math.inf else _GROWTH) ** np.arange(_TAIL_BINS))]
    densities = contents.sum(axis=0) / widths
    for end, inner in ((0, 1), (len(widths) - 1, len(widths) - 2)):
        fall = np.clip(densities[end] / (densities.take(inner, mode="clip") or np.inf), _TRACE, _SLOWEST_FALL)
        # A fall too steep for the power law is exponential.
        is_power = -math.log(fall) < (freedom + 1) / 2 < math.inf
        beyond = (1 - steps * math.log(fall) / (freedom + 1)) ** -freedom if is_power else fall**steps
        tails.append(contents[:, [end]] * np.diff(beyond)[1:] / np.diff(beyond)[0])
    edges = np.concatenate([edges[0] - widths[0] * steps[:1:-1], edges, edges[-1] + widths[-1] * steps[2:]])
    contents = np.hstack([tails[0][:, ::-1], contents, tails[1]])
    shares = np.pad(contents / contents.sum(axis=1, keepdims=True), ((0, 0), (1, 1))) + _TRACE
    return edges, shares.cumsum(axis=1)[:, :-1] / shares.sum(axis=1, keepdims=True), contents.sum(axis=1)
