"""The compiled pass and solver, against their twins in Python and against closed forms."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support.hard_models import hard_envelopes, hard_mixture, hard_model, hard_spectrum

import hepprof as hp
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE, Evaluation
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local import migrad
from hepprof.minimize.local.many import finish, fit_many, minima, values_at

MODELS = [(hard_model, seed) for seed in range(12)] + [(hard_spectrum, 0), (hard_mixture, 0), (hard_envelopes, 0)]


def fitter_of(model):
    return Fitter.of(model[0] if isinstance(model, tuple) else model)


def in_python(likelihood):
    twin = copy.copy(likelihood)
    twin.cache = {"compiled": None}
    return twin


def compiled_fit(model, **options):
    fitter = fitter_of(model)
    assert fitter.likelihood.compiled is not None
    fits = fit_many(
        fitter.likelihood, fitter.start[None], fitter.held, fitter.lower, fitter.upper, fallback=False, **options
    )
    return fits, fitter.named(fits.x[0])


def one_bin(observed, signal, background, *systematics, bounds=(None, None)):
    samples = [hp.Sample("s", signal, scale=hp.Parameter("mu", 1.0, bounds=bounds))]
    return hp.Model(
        [hp.TemplateChannel("c", observed, [*samples, hp.Sample("b", background, systematics=systematics)])]
    )


@pytest.mark.parametrize(("make", "seed"), MODELS)
def test_the_pass_and_the_solver_agree_with_python(make, seed):
    fitter = fitter_of(make(seed))
    likelihood, twin = fitter.likelihood, in_python(fitter.likelihood)
    box = fitter.held, fitter.lower, fitter.upper
    fits = fit_many(likelihood, fitter.start[None], *box, fallback=False)
    assert likelihood.compiled is not None
    assert fits.converged[0]
    assert fit_many(twin, fits.x, *box).nll == pytest.approx(fits.nll, abs=1e-5)
    for order in (VALUE, GRADIENT, FISHER, HESSIAN):
        ours, theirs = (one.evaluate(fitter.start, order, ~fitter.held[one.outer :]) for one in (likelihood, twin))
        assert ours.value == pytest.approx(theirs.value)
        assert order < GRADIENT or ours.gradient == pytest.approx(theirs.gradient, abs=1e-7)
        assert order < FISHER or ours.curvature == pytest.approx(theirs.curvature, abs=1e-7)


def test_rows_have_their_own_data_held_values_and_starts():
    likelihood = likelihood_of(one_bin([20], [2], [10]))
    toys = likelihood.batch_sampler(np.array([5.0]))(np.random.default_rng(0), 3)
    which, held = np.array([2, 0, 0]), np.array([[False], [False], [True]])
    fits = fit_many(
        likelihood, np.full((3, 1), 4.0), held, likelihood.lower, likelihood.upper,
        data=toys, which=which, after=np.array([-1, 0, 1]), curvature=True, tolerance=1e-14,
    )  # fmt: skip
    counts = np.array([toys[index].parts[0][0] for index in which])
    assert fits.x[:, 0] == pytest.approx([*(counts[:2] - 10) / 2, 4], abs=1e-3)
    assert fits.gradient[2, 0] == pytest.approx(2 * (1 - counts[2] / 18))
    assert fits.curvature[:2, 0, 0] == pytest.approx(4 / counts[:2], rel=1e-3)
    assert values_at(likelihood, np.array([[4.0], [-6.0]]), toys, which[1:]) == pytest.approx([fits.nll[2], math.inf])
    with pytest.raises(ValueError, match="do not match"):
        fit_many(likelihood, np.ones((4, 1)), held[0], likelihood.lower, likelihood.upper, data=toys)


def test_it_leaves_a_saddle():
    a, b = hp.Parameter("a", 0.0), hp.Parameter("b", 0.0)
    fits, x = compiled_fit(hp.Model([hp.Term("t", a * a + b * b + 6 * a * b + (a - b) ** 4)]))
    assert fits.converged[0]
    assert (abs(x["a"]), x["a"] + x["b"]) == pytest.approx((0.125**0.5, 0), abs=1e-3)


def test_it_stops_at_a_bound_and_at_an_expectation_of_zero():
    assert compiled_fit(one_bin([5], [2], [10], bounds=(0, None)))[1]["mu"] == 0
    fits, x = compiled_fit(one_bin([0, 8], [2, 1], [1, 10]))
    assert fits.converged[0]
    assert x["mu"] == pytest.approx(-0.5, abs=1e-5)


@pytest.mark.parametrize(("observed", "expected"), [(80, -1), (105, 0)])
def test_it_crosses_a_kink_or_rests_on_it(observed, expected):
    down = 0.8 if expected else 0.9
    kinked = hp.HistoSys("k", [90.0 if not expected else 110.0], [100 * down], interpolation="linear")
    model = hp.Model([hp.TemplateChannel("c", [observed], [hp.Sample("b", [100], systematics=[kinked])])])
    fits, x = compiled_fit(model.with_parameters({"k": {"value": 0.5}}))
    # For k < 0 the slope is 20 (1 - 80 / (100 + 20 k)) + k.
    assert fits.converged[0]
    assert x["k"] == pytest.approx((-25 + 545**0.5) / 2 if expected else 0, abs=1e-3)


def test_threads_share_a_likelihood():
    fitter = fitter_of(hard_model(3))
    starts = np.tile(fitter.start, (200, 1))
    with ThreadPoolExecutor(3) as pool:
        runs = [
            pool.submit(fit_many, fitter.likelihood, starts, fitter.held, fitter.lower, fitter.upper) for _ in range(6)
        ]
    assert len({nll for run in runs for nll in run.result().nll}) == 1


def test_migrad_judges_a_fit_of_per_bin_parameters_alone():
    fitter = Fitter.of(one_bin([51, 48], [12, 11], [50, 52], hp.ShapeSys("u", [3, 7])), {"mu": 1.0})
    with mock.patch.object(migrad, "MnMigrad", wraps=migrad.MnMigrad) as calls:
        minimum = finish(fitter.likelihood, fitter.start, fitter.held, fitter.lower, fitter.upper)
    assert calls.call_count == 1
    assert minimum.valid
    assert minimum.edm < 1e-12


@pytest.mark.parametrize("route", ["compiled", "python", "migrad"])
def test_minima_are_judged_row_by_row(route):
    likelihood = likelihood_of(one_bin([20], [2], [10], hp.NormSys("k", 1.5)))
    likelihood = in_python(likelihood) if route == "python" else likelihood
    mu, k = likelihood.index("mu"), likelihood.index("k")
    starts, held = np.zeros((4, 2)), np.zeros((4, 2), bool)
    starts[:, mu], starts[:, k], held[:, k], held[2, mu] = [1, 1, -9, 1], [0, 1, 0, -1], True, True
    judge = "whole_fit" if route == "migrad" else "finish"
    with mock.patch.object(migrad, judge, wraps=getattr(migrad, judge)) as verdicts:
        found = minima(
            likelihood,
            starts,
            held,
            likelihood.lower,
            likelihood.upper,
            after=np.arange(4) - 1,
            by_migrad=route == "migrad",
        )
    assert found.pop(2) is None
    assert verdicts.call_count == 3
    assert all(minimum.valid for minimum in found)
    assert [minimum.x[mu] for minimum in found] == pytest.approx((20 - 10 * 1.5 ** np.array([0, 1, -1])) / 2, abs=5e-3)


@pytest.mark.parametrize(("spread", "valid"), [(0.2, True), (6.0, False)])
def test_migrad_takes_the_same_steps_on_the_axes_of_its_gradients(spread, valid, monkeypatch):
    size, random = 90, np.random.default_rng(0)
    curvatures, lowest = np.exp(random.uniform(-spread, spread, size)), random.normal(size=size)

    def bowl(step):
        point = Evaluation(step, step, size, GRADIENT, None)
        point.value, point.gradient = curvatures @ (step - lowest) ** 2 / 2, curvatures * (step - lowest)
        return point

    rotated = migrad._migrad(bowl(np.zeros(size)), size, bowl, lambda point: point.gradient)
    assert rotated.valid == valid  # it does not vouch for a point once it has run out of axes
    if valid:
        monkeypatch.setattr(migrad, "_MOST_AXES", size)
        plain = migrad._migrad(bowl(np.zeros(size)), size, bowl, lambda point: point.gradient)
        assert rotated.point.x == pytest.approx(plain.point.x, abs=1e-8)
        assert rotated.point.x == pytest.approx(lowest, abs=1e-3)
        assert rotated.edm == pytest.approx(plain.edm, rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_valley_that_a_start_ends_in_does_not_depend_on_the_order_of_the_parameters(seed):
    random = np.random.default_rng(seed)
    couplings, starts = random.normal(size=(4, 4)), random.normal(0, 0.5, (40, 4))

    def ends(names):
        p = [hp.Parameter(name, 0.0) for name in names]
        wells = sum((one * one - 2 - i) ** 2 for i, one in enumerate(p))
        mixing = sum(couplings[i, j] * p[i] * p[j] for i in range(4) for j in range(i))
        likelihood = likelihood_of(hp.Model([hp.Term("t", wells + mixing)], parameters=sorted(p, key=lambda q: q.name)))
        places = [likelihood.index(name) for name in names]
        x = starts[:, np.argsort(places)]
        return places, fit_many(likelihood, x, np.zeros(4, bool), likelihood.lower, likelihood.upper).x[:, places]

    (order, first), (other_order, second) = ends("abcd"), ends("dcab")
    assert order != other_order
    assert first == pytest.approx(second, abs=1e-3)
