"""Discrete observables, and densities whose integrals separate."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import hepprof as hp
from hepprof.formula.external import External
from hepprof.formula.nodes import walk

T, Q, S = hp.Observable("t", 0, 20), hp.Category("q", [1, 0, -1]), hp.Parameter("S", 0.3)
RANDOM = np.random.default_rng(0)
DATA = {"t": RANDOM.exponential(1.5, 600), "q": RANDOM.choice([-1, 0, 1], 600)}


def tagged(q=Q, own=True):
    return hp.shapes.Formula([T, q] if own else T, hp.exp(-T / 1.5) * (1 + q * S * hp.sin(0.5 * T)))


def model_of(shape, data=DATA, **options):
    component = hp.Component("s", shape, len(next(iter(data.values()))))
    return hp.Model([hp.UnbinnedChannel("c", data, [component], **options)], poi="S")


def average(function):
    return integrate.quad(lambda t: math.exp(-t / 1.5) / 1.5 * function(math.sin(0.5 * t)), 0, 20)[0]


def test_the_expected_error_is_that_of_a_discrete_tag():
    information = 600 * 2 / 3 * average(lambda s: s * s / (1 - (0.5 * s) ** 2))
    fit = hp.fit(hp.asimov(model_of(tagged()), {"S": 0.5}))
    assert fit.values["S"] == pytest.approx(0.5, abs=1e-3)
    assert fit.errors["S"] == pytest.approx(information**-0.5, rel=2e-3)


def test_a_conditional_tag_keeps_its_observed_shares():
    expected = hp.asimov(model_of(tagged(own=False), conditional=["q"])).channels["c"].data
    for value in Q.values:
        assert expected.weights[expected.columns["q"] == value].sum() == pytest.approx((DATA["q"] == value).sum(), 1e-4)


def test_samples_toys_and_projections_follow_the_probabilities():
    shares = (1 + np.array([-1, 0, 1]) * 0.3 * average(lambda s: s)) / 3
    tags, counts = np.unique(tagged().sample(20_000, seed=1)["q"], return_counts=True)
    assert tags.tolist() == [-1, 0, 1]
    assert stats.chisquare(counts, 20_000 * shares).pvalue > 0.01
    model = model_of(tagged())
    assert set(hp.toy(model, seed=1).channels["c"].data.columns["q"]) == {-1, 0, 1}
    assert hp.project(model, observable="q").total == pytest.approx(600 * shares, rel=1e-5)
    sliced = hp.project(hp.asimov(model), observable="t", ranges={"q": [(0.5, 1.5)]})
    assert [sliced.total.sum(), sliced.data.sum()] == pytest.approx([600 * shares[2]] * 2, rel=2e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda q: hp.shapes.Formula(q, hp.where(q < 1, 1, hp.where(q < 2, 2, 5))),
        lambda q: hp.shapes.Histogram(q, [1, 2, 5], [-0.5, 0.5, 1.5, 2.5]),
        lambda q: hp.shapes.Steps(q, q.edges, "share", start=[1, 2, 5]),
    ],
)
def test_any_shape_is_summed_over_a_category(build):
    shape = build(hp.Category("q", [0, 1, 2]))
    assert shape.pdf([0, 0.5, 1, 2]) == pytest.approx([1 / 8, 0, 2 / 8, 5 / 8])
    assert shape.cdf([0, 1.2, 2]) == pytest.approx([1 / 8, 3 / 8, 1])
    counts = np.bincount(shape.sample(4000, seed=2)["q"].astype(int))
    assert stats.chisquare(counts, [500, 1000, 2500]).pvalue > 0.01


def test_a_histogram_has_a_bin_for_each_value(tmp_path):
    components = [hp.Component("s", hp.shapes.Formula(Q, 1 + S * Q), 300)]
    hp.save(hp.Model([hp.BinnedChannel("c", [60, 100, 140], components)], poi="S"), tmp_path / "model.json.gz")
    assert hp.fit(hp.read(tmp_path / "model.json.gz")).values["S"] == pytest.approx(0.4, abs=1e-3)


@pytest.mark.parametrize("make", [hp.asimov, hp.toy])
def test_a_tag_that_poses_as_continuous_makes_no_data(make):
    with pytest.raises(hp.ModelError, match=r"hp.Category\('q', \[-1, 0, 1\]\)"):
        make(model_of(tagged(hp.Observable("q", -1, 1))))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hp.Category("q", [1, 1]), "none of them twice"),
        (lambda: model_of(tagged(hp.Category("q", [-1, 1]))), "holds 0, which is not among"),
        (lambda: model_of(tagged(hp.Category("q", [0, 1]))), "holds -1, which is not among"),
        (lambda: model_of(tagged(), ranges={"q": [(0, 1.5)]}), "ends on its value 0"),
        (lambda: model_of(tagged(), ranges={"q": [(0.2, 0.4)]}), "none of its values"),
    ],
)
def test_mistakes_with_categories_are_named(build, message):
    with pytest.raises(hp.ModelError, match=message):
        build()


def test_a_separable_density_needs_no_integral_in_a_fit():
    w, x, y, z = axes = [hp.Observable(name, 0, 1) for name in "wxyz"]
    shape = hp.shapes.Formula(axes, (1 + S * w * hp.sqrt(x) * y) ** 2 / (1 + z) + S * hp.cos(2 * math.pi * z))
    assert not any(isinstance(node, External) for node in walk([shape.density().value]))
    whole = (1 + 2 * 0.7 / 6 + 0.7**2 / 18) * math.log(2)
    assert shape.pdf(dict.fromkeys("wxyz", 1), {"S": 0.7}) == pytest.approx((1.7**2 / 2 + 0.7) / whole, rel=1e-9)


def test_separation_keeps_its_digits_far_from_zero():
    m, y = hp.Observable("m", 5270, 5290), hp.Observable("y", 0, 1)
    shape = hp.shapes.Formula([m, y], (m - hp.Parameter("mu", 5280)) ** 6 * y)
    assert shape.pdf({"m": 5290, "y": 1}) == pytest.approx(0.7, rel=1e-9)


def test_four_coupled_observables_need_finite_ranges():
    axes = [hp.Observable(name, 0, None) for name in "wxyz"]
    with pytest.raises(hp.ModelError, match="'w' needs a finite range"):
        hp.shapes.Formula(axes, hp.exp(S * math.prod(axes)))


@pytest.mark.parametrize("name", "xyz")
def test_a_separable_density_is_projected_on_each_observable(name):
    axes = {axis: hp.Observable(axis, 0, 1) for axis in "xyz"}
    shape = hp.shapes.Formula(list(axes.values()), 1 + 8 * S * math.prod(axes.values()))
    other = "y" if name == "z" else "z"
    model = model_of(shape, dict.fromkeys(axes, np.array([0.5])))
    projection = hp.project(model, observable=name, bins=2, ranges={other: [(0, 0.5)]})
    assert projection.total == pytest.approx((0.25 + 0.15 * np.array([1, 3]) / 8) / 1.3)
    assert projection.curve == pytest.approx((0.5 + 0.15 * projection.points) / 1.3)


def test_the_curve_over_a_category_has_the_area_of_its_events():
    q = hp.Category("q", [-1, 1])
    projection = hp.project(model_of(hp.shapes.Formula(q, 1 + S * q), {"q": np.array([-1, 1] * 10)}))
    assert projection.total == pytest.approx([7, 13])
    assert integrate.trapezoid(projection.curve, projection.points) == pytest.approx(20)
