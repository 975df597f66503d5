"""Many fits of a small likelihood of shapes, in one call of compiled code.

A pass over a few hundred rows takes a tenth of the time that Python needs to ask for it. These fits take only
plain Newton steps. Those that meet any difficulty, or end at a wall, are left to the general route.
"""

import math
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.evaluation import VALUE
from hepprof.likelihood.likelihood import Likelihood

NONE_WATCHED: Indices = np.zeros(0, dtype=np.intp)


class Minima(NamedTuple):
    """One fit in each row; the value of one that has not been made is NaN.

    `slopes` and `bends` are the derivatives by the watched parameters, as the others follow. `tangents` are how
    all free parameters follow the first watched one.
    """

    x: Floats
    values: Floats
    slopes: Floats
    bends: Floats
    tangents: Floats


def plain_minima(
    likelihood: Likelihood,
    box: tuple[Mask, Floats, Floats],
    starts: Floats,
    watched: Indices,
    goal: float,
    follows: Mask | None = None,
) -> Minima:
    """The `box` is what is held, and the bounds. A fit takes a last step once that gains less than `goal`.

    A row that `follows` has the functions of the row before, and starts from what that minimum predicts.
    """
    x, rows, size = starts.copy(), len(starts), len(watched)
    if (linked := likelihood.linked) is None:
        return Minima(x, np.full(rows, math.nan), np.zeros((rows, size)), np.zeros((rows, size, size)), 0 * x)
    from hepprof.minimize.local.plain_kernel import plain_fits

    constraints = likelihood.data.centres, likelihood.constraints.precision
    fixed = linked.pieces, linked.words, linked.memory, linked.offsets, *constraints, *box
    follows = np.zeros(rows, dtype=bool) if follows is None else follows
    values, are_clear, *derivatives = plain_fits(*fixed, x, follows, watched, goal)
    for row in (~are_clear).nonzero()[0].tolist():
        if likelihood.touches_wall(x[row]):
            x[row], values[row] = starts[row], math.nan
    return Minima(x, values, *derivatives)


def values_at(likelihood: Likelihood, points: Floats) -> Floats:
    """What fits that hold every parameter would give."""
    box = np.ones(points.shape[1], dtype=bool), likelihood.lower, likelihood.upper
    values = plain_minima(likelihood, box, points, NONE_WATCHED, math.inf).values
    no_locals = ~box[0][likelihood.outer :]
    for row in np.isnan(values).nonzero()[0].tolist():
        values[row] = likelihood.evaluate(points[row], VALUE, no_locals).value
    return values
