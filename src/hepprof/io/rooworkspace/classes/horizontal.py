"""Combine's templates at a mass between those that are stored, and the weights of points in a morph by moments."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.functions import maximum, minimum, sin
from hepprof.formula.nodes import Formula, as_formula, constant_value
from hepprof.io.rooworkspace.scope import folded
from hepprof.model.shapes.density import total
from hepprof.model.shapes.tables import tabulated

CLOSEST, QUANTILES, MOMENTS = range(3)
LINEAR, NON_LINEAR, POSITIVE_FRACTIONS, LINEAR_FRACTIONS, SINE_LINEAR = range(5)
MAX_PIECES = 100_000  # of the formulas for the bins of one function whose mass floats


def straight_weights(at: Formula, points: Sequence[float], with_sine: bool = False) -> list[Formula]:
    """The weight of each point, which falls to 0 at its neighbours. Beyond the ends the last one has all."""
    order, passed = sorted(points), [as_formula(1)]
    for low, high in pairwise(order):
        share = minimum(maximum((at - low) / (high - low), 0), 1)
        passed.append(sin(math.pi / 2 * share) if with_sine else share)
    passed.append(as_formula(0))
    return [folded(passed[order.index(point)] - passed[order.index(point) + 1]) for point in points]


def curved_weights(at: Formula, points: Sequence[float]) -> list[Formula]:
    """The weight of each point in the polynomial through all."""
    return [as_formula(math.prod((at - other) / (own - other) for other in points if other != own)) for own in points]


def positive_part(weights: Sequence[Formula]) -> list[Formula]:
    positive = [folded(maximum(weight, 0)) for weight in weights]
    return [weight / total(positive) for weight in positive]


def moment_weights(at: Formula, points: Sequence[float], setting: int) -> tuple[list[Formula], list[Formula]]:
    """The weights of the shapes in the sum, and those of their moments."""
    straight = straight_weights(at, points, setting == SINE_LINEAR)
    if setting in (LINEAR, SINE_LINEAR):
        return straight, straight
    curved = curved_weights(at, points)
    if setting == POSITIVE_FRACTIONS:
        return positive_part(curved), curved
    return straight if setting == LINEAR_FRACTIONS else curved, curved


class Sliding(NamedTuple):
    """How templates, which are densities in the bins of `edges`, move between `points`. Beyond those the last holds.

    An edge that is more than a bin below the next quantile lies in a gap. Combine's two classes put the gap's events
    on different sides, and one of them `fills_gaps_early`.
    """

    edges: Floats
    points: Floats
    method: int
    setting: int = LINEAR
    fills_gaps_early: bool = False

    def only_point(self, mass: float) -> int | None:
        """The point whose template holds as it is, if there is one."""
        nearest = len(self.points) - 1 - int(abs(self.points - mass)[::-1].argmin())
        is_between = self.points[0] < mass < self.points[-1] and mass != self.points[nearest]
        return None if is_between and self.method != CLOSEST else nearest

    def at(self, templates: Sequence[Floats], mass: float) -> Floats:
        if (only := self.only_point(mass)) is not None:
            return templates[only]
        if self.method == MOMENTS:
            return np.array([constant_value(height) for height in self._by_moments(templates, as_formula(mass))])
        upper = int(self.points.searchsorted(mass))
        share = float((mass - self.points[upper - 1]) / (self.points[upper] - self.points[upper - 1]))
        pair = _Pair(self, *templates[upper - 1 : upper + 1])
        above, below = pair.ratios(share) @ [share, 1]
        return np.asarray(np.diff(above / below) / np.diff(self.edges) * (pair.events @ [share, 1]))

    def along(self, templates: Sequence[Floats], mass: Formula, most_pieces: int = MAX_PIECES) -> list[Formula]:
        """`at` for a mass that floats: a formula for each bin."""
        mass = minimum(maximum(mass, float(self.points[0])), float(self.points[-1]))
        if self.method == CLOSEST:
            raise InputError("it jumps to the closest of its masses, so the mass must be constant, as with mass=")
        if self.method == MOMENTS:
            _check_size(len(self.points) * len(self.edges) ** 2, most_pieces)
            return self._by_moments(templates, mass)
        knots, lines, sizes = list[Floats](), list[Floats](), list[Floats]()
        for (low, high), sides in zip(pairwise(self.points), pairwise(templates), strict=True):
            pair = _Pair(self, *sides)
            shares = pair.turns()
            _check_size(len(lines) + len(shares), most_pieces)
            # From lines in the share to lines in the mass.
            change = np.array([[1, -low], [0, high - low]]) / (high - low)
            knots.append(low + (high - low) * shares[:-1])
            lines += [pair.ratios((first + last) / 2) @ change for first, last in pairwise(shares)]
            sizes.append(pair.events @ change)
        starts, table = np.concatenate(knots), np.array(lines)
        below = [_lines(mass, starts, own[:, 0]) / _lines(mass, starts, own[:, 1]) for own in np.moveaxis(table, 2, 0)]
        events = _lines(mass, self.points[:-1], np.array(sizes))
        widths = np.diff(self.edges).tolist()
        return [(b - a) * events * (1 / width) for (a, b), width in zip(pairwise(below), widths, strict=True)]

    def _by_moments(self, templates: Sequence[Floats], mass: Formula) -> list[Formula]:
        """Combine stretches by the ratio of the variances, not that of the widths."""
        edges, widths, centres = self.edges, np.diff(self.edges), (self.edges[1:] + self.edges[:-1]) / 2
        contents = np.array(templates) * widths
        if (contents.sum(axis=1) <= 0).any():
            raise InputError("it morphs by moments, but one of its templates is empty")
        means = contents @ centres / contents.sum(axis=1)
        spreads = (contents * (centres - means[:, None]) ** 2).sum(axis=1) / contents.sum(axis=1)
        fractions, weights = moment_weights(mass, self.points.tolist(), self.setting)
        mean, spread = (total(w * v for w, v in zip(weights, own.tolist(), strict=True)) for own in (means, spreads))
        below = [as_formula(0)] * len(edges)
        for k, fraction in enumerate(fractions):
            table = np.array([np.pad(templates[k], 1), np.concatenate([[0, 0], np.cumsum(contents[k])])])
            knots, stretch = np.concatenate([edges[:1] - 1, edges, edges[-1:] + 1]), float(spreads[k]) / spread
            places = (float(means[k]) + (edge - mean) * stretch for edge in edges.tolist())
            if constant_value(fraction) != 0:
                below = [own + fraction * tabulated(x, knots, table) for own, x in zip(below, places, strict=True)]
        return [(b - a) * (1 / width) for (a, b), width in zip(pairwise(below), widths.tolist(), strict=True)]


def _check_size(pieces: int, most: int) -> None:
    if pieces > most:
        raise InputError("it has too many bins, masses and variations for a mass that floats; fix it, as with mass=")


def _lines(x: Formula, starts: Floats, lines: Floats) -> Formula:
    """From each start on, a straight line given as (slope, value at 0)."""
    is_new = np.append(True, (lines[1:] != lines[:-1]).any(axis=1))
    starts, (slopes, values) = starts[is_new], lines[is_new].T
    return tabulated(x, np.append(starts, np.inf), np.array([slopes, values + slopes * starts]))


class _Pair:
    """Two templates, whose quantiles move along straight lines. Lines in the share of the way are (slope, start)."""

    def __init__(self, sliding: Sliding, first: Floats, second: Floats) -> None:
        edges, widths = sliding.edges, np.diff(sliding.edges)
        sums = [np.append(0, np.cumsum(template * widths)) for template in (first, second)]
        self.events = np.array([sums[1][-1] - sums[0][-1], sums[0][-1]])
        if min(sums[0][-1], sums[1][-1]) <= 0:
            self.events, sums = np.zeros(2), [edges - edges[0]] * 2
        first, second = (np.maximum.accumulate(own / own[-1]).clip(0, 1) for own in sums)
        levels = self._levels = np.union1d(first, second)
        # Across empty bins Combine takes the near end in the first template, and the far end in the second.
        start = _quantiles(first, levels, edges, levels == 0)
        end = _quantiles(second, levels, edges, (levels == 0) | ~np.isin(levels, first))
        self._edges, self._places, self._early = edges, np.stack([end - start, start], 1), sliding.fills_gaps_early
        self._reach = 1.1 * np.append(widths, widths[-1]) if self._early else np.append(widths[0], widths)

    def ratios(self, share: float) -> Floats:
        """The distribution function at each edge, as the ratio of two lines that hold near this share."""
        places, edges, levels = self._places @ [share, 1], self._edges, self._levels
        before = (places.searchsorted(edges, "right") - 1).clip(0, len(places) - 2)
        below = np.diff(self._places, axis=0)[before]
        distance = edges[:, None] * [0, 1] - self._places[before]
        above = levels[before, None] * below + np.diff(levels)[before, None] * distance
        flat = np.where(places[before + 1] - edges >= self._reach, levels[before + self._early], np.nan)
        flat = np.where(edges <= places[0], 0, np.where(edges >= places[-1], 1, flat))
        flat[[0, -1]] = 0, 1
        return np.where(np.isnan(flat)[:, None], [above, below], [flat[:, None] * [0, 1], flat[:, None] ** 0 * [0, 1]])

    def turns(self) -> Floats:
        """The shares from 0 to 1 between which the `ratios` stay the same."""
        marks, found = np.union1d(self._edges, self._edges + self._reach), [np.array([0.0, 1])]
        for slope, start in self._places:
            passed = marks[slice(*marks.searchsorted(sorted([start, start + slope])))]
            found.append((passed - start) / slope)
        return np.unique(np.concatenate(found).clip(0, 1).round(12))


def _quantiles(distribution: Floats, levels: Floats, edges: Floats, takes_last: Floats) -> Floats:
    above = np.where(takes_last, distribution.searchsorted(levels, "right"), distribution.searchsorted(levels))
    above = above.clip(1, len(edges) - 1)
    low, high = distribution[above - 1], distribution[above]
    return np.asarray(edges[above - 1] + (levels - low) / (high - low) * (edges[above] - edges[above - 1]))
