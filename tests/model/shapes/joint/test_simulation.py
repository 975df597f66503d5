"""Shapes that are normalised on a simulated sample, against the same fit written out."""

import numpy as np
import pytest
from scipy import optimize

import hepprof as hp

X, Y, M = hp.Observable("x", -1, 1), hp.Observable("y", -1, 1), hp.Observable("m", 0, 1)
A, S, B = hp.Parameter("a", 0.4), hp.Parameter("s", 600), hp.Parameter("b", 400)
RANDOM = np.random.default_rng(1)
SIMULATED = dict(zip("xy", RANDOM.uniform(-1, 1, (2, 400)), strict=True))
WEIGHTS = (1 + 0.6 * SIMULATED["x"]) * RANDOM.uniform(0.5, 1.5, 400)
OBSERVED = (hp.shapes.Formula([X, Y], hp.exp(0.3 * X * Y) * (1 + 0.6 * X)) * hp.shapes.Formula(M, 1 + 3 * M)).sample(
    1000, 2
)


def on_sample(expression):
    return hp.shapes.Formula([X, Y], expression, simulation=SIMULATED, weights=WEIGHTS)


def channel_of(name="c", separates=False, **options):
    signal = on_sample(1 + A * X * Y if separates else hp.exp(A * X * Y)) * hp.shapes.Formula(M, M)
    components = [hp.Component("s", signal, S), hp.Component("b", on_sample(2 + Y) * hp.shapes.Uniform(M), B)]
    return hp.UnbinnedChannel(name, OBSERVED, components, **options)


def gradient_by_hand(p, weights, separates, highest):
    """By complex steps."""

    def nll(a, s, b):
        def heights(events):
            return (
                1 + a * events["x"] * events["y"] if separates else np.exp(a * events["x"] * events["y"])
            ), 2 + events["y"]

        signal, background = (h / (weights @ own) for h, own in zip(heights(OBSERVED), heights(SIMULATED), strict=True))
        shares = [(weights * (SIMULATED["x"] < highest)) @ own / (weights @ own) for own in heights(SIMULATED)]
        density = s * signal * 2 * OBSERVED["m"] + b * background
        return s * shares[0] + b * shares[1] - np.log(density)[OBSERVED["x"] < highest].sum()

    return np.array([nll(*(p + 1e-20j * step)).imag * 1e20 for step in np.eye(3)])


@pytest.mark.parametrize(("separates", "highest", "copies"), [(False, 1, 1), (True, 0.5, 1), (True, 1, 2)])
def test_values_and_errors_hold_the_sample_s_own(separates, highest, copies):
    ranges = {"x": [(-1, highest)]} if highest < 1 else None
    fit = hp.fit(hp.Model([channel_of(f"c{i}", separates, ranges=ranges) for i in range(copies)]))

    def gradient(p, weights=WEIGHTS):
        return copies * gradient_by_hand(p, weights, separates, highest)

    best = optimize.root(gradient, [0.4, 600, 400], tol=1e-12).x
    inverse = np.linalg.inv([(gradient(best + step) - gradient(best - step)) / 2e-4 for step in 1e-4 * np.eye(3)])
    pulls = np.array([gradient(best, WEIGHTS * (1 + step)) - gradient(best) for step in 1e-5 * np.eye(400)]) / 1e-5
    errors = np.sqrt(np.diag(inverse + inverse @ pulls.T @ pulls @ inverse))
    assert [fit.values[name] for name in "asb"] == pytest.approx(best, rel=1e-4)
    assert [fit.errors[name] for name in "asb"] == pytest.approx(errors, rel=1e-3)
    assert errors[0] > 1.3 * np.sqrt(inverse[0, 0])


def test_toys_scatter_by_the_sample_s_error_too(tmp_path):
    hp.save(hp.Model([channel_of(separates=True)], poi="a"), tmp_path / "model.json")
    model = hp.read(tmp_path / "model.json")
    fit = hp.fit(model)
    values = [hp.fit(hp.toy(model, fit.values, seed=seed), minimizer="local").values["a"] for seed in range(60)]
    assert np.std(values) == pytest.approx(fit.errors["a"], rel=0.22)
    interval = hp.interval(model, method="profile")
    assert (interval.upper - interval.lower) / 2 == pytest.approx(fit.errors["a"], rel=0.03)


def test_a_projection_has_the_efficiency():
    model = hp.Model([hp.UnbinnedChannel("c", OBSERVED, [hp.Component("s", on_sample(hp.exp(A * Y)), S)])])
    masses = WEIGHTS * np.exp(0.4 * SIMULATED["y"])
    expected = np.histogram(SIMULATED["x"], 5, (-1, 1), weights=600 * masses / masses.sum())[0]
    assert hp.project(model, None, "c", "x", bins=5).total == pytest.approx(expected)


def test_a_component_without_the_efficiency_is_refused():
    components = [hp.Component("s", on_sample(1 + A * X), S), hp.Component("b", hp.shapes.Formula([X, Y], 1), B)]
    with pytest.raises(hp.ModelError, match="component 'b' is not on the same events"):
        hp.UnbinnedChannel("c", OBSERVED, components)


EDGES = [np.linspace(-1, 1, 5), np.linspace(0, 1, 4)]
COUNTS = np.histogramdd([OBSERVED["x"], OBSERVED["m"]], EDGES)[0]


def binned_of(name="c", **options):
    signal, background = on_sample(hp.exp(A * X + Y)) * hp.shapes.Formula(M, M), on_sample(2 + Y) * hp.shapes.Uniform(M)
    components = [hp.Component("s", signal, S), hp.Component("b", background, B if options.get("extended", 1) else 400)]
    return hp.BinnedChannel(name, COUNTS, components, observables=[X, M], **options)


@pytest.mark.parametrize(("highest", "copies", "extended"), [(1, 1, True), (0.5, 2, True), (0.5, 1, False)])
def test_a_binned_fit_holds_the_sample_s_error(highest, copies, extended):
    """The reference refits the Asimov counts for a change of each simulated event's weight."""
    cells = (EDGES[0].searchsorted(SIMULATED["x"]) - 1 == np.arange(4)[:, None])[EDGES[0][1:] <= highest]

    def means(p, weights=WEIGHTS):
        signal, background = weights * np.exp(p[0] * SIMULATED["x"] + SIMULATED["y"]), weights * (2 + SIMULATED["y"])
        own = p[1] * np.outer(cells @ signal / signal.sum(), np.diff(EDGES[1] ** 2))
        own = (own + (p[2] if extended else 400) * (cells @ background / background.sum() / 3)[:, None]).ravel()
        return own if extended else own / own.sum() * COUNTS[: len(cells)].sum()

    channels = [binned_of(f"c{i}", ranges={"x": [(-1, highest)]}, extended=extended) for i in range(copies)]
    truth = dict(zip("asb" if extended else "as", [0.4, 600, 400], strict=False))
    fit, best = hp.fit(hp.asimov(hp.Model(channels), truth)), np.array(list(truth.values()))
    counts = means(best)
    slopes = np.array([(means(best + step) - counts) / 1e-6 for step in 1e-6 * np.eye(len(best))])
    inverse = np.linalg.inv(copies * slopes / counts @ slopes.T)
    changes = np.array([means(best, WEIGHTS * (1 + step)) - counts for step in 1e-6 * np.eye(400)]) / 1e-6
    shifts = changes @ (copies * slopes / counts).T @ inverse
    assert [fit.errors[name] for name in truth] == pytest.approx(np.sqrt(np.diag(inverse + shifts.T @ shifts)), 2e-3)
    assert fit.errors["a"] > 1.2 * np.sqrt(inverse[0, 0])
    assert {notice.code for notice in fit.warnings} <= {"left_out"}


def test_binned_toys_scatter_by_the_sample_s_error_too():
    model = hp.Model([binned_of()], poi="a")
    study = hp.toy_study(model, toys=120, workers=1, minimizer="local")
    assert study.estimates["a"].std() == pytest.approx(hp.fit(model).errors["a"], rel=0.18)
    assert study.pulls("a").std() == pytest.approx(1, abs=0.18)


@pytest.mark.parametrize("binned", [False, True])
def test_the_goodness_of_fit_allows_for_a_small_sample(binned):
    def test_of(seed):
        random = np.random.default_rng(seed)
        events, shape = random.triangular(-1, 1, 1, 3000), {"simulation": random.uniform(-1, 1, 1500)}
        components = [hp.Component("s", hp.shapes.Formula(X, 1 + A * X, **shape) * hp.shapes.Uniform(M), S)]
        events = {"x": np.r_[events[:1000], random.uniform(-1, 1, 2000)], "m": random.random(3000)}
        counts = np.histogram(events["x"], 12, (-1, 1))
        channel = hp.BinnedChannel("c", counts, components, observables=[X])
        return hp.goodness_of_fit(hp.Model([channel if binned else hp.UnbinnedChannel("c", events, components)]))

    statistic, dof = np.sum([(test.statistic, test.dof) for test in map(test_of, range(8))], axis=0)
    assert statistic == pytest.approx(dof, abs=3 * np.sqrt(2 * dof))


def test_the_asimov_set_of_a_large_sample_returns_the_truth():
    shape = hp.shapes.Formula(X, 1 + A * X, simulation=np.random.default_rng(1).uniform(-1, 1, 100_000))
    model = hp.Model([hp.UnbinnedChannel("c", [0.1], [hp.Component("s", shape, S)])])
    assert hp.fit(hp.asimov(model, {"a": 0.3, "s": 1e6})).values["a"] == pytest.approx(0.3, abs=1e-6)


def test_fractions_for_each_event_keep_the_sample_s_error():
    """They are the same model as components with densities of the mass."""
    signal, background = on_sample(1 + A * X * Y), on_sample(2 + Y)
    parts = [("s", signal * hp.shapes.Formula(M, M), 600), ("b", background * hp.shapes.Uniform(M), 400)]
    whole = hp.shapes.Sum([signal, background], [3 * M / (3 * M + 1)]) * hp.shapes.Formula(M, 3 * M + 1)
    first, second = (
        hp.Model([hp.UnbinnedChannel("c", OBSERVED, [hp.Component(*part) for part in own])])
        for own in (parts, [("all", whole, 1000)])
    )
    expected, found = hp.fit(first), hp.fit(second)
    assert [found.values["a"], found.errors["a"]] == pytest.approx([expected.values["a"], expected.errors["a"]])
    asimov = [hp.fit(hp.asimov(model, {"a": 0.4})).errors["a"] for model in (first, second)]
    assert asimov[1] == pytest.approx(asimov[0], rel=0.02)
    assert np.isin(hp.toy(second, seed=1).channels["c"].data.columns["x"], SIMULATED["x"]).all()
