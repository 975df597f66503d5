"""However sWeights are passed on, the second fit has the first one's errors or is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hepprof as hp

M, T, P = hp.Observable("m", 5100, 5500), hp.Observable("t", 0, 20), hp.Parameter
DECAY = [hp.Component("s", hp.shapes.Exponential(T, -1 / P("tau", 1.5, bounds=(0.1, 9))), P("n", 1000))]


def first_fit(seed, width=45):
    """The events, their sWeights, and the error of the signal's yield, which their sum must have too."""
    random = np.random.default_rng(seed)
    masses = np.r_[random.normal(5280, width, 1000), 5100 + random.exponential(400, 4000)]
    events = pd.DataFrame({"m": masses, "t": np.r_[random.exponential(1.5, 1000), random.uniform(0, 6, 4000)]})
    peak, fall = hp.shapes.Gaussian(M, P("mu", 5280), P("sigma", width)), hp.shapes.Exponential(M, P("c", -0.002))
    components = [hp.Component("s", peak, P("s", 1000)), hp.Component("b", fall, P("b", 2500))]
    model = hp.Model([hp.UnbinnedChannel("mass", events, components)])
    fit = hp.fit(model, minimizer="local")
    return events, hp.sweights(model, fit), fit.errors["s"]


def errors_of(*samples, **options):
    channels = [hp.UnbinnedChannel(f"c{i}", t, DECAY, weights=w, **options) for i, (t, w) in enumerate(samples)]
    return hp.fit(hp.Model(channels), minimizer="local").errors


@pytest.fixture(scope="module")
def first():
    events, splot, error = first_fit(1)
    inside = events[events.m.between(5100, 5500)]
    return inside.assign(sw=splot.weights["s"]), splot, error, events


def through_csv(frame, path, **options):
    frame.to_csv(path / "events.csv", **options)
    return pd.read_csv(path / "events.csv")


WAYS = {
    "frame": lambda frame, _: frame,
    "a few": lambda frame, _: frame.query("sw > 0").head(8),
    "csv": through_csv,
    "six digits": lambda frame, path: through_csv(frame, path, float_format="%.6g"),
    "32 bits": lambda frame, _: frame.astype(np.float32),
    "among others": lambda frame, _: pd.concat([frame.assign(sw=1.1)] * 5 + [frame]),
}


ROUNDED = ["six digits", "32 bits"]


@pytest.mark.parametrize("way", ROUNDED)
def test_rounded_sweights_count_as_exact_like_those_of_other_programs(first, way, tmp_path):
    frame = WAYS[way](first[0], tmp_path)
    channel = hp.UnbinnedChannel("c", frame, DECAY, weights="sw")
    fit = hp.fit(hp.Model([channel]), minimizer="local")
    assert fit.errors["n"] == pytest.approx(np.linalg.norm(frame.sw), rel=1e-3)
    assert "known_weights" in [notice.code for notice in fit.warnings]


@pytest.mark.parametrize("way", [way for way in WAYS if way not in ROUNDED])
def test_sweights_without_their_fit_are_refused(first, way, tmp_path):
    frame = WAYS[way](first[0], tmp_path)
    with pytest.raises(hp.ModelError, match=r"without the record of their fit.*weights_of"):
        hp.UnbinnedChannel("c", frame, DECAY, weights="sw")


def test_so_are_their_multiples_and_sums(first):
    frame, splot, *_ = first
    for weights in (frame.sw / (0.5 + frame.t / 40), 1 - splot.weights["b"], splot.weights["s"].astype(float)):
        with pytest.raises(hp.ModelError, match="without the record"):
            hp.UnbinnedChannel("c", frame, DECAY, weights=weights)
    assert errors_of((frame, "sw"), known_weights=True)["n"] == pytest.approx(np.linalg.norm(frame.sw), rel=1e-4)


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_ordinary_signed_weights_are_known(kind):
    random = np.random.default_rng(2)
    signs, times = random.choice([-1, 1, 1, 1], 3000), random.exponential(1.5, 3000)
    sizes = [np.ones(3000), random.normal(1, 0.02, 3000), random.lognormal(0, 1, 3000), random.beta(3, 0.5, 3000)]
    for weights in (*(signs * size for size in sizes), random.normal(1, 1, 3000), random.uniform(-0.5, 2, 3000)):
        assert errors_of((times, weights.astype(kind)))["n"] == pytest.approx(np.linalg.norm(weights), rel=1e-3)


@pytest.mark.parametrize("way", ["frame", "csv", "six digits", "32 bits"])
def test_events_get_their_weights_again(first, way, tmp_path):
    _, splot, error, everything = first
    hp.save(splot, tmp_path / "splot.json")
    events = WAYS[way](everything.sample(frac=1, random_state=1), tmp_path)
    weights = hp.load(tmp_path / "splot.json").weights_of(events)["s"]
    assert errors_of((events, weights))["n"] == pytest.approx(error, rel=3e-3)
    assert errors_of((events, (0 * events.t + 2) * weights))["n"] == pytest.approx(2 * error, rel=3e-3)


def test_events_that_were_not_fitted_get_none(first):
    with pytest.raises(hp.ModelError, match="was not in the fit"):
        first[1].weights_of(first_fit(2)[0])
    with pytest.raises(hp.ModelError, match="check the units of 'm'"):
        first[1].weights_of(first[0] / 1000)


def test_joined_weights_have_the_errors_of_all_their_fits(first):
    frame, splot, error, _ = first
    others, second, other_error = first_fit(2, width=60)
    weights, more, early = splot.weights["s"], second.weights_of(others)["s"], frame.t < 2
    both = errors_of((np.r_[frame.t, others.t], np.concatenate([weights, more])))
    assert both["n"] == pytest.approx(np.hypot(error, other_error), rel=3e-3)
    assert both["tau"] == pytest.approx(errors_of((frame.t, weights), (others.t, more))["tau"], rel=1e-3)
    for join in (np.append, lambda *parts: np.hstack(parts), lambda a, b: np.r_[a, b]):
        rejoined = join(weights[early], weights[~early])
        assert errors_of((np.r_[frame.t[early], frame.t[~early]], rejoined))["n"] == pytest.approx(error, rel=3e-3)
    with_plain = errors_of((np.r_[frame.t, np.ones(900)], np.concatenate([weights, np.ones(900)])))
    assert with_plain["n"] == pytest.approx(np.hypot(error, 30), rel=3e-3)
    assert errors_of((frame, np.where(early, weights, 0))) == pytest.approx(errors_of((frame[early], weights[early])))


@pytest.fixture(scope="module")
def binned(first):
    histogram = np.histogram(first[0].t, np.r_[np.linspace(0, 6, 31), 20], weights=first[1].weights["s"])
    return hp.Model([hp.BinnedChannel("c", histogram, DECAY)], poi="tau")


def test_a_histogram_of_sweights_has_the_errors_of_their_fit(first, binned, tmp_path):
    hp.save(binned, tmp_path / "model.json")
    fit = hp.fit(hp.read(tmp_path / "model.json"))
    assert fit.errors["n"] == pytest.approx(first[2], rel=3e-3)
    assert fit.errors["tau"] == pytest.approx(errors_of((first[0], first[1].weights["s"]))["tau"], rel=0.06)
    assert hp.fit(hp.asimov(binned, fit)).errors == pytest.approx(fit.errors, rel=0.05)
    study = hp.toy_study(binned, parameters=["tau", "n"], toys=300, workers=1, minimizer="local")
    for name in ("tau", "n"):
        assert study.estimates[name].std() == pytest.approx(fit.errors[name], rel=0.15)
        assert (study.pulls(name).mean(), study.pulls(name).std()) == pytest.approx((0, 1), abs=0.2)


def test_the_goodness_of_fit_of_such_histograms_is_chi_squared():
    found = []
    for events, splot, _ in map(first_fit, range(10, 30)):
        histogram = np.histogram(events.t, 40, (0, 20), weights=splot.weights_of(events)["s"])
        found.append(hp.goodness_of_fit(hp.Model([hp.BinnedChannel("c", histogram, DECAY)])).p_value)
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_points_take_those_errors_too_and_templates_refuse(first):
    histogram = np.histogram(first[0].t, [0, 1, 3, 20], weights=first[1].weights["s"])
    points = hp.Model([hp.PointsChannel("c", histogram, [P(name, 300) for name in "abc"])])
    assert hp.fit(points).covariance[["a", "b", "c"]].sum() == pytest.approx(first[2] ** 2, rel=5e-3)
    with pytest.raises(hp.ModelError, match="sums of sWeights"):
        hp.TemplateChannel("c", histogram, [hp.Sample("s", [1, 1, 1])], data_errors="weighted")


def test_weights_are_scaled_in_place_but_not_set(first):
    weights = first[1].weights["s"]
    weights *= 6
    weights /= 3
    assert errors_of((first[0], weights))["n"] == pytest.approx(2 * first[2], rel=3e-3)
    with pytest.raises(hp.ModelError, match="cannot be changed in place"):
        weights[weights < 0] = 0


def test_a_changed_histogram_of_sweights_is_refused(first):
    contents = np.histogram(first[0].t, 4, (0, 20), weights=first[1].weights["s"])[0]
    with pytest.raises(hp.ModelError, match="changed since"):
        hp.BinnedChannel("c", 2 * contents, DECAY)


CONFIG = """
observables: {m: {range: [5100, 5500]}, t: {range: [0, 20]}}
parameters: {mu: {value: 5280}, w: {value: 45}, c: {value: -0.002}, s: {value: 900}, b: {value: 2500}, n: {value: 900}}
channels:
  time:
    components: {s: {shape: {type: exponential, observable: t, c: -0.67}, events: n}}
    KEYS
"""
MASS = """
  mass:
    type: unbinned
    data: events.csv
    components:
      s: {shape: {type: gaussian, observable: m, mu: mu, sigma: w}, events: s}
      b: {shape: {type: exponential, observable: m, c: c}, events: b}
"""


@pytest.mark.parametrize("kind", ["type: unbinned", "type: binned\n    bins: 10"])
def test_a_config_takes_sweights_from_their_fit_and_not_from_a_file(first, kind, tmp_path):
    def fit(keys, more=""):
        text = CONFIG if more else CONFIG.replace(CONFIG.splitlines()[2], "parameters: {n: {value: 900}}")
        (tmp_path / "fit.yaml").write_text(text.replace("KEYS", f"{kind}\n    {keys}") + more)
        return hp.fit(hp.read(tmp_path / "fit.yaml"))

    through_csv(first[0], tmp_path, index=False)
    assert fit("sweights: {from: mass, component: s}", MASS).errors["n"] == pytest.approx(first[2], rel=3e-3)
    for weight in ("sw", "sw / sqrt(1 + t)"):
        with pytest.raises(hp.InputError, match="known_weights: true"):
            fit(f"data: {{file: events.csv, weight: {weight}}}")
    exact = fit("data: {file: events.csv, weight: sw}\n    known_weights: true")
    assert exact.errors["n"] == pytest.approx(np.linalg.norm(first[0].sw), rel=1e-3)
