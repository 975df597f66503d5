"""Cards with histograms against their likelihoods, written out."""

import numpy as np
import pytest
import uproot
from support.formats import assert_same_rises, poisson, save, write_histograms

import hepprof as hp

DATA, SIGNAL, TOP = np.array([[110, 24, 7, 1], [2, 5, 3, 1], [100, 20, 4, 0.5]])
SIGNAL_ERRORS, TOP_ERRORS = np.array([[0.2, 2, 0.3, 0], [5, 2, 2, 0.8]])
VARIED = {
    "x": np.array([[92, 19, 4.5, 0.1], [112, 24, 3, 0.7]]),
    "y": np.array([[101, 19, 4, 0.55], [97, 23, 4, 0.45]]),  # changes the sum by under 0.1%
}
HEAD = """shapes * * in/$CHANNEL.root $PROCESS $PROCESS_$SYSTEMATIC
shapes sig * in/$CHANNEL.root m$MASS/t#bar{t}
bin a
observation 142
bin a a
process sig top
process 0 1
rate -1 124
"""
POINTS = [{"r": 0.5, "x": x, "y": y} for x, y in [(-2.5, 0.3), (-0.6, -1.2), (0.1, 0.4), (0.4, -0.1), (1.7, 0.8)]]


@pytest.fixture
def read(tmp_path):
    histograms = {"data_obs": DATA, "m125/t#bar{t}": (SIGNAL, SIGNAL_ERRORS), "top": (TOP, TOP_ERRORS)}
    for name, sides in {**VARIED, "empty": [0 * TOP, TOP], "short": [TOP[:2], TOP[:2]]}.items():
        histograms |= {f"top_{name}Down": sides[0], f"top_{name}Up": sides[1]}
    (tmp_path / "in").mkdir()
    write_histograms(tmp_path / "in/a.root", histograms)
    return lambda lines="", head=HEAD, mass=125.0: hp.read(save(tmp_path / "card.txt", head + lines), mass=mass)


def step(u):
    u = np.clip(u, -1, 1)
    return (15 * u - 10 * u**3 + 3 * u**5) / 8


def norm(values, factors):
    """Only x changes the sum by enough to count."""
    down, up = np.round((VARIED["x"].sum(axis=1) / TOP.sum()) ** factors["x"], 6)
    a, b, x = np.log(up), -np.log(down), values["x"]
    return np.exp(x * ((a + b) / 2 + step(2 * x) * (a - b) / 2))


def morphed(values, factors, logarithmic=False, normalised=True):
    transform, width = np.log if logarithmic else np.asarray, min(1, *factors.values())
    total = transform(TOP)
    for name, factor in factors.items():
        sides = VARIED[name] * (TOP.sum() / VARIED[name].sum(axis=1, keepdims=True) if normalised else 1)
        (down, up), x = transform(sides) - transform(TOP), factor * values[name]
        total = total + x / 2 * (up - down + step(x / width) * (up + down))
    return np.exp(total) if logarithmic else np.maximum(total, 1e-9)


@pytest.mark.parametrize("kind", ["shape", "shapeN", "shape?", "shapeU"])
@pytest.mark.parametrize("factors", [{"x": 1, "y": 1}, {"x": 2, "y": 0.5}])
def test_morphing(read, kind, factors):
    def nll(r=1, x=0, y=0):
        shape = morphed({"x": x, "y": y}, factors, logarithmic=kind == "shapeN")
        top = 124 * norm({"x": x}, factors) * shape / shape.sum()
        return poisson(DATA, r * SIGNAL + top) + (kind != "shapeU") * (x**2 + y**2) / 2

    model = read(f"x {kind} - {factors['x']}\ny {kind} - {factors['y']}")
    assert_same_rises(model, nll, POINTS[2:4] if kind == "shapeU" else POINTS, 1e-6)
    assert model.parameters["x"].bounds[1] == {"shape": 4, "shapeU": 1}.get(kind, 7)


def test_a_renamed_shape_keeps_its_histograms_and_shares_with_a_log_normal(read):
    def nll(r=1, z=0):
        shape = morphed({"x": z}, {"x": 1})
        return poisson(DATA, r * SIGNAL + 124 * 1.2**z * norm({"x": z}, {"x": 1}) * shape / shape.sum()) + z**2 / 2

    for edit in ("rename x z", "rename top a x z"):
        assert_same_rises(read(f"x shape - 1\nz lnN - 1.2\nnuisance edit {edit}"), nll, [{"z": 0.3}, {"z": -1.1}])


@pytest.mark.parametrize("mode", [1, 2])
def test_a_negative_threshold_leaves_the_histograms_as_yields_without_bin_parameters(read, mode):
    def nll(r=1, x=0, y=0):
        top = morphed({"x": x, "y": y}, {"x": 1, "y": 1}, normalised=mode == 1)
        return poisson(DATA, r * SIGNAL + top * (norm({"x": x}, {"x": 1}) if mode == 1 else 1)) + (x**2 + y**2) / 2

    model = read(f"x shape - 1\ny shape - 1\n* autoMCStats -1 0 {mode}")
    assert set(model.parameters) == {"r", "x", "y"}
    assert_same_rises(model, nll, POINTS)


def test_bin_parameters(read):
    """Top has 400, 100, 4 and 0 effective events. The signal has 100 in the third bin, and no error in the last."""
    model = read("k rateParam a top 1\nx lnN 1.1 -\na autoMCStats 10")
    start = {"0": 0, "1": 0, "2_top": 4, "2_sig": 0, "3_top": 0}
    assert {n: p.value for n, p in model.parameters.items() if "prop" in n} == {
        f"prop_bina_bin{n}": v for n, v in start.items()
    }

    def nll(r=1, k=1, x=0, **named):
        b0, b1, g, s2, t3 = (named.get(f"prop_bina_bin{name}", value) for name, value in start.items())
        r *= 1.1**x
        expected = r * SIGNAL + k * TOP * [1, 1, g / 4, 1]
        expected += [*(np.hypot(r * SIGNAL_ERRORS, k * TOP_ERRORS)[:2] * [b0, b1]), r * 0.3 * s2, k * 0.8 * t3]
        return poisson(DATA, expected) + poisson(4, g) + (x**2 + b0**2 + b1**2 + s2**2 + t3**2) / 2

    moved = {f"prop_bina_bin{name}": value for name, value in zip(start, [1.2, -0.7, 5.5, 0.9, -0.4], strict=True)}
    assert_same_rises(model, nll, [{"r": 2, "k": 0.8, "x": 0.5, **moved}])


def test_signals_count_towards_the_threshold_only_on_request(read):
    """In the third bin, the sum has 12 effective events."""
    assert "prop_bina_bin2" in read("* autoMCStats 10 1").parameters
    assert "prop_bina_bin2" not in read("* autoMCStats 12 1").parameters


def test_lookup_order_counting_channels_and_basedir(read, tmp_path):
    head = """shapes top * absent.root x
    shapes * * absent.root x
    shapes * a a.root $PROCESS
    shapes sig a a.root m125/t#bar{t}
    shapes * b FAKE
    bin a b
    observation -1 9
    bin a a b
    process sig top top
    process 0 1 1
    rate 11.1 -1 7"""
    model = hp.read(save(tmp_path / "other.txt", head), basedir=tmp_path / "in")
    assert_same_rises(model, lambda r=1: poisson(DATA, r * SIGNAL * 11.1 / 11 + TOP), [{"r": 2}])
    assert model.channels["b"].counts.tolist() == [9]


def test_of_repeated_keys_the_first_listed_is_read_as_in_root(read, tmp_path):
    with uproot.update(tmp_path / "in/a.root") as file:
        file["data_obs"] = (DATA[::-1].copy(), np.arange(5.0))
    with pytest.warns(hp.InputWarning, match="cycle 1 of 'data_obs'"):
        assert read().channels["a"].counts.tolist() == DATA.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mass": None}, r"line 2: the line uses \$MASS"),
        ({"mass": 126}, "line 2: .*did you mean 'm125"),
        ({"head": HEAD.replace("in/", "out/")}, "line 2: .*no such file"),
        ({"head": HEAD.replace("142", "143")}, "line 4: .*sum to 142"),
        ({"head": HEAD.replace("124", "126")}, "line 8: .*sums to 124.5"),
        ({"head": HEAD.replace("shapes * *", "shapes data_obs *")}, "no 'shapes' line covers process 'top'"),
        ({"lines": "z shape - 1"}, "line 9: .*unknown object 'top_zDown'"),
        ({"lines": "x shape 1 -"}, r"line 9: .*\$SYSTEMATIC"),
        ({"lines": "empty shape - 1"}, "line 9: .*sums to 0"),
        ({"lines": "short shape - 1"}, "line 9: .*has 2 bins, not 4"),
        ({"lines": "x shape - 1e300"}, "line [89]: "),
        ({"lines": "x shape? - 0.9/1.1"}, "line 9: .*must be one number"),
        ({"lines": "x shape - 1\ny shapeN - 1"}, "line 10: .*cannot mix"),
    ],
)
def test_faults_name_their_line(read, options, message):
    with pytest.raises(hp.InputError, match=message):
        read(**options)
