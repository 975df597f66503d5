"""Many fits of a small likelihood of shapes, in one call of compiled code.

A pass over a few hundred rows takes a tenth of the time that Python needs to ask for it. These fits take only
plain Newton steps. Those that meet any difficulty, or end at a wall, are left to the general route.
"""

import math
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.many import values_at as values_at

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
    return Minima(x, np.full(rows, math.nan), np.zeros((rows, size)), np.zeros((rows, size, size)), 0 * x)
