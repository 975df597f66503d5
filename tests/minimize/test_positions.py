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


@pytest.mark.parametrize(
    "peak",
    [
        lambda m: hp.shapes.Formula(X, X / ((X**2 - m**2) ** 2 + (0.2 * m) ** 2)),
        lambda m: hp.shapes.Formula(X, 1 / (1 + ((X / m - 1) / 0.02) ** 2)),
        lambda m: hp.shapes.Gamma(X, 400, m / 400),
        lambda m: hp.shapes.Morph([hp.shapes.Gaussian(X, k, 0.4) for k in range(1, 10)], range(1, 10), m, "vertical"),
    ],
)
def test_a_peak_whose_position_is_no_offset(peak):
    shape = hp.shapes.Sum([peak(P("m", 2.2)), hp.shapes.Uniform(X)], [P("f", 0.1, bounds=(0, 1))])
    assert_reaches(truth := {"m": 7.6, "f": 0.2}, sampled(shape, truth, 1000))


def test_a_peak_that_is_far_narrower_than_at_its_start():
    x, m = hp.Observable("x", 10, 3000), P("m", 1350.0, bounds=(10, 3000))
    shape = hp.shapes.Sum([hp.shapes.Gaussian(x, m, 0.015 * m), hp.shapes.Uniform(x)], [P("f", 0.2, bounds=(0, 1))])
    assert_reaches(truth := {"m": 20.4, "f": 0.1}, sampled(shape, truth, 1000))


@pytest.mark.parametrize("start", [1.5, 3.3, 5.0])
def test_the_mass_of_a_sample_that_is_morphed_vertically(start):
    templates = {k: 100 * np.exp(-2 * (AT - k) ** 2) + 1e-3 for k in range(1, 10)}
    mu = P("mu", 1.0, bounds=(0, 20))
    signal = hp.morphed_sample("s", P("m", start, bounds=(1, 9)), templates, method="vertical", scale=mu, mc_stat=False)
    data = np.round(300 + templates[8] + 0.3 * templates[2])
    assert_reaches({"m": 8.0}, hp.TemplateChannel("c", data, [signal, hp.Sample("b", np.full(len(AT), 300.0))]))


def relativistic(mass, width):
    return hp.shapes.Formula(X, X / ((X**2 - mass**2) ** 2 + (width * mass) ** 2))


@pytest.mark.parametrize("starts", [(2.9, 5.7), (7.4, 1.7)])
def test_two_peaks_in_formulas(starts):
    peaks = [relativistic(P(f"m{k}", start, bounds=(0.3, 10)), 0.2 + k / 10) for k, start in enumerate(starts)]
    shape = hp.shapes.Sum([*peaks, hp.shapes.Uniform(X)], [P(name, 0.15, bounds=(0, 1)) for name in "fg"])
    assert_reaches(truth := {"m0": 1.7, "m1": 7.4, "f": 0.12, "g": 0.2}, sampled(shape, truth, 2000))


def test_two_frequencies_in_each_others_places():
    curve = P("a", 1.0) * hp.sin(P("u", 6.1) * X) + P("b", 1.0) * hp.sin(P("v", 2.2) * X + P("phase", 0.0))
    channel = hp.PointsChannel("c", np.sin(2.3 * AT) + 1.5 * np.sin(6 * AT + 1), curve, at=AT, errors=0.05)
    assert_reaches({"u": 2.3, "v": 6.0, "b": 1.5, "phase": 1.0}, channel)


def test_a_wide_constraint_leaves_a_position_open():
    m = P("m", 5.0, constraint=hp.constraints.Gaussian(5, 2))
    shape = hp.shapes.Sum([relativistic(m, 0.2), hp.shapes.Uniform(X)], [P("f", 0.2, bounds=(0, 1))])
    assert_reaches(truth := {"m": 7.6}, sampled(shape, truth, 1000))
    curve = P("a", 1.0) * hp.exp(-4 * (X - m) ** 2)
    assert_reaches(truth, hp.PointsChannel("c", np.exp(-4 * (AT - 7.6) ** 2), curve, at=AT, errors=0.05))


def test_peaks_of_a_curve_that_only_exchange_their_names_are_one_minimum():
    curve = sum(P(f"a{k}", 1.0) * hp.exp(-4 * (X - P(f"m{k}", start)) ** 2) for k, start in enumerate([3.1, 6.8]))
    values = np.exp(-4 * (AT - 3) ** 2) + 2 * np.exp(-4 * (AT - 7) ** 2)
    model = hp.Model([hp.PointsChannel("c", values, curve, at=AT, errors=0.05)], poi="m0")
    fit, found = hp.fit(model), hp.interval(model, method="profile")
    assert (fit.values["m0"], fit.values["m1"]) == pytest.approx((3, 7), abs=1e-4)
    assert not fit.other_minima
    assert len(found.intervals) == 1
