"""Time fits of convolutions and of a tagged decay beside RooFit, and check that the answers agree.

Both run warm on one core, with covariance; the times are CPU times. hepprof's includes laying out a new model.
`convolution` is a Breit-Wigner smeared by a Crystal Ball, and `template` a histogram of 160 bins smeared by a Gaussian,
each on an exponential (RooFFTConvPdf). `decay` has per-event errors and mistags (RooBDecay).
The wait is what the first fit of a new process takes longer than the next, with none of the model's code in the cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hepprof as hp

PEER = Path(__file__).parent / "peers" / "flavour_shapes_roofit.py"
# Each parameter's true value, start and bounds.
_REST = {"f": (0.8, 0.7, 0, 1), "c": (-0.04, -0.03, -0.5, 0.1)}
PARAMETERS = {
    "convolution": {"mass": (91.2, 91, 85, 97), "sigma": (1.8, 2, 0.3, 6), "alpha": (1.2, 1.4, 0.3, 5), **_REST},
    "template": {"shift": (-0.3, 0, -3, 3), "sigma": (1.5, 1.8, 0.3, 6), **_REST},
    "decay": {
        "tau": (1.5, 1.4, 0.5, 3),
        "dg": (0.08, 0.06, -0.5, 0.5),
        "dm": (17.77, 17.75, 17, 18.5),
        "k": (1.2, 1.1, 0.5, 2.5),
        "C": (0.5, 0.4, -1, 1),
        "S": (-0.4, -0.3, -1, 1),
    },
}
EDGES = np.linspace(50, 130, 161)
COUNTS = np.round(1e6 * np.diff(np.arctan((EDGES - 91.2) / 1.25) + 0.1 * np.tanh((EDGES - 85) / 8)))


def shape_of(case):
    """The shape, and the observables that it is conditional on."""
    p = {name: hp.Parameter(name, start, bounds=bounds) for name, (_, start, *bounds) in PARAMETERS[case].items()}
    if case == "decay":
        t, q = hp.Observable("t", -0.5, 15), hp.Category("q", [-1, 1])
        error, eta = hp.Observable("error", 0.01, 0.15), hp.Observable("eta", 0, 0.5)
        cosine, sine = (p[name] * q * (1 - 2 * eta) for name in "CS")
        return hp.shapes.Decay([t, q], p["tau"], 0, p["k"] * error, p["dm"], p["dg"], 1, -0.6, cosine, sine), [
            error,
            eta,
        ]
    m = hp.Observable("m", 70, 110)
    if case == "template":
        parts = hp.shapes.Histogram(m, COUNTS, EDGES), hp.shapes.Gaussian(m, p["shift"], p["sigma"])
    else:
        parts = hp.shapes.BreitWigner(m, p["mass"], 2.4952), hp.shapes.CrystalBall(m, 0, p["sigma"], p["alpha"], 4)
    return hp.shapes.Sum([hp.shapes.Convolution(*parts), hp.shapes.Exponential(m, p["c"])], [p["f"]]), []


def events_of(case, size):
    random = np.random.default_rng(1)
    given = {"error": random.gamma(9, 0.004, size).clip(0.011, 0.149), "eta": random.uniform(0.1, 0.5, size)}
    return shape_of(case)[0].sample(size, random, {name: true for name, (true, *_) in PARAMETERS[case].items()}, given)


def timed_fit(case, events):
    shape, conditional = shape_of(case)
    began = time.process_time()
    channel = hp.UnbinnedChannel("c", events, [hp.Component("all", shape, 1)], extended=False, conditional=conditional)
    fit = hp.fit(hp.Model([channel]))
    return time.process_time() - began, fit


def wait(case, folder, cache):
    """In a new process whose cache holds only what other models have left there."""
    command = [sys.executable, __file__, "--first-fit", case, str(folder / "events.npz")]
    done = subprocess.run(command, env=os.environ | {"HEPPROF_CACHE_DIR": cache}, capture_output=True, text=True)
    return float(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)


def cache_of_other_models(folder):
    """A cache with the library's own routines, which are compiled once for each installation."""
    script = (
        "import hepprof as hp; x = hp.Observable('x', 0, 9); p = hp.Parameter('p', 1); s = hp.shapes\n"
        "for shape in s.StudentT(x, 4, p, 3), s.Convolution(s.Histogram(x, [1], [3, 5]), s.BreitWigner(x, 0, p)):\n"
        "    hp.fit(hp.Model([hp.UnbinnedChannel('c', shape.sample(999, 1), [hp.Component('s', shape, 999)])]))"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"HEPPROF_CACHE_DIR": folder}, check=True)
    return folder


def roofit(case, folder, options):
    task = {"case": case, "parameters": PARAMETERS[case], "seconds": options.seconds}
    (folder / "task.json").write_text(json.dumps(task | {"counts": COUNTS.tolist(), "edges": EDGES.tolist()}))
    done = subprocess.run([options.root_python, str(PEER), str(folder)], capture_output=True, text=True)
    return json.loads((folder / "result.json").read_text()) if done.returncode == 0 else sys.exit(done.stderr)


def measure(case, size, options, cache):
    """One row of the table."""
    events = events_of(case, size)
    runs = [timed_fit(case, events) for _ in range(2)]
    while sum(seconds for seconds, _ in runs[1:]) < options.seconds:
        runs.append(timed_fit(case, events))
    seconds, fit = min(runs, key=lambda run: run[0])
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch) / "events.npz", **events)
        first = f"{wait(case, Path(scratch), cache):.1f}" if cache and size == options.sizes[0] else "-"
        if options.root_python is None or (case == "decay" and size > 50_000 and not options.long):
            return [case, f"{size:,}", f"{1e3 * seconds:,.0f}", "not run", "-", "-", "-", first]
        peer = roofit(case, Path(scratch), options)
    shift = max(abs(value - fit.values[name]) / fit.errors[name] for name, value in peer["values"].items())
    error = max(abs(value / fit.errors[name] - 1) for name, value in peer["errors"].items())
    times = [f"{1e3 * seconds:,.0f}", f"{1e3 * peer['seconds']:,.0f}", f"{peer['seconds'] / seconds:.1f}x"]
    return [case, f"{size:,}", *times, f"{shift:.2f}", f"{error:.1%}", first]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=PARAMETERS, default=list(PARAMETERS))
    parser.add_argument("--sizes", nargs="+", type=lambda text: int(float(text)), default=[5000, 500_000])
    parser.add_argument("--root-python", metavar="PATH", help="a Python that can import ROOT")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to repeat each fit; the fastest counts")
    parser.add_argument("--no-wait", action="store_true", help="leave out the first fits, which need a new cache")
    parser.add_argument("--long", action="store_true", help="also run RooBDecay on many events, which takes minutes")
    parser.add_argument("--first-fit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["HEPPROF_THREADS"] = "1"
    if options.first_fit:
        case, events = options.first_fit[0], dict(np.load(options.first_fit[1]))
        flat = hp.shapes.Exponential(hp.Observable("x", 0, 9), hp.Parameter("p", 0))
        hp.fit(hp.Model([hp.UnbinnedChannel("c", [1, 2, 7], [hp.Component("s", flat, 3)])]))  # loads the libraries
        print(timed_fit(case, events)[0] - timed_fit(case, events)[0])
        return
    header = [
        "case",
        "events",
        "hepprof [ms]",
        "RooFit [ms]",
        "ratio",
        "values differ [σ]",
        "errors differ",
        "wait [s]",
    ]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    with tempfile.TemporaryDirectory() as folder:
        cache = None if options.no_wait else cache_of_other_models(folder)
        for case in options.cases:
            for size in options.sizes:
                print(f"| {' | '.join(measure(case, size, options, cache))} |", flush=True)


if __name__ == "__main__":
    main()
