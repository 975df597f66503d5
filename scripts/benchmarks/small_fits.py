"""Toys of small models beside NextStat and RooFit, and low-count results beside another version of hepprof."""

import argparse
import compileall
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hepprof as hp

# As in a toy study: draw, fit with covariance, and fit again at the true signal.
ROOFIT = """
import sys, time, ROOT
ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
w = ROOT.RooWorkspace()
w.factory("Gaussian::peak(m[100, 150], mean[125, 110, 140], sigma[2, 0.1, 10])")
w.factory("SUM::all(s[200, -1000, 5000] * peak, b[800, 0, 5000] * Exponential::rest(m, c[-0.03, -1, 1]))")
model, m = w["all"], ROOT.RooArgSet(w["m"])
parameters = model.getParameters(m)
truth, prepared = parameters.snapshot(), model.prepareMultiGen(m, ROOT.RooFit.Extended())
first = model.generate(prepared)
nll = model.createNLL(first, EvalBackend="cpu")
def toy():
    parameters.assign(truth)
    data = model.generate(prepared)
    nll.setData(data, False)
    minimizer = ROOT.RooMinimizer(nll)
    minimizer.setPrintLevel(-1)
    minimizer.setStrategy(0)
    minimizer.minimize("Minuit2", "migrad")
    minimizer.hesse()
    estimate = w["s"].getVal()
    w["s"].setVal(200)
    w["s"].setConstant(True)
    minimizer.minimize("Minuit2", "migrad")
    return estimate, data
def usual_toy():
    parameters.assign(truth)
    data = model.generate(m, Extended=True)
    model.fitTo(data, PrintLevel=-1)
    estimate = w["s"].getVal()
    w["s"].setVal(200)
    w["s"].setConstant(True)
    model.fitTo(data, PrintLevel=-1, Hesse=False)
    return estimate, data
for way in (usual_toy, toy):
    kept = way()
    start = time.perf_counter()
    done = [way() for _ in range(int(sys.argv[1]))]
    print((time.perf_counter() - start) / len(done), *(estimate for estimate, _ in done), flush=True)
import os; os._exit(0)
"""


MODEL = """
import sys, time, hepprof as hp
signal = hp.Sample("s", [2], scale=hp.Parameter("mu", 1.0, bounds=(0, None)))
background = hp.Sample("b", [3], systematics=[hp.NormSys("n", 1.2)])
model = hp.Model([hp.TemplateChannel("c", [4], [signal, background])], "mu")
"""
# Prints the best time and the answer of each job, for whichever hepprof is on the path.
ONE_BIN = (
    MODEL
    + """
for job in (
    lambda: hp.limit(model, workers=1).observed,
    lambda: hp.interval(model, cl=0.9, method="feldman-cousins", workers=1).upper,
):
    times = []
    for _ in range(1 + int(sys.argv[1])):
        start, answer = time.perf_counter(), job()
        times.append(time.perf_counter() - start)
    print(min(times), answer)
"""
)
BUILD = "from hepprof.formula.compile.bitcode import write_archive; write_archive()"
FIRST_FIT = MODEL + "print(hp.fit(model).values['mu'])"


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def unbinned_model():
    m, free = hp.Observable("m", 100, 150), hp.Parameter
    peak = hp.shapes.Gaussian(m, free("mean", 125, bounds=(110, 140)), free("sigma", 2, bounds=(0.1, 10)))
    rest = hp.Component("rest", hp.shapes.Exponential(m, free("c", -0.03)), free("b", 800))
    return hp.Model([hp.UnbinnedChannel("c", [125.0], [hp.Component("peak", peak, free("s", 200)), rest])], poi="s")


def row(job, ours, peer, theirs, unit="µs"):
    scale, digits = {"µs": (1e6, 1), "ms": (1e3, 0), "s": (1, 2)}[unit]
    times = [f"{scale * seconds:,.{digits}f} {unit}" for seconds in (ours, theirs)]
    print(f"| {job} | {times[0]} | {peer}, {times[1]} | {theirs / ours:.1f}× |", flush=True)


def beside_nextstat(toys):
    import nextstat

    nextstat.set_threads(1)
    signal, background, observed = [5.0, 10.0, 4.0], [50.0, 60.0, 40.0], [55, 62, 41]
    systematic = {"name": "n", "type": "normsys", "data": {"hi": 1.1, "lo": 0.9}}
    samples = [
        {"name": "s", "data": signal, "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]},
        {"name": "b", "data": background, "modifiers": [systematic]},
    ]
    workspace = {
        "channels": [{"name": "c", "samples": samples}],
        "observations": [{"name": "c", "data": observed}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    strength, varied = hp.Parameter("mu", 1.0, bounds=(0, 10)), [hp.NormSys("n", 1.1, 0.9)]
    own = [hp.Sample("s", signal, scale=strength), hp.Sample("b", background, systematics=varied)]
    model, theirs = hp.Model([hp.TemplateChannel("c", observed, own)], "mu"), nextstat.from_pyhf(json.dumps(workspace))
    expected = hp.hypotest(model, method="asymptotic").cls
    test, ours = min((timed(hp.hypotest, model, toys=toys, workers=1) for _ in range(3)), key=lambda run: run[1])
    cls, other = min(
        (timed(nextstat.hypotest_toys, 1.0, theirs, n_toys=toys) for _ in range(2)), key=lambda run: run[1]
    )
    assert abs(test.cls - expected) < 0.02 + 3 / math.sqrt(toys), (test.cls, expected)
    job = f"A toy of three bins with a systematic (CLs {test.cls:.3f}; asymptotically {expected:.3f})"
    row(job, ours / test.toys, f"NextStat (CLs {cls:.3f})", other / (2 * toys))


def beside_roofit(python, toys):
    count, model = max(toys // 25, 20), unbinned_model()
    lines = subprocess.run([python, "-c", ROOFIT, str(count)], capture_output=True, text=True, check=True).stdout
    runs = [[float(word) for word in line.split()] for line in lines.splitlines()[-2:]]
    for minimizer, job in (
        ("local", "with two local fits, as in RooFit"),
        ("newton+migrad", "both searched for the peak"),
    ):
        hp.toy_study(model, blind=True, toys=200, minimizer=minimizer, workers=1)
        study, seconds = timed(hp.toy_study, model, blind=True, toys=5 * count, minimizer=minimizer, workers=1)
        for way, (theirs, *estimates) in zip(("`generate` and `fitTo`", "one likelihood reused"), runs, strict=True):
            assert abs(np.std(estimates) / np.std(study.estimates["s"]) - 1) < 4 / math.sqrt(count)
            row(f"A toy of 1,000 unbinned events, {job}", seconds / study.toys, f"RooFit with {way}", theirs)


def run(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return np.array([line.split() for line in done.stdout.splitlines()], dtype=float)


def beside_baseline(path):
    jobs = ("The default limit of one bin with a systematic", "Its Feldman-Cousins interval")
    for job, ours, theirs in zip(jobs, run(ONE_BIN, "5"), run(ONE_BIN, "1", PYTHONPATH=path), strict=True):
        assert math.isclose(ours[1], theirs[1], rel_tol=0.1), (job, ours, theirs)
        row(f"{job} ({ours[1]:.2f})", ours[0], f"The baseline ({theirs[1]:.2f})", theirs[0], "ms")
    seconds = []
    for source, prepare in ((Path(hp.__file__).parent, BUILD), (Path(path, "hepprof"), "pass")):
        with tempfile.TemporaryDirectory() as folder:
            # As pip leaves it: with what the build adds, and with Python's own bytecode.
            shutil.copytree(source, Path(folder, "hepprof"))
            compileall.compile_dir(folder, quiet=1)
            subprocess.run([sys.executable, "-c", prepare], env=os.environ | {"PYTHONPATH": folder}, check=True)
            setting = {"PYTHONPATH": folder, "HEPPROF_CACHE_DIR": str(Path(folder, "cache")), "HEPPROF_THREADS": "1"}
            runs = [timed(run, FIRST_FIT, **setting) for _ in range(2)]
        assert all(math.isclose(found[0, 0], 0.5, abs_tol=1e-3) for found, _ in runs)
        seconds.append([taken for _, taken in runs])
    for job, ours, theirs in zip(("The first script after installing", "The same script again"), *seconds, strict=True):
        row(job, ours, "The baseline", theirs, "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toys", type=int, default=10_000, help="for each hypothesis of the three bins")
    parser.add_argument("--root-python", help="a Python that can import ROOT")
    parser.add_argument("--baseline", help="the src folder of another version")
    options = parser.parse_args()
    print("| Job | hepprof | Peer | Ratio |\n|---|---|---|---|")
    beside_nextstat(options.toys)
    if options.root_python:
        beside_roofit(options.root_python, options.toys)
    if options.baseline:
        beside_baseline(options.baseline)


if __name__ == "__main__":
    main()
