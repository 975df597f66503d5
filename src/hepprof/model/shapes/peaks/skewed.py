"""Skewed and heavy-tailed peaks of flavour physics, and a turn-on times an exponential."""

import math
from functools import reduce

from hepprof.formula.functions import asinh, erfc, log, log1p, maximum, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, call, substitute
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import Density

_ROOT_LOG_4 = math.sqrt(math.log(4))


class _Peak(Univariate):
    """A shape with a position and a width, normalised by checked quadrature."""

    is_smooth = True

    def __init__(self, observable: Observable, mu: Operand, sigma: Operand) -> None:
        super().__init__(observable)
        self._mu, self._sigma = self._argument("mu", mu), self._positive("sigma", sigma)

    def _z(self) -> Formula:
        return (self.x - self._mu) * (1 / self._sigma)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._mu, self._sigma),))


class Novosibirsk(_Peak):
    """A peak that is Gaussian in the logarithm of the distance from an end point, as in RooFit.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        sigma: The full width at half maximum over 2.355, above 0.
        tail: The asymmetry. A positive value gives a lower tail, and 0 a Gaussian.
    """

    def __init__(self, observable: Observable, mu: Operand, sigma: Operand, tail: Operand) -> None:
        super().__init__(observable, mu, sigma)
        self._tail = self._argument("tail", tail)

    def curve(self) -> Density:
        z, tail = self._z(), self._tail
        skew = z * tail
        # The series keeps the derivatives at tail = 0, where a fit may start.
        series = -z * (1 + skew / 2 + skew**2 / 3) * (1 + (_ROOT_LOG_4 * tail) ** 2 / 6)
        normal = where(abs(tail) < 1e-6, series, log1p(-skew) * _ROOT_LOG_4 / asinh(tail * _ROOT_LOG_4))
        return self._levelled(Density(skew < 1, where(skew < 1, -0.5 * normal**2, 0)), self._mu)


class Cruijff(Univariate):
    """The peak exp(-d² / (2 sigma² + alpha d²)), with d = x - mu and a `sigma` and an `alpha` for each side.

    Args:
        observable: The observable that it is a density of, with a finite range.
        mu: The position of the peak.
        sigma_l: The width below the peak, above 0.
        sigma_r: The width above the peak, above 0.
        alpha_l: The strength of the lower tail; 0 gives a Gaussian.
        alpha_r: The strength of the upper tail.
    """

    def __init__(
        self,
        observable: Observable,
        mu: Operand,
        sigma_l: Operand,
        sigma_r: Operand,
        alpha_l: Operand,
        alpha_r: Operand,
    ) -> None:
        super().__init__(observable)
        self._need_finite_range()
        self._mu = self._argument("mu", mu)
        self._sigmas = self._positive("sigma_l", sigma_l), self._positive("sigma_r", sigma_r)
        self._alphas = self._argument("alpha_l", alpha_l), self._argument("alpha_r", alpha_r)

    def curve(self) -> Density:
        sigma, alpha = (where(self.x < self._mu, *sides) for sides in (self._sigmas, self._alphas))
        square = (self.x - self._mu) ** 2
        spread = 2 * sigma**2 + alpha * square  # with a negative alpha, the shape has fallen to 0 where this does
        return self._levelled(Density(spread > 0, where(spread > 0, -square / spread, 0)), self._mu)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=tuple((self._mu, sigma) for sigma in self._sigmas))


class GaussianExpTails(_Peak):
    """A Gaussian that turns smoothly into an exponential on each side.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        sigma: The width of the Gaussian, above 0.
        k_l: How many widths below the peak the lower tail starts; above 0. A large number leaves it out.
        k_r: How many widths above the peak the upper tail starts; above 0.
    """

    def __init__(self, observable: Observable, mu: Operand, sigma: Operand, k_l: Operand, k_r: Operand) -> None:
        super().__init__(observable, mu, sigma)
        self._starts = self._positive("k_l", k_l), self._positive("k_r", k_r)

    def curve(self) -> Density:
        z, (low, high) = self._z(), self._starts
        exponent = where(z < -low, low * (low / 2 + z), where(z > high, high * (high / 2 - z), -0.5 * z**2))
        return self._levelled(Density(exponent=exponent), self._mu)

    def landmarks(self) -> Landmarks:
        joints = (self._mu - self._starts[0] * self._sigma, 0), (self._mu + self._starts[1] * self._sigma, 0)
        return super().landmarks() | Landmarks(peaks=joints)


class StudentT(_Peak):
    """Student's t distribution, (1 + z² / nu)^(-(nu + 1) / 2) with z = (x - mu) / sigma.

    Args:
        observable: The observable that it is a density of.
        mu: The position of the peak.
        sigma: The scale, above 0.
        nu: The degrees of freedom, above 0; small values give heavy tails.
    """

    def __init__(self, observable: Observable, mu: Operand, sigma: Operand, nu: Operand) -> None:
        super().__init__(observable, mu, sigma)
        self._nu = self._positive("nu", nu)

    def curve(self) -> Density:
        return self._levelled(Density(exponent=-0.5 * (self._nu + 1) * log1p(self._z() ** 2 / self._nu)), self._mu)


class LogNormal(Univariate):
    """The shape of a positive quantity whose logarithm is Gaussian, such as a per-event error.

    Args:
        observable: The observable that it is a density of.
        median: The median, above 0.
        sigma: The standard deviation of the logarithm, above 0.
    """

    is_smooth = True

    def __init__(self, observable: Observable, median: Operand, sigma: Operand) -> None:
        super().__init__(observable)
        self._median, self._sigma = self._positive("median", median), self._positive("sigma", sigma)

    def curve(self) -> Density:
        logarithm = log(self.x / self._median)
        exponent = where(self.x > 0, -0.5 * (logarithm / self._sigma) ** 2 - logarithm, 0)
        return self._levelled(Density(self.x > 0, exponent), self._median)

    def landmarks(self) -> Landmarks:
        return Landmarks((0.0,), ((self._median, self._median * self._sigma),))


class Gamma(Univariate):
    """The gamma distribution x^(k - 1) exp(-x / theta), for x above 0.

    Args:
        observable: The observable that it is a density of.
        k: The shape, above 0.
        theta: The scale, above 0.
    """

    def __init__(self, observable: Observable, k: Operand, theta: Operand) -> None:
        super().__init__(observable)
        self._k, self._theta = self._positive("k", k), self._positive("theta", theta)

    def curve(self) -> Density:
        ratio = self.x / (self._k * self._theta)  # to the mean, so that nothing overflows for large k
        exponent = where(self.x > 0, (self._k - 1) * log(ratio) - self._k * (ratio - 1), 0)
        return self._levelled(Density(self.x > 0, exponent), self._k * self._theta)

    def landmarks(self) -> Landmarks:
        return Landmarks((0.0,), ((self._k * self._theta, self._k**0.5 * self._theta),))


class ErfcExponential(Univariate):
    """A turn-on times an exponential, erfc(beta (alpha - x)) exp(-gamma x): CMS's background under the Z peak.

    Args:
        observable: The observable that it is a density of.
        alpha: The middle of the turn-on.
        beta: Its steepness.
        gamma: The rate at which the exponential falls.
    """

    def __init__(self, observable: Observable, alpha: Operand, beta: Operand, gamma: Operand) -> None:
        super().__init__(observable)
        self._alpha, self._beta = self._argument("alpha", alpha), self._argument("beta", beta)
        self._gamma = self._argument("gamma", gamma)

    def curve(self) -> Density:
        u = self._beta * (self._alpha - self.x)
        exponent = self._gamma * (self._alpha - self.x) - where(u > 0, u**2, 0)
        # The exponent is concave, so it is highest at the top of its parabola or at an end of the range.
        places = (*self.x.ends, self._nearest(self._alpha - self._gamma / (2 * self._beta**2 + 1e-300)))
        highest = reduce(maximum, (substitute(exponent, {self.x.name: place}) for place in places))
        return Density(where(u > 0, call("erfcx", u), erfc(u)), exponent - self._level(highest))

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._alpha, 1 / (abs(self._beta) + 1e-30)),))
