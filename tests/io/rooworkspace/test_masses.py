"""Shapes between those that are stored, against the definitions worked out by root finding."""

import numpy as np
import pytest
from scipy import optimize, stats
from support.combine_nodes import (
    COUNTS,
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
    model_with,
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

MASS, POINTS = variable("MH", 108, 90, 150), np.array([100.0, 120, 130])
STORED = np.array([NOMINAL, [12.0, 25, 10, 5], [3.0, 9, 30, 18]])
MASSES = [108, 93, 100.5, 113.7, 120, 121.3, 129, 140]


def distribution(contents, edges=EDGES):
    return lambda x: np.interp(x, edges, np.append(0, np.cumsum(contents)))


def by_quantiles(stored, mass, edges=EDGES):
    weights = [np.interp(mass, POINTS, row) for row in np.eye(3)]

    def place(level):
        return weights @ np.array([np.interp(level, np.append(0, np.cumsum(row)) / row.sum(), edges) for row in stored])

    levels = [0, *(optimize.brentq(lambda y, e=e: place(y) - e, 0, 1, xtol=1e-14) for e in edges[1:-1]), 1]
    return np.diff(levels) * (weights @ stored.sum(axis=1))


def by_moments(stored, mass, is_curved):
    mass, centres = np.clip(mass, 100, 130), EDGES[:-1] + 0.5
    weights = [
        np.polyfit(POINTS - mass, row, 2)[-1] if is_curved else np.interp(mass, POINTS, row) for row in np.eye(3)
    ]
    means = np.array([np.average(centres, weights=row) for row in stored])
    variances = np.array([np.cov(centres, aweights=row, ddof=0) for row in stored])
    places = means[:, None] + np.outer(variances / (weights @ variances), EDGES - weights @ means)
    return (weights @ np.array([np.diff(distribution(row)(x)) for row, x in zip(stored, places, strict=True)])).clip(
        1e-9
    )


def moving(mass, method, *rows, **members):
    """`rows` are the templates at all masses of the nominal, and of down and up."""
    storage = [template(own[point]) for point in range(3) for own in rows or [STORED]]
    return histogram(storage, hmorphs_=[mass], hpoints_=[POINTS], htype_=method, **members)


def with_background(function):
    terms = [function, histogram([template(NOMINAL)])]
    return node("RooRealSumPdf", _funcList=terms, _coefList=[variable("r", 1), number(1.0)], _extended=True)


@pytest.mark.parametrize(
    ("mass", "method", "expected"),
    [
        (90, 1, [8, 8, 0, 0]),
        (130, 1, [0, 0, 24, 24]),
        (110, 1, [0, 16, 16, 0]),
        (105, 1, [6, 12, 6, 0]),
        (111, 0, [0, 0, 24, 24]),
    ],
)
def test_a_template_moves_with_a_constant_mass(mass, method, expected):
    """A flat block slides along, and its sum is linear in the mass."""
    storage = [template(np.array(row)) for row in ([8.0, 8, 0, 0], [0.0, 0, 24, 24])]
    block = histogram(storage, hmorphs_=[number(mass)], hpoints_=[np.array([100.0, 120])], htype_=method)
    check(with_background(block), lambda r: r * np.array(expected) + NOMINAL, [{"r": 1}, {"r": 0.3}, {"r": 2}])


@pytest.mark.parametrize(
    ("method", "setting", "expected"),
    [
        (1, 0, by_quantiles),
        (2, 0, lambda stored, mass: by_moments(stored, mass, False)),
        (2, 1, lambda stored, mass: by_moments(stored, mass, True)),
    ],
)
def test_a_mass_can_be_constant_or_float(method, setting, expected):
    floating = with_background(moving(MASS, method, mtype_=setting))
    check(floating, lambda MH: expected(STORED, MH) + NOMINAL, [{"MH": mass} for mass in MASSES])
    constant = with_background(moving(number(113.7), method, mtype_=setting))
    check(constant, lambda r: r * expected(STORED, 113.7) + NOMINAL, [{"r": 1}, {"r": 0.3}, {"r": 2}])


@pytest.mark.parametrize("seed", range(4))
def test_with_empty_bins_a_floating_mass_gives_what_a_constant_one_does(seed):
    random = np.random.default_rng(seed)
    stored = random.uniform(5, 20, (3, 4)) * random.permuted(np.tile([1, 1, 0, seed % 2], (3, 1)), axis=1)
    floating = model_with(with_background(moving(MASS, 1, stored)))
    for mass in random.uniform(100, 130, 6):
        constant = model_with(with_background(moving(number(mass), 1, stored)))
        assert hp.nll(floating, {"MH": mass}) == pytest.approx(hp.nll(constant, {}), abs=1e-7)


@pytest.mark.parametrize("is_log", [False, True])
def test_variations_and_mc_statistics_follow_a_floating_mass(is_log):
    rows, pooled = (STORED, STORED * DOWN / NOMINAL, STORED * UP / NOMINAL), variable("pooled", 0)
    members = {"x_": X, "binpars_": [pooled], "bintypes_": [[0], [1], [0], [0]], "coeffs_": [number(1.0)]}
    function = moving(MASS, 1, *rows, vmorphs_=[THETA], vtype_=int(is_log))
    pdfs = [summed(node("CMSHistErrorPropagator", False, funcs_=[function], **members))]

    def expected(MH, theta=0.0, pooled=0.0):
        nominal, down, up = (by_quantiles(own, MH) for own in rows)
        scaled = nominal * np.exp(smooth(theta, np.log(up / nominal), np.log(down / nominal)))
        shifted = nominal + smooth(theta, up - nominal, down - nominal)
        return (scaled * nominal.sum() / scaled.sum() if is_log else shifted) + pooled * ERRORS * [0, 1, 0, 0]

    points = [{"MH": 108}, {"MH": 125, "theta": 0.6}, {"MH": 103, "theta": -1.2, "pooled": 0.8}]
    check(
        node("RooProdPdf", _pdfList=[*pdfs, node("SimpleGaussianConstraint", x=pooled, mean=0.0, sigma=1.0)]),
        expected,
        points,
    )


def test_a_floating_mass_is_fitted():
    def nll(mass):
        shares = by_quantiles(STORED, mass)
        return -COUNTS @ np.log(shares / shares.sum())

    best = optimize.minimize_scalar(nll, bounds=(100, 130), options={"xatol": 1e-6}).x
    assert hp.fit(model_with(summed(moving(MASS, 1)))).values["MH"] == pytest.approx(best, abs=0.05)


def test_a_mass_that_picks_the_closest_template_cannot_float():
    with pytest.raises(hp.InputError, match="the mass must be constant"):
        model_with(summed(moving(MASS, 0)))


FINE_EDGES = np.linspace(100, 180, 9)
FINE = np.array([np.outer(row, [0.6, 0.4]).ravel() / row.sum() for row in STORED])
TILT = np.array([3, 1, 0, 0, -1, 1, -2, -2]) / 50


def morphing_pdf(mass, parameters=(), can_morph=True):
    """It lists its masses from the highest down."""
    morphs = [{"sum": {"values_": 0 * TILT}, "diff": {"values_": 2 * TILT}}] * len(parameters)
    common = {"_x": variable("fine", 0), "_coefList": list(parameters), "_morphs": morphs, "_smoothRegion": 1.0}
    cached = ({"values_": row, "binEdges_": np.arange(9.0)} for row in FINE[::-1])
    pdfs = [
        Node("t", "FastVerticalInterpHistPdf2", common | {"_cacheNominal": c, "_smoothAlgo": 1}, True) for c in cached
    ]
    members = {"x_": X, "mh_": mass, "pdfs_": pdfs, "masses_": POINTS[::-1], "can_morph_": can_morph}
    members |= {"morph_axis_": {"fXmin": 100, "fXmax": 180, "fXbins": FINE_EDGES}, "target_axis_": {"fNbins": 4}}
    return node("RooAddPdf", _pdfList=[node("RooMorphingPdf", rebin_=np.arange(8) // 2, **members)], _coefList=[N])


def test_a_morphing_pdf_moves_its_fine_bins():
    def expected(MH=113.7, n=60):
        return n * by_quantiles(FINE, MH, FINE_EDGES).reshape(4, 2).sum(axis=1)

    check(morphing_pdf(MASS), expected, [{"MH": mass} for mass in MASSES])
    check(morphing_pdf(number(113.7)), expected, [{"n": 60}, {"n": 40}])


@pytest.mark.parametrize(("mass", "can_morph"), [(120.0, True), (117.0, False)])
def test_a_morphing_pdf_floors_its_fine_bins(mass, can_morph):
    def expected(theta):
        fine = (FINE[1] + theta * TILT).clip(1e-9)
        return 60 * fine.reshape(4, 2).sum(axis=1) / fine.sum()

    check(morphing_pdf(number(mass), [THETA], can_morph), expected, [{"theta": theta} for theta in (0, -1.5, 1.2)])


def test_a_morphing_pdf_with_variations_stays_at_its_masses():
    with pytest.raises(hp.InputError, match="its mass must be one of theirs"):
        model_with(morphing_pdf(number(117.0), [THETA]))


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
def test_the_quantiles_of_two_gaussians_give_a_gaussian(alpha):
    ends = {
        "pdf1": node("RooGaussian", x=X, mean=1.0, sigma=0.02),
        "pdf2": node("RooGaussian", x=X, mean=2.5, sigma=0.2),
    }
    shape = scope(X).shape(node("RooIntegralMorph", x=X, alpha=variable("alpha", 0.5, 0, 1), **ends))
    expected = stats.norm(2.5 - 1.5 * alpha, 0.2 - 0.18 * alpha)
    places = expected.ppf([1e-5, 0.2, 0.5, 0.97])
    assert shape.pdf(places, {"alpha": alpha}) == pytest.approx(expected.pdf(places), rel=1e-4)
