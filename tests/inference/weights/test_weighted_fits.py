import copy
import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import hepprof as hp

M, T = hp.Observable("m", 0, 1), hp.Observable("t", 0, 40)
P = hp.Parameter
PEAK, FALL = stats.truncnorm(-0.5 / 0.12, 0.5 / 0.12, 0.5, 0.12), stats.truncexpon(1, scale=1)


def sample(seed, signal=1000, background=2000):
    random = np.random.default_rng(seed)
    masses = np.r_[PEAK.rvs(signal, random_state=random), FALL.rvs(background, random_state=random)]
    return masses, np.r_[random.exponential(1.5, signal), random.uniform(0, 6, background)]


def mass_channel(masses, *, fixed=False, name="mass", **options):
    peak = hp.shapes.Gaussian(M, P("mu", 0.5, fixed=fixed), P("sigma", 0.12, bounds=(0.01, 1), fixed=fixed))
    fall = hp.shapes.Exponential(M, P("c", -1.0, fixed=fixed))
    yields = P(f"s_{name}", 1000), P(f"b_{name}", 2000, fixed=not options.get("extended", True))
    return hp.UnbinnedChannel(name, masses, list(map(hp.Component, "sb", (peak, fall), yields)), **options)


def signal_weights(channel, function=hp.sweights, **options):
    model = hp.Model([channel])
    return function(model, hp.fit(model, minimizer="local"), **options).weights["s"]


def time_channel(times, weights, name="time", events=P("n", 1000), **options):  # noqa: B008
    life = hp.shapes.Exponential(T, -1 / P("tau", 1.5, bounds=(0.1, 9)))
    return hp.UnbinnedChannel(name, times, [hp.Component("s", life, events)], weights=weights, **options)


def errors_of(*channels):
    return hp.fit(hp.Model(channels), minimizer="local").errors


MASSES, TIMES = sample(1)


@pytest.fixture(scope="module")
def weights():
    return signal_weights(mass_channel(MASSES))


@pytest.fixture(scope="module")
def model(weights):
    return hp.Model([time_channel(TIMES, weights)], poi="tau")


def test_the_weighted_yield_has_the_error_of_the_first_fit(weights):
    first = hp.fit(hp.Model([mass_channel(MASSES)])).errors["s_mass"]
    assert errors_of(time_channel(TIMES, weights))["n"] == pytest.approx(first, rel=2e-3)
    assert errors_of(time_channel(TIMES, np.asarray(weights), known_weights=True))["n"] < 0.8 * first


@pytest.mark.parametrize(
    ("function", "extended", "weighted"),
    [(hp.sweights, True, False), (hp.sweights, False, True), (hp.orthogonal_weights, True, False)],
)
def test_errors_are_those_of_redoing_both_fits_for_each_event(function, extended, weighted):
    masses, times = sample(2, 130, 130)
    own = np.random.default_rng(1).uniform(0.01, 0.03, 260) if weighted else np.ones(260)
    nodes, widths = np.polynomial.legendre.leggauss(60)
    peak, peak_at_nodes = PEAK.pdf(masses), PEAK.pdf(nodes := (nodes + 1) / 2)

    def ratios(signal, m, s, b, c):
        shapes = np.array([signal, c * np.exp(c * m) / np.expm1(c)])
        return shapes / ([s, b] @ shapes), [s, b] @ shapes

    def estimates(w):
        def scores(x):
            found = ratios(peak, masses, *x)[0]
            return [*(found @ w - 1), (found[1] * w) @ (masses + 1 / x[2] + 1 / np.expm1(-x[2]))]

        best = optimize.fsolve(scores, [w.sum() / 2, w.sum() / 2, -1], xtol=1e-11)
        found, (on_grid, density) = ratios(peak, masses, *best)[0], ratios(peak_at_nodes, nodes, *best)
        overlaps = (found * w) @ found.T if function is hp.sweights else (on_grid * density * widths / 2) @ on_grid.T
        weights = np.linalg.solve(overlaps, found)[0] * w
        return np.array([weights @ times / weights.sum(), weights.sum()])

    centre = estimates(own)
    influences = [(estimates(own * (1 + 1e-3 * row)) - centre) / 1e-3 for row in np.eye(260)]
    first = hp.Model([mass_channel(masses, weights=own, extended=extended)])
    first = first.with_parameters({"mu": {"fixed": True}, "sigma": {"fixed": True}})
    weights = function(first, hp.fit(first)).weights["s"]
    found = hp.fit(hp.Model([time_channel(times, weights, events=P("n", 2.0))]))
    assert [found.values["tau"], found.values["n"]] == pytest.approx(centre, rel=1e-3)
    assert [found.errors["tau"], found.errors["n"]] == pytest.approx(np.linalg.norm(influences, axis=0), rel=0.02)


def test_errors_with_fixed_shapes_agree_with_the_sweights_package(monkeypatch):
    covariance = pytest.importorskip("sweights.covariance")
    # Its own derivatives fail with current SciPy. It gets that of the log density, and a density of 1 to divide by.
    monkeypatch.setattr(covariance, "_partial_derivative", lambda _pdf, _index, at, t: (t - at[0]) / at[0] ** 2)
    first = hp.Model([mass_channel(MASSES, fixed=True)])
    yields = hp.fit(first).values
    weights, (s, b) = signal_weights(mass_channel(MASSES, fixed=True)), (yields["s_mass"], yields["b_mass"])
    fit = hp.fit(hp.Model([time_channel(TIMES, weights, events=1, extended=False)]))
    shapes = np.array([PEAK.pdf(MASSES), FALL.pdf(MASSES)])
    ratios = shapes / (s * shapes[0] + b * shapes[1])

    def weight(ss, sb, bb, signal, background):
        return (bb * signal - sb * background) / ((bb - sb) * signal + (ss - sb) * background)

    def slope(index):
        def by_overlap(*arguments):
            moved = [value * (1 + 1e-6 * (place == index)) for place, value in enumerate(arguments)]
            return (weight(*moved) - weight(*arguments)) / (1e-6 * arguments[index])

        return by_overlap

    tau, overlaps = fit.values["tau"], (ratios @ ratios.T)[[0, 0, 1], [0, 1, 1]]
    expected = covariance.cov_correct(
        lambda t, _: np.ones_like(t), [PEAK.pdf, FALL.pdf], TIMES, MASSES, np.asarray(weights), [s, b],
        [tau], np.array([[tau**2 / weights.sum()]]), [slope(index) for index in range(3)], list(overlaps),
    )  # fmt: skip
    assert fit.errors["tau"] == pytest.approx(np.sqrt(expected[0, 0]), rel=3e-3)


def test_channels_that_split_the_events_share_the_first_fit(weights):
    odd, half = np.arange(len(TIMES)) % 2 == 1, P("n", 1000) / 2
    halves = [time_channel(TIMES[rows], weights[rows], name, half) for name, rows in (("a", odd), ("b", ~odd))]
    assert errors_of(*halves) == pytest.approx(errors_of(time_channel(TIMES, weights)), rel=1e-4)


def test_a_shape_shared_by_two_samples_correlates_their_weighted_yields():
    samples = {"a": (MASSES, TIMES), "b": sample(3)}
    first = hp.Model([mass_channel(masses, name=name) for name, (masses, _) in samples.items()])
    fit = hp.fit(first)
    second = [time_channel(t, hp.sweights(first, fit, k).weights["s"], k, P(k, 1000)) for k, (_, t) in samples.items()]
    found = hp.fit(hp.Model(second)).covariance[["a", "b"]]
    assert fit.correlation("s_a", "s_b") > 0.2
    assert found == pytest.approx(fit.covariance[["s_a", "s_b"], ["s_a", "s_b"]], rel=0.01)


def test_weights_remember_their_fit(weights, model, tmp_path):
    expected, first = hp.fit(model).errors, hp.Model([mass_channel(MASSES)])
    hp.save(hp.sweights(first, hp.fit(first)), tmp_path / "weights.json")
    hp.save(model, tmp_path / "model.json")
    loaded = hp.load(tmp_path / "weights.json").weights["s"]
    for kept in (loaded, pickle.loads(pickle.dumps(weights)), copy.deepcopy(weights), 2 * weights / np.full(3000, 2)):
        assert errors_of(time_channel(TIMES, kept)) == pytest.approx(expected, rel=1e-3)
    assert errors_of(time_channel(TIMES[::-1], weights[::-1])) == pytest.approx(expected)
    assert errors_of(time_channel(TIMES, weights / 1e4, events=P("n", 0.1)))["n"] == pytest.approx(
        expected["n"] / 1e4, 1e-3
    )
    assert hp.fit(hp.read(tmp_path / "model.json")).errors == pytest.approx(expected)
    cut = TIMES < 5
    in_range = errors_of(time_channel(TIMES, weights, ranges=(0, 5)))
    assert errors_of(time_channel(TIMES[cut], weights[cut], ranges=(0, 5))) == pytest.approx(in_range)
    assert type(weights**2) is np.ndarray


def test_intervals_toys_and_asimov_sets_have_the_errors_of_the_data(model):
    fit = hp.fit(model)
    interval = hp.interval(model, "n", method="profile")
    assert (interval.upper - interval.lower) / 2 == pytest.approx(fit.errors["n"], rel=0.01)
    asimov = hp.fit(hp.asimov(model, fit))
    assert asimov.values == pytest.approx(fit.values, rel=1e-4)
    assert asimov.errors == pytest.approx(fit.errors, rel=0.07)
    study = hp.toy_study(model, parameters=["tau", "n"], toys=300, workers=1, minimizer="local")
    for name in ("tau", "n"):
        assert study.estimates[name].std() == pytest.approx(fit.errors[name], rel=0.15)
        assert (study.pulls(name).mean(), study.pulls(name).std()) == pytest.approx((0, 1), abs=0.17)


def test_a_signal_that_the_background_could_cancel_is_refused(model):
    for method in (hp.limit, lambda m: hp.toy(m, {"n": 20}, blind=True), lambda m: hp.asimov(m, {"n": 0})):
        with pytest.raises(hp.ModelError, match="could add up to less than 0"):
            method(model.with_poi("n"))


def test_orthogonal_weights_agree_with_the_sweights_package():
    package = pytest.importorskip("sweights")
    basis = [hp.shapes.Uniform(M), hp.shapes.Formula(M, M)]
    options = {"basis": {"b": basis}, "variance": hp.shapes.Uniform(M)}
    found = signal_weights(mass_channel(MASSES, fixed=True), hp.orthogonal_weights, **options)
    expected = package.Cow((0, 1), PEAK.pdf, [np.ones_like, lambda m: 2 * m], Im=None)(MASSES)
    assert np.asarray(found) == pytest.approx(expected, abs=1e-4)


def test_orthogonal_weights_remove_a_background_that_does_not_factorise():
    random = np.random.default_rng(4)
    masses, times = sample(4, 10_000, 20_000)
    times[10_000:] = random.uniform(0, 1, 20_000) * (2 + 30 * (masses[10_000:] - 0.5) ** 2)
    first = hp.Model([mass_channel(masses, fixed=True)])
    fit = hp.fit(first)
    plain = hp.sweights(first, fit, control={"t": times}).weights["s"]
    assert plain @ times / plain.sum() < 0.5
    assert "not_independent" in {code for code, _ in plain.first_fit.remarks}
    cured = hp.fit(hp.Model([time_channel(times, hp.orthogonal_weights(first, fit, basis={"b": 2}).weights["s"])]))
    assert abs(cured.values["tau"] - 1.5) < 3 * cured.errors["tau"] < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": {"bkg": 1}}, "component"),
        ({"basis": {"b": 20}}, "at most 8"),
        ({"basis": {"b": [hp.shapes.Uniform(T)]}}, "shape of the fitted observables"),
        ({"basis": {"b": [hp.shapes.Uniform(M)] * 2}}, "cannot tell its basis functions apart"),
        ({"variance": hp.shapes.Uniform(M, 0, 0.5)}, "must be positive"),
    ],
)
def test_a_wrong_basis_is_refused(options, message):
    with pytest.raises(hp.ModelError, match=message):
        signal_weights(mass_channel(MASSES), hp.orthogonal_weights, **options)


def test_goodness_of_fit_with_sweights_is_chi_squared_and_has_power(weights):
    tests = [
        hp.goodness_of_fit(hp.Model([time_channel(times, signal_weights(mass_channel(masses)))]), workers=1)
        for masses, times in map(sample, range(10, 35))
    ]
    assert stats.kstest([test.p_value for test in tests], "uniform").pvalue > 0.01
    wrong = np.r_[np.random.default_rng(1).gamma(2, 0.75, 1000), TIMES[1000:]]
    assert hp.goodness_of_fit(hp.Model([time_channel(wrong, weights)])).p_value < 1e-3


@pytest.mark.parametrize("weighted", [False, True])
def test_goodness_of_fit_given_tags_and_resolutions(weighted):
    t, q, error = hp.Observable("t", -1, 8), hp.Category("q", [-1, 1]), hp.Observable("error", 0.1, 0.5)
    shape = hp.shapes.Gaussian(t, P("mean", 3.0) + P("shift", 0.3) * q, P("scale", 3.0) * error)

    def test_of(seed, widening=0.0):
        random = np.random.default_rng(seed)
        given = {"q": random.choice([-1.0, 1.0], 600, p=[0.3, 0.7]), "error": random.uniform(0.1, 0.5, 600)}
        given["t"] = random.normal(3 + 0.3 * given["q"], 3 * given["error"] * (1 + widening * given["q"]))
        options = {"weights": random.uniform(0.2, 1, 600) if weighted else None, "conditional": [q, error]}
        channel = hp.UnbinnedChannel("c", given, [hp.Component("s", shape, P("n", 600))], **options)
        return hp.goodness_of_fit(hp.Model([channel]), workers=1, minimizer="local")

    statistic, dof = np.sum([(test.statistic, test.dof) for test in map(test_of, range(10))], axis=0)
    assert statistic == pytest.approx(dof, abs=3 * np.sqrt(2 * dof))
    assert test_of(0, widening=0.4).p_value < 1e-4


def test_goodness_of_fit_of_a_histogram_of_equal_weights_is_pearsons():
    import boost_histogram as bh

    counts = np.array([110, 85, 102, 93])
    histogram = bh.Histogram(bh.axis.Regular(4, 0, 1), storage=bh.storage.Weight())
    histogram[...] = np.transpose([0.3 * counts, 0.09 * counts])
    channel = hp.BinnedChannel("c", histogram, [hp.Component("flat", hp.shapes.Uniform(M), P("n", 100))])
    test = hp.goodness_of_fit(hp.Model([channel]))
    assert (test.statistic, test.p_value) == pytest.approx(tuple(stats.chisquare(counts)), rel=1e-4)
