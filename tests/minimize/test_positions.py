"""Steps, templates and oscillations that start far from the data's are found: no fit is worse than the truth."""

import numpy as np
import pytest
from scipy.special import erf, expit

import hepprof as hp

P, X, AT = hp.Parameter, hp.Observable("x", 0, 10), np.linspace(0, 10, 40)


def assert_reaches(truth, channel):
    model = hp.Model([channel])
    assert hp.fit(model).nll <= hp.nll(model, truth) + 1e-6


def sampled(shape, truth, size):
    return hp.UnbinnedChannel("c", shape.sample(size, 1, truth), [hp.Component("all", shape, 1)], extended=False)


@pytest.mark.parametrize("start", [1.7, 4.0, 9.5])
def test_the_threshold_of_an_efficiency(start):
    curve = P("top", 0.8, bounds=(0, 1)) * (1 + hp.erf((X - P("x0", start)) / P("w", 0.7, bounds=(0.01, 10)))) / 2
    passed, total = np.round(400 * (1 + erf((AT - 7.5) / 0.5))), np.full(len(AT), 1000)
    assert_reaches({"top": 0.8, "x0": 7.5, "w": 0.5}, hp.EfficiencyChannel("c", passed, curve, total=total, at=AT))


def test_a_step_whose_slope_runs_away():
    curve = P("top", 0.83, bounds=(0, 1)) * (1 + hp.erf(P("k", 1.7) * X - P("x0", 1.6))) / 2
    passed, total = np.round(39 * (1 + erf(0.66 * AT - 4.3))), np.full(len(AT), 100)
    assert_reaches({"top": 0.78, "k": 0.66, "x0": 4.3}, hp.EfficiencyChannel("c", passed, curve, total=total, at=AT))


def test_a_sharp_step_in_points():
    curve = P("c", 0.0) + P("a", 1.8) / (1 + hp.exp((P("m", 3.1) - X) / P("w", 0.85, bounds=(0.01, 5))))
    channel = hp.PointsChannel("c", 0.6 + 1.8 * expit((AT - 7.5) / 0.063), curve, at=AT, errors=0.05)
    assert_reaches({"c": 0.6, "a": 1.8, "m": 7.5, "w": 0.063}, channel)


@pytest.mark.parametrize(
    ("lines", "is_smeared"),
    [([(1, 3, 0.1), (0.7, 5, 0.2), (0.9, 6.5, 0.1)], own) for own in (False, True)]
    + [([(1, 5, 0.03), (0.03, 4, 8)], False)],
)
def test_the_shift_of_a_template(lines, is_smeared):
    edges, shift = np.linspace(-4, 14, 91), P("shift", -1.15, bounds=(-3, 3))
    counts = 0.001 + sum(height * np.exp(-((edges[1:] - centre) ** 2) / square) for height, centre, square in lines)
    if is_smeared:
        template = hp.shapes.Convolution(hp.shapes.Histogram(X, counts, edges), hp.shapes.Gaussian(X, shift, 0.15))
    else:
        template = hp.shapes.Histogram(X, counts, edges, order=2, shift=shift)
    shape, truth = hp.shapes.Sum([template, hp.shapes.Uniform(X)], [0.4]), {"shift": 0.7}
    assert_reaches(truth, sampled(shape, truth, 1000))


@pytest.mark.parametrize("bounds", [(0, 20), (None, None)])
def test_the_frequency_of_a_decay(bounds):
    t, q = hp.Observable("t", -0.5, 10), hp.Category("q", [-1, 1])
    shape = hp.shapes.Decay([t, q], 1.5, 0, 0.04, P("dm", 6.0, bounds=bounds), cos=P("c", 0.4, bounds=(-1, 1)) * q)
    assert_reaches(truth := {"dm": 17.8, "c": 0.5}, sampled(shape, truth, 1500))


def test_a_dip_in_a_formula():
    dip = P("a", 0.43, bounds=(0, 1)) / (1 + ((X - P("m", 2.2, bounds=(0, 10))) / P("w", 0.12, bounds=(0.02, 3))) ** 2)
    assert_reaches(truth := {"a": 0.87, "m": 7.6, "w": 0.24}, sampled(hp.shapes.Formula(X, 1 - dip), truth, 5000))
