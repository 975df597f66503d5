import json
import math
from pathlib import Path

import boost_histogram as bh
import numpy as np
import pytest
import uproot

import hepprof as hp
from hepprof.cli import main
from hepprof.config.channels.shapes import SHAPES
from hepprof.io.events import reader as events

PEAK = """\
poi: mu
mass: 5
observables:
  m: {range: [0, 10]}
parameters:
  mu: {value: 1}
  n: {value: 300}
  c: {value: -0.2}
channels:
  gg:
    type: unbinned
    data: events.csv
    components:
      signal: {shape: peak, events: 50 * mu}
      background:
        events: n
        shape: {type: exponential, c: c}
shapes:
  peak: {type: gaussian, mu: "{mass}", sigma: 0.5}
"""
ENVELOPE = PEAK.replace(
    "{type: exponential, c: c}",
    "{type: envelope, name: family, penalty: 2, functions: {1: {type: exponential, c: c}, 0: {type: uniform}}}",
)
RANDOM = np.random.default_rng(1)
MASSES = np.concatenate([RANDOM.normal(5, 0.5, 60), RANDOM.exponential(4, 300)]).round(4)
WEIGHTS = RANDOM.uniform(0.5, 1.5, len(MASSES)).round(3)
M = hp.Observable("m", 0, 10)
COMPONENTS = [
    hp.Component("signal", hp.shapes.Gaussian(M, 5, 0.5), 50 * hp.Parameter("mu", 1)),
    hp.Component("background", hp.shapes.Exponential(M, hp.Parameter("c", -0.2)), hp.Parameter("n", 300)),
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("events.csv", np.column_stack([MASSES, WEIGHTS]), "%g", ",", header="m,w", comments="")
    columns = {"m_mev": 1000 * MASSES, "w": WEIGHTS}
    with uproot.recreate("events.root") as file:
        file.mktree("tree", dict.fromkeys(columns, "f8")).extend(columns)
        file.mkrntuple("ntuple", columns)
        file["gg"] = bh.Histogram(bh.axis.Regular(20, 0, 10)).fill(MASSES)


def read(text):
    Path("c.yaml").write_text(text)
    return hp.read("c.yaml")


def command(capsys, text, words):
    Path("c.yaml").write_text(text)
    with pytest.raises(SystemExit) as stop:
        main([*words.split(), "--json"])
    out, err = capsys.readouterr()
    assert stop.value.code == 0, err
    return json.loads(out)


def unbinned(kept=slice(None), **options):
    return hp.UnbinnedChannel("gg", MASSES[kept], COMPONENTS, **options)


def binned(weights=None):
    filled = bh.Histogram(bh.axis.Regular(20, 0, 10), storage=bh.storage.Weight()).fill(MASSES, weight=weights)
    return hp.BinnedChannel("gg", filled, COMPONENTS)


@pytest.mark.parametrize(
    ("kind", "keys", "channel"),
    [
        ("unbinned", "data: events.csv", unbinned()),
        ("unbinned", "data: {file: events.root, tree: tree, columns: {m: m_mev / 1000}}", unbinned()),
        ("unbinned", "data: {file: [events.root], tree: ntuple, columns: {m: m_mev / 1000}}", unbinned()),
        ("unbinned", "data: {file: events.csv, selection: w > 1}", unbinned(WEIGHTS > 1)),
        ("unbinned", "data: {file: events.csv, weight: w}", unbinned(weights=WEIGHTS)),
        ("unbinned", f"data: {{values: {{m: {MASSES.tolist()}}}}}", unbinned()),
        ("unbinned", "data: events.csv\n    ranges: [[0, 2], [4, null]]", unbinned(ranges=[(0, 2), (4, 10)])),
        ("unbinned", "data: events.csv\n    ranges: {m: [1, 9]}", unbinned(ranges=(1, 9))),
        ("binned", "data: 'events.root:{channel}'", binned()),
        ("binned", "data: {file: events.csv}\n    bins: 20", binned()),
        ("binned", "data: {file: events.csv, weight: w}\n    bins: 20", binned(WEIGHTS)),
        ("binned", f"data: {np.histogram(MASSES, 20, (0, 10))[0].tolist()}", binned()),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_channel_is_that_of_python(kind, keys, channel):
    found = hp.fit(read(PEAK.replace("unbinned", kind).replace("data: events.csv", keys)))
    expected = hp.fit(hp.Model([channel]))
    assert found.values == pytest.approx(expected.values, rel=1e-5)
    assert found.errors == pytest.approx(expected.errors, rel=1e-5)


FLAT, STEEP = "{type: uniform}", "{type: formula, expression: m}"


@pytest.mark.parametrize(
    ("entry", "density"),
    [
        (STEEP, 2 / 50),
        ("{type: bernstein, coefficients: [0, 2 * mu]}", 2 / 50),
        ("{type: uniform, upper: 4}", 1 / 4),
        (f"{{type: sum, shapes: [{FLAT}, {STEEP}], fractions: 0.25}}", 0.25 / 10 + 0.75 * 2 / 50),
        (f"{{type: acceptance, shape: {STEEP}, efficiency: m}}", 3 * 4 / 1000),
        (f"{{type: acceptance, shape: {FLAT}, efficiency: peak}}", math.exp(-18) / math.sqrt(math.pi / 2)),
        ("{type: histogram, histogram: [3, 1], edges: [0, 5, 10]}", 0.75 / 5),
        ("{type: histogram, histogram: {values: {m: [1, 2, 3, 9]}}, bins: 2}", 0.75 / 5),
        ("{type: histogram, histogram: 'events.root:gg'}", 2 * np.mean((MASSES // 0.5 == 4)[MASSES < 10])),
        ("{type: steps, edges: [0, 5, 10], name: s, start: [3, 1]}", 0.75 / 5),
        ("{type: kernel_density, sample: {values: {m: [2]}}, bandwidth: 0.5}", 1 / math.sqrt(math.pi / 2)),
    ],
)
def test_the_density_of_a_shape(entry, density):
    shape = read(PEAK.replace("{type: exponential, c: c}", entry).replace("events: n", "events: n + c"))
    assert shape.channels["gg"].components[1].shape.pdf([2.0]) == pytest.approx([density], rel=1e-3)


def test_every_shape_has_a_type():
    names = {name.lower() for name in hp.shapes.__all__} - {"shape", "function"} | {"envelope"}
    assert names <= {name.replace("_", "") for name in SHAPES}
    assert {"double_crystal_ball", "johnson_su"} <= SHAPES.keys()


def test_shapes_beside_templates_with_asimov_data(capsys):
    text = PEAK.replace("    data: events.csv\n", "").replace("channels:", "channels:\n  cr: {}")
    text += "samples: {top: {histogram: [2], scale: n}}\nasimov: {mu: 2, n: 400}\n"
    assert hp.fit(read(text)).values == pytest.approx({"mu": 2, "n": 400, "c": -0.2}, rel=1e-3)
    command(capsys, text, "postfit c.yaml -o out")
    result = hp.load("out/postfit.json")
    assert result.prediction.channels["cr"].total == pytest.approx([800], rel=1e-3)
    assert result.projections["gg"]["m"].components["signal"].sum() == pytest.approx(100, rel=1e-3)
    assert {"postfit_cr.png", "postfit_gg_m.png"} <= {file.name for file in Path("out").iterdir()}


def test_an_envelopes_function_is_fixed_by_name_even_if_that_is_a_number(capsys):
    assert command(capsys, ENVELOPE, "fit c.yaml")["choices"] == {"family": "1"}
    assert command(capsys, ENVELOPE, "fit c.yaml --fix family=0")["choices"] == {"family": "0"}
    results = command(capsys, ENVELOPE + "steps: [{postfit: {fix: {family: 0}}}, prefit]", "run c.yaml")
    assert np.ptp(results["postfit"]["projections"]["gg"]["m"]["curves"]["background"]) < 1e-9
    assert np.ptp(results["prefit"]["projections"]["gg"]["m"]["curves"]["background"]) > 10
    assert read(ENVELOPE).choices["family"].penalty == 2


def test_one_toy_serves_all_masses():
    text = PEAK.replace("channels:", "channels:\n  cr: {}").replace(
        "c: {value: -0.2}", "c: {value: -0.2}\n  a: {constraint: {type: gaussian}}"
    )
    text += "samples: {top: {histogram: [20], scale: 1.1^a}}\nmasses: [3, 5]\ntoy: {truth: {mu: 40}, seed: 2}"
    first, other = read(text), hp.read("c.yaml", mass=3)
    masses = first.channels["gg"].data.columns["m"]
    assert len(masses) == pytest.approx(2300, abs=4 * math.sqrt(2300))
    assert np.array_equal(masses, other.channels["gg"].data.columns["m"])
    assert first.channels["cr"].counts == other.channels["cr"].counts > 0
    assert first.measurements() == other.measurements() != {"a": (0, 1)}
    assert hp.nll(other) > hp.nll(first)


def test_a_projection_takes_bins_and_values(capsys):
    result = command(capsys, PEAK, "project c.yaml --bins 0,5,10 --values mu=2")
    assert result["components"]["signal"] == pytest.approx([50, 50])
    assert len(command(capsys, PEAK, "project c.yaml gg m --bins 7")["data"]) == 7


@pytest.mark.parametrize("words", ["run c.yaml", "limits c.yaml", "limits outer.yaml"])
def test_events_are_read_once(capsys, monkeypatch, words):
    opened, original = [], events.csv_table
    monkeypatch.setattr(events, "csv_table", lambda path: opened.append(path) or original(path))
    Path("outer.yaml").write_text("masses: [4, 5]\nimport: {file: c.yaml, mass: '{mass}'}")
    command(capsys, PEAK.replace("mass: 5", "masses: [4, 5]") + "steps: [fit, prefit]", words)
    assert len(opened) == 1


def test_a_per_event_resolution_needs_a_density_or_a_statement():
    text = PEAK.replace("sigma: 0.5", "sigma: 0.5 * w, observable: m").replace("c: c}", "c: c, observable: m}")
    text = text.replace("observables:", "observables:\n  w: {range: [0.5, 1.5]}")
    with pytest.raises(hp.InputError, match=r"c\.yaml:11: .*Punzi.*'product'.*'conditional'"):
        read(text)
    expectation = (
        read(text.replace("    data:", "    conditional: w\n    extended: false\n    data:")).channels["gg"].expectation
    )
    assert ([x.name for x in expectation.conditional], expectation.extended) == (["w"], False)


DOUBLING = "".join(f"\n  s{i}: {{type: sum, shapes: [s{i + 1}, s{i + 1}], fractions: 0.5}}" for i in range(18))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("gaussian", "gausian", 19, "did you mean 'gaussian'"),
        ("sigma:", "sigm:", 19, "did you mean 'sigma'"),
        (", sigma: 0.5", "", 19, "sigma: this is needed"),
        ("sigma: 0.5", "sigma: null", 19, "expected text"),
        ('"{mass}"', "{mass}", 19, "needs quotes"),
        ("c: c}", "c: cc}", 17, "did you mean 'c'"),
        ("c: c}", "c: c, observable: mm}", 17, "did you mean 'm'"),
        ("shape: peak", "shape: peek", 14, "did you mean 'peak'"),
        ("50 * mu", "m * mu", 14, "yield"),
        ("  peak: {", "  peak: peak\n  other: {", 19, "holds itself"),
        ("  peak: {", f"  peak: s0{DOUBLING}\n  s18: {{", r"\d+", "over the limit"),
        ("events.csv", "{file: events.csv, selection: ww > 1}", 12, "did you mean 'w'"),
        ("events.csv", "{file: events.csv, columns: {mm: w}}", 12, "did you mean 'm'"),
        ("events.csv", "absent.csv", 12, "absent.csv"),
        ("    data: events.csv\n", "", 10, "needs 'data'"),
        ("[0, 10]", "[10, 0]", 4, "'m'"),
        ("  n: {", "  m: {}\n  n: {", 4, "both an observable and a parameter"),
        ("unbinned\n    data: events.csv", "binned\n    data: {file: events.csv}", 10, "'edges' or 'bins'"),
        ("unbinned\n    data: events.csv", "binned\n    data: events.root:gg\n    bins: 10", 12, "not have the bins"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_have_file_line_and_cause(old, new, line, message):
    with pytest.raises(hp.InputError, match=rf"c\.yaml:{line}: .*{message}"):
        read(PEAK.replace(old, new))
