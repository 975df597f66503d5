"""Adaptive quadrature of many integrals at once, with a check of each panel's accuracy."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from hepprof.arrays import Floats, Indices, Mask

# How far the two rules may differ in a panel, relative to the whole. The better one is then good to about 1e-14.
TOLERANCE = 1e-10
# An open range is cut here, where the integrand must have died out.
HORIZON = 2.0**60
MAX_ROUNDS = 60
_MAX_PANELS_PER_ROW = 20_000
_MAX_PANELS = 400_000
_FLANK = np.array([1, 2, 3, 4.5, 6, 9, 14, *(24 * 2.0 ** np.arange(10))])
AROUND_A_PEAK = np.concatenate([-_FLANK, [0], _FLANK])
_QUARTERS = np.linspace(0, 1, 5)


def gauss_rule(size: int) -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


@cache
def checked_rule(size: int, checks: int) -> tuple[Floats, Floats]:
    """Nodes, and weights for the integral (Gauss) and for its error (Lobatto, which sees a step near an edge)."""
    nodes, weights = gauss_rule(size)
    polynomial = legendre.Legendre.basis(checks - 1)
    check = np.concatenate([[-1], polynomial.deriv().roots().real, [1]])
    check_weights = 1 / ((checks - 1) * checks * polynomial(check) ** 2)
    check[[0, -1]] *= 1 - 2e-10  # an edge itself may belong to the next piece
    both = np.array([[*weights, *np.zeros(checks)], [*weights, *-check_weights]])
    return np.concatenate([nodes, (check + 1) / 2]), both.T.copy()


NODES, WEIGHTS = checked_rule(12, 9)


class Panels(NamedTuple):
    """Intervals, each belonging to the integral numbered in `rows`."""

    rows: Indices
    lower: Floats
    upper: Floats

    @staticmethod
    def joined(parts: Iterable["Panels"]) -> "Panels":
        rows, lower, upper = zip(*parts, strict=True)
        return Panels(np.concatenate(rows), np.concatenate(lower), np.concatenate(upper))

    def only(self, chosen: Indices | Mask) -> "Panels":
        return Panels(self.rows[chosen], self.lower[chosen], self.upper[chosen])


class Integrals(NamedTuple):
    """The `totals` as (output, row), NaN where they do not converge; and the first output's area in each panel."""

    totals: Floats
    panels: Panels
    areas: Floats


def even_breaks(lower: float, upper: float, count: int = 32) -> Floats:
    """Where to start dividing a range: evenly, or by powers of 4 if it is open."""
    if max(abs(lower), abs(upper)) < HORIZON:
        return np.linspace(lower, upper, count + 1)
    origin = lower if abs(lower) < HORIZON else upper if abs(upper) < HORIZON else 0.0
    distances = 4.0 ** np.arange(-20, 31)
    return np.concatenate([origin - distances[::-1], [origin], origin + distances])


def first_panels(guides: Floats, breaks: Floats) -> Panels:
    """Each range, divided at the breaks and around its peaks. `guides` has rows of ends, centres and widths."""
    count, peaks = guides.shape[1], len(guides) // 2 - 1
    around = guides[2 : 2 + peaks].T[:, :, None] + guides[2 + peaks :].T[:, :, None] * AROUND_A_PEAK
    edges = np.empty((count, 2 + len(breaks) + peaks * len(AROUND_A_PEAK)))
    edges[:, :2] = -HORIZON, HORIZON
    edges[:, 2 : 2 + len(breaks)], edges[:, 2 + len(breaks) :] = breaks, around.reshape(count, -1)
    edges = np.fmin(np.fmax(edges, np.fmax(guides[:1].T, -HORIZON)), np.fmin(guides[1:2].T, HORIZON))
    edges.sort(axis=1)
    lower, upper = edges[:, :-1], edges[:, 1:]
    return Panels((is_wide := upper > lower).nonzero()[0], lower[is_wide], upper[is_wide])


def integrate(integrand: Callable[[Floats, Indices], Floats], panels: Panels, count: int) -> Integrals:
    """The integrals of `count` rows.

    `integrand(points, rows)` gives (output, point), for points in runs of equal length, one run for each of
    `rows`. The first output decides where to divide further.
    """
    settled: list[tuple[Floats, Panels]] = []
    size, failed = np.zeros(count), np.zeros(count, dtype=bool)
    for _ in range(MAX_ROUNDS):
        rows, lower, upper = panels
        width = upper - lower
        values = integrand((lower[:, None] + width[:, None] * NODES).reshape(-1), rows)
        values = values.reshape(len(values), len(rows), len(NODES))
        areas = values[:, :, :12] @ WEIGHTS[:12, 0] * width
        magnitude = abs(areas[0])
        allowed = TOLERANCE * (size + np.bincount(rows, magnitude, count))[rows] + 1e-290
        rough = ~(abs(values[0] @ WEIGHTS[:, 1]) * width <= allowed) & (allowed < np.inf)
        if np.count_nonzero(far := np.maximum(upper, -lower) >= HORIZON):
            failed[rows[far & (magnitude > allowed)]] = True
        if not np.count_nonzero(rough):
            settled.append((areas, panels))
            break
        # Once rounding leaves no room to divide, a small error is accepted.
        rough &= (width > 1e-14 * abs(upper)) | (magnitude > 1e4 * allowed)
        settled.append((areas[:, ~rough], panels.only(~rough)))
        size += np.bincount(rows[~rough], magnitude[~rough], count)
        edges = lower[rough, None] + width[rough, None] * _QUARTERS
        panels = Panels(rows[rough].repeat(4), edges[:, :-1].reshape(-1), edges[:, 1:].reshape(-1))
        if not 0 < len(panels.rows) <= min(_MAX_PANELS_PER_ROW * count, _MAX_PANELS):
            failed[panels.rows] = True
            break
    else:
        failed[panels.rows] = True
    if len(settled) > 1:
        areas = np.concatenate([areas for areas, _ in settled], axis=1)
        panels = Panels.joined(panels for _, panels in settled)
    else:
        areas, panels = settled[0]
    if count == 1:
        totals = areas.sum(axis=1, keepdims=True)
    else:
        totals = np.array([np.bincount(panels.rows, output, count) for output in areas], dtype=np.float64)
    totals[:, failed] = np.nan
    return Integrals(totals, panels, areas[0])
