"""Fit large template models beside rabbit: one dense like a W-mass fit, one sparse like a Higgs combination.

Each row runs in a process of its own. A job starts from the declared model, so it includes laying that out and, for
the other jobs, the global fit. rabbit starts from its loaded input, and its time includes its tracing.
"""

import argparse
import copy
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support import large_models

RABBIT = Path(__file__).parent / "peers" / "rabbit_tool.py"
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
JOBS = ("limit", "scan", "impacts", "breakdown")
ROWS = ["precision:2000:rabbit,jobs", "precision:4000:mc,cores", "combination:5000:rabbit,jobs", "combination:20000:"]
MC_EVENTS = 10  # for each event expected


def measure(kind, size, flags):
    """The seconds of each job, in this process."""
    import hepprof as hp

    jobs = {"fit": hp.fit}
    if "jobs" in flags:
        jobs["limit"] = hp.limit
        jobs["scan"] = lambda model: hp.scan(model, points=21, workers=1)
        jobs["impacts"] = lambda model: hp.impacts(model, workers=1)
        jobs["breakdown"] = lambda model: hp.breakdown(model, workers=1)
    mc_events = MC_EVENTS if "mc" in flags else None
    for small in (large_models.precision(260, bins=100), large_models.combination(400, shared=40)):
        hp.fit(large_models.as_model(small, mc_events))  # loads the kernels
    regions, found, results = getattr(large_models, kind)(size), {}, {}
    start = time.perf_counter()
    model = large_models.as_model(regions, mc_events)
    found["declare"] = time.perf_counter() - start
    for name, job in jobs.items():
        fresh, start = copy.copy(model), time.perf_counter()  # a copy has no layout yet
        results[name] = job(fresh)
        found[name] = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    fit = results["fit"]
    if mc_events is None:
        assert large_models.misfit(regions, fit, size) < 0.01, "NumPy finds another minimum or covariance"
    if "jobs" in flags:
        check_jobs(fit, **{name: results[name] for name in JOBS})
    return found | {"memory": peak, "parameters": len(fit.values), "mu": fit.values["mu"], "error": fit.errors["mu"]}


def check_jobs(fit, limit, scan, impacts, breakdown):
    """Both models are so nearly Gaussian that the covariance predicts every answer."""
    mu, error = fit.values["mu"], fit.errors["mu"]
    name, leading = next(iter(impacts.impacts.items()))
    ratios = {
        "limit": (limit.observed - mu) / (1.645 * error),
        "scan": scan.twice_delta_nll.sum() / (((scan.values - mu) / error) ** 2).sum(),
        "impacts": leading.size * fit.errors[name] / abs(fit.covariance["mu", name]),
        "breakdown": (breakdown.total.up + breakdown.total.down) / (2 * error),
    }
    assert all(abs(ratio - 1) < 0.1 for ratio in ratios.values()), ratios


def in_process(command, cores):
    def pin():
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    # With more than one core, the threads are left to the defaults.
    environment = {name: value for name, value in os.environ.items() if name not in THREADS}
    environment |= dict.fromkeys(THREADS if cores == 1 else (), "1")
    done = subprocess.run(command, env=environment, preexec_fn=pin, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def agreeing(ours, theirs):
    assert abs(theirs["mu"] - ours["mu"]) < 0.01 * ours["error"], (ours, theirs)
    assert abs(theirs["error"] / ours["error"] - 1) < 0.01, (ours, theirs)
    return theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help="MODEL:SYSTEMATICS:FLAGS, of rabbit, jobs, mc and cores")
    parser.add_argument("--rabbit-python", help="a Python with rabbit-fit and tf_keras; it needs 15 GB and minutes")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        kind, size, flags = options.rows[0].split(":")
        return print(json.dumps(measure(kind, int(size), flags.split(","))))
    header = ["Model", "Parameters", "Declared [s]", "Fit with covariance [s]", "Peak memory [GB]", "rabbit"]
    header += ["Two cores", *(f"{job.capitalize()} [fits]" for job in JOBS)]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in options.rows:
        (kind, size, flags), command = row.split(":"), [sys.executable, __file__, "--here", row]
        ours, rabbit, cores = in_process(command, 1), "", ""
        if "rabbit" in flags and options.rabbit_python:
            theirs = agreeing(ours, in_process([options.rabbit_python, RABBIT, kind, size], 1))
            rabbit = f"{theirs['fit']:.3g} s, {theirs['memory']:.1f} GB, **{theirs['fit'] / ours['fit']:.3g}×**"
        if "cores" in flags:
            cores = f"{ours['fit'] / agreeing(ours, in_process(command, 2))['fit']:.2f}×"
        cells = [f"{kind}, {int(size):,} systematics" + " and MC statistics" * ("mc" in flags)]
        cells += [f"{ours['parameters']:,}", *(f"{ours[key]:.2f}" for key in ("declare", "fit", "memory")), rabbit]
        cells += [cores, *(f"{ours[job] / ours['fit']:.1f}" if job in ours else "" for job in JOBS)]
        print(f"| {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
