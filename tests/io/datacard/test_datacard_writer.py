"""Cards that are written have the model's likelihood when they are read, which other tests hold against Combine's."""

import numpy as np
import pytest
from support.formats import assert_same_rises, poisson, random_workspace, save, write_histograms

import hepprof as hp
from hepprof.formula.compile.program import Program
from hepprof.formula.root_text import root_text
from hepprof.io.datacard.writer import write_datacard
from hepprof.io.root.formulas import root_formula

MU = hp.Parameter("mu", 1.0, bounds=(0, None))


def assert_written_whole(model, path):
    write_datacard(model, path)
    written, random = hp.read(path), np.random.default_rng(5)
    names = {name: "r" if name == model.poi else name.replace("[", "_").rstrip("]") for name in model.parameters}
    differences = []
    for _ in range(4):
        point = {
            name: float(
                np.clip(p.value + (p.constraint.width if p.constraint else 0.2) * random.uniform(-1.3, 1.3), *p.limits)
            )
            for name, p in model.parameters.items()
            if not p.fixed and names[name] in written.parameters
        }
        differences.append(hp.nll(model, point) - hp.nll(written, {names[name]: x for name, x in point.items()}))
    assert np.ptp(differences) < 1e-6
    return written


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_workspaces_with_every_modifier(tmp_path, seed):
    model = hp.read(save(tmp_path / "w.json", random_workspace(seed)))
    assert_written_whole(model.with_parameter("jes", constraint=hp.constraints.Gaussian()), tmp_path / "card.txt")


@pytest.mark.parametrize("mc_stat", [True, False, "histfactory"])
def test_models_built_in_python(tmp_path, mc_stat):
    k = hp.Parameter("k", 1.1, constraint=hp.constraints.LogNormal(1.0, 1.3))
    shift = hp.Parameter("shift", 0.0, constraint=hp.constraints.AsymmetricGaussian(0, 0.5, 1.0), group="theory")
    jes = [hp.HistoSys("jes", [55, 18, 3]), hp.NormSys("jes", 1.1, 0.95), hp.NormSys("lumi", 1.02)]
    samples = [
        hp.Sample("signal", [1, 4, 6], scale=2 * MU, variances=[0.1, 0.2, 0.3]),
        hp.Sample(
            "cross term", [2, -3, -1], scale=hp.sqrt(MU) * k * k, systematics=[hp.HistoSys("pdf", [2.5, -3, 0.5])]
        ),
        hp.Sample("top", [50, 20, 9], scale=k * hp.maximum(1 + 0.1 * shift, 0.5), variances=[5, 4, 3], systematics=jes),
        hp.Sample("fakes", [5, 0, 2], variances=[3, 0, 1]),
    ]
    model = hp.Model([hp.TemplateChannel("2l", [60, 25, 20], samples, mc_stat=mc_stat)], poi="mu")
    assert assert_written_whole(model, tmp_path / "out/my card.txt").groups["theory"] == ("shift",)


@pytest.mark.parametrize("lines", ["x shape - 0.5\ny shape - 1", "x shapeN - 3", "x shape - 1\n* autoMCStats 10"])
def test_cards_keep_their_channels_and_parameters(tmp_path, lines):
    histograms = {"data_obs": [110, 24, 7], "s": ([2, 5, 3], [0.2, 2, 0.3]), "b": ([100, 20, 4], [5, 2, 2])}
    for name, down, up in [("x", [92, 19, 4.5], [112, 24, 3]), ("y", [101, 19, 4], [97, 23, 4])]:
        histograms |= {f"b_{name}Down": down, f"b_{name}Up": up}
    write_histograms(tmp_path / "h.root", histograms)
    text = "shapes * * h.root $PROCESS $PROCESS_$SYSTEMATIC\nbin a a\nprocess s b\nprocess 0 1\nrate -1 -1\n"
    text += "n lnN 1.1 0.9/1.2\nu lnU - 1.5\nf lnN 1.3 -\nk rateParam a b 1 [0,2]\nnuisance edit freeze f\n"
    model = hp.read(save(tmp_path / "in.txt", text + lines))
    written = assert_written_whole(model, tmp_path / "out.txt")
    assert (list(written.channels), dict(written.parameters)) == (["a"], dict(model.parameters))


def test_a_counting_card_needs_no_histograms(tmp_path):
    samples = [hp.Sample("s", [3], scale=MU), hp.Sample("b", [10], systematics=[hp.NormSys("x", 1.2)])]
    write_datacard(hp.Model([hp.TemplateChannel("sr", [16], samples)], poi="mu"), tmp_path / "card.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["card.txt"]
    assert "x lnN - 1.2\n" in (tmp_path / "card.txt").read_text()
    model = hp.read(tmp_path / "card.txt")
    assert_same_rises(model, lambda r=1, x=0: poisson(16, 3 * r + 10 * 1.2**x) + x**2 / 2, [{"r": 2, "x": 0.5}])


@pytest.mark.parametrize(
    ("modifier", "change", "message"),
    [
        (hp.HistoSys("x", [6, 4], interpolation="linear"), lambda model: model, "'linear' interpolation"),
        (hp.HistoSys(hp.Parameter("x", 0.0), [6, 4]), lambda model: model, "no unit Gaussian"),
        (hp.NormSys("x", 1.1), lambda model: model.mask("b"), "'b' is masked"),
        (hp.NormSys("x", 1.1), lambda model: hp.blind(model, "b"), "blind"),
        (hp.NormSys("x", 1.1), lambda model: model.with_parts([*model.parts, hp.Term("t", MU**2)]), "'t' is a Term"),
    ],
)
def test_what_a_card_cannot_hold_is_named(tmp_path, modifier, change, message):
    channels = [hp.TemplateChannel(n, [5, 5], [hp.Sample("s", [5, 5], scale=MU, systematics=[modifier])]) for n in "ab"]
    with pytest.raises(hp.ModelError, match=message):
        write_datacard(change(hp.Model(channels, poi="mu")), tmp_path / "card.txt")
    assert not list(tmp_path.iterdir())


def test_formulas_as_text_keep_their_values():
    a, b = hp.Parameter("a", 0.0), hp.Parameter("b", 0.0)
    formulas = [(a > 0) / ((a < 3) + (b >= 0) + 1), a - (b - a) / (a * b) - -2, hp.where(~(a > b) | (b > 0), -a, a**-2)]
    for formula in [*formulas, sum(a * k for k in range(2, 300)), hp.erf(a) * hp.minimum(a, 1) * hp.exp(2) * abs(b)]:
        text, names = root_text(formula)
        again = root_formula(text, [(name, hp.Parameter(name, 0.0)) for name in names])
        ours, theirs = Program([formula, again], ["a", "b"])(np.array([2.5, -1.5]))
        assert theirs == pytest.approx(ours, rel=1e-14)
