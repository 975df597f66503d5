"""Yields, the ranking and the goodness of fit, beside cabinetry's."""

import numpy as np
import pytest
from support.peers import workspace_pair

import hepprof as hp

cabinetry = pytest.importorskip("cabinetry")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    ours, model, data = workspace_pair(tmp_path_factory.mktemp("workspace"))
    # Minuit's mapping of the default range, -5 to 5, would shrink the errors by 0.7%.
    bounds = [(-100, 100) if low == -5 else (low, high) for low, high in model.config.suggested_bounds()]
    fit = cabinetry.fit.fit(model, data, goodness_of_fit=True, par_bounds=bounds, strategy=2, tolerance=1e-4)
    return ours, model, data, fit


@pytest.mark.parametrize("post_fit", [False, True])
def test_yields(both, post_fit):
    ours, model, _, fit = both
    # cabinetry takes secants over ±1 error; with the errors scaled down they become the tangents that we take.
    scale = 0.01 if post_fit else 1
    fit = fit._replace(uncertainty=scale * fit.uncertainty)
    theirs = cabinetry.model_utils.prediction(model, fit_results=fit if post_fit else None)
    prediction = hp.predict(ours, hp.fit(ours) if post_fit else None)
    for place, name in enumerate(model.config.channels):
        channel, samples = prediction.channels[name], model.config.samples
        yields = np.array([channel.samples[sample] for sample in samples])
        assert yields == pytest.approx(np.array(theirs.model_yields[place]), rel=1e-3)
        assert scale * channel.errors == pytest.approx(theirs.total_stdev_model_bins[place][-1], rel=5e-3)
        errors = scale * np.array([*(channel.sample_errors[sample] for sample in samples), channel.total_error])
        assert errors == pytest.approx(theirs.total_stdev_model_channels[place], rel=5e-3, abs=1e-9)


def test_ranking(both):
    ours, model, data, fit = both
    theirs = cabinetry.fit.ranking(model, data, fit_results=fit, tolerance=1e-4)
    impacts = hp.impacts(ours, method="hessian-refit").impacts
    assert set(impacts) == set(theirs.labels)
    for place, name in enumerate(theirs.labels):
        expected = (theirs.postfit_down[place], theirs.postfit_up[place])
        assert impacts[name].post_fit == pytest.approx(expected, abs=5e-4)
        if name != "k":
            expected = (theirs.prefit_down[place], theirs.prefit_up[place])
            assert impacts[name].pre_fit == pytest.approx(expected, abs=5e-4)


def test_goodness_of_fit(both):
    ours, _, _, fit = both
    assert hp.goodness_of_fit(ours).p_value == pytest.approx(fit.goodness_of_fit, rel=1e-3)
