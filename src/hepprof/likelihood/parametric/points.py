"""A formula at points: against measured values, or against the outcomes of trials."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula, Symbol, substitute
from hepprof.formula.rows import FormulaRows
from hepprof.likelihood.datasets import FlatBatch
from hepprof.likelihood.entry import Entry
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE, Evaluation, Evaluator
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.likelihood.parametric.binned import _poisson
from hepprof.likelihood.parametric.evaluator import ParametricEvaluator
from hepprof.likelihood.parametric.rows import BARRIER, HEADER, TOLERATED_PENALTY
from hepprof.likelihood.parametric.sums import Loss, LossOf, RowSums
from hepprof.likelihood.parametric.tables import TOTAL, WIDTH, entries_of
from hepprof.likelihood.terms import gaussian_entry
from hepprof.model.parametric.points import CurveChannel, EfficiencyChannel, PointsChannel
from hepprof.model.shapes.density import ONE, ZERO

_FIRST, _SECOND = Symbol("\0first"), Symbol("\0second")
_MOST_COUPLED = 50  # points in a compiled pass; with more, BLAS gains more than that saves


def _gaussian(mean: Formula, value: Formula, precision: Formula, *unused: Formula) -> Loss:
    slope = precision * (mean - value)
    return Loss(slope * (mean - value) / 2, mean, ONE, slope, precision, precision, extras=[(ZERO, ZERO)] * 2)


def _binomial(efficiency: Formula, passed: Formula, failed: Formula, width: Formula, *unused: Formula) -> Loss:
    """Those that passed and those that failed are two Poisson counts, whose means have a fixed sum."""
    trials = passed + failed
    one, two = (
        _poisson(trials * efficiency, passed, ZERO, width),
        _poisson(trials * (1 - efficiency), failed, ZERO, width),
    )
    weight = one.weight * one.root * one.root + two.weight * two.root * two.root
    slope, extras = (
        one.slope * one.root - two.slope * two.root,
        [(one.extras[0][0] + two.extras[0][0], ZERO), (ZERO, ZERO)],
    )
    return Loss(one.value + two.value, efficiency, trials, slope, weight, weight, extras=extras)


class Predictions:
    """A channel's prediction at each point, with the methods of `ParameterFunctions`."""

    def __init__(self, channel: CurveChannel, position: Mapping[str, int]) -> None:
        self._names = sorted(channel.parameter_names(), key=position.__getitem__)
        self.parameters = np.array([position[name] for name in self._names], dtype=np.intp)
        mean, self._columns = channel.mean()
        self._rows = FormulaRows(mean, self._names, channel.size)

    def _named(self, x: Floats) -> dict[str, Any]:
        return dict(zip(self._names, x[self.parameters], strict=True)) | self._columns

    def values(self, x: Floats) -> Floats:
        return self._rows.values(self._named(x))

    def jacobian(self, x: Floats) -> Floats:
        return self._rows.jacobian(self._named(x))

    def weighted_hessian(self, x: Floats, weights: Floats) -> Floats:
        return self._rows.weighted_hessian(self._named(x), weights)


class CurveEvaluator(Evaluator):
    """Correlated points, or points with a formula each. The others are summed by compiled loops."""

    def __init__(self, channel: Any, position: Mapping[str, int]) -> None:
        self._channel, self.measured_numbers, is_listed = channel, channel.size, len(channel.predictions) > 1
        self.means = ParameterFunctions(channel.predictions, position) if is_listed else Predictions(channel, position)
        self.parameters = self.means.parameters

    def observed(self) -> Any:
        return self._channel.data

    def add(self, total: Evaluation, data: Any) -> None:
        pulls = self._whitened((self.means.values(total.x) - data.values)[:, None])[:, 0]
        total.value += float(pulls @ pulls) / 2
        if total.order >= GRADIENT:
            slopes = self._whitened(self.means.jacobian(total.x))
            total.gradient[self.parameters] += pulls @ slopes
        if total.order >= FISHER:
            total.add_curvature(slopes.T @ slopes, self.parameters)
        if total.order == HESSIAN:
            weights = self._whitened(pulls[:, None], "T")[:, 0]
            total.add_curvature(self.means.weighted_hessian(total.x, weights), self.parameters)

    def entries(self, data: Any) -> list[Entry] | None:
        channel = self._channel
        if channel.size > _MOST_COUPLED:
            return None
        if len(means := channel.predictions) == 1:
            mean, columns = channel.mean()
            means = [
                substitute(mean, {k: float(own[row]) for k, own in columns.items()}) for row in range(channel.size)
            ]
        whitening = self._whitened(np.eye(channel.size))
        return [gaussian_entry(means, whitening.T @ whitening)]

    def _whitened(self, columns: Floats, transposed: Any = "N") -> Floats:
        if self._channel.root is None:
            return np.asarray(columns / np.sqrt(self._channel.data.variances)[:, None])
        from scipy.linalg import solve_triangular

        return np.asarray(solve_triangular(self._channel.root, columns, transposed, lower=True, check_finite=False))

    def flat(self, data: Any) -> Floats:
        return np.append(np.ones(HEADER), data.values)

    def _possible_means(self, x: Floats) -> Floats:
        data = self._channel.holding(self._channel.expected(means := self.means.values(x)))
        if cause := self.why_impossible(x, data):
            raise ModelError(f"no data can be made at these parameter values: {cause}")
        return means

    def expected(self, x: Floats) -> Any:
        return self._channel.holding(self._channel.expected(self._possible_means(x)))

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], FlatBatch]:
        draw, unflatten = partial(self._channel.drawn, self._possible_means(x)), partial(_unflattened, self._channel)
        return lambda random, n: FlatBatch.of_rows(np.hstack([np.ones((n, HEADER)), draw(random, n)]), unflatten)

    def as_model_data(self, data: Any) -> Mapping[str, Any]:
        return {self._channel.name: data}

    def why_impossible(self, x: Floats, data: Any) -> str | None:
        means, channel = self.means.values(x), self._channel
        wrong = ~np.isfinite(means)
        if isinstance(channel, EfficiencyChannel):
            passed, failed = np.split(data.values, 2)
            wrong |= (means <= 0) & (passed > 0) | (means >= 1) & (failed > 0)
            wrong |= (channel.total * (means - means.clip(0, 1))) ** 2 > 2 * BARRIER * TOLERATED_PENALTY
        for row in np.flatnonzero(wrong)[:1]:
            return f"channel {channel.name!r} predicts {means[row]:g} at point {np.flatnonzero(channel.kept)[row]}"
        return None

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        owner, means = f"channel {self._channel.name!r}", self.means.values(x)
        found = [("left_out", f"{owner}: {data.left_out:,} points lie outside the range")] * bool(data.left_out)
        if isinstance(self._channel, EfficiencyChannel) and (abs(means - means.clip(0, 1)) > 1e-12).any():
            found.append(("zero_density", f"{owner}: the efficiency is held at 0 or 1 at some point"))
        return found


def _unflattened(channel: CurveChannel, flat: Floats) -> Any:
    return channel.holding(flat[HEADER:])


class _Compiled(ParametricEvaluator, CurveEvaluator):
    """Independent points that share a formula."""

    remarks, remarks_at = CurveEvaluator.remarks, CurveEvaluator.remarks_at  # type: ignore[assignment]

    def __init__(self, channel: Any, position: Mapping[str, int]) -> None:
        CurveEvaluator.__init__(self, channel, position)
        (mean, self._columns), self._are_trials = channel.mean(), isinstance(channel, EfficiencyChannel)
        ParametricEvaluator.__init__(self, channel, RowSums(Graph([mean, _FIRST, _SECOND, WIDTH, TOTAL])), position)
        self._loss: LossOf = _binomial if self._are_trials else _gaussian
        self._own = [_FIRST.name, _SECOND.name] if self._are_trials else [_FIRST.name]
        self._columns = self._columns | ({} if self._are_trials else {_SECOND.name: 1 / channel.data.variances})

    def _named(self, data: Any, width: float = BARRIER) -> dict[str, Any]:
        own = dict(zip(self._own, np.split(np.ascontiguousarray(data.values), len(self._own)), strict=True))
        return {**self._columns, **own, TOTAL.name: 1.0, WIDTH.name: width}

    def _pass(self, arguments: Floats, data: Any, order: int, width: float = BARRIER) -> tuple[Floats, float]:
        sums = self._sums(self._loss, order, arguments, self._named(data, width), "compiled")
        return sums, sums[-2]

    def entries(self, data: Any) -> list[Entry] | None:
        return entries_of(self._sums, (self._loss,), self._named(data), self._own)

    def _penalty(self, x: Floats, data: Any) -> float:
        return float(self._sums(self._loss, VALUE, self._arguments(x), self._named(data), "numpy")[-2])

    def _scatter(self, arguments: Floats, data: Any) -> Floats:
        return self._pass(arguments, data, FISHER)[0]


def curve_evaluator(channel: CurveChannel, position: Mapping[str, int]) -> CurveEvaluator:
    is_coupled = len(channel.predictions) > 1 or (isinstance(channel, PointsChannel) and channel.root is not None)
    return (CurveEvaluator if is_coupled else _Compiled)(channel, position)
