"""Errors beside parameters that end on a bound."""

import numpy as np
import pytest
from support.models import codes

import hepprof as hp
from hepprof.minimize.covariance import Covariance


def beside_bounds(*beyond, width=0.1):
    """`a` plus each bounded k is measured to `width`; each k alone is measured to be `beyond` past its bound."""
    a, ks = hp.Parameter("a", 1.0), [hp.Parameter(f"k{i}", 0.5, bounds=(0, None)) for i in range(len(beyond))]
    own = sum((k + past) ** 2 / 2 for k, past in zip(ks, beyond, strict=True))
    return hp.Model([hp.Term("t", ((a + sum(ks) - 1) / width) ** 2 / 2 + own)], poi="a")


@pytest.mark.parametrize("width", [0.1, 1.0])
@pytest.mark.parametrize("beyond", [0.01, 0.5, 2.0, 5.0, 20.0])
def test_the_error_is_the_wider_side_of_the_profile_interval(beyond, width):
    # The profile leaves the bound if beyond * width < 1, and is then that of the unbounded Gaussian.
    wider = np.hypot(1, width) * np.hypot(1, beyond) - beyond if beyond * width < 1 else width
    fit = hp.fit(beside_bounds(beyond, width=width))
    assert np.sqrt(fit.covariance["a", "a"]) == pytest.approx(wider, rel=1e-4)
    assert np.isnan(fit.errors["k0"])


@pytest.mark.parametrize("others", [(), (0.7,), (-0.3, 1.5), (1e-3, 1e-3)])
def test_errors_are_continuous_as_a_parameter_reaches_its_bound(others):
    inside, on, past = (hp.fit(beside_bounds(step, *others)).covariance["a", "a"] for step in (-1e-3, 0.0, 1e-3))
    assert [on, past] == pytest.approx([inside, inside], rel=5e-3)


def test_the_sum_that_is_measured_keeps_its_error():
    assert hp.fit(beside_bounds(0.3)).covariance.of(["a", "k0"]).sum() == pytest.approx(0.1**2)


def test_a_flat_direction_that_ends_on_a_bound_is_still_flat():
    a, k = hp.Parameter("a", 1.0), hp.Parameter("k", 0.0, bounds=(0, None))
    assert "flat_direction" in codes(hp.fit(hp.Model([hp.Term("t", (a + k - 1) ** 2)])))


def test_a_covariance_is_read_by_name_or_position():
    matrix = np.array([[2.0, 0.5], [0.5, 1.0]])
    covariance = Covariance.of_matrix(["a", "b", "c"], matrix, [9.0])
    assert covariance["a", "b"] == covariance[0, 1] == 0.5
    assert covariance["c"].tolist() == covariance[-1].tolist() == [0, 0, 9]
    assert covariance[:2, :2].tolist() == matrix.tolist()
    assert covariance.log_determinant() == pytest.approx(np.log(1.75 * 9))
