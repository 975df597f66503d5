"""Morphing in a mass or a width, against the Gaussians that the templates come from."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import hepprof as hp
from hepprof.model.templates.interpolated import morphed_sample

EDGES, MU = np.linspace(100, 200, 51), hp.Parameter("mu", 1.0)


def peak(mass=150.0, width=3.0):
    return 1000 * np.diff(stats.norm.cdf(EDGES, mass, width))


def model_of(sample, truth):
    return hp.Model([hp.TemplateChannel("sr", truth + 20, [sample, hp.Sample("flat", np.full(50, 20.0))])])


@cache
def plain_model(sample):
    return model_of(sample, peak())


def expected(sample, **values):
    return hp.predict(plain_model(sample), values).channels["sr"]


def fisher_error(curve, truth):
    slopes = np.array([(curve(truth + 1e-4) - curve(truth - 1e-4)) / 2e-4, curve(truth)])
    return np.linalg.inv(slopes / (curve(truth) + 20) @ slopes.T)[0, 0] ** 0.5


@pytest.mark.parametrize(
    ("curve", "places", "truth", "options"),
    [
        (peak, [115, 150, 185], 176.3, {}),  # far from the start, and between templates that do not overlap
        (lambda width: peak(width=width), [2, 4, 8], 5.1, {}),
        (lambda mass: peak(mass, 25), [146, 148, 150, 154], 151.2, {"method": "vertical"}),
        (lambda mass: peak(mass, 25), [146, 148, 150, 154], 151.2, {}),  # the range cuts both tails
    ],
)
def test_a_fit_between_templates_finds_the_truth_and_its_error(curve, places, truth, options):
    sample = morphed_sample("peak", "m", {at: (curve(at), EDGES) for at in places}, scale=MU, **options)
    result, error = hp.fit(model_of(sample, curve(truth))), fisher_error(curve, truth)
    assert result.values["m"] == pytest.approx(truth, abs=0.02 * error)
    assert result.errors["m"] == pytest.approx(error, rel=0.02)


@pytest.mark.parametrize("bin_width", [1, 2.5])
def test_the_width_of_a_resonance_is_unbiased_in_bins_of_about_that_width(bin_width):
    edges = np.arange(70, 110.1, bin_width)

    def resonance(width):
        return 10_000 * np.diff(stats.cauchy.cdf(edges, 91.2, width / 2))

    sample = morphed_sample("peak", "width", {at: (resonance(at), edges) for at in (1.5, 2.5, 3.5)}, scale=MU)
    for truth in (1.8, 2.2, 3.0):
        result = hp.fit(hp.Model([hp.TemplateChannel("sr", resonance(truth), [sample])]))
        assert result.values["width"] == pytest.approx(truth, abs=0.05 * result.errors["width"])


def test_any_template_comes_back_and_none_is_negative_between():
    random = np.random.default_rng(3)
    templates = {at: random.poisson(peak(at, 5)).astype(float) for at in (140, 147, 160)}
    sample = morphed_sample("peak", "m", templates)
    for at, template in templates.items():
        assert expected(sample, m=at).samples["peak"] == pytest.approx(template, abs=5e-3 * template.max())
    assert min(expected(sample, m=at).samples["peak"].min() for at in random.uniform(140, 160, 5)) >= 0
    assert hp.inspect(model_of(sample, peak())).channels["sr"].samples["peak"].events == pytest.approx(
        templates[147].sum(), rel=5e-3
    )


def test_a_polynomial_is_the_least_squares_line_in_each_bin():
    rows = np.random.default_rng(0).normal(100, 5, (4, 50))
    sample = morphed_sample("peak", "m", dict(enumerate(rows)), method="vertical", degree=1)
    assert expected(sample, m=2.4).samples["peak"] == pytest.approx(np.polyval(np.polyfit(range(4), rows, 1), 2.4))


def test_variations_and_mc_errors_keep_their_relative_size():
    templates = {at: hp.Sample("t", peak(at, 25), variances=0.01 * peak(at, 25)).histogram for at in (145, 150, 155)}
    tilt = np.linspace(0.9, 1.1, 50)
    sample = morphed_sample("peak", "m", templates, systematics=[hp.HistoSys("tilt", tilt * peak(150, 25))])
    moved, unmoved = (expected(sample, m=153, tilt=size).samples["peak"] for size in (1, 0))
    assert moved == pytest.approx(tilt * unmoved)
    errors = expected(morphed_sample("peak", "m", templates), m=153).errors
    assert errors == pytest.approx(0.1 * np.sqrt(peak(153, 25)), rel=0.2)


def test_an_energy_scale_in_the_formula_adds_its_error():
    mass = hp.Parameter("m", 150.0, bounds=(140, 160))
    sample = morphed_sample(
        "peak", mass * (1 + 0.002 * hp.Nuisance("scale")), {m: peak(m) for m in (140, 160)}, scale=MU
    )
    assert hp.fit(model_of(sample, peak())).errors["m"] == pytest.approx(np.hypot(fisher_error(peak, 150), 0.3), 0.01)


def test_from_a_config_and_through_a_model_file(tmp_path):
    morph = {"parameter": "m", "templates": {mass: peak(mass).tolist() for mass in (145, 155)}}
    (tmp_path / "c.yaml").write_text(
        f"channels: {{sr: {{data: {peak(151.3).tolist()}}}}}\nparameters: {{m: {{value: 150, bounds: [145, 155]}}}}\n"
        f"samples: {{peak: {{morph: {morph}}}, flat: {{histogram: {[0.001] * 50}}}}}"
    )
    hp.save(hp.read(tmp_path / "c.yaml"), tmp_path / "model.json")
    assert hp.fit(hp.read(tmp_path / "model.json")).values["m"] == pytest.approx(151.3, abs=0.003)


@pytest.mark.parametrize(
    ("parameter", "templates", "options", "cause"),
    [
        ("m", {1: [1, 2]}, {}, "two or more"),
        ("m", {1: [1, 2], 2: [1, 2, 3]}, {}, "at 1 and 2 have different bins"),
        ("m", {1: [1, -2], 2: [1, 2]}, {}, "negative bin; use the method 'vertical'"),
        ("m", {1: [1, 2], 2: [2, 1]}, {"degree": 2}, "needs 3 templates"),
        (MU, {1: [1, 2], 2: [2, 1]}, {}, "give 'mu' bounds within that"),
        (3 * MU, {1: [1, 2], 2: [2, 1]}, {}, "starts at 3"),
        ("m", {1: [1, 0], 2: [0, 1]}, {"systematics": [hp.HistoSys("s", [2, 0])]}, "say nothing of bins"),
    ],
)
def test_refusals(parameter, templates, options, cause):
    with pytest.raises(hp.ModelError, match=cause):
        morphed_sample("peak", parameter, templates, **options)
