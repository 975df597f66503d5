"""Time every command, and the functions that read, write, plot and batch, on a tiny, a usual and a tenfold input.

A command runs in a fresh process; its cell is CPU / wall seconds, workers included. The functions of one size share a
process, so a first call pays only for what no earlier row has loaded; a cell is the CPU seconds of the first / second
call. Kernels and Python's bytecode are compiled beforehand. With --folder the inputs are kept, as for a profiler.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uproot

import hepprof as hp


class Size(NamedTuple):
    """Of the templates; then the `events` of the unbinned model, and the bins of the envelope's `spectrum`."""

    channels: int
    bins: int
    samples: int
    systematics: int
    events: int
    spectrum: int


SIZES = {
    "tiny": Size(2, 3, 2, 3, 500, 20),
    "usual": Size(5, 12, 6, 60, 50_000, 80),
    "tenfold": Size(50, 12, 6, 60, 500_000, 800),
}
TEMPLATE_STEPS = "inspect validate fit prefit postfit scan interval hypotest cls-scan limit significance impacts"
# Each prints a result, which the rows for saving, loading and plotting use.
STEPS = [
    *(f"{step} model.json" for step in TEMPLATE_STEPS.split()),
    *(f"{step} model.json" for step in ("breakdown", "compatibility", "goodness-of-fit")),
    *(f"{step} model.json" for step in ("marginal", "profile-vs-marginal")),
    "scan2d model.json mu k",
    "contour model.json mu k",
    "toy-study model.json --toys 100",
    "limits model.yaml",
    "fill ntuples.yaml",
    "fit unbinned.yaml",
    "limit unbinned.yaml",
    "project unbinned.yaml peak m",
    "postfit unbinned.yaml",
    "punzi-check unbinned.yaml",
    "fit envelope.yaml",
    "scan envelope.yaml",
    "limit envelope.yaml",
    "select-orders envelope.yaml",
    "bias-study envelope.yaml --toys 20",
    "mass-scan envelope.yaml peak --values 120,122,124,126,128,130 --global-toys 20",
]
OTHER_COMMANDS = [
    "--help",
    *(f"inspect {file}" for file in ("model.yaml", "model.xml", "card.txt")),
    "convert model.xml converted.json",
    "postfit model.json -o results",
    *(f"report {file} -o report" for file in ("model.json", "unbinned.yaml", "envelope.yaml")),
    "run model.yaml --shard 1/1",
    "merge model.yaml",
    "demo demo",
]
PEAK = """
poi: mu
observables: {m: {range: [110, 150]}, error: {range: [1, 3]}}
parameters: {mu: , peak: {value: 125, fixed: true}, n: {value: %(events)d}, %(shape)s}
channels:
  peak:
    %(channel)s
    data: {file: events.root}
    components:
      signal: {shape: %(signal)s, events: %(signal_events)g * mu}
      background: {shape: %(background)s, events: n}
"""
GAUSSIAN = "{type: gaussian, observable: m, mu: peak, sigma: %s}"
WITH_ERROR = "{type: product, shapes: [%s, {type: uniform, observable: error}]}"
FAMILY = "{type: family, observable: m, kind: %s, order: %d}"


def write_templates(size, random):
    """A model as a config, as XML and as a card, all over the same histograms; and as a workspace."""
    channels, samples = [f"c{i}" for i in range(size.channels)], ["signal", *(f"b{i}" for i in range(1, size.samples))]
    shapes, norms = np.split([f"s{i}" for i in range(size.systematics)], [size.systematics // 3])
    kappas = {str(name): round(random.uniform(1.005, 1.03), 4) for name in norms}
    place, edges = np.linspace(0, 1, size.bins), np.arange(size.bins + 1.0)
    with uproot.recreate("histograms.root", compression=None) as file:
        for channel in channels:
            yields = {name: random.uniform(100, 900) * np.exp(-random.uniform(1, 3) * place) for name in samples}
            yields["signal"] = 1 + 20 * place**2
            histograms = {"data_obs": random.poisson(sum(yields.values())).astype(float)}
            for sample, nominal in yields.items():
                histograms[sample] = nominal
                for name in shapes:
                    tilt = random.normal(0, 0.02) * (place - 0.3)
                    histograms[f"{sample}_{name}Up"] = nominal * (1 + tilt)
                    histograms[f"{sample}_{name}Down"] = nominal * (1 - tilt)
            file.update({f"{channel}/{name}": (values, edges) for name, values in histograms.items()})
    acted = {name: samples[i % size.samples] for i, name in enumerate(kappas)}
    config = {
        "poi": "mu",
        "masses": [1, 2, 3, 4, 5],
        "mass": 1,
        "histograms": {"file": "histograms.root", "data": "{channel}/data_obs"},
        "channels": channels,
        "samples": dict.fromkeys(samples) | {"signal": {"scale": "mu / mass"}, "b1": {"scale": "k"}},
        "parameters": ["mu", "k"],
        "systematics": {name: {"type": "histosys"} for name in shapes.tolist()}
        | {name: {"type": "normsys", "up": kappa, "samples": acted[name]} for name, kappa in kappas.items()},
        "output": "results",
        "steps": ["fit", {"toy_study": {"toys": 100}}],
    }
    Path("model.yaml").write_text(json.dumps(config))
    write_xml(channels, samples, shapes, kappas, acted)
    write_card(channels, samples, shapes, kappas, acted)
    hp.write_pyhf(hp.read("model.yaml"), "model.json")


def write_xml(channels, samples, shapes, kappas, acted):
    for channel in channels:
        lines = [f'<Channel Name="{channel}" InputFile="histograms.root" HistoPath="{channel}">']
        lines.append('<Data HistoName="data_obs"/>')
        for sample in samples:
            lines.append(f'<Sample Name="{sample}" HistoName="{sample}"><StatError Activate="True"/>')
            if factor := {"signal": "mu", "b1": "k"}.get(sample):
                lines.append(f'<NormFactor Name="{factor}" Val="1" Low="0" High="100"/>')
            for name in shapes:
                stem = f"{sample}_{name}"
                lines.append(f'<HistoSys Name="{name}" HistoNameHigh="{stem}Up" HistoNameLow="{stem}Down"/>')
            for name in (name for name in kappas if acted[name] == sample):
                lines.append(f'<OverallSys Name="{name}" High="{kappas[name]}" Low="{1 / kappas[name]}"/>')
            lines.append("</Sample>")
        Path(f"{channel}.xml").write_text("\n".join([*lines, "</Channel>"]))
    inputs = "".join(f"<Input>{channel}.xml</Input>" for channel in channels)
    measurement = '<Measurement Name="m" Lumi="1" LumiRelErr="0"><POI>mu</POI></Measurement>'
    Path("model.xml").write_text(f"<Combination>{inputs}{measurement}</Combination>")


def write_card(channels, samples, shapes, kappas, acted):
    columns = [(channel, sample) for channel in channels for sample in samples]
    rows = [
        ["shapes * * histograms.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC"],
        ["bin", *(channel for channel, _ in columns)],
        ["process", *(sample for _, sample in columns)],
        ["process", *(samples.index(sample) for _, sample in columns)],
        ["rate", *[-1] * len(columns)],
        *([name, "shape", *[1] * len(columns)] for name in shapes),
        *([name, "lnN", *(kappas[name] if acted[name] == s else "-" for _, s in columns)] for name in kappas),
        ["k rateParam * b1 1"],
        ["* autoMCStats 0"],
    ]
    Path("card.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))


def write_events(size, random):
    """A peak on a falling spectrum: unbinned with per-event errors, binned with an envelope, and as ntuples."""
    signal, error = 2 * size.events**0.5, random.uniform(1, 3, size.events)
    mass = 110 - 30 * np.log1p(random.uniform(size=size.events) * np.expm1(-40 / 30))
    mass[: int(signal)] = random.normal(125, error[: int(signal)])
    with uproot.recreate("events.root") as file:
        file.mktree("events", {"m": mass, "error": error})
    np.savetxt("events.csv", np.c_[mass, error], "%.8g", ",", header="m,error", comments="")
    counts = {"events": size.events, "signal_events": signal}
    unbinned = {
        "channel": "type: unbinned",
        "shape": "slope: {value: -0.03}",
        "signal": WITH_ERROR % (GAUSSIAN % "error"),
        "background": WITH_ERROR % "{type: exponential, observable: m, c: slope}",
    }
    Path("unbinned.yaml").write_text(PEAK % (counts | unbinned))
    kinds = {"exponential": 1, "power_law": 1, "bernstein": 3}
    functions = ", ".join(f"{kind}: {FAMILY % (kind, order)}" for kind, order in kinds.items())
    envelope = {
        "channel": f"type: binned\n    bins: {size.spectrum}",
        "shape": "",
        "signal": GAUSSIAN % 2,
        "background": f"{{type: envelope, name: family, functions: {{{functions}}}}}",
    }
    Path("envelope.yaml").write_text(PEAK % (counts | envelope))
    regions = {
        f"r{i}": {"observable": "m", "bins": [size.bins, 110, 150], "selection": f"error > {1 + i / 5}"}
        for i in range(5)
    }
    systematics = {f"s{i}": {"up": {"factor": f"1 + error / {100 + i}"}} for i in range(size.systematics)}
    samples = {name: {"files": "events.root"} for name in ("data", "simulation")}
    ntuples = {"regions": regions, "samples": samples, "systematics": systematics}
    Path("ntuples.yaml").write_text(json.dumps({"ntuples": ntuples}))


def prepare(size):
    if not Path("ntuples.yaml").exists():
        write_templates(size, np.random.default_rng(1))
        write_events(size, np.random.default_rng(2))
    for file in ("model.json", "unbinned.yaml", "envelope.yaml"):
        hp.plot(hp.fit(hp.read(file)), "plot.pdf")
    run_command("--help")


def result_file(step):
    return Path(re.sub(r"\W+", "_", step) + ".json")


def clear_outputs():
    """Or a job would resume."""
    for folder in ("results", "report", "demo"):
        shutil.rmtree(folder, ignore_errors=True)


def run_command(line):
    if not line.startswith("merge"):  # it needs what the shard before it saved
        clear_outputs()
    words = [sys.executable, "-m", "hepprof", *line.split(), *["--json"] * (line in STEPS)]
    before = os.times()
    done = subprocess.run(words, capture_output=True, text=True)
    after = os.times()
    if done.returncode:
        print(f"hepprof {line}: {done.stderr.strip()}", file=sys.stderr)
        return "refused"
    if line in STEPS:
        result_file(line).write_text(done.stdout)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{Path.cwd().name}: hepprof {line}: {cpu:.2f} s", file=sys.stderr)
    return f"{cpu:.2f} / {after.elapsed - before.elapsed:.2f}"


def functions():
    """By name: the step whose result is needed, if any, and the call."""
    model, load = cache(partial(hp.read, "model.json")), cache(hp.load)
    rows = {f"read {file}": partial(hp.read, file) for file in ("model.json", "model.yaml", "model.xml", "card.txt")}
    rows |= {f"read {file}": partial(hp.read, file) for file in ("unbinned.yaml", "envelope.yaml", "ntuples.yaml")}
    for file in ("events.root", "events.csv"):
        rows[f"read_events {file}"] = partial(hp.read_events, file, ["m", "error"], selection="error < 2.5")
    rows["write_pyhf"] = lambda: hp.write_pyhf(model(), "written.json")
    rows["Batch.run, then resumed"] = lambda: hp.Batch("results/tasks", workers=1).run(hp.toy_study, model(), toys=100)
    rows["report"] = lambda: hp.report(model(), "report", workers=1)
    found = {name: (None, call) for name, call in rows.items()}
    for step in STEPS:
        file, name = result_file(step), " ".join(step.split()[:2])
        found[f"load {name}"] = step, partial(hp.load, file)
        found[f"save {name}"] = step, lambda file=file: hp.save(load(file), "saved.json")
        if not step.startswith(("inspect", "validate", "fill")):
            found[f"plot {name}"] = step, lambda file=file: hp.plot(load(file), "plot.png")
    return found


def time_functions(names):
    def seconds(call):
        started = time.process_time()
        call()
        return f"{time.process_time() - started:.3f}"

    clear_outputs()
    cells, known = {}, functions()
    for name in names:
        step, call = known[name]
        if step is not None and not result_file(step).exists() and run_command(step) == "refused":
            cells[name] = "refused"
        else:
            cells[name] = f"{seconds(call)} / {seconds(call)}"
    return cells


def in_fresh_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(work, *arguments).result()


def print_table(title, cells):
    """`cells[size][row]`"""
    if rows := next(iter(cells.values())):
        print(f"| {title} | {' | '.join(cells)} |\n|---|{'---|' * len(cells)}")
        for row in rows:
            print(f"| `{row}` | {' | '.join(column[row] for column in cells.values())} |")
        print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression, such as 'hepprof report' or '^read'")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--folder", type=Path, help="where to keep the inputs")
    arguments = parser.parse_args()
    lines = [line for line in (*STEPS, *OTHER_COMMANDS) if re.search(arguments.rows, f"hepprof {line}")]
    names = [name for name in functions() if re.search(arguments.rows, name)]
    commands, calls = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        # An installation may come without bytecode, which makes every start several times slower.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path(scratch, "bytecode")))
        for size in arguments.sizes:
            (folder := Path(arguments.folder or scratch, size)).mkdir(parents=True, exist_ok=True)
            with contextlib.chdir(folder):
                in_fresh_process(prepare, SIZES[size])
                commands[size] = {f"hepprof {line}": run_command(line) for line in lines}
                calls[size] = in_fresh_process(time_functions, names)
    print_table("Command (CPU / wall s)", commands)
    print_table("Function (first / second call, CPU s)", calls)


if __name__ == "__main__":
    main()
