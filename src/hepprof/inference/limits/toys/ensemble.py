"""The distribution of a test statistic under several hypotheses, from one pool of toys.

Each toy counts for every hypothesis, weighted by its likelihood there over its likelihood in the pool's
mixture (the balance heuristic of Veach and Guibas). The weights are bounded, so this is never much worse
than each hypothesis's own toys, and it reaches tails such as 5 sigma that those would never fill.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from hepprof.arrays import Floats
from hepprof.batch.tasks import run_tasks
from hepprof.errors import FitError
from hepprof.inference.limits.hypotheses import Hypotheses, statistic_of
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import ToySettings as ToySettings
from hepprof.inference.toys.source import (
    ToySource,
    chunks,
    failure_notices,
    fit_toy,
    tied_with,
)
from hepprof.inference.toys.source import toy_p_value as toy_p_value
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.profile.profile import Profile

REPLICAS = 100
_PROBE = 200
_DISCRETE_FACTOR = 10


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

    def quantile(self, tail: float) -> Floats:
        """For each row, the statistic that the other hypothesis reaches with this chance."""
        reached: Floats = self.q[np.argmax(self.other >= tail * (1 - 1e-12), axis=1)]
        return reached


@dataclass(eq=False)
class _Batch:
    """Toys of one source. Identical ones are fitted once: `indices` has the first of each, `copies` their number."""

    value: float
    source: ToySource
    indices: list[int]
    copies: Floats
    statistics: dict[float, Floats] = field(default_factory=dict)
    log_densities: dict[float, Floats] = field(default_factory=dict)
    replicas: Floats | None = None


class _Job(NamedTuple):
    source: ToySource
    indices: list[int]
    values: list[float]
    points: list[Floats]


class Ensemble:
    """`label` keeps apart the toys of different stages of one job."""

    def __init__(self, hypotheses: Hypotheses, settings: ToySettings, label: str = "") -> None:
        self.hypotheses, self.settings, self._label = hypotheses, settings, label
        self._fitter = hypotheses.fitter
        self.pooled = settings.nuisances == "fitted" and self._fitter.likelihood.is_density
        self._points: dict[float, Floats] = {}
        self._batches: list[_Batch] = []
        self._errors: list[str] = []

    def default_count(self, usual: int, value: float) -> int:
        """The user's number of toys, or else `usual`; many more if repeats make them cheap."""
        return self.settings.toys or usual * (_DISCRETE_FACTOR if self.is_discrete(value) else 1)

    def is_discrete(self, value: float) -> bool:
        return len(self._distinct(self._source(value), _PROBE)) < _PROBE / 2

    def draw(self, value: float, count: int, x: Floats | None = None) -> None:
        """Add toys of this hypothesis, generated at its fit to the data unless `x` is given."""
        if x is not None:
            self._points[value] = x
        if all(batch.value != value for batch in self._batches):
            source = self._source(value)
            repeats = len(self._distinct(source, 50)) < 50
            copies = self._distinct(source, count) if repeats else dict.fromkeys(range(count), 1)
            self._batches.append(_Batch(value, source, list(copies), np.array(list(copies.values()), dtype=float)))

    def distributions(self, values: Sequence[float], other: float | None) -> list[Distribution]:
        """Of the statistic for each value, under that value and under `other`.

        Unless the toys are `pooled`, each of those hypotheses needs its own.
        """
        self._evaluate(values, other)
        return [self._distribution(value, value if other is None else other) for value in values]

    @property
    def size(self) -> int:
        return int(sum(batch.copies.sum() for batch in self._batches))

    @property
    def failed(self) -> int:
        lost = (np.isnan(np.sum([0 * batch.copies, *batch.statistics.values()], axis=0)) for batch in self._batches)
        return int(sum(batch.copies[mask].sum() for batch, mask in zip(self._batches, lost, strict=True)))

    def fields(self) -> dict[str, Any]:
        """Those of a `MethodResult` that tell of the toys."""
        return {"toys": self.size, "failed_toys": self.failed, "seed": self.settings.seed}

    def share(self, count: int, values: int) -> int:
        """The toys for each of so many tested values: pooled ones need `count` only together."""
        return max(count // values, 10) if self.pooled else count

    def notices(self) -> tuple[Notice, ...]:
        return failure_notices(self.failed, self.size, self._errors[0] if self._errors else "")

    def _point(self, value: float) -> Floats:
        if value not in self._points:
            self._points[value] = self.hypotheses.generator(value)
        return self._points[value]

    def _source(self, value: float) -> ToySource:
        name = f"{self.hypotheses.name(value)}{self._label}"
        twins = [batch.value for batch in self._batches if batch.source.hypothesis.startswith(name)]
        name += "'" * (twins.index(value) if value in twins else len(twins))  # values that round alike
        return ToySource(self._point(value), self.settings.seed, name, self.settings.nuisances)

    def _distinct(self, source: ToySource, count: int) -> dict[int, int]:
        first_with: dict[object, int] = {}
        copies: dict[int, int] = {}
        for index, toy in enumerate(source.datasets(self._fitter.likelihood, range(count), self._fitter.held)):
            if not all(isinstance(part, np.ndarray) for part in toy.parts):
                return dict.fromkeys(range(count), 1)
            first = first_with.setdefault((toy.centres.tobytes(), *(part.tobytes() for part in toy.parts)), index)
            copies[first] = copies.get(first, 0) + 1
        return copies

    def _evaluate(self, values: Sequence[float], other: float | None) -> None:
        known = {*values, *(batch.value for batch in self._batches), *([] if other is None else [other])}
        plans, jobs = [], []
        for batch in self._batches:
            wanted = [v for v in dict.fromkeys(values) if self.pooled or batch.value in (v, other)]
            missing = [value for value in wanted if value not in batch.statistics]
            places = [value for value in sorted(known) if self.pooled and value not in batch.log_densities]
            if missing or places:
                pieces = chunks(len(batch.indices))
                points = [self._point(value) for value in places]
                jobs += [_Job(batch.source, batch.indices[p.start : p.stop], missing, points) for p in pieces]
                plans.append((batch, missing, places, len(pieces)))
        shared = (self._fitter, self.hypotheses.index, self.hypotheses.one_sided)
        results = iter(run_tasks(_run_job, shared, jobs, self.settings.workers, "fitting toys"))
        for batch, missing, places, pieces_count in plans:
            tables, errors = zip(*islice(results, pieces_count), strict=True)
            columns = np.concatenate(tables).T
            batch.statistics.update(zip(missing, columns, strict=False))
            batch.log_densities.update(zip(places, columns[len(missing) :], strict=True))
            self._errors += filter(None, errors)
        self.notices()  # raises if too many failed

    def _distribution(self, value: float, other: float) -> Distribution:
        batches = [batch for batch in self._batches if value in batch.statistics]
        q = np.concatenate([batch.statistics[value] for batch in batches])
        order = np.argsort(-q, kind="stable")[: np.count_nonzero(~np.isnan(q))]
        copies = np.concatenate([self._resampled(batch) for batch in batches], axis=1)[:, order]
        chances = []
        for hypothesis in (value, other):
            weights = np.concatenate([self._weights(batch, hypothesis) for batch in batches])[order]
            running = np.cumsum(copies * weights, axis=1)
            chances.append(running / running[:, -1:].clip(1e-300))
        return Distribution(q[order], *chances)

    def _weights(self, batch: _Batch, hypothesis: float) -> Floats:
        if not self.pooled:
            return np.full(len(batch.copies), float(batch.value == hypothesis))
        mixture = [math.log(source.copies.sum()) + batch.log_densities[source.value] for source in self._batches]
        weights: Floats = np.exp(batch.log_densities[hypothesis] - logsumexp(mixture, axis=0))
        return weights

    def _resampled(self, batch: _Batch) -> Floats:
        if batch.replicas is None:
            random = np.random.default_rng([self.settings.seed, self._batches.index(batch)])
            replicas = random.poisson(batch.copies, (REPLICAS, len(batch.copies)))
            batch.replicas = np.vstack([batch.copies, replicas])
        return batch.replicas


def _run_job(shared: tuple[Fitter, int, bool], job: _Job) -> tuple[Floats, str]:
    """A row for each toy: the statistic at each value (NaN if a fit failed), then ln L at each point."""
    fitter, index, one_sided = shared
    table, error = np.full((len(job.indices), len(job.values) + len(job.points)), np.nan), ""
    for row, toy in zip(table, job.source.fitters(fitter, job.indices), strict=True):
        row[len(job.values) :] = [toy.likelihood.log_density(x) for x in job.points]
        if job.values:
            try:
                row[: len(job.values)] = _statistics(Profile(toy, index, fit_toy(toy)), job.values, one_sided)
            except FitError as failure:
                error = str(failure)
    return table, error


def _statistics(profile: Profile, values: list[float], one_sided: bool) -> list[float]:
    for value in sorted(values, key=lambda value: abs(value - profile.estimate)):
        statistic_of(profile, value, one_sided)
    return profile.settled(lambda: [statistic_of(profile, value, one_sided)[0] for value in values])
