"""The template of a `CMSHistFunc` at a mass between those that it stores."""

from collections.abc import Sequence

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError

_CLOSEST, _QUANTILES = 0, 1


def between_points(templates: Sequence[Floats], points: Floats, at: float, edges: Floats, method: int) -> Floats:
    """Templates are densities in the bins of `edges`, one for each of the `points`. Beyond those the last one holds."""
    if not points[0] < at < points[-1]:
        return templates[0 if at <= points[0] else -1]
    upper = int(points.searchsorted(at))
    share = float((at - points[upper - 1]) / (points[upper] - points[upper - 1]))
    if method == _CLOSEST:
        return templates[upper if share >= 0.5 else upper - 1]
    if method != _QUANTILES:
        raise InputError("horizontal morphing by moments is not supported; that by integrals is")
    widths = np.diff(edges)
    first, second = (np.append(0, np.cumsum(template * widths)) for template in templates[upper - 1 : upper + 1])
    if min(first[-1], second[-1]) <= 0:
        return np.zeros(len(widths))
    contents = np.diff(_moved(first / first[-1], second / second[-1], share, edges))
    return np.asarray(contents / widths * ((1 - share) * first[-1] + share * second[-1]) / contents.sum())


def _moved(first: Floats, second: Floats, share: float, edges: Floats) -> Floats:
    """The distribution function at the edges, whose quantiles lie this `share` of the way between the two's."""
    first, second = np.maximum.accumulate(first), np.maximum.accumulate(second)
    levels = np.union1d(first, second)
    # Across empty bins Combine takes the near end in the first template, and the far end in the second.
    places = (1 - share) * _quantiles(first, levels, edges, levels == 0)
    places += share * _quantiles(second, levels, edges, (levels == 0) | ~np.isin(levels, first))
    before = (places.searchsorted(edges, "right") - 1).clip(0, len(places) - 2)
    is_gap = places[before + 1] - edges >= np.append(edges[1] - edges[0], np.diff(edges))
    return np.where(is_gap, levels[before], np.interp(edges, places, levels))


def _quantiles(distribution: Floats, levels: Floats, edges: Floats, takes_last: Floats) -> Floats:
    above = np.where(takes_last, distribution.searchsorted(levels, "right"), distribution.searchsorted(levels))
    above = above.clip(1, len(edges) - 1)
    low, high = distribution[above - 1], distribution[above]
    return np.asarray(edges[above - 1] + (levels - low) / (high - low) * (edges[above] - edges[above - 1]))
