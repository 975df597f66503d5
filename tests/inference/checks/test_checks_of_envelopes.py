"""The checks of a review under an envelope, against models that have one of its functions alone."""

import numpy as np
import pytest
from support.envelopes import FREE, M, alone, channel, single
from support.models import codes

import hepprof as hp


def by_function(model):
    fits = {name: hp.fit(alone(model, name)) for name in FREE}
    lowest = min(2 * fit.nll + FREE[name] for name, fit in fits.items())
    return fits, {name: 2 * fit.nll + FREE[name] - lowest for name, fit in fits.items()}


@pytest.mark.parametrize("seed", range(4))
def test_an_envelope_is_one_entry_of_the_ranking(seed):
    model = single(seed)
    (fits, rises), result = by_function(model), hp.impacts(model, workers=1)
    best, entry = min(rises, key=rises.get), result.impacts["family"]
    changes = {name: fit.values["mu"] - fits[best].values["mu"] for name, fit in fits.items()}
    assert entry.chosen == best
    for name in FREE:
        assert entry.functions[name] == pytest.approx((changes[name], rises[name]), abs=2e-3)
    allowed = [change for name, change in changes.items() if rises[name] <= 1]
    assert entry.post_fit == pytest.approx((min(allowed), max(allowed)), abs=2e-3)
    plain = hp.impacts(alone(model, best), workers=1).impacts
    assert set(result.impacts) == {*plain, "family"}
    for name, impact in plain.items():
        assert result.impacts[name].post_fit == pytest.approx(impact.post_fit, abs=3e-3)
    assert not codes(result)


@pytest.mark.parametrize("seed", range(4))
def test_an_envelope_is_one_entry_of_the_breakdown(seed):
    model = single(seed)
    (_, rises), result = by_function(model), hp.breakdown(model, workers=1)
    plain = hp.breakdown(alone(model, min(rises, key=rises.get)), workers=1)
    pieces = hp.fit(model).envelope_intervals
    total = np.array([result.best_fit - pieces[0][0], pieces[-1][1] - result.best_fit])
    share = result.groups["envelope family"]
    assert (result.total.down, result.total.up) == pytest.approx(total, abs=2e-3)
    assert np.hypot([share.down, share.up], [plain.total.down, plain.total.up]) == pytest.approx(total, abs=2e-3)
    assert share.shifted >= 0
    assert result.total.shifted == pytest.approx(hp.fit(model).errors["mu"])
    assert result.statistical.up == pytest.approx(plain.statistical.up, abs=2e-3)
    assert result.systematic.shifted == pytest.approx(plain.systematic.shifted, rel=1e-2)


@pytest.mark.parametrize("binned", [True, False])
@pytest.mark.parametrize("name", ["power", "cubic"])
def test_a_fixed_choice_is_the_plain_model(name, binned):
    model = single(1, binned=binned)
    plain, options = alone(model, name), {"fix": {"family": name}, "workers": 1}
    test, expected = hp.goodness_of_fit(model, **options), hp.goodness_of_fit(plain, workers=1)
    assert (test.dof, test.channels["gg"].dof) == (test.bins - 2 - FREE[name],) * 2
    assert test.statistic == pytest.approx(expected.statistic, abs=1e-2)
    assert set(hp.impacts(model, method="covariance", **options).impacts) == set(plain.parameters) - {"mu"}
    assert not hp.breakdown(model, **options).groups


def test_several_categories():
    model = hp.Model([channel(0, "_a"), channel(3, "_b")], poi="mu")
    fit, test = hp.fit(model), hp.goodness_of_fit(model, workers=1)
    assert test.dof == 80 - 3 - sum(FREE[name] for name in fit.choices.values())
    assert [test.channels[f"gg_{tag}"].dof for tag in "ab"] == [39 - FREE[fit.choices[f"family_{tag}"]] for tag in "ab"]
    assert hp.goodness_of_fit(model, toys=25, workers=1).statistic == pytest.approx(test.statistic)
    assert hp.compatibility(model, workers=1).dof == 1
    assert set(fit.pulls) == {"lumi", "scale"}
    assert {"envelope family_a", "envelope family_b"} < set(hp.breakdown(model, workers=1).groups)
    assert set(hp.impacts(model.mask("gg_b"), of="family*", workers=1).impacts) == {"family_a"}


def test_the_summary_names_the_functions():
    summary = hp.inspect(single(0))
    assert summary.parameters["family"].options == tuple(FREE)
    assert [summary.parameters[name].functions for name in ("c2", "B")] == [("cubic",), ()]
    assert "free, choice of exp | power | cubic" in str(summary)


def test_validation_of_shapes():
    wide, odd = hp.Nuisance("wide"), hp.Nuisance("odd")
    functions = {"exp": hp.shapes.Exponential(M, -0.02), "steep": hp.shapes.Chebyshev(M, coefficients=[-3.0])}
    components = [
        hp.Component("peak", hp.shapes.Gaussian(M, 125, 2 * (1 + 1.5 * wide)), 5 * (1 + 0.8 * odd**2)),
        hp.Component("rest", hp.Envelope("family", functions), hp.Parameter("n", 10.0)),
    ]
    result = hp.validate(hp.Model([hp.UnbinnedChannel("gg", [90, 110, 125, 175], components)]))
    assert [(finding.code, finding.systematic) for finding in result.findings] == [
        ("impossible_function", "family"),
        ("impossible_variation", "wide"),
        ("large_variation", "odd"),
        ("same_sign", "odd"),
        ("overflow", ""),
    ]
