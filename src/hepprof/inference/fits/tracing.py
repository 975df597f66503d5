"""Following the edge of each island at one level of a profile likelihood in two parameters."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.fits.refits import with_functions_of
from hepprof.inference.fits.surface import LowerMinimum, Surface
from hepprof.minimize.profile.points import NOISE
from hepprof.minimize.profile.profile import Profile
from hepprof.minimize.profile.roots import crossing
from hepprof.tables import percent

_ON_EDGE = 0.02  # standard deviations; one Newton step from there leaves about the square of that
_PROBES = 8  # for holes, around the middle of an island


def islands_at(surface: Surface, task: tuple[float, int]) -> list[Floats]:
    """The contour of each group of minima that no ridge above the level sets apart."""
    cl, count = task
    fitter, indices, best, level = surface.fitter, surface.indices, surface.best, math.sqrt(-2 * math.log1p(-cl))
    others = fitter.other_minima(best, level**2 / 2, thorough=True)
    apart = [
        x
        for nll, x in best.alternatives
        if nll < best.nll + level**2 / 2 and (abs(x - best.x)[indices] > surface.widths).any()
    ]
    groups = [[best.x]]
    for x in [other.x for other in others] + apart:
        joined = [group for group in groups if any(_is_joined(surface, x, other, level) for other in group)]
        if joined:
            joined[0] += [x, *(other for group in joined[1:] for other in group)]
            groups = [group for group in groups if not any(group is other for other in joined[1:])]
        elif surface.twice_delta(x[indices])[0] < level**2:
            groups.append([x])
    islands: list[Floats] = []
    for group in groups:
        if not any(encloses(island, group[0][indices]) for island in islands):
            corners = _corners(surface, group if len(groups) > 1 else [], level, cl)
            # Minima along a bent valley, such as a ring, lead to the same corners.
            box, tolerance = np.sort(corners, axis=0)[[0, -1]], 0.01 * np.ptp(corners, axis=0)
            if not any((abs(np.sort(island, axis=0)[[0, -1]] - box) < tolerance).all() for island in islands):
                islands.append(_traced(surface, corners, group[0][indices], level, count))
    return islands


def holes_at(surface: Surface, task: tuple[float, Floats]) -> list[Floats]:
    """The inner edges of an island. Each is found from a place in its hole, towards the points of the outer edge."""
    cl, island = task
    level, centre, holes = math.sqrt(-2 * math.log1p(-cl)), island[:-1].mean(axis=0), list[Floats]()
    for place in [centre, *(island[: -1 : max(len(island) // _PROBES, 1)] + centre) / 2]:
        is_new = encloses(island, place) and not any(encloses(hole, place) for hole in holes)
        if is_new and surface.twice_delta(place)[0] > (level + 2 * _ON_EDGE) ** 2:
            for _ in range(2):  # from its middle, more of a hole is in sight
                hole = np.array([_inner_point(surface, outer, place, level) for outer in island[-2::-1]])
                if not surface.twice_delta(place := hole.mean(axis=0))[0] > level**2:
                    break
            holes.append(np.array([*hole, hole[0]]))
    return holes


def _inner_point(surface: Surface, outer: Floats, hole: Floats, level: float) -> Floats:
    def probe(share: float) -> tuple[float, float]:
        rise, gradient = surface.twice_delta(outer + share * (hole - outer))
        return math.sqrt(rise) - level, float(gradient @ (hole - outer)) / (2 * math.sqrt(rise)) if rise else math.nan

    probe(share := crossing(probe, 0.0, 0.3, 1.0, _ON_EDGE) or 1.0)  # so that Minuit has judged the fit there
    return outer + share * (hole - outer)


def _is_joined(surface: Surface, one: Floats, other: Floats, level: float) -> bool:
    between = (one + share * (other - one) for share in (0.5, 0.25, 0.75))
    return all(surface.twice_delta(x[surface.indices])[0] < level**2 for x in between)


def encloses(polygon: Floats, place: Floats) -> bool:
    angles = np.unwrap(np.arctan2(*(polygon - place).T))
    return bool(abs(angles[-1] - angles[0]) > math.pi)


def _corners(surface: Surface, group: Sequence[Floats], level: float, cl: float) -> Floats:
    """The left, lowest, right and highest point of the island around some minima; without any, of the whole region."""
    fitter, indices, places = surface.fitter, surface.indices, []
    for x in group or [surface.best.x]:
        # Local fits stay on their own island.
        own = with_functions_of(replace(fitter, minimizer="local"), x) if group else fitter
        minimum = own.minimize(near=[x]) if group else surface.best
        reach = math.sqrt(max(level**2 - 2 * (minimum.nll - surface.best.nll), 1e-4))
        for profile in (Profile(own, index, minimum) for index in indices):
            pieces = profile.intervals(reach)
            if profile.best.nll < surface.best.nll - NOISE:
                raise LowerMinimum(fitter.minimize(near=[profile.best.x]))
            if not math.isfinite(pieces[-1][1] - pieces[0][0]):
                name = fitter.likelihood.names[profile.index]
                raise ModelError(f"the {percent(cl)} region is not closed along {name!r}; bound it or use scan2d")
            places += [profile.at(end).x[indices] for end in (pieces[0][0], pieces[-1][1])]
    # Where a bound makes several places extreme, each axis keeps its own.
    by_axis, outwards = np.reshape(places, (-1, 2, 2, 2)), np.array([[-1.0, 0], [0, -1], [1, 0], [0, 1]])
    own_ends = [by_axis[:, axis, side] for side in (0, 1) for axis in (0, 1)]
    corners = np.array([ends[(ends @ way).argmax()] for ends, way in zip(own_ends, outwards, strict=True)])
    if not group:
        return corners
    steps, inside = 0.1 * outwards * np.ptp(corners, axis=0), group[0][indices]
    return np.array([_edge_point(surface, *pair, level, inside) for pair in zip(corners, steps, strict=True)])


def _traced(surface: Surface, corners: Floats, inside: Floats, level: float, count: int) -> Floats:
    """Keeps splitting the longest side at right angles, as MINUIT does. Unlike rays, that follows a bent region."""
    edge, scale = list(corners), np.ptp(corners, axis=0)
    for _ in range(count - len(edge)):
        sides = (np.roll(edge, -1, axis=0) - edge) / scale
        longest = int(np.hypot(*sides.T).argmax())
        middle = edge[longest] + sides[longest] * scale / 2
        outwards = np.array([sides[longest, 1], -sides[longest, 0]]) * scale
        edge.insert(longest + 1, _edge_point(surface, middle, outwards, level, inside))
    return np.array([*edge, edge[0]])


def _edge_point(surface: Surface, middle: Floats, outwards: Floats, level: float, inside: Floats) -> Floats:
    """Where the line through the middle of a side meets the contour, or else a bound, confirmed by a fit there."""
    place = _edge_estimate(surface, middle, outwards, level, inside)
    if abs(math.sqrt(surface.twice_delta(place)[0]) - level) > _ON_EDGE and place is not middle:
        surface.twice_delta(place := _edge_estimate(surface, place, outwards, level, inside))
    return place


def _edge_estimate(surface: Surface, middle: Floats, outwards: Floats, level: float, inside: Floats) -> Floats:
    lower, upper = surface.fitter.lower[surface.indices], surface.fitter.upper[surface.indices]
    at_middle = surface.twice_delta(middle)
    sign = 1.0 if at_middle[0] < level**2 else -1.0
    # In the hole of a ring, the region lies further out.
    is_in_hole = sign < 0 and at_middle[1] @ outwards < 0 and at_middle[0] > (level + _ON_EDGE) ** 2
    direction = outwards if is_in_hole else sign * outwards

    def place(distance: float) -> Floats:
        return np.clip(middle + distance * direction, lower, upper)

    def probe(distance: float) -> tuple[float, float]:
        rise, gradient = surface.twice_delta(place(distance)) if distance else at_middle
        root = math.sqrt(rise)
        return sign * (root - level), sign * float(gradient @ direction) / (2 * root) if root else math.nan

    moving = direction != 0
    room = float(((np.where(direction > 0, upper, lower) - middle)[moving] / direction[moving]).min())
    if room <= 0:
        return middle
    excess, slope = probe(0.0)
    newton = -excess / slope if slope > 0 else math.inf
    if -excess < _ON_EDGE and 0 <= newton < min(room, 0.1):
        return place(newton)
    found = crossing(probe, 0.0, newton if 0 < newton < 0.5 else 0.03, room if sign > 0 else min(room, 2.0))
    if is_in_hole and found is not None and surface.twice_delta(within := place(1.02 * found))[0] < level**2:
        return _edge_estimate(surface, within, outwards, level, inside)
    if found is None and sign < 0:  # the line missed a thin region, so head for its minimum instead
        direction = inside - middle
        found, room = crossing(probe, 0.0, 0.1, 1.0), 1.0
    return place(room * (1 + 1e-12) if found is None else found)
