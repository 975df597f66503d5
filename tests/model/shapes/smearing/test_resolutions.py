"""Decays under several Gaussians and a spline acceptance, against direct integration."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.interpolate import BSpline
from support.shape_cases import assert_exact_derivatives, p, single

import hepprof as hp

T, Q, ERROR = hp.Observable("t", -1.5, 6), hp.Category("q", [-1, 1]), hp.Observable("error", 0.05, 0.4)
KNOTS, COEFFICIENTS = [-1, 0.2, 1, 4], [0.2, 0.3, 0.8, 1, 0.9, 0.7]
TERMS = {"delta_m": 3.0, "delta_gamma": -0.3, "cosh": 1.1, "sinh": -0.5, "cos": 0.4, "sin": -0.6}
NODES, WEIGHTS = np.polynomial.legendre.leggauss(80)
shapes = hp.shapes


def acceptance(t):
    spline, inside = BSpline(np.pad(KNOTS, 3, "edge"), COEFFICIENTS, 3), np.clip(t, -1, 4)
    return spline(inside) + spline(inside, 1) * (t - inside)


def rate(t, error, two_sided, is_accepted):
    found = 0.0
    for share, bias, sigma in (0.7, 0.05, error), (0.3, -0.1, 2 * error):
        for limits in [(0, None), (None, 0)][: 1 + two_sided]:
            low, high = np.clip([t - bias - 9 * sigma, t - bias + 9 * sigma], *limits)
            u = low + (high - low) * (NODES + 1) / 2
            true = 1.1 * np.cosh(-0.15 * u) - 0.5 * np.sinh(-0.15 * u) + 0.4 * np.cos(3 * u) - 0.6 * np.sin(3 * u)
            gaussian = np.exp(-0.5 * ((t - u - bias) / sigma) ** 2) / sigma
            found += share * (high - low) * WEIGHTS @ (np.exp(-abs(u) / 1.5) * true * gaussian)
    return found * (acceptance(t) if is_accepted else 1)


def decay(two_sided, is_accepted, error=ERROR):
    spline = shapes.Spline(T, KNOTS, COEFFICIENTS) if is_accepted else None
    resolution = {"bias": [0.05, -0.1], "sigma": [error, 2 * error], "fractions": [0.7]}
    return shapes.Decay(T, 1.5, **resolution, **TERMS, acceptance=spline, two_sided=two_sided)


@pytest.mark.parametrize(("two_sided", "is_accepted"), [(False, True), (True, False), (True, True)])
def test_the_closed_form_is_the_integral(two_sided, is_accepted):
    shape, at, options = decay(two_sided, is_accepted), np.linspace(-1.4, 5.9, 70), (0.2, two_sided, is_accepted)
    part, whole = (integrate.quad(rate, -1.5, end, options, points=KNOTS[:2])[0] for end in (0.6, 6))
    exact = [rate(t, *options) / whole for t in at]
    assert shape.pdf({"t": at, "error": 0.2}) == pytest.approx(exact, rel=1e-8)  # from the table of integrals
    assert shape.pdf({"t": at[:3], "error": 0.2}) == pytest.approx(exact[:3], rel=1e-8)
    assert shape.cdf({"t": 0.6, "error": 0.2}) == pytest.approx(part / whole, rel=1e-8)


def test_events_follow_the_density():
    shape, edges = decay(True, True), np.linspace(-1.5, 6, 31)
    counts = np.histogram(shape.sample(40_000, 1, given={"error": 0.2})["t"], edges)[0]
    assert stats.chisquare(counts, 40_000 * np.diff(shape.cdf({"t": edges, "error": 0.2}))).pvalue > 0.01


def test_derivatives_include_the_acceptance_and_the_resolution():
    spline = shapes.Spline(T, KNOTS, [0.2, p("a", 0.3), 0.8, 1, 0.9, 0.7])
    resolution = {"bias": p("bias", 0.1) * ERROR, "sigma": [p("k", 1.1) * ERROR, 2 * ERROR], "fractions": [p("f", 0.7)]}
    shape = shapes.Decay([T, Q], p("tau", 1.5), **resolution, delta_m=p("dm", 3), sin=0.5 * Q, acceptance=spline)
    assert_exact_derivatives(shape, given={"error": np.linspace(0.06, 0.39, 200)})


def test_the_asimov_set_of_many_observables_has_the_expected_error():
    eta = hp.Observable("eta", 0, 0.5)
    tagged = shapes.Decay([T, Q], 1.5, 0, ERROR, delta_m=1, sin=Q * (1 - 2 * eta) * p("S", 0), two_sided=True)
    shape = tagged * shapes.Uniform(ERROR) * shapes.Uniform(eta)
    events = shape.sample(20_000, seed=1)
    scores = shape.pdf(events, {"S": 1}) / shape.pdf(events) - 1
    fit = hp.fit(hp.asimov(single(shape, events, 1000)), minimizer="local")
    assert fit.errors["S"] == pytest.approx((1000 * np.mean(scores**2)) ** -0.5, rel=0.02)


def test_a_spline_is_a_density():
    spline, at = shapes.Spline(T, KNOTS, [p("a", 0.2), *COEFFICIENTS[1:]]), np.linspace(-1.5, 6, 20)
    assert spline.pdf(at) == pytest.approx(acceptance(at) / integrate.quad(acceptance, -1.5, 6, points=KNOTS)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": [0.1, 0.2]}, "one fraction fewer"),
        ({"sigma": 0.1, "fractions": [0.5]}, "one fraction fewer"),
        ({"sigma": 0.1, "acceptance": T**2}, "must be a Spline"),
    ],
)
def test_a_wrong_resolution_or_acceptance_is_refused(options, message):
    with pytest.raises(hp.ModelError, match=message):
        shapes.Decay(T, 1.5, 0, **options)
