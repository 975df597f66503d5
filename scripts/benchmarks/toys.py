"""Toys on two workers; and, for a given workspace, the default marginal beside a long NUTS run.

`small_fits` has the toys of small models, and `templates --jobs toys` those of large ones."""

import argparse
import math

from benchmarks.small_fits import timed, unbinned_model

import hepprof as hp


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
    parser.add_argument("parts", nargs="+", choices=["workers", "marginal"])
    parser.add_argument("--workspace", help="for the marginal")
    options = parser.parse_args()
    if "workers" in options.parts:
        on_two_workers()
    if "marginal" in options.parts:
        beside_nuts(options.workspace)


if __name__ == "__main__":
    main()
