"""Workspaces that ROOT wrote give RooFit's likelihood. tests/data/workspaces/write.py made them and the numbers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hepprof as hp
from hepprof.workflow.read import workspace_contents

FOLDER = Path(__file__).parents[2] / "data" / "workspaces"
FILE, CARD = FOLDER / "cases.root", FOLDER / "diphoton.txt"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def sech(m):
    return 1 / hp.cosh((m.x - m.mean) / m.width)


@pytest.mark.parametrize("name", EXPECTED["cases"])
def test_likelihood_is_roofits(name):
    case = EXPECTED["cases"][name]
    model = hp.read(FILE, workspace=name, classes={"SechPdf": sech}, **case["options"])
    start = hp.nll(model, {})
    for point in case["points"]:
        assert hp.nll(model, point["values"]) - start == pytest.approx(point["nll"], abs=2e-6)
    assert {name for name, p in model.parameters.items() if not p.fixed} == set(case["points"][0]["values"])


@pytest.mark.parametrize(
    ("name", "message"),
    [("cut_counts", r"cuts it off at the ends of 'n', \[0, 20\]"), ("unmeasured", "normalises it over mu")],
)
def test_a_departure_from_roofit_is_named(name, message):
    with pytest.warns(hp.InputWarning, match=message):
        hp.read(FILE, workspace=name)


def test_histfactory_becomes_templates_with_their_names_and_constraints():
    model = hp.read(FILE, workspace="histfactory")
    assert model.poi == "mu"
    assert [sample.name for sample in model.channels["line"].samples] == ["signal", "background", "fakes"]
    assert model.channels["plane"].data.values.shape == (2, 3)
    assert model.parameters["alpha_jes"].constraint == hp.constraints.Gaussian(0, 1)
    assert model.parameters["gamma_stat_line_bin_0"].constraint.sigma == pytest.approx(3 / 50)
    assert model.parameters["gamma_fakes_line_bin_0"].constraint.count == pytest.approx(1 / 0.1**2)
    assert "gamma_stat_plane_bin_0_0" in model.groups["mc_stat"]


def test_several_parameters_of_interest():
    assert hp.read(FILE, workspace="simultaneous").pois == ("r", "b")


def test_toys_draw_a_constraint_of_any_shape():
    model = hp.read(FILE, workspace="constraints")
    drawn = [hp.toy(model, {"k4": 1.5}, seed=seed).channels["c4"].data.columns["g4"][0] for seed in range(40)]
    # A Breit-Wigner has its quartiles half a width from its centre.
    assert np.quantile(drawn, [0.25, 0.75]) == pytest.approx([1.35, 1.65], abs=0.12)


def test_bins_can_be_integrated():
    model = hp.read(FILE, workspace="binned", integrate_bins=True)
    (channel,) = model.channels.values()
    means = sum(c.events.value * np.diff(c.shape.cdf(channel.edges[0])) for c in channel.components)
    nll = [np.sum(scale * means - channel.data.values * np.log(scale * means)) for scale in (1, 1.1)]
    assert hp.nll(model, {"s": 44, "b": 121}) - hp.nll(model, {}) == pytest.approx(nll[1] - nll[0])


def test_a_constant_is_a_number_unless_it_floats():
    assert "third" not in hp.read(FILE, workspace="formulas").parameters
    assert not hp.read(FILE, workspace="formulas", floating=["third"]).parameters["third"].fixed
    assert hp.read(FILE, workspace="formulas", poi="third").poi == "third"


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("cases.root", {}, "choose with workspace= among 'extended_sum', 'binned'"),
        ("cases.root", {"workspace": "biined"}, "did you mean 'binned'"),
        ("cases.root", {"workspace": "binned", "pdf": "peek"}, "did you mean 'peak'"),
        ("cases.root", {"workspace": "binned", "data": "date"}, "did you mean 'data'"),
        ("cases.root", {"workspace": "binned", "snapshot": "best"}, "unknown snapshot 'best'"),
        ("cases.root", {"workspace": "binned", "fit_range": "lo"}, "did you mean 'low'"),
        ("cases.root", {"workspace": "binned", "floating": ["sigm"]}, "did you mean 'sigma'"),
        ("cases.root", {"workspace": "own_class"}, "'odd' of the class SechPdf.*x, mean, width"),
        ("cases.root", {"workspace": "own_class", "classes": {"SechPdf": lambda m: m.Xq}}, "no member 'Xq'"),
        ("cases.root", {"workspace": "own_class", "classes": {"SechPdf": lambda m: m.x[0]}}, "classes= failed"),
        ("cases.root", {"workspace": "own_class", "classes": {"SechPdf": lambda m: None}}, "not NoneType"),
        ("diphoton_signal.root", {}, "has no data"),
        ("diphoton_background.root", {}, "pdf= among 'background_cat0', 'background_cat1'"),
        ("diphoton_background.root", {"pdf": "background_cat0"}, "data= among 'data_cat0', 'data_cat1'"),
    ],
)
def test_an_open_choice_is_named(file, options, message):
    with pytest.raises(hp.InputError, match=f"{file}: .*{message}"):
        hp.read(FOLDER / file, **options)


def test_an_unknown_class_matters_only_where_it_is_reached():
    assert list(hp.read(FILE, workspace="own_class", pdf="fall").parameters) == ["c"]


def test_a_card_has_the_envelopes_of_its_workspaces():
    model = hp.read(CARD, mass=125)
    assert model.choices["index_cat1"].options == ("exponential_cat1", "power_cat1", "bernstein_cat1")
    assert model.parameters["energy_scale"].constraint.sigma == 0.002
    assert model.parameters["shapeBkg_background_cat0__norm"].value == 900
    for index, expected in zip(model.choices, EXPECTED["diphoton"], strict=True):
        found = [hp.nll(model, {index: choice}) - hp.nll(model, {}) for choice in range(3)]
        assert found == pytest.approx(expected, abs=1e-6)


def test_a_cards_mass_can_float():
    fixed, floating = hp.read(CARD, mass=126), hp.read(CARD, floating=["MH"])
    assert "MH" not in fixed.parameters
    assert hp.nll(floating, {"MH": 126}) == pytest.approx(hp.nll(fixed, {}))


def test_a_cards_missing_object_is_named(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    (tmp_path / "card.txt").write_text(CARD.read_text().replace("wsig:ggH_", "wsig:gg_"))
    with pytest.raises(hp.InputError, match="gg_cat0"):
        hp.read(tmp_path / "card.txt", mass=125)


def test_contents_are_listed():
    listing = workspace_contents(FILE)
    for line in ("ModelConfig: pdf simPdf, parameters of interest mu", "data: 150 events in 16 bins of x", "moved"):
        assert f"    {line}\n" in listing
    assert listing.count("SechPdf") == 1
    assert workspace_contents(CARD) is None
