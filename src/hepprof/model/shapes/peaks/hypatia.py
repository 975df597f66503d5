"""The mass peak of events whose resolutions differ, with radiative tails."""

from functools import cache, cached_property

from hepprof.formula.functions import exp, log, log1p, sqrt, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.integrate.interpolated import interpolated
from hepprof.formula.integrate.scaled import scaled_integral
from hepprof.formula.nodes import Formula, Operand, Symbol, as_formula, constant_value, substitute
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import Density

_ANGLE = Symbol("\0angle")
_ANGLES = Landmarks((0.5, 1, 1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 25))
_LAST_ANGLE = 60.0  # enough for arguments above 1e-24


def _log_bessel_k(order: Formula, x: Formula) -> Formula:
    return substitute(_bessel_integral(), {"\0order": abs(order), "\0argument": x})


@cache
def _bessel_integral() -> Formula:
    """ln K as the integral of exp(-x cosh t) cosh(order t), which cannot overflow and has exact derivatives."""
    size, x, half = Symbol("\0order"), Symbol("\0argument"), exp(0.5 * _ANGLE)
    exponent = size * _ANGLE - 0.5 * x * (half - 1 / half) ** 2
    factor, level = scaled_integral(0.5 + 0.5 * exp(-2 * size * _ANGLE), exponent, _ANGLE, 0, _LAST_ANGLE, _ANGLES)
    return log(factor) + level - x


class Hypatia(Univariate):
    """A generalised hyperbolic peak with a power-law tail on each side, with the arguments of `RooHypatia2`.

    Args:
        observable: The observable that it is a density of.
        lam: The shape of the core; negative values give wide flanks. It must be negative if `zeta` is 0.
        zeta: The core's closeness to a Gaussian; not negative. The number 0 gives a much quicker closed form.
        beta: The asymmetry: the core has the factor exp(beta (x - mu)).
        sigma: The width, above 0: the symmetric core's standard deviation, or with `zeta` 0 its scale.
        mu: The position of the peak.
        a_l: How many `sigma` below `mu` the lower tail starts; above 0.
        n_l: The power of the lower tail, above 0.
        a_r: How many `sigma` above `mu` the upper tail starts; above 0.
        n_r: The power of the upper tail, above 0.
    """

    is_smooth = True

    def __init__(
        self,
        observable: Observable,
        lam: Operand,
        zeta: Operand,
        beta: Operand,
        sigma: Operand,
        mu: Operand,
        a_l: Operand,
        n_l: Operand,
        a_r: Operand,
        n_r: Operand,
    ) -> None:
        super().__init__(observable)
        self._lam = self._argument("lam", lam)
        self._is_closed = isinstance(zeta, Formula | int | float) and constant_value(as_formula(zeta)) == 0
        self._zeta = (self._argument if self._is_closed else self._positive)("zeta", zeta)
        self._beta, self._sigma = self._argument("beta", beta), self._positive("sigma", sigma)
        self._mu = self._argument("mu", mu)
        self._low = -self._positive("a_l", a_l) * self._sigma, self._positive("n_l", n_l)
        self._high = self._positive("a_r", a_r) * self._sigma, self._positive("n_r", n_r)
        if self._is_closed:
            self.requirements += (("lam is not negative, and zeta is 0", self._lam < 0),)

    @cached_property
    def _delta(self) -> Formula:
        """The scale of the core."""
        if self._is_closed:
            return self._sigma
        ratio = exp(_log_bessel_k(self._lam + 1, self._zeta) - _log_bessel_k(self._lam, self._zeta))
        return self._sigma * sqrt(self._zeta / ratio)

    def _core(self, distance: Formula) -> Formula:
        """The logarithm of the core."""
        square, order = (distance * (1 / self._delta)) ** 2, self._lam - 0.5
        if self._is_closed:
            return self._beta * distance + order * log1p(square)
        bessel = _log_bessel_k(order, self._zeta * sqrt(1 + square)) - _log_bessel_k(order, self._zeta)
        return self._beta * distance + 0.5 * order * log1p(square) + bessel

    def _slope(self, distance: Formula) -> Formula:
        """The derivative of `_core`."""
        spread, order = self._delta**2 + distance**2, self._lam - 0.5
        if self._is_closed:
            return self._beta + 2 * order * distance / spread
        y = self._zeta * sqrt(spread) / self._delta
        return self._beta - y * exp(_log_bessel_k(order - 1, y) - _log_bessel_k(order, y)) * distance / spread

    @cached_property
    def _curve(self) -> Density:
        distance = self.x - self._mu
        core = self._core(distance)
        if not (self._is_closed or self.given) and self.x.is_finite:
            ends, peaks = (self.x.lower, self.x.upper), [(self._mu, 0.5 * self._sigma)]
            core = interpolated(core, self.x, ends, tolerance=2e-8, is_logarithm=True, peaks=peaks)
        sides = [(joint, n, self._core(joint), self._slope(joint) / n) for joint, n in (self._low, self._high)]
        joint, n, height, slope = (where(distance < 0, low, high) for low, high in zip(*sides, strict=True))
        is_tail = (distance < self._low[0]) | (distance > self._high[0])
        return Density(exponent=where(is_tail, height - n * log1p(slope * (joint - distance)), core))

    def curve(self) -> Density:
        return self._curve

    def landmarks(self) -> Landmarks:
        joints = ((self._mu + joint, 0) for joint, _ in (self._low, self._high))
        return Landmarks(peaks=((self._mu, 0.5 * self._sigma), *joints))
