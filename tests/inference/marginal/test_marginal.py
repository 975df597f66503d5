"""Marginal posteriors against closed forms and direct integration."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from support.hard_models import hard_model
from support.models import codes, counting, linear_gaussian, on_off, random_templates

import hepprof as hp

PAIRS = [
    (-3.86, -5.44), (2.37, 0.98), (3.13, 2.97), (6.31, 4.3), (-3.79, -3.04),
    (-0.57, -4.21), (-3.63, -3.65), (-0.9, -3.12), (2.71, 2.78), (3.07, 5.17),
]  # fmt: skip


def neyman_scott(pairs):
    sigma = hp.Parameter("sigma", 1.0, bounds=(0.01, None))
    means = [hp.Parameter(f"mean{i}", 0.0) for i in range(len(pairs))]
    squares = sum((x - mean) ** 2 for pair, mean in zip(pairs, means, strict=True) for x in pair)
    return hp.Model([hp.Term("pairs", 2 * len(pairs) * hp.log(sigma) + squares / (2 * sigma**2))], poi="sigma")


def quantiles(values, density, probabilities):
    cumulative = integrate.cumulative_trapezoid(density, values, initial=0)
    return np.interp(probabilities, cumulative / cumulative[-1], values)


@pytest.mark.parametrize(
    ("on", "off", "tau", "cl", "exact"),
    [(8, 15, 5, 0.95, (0.953, 12.734)), (10, 3, 2.5, 0.95, (3.616, 16.922)), (5, 10, 2.5, 0.9, (0.245, 7.124))],
)
def test_on_off(on, off, tau, cl, exact):
    result = hp.marginal(on_off(on, off, tau), cl=cl)
    assert (result.lower, result.upper) == pytest.approx(exact, abs=0.02)
    assert np.trapezoid(result.density, result.values) == pytest.approx(1)


def test_a_background_whose_best_fit_is_on_its_bound():
    s, b = np.linspace(0, 30, 1501), np.linspace(0, 30, 3001)[:, None]
    density = np.trapezoid(stats.poisson.pmf(3, s + b) * np.exp(-b), axis=0)
    result = hp.marginal(on_off(3, 0, 1.0), cl=0.9, precision=0.005)
    assert [result.lower, result.upper, result.upper_limit] == pytest.approx(
        quantiles(s, density, [0.05, 0.95, 0.9]), abs=0.03
    )


@pytest.mark.parametrize("n", [0, 1, 7])
def test_a_count_without_nuisances_is_a_gamma_distribution(n):
    result = hp.marginal(counting([1], [0], [n], bounds=(0, None)), cl=0.9)
    gamma = stats.gamma(n + 1)
    assert [result.lower, result.upper, result.upper_limit] == pytest.approx(gamma.ppf([0.05, 0.95, 0.9]), abs=2e-3)
    assert np.diff(gamma.cdf([result.shortest_lower, result.shortest_upper])) == pytest.approx(0.9, abs=1e-3)
    if n:
        assert gamma.pdf(result.shortest_lower) == pytest.approx(gamma.pdf(result.shortest_upper), rel=0.03)
    assert result.mode == pytest.approx(n, abs=0.02)


@pytest.mark.parametrize("size", [2, 301])
def test_profile_and_marginal_coincide_for_a_linear_gaussian_model(size):
    random = np.random.default_rng(size)
    mixing = random.normal(size=(size, size))
    covariance = mixing @ mixing.T + size * np.eye(size)
    result = hp.profile_vs_marginal(linear_gaussian(covariance, np.ones(size)))
    sigma = math.sqrt(covariance[0, 0])
    for treatment in ("profile", "marginal"):
        assert result.intervals[treatment] == pytest.approx((1 - sigma, 1 + sigma), abs=2e-3 * sigma)
        assert result.limits[treatment] == pytest.approx(1 + sigma * stats.norm.ppf(result.cl), abs=2e-3 * sigma)
    np.testing.assert_allclose(result.curves["marginal"], result.curves["profile"], atol=0.02)
    assert np.ptp(result.intervals["fixed"]) == pytest.approx(2 / math.sqrt(np.linalg.inv(covariance)[0, 0]))
    assert not result.volume_shifts


def test_neyman_scott():
    result, total = hp.profile_vs_marginal(neyman_scott(PAIRS)), sum((a - b) ** 2 / 2 for a, b in PAIRS)
    assert result.estimates["profile"] == pytest.approx(0.88952, abs=1e-3)
    assert result.intervals["profile"] == pytest.approx((0.76546, 1.0511), abs=1e-3)
    assert result.estimates["marginal"] == pytest.approx(1.25797, abs=5e-3)
    within = result.marginal.values[-2 * np.log(result.marginal.density / result.marginal.density.max()) < 1]
    assert (within[0], within[-1]) == pytest.approx((1.02162, 1.60175), abs=5e-3)
    assert result.intervals["marginal"] == pytest.approx(
        np.sqrt(total / stats.chi2.isf(stats.norm.cdf([-1, 1]), 9)), rel=3e-3
    )
    assert all(shift > 0 for shift in result.volume_shifts.values())
    assert len(result.volume_shifts) == 10


def test_the_volume_term_names_its_cause():
    x, wide, plain = hp.Parameter("x", 0.0), hp.Parameter("wide", 0.0), hp.Parameter("plain", 0.0)
    term = (x**2 + (wide * hp.exp(-0.3 * x)) ** 2 + (plain - x) ** 2) / 2
    result = hp.profile_vs_marginal(hp.Model([hp.Term("t", term)], poi="x"))
    assert result.estimates["marginal"] == pytest.approx(0.3, abs=5e-3)
    assert result.volume_shifts == pytest.approx({"wide": 0.3}, rel=0.02)


def test_coverage_from_toys():
    result = hp.profile_vs_marginal(linear_gaussian([[1, 0.9], [0.9, 1]], [0, 0]), toys=60, method="laplace")
    for treatment, exact in (("profile", 0.6827), ("marginal", 0.6827), ("fixed", 2 * stats.norm.cdf(0.19**0.5) - 1)):
        assert abs(result.coverage[treatment][0] - exact) < 3 * result.coverage[treatment][1] < 0.25


def test_both_modes_of_a_same_sign_variation_count():
    model = counting([4], [100], [160], [hp.HistoSys("x", [125], [120])], bounds=(0, None))
    mu, x = np.linspace(0, 35, 701), np.linspace(-7, 7, 1401)[:, None]
    even = np.where(abs(x) < 1, x**2 * (15 - 10 * x**2 + 3 * x**4) / 8, abs(x))
    density = (stats.poisson.pmf(160, 4 * mu + 100 + 2.5 * x + 22.5 * even) * stats.norm.pdf(x)).sum(axis=0)
    result = hp.marginal(model, cl=0.6827, precision=0.01)
    assert [result.lower, result.upper] == pytest.approx(quantiles(mu, density, [0.15865, 0.84135]), abs=0.15)


def test_constraints_are_priors_and_free_parameters_can_have_one():
    s, b = np.linspace(0, 40, 801), np.linspace(1e-3, 40, 4000)[:, None]
    density = (stats.poisson.pmf(9, s + b) * stats.lognorm.pdf(b, math.log(1.6), scale=4)).sum(axis=0) * np.exp(-s / 5)
    model = counting([1], [1], [9], bounds=(0, None), scale=hp.Parameter("b", 4.0))
    priors = {"b": hp.constraints.LogNormal(4, 1.6), "mu": hp.exp(-model.parameters["mu"] / 5)}
    result = hp.marginal(model, priors=priors, precision=0.005)
    assert result.upper_limit == pytest.approx(quantiles(s, density, 0.95), abs=0.06)


@pytest.mark.parametrize(
    ("formula", "culprit"),
    [
        ("x**2 + 0 * y + (z - y)**2", "'y', 'z'"),
        ("x**2 + z**2 - exp(-y**2)", "'y'"),
        ("y**2 + z**2 + log(1 + x**2) / 2", "'x'"),
    ],
)
def test_an_improper_posterior_is_an_error_that_names_the_parameter(formula, culprit):
    term = hp.Term("t", hp.parse(formula, [hp.Parameter(name, 0.1) for name in "xyz"]))
    with pytest.raises(hp.ModelError, match=f"improper: nothing confines {culprit}"):
        hp.marginal(hp.Model([term], poi="x"))


@pytest.mark.parametrize("seed", [3024, 3033])
def test_a_signal_that_can_cancel_any_background_has_no_posterior(seed):
    with pytest.raises(hp.ModelError, match=r"improper: nothing confines 'k\d', 'mu'"):
        hp.marginal(hard_model(seed))


def test_a_bounded_parameter_without_effect_is_harmless():
    x, idle = hp.Parameter("x", 0.0), hp.Parameter("idle", 0.5, bounds=(0, 1))
    result = hp.marginal(hp.Model([hp.Term("t", x**2 / 2 + 1e-300 * idle)], poi="x"))
    assert result.upper == pytest.approx(1.96, abs=2e-3)


def test_laplace_is_labelled():
    result = hp.marginal(on_off(8, 15, 5), method="laplace")
    assert result.upper == pytest.approx(12.734, rel=0.01)
    assert codes(result) == {"laplace"}
    assert math.isnan(result.errors["upper"])


def ring():
    x, y, z = hp.Parameter("x", 0.0), hp.Parameter("y", 3.0), hp.Parameter("z", 0.1)
    return hp.Model([hp.Term("ring", (x**2 + ((y**2 + z**2 - 9) / 0.3) ** 2) / 2 - 0.05 * y * (1 + 0.1 * x))], poi="x")


def test_sampling_that_fails_its_checks_gives_no_result():
    with pytest.raises(hp.FitError, match="did not converge"):
        hp.marginal(ring(), method="importance", workers=1)


def test_importance_sampling_agrees_with_nuts():
    pytest.importorskip("nutpie")
    model = random_templates(3)
    quick, long = hp.marginal(model, cl=0.6827), hp.marginal(model, cl=0.6827, method="nuts", precision=0.1)
    for end in ("lower", "upper"):
        error = math.hypot(quick.errors[end], long.errors[end])
        assert abs(getattr(quick, end) - getattr(long, end)) < 4 * error < 0.2 * (quick.upper - quick.lower)


@pytest.mark.parametrize(("seed", "events"), [(1, 0), (8, 0), (2, 10), (7, 25), (5, 40)])
def test_a_faint_peak_whose_position_is_free_between_bounds(seed, events):
    """Without signal the position is flat, and with a little it has a mode at each fluctuation."""
    x, edges = hp.Observable("x", 0, 10), np.linspace(0, 10, 41)
    counts = np.random.default_rng(seed).poisson(20 + events * np.diff(stats.norm.cdf(edges, 5, 0.4)))
    peak = hp.shapes.Gaussian(x, hp.Parameter("mean", 5.0, bounds=(2, 8)), 0.4)
    signal = hp.Component("s", peak, hp.Parameter("s", 10.0, bounds=(0, None)))
    model = hp.Model([hp.BinnedChannel("c", counts, [signal, hp.Component("b", hp.shapes.Uniform(x), 800)])], "s")

    signals, shares = np.linspace(0, 100, 501), stats.norm.cdf(edges[:, None], np.linspace(2, 8, 121), 0.4)
    expected = 20 + signals[:, None, None] * np.diff(shares, axis=0)
    density = np.trapezoid(stats.poisson.pmf(counts[:, None], expected).prod(axis=1), axis=1)
    found = hp.marginal(model, method="importance", workers=1)
    assert [found.lower, found.upper_limit] == pytest.approx(quantiles(signals, density, [0.025, 0.95]), abs=0.25)
    assert found.effective_samples > 100


@pytest.mark.parametrize("observed", [60, 100, 130])
def test_the_limit_of_a_strength_without_bounds_leaves_negative_signals_out(observed):
    samples = [hp.Sample("s", [1], scale=hp.Parameter("s", 1.0)), hp.Sample("b", [100])]
    found, total = (
        hp.marginal(hp.Model([hp.TemplateChannel("sr", [observed], samples)], poi="s")),
        stats.gamma(observed + 1),
    )
    assert found.upper_limit == pytest.approx(total.isf(0.05 * total.sf(100)) - 100, rel=5e-3)
    assert found.median == pytest.approx(total.median() - 100, abs=0.05)
