"""One of each kind of shape, with the parameter `a`, for the formats that must write or refuse them all."""

import numpy as np

import hepprof as hp
from hepprof import shapes as s

X, Y, A = hp.Observable("x", 1, 9), hp.Observable("y", 0, 1), hp.Parameter("a", 1.0)
COLUMNS = dict(zip("xy", np.random.default_rng(1).uniform([2, 0], [7, 1], (20, 2)).T, strict=True))
EDGES = [1, 3, 6, 9]


def peak(centre=5):
    return s.Gaussian(X, centre, A)


def with_peak(shape):
    return s.Sum([shape, peak()], [0.5])


SHAPES = {
    "Acceptance": lambda: (1 + X) * peak(),
    "Argus": lambda: s.Argus(X, 9.5, -A),
    "Bernstein": lambda: s.Bernstein(X, [1, A, 2]),
    "BifurcatedGaussian": lambda: s.BifurcatedGaussian(X, 5, A, 2),
    "BreitWigner": lambda: s.BreitWigner(X, 5, A),
    "Chebyshev": lambda: s.Chebyshev(X, [0.2 * A]),
    "CoherentSum": lambda: s.CoherentSum(X, {"S": 1, "P": A * hp.exp(0.5j) * X}),
    "Convolution": lambda: s.Convolution(s.BreitWigner(X, 5, A), s.Gaussian(X, 0, 0.5)),
    "Cruijff": lambda: s.Cruijff(X, 5, A, 2, 0.1, 0.2),
    "CrystalBall": lambda: s.CrystalBall(X, 5, A, 1, 3),
    "Decay": lambda: s.Decay(X, A, 0, [0.2, 0.5], 2, cos=0.5, fractions=[0.6], acceptance=SHAPES["Spline"]()),
    "DecayGaussian": lambda: s.DecayGaussian(X, A, 2, 0.5),
    "DoubleCrystalBall": lambda: s.DoubleCrystalBall(X, 5, A, 1.5, 1, 3, 2, 4),
    "ErfcExponential": lambda: s.ErfcExponential(X, 3, A, 0.3),
    "Exponential": lambda: s.Exponential(X, -A),
    "Formula": lambda: s.Formula(X, 1 + A * X, region=X < 8),
    "Formula of a Bessel function": lambda: s.Formula(X, hp.bessel_k(1, A * X)),
    "Formula of an integral": lambda: s.Formula(X, 1 + SHAPES["Convolution"]().density().value),
    "Formula on a sample": lambda: s.Formula([X, Y], 1 + A * X * Y, simulation=COLUMNS, weights=COLUMNS["x"]),
    "Gamma": lambda: s.Gamma(X, 3, A),
    "Gaussian": peak,
    "GaussianExpTails": lambda: s.GaussianExpTails(X, 5, A, 1, 1.5),
    "Histogram": lambda: with_peak(s.Histogram(X, [1, 3, 2], EDGES)),
    "Histogram in a plane": lambda: s.Histogram([X, Y], [[1, 2], [3, 1], [2, 2]], [EDGES, [0, 0.5, 1]], 2, [A - 1, 0]),
    "Hypatia": lambda: s.Hypatia(X, -2.5, 0.7, 0, A, 5, 2, 3, 2, 3),
    "JohnsonSU": lambda: s.JohnsonSU(X, 5, A, 0.3, 1.2),
    "KernelDensity": lambda: s.KernelDensity([X, Y], COLUMNS, shift=[A - 1, 0]),
    "Landau": lambda: s.Landau(X, 3, A),
    "LogNormal": lambda: s.LogNormal(X, 4, A),
    "Morph": lambda: s.Morph([s.Gaussian(X, 4, 1), s.Gaussian(X, 6, 2)], [0, 2], A),
    "Novosibirsk": lambda: s.Novosibirsk(X, 5, A, 0.1),
    "PowerLaw": lambda: s.PowerLaw(X, -A),
    "Product": lambda: peak() * s.Exponential(Y, A),
    "RelativisticBreitWigner": lambda: s.RelativisticBreitWigner(X, 5, A),
    "Restricted": lambda: s.Restricted(peak(), X < 8),
    "Spline": lambda: s.Spline(X, [1, 9], [1, A, 2, 1]),
    "Steps": lambda: with_peak(s.Steps(X, EDGES, "step")),
    "StudentT": lambda: s.StudentT(X, 5, A, 3),
    "Sum": lambda: with_peak(peak(3)),
    "Sum by event": lambda: s.Sum([peak(), peak(3)], [Y]) * s.Uniform(Y),
    "Truncated": lambda: s.Truncated(peak(), 1.5 * A, 8),
    "Uniform": lambda: with_peak(s.Uniform(X, 2, 8)),
    "Voigtian": lambda: s.Voigtian(X, 5, A, 0.5),
}


def model_of_shape(name):
    component = hp.Component("process", SHAPES[name](), hp.Parameter("n", 20))
    return hp.Model([hp.UnbinnedChannel("events", COLUMNS, [component])], poi="n")
