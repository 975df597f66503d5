"""The flat arrays that describe every template channel of a model to the kernels."""

from typing import Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Records

# Unsigned, so that compiled loops need no test for negative indices.
INDEX: Final = np.uint32

POLYNOMIAL: Final = 0
LINEAR: Final = 1
QUADRATIC: Final = 2
EXPONENTIAL: Final = 3
COMBINE: Final = 4
INTERPOLATIONS: Final = {
    "polynomial": POLYNOMIAL,
    "linear": LINEAR,
    "quadratic": QUADRATIC,
    "exponential": EXPONENTIAL,
    "combine": COMBINE,
}

# Where a nuisance parameter is tried, in the search for other minima.
TRIAL_VALUES: Final = np.array(
    [-2.2, -1.7, -1.3, -1.0, -0.75, -0.5, -0.3, -0.1, 0.1, 0.3, 0.5, 0.75, 1.0, 1.3, 1.7, 2.2]
)

_RANGES = ("cell", "factor", "norm", "morph")
ROW: Final = np.dtype(
    [
        *((field, INDEX) for name in _RANGES for field in (name, f"{name}s")),  # first entry and count
        ("shift", INDEX),  # where its block of `shifts` starts
        ("logarithmic", np.bool_),
        ("scale", np.float64),
        ("floor", np.float64),
        ("total", np.float64),  # the sum to rescale to, or 0
    ],
    align=True,
)
NORM: Final = np.dtype(
    [
        ("parameter", INDEX),
        ("kind", INDEX),
        ("log_up", np.float64),
        ("log_down", np.float64),
        *((f"c{power}", np.float64) for power in range(1, 7)),
    ],
    align=True,
)
CURVE: Final = np.dtype([("parameter", INDEX), ("kind", INDEX), ("width", np.float64)], align=True)
LOCAL: Final = np.dtype(
    [
        ("column", INDEX),
        ("poisson", np.bool_),
        ("root", np.bool_),  # the column holds a variance, and the parameter multiplies its root
        ("strength", np.float64),  # 1 / sigma², or the auxiliary count expected per unit
        ("lower", np.float64),
        ("upper", np.float64),
    ],
    align=True,
)


class Layout(NamedTuple):
    """Column b is the part of bin b without a local parameter; each local parameter has a later column."""

    rows: Records
    nominal: Floats  # per cell
    unit: Floats  # per cell: a constant factor, applied after morphing
    rounding: Floats  # per cell: how far above its floor fits round off the corner
    column: Records  # per cell
    factors: Records  # inputs that multiply a row as they are
    norms: Records
    morph_curve: Records
    morph_parameter: Records
    curves: Records
    shifts: Floats  # per row and cell: the odd parts of its morphs, then the even parts
    first_local: Records  # per bin, and one more
    locals: Records
