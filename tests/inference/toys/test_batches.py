"""Toys drawn and fitted in batches are the toys drawn and fitted one by one."""

import math
import pickle
from unittest import mock

import numpy as np
import pytest
from scipy import stats

import hepprof as hp
from hepprof.batch.tasks import Workers
from hepprof.inference.toys import fits
from hepprof.inference.toys.source import ToySource
from hepprof.minimize.fitter import Fitter

M = hp.Observable("m", 0, 10)


def counting(*systematics):
    signal = hp.Sample("s", [4], scale=hp.Parameter("mu", 1.0, bounds=(0, None)))
    return hp.Model([hp.TemplateChannel("c", [7], [signal, hp.Sample("b", [3], systematics=systematics)])], poi="mu")


def spectrum(binned=False, weight=None):
    peak = hp.Component("s", hp.shapes.Gaussian(M, 5, 0.5), hp.Parameter("mu", 20.0))
    components = [peak, hp.Component("b", hp.shapes.Exponential(M, hp.Parameter("c", -0.1)), hp.Parameter("b", 60.0))]
    if binned:
        return hp.Model([hp.BinnedChannel("c", np.ones(20), components)], poi="mu")
    return hp.Model([hp.UnbinnedChannel("c", [4.0, 5.0], components, weights=weight and [weight] * 2)], poi="mu")


MODELS = [lambda: counting(hp.NormSys("n", 1.2)), spectrum, lambda: spectrum(binned=True)]


@pytest.mark.parametrize("make", MODELS)
def test_a_toy_of_a_study_is_that_of_its_index(make):
    model = make()
    study, fewer = (hp.toy_study(model, blind=True, toys=toys, workers=1) for toys in (300, 21))
    assert np.array_equal(fewer.estimates["mu"], study.estimates["mu"][:21])
    for index in (0, 255, 256, 299):
        toy = hp.toy(model, blind=True, index=index)
        free, held = hp.fit(toy), hp.fit(toy, fix=study.truth)
        assert study.estimates["mu"][index] == pytest.approx(free.values["mu"], abs=5e-3)
        assert study.ratios["mu"][index] ** 2 == pytest.approx(2 * (held.nll - free.nll), abs=1e-5)
        assert free.values["mu"] == 0 or study.errors["mu"][index] == pytest.approx(free.errors["mu"], rel=2e-3)


@pytest.mark.parametrize("nuisances", ["fitted", "prior"])
@pytest.mark.parametrize("make", MODELS)
def test_a_toy_does_not_depend_on_the_others_drawn(make, nuisances):
    fitter = Fitter.of(make())
    source = ToySource(fitter.start, 3, "test", nuisances)
    together, alone = source.draw(fitter, [300, 7, 5]), pickle.loads(pickle.dumps(source)).draw(fitter, [7])
    values = [
        fitter.likelihood.with_data(toy).log_density(fitter.start) for toy in (together[1], alone[0], together[2])
    ]
    assert values[0] == values[1] != values[2]


def test_the_statistics_of_a_count_are_the_closed_form():
    fitter = Fitter.of(counting())
    batch = fits.ToyBatch(fitter, [0], ToySource(fitter.start, 0, "test"), 20_000, Workers(1))
    counts = np.array([toy.parts[0][0] for toy in _toys(fitter, batch)])
    best = np.maximum(counts, 3)
    exact = 2 * (stats.poisson.logpmf(counts, best) - stats.poisson.logpmf(counts, 11))
    assert batch.copies.sum() == 20_000
    assert abs(batch.copies - 20_000 * stats.poisson.pmf(counts, 7)).max() < 4 * math.sqrt(3000)
    assert batch.twice_delta(np.array([[2.0]]))[:, 0] == pytest.approx(exact, abs=1e-6)
    ratios = np.diff(batch.log_densities(np.array([[0.0], [1.0]])))[:, 0]
    assert ratios == pytest.approx(stats.poisson.logpmf(counts, 7) - stats.poisson.logpmf(counts, 3))


@pytest.mark.parametrize("weight", [0.01, 2.0])
def test_weighted_toys_have_the_density_that_they_are_drawn_from(weight):
    fitter = Fitter.of(spectrum(weight=weight))
    batch = fits.ToyBatch(fitter, [0], ToySource(fitter.start, 0, "test"), 3, Workers(1))
    scaled = fitter.start * [1.1 if name in ("mu", "b") else 1 for name in fitter.likelihood.names]
    sizes = np.array([len(toy.parts[0]) for toy in _toys(fitter, batch)])
    exact = stats.poisson.logpmf(sizes, 88 / weight) - stats.poisson.logpmf(sizes, 80 / weight)
    for likelihood_cache in ({}, {"compiled": None}):
        fitter.likelihood.cache = likelihood_cache
        assert np.diff(batch.log_densities(np.array([fitter.start, scaled])))[:, 0] == pytest.approx(exact)


def test_migrad_confirms_a_share_of_the_toys_and_takes_all_if_it_disagrees():
    fitter = Fitter.of(counting(hp.NormSys("n", 1.2)))
    source, numbers = ToySource(fitter.start, 0, "test"), np.arange(2 * fits.CONFIRMED)
    toys = source.draw(fitter, numbers)
    with mock.patch.object(fits, "finish", wraps=fits.finish) as confirmations:
        right = fits.fit_toys(fitter, source, toys, numbers)
    assert confirmations.call_count == 2
    early = fitter.minimize_many(toys, source.x)._replace(x=np.tile(source.x, (len(toys), 1)), nll=right.nll + 1)
    with mock.patch.object(Fitter, "minimize_many", return_value=early):
        assert fits.fit_toys(fitter, source, toys, numbers).nll == pytest.approx(right.nll, abs=1e-6)


def _toys(fitter, batch):
    return ToySource(fitter.start, 0, "test").datasets(fitter.likelihood, batch.numbers.tolist(), fitter.held)


def test_only_a_gaussian_term_is_the_density_of_its_toys():
    mu = hp.Parameter("mu", 1.0)
    assert not Fitter.of(hp.Model([hp.Term("t", abs(mu) + mu**2)])).likelihood.is_density
    fitter = Fitter.of(hp.Model([hp.Term("t", ((mu - 3) / 0.5) ** 2 / 2)]))
    assert fitter.likelihood.is_density
    batch = fits.ToyBatch(fitter, [0], ToySource(fitter.start, 0, "test"), 20, Workers(1))
    exact = np.diff(stats.norm.logpdf(batch.estimates, [1, 2], 0.5))
    assert np.diff(batch.log_densities(np.array([[1.0], [2.0]]))) == pytest.approx(exact)
