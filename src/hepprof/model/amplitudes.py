"""Complex amplitudes of resonances, and the kinematics of three-body decays: `hp.amplitudes`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula.functions import maximum, sqrt, where
from hepprof.formula.nodes import IMAGINARY, Formula, Operand, as_formula, constant_value
from hepprof.model.checks import finite, tuple_of, whole_number
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.density import all_of, total

__all__ = ["DalitzPlot", "breit_wigner", "flatte"]

# For each spin, the polynomial in (momentum × radius)² under the root of Blatt and Weisskopf's barrier factor.
_BARRIERS = ((1,), (1, 1), (9, 3, 1), (225, 45, 6, 1), (11025, 1575, 135, 10, 1))


def breit_wigner(
    s: Formula,
    mass: Operand,
    width: Operand,
    daughters: Sequence[float] | None = None,
    spin: int = 0,
    radius: float | None = None,
) -> Formula:
    """The relativistic Breit-Wigner amplitude F / (mass² - s - i mass Γ), as a complex formula.

    With `daughters`, Γ = width (q / q₀)^(2 spin + 1) (mass / √s) F², where q is their momentum, q₀ is that at the
    pole, and F is the Blatt-Weisskopf barrier factor, scaled to 1 at the pole. Without them, Γ = width and F = 1.

    Args:
        s: The squared invariant mass: an observable, or a formula of observables.
        mass: The mass of the pole: a number or a formula of parameters.
        width: The width at the pole, likewise.
        daughters: The masses of the two particles that it decays to.
        spin: Their orbital angular momentum, 0 to 4.
        radius: The radius of the barrier in the inverse unit of the masses, such as 1.5 for GeV. A spin needs it.

    Returns:
        The amplitude.

    Examples:
        >>> m = hp.Observable("m", 0.3, 1.5)
        >>> rho = hp.amplitudes.breit_wigner(m**2, 0.775, 0.149, [0.1396, 0.1396], spin=1, radius=1.5)
        >>> shape = hp.shapes.Formula(m, abs(rho) ** 2)
    """
    owner = "a Breit-Wigner amplitude"
    pole, breadth = _positive(mass, f"the mass of {owner}"), _positive(width, f"the width of {owner}")
    spin, s = _checked_spin(spin, radius, owner), as_formula(s)
    if daughters is None:
        if spin:
            raise ModelError(f"{owner} with a spin needs the masses of its daughters")
        return 1 / (pole * pole - s - IMAGINARY * (pole * breadth))
    first, second = _masses(daughters, 2, f"the daughters of {owner}")
    if (number := constant_value(pole)) is not None and number <= first + second:
        raise ModelError(
            f"the mass {number:g} of {owner} is not above its daughters' {first + second:g}, so its width cannot "
            "follow their momentum; leave the daughters out, or use hp.amplitudes.flatte"
        )
    squared, at_pole = (
        where(s > (first + second) ** 2, _momentum_squared(s, first, second), 0),
        _momentum_squared(pole * pole, first, second),
    )
    barrier, barrier_at_pole = _barrier(squared, spin, radius), _barrier(at_pole, spin, radius)
    # The factors of parameters are kept apart from those of observables, which are then computed only once.
    scale = pole * pole * breadth * barrier_at_pole / (sqrt(at_pole) * at_pole**spin)
    running = sqrt(squared / s) * squared**spin / barrier
    return _ratio(barrier_at_pole, barrier) / (pole * pole - s - IMAGINARY * (scale * running))


def flatte(s: Formula, mass: Operand, couplings: Sequence[Operand], channels: Sequence[Sequence[float]]) -> Formula:
    """Flatté's amplitude 1 / (mass² - s - i mass Σ g ρ) of a resonance near a threshold, as a complex formula.

    ρ = 2 q / √s is the phase space of a channel. It is imaginary below that channel's threshold.

    Args:
        s: The squared invariant mass: an observable, or a formula of observables.
        mass: The mass: a number or a formula of parameters.
        couplings: The coupling g to each channel, in the unit of the mass.
        channels: The masses of the two particles of each channel.

    Returns:
        The amplitude.
    """
    owner = "a Flatté amplitude"
    pole, s = _positive(mass, f"the mass of {owner}"), as_formula(s)
    pairs = [
        _masses(pair, 2, f"a channel of {owner}") for pair in tuple_of(channels, object, f"the channels of {owner}")
    ]
    if len(strengths := tuple_of(couplings, object, f"the couplings of {owner}")) != len(pairs) or not pairs:
        raise ModelError(f"{owner} needs a coupling for each of its channels, not {len(strengths)} for {len(pairs)}")
    squares = (4 * _momentum_squared(s, *pair) / s for pair in pairs)
    spaces = (sqrt(maximum(square, 0)) + IMAGINARY * sqrt(maximum(-square, 0)) for square in squares)
    terms = (pole * _positive(g, f"a coupling of {owner}") * rho for g, rho in zip(strengths, spaces, strict=True))
    return 1 / (pole * pole - s - IMAGINARY * total(terms))


class DalitzPlot:
    """The decay of a particle without spin to three particles without spin, numbered 1, 2 and 3.

    Args:
        parent: The mass of the particle that decays.
        daughters: The three masses that it decays to.
        observables: The squared masses of the pairs (1, 2) and (1, 3): their names, or `hp.Observable`s.
        radius: The barrier radius of resonances in the inverse unit of the masses, such as 1.5 for GeV.
        parent_radius: That of the parent. With 0 its barrier factor is 1.

    Attributes:
        observables: The squared masses `s12` and `s13`, in which the phase space is flat.
        s23: The third squared mass, as a formula of those.
        region: The condition that holds within the kinematic boundary.

    Examples:
        >>> plot = hp.amplitudes.DalitzPlot(1.865, [0.494, 0.1396, 0.135], radius=1.5)
        >>> rho = plot.resonance((2, 3), 0.775, 0.149, spin=1)
        >>> shape = hp.shapes.Formula(plot.observables, abs(rho) ** 2, region=plot.region)
    """

    def __init__(
        self,
        parent: float,
        daughters: Sequence[float],
        observables: Sequence[Observable | str] = ("s12", "s13"),
        radius: float | None = None,
        parent_radius: float = 0.0,
    ) -> None:
        owner = "a Dalitz plot"
        self._parent, masses = (
            finite(parent, f"the parent of {owner}"),
            _masses(daughters, 3, f"the daughters of {owner}"),
        )
        if self._parent <= sum(masses):
            raise ModelError(f"the parent of {owner}, {self._parent:g}, is not heavier than its daughters together")
        self._masses, self._radius = dict(enumerate(masses, 1)), radius
        self._parent_radius = finite(parent_radius, f"the parent's radius in {owner}")
        limits = [((masses[0] + masses[i]) ** 2, (self._parent - masses[3 - i]) ** 2) for i in (1, 2)]
        if len(listed := tuple_of(observables, object, f"the observables of {owner}")) != 2:
            raise ModelError(f"{owner} has two observables, the squared masses of the pairs (1, 2) and (1, 3)")
        self.observables = self.s12, self.s13 = tuple(map(_axis, listed, limits))
        self.s23 = (self._parent**2 + sum(mass**2 for mass in masses)) - self.s12 - self.s13
        middle, half = self._middle(1, 2, 3), 2 * sqrt(self._momenta(1, 2, 3))
        ends = self.s12 >= limits[0][0], self.s12 <= limits[0][1], self.s13 >= middle - half, self.s13 <= middle + half
        self.region = all_of(ends)
        self._inside = where(self.region, 1, math.nan)  # so that no integral takes in what lies beyond

    def resonance(self, pair: Sequence[int], mass: Operand, width: Operand, spin: int = 0) -> Formula:
        """The amplitude of a resonance: `breit_wigner`, times the `angular` factor, times the parent's barrier factor.

        Args:
            pair: The numbers of the two particles that it decays to. Their order gives the sign for odd spins.
            mass: Its mass: a number or a formula of parameters.
            width: Its width, likewise.
            spin: Its spin, 0 to 4.

        Returns:
            A complex formula.
        """
        i, j, k = self._numbers(pair)
        s = self.squared_mass(pair)
        line = breit_wigner(s, mass, width, [self._masses[i], self._masses[j]], spin, self._radius)
        # A pole beyond the plot leaves the third particle an imaginary momentum, whose size counts.
        at_pole, here = abs(self._recoil(as_formula(mass) ** 2, k)), self._recoil(s, k)
        barriers = (_barrier(squared, spin, self._parent_radius) for squared in (at_pole, here))
        return line * (self.angular(pair, spin) * (_ratio(*barriers) if self._parent_radius else 1))

    def angular(self, pair: Sequence[int], spin: int) -> Formula:
        """Zemach's factor (-2 p q)^L P_L(cos θ) L! / (2L - 1)!! for the spin L, to multiply other line shapes with.

        In the rest frame of the pair, q is the momentum of its first particle, p is that of the third particle, and θ
        is the angle between them.

        Args:
            pair: The numbers of two particles.
            spin: The spin of the pair, 0 to 4.

        Returns:
            A formula of the observables, which is undefined outside the `region`.
        """
        (i, j, k), spin = self._numbers(pair), _checked_spin(spin, 0, "an angular factor")
        product, squares = (self._middle(i, j, k) - self.squared_mass((i, k))) / 2, self._momenta(i, j, k)
        powers = np.polynomial.legendre.leg2poly([0] * spin + [(-4) ** spin / math.comb(2 * spin, spin)]).tolist()
        return self._inside * total(powers[n] * product**n * squares ** ((spin - n) // 2) for n in range(spin, -1, -2))

    def squared_mass(self, pair: Sequence[int]) -> Formula:
        """The squared invariant mass of two particles.

        Args:
            pair: Their numbers.

        Returns:
            An observable, or a formula of both.
        """
        return (self.s23, self.s13, self.s12)[self._numbers(pair)[2] - 1]

    def _numbers(self, pair: Sequence[int]) -> tuple[int, int, int]:
        """The pair, and the third particle."""
        numbers: list[int] = [n for n in pair if n in self._masses] if isinstance(pair, list | tuple) else []
        if not len(set(numbers)) == 2 == len(pair if numbers else ()):
            raise ModelError(f"a pair in a Dalitz plot is two of the numbers 1, 2 and 3, such as (1, 2), not {pair!r}")
        return int(numbers[0]), int(numbers[1]), int(6 - sum(numbers))

    def _recoil(self, s: Formula, k: int) -> Formula:
        """The squared momentum of particle k in the rest frame of the other two."""
        return ((self._parent - self._masses[k]) ** 2 - s) * ((self._parent + self._masses[k]) ** 2 - s) / (4 * s)

    def _momenta(self, i: int, j: int, k: int) -> Formula:
        """(p q)² in the rest frame of the pair (i, j)."""
        s = self.squared_mass((i, j))
        return self._recoil(s, k) * _momentum_squared(s, self._masses[i], self._masses[j])

    def _middle(self, i: int, j: int, k: int) -> Formula:
        """The squared mass of (i, k) when they fly at right angles in the rest frame of (i, j)."""
        s, (first, second, third) = self.squared_mass((i, j)), (self._masses[n] ** 2 for n in (i, j, k))
        return first + third + (s + (first - second)) * ((self._parent**2 - third) - s) / (2 * s)


def _axis(given: object, limits: tuple[float, float]) -> Observable:
    if isinstance(given, str):
        return Observable(given, *limits)
    if not isinstance(given, Observable) or isinstance(given, Category):
        raise ModelError(f"an observable of a Dalitz plot is a name or a continuous hp.Observable, not {given!r}")
    if given.upper <= limits[0] or given.lower >= limits[1]:
        raise ModelError(
            f"{given.name!r} is a squared mass between {limits[0]:g} and {limits[1]:g}, but its range is "
            f"[{given.lower:g}, {given.upper:g}]"
        )
    return given


def _momentum_squared(s: Formula, first: float, second: float) -> Formula:
    return (s - (first + second) ** 2) * (s - (first - second) ** 2) / (4 * s)


def _barrier(momentum_squared: Formula, spin: int, radius: float | None) -> Formula:
    z = momentum_squared * (radius or 0) ** 2
    return total(coefficient * z**power for power, coefficient in enumerate(_BARRIERS[spin]))


def _ratio(at_pole: Formula, barrier: Formula) -> Formula:
    return as_formula(1) if constant_value(barrier) is not None else sqrt(at_pole) * (1 / sqrt(barrier))


def _checked_spin(spin: object, radius: float | None, owner: str) -> int:
    if (number := whole_number(spin, f"the spin of {owner}")) >= len(_BARRIERS):
        raise ModelError(f"the spin of {owner} is at most {len(_BARRIERS) - 1}, not {number}")
    if number and radius is None:
        raise ModelError(f"{owner} with a spin needs a radius, in the inverse unit of the masses: such as 1.5 for GeV")
    if radius is not None and finite(radius, f"the radius of {owner}") < 0:
        raise ModelError(f"the radius of {owner} cannot be negative")
    return number


def _positive(value: object, what: str) -> Formula:
    formula = value if isinstance(value, Formula) else as_formula(finite(value, what))
    if (number := constant_value(formula)) is not None and number <= 0:
        raise ModelError(f"{what} must be positive, not {number:g}")
    return formula


def _masses(given: Any, count: int, what: str) -> list[float]:
    masses = [finite(mass, f"a mass among {what}") for mass in tuple_of(given, object, what)]
    if len(masses) != count or min(masses) < 0:
        raise ModelError(f"{what} must be {count} masses that are not negative, not {masses}")
    return masses
