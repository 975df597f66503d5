"""What the public functions have in common: the order of their options, and what they accept."""

import inspect

import numpy as np
import pytest
from support.models import counting

import hepprof as hp

SHARED = ["blind", "fix", "toys", "seed", "nuisances", "workers", "executor", "minimizer"]
X = hp.Observable("x", 0, 3)


def test_shared_options_come_last_and_in_one_order():
    functions = [f for f in (getattr(hp, name) for name in hp.__all__) if inspect.isfunction(f)]
    functions = [function for function in functions if function.__module__.startswith("hepprof.inference")]
    assert len(functions) > 25
    for function in functions:
        names = list(inspect.signature(function).parameters)
        shared = [name for name in SHARED if name in names]
        assert names[len(names) - len(shared) :] == shared, function.__name__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: hp.asimov(model.parts[0]), "expected a Model"),
        (lambda model: hp.minuit(model.parts[0]), "expected a Model"),
        (lambda model: hp.overview(model.parts[0]), "expected a Model"),
        (lambda model: hp.toy(model, hp.fit(model)), "truth must be a dict by name"),
        (lambda model: hp.toy_study(model, fix=["mu"]), "fix must be a dict by name"),
        (lambda model: hp.toy_study(model, toys=None), "toys must be a whole number"),
        (lambda model: hp.punzi_check(model, fix=1.0), "fix must be a dict by name"),
        (lambda model: hp.marginal(model, priors=[hp.constraints.Gaussian()]), "priors must be a dict by name"),
        (lambda model: hp.marginal(model, weights={"family": {"exp": 2}}), "unknown envelope 'family'"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(hp.ModelError, match=message):
        call(counting([5], [50], [52]))


def test_nll_takes_a_fit():
    model = counting([5], [50], [60])
    assert hp.nll(model, hp.fit(model)) == pytest.approx(hp.nll(model, {"mu": 2}), abs=1e-8)


def test_a_cls_scan_takes_the_quantiles_of_a_limit():
    model, quantiles = counting([5], [50], [52]), [0.025, 0.975]
    limits = hp.limit(model, quantiles=quantiles, method="asymptotic").expected
    found = hp.cls_scan(model, limits, quantiles=quantiles, method="asymptotic")
    assert found.expected.diagonal() == pytest.approx(0.05, rel=1e-3)


def test_a_toy_is_that_of_a_study_with_the_same_fix():
    model, fix = counting([5], [500], [510], [hp.NormSys("n", 1.2)]), {"n": 1.0}
    study = hp.toy_study(model, {"mu": 1}, fix=fix, toys=20)
    toy = hp.toy(model, {"mu": 1}, fix=fix, index=3)
    assert hp.fit(toy, fix=fix).values["mu"] == pytest.approx(study.estimates["mu"][3], abs=0.02)


def test_the_pair_from_numpy_histogram_is_a_histogram_everywhere():
    pair = np.histogram([0.5, 1.5, 1.6, 2.5], [0, 1, 3])
    channel = hp.TemplateChannel("c", pair, [hp.Sample("s", pair)])
    assert (channel.counts.tolist(), channel.axes[0].edges.tolist()) == ([1, 3], [0, 1, 3])
    shape = hp.shapes.Histogram(X, pair)
    assert shape.pdf([0.5, 2.0]) == pytest.approx([1 / 4, 3 / 8])
    assert hp.BinnedChannel("c", pair, [hp.Component("s", shape, 4)]).edges[0].tolist() == [0, 1, 3]
    with pytest.raises(hp.ModelError, match="other bin edges"):
        hp.TemplateChannel("c", pair, [hp.Sample("s", np.histogram([0.5], [0, 2, 3]))])
    with pytest.raises(hp.ModelError, match="must be an array of numbers"):
        hp.BinnedChannel("c", (*pair, None), [hp.Component("s", shape, 4)])


def large_signal(**options):
    signal = hp.Sample("s", [1e4, 1e4], scale=hp.Parameter("mu", 1.0, bounds=(0, None)), variances=[1, 1])
    background = hp.Sample("b", [100, 100], variances=[400, 400], systematics=[hp.NormSys("n", 1.1)])
    return hp.TemplateChannel("c", [100, 100], [signal, background], **options)


def test_a_parameter_of_interest_named_later_keeps_the_backgrounds_mc_error():
    declared = hp.Model([large_signal()], "mu").with_parameter("n", fixed=True)
    named_later = hp.Model([large_signal()]).with_parameter("n", fixed=True).with_poi("mu")
    assert named_later.parameters == declared.parameters
    assert hp.fit(named_later, fix={"mu": 0}).measurements["staterror_c[0]"] == pytest.approx((1, 0.2))


def test_a_large_signal_leaves_the_users_own_bin_parameters():
    model = hp.Model([large_signal(mc_stat=[hp.Nuisance("own"), None])], "mu")
    assert set(model.parameters) == {"mu", "n", "own"}
