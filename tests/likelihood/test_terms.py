"""Terms that are long sums."""

from unittest import mock

import numpy as np
import pytest

import hepprof as hp
from hepprof.formula.compile import scalars
from hepprof.likelihood.likelihood import likelihood_of


def test_a_chi_square_is_least_squares_and_its_points_share_their_code():
    x = np.linspace(0, 2, 300)
    y = 1 + 2 * x - x**2 + np.random.default_rng(0).normal(0, 0.1, len(x))
    a, b, c = (hp.Parameter(name, 0.0) for name in "abc")
    chi_square = sum(((yi - a * xi**2 - b * xi - c) / 0.1) ** 2 for xi, yi in zip(x, y, strict=True))
    model = hp.Model([hp.Term("points", chi_square / 2)])
    with mock.patch.object(scalars, "_derived", wraps=scalars._derived) as derived:
        fit = hp.fit(model)
    values, covariance = np.polyfit(x, y, 2, w=np.full(len(x), 10), cov="unscaled")
    assert [fit.values[name] for name in "abc"] == pytest.approx(values, abs=1e-6)
    assert [fit.errors[name] for name in "abc"] == pytest.approx(np.sqrt(covariance.diagonal()))
    assert len({call.args for call in derived.call_args_list}) < 4
    truth = {"a": 1.0, "b": 2.0, "c": 3.0}
    assert hp.fit(hp.asimov(model, truth)).values == pytest.approx(truth, abs=1e-6)


def test_summands_that_share_a_long_part_stay_one_formula():
    slope, x = hp.Parameter("slope", 0.5), np.linspace(0, 1, 120)
    rates = [hp.exp(slope * xi) for xi in x]
    total, shares = sum(rates), np.exp(x) / np.exp(x).sum()
    model = hp.Model([hp.Term("counts", -sum(n * hp.log(r / total) for n, r in zip(1e3 * shares, rates, strict=True)))])
    assert len(likelihood_of(model).evaluators[0].entries(None)) == 1
    assert hp.fit(model, minimizer="local").values["slope"] == pytest.approx(1, abs=1e-5)
