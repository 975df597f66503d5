import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hepprof as hp
from hepprof.cli import main
from hepprof.cli.examples import EXAMPLES

LARGE_SIGNAL = """\
poi: mu
channels: {sr: {data: [100]}}
samples: {s: {histogram: [5000], variances: [100], scale: mu}, b: {histogram: [100], variances: [400]}}
parameters: [mu]
"""
MASSES = """\
poi: mu
masses: [100, 200]
channels: {sr: {data: [80]}}
samples: {s: {histogram: [2], scale: mu * mass / 100}, b: {histogram: [50]}}
parameters: [mu]
"""
DIJET = """\
observables: {m: {range: [1000, 3000]}}
parameters: {n: {value: 1000}}
channels:
  jj:
    type: binned
    bins: 4
    data: [800, 150, 40, 10]
    components: {b: {shape: {type: family, kind: dijet, order: 2, energy: 13000}, events: n}}
"""


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    assert stop.value.code == 0


def read(text):
    Path("c.yaml").write_text(text)
    return hp.read("c.yaml")


def test_a_large_signal_does_not_hide_the_mc_error_of_the_background():
    assert hp.fit(read(LARGE_SIGNAL)).errors["mu"] * 1000 == pytest.approx(np.sqrt(100 + 400) / 5, rel=0.05)


def test_a_workspace_loads_nothing_of_the_config():
    hp.write_pyhf(read(MASSES.replace(" * mass / 100", "") + "mass: 100"), "w.json")
    command = [sys.executable, "-X", "importtime", "-m", "hepprof", "fit", "w.json"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(r"config\.channels|ruamel|uproot", loaded)


def test_a_family_has_as_many_parameters_as_its_order():
    assert len([name for name in read(DIJET).parameters if name.startswith("jj_dijet2")]) == 2
    with pytest.raises(hp.HepprofError, match=r"c\.yaml:8: .*energy"):
        read(DIJET.replace(", energy: 13000", ""))


def test_a_mass_scan_takes_the_masses_of_the_config(capsys):
    Path("c.yaml").write_text(MASSES)
    run("mass-scan c.yaml --json --method asymptotic --global-method none --no-limits --workers 1")
    result = json.loads(capsys.readouterr().out)
    assert result["values"] == [100, 200]
    assert result["significances"] == pytest.approx([np.sqrt(2 * (80 * np.log(1.6) - 30))] * 2, rel=1e-4)


def test_the_diphoton_example_finds_its_peak():
    EXAMPLES["diphoton"].write_inputs(Path("inputs"))
    text = (Path(__file__).parents[2] / "configs/diphoton.yaml").read_text()
    text = re.sub(r"values: \[[^]]*\]", "values: [118, 125, 135]", re.sub(r"toys: \d+", "toys: 20", text))
    Path("c.yaml").write_text(text)
    run("run c.yaml --workers 1 --only select_orders --only bias_study --only mass_scan")
    assert hp.load("results/bias_study.json").fitted == hp.load("results/select_orders.json").selected
    search = hp.load("results/mass_scan.json")
    assert search.largest_excess[0] == 125
    assert 2 < search.global_significance.significance <= search.largest_excess[1]
    assert len(list(Path("results").glob("mass_scan*.png"))) == 2
