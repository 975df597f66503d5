"""The chance of an excess anywhere among many signal hypotheses (Gross and Vitells, arXiv:1005.1891)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import logsumexp, ndtri

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.inference.bump_hunt.toy_scans import Batch, Scanner
from hepprof.inference.limits.poi.interest import Interest
from hepprof.inference.limits.significance import SignificanceResult
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import ToySettings, chunks, failure_notices, tied_with, toy_p_value
from hepprof.inference.toys.toy_study import mean_and_error

GlobalMethod = Literal["auto", "upcrossings", "toys"]
LEVEL = 0.5  # of q0: low enough to be crossed often, and high enough for the crossings to be apart
_SCANS = {"upcrossings": 100, "toys": 1000}
_ENOUGH_IN_THE_TAIL = 100  # background toys beyond the data; with fewer, toys with signals help out


@dataclass(frozen=True, eq=False, kw_only=True)
class GlobalSignificance:
    """The chance of so large an excess anywhere in a mass scan.

    Attributes:
        method: "upcrossings", which gives an asymptotic upper bound that is tight below about 0.1; "toys"; or
            "trials", the upper bound of the local p-value times the number of hypotheses.
        p_value: The global p-value.
        p_value_error: Its MC error.
        upcrossings: The mean number of times that q0 rises through 0.5, in the toys or else in the data.
        upcrossings_error: Its error.
        maxima: The largest q0 of each background toy.
        toys: The number of toys that were scanned.
        failed_toys: How many of them had a fit that failed.
        seed: The seed of the toys.
    """

    method: str
    p_value: float
    p_value_error: float
    upcrossings: float
    upcrossings_error: float
    maxima: Floats
    toys: int
    failed_toys: int
    seed: int

    @property
    def significance(self) -> float:
        """The global p-value in standard deviations, one-sided."""
        return _sigmas(self.p_value)

    @property
    def significance_error(self) -> float:
        """The MC error of `significance`."""
        z = self.significance
        return self.p_value_error * math.sqrt(2 * math.pi) * math.exp(z * z / 2) if 0 < z < 30 else 0.0


def _sigmas(p_value: float) -> float:
    return float(-ndtri(min(p_value, 0.5))) + 0.0


def upcrossings_of(q: Floats) -> Floats:
    """How often q0 rises through `LEVEL` along the last axis."""
    return np.asarray(((q[..., :-1] < LEVEL) & (q[..., 1:] >= LEVEL)).sum(axis=-1), dtype=np.float64)


def global_significance(
    hypotheses: Sequence[Interest],
    local: Sequence[SignificanceResult],
    method: GlobalMethod,
    settings: ToySettings,
) -> tuple[GlobalSignificance, list[Notice]]:
    """The global significance of the largest of the hypotheses' `local` ones, which are in order."""
    scanner, notices = Scanner.of(hypotheses, settings), []
    significances, smallest = np.array([one.observed for one in local]), min(one.p_value for one in local)
    needs_toys = any(one.method == "toys" for one in local)
    used: str = method if method != "auto" else "toys" if needs_toys else "upcrossings"
    total = settings.toys or _SCANS[used]
    if obstacle := scanner.obstacle():
        used, total, table = "trials" if needs_toys else "upcrossings", 0, np.empty((0, len(local)))
        remedy = "p is bounded by the number of hypotheses" if needs_toys else "upcrossings are counted in the data"
        notices.append(Notice("no_global_toys", f"{obstacle}, so {remedy}"))
        count = max(float(upcrossings_of(significances**2)), 1.0)  # none at all would claim that there is no effect
        error = math.sqrt(count)
    else:
        observed = scanner.largest_q0
        # The global p-value is at least the local one, so above this the background alone fills the tail.
        if used == "toys" and 0 < observed < math.inf and smallest * total < _ENOUGH_IN_THE_TAIL:
            scanner = scanner.with_signals(observed)
        table, ratios = _scanned(scanner, [Batch(None, some) for some in chunks(total)], settings.workers)
        count, error = mean_and_error(upcrossings_of(table))
    maxima, fitted = table.max(axis=1), len(table)
    if used == "toys":
        p_value, p_error = map(float, toy_p_value(maxima, observed))
        if scanner.signals and p_value * total < _ENOUGH_IN_THE_TAIL:
            each = math.ceil(total / len(local))
            p_value, p_error, more = _with_signal_toys(scanner, maxima, ratios, observed, each, settings.workers)
            total, fitted = total + each * len(local), fitted + more
        elif p_value < 1.5 / (1 + fitted):
            notices.append(Notice("few_toys", "no toy has as large an excess, so the global p-value is only a bound"))
            p_value = min(p_value, len(local) * smallest)
        p_value = max(p_value, smallest)
    elif used == "trials":
        p_value, p_error = min(len(local) * smallest, 1.0), 0.0
    else:
        fall = math.exp((LEVEL - float(significances.max()) ** 2) / 2)
        p_value = min(smallest + count * fall, 1.0)
        p_error = error * fall * (p_value < 1)
        message = "the upcrossing formula is asymptotic, and some hypotheses have too few events for that"
        notices += [Notice("low_counts", message)] * needs_toys
    notices += failure_notices(total - fitted, total, "a fit did not converge")
    found = GlobalSignificance(
        method=used,
        p_value=p_value,
        p_value_error=p_error,
        upcrossings=count,
        upcrossings_error=error,
        maxima=maxima,
        toys=total,
        failed_toys=total - fitted,
        seed=settings.seed,
    )
    return found, notices


def _scanned(scanner: Scanner, batches: list[Batch], workers: Workers) -> tuple[Floats, Floats]:
    """What `Scanner.scan` gives for all the batches, without the toys in which a fit failed."""
    q0, ratios = map(
        np.concatenate, zip(*run_tasks(Scanner.scan, scanner, batches, workers, "scanning toys"), strict=True)
    )
    fitted = ~np.isnan(q0).any(axis=1)
    return q0[fitted], ratios[fitted]


def _with_signal_toys(
    scanner: Scanner, maxima: Floats, ratios: Floats, observed: float, each: int, workers: Workers
) -> tuple[float, float, int]:
    """The tail of the largest q0 by importance sampling, its error, and the number of further toys that were fitted.

    `each` toys of every hypothesis's signal join those of the background. A toy's weight is its likelihood under
    the background over that under this mixture, which resolves a tail of any depth to a few percent.
    """
    batches = [Batch(one, some) for one in range(len(scanner.signals)) for some in chunks(each)]
    table, more = _scanned(scanner, batches, workers)
    mixture = np.logaddexp(math.log(len(maxima)), math.log(each) + logsumexp(np.vstack([ratios, more]), axis=1))
    reached = np.concatenate([maxima, table.max(axis=1)]) >= tied_with(observed)
    weights = np.exp(-mixture) * reached
    return float(weights.sum()), float(weights.std() * math.sqrt(len(weights))), len(table)
