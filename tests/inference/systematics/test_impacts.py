"""Impacts and the breakdown of the uncertainty, against closed forms."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.hard_models import hard_model
from support.models import codes, counting, random_templates

import hepprof as hp
from hepprof.inference.systematics import impacts

GROUPS = {"a": "detector", "b": "detector", "c": "theory"}
WIDTHS = np.array([1.0, 0.5, 2.0])


def linear(seed, correlation=0.0):
    """Measurements y = design @ (mu, a, b, c) with unit errors. Also the design, and the prior covariance."""
    random = np.random.default_rng(seed)
    design, measured = random.normal(size=(5, 4)), random.normal(size=5)
    prior = np.outer(WIDTHS, WIDTHS) * (correlation + (1 - correlation) * np.eye(3))
    nuisances = [
        hp.Parameter(name, 0.0, group=group, constraint=None if correlation else hp.constraints.Gaussian(0, width))
        for (name, group), width in zip(GROUPS.items(), WIDTHS, strict=True)
    ]
    parameters = [hp.Parameter("mu", 0.0), *nuisances]
    residuals = [
        sum(float(c) * p for c, p in zip(row, parameters, strict=True)) - y
        for row, y in zip(design, measured.tolist(), strict=True)
    ]
    parts = [hp.Term("data", 0.5 * sum(residual**2 for residual in residuals))]
    if correlation:
        parts.append(hp.MultivariateGaussian("prior", nuisances, prior))
    precision = design.T @ design
    precision[1:, 1:] += np.linalg.inv(prior)
    return hp.Model(parts, poi="mu"), design, precision


@pytest.mark.parametrize("method", ["refit", "hessian-refit", "covariance"])
@pytest.mark.parametrize(("seed", "correlation"), [(0, 0.0), (1, 0.0), (2, 0.4)])
def test_impacts_of_a_linear_model(seed, correlation, method):
    model, _, precision = linear(seed, correlation)
    covariance, result = np.linalg.inv(precision), hp.impacts(model, method=method)
    for index, name in enumerate(GROUPS, start=1):
        slope, impact = covariance[0, index] / covariance[index, index], result.impacts[name]
        post_fit, pre_fit = slope * np.sqrt(covariance[index, index]), slope * WIDTHS[index - 1]
        assert impact.post_fit == pytest.approx((-post_fit, post_fit), abs=1e-4)
        assert impact.pre_fit == pytest.approx((-pre_fit, pre_fit), abs=1e-4)
    sizes = [impact.size for impact in result.impacts.values()]
    assert sizes == sorted(sizes, reverse=True)
    assert list(hp.impacts(model, method=method, top=1).impacts) == list(result.impacts)[:1]


@pytest.mark.parametrize(("seed", "correlation"), [(0, 0.0), (1, 0.0), (2, 0.4)])
def test_breakdown_of_a_linear_model(seed, correlation):
    model, design, precision = linear(seed, correlation)
    covariance, result = np.linalg.inv(precision), hp.breakdown(model)

    def variance(*free):
        return np.linalg.inv(precision[np.ix_(free, free)])[0, 0]

    for share, expected in [
        (result.total, variance(0, 1, 2, 3)),
        (result.statistical, variance(0)),
        (result.systematic, covariance[0, 0] - variance(0)),
        (result.groups["detector"], covariance[0, 0] - variance(0, 3)),
        (result.groups["theory"], covariance[0, 0] - variance(0, 1, 2)),
    ]:
        assert (share.down**2, share.up**2) == pytest.approx((expected, expected), abs=2e-4)
    # The estimate is linear in the measurements, with these weights.
    assert result.statistical.shifted == pytest.approx(np.linalg.norm(covariance[0] @ design.T))
    parts = [result.statistical.shifted, *(share.shifted for share in result.groups.values())]
    assert np.linalg.norm(parts) == pytest.approx(np.sqrt(covariance[0, 0]))
    if not correlation:
        assert result.groups["theory"].shifted == pytest.approx(abs(covariance[0, 3]) / WIDTHS[2])
    parabola = (result.statistical_values - result.best_fit) ** 2 / variance(0)
    assert result.statistical_scan == pytest.approx(parabola, abs=1e-3)


def test_a_count_splits_into_its_poisson_and_mc_errors():
    result = hp.breakdown(counting([10], [50], [81], [hp.ShapeSys("side", [5])]), groups={"sideband": "side"})
    assert result.statistical.shifted == pytest.approx(0.9, rel=1e-4)
    assert result.groups["sideband"].shifted == pytest.approx(0.5, rel=1e-4)


def test_shifts_stay_inside_the_bounds():
    b = hp.Parameter("b", 1.0, bounds=(0, None), constraint=hp.constraints.Gaussian(1, 1.5))
    samples = [hp.Sample("s", [2], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [1], scale=b)]
    model = hp.Model([hp.TemplateChannel("sr", [9], samples)], poi="mu")
    for method in ("refit", "hessian-refit", "covariance"):
        impact = hp.impacts(model, method=method).impacts["b"]
        assert impact.pre_fit_at == pytest.approx((0, 2.5), abs=1e-3)
        assert (*impact.pre_fit, *impact.post_fit) == pytest.approx((0.5, -0.75) * 2, abs=1e-3)
        assert impact.cut == ("post-fit down", "pre-fit down")


def test_a_poisson_constraint_moves_by_its_own_asymmetric_errors():
    impact = hp.impacts(counting([1], [1], [9], [hp.ShapeSys("side", [1])])).impacts["side[0]"]
    ends = (0.3017, 2.3577)  # the likelihood interval of one count
    assert impact.pre_fit_at == pytest.approx(ends, abs=1e-3)
    assert impact.post_fit == pytest.approx((1 - ends[0], 1 - ends[1]), abs=1e-3)


def test_refits_equal_plain_conditional_fits():
    model = random_templates(1)
    result = hp.impacts(model)
    for name in [*list(result.impacts)[:3], "staterror_sr[0]", "driven[1]"]:
        impact = result.impacts[name]
        expected = [hp.fit(model, fix={name: place}).values["mu"] - result.best_fit for place in impact.post_fit_at]
        assert impact.post_fit == pytest.approx(expected, abs=2e-3 * result.error)


@pytest.mark.parametrize("seed", range(3))
def test_refits_are_at_the_ends_of_the_profile_intervals(seed):
    channels = list(random_templates(seed).channels.values())
    model = hp.Model(channels, "mu").with_parameters({"first": {"fixed": True}, "second": {"fixed": True}})
    result, lowest = hp.impacts(model), hp.fit(model).nll
    for name, impact in list(result.impacts.items())[::2]:
        places = [place for place in (*impact.post_fit_at, *impact.pre_fit_at) if not np.isnan(place)]
        fits = [hp.fit(model, fix={name: place}) for place in places]
        expected = [fit.values["mu"] - result.best_fit for fit in fits]
        assert (*impact.post_fit, *impact.pre_fit)[: len(fits)] == pytest.approx(expected, abs=2e-3 * result.error)
        assert [fit.nll - lowest for fit in fits[:2]] == pytest.approx([0.5, 0.5], abs=1e-3)


@pytest.mark.parametrize("seed", [3, 5, 7, 35, 40])
def test_refits_in_a_batch_equal_those_along_each_profile(seed, monkeypatch):
    model = hard_model(seed)
    together = hp.impacts(model, workers=1)
    monkeypatch.setattr(impacts, "shifted_minima", lambda *_: {})
    for name, alone in hp.impacts(model, workers=1).impacts.items():
        ours = together.impacts[name]
        changes = pytest.approx((*alone.post_fit, *alone.pre_fit), abs=3e-3 * min(together.error, 1e3), nan_ok=True)
        assert (*ours.post_fit, *ours.pre_fit) == changes
        assert (ours.pre_fit_at, ours.cut) == (pytest.approx(alone.pre_fit_at, nan_ok=True), alone.cut)


def test_the_bound_of_the_parameter_of_interest_is_lifted():
    model = counting([10], [50], [40], [hp.NormSys("b", 1.1)], bounds=(0, None))
    result = hp.impacts(model)
    assert result.best_fit == pytest.approx(-1, abs=1e-3)
    assert result.impacts["b"].pre_fit == pytest.approx((5 - 5 / 1.1, -0.5), abs=1e-3)
    assert codes(result) == {"lifted_bound"}
    kept = hp.impacts(model, lift_bounds=False)
    assert kept.impacts["b"].post_fit == (0, 0)
    assert "post-fit up" in kept.impacts["b"].cut


def test_a_bound_stays_where_the_model_ends_at_it():
    mu = hp.Parameter("mu", 1.0, bounds=(0, None))
    samples = [hp.Sample("s", [10], scale=hp.sqrt(mu)), hp.Sample("b", [50], systematics=[hp.NormSys("b", 1.1)])]
    result = hp.impacts(hp.Model([hp.TemplateChannel("sr", [53], samples)], "mu"))
    assert result.best_fit == pytest.approx(0.09, abs=1e-3)
    assert result.impacts["b"].pre_fit[1] == pytest.approx(-0.09, abs=1e-3)
    assert "pre-fit up" in result.impacts["b"].cut


@pytest.mark.parametrize("method", ["refit", "covariance"])
def test_an_impact_that_an_expectation_of_zero_stops_is_marked(method):
    result = hp.impacts(counting([1], [2], [0], [hp.NormSys("b", 1.5)]), method=method)
    assert len(result.impacts["b"].cut) == 4
    assert "*" in str(result)


def test_a_parameter_at_its_bound_has_its_one_sided_impact():
    a, k = hp.Parameter("a", 1.0), hp.Parameter("k", 0.5, bounds=(0, None))
    model = hp.Model([hp.Term("t", (a + k - 1) ** 2 / 2 + (k + 0.75) ** 2 / 2)], poi="a")
    impact = hp.impacts(model, method="covariance", top=1).impacts["k"]
    assert impact.post_fit == pytest.approx((0, -0.5), abs=1e-3)
    assert impact.cut == ("post-fit down",)


def test_a_measurement_of_no_events_is_one_sided_and_not_cut():
    b = hp.Parameter("b", 0.0, constraint=hp.constraints.Poisson(0))
    samples = [hp.Sample("s", [2], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [1], scale=b)]
    impact = hp.impacts(hp.Model([hp.TemplateChannel("sr", [9], samples)], poi="mu")).impacts["b"]
    assert impact.post_fit == pytest.approx((0, -0.25), abs=1e-3)  # -ln L = b rises by a half
    assert not impact.cut


def test_only_the_leading_ones_are_refitted_if_asked():
    result = hp.impacts(linear(0)[0], refit=1)
    assert [impact.linear for impact in result.impacts.values()] == [False, True, True]
    assert codes(result) == {"linear_impacts"}


def test_impacts_on_a_parameter_of_one_bin():
    model = random_templates(0)
    fit, target = hp.fit(model), "closure_sr[0]"
    for name, impact in hp.impacts(model, target, method="covariance", of=["mu", "staterror_sr"]).impacts.items():
        assert impact.post_fit[1] == pytest.approx(fit.covariance[target, name] / fit.errors[name])


def test_results_do_not_depend_on_the_executor():
    model = random_templates(2)
    with ThreadPoolExecutor(2) as executor:
        assert str(hp.impacts(model, top=4, executor=executor)) == str(hp.impacts(model, top=4, workers=1))
        assert hp.breakdown(model, executor=executor).groups == hp.breakdown(model, workers=1).groups


def test_parameters_without_effect_and_fixed_ones():
    model = linear(0)[0]
    model = hp.Model(
        [*model.parts, hp.Term("idle", hp.Parameter("idle", 1.0) * hp.Parameter("off", 0, fixed=True))], "mu"
    )
    result = hp.impacts(model, fix={"a": 0})
    assert list(result.impacts)[-1] == "idle"
    assert set(result.impacts) == {"b", "c", "idle"}
    assert {"no_impact", "flat_direction"} <= codes(result)


def test_an_interval_that_a_bound_cuts_is_reported():
    assert "open_interval" in codes(hp.breakdown(counting([5], [50], [52], [hp.NormSys("b", 1.1)], bounds=(0, None))))


def test_a_formula_has_impacts_and_a_breakdown():
    a, b = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
    first = hp.Sample("s", [400], scale=a, systematics=[hp.NormSys("lumi", 1.1), hp.NormSys("own", 1.05)])
    second = hp.Sample("s", [400], scale=b, systematics=[hp.NormSys("lumi", 1.1)])
    model = hp.Model([hp.TemplateChannel("x", [400], [first]), hp.TemplateChannel("y", [400], [second])], "a")
    found = hp.impacts(model, a / b).impacts
    assert found["lumi"].pre_fit == pytest.approx((0, 0), abs=1e-3)
    assert found["own"].pre_fit == pytest.approx((0.05, 1 / 1.05 - 1), abs=1e-3)
    assert hp.breakdown(model, a / b).statistical.shifted == pytest.approx(np.sqrt(2 / 400), rel=1e-2)


def test_a_small_statistical_error_of_a_formula_is_not_widened_by_its_tie():
    a = hp.Parameter("a", 1.0)
    sample = hp.Sample("s", [1e6], scale=a, systematics=[hp.NormSys("lumi", 1.05)])
    statistical = hp.breakdown(hp.Model([hp.TemplateChannel("x", [1e6], [sample])], "a"), 2 * a).statistical
    assert (statistical.down, statistical.up, statistical.shifted) == pytest.approx([2e-3] * 3, rel=0.02)


def test_groups_are_checked():
    model = linear(0)[0]
    assert set(hp.breakdown(model, groups={"first": "a*"}).groups) == {"first", "other systematics"}
    with pytest.raises(hp.ModelError, match="'a' is in two groups"):
        hp.breakdown(model, groups={"one": ["a"], "two": "?"})
    with pytest.raises(hp.ModelError, match="unknown parameter 'jes\\*'"):
        hp.breakdown(model, groups={"jets": "jes*"})
