"""Unbinned channels whose weights come from an earlier fit, such as sWeights."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import GRADIENT, Evaluation, Evaluator
from hepprof.likelihood.parametric.evaluator import magnification
from hepprof.likelihood.parametric.unbinned import UnbinnedEvaluator
from hepprof.model.parametric.events import Events
from hepprof.model.weights.first_fit import covariance_from_first_fits
from hepprof.model.weights.simulation import WeightedSimulation


class WeightedEvaluator(UnbinnedEvaluator):
    """Its toys and Asimov sets hold the background that the weights subtract."""

    is_density = False

    @cached_property
    def _simulation(self) -> WeightedSimulation:
        return WeightedSimulation(self._channel.name, self.observed())

    def expected(self, x: Floats) -> Events:
        return self._simulation.asimov(super().expected(x))

    def toy_size(self, x: Floats) -> int:
        return 4 * int(self.observed().first_fit.slopes.size)

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Any]:
        weight = self._simulation.signal_weight
        signal: Any = self._channel.with_data(replace(self.observed(), event_weight=weight, first_fit=None))
        draw, expected = UnbinnedEvaluator(signal, self._position).batch_sampler(x), self._count(x) / weight

        def toys(random: np.random.Generator, count: int) -> list[Events]:
            batch = draw(random, count)
            return [self._simulation.toy(batch[index], expected, random) for index in range(count)]

        return toys

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        return [*super().remarks(x, data), *getattr(data.first_fit, "remarks", ())]


def first_fit_covariance(parts: Iterable[tuple[Evaluator, Any]], x: Floats, size: int) -> Floats:
    """What the fits behind these parts' weights add to the covariance of the gradient by the outer parameters."""

    def gradient(evaluator: Evaluator, data: Events, weights: Floats) -> Floats:
        total = Evaluation(x, x, size, GRADIENT, None)
        evaluator.add(total, replace(data, weights=weights, event_weight=None))
        return total.gradient[:size]

    def scores(evaluator: Evaluator, data: Any, centre: Floats, weights: Floats) -> Floats:
        """The gradient is linear in the weights. A small step keeps their sum positive."""
        step = 1e-3 * abs(data.total) / (abs(weights).sum() or 1.0)
        moved = gradient(evaluator, data, data.weights + step * weights) - centre
        return np.asarray(magnification(data.typical_weight) * moved / step)

    return covariance_from_first_fits(
        [(d.first_fit, d.weights, partial(scores, part, d, gradient(part, d, d.weights))) for part, d in parts]
    )
