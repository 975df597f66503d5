"""Far tails of binned channels, wide and shifted resolutions, and histograms of sWeights."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import hepprof as hp

MASS, EDGES = hp.Observable("m", 5100, 5600), np.linspace(5100, 5600, 101)


def peak_model(counts, extended=True):
    peak = hp.shapes.Gaussian(MASS, hp.Parameter("mu", 5300), hp.Parameter("sigma", 5, bounds=(0.1, 100)))
    events = hp.Parameter("n", 1e4) if extended else 1
    return hp.Model([hp.BinnedChannel("c", counts, [hp.Component("peak", peak, events)], extended=extended)])


@pytest.mark.parametrize(("outlier", "extended"), [(0, True), (99, True), (99, False)])
def test_a_filled_bin_whose_expectation_underflows(outlier, extended):
    counts = np.round(1e4 * np.diff(stats.norm.cdf(EDGES, 5300, 4)))
    counts[outlier] = 1

    def nll(values):
        z = (EDGES - values[0]) / values[1]
        near, far = np.sort([special.log_ndtr(-abs(z[:-1])), special.log_ndtr(-abs(z[1:]))], axis=0)[::-1]
        inside = z[:-1] * z[1:] < 0
        shares = np.where(inside, np.log(np.diff(special.ndtr(z)) + 1e-300), near + np.log1p(-np.exp(far - near)))
        return -counts @ shares

    best = optimize.minimize(nll, [5300.1, 5], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-8}).x
    fit = hp.fit(peak_model(counts, extended))
    assert [fit.values["mu"], fit.values["sigma"]] == pytest.approx(best, abs=1e-3)
    step = np.array([0, 1e-2])
    curvature = (nll(best + step) + nll(best - step) - 2 * nll(best)) / 1e-4
    assert fit.errors["sigma"] == pytest.approx(curvature**-0.5, rel=1e-2)
    assert not fit.warnings


def test_the_asimov_set_of_a_narrow_binned_peak_has_a_parabolic_scan():
    model = hp.asimov(peak_model(np.ones(100)))
    interval = hp.interval(model, "sigma", cl=0.9999, method="profile")
    error = hp.fit(model).errors["sigma"]
    assert (interval.upper - interval.lower) / 2 == pytest.approx(stats.norm.isf(5e-5) * error, rel=0.01)


@pytest.mark.parametrize("sigma", [300, hp.Parameter("sigma", 300)])
def test_a_resolution_about_as_wide_as_the_range_leaves_an_exponential_as_it_is(sigma):
    smeared = hp.shapes.Convolution(hp.shapes.Exponential(MASS, -0.004), hp.shapes.Gaussian(MASS, 0, sigma))
    assert smeared.pdf(EDGES) == pytest.approx(stats.truncexpon.pdf(EDGES, 2, 5100, 250), rel=1e-6)


def test_the_resolution_may_carry_the_mass():
    smeared = hp.shapes.Convolution(hp.shapes.Gaussian(MASS, 0, 20), hp.shapes.Gaussian(MASS, 5280, 15))
    assert smeared.pdf(EDGES) == pytest.approx(stats.norm.pdf(EDGES, 5280, 25), rel=1e-5)


def test_toys_of_an_argus_that_only_smears_into_the_range():
    smeared = hp.shapes.Convolution(hp.shapes.Argus(MASS, 5080, -10), hp.shapes.Gaussian(MASS, 0, 40))

    def above(mass):
        def integrand(true):
            y = 1 - (true / 5080) ** 2
            return true * np.sqrt(y) * np.exp(-10 * y) * stats.norm.sf(mass, true, 40)

        return integrate.quad(integrand, 4600, 5080)[0]

    events = smeared.sample(20_000, seed=1)["m"]
    assert np.mean(events > 5120) == pytest.approx(above(5120) / above(5100), abs=0.012)


def test_a_numpy_histogram_of_sweights_is_not_taken_for_poisson_counts():
    random = np.random.default_rng(1)
    masses = np.r_[random.normal(5280, 40, 1000), random.uniform(5100, 5600, 5000)]
    components = [
        hp.Component("signal", hp.shapes.Gaussian(MASS, 5280, 40), hp.Parameter("s", 900)),
        hp.Component("flat", hp.shapes.Uniform(MASS), hp.Parameter("b", 5000)),
    ]
    first = hp.Model([hp.UnbinnedChannel("mass", masses, components)])
    mass_fit = hp.fit(first)
    weights = hp.sweights(first, mass_fit).weights["signal"]
    histogram = np.histogram(random.random(6000), 5, (0, 1), weights=weights)
    flat = hp.Component("signal", hp.shapes.Uniform(hp.Observable("x", 0, 1)), hp.Parameter("n", 900))
    for data in (histogram, histogram[0]):
        fit = hp.fit(hp.Model([hp.BinnedChannel("x", data, [flat])]))
        assert fit.errors["n"] == pytest.approx(mass_fit.errors["s"], rel=1e-4)
        assert not fit.warnings


def test_bin_centres_with_a_stray_event_give_the_moments_of_the_centres():
    counts, centres = np.round(1e4 * np.diff(stats.norm.cdf(EDGES, 5200, 5))), EDGES[1:] - 2.5
    counts[-1] = 1
    channel = hp.BinnedChannel("c", counts, peak_model(counts).channels["c"].components, at_centres=True)
    fit, mean = hp.fit(hp.Model([channel])), np.average(centres, weights=counts)
    spread = np.sqrt(np.average((centres - mean) ** 2, weights=counts))
    assert [fit.values["mu"], fit.values["sigma"]] == pytest.approx([mean, spread], abs=1e-3)


def test_a_binned_exponential_with_a_stray_event_gives_the_geometric_estimate():
    counts = np.r_[1e7, 100, np.zeros(97), 1]
    falling = hp.Component("falling", hp.shapes.Exponential(MASS, hp.Parameter("c", -0.1)), 1)
    fit = hp.fit(hp.Model([hp.BinnedChannel("c", counts, [falling], extended=False)]))
    mean = np.average(np.arange(100), weights=counts)
    assert fit.values["c"] == pytest.approx(np.log(mean / (1 + mean)) / 5, rel=1e-4)


def test_a_shape_truncated_on_one_side_smears_in_from_beyond_the_other():
    t, times = hp.Observable("t", -1, 3), np.linspace(-1, 3, 21)
    decay = hp.shapes.Truncated(hp.shapes.Exponential(t, -1 / 1.5), lower=0)
    exact = stats.exponnorm(5, 0.1, 0.3)
    smeared = hp.shapes.Convolution(decay, hp.shapes.Gaussian(t, 0.1, 0.3))
    assert smeared.pdf(times) == pytest.approx(exact.pdf(times) / (exact.cdf(3) - exact.cdf(-1)), rel=1e-5)
