"""Discrete profiling, against fits of each function and each combination by themselves."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from support.envelopes import FREE, MU, alone, channel, functions, single
from support.models import codes

import hepprof as hp


@pytest.mark.parametrize("binned", [True, False])
@pytest.mark.parametrize(("seed", "penalty"), [(0, 1), (1, 2), (2, 0), (3, 1)])
def test_each_function_pays_for_its_own_parameters_in_fits_and_scans(seed, penalty, binned):
    model, values = single(seed, penalty=penalty, binned=binned), np.linspace(-2, 3, 11)
    lowest = {name: hp.fit(alone(model, name)).nll + penalty * count / 2 for name, count in FREE.items()}
    fit, scan = hp.fit(model), hp.scan(model, "mu", values)
    assert fit.choices == {"family": min(lowest, key=lowest.get)}
    assert fit.nll == pytest.approx(min(lowest.values()), abs=1e-6)
    assert hp.nll(model, fit.values) == pytest.approx(fit.nll)
    curves = {
        name: hp.scan(alone(model, name), "mu", values).twice_delta_nll + 2 * (lowest[name] - fit.nll) for name in FREE
    }
    np.testing.assert_allclose(scan.twice_delta_nll, np.min(list(curves.values()), axis=0), atol=1e-4)
    assert scan.choices["family"] == tuple(min(FREE, key=lambda name: curves[name][i]) for i in range(len(values)))
    for name in FREE:
        np.testing.assert_allclose(scan.functions["family"][name], curves[name], rtol=0.01, atol=0.01)


def test_inactive_parameters_stay_out_and_the_error_is_labelled():
    model = single(0)
    fit = hp.fit(model)
    assert fit.errors["mu"] == pytest.approx(hp.fit(alone(model, fit.choices["family"])).errors["mu"], rel=1e-3)
    assert len(fit.inactive) == 5 - FREE[fit.choices["family"]]
    assert not fit.warnings
    assert np.ravel(fit.envelope_intervals) == pytest.approx(np.ravel(hp.interval(model).intervals))


def test_a_choice_can_be_fixed_and_a_fixed_parameter_costs_nothing():
    model = single(0)
    unpenalised = hp.fit(alone(model, "cubic"), fix={"c3": 0.0}).nll
    assert hp.fit(model, fix={"family": "cubic", "c3": 0.0}).nll == pytest.approx(unpenalised + 1, abs=1e-6)
    assert hp.fit(model.with_parameter("family", value="cubic", fixed=True)).choices == {"family": "cubic"}
    with pytest.raises(hp.ModelError, match="did you mean 'cubic'"):
        hp.fit(model, fix={"family": "cubik"})
    with pytest.raises(hp.ModelError, match="belongs to one function"):
        hp.scan(model, "c1")


def test_the_p_value_correction():
    model = single(1, penalty="p-value")
    for name, count in FREE.items():
        deviance = 2 * hp.fit(alone(model, name), fix={"mu": 0}).nll
        corrected = stats.chi2.isf(stats.chi2.sf(deviance, 40 - count - 1), 40)
        assert 2 * hp.fit(model, fix={"mu": 0, "family": name}).nll == pytest.approx(corrected, abs=1e-5)


def two_rival_backgrounds():
    """Either shape fits exactly, one with mu = 0 and one with mu = 3."""
    x = hp.Observable("x", 0, 2)
    shapes = {
        "flat": hp.shapes.Histogram(x, ([1, 1], [0, 1, 2])),
        "rising": hp.shapes.Histogram(x, ([7, 10], [0, 1, 2])),
    }
    components = [
        hp.Component("signal", hp.shapes.Uniform(x, 0, 1), 100 * MU),
        hp.Component("background", hp.Envelope("family", shapes), hp.Parameter("B", 2000.0)),
    ]
    return hp.Model([hp.BinnedChannel("c", [1000, 1000], components)], poi="mu")


def test_a_confidence_set_can_be_several_intervals():
    model = two_rival_backgrounds()
    interval = hp.interval(model)
    own = [hp.interval(model, fix={"family": name}) for name in ("flat", "rising")]
    assert np.ravel(interval.intervals) == pytest.approx(
        [end for one in own for end in (one.lower, one.upper)], abs=1e-3
    )
    assert codes(interval) == {"disjoint"}
    assert hp.limit(model, method="asymptotic").observed > 3


@pytest.mark.parametrize("seed", range(12))
def test_the_search_over_categories_finds_the_lowest_of_all_combinations(seed):
    model = hp.Model([channel(10 * seed + i, f"_{i}", penalty=seed % 2, width=8.0) for i in range(3)], poi="mu")
    for fix in ({}, {"mu": 2.5}):
        every = [dict(zip(model.choices, names, strict=True)) for names in itertools.product(FREE, repeat=3)]
        lowest = min(hp.fit(model, fix=fix | chosen).nll for chosen in every)
        assert hp.fit(model, fix=fix).nll == pytest.approx(lowest, abs=1e-5)


def test_interval_ends_of_many_categories_lie_on_the_envelope():
    model = hp.Model([channel(i, f"_{i}") for i in range(6)], poi="mu")
    interval = hp.interval(model, cl=0.95)
    scan = hp.scan(model, "mu", np.ravel(interval.intervals))
    assert scan.twice_delta_nll == pytest.approx(stats.chi2.ppf(0.95, 1), abs=2e-3)


def test_channels_can_share_one_choice():
    parts = [channel(seed, f"_{seed}") for seed in range(2)]
    shared = [p.replacing(p.components[1].shape, hp.Envelope("both", p.components[1].shape.functions)) for p in parts]
    separate = hp.Model(parts, poi="mu")
    lowest = min(hp.fit(separate, fix={"family_0": name, "family_1": name}).nll for name in FREE)
    assert hp.fit(hp.Model(shared, poi="mu")).nll == pytest.approx(lowest, abs=1e-6)


def test_toys_profile_the_choice():
    model = single(0)
    study = hp.toy_study(model, {"mu": 1, "family": "power"}, toys=20)
    for index in range(12):
        toy = hp.toy(model, {"mu": 1, "family": "power"}, index=index)
        lowest = {name: hp.fit(alone(toy, name)).nll + count / 2 for name, count in FREE.items()}
        assert study.choices["family"][index] == min(lowest, key=lowest.get)


def test_limits_significance_and_contours_profile_the_choice():
    model = single(3)
    best, null = hp.fit(model.with_parameter("mu", bounds=(0, None))), hp.fit(model, fix={"mu": 0})
    significance = hp.significance(model)
    assert significance.observed == pytest.approx(math.sqrt(max(2 * (null.nll - best.nll), 0)), abs=1e-3)
    limit = hp.limit(model)
    assert hp.hypotest(model, limit.observed).cls == pytest.approx(0.05, rel=1e-3)
    assert limit.choices == best.choices
    assert hp.hypotest(model, limit.observed, toys=150).cls == pytest.approx(0.05, abs=0.04)
    mu, lumi = hp.contour(model, "mu", "lumi", cl=0.68, points=8).curves[0][1]
    assert 2 * (hp.fit(model, fix={"mu": mu, "lumi": lumi}).nll - hp.fit(model).nll) == pytest.approx(2.279, abs=0.01)


def test_the_marginal_sums_over_the_functions():
    model = two_rival_backgrounds()
    own = [hp.marginal(model, fix={"family": name}) for name in ("flat", "rising")]
    result = hp.marginal(model, weights={"family": {"flat": 3, "rising": 1}})
    share = np.trapezoid(result.density * (result.values < 1.6), result.values)
    peaks = [one.density.max() for one in own]
    assert share == pytest.approx(3 / peaks[0] / (3 / peaks[0] + 1 / peaks[1]), abs=2e-3)
    assert result.weights["family"]["flat"] == pytest.approx(share, abs=2e-3)


def test_an_envelope_is_sampled_as_its_chosen_function():
    events = hp.Envelope("family", functions()).sample(2000, 1, {"family": "power", "p": -8.0})["m"]
    assert stats.kstest(events, stats.truncpareto(7, 1.8, scale=100).cdf).pvalue > 0.01
