"""Pseudo-experiments and their likelihood, in NumPy and SciPy alone: nothing here comes from hepprof."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

Floats = NDArray[np.float64]
# The expected significance of each truth. The strong signals also supply the null's rare outcomes.
SIGNIFICANCES = (0.0, 0.8, 1.7, 3.2)


def no_measurements(_: Floats) -> Floats:
    return np.zeros(0)


@dataclass(frozen=True)
class Experiment:
    """Poisson counts and unit Gaussian measurements, as functions of the parameters. The first is of interest.

    Attributes:
        null: The true parameters without a signal.
        counts: The expected counts, those of control regions and of simulated events included.
        model: Builds the hepprof model of one outcome, from its counts and its measurements.
        measurements: The expected measurements.
        largest: The upper end of the range of the parameter of interest.
        positive: The positions of the nuisance parameters that cannot be negative.
    """

    null: Floats
    counts: Callable[[Floats], Floats]
    model: Callable[[Floats, Floats], Any]
    measurements: Callable[[Floats], Floats] = no_measurements
    largest: float = 1e3
    positive: Sequence[int] = ()

    def log_likelihood(self, x: Floats, counts: Floats, measured: Floats) -> Floats:
        """Up to a constant, for outcomes along the last axis."""
        expected = self.counts(x).clip(1e-300)
        poisson = (special.xlogy(counts, expected) - expected).sum(axis=-1)
        return np.asarray(poisson - ((measured - self.measurements(x)) ** 2).sum(axis=-1) / 2)

    def truths(self) -> list[Floats]:
        """The null, and signals of rising significance with the nuisance parameters that hide them best."""
        found = [self.null]
        for target in SIGNIFICANCES[1:]:
            signal = 0.95 * self.largest
            if self._shortfall(signal, target) < 0:
                signal = optimize.brentq(self._shortfall, 1e-6, signal, (target,), rtol=1e-3)
            found.append(self._nearest_to_null(signal))
        return found

    def outcomes(self, truths: list[Floats], size: int, random: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Counts and measurements drawn from all truths alike, and by (truth, outcome) their weights under each."""
        expected = np.repeat([self.counts(x) for x in truths], size // len(truths), axis=0)
        centres = np.repeat([self.measurements(x) for x in truths], size // len(truths), axis=0)
        bins = expected.shape[1]
        uniform = stats.qmc.Sobol(bins + centres.shape[1], seed=random).random(size).clip(1e-9, 1 - 1e-9)
        counts, measured = stats.poisson.ppf(uniform[:, :bins], expected), centres + special.ndtri(uniform[:, bins:])
        logs = np.array([self.log_likelihood(x, counts, measured) for x in truths])
        return counts, measured, len(truths) * special.softmax(logs, axis=0)

    def _divergence(self, truth: Floats, other: Floats) -> float:
        asimov = self.counts(truth), self.measurements(truth)
        return float(self.log_likelihood(truth, *asimov) - self.log_likelihood(other, *asimov))

    def _nearest_to_null(self, signal: float) -> Floats:
        if len(self.null) == 1:
            return np.array([signal])
        scales = np.maximum(abs(self.null[1:]), 1.0)
        bounds = [(1e-6 if index in self.positive else None, None) for index in range(1, len(self.null))]
        with np.errstate(all="ignore"):
            best = optimize.minimize(
                lambda u: self._divergence(self.null, np.r_[signal, u * scales]), self.null[1:] / scales, bounds=bounds
            )
        return np.asarray(np.r_[signal, best.x * scales])

    def _shortfall(self, signal: float, target: float) -> float:
        return target**2 - 2 * self._divergence(self._nearest_to_null(signal), self.null)
