"""Far more rate uncertainties than samples: the curvature of low rank against the dense one and a closed form."""

import copy

import numpy as np
import pytest
from support.models import codes

import hepprof as hp
from hepprof.likelihood.curvature.low_rank import LowRankMatrix
from hepprof.likelihood.evaluation import FISHER, HESSIAN
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.likelihood.templates import evaluator

LINES = 270


def mixed(mc_stat=True, second_factor=1.0):
    """Skewed rates, one of which also moves a shape, with a formula, a shape factor, MC statistics and a term."""
    random, mu, k = np.random.default_rng(5), hp.Parameter("mu", 1.0), hp.Parameter("k", 1.0)

    def sample(name, counts, scale=1.0, more=()):
        lines = np.flatnonzero(random.random(LINES) < 0.8)
        rates = [hp.NormSys(f"n{i}", *random.normal([1.01, 0.99], 0.005), interpolation="combine") for i in lines]
        return hp.Sample(name, counts, scale=scale, systematics=[*rates, *more], variances=np.divide(counts, 5))

    tilt, free = hp.HistoSys("n0", [55, 20, 9], [47, 21, 12]), hp.ShapeFactor("fakes")
    signal = [sample("s", [1, 4, 9], mu), sample("b", [50, 20, 10], hp.exp(k - 1) * second_factor, [tilt])]
    channels = [
        hp.TemplateChannel("sr", [70, 31, 28], [*signal, sample("f", [5, 5, 5], more=[free])], mc_stat=mc_stat),
        hp.TemplateChannel("cr", [40, 55, 62], [sample("f", [50, 50, 50], more=[free])], mc_stat=mc_stat),
    ]
    return hp.Model([*channels, hp.Term("tie", (hp.Nuisance("n1") - hp.Nuisance("n2")) ** 2)], poi="mu")


def as_dense(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(evaluator, "LARGE", 10**6)
        likelihood_of(dense := copy.copy(model))
    return dense


@pytest.mark.parametrize("mc_stat", [True, "scaled", False])
@pytest.mark.parametrize("order", [FISHER, HESSIAN])
def test_the_curvature_is_the_dense_one(mc_stat, order, monkeypatch):
    model = mixed(mc_stat)
    likelihoods = likelihood_of(model), likelihood_of(as_dense(model, monkeypatch))
    x = likelihoods[0].start + np.random.default_rng(0).uniform(-0.6, 0.6, len(model.parameters))
    ours, dense = (one.evaluate(x, order, np.ones(len(x) - one.outer, dtype=bool)) for one in likelihoods)
    assert isinstance(ours.curvature, LowRankMatrix)
    assert ours.value == pytest.approx(dense.value)
    np.testing.assert_allclose(ours.gradient, dense.gradient, atol=1e-10)
    np.testing.assert_allclose(np.asarray(ours.curvature), dense.curvature, atol=1e-10)


def test_results_are_those_of_the_dense_curvature_and_are_saved(monkeypatch, tmp_path):
    model = mixed()
    free = hp.fit(model)
    assert free.covariance.log_determinant() == pytest.approx(np.linalg.slogdet(np.asarray(free.covariance))[1])
    model = model.with_parameter("n3", bounds=(free.values["n3"] + 0.05, None)).with_parameter("n4", fixed=True)
    dense = as_dense(model, monkeypatch)
    fit, expected = hp.fit(model), hp.fit(dense)
    hp.save(fit, tmp_path / "fit.json")
    for covariance in (fit.covariance, hp.load(tmp_path / "fit.json").covariance):
        np.testing.assert_allclose(np.asarray(covariance), np.asarray(expected.covariance), atol=1e-4)
        assert covariance.variances() == pytest.approx(expected.covariance.variances(), rel=1e-3)
    bands = [hp.predict(model, result).channels["sr"].errors for result in (fit, expected)]
    assert bands[0] == pytest.approx(bands[1], rel=1e-3)
    assert hp.interval(model).upper == pytest.approx(hp.interval(dense).upper, rel=1e-3)


def test_a_flat_direction_spares_the_other_errors():
    fit = hp.fit(mixed(second_factor=hp.Parameter("twin", 1.0)))
    assert "flat_direction" in codes(fit)
    assert fit.errors["twin"] == fit.errors["k"] == np.inf
    assert fit.errors["mu"] == pytest.approx(hp.fit(mixed()).errors["mu"], rel=1e-3)


def test_ten_thousand_lines_add_in_quadrature():
    rates = [hp.NormSys(f"n{i}", np.exp(0.001)) for i in range(10_000)]
    samples = [hp.Sample("s", [10], scale=hp.Parameter("mu", 1.0)), hp.Sample("b", [100], systematics=rates)]
    fit = hp.fit(hp.Model([hp.TemplateChannel("sr", [130], samples)], poi="mu"))
    assert (fit.values["mu"], fit.errors["mu"]) == pytest.approx((3, np.sqrt(130 + 10**2) / 10), rel=1e-4)
