"""The decay of a neutral meson that mixes, seen with a Gaussian resolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula import functions
from hepprof.formula.functions import exp, where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, call, constant_value
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.custom import Joint
from hepprof.model.shapes.density import ONE, ZERO, Density, mixture, total
from hepprof.model.shapes.peaks.gaussians import ROOT_HALF, prompt_area, smeared_exponential

_TRIALS = 40


class Decay(Joint):
    """A decay with mixing, smeared by a Gaussian, in closed form.

    For true times u > 0 the rate is exp(-u / tau) times the sum of `cosh` cosh(delta_gamma u / 2),
    `sinh` sinh(delta_gamma u / 2), `cos` cos(delta_m u) and `sin` sin(delta_m u). Every argument may be a formula
    of parameters and of other observables, such as a tag, a mistag probability or a per-event error.

    Args:
        observable: The measured decay time; or a list of it and the categories that it is a density of too.
        tau: The mean lifetime 1 / Γ, above 0.
        bias: The mean of the resolution.
        sigma: The width of the resolution, above 0.
        delta_m: The angular frequency of the oscillation.
        delta_gamma: The difference of the decay widths, smaller in size than 2 / tau.
        cosh: The coefficient of the hyperbolic cosine.
        sinh: The coefficient of the hyperbolic sine.
        cos: The coefficient of the cosine.
        sin: The coefficient of the sine.

    Examples:
        >>> t = hp.Observable("t", -1, 40)
        >>> round(float(hp.shapes.Decay(t, 1.0, bias=0, sigma=0.01, delta_m=1, cos=1).cdf(np.pi)), 2)
        0.99
    """

    def __init__(
        self,
        observable: Observable | Sequence[Observable],
        tau: Operand,
        bias: Operand,
        sigma: Operand,
        delta_m: Operand = 0,
        delta_gamma: Operand = 0,
        cosh: Operand = 1,
        sinh: Operand = 0,
        cos: Operand = 0,
        sin: Operand = 0,
    ) -> None:
        self._declare(observable)
        if len(self._continuous) != 1:
            raise ModelError(f"{self!r} needs one decay time; any other observable in its list must be an hp.Category")
        time = _DecayTime(self._continuous[0], tau, bias, sigma, delta_m, delta_gamma, cosh, sinh, cos, sin)
        self._chain(time, self._categories)

    def arguments(self) -> tuple[Any, ...]:
        return (self.observables, *self.formulas)


class _DecayTime(Univariate):
    """The density of the time, given the tags. Its terms are real and imaginary parts of smeared exponentials."""

    def __init__(self, observable: Observable, tau: Operand, bias: Operand, sigma: Operand, *others: Operand) -> None:
        super().__init__(observable)
        width = 1 / self._positive("tau", tau)
        self._bias, self._sigma = self._argument("bias", bias), self._positive("sigma", sigma)
        names = ("delta_m", "delta_gamma", "cosh", "sinh", "cos", "sin")
        marked = [self._argument(name, value) for name, value in zip(names, others, strict=True)]
        # A term that is a plain 0 drops out of the code.
        pairs = zip(marked, self.formulas[3:], strict=True)
        self._frequency, split, *self._coefficients = (ZERO if constant_value(f) == 0 else own for own, f in pairs)
        cosh, sinh, self._cos, self._sin = self._coefficients
        self._width, self._oscillates = width, not (self._cos is ZERO and self._sin is ZERO)
        self._exponentials = [(width, cosh)]  # as (decay width, coefficient)
        if split is not ZERO:
            self.requirements += (("|delta_gamma| is not below 2 / tau", abs(split) < 2 * width),)
            self._exponentials = [(width - s * split, 0.5 * cosh + s * sinh) for s in (0.5, -0.5)]

    def _z(self, x: Formula) -> Formula:
        return (x - self._bias) * (1 / self._sigma)

    def _oscillation(self, z: Formula) -> tuple[Density, Density]:
        """`smeared_exponential` times the cosine and the sine, from the Faddeeva function in the upper half plane."""
        ratio, turn = self._sigma * self._width, self._sigma * self._frequency
        u = ROOT_HALF * (ratio - z)
        late = u < 0
        real, imag = (call(f"faddeeva_{part}", ROOT_HALF * turn, where(late, -u, u)) for part in ("real", "imag"))
        phase = where(abs(z) < 1e15, turn * (z - ratio), 0)  # nothing is left at the end of an open range
        amplitude, edge = 2 * exp(-0.5 * turn**2), exp(-(u**2))
        exponent = smeared_exponential(z, ratio).exponent
        return (
            Density(where(late, amplitude * functions.cos(phase) - edge * real, real), exponent),
            Density(where(late, amplitude * functions.sin(phase) + edge * imag, imag), exponent),
        )

    def curve(self) -> Density:
        z = self._z(self.x)
        terms = [smeared_exponential(z, self._sigma * width).scaled(share) for width, share in self._exponentials]
        if self._oscillates:
            cosine, sine = self._oscillation(z)
            terms.append(Density(self._cos * cosine.factor + self._sin * sine.factor, cosine.exponent))
        if len(self._exponentials) == 1:  # the exponents are the same
            return Density(total(term.factor for term in terms), terms[0].exponent)
        return mixture(terms, [ONE] * len(terms))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        first, last = self._z(lower), self._z(upper)
        prompt, parts = prompt_area(first, last), []
        for width, share in self._exponentials:
            at_first, at_last = (smeared_exponential(z, self._sigma * width).value for z in (first, last))
            parts.append(share / width * (prompt + at_first - at_last))
        if self._oscillates:
            # The same with the complex width Γ - iΔm.
            (cos_first, sin_first), (cos_last, sin_last) = self._oscillation(first), self._oscillation(last)
            real, imag = prompt + cos_first.value - cos_last.value, sin_first.value - sin_last.value
            width, frequency = self._width, self._frequency
            both = self._cos * (width * real - frequency * imag) + self._sin * (width * imag + frequency * real)
            parts.append(both / (width**2 + frequency**2))
        return total(parts)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=((self._bias, self._sigma),))

    def never_negative(self) -> Formula:
        cosh, *others = self._coefficients
        return (cosh > 0) & (cosh**2 >= total(other**2 for other in others))

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats:
        tau, bias, sigma, delta_m, delta_gamma, cosh, sinh, cos, sin = arguments
        # True times come from the slower exponential, and are thinned. Those left undefined are drawn again.
        half, sinh = abs(delta_gamma) / 2, np.where(delta_gamma < 0, -sinh, sinh)
        slow, fast = (cosh + sinh) / 2, (cosh - sinh) / 2
        ceiling, times = abs(slow) + abs(fast) + np.hypot(cos, sin), np.full(size, np.nan)
        for _ in range(_TRIALS):
            u = random.standard_exponential(size) / (1 / tau - half)
            damping = np.exp(-half * u)
            rate = slow + damping * (fast * damping + cos * np.cos(delta_m * u) + sin * np.sin(delta_m * u))
            times = np.where(np.isnan(times) & (ceiling * random.random(size) < rate), u, times)
            if not np.isnan(times).any():
                break
        return np.asarray(times + bias + sigma * random.standard_normal(size))

    def __repr__(self) -> str:
        return f"Decay({self.x.name})"
