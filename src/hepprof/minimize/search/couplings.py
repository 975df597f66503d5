"""Starts for the parameters of formulas that turn back, such as couplings and effective operators."""

import math
from collections.abc import Iterator
from typing import NamedTuple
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
_REACH = 30.0  # times a value
_REACH_IN_ERRORS = (1e3, 1e5)
_SCATTER_RISE = 10.0  # in -ln L: scattered starts spread as far as a single parameter can go for this
_FURTHEST = 64.0  # and some up to this many times further, to come in from every direction
_STRIDE = 4  # rungs; quadratic yields cannot turn back within so many without a sign at either end
_CALM, _TAME = 3.0, 10.0  # standard deviations
_PARABOLIC = 0.2  # the share of a slope or a rise by which a parabola may be off
_FAR = 0.5  # the share of the starts that is distant
_FEW_STARTS, _IN_ROUGH_LAND = 3, 4 * STRATA
_GOOD_FIT = 10.0  # in -ln L
_PARABOLOIDS: WeakKeyDictionary[Minimum, bool] = WeakKeyDictionary()


class _Spreads(NamedTuple):
    """By case, where starts go from the lowest minimum: `near` it in each parameter, or on a distant ellipsoid.

    A minimum `is_tame` if -ln L is a parabola so far out that near starts would only come back. If the fit
    is good too, only a symmetry makes another, and the opposite point of the ellipsoid lies in its basin. Such a case
    `is_spared` most starts, unless one of the few ends elsewhere.
    """

    near: Floats
    centres: Floats
    axes: Floats
    is_tame: Mask
    is_spared: Mask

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
        cases, free = pool.cases, self.indices[~pool.cases.held[self.indices]]
        if not len(free):
            return
        if (known := pool.notes.get("spreads")) is None:
            known = pool.notes["spreads"] = _Spreads.unknown(len(pool.x), len(free))
        rows = np.flatnonzero((pool.nll[pool.improved] < math.inf) & ~self._is_calm(pool, free))
        starts = np.zeros(len(pool.x), dtype=np.intp)
        if pool.round and len(rough := np.intersect1d(np.flatnonzero(known.is_spared), pool.distinct_rises()[0])):
            starts[rough], known.is_spared[rough] = _IN_ROUGH_LAND + 2 * len(free), False
        if len(case := pool.improved[rows]):
            curvatures = abs(pool.hessians(free, rows).diagonal(axis1=1, axis2=2))
            errors = np.where((curvatures > 1e-20) & (curvatures < 1e24), curvatures, 1.0) ** -0.5
            moves, *reaches = _along(pool, case.repeat(len(free)), np.tile(free, len(case)), errors.ravel())
            known.near[case], parabolic, bends = (reach.reshape(errors.shape) for reach in reaches)
            yield moves
            starts[case] += STRATA + 2 * len(free)
            if parabolic.all(axis=1).any() and _is_quadratic(cases.likelihood):
                known.is_tame[case] = (parabolic > _TAME * pool.errors(free, rows)).all(axis=1)
                if not pool.round:
                    known.is_spared[case] = known.is_tame[case] & (pool.misfit(case) < _GOOD_FIT)
                    starts[known.is_spared] = _FEW_STARTS
            # Squares do not know the sign of all parameters together, nor do amplitudes that can cancel.
            x = pool.x[case]
            yield Moves(case, np.where(np.isin(np.arange(len(cases.held)), free), -x, x))
            if len(free) > 1:
                known.centres[case], known.axes[case] = _same_total(cases, case, x, free, bends)
                x[:, free] += 2 * known.centres[case]
                yield Moves(case, x)
        if len(free) > 1:
            yield from self.scatter(pool, np.arange(len(starts)), starts)

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        x, known, way, kind = pool.x[case], pool.notes["spreads"], bell(shares), kinds.sum(axis=1, keepdims=True)
        near = way * known.near[case] * _FURTHEST ** (kind % 1)
        way *= (0.7 + kind % 1) / np.linalg.norm(way, axis=1, keepdims=True)
        far = known.centres[case] + (known.axes[case] @ way[..., None])[..., 0]
        x[:, free] += np.where(known.is_tame[case, None] | (64 * kind % 1 < _FAR), far, near)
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


def _along(pool: Pool, case: Indices, index: Indices, errors: Floats) -> tuple[Moves, Floats, Floats, Floats]:
    """For pairs of a case and a parameter: where on each side -ln L starts to fall again, how far it stays low, how
    far it is known to be a parabola, and where it is known to be none."""
    cases, here = pool.cases, pool.x[case, index]
    sizes = np.maximum(abs(here), 1.0)
    distances = np.minimum(errors, sizes)[:, None] * _LADDER
    sides, rungs = np.array([-1.0, 1.0])[:, None], np.arange(len(_LADDER))
    values = (here + (sides * distances[:, None]).T).clip(cases.lower[index], cases.upper[index]).T
    ladder = (distances < np.maximum(_REACH * sizes, _reach(cases, case) * errors)[:, None])[:, None]
    ladder = ladder & (np.diff(values, axis=2, prepend=here[:, None, None].repeat(2, axis=1)) != 0)
    # All by (pair, side, rung), in errors. The parabola stands in for the rungs that are left out.
    ways = abs(values - here[:, None, None]) / errors[:, None, None]
    slopes, rises = ways.copy(), np.where(ladder, ways**2 / 2, math.inf)
    top, left = (ladder * rungs).max(axis=2, keepdims=True), ladder.copy()
    coarse = ladder & ((top - rungs) % _STRIDE == 0)
    wanted = coarse & (rungs >= top - _STRIDE) if _is_quadratic(cases.likelihood) else ladder
    is_parabolic = ladder
    while wanted.any():
        rows, side, _ = wanted.nonzero()
        found = cases.evaluate(case[rows], changed(pool.x[case[rows]], index[rows], values[wanted]))
        slopes[wanted] = found.gradient[np.arange(len(rows)), index[rows]] * errors[rows] * sides[side, 0]
        rises[wanted], left[wanted] = found.nll - pool.nll[case[rows]], False
        # Going out, a ridge shows as a fall in the slope over the way. Going in, a parabola ends the doubt.
        ratios = np.where(rises < math.inf, slopes / ways, math.nan)
        before = np.concatenate([np.ones((len(here), 2, _STRIDE)), ratios[..., :-_STRIDE]], axis=2)
        turns = (coarse & ~(ratios > (1 - _PARABOLIC) * before)).any(axis=2, keepdims=True)
        is_parabolic = np.maximum(abs(ratios - 1), abs(2 * rises / ways**2 - 1)) < _PARABOLIC
        is_off = coarse & ~is_parabolic
        wanted = left & (turns | is_off[..., :_STRIDE].any(axis=2, keepdims=True))
        wanted[..., :-_STRIDE] |= left[..., :-_STRIDE] & is_off[..., _STRIDE:]
    falling = (slopes < -1e-9) & (rises < math.inf)
    falling[..., 1:] &= ~falling[..., :-1].copy()
    spreads = np.where(rises < _SCATTER_RISE, ways, 0.0).max(axis=(1, 2)) * errors
    spreads = np.minimum(np.maximum(spreads, distances[:, 0]), _REACH * np.maximum(sizes, errors))
    known = np.where(ladder & ~left, ways, 0.0)
    bends = np.where((known > 0) & ~is_parabolic, ways, known.max(axis=2, keepdims=True)).min(axis=2, keepdims=True)
    parabolic = np.where(is_parabolic & (ways <= bends), known, 0.0).max(axis=2).min(axis=1)
    rows = falling.nonzero()[0]
    return (
        Moves(case[rows], changed(pool.x[case[rows]], index[rows], values[falling])),
        spreads,
        parabolic * errors,
        bends.max(axis=(1, 2)) * errors,
    )


def _same_total(cases: Cases, case: Indices, x: Floats, free: Indices, bends: Floats) -> tuple[Floats, Floats]:
    """The centre, counted from `x`, and the axes of the ellipsoid on which templates expect as many events as at `x`.

    Any good fit lies near it, however many errors away. Other models get one that reaches beyond their `bends`.
    """
    likelihood = cases.likelihood
    if likelihood.templates is None or likelihood.parts:
        return np.zeros(bends.shape), _REACH * bends[:, None] * np.eye(len(free))
    # Without data, -ln L is the expected total.
    nothing = Datasets([np.zeros_like(cases.counts(case[:1]))], likelihood.data.centres[None])
    held, options = np.ones(x.shape[1], dtype=bool), {"data": nothing, "which": 0 * case}
    total = fit_many(likelihood, x, held, cases.lower, cases.upper, curvature=True, **options)
    slopes, curvature = total.gradient[:, free] * bends, total.curvature[:, free[:, None], free]
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature) * bends[:, None] * bends[..., None])
    scatter = 3 * np.sqrt(np.nan_to_num(total.nll, posinf=0.0).clip(1.0))[:, None]
    roots = np.sqrt(np.maximum(abs(values), scatter / _REACH**2))
    inverse_root = (vectors / roots[:, None]) @ vectors.swapaxes(1, 2)
    centres = -(inverse_root @ slopes[..., None])
    axes = bends[..., None] * inverse_root
    return (axes @ centres)[..., 0], axes * np.sqrt((centres**2).sum(axis=1) + 2 * scatter)[..., None]


def _reach(cases: Cases, case: Indices) -> Floats | float:
    """In errors. A positive quadratic yield of n events is back at its value within 4 √n of them."""
    if cases.likelihood.templates is None or cases.likelihood.parts:
        return _REACH_IN_ERRORS[1]
    return np.asarray(np.maximum(4 * np.sqrt(cases.counts(case).sum(axis=1)), _REACH_IN_ERRORS[0]))


def _is_quadratic(likelihood: Likelihood) -> bool:
    """Whether all yields are those of templates, at most quadratic in the parameters that scale them."""
    if "quadratic" not in likelihood.cache:
        scales = (formula for part in likelihood.all_parts for formula in part.scales())
        likelihood.cache["quadratic"] = not likelihood.components and all(degree_of(one) <= 2 for one in scales)
    return bool(likelihood.cache["quadratic"])
