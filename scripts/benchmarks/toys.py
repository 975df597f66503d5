"""Toys of an unbinned model beside RooFit, of two bins beside NextStat, and on two workers; and, for a given
workspace, the default marginal beside a long NUTS run. `templates --jobs toys` has the toys of large models."""

import argparse
import json
import math
import subprocess
import time

import numpy as np

import hepprof as hp

# As in a toy study: draw, fit with covariance, and fit again at the true signal.
ROOFIT = """
import time, ROOT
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
    done = [way() for _ in range(400)]
    print((time.perf_counter() - start) / 400, *(estimate for estimate, _ in done), flush=True)
import os; os._exit(0)
"""


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def unbinned_model():
    m, free = hp.Observable("m", 100, 150), hp.Parameter
    peak = hp.shapes.Gaussian(m, free("mean", 125, bounds=(110, 140)), free("sigma", 2, bounds=(0.1, 10)))
    rest = hp.Component("rest", hp.shapes.Exponential(m, free("c", -0.03)), free("b", 800))
    return hp.Model([hp.UnbinnedChannel("c", [125.0], [hp.Component("peak", peak, free("s", 200)), rest])], poi="s")


def beside_roofit(python):
    model = unbinned_model()
    hp.toy_study(model, blind=True, toys=50, workers=1)
    study, seconds = timed(hp.toy_study, model, blind=True, toys=2000, workers=1)
    print(f"1,000 unbinned events: {seconds / 2:.2f} ms a toy, spread {np.nanstd(study.estimates['s']):.1f}")
    if python:
        output = subprocess.run([python, "-c", ROOFIT], capture_output=True, text=True, check=True).stdout
        for way, line in zip(("generate and fitTo", "one reused likelihood"), output.splitlines()[-2:], strict=True):
            theirs, *estimates = map(float, line.split())
            ratio = 2000 * theirs / seconds
            print(f"  RooFit, {way}: {1e3 * theirs:.2f} ms, spread {np.std(estimates):.1f}: {ratio:.1f}x")


def beside_nextstat(errors):
    import nextstat
    import pyhf

    nextstat.set_threads(1)
    channels = pyhf.simplemodels.uncorrelated_background([12, 11], [50, 52], errors or [1, 1]).spec["channels"]
    channels[0]["samples"][1]["modifiers"] *= bool(errors)
    workspace = {
        "channels": channels,
        "observations": [{"name": channels[0]["name"], "data": [51, 48]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    signal = hp.Sample("s", [12, 11], scale=hp.Parameter("mu", 1.0))
    background = hp.Sample("b", [50, 52], systematics=[hp.ShapeSys("u", errors)] if errors else [])
    model = hp.Model([hp.TemplateChannel("c", [51, 48], [signal, background])], poi="mu")
    hp.hypotest(model, toys=50, workers=1)
    test, ours = timed(hp.hypotest, model, toys=10_000, workers=1)
    cls, theirs = timed(nextstat.hypotest_toys, 1.0, nextstat.from_pyhf(json.dumps(workspace)), n_toys=10_000)
    print(
        f"two bins, {'with' if errors else 'no'} systematics: {ours * 50:.0f} µs a toy (CLs {test.cls:.4f}), "
        f"NextStat {theirs * 50:.0f} µs ({cls:.4f}): {theirs / ours:.2f}x"
    )


def on_two_workers():
    model = unbinned_model()
    hp.toy_study(model, blind=True, toys=50, workers=1)
    one, cold, warm = (timed(hp.toy_study, model, blind=True, toys=40_000, workers=count)[1] for count in (1, 2, 2))
    print(f"40,000 toys: {one:.1f} s on one worker, {warm:.1f} s on two: {one / warm:.2f}x")
    print(f"  with the workers' start, {cold:.1f} s: {one / cold:.2f}x")


def beside_nuts(path):
    model, options = hp.read(path), {"cl": 0.6827, "workers": 1}
    hp.marginal(model, method="laplace")
    runs = [timed(hp.marginal, model, **options), timed(hp.marginal, model, method="nuts", precision=0.005, **options)]
    costs = []
    for result, seconds in runs:
        ends = [f"{getattr(result, end):.4f} ± {result.errors[end]:.4f}" for end in ("lower", "upper")]
        print(f"{result.method}: {ends[0]} to {ends[1]} in {seconds:.1f} s")
        costs.append(seconds * math.hypot(result.errors["lower"], result.errors["upper"]) ** 2)
    print(f"at equal precision NUTS takes {costs[1] / costs[0]:.0f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["unbinned", "small", "workers", "marginal"])
    parser.add_argument("--root-python", help="a Python that can import ROOT")
    parser.add_argument("--workspace", help="for the marginal")
    options = parser.parse_args()
    if "unbinned" in options.parts:
        beside_roofit(options.root_python)
    if "small" in options.parts:
        beside_nextstat([3, 7])
        beside_nextstat(None)
    if "workers" in options.parts:
        on_two_workers()
    if "marginal" in options.parts:
        beside_nuts(options.workspace)


if __name__ == "__main__":
    main()
