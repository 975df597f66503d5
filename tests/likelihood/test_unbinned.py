import math
import pickle
import subprocess
import sys
import tracemalloc

import boost_histogram as bh
import numpy as np
import pytest
from scipy import integrate, optimize, stats
from support.shape_cases import FLAT, TEN, X, mass_and_time, p, peak_and_rest, single, toy

import hepprof as hp
from hepprof.formula.compile import native
from hepprof.likelihood.evaluation import GRADIENT, HESSIAN
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.minimize.fitter import Fitter
from hepprof.model import shapes


def codes(result):
    return [warning.code for warning in result.warnings]


def test_a_fit_matches_an_independent_likelihood():
    model = toy(hp.Model([hp.UnbinnedChannel("c", [], peak_and_rest(mu=p("mu", 5)))]), 1)
    x = model.channels["c"].data.columns["x"]

    def nll(v):
        b, c, mu, s = v
        peak = stats.truncnorm.pdf(x, -mu / 0.5, (10 - mu) / 0.5, mu, 0.5)
        return s + b - np.log(s * peak + b * stats.truncexpon.pdf(x, -10 * c, scale=-1 / c)).sum()

    result = hp.fit(model)
    start = [result.values[name] + result.errors[name] for name in ("b", "c", "mu", "s")]
    best = optimize.minimize(nll, start, method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-9})
    for name, value in zip(("b", "c", "mu", "s"), best.x, strict=True):
        assert result.values[name] == pytest.approx(value, abs=2e-3 * result.errors[name])
    assert hp.nll(model) - result.nll == pytest.approx(nll([900, -0.2, 5, 100]) - best.fun, abs=1e-5)


def test_arguments_that_are_formulas_of_nuisances_have_exact_derivatives():
    scale, smear = hp.Nuisance("scale", 0.3), hp.Nuisance("smear", -0.2)
    peak = shapes.Gaussian(TEN, 5 * (1 + 0.02 * scale), 0.5 * 1.1**smear * 1.03**scale)
    components = [hp.Component("s", peak, 40 * p("mu", 1) * 1.2**smear), peak_and_rest()[1]]
    likelihood = likelihood_of(hp.Model([hp.UnbinnedChannel("c", FLAT, components, ranges=[(0, 4.5), (4.8, 10)])]))
    exact = likelihood.evaluate(likelihood.start, HESSIAN)
    for index, step in enumerate(1e-5 * np.eye(len(likelihood.start))):
        up, down = (likelihood.evaluate(likelihood.start + sign * step, GRADIENT) for sign in (1, -1))
        assert exact.gradient[index] == pytest.approx((up.value - down.value) / 2e-5, abs=1e-5)
        assert exact.curvature[index] == pytest.approx((up.gradient - down.gradient) / 2e-5, rel=1e-6, abs=1e-6)


def test_many_arguments_have_the_multinomial_covariance():
    edges, x = np.linspace(0, 10, 29), np.random.default_rng(1).triangular(-5, 5, 15, 20_000)
    likelihood = likelihood_of(single(shapes.Steps(TEN, edges, "h"), x, extended=False))
    counts = np.histogram(x, edges)[0]
    above = counts[::-1].cumsum()[:0:-1]
    shares = counts[:-1] / above
    curvature = likelihood.evaluate(shares, HESSIAN).curvature
    assert curvature == pytest.approx(np.diag(above / (shares * (1 - shares))), abs=1e-6)


def test_another_channels_events_are_cut_to_the_new_ranges():
    first = hp.UnbinnedChannel("c", FLAT, peak_and_rest(), weights=FLAT)
    second = hp.UnbinnedChannel("c", first.data, peak_and_rest(), ranges=(0, 4))
    assert (second.data.total, second.data.left_out) == pytest.approx((800, 600))


@pytest.mark.parametrize("shape", [shapes.Formula(TEN, 1), shapes.Chebyshev(TEN, []), shapes.Bernstein(TEN, [2])])
def test_a_constant_density_counts_every_event(shape):
    model = single(shape, FLAT, p("n", 1))
    assert hp.fit(model).values["n"] == pytest.approx(1000, rel=1e-5)
    assert hp.fit(hp.asimov(model, {"n": 30})).values["n"] == pytest.approx(30, rel=1e-4)
    assert hp.project(model, {"n": 30}).curve == pytest.approx(3)


def test_an_outlier_does_not_underflow():
    line = hp.Observable("x", None, None)
    both = shapes.Sum([shapes.Gaussian(line, p("mu", 0), 1), shapes.Gaussian(line, 0, 0.5)], [0.5])
    model = single(both, [100.0], extended=False)
    assert hp.nll(model) - hp.nll(model, {"mu": 1}) == pytest.approx((100**2 - 99**2) / 2)


# Weights


@pytest.mark.parametrize("binned", [False, True])
def test_half_weights_give_the_error_of_the_events_behind_them(binned):
    components = [hp.Component("all", shapes.Uniform(TEN), p("n", 400))]
    histogram = bh.Histogram(bh.axis.Regular(10, 0, 10), storage=bh.storage.Weight()).fill(FLAT, weight=0.5)
    unbinned = hp.UnbinnedChannel("c", FLAT, components, weights=np.full(1000, 0.5))
    model = hp.Model([hp.BinnedChannel("c", histogram, components) if binned else unbinned], poi="n")
    result, interval = hp.fit(model), hp.interval(model)
    assert (result.values["n"], result.errors["n"]) == pytest.approx((500, math.sqrt(250)), rel=1e-4)
    assert (interval.upper - interval.lower) / 2 == pytest.approx(math.sqrt(250), rel=3e-3)
    assert hp.fit(hp.asimov(model, {"n": 500})).errors["n"] == pytest.approx(math.sqrt(250), rel=1e-4)
    totals = [toy(model, seed, {"n": 500}).channels["c"].data.total for seed in range(200)]
    assert np.std(totals) == pytest.approx(math.sqrt(250), rel=0.15)


def test_unit_weights_equal_no_weights():
    plain, weighted = (
        hp.fit(hp.Model([hp.UnbinnedChannel("c", FLAT**2 / 10, peak_and_rest(), weights=weights)]))
        for weights in (None, np.ones(1000))
    )
    assert weighted.values == pytest.approx(plain.values)
    assert weighted.errors == pytest.approx(plain.errors)


def test_negative_weights_get_the_sandwich_error():
    random = np.random.default_rng(1)
    t, w = random.exponential(2, 3000), random.choice([1.3, -0.4], 3000)
    shape = shapes.Exponential(hp.Observable("t", 0, None), -1 / p("tau", 1))
    result = hp.fit(single(shape, {"t": t, "w": w}, weights="w", extended=False))
    mean = np.average(t, weights=w)
    assert result.values["tau"] == pytest.approx(mean, rel=1e-4)
    assert result.errors["tau"] == pytest.approx(np.linalg.norm(w * (t - mean)) / w.sum(), rel=1e-3)


# Ranges


def test_events_outside_are_left_out_and_counted():
    result = hp.fit(single(shapes.Uniform(TEN), [*FLAT, 0, 10, -0.1, 11, 12], p("n", 900)))
    assert result.values["n"] == pytest.approx(1002, rel=1e-5)
    assert codes(result) == ["left_out"]
    assert "3 events" in result.warnings[0].message


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("constrained", [False, True])
def test_a_sideband_fit_counts_the_whole_range(binned, constrained):
    slope = 0.1 * hp.Nuisance("slope") if constrained else 0
    components, sidebands = [hp.Component("all", shapes.Exponential(TEN, slope), p("n", 700))], [(0, 4), (6, 10)]
    kind, data = (hp.BinnedChannel, [100] * 10) if binned else (hp.UnbinnedChannel, FLAT)
    result = hp.fit(hp.Model([kind("c", data, components, ranges=sidebands)]))
    assert (result.values["n"], result.errors["n"]) == pytest.approx((1000, math.sqrt(800) / 0.8), rel=1e-4)


def test_a_channel_does_not_follow_changes_to_the_users_array():
    data = FLAT.copy()
    model = single(shapes.Exponential(TEN, p("c", 0)), data, extended=False)
    data[:] = 1
    assert hp.fit(model).values["c"] == pytest.approx(0, abs=1e-5)


# Negative densities


def test_a_polynomial_must_be_positive_where_there_are_no_events_too():
    shape = shapes.Chebyshev(TEN, [p("a1", -0.3), p("a2", -0.3)])
    model = single(shape, np.random.default_rng(1).triangular(0, 3, 8, 200), p("n", 200))
    assert hp.nll(model, {"a1": -0.6, "a2": -0.6}) == math.inf
    with pytest.raises(hp.ModelError, match="negative at x = 10"):
        hp.asimov(model, {"a1": -0.6, "a2": -0.6})
    result = hp.fit(model)
    assert shape.pdf(np.linspace(0, 10, 1001), result.values).min() == pytest.approx(0, abs=1e-4)
    assert "zero_density" in codes(result)
    assert hp.nll(model, result.values) == pytest.approx(result.nll)


def test_a_narrow_negative_peak_in_two_observables_is_noticed():
    y = hp.Observable("y", 0, 1)
    peak = shapes.Gaussian(TEN, 5.07, 0.002) * shapes.Gaussian(y, 0.31, 0.002)
    flat = shapes.Uniform(TEN) * shapes.Uniform(y)
    components = [hp.Component("signal", peak, p("s", 1)), hp.Component("background", flat, p("b", 1000))]
    model = hp.Model([hp.UnbinnedChannel("c", {"x": FLAT, "y": FLAT / 10}, components)])
    assert hp.fit(model).values["s"] == pytest.approx(-100 * 2 * math.pi * 0.002**2, rel=1e-3)


def test_a_negative_signal_on_a_larger_background_is_fine():
    model = hp.Model([hp.UnbinnedChannel("c", [], peak_and_rest(signal=-40))])
    assert hp.fit(hp.asimov(model)).values["s"] == pytest.approx(-40, abs=0.01)
    fitted = [hp.fit(toy(model, seed)).values["s"] for seed in range(100)]
    assert np.mean(fitted) == pytest.approx(-40, abs=4 * np.std(fitted) / 10)


@pytest.mark.parametrize("sigma", [0.3, 0.002])
@pytest.mark.parametrize("binned", [False, True])
def test_fits_that_end_at_zero_density_converge(sigma, binned):
    components = peak_and_rest(signal=0, background=15, mu=5.003, sigma=sigma)
    channel = hp.BinnedChannel("c", np.ones(100), components) if binned else hp.UnbinnedChannel("c", [], components)
    fitter = Fitter.of(hp.Model([channel]))
    for seed in range(40):
        data = fitter.likelihood.sampler(fitter.start)(np.random.default_rng(seed))
        values = fitter.named(fitter.with_data(data, "a toy").minimize().x)
        if not binned:
            rest = values["b"] * components[1].shape.pdf(5.003, values)
            assert values["s"] * components[0].shape.pdf(5.003) + rest > -0.05 * rest
        assert values["s"] > -10


# Asimov data and toys


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("extended", [False, True])
def test_the_asimov_fit_of_a_narrow_peak_returns_the_truth(binned, extended):
    x = hp.Observable("x", 100, 1100)
    components = peak_and_rest(x, mu=p("mu", 437), sigma=p("sigma", 2))
    kind, data = (hp.BinnedChannel, np.full(250, 4)) if binned else (hp.UnbinnedChannel, 100 + 100 * FLAT)
    model = hp.Model([kind("c", data, components, extended=extended)]).with_parameter("b", fixed=not extended)
    truth = {"s": 130, "mu": 437.5, "sigma": 2.1, "c": -0.0025}
    result = hp.fit(hp.asimov(model, truth))
    for name, value in truth.items():
        assert result.values[name] == pytest.approx(value, abs=1e-3 * result.errors[name])


def test_the_expected_significance_is_the_integral_of_the_asimov_formula():
    model = hp.Model([hp.UnbinnedChannel("c", FLAT, peak_and_rest())], poi="s")
    model = model.with_parameters({"b": {"fixed": True}, "c": {"fixed": True}})
    x = np.linspace(0, 10, 20001)
    s, b = 100 * stats.norm.pdf(x, 5, 0.5), 900 * stats.truncexpon.pdf(x, 2, scale=5)
    wanted = math.sqrt(2 * np.trapezoid((s + b) * np.log1p(s / b) - s, x))
    assert hp.significance(hp.asimov(model), method="asymptotic").observed == pytest.approx(wanted, rel=1e-5)


def test_finely_binned_and_unbinned_limits_agree():
    components = peak_and_rest(signal=10)
    unbinned = toy(hp.Model([hp.UnbinnedChannel("c", [], components)], poi="s"), 3)
    counts = np.histogram(unbinned.channels["c"].data.columns["x"], 2000, (0, 10))
    first, second = (
        hp.limit(model, method="asymptotic")
        for model in (unbinned, hp.Model([hp.BinnedChannel("c", counts, components)], poi="s"))
    )
    assert [first.observed, *first.expected] == pytest.approx([second.observed, *second.expected], rel=3e-3)


@pytest.mark.parametrize(
    ("conditional", "options"), [(True, {}), (False, {}), (False, {"ranges": {"t": (0.1, 8), "m": [(0, 2), (3, 10)]}})]
)
def test_asimov_data_and_toys_in_three_observables(conditional, options):
    model = mass_and_time(conditional, **options)
    expected, drawn = hp.fit(hp.asimov(model)), hp.fit(toy(model, 2))
    for name, parameter in model.parameters.items():
        assert expected.values[name] == pytest.approx(parameter.value, abs=1e-3 * expected.errors[name])
        assert drawn.values[name] == pytest.approx(parameter.value, abs=3.5 * expected.errors[name])
        assert drawn.errors[name] == pytest.approx(expected.errors[name], rel=0.25)
    assert "punzi" not in codes(expected)


def test_asimov_data_resolve_a_narrow_peak_with_tails_in_two_observables():
    y = hp.Observable("y", 0, 1)
    peak = shapes.DoubleCrystalBall(TEN, p("mu", 5), 0.05, 0.05, 1, 3, 2, 4)

    def error(other):
        parts = [hp.Component("s", other(peak), p("s", 100)), hp.Component("b", other(shapes.Uniform(TEN)), 9000)]
        return hp.fit(hp.asimov(hp.Model([hp.UnbinnedChannel("c", {"x": [], "y": []}, parts)]))).errors

    assert error(lambda shape: shape * shapes.Exponential(y, -1)) == pytest.approx(error(lambda shape: shape), rel=1e-5)


def test_asimov_data_in_five_observables():
    """The first observable tells the components apart, so each mean has the error of its own events."""
    first, *others = (hp.Observable(f"x{index}", -20, 20) for index in range(5))

    def component(name, low, events):
        peaks = (shapes.Gaussian(x, p(f"{name} {x.name}", 1), 0.5) for x in others)
        return hp.Component(name, shapes.Product([shapes.Uniform(first, low, low + 5), *peaks]), p(name, events))

    data = {x.name: [] for x in (first, *others)}
    result = hp.fit(
        hp.asimov(hp.Model([hp.UnbinnedChannel("c", data, [component("s", 0, 25), component("b", 5, 1e4)])]))
    )
    assert (result.values["s"], result.values["s x4"], result.values["b x1"]) == pytest.approx((25, 1, 1), rel=1e-6)
    assert (result.errors["s"], result.errors["s x4"], result.errors["b x1"]) == pytest.approx(
        (5, 0.1, 0.005), rel=0.01
    )


def test_toys_depend_only_on_the_generator_and_survive_pickling():
    likelihood = likelihood_of(mass_and_time(True))
    first = likelihood.sampler(likelihood.start)(np.random.default_rng(4))
    likelihood.sampler(likelihood.start * 1.1)(np.random.default_rng(5))
    for one in (likelihood, pickle.loads(pickle.dumps(likelihood))):
        again = one.sampler(one.start)(np.random.default_rng(4))
        assert (
            one.with_data(again).evaluate(one.start, 0).value
            == likelihood.with_data(first).evaluate(one.start, 0).value
        )


def test_a_channel_without_events_is_a_counting_experiment():
    model = single(shapes.Gaussian(TEN, 5, 1), [], hp.Parameter("n", 2, bounds=(0, None)))
    assert hp.nll(model, {"n": 3}) - hp.nll(model, {"n": 1}) == pytest.approx(2)
    assert hp.fit(model).values["n"] == 0


def test_shapes_and_templates_share_parameters():
    n = p("n", 500)
    counted = hp.TemplateChannel("counted", [2300], [hp.Sample("all", [2.0], scale=n)])
    result = hp.fit(hp.Model([counted, hp.UnbinnedChannel("c", FLAT, [hp.Component("all", shapes.Uniform(TEN), n)])]))
    assert (result.values["n"], result.errors["n"]) == pytest.approx((1100, math.sqrt(3300) / 3), rel=1e-4)


def test_bins_in_two_dimensions_follow_the_named_axes():
    y = hp.Observable("y", 0, 1)
    shape = shapes.Uniform(TEN) * shapes.Bernstein(y, [1, p("top", 1)])
    counts = np.outer([1.5, 2.5], [20, 80])  # a density of y that rises from 1 to 3
    edges = [[0, 0.5, 1], [0, 2, 10]]
    channel = hp.BinnedChannel("c", counts, [hp.Component("all", shape, p("n", 1))], edges=edges, observables=[y, "x"])
    assert hp.fit(hp.Model([channel])).values == pytest.approx({"n": 400, "top": 3}, rel=1e-3)


def test_replacing_a_shape_shares_the_events():
    channel = hp.UnbinnedChannel("c", FLAT, peak_and_rest())
    changed = channel.replacing(list(channel.shapes())[1], shapes.Chebyshev(TEN, [p("a", 0.1)]))
    assert changed.data is channel.data
    assert hp.fit(hp.Model([changed])).values == pytest.approx({"a": 0, "b": 1000, "s": 0}, abs=0.02)


@pytest.mark.parametrize(("same", "other"), [("m", "m"), ("m", "n"), (4.0, "n"), ("m", 6.5), (4.0, 6.5)])
def test_channels_of_one_outline_keep_their_own_arguments(same, other):
    values, channels, expected = {"m": 4.5, "n": 5.5, "c": -0.3}, [], np.zeros(2)
    for index, (width, count) in enumerate([(0.5, 30.0), (2.0, 7.0)]):
        first, second = (p(mean, values[mean]) if mean in values else mean for mean in (same, other))
        peaks = shapes.Sum([shapes.Gaussian(TEN, first, width), shapes.Gaussian(TEN, second, 2 * width)], [0.25])
        rest = shapes.Exponential(TEN, (1 + index) * p("c", -0.3))
        components = [hp.Component("s", peaks, count * p("mu", 1)), hp.Component("b", rest, 50)]
        channels.append(hp.UnbinnedChannel(f"c{index}", x := FLAT[index::50], components))
        one, two = (
            stats.truncnorm.pdf(x, -mean / sigma, (10 - mean) / sigma, mean, sigma)
            for mean, sigma in ((values.get(same, same), width), (values.get(other, other), 2 * width))
        )
        falling = 50 * stats.truncexpon.pdf(x, 3 * (1 + index), scale=1 / (0.3 * (1 + index)))
        expected += [mu * count - np.log(mu * count * (0.25 * one + 0.75 * two) + falling).sum() for mu in (1, 2)]
    model = hp.Model(channels)
    assert hp.nll(model, {"mu": 2}) - hp.nll(model) == pytest.approx(expected[1] - expected[0], rel=1e-11)


@pytest.mark.parametrize("width", [0.002, 0.31, 0.32, 3])
@pytest.mark.parametrize("ranges", [[(0, 10)], [(0, 2.3), (4, 9.1)]])
def test_an_asimov_set_integrates_peaks_of_any_width(width, ranges):
    components = [
        hp.Component("s", shapes.Gaussian(TEN, 4.87, width), 1000 * p("mu", 1)),
        hp.Component("b", shapes.Exponential(TEN, -2), 300),
    ]
    likelihood = likelihood_of(hp.Model([hp.UnbinnedChannel("c", [4.9], components, ranges=ranges)]))
    (events,) = likelihood.expected(likelihood.start).parts
    peak, rest = stats.truncnorm(-4.87 / width, 5.13 / width, 4.87, width), stats.truncexpon(20, scale=0.5)

    def gain(x):
        return np.log1p(1000 * peak.pdf(x) / (300 * rest.pdf(x)))

    fine = [np.linspace(low, high, 100_001) for low, high in ranges]
    exact = sum(integrate.simpson((1000 * peak.pdf(x) + 300 * rest.pdf(x)) * gain(x), x=x) for x in fine)
    assert events.weights @ gain(events.columns[TEN.name]) == pytest.approx(exact, rel=1e-7)


# Cost


def test_other_names_and_numbers_compile_nothing_new(monkeypatch):
    def evaluate(name, low, mass):
        x = hp.Observable(name, low, 10)
        peak = shapes.Gaussian(x, mass, p(f"{name}_sigma", 1))
        rest = shapes.Formula(x, hp.exp(-(x**2) / (mass + 7)) + low * p(f"{name}_floor", 1) + mass)
        likelihood = likelihood_of(single(shapes.Sum([peak, rest], [0.3]), [4.0, 5.0]))
        assert math.isfinite(likelihood.evaluate(likelihood.start, HESSIAN).value)

    evaluate("m", 2, 3)
    monkeypatch.setattr(native, "NativeLoop", None)
    evaluate("a", 3, 1)
    evaluate("z", 0.5, 10)


def test_a_small_fit_loads_numba_only_to_compile():
    script = """
import sys, hepprof as hp
from hepprof.model import shapes
x = hp.Observable("x", 0, 10)
shape = shapes.Sum([shapes.Gaussian(x, hp.Parameter("mu", 5), 1), shapes.Uniform(x)], [hp.Parameter("f", 0.5)])
hp.fit(hp.Model([hp.UnbinnedChannel("c", shape.sample(1000, 1), [hp.Component("all", shape, 1)], extended=False)]))
print(sorted({"numba", "uproot", "matplotlib", "scipy.stats"} & set(sys.modules)))
"""
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
        if not done.stderr:
            break
    assert done.stdout.strip() == "[]"


def test_a_million_events_are_summed_accurately_in_little_memory_on_any_number_of_threads(monkeypatch):
    x = np.random.default_rng(1).normal(3, 2, 1_000_003)
    shape = shapes.Gaussian(hp.Observable("x", None, None), p("mu", 3.1), 2)
    hp.nll(single(shape, x[:300_000], extended=False))
    tracemalloc.start()
    model = single(shape, x, extended=False)
    values = []
    for threads in "13":
        monkeypatch.setenv("HEPPROF_THREADS", threads)
        values.append(hp.nll(model))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * x.nbytes
    assert values[0] == values[1]
    assert values[0] - hp.nll(model, {"mu": 3}) == pytest.approx(math.fsum((0.61 - 0.2 * x) / 8), abs=1e-8)


def everything(shape):
    return [hp.Component("all", shape, p("n", 1))]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hp.UnbinnedChannel("c", {"x": [1, 2, math.nan]}, peak_and_rest()), "nan in row 2"),
        (lambda: hp.UnbinnedChannel("c", {"X": [1]}, peak_and_rest()), "did you mean 'X'"),
        (lambda: hp.UnbinnedChannel("c", ["a"], peak_and_rest()), "one number for each event"),
        (lambda: hp.UnbinnedChannel("c", [[1, 2], [3]], peak_and_rest()), "one number for each event"),
        (lambda: hp.UnbinnedChannel("c", [1, 2], peak_and_rest(), weights=[1]), "different lengths"),
        (lambda: hp.UnbinnedChannel("c", [1, 2], peak_and_rest(), weights=[1, -2]), "add up to -1"),
        (lambda: hp.UnbinnedChannel("c", [20], peak_and_rest(), extended=False), "no events"),
        (lambda: hp.UnbinnedChannel("c", [1], peak_and_rest(), ranges=[(0, 5), (4, 6)]), "overlap"),
        (lambda: hp.UnbinnedChannel("c", [1], peak_and_rest(), ranges=(5, 11)), "not within"),
        (lambda: hp.UnbinnedChannel("c", [1], [*peak_and_rest(), *everything(shapes.Uniform(X))]), "two ranges"),
        (lambda: hp.UnbinnedChannel("c", [1], [hp.Component("a", shapes.Uniform(X), p("x", 1))]), "both a parameter"),
        (lambda: hp.Component("a", shapes.Uniform(X), X), "only on parameters"),
        (lambda: hp.BinnedChannel("c", [1, -1], peak_and_rest()), "cannot be negative"),
        (lambda: hp.BinnedChannel("c", [1, 1], peak_and_rest(), edges=[0, 6, 12]), "inside the bin"),
        (lambda: hp.BinnedChannel("c", [1, 1], peak_and_rest(), edges=[0, 10]), "bins, but its data"),
        (lambda: hp.fit(single(shapes.Uniform(X, 2, 3), [5], p("n", 1))), "event at x = 5"),
        (lambda: hp.fit(hp.Model([hp.BinnedChannel("c", [1, 1], everything(shapes.Uniform(X, 2, 3)))])), r"\[5, 9\]"),
        (lambda: hp.fit(single(shapes.Gaussian(X, 2, p("s", 1)), [5], p("n", 1)), fix={"s": -1}), "sigma is not pos"),
        (lambda: hp.project(mass_and_time(True)), "one of .'m', 't'."),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(hp.HepprofError, match=message):
        make()


def test_a_component_without_events_does_not_make_the_others_underflow():
    x, events = hp.Observable("x", -100, 100), np.array([0.5, -1.0, 60.0])
    wide = hp.Component("wide", hp.shapes.Gaussian(x, 0, 10), hp.Parameter("s", 0.0))
    narrow = hp.Component("narrow", hp.shapes.Gaussian(x, 0, 1), hp.Parameter("b", 3.0))
    model = hp.Model([hp.UnbinnedChannel("c", events, [wide, narrow])])
    expected = (stats.norm.logpdf(events, scale=10) - stats.norm.logpdf(events)).sum()
    assert hp.nll(model) - hp.nll(model, {"s": 3, "b": 0}) == pytest.approx(expected)
