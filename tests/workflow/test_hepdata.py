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
