"""Submissions as HEPData's own validator and YAML reader see them."""

import math
from pathlib import Path

import pytest
import yaml
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from support.models import counting

import hepprof as hp
from hepprof.cli import main

SAVED = sorted((Path(__file__).parents[1] / "data" / "saved_v1").iterdir())
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
MODEL = counting([0.5], [100], [100])


def accepted(folder):
    """The tables by name."""
    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    assert validator.validate(directory=str(folder)), [
        m.message for ms in validator.get_messages().values() for m in ms
    ]
    _, *tables = yaml.safe_load_all((folder / "submission.yaml").read_text())
    return {table["name"]: yaml.safe_load((folder / table["data_file"]).read_text()) for table in tables}


def test_a_limit_with_its_bands_and_model(tmp_path):
    """For s = 0.5 and b = n = 100 the limit is 41.80."""
    hp.write_hepdata({"Limit": hp.limit(MODEL)}, tmp_path, model=MODEL, keywords={"cmenergies": 13000})
    observed, expected = (column["values"][0] for column in accepted(tmp_path)["Limit"]["dependent_variables"])
    assert [observed["value"], expected["value"]] == pytest.approx([41.80, 41.80], rel=1e-3)
    one, two = (error["asymerror"] for error in expected["errors"])
    assert two["minus"] < one["minus"] < 0 < one["plus"] < two["plus"]
    for name in ("model.json.gz", "workspace.json"):
        assert hp.fit(hp.read(tmp_path / name)).errors["mu"] == pytest.approx(20, rel=1e-3)


def test_every_kind_of_result_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr("hepprof.workflow.hepdata.submission.views_of", lambda *_, **__: {})
    hp.write_hepdata({path.name.split(".")[0]: hp.load(path) for path in SAVED}, tmp_path)
    assert {name.partition(",")[0] for name in accepted(tmp_path)} == {path.name.split(".")[0] for path in SAVED}


def test_numbers_stay_numbers_and_names_stay_text(tmp_path):
    samples = [hp.Sample("no", [1e-5, 2]), hp.Sample("1e3: [x", [3, 4])]
    model = hp.Model([hp.TemplateChannel(name, [3, 5], samples, edges=[0, 1, 3]) for name in ("a/b", "a b")])
    hp.write_hepdata({"Yields": hp.predict(model, blind=["a b"])}, tmp_path)
    tables = accepted(tmp_path)
    columns = {column["qualifiers"][0]["value"]: column for column in tables["Yields, a/b"]["dependent_variables"]}
    assert list(columns) == ["Data", "Total prediction", "no", "1e3: [x"]
    assert math.isclose(columns["no"]["values"][0]["value"], 1e-5)
    assert tables["Yields, a/b"]["independent_variables"][0]["values"][1] == {"low": 1, "high": 3}
    assert "Data" not in str(tables["Yields, a b"])


def test_a_second_submission_replaces_the_first_but_not_a_users_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hp.save(hp.scan(MODEL, points=5), "scan.json")
    for label in ("Old", "New"):
        with pytest.raises(SystemExit, match="0"):
            main(["hepdata", f"{label}=scan.json", "-o", "record", "--keywords", "cmenergies=13000"])
    assert list(accepted(tmp_path / "record")) == ["New"]
    Path("record/submission.yaml").write_text("mine")
    with pytest.raises(hp.InputError, match="was edited"):
        hp.write_hepdata({"New": hp.load("scan.json")}, "record")


def test_measurements_spectra_and_coefficients(tmp_path, monkeypatch):
    """Two bins of 400 and 900 events with a luminosity of 10%, whose parts HEPData can add in quadrature."""
    monkeypatch.setattr("hepprof.workflow.hepdata.submission.views_of", lambda *_, **__: {})
    samples = hp.response_samples([[400, 0], [0, 900]], systematics=[hp.NormSys("lumi", 1.1)])
    model = hp.Model([hp.TemplateChannel("sr", [400, 900], samples)], poi="r*")
    top = hp.Sample("top", [1e4], systematics=[hp.Quadratic([hp.Parameter("c", 0.0)], [[0.4]], [[[0.1]]])])
    eft = hp.eft(hp.Model([hp.TemplateChannel("sr", [1e4], [top])]), fits="quadratic profiled", method="profile")
    results = {"M": hp.measure(model), "U": hp.unfold(model, [40, 90], edges=[0, 1, 5]), "E": eft}
    hp.write_hepdata(results | {"A": hp.predict(hp.asimov(model))}, tmp_path)
    tables = accepted(tmp_path)
    statistical, systematic = tables["U"]["dependent_variables"][0]["values"][0]["errors"]
    assert statistical["asymerror"]["plus"] == pytest.approx(2, rel=0.1)
    assert systematic["asymerror"]["plus"] == pytest.approx(4, rel=0.05)
    covariance = tables["U, statistical covariance"]
    assert covariance["independent_variables"][1]["values"][1] == {"low": 1, "high": 5}
    assert [row["value"] for row in covariance["dependent_variables"][0]["values"]] == pytest.approx(
        [4, 0, 0, 9], abs=1e-3
    )
    assert tables["M, impacts"]["dependent_variables"][0]["values"][0]["value"] == pytest.approx(
        -math.log(1.1), rel=1e-3
    )
    lower, upper = (
        [row["value"] for row in c["values"]] for c in tables["E, quadratic profiled"]["dependent_variables"][1:]
    )
    assert lower[0] < -4 < upper[0] < lower[1] < 0 < upper[1]  # 0.4 c + 0.1 c² vanishes twice
    assert "Asimov data" in str(tables["A, sr"])


def test_curves_maps_and_rings(tmp_path):
    x, y, a, b = hp.Observable("x", 0, 1), hp.Observable("y", 0, 1), hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
    points = hp.Model([hp.PointsChannel("scan", [0.1, 0.6], a * x, at=[0.2, 0.5], errors=0.1)])
    flat = hp.Component("flat", hp.shapes.Uniform(x) * hp.shapes.Uniform(y), 3 * a)
    plane = hp.Model([hp.UnbinnedChannel("sr", {"x": [0.1, 0.2, 0.7], "y": [0.6, 0.9, 0.3]}, [flat])])
    ring = hp.contour(hp.Model([hp.Term("ring", 50 * (a**2 + b**2 - 1) ** 2)]), "a", "b", cl=[0.68])
    hp.write_hepdata({"Points": hp.project(points), "Map": hp.project2d(plane, bins=2), "Ring": ring}, tmp_path)
    tables = accepted(tmp_path)
    assert tables["Points"]["dependent_variables"][0]["values"][1]["errors"][0]["asymerror"]["plus"] == pytest.approx(
        0.1
    )
    assert [row["value"] for row in tables["Map"]["dependent_variables"][0]["values"]] == [0, 2, 1, 0]
    assert "Ring, 68% CL, hole 1" in tables
