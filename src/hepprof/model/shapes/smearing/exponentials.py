"""Falling and oscillating exponentials, smeared by a Gaussian, and their integrals, in closed form."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hepprof.formula.functions import cos, erfc, exp, maximum, minimum, sin, where
from hepprof.formula.integrate.summed import summed
from hepprof.formula.nodes import Formula, Symbol, call, constant_value
from hepprof.model.shapes.density import ZERO, Density, total
from hepprof.model.shapes.peaks.gaussians import ROOT_HALF, prompt_area, smeared_exponential
from hepprof.model.shapes.tabulated.spline import Spline


class SmearedExponential(NamedTuple):
    """Twice exp((i `frequency` - `width`) u) for u = `side` * (true time) > 0, smeared by a Gaussian.

    Each method gives the real and the imaginary part.
    """

    width: Formula
    frequency: Formula
    bias: Formula
    sigma: Formula
    side: int

    @property
    def _only_falls(self) -> bool:
        return constant_value(self.frequency) == 0

    def _z(self, x: Formula) -> Formula:
        return (x - self.bias if self.side > 0 else self.bias - x) * (1 / self.sigma)

    def at(self, x: Formula) -> tuple[Density, Density]:
        """Both parts have the same exponent. The Faddeeva function is taken in the upper half plane."""
        z, ratio, turn = self._z(x), self.sigma * self.width, self.sigma * self.frequency
        falling = smeared_exponential(z, ratio)
        if self._only_falls:
            return falling, Density(ZERO, falling.exponent)
        u = ROOT_HALF * (ratio - z)
        late = u < 0
        real, imag = (call(f"faddeeva_{part}", ROOT_HALF * turn, where(late, -u, u)) for part in ("real", "imag"))
        phase = where(abs(z) < 1e15, turn * (z - ratio), 0)  # nothing is left at the end of an open range
        amplitude, edge = 2 * exp(-0.5 * turn**2), exp(-(u**2))
        return (
            Density(where(late, amplitude * cos(phase) - edge * real, real), falling.exponent),
            Density(where(late, amplitude * sin(phase) + edge * imag, imag), falling.exponent),
        )

    def _over_rate(self, real: Formula, imag: Formula) -> tuple[Formula, Formula]:
        if self._only_falls:
            return real * (1 / self.width), ZERO
        scale = 1 / (self.width**2 + self.frequency**2)
        lifetime, turn = self.width * scale, self.frequency * scale
        return lifetime * real - turn * imag, lifetime * imag + turn * real

    def area(self, lower: Formula, upper: Formula, acceptance: Spline | None) -> tuple[Formula, Formula]:
        if acceptance is not None:
            return self._accepted(lower, upper, acceptance)
        first, last = (lower, upper)[:: self.side]
        real, imag = (a.value - b.value for a, b in zip(self.at(first), self.at(last), strict=True))
        return self._over_rate(prompt_area(self._z(first), self._z(last)) + real, imag)

    def _beyond(self, x: Formula, derivatives: Sequence[Formula]) -> tuple[Formula, Formula]:
        """The integral from x to the far end of its side, under the polynomial with these derivatives at x.

        Integration by parts leaves repeated integrals of the smeared exponential. Each is the one before it plus that
        of the Gaussian, over the rate.
        """
        z, sums = self._z(x), (ZERO, ZERO)
        real, imag = (part.value for part in self.at(x))
        before, gaussian = math.sqrt(2 / math.pi) * exp(-0.5 * z**2) * (1 / self.sigma), erfc(ROOT_HALF * z)
        for order, derivative in enumerate(derivatives):
            real, imag = self._over_rate(real + gaussian, imag)
            before, gaussian = gaussian, self.sigma * (self.sigma * before - z * gaussian) * (1 / (order + 1))
            along = derivative * self.side**order
            sums = sums[0] + along * real, sums[1] + along * imag
        return sums

    def _accepted(self, lower: Formula, upper: Formula, acceptance: Spline) -> tuple[Formula, Formula]:
        """A sum over both ends of each piece of the spline."""
        knots = acceptance.basis.x
        ends = np.concatenate([[-np.inf], knots[1:-1], [np.inf]]).clip(acceptance.x.lower, acceptance.x.upper)
        pieces = np.flatnonzero(np.diff(ends) > 0).repeat(2)
        columns = {"sign": np.resize([1.0, -1.0], len(pieces)), "origin": knots[pieces]}
        columns |= {"low": ends[pieces], "high": ends[pieces + 1]}
        sign, origin, low, high = (Symbol(f"\0{name}") for name in columns)
        for index, (_, table) in enumerate(acceptance.parts):
            columns |= {f"{index} {power}": row[pieces] for power, row in enumerate(table.coefficients)}
        cubic, square, linear, constant = (
            total(coefficient * Symbol(f"\0{index} {power}") for index, (coefficient, _) in enumerate(acceptance.parts))
            for power in range(4)
        )

        def term(
            part: int, first: Formula, last: Formula, width: Formula, frequency: Formula, *gaussian: Formula
        ) -> Formula:
            x = minimum(maximum(where(sign > 0, first, last), low), high)
            d = x - origin
            derivatives = (
                ((cubic * d + square) * d + linear) * d + constant,
                (3 * cubic * d + 2 * square) * d + linear,
                6 * cubic * d + 2 * square,
                6 * cubic,
            )
            own = SmearedExponential(
                width, ZERO if self._only_falls else frequency, gaussian[0], gaussian[1], self.side
            )
            return self.side * sign * own._beyond(x, derivatives)[part]

        shared, named = [lower, upper, *self[:4]], {f"\0{name}": column for name, column in columns.items()}
        real = summed(partial(term, 0), shared, named)
        return real, ZERO if self._only_falls else summed(partial(term, 1), shared, named)
