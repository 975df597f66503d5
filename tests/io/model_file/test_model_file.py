"""A saved model comes back exactly, and its file is only data."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.every_shape import SHAPES, model_of_shape

import hepprof as hp
from hepprof.formula.nodes import Constant, walk
from hepprof.io.model_file.classes import all_classes, checksum
from hepprof.model.templates.quadratic import Quadratic

DATA = Path(__file__).parents[2] / "data"
WORKSPACES = DATA / "workspaces"
X = hp.Observable("x", 0, 10, unit="GeV")
EVENTS = np.random.default_rng(1).uniform(0, 10, 60).round(6)


def templates():
    mu, a, b = hp.Parameter("mu", 1, bounds=(0, None)), hp.Parameter("a", 1), hp.Parameter("b", 1)
    systematics = [hp.HistoSys("tilt", [52, 38]), hp.NormSys("lumi", 1.02), hp.ShapeSys("fakes", [3, 2])]
    samples = [
        hp.Sample("s", [4, 9], scale=mu, systematics=[Quadratic([a], [[0.1], [0.3]], [[[0.0]], [[0.2]]])]),
        hp.Sample("b", [50, 40], scale=[a, a * b], variances=[5, 4], systematics=systematics),
    ]
    channels = [hp.TemplateChannel(name, [5731, 4817], samples, edges=[0, 1, 3]) for name in ("sr", "cr", "unused")]
    others = [hp.MultivariateGaussian("both", [a, b], [[1, 0.1], [0.1, 1]]), hp.Term("pull", (a - 1) ** 4)]
    return hp.Model([*channels, *others], poi="mu").mask("unused").with_parameter("lumi", fixed=True)


def shapes():
    s = hp.shapes
    functions = {
        "flat": s.Uniform(X, 0, 10),
        "steps": s.Steps(X, [0, 3, 10], "step"),
        "falling": hp.family("exponential", X, 3, data=EVENTS),
    }
    fixed = s.Sum([s.KernelDensity(X, EVENTS[:20]), s.Histogram(X, [1, 2], [0, 4, 10])], [hp.Parameter("f", 0.5)])
    components = [
        hp.Component("signal", (1 + X) * s.Gaussian(X, hp.Parameter("mean", 5), 1), hp.Parameter("n", 10)),
        hp.Component("background", hp.Envelope("choice", functions), 40),
        hp.Component("other", fixed, 10),
    ]
    weighted = hp.UnbinnedChannel("weighted", EVENTS, components[::2], weights=1 + EVENTS, ranges=[(0, 4), (6, 10)])
    return hp.Model([hp.UnbinnedChannel("events", EVENTS, components), weighted], poi="n")


MODELS = {
    "templates": templates,
    "shapes": shapes,
    "card": lambda: hp.read(WORKSPACES / "diphoton.txt", mass=125),
    "long sum": lambda: hp.Model([hp.Term("sum", sum((hp.Parameter("p", 1) - k) ** 2 for k in range(600)))]),
} | {
    name: lambda name=name: hp.read(WORKSPACES / "cases.root", workspace=name)
    for name in ("formulas", "pdf_in_formula", "amplitudes", "convolution", "tables", "constraints", "conditional_fit")
}


def moved(model):
    return {name: p.value * 1.01 + 1e-3 for name, p in model.parameters.items() if name not in model.choices}


def again(model, path):
    hp.save(model, path)
    return hp.read(path)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_exactly(name, tmp_path):
    model = MODELS[name]()
    read = again(model, tmp_path / "model.json.gz")
    assert (read.poi, read.masked, dict(read.parameters)) == (model.poi, model.masked, dict(model.parameters))
    for values in ({}, moved(model), dict.fromkeys(model.choices, 1)):
        assert hp.nll(read, values) == hp.nll(model, values)


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_comes_back_exactly(name, tmp_path):
    (before,), (after,) = (
        m.parts[0].components for m in (model_of_shape(name), again(model_of_shape(name), tmp_path / "m.json"))
    )
    points = model_of_shape(name).parts[0].data.columns
    assert np.array_equal(after.shape.pdf(points, {"a": 1.1}), before.shape.pdf(points, {"a": 1.1}))


def test_every_shape_is_tried():
    assert set(hp.shapes.__all__) - set(SHAPES) == {"Shape", "Function"}


def test_points_and_efficiencies_come_back_exactly(tmp_path):
    a = hp.Parameter("a", 0.5)
    points = hp.PointsChannel("points", [1.0, 2.5], a * X, at=[1, 2], errors=0.5)
    model = hp.Model([points, hp.EfficiencyChannel("trigger", [45], a, total=[50])])
    assert hp.nll(again(model, tmp_path / "model.json"), {"a": 0.7}) == hp.nll(model, {"a": 0.7})


@pytest.mark.parametrize("name", ["templates", "shapes"])
def test_files_of_the_first_format_open(name):
    """If this fails, a class of the model has changed so that users' files would no longer open."""
    model, read = MODELS[name](), hp.read(DATA / "models_v1" / f"{name}.json.gz")
    assert hp.nll(read, moved(read)) == pytest.approx(hp.nll(model, moved(read)), rel=1e-9)


def test_blind_data_are_not_in_the_file(tmp_path):
    model = hp.blind(shapes(), "weighted", windows={"events": (3, 7)})
    read = again(model, tmp_path / "model.json")
    assert read.blind_channels == {"weighted"}
    assert not np.any((read.channels["events"].data.columns["x"] > 3) & (read.channels["events"].data.columns["x"] < 7))
    assert read.channels["events"].data.left_out == 0
    with pytest.raises(hp.ModelError, match="blind"):
        read.unmask()


def test_hidden_bins_leave_no_trace(tmp_path):
    for name, count in (("low", 5731), ("high", 6000)):
        hp.save(
            hp.blind(templates().with_data({"sr": [count, 4817]}), windows={"sr": (0, 1)}), tmp_path / f"{name}.json"
        )
    assert (tmp_path / "low.json").read_text() == (tmp_path / "high.json").read_text()


def test_an_offset_cannot_be_read_off(tmp_path):
    channel = hp.TemplateChannel("sr", [130], [hp.Sample("s", [100], scale=hp.Parameter("mu", 1))])
    model = hp.blind(hp.Model([channel], poi="mu"), offsets={"mu": 1.0}, passphrase="correct horse")
    assert again(model, tmp_path / "model.json").blind_parameters == ("mu_blind",)
    (offset,) = (abs(node.value) for node in walk(model.parts[0].scales()) if isinstance(node, Constant))
    text = (tmp_path / "model.json").read_text()
    assert "horse" not in text
    assert not any(
        abs(float(found) - hidden) < 1e-3 for found in re.findall(r"\d+\.\d+", text) for hidden in (offset, 1.3)
    )


def test_a_python_function_is_refused(tmp_path):
    component = hp.Component("c", hp.shapes.Function(X, lambda x: 1 + x), 60)
    with pytest.raises(hp.InputError, match=r"Function\(x\) calls a Python function"):
        hp.save(hp.Model([hp.UnbinnedChannel("events", EVENTS, [component])]), tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":99', "format 99.*upgrade"),
        ('"name":"sr"', '"name":"vr"', "checksum"),
        ('"class":"Sample"', '"class":"os.system"', "the class 'os.system'"),
        ('["mul",', '["__import__",', "damaged"),
        ('"<f8"', '"|O"', "damaged"),
        ('"samples":', '"examples":', "lacks its samples"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, old, new, message):
    hp.save(templates(), path := tmp_path / "model.json")
    content = json.loads(path.read_text().replace(old, new))
    if message != "checksum":
        content["hepprof"]["model"] = checksum(content["contents"])
    path.write_text(json.dumps(content, indent=1))
    with pytest.raises(hp.InputError, match=rf"model\.json: .*{message}"):
        hp.read(path)


def test_a_file_that_a_json_tool_has_rewritten_opens(tmp_path):
    hp.save(hp.asimov(templates()), path := tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    assert hp.read(path).is_asimov


def test_classes_have_distinct_names():
    assert max(Counter(name for name, _ in all_classes()).values()) == 1


if __name__ == "__main__":  # writes the files of a format that is not released yet
    for build in (templates, shapes):
        hp.save(build(), DATA / "models_v1" / f"{build.__name__}.json.gz")
