"""A fit's errors where the curvature does not give them."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from support.envelopes import FREE, alone, single
from support.models import codes

import hepprof as hp


def union_of_parabolas(model, name):
    fits = {function: hp.fit(alone(model, function)) for function in FREE}
    heights = {function: 2 * fit.nll + FREE[function] for function, fit in fits.items()}
    ends = [
        fit.values[name] + side * fit.errors[name] * math.sqrt(room)
        for function, fit in fits.items()
        if (room := 1 + min(heights.values()) - heights[function]) > 0
        for side in (-1, 1)
    ]
    return min(ends), max(ends)


def test_errors_allow_for_an_envelope_s_other_functions():
    widened = 0
    for seed in range(12):
        model = single(seed)
        fit = hp.fit(model)
        for name in ("mu", "B"):
            assert fit.errors[name] == pytest.approx(np.ptp(union_of_parabolas(model, name)) / 2, rel=0.03)
        widened += fit.errors["mu"] > 1.1 * fit.covariance["mu", "mu"] ** 0.5
    assert widened >= 2


def test_a_choice_is_given_by_name_or_position():
    model = single(0)
    by_name, by_position = (hp.fit(model, fix={"family": choice}) for choice in ("cubic", 2))
    assert by_position.choices == {"family": "cubic"}
    assert by_position.values == by_name.values
    assert not by_name.intervals
    for choice in ("cubic", 2, 2.0, np.int64(2)):
        assert hp.nll(model, by_name.values | {"family": choice}) == pytest.approx(by_name.nll)
    with pytest.raises(hp.ModelError, match="envelope 'family'"):
        hp.nll(model, {"family": 3})


def test_the_error_where_an_expectation_reaches_zero():
    """With no events, -ln L is the expectation itself: it rises by a half over half an event."""
    samples = [hp.Sample("s", [2.0], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [3.0])]
    fit = hp.fit(hp.Model([hp.TemplateChannel("sr", [0], samples)], poi="mu"))
    assert "zero_expectation" in codes(fit)
    assert (fit.values["mu"], fit.errors["mu"]) == pytest.approx((-1.5, 0.25), abs=2e-3)
    assert fit.intervals["mu"] == pytest.approx((-1.5, -1.25), abs=2e-3)


def test_the_error_at_a_kink():
    """Both variations add 30 events, so only a smaller signal can be made up for."""
    same_sign = hp.HistoSys("x", up=[430, 430], down=[430, 430], interpolation="linear")
    samples = [
        hp.Sample("s", [20, 0], scale=hp.Parameter("mu", 1.0)),
        hp.Sample("b", [400, 400], systematics=[same_sign]),
    ]
    fit = hp.fit(hp.Model([hp.TemplateChannel("sr", [420, 395], samples)], poi="mu"))

    def rise(mu):
        x = np.linspace(0, 2, 4001)
        on, off = 20 * mu + 400 + 30 * x, 400 + 30 * x
        return (2 * (on - 420 - 420 * np.log(on / 420) + off - 400 - 395 * np.log(off / 400)) + x**2).min() - 1

    assert "kink" in codes(fit)
    assert fit.errors["mu"] == pytest.approx((brentq(rise, 1, 4) - brentq(rise, -3, 1)) / 2, rel=5e-3)


def test_a_fit_lists_the_other_minimum_of_a_coupling():
    """The count allows (1 + c)^2 = 4, and a weak measurement prefers c = 1 to c = -3 by 1 in chi-squared."""
    c = hp.Parameter("c", -2.5)
    count = hp.TemplateChannel("sr", [40000], [hp.Sample("s", [10000], scale=(1 + c) ** 2)])
    fit = hp.fit(hp.Model([count, hp.Term("weak", ((c - 1) / 4) ** 2 / 2)], poi="c"))
    (other,) = fit.other_minima
    assert (fit.values["c"], other.values["c"], other.twice_delta_nll) == pytest.approx((1, -3, 1), abs=1e-3)
    assert codes(fit) == {"other_minimum"}
    assert "1.00 higher in 2 Δ(-ln L): c = -3" in str(fit)
    local = hp.fit(hp.Model([count, hp.Term("weak", ((c - 1) / 4) ** 2 / 2)]), minimizer="local")
    assert local.values["c"] == pytest.approx(-3, abs=1e-3)
    assert not hp.fit(hp.Model([count, hp.Term("strong", (c - 1) ** 2 / 2)])).other_minima
