"""Bias studies, mass scans and their plots, on simulated spectra."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats
from support.models import codes

import hepprof as hp
from hepprof.likelihood.evaluation import GRADIENT
from hepprof.likelihood.likelihood import likelihood_of

M = hp.Observable("m", 110, 150, unit="GeV")
EDGES = np.linspace(110, 150, 81)
MU, MASS = hp.Parameter("mu", 1.0), hp.Parameter("mass", 125.0, fixed=True)
EVENTS = hp.shapes.Sum([hp.shapes.Gaussian(M, 130, 1.2), hp.shapes.PowerLaw(M, -4.8)], [0.02]).sample(4000, 5)["m"]
FUNCTIONS = {"exp": ("exponential", 1), "pow": ("power_law", 1), "a_b$": ("bernstein", 2)}


def search(mass=MASS, binned=True, events=EVENTS, kinds=FUNCTIONS, **options):
    functions = {name: hp.family(kind, M, order, data=EVENTS) for name, (kind, order) in kinds.items()}
    components = [
        hp.Component("signal", hp.shapes.Gaussian(M, mass, 1.2), 50 * MU * 1.1 ** hp.Nuisance("lumi")),
        hp.Component("background", hp.Envelope("family", functions), hp.Parameter("B", 4000.0)),
    ]
    if binned:
        return hp.Model([hp.BinnedChannel("gg", np.histogram(events, EDGES)[0], components, **options)], poi=MU)
    return hp.Model([hp.UnbinnedChannel("gg", events, components, **options)], poi=MU)


MODEL = search()


def test_the_lowest_function_is_found_far_from_the_best_fit_whichever_is_the_first():
    lowest = min(hp.fit(MODEL, fix={"mu": -1, "family": name}).nll for name in FUNCTIONS)
    for name in FUNCTIONS:
        assert hp.fit(MODEL.with_parameter("family", value=name), fix={"mu": -1}).nll == pytest.approx(lowest, abs=1e-6)


def test_a_step_that_is_no_number_is_refused_and_raises_nothing():
    likelihood = likelihood_of(MODEL)
    assert likelihood.evaluate(likelihood.start * math.nan, GRADIENT).value == math.inf


def test_each_cell_of_a_bias_study_is_a_toy_study_of_the_same_toys():
    study = hp.bias_study(MODEL, {"mu": 2}, generate=["pow"], fit=["exp"], toys=30, seed=4, workers=1)
    truth = {"mu": 2, "family": "pow"}
    for cell, fix in ((study.fixed["pow"]["exp"], {"family": "exp"}), (study.profiled["pow"], None)):
        np.testing.assert_allclose(cell.ratios["mu"], hp.toy_study(MODEL, truth, toys=30, seed=4, fix=fix).ratios["mu"])
    assert sum(study.wins("pow").values()) == pytest.approx(1)


def test_the_mean_pull_of_a_wrong_function_is_that_of_the_asimov_data():
    study = hp.bias_study(MODEL, generate=["pow"], fit=["pow", "exp"], toys=300, workers=1)
    asimov = hp.asimov(MODEL, hp.fit(MODEL, fix={"mu": 1, "family": "pow"}).values)
    free, held = (hp.fit(asimov, fix={"family": "exp", **fix}) for fix in ({}, {"mu": 1}))
    shift = math.copysign(math.sqrt(2 * (held.nll - free.nll)), free.values["mu"] - 1)
    pulls, errors = study.mean_pulls()
    assert pulls[0, :2] == pytest.approx([0, shift], abs=3 * errors.max())
    assert pulls[0, 1] - pulls[0, 0] == pytest.approx(shift, abs=0.03)
    assert study.coverage()[0][0, 2] == pytest.approx(0.683, abs=0.08)
    assert not study.failed().any()


def test_failed_fits_are_counted_and_shown():
    functions = {"flat": hp.shapes.Uniform(M), "short": hp.shapes.Uniform(M, 110, 149)}
    components = [
        hp.Component("signal", hp.shapes.Uniform(M, 120, 125), 5 * MU),
        hp.Component("background", hp.Envelope("family", functions), 40),
    ]
    model = hp.Model([hp.BinnedChannel("c", np.ones(40), components)], poi=MU).with_parameter("mu", bounds=(0, None))
    study = hp.bias_study(model, generate=["flat"], toys=60, workers=1)
    in_last_bin = sum(
        hp.toy(model, {"mu": 1.0, "family": "flat"}, index=i).channels["c"].data.values[-1] > 0 for i in range(60)
    )
    assert study.failed().tolist() == [[0, in_last_bin, 0]]
    assert codes(study) == {"failed_toys"}
    assert "failed fits" in str(study)
    assert any(f"{in_last_bin} failed" in text.get_text() for text in hp.plot(study).findobj(Text))


def test_a_mass_scan_is_the_same_over_a_parameter_a_dict_or_a_list_and_on_any_executor():
    masses, options = [135.0, 120.0, 130.0, 125.0], {"global_toys": 20, "method": "asymptotic"}
    scan = hp.mass_scan(MODEL, "mass", masses, workers=1, **options)
    for index, mass in enumerate(sorted(masses)):
        assert scan.p_values[index] == pytest.approx(hp.significance(search(mass)).p_value, rel=1e-3)
        assert scan.limits.observed[index] == pytest.approx(hp.limit(search(mass)).observed, rel=1e-3)
    assert scan.largest_excess[0] == 130
    with ThreadPoolExecutor(1) as pool:
        by_dict = hp.mass_scan({mass: search(mass) for mass in masses}, executor=pool, **options)
    for other in (by_dict, hp.mass_scan(list(map(search, masses)), values=masses, workers=1, **options)):
        np.testing.assert_allclose(other.limits.expected, scan.limits.expected, rtol=1e-3)
        np.testing.assert_allclose(other.global_significance.maxima, scan.global_significance.maxima, atol=1e-3)


def test_the_global_p_value_is_that_of_a_gaussian_field():
    x, width = hp.Observable("x", 0, 60), 2.5
    bump = hp.shapes.Gaussian(x, hp.Parameter("mass", 30.0), width)
    components = [hp.Component("bump", bump, 70 * MU), hp.Component("flat", hp.shapes.Uniform(x), 6000)]
    counts = np.round(100 + 75 * np.diff(stats.norm.cdf(np.arange(61), 30, width)))
    model = hp.Model([hp.BinnedChannel("c", counts, components)], poi=MU)
    scan, by_toys = (
        hp.mass_scan(model, "mass", np.arange(10, 51), limits=False, global_method=way, global_toys=200, workers=1)
        for way in ("upcrossings", "toys")
    )
    found, local = scan.global_significance, scan.largest_excess[1]
    rice = 40 / (2 * math.pi * math.sqrt(2 * (width**2 + 1 / 12)))
    assert found.upcrossings == pytest.approx(rice * math.exp(-0.25), abs=3 * found.upcrossings_error)
    expected = stats.norm.sf(local) + rice * math.exp(-(local**2) / 2)
    for one in (found, by_toys.global_significance):
        assert one.p_value == pytest.approx(expected, abs=3 * one.p_value_error)
    assert found.significance == pytest.approx(stats.norm.isf(found.p_value))


def counted(counts, background, systematics=()):
    """A model for each bin, whose signal is all in that bin."""
    background = hp.Sample("b", np.full(len(counts), background), systematics=systematics)
    signals = (hp.Sample("s", row, scale=MU) for row in np.eye(len(counts)))
    return [hp.Model([hp.TemplateChannel("sr", counts, [signal, background])], poi=MU) for signal in signals]


@pytest.mark.parametrize(("largest", "background"), [(2, 0.05), (6, 0.1), (3, 1.0)])
def test_the_global_p_value_at_low_counts_is_exact(largest, background):
    options = {"limits": False, "toys": 200, "global_toys": 400, "workers": 1}
    found = hp.mass_scan(counted([0, largest, 0, 0], background), **options).global_significance
    exact = -math.expm1(4 * stats.poisson.logcdf(largest - 1, background))
    assert found.method == "toys"
    assert found.p_value == pytest.approx(exact, abs=3 * found.p_value_error)
    assert found.p_value_error < 0.15 * exact


def test_toys_reach_a_global_five_sigma_with_a_systematic():
    """With many events the bins are Gaussian, and so far out their tails simply add."""
    models = counted([1e4, 1e4, 10800], 1e4, [hp.NormSys("b", 1.02)])
    scan = hp.mass_scan(models, limits=False, global_method="toys", global_toys=300, workers=1)
    found = scan.global_significance
    assert scan.largest_excess[1] > 5
    assert found.p_value == pytest.approx(3 * scan.p_values.min(), abs=3 * found.p_value_error)
    assert found.p_value_error < 0.25 * found.p_value


def test_the_global_p_value_of_a_deficit():
    lost = hp.Parameter("lost", 0.5, bounds=(0, 1))
    models = [
        hp.Model(
            [hp.TemplateChannel("sr", [8, 0, 7], [hp.Sample("b", [8] * 3), hp.Sample("s", -8 * row, scale=lost)])], lost
        )
        for row in np.eye(3)
    ]
    found = hp.mass_scan(models, limits=False, toys=200, global_toys=400, workers=1).global_significance
    assert found.p_value == pytest.approx(3 * math.exp(-8), abs=3 * found.p_value_error)
    assert found.p_value_error < 0.3 * found.p_value


def test_weights_that_are_all_alike_change_no_global_p_value():
    x, events = hp.Observable("x", 0, 20), np.r_[np.linspace(0, 20, 2000), np.full(45, 9.0)]
    bump = hp.Component("bump", hp.shapes.Gaussian(x, hp.Parameter("mass", 9.0), 0.7), 30 * MU)

    def found(weight):
        flat = hp.Component("flat", hp.shapes.Uniform(x), hp.Parameter("b", 2000 * weight))
        channel = hp.UnbinnedChannel("c", events, [bump, flat], weights=np.full(len(events), weight))
        options = {"limits": False, "method": "asymptotic", "global_toys": 64, "workers": 1}
        return hp.mass_scan(hp.Model([channel], poi=MU), "mass", np.arange(3, 18), **options).global_significance

    plain, weighted = found(1.0), found(5.0)
    assert weighted.toys == 64
    assert weighted.p_value == pytest.approx(plain.p_value, abs=4 * plain.p_value_error)


def test_few_events_that_the_models_do_not_share_get_the_trials_bound():
    scan = hp.mass_scan([*counted([2], 0.1), *counted([0], 0.2)], limits=False, toys=200, workers=1)
    assert scan.global_significance.method == "trials"
    assert scan.global_significance.p_value == pytest.approx(2 * stats.poisson.sf(1, 0.1), rel=0.3)


def test_models_with_other_data_count_upcrossings_in_the_data():
    scan = hp.mass_scan({m: search(m, events=EVENTS[: 3870 + m]) for m in (120, 130)}, limits=False, workers=1)
    assert "no_global_toys" in codes(scan)
    assert (scan.global_significance.upcrossings, scan.global_significance.toys) == (1, 0)


def test_a_blind_scan_does_not_depend_on_the_data():
    scans = [hp.mass_scan(search(events=e), "mass", [120, 130], blind=True, workers=1) for e in (EVENTS, EVENTS[:99])]
    assert str(scans[0]) == str(scans[1])
    assert scans[0].global_significance is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hp.mass_scan(MODEL), "needs the values"),
        (lambda: hp.mass_scan(MODEL, "mas", [120]), "did you mean 'mass'"),
        (lambda: hp.mass_scan(MODEL, "mass", [120, 120]), "twice"),
        (lambda: hp.mass_scan([MODEL], values=[1, 2]), "1 models, but 2 values"),
        (lambda: hp.mass_scan({"light": MODEL}), "finite number"),
        (lambda: hp.bias_study(MODEL, fix={"family": "exp"}), "not fixed"),
        (lambda: hp.bias_study(MODEL, generate=["pw"]), "unknown function"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(hp.ModelError, match=message):
        call()


def test_a_projection_has_the_fit_of_each_function():
    model = search(binned=False, ranges=[(110, 120), (130, 150)])
    result = hp.fit(model, fix={"mu": 0})
    projection = hp.project(model, result)
    for name in FUNCTIONS:
        own = hp.project(model, hp.fit(model, fix={"mu": 0, "family": name}).values | {"family": name})
        np.testing.assert_allclose(projection.functions[name], own.curve, rtol=1e-3)
    np.testing.assert_allclose(projection.curve, projection.functions[result.choices["family"]], rtol=1e-3)
    assert not hp.project(model, result, blind=True).functions


def test_the_punzi_check_keeps_the_function_of_the_fit():
    sigma = hp.Observable("sigma", 1, 2)
    components = [
        hp.Component("signal", hp.shapes.Gaussian(M, 130, sigma), 50 * MU),
        hp.Component("background", MODEL.channels["gg"].components[1].shape, hp.Parameter("B", 4000.0)),
    ]
    data = {"m": EVENTS, "sigma": np.random.default_rng(0).uniform(1, 2, len(EVENTS))}
    model = hp.Model([hp.UnbinnedChannel("c", data, components, conditional=[sigma])], poi=MU)
    check = hp.punzi_check(model, bins=2)
    assert check.conditional.values["mu"] == pytest.approx(hp.fit(model).values["mu"], abs=1e-3)
    assert abs(check.shifts["mu"]) < 1


@pytest.mark.parametrize(
    ("make", "views"),
    [
        (lambda: hp.scan(MODEL, points=15), ["envelope_family"]),
        (lambda: hp.project(MODEL, hp.fit(MODEL)), ["subtracted", "functions"]),
        (lambda: hp.select_orders(M, EVENTS, ["laurent"], ranges=[(110, 120), (130, 150)]), [None]),
        (lambda: hp.bias_study(MODEL, generate=["a_b$"], toys=20, workers=1), ["pulls", "coverage"]),
        (lambda: hp.mass_scan(MODEL, "mass", [120, 130], global_toys=20, workers=1), ["limits", "p_values"]),
        (lambda: hp.mass_scan(MODEL, "mass", [120], blind=True, workers=1), ["p_values"]),
    ],
)
def test_results_are_saved_and_drawn(make, views, tmp_path):
    hp.save(original := make(), tmp_path / "result.json")
    result = hp.load(tmp_path / "result.json")
    assert str(result) == str(original)
    for view in views:
        assert hp.plot(result, tmp_path / "plot.png", view=view).axes[0].has_data()


def test_the_lower_panel_holds_the_signal_and_the_data_less_the_background():
    projection = hp.project(MODEL, hp.fit(MODEL))
    signal, _, points, *_ = hp.plot(projection, view="subtracted").axes[1].lines
    np.testing.assert_allclose(signal.get_ydata(), 0.5 * projection.curves["signal"])
    np.testing.assert_allclose(points.get_ydata().astype(float), projection.data - projection.components["background"])
