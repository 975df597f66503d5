"""The Gaussian, and the shapes built on it."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.functions import asinh, erfc, exp, log1p, sqrt, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, call, constant_value
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ZERO, Density, mean_exp, split

ROOT_HALF = math.sqrt(0.5)


def bell_area(lower: Formula, upper: Formula, level: Formula = ZERO) -> Formula:
    """The integral of exp(-z²/2 - level), taken from the nearer tail so that it keeps its digits there."""
    side = where(lower + upper < 0, -ROOT_HALF, ROOT_HALF)
    near, far = (erfc(side * z) if level is ZERO else call("scaled_erfc", side * z, level) for z in (lower, upper))
    return math.sqrt(math.pi) * side * (near - far)


def smeared_exponential(z: Formula, ratio: Formula) -> Density:
    """Twice the decay exp(-ratio z) for z > 0, smeared by a unit Gaussian."""
    # exp(r²/2 - rz) erfc(u), in the form that does not overflow on either side of u = 0.
    u = ROOT_HALF * (ratio - z)
    late = u < 0
    scaled = call("erfcx", where(late, -u, u))
    factor = where(late, 2 - exp(-(u**2)) * scaled, scaled)
    return Density(factor, where(late, ratio * (0.5 * ratio - z), -0.5 * z**2))


def prompt_area(lower: Formula, upper: Formula, level: Formula = ZERO) -> Formula:
    """Twice the probability of a unit Gaussian, a part of the integral of `smeared_exponential`."""
    return math.sqrt(2 / math.pi) * bell_area(lower, upper, level)


def _tailed_exponent(distance: Formula, alpha: Formula, n: Formula) -> Formula:
    tail = -0.5 * alpha * alpha - n * log1p(alpha / n * (distance - alpha))
    return where(distance > alpha, tail, -0.5 * distance * distance)


def _tailed_area(near: Formula, far: Formula, alpha: Formula, n: Formula, level: Formula = ZERO) -> Formula:
    """The integral of a bell that turns into a power law above `alpha`; n = 1 is no special case."""
    (core_near, tail_near), (core_far, tail_far) = split(near, alpha), split(far, alpha)
    start, end = log1p(alpha / n * (tail_near - alpha)), log1p(alpha / n * (tail_far - alpha))
    tail = n / alpha * exp((1 - n) * start - 0.5 * alpha * alpha) * (end - start) * mean_exp((1 - n) * (end - start))
    return bell_area(core_near, core_far, level) + tail


class Gaussian(Univariate):
    """The Gaussian exp(-z²/2), with z = (x - mu) / sigma.

    As in every shape, an argument is a number, a parameter, or a formula of parameters and other observables.

    Args:
        observable: The observable that it is a density of.
        mu: The mean.
        sigma: The standard deviation, above 0.

    Examples:
        >>> x = hp.Observable("x", -10, 10)
        >>> round(float(hp.shapes.Gaussian(x, hp.Parameter("mu", 0), 2).pdf(0)), 4)
        0.1995
    """

    def __init__(self, observable: Observable, mu: Operand, sigma: Operand) -> None:
        super().__init__(observable)
        self._mu, self._sigma = self._argument("mu", mu), self._positive("sigma", sigma)

    def _z(self, x: Formula) -> Formula:
        return (x - self._mu) * (1 / self._sigma)

    @cached_property
    def _top(self) -> Formula:
        return self._level(-0.5 * self._z(self._nearest(self._mu)) ** 2)

    def curve(self) -> Density:
        return Density(exponent=-0.5 * self._z(self.x) ** 2 - self._top)

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return self._sigma * bell_area(self._z(lower), self._z(upper), self._top)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, self._sigma),))

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats:
        mu, sigma = arguments
        return np.asarray(mu + sigma * random.standard_normal(size))


class BifurcatedGaussian(Univariate):
    """A Gaussian with the width `sigma_l` below `mu` and `sigma_r` above.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        sigma_l: The width below the peak.
        sigma_r: The width above the peak.
    """

    is_smooth = True

    def __init__(self, observable: Observable, mu: Operand, sigma_l: Operand, sigma_r: Operand) -> None:
        super().__init__(observable)
        self._mu = self._argument("mu", mu)
        self._left, self._right = self._positive("sigma_l", sigma_l), self._positive("sigma_r", sigma_r)

    def _distance(self) -> Formula:
        return (self.x - self._mu) * where(self.x < self._mu, -1 / self._left, 1 / self._right)

    def _sides(self, lower: Formula, upper: Formula) -> tuple[tuple[Formula, Formula], tuple[Formula, Formula]]:
        """An interval's parts below and above the peak, as (nearest, farthest) distances in widths."""
        (left_far, right_near), (left_near, right_far) = split(lower - self._mu, 0), split(upper - self._mu, 0)
        return (-left_near / self._left, -left_far / self._left), (right_near / self._right, right_far / self._right)

    @cached_property
    def _tops(self) -> list[Formula]:
        """Of each side. Only a side that holds the whole range can have one."""
        return [self._level(-0.5 * near**2) for near, _ in self._sides(*self.x.ends)]

    def curve(self) -> Density:
        return Density(exponent=-0.5 * self._distance() ** 2 - (self._tops[0] + self._tops[1]))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        left, right = self._sides(lower, upper)
        return self._left * bell_area(*left, self._tops[0]) + self._right * bell_area(*right, self._tops[1])

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, self._left), (self._mu, self._right)))


class DoubleCrystalBall(BifurcatedGaussian):
    """A bifurcated Gaussian that turns into a power law of order `n` beyond `alpha` widths, on each side.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        sigma_l: The width below the peak.
        sigma_r: The width above the peak.
        alpha_l: How many widths below the peak the lower tail starts; above 0.
        n_l: The power of the lower tail, above 0.
        alpha_r: How many widths above the peak the upper tail starts; above 0.
        n_r: The power of the upper tail, above 0.
    """

    def __init__(
        self,
        observable: Observable,
        mu: Operand,
        sigma_l: Operand,
        sigma_r: Operand,
        alpha_l: Operand,
        n_l: Operand,
        alpha_r: Operand,
        n_r: Operand,
    ) -> None:
        super().__init__(observable, mu, sigma_l, sigma_r)
        self._low = self._positive("alpha_l", alpha_l), self._positive("n_l", n_l)
        self._high = self._positive("alpha_r", alpha_r), self._positive("n_r", n_r)

    def curve(self) -> Density:
        alpha, n = (where(self.x < self._mu, low, high) for low, high in zip(self._low, self._high, strict=True))
        return Density(exponent=_tailed_exponent(self._distance(), alpha, n))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        left, right = self._sides(lower, upper)
        return self._left * _tailed_area(*left, *self._low) + self._right * _tailed_area(*right, *self._high)

    def landmarks(self) -> Landmarks:
        joints = (self._mu - self._low[0] * self._left, 0), (self._mu + self._high[0] * self._right, 0)
        return super().landmarks() | Landmarks(peaks=joints)


class CrystalBall(Univariate):
    """A Gaussian that turns into a power law of order `n`, `alpha` widths below `mu`; above if `alpha` < 0.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        sigma: The width of the Gaussian, above 0.
        alpha: How many widths below the peak the tail starts; not 0.
        n: The power of the tail, above 0.
    """

    is_smooth = True

    def __init__(self, observable: Observable, mu: Operand, sigma: Operand, alpha: Operand, n: Operand) -> None:
        super().__init__(observable)
        self._mu, self._sigma = self._argument("mu", mu), self._positive("sigma", sigma)
        self._alpha = self._argument("alpha", alpha)
        if constant_value(self.formulas[-1]) == 0:
            raise ModelError(f"alpha of {self!r} cannot be 0")
        self._n = self._positive("n", n)

    def _distance(self, x: Formula) -> Formula:
        return (self._mu - x) * (call("sign", self._alpha) / self._sigma)

    @cached_property
    def _top(self) -> Formula:
        """A power law does not underflow, so only a range on the Gaussian side has one."""
        distance = self._distance(self._nearest(self._mu))
        return self._level(where(distance < 0, -0.5 * distance**2, 0))

    def curve(self) -> Density:
        return Density(exponent=_tailed_exponent(self._distance(self.x), abs(self._alpha), self._n) - self._top)

    def area(self, lower: Formula, upper: Formula) -> Formula:
        near, far = where(self._alpha < 0, lower, upper), where(self._alpha < 0, upper, lower)
        return self._sigma * _tailed_area(
            self._distance(near), self._distance(far), abs(self._alpha), self._n, self._top
        )

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, self._sigma), (self._mu - self._alpha * self._sigma, 0)))


class JohnsonSU(Univariate):
    """The shape for which gamma + delta asinh((x - mu) / lam) is a unit Gaussian.

    Args:
        observable: The observable that it is a density of.
        mu: The location.
        lam: The scale, above 0.
        gamma: The asymmetry; a positive value gives a longer lower tail.
        delta: The closeness to a Gaussian, above 0; small values give heavy tails.
    """

    def __init__(self, observable: Observable, mu: Operand, lam: Operand, gamma: Operand, delta: Operand) -> None:
        super().__init__(observable)
        self._mu, self._lam = self._argument("mu", mu), self._positive("lam", lam)
        self._gamma, self._delta = self._argument("gamma", gamma), self._positive("delta", delta)

    def _z(self, x: Formula) -> Formula:
        return (x - self._mu) * (1 / self._lam)

    def _normal(self, x: Formula) -> Formula:
        return self._gamma + self._delta * asinh(self._z(x))

    @cached_property
    def _top(self) -> Formula:
        first, last = map(self._normal, self.x.ends)
        return self._level(-0.5 * where(first > 0, first, where(last < 0, last, 0)) ** 2)

    def curve(self) -> Density:
        return Density(1 / sqrt(1 + self._z(self.x) ** 2), -0.5 * self._normal(self.x) ** 2 - self._top)

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return self._lam / self._delta * bell_area(self._normal(lower), self._normal(upper), self._top)

    def landmarks(self) -> Landmarks:
        median = self._mu - self._lam * call("sinh", self._gamma / self._delta)
        return Landmarks(peaks=((median, self._lam / self._delta),))


class DecayGaussian(Univariate):
    """The decay exp(-t / tau) for t > 0, smeared by a Gaussian of mean `bias` and width `sigma`.

    Args:
        observable: The measured decay time.
        tau: The lifetime, above 0.
        bias: The mean of the resolution.
        sigma: The width of the resolution, which may be a formula of a per-event error.
    """

    def __init__(self, observable: Observable, tau: Operand, bias: Operand, sigma: Operand) -> None:
        super().__init__(observable)
        self._tau, self._bias = self._positive("tau", tau), self._argument("bias", bias)
        self._sigma = self._positive("sigma", sigma)

    def _z(self, x: Formula) -> Formula:
        return (x - self._bias) * (1 / self._sigma)

    def _smeared(self, x: Formula) -> Density:
        return smeared_exponential(self._z(x), self._sigma * (1 / self._tau))

    @cached_property
    def _top(self) -> Formula:
        return self._level(self._smeared(self._nearest(self._bias)).exponent)

    def _at(self, x: Formula) -> Density:
        return self._smeared(x).times(Density(exponent=-self._top))

    def curve(self) -> Density:
        return self._at(self.x)

    def area(self, lower: Formula, upper: Formula) -> Formula:
        prompt = prompt_area(self._z(lower), self._z(upper), self._top)
        return self._tau * (prompt + self._at(lower).value - self._at(upper).value)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._bias, self._sigma),))

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats:
        tau, bias, sigma = arguments
        return np.asarray(bias + tau * random.standard_exponential(size) + sigma * random.standard_normal(size))
