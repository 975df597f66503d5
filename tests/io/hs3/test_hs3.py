"""HS3 that ROOT wrote gives RooFit's likelihood, and HS3 that hepprof writes gives hepprof's."""

import json
import os
import shlex
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.every_shape import SHAPES, model_of_shape

import hepprof as hp
from hepprof.io.hs3.functions import Functions
from hepprof.io.hs3.writer import write_hs3
from hepprof.model.templates.modifiers import Morphing
from hepprof.model.templates.quadratic import Quadratic

FOLDER = Path(__file__).parents[2] / "data" / "workspaces"
CASES = json.loads((FOLDER / "expected.json").read_text())["cases"]


@pytest.mark.parametrize("path", sorted((FOLDER / "hs3").glob("*.json")), ids=lambda path: path.stem)
def test_likelihood_is_roofits(path):
    model = hp.read(path)
    for point in CASES[path.stem]["points"]:
        assert hp.nll(model, point["values"]) - hp.nll(model, {}) == pytest.approx(point["nll"], abs=2e-6)


def changed(tmp_path, name, change):
    content = json.loads((FOLDER / "hs3" / f"{name}.json").read_text())
    change(content)
    (tmp_path / "changed.json").write_text(json.dumps(content))
    return tmp_path / "changed.json"


def distribution(content, name):
    return next(entry for entry in content["distributions"] if entry["name"] == name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: distribution(c, "peak").pop("sigma"), "gaussian_dist 'peak' lacks the key 'sigma'"),
        (lambda c: distribution(c, "peak").update(mean="nu"), "'peak': unknown variable or function 'nu'"),
        (lambda c: distribution(c, "peak").update(type="odd_dist"), "class odd_dist.*members are mean, sigma, x"),
        (lambda c: distribution(c, "peak").update(mean="peak"), "in a circle"),
        (lambda c: c["data"][0].update(contents=[1, 2]), "2 contents for 16 bins"),
        (lambda c: c["data"][0]["axes"][0].update(nbins=10**12), "the limit is 10,000,000"),
        (lambda c: c.update(data=[]), "no data"),
        (lambda c: c.update(distributions={}), "distributions must be a list"),
    ],
)
def test_a_fault_is_named(tmp_path, change, message):
    with pytest.raises(hp.InputError, match=rf"changed\.json: .*{message}"):
        hp.read(changed(tmp_path, "binned", change))


def test_a_user_defines_a_type(tmp_path):
    path = changed(tmp_path, "binned", lambda content: distribution(content, "peak").update(type="odd_dist"))
    model = hp.read(path, classes={"odd_dist": lambda m: hp.shapes.Gaussian(m.x, m.mean, m.sigma)})
    assert hp.nll(model, {}) == hp.nll(hp.read(FOLDER / "hs3" / "binned.json"), {})


def templates(mc_stat, morphing):
    skewed = hp.Parameter("skewed", 0, constraint=hp.constraints.AsymmetricGaussian(0, 0.5, 2))
    factor = hp.Parameter("factor", 1, constraint=hp.constraints.LogNormal(1, 1.2))
    systematics = [
        hp.HistoSys("tilt", [10, 4]),
        hp.HistoSys("shift", [9.5, 6], [8, 5.5], interpolation="quadratic", width=0.7),
        Quadratic([hp.Parameter("c", 0.5), factor], [[0.1, 0], [0.3, 0.1]], [[[0.1, 0.2], [0, 0]]] * 2),
        hp.ShapeSys("fakes", [1, 0.5]),
        hp.NormSys(skewed, 1.1, 0.95, interpolation="combine"),
    ]
    signal = hp.Sample(
        "s", [3, 2], scale=hp.Parameter("mu", 1), systematics=[hp.NormSys("lumi", 1.1)], variances=[0.1, 0.2]
    )
    background = hp.Sample("b", [9, 5], scale=factor**2, variances=[2, 1], systematics=systematics, morphing=morphing)
    return hp.Model([hp.TemplateChannel("sr", [12, 7], [signal, background], mc_stat=mc_stat)], poi="mu")


def heavy_among_light():
    samples = [
        hp.Sample("signal", [5, 2], scale=hp.Parameter("mu", 1.0)),
        hp.Sample("light", [50, 20], variances=[1, 0.4]),
        hp.Sample("heavy", [50, 0], variances=[1250, 0]),
    ]
    return hp.Model([hp.TemplateChannel("sr", [130, 25], samples)], poi="mu")


def shifts_of_scaled_bins():
    scales = [hp.Parameter("a", 1.5), hp.Parameter("b", 2.0)]
    shift = hp.BinShifts("added", [None, hp.Nuisance("p")], [0, 2])
    sample = hp.Sample("top", [50, 20], scale=scales, variances=[9, 4], systematics=[shift])
    return hp.Model([hp.TemplateChannel("sr", [60, 30], [sample], mc_stat="scaled")], poi="a")


NOT_IN_HS3 = {
    *("Convolution", "Decay", "Formula on a sample", "Histogram in a plane", "Hypatia", "KernelDensity", "Morph"),
    *("Restricted", "Spline", "Sum by event", "Voigtian", "Formula of an integral", "Formula of a Bessel function"),
}
MODELS = {
    "default": lambda: templates(True, Morphing()),
    "heavy_among_light": heavy_among_light,
    "shifts_of_scaled_bins": shifts_of_scaled_bins,
    "scaled": lambda: templates("scaled", Morphing(floor=1e-9, keep_total=True)),
    "logarithmic": lambda: templates("histfactory", Morphing(True, 1e-9, True)),
    "integrated": lambda: hp.read(FOLDER / "cases.root", workspace="binned", integrate_bins=True),
} | {
    name: lambda name=name: hp.read(FOLDER / "cases.root", workspace=name)
    for name in (
        "histfactory",
        "polynomials",
        "efficiency",
        "two_observables",
        "simultaneous",
        "constraints",
        "correlated",
    )
}
MODELS |= {name: partial(model_of_shape, name) for name in SHAPES if name not in NOT_IN_HS3}


def written(name, folder):
    """The file, some points under the file's names, and the model's -ln L there."""
    model, random, path = MODELS[name](), np.random.default_rng(1), folder / f"{name}.json"
    write_hs3(model, path)
    free = [p for p in model.parameters.values() if not p.fixed]
    steps = np.array([p.constraint.width if p.constraint else 0.04 * p.value for p in free])
    points = [
        {p.name: float(np.clip(p.value + step, *p.limits)) for p, step in zip(free, row, strict=True)}
        for row in steps * random.uniform(-1, 1, (3, len(free)))
    ]
    names = Functions(model.parameters).parameters
    return path, [{names[k]: v for k, v in point.items()} for point in points], [hp.nll(model, p) for p in points]


@pytest.mark.parametrize("name", MODELS)
def test_what_is_written_reads_back(name, tmp_path):
    path, points, expected = written(name, tmp_path)
    again = hp.read(path)
    assert np.diff([hp.nll(again, point) for point in points]) == pytest.approx(np.diff(expected), abs=1e-7)


@pytest.mark.skipif("ROOT_PYTHON" not in os.environ, reason="ROOT_PYTHON names no Python that has ROOT")
def test_root_agrees_with_what_is_written(tmp_path):
    cases = [written(name, tmp_path) for name in MODELS]
    command = [*shlex.split(os.environ["ROOT_PYTHON"]), str(FOLDER / "check_hs3.py")]
    given = json.dumps({str(path): points for path, points, _ in cases})
    output = subprocess.run(command, input=given, text=True, capture_output=True, check=True).stdout
    found = {k: v for line in output.splitlines() if line.startswith("{") for k, v in json.loads(line).items()}
    for path, _, expected in cases:
        assert np.diff(found[str(path)]) == pytest.approx(np.diff(expected), abs=1e-4), path.name


@pytest.mark.parametrize("name", sorted(NOT_IN_HS3))
def test_a_shape_that_hs3_lacks_is_refused(name, tmp_path):
    with pytest.raises(hp.InputError, match="HS3 cannot hold the"):
        write_hs3(model_of_shape(name), tmp_path / "out.json")


def test_what_cannot_be_written_is_named(tmp_path):
    with pytest.raises(hp.InputError, match="envelope 'index_cat0' in 'cat0'; the envelope 'index_cat1' in 'cat1'"):
        write_hs3(hp.read(FOLDER / "diphoton.txt", mass=125), tmp_path / "out.json")
    with pytest.raises(hp.InputError, match="the fit ranges"):
        write_hs3(hp.read(FOLDER / "cases.root", workspace="sidebands", fit_range="low"), tmp_path / "out.json")
    assert not list(tmp_path.iterdir())
