"""Formulas of parameters and their derivatives, against closed forms."""

import numpy as np
import pytest
from scipy.interpolate import PPoly

import hepprof as hp
from hepprof.formula.external import External, Spline
from hepprof.formula.nodes import Symbol, substitute
from hepprof.likelihood.formulas import ParameterFunctions

CUBE = Spline(PPoly([[1.0], [0], [0], [0]], [0, 10]))


def test_an_external_function_is_evaluated_differentiated_and_substituted():
    a, b = Symbol("a"), Symbol("b")
    formula = substitute(b * External(CUBE, [Symbol("c")]), {"c": 2 * a})  # 8 a³ b
    functions, x = ParameterFunctions([formula], {"a": 0, "b": 1}), np.array([0.5, 3.0])
    assert functions.values(x) == pytest.approx([3])
    assert functions.jacobian(x)[0] == pytest.approx([18, 1])
    assert functions.weighted_hessian(x, np.ones(1)) == pytest.approx(np.array([[72, 6], [6, 0]]))


def test_a_yield_may_hold_an_external_function():
    scale = External(CUBE, [hp.Parameter("k", 1.0, bounds=(0.1, 9))])
    fit = hp.fit(hp.Model([hp.TemplateChannel("c", [800], [hp.Sample("s", [100], scale=scale)])]))
    assert (fit.values["k"], fit.errors["k"]) == pytest.approx((2, 800**0.5 / 1200), rel=1e-4)


@pytest.mark.parametrize("bent", [0.0, 0.3])
def test_a_function_of_a_long_sum(bent):
    random, size = np.random.default_rng(1), 40
    x, slopes, names = random.normal(0, 0.3, size), random.normal(0, 0.2, size), [f"p{i}" for i in range(size)]
    p = [Symbol(name) for name in names]
    inner = sum(slope * one + bent * one * one for slope, one in zip(slopes, p, strict=True))
    functions = ParameterFunctions([p[0] * hp.exp(inner), p[1]], dict(zip(names, range(size), strict=True)))
    factor, first, unit = np.exp(slopes @ x + bent * x @ x), slopes + 2 * bent * x, np.eye(size)
    second = x[0] * (np.outer(first, first) + 2 * bent * unit) + np.outer(unit[0], first) + np.outer(first, unit[0])
    assert functions.values(x) == pytest.approx([x[0] * factor, x[1]])
    assert functions.jacobian(x) == pytest.approx(np.array([factor * (x[0] * first + unit[0]), unit[1]]))
    assert functions.weighted_hessian(x, np.array([2.0, 5.0])) == pytest.approx(2 * factor * second)
    assert not functions.is_linear


def test_a_long_sum_with_terms_of_several_kinds_matches_differences():
    names, x = [f"p{i}" for i in range(20)], np.random.default_rng(2).uniform(0.2, 1, 20)
    p = [Symbol(name) for name in names]
    inner = sum(0.1 * hp.sin(one) - 0.05 * one**3 for one in p) + p[0] * p[1] + 0.3 * hp.sin(p[2]) + 0.5
    functions = ParameterFunctions([hp.exp(inner)], dict(zip(names, range(20), strict=True)))
    exact = np.exp((0.1 * np.sin(x) - 0.05 * x**3).sum() + x[0] * x[1] + 0.3 * np.sin(x[2]) + 0.5)
    assert functions.values(x) == pytest.approx([exact])
    for index, step in enumerate(1e-6 * np.eye(20)):
        slope, row = ((f(x + step) - f(x - step))[0] / 2e-6 for f in (functions.values, functions.jacobian))
        assert functions.jacobian(x)[0, index] == pytest.approx(slope, abs=1e-7)
        assert functions.weighted_hessian(x, np.ones(1))[index] == pytest.approx(row, abs=1e-7)
