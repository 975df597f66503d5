"""MIGRAD finishes every minimum that a result reports."""

from unittest import mock

import numpy as np
import pytest
from support.envelopes import channel
from support.models import counting

import hepprof as hp
from hepprof.minimize.local import migrad
from hepprof.minimize.local.many import fit_many

MODELS = {
    "templates": lambda: counting([20, 30], [200, 100], [230, 135], [hp.NormSys("lumi", 1.1)]),
    "envelope": lambda: hp.Model([channel(3)], poi="mu"),
    "categories": lambda: hp.Model([channel(i, f"_{i}") for i in range(2)], poi="mu"),
}
HERE = {"workers": 1}


def grid(result):
    return [{"mu": x, "lumi": y} for x in result.x_values for y in result.y_values]


def shifts(result):
    return [{"lumi": end} for end in result.impacts["lumi"].post_fit_at]


# For each method: the call, and from its result the parameters' values at each minimum that it reports.
METHODS = {
    "fit": (hp.fit, lambda r: [{"mu": r.values["mu"], "lumi": r.values["lumi"]}]),
    "scan": (lambda m: hp.scan(m, points=30, **HERE), lambda r: [{"mu": value} for value in r.values]),
    "scan2d": (lambda m: hp.scan2d(m, "mu", "lumi", points=3, **HERE), grid),
    "contour": (
        lambda m: hp.contour(m, "mu", "lumi", cl=0.68, points=10, **HERE),
        lambda r: [{"mu": x, "lumi": y} for x, y in r.curves[0]],
    ),
    "interval": (lambda m: hp.interval(m, method="profile"), lambda r: [{"mu": r.lower}, {"mu": r.upper}]),
    "limit": (lambda m: hp.limit(m, method="asymptotic"), lambda r: [{"mu": r.observed}]),
    "hypotest": (lambda m: hp.hypotest(m, 2.5, method="asymptotic"), lambda r: [{"mu": 2.5}, {"mu": 0}]),
    "significance": (lambda m: hp.significance(m, method="asymptotic"), lambda r: [{"mu": 0}]),
    "impacts": (lambda m: hp.impacts(m, **HERE), shifts),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("method", METHODS)
def test_migrad_ends_at_every_reported_minimum(method, kind):
    (call, reported), ends, finish = METHODS[method], [], migrad.finish

    def counted(problem, *arguments):
        verdict = finish(problem, *arguments)
        ends.append(dict(zip(problem.likelihood.names, verdict.point.x, strict=True)))
        return verdict

    with mock.patch.object(migrad, "finish", counted):
        wanted = reported(call(MODELS[kind]()))
    assert wanted
    for values in wanted:
        assert any(all(abs(end[name] - value) < 1e-5 for name, value in values.items()) for end in ends), values


@pytest.mark.parametrize("kind", MODELS)
def test_minuit_alone_makes_every_local_fit_and_agrees(kind):
    model = MODELS[kind]()
    expected = hp.scan(model, "mu", [0, 2], **HERE).twice_delta_nll
    with (
        mock.patch("hepprof.minimize.search.pool.fit_many", wraps=fit_many) as passes,
        mock.patch.object(migrad, "finish") as finish,
    ):
        found = hp.scan(model, "mu", [0, 2], minimizer="migrad", **HERE).twice_delta_nll
    assert found == pytest.approx(expected, abs=1e-3)
    assert not finish.called
    assert all(np.all(call.args[2][: call.args[0].outer]) for call in passes.call_args_list)
