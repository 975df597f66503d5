import numpy as np
import pytest
from scipy import stats

import hepprof as hp

P, X, Y = hp.Parameter, hp.Observable("x", 0, 10), hp.Observable("y", -1, 1)
Q = hp.Category("q", [-1, 0, 1])
MU, EDGES = P("mu", 1.0), np.linspace(0, 10, 11)
CATEGORIES = {"cat_a": (100, 1000, 0.3), "cat_b": (200, 8000, 0.6)}


def categories():
    random, channels = np.random.default_rng(1), []
    for name, (s, b, width) in CATEGORIES.items():
        peak = hp.Component("signal", hp.shapes.Gaussian(X, 5, width), MU * s)
        flat = hp.Component("background", hp.shapes.Uniform(X), P(f"b_{name}", b))
        channels.append(
            hp.UnbinnedChannel(name, np.r_[random.normal(5, width, s), random.uniform(0, 10, b)], [peak, flat])
        )
    return hp.Model(channels, poi="mu")


def tagged(**options):
    rate = 1 + P("a", 0.6) * Q * (X - 5) / 5
    events = hp.shapes.Formula([X, Q], rate).sample(3000, 1)
    shape = hp.shapes.Formula(X if options.get("conditional") else [X, Q], rate)
    return hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("all", shape, P("n", 3000))], **options)], poi="a")


def test_channels_are_summed_and_weighted_by_their_purity():
    model = categories()
    counts = np.array([np.histogram(c.data.columns["x"], EDGES)[0] for c in model.channels.values()])
    s, b, width = np.transpose([*CATEGORIES.values()])
    signals = s[:, None] * np.diff(stats.norm.cdf(EDGES, 5, width[:, None]))
    plain = hp.project(model, None, "cat_*", bins=10)
    assert plain.data.tolist() == counts.sum(axis=0).tolist()
    assert plain.total == pytest.approx(signals.sum(axis=0) + b.sum() / 10)
    purity = 0.6827 * s / (0.6827 * s + b * 2 * width / 10)
    weights = purity * s.sum() / (purity @ s)
    weighted = hp.project(model, None, ["cat_a", "cat_b"], bins=10, by_purity=True)
    assert list(weighted.channel_weights.values()) == pytest.approx(weights, rel=2e-3)
    assert weighted.data == pytest.approx(weights @ counts, rel=2e-3)
    assert weighted.variances == pytest.approx(weights**2 @ counts, rel=4e-3)
    assert weighted.components["signal"].sum() == pytest.approx(300, rel=1e-4)
    assert np.isnan(hp.project(model.mask("cat_a"), None, "cat_*").data).all()


def test_the_band_is_the_error_of_the_curve():
    model = tagged()
    fit = hp.fit(model)
    shown = hp.project(model, fit, observable="x", ranges={"q": (0.5, 1.5)}, band=True)
    z = (shown.points - 5) / 5
    slopes = np.array([1 + fit.values["a"] * z, fit.values["n"] * z]) / 30
    assert shown.band == pytest.approx(np.sqrt((slopes * (fit.covariance[["n", "a"]] @ slopes)).sum(axis=0)), rel=1e-4)
    with pytest.raises(hp.ModelError, match="needs a fit"):
        hp.project(model, observable="x", band=True)


def test_a_slice_in_a_conditional_observable_has_its_own_events():
    model = tagged(conditional=[Q], extended=False)
    events = model.channels["c"].data.columns
    shown = hp.project(model, bins=10, ranges={"q": (-1.5, -0.5)})
    assert shown.data.tolist() == np.histogram(events["x"][events["q"] == -1], EDGES)[0].tolist()
    assert shown.total == pytest.approx(np.sum(events["q"] == -1) * (1 - 0.6 * (EDGES[1:] - 5.5) / 5) / 10)


def test_asymmetries_between_tags_and_between_channels():
    model = tagged()
    events = model.channels["c"].data.columns
    plus, minus = (np.histogram(events["x"][events["q"] == q], EDGES)[0] for q in (1, -1))
    found = hp.asymmetry(model, tag=Q, bins=10)
    assert found.data == pytest.approx((plus - minus) / (plus + minus))
    assert found.curve == pytest.approx(0.6 * (found.points - 5) / 5, abs=1e-9)
    exact = stats.binomtest(plus[0], plus[0] + minus[0]).proportion_ci(0.682689)
    assert (found.lower[0], found.upper[0]) == pytest.approx((2 * exact.low - 1, 2 * exact.high - 1), abs=1e-5)
    between = hp.asymmetry(categories(), None, "cat_a", against="cat_b", bins=10)
    assert between.expected[0] == pytest.approx(-7 / 9)
    with pytest.raises(hp.ModelError, match="positive and negative"):
        hp.asymmetry(model, observable="q", tag="x")


def test_pulls_in_a_plane():
    shape = hp.shapes.Formula([X, Y], 1 + X * Y / 10)
    events = shape.sample(2000, 1)
    model = hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("all", shape, 2000)])])
    found = hp.project2d(model, observables=["y", "x"], bins=(2, 10))
    counts = np.histogram2d(events["y"], events["x"], [[-1, 0, 1], EDGES])[0]
    expected = 100 * (1 + np.outer([-0.5, 0.5], EDGES[1:] - 0.5) / 10)
    deviance = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, expected))
    assert found.pulls == pytest.approx(np.sign(counts - expected) * np.sqrt(deviance), abs=1e-5)
    asimov = hp.project(hp.asimov(model), observable="x", ranges={"y": (0.1, 0.75)}, bins=5)
    assert asimov.data == pytest.approx(asimov.total, rel=0.02)


def test_a_hidden_parameter_withholds_only_what_depends_on_it():
    model = hp.blind(tagged(), offsets={"a": 1}, passphrase="kaons")
    fit = hp.fit(model)
    assert hp.project(model, fit, observable="x", bins=10).total == pytest.approx(np.full(10, 300))
    assert hp.inspect(model).channels["c"].observed == 3000
    for view in (
        lambda: hp.project(model, fit, observable="x", ranges={"q": (0.5, 1.5)}),
        lambda: hp.asymmetry(model, fit, tag="q"),
        lambda: hp.project2d(model, fit),
        lambda: hp.project(hp.blind(categories(), offsets={"mu": 1}, passphrase="kaons"), None, "cat_b"),
    ):
        with pytest.raises(hp.ModelError, match="withheld"):
            view()


def test_every_view_is_saved_and_drawn(tmp_path):
    model, sums = tagged(), categories()
    trials = hp.Model([hp.EfficiencyChannel("t", [1, 0, 1, 1], P("e", 0.5), at=[1, 2, 3, 4])])
    for result, text in (
        (hp.project(hp.asimov(sums), hp.fit(sums), "cat_*", by_purity=True, band=True), "Asimov data"),
        (hp.asymmetry(model, hp.fit(model), tag="q", band=True), "Fit ±1σ"),
        (hp.project(trials, hp.fit(trials)), "Efficiency"),
        (hp.project2d(model), "Pull (pre-fit)"),
    ):
        hp.save(result, tmp_path / "result.json")
        figure = hp.plot(hp.load(tmp_path / "result.json"))
        assert text in {one.get_text() for one in figure.findobj(lambda artist: hasattr(artist, "get_text"))}
