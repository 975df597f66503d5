"""Gaussian kernel estimates of a sample, as cubic splines on a fine grid."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand
from hepprof.model.checks import positive
from hepprof.model.histograms import float_array
from hepprof.model.observables import Observable
from hepprof.model.shapes.tabulated.template import Template

# For one, two and three observables: the cells in a bandwidth, the fewest and the most cells along an axis, and the
# most bandwidths in a range.
_GRIDS = {1: (16, 64, 16384, 8192), 2: (6, 32, 512, 256), 3: (3, 16, 128, 96)}


class Smoothed(Template):
    """A cubic spline on even cells of the ranges, from its B-spline coefficients: what a kernel estimate leaves."""

    def __init__(self, observable: Any, heights: Floats, shift: Any = 0, scale: Any = 1) -> None:
        self._declare_template(observable, shift, scale)
        self._heights = heights

    def arguments(self) -> tuple[Any, ...]:
        return self.observables, self._heights, self._shifts, self._scales

    def moved(self, shift: Sequence[Operand], scale: Sequence[Operand]) -> Template:
        return Smoothed(self.observables, self._heights, shift, scale)

    def _masses(self) -> tuple[list[Floats], Floats]:
        masses = self._heights[(slice(1, -1),) * self._heights.ndim].copy()
        _scale_faces(masses, 0.5)
        return [np.linspace(x.lower, x.upper, n) for x, n in zip(self.observables, masses.shape, strict=True)], masses

    def _spline(self) -> tuple[list[Floats], Floats]:
        knots = []
        for x, size, moves in zip(self.observables, self._heights.shape, self.moves, strict=True):
            span = x.upper - x.lower
            even = x.lower + span / (size - 3) * np.arange(-3, size + 1)
            even[-4] = x.upper
            knots.append(np.pad(even, 4, constant_values=(x.lower - span, x.upper + span)) if moves else even)
        return knots, np.pad(self._heights, [(4 * moves,) * 2 for moves in self.moves], mode="edge")

    def breaks(self, index: int) -> Landmarks:
        edges = self.spline.edges(index)
        return Landmarks((*edges[: -1 : _GRIDS[len(self.observables)][0]].tolist(), float(edges[-1])))


class KernelDensity(Smoothed):
    """A Gaussian kernel estimate from a sample, mirrored at the ends of each range so that it does not sag there.

    Args:
        observable: The observable that it is a density of, or a list of up to three; with finite ranges.
        sample: The values to smooth, or for several observables their columns by name. Events outside a range are
            left out.
        weights: One weight for each event. Negative ones may not make the estimate negative.
        bandwidth: The kernel's width, or a list with one for each observable; by default from Silverman's rule.
        shift: Moves it along the observable: a number or a formula, or a list with one for each observable.
        scale: Multiplies its width, about its mean; likewise.
    """

    def __init__(
        self,
        observable: Observable | Sequence[Observable],
        sample: ArrayLike | Mapping[str, ArrayLike],
        weights: ArrayLike | None = None,
        bandwidth: float | Sequence[float] | None = None,
        shift: Formula | float | Sequence[Operand] = 0,
        scale: Formula | float | Sequence[Operand] = 1,
    ) -> None:
        self._declare_template(observable, shift, scale)
        if not all(x.is_finite for x in self.observables):
            raise ModelError(f"{self!r} needs an observable with a finite range")
        if self._categories and len(self.observables) > 1:
            raise ModelError(f"{self!r} would smooth across a category; use a Histogram, or a channel for each value")
        points, masses = self._inside(sample, weights)
        given = self._for_each_axis("bandwidth", bandwidth)
        chosen = (_silverman(p, masses, len(points)) if b is None else b for b, p in zip(given, points, strict=True))
        widths = [positive(width, f"the bandwidth of {self!r}") for width in chosen]
        self.bandwidth = widths[0] if len(widths) == 1 else tuple(widths)
        (fineness, fewest, most, narrowest), grids = _GRIDS[len(points)], []
        for x, own, width in zip(self.observables, points, widths, strict=True):
            span = x.upper - x.lower
            if span > narrowest * width:
                raise ModelError(
                    f"the bandwidth of {self!r}, {width:g}, is under 1/{narrowest} of the range of {x.name!r}"
                )
            cells = min(max(math.ceil(fineness * span / width), fewest), most)
            grids.append(((own - x.lower) / (span / cells), cells, width / (span / cells)))
        self._heights = _smoothed(masses, *zip(*grids, strict=True))

    def _inside(self, sample: Any, weights: Any) -> tuple[list[Floats], Floats]:
        names = [x.name for x in self.observables]
        has_columns = hasattr(sample, "keys") and getattr(sample, "ndim", 2) == 2  # a dict or a data frame
        if (has_columns or len(names) > 1) and not (has_columns and all(name in sample for name in names)):
            raise ModelError(f"the sample of {self!r} needs a column for each of {names}, by name")
        points = [float_array(sample[name] if has_columns else sample, f"the sample of {self!r}") for name in names]
        masses = np.ones(points[0].shape) if weights is None else float_array(weights, f"the weights of {self!r}")
        if masses.ndim != 1 or any(own.shape != masses.shape for own in points):
            raise ModelError(f"{self!r} needs a flat sample, and one weight for each entry if there are weights")
        inside = np.all(
            [(p >= x.lower) & (p <= x.upper) for p, x in zip(points, self.observables, strict=True)], axis=0
        )
        self._need_entries(masses[inside].sum(), may_be_resolution=False)
        return [own[inside] for own in points], masses[inside]


def _silverman(points: Floats, weights: Floats, dimensions: int) -> float:
    deviation = math.sqrt(max(np.average((points - np.average(points, weights=weights)) ** 2, weights=weights), 0))
    low, high = np.quantile(points, [0.25, 0.75], weights=abs(weights), method="inverted_cdf")
    effective = weights.sum() ** 2 / (weights**2).sum()
    return float(0.9 * min(deviation, (high - low) / 1.349 or deviation) * effective ** (-1 / (dimensions + 4)))


def _scale_faces(grid: Floats, factor: float) -> None:
    for axis in range(grid.ndim):
        np.moveaxis(grid, axis, 0)[[0, -1]] *= factor


def _smoothed(weights: Floats, places: Sequence[Floats], cells: Sequence[int], widths: Sequence[float]) -> Floats:
    """Cubic B-spline coefficients for the grid points -1 to cells + 1. Places and widths are in cells."""
    from scipy.ndimage import gaussian_filter

    grid = np.zeros([count + 1 for count in cells])
    lower = [np.minimum(own.astype(np.intp), count - 1) for own, count in zip(places, cells, strict=True)]
    sides = [((cell, 1 - (own - cell)), (cell + 1, own - cell)) for own, cell in zip(places, lower, strict=True)]
    for corner in product(*sides):
        indices, shares = zip(*corner, strict=True)
        np.add.at(grid, indices, weights * np.prod(shares, axis=0))
    _scale_faces(grid, 2)  # their mirror images
    # Sharing between two points, and the spline itself, already add a variance of half a cell squared.
    left = [math.sqrt(min(width, 4 * count) ** 2 - 0.5) for width, count in zip(widths, cells, strict=True)]
    return np.asarray(np.pad(gaussian_filter(grid, left, mode="mirror", truncate=8).clip(0), 1, mode="reflect"))
