"""Time models like the datacards that are slow to fit: very many lines, corners, empty bins and flat directions.

Every job starts from the declared model. Times are seconds of CPU on one core.
"""

import argparse
import copy
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

import hepprof as hp

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.hard_cards import many_factors, many_rates, shape_card

EMPTY = {"lines": 253, "share": 0.3, "noise": 0.03, "empty": 3}
CARDS = {
    "17,000 entries, a sample on its floor": ({"lines": 193, "share": 0.9, "noise": 0.6, "level": 15}, "limit"),
    "The same, with many samples on their floors": ({"lines": 193, "share": 0.9, "noise": 1, "level": 5}, "limit"),
    "17,000 entries, linear morphing": ({"lines": 193, "share": 0.9, "noise": 0.1, "how": "linear"}, "limit"),
    "A bin's expectation at zero": (EMPTY | {"level": 10, "channels": 2, "seed": 1}, "impacts"),
    "Two bins at zero, and several minima": (EMPTY | {"lowest": None, "channels": 3, "seed": 2}, "impacts"),
    "Ten flat directions": ({"lines": 190, "share": 0.2, "noise": 0.03, "twins": [1]}, "limit"),
    "No limit exists": ({"lines": 190, "share": 0.2, "noise": 0.03, "twins": [0]}, "limit"),
}


def timed(job, model, repeats=1):
    """The least seconds, and the result."""
    times = []
    for _ in range(repeats):
        fresh, start = copy.copy(model), time.process_time()  # a copy has no layout yet
        result = job(fresh)
        times.append(time.process_time() - start)
    return min(times), result


def limit(model):
    try:
        return hp.limit(model, method="asymptotic")
    except hp.FitError:
        if "twin" not in model.parameters:
            raise
        return None


def impacts(model):
    return hp.impacts(model, workers=1)


def check_error(model, fit):
    """These models are nearly Gaussian, so holding the signal one error away raises -ln L by a half."""
    rises = [hp.fit(model, fix={"mu": fit.values["mu"] + side * fit.errors["mu"]}).nll - fit.nll for side in (-1, 1)]
    assert abs(np.mean(rises) - 0.5) < 0.02, rises


def growth(sizes):
    print(f"| Fit with errors [ms] | {' | '.join(f'{size:,}' for size in sizes)} | Most for a tenfold size |")
    print("|---" * (len(sizes) + 2) + "|")
    for title, make in (("lnN lines on 12 processes", many_rates), ("Free factors of single bins", many_factors)):
        times = []
        for size in sizes:
            seconds, fit = timed(hp.fit, model := make(size), repeats=3)
            check_error(model, fit)
            times.append(seconds)
        most = max(later / earlier for earlier, later in pairwise(times))
        print(f"| {title} | {' | '.join(f'{1e3 * t:.3g}' for t in times)} | {most:.1f}× |", flush=True)


def cards(only):
    print("\n| Card | Parameters | Fit [s] | Then | [s] |\n|---|---|---|---|---|")
    limit(shape_card(20, 0.5, 0.03, channels=1))  # loads the modules
    for title, (settings, name) in CARDS.items():
        if only in title:
            model = shape_card(**settings)
            (seconds, fit), (then, result) = timed(hp.fit, model), timed(globals()[name], model)
            assert fit.nll <= hp.fit(model, minimizer="local").nll + 1e-3
            assert (result is None) == ("twin" in model.parameters)
            assert name != "impacts" or ("cut_impact" in {warning.code for warning in result.warnings})
            print(f"| {title} | {len(model.parameters)} | {seconds:.2f} | {name} | {then:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 200, 2000, 20000], help="each ten times the last")
    parser.add_argument("--only", default="", help="only cards whose title has this")
    options = parser.parse_args()
    growth(options.sizes)
    cards(options.only)


if __name__ == "__main__":
    main()
