"""The named peaks against SciPy, RooFit and their definitions."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import hepprof as hp

X, AT, shapes = hp.Observable("x", 1, 9), np.array([2, 4, 5, 6.5]), hp.shapes


def cruijff(x):
    sigma, alpha = (0.6, 0.2) if x < 5 else (0.9, 0.05)
    return np.exp(-((x - 5) ** 2) / (2 * sigma**2 + alpha * (x - 5) ** 2))


def tailed(x):
    core = np.clip(z := (x - 5) / 0.7, -0.8, 1.5)
    return np.exp(-(core**2) / 2 - core * (z - core))


CASES = {
    "Cruijff": ((5, 0.6, 0.9, 0.2, 0.05), cruijff),
    "GaussianExpTails": ((5, 0.7, 0.8, 1.5), tailed),
    "StudentT": ((5, 0.7, 3.5), stats.t(3.5, 5, 0.7).pdf),
    "LogNormal": ((3, 0.4), stats.lognorm(0.4, scale=3).pdf),
    "Gamma": ((4.5, 0.8), stats.gamma(4.5, scale=0.8).pdf),
    "ErfcExponential": ((3, 0.9, 0.4), lambda x: special.erfc(0.9 * (3 - x)) * np.exp(-0.4 * x)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_density(name):
    arguments, curve = CASES[name]
    area = integrate.quad(curve, 1, 9, points=[4.44, 5, 6.05])[0]
    assert getattr(shapes, name)(X, *arguments).pdf(AT) == pytest.approx([curve(x) / area for x in AT], rel=1e-7)


@pytest.mark.parametrize(
    ("name", "arguments", "exact"),
    [
        ("Gamma", (0.7, 2), stats.gamma(0.7, scale=2)),
        ("Gamma", (900, 0.005), stats.gamma(900, scale=0.005)),
        ("LogNormal", (3, 1), stats.lognorm(1, scale=3)),
    ],
)
def test_an_open_range(name, arguments, exact):
    shape = getattr(shapes, name)(hp.Observable("x", 0, np.inf), *arguments)
    assert shape.pdf(AT) == pytest.approx(exact.pdf(AT), rel=1e-6)


def test_novosibirsk_is_that_of_roofit():
    of_root_6_38 = [0.018289273764657887, 0.2717079472720222, 0.4883400884422693, 0.009394990325896876]
    assert shapes.Novosibirsk(X, 5, 0.8, 0.3).pdf(AT) == pytest.approx(of_root_6_38, rel=1e-6)


def test_a_tail_is_found_from_a_gaussian_start():
    shape = shapes.Novosibirsk(X, 5, 0.8, hp.Parameter("tail", 0))
    data = shape.sample(2000, 1, {"tail": 0.2})
    fit = hp.fit(hp.Model([hp.UnbinnedChannel("c", data, [hp.Component("s", shape, 2000)])]))
    assert fit.values["tail"] == pytest.approx(0.2, abs=0.03)
