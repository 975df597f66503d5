"""Piecewise polynomials as functions in formulas."""

from functools import cached_property, reduce
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.formula.external import External, Spline
from hepprof.formula.functions import where
from hepprof.formula.nodes import Constant, Formula, constant_value, symbols
from hepprof.model.observables import observables_in


class Table(Spline):
    """A polynomial between each two `knots`; the first and the last continue beyond them.

    `coefficients` is (power, piece), highest power first, in the distance from the piece's lower knot.
    """

    def __init__(self, knots: Floats, coefficients: Floats) -> None:
        from scipy.interpolate import PPoly

        self.knots, self.coefficients = knots, coefficients
        self.polynomial = PPoly(np.array(coefficients), np.array(knots))
        super().__init__(self.polynomial)

    def arguments(self) -> tuple[Any, ...]:
        return self.knots, self.coefficients

    @cached_property
    def _cumulative(self) -> "Table":
        return Table(self.knots, self.polynomial.antiderivative().c)

    def between(self, lower: Formula, upper: Formula) -> Formula:
        """Its integral."""
        return External(self._cumulative, [upper]) - External(self._cumulative, [lower])


def tabulated(x: Formula, knots: Floats, coefficients: Floats) -> Formula:
    """The value of a `Table` at `x`, which is a number or a formula of parameters or observables."""
    if observables_in([x]):
        return External(Table(knots, coefficients), [x])
    if not symbols([x]):
        at = constant_value(x)
        at = float(Program([x], [])([])[0]) if at is None else at
        piece = min(max(int(knots.searchsorted(at, "right")) - 1, 0), len(knots) - 2)
        offset = at - float(knots[piece])
        return Constant(reduce(lambda value, term: value * offset + term, coefficients[:, piece].tolist()))
    # Formulas of parameters hold no tables, so comparisons pick the piece.
    below = [x < knot for knot in knots[1:-1].tolist()]

    def picked(values: Floats, first: int = 0) -> Formula:
        if (values == values[0]).all():
            return Constant(values[0])
        half = len(values) // 2
        return where(below[first + half - 1], picked(values[:half], first), picked(values[half:], first + half))

    result, distance = picked(coefficients[0]), x - picked(knots[:-1])
    for row in coefficients[1:]:
        result = result * distance + picked(row)
    return result


def natural_spline(knots: Floats, values: Floats) -> Floats:
    """The coefficients of the cubic spline without curvature at its ends. SciPy's class takes ten times as long."""
    from scipy.linalg.lapack import dptsv

    widths = knots[1:] - knots[:-1]
    if len(knots) != len(values) or len(knots) < 2 or not ((widths > 0).all() and np.isfinite([knots, values]).all()):
        raise ModelError("a spline needs a finite value at each of two or more rising points")
    slopes, bends = (values[1:] - values[:-1]) / widths, np.zeros(len(knots))  # half the second derivatives
    diagonal, changes = 2 * (widths[1:] + widths[:-1]), 3 * (slopes[1:] - slopes[:-1])
    bends[1:-1] = dptsv(diagonal, widths[1:-1], changes)[2] if len(knots) > 3 else changes / diagonal
    left, right = bends[:-1], bends[1:]
    return np.array([(right - left) / (3 * widths), left, slopes - widths * (2 * left + right) / 3, values[:-1]])


def zero_beyond(knots: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
    """A table with a piece of zeros at each end. Its last piece includes the upper knot, as a range does."""
    span = knots[-1] - knots[0]
    padded = np.concatenate([[knots[0] - span], knots[:-1], [np.nextafter(knots[-1], np.inf), knots[-1] + span]])
    return padded, np.pad(coefficients, ((0, 0), (1, 1)))


def interpolating(edges: Floats, values: Floats, order: int) -> tuple[Floats, Floats]:
    """The knots and coefficients of a histogram that is interpolated between its bin centres as RooFit does it.

    Each piece goes through `order` + 1 neighbouring centres; beyond the ends the histogram is mirrored.
    """
    if order == 0:
        return edges, values[None]
    knots, points, bins = stencils(edges, order)
    powers = (points - knots[:-1, None])[:, :, None] ** np.arange(order, -1, -1)
    return knots, np.linalg.solve(powers, values[bins][:, :, None])[:, :, 0].T


def stencils(edges: Floats, order: int) -> tuple[Floats, Floats, Any]:
    """The knots of `interpolating`, and for each piece the points that it goes through and their bins."""
    size, centres = len(edges) - 1, (edges[1:] + edges[:-1]) / 2
    places = np.arange(-1, size)[:, None] - order // 2 + np.arange(order + 1)
    bins = np.where(places < 0, -places - 1, np.where(places >= size, 2 * size - places - 1, places)).clip(0, size - 1)
    points = np.where(places < 0, 2 * edges[0] - centres[bins], centres[bins])
    points = np.where(places >= size, 2 * edges[-1] - points, points)
    return np.concatenate([edges[:1], centres, edges[-1:]]), points, bins
