"""Fits, above all where other tools give a wrong answer without saying so."""

import itertools
import math

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, stats
from support.hard_models import (
    hard_envelopes,
    hard_mixture,
    hard_model,
    hard_resolutions,
    hard_spectrum,
    minuit_minimum,
    random_starts,
)
from support.models import codes, counting, linear_gaussian, random_templates

import hepprof as hp
from hepprof.likelihood.evaluation import HESSIAN
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local import migrad
from hepprof.minimize.local.metric import cholesky_metric


def single(samples, data, poi=None):
    return hp.Model([hp.TemplateChannel("sr", data, samples)], poi=poi)


def test_a_free_scale_has_no_hidden_cap():
    fit = hp.fit(counting([2], [50], [80]))
    assert fit.values["mu"] == pytest.approx(15, abs=1e-3)
    assert fit.errors["mu"] == pytest.approx(math.sqrt(80) / 2, rel=1e-4)
    assert not fit.warnings


def test_a_stated_bound_is_kept_and_reported():
    fit = hp.fit(counting([2], [50], [80], bounds=(0, 10)))
    assert fit.values["mu"] == 10
    assert codes(fit) == {"at_bound"}


def test_huge_yields():
    background = np.array([4e6, 2e6])
    fit = hp.fit(counting([5000, 9000], background, background, [hp.ShapeSys("u", 0.2 * background)]))
    assert abs(fit.values["mu"]) < 1e-3 * fit.errors["mu"]


def test_a_huge_auxiliary_count_does_not_drown_the_fit():
    fit = hp.fit(counting([10], [435.07], [440], [hp.ShapeSys("u", [0.001])]))
    assert fit.values["mu"] == pytest.approx(0.493, abs=1e-3)


def test_a_start_on_a_local_maximum_is_left():
    def minus_log_l(x):
        return -stats.poisson.logpmf(115, 100 + 10 * x**2 * (15 - 10 * x**2 + 3 * x**4) / 8) + x**2 / 2

    best = optimize.minimize_scalar(minus_log_l, bounds=(0, 1)).x
    fit = hp.fit(single([hp.Sample("b", [100], systematics=[hp.HistoSys("x", [110], [110])])], [115]))
    assert abs(fit.values["x"]) == pytest.approx(best, abs=1e-3)
    assert best == pytest.approx(0.79, abs=0.005)


def test_the_lower_of_two_minima_is_found_from_the_wrong_side():
    x = hp.Nuisance("x", -1.0)
    model = single([hp.Sample("b", [100], systematics=[hp.HistoSys(x, [122], [118])])], [130])
    lowest = min(hp.nll(model, {"x": value}) for value in np.linspace(-3, 3, 601))
    fit = hp.fit(model)
    assert fit.values["x"] > 0
    assert fit.nll <= lowest


def test_a_minimum_on_a_bound_has_a_one_sided_interval():
    p = hp.Parameter("p", 0.5, bounds=(0, 5))
    fit = hp.fit(hp.Model([hp.Term("chi2", ((p + 10) / 10) ** 2 / 2)]))
    assert fit.values["p"] == 0
    assert math.isnan(fit.errors["p"])
    assert fit.one_sided["p"] == pytest.approx((0, 10 * math.sqrt(2) - 10), rel=1e-4)
    assert "at bound" in str(fit)


def test_flat_directions_are_named_and_leave_other_errors_right():
    mu, a, b, idle = (hp.Parameter(name, 1.0) for name in ("mu", "a", "b", "idle"))
    samples = [
        hp.Sample("s", [10, 0], scale=mu),
        hp.Sample("b", [50, 200], scale=a * b),
        hp.Sample("empty", [0, 0], scale=idle),
    ]
    fit = hp.fit(single(samples, [90, 260]))
    assert fit.values["a"] * fit.values["b"] == pytest.approx(1.3, rel=1e-4)
    assert fit.errors["mu"] == pytest.approx(math.sqrt(90 + 260 / 16) / 10, rel=1e-4)
    assert fit.errors["a"] == fit.errors["b"] == fit.errors["idle"] == math.inf
    messages = [warning.message for warning in fit.warnings if warning.code == "flat_direction"]
    assert len(messages) == 2
    assert any("'a', 'b'" in message for message in messages)
    assert any("'idle' has no effect" in message for message in messages)


def test_an_empty_bin_adds_nothing():
    assert hp.fit(counting([3, 0], [10, 0], [13, 0])).values["mu"] == pytest.approx(1, abs=1e-4)


def test_events_where_none_can_be_are_an_error_naming_the_bin():
    with pytest.raises(hp.FitError, match="channel 'sr', bin 1 has 1 event"):
        hp.fit(counting([3, 0], [10, 0], [13, 1]))


def test_no_events_cannot_drive_the_expectation_negative():
    fit = hp.fit(counting([3, 1], [1, 10], [0, 8]))
    assert fit.values["mu"] == pytest.approx(-1 / 3, abs=1e-4)
    assert "zero_expectation" in codes(fit)


def test_an_impossible_start_is_left():
    model = counting([3], [0], [6]).with_parameter("mu", value=0)
    assert hp.fit(model).values["mu"] == pytest.approx(2, abs=1e-3)


def test_a_fit_with_no_minimum_raises_and_carries_its_state():
    x = hp.Parameter("x", 0.0)
    with pytest.raises(hp.FitError, match="'x'") as caught:
        hp.fit(hp.Model([hp.Term("slope", -x)]))
    assert caught.value.values["x"] > 1


@pytest.mark.parametrize(("nominal", "error"), [(-30, 8), (0, 0.5)])
@pytest.mark.parametrize(("own", "background"), [(True, 0.0), (True, 1e-20), ("separate", 0.0)])
def test_mc_variance_of_negative_and_empty_samples_is_kept(nominal, error, own, background):
    samples = [
        hp.Sample("s", [10], scale=hp.Parameter("mu", 1.0)),
        hp.Sample("b", [400], variances=[background] if background else None),
        hp.Sample("odd", [nominal], variances=[error**2], mc_stat=own),
    ]
    fit = hp.fit(single(samples, [410 + nominal]))
    assert fit.errors["mu"] == pytest.approx(math.sqrt(410 + nominal + error**2) / 10, rel=1e-6)


def test_a_zero_error_gives_no_parameter():
    model = counting([1, 1], [10, 10], [10, 10], [hp.ShapeSys("u", [0, 1])], variances=[4, 0])
    assert set(model.parameters) == {"mu", "staterror_sr[0]", "u[1]"}


def test_a_minimum_at_a_kink():
    model = counting([0, 5], [100, 10], [80, 15], [hp.HistoSys("x", [110, 10], [105, 10], interpolation="linear")])
    fit = hp.fit(model)
    assert fit.values["x"] == pytest.approx(0, abs=1e-9)
    assert fit.values["mu"] == pytest.approx(1, abs=1e-3)
    assert "kink" in codes(fit)


def test_a_kink_in_a_term_is_left_to_migrad():
    x, y = hp.Parameter("x", 2.0), hp.Parameter("y", 0.0)
    fit = hp.fit(hp.Model([hp.Term("v", 3 * abs(x - 1) + x**2 / 2 + (y - x) ** 2)]))
    assert fit.nll == pytest.approx(0.5, abs=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_channels_samples_and_systematics_plays_no_role(seed):
    def build(order):
        random = np.random.default_rng(seed)
        samples = [hp.Sample("s", [3, 5], scale=hp.Parameter("mu", 1.0))]
        for name in "ab":
            nominal = random.uniform(20, 40, 2)
            varied = [hp.HistoSys(x, nominal * random.uniform(1, 1.2, 2), nominal * 0.9) for x in "xy"]
            systematics = [*varied, hp.NormSys(name, 1.1)][::order]
            samples.append(hp.Sample(name, nominal, systematics=systematics, variances=nominal))
        channels = [hp.TemplateChannel(name, random.poisson(65, 2), samples[::order]) for name in "pq"]
        return hp.Model(channels[::order], poi="mu")

    assert hp.fit(build(1)).values == pytest.approx(hp.fit(build(-1)).values, abs=1e-9)


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_no_other_route_finds_a_lower_minimum(seed, smooth):
    model = random_templates(seed, smooth).with_parameter("mu", bounds=(0.9, None))
    fit, alone, plain = hp.fit(model), hp.fit(model, minimizer="migrad"), hp.minuit(model).migrad()
    assert fit.nll <= min(alone.nll, plain.fval) + (1e-6 if smooth else 1e-3)
    assert fit.nll == pytest.approx(alone.nll, abs=1e-4 if smooth else 0.02)
    assert fit.nll == pytest.approx(hp.nll(model, fit.values), abs=1e-9)


def test_the_private_migrad_agrees_with_the_public_class():
    fitter = Fitter.of(random_templates(1))
    best = fitter.minimize()
    problem = best.problem
    start = problem.evaluate(best.x + 0.002, HESSIAN)
    metric = cholesky_metric(start.curvature, problem.held)
    private = migrad.finish(problem, start, metric)

    def whitened(u):
        return problem.evaluate(problem.moved(start.x, metric.step(u)), HESSIAN).value

    public = Minuit(whitened, np.zeros(metric.dimension))
    public.errordef, public.tol = 0.5, 1e-3
    assert public.migrad().valid
    assert private.valid
    assert private.point.value == pytest.approx(public.fval, abs=1e-5)


def test_covariance_and_conditional_fit_of_a_gaussian():
    covariance = [[4, 1.5, 0], [1.5, 1, 0.2], [0, 0.2, 9]]
    model = linear_gaussian(covariance, [1, 2, 3])
    fit = hp.fit(model)
    np.testing.assert_allclose(np.asarray(fit.covariance), covariance, atol=1e-9)
    assert fit.covariance["p0", "p1"] == fit.covariance[0, 1] == pytest.approx(1.5)
    assert fit.correlation("p0", "p1") == pytest.approx(0.75)
    held = hp.fit(model, fix={"p0": 3})
    assert held.values["p1"] == pytest.approx(2 + 1.5 / 4 * 2)
    assert held.errors["p0"] == 0
    assert held.errors["p1"] == pytest.approx(math.sqrt(1 - 1.5**2 / 4))


def test_a_per_bin_parameter_can_be_fixed_and_scanned():
    model = counting([0, 1], [100, 10], [120, 11], variances=[100, 0])
    name = "staterror_sr[0]"
    assert hp.fit(model, fix={name: 1.3}).values[name] == 1.3
    values = np.array([0.9, 1.2])
    curve = -2 * stats.poisson.logpmf(120, 100 * values) - 2 * stats.poisson.logpmf(100, 100 * values)
    assert np.diff(hp.scan(model, name, values).twice_delta_nll) == pytest.approx(np.diff(curve))


def test_a_pattern_in_fix_holds_all_that_match_and_a_name_overrides_it():
    model = counting([5], [50], [60], [hp.NormSys(name, 1.1) for name in ("jes_a", "jes_b", "lumi")])
    fit = hp.fit(model, fix={"jes_b": 0.2, "jes_*": 0.5})
    assert [fit.values["jes_a"], fit.values["jes_b"], fit.errors["jes_a"]] == [0.5, 0.2, 0]
    assert fit.errors["lumi"] > 0


@pytest.mark.parametrize(
    "number",
    [
        lambda model, fix: hp.limit(model, fix=fix).observed,
        lambda model, fix: hp.interval(model, "2 * mu", fix=fix).upper,
        lambda model, fix: hp.marginal(model, fix=fix).upper_limit,
        lambda model, fix: hp.goodness_of_fit(model, fix=fix).p_value,
        lambda model, fix: hp.compatibility(model, fix=fix).p_value,
    ],
)
def test_a_pattern_in_fix_reaches_the_models_that_a_method_derives(number):
    systematics = [hp.NormSys(name, 1.1) for name in ("jes_a", "jes_b", "lumi")]
    signal = hp.Sample("s", [20, 40], scale=hp.Parameter("mu", 1.0, bounds=(0, 50)))
    samples = [signal, hp.Sample("b", [500, 400], systematics=systematics)]
    channels = [hp.TemplateChannel("ee", [560, 490], samples), hp.TemplateChannel("mm", [590, 470], samples)]
    model = hp.Model(channels, poi="mu")
    assert number(model, {"jes_*": 0.5}) == number(model, {"jes_a": 0.5, "jes_b": 0.5}) != number(model, None)


def test_tables_keep_names_as_text():
    name = "<b>\x1b[2J"
    fit = hp.fit(hp.Model([hp.Term("t", hp.Parameter(name, 1.0) ** 2)]))
    assert "<b>\\x1b[2J" in str(fit)
    assert "&lt;b&gt;" in fit._repr_html_()


@pytest.mark.parametrize("seed", range(5))
def test_a_parameter_that_cancels_is_flat(seed, capfd):
    x = hp.Observable("x", 0, math.inf)
    events = np.random.default_rng(seed).exponential(2.0, 1000)
    component = hp.Component("all", hp.shapes.Exponential(x, -1 / hp.Parameter("tau", 1.0)), hp.Parameter("n", 1e3))
    fit = hp.fit(hp.Model([hp.UnbinnedChannel("c", events, [component], extended=False)]))
    assert fit.errors == pytest.approx({"n": math.inf, "tau": events.mean() / math.sqrt(1000)}, rel=1e-4)
    assert codes(fit) == {"flat_direction"}
    assert not capfd.readouterr().out


@pytest.mark.parametrize("seed", range(30))
def test_hard_models_reach_the_lowest_minimum_that_minuit_finds(seed):
    model = hard_model(seed)
    lowest = min(minuit_minimum(model, start) for start in [{}, *random_starts(model, seed, 1)])
    assert hp.fit(model).nll <= lowest + 1e-3


@pytest.mark.parametrize(
    ("build", "seed"),
    [
        *((hard_spectrum, seed) for seed in range(10)),
        *itertools.product([hard_resolutions, hard_mixture, hard_envelopes], range(4)),
    ],
)
def test_shapes_reach_from_poor_starts_what_minuit_finds_from_the_truth(build, seed):
    model, truth = build(seed)
    assert hp.fit(model).nll <= minuit_minimum(model, truth) + 1e-3


def test_a_profile_that_levels_off_has_an_open_end():
    """The strength can grow without end as the efficiency falls, which its control region hardly opposes."""
    mu, efficiency = hp.Parameter("mu", 1.0, bounds=(0, None)), hp.Parameter("efficiency", 0.5, bounds=(0, None))
    signal = hp.TemplateChannel("sr", [30], [hp.Sample("s", [20], scale=mu * efficiency), hp.Sample("b", [10])])
    control = hp.TemplateChannel("cr", [11], [hp.Sample("s", [2], scale=efficiency), hp.Sample("b", [10])])
    found = hp.interval(hp.Model([signal, control], poi="mu"), method="profile")
    assert 0 < found.lower < found.upper == math.inf


@pytest.mark.parametrize("name", ["staterror_sr[0]", "staterror_sr[1]"])
def test_the_interval_of_a_bins_own_parameter_is_that_of_minos(name):
    model = counting([20, 5], [100, 10], [130, 11], [hp.NormSys("a", 1.2)], variances=[100, 9])
    minuit, found = hp.minuit(model).migrad().minos(name), hp.interval(model, name, method="profile")
    errors, best = minuit.merrors[name], minuit.values[name]
    assert [found.lower - best, found.upper - best] == pytest.approx([errors.lower, errors.upper], rel=0.03)


def test_fits_along_a_curved_barrier_converge():
    nominal = np.array([0.3, 20.0, 15.0])
    varied = [hp.HistoSys(name, nominal + shift, nominal - 0.6 * shift) for name, shift in CURVED_SHIFTS.items()]
    model = counting([0.1, 3, 1], nominal, [0, 45, 10], [*varied, hp.NormSys("a", 1.3)], bounds=(0, 2))
    fit = hp.fit(model)
    free = ["a", "b", "mu"]
    constrained = optimize.minimize(
        lambda x: hp.nll(model, dict(zip(free, x, strict=True))),
        [0, 0, 1],
        bounds=[(-5, 5), (-5, 5), (0, 2)],
        constraints={"type": "ineq", "fun": lambda x: first_bin(model, dict(zip(free, x, strict=True)))},
        tol=1e-12,
    )
    assert "zero_expectation" in codes(fit)
    assert fit.nll == pytest.approx(constrained.fun, abs=1e-4)


CURVED_SHIFTS = {"a": np.array([-0.5, 4.0, -1.0]), "b": np.array([-0.4, 5.0, -2.0])}


def first_bin(model, values):
    likelihood = likelihood_of(model)
    return sum(likelihood.templates.sample_yields(likelihood.vector(values))["sr"].values())[0]


def test_a_component_that_a_poor_start_switches_off_comes_back():
    x = hp.Observable("x", 0, 40)
    events = hp.shapes.Sum([hp.shapes.BreitWigner(x, 20, 3), hp.shapes.Exponential(x, 0.08)], [0.9]).sample(3000, 1)
    share, slope = hp.Parameter("share", 1.0, bounds=(0, 1)), hp.Parameter("slope", -0.9, bounds=(-1, 1))
    components = [
        hp.Component("peak", hp.shapes.BreitWigner(x, 20, 3), share),
        hp.Component("rest", hp.shapes.Exponential(x, slope), 1 - share),
    ]
    fit = hp.fit(hp.Model([hp.UnbinnedChannel("c", events, components, extended=False)]))
    assert fit.values["share"] == pytest.approx(0.9, abs=0.03)


def test_a_negative_expectation_that_no_parameter_can_cure_is_impossible():
    x = hp.Observable("x", 0, 10)
    component = hp.Component("b", hp.shapes.Chebyshev(x, [-0.6, -0.6]), hp.Parameter("n", 100.0))
    with pytest.raises(hp.ZeroLikelihoodError, match="negative at x = 10"):
        hp.fit(hp.Model([hp.UnbinnedChannel("c", np.linspace(0, 5, 500), [component])]))
    assert hp.scan(counting([1, 1], [1, 9], [0, 9]), "mu", [-1.1]).twice_delta_nll == [math.inf]


@pytest.mark.parametrize("weight", [0.05, 1e-3, 1e-8])
def test_a_common_weight_changes_no_interval(weight):
    x = hp.Observable("x", 0, 1)
    component = hp.Component("b", hp.shapes.Uniform(x), hp.Parameter("n", 100.0))
    channel = hp.UnbinnedChannel("c", np.linspace(0.1, 0.9, 1000), [component], weights=np.full(1000, weight))
    found, plain = hp.interval(hp.Model([channel]), "n"), hp.interval(counting([1], [0], [1000]))
    assert (found.lower / weight, found.upper / weight) == pytest.approx((plain.lower, plain.upper), rel=1e-5)
