from pathlib import Path

import numpy as np
import pytest

import hepprof as hp
from hepprof.cli import main

WEIGHTED = """\
poi: tau
observables: {m: {range: [0, 1]}, t: {range: [0, 30]}}
parameters: {s: {value: 500}, b: {value: 500}, c: {value: 0}, tau: {value: 1, bounds: [0.1, 9]}}
channels:
  mass:
    type: unbinned
    data: events.csv
    components:
      signal: {shape: {type: gaussian, observable: m, mu: 0.5, sigma: 0.1}, events: s}
      background: {shape: {type: exponential, observable: m, c: c}, events: b}
  time:
    type: unbinned
    sweights: {from: mass, component: signal}
    extended: false
    components:
      signal: {shape: {type: exponential, observable: t, c: -1 / tau}, events: 1}
"""
POINTS = """\
observables: {x: {range: [0, 10]}}
parameters: {a: {value: 0}, b: {value: 0}, e: {value: 0.5}}
channels:
  table: {type: points, data: points.csv, values: y, errors: 2 * error, prediction: a * x}
  listed: {type: points, values: [1, 3], covariance: [[1, 0], [0, 1]], prediction: [b, b]}
  trials: {type: efficiency, data: points.csv, passed: y > 3, efficiency: e}
"""


@pytest.fixture(autouse=True)
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(1)
    masses = np.r_[random.normal(0.5, 0.1, 500), random.uniform(-0.2, 1.2, 700)]
    times = np.r_[random.exponential(1.5, 500), random.exponential(0.5, 700)]
    np.savetxt("events.csv", np.transpose([masses, times]), delimiter=",", header="m,t", comments="")
    Path("points.csv").write_text("x,y,error\n1,2,0.5\n2,4,0.5\n2,4,0.5\n4,8,0.5\n")
    return masses, times


def status(command):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    return stop.value.code


def read(text):
    Path("config.yaml").write_text(text)
    return hp.read("config.yaml")


@pytest.mark.parametrize(("keys", "options"), [("", None), (", basis: {background: 1}", {"basis": {"background": 1}})])
def test_sweights_are_those_of_python(events, keys, options):
    (masses, times), m = events, hp.Observable("m", 0, 1)
    signal = hp.Component("signal", hp.shapes.Gaussian(m, 0.5, 0.1), hp.Parameter("s", 500))
    background = hp.Component("background", hp.shapes.Exponential(m, hp.Parameter("c", 0.0)), hp.Parameter("b", 500))
    first = hp.Model([hp.UnbinnedChannel("mass", masses, [signal, background])])
    weights = (hp.orthogonal_weights if options else hp.sweights)(first, hp.fit(first), **options or {}).weights
    model = read(WEIGHTED.replace("component: signal", "component: signal" + keys))
    expected = model.channels["time"].with_data(times[(masses >= 0) & (masses <= 1)], weights["signal"])
    assert list(model.parameters) == ["tau"]
    assert hp.fit(model).errors == pytest.approx(hp.fit(hp.Model([expected])).errors, rel=1e-6)


def test_steps_reach_the_first_fit(capsys):
    read(WEIGHTED + "output: out\nsteps: [{fit: {first_fit: true}}, {sweights: {first_fit: true}}]")
    assert status("run config.yaml --workers 1") == 0
    assert hp.load("out/sweights.json").weights["signal"].sum() == pytest.approx(
        hp.load("out/fit.json").values["s"], 1e-4
    )
    assert status("fit config.yaml --first-fit --blind-channels mass") != 0
    assert "withheld" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from: mass", "from: mas", "config.yaml:13.*'mass'"),
        ("from: mass", "from: time", "has sWeights itself"),
        ("component: signal", "component: sig", "config.yaml:13.*'signal'"),
        ("observable: t", "observable: m", "do not hold for 'm'"),
        ("    extended: false", "    data: events.csv", "the events are those of"),
    ],
)
def test_mistakes_in_sweights_are_named(old, new, message):
    with pytest.raises(hp.HepprofError, match=message):
        read(WEIGHTED.replace(old, new))


def test_points_and_efficiencies(capsys):
    fit = hp.fit(read(POINTS))
    assert fit.values == pytest.approx({"a": 2, "b": 2, "e": 0.75}, rel=1e-4)
    assert fit.errors == pytest.approx({"a": 0.2, "b": 0.5**0.5, "e": (0.75 * 0.25 / 4) ** 0.5}, rel=1e-3)
    assert status("project config.yaml table") == 0
    assert status("postfit config.yaml") == 0
    assert "Post-fit value in 'table'" in capsys.readouterr().out
