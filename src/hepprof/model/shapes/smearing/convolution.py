"""One shape smeared by another, by checked quadrature."""

from collections.abc import Callable
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula.functions import where
from hepprof.formula.integrate.integral import Landmarks, integral
from hepprof.formula.integrate.quadrature import even_breaks
from hepprof.formula.nodes import Formula, as_formula, call, constant_value, substitute
from hepprof.model.observables import Category, Observable, distinct_observables, limit
from hepprof.model.parameters import parameters_in
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.curves import landmarks_of
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of, total
from hepprof.model.shapes.distribution import Factor


class Convolution(Univariate):
    """A shape smeared by a resolution, both of the same observable, which needs a finite range.

    The shape is continued for one width of the range beyond each end, and smears in from there; where it is
    negative or undefined it counts as 0.

    Args:
        shape: The density of the true value.
        resolution: The density of the measured less the true value, so centred near 0. The fractions of a `Sum`
            refer to shifts of up to the width of the range.

    Examples:
        >>> m = hp.Observable("m", 60, 120)
        >>> smeared = hp.shapes.Convolution(hp.shapes.Gaussian(m, 90, 3), hp.shapes.Gaussian(m, 0, 4))
        >>> round(float(smeared.pdf(90)), 4)
        0.0798
    """

    def __init__(self, shape: Shape, resolution: Shape) -> None:
        for part in (shape, resolution):
            if not isinstance(part, Shape) or len(part.observables) != 1 or isinstance(part.observables[0], Category):
                raise ModelError(f"a Convolution takes two shapes of one continuous observable, not {part!r}")
        super().__init__(shape.observables[0])
        self._need_finite_range()
        if len(distinct_observables([self.x, *resolution.observables], repr(self))) != 1:
            raise ModelError(f"the resolution of {self!r} must be a shape of {self.x.name!r}, not {resolution!r}")
        # The resolution is no child, since it is no density on the observable's range.
        self.children, self._resolution = (shape,), resolution
        self.formulas = tuple(s for s in resolution.symbols if s.name != self.x.name)
        self._terms = [(term.weight, term.factors[0]) for term in resolution.terms()]
        self.requirements = tuple(
            (f"in its resolution, {cause}", test) for _, factor in self._terms for cause, test in factor.requirements
        )
        self._span = self.x.upper - self.x.lower
        self._true = Observable(f"\0true {self.x.name}", self.x.lower - self._span, self.x.upper + self._span)

    def arguments(self) -> tuple[Any, ...]:
        return self.children[0], self._resolution

    def curve(self) -> Density:
        def kernel(factor: Factor, true: Formula) -> Formula:
            return substitute(factor.curve().value, {self.x.name: self.x - true})

        return Density(self._smeared(kernel, [self.x]))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return self._smeared(lambda factor, true: factor.area(lower - true, upper - true), [lower, upper])

    def _smeared(self, kernel: Callable[[Factor, Formula], Formula], places: list[Formula]) -> Formula:
        """The integral over the true value, with a `kernel` of the resolution that varies near the `places`."""
        reach, shifts = (limit(-self._span), limit(self._span)), landmarks_of(self._resolution.terms(), self.x)
        shares = [weight / f.area(*reach) if len(self._terms) > 1 else ONE for weight, f in self._terms]
        peaks = (*shifts.peaks, *((shift, 0) for shift in shifts.breaks))
        moving = tuple((place - centre, width) for place in places for centre, width in peaks)
        common, parts = Landmarks(tuple(even_breaks(self._true.lower, self._true.upper)), moving), []
        for weight, (factor,) in self.children[0].terms():
            true = self._true + _motion_of_edge(factor)
            curve = substitute(factor.curve().value, {self.x.name: true})
            kernels = total(share * kernel(f, true) for share, (_, f) in zip(shares, self._terms, strict=True))
            integrand, landmarks = where(curve > 0, curve * kernels, 0), common | factor.landmarks()
            smeared = integral(integrand, self._true, *self._true.ends, landmarks, interpolated=not self.given)
            parts.append(weight * factor.normalisation * smeared)
        return total(parts)

    def landmarks(self) -> Landmarks:
        own, shifts = (landmarks_of(part.terms(), self.x) for part in (self.children[0], self._resolution))
        pairs = ((peak, shift) for peak in own.peaks for shift in shifts.peaks)
        return Landmarks(peaks=tuple((as_formula(a) + b, as_formula(c) + d) for (a, c), (b, d) in pairs))

    def never_negative(self) -> Formula:
        return all_of([super().never_negative(), self._resolution.never_negative()])


def _motion_of_edge(factor: Factor) -> Formula:
    """Zero, with the derivatives of the factor's end point if it has one.

    Added to the variable of integration, it keeps that point still, where the factor has no derivative.
    """
    peaks = factor.landmarks().peaks
    if len(peaks) != 1 or constant_value(as_formula(peaks[0][1])) != 0 or not parameters_in([as_formula(peaks[0][0])]):
        return ZERO
    return peaks[0][0] - call("frozen", peaks[0][0])
