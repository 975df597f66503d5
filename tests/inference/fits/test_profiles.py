"""Scans, intervals and contours against closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats
from support.models import codes, counting, linear_gaussian, on_off, random_templates

import hepprof as hp

COVARIANCE = np.array([[4, 1.5, 0.5], [1.5, 1, 0.2], [0.5, 0.2, 9]])
GAUSSIAN = linear_gaussian(COVARIANCE, [1, 2, 3])


def test_scan_of_a_gaussian():
    scan = hp.scan(GAUSSIAN)
    offsets = scan.values - 1
    assert (offsets[0], offsets[-1]) == pytest.approx((-6.4, 6.4))
    np.testing.assert_allclose(scan.twice_delta_nll, offsets**2 / 4, atol=1e-8)
    np.testing.assert_allclose(scan.parabola, offsets**2 / 4, atol=1e-8)
    np.testing.assert_allclose(scan.fixed_nuisances, offsets**2 * np.linalg.inv(COVARIANCE)[0, 0], atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_scan_equals_fits_from_scratch_in_the_order_given(seed):
    model, values = random_templates(seed), [2.0, -0.5, 0.7, 2.0, 3.5]
    separate = [2 * (hp.fit(model, fix={"mu": value}).nll - hp.fit(model).nll) for value in values]
    np.testing.assert_allclose(hp.scan(model, "mu", values).twice_delta_nll, separate, atol=1e-5)


def test_scan_is_infinite_where_the_data_are_impossible():
    curve = hp.scan(counting([1], [2], [3]), "mu", [-3, -1]).twice_delta_nll
    assert curve == pytest.approx([math.inf, 2 * (1 - 3 + 3 * math.log(3))])


def test_scan_of_a_sum_of_parameters():
    values = np.array([0.0, 2.0, 7.0])
    scan = hp.scan(GAUSSIAN, GAUSSIAN.parameters["p0"] + GAUSSIAN.parameters["p1"], values)
    np.testing.assert_allclose(scan.twice_delta_nll, (values - 3) ** 2 / COVARIANCE[:2, :2].sum(), rtol=1e-3)
    assert np.isnan(scan.fixed_nuisances).all()


def test_scan_refuses_values_beyond_the_bounds():
    with pytest.raises(hp.ModelError, match="cannot be -1"):
        hp.scan(on_off(8, 15, 5), "s", [-1, 1])


def test_a_conditional_fit_below_the_global_one_restarts_it():
    x = hp.Parameter("x", 1.0)
    model = hp.Model([hp.Term("wells", 2 * (x**2 - 1) ** 2 + 0.5 * x)], poi="x")
    values = np.linspace(-1.5, 1.5, 31)
    fine = np.linspace(-1.5, 1.5, 300001)
    scan = hp.scan(model, "x", values)
    exact = 2 * (2 * (values**2 - 1) ** 2 + 0.5 * values - (2 * (fine**2 - 1) ** 2 + 0.5 * fine).min())
    np.testing.assert_allclose(scan.twice_delta_nll, exact, atol=1e-6)
    assert scan.best_fit < 0


@pytest.mark.parametrize(
    ("on", "off", "tau", "cl", "rolke"),
    [(8, 15, 5, 0.95, (0.277, 12.022)), (10, 3, 2.5, 0.95, (3.512, 16.432)), (5, 10, 2.5, 0.9, (0, 5.966))],
)
def test_on_off_intervals_match_trolke(on, off, tau, cl, rolke):
    interval = hp.interval(on_off(on, off, tau), cl=cl, method="profile")
    assert (interval.lower, interval.upper) == pytest.approx(rolke, abs=1e-3)
    assert ("open_interval" in codes(interval)) == (rolke[0] == 0)


def test_an_interval_that_never_closes_is_infinite():
    x = hp.Parameter("x", 0.5)
    interval = hp.interval(hp.Model([hp.Term("plateau", -0.3 * hp.exp(-(x**2)))], poi="x"))
    assert (interval.lower, interval.upper) == (-math.inf, math.inf)


def test_scan_of_two_parameters():
    scan = hp.scan2d(GAUSSIAN, "p0", "p1", points=5)
    offsets = np.stack(np.meshgrid(scan.x_values - 1, scan.y_values - 2, indexing="ij"), axis=-1)
    exact = (offsets @ np.linalg.inv(COVARIANCE[:2, :2]) * offsets).sum(axis=-1)
    np.testing.assert_allclose(scan.twice_delta_nll, exact, atol=1e-7)
    np.testing.assert_allclose(scan.parabola, exact, atol=1e-7)


def test_contours_of_a_gaussian_are_its_ellipses():
    contours = hp.contour(GAUSSIAN, "p0", "p1", cl=[0.68, 0.95], points=30)
    for cl, curve in zip(contours.cl, contours.curves, strict=True):
        offsets = curve - [1, 2]
        chi2 = (offsets @ np.linalg.inv(COVARIANCE[:2, :2]) * offsets).sum(axis=1)
        np.testing.assert_allclose(chi2, stats.chi2.ppf(cl, 2), rtol=1e-3)


def test_a_bent_contour_encloses_the_right_area():
    x, y = hp.Parameter("x", 0.1), hp.Parameter("y", 0.1)
    (curve,) = hp.contour(hp.Model([hp.Term("banana", (x**2 + (y - x**2) ** 2) / 2)]), "x", "y", cl=0.95).curves
    area = (curve[:-1, 0] * curve[1:, 1] - curve[1:, 0] * curve[:-1, 1]).sum() / 2
    assert area == pytest.approx(math.pi * stats.chi2.ppf(0.95, 2), rel=0.02)  # a shear keeps areas


def test_the_contour_of_a_ring_has_both_edges():
    x, y = hp.Parameter("x", 1.0), hp.Parameter("y", 1.0)
    contour = hp.contour(hp.Model([hp.Term("ring", 50 * (x**2 + y**2 - 1) ** 2)]), "x", "y", cl=0.95, points=24)
    (curve,) = contour.islands[0]
    assert (curve**2).sum(axis=1) == pytest.approx(1 + stats.chi2.ppf(0.95, 2) ** 0.5 / 10, abs=1e-3)
    assert np.hypot(*np.diff(curve, axis=0).T).max() < 0.5
    ((hole,),) = contour.holes
    assert (hole**2).sum(axis=1) == pytest.approx(1 - stats.chi2.ppf(0.95, 2) ** 0.5 / 10, abs=1e-3)
    assert np.ptp(hole, axis=0) == pytest.approx(2 * np.hypot(*hole[0]), rel=0.02)
    assert "hole" in codes(contour)


def test_a_tilted_ring_has_a_hole_only_at_the_level_that_closes_it():
    """The far side of the ring is at 2 Δ(-ln L) = 4, between the two levels."""
    x, y = hp.Parameter("x", 1.0), hp.Parameter("y", 1.0)
    model = hp.Model([hp.Term("ring", 20 * (x**2 + 4 * y**2 - 1) ** 2 - x)])
    contour = hp.contour(model, "x", "y", cl=[0.68, 0.95], points=24, workers=1)
    assert [len(holes) for holes in contour.holes] == [0, 1]
    rises = [2 * (hp.nll(model, {"x": a, "y": b}) - hp.fit(model).nll) for a, b in contour.holes[1][0]]
    assert rises == pytest.approx([stats.chi2.ppf(0.95, 2)] * 25, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_an_interval_along_a_level_and_curved_valley_is_open(seed):
    """The data fix only j and mu + k j, so mu can be anything."""
    random, (mu, k, j) = np.random.default_rng(seed), (hp.Parameter(name, 1.0) for name in ("mu", "k", "j"))
    s, b = 10 ** random.uniform(0, 4) * random.uniform(0.1, 1, (2, 2))
    samples = [hp.Sample("s", s, scale=mu + k * j), hp.Sample("b", b, scale=j)]
    model = hp.Model([hp.TemplateChannel("c", random.poisson(s * 2 + b) + 3, samples)], poi="mu")
    found = hp.interval(model, method="profile")
    assert (found.lower, found.upper) == (-math.inf, math.inf)


@pytest.mark.parametrize("measured", [(3, 0.7), (10, 0.5)])
def test_a_ratio_with_a_weak_denominator_has_the_two_pieces_of_fieller(measured):
    a, b = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
    found = hp.interval(hp.Model([hp.MultivariateGaussian("g", [a, b], np.eye(2), measured)]), a / b, method="profile")
    x, y = measured
    ends = sorted(np.roots([y**2 - 1, -2 * x * y, x**2 - 1]))
    assert np.ravel(found.intervals) == pytest.approx([-math.inf, *ends, math.inf], rel=2e-3)


def test_a_contour_follows_a_bound():
    contours = hp.contour(GAUSSIAN.with_parameter("p0", bounds=(0, None)), "p0", "p1", cl=0.95)
    assert contours.curves[0][:, 0].min() == 0
    assert "open_contour" in codes(contours)


def coupling_model(start, second_bin):
    """Events ∝ (c - 2)², which c = -3 and c = 7 explain alike. A second bin that grows with c can break the tie."""
    c = hp.Parameter("c", start)
    samples = [
        hp.Sample("interference", [4, 0], scale=c * c - 4 * c + 4),
        hp.Sample("linear", [0, second_bin], scale=c),
        hp.Sample("background", [20, 100]),
    ]
    return hp.Model([hp.TemplateChannel("sr", [120, 100 + 7 * second_bin], samples)], poi="c")


@pytest.mark.parametrize("start", [-50, -3, 0, 2, 30])
def test_the_lower_minimum_of_a_quadratic_scale_is_found_from_any_start(start):
    assert hp.fit(coupling_model(start, 3)).values["c"] == pytest.approx(7, abs=1e-3)


def test_both_solutions_of_a_quadratic_scale_are_in_the_interval_and_the_posterior():
    model = coupling_model(0, 0)
    counts = hp.interval(counting([4], [20], [120]), method="profile")
    low, high = math.sqrt(counts.lower), math.sqrt(counts.upper)
    assert np.ravel(hp.interval(model, method="profile").intervals) == pytest.approx(
        [2 - high, 2 - low, 2 + low, 2 + high], abs=1e-4
    )
    posterior = hp.marginal(model, cl=0.5)
    assert (posterior.lower, posterior.upper) == pytest.approx((-3, 7), abs=0.03)


def test_an_interval_whose_best_fit_is_at_infinity():
    psi, eta = hp.Parameter("psi", 0.0), hp.Parameter("eta", 1.0)
    channels = [
        hp.TemplateChannel(name, [count], [hp.Sample("rate", [1], scale=hp.exp(eta + sign * psi / 2))])
        for name, count, sign in (("a", 8, 1), ("b", 0, -1))
    ]
    interval = hp.interval(hp.Model(channels, poi="psi"), method="profile")
    assert (interval.lower, interval.upper) == pytest.approx((-math.log(math.expm1(1 / 16)), math.inf), abs=1e-3)


def test_a_level_profile_rises_where_a_free_background_is_used_up():
    mu, k = hp.Parameter("mu", 1.0, bounds=(0, None)), hp.Parameter("k", 1.0, bounds=(0, None))
    samples = [hp.Sample("signal", [10.0], scale=mu), hp.Sample("background", [1e6], scale=k)]
    model = hp.Model([hp.TemplateChannel("c", [1e6], samples)], poi="mu")
    assert hp.interval(model, method="profile").upper == pytest.approx((1e6 + 1e3) / 10, abs=0.2)
    assert hp.limit(model, method="asymptotic").expected[2] == pytest.approx((1e6 + 1960) / 10, abs=0.5)


def test_a_huge_curvature_at_zero_signal_does_not_hide_the_limit():
    """Far out in the background's tail any event would be signal, so the information at no signal has no bound."""
    t = hp.Observable("t", -5, 30)
    slow, prompt = hp.shapes.DecayGaussian(t, 2.0, 0, 1.0), hp.shapes.Gaussian(t, 0, 1.0)
    components = [hp.Component("s", slow, hp.Parameter("s", 10.0)), hp.Component("b", prompt, hp.Parameter("b", 1e3))]
    model = hp.Model([hp.UnbinnedChannel("c", prompt.sample(1000, seed=1), components)], poi="s")
    median = hp.limit(model, method="asymptotic", blind=True).expected[2]
    grid = np.linspace(-5, 30, 7001)

    def twice_delta(b):
        expected, seen = median * slow.pdf(grid) + b * prompt.pdf(grid), 1000 * prompt.pdf(grid)
        return 2 * np.trapezoid(special.kl_div(seen, expected), grid)

    assert optimize.minimize_scalar(twice_delta, (990, 1000)).fun == pytest.approx(1.96**2, rel=2e-3)
