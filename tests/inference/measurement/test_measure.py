"""Several quantities at once, against closed forms."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepprof as hp
from hepprof.cli import main

A, B = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)


def counts(observed, nominal, systematics=(), parameters=(A, B)):
    samples = [
        hp.Sample(f"s{i}", np.diag(nominal)[i], scale=p, systematics=systematics) for i, p in enumerate(parameters)
    ]
    return hp.Model([hp.TemplateChannel("sr", observed, samples)], poi=list(parameters))


def rise(n, mean):
    return 2 * (stats.poisson.logpmf(n, np.maximum(n, 1e-300)) - stats.poisson.logpmf(n, mean))


def poisson_interval(n):
    return [optimize.brentq(lambda mean: rise(n, mean) - 1, *side) for side in [(1e-3, n), (n, 9 * n)]]


def test_independent_counts_and_their_total():
    result = hp.measure(counts([170, 90], [200, 70]), {"a": A, "b": "b", "total": 200 * A + 70 * B})
    for name, n, unit in (("a", 170, 200), ("b", 90, 70), ("total", 260, 1)):
        assert [result.values[name], *result.intervals[name]] == pytest.approx(
            np.divide([n, *poisson_interval(n)], unit), 1e-3
        )
        assert result.systematic[name] == (0, 0)
    assert result.correlation[2] == pytest.approx(np.sqrt([170 / 260, 90 / 260, 1]), 1e-3)
    assert result.p_value == pytest.approx(stats.chi2.sf(rise(170, 200) + rise(90, 70), 2), 1e-3)


def test_a_common_systematic_correlates_strengths_and_cancels_in_their_ratio():
    lumi = hp.NormSys(hp.Nuisance("lumi", group="beam"), 1.01)
    result = hp.measure(counts([1e4, 4e4], [1e4, 4e4], [lumi]), {"a": A, "b": B, "ratio": A / B})
    step = np.log(1.01)
    assert result.covariance[:2, :2] == pytest.approx(np.diag([1e-4, 0.25e-4]) + step**2, 1e-3)
    assert result.statistical_covariance.diagonal() == pytest.approx([1e-4, 0.25e-4, 1.25e-4], 1e-3)
    assert [np.mean(pair) for pair in result.systematic.values()] == pytest.approx([step, step, 0], abs=2e-4)
    assert -result.impacts["lumi"] == pytest.approx([step, step, 0], abs=1e-5)
    assert result.groups["beam"] == pytest.approx([step, step, 0], abs=1e-5)


def test_few_events_get_toys():
    bounded = [hp.Parameter(name, 1.0, bounds=(0, None)) for name in "ab"]
    result = hp.measure(counts([3, 0], [0.6, 0.4], parameters=bounded), workers=1)
    first, second = np.arange(30)[:, None], np.arange(30)
    is_as_far = rise(first, 0.6) + rise(second, 0.4) >= rise(3, 0.6) + rise(0, 0.4) - 1e-9
    exact = (stats.poisson.pmf(first, 0.6) * stats.poisson.pmf(second, 0.4))[is_as_far].sum()
    assert set(result.methods.values()) == {"feldman-cousins"}
    assert result.p_value == pytest.approx(exact, abs=4 * np.sqrt(exact / result.toys))


def test_several_parameters_of_interest_and_patterns():
    model = counts([170, 90], [200, 70])
    assert (model.poi, model.with_poi("b").pois, model.with_poi(["b"]).pois) == ("a", ("b", "a"), ("b",))
    assert all(parameter.fixed for parameter in model.with_parameter("?", fixed=True).parameters.values())
    assert hp.predict(model).signals == ("s0", "s1")
    with pytest.raises(hp.ModelError, match="name the quantities"):
        hp.measure(model.with_poi([]))


def test_from_a_config_to_saved_results_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(
        "poi: [r_*]\nchannels: {sr: {data: [400, 900]}}\nparameters: [r_a, r_b]\noutput: out\n"
        "samples: {a: {histogram: [400, 0], scale: r_a}, b: {histogram: [0, 900], scale: r_b}}\n"
        "steps: [measure: {formulas: {sum: 400 * r_a + 900 * r_b}}]"
    )
    with pytest.raises(SystemExit, match="0"):
        main(["run", "c.yaml"])
    assert list(hp.load("out/measure.json").errors.values()) == pytest.approx([1 / 20, 1 / 30, 1300**0.5], 1e-3)
    assert (tmp_path / "out" / "measure_correlations.png").exists()


def test_results_from_simulated_data_name_their_terms_and_penalties():
    a = hp.Parameter("a", 1.0)
    channel, formula = (
        hp.TemplateChannel("sr", [500], [hp.Sample("s", [100], scale=a), hp.Sample("b", [400])]),
        (a - 1) ** 2,
    )
    term, penalty = (hp.Model([channel, kind("smooth", formula)], poi=a) for kind in (hp.Term, hp.Penalty))
    assert not hp.measure(term).warnings
    for result in (hp.measure(hp.asimov(term)), hp.fit(hp.toy(term)), hp.significance(term)):
        assert any(notice.code == "measured_terms" and "'smooth'" in notice.message for notice in result.warnings)
    assert [notice.code for notice in hp.measure(hp.asimov(penalty)).warnings] == ["penalised"]


def test_a_formulas_statistical_part_is_right_under_a_far_larger_systematic():
    a = hp.Parameter("a", 1.0)
    sample = hp.Sample("s", [1e8], scale=a, systematics=[hp.NormSys("lumi", 1.02)])
    result = hp.measure(hp.Model([hp.TemplateChannel("sr", [1e8], [sample])]), {"xs": 50 * a, "square": a * a})
    assert result.statistical["xs"] == pytest.approx((50e-4, 50e-4), rel=2e-3)
    assert result.statistical["square"] == pytest.approx((2e-4, 2e-4), rel=2e-3)
    assert result.intervals["xs"] == pytest.approx((50 / 1.02, 51), rel=1e-5)


@pytest.mark.parametrize(("x", "y"), [(3, 5), (3, 1.3), (2, -0.3)])
def test_a_ratio_of_gaussians_has_fiellers_ends(x, y):
    a, b = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
    found = hp.interval(hp.Model([hp.MultivariateGaussian("ab", [a, b], np.eye(2), [x, y])]), a / b, method="profile")
    ends = np.ravel(found.intervals)
    assert ends[np.isfinite(ends)] == pytest.approx(np.sort(np.roots([y * y - 1, -2 * x * y, x * x - 1])), rel=1e-3)
