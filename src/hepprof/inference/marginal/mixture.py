"""The marginal under envelopes: a sum over the combinations of their functions.

Flat priors on different functions' parameters cannot be compared, so the volume does not decide between
functions. Each combination's marginal is scaled to peak at its penalised maximum likelihood, times its prior weight.

Only some combinations are integrated. The others take their own profile times the ratio of marginal to profile
in those, and more are integrated until the scatter of that ratio no longer matters.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.inference.marginal.combinations import Combinations
from hepprof.inference.marginal.curve import REPLICAS, Curve

_FIRST_INTEGRATED = 4
_NODES = 13


class Mixture:
    """`integrate` gives the marginal of parameter `index` for the named functions. It has the `bounds`."""

    def __init__(
        self,
        combinations: Combinations,
        integrate: Callable[[dict[str, str]], Curve],
        index: int,
        bounds: tuple[float, float],
        seed: int,
    ) -> None:
        self._combinations, self._integrate, self._index, self._bounds = combinations, integrate, index, bounds
        self._random = np.random.default_rng([seed, 4])
        self._curves: dict[bytes, Curve] = {}

    def converged(self, cl: float, precision: float) -> tuple[Curve, Floats]:
        """The sum, and each combination's density by (value, combination)."""
        combinations, wanted = self._combinations, _FIRST_INTEGRATED
        while True:
            rows = self._integrated(wanted)
            values, shapes = self._on_one_grid(rows)
            effective = min((n for own in self._curves.values() if (n := own.effective_samples) > 0), default=math.nan)
            heights, parts = combinations.heights, np.zeros((len(values), len(combinations.x)))
            parts[:, rows] = shapes[:, :, 0].T
            exact = np.einsum("cvr,cr->vr", shapes, heights[rows])
            if not len(rest := np.setdiff1d(np.arange(len(heights)), rows)):
                ratio = np.zeros(exact.shape)
            else:
                parts[:, rest], ratio = self._borrowed(values, shapes, rows, rest)
            total = Curve(values, exact + ratio * (parts[:, rest] @ heights[rest]), effective)
            by_heights = replace(total, densities=parts @ heights)
            by_ratio = replace(total, densities=exact[:, :1] + ratio * (parts[:, rest] @ heights[rest, :1]))
            if combinations.can_extend and by_heights.relative_error(cl) > precision:
                combinations.extend()
            elif len(rest) and by_ratio.relative_error(cl) > precision / 2:
                wanted = 2 * len(rows)
            else:
                return total, parts * heights[:, 0]

    def _integrated(self, wanted: int) -> list[int]:
        """The rows of so many combinations that have a curve, drawn by weight; all, if there are few more."""
        combinations = self._combinations
        keys, heights = [own.tobytes() for own in combinations.chosen], combinations.heights[:, 0]
        waits = self._random.exponential(1 / heights) * [key not in self._curves for key in keys]
        rows: list[int] = waits.argsort()[: wanted if len(keys) > 2 * wanted else None].tolist()
        for row in rows:
            if keys[row] not in self._curves:
                self._curves[keys[row]] = self._integrate(combinations.named(row))
        return rows

    def _on_one_grid(self, rows: list[int]) -> tuple[Floats, Floats]:
        """A grid that covers every combination, and on it the curves by (row, value, replica), peaking at 1."""
        curves = [self._curves[self._combinations.chosen[row].tobytes()] for row in rows]
        stride, estimates = 1 + len(curves) // 2, self._combinations.x[:, self._index]
        values = np.unique(np.concatenate([np.append(own.values[::stride], own.values[-1]) for own in curves]))
        below = np.linspace(estimates.min() - estimates[rows].min(), 0, 20) + values[0]
        above = np.linspace(0, estimates.max() - estimates[rows].max(), 20) + values[-1]
        values, shapes = np.unique(np.concatenate([below, values, above]).clip(*self._bounds)), []
        for curve in curves:
            densities = curve.densities / curve.densities.sum(axis=0)
            peak = np.interp(curve.mode(), curve.values, densities[:, 0])
            on_grid = [np.interp(values, curve.values, own, left=0, right=0) for own in densities.T / peak]
            shapes.append(np.broadcast_to(np.transpose(on_grid), (len(values), 1 + REPLICAS)))
        return values, np.array(shapes)

    def _borrowed(self, values: Floats, shapes: Floats, rows: list[int], rest: Indices) -> tuple[Floats, Floats]:
        """The curves of the `rest` by (value, combination), and the factor on them in each replica."""
        nodes = values[np.unique(np.linspace(0, len(values) - 1, _NODES).round().astype(int))]
        profiles = self._combinations.profiles(self._index, nodes, values)
        own = profiles[:, rows] * (shapes[:, :, 0].T > 0)
        # A bootstrap of twice the usual variance, which is right for as few as four.
        counts = np.column_stack([np.ones(len(rows)), self._random.gamma(0.5, size=(len(rows), REPLICAS))])
        known = own.any(axis=1)
        ratios = np.einsum("cvr,cr->vr", shapes, counts)[known] / (own @ counts)[known]
        ratios = np.transpose([np.interp(values, values[known], column) for column in ratios.T])
        curves = profiles[:, rest] * ratios[:, :1]
        return curves / curves.max(axis=0), ratios / ratios[:, :1]
