"""Histograms and kernel estimates in several dimensions, moved by parameters; and morphing."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.interpolate import RegularGridInterpolator
from support.shape_cases import assert_exact_derivatives, p, single

import hepprof as hp

X, Y, Z, Q = hp.Observable("x", -4, 4), hp.Observable("y", 0, 3), hp.Observable("z", 0, 1), hp.Category("q", [-1, 1])
X_EDGES, Y_EDGES = np.array([-4, -2.5, -1, 0, 0.7, 2, 4]), np.linspace(0, 3, 5)
COUNTS = np.random.default_rng(1).uniform(3, 5, (6, 4)) * np.diff(X_EDGES)[:, None]
FINE = np.linspace(-6, 6, 121)
BELL = np.diff(stats.norm.cdf(FINE))
shapes = hp.shapes


def cells(shape, x_edges=X_EDGES, y_edges=Y_EDGES):
    return np.diff(np.diff(shape.cdf({"x": x_edges[:, None], "y": y_edges}), axis=0), axis=1)


@pytest.mark.parametrize("order", [0, 2])
def test_each_bin_keeps_its_content(order):
    shape = shapes.Histogram([X, Y], COUNTS, [X_EDGES, Y_EDGES], order)
    assert cells(shape) == pytest.approx(COUNTS / COUNTS.sum(), rel=1e-9)
    middle = integrate.fixed_quad(lambda x: shape.pdf({"x": x, "y": 1.0}), 0, 0.7)[0]
    assert middle == pytest.approx(cells(shape, np.array([0, 0.7]), 1 + np.array([-1e-4, 1e-4]))[0, 0] / 2e-4, rel=1e-6)


def test_three_axes_are_interpolated_between_the_centres():
    counts, random = np.random.default_rng(2).uniform(1, 5, (6, 4, 2)), np.random.default_rng(3)
    edges = [X_EDGES, Y_EDGES, np.array([0, 0.5, 1])]
    centres = [(own[1:] + own[:-1]) / 2 for own in edges]
    points = [random.uniform(own[0], own[-1], 50) for own in centres]
    exact = RegularGridInterpolator(centres, counts / np.diff(X_EDGES)[:, None, None])(np.transpose(points))
    found = shapes.Histogram([X, Y, Z], (counts, edges), order=1).pdf(dict(zip("xyz", points, strict=True)))
    assert found / found[0] == pytest.approx(exact / exact[0])


def test_a_category_is_an_axis():
    shape = shapes.Histogram([Q, Y], COUNTS[:2], [Q.edges, Y_EDGES], order=2)
    assert shape.cdf({"q": 0, "y": 3}) == pytest.approx(COUNTS[0].sum() / COUNTS[:2].sum())


def test_a_smooth_histogram_of_few_events_is_not_negative_and_keeps_them_in_place():
    shape = shapes.Histogram(Y, [0, 0, 1, 0, 0, 0, 0, 9, 9, 0], np.linspace(0, 3, 11), order=2)
    assert shape.pdf(np.linspace(0, 3, 301)).min() >= -1e-16
    assert shape.cdf(1.5) == pytest.approx(1 / 19, rel=1e-6)


@pytest.mark.parametrize("order", [1, 2])
def test_a_histogram_is_scaled_about_its_mean_and_shifted(order):
    shape = shapes.Histogram(X, BELL, FINE + 1, order, shift=-0.6, scale=1.3)
    at = np.linspace(-3, 4, 30)
    assert shape.pdf(at) == pytest.approx(shapes.Gaussian(X, 0.4, 1.3).pdf(at), rel=1.1e-2 if order == 1 else 5e-4)


def test_a_moved_template_does_not_uncover_the_end_of_the_range():
    flat = shapes.Histogram(Y, [1, 1, 1, 1], Y_EDGES, 2, shift=p("shift", 0.5))
    smoothed = shapes.KernelDensity(Y, (np.arange(300) + 0.5) / 100, bandwidth=0.2, shift=p("shift", -0.5))
    for shape in flat, smoothed:
        assert shape.pdf([0, 1, 3]) == pytest.approx(1 / 3, rel=1e-3)


def test_a_kernel_estimate_in_two_dimensions_is_the_sum_of_its_mirrored_kernels():
    sample, at = {"x": [-3.5, 0, 1], "y": [1, 2.8, 1.5]}, {"x": np.array([-4, 0.2, 1.4]), "y": np.array([1.2, 3, 1.6])}
    along_x = sum(stats.norm.pdf(at["x"][:, None], own, 0.6) for own in (sample["x"], -8 - np.array(sample["x"])))
    along_y = sum(stats.norm.pdf(at["y"][:, None], own, 0.3) for own in (sample["y"], 6 - np.array(sample["y"])))
    shape = shapes.KernelDensity([X, Y], sample, [1, 2, 1], bandwidth=[0.6, 0.3])
    assert shape.pdf(at) == pytest.approx(along_x * along_y @ [0.25, 0.5, 0.25], rel=5e-3)


def test_events_of_a_moved_template_follow_it_and_its_file_fits_them(tmp_path):
    counts = np.outer(BELL, [1, 2, 4, 3]) + np.outer(np.roll(BELL, 10), [3, 0, 0, 0])
    shape = shapes.Histogram([X, Y], counts, [FINE, Y_EDGES], 2, shift=[p("shift", 0.3), 0], scale=[p("scale", 0.9), 1])
    assert_exact_derivatives(shape, step=1e-6)
    data = shape.sample(5000, seed=1)
    observed = np.histogram2d(data["x"], data["y"], [X_EDGES, Y_EDGES])[0]
    assert stats.chisquare(observed.ravel(), 5000 * cells(shape).ravel()).pvalue > 0.01
    hp.save(single(shape, data, 5000), tmp_path / "model.json")
    fit = hp.fit(hp.read(tmp_path / "model.json"))
    assert abs(fit.values["shift"] - 0.3) < 3 * fit.errors["shift"] < 0.05


def test_a_scaled_histogram_is_a_resolution():
    m = hp.Observable("m", 80, 100)
    shape = shapes.Convolution(shapes.Gaussian(m, 90, 0.9), shapes.Histogram(m, BELL, FINE, 2, scale=p("scale", 1.2)))
    at = np.linspace(86, 94, 70)
    assert shape.pdf(at) == pytest.approx(stats.norm.pdf(at, 90, 1.5), rel=1e-4)
    assert_exact_derivatives(shape, tolerance=2e-4)


def test_a_moved_resolution_ends_with_the_range_of_its_own_observable():
    m, flat = hp.Observable("m", 80, 100), shapes.Histogram(Y, [1, 1, 1, 1], Y_EDGES, 2, shift=p("shift", 0.4))
    at = np.array([88, 91.5, 94])
    exact = (stats.norm.cdf(at - 90) - stats.norm.cdf(at - 93)) / 3
    assert shapes.Convolution(shapes.Gaussian(m, 90, 1), flat).pdf(at) == pytest.approx(exact)


@pytest.mark.parametrize("order", [1, 3])
def test_morphed_templates_move_and_widen(order):
    simulated = [shapes.Histogram(X, BELL, 0.3 * k * FINE + k - 2, 2) for k in (1, 2, 3)]
    shape, at = shapes.Morph(simulated, [10, 20, 30], p("mass", 17), order=order), np.linspace(-1.5, 1, 20)
    assert shape.pdf(at) == pytest.approx(stats.norm.pdf(at, -0.3, 0.51), rel=2e-3)
    assert shape.pdf(at, {"mass": 5}) == pytest.approx(stats.norm.pdf(at, -1.5, 0.15), rel=2e-2, abs=1e-5)
    assert_exact_derivatives(shape, step=1e-6)


def test_two_parameters_mix_the_corners_of_their_grid():
    simulated = [shapes.Exponential(Y, c) for c in (-1, -2, 0.5, 1)]
    shape = shapes.Morph(simulated, [(0, 5), (0, 7), (1, 5), (1, 7)], [p("a", 0.25), p("b", 5.2)], "vertical")
    assert shape.pdf(1) == pytest.approx(np.dot([0.675, 0.075, 0.225, 0.025], [own.pdf(1) for own in simulated]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: shapes.Histogram(X, BELL, FINE, shift=p("s", 0)), "order=2"),
        (lambda: shapes.Histogram(X, BELL, FINE, 1, scale=p("s", 1)), "order=2"),
        (lambda: shapes.Morph([shapes.Argus(Y, 2, -1)] * 2, [0, 1], p("m", 0)), "vertical"),
        (lambda: shapes.Histogram([X, Y], COUNTS, [X_EDGES, Y_EDGES], 2, shift=p("s", 0)), "one shift for each"),
        (lambda: shapes.Histogram([X, Y], COUNTS.T, [X_EDGES, Y_EDGES]), "7 by 5 edges"),
        (lambda: shapes.KernelDensity([X, Y], {"x": [1]}), "a column for each"),
        (lambda: shapes.Morph([shapes.Histogram(X, BELL, FINE)] * 2, [0, 1], p("m", 0)), "order=2"),
        (lambda: shapes.Morph([shapes.Gaussian(X, 0, 1)] * 2, [1, 1], p("m", 0)), "must all differ"),
        (lambda: shapes.Morph([shapes.Uniform(X, 0, 1)] * 2, [0, 1], p("m", 0)), "vertical"),
    ],
)
def test_what_cannot_be_fitted_is_refused(build, message):
    with pytest.raises(hp.ModelError, match=message):
        build()


@pytest.mark.parametrize("axes", [0, 1, 2])
def test_a_morph_finds_the_width_of_a_resonance_whose_tails_are_cut(axes):
    """From closed forms, or from templates of one or two observables. Whole moments would be 1.6 errors off."""
    m, other, edges = hp.Observable("m", 70, 110), hp.Observable("other", 0, 1), np.linspace(60, 120, 241)

    def simulated(width):
        counts = np.diff(stats.cauchy.cdf(edges, 91, width / 2))
        if axes == 2:
            return shapes.Histogram([m, other], np.outer(counts, [1, 1, 1]), [edges, np.linspace(0, 1, 4)], order=2)
        return shapes.Histogram(m, counts, edges, order=2) if axes else shapes.BreitWigner(m, 91, width)

    shape = shapes.Morph([simulated(at) for at in (1.5, 2.5, 3.5)], [1.5, 2.5, 3.5], p("width", 2.2))
    counts = 10_000 * np.diff(stats.cauchy.cdf(np.linspace(70, 110, 81), 91, 1.9 / 2))
    channel = hp.BinnedChannel("c", counts, [hp.Component("s", shape, 1)], observables=[m], extended=False)
    fit = hp.fit(hp.Model([channel]), minimizer="local")
    assert fit.values["width"] == pytest.approx(1.9, abs=0.05 * fit.errors["width"])
