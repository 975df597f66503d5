"""Shapes integrated over bins."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.functions import log, maximum, where
from hepprof.formula.nodes import Formula, Symbol, call
from hepprof.likelihood.compiled.wiring import Piece
from hepprof.likelihood.evaluation import FISHER, VALUE
from hepprof.likelihood.parametric.evaluator import TOLERATED_PENALTY, WALL, ParametricEvaluator
from hepprof.likelihood.parametric.sums import Loss, RowSums
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.channel import BinnedChannel, Expectation
from hepprof.model.parametric.events import Counts
from hepprof.model.shapes.density import ZERO
from hepprof.model.shapes.marginals import cell_columns, cell_region, term_marginal
from hepprof.model.shapes.queries import why_undefined

_COUNT, _VARIANCE, _TOTAL = Symbol("\0count"), Symbol("\0variance"), Symbol("\0total")
_WALL = Symbol("\0wall")


def _poisson(mean: Formula, count: Formula, variance: Formula, wall: Formula) -> Loss:
    filled, ratio = call("not_equal", count, 0), mean / abs(count)
    # Both terms take the same rounded ratio, so that their small difference keeps its digits for huge counts.
    deviance = abs(count) * (ratio - 1) - count * log(ratio) + (abs(count) - count)
    deficit = where(~filled & (mean < 0), mean, 0)
    penalty = deficit * deficit / (2 * wall)
    return Loss(
        value=where(filled, deviance, mean + penalty),
        inner=mean,
        root=where(filled, 1 / mean, 1),
        pull=where(filled, mean - count, 1 + deficit / wall),
        weight=where(filled, count, (mean < 0) / wall),
        information=where(filled, mean, 1 / maximum(mean, wall)),
        extras=[(penalty, ZERO)],
    )


def _scatter(mean: Formula, count: Formula, variance: Formula, wall: Formula) -> Loss:
    return Loss(ZERO, mean, where(variance > 0, 1 / mean, 0), ZERO, ZERO, information=variance)


@lru_cache(maxsize=1024)
def _layout(expectation: Expectation, axes: tuple[str, ...]) -> tuple[RowSums, Graph, dict[str, Graph]]:
    """The sums, the expected counts, and by name the columns of those shapes that have no parameters."""
    mean = ZERO
    fixed: dict[str, Graph] = {}
    for term in expectation.mixture.terms():
        share = term_marginal(term, {**expectation.region, **cell_region(axes)})
        if not parameters_in([share]):
            column = Symbol(f"\0share {len(fixed)}")
            fixed[column.name], share = Graph([share]), column
        mean = mean + term.weight * share
    if not expectation.extended:
        mean = mean * (_TOTAL * expectation.per_fitted_event)
    return RowSums([mean, _COUNT, _VARIANCE, _WALL]), Graph([mean]), fixed


class BinnedEvaluator(ParametricEvaluator):
    """Its data are `Counts`."""

    def __init__(self, channel: BinnedChannel, position: Mapping[str, int]) -> None:
        sums, self._mean, fixed = _layout(channel.expectation, tuple(axis.name for axis in channel.axes))
        super().__init__(channel, sums, position)
        self._bins = cell_columns(channel.axes, channel.edges, channel.fitted)
        self._columns = self._bins | {name: share.values(self._bins)[0] for name, share in fixed.items()}

    def _named(self, data: Counts) -> dict[str, Any]:
        numbers = {_VARIANCE.name: 0.0, _TOTAL.name: data.total, _WALL.name: WALL}
        return {**self._columns, _COUNT.name: data.values, **numbers}

    def _pass(self, arguments: Floats, data: Counts, order: int, wall: float = WALL) -> tuple[Floats, float]:
        sums = self._sums(_poisson, order, arguments, self._named(data) | {_WALL.name: wall}, self._route)
        return sums, sums[-1]

    def piece(self, data: Counts) -> Piece | None:
        return self._piece(data, _poisson, self._named(data), 0.0, clear=False)

    def _penalty(self, arguments: Floats, data: Counts) -> float:
        return 0.0 if data.values.all() else self._pass(arguments, data, VALUE)[1]

    def _scatter(self, arguments: Floats, data: Counts) -> Floats:
        named = self._named(data) | {_VARIANCE.name: data.variances}
        return self._sums(_scatter, FISHER, arguments, named, self._route)

    def _means(self, x: Floats, data: Counts) -> Floats:
        return np.asarray(self._mean.values(self._values(x) | self._named(data))[0])

    def _possible_means(self, x: Floats) -> Floats:
        means = self._means(x, self.observed())
        if not (means.clip(None, 0) ** 2).sum() / (2 * WALL) <= TOLERATED_PENALTY:
            cause = self.why_impossible(x, Counts((means > 0).astype(np.float64)))
            raise ModelError(f"no data can be made at these parameter values: {cause}")
        return means.clip(0)

    def expected(self, x: Floats) -> Counts:
        means, weight = self._possible_means(x), self.observed().typical_weight
        return Counts(means, None if weight is None or not means.any() else weight * means)

    def sampler(self, x: Floats) -> Callable[[np.random.Generator], Counts]:
        observed, extended = self.observed(), self._channel.expectation.extended
        weight = observed.typical_weight or 1.0
        means, size = self._possible_means(x) / weight, max(round(observed.total / weight), 1)

        def draw(random: np.random.Generator) -> Counts:
            drawn = random.poisson(means) if extended else random.multinomial(size, means / means.sum())
            counts = weight * np.asarray(drawn, dtype=np.float64)
            return Counts(counts, None if observed.variances is None or not counts.any() else weight * counts)

        return draw

    def why_impossible(self, x: Floats, data: Counts) -> str | None:
        means, owner = self._means(x, data), f"channel {self._channel.name!r}"
        if np.isnan(means).any():
            cause = why_undefined(self._channel.expectation.mixture, self._values(x))
            return f"{owner}: {cause or 'the expected counts are undefined'}"
        for index in np.flatnonzero(np.where(data.values != 0, means <= 0, means < -WALL))[:1]:
            ends = [f"{column[index]:g}" for column in self._bins.values()]
            place = " × ".join(f"[{low}, {high}]" for low, high in zip(ends[::2], ends[1::2], strict=True))
            return f"{owner} expects {means[index]:g} events in the bin {place}, which holds {data.values[index]:g}"
        return None
