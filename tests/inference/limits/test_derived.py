"""Intervals of formulas of parameters."""

import math

import numpy as np
import pytest
from scipy import optimize, stats
from support.models import linear_gaussian

import hepprof as hp

A, B = (hp.Parameter(name, 1.0, bounds=(0, None)) for name in "ab")


def two_counts(first, second):
    samples = [hp.Sample("a", [1, 0], scale=A), hp.Sample("b", [0, 1], scale=B)]
    return hp.Model([hp.TemplateChannel("c", [first, second], samples)])


@pytest.mark.parametrize("correlation", [0.3, -0.99999])
def test_a_sum_of_correlated_gaussians(correlation):
    found = hp.interval(linear_gaussian([[1, correlation], [correlation, 1]], [1, 2]), "p0 + p1")
    error = math.sqrt(2 + 2 * correlation)
    assert (found.parameter, found.best_fit) == ("p0 + p1", pytest.approx(3, abs=1e-3 * error))
    assert (found.lower, found.upper) == pytest.approx((3 - error, 3 + error), abs=1e-3 * error)


def test_a_share_of_two_counts_has_the_binomial_interval():
    def rise(share):
        return 2 * (stats.binom.logpmf(150, 400, 150 / 400) - stats.binom.logpmf(150, 400, share)) - 1

    found = hp.interval(two_counts(150, 250), A / (A + B))
    assert found.method == "profile"
    assert (found.lower, found.upper) == pytest.approx(
        [optimize.brentq(rise, *ends) for ends in ((0.2, 0.375), (0.375, 0.6))], rel=1e-4
    )


def test_a_total_stops_at_the_bounds_of_its_terms():
    model = hp.Model([hp.MultivariateGaussian("ab", [A, B], np.eye(2), [0.2, 0.2])])
    found = hp.interval(model, A + B)
    assert (found.lower, found.lower_cut, found.upper_cut) == (0, "bound", "")
    assert found.upper == pytest.approx(0.4 + math.sqrt(2), rel=1e-3)


def test_a_total_of_few_events_is_constructed():
    found = hp.interval(two_counts(0, 1), A + B, cl=0.9)
    assert found.method == "feldman-cousins"
    assert (found.lower, found.upper) == pytest.approx((0.11, 4.36), abs=0.1)  # table IV of Feldman and Cousins


def test_a_quantity_of_held_parameters_is_refused():
    with pytest.raises(hp.ModelError, match="does not depend on any free parameter"):
        hp.interval(two_counts(100, 100), 2 * A, fix={"a": 100})
