"""Channels with errors that their likelihood does not hold: of the fit behind sWeights, or of a simulated sample."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import FISHER
from hepprof.likelihood.parametric.binned import BinnedEvaluator
from hepprof.likelihood.parametric.evaluator import magnification
from hepprof.likelihood.parametric.unbinned import UnbinnedEvaluator, _events
from hepprof.model.first_fit import WeightedSums, covariance_from_first_fits
from hepprof.model.parametric.bin_errors import BinScatter, means_and_scores
from hepprof.model.parametric.events import Counts, Events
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
        self._simulation.check(count := self._count(self._arguments(x)))
        weight = self._simulation.signal_weight
        signal: Any = self._channel.with_data(replace(self.observed(), event_weight=weight, first_fit=None))
        draw, expected = UnbinnedEvaluator(signal, self._position).batch_sampler(x), count / weight

        def toys(random: np.random.Generator, count: int) -> list[Events]:
            batch = draw(random, count)
            return [self._simulation.toy(batch[index], expected, random) for index in range(count)]

        return toys

    def weighted_scores(self, x: Floats, data: Any, size: int) -> WeightedSums:
        """The sums are the gradient of the events' log densities by the outer parameters."""
        jacobian = np.zeros((self._size, size))
        jacobian[:, self.parameters] = np.eye(self._size) if self._chain is None else self._chain.jacobian(x)
        blocks = self._sums.outer_factors(_events, FISHER, self._arguments(x), self._named(data, None), "compiled")
        rows = magnification(data.typical_weight) * np.nan_to_num(np.hstack([block[1:] for block in blocks]))
        return data.first_fit, data.weights, lambda weights: rows @ weights @ jacobian


class ScatteredBinsEvaluator(BinnedEvaluator):
    is_density = False

    def expected(self, x: Floats) -> Counts:
        return self._bin_scatter(x).asimov

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Any]:
        toy = self._bin_scatter(x).toy
        return lambda random, count: [toy(random) for _ in range(count)]

    def _bin_scatter(self, x: Floats) -> BinScatter:
        return BinScatter(self._channel, super().expected(x), self._values(x))  # type: ignore[arg-type]

    def weighted_scores(self, x: Floats, data: Any, size: int) -> WeightedSums:
        scores = means_and_scores(self._channel, data, self._values(x))[1]  # type: ignore[arg-type]
        rows = magnification(data.typical_weight) * scores @ np.eye(size)[list(self._position.values())]
        return data.first_fit, 1.0, lambda contents: contents @ rows


def first_fit_covariance(parts: Iterable[tuple[Any, Any]], x: Floats, size: int) -> Floats:
    """What the fits behind these parts' weights add to the covariance of the gradient by the outer parameters."""
    return covariance_from_first_fits([part.weighted_scores(x, data, size) for part, data in parts])
