import hashlib
import json
from pathlib import Path

import boost_histogram as bh
import numpy as np
import pytest
import uproot

import hepprof as hp
from hepprof.cli import main

COUNTS = """\
poi: mu
channels: {sr: {data: [112, HIDDEN, 31], edges: [100, 120, 130, 160]}, cr: {data: [1100]}}
samples:
  signal: {histogram: [2, 30, 3], scale: mu, channels: sr}
  top: {histogram: {sr: [100, 50, 25], cr: [1000]}, scale: k}
parameters: [mu, k]
"""
NTUPLES = """\
poi: mu
output: out
ntuples:
  regions: {sr: {observable: x, edges: [0, 1, 2]}, cr: {observable: x, edges: [2, 3]}}
  samples: {data: {files: data.root}, signal: {files: mc.root, regions: sr, weight: 0.1}, top: {files: mc.root}}
samples: {signal: {scale: mu}, top: {scale: k}}
parameters: [mu, k]
blind: {channels: sr}
steps: [fill, inspect, limit]
"""
SPECTRUM = """\
poi: mu
observables: {m: {range: [110, 150]}}
parameters: {mu: {}, n: {value: 2000}}
channels:
  gg:
    type: binned
    bins: 8
    data: [400, 340, 290, HIDDEN, 210, 180, 150, 130]
    components:
      s: {shape: {type: gaussian, mu: 127, sigma: 2}, events: 50 * mu}
      b: {shape: SHAPE, events: n}
blind: {windows: {gg: [125, 130]}}
steps: [inspect, select_orders, significance]
"""


@pytest.fixture
def hepprof(tmp_path, monkeypatch, capsys):
    """Runs a command on a config, and gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HEPPROF_PASSPHRASE", raising=False)
    monkeypatch.setattr("hepprof.plotting.dispatch.write_plots", lambda *_, **__: [])

    def run(command, config, hidden=91):
        Path("c.yaml").write_text(config.replace("HIDDEN", str(hidden)))
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return stop.value.code, "".join(capsys.readouterr())

    return run


def written():
    return {str(path): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "config",
    [
        COUNTS + "blind: {channels: s*}\nsteps: [inspect, prefit, limit, {toy_study: {toys: 20}}]",
        COUNTS + "blind: {windows: {sr: [120, 130]}}\nsteps: [inspect, fit, postfit, scan, limit, significance]",
        SPECTRUM.replace("SHAPE", "{type: family, kind: exponential, order: 1}"),
        SPECTRUM.replace("SHAPE", "{type: selected_envelope, name: f, families: exponential}"),
    ],
    ids=["channel", "window", "family", "selected_envelope"],
)
def test_no_output_changes_with_the_hidden_data(hepprof, config):
    config = config.replace("select_orders", "{select_orders: {families: exponential}}")
    outputs = []
    for hidden in (251, 7919):
        status, printed = hepprof("run c.yaml -o out --workers 1", config, hidden)
        assert status == 0, printed
        outputs.append((printed, written()))
        Path("out").rename(f"out{hidden}")
    assert outputs[0] == outputs[1]


def test_ntuples_leave_no_hidden_data_in_the_cache(hepprof):
    def write(name, counts):
        with uproot.recreate(name) as file:
            file.mktree("events", {"x": np.repeat([0.5, 1.5, 2.5], counts)})

    write("mc.root", [200, 100, 300])
    outputs = []
    for hidden in (251, 7919):
        write("data.root", [hidden, hidden, 310])
        status, printed = hepprof("run c.yaml --workers 1", NTUPLES)
        assert status == 0, printed
        with uproot.open("out/fill.root") as file:
            assert "sr/data" not in file
            assert file["cr/data"].values() == [310]
        outputs.append((printed, {name: held for name, held in written().items() if name != "out/fill.root"}))
        Path("out").rename(f"out{hidden}")
    assert outputs[0] == outputs[1]
    assert any("tasks" in name for name in outputs[0][1])
    assert hepprof("fill c.yaml", NTUPLES.replace("channels: sr", "channels: rs"))[0] == 1


@pytest.mark.parametrize("option", ["--blind-channels sr", "--blind-windows sr=120,130", "--blind-offsets mu=1"])
def test_the_expected_limit_is_that_of_the_whole_model(hepprof, option):
    result = json.loads(hepprof(f"limit c.yaml --json {option}", COUNTS)[1])
    assert result["observed"] == "NaN"
    # The free factor is that of the visible data, less their signal.
    k = {
        "channels": 1.1,
        "windows": hp.fit(hp.blind(hp.read("c.yaml"), windows={"sr": (120, 130)}), fix={"mu": 1}).values["k"],
        "offsets": 1,
    }
    whole = hp.read("c.yaml").with_parameter("k", value=k[option.split()[0].removeprefix("--blind-")])
    assert result["expected"] == pytest.approx(hp.limit(whole, blind=True).expected, rel=1e-4)


def test_an_offset_is_that_of_python_and_nothing_shows_it(hepprof, monkeypatch):
    config, phrase = COUNTS + "blind: {offsets: {mu: 1}}\nsteps: [inspect, fit, postfit, scan]", "three purple kaons"
    assert "HEPPROF_PASSPHRASE" in hepprof("fit c.yaml", config)[1]
    hepprof("fit c.yaml", COUNTS)
    model = hp.read("c.yaml")
    true = hp.fit(model).values["mu"]
    shifted = hp.fit(hp.blind(model, offsets={"mu": 1}, passphrase=phrase)).values["mu_blind"]
    Path("secret").write_text(phrase + "\n")
    printed = hepprof("fit c.yaml --json --blind-offsets mu=1 --passphrase-file secret", COUNTS)[1]
    assert json.loads(printed)["values"]["mu_blind"] == pytest.approx(shifted)
    monkeypatch.setenv("HEPPROF_PASSPHRASE", phrase)
    status, printed = hepprof("run c.yaml -o out", config)
    assert status == 0, printed
    assert hp.read("c.yaml").poi == "mu_blind"
    everything = printed.encode() + b"".join(written().values())
    for secret in (phrase, str(true)[:6], str(abs(shifted - true))[:6]):
        assert secret.encode() not in everything
    assert json.loads(hepprof("fit c.yaml --json --asimov mu=2", config)[1])["values"]["mu"] == pytest.approx(2)


@pytest.mark.parametrize(("command", "hidden"), [("fit c.yaml", -7919), ("convert c.yaml w.json", 7919)])
def test_errors_do_not_quote_hidden_data(hepprof, command, hidden):
    status, printed = hepprof(command, COUNTS + "blind: {channels: sr}", hidden)
    assert status == 1
    assert "7919" not in printed
    assert not Path("w.json").exists()


def test_the_overflow_of_a_visible_channel_does_not_count_hidden_events(hepprof):
    config = """
    observables: {m: {range: [0, 2]}}
    parameters: [n, k]
    channels:
      side: {type: unbinned, data: e.csv, ranges: [0, 1], components: {b: {shape: {type: uniform}, events: n}}}
      peak: {type: binned, data: {file: e.csv}, edges: [1, 2], components: {b: {shape: {type: uniform}, events: n}}}
      low: {type: binned, data: {file: e.csv}, edges: [0, 1], components: {b: {shape: {type: uniform}, events: k}}}
      plain: {data: h.root:h}
    samples: {b: {histogram: [1], scale: k}}
    blind: {channels: peak}
    steps: [inspect, fit, validate]
    """
    outputs = []
    for hidden in (251, 7919):
        events = np.repeat([0.5, 1.5], [20, hidden])
        np.savetxt("e.csv", events, header="m", comments="")
        with uproot.recreate("h.root") as file:
            file["h"] = bh.Histogram(bh.axis.Regular(1, 0, 1)).fill(events)
        outputs.append(hepprof("run c.yaml", config))
    assert outputs[0][0] == 0, outputs[0]
    assert outputs[0] == outputs[1]


def test_a_limit_does_not_silently_leave_out_what_an_import_hides(hepprof):
    Path("inner.yaml").write_text(COUNTS.replace("HIDDEN", "91") + "blind: {windows: {sr: [120, 130]}}")
    status, printed = hepprof("limit c.yaml", "import: inner.yaml")
    assert status == 1
    assert "move its 'blind'" in printed


def test_a_report_records_its_inputs_and_its_failures(hepprof, monkeypatch):
    Path("inner.yaml").write_text(COUNTS.replace("HIDDEN", "7919"))
    config = "import: inner.yaml\nblind: {channels: sr}\nsteps: [{report: {parts: inspect}}]"
    assert hepprof("report c.yaml", config)[0] == 2
    assert hepprof("run c.yaml -o out", config)[0] == 0
    hashes = {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("c.yaml", "inner.yaml")}
    assert hp.load("out/report/report.json").hashes == hashes
    assert b"7919" not in written()["out/report/results/inspect.json"]
    monkeypatch.setattr(hp.ReportResult, "failed", ("fit",))
    assert hepprof("report c.yaml -o page --parts inspect", config)[0] == 1
    assert Path("page/index.html").exists()
