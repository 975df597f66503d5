import random
from pathlib import Path

import boost_histogram as bh
import numpy as np
import pytest
import uproot

import hepprof as hp
from hepprof.config.config_file import ConfigFile
from hepprof.workflow.analysis import tasks_of
from hepprof.workflow.reference import reference

COUNTING = """\
poi: mu
channels:
  sr: {data: [80]}
samples:
  signal: {histogram: [2], scale: mu}
  top: {histogram: [50]}
parameters:
  mu: {value: 1}
systematics:
  lumi: {type: normsys, up: 1.1, samples: signal}
steps:
  - fit
"""
FROM_FILES = """\
poi: mu
masses: [125.38, 500]
histograms: {file: in/b.root}
channels: [2016_2017, no]
samples:
  top:
  signal: {histogram: "in/m{mass}.root:{channel}", scale: mu * xsec, channels: "2016*"}
formulas: {xsec: {by_mass: {125.38: 2, 500: mass / 1000}}}
parameters: [mu]
systematics:
  jes: {type: histosys}
  gen: {type: histosys, alias: jes, one_sided: up, samples: top, name: "gen_{channel}"}
steps: [fit, limits, {fit: {mass: 500}}]
"""


def read_with_steps(path):
    return hp.read(path), tasks_of(ConfigFile(path, hp.read))


@pytest.fixture
def write(tmp_path):
    def write(text, name="config.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def histogram(*values):
    made = bh.Histogram(bh.axis.Regular(len(values), 0, 1), storage=bh.storage.Weight())
    made[...] = np.array([values, np.array(values) / 10]).T
    return made


@pytest.fixture
def root_files(tmp_path):
    (tmp_path / "in").mkdir()
    contents = {"b": {"2016_2017/top": 50, "2016_2017/data": 55, "no/top": 70, "no/data": 66}}
    for name, levels in (contents | {"m125.38": {"2016_2017": 4}, "m500": {"2016_2017": 8}}).items():
        with uproot.recreate(tmp_path / "in" / f"{name}.root") as file:
            for key, level in levels.items():
                for suffix, shift in (("", 0), ("_jesUp", 2), ("_jesDown", -1)):
                    counts = histogram(level + shift, 2 * level)
                    file[key + suffix] = (counts.values(), counts.axes[0].edges) if "data" in key else counts


def assert_same_likelihood(model, expected):
    assert dict(model.parameters) == dict(expected.parameters)
    assert (model.poi, model.masked) == (expected.poi, expected.masked)
    rng = np.random.default_rng(1)
    for _ in range(3):
        values = {name: p.value + rng.uniform(0, 0.4) for name, p in expected.parameters.items()}
        assert hp.nll(model, values) == pytest.approx(hp.nll(expected, values), rel=1e-12)


def test_everything_in_the_python_model(write):
    path = write("""
poi: mu
x-common: &common {samples: top, channels: sr}
channels:
  sr: {data: [60, 30], edges: [0, 1, 3], label: mass, mc_stat: scaled}
  cr: {data: [[100, 90]]}
  vr: {data: [7], masked: yes}
samples:
  signal: {histogram: [5, 8], scale: strength, channels: sr, variances: [1, 1], mc_stat: separate}
  top:
    histogram: {sr: [50, 20], cr: [[95, 80]], "*": [6]}
    variances: {sr: [4, 2], cr: [[3, 3]], vr: [0]}
    scale: {sr: k * a, "?r": k}
    morphing: {logarithmic: true}
formulas: {strength: mu^2 * eff}
terms: {theory: (k - 1)^2 * b * c}
correlated: {pdf: {parameters: [p, q], covariance: [[1, 0.5], [0.5, 2]], mean: [0, 0.1]}}
parameters:
  mu: {bounds: [0, .inf]}
  k: {value: 1.1, bounds: [null, 1e1]}
  eff: {constraint: {type: gaussian, mean: 0.9, sigma: 0.1}, group: detector}
  a: {constraint: {type: asymmetric_gaussian, mean: 1, down: 0.1, up: 0.2}}
  b: {constraint: {type: lognormal, median: 2, kappa: 1.2}}
  c: {constraint: {type: poisson, count: 30, scale: 10}}
  p: {value: 0}
  q: {value: 1}
  loose: {constraint: {type: none}}
  "staterror_cr[*]": {fixed: true}
systematics:
  jes:
    - {<<: *common, type: histosys, up: [55, 21], down: [47, 18], interpolation: quadratic, group: jets}
    - {type: normsys, down: 0.9, except_samples: top, interpolation: linear}
  loose: {<<: *common, type: histosys, down: [49, 21], width: 0.5}
  fakes: {<<: *common, type: shapesys, errors: [5, 2]}
  free: {type: shapefactor, channels: cr}
  own: {<<: *common, type: binfactors, parameters: [q, null], unit: [1.5, 1]}
  added: {<<: *common, type: binshifts, parameters: [null, p], sizes: [0, 2]}
""")
    make, c = hp.Parameter, hp.constraints
    mu, k, p, q = make("mu", 1, bounds=(0, None)), make("k", 1.1, bounds=(None, 10)), make("p", 0), make("q", 1)
    eff = make("eff", 0.9, constraint=c.Gaussian(0.9, 0.1), group="detector")
    a, b = make("a", 1, constraint=c.AsymmetricGaussian(1, 0.1, 0.2)), make("b", 2, constraint=c.LogNormal(2, 1.2))
    jes, log = hp.Nuisance("jes", group="jets"), hp.Morphing(logarithmic=True)
    on_top = [
        hp.HistoSys(jes, [55, 21], [47, 18], interpolation="quadratic"),
        hp.HistoSys(make("loose", 0), down=[49, 21], width=0.5),
        hp.ShapeSys("fakes_sr_top", [5, 2]),
        hp.BinFactors("own", [q, None], np.array([1.5, 1])),
        hp.BinShifts("added", [None, p], np.array([0.0, 2])),
    ]
    on_signal, free = [hp.NormSys(jes, down=0.9, interpolation="linear")], [hp.ShapeFactor("free")]
    signal = hp.Sample("signal", [5, 8], scale=mu**2 * eff, variances=[1, 1], mc_stat="separate", systematics=on_signal)
    top = hp.Sample("top", [50, 20], scale=k * a, variances=[4, 2], morphing=log, systematics=on_top)
    control = hp.Sample("top", [[95, 80]], scale=k, variances=[[3, 3]], morphing=log, systematics=free)
    parts = [
        hp.TemplateChannel("sr", [60, 30], [signal, top], mc_stat="scaled"),
        hp.TemplateChannel("cr", [[100, 90]], [control]),
        hp.TemplateChannel("vr", [7], [hp.Sample("top", [6], scale=k)]),
        hp.Term("theory", (k - 1) ** 2 * b * make("c", 3, constraint=c.Poisson(30, 10))),
        hp.MultivariateGaussian("pdf", [p, q], [[1, 0.5], [0.5, 2]], [0, 0.1]),
    ]
    fixed = {f"staterror_cr[{i}]": {"fixed": True} for i in range(2)}
    assert_same_likelihood(hp.read(path), hp.Model(parts, "mu").mask("vr").with_parameters(fixed))


@pytest.mark.usefixtures("root_files")
@pytest.mark.parametrize(("mass", "level", "xsec"), [(125.38, 4, 2), (500, 8, 0.5)])
def test_patterns_find_histograms_in_files(write, mass, level, xsec):
    def sample(name, level, channel=None, **options):
        up, down = histogram(level + 2, 2 * level), histogram(level - 1, 2 * level)
        systematics = [hp.HistoSys("jes", up, down), *([hp.HistoSys(f"gen_{channel}", up)] if channel else [])]
        return hp.Sample(name, histogram(level, 2 * level), systematics=systematics, **options)

    signal = sample("signal", level, scale=hp.Parameter("mu", 1) * xsec)
    channels = [
        hp.TemplateChannel("2016_2017", [55, 110], [sample("top", 50, "2016_2017"), signal]),
        hp.TemplateChannel("no", [66, 132], [sample("top", 70, "no")]),
    ]
    assert_same_likelihood(hp.read(write(FROM_FILES), mass=mass), hp.Model(channels, "mu"))


def test_steps_run_at_each_mass_under_names_of_their_own(write):
    tasks = tasks_of(ConfigFile(write(FROM_FILES), hp.read))
    expected = [("fit_m125.38", 125.38), ("fit_m500", 500), ("limits", None), ("fit", 500)]
    assert [(task.stem, task.step.mass) for task in tasks] == expected


def test_edits_follow_the_model(write):
    model = hp.read(write(COUNTING + "edits:\n  - rename: {lumi: beam}\n"))
    assert ("beam" in model.parameters, "lumi" in model.parameters) == (True, False)
    assert "beam" in hp.inspect(model).edits[0]


def test_asimov_data_need_no_observed_ones(write):
    model = hp.read(write(COUNTING.replace("{data: [80]}", "") + "asimov: {mu: 3}"))
    assert model.channels["sr"].counts == pytest.approx([56])


def test_an_import_shares_its_parameters(write):
    write(COUNTING, "base.yaml")
    model = hp.read(write("import: base.yaml\nparameters: {mu: {bounds: [0, 30]}}\nterms: {t: mu * lumi}"))
    base = hp.read(write(COUNTING)).with_parameter("mu", bounds=(0, 30))
    term = hp.Term("t", base.parameters["mu"] * base.parameters["lumi"])
    assert_same_likelihood(model, hp.combine([base, hp.Model([term])]))


def test_a_file_saved_on_windows(write):
    text = "\ufeff---\n" + COUNTING.replace("\n", "  # note\r\n") + "---\n"
    assert hp.fit(hp.read(write(text))).values["mu"] == pytest.approx(15, rel=1e-4)


BOMB = "x-0: &a0 [1, 1]\n" + "".join(f"x-{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("samples:\n", "sampels:\n", 4, "did you mean 'samples'"),
        ("scale: mu", "scael: mu", 5, "did you mean 'scale'"),
        ("scale: mu", "scale: muu", 5, "did you mean 'mu'"),
        ("scale: mu", "scale: \"__import__('os')\"", 5, "unexpected"),
        ("poi: mu", "poi: nu", 1, "did you mean 'mu'"),
        ("normsys", "normsis", 10, "did you mean 'normsys'"),
        ("samples: signal", "samples: sginal", 10, "did you mean 'signal'"),
        ("up: 1.1", "up: 10%", 10, "expected a finite number"),
        ("up: 1.1", "up: nan", 10, "expected a finite number"),
        ("up: 1.1", "up:1.1", 10, "space after the colon"),
        ("up: 1.1", "up: -1", 10, "must be positive"),
        ("up: 1.1", "up: {rs: 1.1}", 10, "unknown channel 'rs'"),
        ("up: 1.1", "up: 1.1, except_samples: signal", 10, "acts on nothing"),
        ("[50]", "[50, 1]", 3, "'top' has 2 bins"),
        ("[50]", "50", 6, "as a list"),
        ("[50]", "{sample}", 6, "needs quotes"),
        ("[50]", "[50", 6, "not valid YAML"),
        ("[50]", '"x.root:{sample.__class__}"', 6, "unknown placeholder"),
        ("[50]", "!!python/object/apply:os.getcwd []", 6, "tags"),
        ("[50]", "*top", 6, "no anchor"),
        ("[50]", "[" * 5000, 6, "nesting"),
        ("  top:", "  signal:", 6, "twice; the first is on line 5"),
        ("  top:", "\ttop:", 6, "tabs"),
        ("{value: 1}", "{value: 1, bounds: [2, 3]}", 8, "outside its range"),
        ("{value: 1}", "{}\n  lumii: {fixed: true}", 9, "did you mean 'lumi'"),
        ("  lumi:", "  mu:", 5, "both a systematic and a parameter"),
        ("- fit", "- fti", 12, "did you mean 'fit'"),
        ("- fit", "- limit:\n      cl: 0.9\n      blnd: true", 14, "did you mean 'blind'"),
        ("- fit", "- fit: {name: ../x}", 12, "pattern"),
        ("poi: mu", "formulas: {a: b, b: a}", 1, "depends on itself"),
        ("poi: mu", "import: config.yaml", 1, "imports itself"),
        ("poi: mu", BOMB, 13, "aliases"),
        (COUNTING, "# nothing", 1, "empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_have_file_line_and_cause(write, old, new, line, message):
    with pytest.raises(hp.InputError, match=rf"config\.yaml:{line}: .*{message}"):
        read_with_steps(write(COUNTING.replace(old, new)))


@pytest.mark.usefixtures("root_files")
@pytest.mark.parametrize(
    ("old", "new", "mass", "message"),
    [
        ("in/b.root", "in/bb.root", 500, ":6: .*bb.root: no such file.*b.root"),
        ("  top:", "  top: {alias: topp}", 500, ":6: .*did you mean '2016_2017/top'"),
        ("  jes:", "  jer:", 500, ":11: .*did you mean '2016_2017/top_jesUp'"),
        ("", "", None, ":2: no mass is chosen.*125.38, 500"),
        ("", "", 600, ":2: the mass 600 is not listed"),
    ],
)
def test_missing_inputs_are_named(write, old, new, mass, message):
    with pytest.raises(hp.InputError, match=message):
        hp.read(write(FROM_FILES.replace(old, new)), mass=mass)


def test_random_typing_gives_a_model_or_a_line(write):
    rng, messages = random.Random(2), []
    for _ in range(300):
        start = rng.randrange(len(COUNTING))
        typed = rng.choice([*"{}[]:,*&!|>'\"#%\n\t\0-?~ ", "null", "<<: ", "[]", "{}", "1e999", ""])
        try:
            hp.read(write(COUNTING[:start] + typed + COUNTING[start + rng.randrange(6) :]))
        except hp.InputError as error:
            messages.append(str(error))
    assert len(messages) > 200
    assert all("config.yaml:" in message and "\n" not in message for message in messages)


def test_the_reference_is_current():
    page = (Path(__file__).parents[2] / "docs" / "config.md").read_text(encoding="utf-8")
    assert page.endswith("## Reference\n\n" + reference()), "paste in `python -m hepprof.workflow.reference`"
