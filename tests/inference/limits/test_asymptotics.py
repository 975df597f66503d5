"""Asymptotic tests, limits and significances against closed forms and published values."""

import math

import numpy as np
import pytest
from scipy.stats import norm
from support.models import codes, counting, gaussian_measurement, on_off

import hepprof as hp

ASYMPTOTIC = {"method": "asymptotic"}


def test_on_off_limits_match_roostats_and_pyhf():
    model = on_off(25, 40, 2.0)
    limit = hp.limit(model, **ASYMPTOTIC)
    assert hp.hypotest(model, 10, **ASYMPTOTIC).cls == pytest.approx(0.257674, rel=1e-5)
    assert limit.observed == pytest.approx(16.0781, rel=1e-4)
    assert limit.expected == pytest.approx([6.2062, 8.4434, 11.9738, 17.2015, 24.0205], rel=1e-4)
    curves = hp.cls_scan(model, [limit.observed, limit.expected[0]], **ASYMPTOTIC)
    assert (curves.observed[0], curves.expected[0, 1]) == pytest.approx((0.05, 0.05), rel=1e-3)


@pytest.mark.parametrize("statistic", ["qtilde", "q"])
@pytest.mark.parametrize("x", [-40, -3, 0.5, 40])
def test_limit_on_a_gaussian_measurement(x, statistic):
    limit = hp.limit(gaussian_measurement(x), statistic=statistic, **ASYMPTOTIC).observed
    assert norm.logcdf(x - limit) - norm.logcdf(x) == pytest.approx(math.log(0.05), abs=1e-3)


@pytest.mark.parametrize(
    ("statistic", "x", "p_value"),
    [
        ("t", -1, 2 * norm.sf(2.5)),
        ("t", 3, 2 * norm.sf(1.5)),
        ("ttilde", -1, norm.sf(2.5) + norm.sf(math.sqrt(2.5**2 - 1))),
        ("q", -1, norm.sf(2.5)),
        ("qtilde", -1, norm.sf(2.5)),
        ("qtilde", 3, 0.5),
    ],
)
def test_p_values_of_each_statistic(statistic, x, p_value):
    result = hp.hypotest(gaussian_measurement(x), 1.5, statistic=statistic, **ASYMPTOTIC)
    assert result.p_value == pytest.approx(p_value, rel=1e-6)


def test_a_limit_is_never_the_edge_of_the_range():
    limit = hp.limit(counting([0.5], [100], [100], bounds=(0, 10)))
    assert limit.observed == pytest.approx(41.80, abs=0.005)
    assert codes(limit) == {"beyond_bound"}


@pytest.mark.parametrize("signal", [1e-2, 1e-5, 1e-9])
def test_cls_of_a_tiny_signal_is_near_one(signal):
    model = counting([signal], [40], [35], [hp.ShapeSys("u", [6])])
    assert hp.hypotest(model, 1.0, **ASYMPTOTIC).cls == pytest.approx(1, abs=3e-3)
    reference = hp.limit(counting([1], [40], [35], [hp.ShapeSys("u", [6])]), **ASYMPTOTIC).observed
    assert hp.limit(model, **ASYMPTOTIC).observed * signal == pytest.approx(reference, rel=1e-4)


def test_the_asymptotic_limit_at_no_events_is_the_known_underestimate():
    assert hp.limit(counting([1], [0.1], [0]), **ASYMPTOTIC).observed == pytest.approx(2.03, abs=0.005)


@pytest.mark.parametrize(
    ("on", "off", "tau", "li_ma"), [(4, 5, 5, 1.9473), (67, 15, 0.5, 3.0429), (2119449, 23650096, 11.21, 6.4048)]
)
def test_significance_is_that_of_li_and_ma(on, off, tau, li_ma):
    assert hp.significance(on_off(on, off, tau), **ASYMPTOTIC).observed == pytest.approx(li_ma, abs=1e-4)


def test_forty_sigma_survives():
    result = hp.significance(gaussian_measurement(40))
    assert result.observed == pytest.approx(40)


def test_a_deficit_has_no_significance():
    result = hp.significance(counting([10], [100], [80]))
    assert (result.observed, result.p_value) == (0, 0.5)


def test_blind_results_do_not_depend_on_the_data():
    first, second = (counting([10], [10], [n], [hp.ShapeSys("u", [2])]) for n in (0, 50))
    significance = hp.significance(first, blind=True, **ASYMPTOTIC)
    assert significance.expected == pytest.approx(2.259997, rel=1e-5)
    assert math.isnan(significance.observed)
    limits = [hp.limit(model, blind=True, **ASYMPTOTIC) for model in (first, second)]
    assert limits[0].expected == limits[1].expected
    assert np.isnan([limit.observed for limit in limits]).all()


def test_a_failed_inner_fit_is_an_error_that_names_it():
    mu, x = hp.Parameter("mu", 0.2), hp.Parameter("x", 0.1)
    model = hp.Model([hp.Term("unstable", mu**2 / 2 + (1 - mu) * x**2)], poi="mu")
    with pytest.raises(hp.FitError, match=r"the fit to .* at mu = .* did not converge"):
        hp.limit(model, **ASYMPTOTIC)


def test_no_sensitivity_is_an_error_not_a_number():
    with pytest.raises(hp.FitError, match="no expected limit"):
        hp.limit(counting([0], [10], [10]))


def test_a_band_that_never_closes_does_not_lose_the_limit():
    efficiency = hp.Parameter("efficiency", 1.0, bounds=(0, None), constraint=hp.constraints.Gaussian(1, 0.33))
    signal = hp.Sample("s", [10], scale=hp.Parameter("mu", 1.0) * efficiency)
    limit = hp.limit(hp.Model([hp.TemplateChannel("c", [100], [signal, hp.Sample("b", [100])])], poi="mu"))
    # Switching the signal off costs 3 standard deviations, and the top of the band needs 3.66.
    assert limit.expected[-1] == math.inf
    assert limit.observed == pytest.approx(limit.expected[2])
    assert codes(limit) == {"open_interval"}
    assert hp.plot(limit).axes
