"""Putting a formula over one denominator keeps its value."""

import operator

import numpy as np
import pytest

from hepprof.formula.compile.program import Program
from hepprof.formula.fractions import as_fraction
from hepprof.formula.nodes import Symbol, as_formula

A, B, C = SYMBOLS = [Symbol(name) for name in "abc"]
OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    lambda x, y: -x / abs(y),
    lambda x, y: x * y**-2,
]


def random_formula(generator, depth):
    if not depth:
        return [*SYMBOLS, as_formula(1.7)][generator.integers(4)]
    return OPERATIONS[generator.integers(len(OPERATIONS))](*(random_formula(generator, depth - 1) for _ in range(2)))


@pytest.mark.parametrize("seed", range(20))
def test_the_quotient_is_the_formula(seed):
    generator = np.random.default_rng(seed)
    formula = (random_formula(generator, 3) + A) / (B + 5 * C)
    fraction = as_fraction(formula)
    value, above, below = Program([formula, *fraction[:2]], list("abc"))(list(generator.normal(size=(3, 8))))
    regular = np.isfinite(value)
    assert (above / below)[regular] == pytest.approx(value[regular], rel=1e-8)


def test_like_factors_cancel():
    assert as_fraction(A * B / B) is None
    assert [(factor.name, power) for factor, power in as_fraction(A / B**2 + C / B).poles.items()] == [("b", 2)]
