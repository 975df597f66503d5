"""Quadratic samples against one formula for each bin, and their intervals against closed forms."""

import numpy as np
import pytest
from iminuit import Minuit
from scipy import special, stats

import hepprof as hp
from hepprof.inference.measurement.eft import eft
from hepprof.likelihood.evaluation import HESSIAN
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.model.templates.quadratic import Quadratic

A, B, C = (hp.Parameter(name, 0.0) for name in "abc")


def pair(seed, bins=20):
    """One model twice: with a Quadratic, and with the same factors as formulas."""
    random, coefficients = np.random.default_rng(seed), [A, B, hp.sin(C)]
    nominal, linear, square = random.uniform(50, 90, bins), *(random.normal(0, 0.05, (bins, *[3] * k)) for k in (1, 2))
    others = [hp.NormSys("lumi", 1.1, 0.95), hp.HistoSys("jes", *(nominal * random.uniform(0.9, 1.1, (2, bins))))]
    others += [hp.HistoSys("pdf", nominal * random.uniform(0.9, 1.1, bins)), *[hp.ShapeFactor("f")] * (seed % 2)]
    morphing, k = hp.Morphing(logarithmic=seed > 1, keep_total=seed % 3 == 0), hp.Parameter("k", 1.0)
    terms = [(i, j, coefficients[i] * coefficients[j]) for i in range(3) for j in range(3)]
    formulas = [
        k
        * (
            1
            + sum(x * c for x, c in zip(first, coefficients, strict=True))
            + sum(second[i, j] * t for i, j, t in terms)
        )
        for first, second in zip(linear, square, strict=True)
    ]
    data = random.poisson(nominal)
    for scale, more in ((k, [Quadratic(coefficients, linear, square)]), (formulas, [])):
        top = hp.Sample("top", nominal, scale=scale, systematics=others + more, variances=nominal, morphing=morphing)
        yield hp.Model([hp.TemplateChannel("sr", data, [top])])


@pytest.mark.parametrize("seed", range(4))
def test_a_quadratic_equals_a_formula_for_each_bin(seed):
    models = list(pair(seed))
    random = np.random.default_rng(seed)
    values = {name: p.value + random.normal(0, 0.05 if p.value else 0.7) for name, p in models[0].parameters.items()}
    ours, theirs = (
        each.evaluate(each.vector(values), HESSIAN, np.ones(20, dtype=bool)) for each in map(likelihood_of, models)
    )
    assert ours.value == pytest.approx(theirs.value)
    np.testing.assert_allclose(ours.gradient, theirs.gradient, atol=1e-8)
    np.testing.assert_allclose(ours.curvature, theirs.curvature, atol=1e-8)
    ours, theirs = (hp.predict(model, values).channels["sr"] for model in models)
    np.testing.assert_allclose([ours.total, ours.errors], [theirs.total, theirs.errors])


@pytest.mark.parametrize("size", range(1, 8))
def test_the_derivatives_of_any_number_of_terms(size):
    random, bins = np.random.default_rng(size), 5 * size + 2
    linear, square, x = (random.normal(0, 0.1, shape) for shape in ((bins, size), (bins, size, size), size))
    terms = Quadratic([hp.Parameter(f"c{index}", 0.0) for index in range(size)], linear, square)
    data = random.poisson(50, bins)
    model = hp.Model([hp.TemplateChannel("sr", data, [hp.Sample("s", [50] * bins, systematics=[terms])])])
    found, second = likelihood_of(model).evaluate(x, HESSIAN), 50 * (square + square.swapaxes(1, 2))
    means, slopes = 50 * (1 + linear @ x + square @ x @ x), 50 * linear + second @ x
    assert found.value == pytest.approx(special.kl_div(data, means).sum())
    np.testing.assert_allclose(found.gradient, (1 - data / means) @ slopes)
    np.testing.assert_allclose(found.curvature, (slopes.T * data / means**2) @ slopes + second.T @ (1 - data / means))


@pytest.mark.parametrize("events", [40, 1e5])
def test_profiled_intervals_are_those_of_minos(events):
    random = np.random.default_rng(1)
    amplitudes = np.concatenate([np.full((30, 3, 1), events**0.5), random.normal(0, 0.2 * events**0.5, (30, 3, 5))], 2)
    form = amplitudes.swapaxes(1, 2) @ amplitudes
    data, terms = random.poisson(form[:, 0, 0]), Quadratic.from_matrices([hp.Parameter(n, 0.0) for n in "abcde"], form)
    model = hp.Model([hp.TemplateChannel("sr", data, [hp.Sample("s", form[:, 0, 0], systematics=[terms])])])
    ours = eft(model, fits="quadratic profiled", cl=0.682689, method="profile", workers=1)
    minuit = Minuit(lambda c: special.kl_div(data, form @ np.r_[1, c] @ np.r_[1, c]).sum(), np.zeros(5))
    minuit.errordef, minuit.tol = 0.5, 1e-3
    minuit.migrad().minos()
    for (ends,), value, error in zip(
        ours.intervals["quadratic profiled"].values(), minuit.values, minuit.merrors.values(), strict=True
    ):
        assert np.subtract(ends, value) == pytest.approx([error.lower, error.upper], rel=5e-3)


def test_benchmarks_and_matrices_give_back_the_amplitudes():
    random = np.random.default_rng(0)
    amplitudes, points = random.normal(2, 1, (4, 3)), random.normal(0, [1, 1e3], (7, 2))
    amplitudes[:, 2] /= 1e3
    nominal, histograms = amplitudes[:, 0] ** 2, [(amplitudes @ [1, *point]) ** 2 for point in points]
    matrices = amplitudes[:, :, None] * amplitudes[:, None]
    for made in (
        Quadratic.from_benchmarks([A, B], nominal, points, histograms),
        Quadratic.from_matrices([A, B], matrices),
    ):
        model = hp.Model([hp.TemplateChannel("sr", [1] * 4, [hp.Sample("s", nominal, systematics=[made])])])
        assert hp.predict(model, {"a": 2, "b": -500}).channels["sr"].total == pytest.approx(
            (amplitudes @ [1, 2, -500]) ** 2
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quadratic([A, B], [[1, 2, 3]]), "2 number"),
        (lambda: Quadratic([A], [[1], [2]], [[1], [2]]), r"shape \(2, 1, 1\)"),
        (lambda: Quadratic.from_matrices([A], [[[0, 1], [1, 1]]]), "bin 0 depends"),
        (
            lambda: Quadratic.from_benchmarks([A, B], [1], [[1, 0], [2, 0], [0, 1], [0, 2], [3, 0]], [[2]] * 5),
            "only 4 of",
        ),
        (
            lambda: hp.TemplateChannel("c", [1], [hp.Sample("s", [1], systematics=[Quadratic([A], [[1], [2]])])]),
            "for 2",
        ),
        (lambda: eft(hp.Model([hp.Term("t", A * A)])), "no free coefficient"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(hp.ModelError, match=message):
        make()


def measured(linear, quadratic=None, events=1e8, coefficients=(A, B)):
    counts = np.full(len(linear), events)
    top = hp.Sample("top", counts, systematics=[Quadratic(coefficients, linear, quadratic)])
    return hp.Model([hp.TemplateChannel("sr", counts, [top])])


def test_linear_intervals_and_directions_are_those_of_least_squares():
    linear = np.array([[1.0, 0.5], [0.2, 1.0], [1.0, 1.0]])
    result, information = eft(measured(linear, np.ones((3, 2, 2))), workers=1), 1e8 * linear.T @ linear
    z, covariance = stats.norm.isf(0.025), np.linalg.inv(information)
    for fit, errors in (("individual", information.diagonal() ** -0.5), ("profiled", covariance.diagonal() ** 0.5)):
        found = [result.intervals[f"linear {fit}"][name][0] for name in "ab"]
        np.testing.assert_allclose(found, z * np.outer(errors, [-1, 1]), rtol=2e-3)
    np.testing.assert_allclose(
        result.directions @ covariance @ result.directions.T, np.diag(result.direction_errors**2), atol=1e-15
    )


def test_a_square_gives_a_second_piece():
    result = eft(measured([[1.0]], [[[0.5]]], 1e4, [A]), method="profile", workers=1)
    assert len(result.intervals["linear individual"]["a"]) == 1
    for fit in ("quadratic individual", "quadratic profiled"):
        np.testing.assert_allclose(result.intervals[fit]["a"], [[-2.0196, -1.9803], [-0.0197, 0.0195]], atol=3e-4)


def test_a_flat_direction_leaves_profiled_linear_intervals_open():
    result = eft(measured([[1.0, 1.0], [2.0, 2.0]]), fits=["linear profiled", "linear individual"], workers=1)
    assert result.intervals["linear profiled"]["a"] == ((-np.inf, np.inf),)
    assert result.directions[0] == pytest.approx([0.5**0.5] * 2)
    assert result.direction_errors == pytest.approx([1e-4 / 10**0.5, np.inf])
    assert "not measured" in str(result)


CONFIG = """
parameters: {a: {value: 0}, b: {value: 0}}
channels: {sr: {data: [100, 10]}}
samples: {top: {histogram: [100, 10]}}
systematics:
  operators: {%s}
"""
BENCHMARKS = "[{histogram: [100, 10]}, {at: {a: 1}, histogram: [110, 17.5]}, {at: {a: -2}, histogram: [80, 10]}]"


@pytest.mark.parametrize(
    "keys",
    [
        "type: quadratic, coefficients: [a, b], terms: {a: [0.1, 0.5], a*a: [0, 0.25], b * a: [1, 1]}",
        f"type: quadratic, coefficients: [a], benchmarks: {BENCHMARKS}",
        "type: binformulas, formulas: [1 + a / 10, 1 + a / 2 + a^2 / 4]",
    ],
)
def test_a_config_declares_the_terms(tmp_path, keys):
    text = CONFIG % keys
    (tmp_path / "eft.yaml").write_text(text if "[a, b]" in keys else text.replace(", b: {value: 0}", ""))
    assert hp.predict(hp.read(tmp_path / "eft.yaml"), {"a": 2}).channels["sr"].total == pytest.approx([120, 30])


def test_the_figures_have_a_bar_for_each_piece():
    result = eft(measured([[1.0]], [[[0.5]]], 1e4, [A]), method="profile", workers=1)
    assert [len(bars.get_segments()) for bars in hp.plot(result).axes[0].collections] == [1, 1, 2, 2]
