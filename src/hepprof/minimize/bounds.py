"""What a parameter that ended on its bound adds to the errors of the others.

It can still move inwards, against the slope that presses it. So the others' profile intervals are wider on one side
than if it were held. It gets the variance that reproduces that wider side, in the quadratic approximation, for the
parameter that follows it most. With no slope this is its full variance, as just inside the bound; with a steep slope
it is zero. The errors are therefore continuous in the data.
"""

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.evaluation import Evaluation
from hepprof.minimize.local.metric import FLAT, Metric

_SWEEPS = 30
# In units of a parameter's own curvature: a stiffness that holds it, and the least that keeps the algebra regular.
_HELD, _LEAST = 1e12, 10 * FLAT


def covariance_from_bounds(point: Evaluation, metric: Metric, variances: Floats, bounded: Indices) -> Floats:
    """A matrix U, of which `U Uᵀ` is to be added to the covariance.

    Args:
        point: The minimum, with its curvature.
        metric: The factor of that curvature, with the `bounded` parameters pinned.
        variances: The diagonal of its inverse.
        bounded: The parameters that a slope presses against a bound.
    """
    columns = np.array([point.curvature[index] for index in bounded])
    response = -np.array([metric.solve(column) for column in columns]).T
    # How far the others follow, in their own errors.
    following = response[variances > 0] / np.sqrt(variances[variances > 0])[:, None]
    response[bounded, np.arange(len(bounded))] = 1.0
    slopes = abs(point.gradient[: point.size] @ response)
    # Units in which each one alone, with all else held, raises -ln L by about a half.
    unit = 1 / (np.sqrt(abs(columns[np.arange(len(bounded)), bounded])) + slopes + 1e-150)
    values, vectors = np.linalg.eigh(columns @ response * unit * unit[:, None])
    schur, following, slopes = (vectors * values.clip(_LEAST)) @ vectors.T, following * unit, slopes * unit
    stiffness = 2 * slopes * (slopes + np.sqrt(slopes**2 + schur.diagonal()))  # a start: each one's own interval
    for _ in range(_SWEEPS):
        previous, stiffness = stiffness, _stiffness(schur, following, slopes, stiffness)
        if len(bounded) == 1 or np.allclose(stiffness, previous, rtol=1e-3):
            break
    loose = stiffness < _HELD
    root = np.linalg.cholesky((schur + np.diag(stiffness))[np.ix_(loose, loose)])
    return np.asarray(np.linalg.solve(root, (response * unit)[:, loose].T).T)


def _stiffness(schur: Floats, following: Floats, slopes: Floats, stiffness: Floats) -> Floats:
    """The curvature that stands in for each one's slope, when the rest have their present `stiffness`."""
    covariance = np.linalg.inv(schur + np.diag(stiffness))
    own, cross = covariance.diagonal(), following @ covariance
    curvature = np.where(stiffness < 1e4, 1 / own - stiffness, schur.diagonal()).clip(_LEAST)
    # With this one held and the rest free: the others' variances, and from those how far each follows it.
    held = (1 + (cross * following).sum(axis=1, keepdims=True) - cross**2 / own).clip(1)
    rate = (abs(cross) / own / np.sqrt(held)).max(axis=0, initial=0.0)
    leaves = rate > slopes  # otherwise it stays on the bound throughout every other interval
    g, c, w = slopes[leaves], curvature[leaves], rate[leaves]
    # The end of the interval maximises r + w k, where r² = 1 - 2 g k - c k² and k is the move inwards.
    r = np.sqrt((c + g**2) / (c + w**2))
    k = (w**2 - g**2) / ((c + w**2) * (g + w * r))
    variance = (k**2 * (w**2 - c) + 2 * k * (w * r - g)) / w**2
    found = np.full(len(slopes), _HELD)
    found[leaves] = (1 / variance.clip(1 / _HELD / 2) - c).clip(0, _HELD)
    return found
