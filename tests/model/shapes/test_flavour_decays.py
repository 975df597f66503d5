"""Decays with mixing, and convolutions, against direct integration and closed forms."""

import numpy as np
import pytest
from scipy import integrate, stats

import hepprof as hp

T, Q, M = hp.Observable("t", -1, 8), hp.Category("q", [-1, 1]), hp.Observable("m", 70, 110)
TERMS = {"delta_m": 3.0, "delta_gamma": -0.3, "cosh": 1.1, "sinh": -0.5, "cos": 0.4, "sin": -0.6}
shapes = hp.shapes


def smeared(t, sigma, delta_m, delta_gamma, cosh, sinh, cos, sin):
    def rate(u):
        hyperbolic = cosh * np.cosh(delta_gamma * u / 2) + sinh * np.sinh(delta_gamma * u / 2)
        return np.exp(-u / 1.5) * (hyperbolic + cos * np.cos(delta_m * u) + sin * np.sin(delta_m * u))

    ends = np.clip([t - 12 * sigma, t + 12 * sigma], 0, None)
    return integrate.fixed_quad(lambda u: rate(u) * stats.norm.pdf(t - u, 0.05, sigma), *ends, n=100)[0]


@pytest.mark.parametrize("changes", [{}, {"delta_gamma": 0}, {"cos": 0, "sin": 0}, {"delta_m": -17.8}])
def test_a_decay_is_the_smeared_rate(changes):
    terms, at = TERMS | changes, np.array([-0.6, 0, 0.1, 1, 7])
    shape = shapes.Decay(T, 1.5, 0.05, 0.2, **terms)
    areas = [integrate.quad(smeared, -1, end, (0.2, *terms.values()), limit=200)[0] for end in (0.3, 8)]
    assert shape.pdf(at) == pytest.approx([smeared(t, 0.2, **terms) / areas[1] for t in at], rel=1e-7)
    assert shape.cdf(0.3) == pytest.approx(areas[0] / areas[1], rel=1e-7)


def test_an_open_range_has_the_area_of_the_true_decay():
    shape = shapes.Decay(hp.Observable("t", -np.inf, np.inf), 1, 0, 0.01, delta_m=2, cos=0.5)
    assert shape.pdf(1) == pytest.approx(np.exp(-1) * (1 + 0.5 * np.cos(2)) / 1.1, rel=1e-3)


def test_tags_are_normalised_and_drawn_with_the_time():
    terms = TERMS | {"cos": 0.4 * Q, "sin": -0.6 * Q}
    shape, drawn = (joint := shapes.Decay([T, Q], 1.5, 0.05, 0.2, **terms)), joint.sample(20_000, seed=3)
    rates = {q: TERMS | {"cos": 0.4 * q, "sin": -0.6 * q} for q in Q.values}
    edges = np.linspace(-1, 8, 13)
    cells = [
        [integrate.quad(smeared, a, a + 0.75, (0.2, *rate.values()))[0] for a in edges[:-1]] for rate in rates.values()
    ]
    assert shape.pdf({"t": 1, "q": -1}) == pytest.approx(smeared(1, 0.2, **rates[-1]) / np.sum(cells), rel=1e-7)
    counts = np.histogram2d(drawn["q"], drawn["t"], [Q.edges, edges])[0]
    assert stats.chisquare(counts.ravel(), np.ravel(cells) * 20_000 / np.sum(cells)).pvalue > 0.01


def test_a_tagged_fit_with_per_event_errors_and_mistags_finds_the_truth(tmp_path):
    error, mistag = hp.Observable("error", 0.05, 0.5), hp.Observable("mistag", 0, 0.5)
    sine = Q * (1 - 2 * mistag) * hp.Parameter("S", 0.5)
    shape = shapes.Decay([T, Q], hp.Parameter("tau", 1.4), 0, error, delta_m=0.5, sin=sine)
    random = np.random.default_rng(1)
    given = {"error": random.uniform(0.05, 0.5, 4000), "mistag": random.uniform(0, 0.4, 4000)}
    data = shape.sample(4000, 2, {"S": 0.7, "tau": 1.5}, given)
    channel = hp.UnbinnedChannel("c", data, [hp.Component("s", shape, 4000)], conditional=[error, mistag])
    hp.save(hp.Model([channel], poi="S"), tmp_path / "model.json.gz")
    fit = hp.fit(hp.read(tmp_path / "model.json.gz"))
    assert abs(fit.values["S"] - 0.7) < 3 * fit.errors["S"]
    assert abs(fit.values["tau"] - 1.5) < 3 * fit.errors["tau"]
    step = 1e-4
    up, down = (np.log(shape.pdf(data, fit.values | {"S": fit.values["S"] + h})) for h in (step, -step))
    assert fit.errors["S"] == pytest.approx(np.sum(((up - down) / (2 * step)) ** 2) ** -0.5, rel=0.02)


def test_a_decay_that_grows_is_refused():
    for observables in (T, [T, Q]):
        with pytest.raises(hp.ModelError, match="delta_gamma"):
            shapes.Decay(observables, 1.5, 0, 0.1, delta_gamma=2).pdf({"t": 1, "q": 1})


@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize(("width", "sigma"), [(2.5, 1.8), (0.01, 1.0), (2.5, 0.02)])
def test_a_smeared_resonance_is_the_voigtian(width, sigma, size):
    shape = shapes.Convolution(shapes.BreitWigner(M, 91.2, width), shapes.Gaussian(M, 0, sigma))
    exact, at = shapes.Voigtian(M, 91.2, width, sigma), np.linspace(70, 110, size)
    assert shape.pdf(at) == pytest.approx(exact.pdf(at), rel=1e-7)
    assert shape.cdf(90) == pytest.approx(exact.cdf(90), rel=1e-7)


def test_a_histogram_is_smeared_by_a_sum_of_gaussians():
    resolution = shapes.Sum([shapes.Gaussian(M, 0.5, 1), shapes.Gaussian(M, 0, 2)], [0.7])
    shape, at = shapes.Convolution(shapes.Histogram(M, [1], [88, 92]), resolution), np.array([84, 88, 90, 95])
    parts = [(stats.norm.cdf(at - 88, mu, s) - stats.norm.cdf(at - 92, mu, s)) / 4 for mu, s in ((0.5, 1), (0, 2))]
    assert shape.pdf(at) == pytest.approx(0.7 * parts[0] + 0.3 * parts[1], rel=1e-7)


def test_a_resolution_may_differ_from_event_to_event():
    error, at = hp.Observable("error", 0.5, 3), {"m": [85, 91, 100], "error": [0.6, 1, 2.5]}
    shape = shapes.Convolution(shapes.BreitWigner(M, 91.2, 2.5), shapes.Gaussian(M, 0, error))
    assert shape.pdf(at) == pytest.approx(shapes.Voigtian(M, 91.2, 2.5, error).pdf(at), rel=1e-7)


def test_a_fit_of_a_convolution_is_that_of_the_closed_form(tmp_path):
    mass, sigma = hp.Parameter("mass", 91), hp.Parameter("sigma", 1.5, bounds=(0.1, 5))
    exact = shapes.Voigtian(M, mass, 2.5, sigma)
    data, fits = exact.sample(1500, seed=1), []
    for shape in (exact, shapes.Convolution(shapes.BreitWigner(M, mass, 2.5), shapes.Gaussian(M, 0, sigma))):
        hp.save(hp.Model([hp.UnbinnedChannel("c", data, [hp.Component("z", shape, 1500)])]), tmp_path / "m.json.gz")
        fits.append(hp.fit(hp.read(tmp_path / "m.json.gz")))
    assert fits[1].values == pytest.approx(fits[0].values, abs=1e-3)
    assert fits[1].errors == pytest.approx(fits[0].errors, rel=1e-3)


@pytest.mark.parametrize(
    "build", [lambda end: shapes.Argus(M, end, -8), lambda end: shapes.Formula(M, hp.where(end > M, 1, 0.2))]
)
def test_a_smeared_end_point_has_the_error_that_the_density_implies(build):
    shape = shapes.Convolution(build(hp.Parameter("end", 100)), shapes.Gaussian(M, 0, 1.5))
    data = shape.sample(400, seed=1)
    fit = hp.fit(hp.Model([hp.UnbinnedChannel("c", data, [hp.Component("s", shape, 400)])]))
    low, best, high = (-np.log(shape.pdf(data, {"end": fit.values["end"] + h})).sum() for h in (-0.01, 0, 0.01))
    assert abs(high - low) / 0.02 * fit.errors["end"] < 0.02
    assert fit.errors["end"] == pytest.approx(0.01 / np.sqrt(high + low - 2 * best), rel=5e-3)
