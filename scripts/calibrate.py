"""Measure how often the default intervals and limits cover, and how often the default p-values are small.

Prints the table of docs/calibration.md, which explains the method, and exits with 1 if a kind of model undercovers.
"""

import argparse
import math
import sys
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from calibration.experiments import Experiment, Floats
from calibration.kinds import KINDS

import hepprof as hp

INTERVAL, LIMIT, LEVELS = math.erf(1 / math.sqrt(2)), 0.95, (0.05, 0.001)
TOLERANCE = 0.03  # of undercoverage, beyond the MC error


class Answers(NamedTuple):
    """What hepprof says of one outcome. A call that fails covers nothing, and rejects nothing."""

    intervals: tuple[tuple[float, float], ...]
    limit: float
    p_value: float
    failures: int


class Rate(NamedTuple):
    value: float
    error: float

    def percent(self, digits: int) -> str:
        return f"{100 * self.value:.{digits}f} ± {100 * self.error:.{digits}f}"


def answers_for(model: hp.Model, verbose: bool) -> Answers:
    calls: list[tuple[Callable[[], object], object]] = [
        (lambda: tuple(hp.interval(model, workers=1).intervals), ()),
        (lambda: hp.limit(model, workers=1).observed, -math.inf),
        (lambda: hp.significance(model, workers=1).p_value, 1.0),
    ]
    found, failures = [], 0
    for call, fallback in calls:
        try:
            found.append(call())
        except hp.ZeroLikelihoodError:  # events where the model allows none, without a signal or at all
            found.append(0.0 if fallback == 1.0 else fallback)
            failures += 1
        except hp.HepprofError as error:
            found.append(fallback)
            failures += 1
            if verbose:
                print(f"  {type(error).__name__}: {error}", file=sys.stderr)
    return Answers(*found, failures)  # type: ignore[arg-type, call-arg]


def batch_rates(truths: list[Floats], weights: Floats, answers: list[Answers]) -> list[float]:
    """The coverage of the interval at each truth, that of the limit at each signal, and the null's rejections."""
    signals = [float(truth[0]) for truth in truths]
    inside = [[any(low - 1e-6 <= s <= high for low, high in one.intervals) for one in answers] for s in signals]
    below = [[s <= one.limit for one in answers] for s in signals[1:]]
    rejected = [[one.p_value < level for one in answers] for level in LEVELS]
    # Misses are what is weighted, since they are rarer and so scatter less.
    misses = (np.vstack([weights, weights[1:]]) * ~np.array([*inside, *below])).mean(axis=1)
    return [*(1 - misses), *(weights[0] * np.array(rejected)).mean(axis=1)]


def calibrate(kind: Callable[[np.random.Generator], Experiment], options: argparse.Namespace) -> tuple[str, bool]:
    """One row of the table, and whether it covers."""
    start, size = time.process_time(), max(KINDS[kind] * 2**options.effort, 4)
    rates, analysed, failures = [], 0, 0
    for index in range(options.models):
        random = np.random.default_rng([options.seed, zlib.crc32(kind.__name__.encode()), index])
        experiment, known = kind(random), dict[bytes, Answers]()
        truths = experiment.truths()
        for _ in range(options.batches):
            counts, measured, weights = experiment.outcomes(truths, int(size), random)
            answers = []
            for outcome in zip(counts, measured, strict=True):
                if (key := np.concatenate(outcome).tobytes()) not in known:
                    known[key] = answers_for(experiment.model(*outcome), options.verbose)
                answers.append(known[key])
            rates.append(batch_rates(truths, weights, answers))
        analysed, failures = analysed + len(known), failures + sum(one.failures for one in known.values())
    table = np.reshape(rates, (options.models, options.batches, -1))
    errors = np.sqrt(table.var(axis=1, ddof=1).mean(axis=0) / len(rates))
    found = list(map(Rate, table.mean(axis=(0, 1)), errors))
    intervals, limits, (common, rare) = found[: len(truths)], found[len(truths) : -2], found[-2:]
    by_batch = table[..., : len(truths)].mean(axis=2)
    mean = Rate(by_batch.mean(), math.sqrt(by_batch.var(axis=1, ddof=1).mean() / len(rates)))
    covers = all(rate.value + rate.error >= INTERVAL - TOLERANCE for rate in intervals)
    covers &= all(rate.value + rate.error >= LIMIT - TOLERANCE for rate in limits)
    covers &= common.value - common.error <= LEVELS[0] + TOLERANCE
    cells = [kind.__doc__, mean.percent(1), min(intervals).percent(1), min(limits).percent(1), common.percent(1)]
    cells += [rare.percent(3), analysed, failures, f"{time.process_time() - start:.0f}"]
    if options.verbose:
        print(f"  intervals by truth: {', '.join(rate.percent(1) for rate in intervals)}", file=sys.stderr)
    return "| " + " | ".join(map(str, cells)) + " |", covers


def main() -> int:
    by_name = {kind.__name__: kind for kind in KINDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(by_name)}; all by default")
    parser.add_argument("--models", type=int, default=4, help="random models of each kind")
    parser.add_argument("--batches", type=int, default=4, help="independent batches of outcomes for each model")
    parser.add_argument("--effort", type=int, default=0, help="each step up doubles the outcomes in a batch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="also show each truth's coverage, and failures")
    options = parser.parse_args()
    if unknown := sorted(set(options.kinds) - set(by_name)):
        parser.error(f"unknown kind {unknown[0]!r}")
    if options.models < 1 or options.batches < 2:
        parser.error("the errors need at least one model and two batches")
    header = ["Kind of model", "68.3% interval, mean", "at its worst truth", "95% limit, at its worst truth"]
    header += ["p < 5%", "p < 0.1%", "Outcomes", "Failed calls", "CPU s"]
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    undercovering = []
    for name in options.kinds or by_name:
        row, covers = calibrate(by_name[name], options)
        print(row, flush=True)
        undercovering += [name] * (not covers)
    if undercovering:
        print(f"\nUndercovering by more than {TOLERANCE:.0%} beyond the MC error: {', '.join(undercovering)}")
    return int(bool(undercovering))


if __name__ == "__main__":
    sys.exit(main())
