"""Channels that are large enough for BLAS, or that are cut into blocks, against NumPy and finite differences."""

import pickle

import numpy as np
import pytest
from scipy import stats
from support.models import random_templates

import hepprof as hp
from hepprof.inference.yields.derivatives import yield_derivatives
from hepprof.likelihood.evaluation import GRADIENT, HESSIAN, VALUE
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.likelihood.templates.records import TRIAL_VALUES


def dense(mc_stat, bins=700, count=45):
    random, mu = np.random.default_rng(1), hp.Parameter("mu", 1.0)
    samples = []
    for k, morphing in enumerate([hp.Morphing(logarithmic=True), hp.Morphing(), hp.Morphing(True, 1e-9, True)]):
        nominal = random.uniform(20, 60, bins)
        changes = np.exp(random.normal(0, 0.02, (count, 2, bins)))
        systematics = [
            hp.HistoSys(f"s{i}", up, down if i % 4 else None) for i, (up, down) in enumerate(nominal * changes)
        ]
        systematics.append(hp.NormSys(f"s{k}", 1.1, 0.95))
        options = {"variances": (k + 1) * nominal, "systematics": systematics, "morphing": morphing}
        samples.append(hp.Sample(f"p{k}", nominal, scale=1.0 if k else mu, **options))
    return hp.Model([hp.TemplateChannel("c", random.poisson(120, bins), samples, mc_stat=mc_stat)], poi="mu")


def per_bin(mc_stat, bins=40):
    """Shape factors that two channels share, a formula for each bin, and a ShapeSys beside MC statistics."""
    random, c = np.random.default_rng(2), hp.Parameter("c", 0.3)

    def sample(name, extra, **options):
        nominal = random.uniform(20, 60, bins) * (random.random(bins) < (0.8 if name == "rare" else 1))
        shape = hp.HistoSys("jes", nominal * random.uniform(1, 1.1, bins), nominal * random.uniform(0.9, 1, bins))
        systematics = [shape, hp.NormSys("lumi", 1.05), *extra]
        return hp.Sample(name, nominal, variances=nominal * random.uniform(0.1, 3), systematics=systematics, **options)

    def channel(name):
        samples = [
            sample("signal", [], scale=[1 + k / bins * c + 0.1 * c**2 for k in range(bins)]),
            sample("fakes", [hp.ShapeFactor("f")], morphing=hp.Morphing(keep_total=True)),
            sample("top", [hp.ShapeSys(f"closure_{name}", np.full(bins, 3.0) * (np.arange(bins) % 3))]),
            sample("rare", []),
        ]
        return hp.TemplateChannel(name, random.poisson(160, bins), samples, mc_stat=mc_stat)

    return hp.Model([channel("sr"), channel("cr")], poi="c")


def near_start(likelihood, seed=0):
    spread = np.where(likelihood.start == 0, 0.6, 0.04)
    x = likelihood.start + spread * np.random.default_rng(seed).standard_normal(len(spread))
    return np.where(likelihood.lower == 0, abs(x), x)


@pytest.mark.parametrize("mc_stat", [True, "histfactory", "scaled"])
@pytest.mark.parametrize("make", [dense, per_bin, lambda mc_stat: per_bin(mc_stat, 120)])
def test_derivatives_match_finite_differences(make, mc_stat):
    likelihood = likelihood_of(make(mc_stat))
    x, outer = near_start(likelihood), likelihood.outer
    profiled, direction = np.ones(len(x) - outer, dtype=bool), np.random.default_rng(3).standard_normal(outer)
    step = np.concatenate([1e-6 * direction, np.zeros(len(profiled))])
    exact = likelihood.evaluate(x, HESSIAN, profiled)
    above, below = (likelihood.evaluate(x + sign * step, GRADIENT, profiled) for sign in (1, -1))
    assert exact.gradient[:outer] @ direction == pytest.approx((above.value - below.value) / 2e-6, rel=1e-6)
    by_differences = (above.gradient - below.gradient)[:outer] / 2e-6
    np.testing.assert_allclose(exact.curvature @ direction, by_differences, rtol=1e-5, atol=1e-4)
    follows = likelihood.templates.local_response(exact, likelihood.data.parts[0]).slopes @ direction
    np.testing.assert_allclose(follows, (above.x - below.x)[outer:] / 2e-6, rtol=1e-4, atol=1e-5)


def test_a_dense_channel_has_the_value_of_its_formula():
    random = np.random.default_rng(0)
    nominal, logs, data = random.uniform(50, 90, 900), random.normal(0, 0.01, (80, 900)), random.poisson(70, 900)
    systematics = [hp.HistoSys(f"s{i}", nominal * np.exp(log)) for i, log in enumerate(logs)]
    sample = hp.Sample("all", nominal, systematics=systematics, morphing=hp.Morphing(logarithmic=True))
    model, x = hp.Model([hp.TemplateChannel("c", data, [sample])]), random.standard_normal(80)
    rise = (stats.poisson.logpmf(data, nominal) - stats.poisson.logpmf(data, nominal * np.exp(x @ logs))).sum()
    assert hp.nll(model, {f"s{i}": v for i, v in enumerate(x)}) - hp.nll(model) == pytest.approx(rise + x @ x / 2)
    likelihood = likelihood_of(model)
    assert pickle.loads(pickle.dumps(likelihood.templates))._whole.layout.syrk


def test_a_formula_for_each_bin_equals_a_sample_for_each_bin():
    c, nominal = hp.Parameter("c", 0.2), np.linspace(30, 5, 70)
    scales = [1.0, c, *(1 + 0.01 * k * c + 0.3 * c * c for k in range(68))]
    data, lumi = np.random.default_rng(0).poisson(nominal), [hp.NormSys("lumi", 1.1)]
    together = [hp.Sample("s", nominal, scale=scales, systematics=lumi, variances=nominal)]
    apart = [
        hp.Sample(f"s{k}", row, scale=scales[k], systematics=[*lumi, hp.ShapeSys(f"mc{k}", np.sqrt(row))])
        for k, row in enumerate(np.diag(nominal))
    ]
    first, second = (hp.fit(hp.Model([hp.TemplateChannel("sr", data, s)])) for s in (together, apart))
    assert (first.values["c"], first.errors["c"]) == pytest.approx((second.values["c"], second.errors["c"]), rel=1e-3)


def test_shape_factors_take_the_control_region_s_ratio():
    on, off = np.random.default_rng(0).poisson([[60], [200]], (2, 600))
    fakes = hp.Sample("fakes", np.full(600, 50.0), systematics=[hp.ShapeFactor("f")])
    fit = hp.fit(hp.Model([hp.TemplateChannel("on", on, [fakes]), hp.TemplateChannel("off", off, [fakes])]))
    np.testing.assert_allclose(list(fit.values.values()), (on + off) / 100, rtol=1e-3)
    np.testing.assert_allclose(list(fit.errors.values()), np.sqrt(on + off) / 100, rtol=1e-3)


@pytest.mark.parametrize("make", [lambda: random_templates(1), lambda: per_bin(True), lambda: per_bin("scaled")])
def test_derivatives_of_yields_match_finite_differences(make):
    likelihood = likelihood_of(make())
    templates, x = likelihood.templates, near_start(likelihood)
    step = 1e-6 * np.random.default_rng(1).standard_normal(len(x))

    def sample_sums(point):
        return np.array([y.sum() for samples in templates.sample_yields(point).values() for y in samples.values()])

    for function, groups in ((templates.expected, templates.cells.bin), (sample_sums, templates.cells.sample)):
        change = (function(x + step) - function(x - step)) / 2
        np.testing.assert_allclose(yield_derivatives(templates, x, groups) @ step, change, rtol=1e-5, atol=1e-11)


def test_trial_changes_are_the_yields_departure_from_their_tangent():
    systematics = [hp.HistoSys("a", [33, 22], [32, 19]), hp.NormSys("a", 1.1, 1.05), hp.NormSys("b", 1.2, 0.9)]
    sample = hp.Sample("top", [30, 20], scale=hp.exp(hp.Parameter("k", 0.1)), systematics=systematics)
    likelihood = likelihood_of(hp.Model([hp.TemplateChannel("sr", [40, 15], [sample])]))
    templates, counts = likelihood.templates, np.array([[40.0, 15.0], [28.0, 25.0]])
    points = np.array([near_start(likelihood, seed) for seed in (0, 1)])
    changes = templates.trial_changes_many(points, counts, np.zeros_like(points))
    for x, data, found in zip(points, counts, changes, strict=True):
        for index, row in zip(templates.interpolated, found, strict=True):
            unit, here = np.eye(len(x))[index], templates.expected(x)
            slope = (templates.expected(x + 1e-6 * unit) - templates.expected(x - 1e-6 * unit)) / 2e-6
            departures = [templates.expected(x + t * unit) - here - t * slope for t in TRIAL_VALUES - x[index]]
            np.testing.assert_allclose(row, departures @ (1 - data / here), atol=1e-6)


def test_a_channel_without_parameters_has_a_value():
    fixed = hp.TemplateChannel("fixed", [3], [hp.Sample("b", [5.0])])
    free = hp.TemplateChannel("free", [8], [hp.Sample("b", [1.0], scale=hp.Parameter("b", 1.0))])
    assert hp.fit(hp.Model([fixed, free])).nll == pytest.approx(2 + 3 * np.log(3 / 5), abs=1e-6)
    alone = likelihood_of(hp.Model([fixed]))
    assert alone.evaluate(alone.start, VALUE).value == pytest.approx(2 + 3 * np.log(3 / 5))
