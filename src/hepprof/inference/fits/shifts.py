"""Many refits around one minimum, each with one parameter shifted, which take their steps together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.evaluation import GRADIENT, Evaluation
from hepprof.minimize.covariance import Covariance
from hepprof.minimize.fitter import Attempt, Fitter
from hepprof.minimize.local import migrad
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.many import fit_many, gradients_at, minima
from hepprof.minimize.local.metric import Metric, RestrictedMetric, reused_metric
from hepprof.minimize.problem import Problem

MOST_OUTER = 600  # parameters, since the steps take the whole inverse curvature
_STEPS = 30
_ON_LEVEL = 1e-4  # in standard deviations
_PROGRESS = 0.6  # the share of its distance that a step may leave
_ROOM = 0.7  # the share of the way to its bound that a held value may go in one step


class Shifts(NamedTuple):
    """For each refit: the parameter that is held, its value or NaN, and a level in standard deviations. Unless that is
    0, the value is only a guess at where the profile reaches it."""

    indices: Indices
    places: Floats
    levels: Floats


def interval_ends(
    fitter: Fitter, best: Minimum, covariance: Covariance, indices: Sequence[int], level: float
) -> dict[int, list[Minimum]]:
    """By position, the conditional minima at which each parameter's profile reaches the level, for a `Profile`."""
    variances, found = covariance.variances(), dict[int, list[Minimum]]()
    held = np.array([index for index in indices if 0 < variances[index] < np.inf], dtype=np.intp).repeat(2)
    places = best.x[held] + level * np.sqrt(variances[held]) * np.resize([-1, 1], len(held))
    if len(held):
        for row, end in shifted_minima(
            fitter, best, covariance, Shifts(held, places, np.full(len(held), level))
        ).items():
            found.setdefault(int(held[row]), []).append(end)
    return found


def shifted_minima(fitter: Fitter, best: Minimum, covariance: Covariance, shifts: Shifts) -> dict[int, Minimum]:
    """The searched conditional minima by row, with MIGRAD's verdict. A row that needs a `Profile` is left out."""
    likelihood, bounds = fitter.likelihood, (fitter.lower, fitter.upper)
    if likelihood.envelopes or likelihood.is_weighted or fitter.minimizer == "migrad" or likelihood.outer > MOST_OUTER:
        return {}
    held = fitter.held | (np.arange(len(best.x)) == shifts.indices[:, None])
    easy, hard = _arrivals(fitter, best, covariance, shifts)
    starts = np.reshape([point.x for point in hard.values()], (len(hard), len(best.x)))
    found = dict(zip(hard, minima(likelihood, starts, held[list(hard)], *bounds, guide=best), strict=True))
    found |= _finished(fitter, best, shifts.indices, held, easy)
    attempts = {
        row: Attempt({index: minimum.x[index]}, minimum.x, minimum)
        for row, index in enumerate(shifts.indices.tolist())
        if (minimum := found.get(row)) and minimum.valid
    }
    searched = zip(attempts, fitter.searched(list(attempts.values()), best) if attempts else (), strict=True)
    return {
        row: minimum
        for row, minimum in searched
        if isinstance(minimum, Minimum)
        and not ((level := shifts.levels[row]) and abs((minimum.nll - best.nll) / level - level / 2) > 2 * _ON_LEVEL)
    }


def _finished(
    fitter: Fitter, best: Minimum, indices: Indices, held: Mask, easy: dict[int, Evaluation]
) -> dict[int, Minimum]:
    """MIGRAD's minimum from each of the easy points. The passes for its first steps are made in one batch."""
    shared, found = dict[int, tuple[Problem, Metric]](), dict[int, Minimum]()
    for row in (row for row in easy if indices[row] not in shared):
        problem = Problem.of(fitter.likelihood, held[row], fitter.lower, fitter.upper, best.x)
        pinned = problem.held | best.metric.pinned
        metric = reused_metric(best.metric, best.curvature, pinned) if best.metric.regular else None
        metric = metric or RestrictedMetric(best.metric, pinned, np.flatnonzero(pinned & ~best.metric.pinned))
        shared[indices[row]] = problem, metric
    trials = {row: x for row in easy if (x := migrad.first_trial(easy[row], shared[indices[row]][1])) is not None}
    points = np.reshape(list(trials.values()), (len(trials), len(best.x)))
    known = dict(zip(trials, gradients_at(fitter.likelihood, points, held[list(trials)]), strict=True))
    for row, start in easy.items():
        problem, metric = shared[indices[row]]
        end, valid, edm = migrad.finish(problem, start, metric, known.get(row))
        end = problem.evaluate(end.x, GRADIENT) if end is start else end  # a fit of many does not tell its barrier
        found[row] = Minimum(problem, end, best.curvature, metric, valid and problem.contains(end.x), edm)
    return found


@np.errstate(all="ignore")  # a row that is not finite drops out
def _arrivals(
    fitter: Fitter, best: Minimum, covariance: Covariance, shifts: Shifts
) -> tuple[dict[int, Evaluation], dict[int, Evaluation]]:
    """The converged points by row: those of the easy rows, then those of the hard ones.

    An easy row takes Newton steps on the minimum's curvature, for one gradient each. One that gains too little so,
    or meets a bound, is hard: it starts again, and each of its steps is a whole fit.
    """
    (indices, places, levels), likelihood, outer, on_level = (
        shifts,
        fitter.likelihood,
        best.point.size,
        shifts.levels > 0,
    )
    inverse, own = np.asarray(best.metric.inverse()), np.arange(len(best.x)) == indices[:, None]
    columns = {i: covariance.column(i) for i in set(indices.tolist())}
    tangents = np.array([np.append(inverse[i], columns[i][outer:]) if i < outer else columns[i] for i in indices])
    tangents[:, :outer] *= ~best.metric.pinned
    variances = tangents[own]
    tangents /= variances[:, None]
    # The minimum's factor leaves out the flat directions, along which the others would make up for such a shift.
    tangents[np.isin(indices, np.flatnonzero((best.metric.flat**2).sum(axis=1) > 1e-8))] = np.nan
    bounds = np.array([fitter.lower[indices], fitter.upper[indices]])
    places = np.where(on_level, places.clip(*best.x[indices] + _ROOM * (bounds - best.x[indices])), places)
    # The end of an interval stays on its own side of the minimum.
    bounds = np.where(on_level & (np.array([[1], [-1]]) * (places - best.x[indices]) > 0), best.x[indices], bounds)
    starts = np.where(own, places[:, None], best.x + (places - best.x[indices])[:, None] * tangents)
    x, left, is_hard = starts.copy(), np.full(len(starts), np.inf), np.zeros(len(starts), dtype=bool)
    rows, stepped = np.flatnonzero(np.isfinite(x).all(axis=1)), ~fitter.held & (np.arange(len(best.x)) < outer)
    arrivals: tuple[dict[int, Evaluation], dict[int, Evaluation]] = {}, {}
    for _ in range(_STEPS):
        if not len(rows):
            break
        is_hard |= (((x < fitter.lower) | (x > fitter.upper)) & stepped).any(axis=1)
        held = fitter.held | own[rows] | (stepped & ~is_hard[rows, None])
        fits = fit_many(likelihood, x[rows], held, fitter.lower, fitter.upper, near=True, fallback=False, guide=best)
        tangent, slopes = tangents[rows, :outer], fits.gradient[:, :outer] * ~(is_hard[rows, None] | own[rows, :outer])
        along = (slopes * tangent).sum(axis=1)
        step = ((along * variances[rows])[:, None] * tangent - slopes @ inverse) * ~own[rows, :outer]
        fall = -0.5 * (step * slopes).sum(axis=1)
        miss = np.where(on_level[rows], levels[rows] - np.sqrt(2 * (fits.nll - fall - best.nll)), 0.0)
        # What was pressed against a bound, or had no effect, must still be so.
        inwards = np.where(best.x[:outer] <= best.problem.lower, -slopes, slopes)
        inwards = np.where(best.problem.pinned(best.point), inwards, abs(slopes))
        is_sound = fits.converged & ~(inwards[:, best.metric.pinned & stepped[:outer]] > 0).any(axis=1)
        slope = fits.gradient[own[rows]] + along  # that of the profile
        is_sound &= ~on_level[rows] | (slope * (places - best.x[indices])[rows] > 0)
        arrived = is_sound & (fall < migrad.EDM_GOAL) & (abs(miss) < _ON_LEVEL)
        for k, row in zip(np.flatnonzero(arrived).tolist(), rows[arrived].tolist(), strict=True):
            arrivals[int(is_hard[row])][row] = point = Evaluation(fits.x[k], best.point.centres, outer, GRADIENT, None)
            point.value, point.gradient = float(fits.nll[k]), fits.gradient[k]
        move = np.where(miss == 0, 0.0, miss * (levels[rows] - miss) / slope)
        x[rows] = fits.x + move.clip(*_ROOM * (bounds[:, rows] - fits.x[own[rows]]))[:, None] * tangents[rows]
        x[rows, :outer] += step
        distance = fall + miss**2
        goes_on = is_sound & (distance < _PROGRESS * left[rows]) & np.isfinite(x[rows]).all(axis=1)
        left[rows], again = distance, rows[~(arrived | goes_on | is_hard[rows])]
        x[again], left[again], is_hard[again] = starts[again], np.inf, True
        rows = np.union1d(rows[goes_on & ~arrived], again)
    return arrivals
