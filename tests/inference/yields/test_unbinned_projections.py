import math

import boost_histogram as bh
import numpy as np
import pytest
from scipy import stats
from support.shape_cases import FLAT, TEN, mass_and_time, p, peak_and_rest, single, toy

import hepprof as hp
from hepprof.model import shapes


def test_a_projection_of_sidebands():
    channel = hp.UnbinnedChannel("c", FLAT, peak_and_rest(), ranges=[(0, 4.05), (6, 10)])
    shown = hp.project(hp.Model([channel], poi="s"), {"c": 0}, bins=np.arange(11))
    assert shown.edges.tolist() == [0, 1, 2, 3, 4, 4.05, 5, 6, 7, 8, 9, 10]
    assert shown.data == pytest.approx([100] * 4 + [5, math.nan, math.nan] + [100] * 4, nan_ok=True)
    assert shown.components["signal"] == pytest.approx(100 * np.diff(stats.norm.cdf(shown.edges, 5, 0.5)), abs=1e-9)
    assert shown.curve == pytest.approx(90 + 100 * stats.norm.pdf(shown.points, 5, 0.5))
    assert shown.pulls[0] == pytest.approx(math.sqrt(2 * (100 * math.log(100 / 90) - 10)))
    assert shown.signals == ("signal",)
    assert "[4, 4.05]" in repr(shown)
    assert np.isnan(hp.project(hp.Model([channel]), blind=True).data).all()


@pytest.mark.parametrize("conditional", [False, True])
def test_projections_of_toys_and_asimov_data_have_the_right_pulls(conditional):
    model = mass_and_time(conditional)
    drawn = toy(model, 1, {"s": 6000, "b": 14000})
    shown = hp.project(drawn, {"s": 6000, "b": 14000}, "c", "t", bins=45, ranges={"m": (4, 6)})
    assert stats.kstest(shown.pulls[shown.total > 5], "norm").pvalue > 0.01
    assert np.trapezoid(shown.curve, shown.points) == pytest.approx(shown.total.sum(), rel=1e-3)
    assert abs(hp.project(hp.asimov(model), observable="m").pulls).max() < 0.15


def test_a_weighted_projection_of_a_binned_channel():
    histogram = bh.Histogram(bh.axis.Regular(10, 0, 10), storage=bh.storage.Weight()).fill(FLAT, weight=0.5)
    model = hp.Model([hp.BinnedChannel("c", histogram, [hp.Component("all", shapes.Uniform(TEN), p("n", 400))])])
    shown = hp.project(model, bins=5)
    assert shown.weighted
    assert shown.pulls == pytest.approx([20 / math.sqrt(50)] * 5)
    with pytest.raises(hp.ModelError, match="inside the bin"):
        hp.project(model, bins=[0, 2.5, 10])


def test_a_resolution_on_an_open_range_is_integrated_out():
    """A Gaussian whose variance is exponential is a Laplace density."""
    x, variance = hp.Observable("x", -40, 40), hp.Observable("variance", 0, None)
    shape = shapes.Gaussian(x, 0, variance**0.5) * shapes.Exponential(variance, -0.5)
    edges = np.linspace(-3, 3, 7)
    shown = hp.project(single(shape, {"x": [1], "variance": [1]}, 100), observable="x", bins=edges)
    assert shown.total == pytest.approx(100 * np.diff(stats.laplace.cdf(edges)), rel=1e-7)
    binned = hp.BinnedChannel("c", shown.total, [hp.Component("all", shape, p("n", 1))], edges=edges, observables=[x])
    assert hp.fit(hp.Model([binned])).values["n"] == pytest.approx(100, rel=1e-4)
