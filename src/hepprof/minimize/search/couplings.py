"""Starts for the parameters of formulas that turn back, such as couplings and effective operators."""

import math
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.search.pool import Cases, Moves, Pool, changed
from hepprof.minimize.search.scatter import STRATA, Scatter, bell

# The other minimum of a parabola is twice as far as its vertex, so steps of less than a factor 2 find it.
_LADDER = 0.5 * 1.8 ** np.arange(30)
_REACH, _REACH_IN_ERRORS = 30.0, 1000.0
_SCATTER_RISE = 10.0  # in -ln L: scattered starts spread as far as a single parameter can go for this
_FURTHEST = 64.0  # and some up to this many times further, to come in from every direction
_CALM, _PARABOLIC = 3.0, 0.3  # standard deviations; and the share of the slope there by which a parabola may be off
_PARABOLOIDS: WeakKeyDictionary[Minimum, bool] = WeakKeyDictionary()


class Couplings(Scatter):
    """Looks along each parameter for a place beyond a ridge, and scatters starts until new minima stop appearing."""

    is_persistent = True

    def __init__(self, indices: Indices) -> None:
        self.indices = self.coordinates = indices

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, free = pool.cases, self.indices[~pool.cases.held[self.indices]]
        if not len(free):
            return
        spreads = pool.notes.setdefault("spreads", np.ones((len(pool.x), len(free))))
        rows = np.flatnonzero((pool.nll[pool.improved] < math.inf) & ~self._is_calm(pool, free))
        if len(case := pool.improved[rows]):
            curvatures = abs(pool.hessians(free, rows).diagonal(axis1=1, axis2=2))
            errors = np.where((curvatures > 1e-20) & (curvatures < 1e24), curvatures, 1.0) ** -0.5
            rows, indices = case.repeat(len(free)), np.tile(free, len(case))
            moves, reaches = _along(pool, rows, indices, errors.ravel())
            spreads[case] = reaches.reshape(errors.shape)
            yield moves
            # Squares do not know the sign of all parameters together.
            yield Moves(case, np.where(np.isin(np.arange(len(cases.held)), free), -pool.x[case], pool.x[case]))
        if len(free) > 1:
            yield from self.scatter(pool, case, np.full(len(case), STRATA + 2 * len(free)))

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        x = pool.x[case]
        x[:, free] += bell(shares) * pool.notes["spreads"][case] * _FURTHEST ** (kinds.sum(axis=1, keepdims=True) % 1)
        return Moves(case, x)

    def _is_calm(self, pool: Pool, free: Indices) -> Mask:
        """The improved cases that are conditional fits within a paraboloid around a global minimum without a rival.

        Each separate region below a level holds a minimum. With one minimum there is one region, and if that is
        an ellipsoid, a cut through it has one minimum too. The profiles of all the coefficients share this test.
        """
        guide, nll = pool.cases.guide, pool.nll[pool.improved]
        if pool.round or not (guide and pool.cases.is_conditional) or guide.others or guide.problem.held[free].any():
            return np.zeros(len(nll), dtype=bool)
        if guide not in _PARABOLOIDS:
            _PARABOLOIDS[guide] = not guide.alternatives and _is_paraboloid(pool.cases, guide, self.indices)
        return (guide.nll - 1e-3 < nll) & (nll < guide.nll + _CALM**2 / 2) & _PARABOLOIDS[guide]


def _is_paraboloid(cases: Cases, minimum: Minimum, indices: Indices) -> bool:
    """Whether the curvature predicts the gradient some standard deviations along each parameter's profile."""
    metric, outer = minimum.metric, minimum.point.size
    indices = indices[~minimum.problem.held[indices]]
    steps = np.array([metric.solve(1.0 * (np.arange(outer) == index)) for index in indices])
    variances = steps[np.arange(len(indices)), indices]
    if not (variances > 0).all():
        return False
    steps = np.concatenate([steps, -steps]) * (_CALM / np.sqrt(np.tile(variances, 2)))[:, None]
    x = np.tile(minimum.x, (len(steps), 1))
    x[:, :outer] += steps
    found = cases.evaluate(np.zeros(len(x), np.intp), x)
    if not ((found.x == x)[:, :outer].all() and (found.nll < math.inf).all()):  # beyond a bound
        return False
    pairs = zip(found.gradient[:, :outer], steps, strict=True)
    return all(np.linalg.norm(metric.whiten(g - minimum.curvature @ step)) < _PARABOLIC * _CALM for g, step in pairs)


def _along(pool: Pool, case: Indices, index: Indices, errors: Floats) -> tuple[Moves, Floats]:
    """For pairs of a case and a parameter: where on each side -ln L starts to fall again, and how far it stays low."""
    cases, here = pool.cases, pool.x[case, index]
    sizes = np.maximum(abs(here), 1.0)
    distances = np.minimum(errors, sizes)[:, None] * _LADDER
    sides = np.array([-1.0, 1.0])[:, None]
    values = (here + (sides * distances[:, None]).T).clip(cases.lower[index], cases.upper[index]).T
    tried = (distances < np.maximum(_REACH * sizes, _REACH_IN_ERRORS * errors)[:, None])[:, None]
    tried = tried & (np.diff(values, axis=2, prepend=here[:, None, None].repeat(2, axis=1)) != 0)
    rows = tried.nonzero()[0]
    x = changed(pool.x[case[rows]], index[rows], values[tried])
    found = cases.evaluate(case[rows], x)
    slopes, rises = np.zeros(values.shape), np.full(values.shape, math.inf)
    slopes[tried], rises[tried] = found.gradient[np.arange(len(x)), index[rows]], found.nll - pool.nll[case[rows]]
    falling = (sides * slopes < -1e-9 / errors[:, None, None]) & (rises < math.inf)
    falling[..., 1:] &= ~falling[..., :-1].copy()
    spreads = np.where(rises < _SCATTER_RISE, abs(values - here[:, None, None]), 0.0).max(axis=(1, 2))
    spreads = np.minimum(np.maximum(spreads, distances[:, 0]), _REACH * np.maximum(sizes, errors))
    return Moves(case[rows[falling[tried]]], x[falling[tried]]), spreads
