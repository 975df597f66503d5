"""The likelihood's value against closed forms, and its derivatives against finite differences."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats
from support.models import counting, random_templates

import hepprof as hp
from hepprof.likelihood.evaluation import GRADIENT, HESSIAN, VALUE
from hepprof.likelihood.likelihood import likelihood_of


def differences(function, x, count, step=1e-5):
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))[:count]])


def random_point(likelihood, seed):
    spread = np.where(likelihood.start == 0, 0.8, 0.05)
    return likelihood.start + spread * np.random.default_rng(seed).standard_normal(len(spread))


@pytest.mark.parametrize("profiled", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_gradient_and_hessian_match_finite_differences(seed, profiled):
    likelihood = likelihood_of(random_templates(seed, smooth=False))
    x, outer = random_point(likelihood, seed), likelihood.outer
    mask = np.full(len(x) - outer, profiled)
    exact = likelihood.evaluate(x, HESSIAN, mask)
    gradient = differences(lambda y: likelihood.evaluate(y, VALUE, mask).value, x, len(x))
    hessian = differences(lambda y: likelihood.evaluate(y, GRADIENT, mask).gradient[:outer], x, outer)
    np.testing.assert_allclose(exact.gradient, gradient, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(exact.curvature, hessian, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_covariance_is_the_inverse_of_the_full_hessian(seed):
    model = random_templates(seed)
    fit, likelihood = hp.fit(model), likelihood_of(model)
    x = likelihood.vector(fit.values)
    hessian = differences(lambda y: likelihood.evaluate(y, GRADIENT).gradient, x, len(x))
    np.testing.assert_allclose(np.asarray(fit.covariance), np.linalg.inv(hessian), rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(list(fit.errors.values()), np.sqrt(np.linalg.inv(hessian).diagonal()), rtol=1e-4)


@pytest.mark.parametrize(
    ("constraint", "minus_log_density"),
    [
        (hp.constraints.Gaussian(1, 0.2), lambda x: -stats.norm.logpdf(1, x, 0.2)),
        (hp.constraints.AsymmetricGaussian(1, 0.1, 0.3), lambda x: ((x - 1) / (0.1 if x < 1 else 0.3)) ** 2 / 2),
        (hp.constraints.LogNormal(1, 1.3), lambda x: -stats.lognorm.logpdf(1, math.log(1.3), scale=x)),
        (hp.constraints.Poisson(7, 5), lambda x: -stats.poisson.logpmf(7, 5 * x)),
        (hp.constraints.Poisson(0, 5), lambda x: 5 * x),
    ],
)
@pytest.mark.parametrize("x", [0.7, 1.6])
def test_constraints(constraint, minus_log_density, x):
    model = hp.Model([hp.Term("nothing", 1e-300 * hp.Parameter("x", 1.0, constraint=constraint))])
    assert hp.nll(model, {"x": x}) - hp.nll(model) == pytest.approx(minus_log_density(x) - minus_log_density(1))


def expected_yield(modifier, value):
    model = hp.Model([hp.TemplateChannel("c", [0], [hp.Sample("s", [100.0], systematics=[modifier])])])
    return hp.asimov(model, {"x": value}).channels["c"].counts[0]


@pytest.mark.parametrize("value", [-2.3, -1, -0.7, -0.2, 0, 0.4, 1, 1.8])
@pytest.mark.parametrize(
    ("modifier", "code"),
    [
        (hp.NormSys("x", 1.3, 0.9), 4),
        (hp.NormSys("x", 1.3, 0.9, interpolation="exponential"), 1),
        (hp.NormSys("x", 1.3, 0.9, interpolation="linear"), 0),
        (hp.HistoSys("x", [130], [90]), "4p"),
        (hp.HistoSys("x", [130], [90], interpolation="linear"), 0),
    ],
)
def test_interpolations_match_pyhf(modifier, code, value):
    import pyhf

    change = pyhf.interpolators.get(code)([[[[90.0], [100.0], [130.0]]]], subscribe=False)(np.array([[value]])).item()
    assert expected_yield(modifier, value) == pytest.approx(100 * change if code in (1, 4) else 100 + change)


@pytest.mark.parametrize(("value", "expected"), [(-2, 90), (-0.5, 92.5), (0.5, 112.5), (2, 170)])
def test_quadratic_interpolation_continues_along_its_tangent(value, expected):
    assert expected_yield(hp.HistoSys("x", [130], [90], interpolation="quadratic"), value) == pytest.approx(expected)


def test_one_sided_variations_are_mirrored():
    assert expected_yield(hp.HistoSys("x", up=[130]), -1) == pytest.approx(70)
    assert expected_yield(hp.HistoSys("x", down=[90]), 1) == pytest.approx(110)
    assert expected_yield(hp.NormSys("x", up=1.25), -1) == pytest.approx(80)


def test_nll_is_the_poisson_likelihood():
    model = counting([2, 5], [10, 3], [14, 0])
    rise = -stats.poisson.logpmf([14, 0], [16, 18]).sum() + stats.poisson.logpmf([14, 0], [12, 8]).sum()
    assert hp.nll(model, {"mu": 3}) - hp.nll(model) == pytest.approx(rise)


@pytest.mark.parametrize("seed", range(4))
def test_asimov_fit_returns_the_truth(seed):
    model = random_templates(seed)
    likelihood = likelihood_of(model)
    truth = dict(zip(likelihood.names, (likelihood.start + random_point(likelihood, seed)) / 2, strict=True))
    assert hp.fit(hp.asimov(model, truth)).values == pytest.approx(truth, abs=1e-3)


def test_a_model_survives_pickling():
    model = random_templates(0)
    hp.fit(model)
    assert hp.nll(pickle.loads(pickle.dumps(model)), {"a": 0.3}) == hp.nll(model, {"a": 0.3})
