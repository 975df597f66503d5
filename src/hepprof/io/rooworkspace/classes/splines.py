"""Splines and piecewise polynomials."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice, pairwise

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.functions import exp, maximum, minimum, where
from hepprof.formula.interpolation import polynomial
from hepprof.formula.nodes import Formula, Operand, as_formula, constant_value
from hepprof.io.rooworkspace.scope import Definition, Members
from hepprof.model.shapes.density import all_of, total
from hepprof.model.shapes.tables import natural_spline, tabulated


def _roofit_spline(m: Members) -> Formula:
    pieces = m.source["_spline"]["fPoly"]
    if m._logx:
        raise InputError(
            "RooFit evaluates a spline in ln x at exp(x), which misses its own points; make it a spline of ln x"
        )
    names = [name for name in ("fF", "fE", "fD", "fC", "fB", "fY") if name in pieces[0]]
    table = np.array([[piece[name] for piece in pieces[:-1]] for name in names])
    value = tabulated(m._x, np.array([piece["fX"] for piece in pieces]), table)
    return exp(value) if m._logy else value


def _combine_spline(m: Members) -> Formula:
    x, knots, values = m.xvar_, m.x_, m.y_
    if (at := constant_value(x)) is not None and not knots[0] <= at <= knots[-1]:
        raise InputError(f"{m.source['xvar_'].name} = {at:g} is outside its points, [{knots[0]:g}, {knots[-1]:g}]")
    if m.type_ == "LINEAR":
        return tabulated(x, knots, np.array([np.diff(values) / np.diff(knots), values[:-1]]))
    if m.type_ == "CSPLINE":
        return tabulated(x, knots, natural_spline(knots, values))
    if m.type_ != "AKIMA":
        raise InputError(f"the interpolation {m.type_!r} is not supported; CSPLINE, AKIMA and LINEAR are")
    from scipy.interpolate import Akima1DInterpolator

    return tabulated(x, knots, np.asarray(Akima1DInterpolator(knots, values).c, dtype=np.float64))


def _cubic_grid(names: str, m: Members) -> Formula:
    """Its coefficients are listed by (piece, power) for each axis in turn, in the share of the way along the piece."""
    table, cell, shares, inside = np.array(m.coefficients), as_formula(0), [], []
    for name in names:
        x, knots = getattr(m, f"the{name}Var"), getattr(m, f"{name}List")
        cell = cell * (len(knots) - 1) + tabulated(x, knots, np.arange(len(knots) - 1.0)[None])
        shares.append(tabulated(x, knots, np.array([1 / np.diff(knots), 0 * knots[1:]])))
        low, high = m.optional(f"range{name}min", 1), m.optional(f"range{name}max", -1)
        inside += [x >= low, x <= high] if low <= high else []
    table = table.transpose(*range(1, table.ndim, 2), *range(0, table.ndim, 2))

    def along(shares: Sequence[Formula], table: Floats) -> Formula:
        if shares:
            return polynomial(shares[0], [along(shares[1:], part) for part in table])
        return tabulated(cell, np.arange(-0.5, table.size, dtype=np.float64), table.reshape(1, -1))

    value = where(all_of(inside), along(shares, table), 0) if inside else along(shares, table)
    return maximum(value, m.floorEval) if m.useFloor else value


def _b_spline(m: Members) -> Formula:
    """Its bases are another object, whose variable is held within the main knots."""
    from scipy.interpolate import BSpline

    bases, degree = Members(m.scope, m.source["_bases"]), m._n
    knots, count = bases._t_ary[degree : len(bases._t_ary) - degree], len(bases._t_ary) - degree - 1
    t, spline = minimum(maximum(bases._t, knots[0]), knots[-1]), BSpline(bases._t_ary, np.eye(count), degree)
    powers = np.array([spline(knots[:-1], k) / math.factorial(k) for k in range(degree, -1, -1)])
    points, weights = m._controlPoints, m._weights or [1] * count
    return total(tabulated(t, knots, powers[:, :, k]) * weights[k] * points[k] for k in range(count))


def _piecewise_polynomial(m: Members) -> Formula:
    """Its parameters are the knots, and then the coefficients that continuous values and slopes leave free.

    Those are all but the highest in the first piece, all but the two highest in the middle ones, and all but the
    second highest in the last.
    """
    given, size, count = m.parList, m.polyndof, m.nfcn
    if count == 1:
        return polynomial(m.xvar, given)
    if size < 2 or len(given) != count * (size - 1) + 1:
        raise InputError(f"it has {len(given)} parameters for {count} pieces with {size} coefficients each")
    knots, free = given[: count - 1], iter(given[count - 1 :])
    known = [list(islice(free, size - 1 - (0 < piece < count - 1))) for piece in range(count)]

    def pieces(highest: Operand) -> list[list[Formula]]:
        """Each piece's two highest coefficients, from the piece before it."""
        found = [[*known[0], as_formula(highest)]]
        for knot, own in zip(knots, known[1:], strict=True):
            rest = [a - b for a, b in zip(found[-1], [*own[: size - 2], 0, 0], strict=True)]
            value, slope = polynomial(knot, rest), polynomial(knot, [k * c for k, c in enumerate(rest)])
            second = ((size - 1) * value - slope) / knot ** (size - 2)
            found.append([*own[: size - 2], second, (slope - (size - 2) * value) / knot ** (size - 1)])
        return found

    # The last piece's highest coefficient is linear in that of the first.
    at_0, at_1 = (pieces(highest)[-1][-1] for highest in (0, 1))
    first, *others = pieces((known[-1][-1] - at_0) / (at_1 - at_0))
    value = polynomial(m.xvar, first)
    for knot, coefficients in zip(knots, others, strict=True):
        value = where(m.xvar >= knot, polynomial(m.xvar, coefficients), value)
    return value * all_of(low <= high for low, high in pairwise(knots))


VALUES: dict[str, Definition] = {
    "RooSpline": _roofit_spline,
    "RooSpline1D": _combine_spline,
    **{f"RooNCSpline_{len(names)}D_fast": partial(_cubic_grid, names) for names in ("X", "XY", "XYZ")},
    "RooBSpline": _b_spline,
    "RooPiecewisePolynomial": _piecewise_polynomial,
}
