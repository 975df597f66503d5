"""Many local fits at once: starts, toys, scan points, refits."""

import math
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.evaluation import FISHER, HESSIAN
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Minimum, local_minimum
from hepprof.minimize.local.migrad import EDM_GOAL
from hepprof.minimize.local.newton import descend
from hepprof.minimize.problem import Problem


class Fits(NamedTuple):
    """The ends of local fits, one in each row.

    Attributes:
        x: The parameters, the per-bin ones included.
        nll: -ln L at `x`; infinite if the data are impossible at the start, or need a negative expectation.
        edm: The estimated fall from `nll` to the minimum.
        converged: Whether `edm` is below the tolerance, at a point that is no saddle.
        gradient: By all parameters. For a held one it is the slope of the profile.
        curvature: The Hessian by the outer parameters, held ones included; without rows unless asked for.
    """

    x: Floats
    nll: Floats
    edm: Floats
    converged: Mask
    gradient: Floats
    curvature: Floats


def fit_many(
    likelihood: Likelihood,
    starts: Floats,
    held: Mask,
    lower: Floats,
    upper: Floats,
    *,
    data: Datasets | None = None,
    which: Indices | None = None,
    after: Indices | None = None,
    tolerance: float = EDM_GOAL,
    rivals: Floats | float = math.inf,
    curvature: bool = False,
) -> Fits:
    """Descend from each start to the nearest minimum. No row depends on another, except through `after`.

    MIGRAD has not judged these: pass each that a result reports to `finish`. A row that holds every outer
    parameter costs one pass, so this also evaluates many points.

    Args:
        likelihood: What is fitted.
        starts: A row of all parameters for each fit. Held ones stay as they are; free ones are clipped to the bounds.
        held: A mask over all parameters, or one for each row. An envelope's choice is always held, and so are
            the parameters of the functions not chosen.
        lower: The lower bounds of all parameters.
        upper: Their upper bounds.
        data: The datasets; by default the likelihood's own.
        which: For each row, the position of its dataset; by default that of the row.
        after: For each row, an earlier row whose minimum is the start of its free parameters, or -1.
        tolerance: The estimated fall in -ln L at which a fit ends. The default is MIGRAD's; 1e-2 serves to screen.
        rivals: A value of -ln L, or one for each row. The further a fit is above it, the sooner it ends.
        curvature: Whether to return the Hessians.
    """
    rows, size = starts.shape
    held, rivals, outer = np.broadcast_to(held, starts.shape), np.broadcast_to(rivals, rows), likelihood.outer
    nll, edm = np.full((2, rows), math.inf)
    hessians = np.zeros((rows * curvature, outer, outer))
    fits = Fits(starts.copy(), nll, edm, np.zeros(rows, dtype=bool), np.zeros((rows, size)), hessians)
    for row, x in enumerate(fits.x):
        own = likelihood if data is None else likelihood.with_data(data[row if which is None else which[row]])
        follows = after is not None and after[row] >= 0 and nll[after[row]] < math.inf
        x[:] = np.where(held[row], x, (fits.x[after[row]] if after is not None and follows else x).clip(lower, upper))
        problem = Problem.of(own, held[row], lower, upper, x)
        if (point := problem.evaluate(x, FISHER)).value == math.inf:
            continue
        point, metric, arrived = descend(problem, point, tolerance, rivals[row])
        whitened = metric.whiten(point.gradient[:outer])
        fall = 0.5 * float(whitened @ whitened)
        if not arrived and point.value - fall <= rivals[row]:
            minimum = local_minimum(problem, point)
            point, arrived, fall = problem.evaluate(minimum.x, HESSIAN), minimum.valid, minimum.edm
        x[:], fits.gradient[row] = point.x, point.gradient
        if not problem.is_through_wall(point):
            nll[row], edm[row], fits.converged[row] = point.value, fall, arrived
        if curvature:
            hessians[row] = point.curvature
    return fits


def finish(likelihood: Likelihood, x: Floats, held: Mask, lower: Floats, upper: Floats) -> Minimum:
    """MIGRAD's minimum and verdict, from the end `x` of one of `fit_many`'s fits with a finite value."""
    problem = Problem.of(likelihood, held, lower, upper, x)
    return local_minimum(problem, problem.evaluate(x, HESSIAN))
