"""Formulas of parameters and of the yields of template channels, with their first and second derivatives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.nodes import Formula
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, VALUE, Evaluation, Evaluator
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.model.checks import copy_with
from hepprof.model.histograms import Histogram
from hepprof.model.templates.bin_parameters import BinParameters
from hepprof.model.templates.samples import Sample
from hepprof.model.yields import TemplateYield, Tie, parameters_behind, yields_in

_UNIT_WEIGHT = np.ones(1)
_PEDESTAL, _PEDESTAL_SIZE = "(pedestal)", 1e3  # times the events of a channel's templates


class _Yield:
    """Without any observed event, -ln L is the expected number of events. So the templates' own kernel gives it.

    Each bin stands on a pedestal, since what is counted may be negative, and the kernel refuses that.
    """

    def __init__(self, counted: TemplateYield, columns: Mapping[str, int]) -> None:
        from hepprof.likelihood.templates.evaluator import TemplateEvaluator

        channels, self._pedestal = [], 0.0
        for channel in counted.channels:
            height = _PEDESTAL_SIZE * (1 + sum(abs(sample.nominal).max() for sample in channel.samples))
            layout, pedestal = channel.bin_parameters, Histogram(np.full(channel.data.values.shape, height))
            empty: dict[str, Any] = {_PEDESTAL: []}
            layout = BinParameters(layout.factors | empty, layout.shifts | empty, formulas=layout.formulas)
            samples = (*channel.samples, Sample(_PEDESTAL, pedestal))
            channels.append(copy_with(channel, samples=samples, bin_parameters=layout))
            self._pedestal += pedestal.values.sum()
        own = {name: index for index, name in enumerate(counted.parameters)}
        self._templates = TemplateEvaluator(channels, counted.parameters, own, {})
        self.columns = np.array([columns[name] for name in own], dtype=np.intp)

    def at(self, values: Floats, order: int) -> Evaluation:
        point = Evaluation(own := values[self.columns], own, len(own), order, None)
        self._templates.add(point, self._templates.observed())
        point.value -= self._pedestal
        return point


class QuantityFunctions:
    """Like `ParameterFunctions`, for formulas that may hold yields. Derivatives cover only `parameters`."""

    def __init__(self, formulas: Sequence[Formula], position: Mapping[str, int]) -> None:
        names, yields = sorted(parameters_behind(formulas), key=position.__getitem__), yields_in(formulas)
        self.parameters = np.array([position[name] for name in names], dtype=np.intp)
        columns = {name: index for index, name in enumerate([*names, *(one.name for one in yields)])}
        self._outer, self._yields = ParameterFunctions(formulas, columns), [_Yield(one, columns) for one in yields]

    def values(self, x: Floats) -> Floats:
        return self._outer.values(self._inputs(x, VALUE)[0])

    def jacobian(self, x: Floats) -> Floats:
        """One row for each formula."""
        inputs, points = self._inputs(x, GRADIENT)
        return self._outer.jacobian(inputs) @ self._slopes(points)

    def weighted_hessian(self, x: Floats, weights: Floats) -> Floats:
        """The sum of the formulas' second derivatives, each times its weight."""
        return self.weighted(x, weights, HESSIAN)[2]

    def weighted(self, x: Floats, weights: Floats, order: int) -> tuple[float, Floats, Floats]:
        """That sum with its gradient and curvature, in one pass. The Fisher curvature takes the yields as straight."""
        inputs, points = self._inputs(x, order if order == HESSIAN else GRADIENT)
        slopes, by_inputs = self._slopes(points), np.zeros(len(inputs))
        by_inputs[self._outer.parameters] = by_used = weights @ self._outer.jacobian(inputs)
        curvature = np.empty((0, 0))
        if order >= FISHER:
            curvature = slopes.T @ self._outer.weighted_hessian(inputs, weights) @ slopes
        for one, point, weight in zip(self._yields, points, by_inputs[len(self.parameters) :], strict=True):
            if order == HESSIAN:
                curvature[np.ix_(one.columns, one.columns)] += weight * np.asarray(point.own_curvature())
        return float(weights @ self._outer.values(inputs)), by_used @ slopes, curvature

    def _inputs(self, x: Floats, order: int) -> tuple[Floats, list[Evaluation]]:
        """The parameters' values followed by the yields, and the yields with their derivatives."""
        points = [one.at(x[self.parameters], order) for one in self._yields]
        return np.append(x[self.parameters], [point.value for point in points]), points

    def _slopes(self, points: Sequence[Evaluation]) -> Floats:
        """Of the inputs that the formulas use, by the parameters."""
        size, used = len(self.parameters), self._outer.parameters
        slopes = np.zeros((len(used), size))
        slopes[np.flatnonzero(used < size), used[used < size]] = 1.0
        for row, (one, point) in enumerate(zip(self._yields, points, strict=True), len(used) - len(points)):
            slopes[row, one.columns] = point.gradient
        return slopes


class TieEvaluator(Evaluator):
    """A tie that holds yields. Like any penalty it has no data."""

    def __init__(self, tie: Tie, position: Mapping[str, int]) -> None:
        self._name, self._function = tie.name, QuantityFunctions([tie.formula], position)
        self.parameters = self._function.parameters

    def observed(self) -> Floats:
        return np.zeros(0)

    def add(self, total: Evaluation, data: Floats) -> None:
        if total.order == VALUE:
            total.value += self._function.values(total.x)[0]
            return
        value, gradient, curvature = self._function.weighted(total.x, _UNIT_WEIGHT, total.order)
        total.value += value
        total.gradient[self.parameters] += gradient
        if total.order >= FISHER:
            total.add_curvature(curvature, self.parameters)

    def expected(self, x: Floats) -> Floats:
        return self.observed()

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Floats]:
        return lambda random, count: np.zeros((count, 0))

    def as_model_data(self, data: Floats) -> Mapping[str, Any]:
        return {}

    def why_impossible(self, x: Floats, data: Floats) -> str | None:
        return None if np.isfinite(self._function.values(x)[0]) else f"{self._name} is undefined"
