"""RooFit's special functions and steps."""

import math
from itertools import pairwise

import numpy as np

from hepprof.errors import InputError
from hepprof.formula.functions import cos, exp, log, maximum, minimum, sin, sqrt, where
from hepprof.formula.nodes import Formula, as_formula
from hepprof.io.rooworkspace.classes.roofit import product
from hepprof.io.rooworkspace.scope import Definition, Members, folded
from hepprof.model.shapes.density import total

_HIGHEST_DEGREE = 40


def _legendre(x: Formula, degree: int, order: int) -> Formula:
    """The associated Legendre function, without the Condon-Shortley phase."""
    if not 0 <= order <= degree <= _HIGHEST_DEGREE:
        raise InputError(f"it needs 0 <= m <= l <= {_HIGHEST_DEGREE}, and has l = {degree}, m = {order}")
    before, last = as_formula(0), as_formula(math.prod(range(1, 2 * order, 2)))
    for n in range(order + 1, degree + 1):
        before, last = last, ((2 * n - 1) * x * last - (n + order - 1) * before) / (n - order)
    return last * sqrt(maximum(1 - x * x, 0)) ** order


def _legendre_product(m: Members) -> Formula:
    x = minimum(maximum(m._ctheta, -1), 1)
    return _legendre(x, m._l1, m._m1) * _legendre(x, m._l2, m._m2) * math.pow(-1, m._m1 + m._m2)


def _harmonic(m: Members) -> Formula:
    """The product of two real spherical harmonics."""
    result = m._n * _legendre_product(m)
    for degree, order, sign in ((m._l1, m._m1, m._sgn1), (m._l2, m._m2, m._sgn2)):
        result *= math.sqrt((2 * degree + 1) / (4 * math.pi) / math.perm(degree + order, 2 * order))
        if sign:
            result *= math.sqrt(2) * (sin if sign < 0 else cos)(order * m._phi)
    return as_formula(result)


def _correlated_gaussian(m: Members) -> Formula:
    steps = [x - mean for x, mean in zip(m._x, m._mu, strict=True)]
    rows = np.linalg.inv(np.linalg.cholesky(m._cov)).tolist()
    return exp(-0.5 * total(total(a * step for a, step in zip(row, steps, strict=True)) ** 2 for row in rows))


def _polynomial_of_several(m: Members) -> Formula:
    """Each term lists a power for each variable, and then its coefficient."""
    return total(
        size * product([x ** folded(power) for x, power in zip(m._vars, powers, strict=True)])
        for *powers, size in m._terms
    )


def _steps(m: Members) -> Formula:
    x, edges, heights = m._x, m._boundaryList, m._coefList
    if not m._interpolate:
        pieces = zip(pairwise(edges), heights, strict=True)
        return total(where((x > low) & (x <= high), height, 0) for (low, high), height in pieces)
    # Straight lines through the middles of the steps, which fall to 0 at both ends.
    points = [edges[0], *((low + high) / 2 for low, high in pairwise(edges)), edges[-1]]
    lines = zip(pairwise(points), pairwise([0, *heights, 0]), strict=True)
    return total(
        where((x > low) & (x <= high), a + (b - a) * (x - low) / (high - low), 0) for (low, high), (a, b) in lines
    )


def _bukin(m: Members) -> Formula:
    """A skewed core between the points of half height, and beyond them tails that are Gaussian or exponential."""
    root, ln2, width = sqrt(m.xi**2 + 1), math.log(2), 2 * math.sqrt(2 * math.log(2)) * m.sigp
    is_skewed = abs(m.xi) > math.exp(-6)
    low, high = (m.Xp + width / 2 * (m.xi / root + side) for side in (-1, 1))
    skewed = log(1 + 4 * m.xi * root * (m.x - m.Xp) / width) / log(1 + 2 * m.xi * (m.xi - root))
    core = -ln2 * where(is_skewed, skewed, 2 * (m.x - m.Xp) / width) ** 2
    slope = 4 * ln2 * where(is_skewed, m.xi / log(root + m.xi), 1) * root / width
    below = m.rho1 * ((m.x - low) / (m.Xp - low)) ** 2 - ln2 + slope * (m.x - low) / (root - m.xi) ** 2
    above = m.rho2 * ((m.x - high) / (m.Xp - high)) ** 2 - ln2 - slope * (m.x - high) / (root + m.xi) ** 2
    return exp(where(m.x < low, below, where(m.x < high, core, above)))


VALUES: dict[str, Definition] = {
    "RooLegendre": _legendre_product,
    "RooSpHarmonic": _harmonic,
    "RooMultiVarGaussian": _correlated_gaussian,
    "RooPolyFunc": _polynomial_of_several,
    "RooBukinPdf": _bukin,
    "RooStepFunction": _steps,
    "RooFracRemainder": lambda m: 1 - total(m._set1),
    "Heaviside": lambda m: m.x >= m.c,
}
