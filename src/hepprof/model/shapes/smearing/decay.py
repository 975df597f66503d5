"""The decay of a neutral meson that mixes, seen with a resolution of Gaussians and through an acceptance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.functions import where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.integrate.interpolated import interpolated
from hepprof.formula.nodes import Formula, Operand, constant_value, substitute, symbols
from hepprof.formula.structure import argument
from hepprof.model.observables import Category, Observable, distinct_observables, observables_in
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of, mixture, total
from hepprof.model.shapes.distribution import one_or_more
from hepprof.model.shapes.joint.chain import Joint
from hepprof.model.shapes.smearing.exponentials import SmearedExponential
from hepprof.model.shapes.tabulated.spline import Spline

MAX_GAUSSIANS = 6
_TRIALS = 200
_TOLERANCE = 1e-11  # an error of the normalisation is the same in many events, so it does not average out
_TERMS = ("delta_m", "delta_gamma", "cosh", "sinh", "cos", "sin")
_WIDTH = Parameter("\0width", 1.0)


class Decay(Joint):
    """A decay with mixing, smeared by one or several Gaussians, in closed form.

    For true times u > 0 the rate is exp(-u / tau) times the sum of `cosh` cosh(delta_gamma u / 2),
    `sinh` sinh(delta_gamma u / 2), `cos` cos(delta_m u) and `sin` sin(delta_m u). Every argument may be a formula
    of parameters and of other observables, such as a tag, a mistag probability or a per-event error.

    Args:
        observable: The measured decay time; or a list of it and the categories that it is a density of too.
        tau: The mean lifetime 1 / Γ, above 0.
        bias: The mean of the resolution, or a list with one for each Gaussian.
        sigma: The width of the resolution, above 0, or a list with one for each Gaussian.
        delta_m: The angular frequency of the oscillation.
        delta_gamma: The difference of the decay widths, smaller in size than 2 / tau.
        cosh: The coefficient of the hyperbolic cosine.
        sinh: The coefficient of the hyperbolic sine.
        cos: The coefficient of the cosine.
        sin: The coefficient of the sine.
        fractions: The share of each Gaussian but the last in the resolution, before any cut or acceptance.
        acceptance: A `Spline` of the measured time that multiplies the rate.
        two_sided: Whether u is a difference of two decay times, of either sign, with the factor exp(-|u| / tau).

    Examples:
        >>> t = hp.Observable("t", -1, 40)
        >>> round(float(hp.shapes.Decay(t, 1.0, bias=0, sigma=0.01, delta_m=1, cos=1).cdf(np.pi)), 2)
        0.99
    """

    def __init__(
        self,
        observable: Observable | Sequence[Observable],
        tau: Operand,
        bias: Formula | float | Sequence[Operand],
        sigma: Formula | float | Sequence[Operand],
        delta_m: Operand = 0,
        delta_gamma: Operand = 0,
        cosh: Operand = 1,
        sinh: Operand = 0,
        cos: Operand = 0,
        sin: Operand = 0,
        fractions: Sequence[Operand] = (),
        acceptance: Spline | None = None,
        two_sided: bool = False,
    ) -> None:
        self._declare(observable)
        if len(self._continuous) != 1:
            raise ModelError(f"{self!r} needs one decay time; any other observable in its list must be an hp.Category")
        (time,), shares = self._continuous, one_or_more(fractions)
        biases, sigmas, count = one_or_more(bias), one_or_more(sigma), len(shares) + 1
        if {len(biases), len(sigmas)} - {1, count} or count > min(max(len(biases), len(sigmas)), MAX_GAUSSIANS):
            raise ModelError(
                f"{self!r} has {len(biases)} bias(es), {len(sigmas)} sigma(s) and {len(shares)} fraction(s); for up "
                f"to {MAX_GAUSSIANS} Gaussians it needs one fraction fewer, and a bias and a sigma for each or for all"
            )
        if acceptance is not None and (
            not isinstance(acceptance, Spline) or len(distinct_observables([time, acceptance.x], repr(self))) != 1
        ):
            raise ModelError(f"the acceptance of {self!r} must be a Spline of {time.name!r}, not {acceptance!r}")
        terms = delta_m, delta_gamma, cosh, sinh, cos, sin
        self._declared = tau, biases, sigmas, *terms, shares, acceptance, bool(two_sided)
        resolution = biases * (count // len(biases)), sigmas * (count // len(sigmas)), shares
        self._chain(_DecayTime(time, tau, terms, resolution, acceptance, two_sided), self._categories)
        self.phase = time * delta_m

    def arguments(self) -> tuple[Any, ...]:
        return (self.observables, *self._declared)


class _DecayTime(Univariate):
    """The density of the time, given the tags. Its terms are real and imaginary parts of smeared exponentials."""

    def __init__(
        self,
        observable: Observable,
        tau: Operand,
        terms: Sequence[Operand],
        resolution: tuple[Sequence[Operand], ...],
        acceptance: Spline | None,
        two_sided: bool,
    ) -> None:
        super().__init__(observable)
        width = 1 / self._positive("tau", tau)
        marked = [self._argument(name, value) for name, value in zip(_TERMS, terms, strict=True)]
        # A term that is a plain 0 drops out of the code.
        pairs = zip(marked, self.formulas[1:], strict=True)
        frequency, split, *self._coefficients = (ZERO if constant_value(f) == 0 else own for own, f in pairs)
        biases = [self._argument("bias", bias) for bias in resolution[0]]
        sigmas = [self._positive("sigma", sigma) for sigma in resolution[1]]
        shares = self._arguments("fraction", resolution[2])
        self._gaussians = list(zip([*shares, 1 - total(shares)], biases, sigmas, strict=True))
        self._acceptance, self._sides = acceptance, (1, -1) if two_sided else (1,)
        self.formulas += acceptance.formulas if acceptance else ()
        if split is not ZERO:
            self.requirements += (("|delta_gamma| is not below 2 / tau", abs(split) < 2 * width),)
        cosh, sinh, cos, sin = self._coefficients
        # As (side, decay width, frequency, coefficients of the real and the imaginary part).
        self._rates: list[tuple[int, Formula, Formula, tuple[Formula, Formula]]] = []
        for side in self._sides:
            if split is ZERO:
                self._rates.append((side, width, ZERO, (cosh, ZERO)))
            else:
                halves = ((width - s * split, 0.5 * cosh + s * side * sinh) for s in (0.5, -0.5))
                self._rates += [(side, own, ZERO, (share, ZERO)) for own, share in halves]
            if cos is not ZERO or sin is not ZERO:
                self._rates.append((side, width, frequency, (cos, side * sin)))

    def curve(self) -> Density:
        groups: dict[tuple[int, ...], list[Density]] = {}  # terms of one decay width have the same exponent
        for side, width, frequency, (even, odd) in self._rates:
            for index, (share, bias, sigma) in enumerate(self._gaussians):
                real, imag = SmearedExponential(width, frequency, bias, sigma, side).at(self.x)
                term = Density(share * (even * real.factor + odd * imag.factor), real.exponent)
                groups.setdefault((side, id(width), index), []).append(term)
        terms = [Density(total(term.factor for term in group), group[0].exponent) for group in groups.values()]
        rate = mixture(terms, [ONE] * len(terms))
        return rate.times(self._acceptance.curve()) if self._acceptance else rate

    def area(self, lower: Formula, upper: Formula) -> Formula:
        parts = []
        is_fixed = all(isinstance(symbol, Parameter) for symbol in symbols([lower, upper]))
        for side, width, frequency, coefficients in self._rates:
            # The code of a table serves every decay width, and both parts of a complex term.
            own = width if observables_in([width]) else _WIDTH
            areas = [
                SmearedExponential(own, frequency, bias, sigma, side).area(lower, upper, self._acceptance)
                for _, bias, sigma in self._gaussians
            ]
            real, imag = (
                total(share * part for (share, _, _), part in zip(self._gaussians, one, strict=True))
                for one in zip(*areas, strict=True)
            )
            for is_real, coefficient in zip((1, 0), coefficients, strict=True):
                area = real if is_real else imag
                if is_fixed and coefficient is not ZERO:
                    is_apart = frequency is ZERO or self._acceptance is not None  # then each part has its own cost
                    table = self._shared(area if is_apart else where(argument(is_real), real, imag))
                    area = area if table is None else table
                parts.append(coefficient * substitute(area, {_WIDTH.name: width}))
        return total(parts)

    def _shared(self, area: Formula) -> Formula | None:
        """Events that differ only in their resolution read their integrals from one table."""
        varying = {symbol.name: symbol for symbol in symbols([area]) if not isinstance(symbol, Parameter)}
        error = next(iter(varying.values()), None)
        if len(varying) != 1 or not isinstance(error, Observable) or isinstance(error, Category) or not error.is_finite:
            return None
        defined = where(all_of(sigma > 0 for _, _, sigma in self._gaussians), area, math.nan)
        return interpolated(defined, error, (error.lower, error.upper), tolerance=_TOLERANCE)

    def landmarks(self) -> Landmarks:
        knots = self._acceptance.landmarks() if self._acceptance else Landmarks()
        return knots | Landmarks(peaks=tuple((bias, sigma) for _, bias, sigma in self._gaussians))

    def never_negative(self) -> Formula:
        cosh, sinh, cos, sin = self._coefficients
        tests = [cosh > 0, cosh**2 >= sinh**2 + cos**2 + sin**2]
        tests += [share >= 0 for share, _, _ in self._gaussians if share is not ONE]
        return all_of([*tests, self._acceptance.never_negative() if self._acceptance else ONE])

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats | None:
        table, count = np.array(arguments), len(self._gaussians)
        shares = table[7 + 2 * count : 6 + 3 * count]
        if (shares < 0).any() or (shares.sum(axis=0) > 1).any():
            return None
        times, pending = np.full(size, np.nan), np.arange(size)  # those left undefined are drawn again
        for _ in range(_TRIALS):
            proposed, is_kept = self._proposed(random, table[:, pending])
            times[pending[is_kept]], pending = proposed[is_kept], pending[~is_kept]
            if not len(pending):
                break
        return times

    def _proposed(self, random: np.random.Generator, arguments: Floats) -> tuple[Floats, Any]:
        """Times from the slower exponential, and which of them are left after thinning."""
        size, count = arguments.shape[1], len(self._gaussians)
        (tau, delta_m, delta_gamma, cosh, sinh, cos, sin), biases, sigmas, shares, coefficients = np.split(
            arguments, np.cumsum([7, count, count, count - 1])
        )
        side, half = np.where(random.random(size) < 0.5, 1, self._sides[-1]), abs(delta_gamma) / 2
        sinh = side * np.where(delta_gamma < 0, -sinh, sinh)
        slow, fast = (cosh + sinh) / 2, (cosh - sinh) / 2
        u = random.standard_exponential(size) / (1 / tau - half)
        damping = np.exp(-half * u)
        rate = slow + damping * (fast * damping + cos * np.cos(delta_m * u) + side * sin * np.sin(delta_m * u))
        ceiling = abs(slow) + abs(fast) + np.hypot(cos, sin)
        chosen = (shares.cumsum(axis=0) < random.random(size)).sum(axis=0), np.arange(size)
        times = side * u + biases[chosen] + sigmas[chosen] * random.standard_normal(size)
        if self._acceptance:
            rate = rate * (self._acceptance.basis(times).T * coefficients).sum(axis=0)
            ceiling = ceiling * (self._acceptance.hull @ coefficients).max(axis=0)
        return times, (ceiling * random.random(size) < rate) & (self.x.lower <= times) & (times <= self.x.upper)

    def __repr__(self) -> str:
        return f"Decay({self.x.name})"
