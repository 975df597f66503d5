"""Fit seeded models that are hard to fit, and hold each result against the best minimum known.

Each model is fitted as it is; with its parameter of interest held, afresh and as a point of a profile; and with its
parameters renamed and its parts reordered. The best minimum known is the lowest of those fits and of local fits from
the truth and from many random starts. With --known, that brute force is kept in a file, so that a second run costs
only the fits under test.
"""

import argparse
import json
import math
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import hepprof as hp
from hepprof.minimize.fitter import Fitter

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import hard_models, search_models

# Each kind's models, its share of all, and the number of random starts.
KINDS = {
    "templates": (lambda seed: (hard_models.hard_model(seed), {}), 0.25, 20),
    "spectra": (hard_models.hard_spectrum, 0.15, 20),
    "resolutions": (hard_models.hard_resolutions, 0.04, 5),
    "mixtures": (hard_models.hard_mixture, 0.04, 10),
    "envelopes": (hard_models.hard_envelopes, 0.04, 5),
    "peaks": (search_models.floating_peaks, 0.23, 80),
    "tails": (search_models.tails, 0.04, 10),
    "interference": (search_models.interference, 0.03, 30),
    "categories": (search_models.categories, 0.05, 60),
    "frequencies": (search_models.frequencies, 0.08, 60),
    "mixing": (search_models.mixing, 0.01, 20),
    "turn_ons": (search_models.turn_ons, 0.03, 40),
    "shifted": (search_models.shifted_templates, 0.02, 20),
    "eft": (search_models.effective_theory, 0.08, 80),
    "precise": (search_models.precise_theory, 0.04, 40),
}
OUTCOMES = ("failed", "above", "above by 0.5", "held, by 0.5", "in a profile", "changed by renaming", "by 0.5")
TOLERANCE, FAR = 0.01, 100.0  # in -ln L; no interval or limit depends on points of a profile that are far up


def lowest(fitter, *arguments):
    """The -ln L, and the minimum if there is one."""
    try:
        return (minimum := fitter.minimize(*arguments)).nll, minimum
    except hp.FitError as error:
        return math.inf if isinstance(error, hp.ZeroLikelihoodError) else math.nan, None


def examined(kind, seed, known):
    """The outcomes, the lowest -ln L of the brute force with the parameter free and held, and the fit's CPU time."""
    build, _, count = KINDS[kind]
    model, truth = build(seed)
    poi, random = model.parameters[model.poi], np.random.default_rng([seed, 2])
    value = truth.get(poi.name, 1.0) * random.choice([0, 0.5, 2]) or random.choice([0, poi.value or 0.5])
    fixes = [{}, {poi.name: float(np.clip(value, poi.limits[0], 0.9 * poi.limits[1]))}]
    mark = round(hp.nll(model, truth), 6)  # tells whether this is still the same model
    if not known or known[2] != mark:
        known = [*(search_models.brute_force(model, truth, fix, count) for fix in fixes), mark]
    start = time.process_time()
    (free, best), seconds = lowest(fitter := Fitter.of(model)), time.process_time() - start
    held, again = lowest(Fitter.of(model, fixes[1]))[0], lowest(Fitter.of(search_models.renamed(model)))[0]
    point = {fitter.likelihood.position[name]: value for name, value in fixes[1].items()}
    guided = lowest(fitter, point, [best.x], best)[0] if held < free + FAR else held
    floor = min(known[1], held, guided)
    gaps = [free - min(known[0], floor, again), *(own - floor if own != floor else 0.0 for own in (held, guided))]
    gaps.append(abs(free - again))
    failed = math.isnan(free + held + guided + again)
    flags = failed, gaps[0] > TOLERANCE, *(gap > 0.5 for gap in gaps[:3]), gaps[3] > TOLERANCE, gaps[3] > 0.5
    if failed or max(gaps) > 0.1:
        message = "above by {:.2f}; held by {:.2f}, in a profile by {:.2f}; renamed {:.2f}".format(*gaps)
        print(f"{kind} {seed}, {fixes[1]}: {message}", file=sys.stderr)
    return [outcome for outcome, flag in zip(OUTCOMES, flags, strict=True) if flag], known, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--models", type=int, default=10_000, help="of all kinds together")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--known", type=Path, help="a JSON file that keeps the results of the brute force")
    parser.add_argument("--workers", type=int, help="by default all cores")
    options = parser.parse_args()
    known = json.loads(options.known.read_text()) if options.known and options.known.exists() else {}
    shares = sum(KINDS[kind][1] for kind in options.kinds)
    print(f"| Kind | Models | {' | '.join(OUTCOMES)} | Median fit [ms] |\n|---|---|---|{'---|' * len(OUTCOMES)}")
    with ProcessPoolExecutor(options.workers) as pool:
        for kind in options.kinds:
            seeds = range(options.first, options.first + round(options.models * KINDS[kind][1] / shares))
            keys = [f"{kind} {seed}" for seed in seeds]
            results = pool.map(partial(examined, kind), seeds, map(known.get, keys), chunksize=10)
            outcomes, minima, seconds = zip(*results, strict=True)
            counts = Counter(outcome for found in outcomes for outcome in found)
            cells = " | ".join(str(counts[outcome]) for outcome in OUTCOMES)
            print(f"| {kind} | {len(seeds)} | {cells} | {1e3 * np.median(seconds):.1f} |", flush=True)
            if options.known:
                options.known.write_text(json.dumps(known := known | dict(zip(keys, minima, strict=True))))


if __name__ == "__main__":
    main()
