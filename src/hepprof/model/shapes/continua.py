"""Smooth shapes for backgrounds."""

import math
from collections.abc import Iterable
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula.functions import exp, log, maximum, minimum, where
from hepprof.formula.integrate.integral import Landmarks, integral
from hepprof.formula.nodes import Formula, Operand, Symbol
from hepprof.model.checks import finite
from hepprof.model.observables import Observable, limit
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of, mean_exp, total

MAX_DEGREE = 30
_SHARE = Symbol("\0share")


class Uniform(Univariate):
    """A flat density over the observable's range, or over the part of it between the numbers `lower` and `upper`.

    Args:
        observable: The observable that it is a density of.
        lower: Where it starts; by default at the lower end of the range.
        upper: Where it ends; by default at the upper end of the range.
    """

    def __init__(self, observable: Observable, lower: float | None = None, upper: float | None = None) -> None:
        super().__init__(observable)
        if isinstance(lower, Formula) or isinstance(upper, Formula):
            raise ModelError(f"the ends of {self!r} are numbers; Truncated({self!r}, lower, upper) takes formulas")
        low = self.x.lower if lower is None else max(finite(lower, f"lower of {self!r}"), self.x.lower)
        high = self.x.upper if upper is None else min(finite(upper, f"upper of {self!r}"), self.x.upper)
        if not 0 < high - low < math.inf:
            raise ModelError(f"{self!r} needs a finite, non-empty range, not [{low:g}, {high:g}]")
        self._support, self._low, self._high = (low, high), limit(low), limit(high)

    def arguments(self) -> tuple[Any, ...]:
        return (self.x, *self._support)

    def curve(self) -> Density:
        return Density((self.x >= self._low) & (self.x <= self._high))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return maximum(minimum(upper, self._high) - maximum(lower, self._low), 0)

    def landmarks(self) -> Landmarks:
        return Landmarks(self._support)

    def extent(self) -> tuple[float, float]:
        return self._support


def _exponential_area(slope: Formula, lower: Formula, upper: Formula, origin: Formula) -> Formula:
    """The integral of exp(slope (x - origin)), taken from the higher end so that nothing overflows."""
    falls, width = slope < 0, upper - lower
    return exp(slope * (where(falls, lower, upper) - origin)) * width * mean_exp(where(falls, slope, -slope) * width)


class Exponential(Univariate):
    """The exponential exp(c x), which falls for c < 0.

    Args:
        observable: The observable that it is a density of.
        c: The slope of its logarithm.
    """

    def __init__(self, observable: Observable, c: Operand) -> None:
        super().__init__(observable)
        self._c = self._argument("c", c)
        self._origin = where(self._c < 0, *self.x.ends)
        if self.x.upper == math.inf:
            self.requirements += (("c is not negative, and the range has no upper end", self._c < 0),)
        if self.x.lower == -math.inf:
            self.requirements += (("c is not positive, and the range has no lower end", self._c > 0),)

    def curve(self) -> Density:
        return Density(exponent=self._c * (self.x - self._origin))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return _exponential_area(self._c, lower, upper, self._origin)


class PowerLaw(Univariate):
    """The observable to the power `p`, on a range above 0.

    Args:
        observable: The observable that it is a density of.
        p: The power; negative for a falling spectrum.
    """

    def __init__(self, observable: Observable, p: Operand) -> None:
        super().__init__(observable)
        if self.x.lower <= 0:
            raise ModelError(f"{self!r} needs a range above 0, but it starts at {self.x.lower:g}")
        self._p = self._argument("p", p)
        self._origin = where(self._p < -1, *self.x.ends)
        if self.x.upper == math.inf:
            self.requirements += (("p is not below -1, and the range has no upper end", self._p < -1),)

    def curve(self) -> Density:
        return Density(exponent=self._p * log(self.x / self._origin))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return self._origin * _exponential_area(self._p + 1, log(lower / self._origin), log(upper / self._origin), ZERO)


class _Polynomial(Univariate):
    def __init__(self, observable: Observable, coefficients: Iterable[Operand]) -> None:
        super().__init__(observable)
        self._need_finite_range()
        self._coefficients = self._arguments("coefficient", coefficients)
        if len(self._coefficients) > MAX_DEGREE:
            raise ModelError(f"{self!r} has {len(self._coefficients)} coefficients, over the limit of {MAX_DEGREE}")
        self._width = self.x.ends[1] - self.x.ends[0]

    def arguments(self) -> tuple[Any, ...]:
        return self.x, self.formulas

    def _share(self, x: Formula) -> Formula:
        return (x - self.x.ends[0]) / self._width


class Chebyshev(_Polynomial):
    """1 + a₁T₁(y) + a₂T₂(y) + ..., where y runs from -1 to 1 over the range. `coefficients` start at a₁.

    Args:
        observable: The observable that it is a density of, with a finite range.
        coefficients: The list a₁, a₂, ...
    """

    def _basis(self, x: Formula) -> list[Formula]:
        y = 2 * self._share(x) - 1
        basis: list[Formula] = [ONE, y]
        for _ in self._coefficients:
            basis.append(2 * y * basis[-1] - basis[-2])
        return basis

    def curve(self) -> Density:
        return Density(1 + total(a * t for a, t in zip(self._coefficients, self._basis(self.x)[1:], strict=False)))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        rise = [high - low for low, high in zip(self._basis(lower), self._basis(upper), strict=True)]
        terms = (
            a * (rise[k + 1] / (2 * k + 2) - (rise[k - 1] / (2 * k - 2) if k > 1 else 0))
            for k, a in enumerate(self._coefficients, 1)
        )
        return 0.5 * self._width * (rise[1] + total(terms))

    def never_negative(self) -> Formula:
        return total(map(abs, self._coefficients)) <= 1


class Bernstein(_Polynomial):
    """The sum of bₖ C(n, k) yᵏ (1 - y)ⁿ⁻ᵏ, where y runs from 0 to 1. Their scale cancels, so fix one bₖ.

    Args:
        observable: The observable that it is a density of, with a finite range.
        coefficients: The list b₀ to bₙ. If none is negative, the density is not.
    """

    def __init__(self, observable: Observable, coefficients: Iterable[Operand]) -> None:
        super().__init__(observable, coefficients)
        if not self._coefficients:
            raise ModelError(f"{self!r} needs at least one coefficient")

    def _basis(self, x: Formula, degree: int) -> list[Formula]:
        y = self._share(x)
        rising: list[Formula] = [ONE]
        falling: list[Formula] = [ONE]
        for _ in range(degree):
            rising.append(rising[-1] * y)
            falling.append(falling[-1] * (1 - y))
        return [math.comb(degree, k) * rising[k] * falling[degree - k] for k in range(degree + 1)]

    def curve(self) -> Density:
        basis = self._basis(self.x, len(self._coefficients) - 1)
        return Density(total(b * term for b, term in zip(self._coefficients, basis, strict=True)))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        size, result, share = len(self._coefficients), total([]), total([])
        low, high = self._basis(lower, size), self._basis(upper, size)
        for k in reversed(range(size)):
            share = share + (high[k + 1] - low[k + 1])
            result = result + self._coefficients[k] * share
        return self._width / size * result

    def never_negative(self) -> Formula:
        return all_of(b >= 0 for b in self._coefficients)


class Argus(Univariate):
    """The ARGUS background x y^power exp(c y), with y = 1 - (x / m0)², and 0 above `m0`.

    Args:
        observable: The observable that it is a density of.
        m0: The end point, above 0.
        c: The slope.
        power: The power of y.
    """

    def __init__(self, observable: Observable, m0: Operand, c: Operand, power: Operand = 0.5) -> None:
        super().__init__(observable)
        if self.x.lower < 0:
            raise ModelError(f"{self!r} needs a range that is not below 0, but it starts at {self.x.lower:g}")
        self._m0, self._c = self._positive("m0", m0), self._argument("c", c)
        self._power = self._argument("power", power)

    @property
    def moving_ends(self) -> list[Formula]:
        """The condition beyond which it is 0."""
        return [self.x < self._m0]

    def _y(self, x: Formula) -> Formula:
        return (self._m0 - x) * (self._m0 + x) * (1 / self._m0**2)

    def curve(self) -> Density:
        y = self._y(self.x)
        return Density(where(y > 0, self.x, 0), where(y > 0, self._power * log(y) + self._c * y, 0))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return 0.5 * self._m0**2 * (self._above(lower) - self._above(upper))

    def _above(self, x: Formula) -> Formula:
        # Over a share of y, so that the singular end stays put when m0 moves.
        y = where(self._y(x) > 0, self._y(x), 0)
        integrand = exp(self._power * log(_SHARE) + self._c * y * _SHARE)
        mean = integral(integrand, _SHARE, 0, 1, Landmarks(tuple(0.5**k for k in range(40))))
        return where(y > 0, exp((self._power + 1) * log(y)) * mean, 0)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._m0, 0),))
