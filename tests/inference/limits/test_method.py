"""Which method the default takes, and that the methods agree where both hold."""

import pytest
from scipy import optimize, stats
from support.kinds import KINDS

import hepprof as hp


@pytest.mark.parametrize(("background", "expected"), [(1000, "profile"), (2, "feldman-cousins")])
def test_a_penalty_is_not_taken_for_few_events(background, expected):
    mu = hp.Parameter("mu", 1.0)
    samples = [hp.Sample("s", [background], scale=mu), hp.Sample("b", [background])]
    parts = [hp.TemplateChannel("sr", [3 * background], samples), hp.Penalty("size", background * mu**2 / 20)]
    assert hp.interval(hp.Model(parts, poi="mu"), workers=1).method == expected


@pytest.mark.parametrize(("excess", "cl"), [(200, 0.95), (2000, 0.95), (70, 0.68)])
def test_a_limit_by_toys_above_a_large_excess(excess, cl):
    mu = hp.Parameter("mu", 1.0)
    samples = [hp.Sample("s", [1], scale=mu), hp.Sample("b", [400], systematics=[hp.NormSys("rate", 1.001)])]
    limit = hp.limit(
        hp.Model([hp.TemplateChannel("sr", [400 + excess], samples)], poi="mu"), cl=cl, toys=3000, workers=1
    )
    exact = optimize.brentq(lambda s: stats.poisson.cdf(400 + excess, 400 + s) - (1 - cl), 0, 1e4)
    assert limit.observed == pytest.approx(exact, abs=0.12 * (400 + excess) ** 0.5)


@pytest.mark.parametrize("deviations", [-4, 7])
def test_a_two_sided_statistic_has_both_tails_in_its_toys(deviations):
    signal, background = hp.Sample("s", [1e3], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [1e6])
    model = hp.Model([hp.TemplateChannel("sr", [1e6 + 1e3 * deviations], [signal, background])], poi="mu")
    test = hp.hypotest(model, 1.5, statistic="t", toys=3000, workers=1)
    assert test.p_value == pytest.approx(2 * stats.norm.sf(5.5), rel=0.25, abs=0)


def test_an_asymmetry_of_a_thousand_events_needs_no_toys():
    assert hp.significance(KINDS["tags"]()).method == hp.limit(KINDS["tags"]()).method == "asymptotic"
