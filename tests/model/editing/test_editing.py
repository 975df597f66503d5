"""An edited model has the likelihood of one that was declared that way."""

import numpy as np
import pytest
from support.formats import modifier, save, workspace, write_histograms

import hepprof as hp
from hepprof.config.edits import EditSection
from hepprof.model.templates.quadratic import Quadratic

MU = hp.Parameter("mu", 1.0)
TOP, VARIANCES, UP, DOWN = np.array([[50, 30, 20, 10], [5, 4, 3, 2], [56, 30, 22, 10], [47, 29, 19, 9.0]])


def channel(name, systematics=(), scale=1.0, **options):
    samples = [
        hp.Sample("signal", [1, 2, 4, 6], scale=MU),
        hp.Sample("top", TOP, variances=VARIANCES, scale=scale, systematics=systematics),
    ]
    return hp.TemplateChannel(name, [55, 30, 27, 15], samples, **options)


def model(*channels):
    return hp.Model(channels, poi="mu")


def jes(name="jes"):
    return [hp.HistoSys(name, UP, DOWN), hp.NormSys(name, 1.1, 0.95)]


def assert_same(edited, declared):
    assert (list(edited.parameters), edited.pois) == (list(declared.parameters), declared.pois)
    random, differences = np.random.default_rng(0), []
    for _ in range(3):
        point = {name: p.value + 0.3 * random.random() for name, p in declared.parameters.items() if not p.fixed}
        differences.append(hp.nll(edited, point) - hp.nll(declared, point))
    assert np.ptp(differences) < 1e-9


def test_renaming_correlates_and_decorrelating_undoes_it():
    apart = model(channel("a", jes("jes_a")), channel("b", jes("jes_b")))
    together = model(channel("a", jes()), channel("b", jes()))
    assert_same(apart.rename({"jes_*": "jes"}), together)
    assert_same(together.decorrelate("jes"), apart)
    assert_same(together.decorrelate("jes", {"b": "b*"}), model(channel("a", jes()), channel("b", jes("jes_b"))))
    assert_same(together.decorrelate("jes", "sample"), together.rename({"jes": "jes_top"}))
    assert_same(
        apart.rename({"jes_a": "jes_b", "jes_b": "jes_a"}),
        model(channel("a", jes("jes_b")), channel("b", jes("jes_a"))),
    )
    assert together.decorrelate("mu").pois == ("mu_a", "mu_b")
    assert apart.rename({"jes_a": "jes"}).prune(1e-9).edits == ("renamed jes_a to jes", "pruned 0 variations")


def test_settings_and_masks_survive(tmp_path):
    before = (
        model(channel("a", [*jes(), hp.ShapeFactor("f")]), channel("b")).with_parameter("jes", bounds=(-2, 2)).mask("b")
    )
    after = before.rename({"jes": "x", "mu": "r", "f": "g"}).add_factor("k", samples="top")
    assert (after.parameters["x"].bounds, after.poi, after.masked) == ((-2, 2), "r", {"b"})
    assert "g[3]" in after.parameters
    hp.save(after, tmp_path / "model.json")
    assert_same(hp.read(tmp_path / "model.json"), after)


def test_channels_of_shapes():
    def peak(mean, events):
        x = hp.Observable("x", 0, 10)
        component = hp.Component("s", hp.shapes.Gaussian(x, hp.Parameter(mean, 5.0), 1.0), events)
        return hp.Model([hp.UnbinnedChannel("c", [4.0, 5.5, 6.0], [component])], poi="mu")

    hp.fit(fitted := peak("m", 3 * MU))  # so that it holds all that it caches
    assert_same(fitted.rename({"m": "mass"}).add_factor("k"), peak("mass", 3 * MU * hp.Parameter("k", 1.0)))


@pytest.mark.parametrize("mc_stat", [True, "histfactory", "scaled"])
def test_adding_and_dropping(mc_stat):
    k = hp.Parameter("k", 1.0, bounds=(0, None))
    plain, full = model(channel("a", mc_stat=mc_stat)), model(channel("a", jes(), k, mc_stat=mc_stat))
    added = plain.add_factor("k", samples="t*")
    for item in jes():
        added = added.add_systematic(item, samples="top")
    assert_same(added, full)
    assert_same(full.drop(["jes", "k"]), plain)
    assert full.drop("jes").edits == ("dropped jes from a/top; no longer in the model: jes",)


def test_pruning_smoothing_and_symmetrising():
    before = model(channel("a", [*jes(), hp.NormSys("tiny", 1.004), hp.HistoSys("flat", TOP * 1.004)]))
    assert_same(before.prune(0.005), model(channel("a", jes())))
    half, factor = (UP - DOWN) / 2, (1.1 / 0.95) ** 0.5
    assert_same(
        before.prune(0.005).symmetrise(),
        model(channel("a", [hp.HistoSys("jes", TOP + half), hp.NormSys("jes", factor)])),
    )
    spike = model(channel("a", [hp.HistoSys("x", TOP * [1, 1.4, 1, 1], TOP)]))
    ratio = np.array([1, 1.2, 1.1, 1]) + (12 - 8) / 110
    assert_same(spike.smooth("x"), model(channel("a", [hp.HistoSys("x", TOP * ratio, TOP)])))


@pytest.mark.parametrize("mc_stat", [True, "histfactory", "scaled"])
def test_rebinning(mc_stat):
    before = model(channel("a", jes(), mc_stat=mc_stat, edges=[0, 10, 20, 30, 40]))
    top = hp.Sample("top", [50, 60], variances=[5, 9], systematics=[hp.HistoSys("jes", [56, 62], [47, 57]), jes()[1]])
    expected = hp.TemplateChannel("a", [55, 72], [hp.Sample("signal", [1, 12], scale=MU), top], mc_stat=mc_stat)
    assert_same(before.rebin([0, 10, 40]), model(expected))
    assert before.rebin(2).channels["a"].axes[0].edges.tolist() == [0, 20, 40]


def test_rebinning_a_workspace_keeps_its_constraints(tmp_path):
    def read(top, errors, data):
        bins = [modifier("stat", "staterror", errors), modifier("shape", "shapesys", errors)]
        signal = ("s", data, [modifier("mu", "normfactor"), modifier("free", "shapefactor")])
        return hp.read(save(tmp_path / "w.json", workspace({"a": [signal, ("top", top, bins)]}, {"a": data})))

    assert_same(read([9, 8, 7, 6], [3, 4, 0.6, 0.8], [5, 6, 7, 8]).rebin(2), read([17, 13], [5, 1], [11, 15]))


def test_merging_samples():
    lumi = hp.NormSys("lumi", 1.02)
    samples = [
        hp.Sample("signal", [1, 2], scale=MU),
        hp.Sample("wz", [10, 5], variances=[1, 1], systematics=[lumi, hp.NormSys("xs", 1.2, 0.9)]),
        hp.Sample("zz", [4, 6], variances=[1, 2], systematics=[lumi, hp.HistoSys("xs", [5, 6], [4, 5])]),
    ]
    before = model(hp.TemplateChannel("a", [16, 12], samples, mc_stat="histfactory"))
    after = before.merge_samples({"diboson": "?z"})
    assert [sample.name for sample in after.channels["a"].samples] == ["signal", "diboson"]
    for point in ({"xs": 1, "lumi": 0.4}, {"xs": -1, "staterror_a[1]": 1.1}):
        assert hp.nll(after, point) == pytest.approx(hp.nll(before, point))


def test_edits_of_a_card(tmp_path):
    write_histograms(tmp_path / "h.root", {"data_obs": TOP, "s": DOWN / 10, "b": TOP, "b_xUp": UP, "b_xDown": DOWN})
    text = (
        "shapes * * h.root $PROCESS $PROCESS_$SYSTEMATIC\nbin a a\nprocess s b\nprocess 0 1\nrate -1 -1\nx shape - 1\n"
    )
    card = hp.read(save(tmp_path / "card.txt", text))
    added = card.add_systematic(hp.HistoSys("y", TOP * [1.3, 1, 1, 1]), samples="b")
    assert hp.nll(added, {"y": 1}) - hp.nll(added, {}) == pytest.approx(15.5 - 50 * np.log(69.7 / 54.7))
    rebinned = hp.read(save(tmp_path / "card.txt", text + "* autoMCStats 15")).rebin(2)
    assert list(rebinned.parameters) == ["r", "staterror_a[0]", "staterror_a[1]", "x"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.rename({"jse": "x"}), "did you mean 'jes'"),
        (lambda m: m.rename({"jes": "mu"}), "the parameters that become 'mu' disagree"),
        (lambda m: m.rename({"other": "jes"}), "NormSys 'jes' twice"),
        (lambda m: m.drop("staterror_a"), "fix it instead"),
        (lambda m: m.rebin(3), "groups of 3"),
        (lambda m: m.rebin([0, 1.5, 4]), "among its own"),
        (lambda m: m.merge_samples({"all": "*"}), "cannot be merged"),
        (lambda m: m.add_systematic(hp.HistoSys("h", [1, 2])), "other bins"),
        (lambda m: hp.blind(m, "a").rebin(2), "blind"),
    ],
)
def test_faults_are_named(edit, message):
    with pytest.raises(hp.ModelError, match=message):
        edit(model(channel("a", [*jes(), hp.NormSys("other", 1.1)]), channel("b")))


def test_the_entries_of_a_config():
    edited = before = model(channel("a", jes()), channel("b", jes()))
    entries = [
        {"decorrelate": "jes", "by": {"b": "b"}},
        {"add_systematic": "xs", "up": "1.1", "samples": "top"},
        {"rebin": "2"},
    ]
    for entry in entries:
        edited = EditSection.model_validate(entry).applied_to(edited)
    assert_same(
        edited, before.decorrelate("jes", {"b": "b"}).add_systematic(hp.NormSys("xs", 1.1), samples="top").rebin(2)
    )
    for entry, message in [
        ({"drop": "a", "prune": 0.1}, "exactly one"),
        ({"rebin": 2, "samples": "a"}, "does not apply"),
    ]:
        with pytest.raises(ValueError, match=message):
            EditSection.model_validate(entry)


def test_coefficients_of_a_quadratic_sample():
    def eft(name):
        return model(channel("a", [Quadratic([hp.Parameter(name, 0.0)], np.ones((4, 1)), np.ones((4, 1, 1)))]))

    assert_same(eft("c").rename({"c": "c_tW"}), eft("c_tW"))


def test_functions_of_bins_are_rebinned_to_the_sums_of_their_yields():
    c, random = hp.Parameter("c", 0.0), np.random.default_rng(0)
    samples = [
        hp.Sample(
            "eft", [40, 30, 20, 10], systematics=[hp.Quadratic([c], random.random((4, 1)), random.random((4, 1, 1)))]
        ),
        hp.Sample("formulas", [5, 0, 7, 8], scale=[hp.exp(c), c, c, 1 + c**3]),
    ]
    model = hp.Model([hp.TemplateChannel("sr", [50, 30, 30, 20], samples)])
    before, after = (hp.predict(one, {"c": 0.7}).channels["sr"].samples for one in (model, model.rebin(2)))
    for name, yields in before.items():
        assert after[name] == pytest.approx(yields.reshape(2, 2).sum(axis=1))
    with pytest.raises(hp.ModelError, match="a formula for each bin"):
        model.merge_samples({"all": "formulas"})
