"""The saturated test and the compatibility of channels."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from support.models import codes, counting, random_templates

import hepprof as hp


def deviance(observed, expected):
    observed = np.asarray(observed, dtype=float)
    return 2 * np.sum(stats.poisson.logpmf(observed, observed) - stats.poisson.logpmf(observed, expected))


def scaled(**counts):
    """Channels that each expect 100 mu in every bin."""
    mu = hp.Parameter("mu", 1.0)
    channels = [hp.TemplateChannel(c, n, [hp.Sample("s", [100] * len(n), scale=mu)]) for c, n in counts.items()]
    return hp.Model(channels, poi="mu")


def test_statistic_and_degrees_of_freedom():
    first, second = [90, 120, 105], [130, 135]
    result = hp.goodness_of_fit(scaled(first=first, second=second))
    whole = deviance(first + second, 116)
    assert (result.method, result.dof) == ("asymptotic", 4)
    assert result.p_value == pytest.approx(stats.chi2.sf(whole, 4), rel=1e-5)
    channel = result.channels["second"]
    assert (channel.statistic, channel.dof) == pytest.approx((whole - deviance(first, 105), 2), abs=1e-5)


def test_fixed_parameters_and_masked_channels_do_not_count():
    model = scaled(first=[90, 120, 105], second=[130, 135])
    assert hp.goodness_of_fit(model, fix={"mu": 1}).dof == 5
    assert hp.goodness_of_fit(model.with_parameter("mu", fixed=True)).dof == 5
    masked = hp.goodness_of_fit(model.mask("second"))
    assert (masked.dof, list(masked.channels)) == (2, ["first"])
    held = hp.goodness_of_fit(counting([0, 0], [50, 50], [50, 60], [hp.NormSys("b", 1.1)]), fix={"b": 1})
    assert (held.statistic, held.dof) == pytest.approx((deviance([50, 60], 55), 2))


def test_empty_bins_flat_directions_and_bounds_do_not_count():
    twice = hp.Parameter("mu", 1.0) * hp.Parameter("k", 1.0)
    channel = hp.TemplateChannel("c", [90, 110, 100, 0], [hp.Sample("s", [100, 100, 100, 0], scale=twice)])
    assert hp.goodness_of_fit(hp.Model([channel])).dof == 2
    assert hp.goodness_of_fit(counting([5, 5], [50, 50], [40, 45], bounds=(0, None))).dof == 2
    saturated = hp.goodness_of_fit(counting([5], [50], [60]))
    assert math.isnan(saturated.p_value)
    assert "no_freedom" in codes(saturated)


def test_a_constraint_counts_the_same_however_it_is_written():
    def tested(parameter, *parts):
        channel = hp.TemplateChannel("c", [130, 110], [hp.Sample("s", [100, 100], scale=parameter)])
        result = hp.goodness_of_fit(hp.Model([channel, *parts]))
        return result.statistic, result.dof, result.channels["c"].statistic, result.channels["c"].dof

    k, best = hp.Parameter("k", 1.0), (-1 + math.sqrt(1 + 4 * 2.4)) / 2
    expected = (deviance([130, 110], 100 * best) + (best - 1) ** 2 / 0.01, 2) * 2
    assert tested(hp.Parameter("k", 1.0, constraint=hp.constraints.Gaussian(1, 0.1))) == pytest.approx(expected)
    assert tested(k, hp.MultivariateGaussian("aux", [k], [[0.01]])) == pytest.approx(expected)
    assert tested(k, hp.Term("aux", 50 * (k - 1) ** 2 + 7)) == pytest.approx(expected)


def test_toys_of_a_model_with_every_feature_follow_chi_squared():
    result = hp.goodness_of_fit(random_templates(0), toys=300, workers=1)
    assert stats.kstest(result.toy_statistics, stats.chi2(result.dof).cdf).pvalue > 0.01


def test_low_counts_take_toys_and_get_the_exact_answer():
    model = counting([0, 0], [0.7, 1.2], [3, 0]).with_parameter("mu", fixed=True)
    result, observed = hp.goodness_of_fit(model, workers=1), deviance([3, 0], [0.7, 1.2])
    outcomes = [n for n in np.ndindex(15, 15) if deviance(n, [0.7, 1.2]) >= observed - 1e-9]
    exact = sum(stats.poisson.pmf(n, [0.7, 1.2]).prod() for n in outcomes)
    assert result.method == "toys"
    assert abs(result.p_value - exact) < 3.5 * result.p_value_error
    assert "low_counts" in codes(hp.goodness_of_fit(model, method="asymptotic"))
    with ThreadPoolExecutor(2) as executor:
        assert (
            hp.goodness_of_fit(model, toys=60, executor=executor).toy_statistics == result.toy_statistics[:60]
        ).all()


def test_compatibility_of_counts():
    model = scaled(ee=[80], mm=[130], em=[120])
    result = hp.compatibility(model)
    assert (result.statistic, result.dof) == pytest.approx((deviance([80, 130, 120], 110), 2), abs=1e-5)
    assert result.p_value == pytest.approx(math.exp(-result.statistic / 2))
    assert [estimate.value for estimate in result.channels.values()] == pytest.approx([0.8, 1.3, 1.2], abs=1e-4)
    assert deviance([80], 100 * result.channels["ee"].upper) == pytest.approx(1, abs=1e-3)
    merged = hp.compatibility(model, groups={"muons": ["mm", "em"]})
    assert (list(merged.channels), merged.dof) == (["ee", "muons"], 1)
    assert merged.statistic == pytest.approx(result.statistic - deviance([130, 120], 125), abs=1e-5)


def test_compatibility_shares_the_nuisances_and_reaches_into_formulas():
    mu, shift = hp.Parameter("mu", 0.0), hp.Nuisance("shift")
    terms = [hp.Term(name, 0.5 * (mu + c * shift - y) ** 2) for name, c, y in [("a", 2, 1.0), ("b", 0.5, 4.0)]]
    result = hp.compatibility(hp.Model(terms, poi="mu"))
    assert (result.statistic, result.dof) == pytest.approx((9 / (2 + 1.5**2), 1), abs=1e-5)
    assert result.channels["a"].upper == pytest.approx(1 + math.sqrt(5), abs=1e-3)


def test_compatibility_needs_two_channels():
    with pytest.raises(hp.ModelError, match="nothing to compare"):
        hp.compatibility(scaled(ee=[80], mm=[130]).mask("mm"))


def strengths(counts, signal, background, scale=lambda mu: mu):
    mu = hp.Parameter("mu", 1.0, bounds=(0, None))
    samples = [hp.Sample("s", [signal], scale=scale(mu)), hp.Sample("b", [background])]
    return hp.Model([hp.TemplateChannel(f"c{i}", [n], samples) for i, n in enumerate(counts)], poi="mu")


@pytest.mark.parametrize("counts", [[340, 440], [380, 470], [330, 400, 460]])
def test_a_bound_does_not_hide_a_channel_s_deficit(counts):
    result = hp.compatibility(strengths(counts, 20, 400), workers=1)
    assert result.method == "asymptotic"
    assert result.p_value == pytest.approx(stats.chi2.sf(deviance(counts, np.mean(counts)), len(counts) - 1), rel=1e-3)
    assert result.channels["c0"].value == pytest.approx((counts[0] - 400) / 20, abs=1e-3)
    assert codes(result) == {"beyond_bound"}


def exact_p_value(statistic, observed, mean):
    outcomes = np.array(list(np.ndindex(40, 40)))
    reached = np.array([statistic(n) for n in outcomes]) >= statistic(observed) - 1e-6
    return stats.poisson.pmf(outcomes, mean).prod(axis=1)[reached].sum()


def test_compatibility_of_a_few_events_comes_from_toys():
    result = hp.compatibility(strengths([0, 3], 1, 0), workers=1)
    exact = exact_p_value(lambda n: deviance(n, np.mean(n)), [0, 3], 1.5)
    assert result.method == "toys"
    assert result.p_value == pytest.approx(exact, abs=3 * result.p_value_error)
    assert exact > 2 * stats.chi2.sf(result.statistic, 1)


def test_compatibility_at_a_bound_that_cannot_be_lifted_comes_from_toys():
    model = strengths([9, 19], 1, 14, lambda mu: mu**1.5)
    result = hp.compatibility(model, toys=400, workers=1)
    exact = exact_p_value(lambda n: deviance(n, max(np.mean(n), 14)) - deviance(n, np.maximum(n, 14)), [9, 19], 14)
    assert result.channels["c0"].value == pytest.approx(0, abs=1e-3)
    assert result.p_value == pytest.approx(exact, abs=3 * result.p_value_error)


def test_one_channel_with_few_events_is_enough_for_toys():
    parts = [
        hp.TemplateChannel("many", [100] * 60, [hp.Sample("b", [100] * 60, scale=hp.Parameter("k", 1.0))]),
        hp.TemplateChannel("few", [0], [hp.Sample("b", [2.0])]),
    ]
    few = hp.goodness_of_fit(hp.Model(parts), workers=1).channels["few"]
    exact = sum(stats.poisson.pmf(n, 2) for n in range(30) if deviance([n], 2) >= 4 - 1e-9)
    assert few.p_value == pytest.approx(exact, abs=3 * few.p_value_error)


def test_compatibility_toys_of_gaussian_terms_follow_chi_squared():
    mu, shift = hp.Parameter("mu", 0.0), hp.Nuisance("shift")
    terms = [hp.Term(name, 0.5 * (mu + c * shift - y) ** 2) for name, c, y in [("a", 2, 1.0), ("b", 0.5, 4.0)]]
    result = hp.compatibility(hp.Model(terms, poi="mu"), toys=1000, workers=1)
    assert result.p_value == pytest.approx(stats.chi2.sf(9 / (2 + 1.5**2), 1), abs=3 * result.p_value_error)


def test_many_channels_get_the_gains_of_refits_without_them():
    random, mu = np.random.default_rng(0), hp.Parameter("mu", 1.0)

    def channel(index):
        top = random.uniform(100, 900, 4)
        systematics = [hp.NormSys("shared", 1.1), hp.HistoSys(f"own{index}", up=top * random.normal(1, 0.1, 4))]
        scale = hp.Parameter(f"k{index}", 1.0) if index % 3 == 0 else 1
        samples = [
            hp.Sample("s", [5, 10, 20, 40], scale=mu),
            hp.Sample("top", top, variances=top / 3, systematics=systematics, scale=scale),
        ]
        return hp.TemplateChannel(f"c{index}", random.poisson(1.05 * top + [5, 10, 20, 40]), samples)

    channels = [channel(index) for index in range(24)]
    model = hp.Model(channels, poi="mu")
    result, nll = hp.goodness_of_fit(model, workers=1), hp.fit(model).nll
    for index in range(9):
        gain = 2 * (nll - hp.fit(hp.Model(channels[:index] + channels[index + 1 :], poi="mu")).nll)
        found = result.channels[f"c{index}"]
        assert (found.statistic, found.dof) == pytest.approx((gain, 4 - (index % 3 == 0)), abs=0.02)
