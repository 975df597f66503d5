import numpy as np
import pytest
from scipy import stats

import hepprof as hp
from hepprof.inference.weights.sweights import sweights

M = hp.Observable("m", 0, 10)
COMPONENTS = [
    hp.Component(
        "signal", hp.shapes.Gaussian(M, hp.Parameter("mu", 5), hp.Parameter("w", 0.5)), hp.Parameter("s", 900)
    ),
    hp.Component("rest", hp.shapes.Uniform(M), hp.Parameter("b", 2100)),
]


def sample(seed, drift=0.0):
    random = np.random.default_rng(seed)
    masses = np.r_[random.normal(5, 0.5, 1000), random.uniform(0, 10, 2000)]
    return masses, np.r_[random.exponential(1.5, 1000), random.exponential(0.2 + drift * masses[1000:])]


def weighted(masses, control=None, **options):
    model = hp.Model([hp.UnbinnedChannel("c", masses, COMPONENTS, **options)])
    return sweights(model, fit := hp.fit(model), control=control), fit


def test_the_weights_are_those_of_the_paper_and_show_the_signal(tmp_path):
    masses, times = sample(1)
    result, fit = weighted(masses, {"t": times})
    densities = np.array([stats.norm.pdf(masses, fit.values["mu"], fit.values["w"]), np.full(3000, 0.1)])
    shares, weights = densities / ([fit.values["s"], fit.values["b"]] @ densities), result.weights["signal"]
    assert weights == pytest.approx(np.linalg.solve(shares @ shares.T, shares)[0], abs=1e-9)
    assert weights + result.weights["rest"] == pytest.approx(1, abs=2e-3)
    assert np.average(times, weights=weights) == pytest.approx(1.5, abs=0.15)
    assert "effective events" in str(result)
    assert not result.warnings


def test_the_weights_add_up_to_the_yields_in_the_fitted_range():
    result, fit = weighted(sample(2)[0], ranges=[(2, 8)])
    assert result.weights["rest"].sum() == pytest.approx(0.6 * fit.values["b"], rel=1e-3)


def test_weighted_events_keep_their_weights():
    result, fit = weighted(sample(2)[0], weights=np.random.default_rng(0).uniform(1, 3, 3000))
    assert result.weights["signal"].sum() == pytest.approx(fit.values["s"], rel=1e-3)


def test_p_values_of_independent_observables_are_uniform():
    found = [weighted(masses, {"t": times})[0].independence["t"] for masses, times in map(sample, range(60))]
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_a_lifetime_that_drifts_with_the_mass_is_found():
    masses, times = sample(3, drift=0.02)
    result = weighted(masses, {"t": times, "tag": np.arange(3000) % 2})[0]
    assert result.independence["t"] < 1e-4 < result.independence["tag"]
    assert [notice.code for notice in result.warnings] == ["not_independent"]


def test_control_columns_must_match_the_fitted_events():
    masses, times = sample(4)
    with pytest.raises(hp.ModelError, match="outside its ranges"):
        weighted(masses, {"t": times}, ranges=[(2, 8)])


def test_a_blind_channel_has_no_weights():
    model = hp.Model([hp.UnbinnedChannel("c", sample(5)[0], COMPONENTS)])
    with pytest.raises(hp.ModelError, match="blind"):
        sweights(hp.blind(model, channels=["c"]), hp.fit(model))
