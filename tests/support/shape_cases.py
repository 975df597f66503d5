"""One of each shape, with every argument a parameter, and its unnormalised curve from SciPy or a closed form."""

import math

import numpy as np
from scipy import special, stats

import hepprof as hp
from hepprof.likelihood.evaluation import GRADIENT, HESSIAN
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.model import shapes

X = hp.Observable("x", 1, 9)


def p(name, value):
    return hp.Parameter(name, value)


def tailed(z, alpha, n):
    return np.where(z > alpha, np.exp(-(alpha**2) / 2) * (1 + alpha / n * abs(z - alpha)) ** -n, np.exp(-z * z / 2))


def bump(x, centre, width):
    return 0.1 + np.exp(-0.5 * ((x - centre) / width) ** 2)


def argus(x):
    y = np.clip(1 - (x / 9.5) ** 2, 0, None)
    return x * y**0.7 * np.exp(-3 * y)


def mirrored(x, sample):
    return sum(stats.norm.pdf(x, image, 0.5) for point in sample for image in (point, 2 - point, 18 - point))


def normalised(distribution, x):
    return distribution.pdf(x) / (distribution.cdf(9) - distribution.cdf(1))


_PEAK = shapes.Gaussian(X, p("mu", 4), p("sigma", 0.8))
_FALLING = shapes.Exponential(X, p("c", -0.3))
_KERNELS = [1.2, 4.0, 4.4, 8.0]
CASES = {
    "gaussian": (_PEAK, stats.norm(4, 0.8).pdf),
    "bifurcated": (
        shapes.BifurcatedGaussian(X, p("mu", 4), p("l", 0.7), p("r", 2)),
        lambda x: np.exp(-0.5 * ((x - 4) / np.where(x < 4, 0.7, 2)) ** 2),
    ),
    "crystal ball": (
        shapes.CrystalBall(X, p("mu", 6), p("sigma", 0.7), p("alpha", 1.1), p("n", 1)),
        lambda x: tailed((6 - x) / 0.7, 1.1, 1),
    ),
    "crystal ball, high tail": (
        shapes.CrystalBall(X, p("mu", 3), p("sigma", 0.7), p("alpha", -1.1), p("n", 3)),
        lambda x: stats.crystalball.pdf((3 - x) / 0.7, 1.1, 3),
    ),
    "double crystal ball": (
        shapes.DoubleCrystalBall(X, p("mu", 5), p("l", 0.6), p("r", 0.9), p("a", 1), p("n", 2), p("b", 1.5), p("k", 4)),
        lambda x: np.where(x < 5, tailed((5 - x) / 0.6, 1, 2), tailed((x - 5) / 0.9, 1.5, 4)),
    ),
    "johnson": (
        shapes.JohnsonSU(X, p("mu", 5), p("lam", 1.2), p("gamma", 0.4), p("delta", 1.3)),
        stats.johnsonsu(0.4, 1.3, 5, 1.2).pdf,
    ),
    "decay": (
        shapes.DecayGaussian(X, p("tau", 1.5), p("bias", 2.5), p("sigma", 0.5)),
        stats.exponnorm(3, 2.5, 0.5).pdf,
    ),
    "breit-wigner": (shapes.BreitWigner(X, p("mu", 4), p("gamma", 1.2)), stats.cauchy(4, 0.6).pdf),
    "relativistic": (
        shapes.RelativisticBreitWigner(X, p("mu", 4), p("gamma", 0.8)),
        stats.rel_breitwigner(5, scale=0.8).pdf,
    ),
    "voigtian": (
        shapes.Voigtian(X, p("mu", 4), p("gamma", 0.6), p("sigma", 0.1)),
        lambda x: special.voigt_profile(x - 4, 0.1, 0.3),
    ),
    "landau": (
        shapes.Landau(X, p("mu", 3), p("sigma", 0.6)),
        lambda x: stats.landau.pdf((x - 3) / 0.6, math.log(math.pi / 2), math.pi / 2),
    ),
    "uniform": (shapes.Uniform(X, 2, 7), stats.uniform(2, 5).pdf),
    "exponential": (_FALLING, lambda x: np.exp(-0.3 * x)),
    "flat exponential": (shapes.Exponential(X, p("c", 0)), np.ones_like),
    "power law": (shapes.PowerLaw(X, p("p", -1)), lambda x: 1 / x),
    "chebyshev": (
        shapes.Chebyshev(X, [p("a", -0.4), p("b", 0.2), p("c", 0.1)]),
        np.polynomial.Chebyshev([1, -0.4, 0.2, 0.1], domain=[1, 9]),
    ),
    "bernstein": (
        shapes.Bernstein(X, [1, p("a", 0.2), p("b", 0.7)]),
        lambda x: sum(b * stats.binom.pmf(k, 2, (x - 1) / 8) for k, b in enumerate([1, 0.2, 0.7])),
    ),
    "argus": (shapes.Argus(X, p("m0", 9.5), p("c", -3), p("power", 0.7)), argus),
    "histogram": (
        shapes.Histogram(X, [2, 6, 3], edges=[0, 2, 7, 10]),
        stats.rv_histogram(([2, 6, 3], [0, 2, 7, 10]), density=False).pdf,
    ),
    "steps": (
        shapes.Steps(X, [1, 2, 7, 9], "s", start=[2, 6, 3]),
        lambda x: np.select([x < 2, x < 7], [2, 6 / 5], 3 / 2),
    ),
    "kernel": (shapes.KernelDensity(X, _KERNELS, bandwidth=0.5), lambda x: mirrored(x, _KERNELS)),
    "formula": (
        shapes.Formula(X, X ** p("a", 1.5) * hp.exp(-X / p("b", 2))),
        lambda x: x**1.5 * np.exp(-x / 2),
    ),
    "function": (shapes.Function(X, bump, centre=p("mu", 4), width=p("sigma", 0.8)), lambda x: bump(x, 4, 0.8)),
    "acceptance": (hp.erf(X / p("turn", 3)) * _FALLING, lambda x: special.erf(x / 3) * np.exp(-0.3 * x)),
    "sum": (
        shapes.Sum([_PEAK, _FALLING], [p("f", 0.3)]),
        lambda x: 0.3 * normalised(stats.norm(4, 0.8), x) + 0.7 * normalised(stats.expon(0, 1 / 0.3), x),
    ),
}


def single(shape, data, events=1, **options):
    return hp.Model([hp.UnbinnedChannel("c", data, [hp.Component("all", shape, events)], **options)])


TEN = hp.Observable("x", 0, 10)
FLAT = (np.arange(1000) + 0.5) / 100


def peak_and_rest(x=TEN, signal=100, background=900, mu=5, sigma=0.5):
    return [
        hp.Component("signal", shapes.Gaussian(x, mu, sigma), p("s", signal)),
        hp.Component("background", shapes.Exponential(x, p("c", -2 / (x.upper - x.lower))), p("b", background)),
    ]


def toy(model, seed, values=None):
    likelihood = likelihood_of(model)
    return model.with_data({"c": likelihood.sampler(likelihood.vector(values))(np.random.default_rng(seed)).parts[0]})


def mass_and_time(conditional, **options):
    m, t, error = hp.Observable("m", 0, 10), hp.Observable("t", -1, 8), hp.Observable("error", 0.1, 0.4)
    width = p("k", 1.1) * error
    signal = shapes.Gaussian(m, p("mu", 5), 0.5) * shapes.DecayGaussian(t, p("tau", 1.5), 0, width)
    rest = shapes.Exponential(m, p("c", -0.2)) * shapes.Gaussian(t, 0, width)
    if not conditional:
        signal, rest = signal * shapes.Exponential(error, -5), rest * shapes.Steps(error, [0.1, 0.2, 0.4], "steps")
    components = [hp.Component("signal", signal, p("s", 600)), hp.Component("background", rest, p("b", 1400))]
    data = {"m": FLAT, "t": FLAT / 2, "error": 0.1 + 0.03 * FLAT}
    return hp.Model([hp.UnbinnedChannel("c", data, components, conditional=[error] * conditional, **options)])


def assert_exact_derivatives(shape, size=200, step=1e-4, tolerance=2e-5, given=None):
    """The gradient and Hessian of -ln L against differences, in units of the curvature's own scales."""
    data = shape.sample(size, seed=1, given=given)
    likelihood = likelihood_of(single(shape, data, size, conditional=list(shape.given)))
    x = likelihood.start
    found = likelihood.evaluate(x, HESSIAN)
    curvature = np.asarray(found.curvature)
    scale = np.sqrt(abs(np.diag(curvature)))
    for index, shift in enumerate(np.diag(step * math.sqrt(size) / scale)):
        up, down = (likelihood.evaluate(x + sign * shift, GRADIENT) for sign in (1, -1))
        slope, row = (up.value - down.value) / (2 * shift[index]), (up.gradient - down.gradient) / (2 * shift[index])
        assert abs(slope - found.gradient[index]) < tolerance * scale[index], likelihood.names[index]
        assert (abs(row - curvature[index]) < 50 * tolerance * scale * scale[index]).all(), likelihood.names[index]
