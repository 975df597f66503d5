"""Limits for many models, against a Gaussian measurement, whose expected limit is 1.96 times its error."""

import csv
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from support.models import counting

import hepprof as hp

Z = 1.959964


def with_limit(limit):
    mu = hp.Parameter("mu", 1.0)
    return hp.Model([hp.MultivariateGaussian("m", [mu], [[(limit / Z) ** 2]], [0.0])], poi="mu")


def impossible():
    return counting([3, 0], [10, 0], [13, 1])


def test_the_crossing_with_a_theory_curve(tmp_path):
    models = {mass: with_limit(np.exp(mass / 100 - 3)) for mass in (400, 100, 250)}
    theory = {mass: np.exp(2 - mass / 100) for mass in (50, 120, 500)}
    result = hp.limits(models, theory=theory)
    assert result.crossings()["observed"] + result.crossings()["expected"] == pytest.approx([250, 250], abs=0.1)
    assert result.crossings(1.0)["observed"] == pytest.approx([300], abs=0.1)
    assert result.crossings(1e-3)["observed"] == []
    in_given_order = hp.limits(models, theory=[np.exp(2 - mass / 100) for mass in models])
    assert in_given_order.crossings()["observed"] == pytest.approx([250], abs=0.1)
    hp.save(result, tmp_path / "r.json")
    assert "observed limit crosses the theory at mass = 250" in str(hp.load(tmp_path / "r.json"))
    assert "Observed crossing at 250" in [text.get_text() for text in hp.plot(result).axes[0].get_legend().texts]


def test_contours_in_two_variables():
    models = {(x, y): with_limit(np.exp(x + y / 100 - 2.5)) for x in range(4) for y in (0, 100, 200)}
    result = hp.limits(models, variable=["x", "y"])
    (line,) = result.contours()["observed"]
    assert line @ [1, 0.01] == pytest.approx(2.5, abs=1e-3)
    assert np.ptp(line[:, 1]) == pytest.approx(200)
    assert hp.plot(result, view="values").axes[0].get_ylabel() == "y"
    with pytest.raises(hp.ModelError, match="1 variable"):
        result.crossings()


def test_a_failed_model_is_reported_and_the_others_are_kept(tmp_path):
    result = hp.limits({1: with_limit(0.5), 2: impossible, 3: with_limit(2), 4: tmp_path / "none.json"})
    assert result.observed == pytest.approx([0.5, np.nan, 2, np.nan], rel=1e-3, nan_ok=True)
    assert list(result.failures) == ["mass = 2", "mass = 4"]
    assert "none.json" in str(result)
    assert result.crossings()["observed"] == []  # none is made up across the gap
    with pytest.raises(hp.FitError, match="every model failed"):
        hp.limits({1: impossible})


def test_csv_keeps_all_digits_and_names_stay_text(tmp_path):
    result = hp.limits({"=1+1": with_limit(2), 'a,"b"': impossible})
    result.write_csv(tmp_path / "r.csv")
    good, bad = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert (good["name"], float(good["observed"])) == ("'=1+1", result.observed[0])
    assert (bad["name"], bad["observed"], bad["method"]) == ('a,"b"', "", "failed")
    assert len(hp.plot(result).axes[0].get_yticklabels()) == 2


def test_a_patchset_and_a_list_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signals = {(300, 0): 5.0, (200, 0): 10.0, (200, 50): 20.0}
    for (m1, m2), signal in signals.items():
        hp.write_pyhf(counting([signal], [100], [100]), f"s_{m1}_{m2}.json")
    workspace = json.loads(Path("s_300_0.json").read_text())
    path = f"/channels/0/samples/{[s['name'] for s in workspace['channels'][0]['samples']].index('signal')}/data"
    patches = [
        {"metadata": {"name": f"p{signal}", "values": place}, "patch": [{"op": "add", "path": path, "value": [signal]}]}
        for place, signal in signals.items()
    ]
    digest = hashlib.sha256(json.dumps(workspace, sort_keys=True).encode()).hexdigest()
    metadata = {"digests": {"sha256": digest}, "labels": ["m1", "m2"]}
    Path("set.json").write_text(json.dumps({"metadata": metadata, "patches": patches}))
    patched = hp.limits(hp.PatchSet("s_300_0.json", "set.json"))
    assert patched.places().tolist() == [[200, 0], [200, 50], [300, 0]]
    assert patched.observed == pytest.approx(41.80 * 0.5 / np.array([10, 20, 5]), rel=1e-3)
    assert hp.limits(sorted(Path().glob("s_*.json"))).observed == pytest.approx(patched.observed)


def test_a_logarithmic_axis_has_enough_labels_and_a_line_at_one():
    axes = hp.plot(hp.limits({1: with_limit(0.3), 2: with_limit(3)})).axes[0]
    low, high = axes.get_ylim()
    assert axes.get_yscale() == "log"
    assert sum(low <= tick <= high for tick in axes.get_yticks()) >= 5
    assert any(list(line.get_ydata()) == [1, 1] for line in axes.lines)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({}, {}, "at least one"),
        ("a.json", {}, "a list of files"),
        ({(1, 2): impossible}, {}, "name as many with variable="),
        ({1: impossible, "a": impossible}, {}, "all names or all numbers"),
        ({1: impossible, 2: impossible}, {"theory": [1, 2, 3]}, "one for each of 2"),
        ({1: impossible}, {"theory": 0}, "positive"),
    ],
)
def test_mistakes(models, options, message):
    with pytest.raises(hp.ModelError, match=message):
        hp.limits(models, **options)
