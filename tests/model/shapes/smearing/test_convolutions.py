"""Convolutions of rough shapes, narrow ones and far tails, against closed forms."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats
from support.shape_cases import assert_exact_derivatives, p, single

import hepprof as hp

M, SHIFT = hp.Observable("m", 70, 110), hp.Observable("shift", -3, 3)
AT = np.linspace(70, 110, 321)
shapes = hp.shapes


def test_a_tail_that_underflows_is_computed():
    shape = shapes.Convolution(shapes.Gaussian(M, 75, 0.3), shapes.Gaussian(M, 0, p("sigma", 0.4)))
    assert shape.pdf(AT) == pytest.approx(stats.norm.pdf(AT, 75, 0.5), rel=1e-6, abs=1e-300)
    values = [hp.nll(single(own, AT, extended=False)) for own in (shape, shapes.Gaussian(M, 75, p("sigma", 0.5)))]
    assert values[0] == pytest.approx(values[1], rel=1e-9)


def test_two_boxes_give_a_trapezium():
    shape = shapes.Convolution(shapes.Uniform(M, 80, 90), shapes.Uniform(SHIFT, -1, 2))
    assert shape.pdf(AT) == pytest.approx(stats.trapezoid.pdf(AT, 3 / 13, 10 / 13, 79, 13), abs=1e-6)  # at its kinks


def test_a_resolution_of_its_own_observable_ends_with_that():
    shape = shapes.Convolution(shapes.Uniform(M, 80, 90), shapes.Gaussian(SHIFT, 0, 2))
    cut = stats.truncnorm(-1.5, 1.5, 0, 2)
    assert shape.pdf(AT) == pytest.approx((cut.cdf(AT - 80) - cut.cdf(AT - 90)) / 10, abs=1e-6)  # at its kinks


def test_a_narrow_spike_of_a_template_is_not_stepped_over():
    edges, counts = np.linspace(70, 110, 401), np.ones(400)
    counts[123] = 50
    shape = shapes.Convolution(shapes.Histogram(M, counts, edges), shapes.Gaussian(M, 0, 0.02))
    exact = -np.diff(stats.norm.cdf(AT[:, None] - edges, 0, 0.02)) @ counts
    assert shape.pdf(AT) / shape.pdf(90) == pytest.approx(exact, rel=1e-6)


def test_a_resolution_without_a_closed_integral_and_an_acceptance():
    smeared = shapes.Convolution(shapes.Gaussian(M, 90, 2), shapes.StudentT(M, 0, 1, 1))
    shape, voigtian = (M - 60) * smeared, (M - 60) * shapes.Voigtian(M, 90, 2, 2)
    assert shape.pdf(AT) == pytest.approx(voigtian.pdf(AT), rel=1e-6)


def test_a_python_function_is_smeared_and_its_errors_come_through():
    def curve(x, mu):
        if mu > 100:
            raise KeyError("from the user's function")
        return np.exp(-0.5 * ((x - mu) / 3) ** 2)

    shape = shapes.Convolution(shapes.Function(M, curve, mu=p("mu", 90)), shapes.Gaussian(M, 0, 4))
    assert shape.pdf(AT[::4]) == pytest.approx(shapes.Gaussian(M, 90, 5).pdf(AT[::4]), rel=1e-6)
    with pytest.raises(KeyError, match="user's function"):
        shape.pdf(AT, {"mu": 101})


def test_a_convolution_is_smeared_again_and_pickled():
    once = shapes.Convolution(shapes.Gaussian(M, 90, 1), shapes.Gaussian(M, 0, 2))
    twice = shapes.Convolution(once, shapes.Gaussian(M, 1, 2))
    assert twice.pdf([85, 92]) == pytest.approx(shapes.Gaussian(M, 91, 3).pdf([85, 92]), rel=1e-6)
    assert pickle.loads(pickle.dumps(twice)).pdf(92) == twice.pdf(92)


def test_many_tables_share_the_memory_of_a_compiled_pass():
    centres, widths = np.linspace(80, 100, 6), np.linspace(1, 3, 6)
    true = shapes.Sum([shapes.Gaussian(M, centre, 1) for centre in centres], [1 / 6] * 5)
    shape = shapes.Convolution(true, shapes.Sum([shapes.Gaussian(M, 0, width) for width in widths], [1 / 6] * 5))
    each = stats.norm(centres[:, None, None], np.hypot(1, widths)[:, None])
    exact = each.pdf(AT).sum(axis=(0, 1)) / (each.cdf(110) - each.cdf(70)).sum()
    values = [hp.nll(single(own, AT, extended=False)) for own in (shape, shapes.Uniform(M))]
    assert values[0] - values[1] == pytest.approx(-np.log(40 * exact).sum(), rel=1e-7)


def test_a_crystal_ball_smears_a_resonance():
    shape = shapes.Convolution(shapes.BreitWigner(M, 91, 2.5), shapes.CrystalBall(M, 0, 1.8, 1.2, 4))

    def exact(x):
        def product(u):
            z = (x - u) / 1.8
            return (np.exp(-z * z / 2) if z > -1.2 else np.exp(-0.72) * (0.64 - 0.3 * z) ** -4) / (
                (u - 91) ** 2 + 1.5625
            )

        return integrate.quad(product, 30, 150, points=[91, x, x + 2.16], epsabs=0)[0]

    found = shape.pdf(AT)[::20]
    assert found / found[8] == pytest.approx([exact(x) / exact(90) for x in AT[::20]], rel=2e-7)


def test_a_fit_of_very_many_events_is_not_moved_by_the_table():
    """The counts are those of closed forms, so any shift of the result is the convolution's own."""
    edges = np.linspace(50, 130, 161)
    template = 1e6 * np.diff(np.arctan((edges - 91.2) / 1.25))
    z = (AT[:, None] + 0.3 - edges) / 1.5
    counts = np.diff(-np.diff(z * stats.norm.cdf(z) + stats.norm.pdf(z)) @ template)
    shape = shapes.Convolution(shapes.Histogram(M, template, edges), shapes.Gaussian(M, p("shift", 0), p("sigma", 2)))
    channel = hp.BinnedChannel("c", 5e7 * counts / counts.sum(), [hp.Component("s", shape, 1)], extended=False)
    fit = hp.fit(hp.Model([channel]))
    for name, truth in {"shift": -0.3, "sigma": 1.5}.items():
        assert fit.values[name] == pytest.approx(truth, abs=0.02 * fit.errors[name])


@pytest.mark.parametrize(
    ("true", "resolution"),
    [
        (shapes.BreitWigner(M, p("mass", 91), 2.5), shapes.CrystalBall(M, 0, p("sigma", 1.8), p("alpha", 1.2), 4)),
        (shapes.Argus(M, p("end", 100), -8), shapes.BreitWigner(M, 0, p("width", 2))),
        (shapes.Argus(M, p("end", 100), -8), shapes.Uniform(SHIFT)),
        (shapes.Gaussian(M, p("mass", 91), 2), shapes.Formula(SHIFT, hp.where(p("step", 0.5) > SHIFT, 1, 0.2))),
    ],
)
def test_derivatives_follow_peaks_and_end_points(true, resolution):
    assert_exact_derivatives(shapes.Convolution(true, resolution), tolerance=2e-4)
