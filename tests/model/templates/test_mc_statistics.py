"""The default MC statistics against Poisson likelihoods of the MC counts, and data that are weighted."""

import math

import boost_histogram as bh
import numpy as np
import pytest
from scipy import optimize, special
from support.models import codes, counting

import hepprof as hp

MU = hp.Parameter("mu", 1.0)


def simulated(name, events, weight, **options):
    events = np.array(events, dtype=float, ndmin=1)
    return hp.Sample(name, weight * events, variances=weight**2 * events, **options)


def searching(signal, observed, *backgrounds, **options):
    samples = [hp.Sample("signal", signal, scale=MU), *backgrounds]
    return hp.Model([hp.TemplateChannel("sr", observed, samples, **options)], poi="mu")


def significance(model):
    return hp.significance(model, method="asymptotic").observed


def deviance(observed, expected):
    return expected - observed + special.xlogy(observed, observed) - special.xlogy(observed, expected)


def exact_significance(observed, events, weights):
    """Of an excess in one bin, with a Poisson term for each sample."""
    events, weights = np.array(events, dtype=float), np.array(weights)
    best = optimize.minimize(
        lambda logs: deviance(observed, weights @ np.exp(logs)) + deviance(events, np.exp(logs)).sum(),
        np.log(events + 1),
    )
    return math.sqrt(2 * best.fun)


@pytest.mark.parametrize(("observed", "events"), [(250, 2), (150, 4), (120, 10), (300, 1), (90, 400)])
def test_one_sample_is_the_on_off_problem(observed, events):
    model = searching([10], [observed], simulated("b", events, 50 / events))
    assert significance(model) == pytest.approx(exact_significance(observed, [events], [50 / events]), abs=1e-3)


@pytest.mark.parametrize(
    ("observed", "events", "weights"),
    [(300, [2, 2500], [25, 0.02]), (160, [1, 1e4], [0.5, 0.01]), (90, [3, 10, 200], [4, 1, 0.1]), (40, [2, 4], [3, 1])],
)
def test_a_few_heavy_events_among_light_ones_keep_their_tail(observed, events, weights):
    samples = [simulated(f"b{k}", *pair) for k, pair in enumerate(zip(events, weights, strict=True))]
    model = searching([10], [observed], *samples)
    assert list(model.parameters) == ["mu", "staterror_sr[0]"]
    assert significance(model) == pytest.approx(exact_significance(observed, events, weights), rel=0.04)


def with_fakes(unit, **options):
    k = hp.Parameter("k", 1 / unit)
    control = hp.TemplateChannel("cr", [1e4], [hp.Sample("fakes", [1e4 * unit], scale=k)])
    samples = [simulated("signal", 100, 0.2, scale=MU), simulated("fakes", 10, 5 * unit, scale=k)]
    return hp.Model([hp.TemplateChannel("sr", [200], [*samples, simulated("b", 2500, 0.02)]), control], **options)


@pytest.mark.parametrize("unit", [1e-3, 1, 100])
def test_a_template_s_unit_plays_no_role(unit):
    exact = exact_significance(200, [10, 2500], [5, 0.02])
    assert significance(with_fakes(unit, poi="mu")) == pytest.approx(exact, rel=2e-3)


def test_the_parameter_of_interest_plays_no_role():
    models = [with_fakes(1, poi=poi) for poi in ("mu", "k", None)]
    assert [dict(model.parameters) for model in models[1:]] == [dict(models[0].parameters)] * 2
    assert set(models[0].groups["mc_stat"]) == {"staterror_sr[0]", "staterror_sr_fakes[0]", "staterror_sr_signal[0]"}


def test_equal_formulas_share_a_parameter_whatever_their_constants():
    samples = [simulated(name, 9, 2, scale=size * hp.exp(0.5 * MU)) for name, size in (("a", 1), ("b", 3))]
    model = hp.Model([hp.TemplateChannel("sr", [70], samples)])
    assert list(model.parameters) == ["mu", "staterror_sr[0]"]
    assert hp.predict(model, {"mu": 0}).channels["sr"].errors == pytest.approx([math.hypot(6, 18)])


def test_a_free_normalisation_parts_a_pool_and_a_constrained_one_does_not():
    for parameter, count in ((hp.Nuisance("x"), 1), (hp.Parameter("x", 0.0), 2)):
        varied = simulated("a", 9, 2, systematics=[hp.NormSys(parameter, 1.1)])
        assert len(searching([1], [40], varied, simulated("b", 9, 2)).groups["mc_stat"]) == count


@pytest.mark.parametrize("c", [0, -0.2, 0.5])
def test_predicted_errors_follow_the_scales(c):
    coupling = hp.Parameter("c", 0.0)
    samples = [
        hp.Sample("sm", [100], variances=[100]),
        hp.Sample("linear", [-95], variances=[9], scale=coupling),
        hp.Sample("square", [0.5], variances=[16], scale=coupling**2),
    ]
    model = hp.Model([hp.TemplateChannel("sr", [100], samples)], poi="c")
    assert hp.predict(model, {"c": c}).channels["sr"].errors == pytest.approx([math.hypot(10, 3 * c, 4 * c * c)])


@pytest.mark.parametrize(("observed", "weight"), [(2, 1.0), (2, 0.1), (30, 4.0)])
@pytest.mark.parametrize("others", [0, 1e-3])
def test_a_bin_without_mc_events_has_measured_a_count_of_zero(observed, weight, others):
    small = simulated("small", [100, 100], others / 100)
    model = searching([0, 3], [round(20 * weight), observed], simulated("b", [20, 0], weight), small)
    exact = math.sqrt(2 * (observed * math.log(1 + 1 / weight) - others / weight))
    assert significance(model) == pytest.approx(exact, abs=2e-3)
    assert hp.predict(model, {"mu": 0}).channels["sr"].errors[1] == pytest.approx(weight, rel=1e-3)
    assert not codes(hp.fit(model))


@pytest.mark.parametrize("variance", [0, 1e-12, 1e-6])
def test_a_token_yield_is_no_mc_event(variance):
    model = searching([0, 0, 3], [20, 0, 2], hp.Sample("b", [20, 1e-6, 1e-6], variances=[20, variance, variance]))
    assert significance(model) == pytest.approx(math.sqrt(4 * math.log(2)), abs=2e-3)


def test_a_bin_without_mc_events_does_not_weaken_a_limit_at_zero_events():
    model = searching([0, 1], [20, 0], simulated("b", [20, 0], 1.0))
    assert hp.nll(model, {"mu": 3}) - hp.nll(model, {"mu": 0}) == pytest.approx(3)
    assert hp.fit(model, fix={"mu": 3}).nll == pytest.approx(3, abs=1e-5)


def test_toys_fluctuate_the_mc_count():
    from hepprof.likelihood.likelihood import likelihood_of

    likelihood = likelihood_of(searching([10], [60], simulated("b", 2, 25)))
    counts = 2 * likelihood.batch_sampler(likelihood.start)(np.random.default_rng(0), 4000).centres[:, -1]
    assert counts == pytest.approx(counts.round())
    assert (counts == 0).mean() == pytest.approx(math.exp(-2), abs=0.02)


def test_a_pooled_factor_can_be_the_parameter_of_interest():
    model = searching([10], [130], simulated("heavy", 2, 25), simulated("light", 2500, 0.02))
    point = {"mu": 0.5, "staterror_sr[0]": 1.4}
    assert hp.nll(model.with_poi("staterror_sr[0]"), point) == pytest.approx(hp.nll(model, point))


def test_histfactory_s_form_is_a_gaussian_factor():
    model = searching([0], [70], simulated("b", 4, 12.5), mc_stat="histfactory")
    assert hp.nll(model, {"staterror_sr[0]": 1.4}) == pytest.approx((0.4 / 0.5) ** 2 / 2)


def weighted(counts, weights):
    histogram = bh.Histogram(bh.axis.Integer(0, len(counts)), storage=bh.storage.Weight())
    return histogram.fill(np.repeat(np.arange(len(counts)), counts), weight=np.repeat(weights, counts))


def test_data_with_other_variances_must_say_what_they_are():
    with pytest.raises(hp.ModelError, match=r"bin 0 holds 1000 with a variance of 10000\. Set data_errors"):
        counting([500], [800], weighted([100], [10.0]))
    with pytest.raises(hp.ModelError, match="not plain counts"):
        counting([500], [800], [1000]).with_data({"sr": weighted([100], [10.0])})
    model = searching([500], weighted([100], [10.0]), hp.Sample("b", [800]), data_errors="poisson")
    assert hp.fit(model).errors["mu"] == pytest.approx(math.sqrt(1000) / 500, rel=1e-3)


def test_weighted_data_are_the_counts_of_their_events():
    counts, weights, signal, background = [100, 7, 0], np.array([10, 0.5, 0.5]), np.array([50, 3, 1]), [80, 4, 0.5]
    top = {"systematics": [hp.NormSys("x", 1.1)]}
    plain = searching(signal, counts, simulated("b", background, 1.0, **top))
    scaled = hp.Sample("b", weights * background, variances=weights**2 * background, **top)
    model = searching(weights * signal, weighted(counts, weights), scaled, data_errors="weighted")
    for ours, theirs in ((model, plain), (hp.asimov(model), hp.asimov(plain))):
        assert hp.fit(ours).errors == pytest.approx(hp.fit(theirs).errors, rel=1e-3)
    ours, theirs = (hp.predict(each).channels["sr"] for each in (model, plain))
    assert np.array([ours.total, ours.errors]) == pytest.approx(weights * np.array([theirs.total, theirs.errors]))
