"""Time unbinned fits with covariance beside other tools, and check that the answers agree.

Each tool runs warm, in its own process, on one core; loading the events, building its model and compiling are
left out. hepprof is timed in that way too (refit), and also with laying out a new model for each fit.
A peer counts only if it finds the same minimum.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarks.peers.unbinned_tools import CASES, hepprof_shapes, parameters_of

import hepprof as hp

WORKER = Path(__file__).parent / "peers" / "unbinned_tools.py"
PEERS = ["RooFit cpu", "RooFit codegen", "NextStat", "iminuit"]
THREADS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS", "HEPPROF_THREADS"]
# In errors; and relative, wide because numerical Hessians depend on their step at a Crystal Ball's joints.
VALUE_TOLERANCE, ERROR_TOLERANCE = 0.1, 0.15


def write_events(case, size, seed, folder):
    random = np.random.default_rng(seed)
    truth = {name: true for name, (true, *_) in parameters_of(case, size).items()}
    signal, background, conditional = hepprof_shapes(case, truth)
    given = {x.name: random.uniform(x.lower, x.upper, size) for x in conditional}
    events = hp.shapes.Sum([signal, background], [truth["n_s"] / size]).sample(size, random, given=given)
    np.savez(folder / "events.npz", **events)


def run(tool, case, size, folder, options, threads=1):
    """The worker's result, or a word on why there is none."""
    python = options.root_python if tool.startswith("RooFit") else sys.executable
    if python is None:
        return "no ROOT"
    environment = {**os.environ, **dict.fromkeys(THREADS, "1"), "HEPPROF_THREADS": str(threads)}
    output = folder / "result.json"
    output.unlink(missing_ok=True)
    command = [python, str(WORKER), tool, case, str(size), str(folder), str(options.seconds)]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=options.timeout)
    except subprocess.TimeoutExpired:
        return f"over {options.timeout:g} s"
    if not output.exists():
        if "not yet been implemented" in done.stderr:
            return "cannot express it"
        print(f"{tool}, {case}, {size}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return "failed"
    return json.loads(output.read_text())


def disagreement(ours, theirs):
    for name, value in ours["values"].items():
        error = ours["errors"][name]
        if not np.isfinite(error):  # at a bound, where no error is defined
            continue
        if not abs(theirs["values"][name] - value) <= VALUE_TOLERANCE * error:
            return "other minimum"
    error = ours["errors"]["n_s"]
    return None if abs(theirs["errors"]["n_s"] - error) <= ERROR_TOLERANCE * error else "other error"


def milliseconds(result):
    return f"{1e3 * result['seconds']:,.2f}"


def measure(case, size, options):
    """One row of the table."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_events(case, size, options.seed, folder)
        ours = run("hepprof", case, size, folder, options)
        refit = run("hepprof refit", case, size, folder, options)
        if isinstance(ours, str) or isinstance(refit, str) or disagreement(ours, refit):
            sys.exit(f"hepprof, {case}, {size}: {ours}, {refit}")
        cells, right = [], []
        for tool in options.peers:
            theirs = run(tool, case, size, folder, options)
            fault = None if isinstance(theirs, str) else disagreement(ours, theirs)
            cells.append(theirs if isinstance(theirs, str) else milliseconds(theirs) + (f" ({fault})" if fault else ""))
            if not isinstance(theirs, str) and fault != "other minimum":
                right.append(theirs["seconds"])
        ratios = [f"{min(right) / own['seconds']:.1f}x" if right else "-" for own in (ours, refit)]
        scaling = "-"
        if size >= 1_000_000:
            both = run("hepprof", case, size, folder, options, threads=2)
            same = not isinstance(both, str) and both["values"] == ours["values"]
            scaling = f"{ours['seconds'] / both['seconds']:.2f}x" if same else "differs"
    return [case, f"{size:,}", milliseconds(ours), milliseconds(refit), *cells, *ratios, scaling]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sizes", nargs="+", type=lambda text: int(float(text)), default=[1000, 10_000, 100_000])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--root-python", metavar="PATH", help="a Python that can import ROOT")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to repeat each fit; the fastest counts")
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which a tool is given up")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    header = [
        "case",
        "events",
        "hepprof [ms]",
        "refit",
        *options.peers,
        "fastest right peer / hepprof",
        "/ refit",
        "two threads",
    ]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for case in options.cases:
        for size in options.sizes:
            print(f"| {' | '.join(measure(case, size, options))} |", flush=True)


if __name__ == "__main__":
    main()
