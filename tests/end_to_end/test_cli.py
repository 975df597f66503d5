import inspect
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from support.formats import write_histograms

import hepprof as hp
from hepprof.cli import main
from hepprof.cli.output import ProgressBars
from hepprof.workflow.steps import STEPS

CONFIG = """\
poi: mu
channels: {sr: {data: [80]}}
samples:
  signal: {histogram: [2], scale: mu * mass / 100}
  top: {histogram: [50], scale: k}
parameters: {mu: {}, k: {fixed: true}}
masses: [100, 200]
mass: 100
steps: [fit, {fit: {mass: 200}}, limits]
"""


@pytest.fixture
def hepprof(tmp_path, monkeypatch, capsys):
    """Runs a command beside c.yaml, and gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(CONFIG)

    def run(command, *more):
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), *more])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("command", "field", "expected"),
    [
        ("fit c.yaml", "values", {"mu": 15, "k": 1}),
        ("fit c.yaml --mass 200 --fix k=1.2", "values", {"mu": 5, "k": 1.2}),
        ("fit c.yaml --bounds mu=,4", "values", {"mu": 4, "k": 1}),
        ("fit c.yaml --asimov mu=3", "values", {"mu": 3, "k": 1}),
        ("fit c.yaml --asimov start", "values", {"mu": 1, "k": 1}),
        ("scan c.yaml mu --values 0,15", "twice_delta_nll", [2 * (80 * math.log(1.6) - 30), 0]),
        ("significance c.yaml --method asymptotic", "observed", math.sqrt(2 * (80 * math.log(1.6) - 30))),
        ("interval c.yaml k --fix mu=0", "best_fit", 1.6),
        ("limit c.yaml --cl 0.9 --quantiles 0.5", "quantiles", [0.5]),
        ("limit c.yaml --blind", "observed", "NaN"),
        ("limits c.yaml", "values", [100, 200]),
        ("hypotest c.yaml 2", "value", 2),
        ("inspect c.yaml --poi k", "poi", "k"),
    ],
)
def test_json_is_all_that_stdout_holds(hepprof, command, field, expected):
    status, out, _ = hepprof(f"{command} --json")
    assert status == 0
    assert json.loads(out)[field] == pytest.approx(expected, abs=1e-3)


def test_run_does_every_step(hepprof):
    results = json.loads(hepprof("run c.yaml --json")[1])
    assert list(results) == ["fit", "fit_2", "limits"]
    assert results["fit_2"]["values"]["mu"] == pytest.approx(7.5, rel=1e-4)
    assert list(json.loads(hepprof("run c.yaml --json --only fit*")[1])) == ["fit", "fit_2"]


def test_output_holds_the_printed_result_and_its_plots(hepprof):
    _, out, _ = hepprof("scan c.yaml -o out --plot experiment=Test --points 5")
    assert sorted(file.name for file in Path("out").iterdir()) == ["scan.json", "scan.pdf", "scan.png", "tasks"]
    assert out == f"{hp.load('out/scan.json')}\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.yaml", "absent.yaml: cannot read"),
        ("scan c.yaml muu", "did you mean 'mu'"),
        ("limit c.yaml --cl 95", "0.95 for 95%"),
        ("fit fit.json -o .", "would be overwritten"),
        ("convert c.yaml c.yaml", "must end in .json"),
    ],
)
def test_a_mistake_is_one_line(hepprof, command, message):
    status, out, err = hepprof(command)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize("options", ["--cl high", "--fix k", "--fix k=1 --fix k=2", "--plot colour=red"])
def test_a_misspelt_option_is_named(hepprof, options):
    status, _, err = hepprof(f"limit c.yaml {options}")
    assert status == 2
    assert options.split()[0] in err.splitlines()[0]
    assert err.splitlines()[1:] == ["See 'hepprof limit --help'."]


@pytest.mark.parametrize("command", ["fti c.yaml", "fit", "fit c.yaml --fix", "--jsno", "demo d --example punzy"])
def test_a_mistake_in_the_command_is_one_line_and_a_hint(hepprof, command):
    status, out, err = hepprof(command)
    assert (status, out, err.count("\n")) == (2, "", 2)
    assert err.endswith("--help'.\n")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("fit:\n      fix: {kk: 1}", "did you mean 'k'"),
        ("fit:\n      fix: {k: one}", "must be a number"),
        ("fit:\n      mask: srr", "did you mean 'sr'"),
        ("limits:\n      bounds: {muu: [0, 1]}", "did you mean 'mu'"),
        ("scan:\n      parameter: muu", "did you mean 'mu'"),
        ("contour:\n      {x: mu, y: kk}", "did you mean 'k'"),
        ("impacts:\n      of: 'j*'", "unknown parameter"),
        ("breakdown:\n      groups: {norm: [kk]}", "did you mean 'k'"),
        ("compatibility:\n      groups: {all: srr}", "did you mean 'sr'"),
        ("toy_study:\n      truth: {muu: 1}", "did you mean 'mu'"),
        ("marginal:\n      priors: {mu: 1 / muu}", "did you mean 'mu'"),
        ("marginal:\n      weights: {family: {exp: 1}}", "unknown envelope"),
        ("project:\n      channel: srr", "did you mean 'sr'"),
    ],
)
def test_a_wrong_name_stops_the_run_before_its_first_step(hepprof, step, message):
    Path("c.yaml").write_text(CONFIG.partition("steps")[0] + f"steps:\n  - fit\n  - {step}\n")
    status, out, err = hepprof("run c.yaml")
    assert (status, out) == (1, "")
    assert "c.yaml:12: " in err
    assert message in err


CARD = """\
imax 1
jmax 2
kmax 0
bin sr
observation 80
bin sr sr sr
process ggH qqH top
process -1 0 1
rate 2 5 50
"""


def test_a_datacard_converts_imports_and_takes_signals(hepprof):
    Path("card.txt").write_text(CARD)
    assert hepprof("convert card.txt card.json")[0] == 0
    Path("both.yaml").write_text("import: [{file: card.txt, prefix: a}, {file: card.json, prefix: b}]")
    for model in ("card.txt", "card.json", "both.yaml"):
        assert json.loads(hepprof(f"fit {model} --json")[1])["values"]["r"] == pytest.approx(30 / 7, rel=1e-4)
    assert list(hp.read("both.yaml").channels) == ["a_sr", "b_sr"]
    out = hepprof("fit card.txt --signals ggH=r_g --signals qqH=r_q --fix r_q=2 --json")[1]
    assert json.loads(out)["values"]["r_g"] == pytest.approx(10, rel=1e-4)


XML = """<Combination OutputFilePrefix="o"><Input>sr.xml</Input>
<Measurement Name="m" Lumi="1" LumiRelErr="0.1"><POI>mu</POI>
<ParamSetting Const="True">Lumi</ParamSetting></Measurement>
</Combination>"""
CHANNEL_XML = """<Channel Name="sr" InputFile="h.root"><Data HistoName="data"/>
<Sample Name="signal" HistoName="signal"><NormFactor Name="mu" Val="1" Low="0" High="50"/></Sample>
<Sample Name="top" HistoName="top"/></Channel>"""


@pytest.mark.parametrize("source", ["top.xml", "c.yaml"])
def test_xml_and_configs_convert_and_import(hepprof, source):
    write_histograms("h.root", {"data": [80], "signal": [2], "top": [50]})
    Path("top.xml").write_text(XML)
    Path("sr.xml").write_text(CHANNEL_XML)
    Path("outer.yaml").write_text(f"import: {source}")
    status, _, err = hepprof(f"convert {source} w.json --bounds mu=0,50")
    assert status == 0, err
    for model in ("w.json", "outer.yaml"):
        assert hp.fit(hp.read(model)).values["mu"] == pytest.approx(15, rel=1e-4)


def test_xml_with_mc_statistics_converts_as_pyhf_reads_it(hepprof):
    write_histograms("h.root", {"data": [80], "signal": [2], "top": [50]})
    Path("top.xml").write_text(XML)
    Path("sr.xml").write_text(
        '<Channel Name="sr" InputFile="h.root"><Data HistoName="data"/><Sample Name="signal" HistoName="signal">'
        '<NormFactor Name="mu" Val="1" Low="0" High="50"/><StatError Activate="True"/></Sample>'
        '<Sample Name="top" HistoName="top"><StatError Activate="True"/></Sample></Channel>'
    )
    status, _, err = hepprof("convert top.xml w.json")
    assert status == 0, err
    assert "pyhf's defaults" in err
    (channel,) = json.loads(Path("w.json").read_text())["channels"]
    assert all("staterror" in {m["type"] for m in sample["modifiers"]} for sample in channel["samples"])


def test_the_checks_of_a_review_are_steps(hepprof):
    """Two channels see 80 and 120 where 100 fits both."""
    Path("two.yaml").write_text(
        "poi: mu\nchannels: {a: {data: [80]}, b: {data: [120]}}\nsamples: {s: {histogram: [50], scale: mu}}\n"
        "parameters: {mu: {bounds: [0, null]}}\nsystematics: {lumi: {type: normsys, up: 1.1}}\n"
        "steps: [validate, {impacts: {of: 'l*'}}, goodness_of_fit, compatibility, profile_vs_marginal]"
    )
    status, out, err = hepprof("run two.yaml --json")
    assert status == 0, err
    results, deviance = json.loads(out), 2 * (80 * math.log(0.8) + 120 * math.log(1.2))
    for step in ("goodness_of_fit", "compatibility"):
        assert results[step]["p_value"] == pytest.approx(math.erfc(math.sqrt(deviance / 2)), rel=1e-2)
    assert list(results["impacts"]["impacts"]) == ["lumi"]


GAUSSIAN = """\
poi: mu
parameters:
  mu: {}
  a: {constraint: {type: gaussian}}
  b: {constraint: {type: gaussian}}
terms: {seen: (mu + 2 * a + 2 * b - 3)^2 / 2}
"""


def test_priors_are_formulas_or_constraints(hepprof):
    """The measurement is 3 ± 3, so a prior of 0 ± 3 leaves 1.5 ± 3 / √2."""
    Path("g.yaml").write_text(GAUSSIAN)
    for prior in ("exp(-mu^2/18)", "{type: gaussian, sigma: 3}"):
        result = json.loads(hepprof("marginal g.yaml --cl 0.6827 --json --priors", f"mu={prior}")[1])
        assert [result["lower"], result["upper"]] == pytest.approx([1.5 - 4.5**0.5, 1.5 + 4.5**0.5], abs=0.1)


def test_groups_on_the_command_line(hepprof):
    Path("g.yaml").write_text(GAUSSIAN)
    assert f"{8**0.5:.2}" in hepprof("breakdown g.yaml --groups both=a,b")[1].partition("both")[2].splitlines()[0]


def test_the_punzi_example_shows_the_bias_and_its_cure(hepprof):
    assert hepprof("demo d --example punzi")[0] == 0
    check, study = hp.load("d/results/punzi_check.json"), hp.load("d/results/toy_study.json")
    # Fits to 150 events scatter by 0.148 and 0.032, and these are 100 times as many.
    assert check.conditional.values["fraction"] == pytest.approx(0.514, abs=3 * 0.0148)
    assert check.complete.values["fraction"] == pytest.approx(1 / 3, abs=3 * check.complete.errors["fraction"])
    assert [notice.code for notice in check.warnings] == ["punzi"]
    assert study.estimates["fraction"].mean() == pytest.approx(1 / 3, abs=0.012)


@pytest.mark.parametrize("name", [name for name, kind in STEPS.items() if kind.function])
def test_each_argument_of_a_steps_function_is_an_option_unless_only_python_can_give_it(name):
    kind = STEPS[name]
    _model, *arguments = inspect.signature(kind.callee()).parameters
    assert set(arguments) - kind.with_options().model_fields.keys() <= {"executor", "results", "style", *kind.withheld}


def test_plots_of_a_renamed_channel_go_unless_the_user_edited_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def written(*names):
        channels = [
            hp.TemplateChannel(name, [5, 6], [hp.Sample("b", [4, 7], scale=hp.Parameter("k", 1))]) for name in names
        ]
        hp.write_pyhf(hp.Model(channels, poi="k"), "renamed.json")
        with pytest.raises(SystemExit, match="0"):
            main(["prefit", "renamed.json", "-o", "out"])
        return {path.stem for path in Path("out").glob("*.png")}

    assert written("old", "edited") == {"prefit_old", "prefit_edited", "prefit_summary"}
    Path("out/prefit_mine.png").touch()
    Path("out/prefit_edited.png").write_text("touched up")
    assert written("new") == {"prefit_new", "prefit_edited", "prefit_mine"}


def test_help_loads_nothing_heavy():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hepprof", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "significance" in process.stdout
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "scipy", "matplotlib", "uproot"}


def test_progress_goes_to_stderr_and_keeps_names_as_text(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    bars = ProgressBars()
    assert [list(bars("ab", "inner", 2)) for _ in bars([1], "scanning [red]", 1)] == [["a", "b"]]
    out, err = capsys.readouterr()
    assert not out
    assert "scanning [red]" in err


def test_a_step_does_not_overwrite_a_file_that_its_config_reads(hepprof):
    hepprof("convert c.yaml fit.json")
    workspace = Path("fit.json").read_text()
    Path("outer.yaml").write_text("{import: fit.json, output: ., steps: fit}")
    for command in ("run outer.yaml", "fit outer.yaml -o ."):
        status, _, err = hepprof(command)
        assert (status, Path("fit.json").read_text()) == (1, workspace)
        assert "fit.json is an input" in err


@pytest.mark.parametrize(("command", "option"), [("fit", "--fix"), ("toy-study", "--truth")])
def test_start_is_refused_where_parameters_left_out_are_fitted(hepprof, command, option):
    status, out, err = hepprof(f"{command} c.yaml {option} start")
    assert (status, out) == (2, "")
    assert option in err


def test_the_demo_finds_its_signal_and_keeps_a_users_changes(hepprof):
    assert hepprof("demo d")[0] == 0
    fit = hp.load("d/results/fit.json")
    for name, truth in {"mu": 0.45, "k_top": 0.92, "k_w": 1.12, "jes": 0.4}.items():
        assert abs(fit.values[name] - truth) < 2.5 * fit.errors[name]
    for stem in ("scan", "cls_scan", "limits", "prefit", "postfit", "fit"):
        assert {file.suffix for file in Path("d/results").glob(f"{stem}*")} >= {".json", ".pdf", ".png"}
    Path("d/demo.yaml").write_text("mine")
    status, _, err = hepprof("demo d")
    assert (status, Path("d/demo.yaml").read_text()) == (1, "mine")
    assert "will not be overwritten" in err
