import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, special, stats

import hepprof as hp
from hepprof.likelihood.likelihood import likelihood_of

X, P = hp.Observable("x", 0, 10), hp.Parameter
RANDOM = np.random.default_rng(1)
AT = np.linspace(0.25, 9.75, 20)
VALUES = 4 * np.exp(-AT / 3) + 0.1 * RANDOM.normal(size=20)
FALLING = P("a", 5.0) * hp.exp(-X / P("tau", 2.0))
COVARIANCE = 0.01 * 0.5 ** abs(np.subtract.outer(range(20), range(20)))
TURN_ON = P("top", 0.8, bounds=(0, 1)) * (1 + hp.erf((X - P("mid", 4.0)) / P("width", 1.0))) / 2
EVENTS = RANDOM.uniform(0, 10, 4000)


def turn_on(x, top=0.9, mid=5.0, width=1.5):
    return top * (1 + special.erf((x - mid) / width)) / 2


PASSED = RANDOM.random(4000) < turn_on(EVENTS)
EDGES = np.linspace(0, 10, 11)


def points(**options):
    return hp.Model([hp.PointsChannel("scan", VALUES, FALLING, **{"at": AT} | options)], poi="tau")


def per_event():
    return hp.Model([hp.EfficiencyChannel("trigger", PASSED, TURN_ON, at={"x": EVENTS})], poi="mid")


def binned():
    passed, total = np.histogram(EVENTS[PASSED], EDGES), np.histogram(EVENTS, EDGES)
    return hp.Model([hp.EfficiencyChannel("trigger", passed, TURN_ON, total=total)], poi="mid")


def assert_agrees_with_minuit(fit, nll, names):
    minuit = Minuit(nll, [fit.values[name] * 1.02 for name in names])
    minuit.errordef, minuit.tol, minuit.strategy = 0.5, 1e-5, 2
    minuit.migrad().hesse()
    assert [fit.values[name] for name in names] == pytest.approx(list(minuit.values), rel=1e-4)
    assert [fit.errors[name] for name in names] == pytest.approx(list(minuit.errors), rel=3e-3)
    return minuit.fval


@pytest.mark.parametrize(
    ("options", "covariance"),
    [
        ({"errors": 0.1}, 0.01 * np.eye(20)),
        ({"covariance": COVARIANCE}, COVARIANCE),
        ({"covariance": COVARIANCE, "errors": AT / 50}, COVARIANCE + np.diag(AT / 50) ** 2),
    ],
)
def test_points_minimise_chi_square(options, covariance):
    def nll(x):
        residuals = VALUES - x[0] * np.exp(-AT / x[1])
        return residuals @ np.linalg.solve(covariance, residuals) / 2

    least = 2 * assert_agrees_with_minuit(hp.fit(points(**options)), nll, ["a", "tau"])
    test = hp.goodness_of_fit(points(**options))
    assert (test.statistic, test.dof, test.p_value) == pytest.approx((least, 18, stats.chi2.sf(least, 18)), rel=1e-5)


def test_correlated_and_listed_points_run_compiled():
    listed = hp.Model([hp.PointsChannel("c", [1, 2], [P("a", 1.0), hp.exp(P("b", 0.0))], errors=1)])
    assert all(likelihood_of(model).compiled is not None for model in (listed, points(covariance=COVARIANCE)))


def test_bins_average_the_formula_and_stay_within_the_range():
    edges, a = np.array([0.0, 1, 3, 10, 12]), P("a", 1.0)
    fit = hp.fit(hp.Model([hp.PointsChannel("c", [2 / 3, 26 / 3, 278 / 3, 0], a * X**2, edges=edges, errors=1)]))
    assert (fit.values["a"], fit.nll) == pytest.approx((2, 0), abs=1e-6)
    assert [warning.code for warning in fit.warnings] == ["left_out"]


def test_a_list_of_formulas_gives_the_best_linear_unbiased_estimate():
    a, covariance, values = P("a", 0.0), np.array([[1, 0.6], [0.6, 4.0]]), np.array([1.0, 4.0])
    fit = hp.fit(hp.Model([hp.PointsChannel("c", values, [a, 2 * a], covariance=covariance)]))
    weights = np.linalg.solve(covariance, [1, 2])
    assert (fit.values["a"], fit.errors["a"]) == pytest.approx(
        (weights @ values / (weights @ [1, 2]), (weights @ [1, 2]) ** -0.5)
    )


def test_a_frequency_is_found_from_any_start():
    at = np.linspace(0, 10, 100)
    wave = P("a", 1.0) * hp.sin(P("w", 6.0, bounds=(0, 10)) * X)
    fit = hp.fit(hp.Model([hp.PointsChannel("c", np.sin(2.5 * at), wave, at=at, errors=0.3)]))
    assert fit.values["w"] == pytest.approx(2.5, abs=1e-3)


def test_efficiencies_maximise_the_binomial_likelihood():
    names, nodes = ["top", "mid", "width"], np.linspace(EDGES[:-1], EDGES[1:], 401)
    assert_agrees_with_minuit(
        hp.fit(per_event()), lambda x: -stats.bernoulli.logpmf(PASSED, turn_on(EVENTS, *x)).sum(), names
    )
    passed, total = np.histogram(EVENTS[PASSED], EDGES)[0], np.histogram(EVENTS, EDGES)[0]

    def nll(x):
        return -stats.binom.logpmf(passed, total, turn_on((nodes[1:] + nodes[:-1]) / 2, *x).mean(axis=0)).sum()

    least = (
        assert_agrees_with_minuit(hp.fit(binned()), nll, names)
        + stats.binom.logpmf(passed, total, passed / total).sum()
    )
    test = hp.goodness_of_fit(binned(), method="asymptotic")
    assert (test.statistic, test.dof) == pytest.approx((2 * least, 7), rel=1e-3)


def test_an_efficiency_stays_below_one_without_bounds():
    model = hp.Model([hp.EfficiencyChannel("c", [50], P("e", 0.5), total=50)], poi="e")
    assert hp.fit(model).values["e"] == pytest.approx(1, abs=1e-4)
    lower = optimize.brentq(lambda e: -50 * np.log(e) - 0.5, 0.5, 1)
    assert hp.interval(model, method="profile").lower == pytest.approx(lower, abs=1e-4)
    with pytest.raises(hp.ModelError, match=r"predicts 1\.2"):
        hp.asimov(model, {"e": 1.2})


def test_the_fit_of_single_trials_is_tested():
    model = per_event()
    p_values = [hp.goodness_of_fit(hp.toy(model, index=index), workers=1).p_value for index in range(40)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    dip = PASSED & ((abs(EVENTS - 7) > 0.5) | (np.arange(4000) % 3 > 0))
    assert hp.goodness_of_fit(model.with_data({"trigger": dip})).p_value < 1e-6


@pytest.mark.parametrize("make", [lambda: points(errors=0.1), lambda: points(covariance=COVARIANCE), per_event, binned])
def test_toys_asimov_sets_files_and_blinding(make, tmp_path):
    model = make()
    fit, poi = hp.fit(model), model.poi
    assert hp.fit(hp.asimov(model, fit)).values == pytest.approx(fit.values, rel=1e-5)
    pulls = hp.toy_study(model, toys=200, workers=1).pulls(poi)
    assert (pulls.mean(), pulls.std()) == pytest.approx((0, 1), abs=0.2)
    hp.save(model, tmp_path / "model.json")
    assert hp.fit(hp.read(tmp_path / "model.json")).values == fit.values
    hidden = hp.blind(model, offsets={poi: 1}, passphrase="points")
    assert hp.fit(hidden).errors[f"{poi}_blind"] == pytest.approx(fit.errors[poi], rel=1e-3)
    with pytest.raises(hp.ModelError, match="withheld"):
        hp.project(hidden)
    (name,) = model.channels
    other = hp.Model([hp.PointsChannel("other", [3.0], model.parameters[poi], errors=1)], poi=poi)
    blind = hp.blind(hp.combine([model, other]), name)
    assert hp.fit(blind).values[poi] == pytest.approx(3)
    assert np.isnan(hp.project(blind, None, name, blind=False).data).all()


def test_a_limit_from_points_is_the_gaussian_one():
    model = hp.Model([hp.PointsChannel("c", [0, 0], P("mu", 1.0, bounds=(0, None)) * X, at=[3, 4], errors=1)], poi="mu")
    assert hp.limit(model).observed == pytest.approx(stats.norm.isf(0.025) / 5, rel=2e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (points, "needs errors= or covariance="),
        (lambda: points(errors=-AT), "error of point 0 .* is not positive"),
        (lambda: points(errors=[1, 2]), "each of the 20"),
        (lambda: points(errors=1, at=None), "needs the values of 'x'"),
        (lambda: points(errors=1, at=AT + 20), "no point in the range"),
        (lambda: points(errors=1, at=None, edges=[0, 1]), "needs 21 edges"),
        (lambda: points(covariance=np.ones((20, 20))), "not positive definite"),
        (lambda: points(covariance=np.triu(COVARIANCE)), "not symmetric"),
        (lambda: hp.EfficiencyChannel("c", [3], P("e", 0.5), total=[2]), "3 passed out of 2"),
        (lambda: hp.EfficiencyChannel("c", [0.5], P("e", 0.5), total=[2]), "unweighted events"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(hp.ModelError, match=message):
        make()
