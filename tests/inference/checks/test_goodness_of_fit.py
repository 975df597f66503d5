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
