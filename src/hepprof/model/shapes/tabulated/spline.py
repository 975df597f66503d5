"""Cubic splines whose coefficients may be fitted."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.external import External
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, constant_value
from hepprof.formula.structure import argument
from hepprof.model.histograms import checked_edges
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ONE, Density, all_of, total
from hepprof.model.shapes.tables import Table

MAX_KNOTS = 50


class Spline(Univariate):
    """A cubic B-spline, continued by straight lines beyond its outer knots: a smooth background, or an acceptance.

    Args:
        observable: The observable that it is a density of, with a finite range.
        knots: The places where its pieces join, in rising order.
        coefficients: Two more than there are knots. The first and the last are its values at the outer knots, and
            between those it is not negative if none of them is. Their scale cancels, so make one a number.

    Examples:
        >>> t = hp.Observable("t", 0, 2)
        >>> hp.shapes.Spline(t, [0, 2], [0, 1, 2, 3]).pdf([1, 2]).round(6).tolist()
        [0.5, 1.0]
    """

    is_smooth = True

    def __init__(self, observable: Observable, knots: ArrayLike, coefficients: Iterable[Operand]) -> None:
        super().__init__(observable)
        self._need_finite_range()
        self.knots = checked_edges(knots, f"the knots of {self!r}")
        self._coefficients = self._arguments("coefficient", coefficients)
        if len(self.knots) > MAX_KNOTS:
            raise ModelError(f"{self!r} has {len(self.knots)} knots, over the limit of {MAX_KNOTS}")
        if len(self._coefficients) != len(self.knots) + 2:
            raise ModelError(
                f"{self!r} has {len(self.knots)} knots, so it needs {len(self.knots) + 2} coefficients, "
                f"not {len(self._coefficients)}"
            )

    def arguments(self) -> tuple[Any, ...]:
        return self.x, self.knots, self.formulas

    @cached_property
    def basis(self) -> Any:
        """The B-splines as one of SciPy's piecewise polynomials, with a straight piece at each end."""
        from scipy.interpolate import BSpline, PPoly

        knots, span = self.knots, self.knots[-1] - self.knots[0]
        splines = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2), 3)
        starts = np.concatenate([knots[:1], knots])
        powers = np.array([splines(starts, order) / (1, 1, 2, 6)[order] for order in (3, 2, 1, 0)])
        powers[:2, [0, -1]] = 0
        powers[3, 0] -= span * powers[2, 0]
        return PPoly(powers, np.concatenate([[knots[0] - span], knots, [knots[-1] + span]]))

    @cached_property
    def parts(self) -> list[tuple[Formula, Table]]:
        """Coefficients and tables whose products add up to it. The B-splines with fixed coefficients share one."""
        numbers = [constant_value(formula) for formula in self.formulas]
        free = [(own, self.basis.c[:, :, k]) for k, own in enumerate(self._coefficients) if numbers[k] is None]
        fixed = [(ONE, self.basis.c @ [number or 0.0 for number in numbers])] if any(numbers) else []
        return [(coefficient, Table(self.basis.x, powers)) for coefficient, powers in (*fixed, *free)]

    def curve(self) -> Density:
        return Density(total(coefficient * External(table, [self.x]) for coefficient, table in self.parts))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return total(coefficient * table.between(lower, upper) for coefficient, table in self.parts)

    def landmarks(self) -> Landmarks:
        return Landmarks(tuple(self.knots.tolist()))

    @cached_property
    def hull(self) -> Floats:
        """The matrix that takes the coefficients to numbers between which all its values lie."""
        return np.vstack([np.eye(len(self.knots) + 2), self.basis([self.x.lower, self.x.upper])])

    def never_negative(self) -> Formula:
        ends = (
            total(argument(w) * c for w, c in zip(row, self._coefficients, strict=True) if w) for row in self.hull[-2:]
        )
        return all_of(value >= 0 for value in (*self._coefficients, *ends))
