"""Fit seeded models that are hard to fit, and hold each result against plain Minuit from several starts.

A fit is *above* if Minuit ends lower from any start: the model's own, the truth or random ones. Such a fit is *false*
if Minuit also gets lower from the fit's own end; if not, it is in a separate minimum.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import hepprof as hp

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import hard_models

KINDS = {
    "templates": lambda seed: (hard_models.hard_model(seed), {}),
    "spectra": hard_models.hard_spectrum,
    "resolutions": hard_models.hard_resolutions,
    "mixtures": hard_models.hard_mixture,
    "envelopes": hard_models.hard_envelopes,
}
OUTCOMES = ("failed", "false", "above", "above by 0.5", "Minuit above")
TOLERANCE = 1e-3  # in -ln L


def outcomes(kind, seed):
    model, truth = KINDS[kind](seed)
    starts = [{}, *[truth] * bool(truth), *hard_models.random_starts(model, seed, 3 * (kind == "templates"))]
    theirs = [hard_models.minuit_minimum(model, start) for start in starts]
    try:
        fit = hp.fit(model)
    except hp.FitError as failure:
        print(f"{kind} {seed}: {failure}", file=sys.stderr)
        return ["failed"]
    found = ["Minuit above"] * bool(theirs[0] > min(*theirs, fit.nll) + TOLERANCE)
    if (gap := fit.nll - min(theirs)) > TOLERANCE:
        own = hard_models.minuit_minimum(model, {n: v for n, v in fit.values.items() if n not in model.choices})
        print(f"{kind} {seed}: {gap:.3f} above; from its own end Minuit gains {fit.nll - own:.3f}", file=sys.stderr)
        found += ["above", *["above by 0.5"] * bool(gap > 0.5), *["false"] * bool(own < fit.nll - TOLERANCE)]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--models", type=int, default=2000, help="of each kind")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.models)
    print(f"| Kind | {' | '.join(OUTCOMES)} |\n|---|{'---|' * len(OUTCOMES)}")
    with ProcessPoolExecutor() as pool:
        for kind in options.kinds:
            counts = Counter(
                one for found in pool.map(outcomes, [kind] * len(seeds), seeds, chunksize=10) for one in found
            )
            print(f"| {kind} | {' | '.join(str(counts[outcome]) for outcome in OUTCOMES)} |", flush=True)


if __name__ == "__main__":
    main()
