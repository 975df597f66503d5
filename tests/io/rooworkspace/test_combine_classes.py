"""Combine's classes, which ROOT alone cannot write, as nodes: against their definitions written in NumPy."""

import math

import numpy as np
import pytest
from scipy import integrate, interpolate
from support.combine_nodes import (
    DOWN,
    EDGES,
    ERRORS,
    NOMINAL,
    THETA,
    UP,
    N,
    X,
    check,
    node,
    number,
    smooth,
    template,
    variable,
)

import hepprof as hp
from hepprof.io.rooworkspace.assembly import variables_for
from hepprof.io.rooworkspace.graph import Node
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.io.rooworkspace.scope import Scope, observable


def morphed(theta, logarithmic, keep_total):
    if logarithmic:
        values = NOMINAL * np.exp(smooth(theta, np.log(UP / NOMINAL), np.log(DOWN / NOMINAL)))
    else:
        values = np.maximum(NOMINAL + smooth(theta, UP - NOMINAL, DOWN - NOMINAL), 1e-9)
    return values * NOMINAL.sum() / values.sum() if keep_total else values


def sum_and_difference(logarithmic, scale=1.0):
    up, down = (np.log(side / NOMINAL) if logarithmic else (side - NOMINAL) * scale for side in (UP, DOWN))
    return template(up + down), template(up - down)


@pytest.mark.parametrize("logarithmic", [False, True])
@pytest.mark.parametrize("coefficient", ["plain", "squared", "beside a smooth pdf"])
def test_vertical_morphing(logarithmic, coefficient):
    both, difference = sum_and_difference(logarithmic, 1 / NOMINAL.sum())
    power = 2 if coefficient == "squared" else 1
    x = node("RooProduct", False, _compRSet=[THETA] * power, _compCSet=[])
    members = {"_x": X, "_coefList": [x], "_morphs": [{"sum": both, "diff": difference}], "_smoothRegion": 1.0}
    members |= {"_cacheNominal": template(NOMINAL / NOMINAL.sum()), "_smoothAlgo": -1 if logarithmic else 1}
    pdfs, slope = [Node("shape", "FastVerticalInterpHistPdf2", members, True)], coefficient == "beside a smooth pdf"
    pdfs += [node("RooPolynomial", _x=X, _coefList=[number(1.0)], _lowestOrder=1)] * slope
    pdf = node("RooAddPdf", _pdfList=pdfs, _coefList=[N, number(12.0)][: len(pdfs)])

    def expected(theta):
        return 60 * morphed(theta**power, logarithmic, True) / NOMINAL.sum() + slope * (1.5 + EDGES[:-1])

    model = check(pdf, expected, [{"theta": theta} for theta in (0, 0.4, -0.7, 1.1)])
    assert isinstance(model.parts[0], hp.BinnedChannel if slope else hp.TemplateChannel)


@pytest.mark.parametrize("logarithmic", [False, True])
@pytest.mark.parametrize("kind", ["CMSHistErrorPropagator", "CMSHistSum"])
def test_automatic_mc_statistics(kind, logarithmic):
    factor = node("RooProduct", False, _compRSet=[variable("gamma", 5), number(0.2)], _compCSet=[])
    norm = {"nominalValue_": 1.2, "thetaList_": [], "logKappa_": np.zeros(0), "otherFactorList_": [variable("r", 1)]}
    norm = node("ProcessNormalization", False, asymmThetaList_=[THETA], logAsymmKappa_=[[-0.1, 0.2]], **norm)
    shared = {
        "x_": X,
        "binpars_": [variable("pooled", 0), factor, variable("shift", 0)],
        "bintypes_": [[1], [2, 3], [0], [4, 4]],
    }
    coefficients, errors = [norm, number(0.5)], template(ERRORS)
    if kind == "CMSHistSum":
        storage = [template(NOMINAL), *sum_and_difference(logarithmic), template(NOMINAL[::-1])]
        own = {"coeffpars_": coefficients, "morphpars_": [THETA], "storage_": storage, "cache_": storage[0]}
        own |= {"process_fields_": np.array([0, 3]), "vmorph_fields_": np.array([1, -1]), "binerrors_": [errors] * 2}
        own |= {"vtype_": [int(logarithmic), 0], "vsmooth_par_": [1.0, 1.0]}
    else:
        common = {
            "x_": X,
            "cache_": template(NOMINAL),
            "binerrors_": errors,
            "vsmooth_par_": 1.0,
            "vtype_": int(logarithmic),
        }
        first = node(
            "CMSHistFunc", False, storage_=list(map(template, (NOMINAL, DOWN, UP))), vmorphs_=[THETA], **common
        )
        second = node("CMSHistFunc", False, storage_=[template(NOMINAL[::-1])], vmorphs_=[], **common)
        own = {"funcs_": [first, second], "coeffs_": coefficients}
    pdf = node("RooRealSumPdf", _funcList=[node(kind, False, **shared, **own)], _coefList=[number(1.0)], _extended=True)

    pdf = node(
        "RooProdPdf", _pdfList=[pdf, node("SimpleGaussianConstraint", x=shared["binpars_"][0], mean=0.0, sigma=1.0)]
    )

    def expected(theta=0.0, r=1.0, pooled=0.0, gamma=5.0, shift=0.0):
        scale = 1.2 * r * math.exp(smooth(theta, 0.2, -0.1, 0.5))
        first = scale * morphed(theta, logarithmic, logarithmic)
        changes = [
            pooled * ERRORS[0] * math.hypot(scale, 0.5),
            (gamma / 5 - 1) * first[1] + 0.5 * shift * ERRORS[1],
            0,
            0,
        ]
        return first + 0.5 * NOMINAL[::-1] + changes

    check(pdf, expected, [{}, {"theta": 0.3, "r": 1.4, "pooled": 1}, {"theta": -1.2, "gamma": 7, "shift": -0.8}])


@pytest.mark.parametrize("yield_is_sum", [True, False])
def test_parametric_histogram_with_a_morph(yield_is_sum):
    bins = [variable("a", 30, 0, 99), variable("b", 20, 0, 99), number(8.0)]
    bins.append(node("RooProduct", False, _compRSet=[bins[0], bins[1], number(0.01)], _compCSet=[]))
    morphs = {
        "_hasMorphs": True,
        "_coeffList": [THETA],
        "_diffs": (UP - DOWN)[:, None],
        "_sums": (UP + DOWN - 2 * NOMINAL)[:, None],
    }
    members = {"x": X, "pars": bins, "bins": EDGES, "widths": np.ones(4), "_smoothRegion": 1.0}
    shape = Node("shape", "RooParametricHist", members | ({} if yield_is_sum else morphs), True)
    pdf = node("RooAddPdf", _pdfList=[shape], _coefList=[node("RooAddition", False, _set=bins) if yield_is_sum else N])

    def expected(a=30.0, b=20.0, theta=0.0):
        contents = np.array([a, b, 8, 0.01 * a * b]) + smooth(theta, UP - NOMINAL, DOWN - NOMINAL)
        return contents if yield_is_sum else 60 * contents / contents.sum()

    check(pdf, expected, [{}, {"a": 35, "b": 17}, {"a": 28} | ({} if yield_is_sum else {"theta": 0.6})])


def tail(t, alpha, n):
    return np.exp(-(alpha**2) / 2) * (1 + alpha * (t - alpha) / n) ** -n if t > alpha else np.exp(-(t**2) / 2)


def bernstein(y, *b):
    return sum(c * math.comb(len(b) - 1, k) * y**k * (1 - y) ** (len(b) - 1 - k) for k, c in enumerate(b))


def smeared_step(x):
    return integrate.quad(
        lambda y: bernstein((y - 1) / 3.4, 1, 3, 0.5, 2) * np.exp(-((x - 0.1 - y) ** 2) / 0.18), 1, 4.4
    )[0]


def dijet(x):
    low, high = [500, 600, 750, 950, 1300][int(x) : int(x) + 2]
    return integrate.quad(lambda m: (1 - m / 13000) ** 6 / (m / 13000) ** (5 + 0.2 * np.log(m / 13000)), low, high)[0]


FALLING, KNOTS = node("RooExponential", x=X, c=-0.8), np.array([-1.0, 1, 2, 3.5, 5])
SPLINE = node("RooSpline1D", False, xvar_=X, x_=KNOTS, y_=1 + KNOTS**2, type_="CSPLINE")
SHAPES = {
    "RooDoubleCBFast": (
        node("RooDoubleCBFast", x=X, mean=2.0, width=0.4, alpha1=1.0, n1=2.0, alpha2=1.5, n2=4.0),
        lambda x: tail((x - 2) / 0.4, 1.5, 4) if x > 2 else tail((2 - x) / 0.4, 1, 2),
    ),
    "RooCB": (
        node("RooCB", x=X, mean=2.0, width=0.4, alpha=1.0, n=3.0, theta=0.2),
        lambda x: tail((2 - x) / (np.sin(0.2) + 0.4 * np.cos(0.2)), np.cos(0.2) - 0.4 * np.sin(0.2), 3),
    ),
    "GaussExp": (
        node("GaussExp", x=X, p0=1.0, p1=0.5, p2=1.2),
        lambda x: np.exp(-2 * (x - 1) ** 2 if x < 1.6 else 0.72 - 2.4 * (x - 1)),
    ),
    "RooBernsteinFast<2>": (
        node("RooBernsteinFast<2>", _x=X, _coefList=[number(0.3), number(2.0)]),
        lambda x: bernstein(x / 4, 1, 0.3, 2),
    ),
    "RooGaussStepBernstein": (
        node(
            "RooGaussStepBernstein",
            _x=X,
            _mean=0.1,
            _sigma=0.3,
            _stepVal=1.0,
            _coefList=list(map(number, (1, 3, 0.5, 2))),
        ),
        smeared_step,
    ),
    "RooPowerLaw": (node("RooPowerLaw", x=X, power=1.5), lambda x: x**1.5),
    "VerticalInterpPdf": (
        Node(
            "mixed",
            "VerticalInterpPdf",
            {
                "_funcList": [FALLING, SPLINE, number(1.0)],
                "_coefList": [number(0.4)],
                "_quadraticAlgo": 0,
                "_quadraticRegion": 1,
            },
            True,
        ),
        lambda x: (
            0.84 * np.exp(-0.8 * x) + 0.28 * interpolate.CubicSpline(KNOTS, 1 + KNOTS**2, bc_type="natural")(x) - 0.12
        ),
    ),
    "RooSpline1D": (
        node("RooGenericPdf", _formExpr="@0", _actualVars=[SPLINE]),
        interpolate.CubicSpline(KNOTS, 1 + KNOTS**2, bc_type="natural"),
    ),
    "RooParametricShapeBinPdf": (
        node("RooParametricShapeBinPdf", x=X, mypdf=FALLING, xBins=2, xArray=np.array([0.0, 1, 4, 0])),
        lambda x: 1 - np.exp(-0.8) if x < 1 else (np.exp(-0.8) - np.exp(-3.2)) / 3,
    ),
    "RooDijetBinPdf": (
        node(
            "RooDijetBinPdf",
            th1x=X,
            p1=6.0,
            p2=5.0,
            p3=0.2,
            sqrts=13000.0,
            xBins=4,
            xArray=np.array([500.0, 600, 750, 950, 1300]),
        ),
        dijet,
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name):
    pdf, curve = SHAPES[name]
    shape, points = Scope(variables_for(WorkspaceOptions()), {"x": observable(X)}).shape(pdf), [0.2, 1.3, 2.1, 3.7]
    area = integrate.quad(curve, 0, 4, points=[1, 2, 3])[0]
    assert shape.pdf(points) == pytest.approx([curve(x) / area for x in points], rel=1e-6)
