"""Shapes integrated over bins."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.functions import log, maximum, where
from hepprof.formula.hoisting import Hoisted
from hepprof.formula.nodes import Formula, Symbol, as_formula, call
from hepprof.likelihood.datasets import FlatBatch
from hepprof.likelihood.entry import Entry
from hepprof.likelihood.evaluation import FISHER, VALUE
from hepprof.likelihood.parametric.evaluator import ParametricEvaluator, magnification
from hepprof.likelihood.parametric.rows import BARRIER, HEADER, TOLERATED_PENALTY
from hepprof.likelihood.parametric.sums import Loss, LossOf, RowSums
from hepprof.likelihood.parametric.tables import TOTAL, WIDTH, entries_of
from hepprof.model.parameters import Parameter
from hepprof.model.parametric.channel import BinnedChannel, Expectation
from hepprof.model.parametric.events import Counts, without_traces
from hepprof.model.parametric.outline import outlined
from hepprof.model.parametric.tails import far_bin
from hepprof.model.shapes.density import ONE, ZERO
from hepprof.model.shapes.marginals import cell_columns, marginal
from hepprof.model.shapes.queries import why_undefined

_COUNT, _VARIANCE = Symbol("\0count"), Symbol("\0variance")
_UNDERFLOW = 1e-200


def _poisson(mean: Formula, count: Formula, variance: Formula, width: Formula, *unused: Formula) -> Loss:
    filled, ratio = call("not_equal", count, 0), mean / abs(count)
    # Both terms take the same rounded ratio, so that their small difference keeps its digits for huge counts.
    deviance = abs(count) * (ratio - 1) - count * log(ratio) + (abs(count) - count)
    deficit = where(~filled & (mean < 0), mean, 0)
    penalty = deficit * deficit / (2 * width)
    return Loss(
        value=where(filled, deviance, mean + penalty),
        inner=mean,
        root=where(filled, 1 / mean, 1),
        slope=where(filled, mean - count, 1 + deficit / width),
        weight=where(filled, count, (mean < 0) / width),
        information=where(filled, mean, 1 / maximum(mean, width)),
        extras=[(penalty, ZERO), (ZERO, ZERO)],  # bins need no test points
    )


def _at_centres(mean: Formula, count: Formula, variance: Formula, width: Formula, total: Formula, *_: Formula) -> Loss:
    """Densities at the bins' centres do not add up to the expected total, which takes their place."""
    loss = _poisson(mean, count, variance, width)
    slope = loss.slope - where(call("not_equal", count, 0), mean, 1)
    return loss._replace(value=loss.value - mean, slope=slope, once=total)


def _with_tails(loss_of: LossOf) -> LossOf:
    """For a mean of `factor` exp(level). The level comes last, and is 0 but in filled bins whose mean underflows."""

    def with_tails(factor: Formula, count: Formula, *others: Formula) -> Loss:
        loss, level = loss_of(factor, count, *others), others[-1]
        is_far = call("not_equal", level, 0)
        return loss._replace(
            value=where(is_far, -count * (1 + level + log(factor / abs(count))), loss.value),
            slope=where(is_far, -count, loss.slope),
            information=where(is_far, 0, loss.information),
        )

    return with_tails


_WITH_TAILS = {loss: _with_tails(loss) for loss in (_poisson, _at_centres)}


def _scatter(mean: Formula, count: Formula, variance: Formula, *unused: Formula) -> Loss:
    return Loss(ZERO, mean, where(variance > 0, 1 / mean, 0), ZERO, ZERO, information=variance)


def _mean(formulas: Sequence[Formula]) -> Outputs:
    return Outputs([formulas[6]])


@lru_cache(maxsize=1024)
def _formulas(expectation: Expectation, axes: tuple[str, ...]) -> tuple[Graph, LossOf]:
    means = (term.weight * expectation.cell_share(term, axes) for term in expectation.mixture.terms())
    scale = ONE if expectation.extended else TOTAL * expectation.per_fitted_event
    mean, total = sum(means, ZERO) * scale, as_formula(TOTAL)
    if expectation.extended and expectation.at_centres:
        total = marginal(expectation.mixture, expectation.region)
    loss, others = _at_centres if expectation.at_centres else _poisson, [_COUNT, _VARIANCE, WIDTH, total, TOTAL, mean]
    if (tail := far_bin(expectation)) is None:
        return Graph([mean, *others]), loss
    is_far = (abs(mean) < _UNDERFLOW) & call("not_equal", _COUNT, 0)
    return Graph([where(is_far, tail[0] * scale, mean), *others, where(is_far, tail[1], 0)]), _WITH_TAILS[loss]


@lru_cache(maxsize=1024)
def _layout(expectation: Expectation, axes: tuple[str, ...]) -> tuple[RowSums, LossOf, Hoisted]:
    """The sums and their loss, and the parts of those that no parameter changes."""
    outline, arguments = outlined(expectation)
    graph, loss = _formulas(outline, axes)
    fixed = Hoisted(
        graph.substituted(arguments), lambda s: isinstance(s, Parameter) or s in (_COUNT, _VARIANCE, WIDTH, TOTAL)
    )
    return RowSums(fixed.graph), loss, fixed


def _counts(weight: float | None, flat: Floats) -> Counts:
    values = flat[HEADER:]
    return Counts(values, None if weight is None or not flat[0] else weight * values)


class BinnedEvaluator(ParametricEvaluator):
    """Its data are `Counts`."""

    def __init__(self, channel: BinnedChannel, position: Mapping[str, int]) -> None:
        sums, self._loss, fixed = _layout(channel.expectation, tuple(axis.name for axis in channel.axes))
        super().__init__(channel, sums, position)
        self.measured_numbers = None if channel.expectation.at_centres else len(channel.data.values)
        self._bins = self._kept("bins", partial(cell_columns, channel.axes, channel.edges, channel.fitted))
        self._columns = self._kept("columns", partial(fixed.extended, self._bins, "numpy"))

    def _named(self, data: Counts, width: float = BARRIER) -> dict[str, Any]:
        numbers = {_VARIANCE.name: 0.0, TOTAL.name: data.total, WIDTH.name: width}
        return {**self._columns, _COUNT.name: data.values, **numbers}

    def _pass(self, arguments: Floats, data: Counts, order: int, width: float = BARRIER) -> tuple[Floats, float]:
        sums = self._sums(self._loss, order, arguments, self._named(data, width), "compiled")
        return sums, sums[-2]

    def entries(self, data: Counts) -> list[Entry] | None:
        return self._kept("entries", lambda: entries_of(self._sums, (self._loss,), self._named(data), [_COUNT.name]))

    def flat(self, data: Counts) -> Floats:
        return np.concatenate([[data.total, magnification(data.typical_weight)], data.values])

    def _penalty(self, x: Floats, data: Counts) -> float:
        if data.values.all():
            return 0.0
        return float(self._sums(_poisson, VALUE, self._arguments(x), self._named(data), "auto")[-2])

    def _scatter(self, arguments: Floats, data: Counts) -> Floats:
        return self._sums(_scatter, FISHER, arguments, self._named(data) | {_VARIANCE.name: data.variances}, "auto")

    def _means(self, x: Floats, data: Counts) -> Floats:
        return np.asarray(self._sums.values(_mean, self._arguments(x), self._named(data))[0])

    def _possible_means(self, x: Floats) -> Floats:
        means = self._means(x, self.observed())
        if not (means.clip(None, 0) ** 2).sum() / (2 * BARRIER) <= TOLERATED_PENALTY:
            cause = self.why_impossible(x, Counts((means > 0).astype(np.float64)))
            raise ModelError(f"no data can be made at these parameter values: {cause}")
        return without_traces(means.clip(0))

    def expected(self, x: Floats) -> Counts:
        means, weight = self._possible_means(x), self.observed().typical_weight
        return Counts(means, None if weight is None or not means.any() else weight * means)

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], FlatBatch]:
        observed, extended = self.observed(), self._channel.expectation.extended
        weight = observed.typical_weight or 1.0
        means, size = self._possible_means(x) / weight, max(round(observed.total / weight), 1)

        def draw(random: np.random.Generator, count: int) -> FlatBatch:
            shape = (count, len(means))
            drawn = random.poisson(means, shape) if extended else random.multinomial(size, means / means.sum(), count)
            counts = weight * drawn.astype(np.float64)
            totals = counts.sum(axis=1)
            factors = np.where(totals > 0, magnification(observed.typical_weight), 1.0)
            return FlatBatch.of_rows(
                np.column_stack([totals, factors, counts]), partial(_counts, observed.typical_weight)
            )

        return draw

    def why_impossible(self, x: Floats, data: Counts) -> str | None:
        means, owner = self._means(x, data), f"channel {self._channel.name!r}"
        if np.isnan(means).any():
            cause = why_undefined(self._channel.expectation.mixture, self._values(x))
            return f"{owner}: {cause or 'the expected counts are undefined'}"
        for index in np.flatnonzero(np.where(data.values != 0, means <= 0, means < -BARRIER))[:1]:
            ends = [f"{column[index]:g}" for column in self._bins.values()]
            place = " × ".join(f"[{low}, {high}]" for low, high in zip(ends[::2], ends[1::2], strict=True))
            return f"{owner} expects {means[index]:g} events in the bin {place}, which holds {data.values[index]:g}"
        return None
