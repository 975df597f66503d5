"""Models large enough for blocks and for the reuse of a factor, against NumPy and against the dense route."""

import copy

import numpy as np
import pytest
from support import hard_cards, large_models
from support.models import codes
from threadpoolctl import threadpool_info, threadpool_limits

import hepprof as hp
from hepprof.likelihood import likelihood as likelihoods
from hepprof.likelihood.evaluation import FISHER
from hepprof.minimize.local import metric, migrad

SIZE = 280


def combination(mc_events=None):
    return large_models.as_model(large_models.combination(SIZE, shared=40), mc_events)


def as_if_small(model, monkeypatch):
    """A copy that takes a dense Hessian at every step."""
    small = copy.copy(model)
    with monkeypatch.context() as patch:
        patch.setattr(likelihoods, "block_pattern", lambda *_: None)
        patch.setattr(likelihoods, "LARGE", 10**6)
        likelihoods.likelihood_of(small)
    assert likelihoods.likelihood_of(model).pattern is not None
    return small


@pytest.mark.parametrize("regions", [large_models.precision(SIZE, bins=150), large_models.combination(SIZE, shared=40)])
def test_the_minimum_and_covariance_are_those_of_plain_numpy(regions):
    assert large_models.misfit(regions, hp.fit(large_models.as_model(regions)), SIZE) < 1e-3


def test_a_covariance_in_blocks_equals_the_dense_one_and_is_saved(monkeypatch, tmp_path):
    # One parameter ends a little beyond its bound.
    model = combination(mc_events=3)
    free = hp.fit(model)
    edge = free.values["nuisance3"] + 0.1 * free.errors["nuisance3"]
    model = model.with_parameter("nuisance3", bounds=(edge, None))
    fit, dense = hp.fit(model), hp.fit(as_if_small(model, monkeypatch))
    hp.save(fit, tmp_path / "fit.json")
    matrix, some = (
        np.asarray(dense.covariance),
        ["nuisance3", "mu", "nuisance45", "nuisance270", fit.covariance.names[-1]],
    )
    for covariance in (fit.covariance, hp.load(tmp_path / "fit.json").covariance):
        np.testing.assert_allclose(np.asarray(covariance), matrix, atol=2e-4)
        assert covariance.variances() == pytest.approx(matrix.diagonal(), rel=1e-3)
        assert covariance.of(some) == pytest.approx(dense.covariance.of(some), abs=1e-4)
    bands = [hp.predict(model, result).channels["region2"].errors for result in (fit, dense)]
    assert bands[0] == pytest.approx(bands[1], rel=1e-3)
    unbounded = np.linalg.slogdet(np.asarray(free.covariance))[1]
    assert free.covariance.log_determinant() == pytest.approx(unbounded)


def test_free_factors_of_single_bins_join_the_blocks(monkeypatch):
    model = hard_cards.many_factors(400)
    fit, dense = hp.fit(model), hp.fit(as_if_small(model, monkeypatch))
    assert likelihoods.likelihood_of(model).pattern.entries < 40 * 400
    assert fit.nll == pytest.approx(dense.nll)
    assert fit.errors == pytest.approx(dense.errors, rel=1e-3)


@pytest.mark.parametrize(("size", "threads"), [(300, 1), (520, 2)])
def test_only_a_large_dense_fit_has_the_user_s_threads(size, threads, monkeypatch):
    model, factorise, seen = large_models.as_model(large_models.precision(size, bins=20)), metric.dpotrf, set()

    def counting(*arguments):
        seen.update(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")
        return factorise(*arguments)

    monkeypatch.setattr(metric, "dpotrf", counting)
    with threadpool_limits(2, "blas"):
        hp.fit(model)
    assert seen == {threads}


def test_saved_blocks_that_do_not_fit_together_are_refused(tmp_path):
    path = tmp_path / "fit.json"
    hp.save(hp.fit(combination()), path)
    path.write_text(path.read_text().replace('"members": [', '"members": [99999', 1))
    with pytest.raises(hp.InputError, match="do not fit together"):
        hp.load(path)


def test_refits_on_the_global_factor_equal_those_with_their_own(monkeypatch):
    model = combination()
    small = as_if_small(model, monkeypatch)
    values = np.linspace(0, 2, 5)
    assert hp.scan(model, values=values).twice_delta_nll == pytest.approx(
        hp.scan(small, values=values).twice_delta_nll, abs=1e-4
    )
    assert hp.limit(model).expected == pytest.approx(hp.limit(small).expected, rel=1e-3)
    ours, theirs = (hp.impacts(each, top=2, workers=1).impacts for each in (model, small))
    for name, impact in ours.items():
        assert (*impact.post_fit, *impact.pre_fit) == pytest.approx(
            (*theirs[name].post_fit, *theirs[name].pre_fit), abs=3e-4
        )


def test_impacts_of_many_parameters_need_few_hessians_and_end_in_migrad(monkeypatch):
    model, orders, verdicts = combination(mc_events=3), [], []
    evaluate, finish = likelihoods.Likelihood.evaluate, migrad.finish
    monkeypatch.setattr(
        likelihoods.Likelihood, "evaluate", lambda *given, **more: orders.append(given[2]) or evaluate(*given, **more)
    )
    monkeypatch.setattr(migrad, "finish", lambda *given: verdicts.append(given[2].rank) or finish(*given))
    result = hp.impacts(model, workers=1)
    assert "linear_impacts" in codes(result)
    assert sum(not impact.linear for impact in result.impacts.values()) == 10
    assert len(result.impacts) == len(model.parameters) - 1
    assert sum(order >= FISHER for order in orders) < 10
    assert len(verdicts) > 40
    assert min(verdicts) > 0.9 * SIZE


def test_a_flat_direction_in_one_block_spares_the_other_errors():
    model = combination()
    a, b = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
    extra = hp.TemplateChannel("extra", [30], [hp.Sample("other", [20], scale=a * b)])
    fit = hp.fit(hp.Model([*model.parts, extra], "mu"))
    assert (fit.errors["a"], fit.errors["b"], codes(fit)) == (np.inf, np.inf, {"flat_direction"})
    assert fit.errors["mu"] == pytest.approx(hp.fit(model).errors["mu"], rel=1e-4)
