"""The checks of a review on unbinned and binned channels of shapes."""

import numpy as np
import pytest
from scipy import stats

import hepprof as hp
from hepprof.model import shapes

M = hp.Observable("m", 0, 10)


def falling(events, slope=0.3, seed=0):
    return stats.truncexpon(10 * slope, scale=1 / slope).rvs(events, random_state=seed)


def background():
    shape = shapes.Exponential(M, hp.Parameter("slope", -0.2))
    return hp.Component("background", shape, hp.Parameter("n", 1000.0))


@pytest.mark.parametrize("options", [{}, {"extended": False}, {"ranges": [(0, 4), (6, 10)]}])
def test_p_values_of_true_unbinned_models_are_uniform(options):
    components = [background()]

    def tested(seed):
        masses = falling(np.random.default_rng(seed).poisson(1000), seed=seed)
        return hp.goodness_of_fit(hp.Model([hp.UnbinnedChannel("c", masses, components, **options)]), workers=1)

    results = [tested(seed) for seed in range(25)]
    assert all((result.method, result.dof) == ("asymptotic", result.bins - 2) for result in results)
    assert stats.kstest([result.p_value for result in results], "uniform").pvalue > 0.01


def test_an_unmodelled_peak_is_seen():
    masses = np.concatenate([falling(1000), np.random.default_rng(1).normal(6, 0.3, 100)])
    assert hp.goodness_of_fit(hp.Model([hp.UnbinnedChannel("c", masses, [background()])])).p_value < 1e-6


def test_open_ranges_and_two_observables():
    x, random = hp.Observable("x", -np.inf, np.inf), np.random.default_rng(2)
    shape = shapes.Gaussian(x, hp.Parameter("mean", 0.0), 1.0) * background().shape
    data = {"x": random.normal(0.5, 1, 2000), "m": falling(2000)}
    channel = hp.UnbinnedChannel("c", data, [hp.Component("all", shape, hp.Parameter("n", 1500.0))])
    result = hp.goodness_of_fit(hp.Model([channel]), workers=1)
    assert (result.bins, result.dof) == (36, 33)
    assert result.p_value > 0.01


def test_binned_shapes_equal_templates():
    counts = [110, 85, 104, 120]
    flat = hp.Component("flat", shapes.Exponential(M, -1e-9), hp.Parameter("n", 300.0))
    result = hp.goodness_of_fit(hp.Model([hp.BinnedChannel("c", counts, [flat])]))
    assert result.p_value == pytest.approx(stats.power_divergence(counts, lambda_=0).pvalue, rel=1e-4)


def test_a_mix_of_channels():
    mu, efficiency = hp.Parameter("mu", 1.0), hp.Nuisance("efficiency")
    shape = shapes.Exponential(M, hp.Parameter("slope", -0.2))
    channels = [
        hp.UnbinnedChannel("events", falling(400), [hp.Component("signal", shape, 300 * mu * (1 + 0.1 * efficiency))]),
        hp.TemplateChannel("count", [100], [hp.Sample("signal", [100], scale=mu)]),
    ]
    model = hp.Model(channels, poi="mu")
    estimates = hp.compatibility(model, workers=1).channels
    assert (estimates["events"].value, estimates["count"].value) == pytest.approx((4 / 3, 1), abs=1e-3)
    impact = hp.impacts(model, workers=1).impacts["efficiency"]
    best = hp.fit(model).values["mu"]
    assert impact.post_fit == pytest.approx([500 / (400 + 30 * at) - best for at in impact.post_fit_at], abs=1e-4)
    assert hp.breakdown(model, workers=1).statistical.up == pytest.approx(best / np.sqrt(500), rel=0.03)
    assert list(hp.goodness_of_fit(model, toys=25, workers=1).channels) == ["events", "count"]
    assert [finding.code for finding in hp.validate(model).findings] == ["signal_without_background"]
    assert list(hp.predict(model).channels) == ["count"]
