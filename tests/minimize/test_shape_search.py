"""Minima that only a particular start finds, each held against local fits from where it is known to lie."""

from unittest import mock

import numpy as np
import pytest
from scipy import optimize

import hepprof as hp
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.search.combinations import Quadratics, promising_combinations
from hepprof.minimize.search.projections import greatest_gain

X = hp.Observable("x", 0, 10)


def local(model, starts, fix=None):
    changed = model.with_parameters({name: {"value": value} for name, value in starts.items()})
    return hp.fit(changed, fix=fix, minimizer="local").nll


def test_a_peak_changes_places_with_one_that_a_constraint_holds():
    """The floating one is held at the size of the smaller, so the other does better far from its constraint."""
    width, edges = hp.Parameter("width", 1, bounds=(0.2, 5)), np.linspace(0, 10, 51)
    floating = hp.shapes.Gaussian(X, hp.Parameter("mean", 5, bounds=(4, 8)), width)
    anchored = hp.shapes.Gaussian(X, 4 + 0.05 * hp.Nuisance("bias"), width)
    counts = sum(n * np.diff(hp.shapes.Gaussian(X, mean, 0.4).cdf(edges)) for n, mean in ((4000, 4), (8000, 5)))
    components = [
        hp.Component(name, shape, hp.Parameter(name, 4000)) for name, shape in (("s", floating), ("b", anchored))
    ]
    model, fix = hp.Model([hp.BinnedChannel("c", counts, components)], poi="s"), {"s": 4000}
    exchanged = local(model, {"mean": 4, "bias": 18, "width": 0.4}, fix)
    assert exchanged < local(model, {}, fix) - 2
    assert hp.fit(model, fix=fix).nll == pytest.approx(exchanged, abs=1e-3)


def test_a_lone_systematic_that_the_data_measure_has_two_minima_on_one_side():
    nominal, up, down = [137180, 103725, 478409], [132870, 87279, 489168], [135222, 100335, 471106]
    samples = [
        hp.Sample("free", [100682, 74928, 363016], scale=hp.Parameter("k", 2.0, bounds=(0, None))),
        hp.Sample("varied", nominal, systematics=[hp.HistoSys("f", up, down)]),
        hp.Sample("rest", [693, 220, 721]),
    ]
    model = hp.Model([hp.TemplateChannel("c", [239643, 178241, 837860], samples)])
    lowest = min(hp.fit(model, fix={"f": value}).nll for value in np.linspace(-1, 0.2, 49))
    assert lowest < local(model, {"f": -0.05, "k": 1}) - 1
    assert hp.fit(model).nll == pytest.approx(lowest, abs=0.05)


def test_a_broad_peak_takes_the_place_of_part_of_the_background():
    m = hp.Observable("m", 10, 20)
    peak = hp.shapes.Gaussian(m, 15, hp.Parameter("width", 1.0, bounds=(0.5, 1.5)))
    rest = hp.shapes.Exponential(m, hp.Parameter("slope", -0.3, bounds=(-2, 0)))
    components = [
        hp.Component(name, shape, hp.Parameter(name, value, bounds=(0, None)))
        for name, shape, value in (("s", peak, 0.1), ("b", rest, 9))
    ]
    masses = [10.1, 10.2, 10.85, 11.0, 11.4, 13.65, 13.75, 16.95, 17.37]
    model = hp.Model([hp.UnbinnedChannel("c", masses, components)], poi="s")
    shared = local(model, {"s": 4, "b": 5, "slope": -1.2, "width": 1.5})
    assert shared < local(model, {}) - 0.3
    assert hp.fit(model).nll == pytest.approx(shared, abs=1e-3)


def test_independent_spectra_each_reach_their_own_lowest_minimum():
    """Each has bumps of two sizes and a component for one, which starts on the smaller."""
    edges, channels, lowest = np.linspace(0, 10, 41), [], 0.0
    centres = (edges[1:] + edges[:-1]) / 2
    for tag, (small, large) in enumerate([(2, 7), (8, 3), (5, 1.5), (3, 8.5), (7, 2), (1.5, 5)]):
        place = hp.Parameter(f"place{tag}", small, bounds=(1, 9))
        bump = hp.shapes.Formula(X, hp.exp(-((X / 0.8 + place / -0.8) ** 2)))  # in a form that shows no peak
        counts = 20 * (1 + sum(n * np.exp(-(((centres - at) / 0.8) ** 2)) for n, at in ((0.3, small), (0.45, large))))
        flat = hp.Component("flat", hp.shapes.Uniform(X), 800)
        channels.append(
            hp.BinnedChannel(f"c{tag}", counts, [hp.Component("bump", bump, hp.Parameter(f"n{tag}", 30)), flat])
        )
        lowest += local(hp.Model(channels[-1:]), {place.name: large})
    assert local(hp.Model(channels), {}) > lowest + 3
    assert hp.fit(hp.Model(channels)).nll == pytest.approx(lowest, abs=1e-2)


def test_no_window_gains_more_than_the_bound():
    random = np.random.default_rng(0)
    means = 10 ** random.uniform(-2, 2, (200, 12))
    counts = random.poisson(means * random.uniform(0, 3, means.shape))
    first = random.integers(0, 12, 30)
    last = np.minimum(first + random.integers(1, 5, 30), 12)
    running = [np.pad(values.cumsum(axis=1, dtype=float), ((0, 0), (1, 0))) for values in (counts, means)]
    n, mean = (sums[:, last] - sums[:, first] for sums in running)
    gains = (n * np.log(np.maximum(n, 1e-300) / mean) - n + mean).max(axis=1)
    assert (greatest_gain(*running, first, last) >= gains - 1e-6).all()


def test_a_limit_searches_the_data_three_times_and_the_asimov_set_once():
    width, mu = hp.Parameter("width", 0.5, bounds=(0.3, 0.8)), hp.Parameter("mu", 1.0, bounds=(0, None))
    rest = hp.Component("b", hp.shapes.Exponential(X, hp.Parameter("c", -0.2)), hp.Parameter("b", 2000))
    channel = hp.BinnedChannel("c", np.ones(40), [hp.Component("s", hp.shapes.Gaussian(X, 5, width), 30 * mu), rest])
    model = hp.asimov(hp.Model([channel], poi="mu"), {"mu": 0.7})
    with mock.patch.object(Fitter, "searched", autospec=True, side_effect=Fitter.searched) as searched:
        found = hp.limit(model, method="asymptotic")
    assert searched.call_count == 4
    assert [hp.hypotest(model, found.observed, method="asymptotic").cls] == pytest.approx([0.05], rel=1e-3)


def test_the_band_follows_whichever_valley_hides_each_signal_best():
    """A floating peak hides at either end of its range; the reference takes the best of a grid of fixed masses."""
    mass, edges = hp.Parameter("mass", 5, bounds=(1, 9)), np.linspace(0, 10, 21)
    peak = hp.Component("s", hp.shapes.Gaussian(X, mass, 0.5), hp.Parameter("s", 1, bounds=(0, None)))
    counts = 300 * np.exp(-((edges[1:] - 7) ** 2) / 9) + 500 * np.exp(-((edges[1:] - 2) ** 2) / 2)
    rest = hp.Component("b", hp.shapes.Histogram(X, counts, edges), counts.sum())
    found = hp.limit(hp.Model([hp.BinnedChannel("c", counts, [peak, rest])], poi="s"), method="asymptotic")
    shares = np.array([np.diff(peak.shape.cdf(edges, {"mass": value})) for value in np.linspace(1, 9, 321)])

    def excess(signal, level):
        return 2 * (signal * shares - counts * np.log1p(signal * shares / counts)).sum(axis=1).min() - level**2

    levels = [1.0518, 1.4120, 1.9600, 2.7272, 3.6560]
    assert found.expected == pytest.approx([optimize.brentq(excess, 1, 1e3, (z,)) for z in levels], rel=1e-3)


def test_the_band_notices_that_its_local_fits_changed_valleys():
    """Small signals can stay near the start, but large ones slide to the end of the range, which is better for all."""
    edges, mass = np.linspace(0, 10, 81), hp.Parameter("mass", 6.5, bounds=(0.8, 9.2))
    peak = hp.Component("s", hp.shapes.BreitWigner(X, mass, 0.25), hp.Parameter("s", 1, bounds=(0, None)))
    rest = hp.Component("b", hp.shapes.Exponential(X, hp.Parameter("c", -0.23)), hp.Parameter("b", 3400))
    model = hp.asimov(hp.Model([hp.BinnedChannel("c", np.ones(len(edges) - 1), [peak, rest])], poi="s"), {"s": 0})
    at_the_end = hp.limit(model, method="asymptotic", fix={"mass": 0.8})
    assert (np.array(hp.limit(model, method="asymptotic").expected) > 0.999 * np.array(at_the_end.expected)).all()


def test_a_function_that_is_better_where_the_fit_stands_is_also_tried_there():
    """The shared parameters are nearly degenerate, so the quadratics promise most from a step that is far too long."""
    slopes, room = np.array([[[0.0, 0.0], [2.0, 2.0]]]), np.full(2, np.inf)
    curvature, values = np.array([[1.0, -0.99], [-0.99, 1.0]]), np.array([[0.0, -2.0]])
    found = promising_combinations(
        Quadratics(np.zeros(2), curvature, values, slopes, np.zeros((1, 2, 2, 2)), -room, room)
    )
    assert [(combination, step.any()) for combination, step in found] == [((1,), True), ((1,), False)]
