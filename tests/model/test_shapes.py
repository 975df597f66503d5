import math
import pickle
from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, stats
from support.shape_cases import CASES, X, p, single

import hepprof as hp
from hepprof.formula.compile.kernel import Kernel
from hepprof.likelihood.evaluation import GRADIENT, HESSIAN
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.model import shapes

POINTS = np.array([1.0, 1.7, 2.0, 3.3, 4.0, 5.1, 7.0, 8.6, 9.0])
each_shape = pytest.mark.parametrize("name", CASES)


@each_shape
def test_pdf_and_cdf_match_an_independent_curve(name):
    shape, curve = CASES[name]
    areas = [integrate.quad(lambda x: float(curve(np.array(x))), a, b, epsrel=1e-11)[0] for a, b in pairwise(POINTS)]
    tolerance = 1e-3 if name == "kernel" else 1e-7
    inner = POINTS[[0, 1, 3, 4, 5, 7, 8]]
    assert shape.pdf(inner) == pytest.approx(curve(inner) / sum(areas), rel=tolerance, abs=tolerance / 10)
    assert shape.cdf(POINTS) == pytest.approx(np.cumsum([0, *areas]) / sum(areas), abs=tolerance)
    assert shape.pdf([0.9, 9.1]).tolist() == [0, 0]
    assert shape.cdf([-np.inf, np.inf]) == pytest.approx([0, 1])


@each_shape
def test_samples_follow_the_cdf(name):
    shape = pickle.loads(pickle.dumps(CASES[name][0]))
    drawn = shape.sample(4000, seed=2)["x"]
    assert stats.kstest(drawn, shape.cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(drawn, np.arange(4000)).statistic) < 0.06


@each_shape
@pytest.mark.parametrize("binned", [False, True])
def test_derivatives_match_differences(name, binned):
    """The peaks of several cases sit exactly on a bin edge."""
    shape, drawn = CASES[name][0], CASES[name][0].sample(60, seed=1)
    components = [hp.Component("all", shape, p("events", 50))]
    counts = np.histogram(drawn["x"], 8, (1, 9))[0]
    channel = hp.BinnedChannel("c", counts, components) if binned else hp.UnbinnedChannel("c", drawn, components)
    likelihood = likelihood_of(hp.Model([channel]))
    exact = likelihood.evaluate(likelihood.start, HESSIAN)
    for index, step in enumerate(1e-5 * np.eye(len(likelihood.start))):
        up, down = (likelihood.evaluate(likelihood.start + sign * step, GRADIENT) for sign in (1, -1))
        assert exact.gradient[index] == pytest.approx((up.value - down.value) / 2e-5, rel=1e-5, abs=1e-5)
        assert exact.curvature[index] == pytest.approx((up.gradient - down.gradient) / 2e-5, rel=2e-4, abs=5e-3)


@each_shape
def test_compiled_code_agrees_with_numpy(name, monkeypatch):
    shape = CASES[name][0]
    likelihood = likelihood_of(single(shape, shape.sample(61, seed=1), p("events", 50)))
    compiled = likelihood.evaluate(likelihood.start, HESSIAN)
    monkeypatch.setattr(Kernel, "_native", property(lambda kernel: kernel._interpret))
    likelihood.add_in_python(plain := compiled.again(HESSIAN))
    assert compiled.value == pytest.approx(plain.value, abs=1e-10)
    assert compiled.gradient == pytest.approx(plain.gradient, rel=1e-9, abs=1e-9)
    assert compiled.curvature == pytest.approx(plain.curvature, rel=1e-7, abs=1e-6)


@pytest.mark.parametrize(
    ("make", "distribution"),
    [
        (lambda x: shapes.Gaussian(x, 5000, 0.01), stats.norm(5000, 0.01)),
        (lambda x: shapes.BreitWigner(x, 3, 2), stats.cauchy(3, 1)),
        (lambda x: shapes.Voigtian(x, 3, 0, 2), stats.norm(3, 2)),
        (lambda x: shapes.CrystalBall(x, 0, 1, 1, 3), stats.crystalball(1, 3)),
        (lambda x: shapes.DecayGaussian(x, 2, 0, 0.5), stats.exponnorm(4, 0, 0.5)),
        (lambda x: shapes.JohnsonSU(x, 0, 1, 0.5, 2), stats.johnsonsu(0.5, 2)),
        (lambda x: shapes.Landau(x, 0, 1), stats.landau(math.log(math.pi / 2), math.pi / 2)),
        (lambda x: shapes.Formula(x, hp.exp(-abs(x - 70))), stats.laplace(70)),
    ],
)
def test_the_whole_real_line(make, distribution):
    shape, points = make(hp.Observable("x", -math.inf, math.inf)), distribution.ppf([0.01, 0.4, 0.97])
    assert shape.pdf(points) == pytest.approx(distribution.pdf(points), rel=1e-7)
    assert shape.cdf(points) == pytest.approx([0.01, 0.4, 0.97], rel=1e-7)
    assert stats.kstest(shape.sample(1000, seed=3)["x"], distribution.cdf).pvalue > 1e-3


def test_ranges_far_in_a_tail_and_steep_slopes_keep_their_digits():
    far = hp.Observable("x", 20, 21)
    assert shapes.Gaussian(far, 0, 1).pdf(20.1) == pytest.approx(stats.truncnorm(20, 21).pdf(20.1), rel=1e-10)
    assert shapes.Exponential(hp.Observable("x", 5000, 6000), -2).pdf(5001) == pytest.approx(2 * math.exp(-2))
    assert shapes.Exponential(hp.Observable("x", 5000, 6000), 2).pdf(5999) == pytest.approx(2 * math.exp(-2))
    assert shapes.PowerLaw(hp.Observable("x", 1, None), -3).cdf(2) == pytest.approx(0.75)


def test_quadrature_finds_narrow_peaks_and_steps():
    x = hp.Observable("x", 100, 1100)
    needle = shapes.Formula(x, 1e-3 + hp.exp(-0.5 * ((x - p("mu", 437.123)) / 0.05) ** 2))
    assert needle.pdf(200) == pytest.approx(1e-3 / (1 + 0.05 * math.sqrt(2 * math.pi)), rel=1e-9)
    for edge in np.random.default_rng(0).uniform(100, 1100, 20):
        step = shapes.Formula(x, hp.where(x * x < edge**2, 1, 3))
        assert step.pdf(100) == pytest.approx(1 / (edge - 100 + 3 * (1100 - edge)), rel=1e-8)


def test_a_singular_end_is_integrated():
    x = hp.Observable("x", 0, 1)
    assert shapes.Formula(x, x**-0.5).cdf(0.25) == pytest.approx(0.5, rel=1e-7)
    assert shapes.Argus(x, 1, -2).cdf(0.7) == pytest.approx(stats.argus(2).cdf(0.7), rel=1e-9)


@pytest.mark.parametrize("count", [40, 600])
def test_an_acceptance_is_normalised_for_each_resolution(count):
    """Many events take another route than few: a curve through some of the integrals."""
    t, error = hp.Observable("t", 0, 8), hp.Observable("error", 0.1, 1)
    shape = t / (1 + t) * shapes.DecayGaussian(t, 1.5, 0, 1.2 * error)
    errors = np.linspace(0.1, 1, count)
    found = shape.pdf({"t": 0.7, "error": errors})
    for index in (0, count // 3, count - 1):
        decay = stats.exponnorm(1.5 / (1.2 * errors[index]), 0, 1.2 * errors[index])
        area = integrate.quad(lambda t, decay=decay: t / (1 + t) * decay.pdf(t), 0, 8, epsrel=1e-12)[0]
        assert found[index] == pytest.approx(0.7 / 1.7 * decay.pdf(0.7) / area, rel=1e-9)


@pytest.mark.parametrize(
    "make",
    [
        lambda s: shapes.Gaussian(X, 2, s),
        lambda s: shapes.Gaussian(X, -3, s),
        lambda s: shapes.Voigtian(X, 4, 0.5, s),
        lambda s: shapes.DecayGaussian(X, 2, 1, s),
        lambda s: shapes.CrystalBall(X, 6, s, 1, 2),
    ],
)
def test_sampling_with_a_per_event_argument(make):
    error = hp.Observable("error", 0.5, 2)
    drawn = (shapes.PowerLaw(error, -2) * make(error)).sample(1000, seed=5)
    shares = make(error).cdf(drawn)
    assert stats.kstest(shares, "uniform").pvalue > 1e-3
    assert abs(stats.spearmanr(abs(shares - 0.5), drawn["error"]).statistic) < 0.11
    assert stats.kstest(drawn["error"], stats.truncpareto(1, 4, scale=0.5).cdf).pvalue > 1e-3


def test_a_negative_term_in_two_dimensions_is_sampled():
    y = hp.Observable("y", 0, 1)
    flat, dip = shapes.Uniform(X) * shapes.Uniform(y), shapes.Uniform(X, 1, 5) * shapes.Uniform(y, 0, 0.5)
    shape = shapes.Sum([flat, dip], [1.2])
    drawn = shape.sample(20_000, seed=1)
    assert shape.cdf({"x": 5, "y": 0.5}) == pytest.approx(0.1)
    assert np.mean((drawn["x"] < 5) & (drawn["y"] < 0.5)) == pytest.approx(0.1, abs=0.007)


def test_a_joint_formula_is_normalised_over_both_observables():
    u, v = hp.Observable("u", 0, 1), hp.Observable("v", 0, 2)
    shape = shapes.Formula([u, v], 1 + p("a", 3) * u * v)
    assert shape.pdf({"u": 0.5, "v": 1}) == pytest.approx(2.5 / 5)
    assert shape.cdf({"u": 0.5, "v": 1}) == pytest.approx((0.5 + 3 / 16) / 5)
    drawn = shape.sample(1500, seed=1)
    assert np.mean(drawn["u"] * drawn["v"]) == pytest.approx((1 + 8 / 3) / 5, abs=0.04)
    result = hp.fit(hp.asimov(single(shape, drawn, extended=False), {"a": 2}))
    assert result.values["a"] == pytest.approx(2, abs=1e-3)


def test_replacing_reaches_into_sums_and_products():
    y = hp.Observable("y", 0, 1)
    old, new, other = shapes.Uniform(X), shapes.Exponential(X, p("c", -1)), shapes.Gaussian(X, 4, 1)

    def around(shape):
        return (X * shapes.Sum([shape, other], [0.4])) * shapes.Uniform(y)

    before, point = around(old), {"x": 2, "y": 0.5}
    value = before.pdf(point)
    assert before.replacing(old, new).pdf(point) == pytest.approx(around(new).pdf(point))
    assert before.replacing(new, old) is before
    assert before.pdf(point) == value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: shapes.Gaussian("x", 0, 1), "must be an hp.Observable"),
        (lambda: shapes.Gaussian(X, 0, -1), "sigma of Gaussian.x. must be positive"),
        (lambda: shapes.Gaussian(X, math.nan, 1), "mu of Gaussian"),
        (lambda: shapes.Gaussian(X, X, 1), "own observable"),
        (lambda: shapes.Gaussian(X, 0, p("s", -1)).pdf(2), "sigma is not positive"),
        (lambda: shapes.Exponential(hp.Observable("x", 0, None), 1).pdf(2), "no upper end"),
        (lambda: shapes.Formula(hp.Observable("y", 0, 1), 1 / hp.Observable("y", 0, 1)).pdf(0.5), "not converge"),
        (lambda: shapes.Formula(hp.Observable("y", 0, None), 1).pdf(0.5), "not converge"),
        (lambda: shapes.Formula(X, -X).pdf(2), "not positive"),
        (lambda: shapes.Formula(X, "x"), "hp.parse"),
        (lambda: shapes.Function(X, lambda x: 1.0).pdf([2, 3]), "one value for each point"),
        (lambda: shapes.Chebyshev(X, [-0.6, -0.6]).sample(10), "negative"),
        (lambda: shapes.Chebyshev(hp.Observable("x", 0, None), [0]), "finite range"),
        (lambda: shapes.PowerLaw(hp.Observable("x", 0, 1), 2), "above 0"),
        (lambda: shapes.Histogram(X, [1, 2]), "needs edges"),
        (lambda: shapes.Histogram(X, [1, -2], [1, 2, 3]), "cannot be negative"),
        (lambda: shapes.Histogram(X, [1, 2], [11, 12, 13]), "no entries"),
        (lambda: shapes.Steps(X, [1, 3, 2], "s"), "rising"),
        (lambda: shapes.Sum([shapes.Uniform(X)] * 2, [0.5, 0.5]), "one fraction fewer"),
        (lambda: 100 * shapes.Uniform(X), "hp.Component"),
        (lambda: p("n", 1) * shapes.Uniform(X), "hp.Component"),
        (lambda: shapes.Uniform(X) + shapes.Uniform(X), "hp.shapes.Sum"),
        (lambda: shapes.Uniform(X) * shapes.Uniform(hp.Observable("x", 0, 5)), "two ranges"),
        (lambda: hp.Observable("x", 2, 2), "empty"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(hp.ModelError, match=message):
        make()
