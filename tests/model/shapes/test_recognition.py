"""A `Formula` that is a built-in shape, or only looks like one, is the expression over its integral."""

import numpy as np
import pytest
from scipy import integrate

import hepprof as hp

X, Y = hp.Observable("x", 1, 6), hp.Observable("y", 0.5, 2)
# Each is a function of `exp`, the observable, and two other numbers.
RECOGNISED = [
    lambda exp, x, a, b: exp(-0.5 * ((x - a) / b) ** 2),
    lambda exp, x, a, b: exp(-(x - a) * (x - a) / (2 * b * b)),
    lambda exp, x, a, b: exp(-((a + 1 - x) ** 2) * b**2 / 3),
    lambda exp, x, a, b: exp((x + b) ** 2 / -((a * b) ** 2)),
    lambda exp, x, a, b: exp(-(x**2)),
    lambda exp, x, a, b: exp(a - (x - 2) / b),
    lambda exp, x, a, b: exp(b * x - x),
    lambda exp, x, a, b: 7 + (x - a) * b,
    lambda exp, x, a, b: x**b,
]
OTHERS = [
    lambda exp, x, a, b: exp(0.1 * (x - a) ** 2),
    lambda exp, x, a, b: exp(-0.2 * b * (x - a) ** 2),
    lambda exp, x, a, b: exp(-(x - a) * (x - b)),
    lambda exp, x, a, b: exp(-((x - a) ** 4)),
    lambda exp, x, a, b: exp(-1 / (x + a) ** 2),
    lambda exp, x, a, b: exp(-((x * x - a) ** 2)),
    lambda exp, x, a, b: 1 + a / x,
    lambda exp, x, a, b: a * x * x,
    lambda exp, x, a, b: a**x,
]


@pytest.mark.parametrize("expression", RECOGNISED + OTHERS)
@pytest.mark.parametrize("a", [2.5, hp.Parameter("a", 2.5), Y + 1])
def test_the_density_is_the_expression_over_its_integral(expression, a):
    shape = hp.shapes.Formula(X, expression(hp.exp, X, a, hp.Parameter("b", -0.8)))
    assert (shape.built_in is not None) == (expression in RECOGNISED)
    points = np.linspace(1, 6, 7)
    area = integrate.quad(lambda x: expression(np.exp, x, 2.5, -0.8), 1, 6, epsabs=0, epsrel=1e-11)[0]
    expected = expression(np.exp, points, 2.5, -0.8) / area
    assert shape.pdf({"x": points, "y": 1.5}) == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_fit_keeps_a_line_above_0_and_messages_name_the_formula():
    line = hp.shapes.Formula(X, 1 + hp.Parameter("slope", 0) * X)
    channel = hp.UnbinnedChannel("c", np.linspace(1, 2, 50), [hp.Component("all", line, 1)], extended=False)
    assert hp.fit(hp.Model([channel])).values["slope"] == pytest.approx(-1 / 6, rel=2e-3)
    with pytest.raises(hp.ModelError, match=r"in Formula\(x\), its integral"):
        line.pdf(2, {"slope": -1})


def test_a_per_event_factor_that_cancels_leaves_toys_and_fits_alone():
    shape = hp.shapes.Formula(X, hp.exp(Y + hp.Parameter("c", -0.7) * X))
    events = shape.sample(4000, 1, given={"y": np.linspace(0.5, 2, 4000)})
    model = hp.Model(
        [hp.UnbinnedChannel("c", events, [hp.Component("all", shape, 1)], extended=False, conditional=[Y])]
    )
    fit = hp.fit(model)
    assert fit.values["c"] == pytest.approx(-0.7, abs=4 * fit.errors["c"])
    assert hp.fit(hp.asimov(model)).values["c"] == pytest.approx(-0.7, abs=1e-4)
