"""Time chi-square fits of points, and their toys, against iminuit's LeastSquares.

Every fit starts from the arrays and ends with errors. Times are the least of five runs, in CPU time on one core.
"""

import argparse
import time

import numpy as np
from iminuit import Minuit
from iminuit.cost import LeastSquares

import hepprof as hp

START, ERROR = {"a": 5.0, "tau": 2.0, "c": 0.0}, 0.1


def curve(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def slopes(x, a, tau, c):
    falling = np.exp(-x / tau)
    return np.array([falling, a * x / tau**2 * falling, np.ones_like(x)])


def model_of(at, values):
    a, tau, c = (hp.Parameter(*item) for item in START.items())
    prediction = a * hp.exp(-hp.Observable("x", 0, 10) / tau) + c
    return hp.Model([hp.PointsChannel("scan", values, prediction, at=at, errors=ERROR)], poi="tau")


def with_iminuit(at, values):
    minuit = Minuit(LeastSquares(at, values, ERROR, curve, grad=slopes), **START)
    minuit.strategy = 0  # its errors come from HESSE
    return minuit.migrad().hesse()


def timed(job, *arguments, **options):
    times = []
    for _ in range(5):
        start = time.process_time()
        result = job(*arguments, **options)
        times.append(time.process_time() - start)
    return 1e3 * min(times), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    print("| Points | hepprof [ms] | iminuit [ms] | Ratio | Each toy [ms] |\n|---|---|---|---|---|")
    for size in parser.parse_args().sizes:
        at = np.linspace(0, 10, size)
        values = np.random.default_rng(1).normal(curve(at, 4, 3, 0.5), ERROR)
        ours, fit = timed(lambda *data: hp.fit(model_of(*data)), at, values)
        theirs, minuit = timed(with_iminuit, at, values)
        assert abs(fit.values["tau"] - minuit.values["tau"]) < 0.05 * fit.errors["tau"]
        assert abs(fit.errors["tau"] / minuit.errors["tau"] - 1) < 0.02
        toys = (
            "-" if size > 10_000 else f"{timed(hp.toy_study, model_of(at, values), toys=500, workers=1)[0] / 500:.3f}"
        )
        print(f"| {size:,} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x | {toys} |")


if __name__ == "__main__":
    main()
