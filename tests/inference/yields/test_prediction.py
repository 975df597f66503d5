"""Yields and their errors, against closed forms, finite differences and cabinetry."""

import tracemalloc

import numpy as np
import pytest
from support.models import codes, counting, random_templates

import hepprof as hp


def test_prefit_errors_come_from_the_constraints():
    shape = hp.HistoSys("shape", [106, 47], [94, 53])
    model = counting([5, 10], [100, 50], [99, 61], [shape], variances=[16, 4])
    channel = hp.predict(model, {"mu": 2}).channels["sr"]
    assert channel.total == pytest.approx([110, 70])
    assert channel.errors == pytest.approx(np.sqrt([36 + 16, 9 + 4]))
    assert channel.total_error == pytest.approx(np.sqrt(9 + 20))
    assert channel.sample_errors == pytest.approx({"signal": 0, "background": np.sqrt(29)})
    held = hp.predict(model.with_parameter("shape", fixed=True)).channels["sr"]
    assert held.errors == pytest.approx([4, 2])


def test_prefit_errors_follow_correlated_constraints():
    a, b = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
    channel = hp.TemplateChannel("c", [30], [hp.Sample("a", [10], scale=a), hp.Sample("b", [20], scale=b)])
    model = hp.Model([channel, hp.MultivariateGaussian("ab", [a, b], [[0.04, -0.01], [-0.01, 0.01]])])
    assert hp.predict(model).channels["c"].total_error == pytest.approx(np.sqrt(4 + 4 - 4))
    held = hp.predict(model.with_parameter("b", fixed=True))
    assert held.channels["c"].total_error == pytest.approx(10 * np.sqrt(0.04 - 0.01))


def test_a_kink_counts_with_its_mean_slope():
    model = counting([1], [100], [100], [hp.HistoSys("shape", [100], [90], interpolation="linear")])
    assert hp.predict(model).channels["sr"].errors == pytest.approx([5])


def test_a_bin_with_a_free_factor_has_the_error_of_its_count():
    model = counting([10], [50], [81], [hp.NormSys("rate", 1.2)], variances=[30])
    channel = hp.predict(model, hp.fit(model)).channels["sr"]
    assert (channel.total[0], channel.errors[0]) == pytest.approx((81, 9), rel=1e-4)


@pytest.mark.parametrize("masked", [(), ("sr",)])
@pytest.mark.parametrize("seed", range(3))
def test_postfit_errors_match_dense_propagation(seed, masked):
    model = random_templates(seed).mask(*masked)
    fit = hp.fit(model)

    def yields(prediction):
        channels = prediction.channels.values()
        return np.concatenate([[*c.total, c.total.sum(), *map(np.sum, c.samples.values())] for c in channels])

    def slope(name):
        up, down = (yields(hp.predict(model, fit.values | {name: fit.values[name] + h})) for h in (1e-6, -1e-6))
        return (up - down) / 2e-6

    slopes = np.array([slope(name) for name in fit.covariance.names])
    expected = np.sqrt(np.einsum("ij,ik,kj->j", slopes, np.asarray(fit.covariance), slopes))
    channels = hp.predict(model, fit).channels.values()
    errors = np.concatenate([[*c.errors, c.total_error, *c.sample_errors.values()] for c in channels])
    assert errors == pytest.approx(expected, rel=1e-5)


def two_regions():
    k = hp.Parameter("k", 1.0)
    control = hp.TemplateChannel("cr", [400], [hp.Sample("top", [200], scale=k)])
    hidden = hp.TemplateChannel("sr", [7391], [hp.Sample("top", [10], scale=k, variances=[1])])
    return control, hidden


def test_a_masked_channel_is_predicted_and_its_data_stay_hidden():
    model = hp.Model(two_regions()).mask("sr")
    prediction = hp.predict(model, hp.fit(model))
    assert prediction.channels["sr"].masked
    assert prediction.channels["sr"].total_error == pytest.approx(np.hypot(1, 2), rel=1e-4)
    assert np.isnan(prediction.channels["sr"].data).all()
    assert "7391" not in str(prediction)
    assert "7391" in str(hp.predict(model, blind=False))
    assert np.isnan(hp.predict(model, blind=["cr"]).channels["cr"].data).all()
    with pytest.raises(hp.ModelError, match="did you mean 'sr'"):
        hp.predict(model, blind=["SR"])


def test_the_fit_of_a_smaller_model_can_be_carried_over():
    control, hidden = two_regions()
    prediction = hp.predict(hp.Model([control, hidden]), hp.fit(hp.Model([control])))
    assert prediction.channels["sr"].total_error == pytest.approx(np.hypot(1, 2), rel=1e-4)
    assert codes(prediction) == {"not_fitted"}
    with pytest.raises(hp.ModelError, match="no parameter in common"):
        hp.predict(hp.Model([control]), hp.fit(counting([1], [5], [6])))


def test_many_bins_need_no_dense_covariance():
    flat = np.full(10_000, 50.0)
    model = counting(np.linspace(0, 1, 10_000), flat, flat, [hp.NormSys("rate", 1.1)], variances=flat)
    fit = hp.fit(model)
    tracemalloc.start()
    channel = hp.predict(model, fit).channels["sr"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert channel.errors == pytest.approx(5, rel=1e-3)  # the MC and the data each measure a bin to sqrt(50)
