"""Shapes from a control sample, and free steps."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.external import External, Spline
from hepprof.formula.functions import maximum, minimum
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula
from hepprof.model.checks import checked_name, positive
from hepprof.model.histograms import HistogramLike, as_histogram, checked_edges, float_array, non_negative
from hepprof.model.observables import Category, Observable, limit
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ONE, Density, all_of, total
from hepprof.model.shapes.tables import Table, zero_beyond

MAX_STEPS = 50
_KERNEL_CELLS = (64, 16384)


class _Tabulated(Univariate):
    def _tabulate(self, spline: Any, breaks: Floats) -> None:
        cumulative = spline.antiderivative()
        self._curve, self._cumulative, self._breaks = Spline(spline), Spline(cumulative), tuple(breaks.tolist())
        low, high = cumulative(np.clip([self.x.lower, self.x.upper], breaks[0], breaks[-1]))
        if not high > low:
            raise ModelError(f"{self!r} has no entries in the range [{self.x.lower:g}, {self.x.upper:g}]")

    def curve(self) -> Density:
        return Density(External(self._curve, [self.x]))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return External(self._cumulative, [upper]) - External(self._cumulative, [lower])

    def landmarks(self) -> Landmarks:
        return Landmarks(self._breaks)

    def extent(self) -> tuple[float, float]:
        return self._breaks[0], self._breaks[-1]


class Histogram(_Tabulated):
    """A fixed histogram of counts, flat within each bin and 0 beyond them. Plain counts need `edges`.

    Args:
        observable: The observable that it is a density of.
        histogram: Counts, none negative: an array, or a histogram of any library.
        edges: The bin edges, if the histogram does not bring them.
    """

    def __init__(self, observable: Observable, histogram: HistogramLike, edges: ArrayLike | None = None) -> None:
        super().__init__(observable)
        contents = as_histogram(histogram, repr(self))
        if edges is None and contents.axes is None:
            raise ModelError(f"{self!r} got plain counts, so it needs edges=")
        bins = checked_edges(contents.axes[0].edges if edges is None and contents.axes else edges, repr(self))
        if contents.values.shape != (len(bins) - 1,):
            raise ModelError(f"{self!r} has {len(bins)} edges for counts of shape {contents.values.shape}")
        heights = non_negative(contents.values, f"the counts of {self!r}") / np.diff(bins)
        self._declared = contents.values, bins
        self._tabulate(Table(*zero_beyond(bins, heights[None])).polynomial, bins)

    def arguments(self) -> tuple[Any, ...]:
        return (self.x, *self._declared)


class Piecewise(_Tabulated):
    """A polynomial between each two `knots`, as in a `Table`, and 0 beyond them."""

    def __init__(self, observable: Observable, knots: Floats, coefficients: Floats) -> None:
        super().__init__(observable)
        self._declared = knots, coefficients
        self._tabulate(Table(*zero_beyond(knots, coefficients)).polynomial, knots)

    def arguments(self) -> tuple[Any, ...]:
        return (self.x, *self._declared)


class Smoothed(_Tabulated):
    """A cubic spline on even cells of the range, from its B-spline coefficients: what a kernel estimate leaves."""

    def __init__(self, observable: Observable, heights: Floats) -> None:
        from scipy.interpolate import BSpline

        super().__init__(observable)
        self._heights, cells = heights, len(heights) - 3
        knots = self.x.lower + (self.x.upper - self.x.lower) / cells * np.arange(-3, cells + 4)
        self._tabulate(BSpline(knots, heights, 3), np.linspace(self.x.lower, self.x.upper, cells // 16 + 2))

    def arguments(self) -> tuple[Any, ...]:
        return self.x, self._heights


class KernelDensity(Smoothed):
    """A Gaussian kernel estimate from a sample, mirrored at the ends of the range so that it does not sag there.

    Args:
        observable: The observable that it is a density of, with a finite range.
        sample: The values to smooth. Those outside the range are left out.
        weights: One weight for each value. Negative ones may not make the estimate negative.
        bandwidth: The kernel's width; by default from Silverman's rule.
    """

    def __init__(
        self,
        observable: Observable,
        sample: ArrayLike,
        weights: ArrayLike | None = None,
        bandwidth: float | None = None,
    ) -> None:
        Univariate.__init__(self, observable)
        self._need_finite_range()
        points = float_array(sample, f"the sample of {self!r}")
        masses = np.ones(points.shape) if weights is None else float_array(weights, f"the weights of {self!r}")
        if points.ndim != 1 or masses.shape != points.shape:
            raise ModelError(f"{self!r} needs a flat sample, and one weight for each entry if there are weights")
        inside = (points >= self.x.lower) & (points <= self.x.upper)
        points, masses, span = points[inside], masses[inside], self.x.upper - self.x.lower
        if not masses.sum() > 0:
            raise ModelError(f"{self!r} has no entries in the range [{self.x.lower:g}, {self.x.upper:g}]")
        chosen = _silverman(points, masses) if bandwidth is None else bandwidth
        self.bandwidth = positive(chosen, f"the bandwidth of {self!r}")
        cells = max(math.ceil(min(16 * span / self.bandwidth, 1e9)), _KERNEL_CELLS[0])
        if cells > 8 * _KERNEL_CELLS[1]:
            raise ModelError(f"the bandwidth of {self!r}, {self.bandwidth:g}, is under 1/8192 of the range")
        cells = min(cells, _KERNEL_CELLS[1])
        step = span / cells
        heights = _smoothed((points - self.x.lower) / step, masses, cells, self.bandwidth / step)
        super().__init__(observable, heights)


def _silverman(points: Floats, weights: Floats) -> float:
    deviation = math.sqrt(max(np.average((points - np.average(points, weights=weights)) ** 2, weights=weights), 0))
    low, high = np.quantile(points, [0.25, 0.75], weights=abs(weights), method="inverted_cdf")
    effective = weights.sum() ** 2 / (weights**2).sum()
    return float(0.9 * min(deviation, (high - low) / 1.349 or deviation) * effective**-0.2)


def _smoothed(places: Floats, weights: Floats, cells: int, width: float) -> Floats:
    """Cubic B-spline coefficients for the grid points -1 to cells + 1. Places and width are in cells."""
    from scipy.ndimage import gaussian_filter1d

    cell = np.minimum(places.astype(np.intp), cells - 1)
    share = places - cell
    grid = np.bincount(cell, weights * (1 - share), cells + 1) + np.bincount(cell + 1, weights * share, cells + 1)
    grid[[0, -1]] *= 2  # their mirror images
    # Sharing between two points, and the spline itself, already add a variance of half a cell squared.
    smooth = gaussian_filter1d(grid, math.sqrt(min(width, 4 * cells) ** 2 - 0.5), mode="mirror", truncate=8)
    return np.pad(smooth.clip(0), 1, mode="reflect")


class Steps(Univariate):
    """A step function whose heights are fitted, and 0 beyond the `edges`.

    Its parameter `name[i]` is the share of bin i among the events in that bin and those above it, so any
    values in [0, 1] give a density.

    Args:
        observable: The observable that it is a density of.
        edges: The edges of the steps.
        name: The stem of its parameters' names.
        start: Counts for each step, which give the start values; by default it starts flat.
    """

    def __init__(self, observable: Observable, edges: ArrayLike, name: str, start: ArrayLike | None = None) -> None:
        super().__init__(observable)
        self.name, self.edges = checked_name(name, "Steps shape"), checked_edges(edges, repr(self))
        widths = np.diff(self.edges)
        if len(widths) > MAX_STEPS:
            raise ModelError(f"{self!r} has {len(widths)} steps, over the limit of {MAX_STEPS}")
        if self.edges[1] <= self.x.lower or self.edges[-2] >= self.x.upper:
            raise ModelError(f"{self!r} has a step outside the range [{self.x.lower:g}, {self.x.upper:g}]")
        counts = widths if start is None else float_array(start, f"the start of {self!r}")
        if counts.shape != widths.shape or (counts < 0).any() or not counts.any():
            raise ModelError(f"the start of {self!r} must be {len(widths)} counts, none negative and not all 0")
        self._start, counts = counts, counts + 1e-9 * counts.sum()
        starts = counts / counts[::-1].cumsum()[::-1]
        rest: Formula = ONE
        self.shares: list[Formula] = []
        """The probability of each bin."""
        for index, value in enumerate(starts[:-1]):
            share = Parameter(f"{name}[{index}]", float(value), bounds=(0, 1))
            self.shares.append(rest * share)
            rest = rest * (1 - share)
        self.shares.append(rest)
        self._shares = self._arguments("share", self.shares)
        self._edges = [limit(edge) for edge in self.edges.clip(self.x.lower, self.x.upper)]

    def arguments(self) -> tuple[Any, ...]:
        return self.x, self.edges, self.name, self._start

    def _sum(self, parts: list[Formula]) -> Formula:
        bins = zip(self._shares, parts, pairwise(self._edges), strict=True)
        return total(share * (part / (high - low)) for share, part, (low, high) in bins)

    def curve(self) -> Density:
        past = [*(self.x >= edge for edge in self._edges[:-1]), self.x > self._edges[-1]]
        return Density(self._sum([low - high for low, high in pairwise(past)]))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        overlaps = [maximum(minimum(upper, high) - maximum(lower, low), 0) for low, high in pairwise(self._edges)]
        return self._sum(overlaps)

    def density(self) -> Density:
        return super().density() if isinstance(self.x, Category) else self.curve()  # the shares add up to 1

    def never_negative(self) -> Formula:
        return all_of(share >= 0 for share in self._shares)

    def landmarks(self) -> Landmarks:
        return Landmarks(tuple(self.edges.tolist()))

    def extent(self) -> tuple[float, float]:
        return max(float(self.edges[0]), self.x.lower), min(float(self.edges[-1]), self.x.upper)
