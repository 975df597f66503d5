"""Unbinned channels whose weights come from an earlier fit, such as sWeights."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import FISHER
from hepprof.likelihood.parametric.evaluator import magnification
from hepprof.likelihood.parametric.unbinned import UnbinnedEvaluator, _events
from hepprof.model.first_fit import covariance_from_first_fits
from hepprof.model.parametric.events import Events
from hepprof.model.parametric.weighted_toys import WeightedSimulation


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
        self._simulation.check(self._count(x))
        weight = self._simulation.signal_weight
        signal: Any = self._channel.with_data(replace(self.observed(), event_weight=weight, first_fit=None))
        draw, expected = UnbinnedEvaluator(signal, self._position).batch_sampler(x), self._count(x) / weight

        def toys(random: np.random.Generator, count: int) -> list[Events]:
            batch = draw(random, count)
            return [self._simulation.toy(batch[index], expected, random) for index in range(count)]

        return toys

    def remarks(self, x: Floats, data: Any) -> list[tuple[str, str]]:
        return [*super().remarks(x, data), *getattr(data.first_fit, "remarks", ())]

    def scores(self, x: Floats, data: Events, size: int) -> Callable[[Floats], Floats]:
        """The gradient of the events' log densities by the outer parameters, summed with any weights."""
        jacobian = np.zeros((self._size, size))
        jacobian[:, self.parameters] = np.eye(self._size) if self._chain is None else self._chain.jacobian(x)
        blocks = self._sums.outer_factors(_events, FISHER, self._arguments(x), self._named(data, None), "compiled")
        rows = magnification(data.typical_weight) * np.nan_to_num(np.hstack([block[1:] for block in blocks]))
        return lambda weights: rows @ weights @ jacobian


def first_fit_covariance(parts: Iterable[tuple[Any, Any]], x: Floats, size: int) -> Floats:
    """What the fits behind these parts' weights add to the covariance of the gradient by the outer parameters."""
    return covariance_from_first_fits([(d.first_fit, d.weights, part.scores(x, d, size)) for part, d in parts])
