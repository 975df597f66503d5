"""Combine's spectra, scalings and rarer templates, against their definitions written in NumPy."""

import numpy as np
import pytest
from scipy import integrate, special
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
    histogram,
    node,
    number,
    scope,
    smooth,
    summed,
    template,
    variable,
)

import hepprof as hp
from hepprof.io.rooworkspace.graph import Node
from hepprof.io.rooworkspace.scope import at_start

M = variable("m", 300, 200, 480)


def on(x, offset=250, width=40):
    return 1 + special.erf((x - offset) / width)


def z(x):
    return x / 13000


TURN_ON, OTHER_TURN_ON = {"offset": 250.0, "width": 40.0}, {"offseta": 220.0, "widtha": 60.0}
SPECTRA = {
    "RooErfExpPdf": ({"c": -0.01, **TURN_ON}, lambda x: np.exp(-0.01 * x) * on(x)),
    "RooErfPowPdf": ({"c": -3.0, **TURN_ON}, lambda x: x**-3 * on(x)),
    "RooErfPow2Pdf": ({"c0": 4.0, "c1": 0.3, **TURN_ON}, lambda x: z(x) ** -(4 + 0.3 * np.log(z(x))) * on(x)),
    "RooAlpha4ErfPowExpPdf": (
        {"c0": 40.0, "c1": 0.3, "c0a": 10.0, "c1a": 0.1, **TURN_ON, **OTHER_TURN_ON},
        lambda x: z(x) ** (-0.2 * np.log(z(x))) * np.exp(-30 * z(x)) * on(x) / on(x, 220, 60),
    ),
    "RooGausExpPdf": (
        {"c": -0.004, "mean": 300.0, "sigma": 20.0},
        lambda x: np.exp(-0.004 * x) + np.exp(-((x - 300) ** 2) / 800),
    ),
    "RooExpNPdf": ({"c": -0.01, "n": 400.0}, lambda x: np.exp(-0.01 * x + 400 / x)),
    "RooExpTailPdf": ({"s": 80.0, "a": 0.1}, lambda x: np.exp(-x / (80 + 0.1 * x))),
    "Roo2ExpPdf": ({"c0": -0.01, "c1": -0.005, "frac": 1.5}, lambda x: np.exp(-0.01 * x) + np.exp(-0.005 * x)),
    "RooQCDPdf": ({"p0": 9.0, "p1": 4.0, "p2": 0.3}, lambda x: (1 - z(x)) ** 9 / z(x) ** (4 + 0.3 * np.log(z(x)))),
    "RooUser1Pdf": ({"p0": 2.0, "p1": 1.5}, lambda x: (1 - x / 500) ** 2 / x**1.5),
    "RooBWRunPdf": ({"mean": 300.0, "width": 30.0}, lambda x: x**2 / ((x**2 - 9e4) ** 2 + (x**2 / 10) ** 2)),
    "RooErfPdf": ({"turnOn": 350.0, "width": 90.0, "onOff": -1}, lambda x: 2 - on(x, 350, 90)),
    "RooTsallis": (
        {"m": 125.0, "n": 4.0, "n2": 0.8, "bb": 0.002, "bb2": 0.01, "T": 20.0, "fexp": 3.0},
        lambda x: x**0.8 * np.exp(-0.002 * x) / (1 + (np.hypot(x, 125) - 125) / 80) ** 4 + 3 * np.exp(-0.01 * x),
    ),
    "RooRelBW1": ({"m": M, "mean": 300.0, "gamma": 30.0}, lambda x: 1 / ((x**2 - 9e4) ** 2 + 9e3**2)),
    "RooRelBWHighMass": ({"m4l": M, "mH": 300.0, "gamma": 30.0}, lambda x: x / ((x**2 - 9e4) ** 2 + (30 * x) ** 2)),
    "Triangle": (
        {"m": M, "turn": 340.0, "start": -160.0, "stop": 100.0},
        lambda x: np.interp(x, [180, 340, 440], [0, 1, 0]),
    ),
    "RooExpPoly": ({"coefs": [number(0.01), number(-3e-5)]}, lambda x: np.exp(0.01 * x - 3e-5 * x * x)),
    "RooChebyshevPDF": (
        {"coefs": [number(0.2), number(0.1)]},
        lambda x: np.polynomial.chebyshev.chebval((x - 340) / 140, [1, 0.2, 0.1]),
    ),
}


@pytest.mark.parametrize("kind", SPECTRA)
def test_spectra(kind):
    (members, curve), points = SPECTRA[kind], np.array([210.0, 290, 410])
    expected = curve(points) / integrate.quad(curve, 200, 480)[0]
    assert scope(M).shape(node(kind, x=M, **members)).pdf(points) == pytest.approx(expected, rel=1e-7)


A, B = variable("a", 0.3), variable("b", -1.5)
TERMS = {"terms_": [A, B], "coeffs_": np.array([0.5, 0.9])}
# At 125 GeV the loops of the top quark and the W are 1.836 and -8.33, and that of a bottom quark of 2.8 GeV is small.
LOOPS = {"mH_": number(125.0), "ct_": A, "cW_": B, "cb_": number(1.0), "mb_": number(1e-3)}
SCALINGS = {
    "CMSHggFormulaA2": ({"p0_": A, "p1_": 2.0, "p2_": A, "p3_": B, **TERMS}, 2.3 * (1 + 0.3 - 1.5 + 0.15 - 1.35)),
    "CMSHggFormulaB1": ({"p0_": A, **TERMS}, 0.003),
    "CMSHggFormulaD1": ({"p0_": A, "p1_": number(0.9)}, 1),
    "RooEFTScalingFunction": (
        {"terms_": [A, B], "offset_": 1.0, "coeffs_": [["a", 2.0], ["a_b", 4.0], ["b_2", 2.0], ["a_c", 7.0]]},
        1 + 0.6 - 1.8 + 4.5,
    ),
    "RooTaylorExpansion": (
        {"_x": [A, B], "_x0": [number(0.1), number(0.5)], "_trackers": [[], [1], [0, 1]], "_terms": np.arange(1.0, 4)},
        1 - 4 - 1.2,
    ),
    "SimpleTaylorExpansion1D": ({"x_": B, "x0_": 0.5, "ci_": np.array([1.0, 2, 3, 0, 0])}, 9),
    "RooSplineND": (
        {"vars_": [A, B], "ndim_": 2, "eps_": 2.0, "axis_pts_": 4.0, "rescaleAxis": True, "w_": np.array([1.0, 3])}
        | {"v_map": [[0, np.array([0.3, 2.3])], [1, np.array([-1.5, 0.5])]], "r_map": [[0, [0, 4]], [1, [0, 8]]]},
        1 + 3 * np.exp(-(4 + 1) / 4),
    ),
    "RooScaleHGamGamLOSM": (LOOPS, ((0.3 * 1.836 + 1.5 * 8.33) / (8.33 - 1.836)) ** 2),
    "RooScaleHGluGluLOSMPlusX": ({**LOOPS, "X_": number(1.0)}, (0.3 + 1 / 1.377) ** 2),
}


@pytest.mark.parametrize("kind", SCALINGS)
def test_scalings(kind):
    members, expected = SCALINGS[kind]
    assert at_start(scope().value(Node(kind, kind, members))) == pytest.approx(expected, rel=2e-3 * ("LOSM" in kind))


def test_a_fine_template_is_rebinned():
    def fine(values):
        return {"values_": np.outer(values, [1.5, 0.5]).ravel(), "binEdges_": np.linspace(0, 4, 9)}

    members = {"rebin_": True, "rebin_cache_": template(NOMINAL), "rebin_scheme_": np.arange(8) // 2}
    function = histogram(list(map(fine, (NOMINAL, DOWN, UP))), cache_=fine(NOMINAL), vmorphs_=[THETA], **members)
    points = [{"theta": theta} for theta in (0, 0.6, -1.1)]
    check(summed(function), lambda theta: NOMINAL + smooth(theta, UP - NOMINAL, DOWN - NOMINAL), points)


@pytest.mark.parametrize("with_mc_statistics", [False, True])
def test_interference_scales_the_nominal_alone(with_mc_statistics):
    forms = np.array([[1.0, 0.2, 0.5], [1, -0.1, 0.3], [1, 0, 0.1], [1, 0.4, 2]])
    members = {"x_": X, "edges_": EDGES, "coefficients_": [number(1.0), variable("c", 0)], "binscaling_": list(forms)}
    storage = list(map(template, (NOMINAL, DOWN, UP)))
    function = histogram(storage, vmorphs_=[THETA], external_morph_=[Node("i", "CMSInterferenceFunc", members)])
    pooled = variable("pooled", 0)
    if with_mc_statistics:
        bins = {"x_": X, "binpars_": [pooled], "bintypes_": [[0], [1], [0], [0]]}
        function = node("CMSHistErrorPropagator", False, funcs_=[function], coeffs_=[number(1.0)], **bins)
    constraint = [node("SimpleGaussianConstraint", x=pooled, mean=0.0, sigma=1.0)] * with_mc_statistics

    def expected(c=0.0, theta=0.0, pooled=0.0):
        shifts = smooth(theta, UP - NOMINAL, DOWN - NOMINAL) + pooled * ERRORS * [0, 1, 0, 0]
        return NOMINAL * (forms @ [1, 2 * c, c * c]) + shifts

    points = [{}, {"c": 0.7, "theta": 0.4}, {"c": -1} | ({"pooled": 0.8} if with_mc_statistics else {})]
    check(node("RooProdPdf", _pdfList=[summed(function), *constraint]), expected, points)


Y = variable("y", 1, 0, 2)


def test_a_parametric_histogram_of_two_variables_has_x_fastest():
    bins = [variable(f"b{index}", index + 1.0) for index in range(4)]
    members = {"x": X, "y": Y, "pars": bins, "bins_x": np.array([0.0, 1, 4]), "bins_y": np.array([0.0, 1, 2])}
    shape = scope(X, Y).shape(Node("h", "RooParametricHist2D", members, True))
    found = shape.pdf({"x": [0.5, 2, 0.5, 2], "y": [0.5, 0.5, 1.5, 1.5]})
    assert found == pytest.approx([0.1, 0.2 / 3, 0.3, 0.4 / 3])


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_conditional_template_is_normalised_in_each_slice(is_declared):
    nominal = {"values_": np.array([0.2, 0.8, 0.6, 0.4]), "binEdgesX_": np.array([0.0, 1, 4]), "binEdgesY_": EDGES[:3]}
    morph = {"sum": {"values_": np.zeros(4)}, "diff": {"values_": np.array([-0.8, 0.8, 0.2, -0.2])}}
    members = {"_x": X, "_y": Y, "_conditional": True, "_cacheNominal": nominal, "_morphs": [morph]}
    members |= {"_coefList": [number(1.0)], "_smoothRegion": 1.0, "_smoothAlgo": 1}
    pdfs = [Node("t", "FastVerticalInterpHistPdf2D2", members, True), node("RooExponential", x=X, c=-1.0)]
    sets = [("cset", ["x"] if is_declared else []), ("", [])]
    shape, x = scope(X, Y).shape(node("RooProdPdf", _pdfList=pdfs, _pdfNSetList=sets)), np.array([0.5, 0.5, 3, 3])
    expected = np.array([0, 1, 0.7, 0.3]) * np.exp(-x) / (1 - np.exp(-4))
    assert shape.pdf({"x": x, "y": [0.5, 1.5, 0.5, 1.5]}) == pytest.approx(expected, abs=1e-8)


def test_ratios_of_pdfs_can_multiply():
    pdfs = [node("RooExponential", x=X, c=slope) for slope in (-1.0, -0.5, -2.0)]
    members = {"_funcList": pdfs, "_coefList": [number(-0.5)], "_quadraticAlgo": -1, "_quadraticRegion": 1}
    shape = scope(X).shape(Node("mixed", "VerticalInterpPdf", members, True))
    assert shape.pdf(1) == pytest.approx(1.5 * np.exp(-1.5) / (1 - np.exp(-6)))


def test_an_integral_over_a_range_that_the_file_lacks_is_refused():
    lists = {"_sumList": [], "_jacList": [], "_intList": [], "_facList": [], "_anaList": [Y]}
    integral = node("RooRealIntegral", False, _function=node("RooExponential", x=Y, c=-1.0), _rangeName="CDF", **lists)
    with pytest.raises(hp.InputError, match="lacks its range 'CDF'"):
        scope(X).value(integral)


def test_no_function_depends_on_an_envelopes_choice():
    index = Node("index", "RooCategory", {"value": 0, "constant": False, "states": {"a": 0, "b": 1}})
    pdfs = [Node(str(slope), "RooExponential", {"x": X, "c": number(slope)}, True) for slope in (-1.0, -0.5)]
    envelope = node("RooMultiPdf", x=index, c=pdfs, corr=[number(1.0)] * 2)
    events = node("RooMultiReal", False, _index=index, _models=[N, number(5.0)])
    with pytest.raises(hp.InputError, match="'index' chooses among the pdfs of an envelope"):
        check(node("RooAddPdf", _pdfList=[envelope], _coefList=[events]), None, [])
