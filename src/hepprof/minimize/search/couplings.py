"""Starts for the parameters of formulas that turn back, such as couplings and effective operators."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.curvature.blocks import unit_vector
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.many import fit_many
from hepprof.minimize.search.forms import degree_of
from hepprof.minimize.search.pool import Cases, Moves, Pool, changed
from hepprof.minimize.search.scatter import STRATA, Scatter, bell

# The other minimum of a parabola is twice as far as its vertex, so steps of less than a factor 2 find it.
_LADDER = 0.5 * 1.8 ** np.arange(30)
_REACH, _REACH_IN_ERRORS = 30.0, (1e3, 1e5)  # times a value; for templates at least, and for other models
_SCATTER_RISE = 10.0  # in -ln L: near starts spread as far as a single parameter can go for this
_FURTHEST = 64.0  # and some up to this many times further, to come in from every direction
_CALM, _STRAIGHT = 3.0, 30.0  # standard deviations
_PARABOLIC = 0.2  # the share of a slope or a rise by which a parabola may be off
_UNKNOWN_ERROR = 1e-3  # at a cusp or a flat start, beside which -ln L may fall at once
_LOOSE = 3.0  # an error over that with all else held
_GOOD_FIT = 10.0  # in -ln L
_FEW_STARTS, _MANY_STARTS = 3, 4 * STRATA
_PARABOLOIDS: WeakKeyDictionary[Minimum, bool] = WeakKeyDictionary()


class _Spreads(NamedTuple):
    """By case, where starts go from the lowest minimum: `near` it in each parameter, or on a distant ellipsoid.

    A minimum `is_tame` if -ln L is a parabola so far out that near starts would only come back. If the fit is good
    too, only a symmetry makes another, and the opposite point of the ellipsoid lies in its basin; so few starts do.
    One that `is_precise` in any parameter has ridges so high that basins are small, once there is a second one.
    """

    near: Floats
    centres: Floats
    axes: Floats
    is_tame: Mask
    is_precise: Mask

    @classmethod
    def unknown(cls, cases: int, size: int) -> "_Spreads":
        axes = np.tile(np.eye(size), (cases, 1, 1))
        return cls(np.ones((cases, size)), np.zeros((cases, size)), axes, *np.zeros((2, cases), dtype=bool))


class Couplings(Scatter):
    """Looks along each parameter for a place beyond a ridge, and scatters starts until new minima stop appearing."""

    is_persistent = True

    def __init__(self, indices: Indices) -> None:
        self.indices = self.coordinates = indices

    def moves(self, pool: Pool) -> Iterator[Moves]:
        if not len(free := self.indices[~pool.cases.held[self.indices]]):
            return
        known, starts = pool.notes.get("spreads"), np.zeros(len(pool.x), dtype=np.intp)
        if known and len(rough := np.intersect1d(np.flatnonzero(known.is_precise), pool.distinct_rises()[0])):
            starts[rough], known.is_precise[rough] = _MANY_STARTS + 2 * len(free), False
        if len(rows := np.flatnonzero((pool.nll[pool.improved] < math.inf) & ~self._is_calm(pool, free))):
            known = pool.notes["spreads"] = known or _Spreads.unknown(len(pool.x), len(free))
            yield from self._mirrored(pool, rows, free, known)
            case = pool.improved[rows]
            starts[case] += STRATA + 2 * len(free)
            if not pool.round:
                starts[case[known.is_tame[case] & (pool.misfit(case) < _GOOD_FIT)]] = _FEW_STARTS
        if len(free) > 1:
            yield from self.scatter(pool, np.arange(len(starts)), starts)

    def _mirrored(self, pool: Pool, rows: Indices, free: Indices, known: _Spreads) -> Iterator[Moves]:
        """Starts beyond a ridge in one parameter, or in all. It fills in what is `known` of these improved cases."""
        cases, case = pool.cases, pool.improved[rows]
        x, curvatures = pool.x[case], abs(pool.hessians(free).diagonal(axis1=1, axis2=2)[rows])
        is_curved = (curvatures > 1e-20) & (curvatures < 1e24)
        errors = np.where(is_curved, curvatures, 1.0) ** -0.5
        reaches, is_straight = np.maximum(abs(x[:, free]), 1.0) * _REACH, np.zeros(errors.shape, dtype=bool)
        if total := _total(cases, case, x, free):
            # A positive quadratic yield of n events is back at its value within 4 √n errors.
            events, slopes, squares = total
            reaches = np.maximum(reaches, np.maximum(4 * np.sqrt(events), _REACH_IN_ERRORS[0]) * errors)
            known.centres[case], known.axes[case] = _ellipsoid(slopes, squares, 3 * np.sqrt(events), reaches)
            if _is_quadratic(cases.likelihood):
                returns = -2 * slopes / np.where(along := squares.diagonal(axis1=1, axis2=2), along, math.inf)
                is_straight = _is_straight(pool, case, free, errors, returns)
        else:
            reaches = np.maximum(reaches, _REACH_IN_ERRORS[1] * errors)
        errors[~is_curved] = _UNKNOWN_ERROR
        known.near[case], bends, (own, columns) = _CALM * errors, errors.copy(), (~is_straight).nonzero()
        if len(own):
            moves, known.near[case[own], columns], bends[own, columns] = _along(
                pool, case[own], free[columns], errors[own, columns], reaches[own, columns]
            )
            yield moves
        known.is_tame[case] = is_straight.all(axis=1)
        known.is_precise[case] |= is_straight.any(axis=1) & (not pool.round)
        if known.is_tame[case].any():
            known.is_tame[case] &= (pool.errors(free)[rows] < _LOOSE * errors).all(axis=1)
        # Squares do not know the sign of all parameters together, nor does an amplitude that they can turn round.
        yield Moves(case, np.where(np.isin(np.arange(len(cases.held)), free), -x, x))
        if not total:
            known.axes[case] = _REACH * bends[:, None] * np.eye(len(free))
        elif len(free) > 1:
            x[:, free] += 2 * known.centres[case]
            yield Moves(case, x)

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        x, known, way, kind = pool.x[case], pool.notes["spreads"], bell(shares), kinds.sum(axis=1, keepdims=True)
        near = way * known.near[case] * _FURTHEST ** (kind % 1)
        way *= (0.7 + kind % 1) / np.linalg.norm(way, axis=1, keepdims=True)
        far = known.centres[case] + (known.axes[case] @ way[..., None])[..., 0]
        # Where near starts get as far, they find more. Later digits of a draw are as good as another one.
        is_beyond = (np.linalg.norm(known.axes, axis=2) > _FURTHEST / 2 * known.near).any(axis=1)
        is_far = known.is_tame[case, None] | (is_beyond[case, None] & (64 * kind % 1 < 0.5))
        x[:, free] += np.where(is_far, far, near)
        return Moves(case, x)

    def _is_calm(self, pool: Pool, free: Indices) -> Mask:
        """The improved cases that are conditional fits within a paraboloid around a global minimum without a rival.

        Each separate region below a level holds a minimum. With one minimum there is one region, and if that is
        an ellipsoid, a cut through it has one minimum too. The profiles of all the coefficients share this test.
        """
        guide, nll = pool.cases.guide, pool.nll[pool.improved]
        if (
            pool.round
            or not (guide and pool.cases.is_conditional)
            or guide.has_rivals
            or guide.problem.held[free].any()
        ):
            return np.zeros(len(nll), dtype=bool)
        if guide not in _PARABOLOIDS:
            _PARABOLOIDS[guide] = not guide.alternatives and _is_paraboloid(pool.cases, guide, self.indices)
        return (guide.nll - 1e-3 < nll) & (nll < guide.nll + _CALM**2 / 2) & _PARABOLOIDS[guide]


def _is_paraboloid(cases: Cases, minimum: Minimum, indices: Indices) -> bool:
    """Whether the curvature predicts -ln L and its gradient some standard deviations along each parameter's profile."""
    outer, indices = minimum.point.size, indices[~minimum.problem.held[indices]]
    steps = np.array([minimum.metric.solve(unit_vector(outer, index)) for index in indices.tolist()])
    variances = steps[np.arange(len(indices)), indices]
    if not (variances > 0).all():
        return False
    steps *= (_CALM / np.sqrt(variances))[:, None]
    x = np.tile(minimum.x, (len(steps), 1))
    x[:, :outer] += steps
    if not all(minimum.problem.contains(minimum.x[:outer] + side * abs(steps).max(axis=0)) for side in (-1, 1)):
        return False
    found = cases.evaluate(np.zeros(len(x), np.intp), x)
    if not (abs(2 * (found.nll - minimum.nll) / _CALM**2 - 1) < _PARABOLIC).all():
        return False
    misses = (
        minimum.metric.whiten(g - minimum.curvature @ step)
        for g, step in zip(found.gradient[:, :outer], steps, strict=True)
    )
    return all(miss.dot(miss) < (_PARABOLIC * _CALM) ** 2 for miss in misses)


def _is_quadratic(likelihood: Likelihood) -> bool:
    if "quadratic" not in likelihood.cache:
        likelihood.cache["quadratic"] = all(degree_of(one) <= 2 for p in likelihood.all_parts for one in p.scales())
    return bool(likelihood.cache["quadratic"])


def _total(cases: Cases, case: Indices, x: Floats, free: Indices) -> tuple[Floats, Floats, Floats] | None:
    """The number of events, and the gradient and Hessian of its expectation. None unless all are templates, or points.

    For templates that is -ln L without data. For points it is how far that lies above -ln L with them, so that each
    counts for as many events as would give its relative error.
    """
    likelihood, first, held = cases.likelihood, np.zeros_like(case), np.ones(x.shape[1], dtype=bool)
    parts: list[Any] = likelihood.parts
    if parts:
        from hepprof.model.parametric.points import PointsChannel

        if likelihood.templates or not all(isinstance(part, PointsChannel) for part in parts):
            return None
    empty: list[Any] = [[part.holding(np.zeros(part.size))] for part in parts]
    nothing = Datasets(empty or [np.zeros_like(cases.counts(case[:1]))], likelihood.data.centres[None])
    total = fit_many(likelihood, x, held, cases.lower, cases.upper, data=nothing, which=first, curvature=True)
    events, slopes, squares = 2 * total.nll if parts else cases.counts(case).sum(axis=1), *total[-2:]
    if parts:
        fitted = cases.evaluate(case, x, curvature=True)
        slopes, squares = slopes - fitted.gradient, squares - fitted.curvature
    slopes, squares = np.nan_to_num(slopes[:, free]), np.nan_to_num(squares[:, free[:, None], free])
    return events[:, None].clip(1.0, 1e30), slopes, squares


def _ellipsoid(slopes: Floats, squares: Floats, scatter: Floats, reaches: Floats) -> tuple[Floats, Floats]:
    """The centre and the axes of the surface on which a total stays as it is, or within its `scatter`.

    Any good fit lies near it, however many errors away. Along a direction without a square it ends at the `reaches`.
    """
    values, vectors = np.linalg.eigh(squares * reaches[:, None] * reaches[..., None])
    inverse_root = (vectors / np.sqrt(np.maximum(abs(values), scatter))[:, None]) @ vectors.swapaxes(1, 2)
    centres, axes = -(inverse_root @ (slopes * reaches)[..., None]), reaches[..., None] * inverse_root
    return (axes @ centres)[..., 0], axes * np.sqrt((centres**2).sum(axis=1) + 2 * scatter)[..., None]


def _is_straight(pool: Pool, case: Indices, free: Indices, errors: Floats, returns: Floats) -> Mask:
    """By case and parameter, whether quadratic yields hide no minimum along it.

    Then -ln L is a parabola far out on both sides, and no lower than that at the step where the total `returns`.
    """
    cases, here = pool.cases, pool.x[case[:, None], free]
    returns = np.where(np.isfinite(returns) & (abs(returns) > errors), returns, errors)
    values = (here + np.array([-_STRAIGHT * errors, _STRAIGHT * errors, returns])).clip(
        cases.lower[free], cases.upper[free]
    )
    owners, index = (np.broadcast_to(one, values.shape).ravel() for one in (case[:, None], free))
    found = cases.evaluate(owners, changed(pool.x[owners], index, values.ravel()))
    parabola = ((values - here) / errors) ** 2 + 1e-300
    rises = 2 * (found.nll - pool.nll[owners]).reshape(values.shape) / parabola
    slopes = found.gradient[np.arange(len(index)), index].reshape(values.shape) * (values - here) / parabola
    is_parabolic = np.maximum(abs(rises - 1), abs(slopes - 1))[:2] < _PARABOLIC
    return np.asarray(is_parabolic.all(axis=0) & (rises[2] > 0.5))


def _along(pool: Pool, case: Indices, index: Indices, errors: Floats, reaches: Floats) -> tuple[Moves, Floats, Floats]:
    """For pairs of a case and a parameter: where on each side -ln L starts to fall again, how far it stays low, and
    how far it stays a parabola."""
    cases, here = pool.cases, pool.x[case, index]
    sizes = np.maximum(abs(here), 1.0)
    distances = np.minimum(errors, sizes)[:, None] * _LADDER
    sides = np.array([-1.0, 1.0])[:, None]
    values = (here + (sides * distances[:, None]).T).clip(cases.lower[index], cases.upper[index]).T
    tried = (distances < reaches[:, None])[:, None]
    tried = tried & (np.diff(values, axis=2, prepend=here[:, None, None].repeat(2, axis=1)) != 0)
    rows = tried.nonzero()[0]
    x = changed(pool.x[case[rows]], index[rows], values[tried])
    found = cases.evaluate(case[rows], x)
    slopes, rises, ways = np.zeros(values.shape), np.full(values.shape, math.inf), abs(values - here[:, None, None])
    slopes[tried], rises[tried] = found.gradient[np.arange(len(x)), index[rows]], found.nll - pool.nll[case[rows]]
    falling = (sides * slopes < -1e-9 / errors[:, None, None]) & (rises < math.inf)
    falling[..., 1:] &= ~falling[..., :-1].copy()
    spreads = np.where(rises < _SCATTER_RISE, ways, 0.0).max(axis=(1, 2))
    spreads = np.minimum(np.maximum(spreads, distances[:, 0]), _REACH * np.maximum(sizes, errors))
    is_bent = tried & ~(abs(2 * rises * (errors[:, None, None] / (ways + 1e-300)) ** 2 - 1) < _PARABOLIC)
    bends = np.where(is_bent, ways, reaches[:, None, None] / _REACH).min(axis=(1, 2))
    return Moves(case[rows[falling[tried]]], x[falling[tried]]), spreads, np.maximum(bends, spreads / _REACH)
