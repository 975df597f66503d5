"""Any sum of smeared exponentials, for decays whose resolution has exponential tails."""

from collections.abc import Sequence
from typing import Any

from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, constant_value
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ZERO, Density, total
from hepprof.model.shapes.joint.chain import Joint
from hepprof.model.shapes.smearing.exponentials import SmearedExponential

# The arguments of a `SmearedExponential`, and then the coefficients of its real and its imaginary part.
Rate = tuple[Formula, Formula, Formula, Formula, int, Formula, Formula]


def rate_at(x: Formula, rates: Sequence[Rate]) -> Formula:
    parts = ((rate[5:], SmearedExponential(*rate[:5]).at(x)) for rate in rates)
    return total(even * real.value + odd * imag.value for (even, odd), (real, imag) in parts)


class SmearedRates(Joint):
    """A sum of `rates` as a density of a time, and of the categories that are listed after it."""

    def __init__(self, observables: Sequence[Observable], rates: Sequence[Rate]) -> None:
        self._declare(observables)
        self._rates = tuple(map(tuple, rates))
        self._chain(_Time(self._continuous[0], rates), self._categories)

    def arguments(self) -> tuple[Any, ...]:
        return self.observables, self._rates


class _Time(Univariate):
    def __init__(self, observable: Observable, rates: Sequence[Rate]) -> None:
        super().__init__(observable)
        # Rates share most of their arguments, and each distinct one costs a row of the curvature.
        marked: dict[int, Formula] = {}

        def once(name: str, value: Formula, is_positive: bool = False) -> Formula:
            if id(value) not in marked and (is_positive or constant_value(value) != 0):
                marked[id(value)] = (self._positive if is_positive else self._argument)(name, value)
            return marked.get(id(value), ZERO)

        self._rates: list[Rate] = []
        for width, frequency, bias, sigma, side, even, odd in rates:
            shape = once("a width", width, True), once("delta_m", frequency), once("bias", bias)
            self._rates.append((*shape, once("sigma", sigma, True), side, once("a term", even), once("a term", odd)))

    def curve(self) -> Density:
        return Density(rate_at(self.x, self._rates))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        parts = ((rate[5:], SmearedExponential(*rate[:5]).area(lower, upper, None)) for rate in self._rates)
        return total(even * real + odd * imag for (even, odd), (real, imag) in parts)

    def landmarks(self) -> Landmarks:
        return Landmarks(peaks=tuple({(id(r[2]), id(r[3])): (r[2], r[3]) for r in self._rates}.values()))

    def never_negative(self) -> Formula:
        return ZERO

    def __repr__(self) -> str:
        return f"Decay({self.x.name})"
