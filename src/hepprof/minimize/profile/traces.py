"""A whole scan of a small model with envelopes at once: each function is traced along it in compiled code.

The best function of each category is then fitted with all the rest. Where categories share more than the scanned
parameter, other combinations are ruled out on quadratics, as in a single fit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.evaluation import HESSIAN
from hepprof.minimize.local.local import local_minimum
from hepprof.minimize.local.migrad import EDM_GOAL
from hepprof.minimize.local.plain import Minima, plain_minima
from hepprof.minimize.problem import Problem
from hepprof.minimize.profile.profile import Profile, ProfilePoint
from hepprof.minimize.search.basins import lowest_minimum
from hepprof.minimize.search.choices import shared_parameters
from hepprof.minimize.search.combinations import Quadratics, promising_combinations
from hepprof.minimize.search.sketches import GAIN, Search, quadratic_at

_MAX_ROUNDS = 6
_SHOWN = 5.0  # a plot shows functions about this far above the lowest -ln L
_TRUSTED = 0.5  # standard deviations that the shared parameters may move before the functions are fitted again


def traced_points(profile: Profile, sides: Sequence[list[float]]) -> list[ProfilePoint]:
    """The conditional minima that can be had this way. Each side runs outwards from the best fit."""
    fitter, index = profile.fitter, profile.index
    likelihood, values = fitter.likelihood, [value for side in sides for value in side]
    if not (likelihood.envelopes and values and fitter.minimizer == "newton+migrad"):
        return []
    if fitter.held[likelihood.envelopes.positions].all() or likelihood.linked is None:
        return []
    held = fitter.held.copy()
    held[index] = True
    search = Search(likelihood, fitter.start, held, fitter.lower, fitter.upper)
    shared = shared_parameters(search).tolist() if len(likelihood.categories) > 1 else []
    tracer = _Tracer(profile, search, np.array([index, *shared]))
    x, follows = profile.best.x[None].repeat(len(values), axis=0), [i > 0 for side in sides for i in range(len(side))]
    x[:, index] = values
    if shared:  # for a start, they go where they would with the functions of the best fit
        x[:, shared] = plain_minima(likelihood, search.box, x, tracer.watched[:1], 1e-2, np.array(follows)).x[:, shared]
    found: list[ProfilePoint] = []
    for _ in range(_MAX_ROUNDS):
        points, x = tracer.round(x, np.array(follows))
        found, follows = found + points, [False] * len(x)
        if not len(x):
            break
    return found


class _Options(NamedTuple):
    """The functions' minima by (point, choice, option), as quadratics in the shared parameters around `x`.

    For each choice, `minima` has the parameters `own` by (option, point). At the `possible` points every function
    describes the data.
    """

    x: Floats
    values: Floats
    slopes: Floats
    bends: Floats
    own: list[Indices]
    minima: list[Floats]
    possible: Mask

    def starts(self, points: Indices, chosen: Indices) -> Floats:
        """At those points, with the options `chosen` by (row, choice)."""
        starts = self.x[points]
        for own, minima, options in zip(self.own, self.minima, chosen.T, strict=True):
            starts[:, own] = minima[options, points]
        return starts


@dataclass(frozen=True, eq=False)
class _Tracer:
    """`watched` are the scanned parameter and the shared ones."""

    profile: Profile
    search: Search
    watched: Indices

    def round(self, x: Floats, follows: Mask) -> tuple[list[ProfilePoint], Floats]:
        """The points that are settled, and better starts for those that need another round."""
        options, watched = self._options(x, follows), self.watched
        points = options.possible.nonzero()[0]
        values = options.values[points]
        fits = self._fits(options.starts(points, values.argmin(axis=2)))
        rises, is_settled, again = values - values.min(axis=2, keepdims=True), np.isfinite(fits.values), []
        for row in is_settled.nonzero()[0].tolist() if len(watched) > 1 else ():
            if (better := self._better(options, points[row], fits, row, rises[row])) is not None:
                is_settled[row] = False
                again.append(better)
        curvatures = (fits.bends[:, 0] * fits.tangents[:, watched]).sum(axis=1)
        numbers = (column.tolist() for column in (fits.x[:, watched[0]], fits.values, fits.slopes[:, 0], curvatures))
        found = map(ProfilePoint, *numbers, fits.tangents, fits.x, fits.values[:, None, None] + rises)
        return list(compress(found, is_settled.tolist())), np.array(again)

    def _options(self, x: Floats, follows: Mask) -> _Options:
        search, size = self.search, len(self.watched)
        envelopes, categories = search.envelopes, search.likelihood.categories
        shape = len(x), *envelopes.free_counts.shape
        values, slopes, bends = np.full(shape, math.inf), np.zeros((*shape, size)), np.zeros((*shape, size, size))
        options = _Options(x, values, slopes[..., 1:], bends[..., 1:, 1:], [], [], np.ones(len(x), dtype=bool))
        for row, position in enumerate(envelopes.positions.tolist()):
            part, own, inside, among = search, np.arange(x.shape[1]), self.watched, np.arange(size)
            if len(categories) > 1:
                category = next(category for category in categories if position in category.parameters)
                part, own, (inside, among) = search.within(category), category.parameters, category.share_of(inside)
            minima = x[None, :, own].repeat(shape[2], axis=0)
            minima[:, :, part.envelopes.positions[0]] = np.arange(shape[2])[:, None]
            first = int(search.start[position]) if search.held[position] else 0
            tried = slice(first, first + (1 if search.held[position] else len(envelopes.choices[row].options)))
            found = part.sketches(minima[tried], inside, math.inf, _SHOWN, follows)
            count = len(minima[tried]), len(x)
            minima[tried], values[:, row, tried] = found.x.reshape(*count, -1), found.values.reshape(count).T
            if size > 1:
                spread = np.eye(size)[among]
                slopes[:, row, tried] = (found.slopes @ spread).reshape(*count, size).swapaxes(0, 1)
                bends[:, row, tried] = (spread.T @ found.bends @ spread).reshape(*count, size, size).swapaxes(0, 1)
            options.own.append(own)
            options.minima.append(minima)
            np.logical_and(options.possible, values[:, row, tried].max(axis=1) < math.inf, out=options.possible)
        return options

    def _fits(self, starts: Floats) -> Minima:
        """Of the whole likelihood, with each row's functions. The value is NaN for what did not converge."""
        search, watched = self.search, self.watched
        fits = plain_minima(search.likelihood, search.box, starts, watched, EDM_GOAL)
        for row in np.isnan(fits.values).nonzero()[0].tolist():
            problem = Problem.of(search.likelihood, *search.box, starts[row])
            start = problem.evaluate(problem.moved(starts[row], np.zeros(starts.shape[1])), HESSIAN)
            if start.value == math.inf:
                continue
            if (minimum := local_minimum(problem, start)).valid and not problem.is_through_wall(minimum.point):
                minimum = lowest_minimum(minimum)
                _, fits.slopes[row], fits.bends[row] = quadratic_at(minimum, watched)
                point = self.profile.point_of(minimum)
                fits.x[row], fits.values[row], fits.tangents[row] = point.x, point.nll, point.tangent
        return fits

    def _better(self, options: _Options, point: int, fits: Minima, row: int, rises: Floats) -> Floats | None:
        """A start for another round, unless the fit in that row is the lowest. Then `rises` become those of refits."""
        search, shared, x, curvature = self.search, self.watched[1:], fits.x[row], fits.bends[row, 1:, 1:]
        if (moved := x[shared] - options.x[point, shared]) @ curvature @ moved > _TRUSTED**2:
            return np.array(x)
        order, rows = rises.argsort(axis=1, kind="stable"), np.arange(len(rises))  # the chosen options first
        values, slopes, bends = (
            terms[point][rows[:, None], order] for terms in (options.values, options.slopes, options.bends)
        )
        values, slopes = values + (slopes + bends @ moved / 2) @ moved, slopes + bends @ moved
        changes = values - values[:, :1], slopes - slopes[:, :1], bends - bends[:, :1]
        box = search.lower[shared] - x[shared], search.upper[shared] - x[shared]
        quadratics = Quadratics(fits.slopes[row, 1:], curvature, *changes, *box)
        if promising := promising_combinations(quadratics):
            starts = options.starts(np.full(len(promising), point), order[rows, [chosen for chosen, _ in promising]])
            starts[:, shared] = x[shared] + [step for _, step in promising]
            if np.fmin.reduce((others := self._fits(starts)).values) < fits.values[row] - GAIN:
                return np.array(others.x[np.nanargmin(others.values)])
        rises[rows[:, None], order] = quadratics.single_changes(quadratics.present)[0].clip(0)
        return None
