"""Tables in formulas, and the convolution on a grid."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import hepprof as hp
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Constant
from hepprof.model.shapes.sampled_convolution import SampledConvolution
from hepprof.model.shapes.tables import interpolating, tabulated


def test_a_table_is_the_same_for_numbers_parameters_and_observables():
    knots = np.array([0.0, 1, 2.5, 3, 5, 6])
    spline = CubicSpline(knots, np.sin(knots))
    for at in (-0.5, 0.3, 2.5, 4.9, 7.0):
        for x in (Constant(at), hp.Parameter("x", 0), hp.Observable("x", -1, 8)):
            assert Graph([tabulated(x, knots, spline.c)]).values({"x": at})[0, 0] == pytest.approx(spline(at))


def test_interpolation_of_order_two_keeps_a_parabola():
    edges = np.array([0.0, 1, 2, 4, 5, 7, 8])
    table = interpolating(edges, ((edges[1:] + edges[:-1]) / 2) ** 2, 2)
    assert tabulated(Constant(3.7), *table).value == pytest.approx(3.7**2)


def test_two_gaussians_convolve_to_one_with_the_same_errors():
    x, mean, width = hp.Observable("x", -8, 8), hp.Parameter("mean", 0.3), hp.Parameter("width", 0.8, bounds=(0.1, 3))
    centres = np.linspace(-8, 8, 801)[:-1] + 0.01
    curves = hp.exp(-0.5 * ((x - mean) / 0.6) ** 2), hp.exp(-0.5 * (x / width) ** 2)
    sampled = SampledConvolution(x, *curves, np.array([centres, centres - centres[400]]), 400, 800, 2)
    exact = hp.shapes.Gaussian(x, mean, hp.sqrt(0.36 + width**2))
    events = exact.sample(300, seed=1)
    found, wanted = (
        hp.fit(hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("s", shape, 1)], extended=False)]))
        for shape in (sampled, exact)
    )
    assert dict(found.values) == pytest.approx(dict(wanted.values), abs=2e-3)
    assert dict(found.errors) == pytest.approx(dict(wanted.errors), rel=1e-2)
