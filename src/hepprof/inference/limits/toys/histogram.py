"""The distributions of a test statistic, binned for a plot beside their asymptotic forms."""

import math
from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.limits.asymptotics import Statistic, log_tails
from hepprof.inference.limits.toys.pool import Distribution

_BINS = 40


@dataclass(frozen=True, eq=False)
class StatisticHistogram:
    """The chance of each bin if the tested hypothesis is true, and if the other is. `observed` is NaN when blind."""

    observed: float
    edges: Floats
    tested: Floats
    other: Floats
    asymptotic_tested: Floats
    asymptotic_other: Floats


def histogram_of(
    distribution: Distribution, statistic: Statistic, observed: float, asimov: float
) -> StatisticHistogram:
    finite = [q for q in (distribution.quantile(0.005)[0], 1.1 * observed, 4.0) if math.isfinite(q)]
    edges = np.linspace(0, max(finite), _BINS + 1)
    from_toys = np.array([[tail[0] for tail in distribution.tails(edge)] for edge in edges[1:]])
    from_formulae = np.exp([log_tails(statistic, edge, asimov) for edge in edges[1:]])
    chances = [-np.diff(tail, prepend=1.0) for tails in (from_toys, from_formulae) for tail in tails.T]
    return StatisticHistogram(observed, edges, *chances)
