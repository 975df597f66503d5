"""From ntuples to limits through configs and commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot
from support.models import counting

import hepprof as hp
from hepprof.cli import main

# 100 events on a background of 100, which excludes 20.90 signal events.
CONFIG = """\
poi: mu
output: out
masses: [1, 2]
ntuples:
  regions:
    sr: {observable: x, selection: x < 100, edges: [0, 100]}
  samples:
    data: {files: a.root}
    top: {files: "[ab].root", normalisation: 1 / 2}
    signal: {files: b.root, weight: "{mass} / 100"}
samples:
  signal: {scale: mu, mc_stat: false}
  top: {mc_stat: false}
parameters: [mu]
steps: [limits]
"""


@pytest.fixture
def hepprof(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(CONFIG)
    for name in "ab":
        with uproot.recreate(f"{name}.root") as file:
            file.mktree("events", {"x": np.arange(150.0)})

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return stop.value.code, *capsys.readouterr()

    return run


def observed(path="out/limits.json"):
    return hp.load(path).observed


def test_shards_take_a_pass_for_filling_and_one_for_limits(hepprof):
    assert hepprof("run c.yaml --shard 1/2")[:2] == (0, "")
    status, _, error = hepprof("merge c.yaml")
    assert (status, "filling histograms: 1 of 2 tasks have no result; run shard 2 of 2" in error) == (3, True)
    hepprof("run c.yaml --shard 2/2")
    assert "limits: 2 of 2 tasks have no result; run shard 1, 2 of 2" in hepprof("merge c.yaml")[2]
    hepprof("run c.yaml --shard 1/2")
    shutil.copytree("out/tasks", "node")
    hepprof("run c.yaml --shard 2/2 --state node")
    assert not Path("out/limits.json").exists()
    assert hepprof("merge c.yaml node")[0] == 0
    assert observed() == pytest.approx([20.90, 10.45], rel=1e-3)
    assert hepprof("run c.yaml -o alone")[0] == 0
    assert Path("alone/limits.csv").read_text() == Path("out/limits.csv").read_text()


def test_a_failed_point_fails_the_status_and_leaves_the_others(hepprof):
    Path("c.yaml").write_text(CONFIG.replace("scale: mu", "scale: {by_mass: {1: muu, 2: mu}}"))
    status, _, error = hepprof("run c.yaml")
    assert (status, "no limit for 'mass = 1'" in error) == (1, True)
    assert observed() == pytest.approx([np.nan, 10.45], rel=1e-3, nan_ok=True)
    assert "c.yaml:12" in Path("out/limits.csv").read_text()


def test_a_grid_with_its_theory(hepprof):
    grid = "grid: [{mass: 1, sigma: 41.8}, {mass: 2, sigma: 5.225}]"
    Path("c.yaml").write_text(CONFIG.replace("masses: [1, 2]", grid))
    assert "crosses the theory at mass = 1.5" in hepprof("limits c.yaml --theory sigma")[1]
    assert json.loads(hepprof("limit c.yaml --point mass=2 --json")[1])["observed"] == pytest.approx(10.45, rel=1e-3)
    assert "at mass = 1.5" in hepprof("limits c.yaml --variables mass --theory 41.8,5.225")[1]
    assert "takes no 'point'" in hepprof("limits c.yaml --point mass=2")[2]
    assert "c.yaml:3: no point is chosen" in hepprof("limit c.yaml")[2]


def test_filling_does_not_show_masked_data(hepprof):
    assert "data" in hepprof("fill c.yaml --mass 1 --json")[1]
    Path("c.yaml").write_text(CONFIG + "channels: {sr: {masked: true}}")
    assert list(json.loads(hepprof("fill c.yaml --mass 1 --json")[1])["regions"]["sr"]["samples"]) == ["top", "signal"]


def test_limits_for_a_list_of_files_in_shards(hepprof):
    for signal in (1, 2):
        hp.write_pyhf(counting([signal], [100], [100]), f"s{signal}.json")
    for words in ("--shard 1/2", "--shard 2/2", "--merge"):
        assert hepprof(f"limits s1.json s2.json -o out {words}")[0] == 0
    assert observed() == pytest.approx([20.90, 10.45], rel=1e-3)
    Path("c.yaml").write_text("steps: [{limits: {files: 's?.json'}}]")
    assert json.loads(hepprof("run c.yaml --json")[1])["limits"]["names"] == ["s1.json", "s2.json"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("files: b.root", "files: 'b{mass}*.root'", "sample 'signal': no file matches b1*.root"),
        ("x < 100", "y < 100", "a.root, tree 'events': unknown column 'y'"),
        ("[0, 100]", "[100, 0]", "c.yaml:6: the edges of region 'sr'"),
        ("1 / 2", "1 / lumi", "c.yaml:9: unknown name 'lumi'"),
        ("observable", "variable", "c.yaml:6: regions.sr.variable: unknown key"),
        ("top: {mc_stat: false}", "top: {histogram: [1]}", "c.yaml:13: 'histogram' of 'top' already comes from"),
        ("    data: {files: a.root}\n", "", "region 'sr' has no data"),
    ],
)
def test_mistakes_stop_the_run(hepprof, old, new, message):
    Path("c.yaml").write_text(CONFIG.replace(old, new))
    status, printed, error = hepprof("run c.yaml")
    assert (status, printed) == (1, "")
    assert message in error


def test_the_example_goes_from_ntuples_to_an_exclusion_plot(hepprof):
    assert hepprof("demo example --example ntuples")[0] == 0
    result = hp.load("example/results/limits.json")
    assert Path("example/results/limits.pdf").stat().st_size > 0
    assert result.observed[0] < 1 < result.observed[-1]
    assert len(result.contours()["observed"]) == 1
    with uproot.open("example/inputs/data_0.root") as top, uproot.open("example/inputs/data_1.root") as zjets:
        events = [file["events"].arrays() for file in (top, zjets)]
    passed = sum(np.sum((e.n_leptons == 0) & (e.met > 150) & np.any(e.jet_pt > 100, axis=1)) for e in events)
    with uproot.open("example/results/fill.root") as file:
        assert file["signal_region/data"].values().sum() == passed
