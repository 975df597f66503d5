"""A blind model gives the right numbers for what is visible, and none for what is hidden."""

import pickle
import re

import boost_histogram as bh
import numpy as np
import pytest
from support.envelopes import EDGES, single
from support.models import codes, counting, random_templates

import hepprof as hp
from hepprof import blind
from hepprof.io.saved import as_json

PHRASE = "correct horse"
M = hp.Observable("m", 0, 10)
HIDDEN = {"channels": "sr*", "windows": {"events": (4, 6), "binned": (4, 6), "bins": (1, 2)}}


def mixed(secret):
    """`secret` is the count in every blind place."""
    mu, k, slope = hp.Parameter("mu", 1.0), hp.Parameter("k", 1.0), hp.Parameter("slope", -0.1)
    masses = np.random.default_rng(0).uniform(0, 10, 300)
    masses = np.concatenate([masses[abs(masses - 5) > 1], np.full(secret, 4.5 + secret / 1e5)])
    shapes = [hp.Component("b", hp.shapes.Exponential(M, slope), 300 * k)]

    def templates(name, data):
        size = len(data)
        background = hp.Sample("b", [100] * size, scale=k, variances=[9] * size, systematics=[hp.NormSys("x", 1.1)])
        return hp.TemplateChannel(name, data, [hp.Sample("s", [20] * size, scale=mu), background])

    channels = [
        templates("sr", [secret]),
        templates("bins", [118, secret, 131]),
        hp.UnbinnedChannel("events", masses, shapes),
        hp.UnbinnedChannel("sr_events", masses, shapes),
        hp.BinnedChannel("binned", np.histogram(masses, 10, (0, 10))[0], shapes),
        hp.BinnedChannel("sr_binned", [secret, secret], shapes),
    ]
    return hp.Model(channels, mu)


def outputs(model, folder):
    """The text of every check, saved result, error and report file."""
    texts = [repr(model), repr(model.parts), repr(dict(model.parameters))]
    for call in (
        *(hp.inspect, hp.validate, hp.fit, hp.scan, hp.interval, hp.predict, hp.breakdown),
        lambda model: hp.predict(model, hp.fit(model), blind=False),
        lambda model: hp.write_pyhf(model, folder / "model.json"),
        lambda model: hp.fit(model.unmask()),
        lambda model: hp.fit(model, fix={"mu": -1e3}),
    ):
        try:
            result = call(model)
            texts += [str(result), as_json(result)]
        except hp.HepprofError as error:
            texts += [str(error), repr(vars(error))]
    hp.report(model, folder, skip=["prefit", "breakdown"], workers=1)
    texts += [path.read_text("utf-8") for path in sorted(folder.rglob("*")) if path.suffix in (".html", ".csv", ".tex")]
    texts += [path.read_text("utf-8") for path in (*sorted(folder.glob("results/*")), folder / "report.json")]
    return re.sub(r"base64,[^\"]*", "", "\n".join(texts))


def test_nothing_depends_on_hidden_data(tmp_path, capfd):
    first, second = (blind(mixed(secret), **HIDDEN) for secret in (7919, 13))
    assert pickle.dumps(first) == pickle.dumps(second)
    text = outputs(first, tmp_path)
    assert not re.search(r"(?<![\w.])7919(?!\d)", text + "".join(capfd.readouterr()))
    assert "7919" in str(hp.inspect(mixed(7919)))


def test_what_a_visible_channel_leaves_out_does_not_count_hidden_events():
    low, high = hp.Observable("m", 0, 5), hp.Observable("m", 5, 10)

    def hidden(secret):
        masses, events = np.concatenate([[1.0, 2.0, 3.0], np.full(secret, 7.0)]), hp.Parameter("n", 3.0)
        channels = [
            hp.UnbinnedChannel(name, masses, [hp.Component("b", hp.shapes.Uniform(x), events)])
            for name, x in (("side", low), ("sr", high))
        ]
        return blind(hp.Model(channels), "sr")

    assert pickle.dumps(hidden(17)) == pickle.dumps(hidden(4))


def test_blind_channels_stay_out_of_every_fit():
    model = mixed(50)
    hidden = blind(model, ["sr", "sr_events"])
    expected = hp.fit(model.mask("sr", "sr_events")).values
    for rebuilt in (hidden, hp.Model(hidden.parts, "mu"), hp.combine([hidden]), pickle.loads(pickle.dumps(hidden))):
        assert hp.fit(rebuilt).values == pytest.approx(expected)
    with pytest.raises(hp.ModelError, match="no data for the blind channel 'sr'"):
        hidden.unmask()
    shown = hp.predict(hidden, blind=False).channels["sr"]
    assert (np.isnan(shown.data).all(), shown.total.tolist()) == (True, [120])
    assert hidden.with_data({"sr": [3]}).blind_channels == {"sr_events"}


@pytest.mark.parametrize("binned", [True, False])
def test_a_window_equals_sidebands(binned):
    model = single(0, binned=binned)
    (channel,) = model.parts
    data = channel.data.values if binned else channel.data.columns
    sidebands = type(channel)("gg", data, channel.components, ranges=[(100, EDGES[10]), (EDGES[15], 180)])
    hidden, plain = blind(model, windows={"gg": (EDGES[10], EDGES[15])}), hp.Model([sidebands], "mu")
    assert hp.fit(hidden, fix={"mu": 0}).values == pytest.approx(hp.fit(plain, fix={"mu": 0}).values)
    assert hidden.channels["gg"].data.left_out == 0


@pytest.mark.parametrize("mc_stat", [True, "scaled"])
def test_a_window_in_templates_equals_leaving_the_bins_out(mc_stat):
    def model(kept):
        signal, background, fakes, data = np.array(
            [[5, 9, 30, 4], [90, 70, 50, 30], [9, 0, 0, 7], [110, 71, 99, 45.0]]
        )[:, kept]
        varied = [hp.HistoSys("jes", up=background + signal / 3)]
        samples = [
            hp.Sample("s", signal, scale=hp.Parameter("mu", 1.0)),
            hp.Sample("b", background, variances=background / 4, systematics=varied),
            hp.Sample("fakes", fakes, systematics=[hp.ShapeSys("closure", fakes * 0 + 2)]),
        ]
        return hp.Model([hp.TemplateChannel("c", data, samples, mc_stat=mc_stat)], "mu")

    hidden, plain = blind(model([0, 1, 2, 3]), windows={"c": (2, 3)}), model([0, 1, 3])
    fit, expected = hp.fit(hidden), hp.fit(plain)
    assert (fit.values["mu"], fit.errors["mu"]) == pytest.approx((expected.values["mu"], expected.errors["mu"]))
    assert not codes(fit)
    tests = [hp.goodness_of_fit(one, method="asymptotic") for one in (hidden, plain)]
    assert (tests[0].dof, tests[0].statistic) == pytest.approx((tests[1].dof, tests[1].statistic))
    shown = hp.predict(hidden).channels["c"]
    assert np.isnan(shown.data).tolist() == [False, False, True, False]
    assert shown.errors == pytest.approx(hp.predict(model([0, 1, 2, 3])).channels["c"].errors)
    assert not {"empty_bin", "impossible_bin"} & {finding.code for finding in hp.validate(hidden).findings}


@pytest.mark.parametrize("model", [random_templates(0), single(1), single(1, binned=False)])
def test_an_offset_moves_the_parameter_and_nothing_else(model):
    hidden = blind(model, offsets={"mu": 5}, passphrase=PHRASE)
    plain, fit = hp.fit(model), hp.fit(hidden)
    assert (hidden.poi, "mu" in hidden.parameters) == ("mu_blind", False)
    assert 5 <= abs(fit.values["mu_blind"] - plain.values["mu"]) <= 50
    assert (fit.nll, fit.errors["mu_blind"]) == pytest.approx((plain.nll, plain.errors["mu"]), rel=1e-3)
    assert fit.values["lumi"] == pytest.approx(plain.values["lumi"], abs=1e-3)


def offset_of(model, scales, passphrase=PHRASE):
    fit, plain = hp.fit(blind(model, offsets=scales, passphrase=passphrase)), hp.fit(model)
    return [fit.values[f"{name}_blind"] - plain.values[name] for name in scales]


def test_offsets_repeat_with_the_passphrase_and_are_unrelated_otherwise():
    model = mixed(130)
    of_mu, of_k = offset_of(model, {"mu": 2, "k": 2})
    assert offset_of(mixed(90), {"mu": 2.0}, f"{PHRASE}\n") == pytest.approx([of_mu], abs=1e-3)
    others = [of_k, offset_of(model, {"mu": 4})[0] / 2, *offset_of(model, {"mu": 2}, "another")]
    assert all(abs(abs(other) - abs(of_mu)) > 0.01 for other in others)


def test_no_output_holds_a_hidden_value(tmp_path, capfd):
    mu, k = hp.Parameter("mu", 1.0, bounds=(0, 10)), hp.Parameter("k", 1.0)
    samples = [hp.Sample("s", [7001], scale=mu), hp.Sample("b", [30011], scale=k, systematics=[hp.NormSys("x", 1.01)])]
    channels = [
        hp.TemplateChannel("sr", [47123], samples),
        hp.TemplateChannel("cr", [9133], [hp.Sample("b", [9000], scale=k)]),
    ]
    model = hp.Model(channels, mu)
    value, (offset,) = hp.fit(model).values["mu"], offset_of(model, {"mu": 3})
    hidden = blind(model, offsets={"mu": 3}, passphrase=PHRASE)
    text = outputs(hidden, tmp_path) + "".join(capfd.readouterr())
    numbers = np.array(re.findall(r"(?<![\w.])\d+\.?\d*(?:e[+-]?\d+)?(?!\w)", text), dtype=float)
    for secret in (value, offset, offset + 1, offset + 10, 7001 * value):
        assert not np.isclose(numbers, abs(secret), rtol=3e-4, atol=0).any()
    assert np.isclose(numbers, abs(value + offset), rtol=3e-4).any()
    assert PHRASE not in text
    assert np.isnan(hp.inspect(hidden).channels["sr"].observed)
    assert PHRASE.encode() not in pickle.dumps(hidden)
    assert list(hp.predict(hidden).channels) == ["cr"]


def test_a_bound_does_not_show():
    hidden = blind(counting([10], [100], [80], bounds=(0, 5)), offsets={"mu": 1}, passphrase=PHRASE)
    fit = hp.fit(hidden)
    assert (fit.errors["mu_blind"], codes(fit)) == (pytest.approx(80**0.5 / 10, rel=1e-3), set())
    assert hidden.parameters["mu_blind"].bounds == (None, None)


def test_a_failed_fit_keeps_its_values_to_itself():
    with pytest.raises(hp.ModelError, match="withheld") as caught:
        blind(counting([3, 0], [10, 0], [13, 1]), offsets={"mu": 5}, passphrase=PHRASE)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to hide"),
        ({"channels": "SR"}, "did you mean 'sr'"),
        ({"channels": "*"}, "every channel is blind"),
        ({"windows": (4, 6)}, "must be a dict"),
        ({"windows": {"events": (40, 60)}}, "would hide nothing"),
        ({"windows": {"bins": (40, 60)}}, "would hide nothing"),
        ({"windows": {"events": (None, None)}}, "covers all of it"),
        ({"windows": {"events": (6, 4)}}, "above its upper"),
        ({"windows": {"binned": (4.5, 6)}}, "move it to an edge"),
        ({"windows": {"bins": (0.5, 2)}}, "move it to an edge"),
        ({"offsets": {"mu": 1}}, "needs a passphrase"),
        ({"channels": "sr", "passphrase": PHRASE}, "hides nothing without"),
        ({"offsets": {"mu": 0.001}, "passphrase": PHRASE}, "between its error"),
        ({"offsets": {"x": 1}, "passphrase": PHRASE}, "its constraint"),
    ],
)
def test_what_would_not_hide_is_refused(options, message):
    with pytest.raises(hp.ModelError, match=message):
        blind(mixed(130), **options)


def test_a_hidden_parameter_cannot_be_reached_by_its_own_name():
    model = counting([10], [100], [120])
    hidden = blind(model, offsets={"mu": 2}, passphrase=PHRASE)
    for call in (lambda: hp.fit(hidden, fix={"mu": 0}), lambda: hp.scan(hidden, "mu"), lambda: hp.combine([hidden])):
        with pytest.raises(hp.ModelError, match=r"mu_blind|combine the models first"):
            call()


def test_what_would_show_a_hidden_value_is_withheld(tmp_path):
    hidden = blind(single(1), offsets={"mu": 5}, passphrase=PHRASE)
    for call in (hp.limit, hp.significance, hp.hypotest, hp.cls_scan, hp.project):
        with pytest.raises(hp.ModelError, match="away"):
            call(hidden)
    assert set(hp.report(hidden, tmp_path, parts="p*fit").status.values()) == {"does not apply"}
    with pytest.raises(hp.FitError, match="withheld") as caught:
        hp.fit(blind(counting([10], [100], [120]), offsets={"mu": 2}, passphrase=PHRASE), fix={"mu_blind": -1e3})
    assert "120" not in str(caught.value)


def test_blind_channels_have_expected_data_but_no_observed():
    hidden = blind(mixed(50), "sr*")
    assert np.isnan(hp.project(hidden, channel="sr_events", blind=False).data).all()
    visible = hp.fit(mixed(50).mask("sr", "sr_events", "sr_binned"), fix={"mu": 0})
    expected, plain = hp.asimov(hidden, {"mu": 0}).unmask(), hp.asimov(mixed(50), visible)
    limits = [hp.limit(model, method="asymptotic").expected for model in (expected, plain)]
    assert limits[0] == pytest.approx(limits[1])


def test_a_blind_channel_that_needs_its_events_predicts_nothing():
    model = mixed(50)
    relative = hp.UnbinnedChannel("relative", [1, 2], model.channels["events"].components, extended=False)
    hidden = blind(hp.Model([*model.parts, relative]), "relative")
    for call in (hp.asimov, lambda model: hp.project(model, channel="relative")):
        with pytest.raises(hp.ModelError, match="predicts no events"):
            call(hidden)


def test_blind_asimov_data_take_free_factors_from_the_control_region():
    factor = [hp.ShapeFactor("qcd")]
    signal = hp.Sample("s", [5, 20], scale=hp.Parameter("mu", 2.0))
    sr = hp.TemplateChannel("sr", [7, 7], [signal, hp.Sample("qcd", [0.5, 0.5], systematics=factor)])
    cr = hp.TemplateChannel("cr", [2000, 800], [hp.Sample("qcd", [1, 1], systematics=factor)])
    hidden = blind(hp.Model([sr, cr], poi="mu"), "sr")
    for values, counts in [({"mu": 0}, [1000, 400]), (None, [1010, 440]), ({"mu": 0, "qcd[1]": 10}, [1000, 5])]:
        assert hp.asimov(hidden, values).channels["sr"].counts == pytest.approx(counts, rel=1e-3)


@pytest.mark.parametrize("kind", ["templates", "binned", "unbinned"])
def test_blind_asimov_data_fill_a_window_from_its_sidebands(kind):
    """A flat background has 100 events per unit, and a peak of s events lies within the window from 4 to 6."""
    s, b = hp.Parameter("s", 1.0), hp.Parameter("b", 10.0)
    shapes = [hp.Component("s", hp.shapes.Uniform(M, 4, 6), s), hp.Component("b", hp.shapes.Uniform(M), b)]
    samples = [hp.Sample("s", [0, 1, 0], scale=s), hp.Sample("b", [0.4, 0.2, 0.4], scale=b)]
    channel = {
        "templates": hp.TemplateChannel("c", [400, 999, 400], samples, edges=[0, 4, 6, 10]),
        "binned": hp.BinnedChannel("c", [400, 999, 400], shapes, edges=[0, 4, 6, 10]),
        "unbinned": hp.UnbinnedChannel("c", np.repeat([1.0, 5.0, 8.0], [400, 999, 400]), shapes),
    }[kind]
    fit = hp.fit(hp.asimov(blind(hp.Model([channel], poi="s"), windows={"c": (4, 6)}), {"s": 0}).unmask())
    assert (fit.values["s"], fit.values["b"]) == pytest.approx((0, 1000), abs=0.1)
    assert fit.errors["s"] == pytest.approx((200 + 800 / 16) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("hide", [{"channels": "sr"}, {"windows": {"sr": (1, 2)}}])
def test_the_weights_of_hidden_events_are_hidden_too(hide):
    def hidden(weight):
        data = bh.Histogram(bh.axis.Regular(2, 0, 2), storage=bh.storage.Weight())
        data.fill([0.5] * 100 + [1.5] * 7, weight=[4.0] * 100 + [weight] * 7)
        samples = [hp.Sample("b", [400, 30], scale=hp.Parameter("k", 1.0))]
        other = hp.Term("other", hp.Parameter("x", 0.0) ** 2)
        return blind(hp.Model([hp.TemplateChannel("sr", data, samples, data_errors="weighted"), other]), **hide)

    assert pickle.dumps(hidden(2.0)) == pickle.dumps(hidden(5.0))
    if "windows" in hide:
        assert hp.fit(hidden(2.0)).errors["k"] == pytest.approx(0.1)
    with pytest.raises(hp.ModelError, match="hidden weights"):
        hp.asimov(hidden(2.0))
