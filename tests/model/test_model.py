"""Declaring models: inputs of every kind, and the mistakes that must be named."""

import boost_histogram as bh
import hist
import numpy as np
import pytest
import uproot
from support.models import codes, counting, on_off

import hepprof as hp


def weighted(values, variances, *axes):
    histogram = bh.Histogram(*(axes or [bh.axis.Regular(len(values), 0, 1)]), storage=bh.storage.Weight())
    histogram[...] = np.stack([values, variances], axis=-1)
    return histogram


@pytest.mark.parametrize("library", ["boost", "hist", "uproot"])
def test_histograms_bring_their_variances(library, tmp_path):
    histogram = weighted([50.0, 20.0], [25.0, 4.0])
    if library == "hist":
        histogram = hist.Hist(histogram)
    elif library == "uproot":
        with uproot.recreate(tmp_path / "h.root") as file:
            file["h"] = histogram
        with uproot.open(tmp_path / "h.root") as file:
            histogram = file["h"]
    model = counting([5, 0], histogram, [55, 20])
    assert hp.fit(model).errors["mu"] == pytest.approx(np.sqrt(55 + 25) / 5)
    assert hp.fit(counting([5, 0], histogram, [55, 20], mc_stat=False)).errors["mu"] == pytest.approx(np.sqrt(55) / 5)


def test_two_dimensions_equal_their_flat_form():
    values, data = np.array([[10.0, 20, 30], [5, 6, 7]]), np.array([[12, 25, 28], [9, 4, 11]])
    axes = bh.axis.Regular(2, 0, 1), bh.axis.Variable([0, 1, 3, 9])
    square = counting(values[::-1] / 9, weighted(values, values / 2, *axes), data)
    flat = counting(values[::-1].ravel() / 9, values.ravel(), data.ravel(), variances=values.ravel() / 2)
    assert hp.fit(square).values == hp.fit(flat).values


def test_a_constant_scale_scales_the_mc_error_too():
    samples = [
        hp.Sample("s", [5], scale=hp.Parameter("mu", 1.0)),
        hp.Sample("a", [1000], variances=[1000], scale=0.01),
        hp.Sample("b", [4], variances=[4], scale=10),
    ]
    fit = hp.fit(hp.Model([hp.TemplateChannel("sr", [55], samples)]))
    assert fit.errors["mu"] == pytest.approx(np.sqrt(55 + 0.1 + 400) / 5)


def test_later_changes_to_an_array_do_not_reach_the_model():
    data = np.array([13.0])
    model = counting([3], [10], data)
    data[0] = 100
    assert hp.fit(model).values["mu"] == pytest.approx(1, abs=1e-4)


def test_masking_leaves_a_channel_out():
    fit = hp.fit(on_off(50, 20, 2.0).mask("on"))
    assert fit.values["b"] == pytest.approx(10, abs=1e-3)
    assert codes(fit) == {"masked"}
    with pytest.raises(hp.ModelError, match="only masked channels depend on 's'"):
        hp.limit(on_off(50, 20, 2.0).mask("on"))


def test_combined_models_share_parameters_and_count_constraints_once():
    def channel(name, observed):
        samples = [
            hp.Sample("s", [10], scale=hp.Parameter("mu", 1.0)),
            hp.Sample("b", [100], systematics=[hp.HistoSys("x", [110], [90])]),
        ]
        return hp.Model([hp.TemplateChannel(name, [observed], samples)], poi="mu")

    fit = hp.fit(hp.combine([channel("a", 100), channel("b", 120)]))
    assert fit.values["mu"] == pytest.approx(1, abs=1e-4)
    assert fit.errors["mu"] == pytest.approx(np.sqrt(110 / 2 + 100) / 10, rel=1e-5)
    with pytest.raises(hp.ModelError, match="disagree on parameter 'x'"):
        hp.combine([channel("a", 1), channel("b", 1).with_parameter("x", fixed=True)])


def test_with_parameter_leaves_the_original_alone():
    model = counting([2], [50], [80])
    assert hp.fit(model.with_parameter("mu", bounds=(20, 30))).values["mu"] == 20
    assert hp.fit(model.with_parameter("mu", value=3, fixed=True)).values["mu"] == 3
    assert hp.fit(model).values["mu"] == pytest.approx(15, abs=1e-3)


def test_text_formulas_scale_samples():
    a = hp.Parameter("a", 1.0, bounds=(0, None))
    sample = hp.Sample("s", [4], scale=hp.parse("a^2 + 1", [a]))
    assert hp.fit(hp.Model([hp.TemplateChannel("c", [40], [sample])])).values["a"] == pytest.approx(3, abs=1e-3)


TWICE = [hp.NormSys("x", 1.1), hp.NormSys("x", 1.2)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: counting([1], [1], [1], TWICE), "sample 'background' has NormSys 'x' twice"),
        (lambda: hp.NormSys("x", 1.5, 0.0), "down factor of NormSys 'x'.*positive"),
        (lambda: hp.NormSys("x", 1.5, interpolation="linaer"), "did you mean 'linear'"),
        (lambda: counting([1, 2], [1], [1]), "channel 'sr': sample 'signal' has 2 bins, but the data has 1"),
        (lambda: counting([1], [1], [-1]), "data of channel 'sr' cannot be negative"),
        (lambda: counting([1, np.nan], [1, 1], [1, 1]), "sample 'signal' holds nan in bin 1"),
        (lambda: counting(["1"], [1], [1]), "must be an array of numbers"),
        (lambda: counting([1], [1], [1], [hp.NormSys("mu", 1.1)]), "also a parameter without a constraint"),
        (lambda: counting([1], [1], [1], scale=hp.Parameter("mu", 2.0)), "'mu' is declared twice"),
        (lambda: counting([1], [1], [1]).with_parameter("Mu", value=1), "did you mean 'mu'"),
        (lambda: hp.fit(counting([1], [1], [1]), fix={"nu": 1}), "unknown parameter 'nu'"),
        (lambda: hp.Parameter("x", 2.0, bounds=(0, 1)), "outside its range"),
        (lambda: hp.limit(counting([1], [1], [1]), cl=95), "between 0 and 1"),
        (lambda: hp.MultivariateGaussian("m", [hp.Parameter("a", 0)], [[-1]]), "not positive definite"),
        (lambda: max(hp.Parameter("a", 0), 1), "no truth value"),
        (
            lambda: counting(weighted([1.0], [1.0]), weighted([1.0], [1.0], bh.axis.Regular(1, 0, 2)), [1]),
            "sample 'background' has other bin edges than sample 'signal'",
        ),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(hp.ModelError, match=message):
        build()


@pytest.mark.parametrize("normalisation", [1, 1000])
def test_a_large_signal_does_not_hide_the_mc_error_of_the_background(normalisation):
    samples = [
        hp.Sample("s", [5 * normalisation], variances=[1e-4 * normalisation**2], scale=hp.Parameter("mu", 1.0)),
        hp.Sample("b", [100], variances=[400]),
    ]
    fit = hp.fit(hp.Model([hp.TemplateChannel("sr", [100], samples)], poi="mu"))
    assert fit.errors["mu"] * normalisation == pytest.approx(np.sqrt(100 + 400) / 5, rel=0.05)
