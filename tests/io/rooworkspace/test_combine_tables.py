"""Combine's splines, plain histograms and four-lepton templates, against SciPy and squared amplitudes."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from support.combine_nodes import EDGES, NOMINAL, X, node, number, scope, variable

import hepprof as hp
from hepprof.formula.compile.kernel import Graph
from hepprof.io.rooworkspace.graph import Node

Y, Z = variable("y", 1, 0, 2), variable("z", 0.5, 0, 1)
AXES = {"X": (X, np.array([0.0, 1, 2.5, 4])), "Y": (Y, np.array([0.0, 0.5, 2])), "Z": (Z, np.array([0.0, 0.4, 1]))}
PLACES = {"x": np.array([0.3, 2, 3.9]), "y": np.array([1.5, 0.2, 0.7]), "z": np.array([0.1, 0.9, 0.5])}


def values_of(function, *observables):
    graph = Graph([scope(*observables).value(function)])
    return np.array([graph.values({name: at[k] for name, at in PLACES.items()})[0, 0] for k in range(3)])


@pytest.mark.parametrize("names", ["X", "XY", "XYZ"])
@pytest.mark.parametrize("of_observables", [False, True])
def test_cubic_splines_on_a_grid(names, of_observables):
    heights = np.random.default_rng(1).uniform(1, 2, [len(AXES[name][1]) for name in names])
    table, expected = heights, [heights] * 3
    members = {"useFloor": True, "floorEval": 0.0, "rangeXmin": 0.0, "rangeXmax": 3.0}
    for name in names:
        x, knots = AXES[name]
        powers = CubicSpline(knots, table, bc_type="natural").c[::-1].T * np.diff(knots)[:, None] ** np.arange(4)
        table = powers.transpose(*range(powers.ndim - 3, -1, -1), -2, -1)
        expected = [
            CubicSpline(knots, own, bc_type="natural")(at) for own, at in zip(expected, PLACES[x.name], strict=True)
        ]
        members |= {f"the{name}Var": x, f"{name}List": knots}
    spline = Node("s", f"RooNCSpline_{len(names)}D_fast", members | {"coefficients": table})
    assert values_of(spline, *[X, Y, Z] * of_observables) == pytest.approx(np.array([*expected[:2], 0]))


@pytest.mark.parametrize(("count", "size"), [(1, 3), (2, 3), (3, 3), (3, 4)])
def test_a_piecewise_polynomial_is_smooth_at_its_knots(count, size):
    """It is made as a sum of powers that start at the knots, and given only the coefficients that are free."""
    random, knots, x = np.random.default_rng(2), [1.2, 2.7][: count - 1], np.polynomial.Polynomial([0, 1])
    pieces = [np.polynomial.Polynomial(random.normal(size=size))]
    for knot in knots:
        pieces.append(pieces[-1] + (x - knot) ** 2 * np.polynomial.Polynomial(random.normal(size=size - 2)))
    free = [*pieces[0].coef[:-1], *(c for piece in pieces[1:] for c in piece.coef[:-2]), pieces[-1].coef[-1]]
    members = {"xvar": X, "parList": [number(float(v)) for v in (*knots, *free)], "nfcn": count, "polyndof": size}
    expected = [pieces[np.searchsorted(knots, at)](at) for at in PLACES["x"]]
    assert values_of(Node("p", "RooPiecewisePolynomial", members), X) == pytest.approx(expected)


@pytest.mark.parametrize(("degree", "points", "bias"), [(1, [0, 1, 2, 3], 0), (3, [0, 0, 1, 2, 3, 3], 1 / 3)])
def test_a_b_spline_through_a_parabola(degree, points, bias):
    """Of degree 1 it joins its points; of degree 3, away from the ends, it adds a third to a parabola."""
    bases = Node("b", "RooBSplineBases", {"_t": variable("t", 1), "_t_ary": np.arange(-degree, 4.0 + degree)})
    members = {"_bases": bases, "_n": degree, "_controlPoints": [number(k**2) for k in points], "_weights": []}
    graph = Graph([scope().value(Node("s", "RooStats::HistFactory::RooBSpline", members))])
    found = [graph.values({"t": t})[0, 0] for t in (1, 1.5, 3, 7)]
    assert found[:2] == pytest.approx([1 + bias, 2.25 + (bias or 0.25)])
    assert found[3] == pytest.approx(found[2])


@pytest.mark.parametrize("interpolate", [False, True])
def test_a_root_histogram(interpolate):
    axis = {"fXmin": 0.0, "fXmax": 4.0, "fNbins": 4, "fXbins": np.zeros(0)}
    members = {"x": X, "interpolate": interpolate, "hist": {"fXaxis": axis, "fArray": np.array([7, *NOMINAL, 9])}}
    expected = np.interp(PLACES["x"], EDGES[:-1] + 0.5, NOMINAL) if interpolate else NOMINAL[[0, 2, 3]]
    assert scope(X).shape(node("RooTH1DPdf", **members)).pdf(PLACES["x"]) == pytest.approx(expected / NOMINAL.sum())


def table(heights):
    """A histogram of as many of x, y and z as the heights have axes."""
    names = list(AXES)[: heights.ndim]
    axes = {f"axis{name if heights.ndim > 1 else ''}_": {"binEdges_": AXES[name][1]} for name in names}
    members = {"obsList": [AXES[name][0] for name in names], "tpl": axes | {"values_": heights.ravel()}}
    return Node("t", f"FastHisto{f'{heights.ndim}D' * (heights.ndim > 1)}Func_t<float>", members)


def assert_density(pdf, heights, values=None):
    axes = list(AXES.values())[: heights.ndim]
    volumes = np.prod(np.meshgrid(*(np.diff(edges) for _, edges in axes), indexing="ij"), axis=0)
    expected = heights[tuple(edges.searchsorted(PLACES[x.name]) - 1 for x, edges in axes)] / (heights * volumes).sum()
    shape = scope(*(x for x, _ in axes)).shape(pdf)
    assert shape.pdf({x.name: PLACES[x.name] for x, _ in axes}, values) == pytest.approx(expected, rel=1e-6)


def amplitudes(count, axes):
    return np.random.default_rng(3).normal(size=(count, *(3, 2, 2)[:axes], 2)) @ [1, 1j]


@pytest.mark.parametrize("axes", [1, 3])
@pytest.mark.parametrize(
    ("kind", "members", "couplings"),
    [
        ("", {"fai": -0.36}, [0.8, -0.6]),
        ("_1D_fast", {"fai1": 0.36}, [0.8, 0.6]),
        ("_phase", {"fai": -0.36, "phi": 0.7}, [0.8, 0.6 * np.exp(0.7j)]),
        ("_phase_fast", {"fai1": -0.36, "phi1": 0.7}, [0.8, -0.6 * np.exp(0.7j)]),
        (
            "_2D",
            {"fai1": 0.36, "fai2": -0.48, "phi1": 1.0, "phi2": 3.0},
            [0.4, 0.6 * np.exp(1j), -(0.48**0.5) * np.exp(3j)],
        ),
    ],
)
def test_spin_zero_templates_add_up_to_a_squared_amplitude(kind, members, couplings, axes):
    states = amplitudes(len(couplings), axes)
    pairs = [2 * a * b.conj() for index, a in enumerate(states) for b in states[index + 1 :]]
    terms = [*abs(states) ** 2, *np.real(pairs), *(np.imag(pairs) if np.iscomplexobj(couplings) else ())]
    templates = {"coefList" if "fast" in kind else "_coefList": list(map(table, terms))}
    free = {name: variable(name, value) for name, value in members.items()}
    assert_density(
        node(f"HZZ4L_RooSpinZeroPdf{kind}", **templates, **free), abs(np.tensordot(couplings, states, 1)) ** 2
    )


@pytest.mark.parametrize(
    ("kind", "members"),
    [("VBFHZZ4L_RooSpinZeroPdf_fast", {"a1": 0.8, "ai1": 0.6}), ("VVHZZ4L_RooSpinZeroPdf_1D_fast", {"fai1": 0.36})],
)
def test_a_coupling_in_both_vertices_gives_a_fourth_power(kind, members):
    a, b = amplitudes(2, 2).real
    terms = [a**4, 4 * a**3 * b, 6 * a**2 * b**2, 4 * a * b**3, b**4]
    assert_density(node(kind, coefList=list(map(table, terms)), **members), (0.8 * a + 0.6 * b) ** 4)


@pytest.mark.parametrize("fraction", [-0.3, 0.4])
def test_a_fraction_that_starts_at_zero_is_fitted_to_toys(fraction):
    """At 0 its amplitude has no derivative. And toys must fill the slices in which a signed template is empty."""
    a, b = amplitudes(2, 3)
    templates = list(map(table, [abs(a) ** 2, abs(b) ** 2, 2 * (a * b.conj()).real]))
    shape = scope(X, Y, Z).shape(node("HZZ4L_RooSpinZeroPdf", _coefList=templates, fai=variable("f", 0, -1, 1)))
    events = shape.sample(3000, 1, {"f": fraction})
    fit = hp.fit(hp.Model([hp.UnbinnedChannel("c", events, [hp.Component("s", shape, 1)], extended=False)]))
    assert fit.values["f"] == pytest.approx(fraction, abs=0.06)


def test_the_number_of_spin_zero_templates_is_checked():
    with pytest.raises(hp.InputError, match="2 templates for 3 terms"):
        scope(X).shape(node("HZZ4L_RooSpinZeroPdf", fai=0.1, _coefList=[table(NOMINAL[:3])] * 2))


LIFETIME = {"ctau": variable("ctau", 5), "ctau_min": 0, "ctau_max": 20}


@pytest.mark.parametrize(("ctau", "weights"), [(4, [0.6, 0.4, 0]), (17, [0, 0.3, 0.7]), (21, [0, -0.1, 1.1])])
def test_templates_between_lifetimes(ctau, weights):
    rows = np.random.default_rng(4).uniform(1, 2, (3, 3, 3, 3))
    plain = node("HZZ4L_RooCTauPdf_1D", _coefList=list(map(table, rows[0, 0])), **LIFETIME)
    assert_density(plain, weights @ rows[0, 0], {"ctau": ctau})
    members = {"_funcList": list(map(table, rows.reshape(-1, 3))), "_coefList": [number(1.0), number(-1.0)]}
    varied = node(
        "HZZ4L_RooCTauPdf_1D_Expanded", nLinearVariations=1, smoothAlgo=0, smoothRegion=1, **members, **LIFETIME
    )
    assert_density(varied, weights @ rows[2, 1], {"ctau": ctau})
