"""The search for lower minima than the nearest one.

-ln L is convex in the yields. So a lower minimum needs a place where it would be lower even with its
dependence on the yields made linear, and that is cheap to look for, one nuisance parameter at a time.
Such places come from variations that do not move a yield in opposite directions.
"""

import numpy as np

from hepprof.likelihood.evaluation import HESSIAN
from hepprof.minimize.local import Minimum, local_minimum
from hepprof.minimize.newton import descend

# A trial is followed up if it costs less than this fraction of its constraint; the others could pay the rest.
_MARGIN = 0.15
_LEAST_STEP = 0.25
_MAX_TRIALS = 12
_MAX_ROUNDS = 20
_GAIN = 1e-5


def lowest_minimum(minimum: Minimum) -> Minimum:
    """Move to lower minima for as long as one of the promising starts leads to one."""
    for _ in range(_MAX_ROUNDS):
        lower = next(filter(None, (_lower_from(minimum, *trial) for trial in _promising_starts(minimum))), None)
        if lower is None:
            break
        minimum = lower
    return minimum


def _promising_starts(minimum: Minimum) -> list[tuple[int, float]]:
    """(parameter, value), the most promising first."""
    problem, likelihood = minimum.problem, minimum.problem.likelihood
    templates = likelihood.templates
    if templates is None or not len(templates.interpolated):
        return []
    indices = templates.interpolated
    steps, change = templates.trial_changes(minimum.point, likelihood.data.parts[0])
    precision = likelihood.constraints.precision[indices, None]
    change += steps * (minimum.point.gradient[indices, None] + 0.5 * (precision - _MARGIN) * steps)
    starts = []
    for row in np.flatnonzero(change.min(axis=1) < 0):
        index = indices[row]
        values = minimum.x[index] + steps[row]
        allowed = (values >= problem.lower[index]) & (values <= problem.upper[index]) & (change[row] < 0)
        # The other basin is where the parameter has the opposite sign.
        allowed &= (abs(steps[row]) > _LEAST_STEP) & (values * minimum.x[index] <= 1e-6) & ~problem.held[index]
        if allowed.any():
            mirror = np.where(allowed, abs(values + minimum.x[index]), np.inf).argmin()
            starts.append((change[row][allowed].min(), int(index), float(values[mirror])))
    return [(index, value) for _, index, value in sorted(starts)[:_MAX_TRIALS]]


def _lower_from(minimum: Minimum, index: int, value: float) -> Minimum | None:
    problem, x = minimum.problem, minimum.x.copy()
    x[index] = value
    start = problem.evaluate(x, HESSIAN)
    if not np.isfinite(start.value):
        return None
    near = descend(problem, start, 1e-2).point
    if near.value > minimum.nll + 0.05 or abs(near.x[index] - minimum.x[index]) < _LEAST_STEP / 2:
        return None
    other = local_minimum(problem, near)
    return other if other.valid and other.nll < minimum.nll - _GAIN else None
