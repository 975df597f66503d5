"""Time envelope scans beside RooFit, twenty categories beside one, and a mass point of selected functions.

Both tools run warm on one core and report CPU time; building models and compiling are left out. RooFit fits the same
functions at the same points, with MIGRAD at strategy 0, each point from its neighbour. It takes binned densities at
the bins' centres, which is less work than hepprof's integrals.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hepprof as hp

WORKER = Path(__file__).parent / "peers" / "envelope_roofit.py"
M = hp.Observable("m", 110, 150)
PEAK, BINS, VALUES = (125.0, 1.5), 160, np.linspace(-1, 3, 41)
FUNCTIONS = [("exponential", 1), ("power_law", 1), ("laurent", 1), ("bernstein", 3), ("bernstein", 4)]
TOLERANCE = 0.05  # on 2 Δ(-ln L), and a further 1% for RooFit's bin centres
WARM_UP = 2  # scans
SPEEDUP, MOST_FOR_TWENTY = 10, 30


def category(events, binned, seed, signal, tag="", systematics=False):
    """A channel with the five functions, and its events."""
    peak, random = hp.shapes.Gaussian(M, *PEAK), np.random.default_rng(seed)
    masses = hp.shapes.Sum([peak, hp.shapes.PowerLaw(M, -4.6)], [signal / events]).sample(events, random)["m"]
    functions = {f"{k}{n}": hp.family(k, M, n, name=f"{k}{n}{tag}", data=masses) for k, n in FUNCTIONS}
    if systematics:
        peak = hp.shapes.Gaussian(M, PEAK[0] * (1 + 0.003 * hp.Nuisance("scale")), PEAK[1])
        signal = signal * 1.1 ** hp.Nuisance("efficiency")
    components = [
        hp.Component("signal", peak, signal * hp.Parameter("mu", 1.0)),
        hp.Component("background", hp.Envelope(f"family{tag}", functions), hp.Parameter(f"B{tag}", events)),
    ]
    if binned:
        return hp.BinnedChannel(f"gg{tag}", np.histogram(masses, BINS, (M.lower, M.upper))[0], components), masses
    return hp.UnbinnedChannel(f"gg{tag}", masses, components), masses


def timed_scan(model, repeats):
    times = []
    for _ in range(WARM_UP + repeats):
        start = time.process_time()
        curve = hp.scan(model, "mu", VALUES, workers=1).twice_delta_nll
        times.append(time.process_time() - start)
    return min(times[WARM_UP:]), curve


def roofit_job(model):
    """The same functions in RooFit's factory language, with their parameters' starts and ranges."""
    start = {name: parameter.value for name, parameter in model.parameters.items()}
    parameters = {"c": (start["exponential1_c0"], -1, 0), "p": (start["power_law1_p0"], -10, 0), "f": (0.5, 0, 1)}
    functions = {
        "exponential1": "Exponential::exponential1(m, c)",
        "power_law1": "PowerSum::power_law1(m, {1}, {p})",
        "laurent1": "SUM::laurent1(f * PowerSum::fourth(m, {1}, {-4}), PowerSum::fifth(m, {1}, {-5}))",
    }
    for order in (3, 4):
        names = [f"b{order}{k}" for k in range(1, order + 1)]
        parameters |= {name: (0.24 ** (k / order), 0, 5) for k, name in enumerate(names, 1)}
        functions[f"bernstein{order}"] = f"Bernstein::bernstein{order}(m, {{1, {', '.join(names)}}})"
    return {"parameters": parameters, "functions": functions, "penalties": {f"{k}{n}": n for k, n in FUNCTIONS}}


def roofit(job, masses, python):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job))
        np.save(folder / "masses.npy", masses)
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run([python, str(WORKER), scratch], env=environment, capture_output=True, text=True)
        if not (folder / "result.json").exists():
            sys.exit(f"RooFit failed: {done.stderr.strip()[-500:]}")
        return json.loads((folder / "result.json").read_text())


def beside_roofit(events, binned, options):
    """Prints a row, and says whether the answers agree."""
    signal = 0.8 * events**0.5
    channel, masses = category(events, binned, options.seed, signal)
    model = hp.Model([channel], poi="mu")
    seconds, curve = timed_scan(model, options.repeats)
    cells, agrees = ["no ROOT", "-", "-"], True
    if options.root_python:
        job = {"range": (M.lower, M.upper), "peak": PEAK, "signal": signal, "events": events, "bins": BINS * binned}
        job |= {"values": VALUES.tolist(), "repeats": options.repeats, **roofit_job(model)}
        theirs = roofit(job, masses, options.root_python)
        gap = abs(curve - theirs["curve"])
        agrees = bool((gap < TOLERANCE + 0.01 * binned * curve).all())
        ratio = f"{theirs['seconds'] / seconds:.1f}x" if agrees else "answers differ"
        cells = [f"{1e3 * theirs['seconds']:,.1f}", ratio, f"{gap.max():.3f}"]
    print(f"| {f'{BINS} bins' if binned else 'unbinned'} | {events:,} | {1e3 * seconds:,.1f} | {' | '.join(cells)} |")
    return agrees


def many_categories(binned, systematics, options):
    seconds = []
    for count in (1, options.categories):
        signal = 57 / count**0.5
        channels = [category(5000, binned, options.seed + i, signal, f"_{i}", systematics)[0] for i in range(count)]
        seconds.append(timed_scan(hp.Model(channels, poi="mu"), options.repeats)[0])
    times = " | ".join(f"{1e3 * one:,.1f}" for one in seconds)
    data = ("binned" if binned else "unbinned") + systematics * ", two shared systematics"
    print(f"| {data} | {times} | {seconds[1] / seconds[0]:.1f}x |")


def mass_point(repeats):
    """The CPU seconds of a significance and a limit in three categories, and those two numbers."""
    m, mass, channels = hp.Observable("m", 100, 180), hp.Parameter("mass", 125, fixed=True), []
    peak = hp.shapes.Gaussian(m, mass * (1 + 0.003 * hp.Nuisance("scale")), 1.5)
    strength = hp.Parameter("mu", 1.0) * 1.1 ** hp.Nuisance("lumi")
    centres = np.arange(100.25, 180, 0.5)
    shares = 0.4 * np.exp(-0.08 * (centres - 100)) / 12.5 + 0.6 * (centres / 100) ** -3.0 / 34.6
    for tag, events in enumerate([5000, 20_000, 60_000]):
        counts = np.random.default_rng(tag).poisson(events * shares / shares.sum()), np.linspace(100, 180, 161)
        envelope = hp.select_orders(m, counts).envelope(f"family{tag}")
        rest = hp.Component("background", envelope, hp.Parameter(f"B{tag}", events))
        channels.append(
            hp.BinnedChannel(f"c{tag}", counts, [hp.Component("signal", peak, events**0.5 / 2 * strength), rest])
        )
    model, times = hp.Model(channels, poi="mu"), []
    for _ in range(1 + repeats):
        start = time.process_time()
        found = [
            method(model, method="asymptotic", fix={"mass": 135}).observed for method in (hp.significance, hp.limit)
        ]
        times.append(time.process_time() - start)
    return min(times[1:]), found, sum(len(choice.options) for choice in model.choices.values())


def beside_baseline(options):
    """Prints a table, and says whether the answers agree."""
    seconds, found, functions = mass_point(options.repeats)
    cells, agrees = "- | -", True
    if options.baseline:
        command = [sys.executable, __file__, "--mass-point", "--repeats", str(options.repeats)]
        done = subprocess.run(
            command, env={**os.environ, "PYTHONPATH": options.baseline}, capture_output=True, check=True
        )
        theirs, expected, _ = json.loads(done.stdout)
        agrees = bool(np.allclose(found, expected, rtol=2e-3))
        cells = f"{1e3 * theirs:,.0f} | " + (f"{theirs / seconds:.1f}x" if agrees else "answers differ")
    print("| Functions | hepprof [ms] | Baseline [ms] | Speed-up |\n" + "|---" * 4 + "|")
    print(f"| {functions} | {1e3 * seconds:,.0f} | {cells} |")
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root-python", metavar="PATH", help="a Python that can import ROOT")
    parser.add_argument("--events", type=int, nargs="+", default=[1000, 5000, 100_000], help="for the unbinned scans")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--categories", type=int, default=20)
    parser.add_argument("--baseline", metavar="PATH", help="the source folder of another version, for the mass point")
    parser.add_argument("--mass-point", action="store_true", help="time only that, and print JSON")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    os.environ["HEPPROF_THREADS"] = "1"
    if options.mass_point:
        print(json.dumps(mass_point(options.repeats)))
        return
    print(f"A scan of {len(VALUES)} points over {len(FUNCTIONS)} functions; the target is {SPEEDUP}x.\n")
    print("| Data | Events | hepprof [ms] | RooFit [ms] | Speed-up | Largest difference |\n" + "|---" * 6 + "|")
    good = [beside_roofit(5000, True, options), *(beside_roofit(size, False, options) for size in options.events)]
    print(f"\nThe same scan over categories that share the signal; the target is at most {MOST_FOR_TWENTY}x.\n")
    print(f"| Data | One [ms] | {options.categories} [ms] | Ratio |\n" + "|---" * 4 + "|")
    for shared, binned in itertools.product((False, True), (True, False)):
        many_categories(binned, shared, options)
    print("\nA significance and a limit at one mass, in three categories with the functions of `select_orders`.\n")
    good.append(beside_baseline(options))
    sys.exit(0 if all(good) else 1)


if __name__ == "__main__":
    main()
