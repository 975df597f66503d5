"""Templates that a variation pushes onto their floor, and bins that a shift pushes below zero."""

import numpy as np
import pytest

import hepprof as hp


def floored(observed, lower):
    """The second bin holds 2 (1 + x) events down to x = -1, and the first falls with x."""
    variation = hp.HistoSys("x", up=[100 - lower, 4], down=[100 + lower, 0])
    sample = hp.Sample("top", [100, 2], systematics=[variation], morphing=hp.Morphing(floor=1e-9))
    return hp.Model([hp.TemplateChannel("sr", [observed, 0], [sample])])


@pytest.mark.parametrize("observed", [95, 100, 110])
def test_a_fit_can_end_in_the_corner_at_a_floor(observed):
    fit = hp.fit(floored(observed, 3))
    assert fit.values["x"] == pytest.approx(-1, abs=0.003)
    assert [warning.code for warning in fit.warnings] == ["kink"]


def test_the_corner_is_exact_outside_fits():
    model = floored(100, 0)
    assert hp.nll(model, {"x": -0.999}) - hp.nll(model, {}) == pytest.approx(0.002 - 2 + 0.999**2 / 2, abs=1e-9)


def test_a_shifted_bin_expects_no_less_than_nothing():
    sample = hp.Sample("top", np.array([1.0]), variances=[4.0])
    model = hp.Model([hp.TemplateChannel("sr", [0], [sample], mc_stat="scaled")])
    assert hp.nll(model, {"staterror_sr[0]": -2}) - hp.nll(model, {}) == pytest.approx(2 - 1)
