"""The distribution of a test statistic under several hypotheses, from one pool of toys.

Each toy counts for every hypothesis, weighted by its likelihood there over its likelihood in the pool's
mixture (the balance heuristic of Veach and Guibas). The weights are bounded, so this is never much worse
than each hypothesis's own toys, and it reaches tails such as 5 sigma that those would never fill.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from hepprof.arrays import Floats
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.result import Notice
from hepprof.inference.toys.fits import ToyBatch
from hepprof.inference.toys.source import ToySettings, ToySource, distinct_toys, failure_notices, tied_with
from hepprof.minimize.fitter import Fitter

REPLICAS = 40
_LEAST_COUNTED_TAIL = 0.02
_PROBE = 100
_DISCRETE_FACTOR = 10


def mc_error(estimate_and_replicas: Floats) -> float:
    replicas = estimate_and_replicas[1:]
    replicas = replicas[np.isfinite(replicas)]
    return float(replicas.std()) if len(replicas) else math.nan


class Distribution(NamedTuple):
    """Toys in falling order of the statistic `q`, and the chance of one at least as large as each.

    Row 0 of the chances is the estimate; the other rows are bootstrap replicas, for MC errors.
    """

    q: Floats
    tested: Floats
    other: Floats

    def tails(self, q: Floats | float) -> tuple[Floats, Floats]:
        """For each row, the chance of at least `q` under the tested and under the other hypothesis."""
        count = np.searchsorted(-self.q, -tied_with(q), side="right")
        rows, reached = np.arange(len(self.tested)), count > 0
        return self.tested[rows, count - 1] * reached, self.other[rows, count - 1] * reached

    def extreme(self, is_shared: bool) -> float:
        """The largest statistic at which the ratio of the two tails is still known. A single shared toy tells it,
        by its likelihoods, but counting needs many."""
        return float(self.quantile(1e-300 if is_shared else _LEAST_COUNTED_TAIL)[0])

    def quantile(self, tail: float) -> Floats:
        """For each row, the statistic that the other hypothesis reaches with this chance."""
        reached: Floats = self.q[[row.searchsorted(tail * (1 - 1e-12)) for row in self.other[:, :-1]]]
        return reached


@dataclass(eq=False)
class _Source:
    """The toys of one hypothesis. `copies` has how often each counts in the estimate, then in each replica."""

    value: float
    toys: ToySource
    batch: ToyBatch
    copies: Floats
    statistics: dict[float, Floats] = field(default_factory=dict)
    log_densities: dict[float, Floats] = field(default_factory=dict)


class ToyPool:
    """Toys of the hypotheses of one test. If they are not `shared`, each counts for its own hypothesis alone."""

    def __init__(self, test: Hypotheses, settings: ToySettings, may_share: bool = True) -> None:
        self.test, self.settings = test, settings
        self.shared = may_share and settings.nuisances == "fitted" and test.fitter.likelihood.is_density
        self._points: dict[float, Floats] = {}
        self._discrete: dict[float, bool] = {}
        self._sources: list[_Source] = []
        self._distributions: dict[tuple[float, float], Distribution] = {}

    def default_count(self, usual: int, value: float) -> int:
        """The user's number of toys, or else `usual`; many more if repeats make them cheap."""
        return self.settings.toys or usual * (_DISCRETE_FACTOR if self.is_discrete(value) else 1)

    def is_discrete(self, value: float) -> bool:
        """Whether most toys of this hypothesis are repeats of a few outcomes."""
        if value not in self._discrete:
            distinct, _ = distinct_toys(self._toy_source(value), self.test.fitter, _PROBE)
            self._discrete[value] = len(distinct) < 0.65 * _PROBE
        return self._discrete[value]

    def draw(self, value: float, count: int, x: Floats | None = None) -> None:
        """Add toys of this hypothesis, generated at its fit to the data unless `x` is given."""
        if any(source.value == value for source in self._sources):
            return
        if x is not None:
            self._points[value] = x
        toys = self._toy_source(value)
        batch = ToyBatch(self.test.fitter, [self.test.index], toys, count, self.settings.workers)
        random = np.random.default_rng([self.settings.seed, len(self._sources)])
        self._sources.append(_Source(value, toys, batch, _copies(self.test.fitter, toys, batch, random)))
        if self.shared:
            self._distributions.clear()

    def distributions(self, values: Sequence[float], other: float | None) -> list[Distribution]:
        """The distribution of each value's statistic, under that value and under `other`.

        Unless the toys are `shared`, each of those hypotheses needs its own.
        """
        keys = [(value, value if other is None else other) for value in values]
        if missing := [key for key in dict.fromkeys(keys) if key not in self._distributions]:
            for source in self._sources:
                self._fit(source, [key[0] for key in missing if self.shared or source.value in key])
            self.notices()  # raises if too many failed
            weights = self._weights(sorted({value for key in missing for value in key}))
            self._distributions |= {key: self._distribution(*key, weights) for key in missing}
        return [self._distributions[key] for key in keys]

    @property
    def size(self) -> int:
        return int(sum(source.batch.copies.sum() for source in self._sources))

    @property
    def failed(self) -> int:
        lost = (np.isnan([source.copies[0], *source.statistics.values()]).any(axis=0) for source in self._sources)
        return int(sum(source.batch.copies[mask].sum() for source, mask in zip(self._sources, lost, strict=True)))

    def notices(self) -> tuple[Notice, ...]:
        example = next((source.batch.error for source in self._sources if source.batch.error), "")
        return failure_notices(self.failed, self.size, example or "a conditional fit did not converge")

    def _point(self, value: float) -> Floats:
        if value not in self._points:
            self._points[value] = self.test.generator(value)
        return self._points[value]

    def _toy_source(self, value: float) -> ToySource:
        """Named by its place in the job, so that no toy depends on a parameter's name or unit."""
        name = f"hypothesis {len(self._sources)}" + " below the null" * (self.test.sign < 0)
        return ToySource(self._point(value), self.settings.seed, name, self.settings.nuisances)

    def _fit(self, source: _Source, values: list[float]) -> None:
        if missing := [value for value in dict.fromkeys(values) if value not in source.statistics]:
            test, places = self.test, np.array([[self.test.place(value)] for value in missing])
            is_short = test.sign * (places.T - source.batch.estimates) < 0
            table = source.batch.twice_delta(places, ~is_short if test.one_sided else None)
            for column, value in enumerate(missing):
                if is_short[:, column].any() and (fitter := test.restricted(value)):
                    count, wanted = int(source.batch.copies.sum()), is_short[:, [column]]
                    own = ToyBatch(fitter, [test.index], source.toys, count, self.settings.workers)
                    table[:, column] += own.twice_delta(places[[column]], wanted)[:, 0]
            source.statistics.update(zip(missing, table.T, strict=True))

    def _weights(self, values: list[float]) -> dict[float, list[Floats]]:
        """For each hypothesis, the weights of each source's toys."""
        if not self.shared:
            return {v: [np.full(s.copies.shape[1], float(s.value == v)) for s in self._sources] for v in values}
        weights: dict[float, list[Floats]] = {value: [] for value in values}
        sizes = np.log([[source.batch.copies.sum()] for source in self._sources])
        for source in self._sources:
            known = source.log_densities
            if missing := sorted({*values, *(other.value for other in self._sources)} - known.keys()):
                table = source.batch.log_densities(np.array([self._point(value) for value in missing]))
                known.update(zip(missing, table.T, strict=True))
            mixture = np.logaddexp.reduce(sizes + [known[other.value] for other in self._sources], axis=0)
            for value in values:
                weights[value].append(np.exp(known[value] - np.where(np.isfinite(mixture), mixture, np.inf)))
        return weights

    def _distribution(self, value: float, other: float, weights: dict[float, list[Floats]]) -> Distribution:
        used = [row for row, source in enumerate(self._sources) if value in source.statistics]
        q = np.concatenate([self._sources[row].statistics[value] for row in used])
        copies = np.concatenate([self._sources[row].copies for row in used], axis=1)
        # Failed fits tend to lie in the tail. The estimate leaves them out, and every other replica puts them there.
        copies[::2, np.isnan(q)] = 0
        q = np.where(np.isnan(q), np.inf, q)
        order = np.argsort(-q)
        copies, chances = copies.take(order, axis=1), {}
        for hypothesis in dict.fromkeys((value, other)):
            running = copies * np.concatenate([weights[hypothesis][row] for row in used])[order]
            running.cumsum(axis=1, out=running)
            running /= running[:, -1:].clip(1e-300)
            chances[hypothesis] = running
        return Distribution(q[order], chances[value], chances[other])


def _copies(fitter: Fitter, toys: ToySource, batch: ToyBatch, random: np.random.Generator) -> Floats:
    """How often each toy counts in the estimate, then in each replica."""
    likelihood, copies, size = fitter.likelihood, batch.copies, (REPLICAS, len(batch.copies))
    if (
        copies.max() > 1
        and likelihood.evaluators == [likelihood.templates]
        and not likelihood.constraints.constrained.any()
    ):
        # The chance of plain counts is known. So an outcome that turned up at all counts as often as it is expected to
        # (Horvitz and Thompson), and only the rarest ones add to the MC error.
        outcomes, (means,) = toys.draw(fitter, batch.numbers), likelihood.expected(toys.x).parts
        counts = np.array([outcomes.parts[0][row] for row in range(len(copies))])
        chances = np.exp((xlogy(counts, means) - means - gammaln(counts + 1)).sum(axis=1))
        turns_up = -np.expm1(xlog1py(copies.sum(), -chances.clip(max=1.0)))
        scatter = np.sqrt(1 - turns_up) * (2 * random.integers(2, size=size) - 1)
        return np.asarray(copies.sum() * chances / turns_up * (1 + np.vstack([0 * copies, scatter])))
    # A replica takes each toy twice or not at all, which scatters as a new sample would.
    halves = random.binomial(copies.astype(int), 0.5, size) if copies.max() > 1 else random.integers(2, size=size)
    return np.vstack([copies, 2 * halves])


def toy_fields(pools: Sequence[ToyPool]) -> dict[str, Any]:
    """The fields of a `MethodResult` that tell of the toys."""
    if not pools:
        return {}
    size, failed = sum(pool.size for pool in pools), sum(pool.failed for pool in pools)
    return {"toys": size, "failed_toys": failed, "seed": pools[0].settings.seed}
