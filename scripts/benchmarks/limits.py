"""Default limits and Feldman-Cousins intervals of one bin with a systematic, and finding that there is no limit."""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np

import hepprof as hp

SPEEDUP = 20


def one_bin(observed):
    signal = hp.Sample("signal", [1.0], scale=hp.Parameter("s", 1.0, bounds=(0, None)))
    background = hp.Sample("background", [3.0], systematics=[hp.NormSys("rate", 1.2)])
    return hp.Model([hp.TemplateChannel("sr", [observed], [signal, background])], poi="s")


def limit():
    found = hp.limit(one_bin(3), workers=1)
    return [found.observed, *found.expected], [found.observed_error, *found.expected_errors]


def interval():
    found = hp.interval(one_bin(8), cl=0.9, method="feldman-cousins", workers=1)
    return [found.lower, found.upper], [found.lower_error, found.upper_error]


JOBS = {"Default limit, 3 events on 3 ± 20%": limit, "90% Feldman-Cousins interval, 8 events": interval}


def timed(job, repeats):
    """The shortest time, and the result. An unmeasured fit has loaded the compiled code."""
    hp.fit(one_bin(3))
    times = []
    for _ in range(repeats):
        start, result = time.process_time(), job()
        times.append(time.process_time() - start)
    return min(times), result


def many_channels(kind, channels):
    """Ten bins in each channel, and up to 190 systematics. In all kinds but the plain one, any signal can hide."""
    random, mu, k = np.random.default_rng(0), hp.Parameter("mu", 1.0, bounds=(0, None)), hp.Parameter("k", 1.0)
    efficiency = hp.Parameter("efficiency", 1.0, bounds=(0, None), constraint=hp.constraints.Gaussian(1, 0.7))

    def background(number, nominal):
        shapes = (nominal * random.normal(1, 0.03, (2, 10)) for _ in range(12))
        systematics = [hp.HistoSys(f"shape{j}", *pair) for j, pair in zip(random.permutation(60), shapes, strict=False)]
        systematics += [hp.NormSys(f"rate{j}", 1.05) for j in random.permutation(130)[:10]]
        return hp.Sample(f"background{number}", nominal, systematics=systematics)

    parts = []
    for number in range(channels):
        signal, backgrounds = random.uniform(1, 5, 10), random.uniform(20, 200, (4, 10))
        samples = [background(*item) for item in enumerate(backgrounds)]
        samples.append(hp.Sample("signal", signal, scale=mu * efficiency if kind == "a 70% efficiency error" else mu))
        samples += [hp.Sample("twin", signal, scale=k)] * (kind == "a free twin of the signal")
        parts.append(hp.TemplateChannel(f"channel{number}", random.poisson(backgrounds.sum(axis=0)), samples))
    return hp.Model(parts, poi="mu")


def limit_or_none(model):
    with suppress(hp.FitError):
        return hp.limit(model).observed
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="PATH", help="the source folder of another version")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--channels", type=int, default=20)
    parser.add_argument("--json", action="store_true", help="time only the jobs of one bin, and print JSON")
    options = parser.parse_args()
    ours = [timed(job, options.repeats) for job in JOBS.values()]
    if options.json:
        print(json.dumps(ours))
        return
    theirs, good = [None] * len(JOBS), True
    if options.baseline:
        command = [sys.executable, __file__, "--json", "--repeats", str(min(options.repeats, 2))]
        environment = {**os.environ, "PYTHONPATH": options.baseline}
        theirs = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
    print(f"CPU time on one core; the target is {SPEEDUP}x.\n")
    print("| Job | hepprof [ms] | Baseline [ms] | Speed-up |\n" + "|---" * 4 + "|")
    for name, (seconds, (values, errors)), other in zip(JOBS, ours, theirs, strict=True):
        cells = "- | -"
        if other:
            agrees = (abs(np.subtract(values, other[1][0])) < 4 * np.hypot(errors, other[1][1])).all()
            cells = f"{1e3 * other[0]:,.0f} | " + (f"{other[0] / seconds:.0f}x" if agrees else "answers differ")
            good &= agrees
        print(f"| {name} | {1e3 * seconds:,.0f} | {cells} |")
    print(f"\n| {options.channels} channels with | Limit | Fit [ms] | Limit [ms] | In fits |\n" + "|---" * 5 + "|")
    for kind in ("a plain signal", "a free twin of the signal", "a 70% efficiency error"):
        model = many_channels(kind, options.channels)
        fit, _ = timed(lambda model=model: hp.fit(model), options.repeats)
        seconds, found = timed(lambda model=model: limit_or_none(model), options.repeats)
        good &= (found is None) == (kind != "a plain signal")
        shown = "none" if found is None else f"{found:.3g}"
        print(f"| {kind} | {shown} | {1e3 * fit:,.0f} | {1e3 * seconds:,.0f} | {seconds / fit:.1f} |")
    sys.exit(0 if good else 1)


if __name__ == "__main__":
    main()
