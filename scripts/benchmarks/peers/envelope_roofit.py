"""RooFit's side of the envelope benchmark: fit each function at each point, and keep the lowest. Needs only ROOT."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import ROOT

RooFit = ROOT.RooFit


def workspace(job):
    """The functions as a CMS diphoton analysis writes them, starting where hepprof's do."""
    space = ROOT.RooWorkspace()
    space.factory("m[{}, {}]".format(*job["range"]))
    space.factory("Gaussian::peak(m, {}, {})".format(*job["peak"]))
    space.factory(f"prod::signal(mu[1, -10, 10], {job['signal']})")
    space.factory(f"B[{job['events']}, 0, {2 * job['events']}]")
    for name, (value, lower, upper) in job["parameters"].items():
        space.factory(f"{name}[{value}, {lower}, {upper}]")
    for name, expression in job["functions"].items():
        space.factory(expression)
        space.factory(f"SUM::with_{name}(signal * peak, B * {name})")
    return space


def dataset(space, job, masses):
    if not job["bins"]:
        return ROOT.RooDataSet.from_numpy({"m": masses}, [space["m"]])
    space["m"].setBins(job["bins"])
    counts = np.histogram(masses, job["bins"], job["range"])[0].astype(float)
    return ROOT.RooDataHist.from_numpy(counts, [space["m"]], bins=[job["bins"]], ranges=[tuple(job["range"])])


def scan(space, minimizers, job):
    """The global fit and then each point from its neighbour, for each function."""
    curves, lowest, mu = [], [], space["mu"]
    for name, (nll, minimizer) in minimizers.items():
        for parameter, (value, *_) in job["parameters"].items():
            space[parameter].setVal(value)
        penalty = job["penalties"][name]
        mu.setVal(1)
        mu.setConstant(False)
        minimizer.migrad()
        lowest.append(2 * nll.getVal() + penalty)
        mu.setConstant(True)
        curves.append([])
        for value in job["values"]:
            mu.setVal(value)
            minimizer.migrad()
            curves[-1].append(2 * nll.getVal() + penalty)
    return np.min(curves, axis=0) - min(lowest)


def main(folder):
    ROOT.RooMsgService.instance().setGlobalKillBelow(RooFit.FATAL)
    job = json.loads((folder / "job.json").read_text())
    space = workspace(job)
    data, minimizers = dataset(space, job, np.load(folder / "masses.npy")), {}
    for name in job["functions"]:
        nll = space[f"with_{name}"].createNLL(data, Extended=True, EvalBackend="cpu")
        minimizer = ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.setPrintEvalErrors(-1)
        minimizer.setStrategy(0)
        minimizer.setEps(0.1)
        minimizers[name] = nll, minimizer
    times = []
    for _ in range(1 + job["repeats"]):
        start = time.process_time()
        curve = scan(space, minimizers, job)
        times.append(time.process_time() - start)
    (folder / "result.json").write_text(json.dumps({"seconds": min(times[1:]), "curve": curve.tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
