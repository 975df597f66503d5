"""The yield of a region as a derived quantity."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import hepprof as hp
from hepprof.inference.derived import formula_of
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.likelihood.yields import QuantityFunctions
from hepprof.model.templates.counting import unpooled
from hepprof.model.yields import Yield

K, MU = hp.Parameter("k", 1.0), hp.Parameter("mu", 1.0)


def poisson_ends(count):
    def rise(mean):
        return 2 * (mean - count - count * math.log(mean / count)) - 1

    return [optimize.brentq(rise, *ends) for ends in ((1e-3, count), (count, 3 * count))]


def extrapolation(mc_stat=True):
    """A background that a control region of 400 events normalises, in a masked region with 25 MC events."""
    control = hp.TemplateChannel("cr", [400], [hp.Sample("top", [500], scale=K)])
    top = hp.Sample("top", [50], scale=K, variances=[100], systematics=[hp.NormSys("transfer", 1.1)])
    search = hp.TemplateChannel("sr", [0], [top, hp.Sample("signal", [7], scale=MU)], mc_stat=mc_stat)
    return hp.Model([control, search], poi="mu").mask("sr")


def busy_model(mc_stat):
    def sample(name, counts, scale):
        counts = np.array(counts, float)
        shape = hp.HistoSys("jes", counts * [1.1, 1, 0.95], counts * [0.93, 1.01, 1.02])
        rate = hp.NormSys(f"xs_{name}", 1.2, 0.9, interpolation="combine")
        return hp.Sample(
            name, counts, scale=scale, variances=abs(counts), systematics=[shape, rate, hp.NormSys("l", 1.1)]
        )

    samples = [sample("signal", [5, 30, 9], MU), sample("top", [90, 70, 40], K), sample("mixed", [-9, -4, 3], MU * K)]
    channel = hp.TemplateChannel("sr", [99, 103, 50], samples, mc_stat=mc_stat, edges=[0, 10, 20, 50])
    return hp.Model([channel], poi="mu")


@pytest.mark.parametrize("mc_stat", [True, "histfactory", "scaled"])
def test_a_yield_and_its_derivatives_follow_the_prediction(mc_stat):
    model = busy_model(mc_stat)
    likelihood = likelihood_of(model)
    x = likelihood.start + np.random.default_rng(1).normal(0, 0.2, len(likelihood.start))
    texts = ["yield(sr)", "yield(sr, mixed, 0, 20)", "yield(sr, not mixed | not top) / yield(s*, top | signal) * k"]
    function = QuantityFunctions([formula_of(model, text) for text in texts], likelihood.position)
    samples = hp.predict(model, dict(zip(likelihood.names, x, strict=True))).channels["sr"].samples
    signal, top, mixed = (samples[name] for name in ("signal", "top", "mixed"))
    share = signal.sum() / (top + signal).sum() * x[likelihood.index("k")]
    assert function.values(x) == pytest.approx([(signal + top + mixed).sum(), mixed[:2].sum(), share], rel=1e-9)
    steps, weights = 1e-4 * np.eye(len(x))[function.parameters], np.array([1, -2, 300.0])
    slopes = [(function.values(x + step) - function.values(x - step)) / 2e-4 for step in steps]
    assert function.jacobian(x) == pytest.approx(np.transpose(slopes), abs=1e-4)
    if mc_stat == "scaled":  # the curvature leaves out how the width of Combine's shift bends
        x[[name.startswith("staterror") for name in likelihood.names]] = 0
    second = [weights @ (function.jacobian(x + step) - function.jacobian(x - step)) / 2e-4 for step in steps]
    assert function.weighted_hessian(x, weights) == pytest.approx(np.array(second), abs=1e-3)


def test_combines_shifts_as_a_sample_give_the_same_likelihood():
    model = busy_model("scaled")
    other = model.with_parts([unpooled(model.channels["sr"])])
    assert hp.fit(other).values == pytest.approx(hp.fit(model).values, abs=2e-3)


@pytest.mark.parametrize("mc_stat", [True, "scaled"])
def test_a_freely_normalised_region_has_the_interval_of_its_count(mc_stat):
    top = hp.Sample("top", [30, 20], scale=K, variances=[20, 9], systematics=[hp.NormSys("xs", 1.3)])
    model = hp.Model([hp.TemplateChannel("sr", [41, 19], [top], mc_stat=mc_stat)])
    found = hp.interval(model, Yield("sr"), method="profile")
    assert found.parameter == "yield(sr)"
    assert (found.best_fit, found.lower, found.upper) == pytest.approx([60, *poisson_ends(60)], rel=2e-4)
    scan = hp.scan(model, "yield(sr)", [45, 80])
    assert scan.twice_delta_nll == pytest.approx([2 * (m - 60 - 60 * math.log(m / 60)) for m in (45, 80)], rel=2e-3)


def test_a_masked_region_has_the_errors_of_its_extrapolation():
    background = Yield("sr", without="signal")
    result = hp.measure(extrapolation(), {"background": background}, method="profile")
    assert result.values["background"] == pytest.approx(40, rel=1e-4)
    assert result.errors["background"] == pytest.approx(40 * math.hypot(0.05, math.log(1.1), 0.2), rel=1e-3)
    assert result.statistical["background"] == pytest.approx(abs(np.array(poisson_ends(400)) / 10 - 40), rel=1e-3)

    def rise(logs):
        return 800 * (np.expm1(logs[0]) - logs[0]) + (logs[1] / math.log(1.1)) ** 2 + 50 * (np.expm1(logs[2]) - logs[2])

    on_level = {"type": "eq", "fun": lambda logs: rise(logs) - 1}
    ends = [optimize.minimize(lambda x, s=s: -s * x.sum(), np.full(3, 0.02 * s), constraints=on_level) for s in (-1, 1)]
    assert result.intervals["background"] == pytest.approx([40 * math.exp(end.x.sum()) for end in ends], rel=1e-3)
    impacts = hp.impacts(extrapolation(), background).impacts
    assert impacts["transfer"].post_fit == pytest.approx((40 / 1.1 - 40, 4), rel=5e-3)
    assert impacts["k"].post_fit == pytest.approx(np.array(poisson_ends(400)) / 10 - 40, rel=5e-3)


def test_a_blind_window_is_predicted_from_its_sidebands():
    top = hp.Sample("top", [200, 100, 200], scale=K, variances=[0, 25, 0])
    model = hp.Model([hp.TemplateChannel("sr", [220, 999, 180], [top], edges=[0, 1, 2, 3])])
    result = hp.measure(hp.blind(model, windows={"sr": (1, 2)}), {"b": "yield(sr, *, 1, 2)"}, method="profile")
    assert (result.values["b"], result.errors["b"]) == pytest.approx((100, math.hypot(5, 5)), rel=1e-3)


def test_a_window_of_a_shape():
    x, events = hp.Observable("x", -10, 10), hp.Parameter("n", 100.0)
    component = hp.Component("peak", hp.shapes.Gaussian(x, 0.0, 1.0), events)
    model = hp.Model([hp.UnbinnedChannel("sr", {"x": np.linspace(-2, 2, 144)}, [component])])
    found, share = hp.interval(model, Yield("sr", between=(-1, 2))), stats.norm.cdf(2) - stats.norm.cdf(-1)
    assert (found.lower, found.upper) == pytest.approx(share * np.array(poisson_ends(144)), rel=1e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("yield(sr)", "'mu', which only masked channels have"),
        ("yield(sr, tpo)", "top"),
        ("yield(sr, top, 1)", "must be yield"),
        ("yield(sr, top, 0.5, 1)", "inside the bin"),
        ("yield(sr, not *)", "leaves out every sample"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(hp.ModelError, match=cause):
        hp.interval(extrapolation(), text)
