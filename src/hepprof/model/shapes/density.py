"""Densities as a factor times an exponential, so that an event far out in a tail does not underflow."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from hepprof.formula.functions import exp, maximum, where
from hepprof.formula.nodes import Constant, Formula, Operand, as_formula, call, constant_value

ZERO: Formula = Constant(0)
ONE: Formula = Constant(1)
_OUT_OF_REACH, _CAP = 1e9, 300.0


class Density(NamedTuple):
    factor: Formula = ONE
    exponent: Formula = ZERO

    @property
    def value(self) -> Formula:
        return self.factor if constant_value(self.exponent) == 0 else self.factor * exp(self.exponent)

    def scaled(self, scale: Operand) -> "Density":
        return Density(self.factor * scale, self.exponent)

    def times(self, other: "Density") -> "Density":
        return Density(self.factor * other.factor, self.exponent + other.exponent)


def mixture(densities: Sequence[Density], weights: Sequence[Formula]) -> Density:
    """The weighted sum. The largest exponent is taken out; whatever it is, it cancels, so it needs no derivative.

    That of a term without weight does not count, or the others could underflow; it is capped instead.
    """
    terms = [density.scaled(weight) for density, weight in zip(densities, weights, strict=True)]
    if len(terms) == 1:
        return terms[0]
    absent = [call("equal", weight, 0) for weight in weights]
    counted = (term.exponent - _OUT_OF_REACH * is_absent for term, is_absent in zip(terms, absent, strict=True))
    largest = call("frozen", reduce(maximum, counted))
    shifts = (call("frozen", where(t.exponent - _CAP > largest, t.exponent - _CAP, largest)) for t in terms)
    return Density(total(t.factor * exp(t.exponent - shift) for t, shift in zip(terms, shifts, strict=True)), largest)


def total(terms: Iterable[Operand]) -> Formula:
    return as_formula(sum(terms, ZERO))


def all_of(conditions: Iterable[Formula]) -> Formula:
    needed = [condition for condition in conditions if constant_value(condition) != 1]
    return reduce(Formula.__and__, needed) if needed else ONE


def split(x: Formula, at: Operand) -> tuple[Formula, Formula]:
    """The smaller and the larger. At a tie only one follows `x`, so that a derivative is not counted twice."""
    below = x < at
    return where(below, x, at), where(below, at, x)


def mean_exp(u: Formula) -> Formula:
    """(exp(u) - 1) / u, with good derivatives at 0 too."""
    square = u * u
    series = exp(0.5 * u) * (1 + square * (1 / 24 + square * (1 / 1920 + square * (1 / 322560))))
    return where(abs(u) < 0.1, series, (exp(u) - 1) / u)
