"""A folder of tasks that hepprof 0.1.0 wrote: some of each function that saves any."""

import tarfile
from pathlib import Path

import pytest
from support.models import counting

import hepprof as hp


@pytest.fixture
def tasks(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "data" / "batch_v1.tar.gz") as archive:
        for member in archive:
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path / "tasks"


def test_every_task_opens(tasks):
    saved = hp.load(tasks)
    assert len(saved) == len(list(tasks.rglob("*.task"))) > 30
    # 100 events on a background of 100 exclude 20.90 signal events; the signals were 1 and 2.
    limits = [held[1] for name, held in saved.items() if name.startswith("limits/")]
    assert sorted(limit.observed for limit in limits) == pytest.approx([10.45, 20.90], abs=0.01)
    assert all("CLs upper limit" in str(limit) for limit in limits)
    significances = [
        held[0] for name, held in saved.items() if name.startswith("mass_scan/") and isinstance(held[0], hp.Result)
    ]
    assert [type(result) for result in significances] == [hp.SignificanceResult] * 2


def test_a_run_in_that_folder_keeps_them_and_adds_its_own(tasks):
    before = {path: path.read_bytes() for path in tasks.rglob("*.task")}
    result = hp.Batch(tasks / "limits").run(hp.limits, {1: counting([1], [100], [100])}, workers=1)
    assert result.observed == pytest.approx([20.90], abs=0.01)
    assert {path: path.read_bytes() for path in before} == before
    assert len(hp.load(tasks / "limits")) == 3


def test_a_changed_task_is_named(tasks):
    path = next((tasks / "limits").rglob("*.task"))
    path.write_bytes(path.read_bytes().replace(b"0.95", b"0.90"))
    with pytest.raises(hp.InputError, match=f"{path.name}.*checksum"):
        hp.load(tasks)
