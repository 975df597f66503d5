"""Densities on regions and grids, and between moving ends, against closed forms and SciPy."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import hepprof as hp
from hepprof.likelihood.evaluation import HESSIAN, VALUE
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.minimize.local.many import fit_many

X, Y, Z = (hp.Observable(name, -1, 1) for name in "xyz")
A = hp.Parameter("a", 0.5)
DISC = X**2 + Y**2 < 1


def model_of(shape, events, **options):
    channel = hp.UnbinnedChannel("c", events, [hp.Component("s", shape, 1)], extended=False, **options)
    return hp.Model([channel])


def assert_exact_derivatives(model, step=1e-4):
    likelihood = likelihood_of(model)
    x, steps = likelihood.start, step * np.eye(len(likelihood.start))
    found = likelihood.evaluate(x, HESSIAN)
    values = [likelihood.evaluate(x + s, VALUE).value - likelihood.evaluate(x - s, VALUE).value for s in steps]
    slopes = [
        likelihood.evaluate(x + s, HESSIAN).gradient - likelihood.evaluate(x - s, HESSIAN).gradient for s in steps
    ]
    assert found.gradient == pytest.approx(np.array(values) / (2 * step), rel=1e-4, abs=1e-4)
    assert found.curvature == pytest.approx(np.array(slopes) / (2 * step), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize(
    ("axes", "region", "volume"),
    [
        ([X, Y], DISC, math.pi),
        ([X, Y], (X + Y < 0) & (X > -0.5), 1.125),
        ([X, Y], abs(X - 0.3 * Y**2 - 0.1) > 1e-3, 4 - 4e-3),  # far narrower than the scan for it
        ([Y, X], abs(X - 0.3 * Y**2 - 0.1) > 1e-3, 4 - 4e-3),
        ([X, Y], ((X - 0.5) ** 2 + Y**2 < 0.04) | (X < -0.9), 0.04 * math.pi + 0.2),
        ([X, Y], hp.sqrt(X) < 0.5, 0.5),
        ([X], (X - 0.2) ** 2 > 1e-8, 2 - 2e-4),
        ([X, Y, Z], X**2 + Y**2 + Z**2 < 1, 4 * math.pi / 3),
    ],
)
def test_the_volume_of_a_region(axes, region, volume):
    shape = hp.shapes.Formula(axes, 1, region=region)
    events = shape.sample(3, seed=1)
    assert 1 / shape.pdf(events) == pytest.approx(volume, rel=2e-5 if len(axes) > 2 else 2e-6)


@pytest.mark.parametrize("a", [0.5, -3.0, 40.0, 3000.0])
def test_a_grid_is_right_far_from_its_start(a):
    shape = hp.shapes.Formula([X, Y], hp.exp(-A * (X**2 + Y**2)), region=DISC)
    assert shape.pdf({"x": 0, "y": 0}, {"a": a}) == pytest.approx(a / math.pi / -math.expm1(-a), rel=2e-6)


def test_a_fit_follows_a_peak_far_from_its_start():
    mu, sigma = hp.Parameter("mu", 0.0), hp.Parameter("sigma", 0.4, bounds=(0.001, 1))
    shape = hp.shapes.Formula([X, Y], hp.exp(-((X - mu) ** 2 + (Y - X) ** 2) / (2 * sigma**2)))
    x, offset = np.random.default_rng(1).normal([[0.3], [0]], 0.02, (2, 2000))
    fit = hp.fit(model_of(shape, {"x": x, "y": x + offset}), minimizer="local")
    width = math.sqrt((x.var() + np.mean(offset**2)) / 2)
    assert [fit.values["mu"], fit.values["sigma"]] == pytest.approx([x.mean(), width], abs=1e-5)
    assert [fit.errors["mu"], fit.errors["sigma"]] == pytest.approx(width / np.sqrt([2000, 8000]), rel=1e-3)
    assert not fit.warnings


def test_derivatives_on_a_grid_are_exact():
    b = hp.Parameter("b", 0.2)
    shape = hp.shapes.Formula([X, Y], (2 + hp.sin(3 * X * Y)) / (1 + (X + A * Y - b) ** 2), region=DISC)
    assert_exact_derivatives(model_of(shape, shape.sample(200, seed=1), ranges={"x": [(-1, 0), (0.4, 1)]}))


def test_an_exponential_far_from_the_origin():
    m = hp.Observable("m", 5000, 5600)
    assert hp.shapes.Formula(m, hp.exp(-2 * A * m)).pdf(5001) == pytest.approx(math.exp(-1))


def test_five_coupled_observables():
    axes = [hp.Observable(f"x{i}", 0, 1) for i in range(5)]
    shape = hp.shapes.Formula(axes, hp.exp(A * math.prod(axes)))
    area = sum(3.0**n / math.factorial(n) / (n + 1) ** 5 for n in range(40))
    assert shape.pdf({x.name: 0.0 for x in axes}, {"a": 3.0}) == pytest.approx(1 / area, rel=1e-4)


def test_nine_observables_that_separate():
    axes = [hp.Observable(f"x{i}", 0, 1) for i in range(9)]
    shape = hp.shapes.Formula(axes, 1 + A * 512 * math.prod(axes))
    events = shape.sample(4000, seed=2)
    assert np.mean(list(events.values())) == pytest.approx((1 / 2 + 0.5 * 2 / 3) / 1.5, abs=0.006)
    terms, fit = 512 * math.prod(events.values()), hp.fit(model_of(shape, events))
    a = fit.values["a"]
    assert np.mean(terms / (1 + a * terms)) == pytest.approx(1 / (1 + a), rel=1e-4)


def test_a_grid_that_is_too_coarse_is_reported():
    axes = [hp.Observable(f"x{i}", 0, 1) for i in range(4)]
    shape = hp.shapes.Formula(axes, hp.exp(A * axes[0]), region=abs(sum(axes) - 2) < 0.001)
    fit = hp.fit(model_of(shape, shape.sample(200, seed=1)).with_parameters({"a": {"value": 0.4}}))
    assert "coarse_grid" in [notice.code for notice in fit.warnings]


def test_samples_projections_and_bins_of_a_disc():
    shape = hp.shapes.Formula([X, Y], hp.exp(A * X), region=DISC)
    area = 2 * math.pi * special.i1(0.5) / 0.5

    def along_x(x):
        return 2 * np.sqrt(1 - x * x) * np.exp(0.5 * x) / area

    edges, events = np.linspace(-1, 1, 11), shape.sample(40_000, seed=1)
    shares = np.array([integrate.quad(along_x, a, b)[0] for a, b in itertools.pairwise(edges)])
    assert stats.chisquare(np.histogram(events["x"], edges)[0], 40_000 * shares / shares.sum()).pvalue > 0.01
    projection = hp.project(model_of(shape, events), None, "c", "x", bins=edges)
    assert projection.total == pytest.approx(40_000 * shares, rel=1e-5)
    assert shape.cdf({"x": edges[1:], "y": 1}) == pytest.approx(shares.cumsum(), rel=1e-5)
    counts = np.histogram2d(events["x"], events["y"], [edges, edges])[0]
    binned = hp.BinnedChannel("c", counts, [hp.Component("s", shape, 1)], observables=[X, Y], extended=False)
    fit = hp.fit(hp.Model([binned]))
    assert fit.values["a"] == pytest.approx(0.5, abs=3 * fit.errors["a"])


def test_the_asimov_error_is_the_fisher_information():
    shape = hp.shapes.Formula([X, Y], hp.exp(A * X), region=DISC)
    fit = hp.fit(hp.asimov(model_of(shape, shape.sample(1000, seed=1)), {"a": 0.5}))
    ratio = special.iv(2, 0.5) / special.i1(0.5)
    assert fit.values["a"] == pytest.approx(0.5, abs=1e-4)
    assert fit.errors["a"] == pytest.approx((1000 * (1 - 3 * ratio / 0.5 - ratio**2)) ** -0.5, rel=3e-3)


def test_a_veto_normalises_every_component_and_leaves_events_out(tmp_path):
    m, flat = hp.Observable("m", 0, 10), hp.shapes.Uniform(X) * hp.shapes.Uniform(Y)
    tilted = hp.shapes.Exponential(X, A) * hp.shapes.Uniform(Y)
    components = [
        hp.Component("s", tilted * hp.shapes.Gaussian(m, 5, 1), hp.Parameter("s", 300)),
        hp.Component("b", flat * hp.shapes.Uniform(m), hp.Parameter("b", 400)),
    ]
    x, y, mass = np.random.default_rng(1).uniform([[-1], [-1], [0]], [[1], [1], [10]], (3, 900))
    model = hp.Model([hp.UnbinnedChannel("c", {"x": x, "y": y, "m": mass}, components, region=DISC)])
    kept = x * x + y * y < 1
    assert model.channels["c"].data.left_out == 900 - kept.sum()

    def nll(a):
        signal = np.exp(a * x) * a / (2 * math.pi * special.i1(a)) * stats.truncnorm.pdf(mass, -5, 5, 5)
        return -np.log(300 * signal + 400 / (10 * math.pi))[kept].sum()

    hp.save(model, tmp_path / "model.json")
    for own in (model, hp.read(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert hp.nll(own, {"a": 2}) - hp.nll(own, {"a": 1}) == pytest.approx(nll(2) - nll(1), abs=1e-4)
    toy = hp.toy(model, seed=1).channels["c"].data
    assert (toy.columns["x"] ** 2 + toy.columns["y"] ** 2 < 1).all()
    assert len(toy) == pytest.approx(700, abs=100)


def test_a_tag_as_argument_and_as_observable_of_a_grid():
    q = hp.Category("q", [-1, 1])
    rate = hp.exp(A * q * X) * (2 + q)
    given, joint = hp.shapes.Formula([X, Y], rate, region=DISC), hp.shapes.Formula([X, Y, q], rate, region=DISC)
    points, height = {"x": 0.2, "y": 0, "q": [-1, 1]}, np.exp([-0.1, 0.1]) / (4 * math.pi * special.i1(0.5))
    assert given.pdf(points) == pytest.approx(height, rel=2e-6)
    assert joint.pdf(points) == pytest.approx(height * [0.25, 0.75], rel=2e-6)
    mean = special.iv(2, 0.5) / special.i1(0.5)
    for events in (joint.sample(20_000, 1), given.sample(20_000, 1, given={"q": np.resize([1, 1, 1, -1], 20_000)})):
        assert [np.mean(events["q"]), np.mean(events["q"] * events["x"])] == pytest.approx([0.5, mean], abs=0.015)


T, START = hp.Observable("t", 0, 60), hp.Observable("start", 0, 2)
TAU = hp.Parameter("tau", 1.5, bounds=(0.1, 10))


def test_a_range_for_each_event():
    shape = hp.shapes.Truncated(hp.shapes.Exponential(T, -1 / TAU), lower=START)
    events = (shape * hp.shapes.Uniform(START)).sample(3000, seed=1)
    assert stats.kstest(events["t"] - events["start"], stats.expon(0, 1.5).cdf).pvalue > 0.01
    mean = np.mean(events["t"] - events["start"])
    early = {"t": np.append(events["t"], 0.5), "start": np.append(events["start"], 1.0)}
    fit = hp.fit(model := model_of(shape, early, conditional=[START]))
    assert model.channels["c"].data.left_out == 1
    assert [fit.values["tau"], fit.errors["tau"]] == pytest.approx([mean, mean / math.sqrt(3000)], rel=1e-4)


@pytest.mark.parametrize(
    "inner",
    [
        hp.shapes.Gaussian(X, A, 0.7),
        hp.shapes.Formula(X, hp.exp(hp.sin(A * X))),
        hp.shapes.Sum([hp.shapes.Gaussian(X, A, 0.7), hp.shapes.Uniform(X)], [0.4]),
    ],
)
def test_ends_that_follow_parameters_have_exact_derivatives(inner):
    low, high = hp.Parameter("low", -0.63), hp.Parameter("high", 0.84)
    shape = hp.shapes.Truncated(inner, low, high * A * 2)
    assert shape.pdf(0.1) == pytest.approx(inner.pdf(0.1) / (inner.cdf(0.84) - inner.cdf(-0.63)), rel=1e-9)
    assert_exact_derivatives(model_of(shape, np.linspace(-0.5, 0.7, 50)))
    components = [hp.Component("s", shape, 100), hp.Component("b", hp.shapes.Uniform(X), 20)]
    assert_exact_derivatives(hp.Model([hp.BinnedChannel("c", np.arange(10) + 5, components)]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hp.shapes.Formula([X, Y], 1, region=X < A), "only observables and numbers, not 'a'"),
        (lambda: hp.shapes.Formula([X, Y], 1, region=X + Y), "must be a condition"),
        (lambda: hp.shapes.Formula([X, hp.Observable("w", 0, None)], 1, region=X < 0), "'w' needs a finite range"),
        (lambda: hp.shapes.Formula([X, Y], 1, region=X + Y > 3).pdf({"x": 0, "y": 0}), "not positive and finite"),
        (lambda: hp.shapes.Restricted(hp.shapes.Uniform(X), Y < 0), "at least one of its observables"),
        (lambda: X**2 * hp.shapes.Truncated(hp.shapes.Uniform(X), A), "put the acceptance inside"),
        (lambda: hp.shapes.Truncated(hp.shapes.Uniform(X), 0.5, 0.2).pdf(0.3), "lower is not below upper"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(hp.ModelError, match=message):
        build()


def test_bins_of_a_density_that_separates():
    shape = hp.shapes.Formula([X, Y], (1 + A * X) ** 2, region=DISC)
    edges = np.linspace(-1, 1, 6)
    areas = [
        integrate.quad(lambda x: (1 - x * x) ** 0.5 * (1 + 0.3 * x) ** 2, *own)[0] for own in itertools.pairwise(edges)
    ]
    channel = hp.BinnedChannel(
        "c", 1e4 * np.array(areas), [hp.Component("s", shape, 1)], observables=[X], extended=False
    )
    assert hp.fit(hp.Model([channel])).values["a"] == pytest.approx(0.3, abs=1e-5)


def test_toys_of_one_model_get_the_fixed_terms_of_another():
    """A peak without free parameters is computed once for each event, and models with other peaks may share toys."""

    def likelihood_at(mass):
        parts = {"s": hp.shapes.Voigtian(X, mass, 0.05, 0.1), "b": hp.shapes.Uniform(X)}
        components = [hp.Component(name, shape, hp.Parameter(name, 50)) for name, shape in parts.items()]
        return likelihood_of(hp.Model([hp.UnbinnedChannel("c", [0.1], components)]))

    first, second = likelihood_at(-0.5), likelihood_at(0.4)
    toys = first.batch_sampler(first.start)(np.random.default_rng(1), 3)
    for own in (first, second):
        found = fit_many(own, np.tile(own.start, (3, 1)), np.ones(2, bool), own.lower, own.upper, data=toys).nll
        assert found == pytest.approx([own.with_data(toys[i]).evaluate(own.start, VALUE).value for i in range(3)])


def test_an_efficiency_map(tmp_path):
    edges, heights = np.array([-1, -0.37, 0.21, 1]), np.random.default_rng(1).uniform(0.2, 1, (3, 3))
    efficiency = hp.shapes.Histogram([X, Y], heights * np.outer(np.diff(edges), np.diff(edges)), [edges, edges])
    shape = hp.shapes.CoherentSum([X, Y], {"wave": hp.exp(A * X + 1j * Y)}, efficiency)
    area = np.diff(np.exp(0.6 * edges)) / 0.6 @ heights @ np.diff(edges)
    hp.save(model_of(shape, {"x": [0.1], "y": [0.5]}), tmp_path / "model.json")
    read = hp.read(tmp_path / "model.json").channels["c"].components[0].shape
    for own in (shape, read):
        assert own.pdf({"x": 0, "y": 0.5}, {"a": 0.3}) == pytest.approx(heights[1, 2] / area, rel=1e-9)
