"""Parameters that move a jump or a kink of an unbinned density."""

import numpy as np
import pytest

import hepprof as hp
from hepprof.cli import main
from hepprof.inference.fits.sawtooth import _rise

X, Y, P, shapes = hp.Observable("x", 0, 10), hp.Observable("y", 0, 1), hp.Parameter, hp.shapes
END = P("end", 7.5, bounds=(3, 10))
BOX = shapes.Truncated(shapes.Uniform(X), upper=END)
EVENTS = np.random.default_rng(1).uniform(0, 7, 200)


def model_of(shape, events=EVENTS, background=False, **options):
    components = [hp.Component("s", shape, P("s", 200))]
    components += [hp.Component("b", shapes.Uniform(X), P("b", 100))] * background
    data = {"x": events, "y": np.linspace(0, 1, len(events))}
    return hp.Model([hp.UnbinnedChannel("c", data, components, **options)], poi="end")


@pytest.mark.parametrize(
    "shape",
    [
        BOX,
        shapes.Argus(X, END, -1, power=0),
        shapes.Formula(X, hp.where(P("end", 25) > 2 * X, 1, 0.5)),
        shapes.Formula(X, 1 + P("height", 0) * (X > END)),
        shapes.Truncated(shapes.Uniform(X), upper=END + Y) * shapes.Uniform(Y),
    ],
)
def test_a_free_jump_is_refused(shape):
    with pytest.raises(hp.ModelError, match=r"'end' moves a hard edge of component 's'.*hp.fit_edge"):
        hp.fit(model_of(shape))


def test_every_method_refuses_it_until_it_is_held():
    model = model_of(BOX)
    held = model.with_parameter("end", fixed=True)
    for method in (hp.interval, hp.scan, hp.toy, hp.toy_study, hp.goodness_of_fit, lambda _: hp.interval(held)):
        with pytest.raises(hp.ModelError, match="hard edge"):
            method(model)
    assert hp.fit(model, fix={"end": 7}).values["s"] == pytest.approx(200, rel=1e-4)
    assert hp.toy(model, {"end": 7.1}).channels["c"].data.columns["x"].max() < 7.1


@pytest.mark.parametrize("cl", [0.6827, 0.95])
def test_the_end_of_a_box_has_the_exact_interval(cl):
    found = hp.fit_edge(model_of(BOX), cl=cl)
    highest = EVENTS.max()
    assert [found.best_fit, found.lower] == pytest.approx([highest, highest], rel=1e-9)
    assert found.upper == pytest.approx(highest * (1 - cl) ** (-1 / 200), rel=1e-6)


def test_a_hidden_edge_has_the_same_interval_elsewhere():
    found = hp.fit_edge(hp.blind(model_of(BOX), offsets={"end": 1.0, "s": 50.0}, passphrase="three purple kaons"))
    assert abs(found.best_fit - EVENTS.max()) > 0.9
    assert found.upper - found.lower == pytest.approx(EVENTS.max() * (0.3173 ** (-1 / 200) - 1), rel=1e-3)


def test_the_start_of_a_decay_in_an_open_range():
    t, times = hp.Observable("x", 0, None), 2 + np.random.default_rng(2).exponential(1.5, 100)
    found = hp.fit_edge(model_of(shapes.Truncated(shapes.Exponential(t, -1 / 1.5), lower=P("end", 1)), times), cl=0.9)
    assert [found.lower, found.upper] == pytest.approx([times.min() + 0.015 * np.log(0.1), times.min()], rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_an_edge_over_a_background_is_the_best_of_all_events(seed):
    random = np.random.default_rng(seed)
    events = np.sort(np.r_[random.uniform(0, 7, 150), random.uniform(0, 10, 200)])
    below = np.arange(1.0, 350)[events[:-1] > 3]  # with both yields free, each side has its own flat density
    places = events[below.astype(int) - 1]
    gains = below * np.log(below / places) + (350 - below) * np.log((350 - below) / (10 - places))
    found = hp.fit_edge(model_of(BOX, events, background=True).with_parameter("end", bounds=(3, 9)))
    assert found.best_fit == pytest.approx(places[np.where(places < 9, gains, -np.inf).argmax()], rel=1e-9)
    assert found.lower <= places[(gains > gains[places < 9].max() - 1.15) & (places < 9)].min() + 1e-6


@pytest.mark.parametrize("ratio", [1.15, 2, 30])
def test_the_level_is_that_of_a_step_in_a_poisson_process(ratio):
    random, jump = np.random.default_rng(1), np.log(ratio)
    gaps, steps = random.exponential(size=(2, 4000, 1000)), np.arange(1000)
    denser = (gaps[0].cumsum(axis=1) * (ratio - 1) / ratio - jump * steps).max(axis=1)
    thinner = (jump * (steps + 1) - gaps[1].cumsum(axis=1) * (ratio - 1)).max(axis=1)
    for cl in (0.68, 0.9):
        assert np.mean(np.maximum(denser, thinner) < _rise(cl, jump)) == pytest.approx(cl, abs=0.022)


def test_what_the_edge_fit_cannot_take():
    both = shapes.Truncated(shapes.Uniform(X), P("start", 0.0), END)
    for model, message in (
        (model_of(shapes.Gaussian(X, END, 2)), "moves no hard edge"),
        (model_of(both), "'start' moves a hard edge"),
        (model_of(BOX, weights=np.full(200, 0.5)), "unweighted events only"),
    ):
        with pytest.raises(hp.ModelError, match=message):
            hp.fit_edge(model)


def test_bins_fit_the_end_of_a_shape_but_no_jump_of_a_formula():
    def fit(shape):
        channel = hp.BinnedChannel("c", [*[100] * 6, 60, 0, 0, 0], [hp.Component("s", shape, P("s", 600))])
        return hp.fit(hp.Model([channel]))

    assert fit(BOX).values["end"] == pytest.approx(6.6, abs=1e-3)
    with pytest.raises(hp.ModelError, match="write it with Truncated"):
        fit(shapes.Formula(X, hp.where(X < END, 1, 0)))


def test_a_smeared_edge_and_a_smooth_joint_are_fitted():
    z = (X - END) / 2
    joint = shapes.Formula(X, hp.where(z > -1, hp.exp(-z * z / 2), hp.exp(0.5 + z)))
    for shape in (joint, shapes.Convolution(BOX, shapes.Gaussian(X, 0, 0.3))):
        fit = hp.fit(model_of(shape, shape.sample(500, 1, {"end": 7})["x"]))
        assert abs(fit.values["end"] - 7) < 3 * fit.errors["end"] < 0.5


def test_the_error_of_a_kink_is_that_of_its_information():
    """The curvature between two events would give 0.6 of it."""
    random, x = np.random.default_rng(1), np.linspace(0.0005, 9.9995, 10_000)
    events = np.r_[random.triangular(0, 0, 7, 20_000), random.uniform(0, 10, 8000)]
    signal = 2 * (7 - x).clip(0) / 49
    slopes = np.array([20_000 * (2 * (x < 7) / 49 - 2 * signal / 7), signal, np.full(len(x), 0.1)])
    expected = np.sqrt(np.linalg.inv(0.001 * slopes / (20_000 * signal + 800) @ slopes.T)[0, 0])
    fit = hp.fit(model_of(shapes.Truncated(shapes.Formula(X, END - X), upper=END), events, background=True))
    assert fit.errors["end"] == pytest.approx(expected, rel=0.12)


def test_the_centre_of_a_cusp_has_the_error_of_a_median():
    """Between two events -ln L has no curvature in it at all."""
    events = np.random.default_rng(1).laplace(5, 0.4, 5000)
    fit = hp.fit(model_of(shapes.Formula(X, hp.exp(-abs(X - END) / 0.4)), events))
    assert fit.values["end"] == pytest.approx(np.median(events), abs=1e-3)
    assert fit.errors["end"] == pytest.approx(0.4 / np.sqrt(5000), rel=0.3)


def test_the_step_of_a_config(tmp_path):
    (tmp_path / "edge.yaml").write_text(
        f"""
observables: {{x: {{range: [0, 10]}}}}
parameters: {{end: {{value: 9, bounds: [1, 10]}}, n: {{value: 200}}}}
channels:
  c:
    type: unbinned
    data: {{values: {{x: {EVENTS.tolist()}}}}}
    components: {{s: {{events: n, shape: {{type: truncated, upper: end, shape: {{type: uniform, observable: x}}}}}}}}
"""
    )
    with pytest.raises(SystemExit):
        main(["fit-edge", str(tmp_path / "edge.yaml"), "end", "-o", str(tmp_path / "out")])
    assert hp.load(tmp_path / "out" / "fit_edge.json").best_fit == pytest.approx(EVENTS.max())
