"""The search for lower minima than the nearest one.

-ln L is convex in the yields. So a lower minimum needs a place where it would be lower even with its
dependence on the yields made linear, and that is cheap to look for, one nuisance parameter at a time.
Such places come from variations that do not move a yield in opposite directions. Formulas such as
a coupling's square make further minima, which are looked for along each parameter.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN
from hepprof.minimize.local.local import Minimum, local_minimum
from hepprof.minimize.local.newton import descend

# A trial is followed up if it costs less than this fraction of its constraint; the others could pay the rest.
# Minima that need only be nearly as low get the second value.
_MARGINS = (0.05, 0.3)
_MAX_TRIALS, _MAX_TURNING = 12, 4
_FEW, _SCATTERED, _TENSION = 12, 8, 0.7  # systematics; starts; the size of the pulls that calls for them
_MAX_ROUNDS = 20
_GAIN = 1e-5


def lowest_minimum(minimum: Minimum, thorough: bool = False) -> Minimum:
    """Move to lower minima for as long as a promising start leads to one; if `thorough`, or a scattered start."""
    problem = minimum.problem
    is_plain = problem.likelihood.templates is None and not problem.likelihood.turning
    if is_plain and minimum.metric.dimension == len(problem.held) - np.count_nonzero(problem.held):
        return minimum
    for _ in range(_MAX_ROUNDS):
        lower = next(other_minima(minimum, -_GAIN, thorough), None)
        if lower is None:
            break
        minimum = lower[1]
    return minimum


def other_minima(minimum: Minimum, within: float, thorough: bool = False) -> Iterator[tuple[int, Minimum]]:
    """Minima less than `within` above this one, each with the parameter that changed sides to get there."""
    moves = chain(_promising_starts(minimum, _MARGINS[within > 0]), _beyond_ridges(minimum), _revivals(minimum))
    moved = (np.where(np.arange(len(minimum.x)) == index, value, minimum.x) for index, value in moves)
    for x in chain(moved, _scattered_starts(minimum, thorough)):
        if found := _other_minimum(minimum, x, within):
            yield found


def _scattered_starts(minimum: Minimum, thorough: bool) -> Iterator[Floats]:
    """With few systematics each is large, and minima can differ in several at once; but fits are cheap."""
    problem, templates = minimum.problem, minimum.problem.likelihood.templates
    if templates is None or len(templates.interpolated) < 2:
        return
    few = len(templates.interpolated) <= _FEW
    if not (thorough or (few and not problem.likelihood.data.is_random)):
        return
    free = templates.interpolated[~problem.held[templates.interpolated]]
    pulls = minimum.x[free] - problem.likelihood.data.centres[free]
    if (size := float(np.linalg.norm(pulls))) > _TENSION:
        directions = np.random.default_rng(0).standard_normal((_SCATTERED // 2 if few else 1, len(free)))
        for direction in (*directions, *-directions):
            step = np.zeros(len(problem.held))
            step[free] = max(size, 1.5) * direction / np.linalg.norm(direction) - pulls
            yield problem.moved(minimum.x, step)


def _promising_starts(minimum: Minimum, margin: float) -> list[tuple[int, float]]:
    """(parameter, value), the most promising first."""
    problem, likelihood = minimum.problem, minimum.problem.likelihood
    templates = likelihood.templates
    if templates is None or not len(templates.interpolated):
        return []
    indices = templates.interpolated
    steps, change = templates.trial_changes(minimum.point, likelihood.data.parts[0])
    precision = likelihood.constraints.precision[indices, None]
    change += steps * (minimum.point.gradient[indices, None] + 0.5 * (precision - margin) * steps)
    starts = []
    for row in np.flatnonzero(change.min(axis=1) < 0):
        index = indices[row]
        values = minimum.x[index] + steps[row]
        allowed = (values >= problem.lower[index]) & (values <= problem.upper[index]) & (change[row] < 0)
        # The other basin is where the parameter has the opposite sign.
        allowed &= (values * minimum.x[index] <= 1e-6) & ~problem.held[index]
        if allowed.any():
            mirror = np.where(allowed, abs(values + minimum.x[index]), np.inf).argmin()
            starts.append((change[row][allowed].min(), int(index), float(values[mirror])))
    return [(index, value) for _, index, value in sorted(starts)[:_MAX_TRIALS]]


def _beyond_ridges(minimum: Minimum) -> Iterator[tuple[int, float]]:
    """For parameters in formulas that turn back: the first value on each side at which -ln L falls again.

    The other minimum of a parabola is twice as far as its vertex, so steps of less than a factor 2 find it.
    """
    problem = minimum.problem
    for index in [index for index in problem.likelihood.turning if not problem.held[index]][:_MAX_TURNING]:
        here, curvature = minimum.x[index], abs(minimum.curvature[index, index])
        width = curvature**-0.5 if curvature else 1.0
        for side, edge in ((-1, problem.lower[index]), (1, problem.upper[index])):
            x, distance = minimum.x.copy(), width / 2
            while x[index] != edge and distance < 30 * max(width, abs(here), 1.0):
                x[index] = edge if distance >= abs(edge - here) else here + side * distance
                point = problem.evaluate(x, GRADIENT)
                if side * point.gradient[index] < 0 and point.value < np.inf:
                    yield index, float(x[index])
                    break
                distance *= 1.8


def _revivals(minimum: Minimum) -> Iterator[tuple[int, float]]:
    """A component whose yield ended at 0 leaves its shape wherever it was. With another, it may be wanted."""
    problem = minimum.problem
    if minimum.metric.dimension == np.count_nonzero(~problem.held):
        return
    pressed, information = problem.pinned(minimum.point), abs(minimum.curvature.diagonal())
    for index in np.flatnonzero((information < 1e-9) & ~pressed).tolist() if (pressed & ~problem.held).any() else ():
        here, lower, upper = minimum.x[index], problem.lower[index], problem.upper[index]
        values = (
            np.linspace(lower, upper, 11)[1:-1] if upper - lower < np.inf else here * np.array([0.3, 0.1, 0, -1, 3])
        )
        for value in values[(values >= lower) & (values <= upper) & (values != here)]:
            x = minimum.x.copy()
            x[index] = value
            if (point := problem.evaluate(x, GRADIENT)).value < np.inf and (pressed & ~problem.pinned(point)).any():
                yield index, float(value)


def _other_minimum(minimum: Minimum, x: Floats, within: float) -> tuple[int, Minimum] | None:
    """The minimum that this start leads to, if it is another one and less than `within` higher."""
    problem, moved = minimum.problem, np.flatnonzero(x != minimum.x)
    start = problem.evaluate(x, HESSIAN if len(moved) == 1 else FISHER)
    if not (np.isfinite(start.value) and len(moved)):
        return None
    near = descend(problem, start, 1e-2, rival=minimum.nll + within).point
    apart = abs(near.x - minimum.x)[moved]
    if apart.max() < 0.2 * abs(x - minimum.x).max() or near.value > minimum.nll + within + 0.05:
        return None
    other = local_minimum(problem, near)
    return (int(moved[apart.argmax()]), other) if other.valid and other.nll < minimum.nll + within else None
