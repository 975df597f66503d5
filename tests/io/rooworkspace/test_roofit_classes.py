"""RooFit's less usual classes give its likelihood. tests/data/workspaces/write_classes.py made them and the numbers."""

import json
from pathlib import Path

import numpy as np
import pytest

import hepprof as hp

FOLDER = Path(__file__).parents[2] / "data" / "workspaces"
FILE, EXPECTED = FOLDER / "classes.root", json.loads((FOLDER / "classes.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_likelihood_is_roofits(name):
    model = hp.read(FILE, workspace=name, **EXPECTED[name]["options"])
    start, points = hp.nll(model, {}), EXPECTED[name]["points"]
    found = [hp.nll(model, point["values"]) - start for point in points]
    assert found == pytest.approx([point["nll"] for point in points], abs=EXPECTED[name]["tolerance"])
    assert {name for name, p in model.parameters.items() if not p.fixed} == set(points[0]["values"])


@pytest.mark.parametrize(
    "name",
    [
        "b_decay",
        "efficiency_and_spectrum",
        "moment_morph_Linear",
        "histogram_2d_1",
        "partly_tailed_decay",
        "quantile_morph",
        "joint_kernels_plane",
        "signed_histograms",
    ],
)
def test_it_can_be_saved(name, tmp_path):
    model = hp.read(FILE, workspace=name)
    hp.save(model, tmp_path / "model.json")
    assert hp.nll(hp.read(tmp_path / "model.json"), {}) == hp.nll(model, {})


def test_the_yield_of_an_extended_pdf_is_that_of_the_fitted_range():
    """ROOT 6.38 is no reference here: it leaves such a pdf normalised on the whole range."""
    model = hp.read(FILE, workspace="nested_extended", pdf="rest", fit_range="low")
    x = hp.read(FILE, workspace="nested_extended").channels["model"].data.columns["x"]
    assert hp.fit(model).values["n"] == pytest.approx(np.count_nonzero(x < 4), rel=1e-5)


def test_ranges_of_several_observables_cannot_overlap():
    with pytest.raises(hp.InputError, match="'low,low' overlap"):
        hp.read(FILE, workspace="boxes_extended", fit_range="low,low")
