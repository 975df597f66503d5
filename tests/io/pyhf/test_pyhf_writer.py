import json

import pytest
from support.formats import assert_matches_pyhf, counting_workspace, random_workspace, save

import hepprof as hp
from hepprof.model.constraints import Gaussian, Poisson

MU = hp.Parameter("mu", 1.0)


def written(model, folder):
    hp.write_pyhf(model, folder / "out.json")
    return json.loads((folder / "out.json").read_text())


def one_sample(mc_stat=True, **options):
    samples = [hp.Sample("signal", [3, 4], scale=MU), hp.Sample("top", [30, 20], **options)]
    return hp.Model([hp.TemplateChannel("sr", [35, 22], samples, mc_stat=mc_stat)], poi="mu")


@pytest.mark.parametrize("seed", range(6))
def test_round_trip(tmp_path, seed):
    original = random_workspace(seed)
    spec = written(hp.read(save(tmp_path / "in.json", original)), tmp_path)
    again = hp.read(tmp_path / "out.json")
    assert_matches_pyhf(again, spec, seed)
    # A staterror of several channels comes back as one for each, so its bins are left at their start.
    first = hp.read(tmp_path / "in.json")
    point = {name: p.value * 1.1 + 0.1 for name, p in first.parameters.items() if not p.fixed and "rest" not in name}
    constant = hp.nll(again, {}) - hp.nll(first, {})
    assert hp.nll(again, point) - constant == pytest.approx(hp.nll(first, point), abs=1e-8)
    assert hp.fit(again).nll - constant == pytest.approx(hp.fit(first).nll, abs=1e-4)


def test_a_model_declared_in_python(tmp_path):
    lumi = hp.Parameter("lumi", 1.0, constraint=Gaussian(1.0, 0.02))
    variations = [hp.HistoSys("jes", up=[33, 19, 2]), hp.NormSys("jes", 1.2, 0.9), hp.NormSys("xs", down=0.8)]
    samples = [
        hp.Sample("signal", [3, 4, 0], scale=2.5 * MU * lumi * 1.05 ** hp.Nuisance("eff"), variances=[1, 1, 0]),
        hp.Sample("top", [30, 20, 1], scale=lumi / 2, systematics=variations, variances=[4, 9, 0]),
        hp.Sample("w", [8, 9, 4], variances=[2, 0, 1], mc_stat="separate", systematics=[hp.ShapeSys("s", [1, 2, 0])]),
        hp.Sample("fakes", [5, 5, 5], systematics=[hp.ShapeFactor("f")]),
    ]
    control = hp.TemplateChannel("cr", [9, 8, 0], [hp.Sample("fakes", [6, 6, 6], systematics=[hp.ShapeFactor("f")])])
    model = hp.Model([hp.TemplateChannel("sr", [45, 32, 9], samples, mc_stat="histfactory"), control], poi="mu")
    model = model.with_parameter("xs", value=0.4, fixed=True).with_parameter("jes", constraint=Gaussian(0.5, 1))
    config = assert_matches_pyhf(model, written(model, tmp_path)).config
    free = {name for name, fixed in zip(config.par_names, config.suggested_fixed(), strict=True) if not fixed}
    assert free == {name for name, parameter in model.parameters.items() if not parameter.fixed}
    assert config.poi_name == "mu"


def test_a_counting_card(tmp_path):
    card = (
        "bin a\nobservation 9\nbin a a\nprocess s b\nprocess 0 1\nrate 2 6\nlumi lnN 1.1 1.2\nk rateParam a b 1 [0,3]"
    )
    model = hp.read(save(tmp_path / "card.txt", card))
    assert_matches_pyhf(model, written(model, tmp_path))


def test_an_open_range_does_not_become_a_cap(tmp_path):
    hp.write_pyhf(hp.read(save(tmp_path / "in.json", counting_workspace())), tmp_path / "out.json.gz")
    assert hp.fit(hp.read(tmp_path / "out.json.gz")).values["mu"] == pytest.approx(15, abs=1e-2)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (one_sample(scale=hp.sqrt(MU)), "is a formula"),
        (one_sample(scale=MU * MU), "twice"),
        (one_sample(scale=2.0 ** hp.Nuisance("a")), "symmetric log-normal of up to"),
        (one_sample(scale=hp.Parameter("g", 1.0, constraint=Poisson(4, 4))), "has a constraint"),
        (one_sample(systematics=[hp.NormSys("a", 1.1, 0.95, interpolation="combine")]), "'combine' interpolation"),
        (one_sample(systematics=[hp.NormSys(hp.Parameter("a", 0.0), 1.1)]), "Gaussian constraint of width 1"),
        (one_sample(systematics=[hp.HistoSys("a", [33, 21], [29, 20], interpolation="linear")]), "polynomial"),
        (one_sample(morphing=hp.Morphing(keep_total=True)), "morphs as Combine"),
        (one_sample(variances=[4, 4], mc_stat="scaled"), "adds to a bin"),
        (one_sample(variances=[4, 4]).with_parameter("staterror_sr[0]", value=1.1, fixed=True), "only some bins"),
        (hp.Model([hp.Term("external", MU**2)]), "'external' is a Term"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, model, reason):
    path = save(tmp_path / "out.json", "kept")
    with pytest.raises(hp.ModelError, match=reason):
        hp.write_pyhf(model, path)
    assert path.read_text() == "kept"


def test_mc_statistics_of_single_samples_are_written_exactly(tmp_path):
    samples = [
        hp.Sample("signal", [3, -4], scale=MU, variances=[0.1, 0.2]),
        hp.Sample("top", [30, 20], variances=[40, 9]),
    ]
    model = hp.Model([hp.TemplateChannel("sr", [45, 12], samples)], poi="mu")
    hp.write_pyhf(model, tmp_path / "out.json")
    ours, again = hp.fit(model, fix={"mu": 2}), hp.fit(hp.read(tmp_path / "out.json"), fix={"mu": 2})
    assert again.nll == pytest.approx(ours.nll, abs=1e-5)


def test_pooled_mc_statistics_are_written_as_gaussian_with_the_shift_stated(tmp_path):
    backgrounds = [hp.Sample(name, [25], variances=[625]) for name in "ab"]
    model = hp.Model([hp.TemplateChannel("sr", [250], [hp.Sample("s", [10], scale=MU), *backgrounds])], poi="mu")
    # Two MC events give 3.05 sigma as a Poisson count, and 5.21 as a Gaussian.
    with pytest.warns(hp.InputWarning, match=r"statistics of 'sr' exactly.*significance by \+2\.1"):
        spec = written(model, tmp_path)
    modifiers = [sample["modifiers"] for sample in spec["channels"][0]["samples"][1:]]
    assert modifiers == [[{"name": "staterror_sr", "type": "staterror", "data": [pytest.approx(25)]}]] * 2


def test_a_bin_without_mc_events_is_written_as_half_a_gaussian(tmp_path):
    samples = [hp.Sample("s", [0, 3], scale=MU), hp.Sample("b", [20, 0], variances=[20, 0])]
    with pytest.warns(hp.InputWarning, match="the significance by"):
        spec = written(hp.Model([hp.TemplateChannel("sr", [20, 2], samples)], poi="mu"), tmp_path)
    again = hp.read(tmp_path / "out.json")
    assert_matches_pyhf(again, spec)
    # The minimum of a - 2 ln a + a² / 2.
    assert hp.fit(again, fix={"mu": 0}).values["staterror_sr_empty_bin1"] == pytest.approx(1, abs=1e-3)
