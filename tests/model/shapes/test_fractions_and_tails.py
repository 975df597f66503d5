"""Fractions that differ from event to event, ranges far out in a tail, and special functions."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from support.shape_cases import X, assert_exact_derivatives, p, single

import hepprof as hp
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.derivatives import gradient
from hepprof.formula.special_functions import bessel_j, bessel_k

ETA, Q, FAR = hp.Observable("eta", 0, 1), hp.Category("q", [-1, 1]), hp.Observable("x", 60, 61)
shapes = hp.shapes


def test_a_fraction_follows_another_observable():
    peak, rest = shapes.Gaussian(X, p("mu", 4), 0.5), shapes.Exponential(X, -0.3)
    shape = shapes.Sum([peak, rest], [p("f", 0.8) * ETA]) * shapes.Formula(ETA, ETA)
    assert shape.pdf({"x": 4, "eta": 0.5}) == pytest.approx(0.4 * peak.pdf(4) + 0.6 * rest.pdf(4))
    edges, share = np.linspace(1, 9, 17), 0.8 * 2 / 3
    exact = share * peak.cdf(edges) + (1 - share) * rest.cdf(edges)
    assert shape.cdf({"x": edges, "eta": 1}) == pytest.approx(exact)
    assert stats.chisquare(np.histogram(shape.sample(5000, 1)["x"], edges)[0], 5000 * np.diff(exact)).pvalue > 0.01
    assert_exact_derivatives(shape)


def test_a_per_event_fraction_mixes_joint_shapes():
    parts = [shapes.Gaussian(X, 4, 1) * shapes.Formula(Q, 1 + 0.6 * Q), shapes.Uniform(X) * shapes.Uniform(Q)]
    drawn = shapes.Sum(parts, [ETA]).sample(4000, 1, given={"eta": 0.75})
    both = 0.75 * 0.8 * parts[0].children[0].cdf(5) + 0.25 * 0.5 * 0.5
    assert stats.binomtest(int(np.sum((drawn["q"] > 0) & (drawn["x"] < 5))), 4000, both).pvalue > 0.01
    with pytest.raises(hp.ModelError, match="own observable"):
        shapes.Sum(parts, [X / 10])


@pytest.mark.parametrize(
    ("shape", "logarithm"),
    [
        (shapes.Gaussian(FAR, p("mu", 0), p("sigma", 1)), stats.norm.logpdf),
        (shapes.BifurcatedGaussian(FAR, p("mu", 120), 1, 3), stats.norm(120).logpdf),
        (shapes.CrystalBall(FAR, p("mu", 0), 1, 1, 2), stats.norm.logpdf),
        (shapes.JohnsonSU(FAR, 0, 1, 0, 12), lambda x: -72 * np.arcsinh(x) ** 2 - 0.5 * np.log1p(x * x)),
        (shapes.DecayGaussian(FAR, p("tau", 0.05), 0, 0.1), lambda x: -20 * x),
        (shapes.GaussianExpTails(FAR, 0, 1, 1, 20), lambda x: -20 * x),
        (shapes.LogNormal(FAR, 1, 0.1), stats.lognorm(0.1).logpdf),
        (shapes.Gamma(FAR, 2, 0.05), stats.gamma(2, scale=0.05).logpdf),
        (shapes.ErfcExponential(FAR, 100, 1, 0.1), lambda x: special.log_ndtr(2**0.5 * (x - 100)) - 0.1 * x),
    ],
)
def test_a_range_far_out_in_a_tail_has_a_density(shape, logarithm):
    def curve(x):
        return np.exp(logarithm(x) - logarithm(60.5))

    at = np.array([60, 60.4, 61])
    assert shape.pdf(at) == pytest.approx(curve(at) / integrate.quad(curve, 60, 61, epsabs=0)[0], rel=1e-7, abs=0)


def test_a_fit_starts_with_the_whole_range_in_a_tail():
    data = shapes.Gaussian(FAR, 60.5, 0.1).sample(300, seed=1)
    fit = hp.fit(single(shapes.Gaussian(FAR, p("mu", 50), 0.1), data, 300))
    assert fit.values["mu"] == pytest.approx(data["x"].mean(), abs=1e-4)


@pytest.mark.parametrize("zeta", [0, p("zeta", 0.4)])
def test_hypatia_has_exact_derivatives(zeta):
    assert_exact_derivatives(shapes.Hypatia(X, p("lam", -1.3), zeta, 0.1, p("sigma", 0.8), 5, p("a", 1.5), 2, 2, 3))


def test_gamma_and_bessel_functions_and_their_derivatives():
    def value(formula, a):
        return Graph([formula]).values({"a": a})[0]

    a, at = p("a", 1), np.array([-2.5, 1e-3, 0.7, 30.0])
    assert value(hp.parse("TMath::Gamma(a)", [a]), at) == pytest.approx(special.gamma(at), rel=1e-12)
    assert value(gradient(hp.parse("lgamma(a)", [a]))["a"], at) == pytest.approx(special.digamma(at), rel=1e-11)
    assert value(gradient(hp.parse("BesselJ0(a)", [a]))["a"], at) == pytest.approx(-special.j1(at))
    assert value(gradient(bessel_j(a, 2))["a"], 0) == pytest.approx(np.pi / 2 * special.y0(2), rel=1e-10)
    assert value(gradient(bessel_k(a, 2))["a"], 0.5) == pytest.approx(0.5 * np.pi**0.5 * special.exp1(4) * np.e**2)


def test_an_external_function_in_a_yield_is_fitted_and_propagated():
    a = hp.Parameter("a", 1.2, bounds=(0.1, 5))
    fit = hp.fit(single(shapes.Uniform(X), np.linspace(1, 9, 400), 400 * bessel_k(0, a) / special.k0(1)))
    assert fit.values["a"] == pytest.approx(1, abs=1e-4)
    assert fit.errors["a"] == pytest.approx(special.k0(1) / special.k1(1) / 20, rel=1e-3)
