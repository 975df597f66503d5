"""Unfolding, against linear algebra."""

import boost_histogram as bh
import numpy as np
import pytest
from scipy import optimize, stats
from support.models import codes

import hepprof as hp
from hepprof.inference.unfolding.response import response_samples
from hepprof.inference.unfolding.unfold import unfold

GENERATED, BUMP = np.array([9e4, 6e4, 4e4, 2e4, 1e4]), np.array([1, 1, 1.1, 1, 1])
SMEARING = np.exp(-0.5 * ((np.arange(5)[:, None] - np.arange(5)) / 0.8) ** 2)
RESPONSE, FAKES = 0.5 * GENERATED * SMEARING / SMEARING.sum(axis=0), np.full(5, 500.0)
DATA = RESPONSE @ BUMP + FAKES
PENALTIES = {"curvature": np.diff(np.eye(5), 2, axis=0), "size": np.eye(5)}


def model_of(response=RESPONSE, data=DATA, extra=(), **options):
    samples = [*response_samples(response, **options), hp.Sample("outside", FAKES[: len(data)])]
    return hp.Model([hp.TemplateChannel("reco", data, samples), *extra], poi=[f"r{i}" for i in range(5)])


def regularised(kind, strength):
    """The strengths by SciPy, and their covariance as that of a linear map of the counts."""
    matrix = strength * PENALTIES[kind].T @ PENALTIES[kind]

    def gradient(r):
        return RESPONSE.T @ (1 - DATA / (RESPONSE @ r + FAKES)) + matrix @ (r - 1)

    information = RESPONSE.T @ (RESPONSE / DATA[:, None])
    inverse = np.linalg.inv(information + matrix)
    return optimize.root(gradient, BUMP).x, inverse @ information @ inverse


def test_without_regularisation_it_is_the_inverse_of_the_response():
    result = unfold(model_of(systematics=[hp.NormSys("lumi", 1.02)]), GENERATED, predictions={"bump": BUMP * GENERATED})
    inverse, truth = GENERATED[:, None] * np.linalg.inv(RESPONSE), BUMP * GENERATED
    statistical = inverse * DATA @ inverse.T
    assert result.values == pytest.approx(truth, rel=1e-5)
    assert result.statistical_covariance == pytest.approx(statistical, rel=1e-3)
    assert result.errors**2 == pytest.approx(statistical.diagonal() + (np.log(1.02) * truth) ** 2, rel=1e-2)
    assert (result.upper - result.lower) / 2 == pytest.approx(result.errors, rel=1e-2)
    assert result.p_values["bump"] == pytest.approx(1)
    assert not result.closures


@pytest.mark.parametrize("kind", PENALTIES)
def test_a_regularised_result_shows_its_bias_and_has_the_scatter_of_toys(kind):
    options = {"predictions": {"bump": BUMP * GENERATED}, "regularisation": kind, "strength": 2000, "workers": 1}
    result, (values, covariance) = unfold(model_of(), GENERATED, **options), regularised(kind, 2000)
    assert result.values == pytest.approx(values * GENERATED, rel=1e-5)
    assert result.errors == pytest.approx(np.sqrt(covariance.diagonal()) * GENERATED, rel=0.02)
    assert result.closures["bump"].bias == pytest.approx((values - BUMP) * GENERATED, abs=1)
    assert result.closures["Nominal"].coverage == pytest.approx(0.6827, abs=1e-3)
    assert result.closures["bump"].coverage[2] < 0.05
    assert codes(result) == {"biased"}
    nominal = RESPONSE.sum(axis=1) + FAKES
    deviance = 2 * np.sum(nominal - DATA + DATA * np.log(DATA / nominal))
    assert result.p_values["Nominal"] == pytest.approx(stats.chi2.sf(deviance, 5), rel=1e-3)
    for name, closure in unfold(model_of(), GENERATED, toys=1000, **options).closures.items():
        assert closure.coverage == pytest.approx(result.closures[name].coverage, abs=0.055)


def test_the_default_strength_has_the_least_global_correlation():
    def correlation(strength):
        covariance = regularised("curvature", strength)[1]
        return np.sqrt(1 - 1 / (covariance.diagonal() * np.linalg.inv(covariance).diagonal())).mean()

    result = unfold(model_of(), GENERATED, regularisation="curvature")
    assert correlation(result.strength) == pytest.approx(min(map(correlation, np.geomspace(1, 1e5, 100))), abs=0.01)
    assert (np.diff(result.scan.misfit) >= -1e-6).all()
    assert (np.diff(result.scan.roughness) <= 0).all()


def test_a_model_s_own_penalty_is_no_measurement_either():
    penalty = hp.Penalty("size", 1000 * sum((hp.Parameter(f"r{i}", 1.0) - 1) ** 2 for i in range(5)))
    own = unfold(model_of(extra=[penalty]), GENERATED)
    assert own.errors == pytest.approx(np.sqrt(regularised("size", 2000)[1].diagonal()) * GENERATED, rel=0.02)


def test_more_bins_than_the_data_measure_need_a_stated_regularisation():
    model = model_of(RESPONSE[:3], DATA[:3])
    with pytest.raises(hp.ModelError, match="merge bins, or regularise"):
        unfold(model, GENERATED)
    with pytest.raises(hp.ModelError, match="give strength="):
        unfold(model, GENERATED, regularisation="curvature")
    assert np.isnan(unfold(model, GENERATED, regularisation="curvature", strength=100).p_values["Nominal"])


def test_a_histogram_brings_its_edges_variances_and_variations():
    matrix = bh.Histogram(bh.axis.Variable([0, 1, 3]), bh.axis.Regular(2, 0, 3), storage=bh.storage.Weight())
    matrix.view().value, matrix.view().variance = [[80, 10], [20, 40]], [[8, 1], [2, 4]]
    _, second = response_samples(matrix, "pt", variations={"jes": (matrix * 0.9, matrix * 1.2)})
    assert (second.scale.name, second.histogram.variances.tolist()) == ("pt1", [1, 4])
    assert second.histogram.axes[0].edges.tolist() == [0, 1, 3]
    assert second.systematics[0].up.values == pytest.approx([12, 48])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: unfold(model_of(), GENERATED[:4]), "4 bins, for 5 strengths"),
        (lambda: unfold(model_of(), GENERATED, edges=[0, 1]), "5 bins, but 2 edges"),
        (lambda: unfold(model_of(), 0 * GENERATED), "must be positive"),
        (lambda: unfold(model_of(), GENERATED, strength=1), "needs regularisation"),
        (lambda: unfold(model_of(), GENERATED, regularisation="curvatur"), "did you mean"),
        (lambda: response_samples([1, 2]), "two axes"),
        (lambda: response_samples(RESPONSE, variations={"x": (RESPONSE, RESPONSE[:2])}), "the shape"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(hp.ModelError, match=message):
        call()


def test_a_result_is_saved_and_drawn(tmp_path):
    original = unfold(model_of(), GENERATED, edges=[0, 1, 2, 4, 8, 20], regularisation="size")
    hp.save(original, tmp_path / "result.json")
    result = hp.load(tmp_path / "result.json")
    assert str(result) == str(original)
    for view in (None, "correlations", "closure", "strength", "l_curve"):
        assert hp.plot(result, view=view).axes[0].has_data()
