"""Feldman-Cousins intervals: the values whose own toys often fit worse than the data do."""

import math

import numpy as np
from scipy.special import ndtri

from hepprof.arrays import Floats
from hepprof.errors import FitError
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.limits.toys.ensemble import REPLICAS, Ensemble, ToySettings

DEFAULT_TOYS = 2000
_MAX_ROUNDS = 30
# Tested distances from the best fit, in units of the profile interval's; and the precision, in the same units.
# With discrete data the p-value jumps up and down, but toys are cheap.
_SMOOTH = (np.array([0.75, 1.0, 1.3]), 0.1)
_DISCRETE = (np.linspace(0.1, 3.0, 59), 2e-3)


def feldman_cousins(
    test: Hypotheses, settings: ToySettings, cl: float, guesses: tuple[float, float]
) -> tuple[Floats, Ensemble]:
    """Both ends, each as its estimate followed by bootstrap replicas. `guesses` is the profile interval."""
    ensemble, estimate = Ensemble(test, settings), test.data.estimate
    edges = float(test.fitter.lower[test.index]), float(test.fitter.upper[test.index])
    central = min(guesses[1], estimate + test.data.width)
    count = ensemble.default_count(DEFAULT_TOYS, central)
    distances, precision = _DISCRETE if ensemble.pooled and ensemble.is_discrete(central) else _SMOOTH
    sides = [_Side(estimate, guess, edge, distances) for guess, edge in zip(guesses, edges, strict=True)]
    for _ in range(_MAX_ROUNDS):
        values = [value for side in sides for value in side.pending]
        if not values:
            return np.array(np.broadcast_arrays(*(side.end(1 - cl) for side in sides))), ensemble
        for side in sides:
            for value in side.generators() if ensemble.pooled else side.pending:
                if test.observed(value)[0] < math.inf:
                    ensemble.draw(value, count // 3 if ensemble.pooled else count)
        possible = [value for value in values if test.observed(value)[0] < math.inf]
        distributions = ensemble.distributions(possible, other=None)
        p_values = dict.fromkeys(values, np.zeros(1 + REPLICAS))
        p_values |= {v: d.tails(test.observed(v)[0])[0] for v, d in zip(possible, distributions, strict=True)}
        for side in sides:
            side.learn(p_values, 1 - cl, precision, 12 if len(distances) > 3 else 1)
    raise FitError(f"the Feldman-Cousins interval of {test.parameter!r} does not close")


class _Side:
    """The search for the outermost accepted value between the best fit and one edge of the range."""

    def __init__(self, estimate: float, guess: float, edge: float, distances: Floats) -> None:
        self.estimate, self.edge, self.unit = estimate, edge, guess - estimate
        self.p_values: dict[float, Floats] = {}
        self._drawn_to = 0.0
        self.pending = self._values(distances) if self.unit and math.isfinite(self.unit) else []

    def generators(self) -> list[float]:
        """Where toys must be added, so that reweighting them covers the pending values."""
        reach = max(map(self._distance, self.pending), default=0.0)
        if reach <= 1.2 * self._drawn_to:
            return []
        steps = np.arange(self._drawn_to + 0.5, reach + 0.25, 0.5) if reach > 1.5 else np.array([0.75, 1.0, 1.3])
        self._drawn_to = reach
        return self._values(steps if len(steps) < 8 else np.linspace(steps[0], reach, 8))

    def learn(self, p_values: dict[float, Floats], alpha: float, precision: float, splits: int) -> None:
        self.p_values.update({value: p_values[value] for value in self.pending})
        accepted = [self._distance(value) for value, p in self.p_values.items() if p[0] > alpha]
        inner = max(accepted, default=0.0)
        outer = min((d for d in map(self._distance, self.p_values) if d > inner), default=math.inf)
        if not self.pending or outer - inner < 1.6 * precision * max(inner, 1.0):
            self.pending = []
        else:
            wanted = [1.4 * inner] if outer == math.inf else np.linspace(inner, outer, splits + 2)[1:-1]
            self.pending = [value for value in self._values(np.array(wanted)) if value not in self.p_values]

    def end(self, alpha: float) -> Floats:
        if not self.p_values:
            return np.array([self.edge])
        values = np.array([self.estimate, *sorted(self.p_values, key=self._distance)])
        table = np.array([self.p_values[value] for value in values[1:]])
        # As a number of standard deviations, the p-value is close to a straight line.
        heights = -ndtri(np.vstack([np.ones(table.shape[1]), table]).clip(1e-9) / 2)
        level, replicas = -ndtri(alpha / 2), np.arange(table.shape[1])
        last = np.where(heights < level, np.arange(len(values))[:, None], 0).max(axis=0)
        beyond = np.minimum(last + 1, len(values) - 1)
        below, above = heights[last, replicas], heights[beyond, replicas]
        ends: Floats = values[last] + (values[beyond] - values[last]) * (level - below) / np.maximum(
            above - below, 1e-9
        )
        return ends

    def _distance(self, value: float) -> float:
        return (value - self.estimate) / self.unit

    def _values(self, distances: Floats) -> list[float]:
        """Rounded, so that the last digits of a fit cannot change which toys are drawn."""
        digits = 4 - math.floor(math.log10(abs(self.unit)))
        values = (self.estimate + self.unit * distances).round(digits)
        return list(dict.fromkeys((values.clip(max=self.edge) if self.unit > 0 else values.clip(self.edge)).tolist()))
