"""Peaks with long tails."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.hermite import hermgauss

from hepprof.arrays import Floats
from hepprof.formula.external import External, Spline
from hepprof.formula.functions import asinh, atan, exp, maximum, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, call
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import Density, total

_WING = 30.0
_WING_RULE = [(float(node), float(weight) / math.pi) for node, weight in zip(*hermgauss(4), strict=True)]
_LANDAU_START = -7.0


class BreitWigner(Univariate):
    """The resonance 1 / ((x - mu)² + gamma² / 4), where `gamma` is the full width at half maximum.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        gamma: The full width at half maximum of the resonance.
    """

    def __init__(self, observable: Observable, mu: Operand, gamma: Operand) -> None:
        super().__init__(observable)
        self._mu, self._gamma = self._argument("mu", mu), self._positive("gamma", gamma)

    def _z(self, x: Formula) -> Formula:
        return (x - self._mu) * (2 / self._gamma)

    def curve(self) -> Density:
        return Density(1 / (1 + self._z(self.x) ** 2))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        low, high = self._z(lower), self._z(upper)
        # Within one tail both angles are nearly right angles, and only their complements keep any digits.
        return 0.5 * self._gamma * where(low * high > 1, atan(1 / low) - atan(1 / high), atan(high) - atan(low))

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, 0.5 * self._gamma),))


class RelativisticBreitWigner(Univariate):
    """The resonance 1 / ((x² - mu²)² + mu² gamma²), with a constant width.

    Args:
        observable: The observable that it is a density of.
        mu: The mass, above 0.
        gamma: The width, above 0.
    """

    def __init__(self, observable: Observable, mu: Operand, gamma: Operand) -> None:
        super().__init__(observable)
        self._mu, self._gamma = self._positive("mu", mu), self._positive("gamma", gamma)

    def curve(self) -> Density:
        z = (self.x - self._mu) * (self.x + self._mu) * (1 / (self._mu * self._gamma))
        return Density(1 / (1 + z**2))

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, 0.5 * self._gamma),))


class Voigtian(Univariate):
    """A Breit-Wigner of full width `gamma`, smeared by a Gaussian of width `sigma`.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        gamma: The full width at half maximum of the resonance.
        sigma: The width of the Gaussian, above 0.
    """

    def __init__(self, observable: Observable, mu: Operand, gamma: Operand, sigma: Operand) -> None:
        super().__init__(observable)
        self._mu, self._gamma = self._argument("mu", mu), self._argument("gamma", gamma)
        self._sigma = self._positive("sigma", sigma)
        self.requirements += (("gamma is negative", self._gamma >= 0),)

    def curve(self) -> Density:
        scale = math.sqrt(0.5) / self._sigma
        x, y = (self.x - self._mu) * scale, 0.5 * self._gamma * scale
        # In the wings the Faddeeva function's derivatives cancel to nothing; a few Breit-Wigners are exact there.
        wings = y * total(weight / ((x - node) ** 2 + y**2) for node, weight in _WING_RULE)
        return Density(where(x**2 + y**2 > _WING**2, wings, call("faddeeva_real", x, y)))

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, self._sigma + 0.25 * self._gamma),))

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats:
        mu, gamma, sigma = arguments
        return np.asarray(mu + 0.5 * gamma * random.standard_cauchy(size) + sigma * random.standard_normal(size))


class Landau(Univariate):
    """Landau's density of (x - mu) / sigma. As in ROOT, the mode is at mu - 0.2228 sigma.

    Args:
        observable: The observable that it is a density of.
        mu: The location.
        sigma: The scale, above 0.
    """

    def __init__(self, observable: Observable, mu: Operand, sigma: Operand) -> None:
        super().__init__(observable)
        self._mu, self._sigma = self._argument("mu", mu), self._positive("sigma", sigma)

    def curve(self) -> Density:
        z = maximum((self.x - self._mu) * (1 / self._sigma), -50)
        smooth = External(_landau_table(), [asinh(maximum(z, _LANDAU_START))])
        return self._levelled(Density(exponent=smooth - exp(-1 - z)), self._mu)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, self._sigma),))


@cache
def _landau_table() -> Spline:
    """The log of the density without its steep left edge, -exp(-1 - z), against asinh(z)."""
    from scipy.interpolate import make_interp_spline
    from scipy.stats import landau

    knots = np.concatenate([np.linspace(math.asinh(_LANDAU_START), 5, 800), np.arange(5.05, 70, 0.05)])
    z = np.sinh(knots)
    smooth = np.log(landau.pdf(z, loc=math.log(math.pi / 2), scale=math.pi / 2)) + np.exp(-1 - z)
    return Spline(make_interp_spline(knots, smooth, k=5))
