"""Families of functions and their order selection, against the textbook forms fitted by other means."""

import math

import boost_histogram as bh
import numpy as np
import pytest
from scipy import optimize, stats
from support.models import codes

import hepprof as hp

M = hp.Observable("m", 110, 150)
EDGES = np.linspace(110, 150, 81)
KINDS = ["bernstein", "chebyshev", "exponential", "power_law", "laurent", "dijet"]
SIDEBANDS = [(110, 120), (130, 150)]


def means(density, events, edges=EDGES):
    nodes, weights = np.polynomial.legendre.leggauss(6)
    areas = density(edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2) @ weights * np.diff(edges)
    return events * areas / areas.sum()


def deviance(counts, expected):
    return 2 * np.sum(expected - counts + counts * np.log(np.maximum(counts, 1e-300) / expected))


def alone(shape, counts):
    background = hp.Component("background", shape, hp.Parameter("B", float(counts.sum())))
    return hp.Model([hp.BinnedChannel("c", counts, [background])])


COUNTS = np.random.default_rng(1).poisson(means(lambda m: m**-4.7, 5000))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", [1, 3, 7])
def test_the_order_counts_the_parameters_and_the_start_is_near_the_data(kind, order):
    model = alone(hp.family(kind, M, order, data=COUNTS, edges=EDGES, energy=1000), COUNTS)
    assert len(model.parameters) == order + 1
    assert 2 * hp.nll(model) < (160 if order == 1 else 130)  # 80 bins; a flat start has about 1,000


@pytest.mark.parametrize(
    ("kind", "order", "density"),
    [
        ("bernstein", 3, lambda m: 1 + ((150 - m) / 20) ** 3),
        ("bernstein", 2, lambda m: (m - 110) * (150 - m)),
        ("chebyshev", 4, lambda m: 2 + ((m - 135) / 15) ** 4 - ((m - 135) / 15) ** 2),
        ("exponential", 1, lambda m: np.exp(0.1 * m)),
        ("exponential", 3, lambda m: np.exp(-0.01 * (m - 110)) + 3 * np.exp(-0.2 * (m - 110))),
        ("power_law", 3, lambda m: (m / 110) ** -2 + (m / 110) ** -30),
        ("laurent", 3, lambda m: (m / 130) ** -3 + 2 * (m / 130) ** -6),
        ("dijet", 3, lambda m: (1 - m / 200) ** 9 * (m / 200) ** (-5 - 0.4 * np.log(m / 200))),
    ],
)
def test_a_family_holds_its_textbook_form(kind, order, density):
    exact = means(density, 1e5)
    result = hp.fit(alone(hp.family(kind, M, order, data=exact, edges=EDGES, energy=200), exact))
    assert result.nll == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("energy", [155, 13000])
def test_a_dijet_function_of_high_order_holds_the_plain_one_to_rounding(energy):
    exact = means(lambda m: (1 - m / energy) ** 2 * m**-5, 1e7)
    for order in (2, 11):
        shape = hp.family("dijet", M, order, data=exact, edges=EDGES, energy=energy)
        assert hp.fit(alone(shape, exact)).nll == pytest.approx(0, abs=1e-4)


def test_a_dijet_spectrum_over_seven_decades():
    x, edges = hp.Observable("mjj", 1000, 7000), np.geomspace(1000, 7000, 61)
    exact = means(lambda m: (1 - m / 13000) ** 8 * (m / 13000) ** -5.2, 1e7, edges)
    counts = np.random.default_rng(0).poisson(exact)
    selection = hp.select_orders(x, counts, ["dijet"], edges=edges, energy=13000, toys=50, workers=1)
    assert selection.candidates["dijet2"].preferred
    assert 0 < deviance(counts, exact) - 2 * selection.candidates["dijet2"].nll < stats.chi2.isf(1e-3, 3)


@pytest.mark.parametrize("seed", range(6))
def test_a_sum_in_an_envelope_reaches_the_lowest_of_its_minima(seed):
    counts = np.random.default_rng(seed).poisson(means(lambda m: np.exp(-0.04 * m), 4000))
    terms = np.array([means(lambda m, c=c: np.exp(c * (m - 110)), counts.sum()) for c in -np.geomspace(1e-4, 1, 150)])
    shares = np.ones(len(terms)) / len(terms)
    for _ in range(3):  # the best mixture of any number of terms, by reweighted non-negative least squares
        scale = 1 / np.sqrt(shares @ terms)
        shares = optimize.nnls((terms * scale).T, counts * scale)[0]
    functions = {f"{n}": hp.family("exponential", M, n, data=counts, edges=EDGES) for n in (1, 3, 5)}
    assert 2 * hp.fit(alone(hp.Envelope("f", functions, 0), counts)).nll < deviance(counts, shares @ terms) + 0.02


def test_every_form_of_the_same_data_gives_the_same_start():
    histogram = bh.Histogram(bh.axis.Variable(EDGES))
    histogram[...] = COUNTS
    spoilt = np.where((EDGES[1:] > 120) & (EDGES[:-1] < 130), 999, COUNTS)
    channel = hp.BinnedChannel("c", spoilt, [hp.Component("b", hp.shapes.Uniform(M), 1)], ranges=SIDEBANDS)
    given = [{"data": data, "ranges": SIDEBANDS} for data in (histogram, (spoilt, EDGES))] + [{"data": channel}]
    starts = [hp.family("power_law", M, 1, **options).symbols[0].value for options in given]
    assert starts == pytest.approx([starts[0]] * 3)
    assert starts[0] == pytest.approx(-4.7, abs=0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hp.family("bernstien", M, 2), "did you mean 'bernstein'"),
        (lambda: hp.family("exponential", M, 2), "one of 1, 3, 5"),
        (lambda: hp.family("dijet", M, 2), "needs energy="),
        (lambda: hp.family("laurent", hp.Observable("x", 0, 1), 1), "above 0"),
        (lambda: hp.family("laurent", M, 1, data=COUNTS), "give edges="),
        (lambda: hp.family("laurent", M, 1, data=[1.5, 2.5]), "no events"),
        (lambda: hp.select_orders(M, COUNTS, "laurent", edges=EDGES), "must be a list"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(hp.ModelError, match=message):
        call()


def test_the_selection_follows_the_rule():
    counts = np.random.default_rng(3).poisson(means(lambda m: np.exp(-0.05 * m), 30_000))
    selection, deviances = hp.select_orders(M, counts, ["chebyshev"], edges=EDGES), []
    for order, found in enumerate(selection.candidates.values(), 1):
        design = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, 80), order)
        fitted = counts.astype(float)
        for _ in range(20):
            fitted = design @ np.linalg.lstsq(design / np.sqrt(fitted)[:, None], counts / np.sqrt(fitted))[0]
        deviances.append(deviance(counts, fitted))
        assert 2 * found.nll == pytest.approx(deviances[-1], abs=1e-4)
    gains = [0.0, *stats.chi2.sf(-np.diff(deviances), 1)]
    quality = stats.chi2.sf(deviances, 80 - 2 - np.arange(len(deviances)))
    preferred = next(index for index, p in enumerate(gains) if p >= 0.05) - 1
    assert gains[-1] >= 0.1 > max(gains[:-1])
    for index, found in enumerate(selection.candidates.values()):
        assert found.preferred == (index == preferred)
        assert found.selected == (index == preferred or (gains[index] < 0.1 and quality[index] > 0.01))
        assert math.isnan(found.goodness_of_fit) or found.goodness_of_fit == pytest.approx(quality[index], abs=1e-5)
    assert codes(hp.select_orders(M, counts, ["chebyshev"], edges=EDGES, max_order=2)) >= {"max_order"}


def test_a_saved_selection_builds_the_envelope_at_its_fits_and_holds_nothing_of_the_window(tmp_path):
    masses = hp.shapes.PowerLaw(M, -4.7).sample(3000, 2)["m"]
    for name, data in (("plain", masses), ("bump", np.append(masses, np.full(500, 125.0)))):
        hp.save(hp.select_orders(M, data, ranges=SIDEBANDS), tmp_path / f"{name}.json")
    selection, other = hp.load(tmp_path / "plain.json"), hp.load(tmp_path / "bump.json")
    assert str(selection) == str(other)
    np.testing.assert_array_equal(selection.projection.data, other.projection.data)
    np.testing.assert_array_equal(selection.spectrum.counts, other.spectrum.counts)
    background = hp.Component("background", selection.envelope("f", penalty=0), hp.Parameter("B", selection.events))
    model = hp.Model([hp.UnbinnedChannel("c", masses, [background], ranges=SIDEBANDS)])
    for name in selection.selected:
        start = {"f": name, "B": selection.candidates[name].events}
        assert hp.nll(model, start) == pytest.approx(hp.fit(model, fix={"f": name}).nll, abs=1e-4)
