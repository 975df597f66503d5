"""Histograms as densities: flat in each bin, or interpolated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Operand
from hepprof.model.checks import whole_number
from hepprof.model.histograms import HistogramLike, as_histogram, checked_edges, non_negative
from hepprof.model.observables import Category, Observable
from hepprof.model.parameters import parameters_in
from hepprof.model.shapes.tabulated.template import Template

_EMPTY_BINS = 3  # beyond an edge, over which an interpolated histogram falls to 0
_ITERATIONS = 200
_MOST_UPDATES = 2e7


class Histogram(Template):
    """A fixed histogram of counts in one to three observables, which is 0 beyond its bins.

    Args:
        observable: The observable that it is a density of, or a list with one for each axis.
        histogram: Counts, none negative: an array, or a histogram of any library.
        edges: The bin edges, or a list of them for each axis, if the histogram does not bring them.
        order: 0 for a flat density in each bin; 1 for straight lines between the bins' centres; 2 for a smooth
            curve that keeps each bin's content as far as it can without going negative.
        shift: Moves it along the observable: a number or a formula, or a list with one for each axis. To be
            fitted it needs `order=2`.
        scale: Multiplies its width, about its mean; likewise.

    Examples:
        >>> x = hp.Observable("x", 0, 2)
        >>> hp.shapes.Histogram(x, [1, 3], [0, 1, 2], order=1).pdf([0.5, 1.0, 1.5]).tolist()
        [0.25, 0.5, 0.75]
    """

    def __init__(
        self,
        observable: Observable | Sequence[Observable],
        histogram: HistogramLike,
        edges: ArrayLike | Sequence[ArrayLike] | None = None,
        order: int = 0,
        shift: Formula | float | Sequence[Operand] = 0,
        scale: Formula | float | Sequence[Operand] = 1,
    ) -> None:
        self._declare_template(observable, shift, scale)
        if isinstance(histogram, tuple) and len(self.observables) > 1 and np.ndim(histogram[0]) > 1:
            histogram, *axes = histogram  # from numpy.histogram2d or numpy.histogramdd
            edges = edges if edges is not None else axes[0] if len(axes) == 1 else axes
        contents = as_histogram(histogram, repr(self))
        if edges is None and contents.axes is None:
            raise ModelError(f"{self!r} got plain counts, so it needs edges=")
        given: Any = [axis.edges for axis in contents.axes or ()] if edges is None else edges
        is_nested = isinstance(given, Sequence | np.ndarray) and len(given) > 0 and np.ndim(given[0]) > 0
        self.edges = tuple(checked_edges(own, repr(self)) for own in (given if is_nested else [given]))
        if contents.values.shape != tuple(len(own) - 1 for own in self.edges):
            sizes = " by ".join(str(len(own)) for own in self.edges)
            raise ModelError(f"{self!r} has {sizes} edges for counts of shape {contents.values.shape}")
        if len(self.edges) != len(self.observables):
            raise ModelError(f"{self!r} needs one axis for each observable, but the histogram has {len(self.edges)}")
        self.counts = non_negative(contents.values, f"the counts of {self!r}")
        self._order = whole_number(order, f"the order of {self!r}")
        if self._order > 2:
            raise ModelError(f"the order of {self!r} must be 0, 1 or 2, not {order}")
        if self._order < 2 and parameters_in(self.formulas):  # the curvature would miss what lies in the kinks
            raise ModelError(f"parameters can move {self!r} only if it is smooth, so give it order=2")
        pairs = zip(self.observables, self.edges, strict=True)
        inside = self.counts[np.ix_(*((own[1:] > x.lower) & (own[:-1] < x.upper) for x, own in pairs))].sum()
        is_around_zero = len(self.edges) == 1 and self.edges[0][0] < 0 < self.edges[0][-1]
        self._need_entries(inside, may_be_resolution=bool(self.counts.any() and (is_around_zero or any(self.moves))))

    @property
    def is_plain(self) -> bool:
        """Whether it is of one observable, flat in each bin and not moved."""
        return len(self.edges) == 1 and self._order == 0 and not any(self.moves)

    def arguments(self) -> tuple[Any, ...]:
        if self.is_plain:
            return self.x, self.counts, self.edges[0]
        return self.observables, self.counts, self.edges, self._order, self._shifts, self._scales

    def moved(self, shift: Sequence[Operand], scale: Sequence[Operand]) -> Template:
        return Histogram(self.observables, self.counts, self.edges, self._order, shift, scale)

    def _masses(self) -> tuple[list[Floats], Floats]:
        # Two Gauss nodes in each bin give the moments of a flat one.
        masses, nodes = self.counts, 0.5 + np.array([-1, 1]) / 12**0.5
        for axis in range(masses.ndim):
            masses = masses.repeat(2, axis)
        return [(own[:-1, None] + np.diff(own)[:, None] * nodes).ravel() for own in self.edges], masses

    def _spline(self) -> tuple[list[Floats], Floats]:
        orders = [0 if isinstance(x, Category) else self._order for x in self.observables]
        counts, edges, reaches = self.counts, [], []
        for axis, (x, own) in enumerate(zip(self.observables, self.edges, strict=True)):
            # An edge at or beyond an end of the range is no place where the density falls.
            covers = (own[0] <= x.lower < own[-1], own[0] < x.upper <= own[-1])
            below, above = (0 if is_covered or not orders[axis] else _EMPTY_BINS for is_covered in covers)
            counts = _padded(counts, axis, (below, above), "constant")
            before, after = (own[1] - own[0]) * np.arange(-below, 0), (own[-1] - own[-2]) * np.arange(1, above + 1)
            edges.append(np.concatenate([own[0] + before, own, own[-1] + after]))
            reaches.append([(own[-1] - own[0]) * (is_covered and self.moves[axis]) for is_covered in covers])
        volumes = np.prod(np.meshgrid(*map(np.diff, edges), indexing="ij"), axis=0)
        coefficients = _deconvolved(counts, volumes, edges, orders) if 2 in orders else counts / volumes
        knots = []
        for axis, (own, order, (below, above)) in enumerate(zip(edges, orders, reaches, strict=True)):
            inner = (own[1:] + own[:-1]) / 2 if order == 1 else own[int(not below) : len(own) - int(not above)]
            knots.append(np.concatenate([[own[0] - below] * (order + 1), inner, [own[-1] + above] * (order + 1)]))
            more = (1, 1) if order == 1 else (order // 2 + bool(below), order // 2 + bool(above))
            coefficients = _padded(coefficients, axis, more, "edge")
        return knots, coefficients


def _padded(values: Floats, axis: int, sizes: tuple[int, int], mode: Any) -> Floats:
    return np.asarray(np.pad(values, [sizes if other == axis else (0, 0) for other in range(values.ndim)], mode))


def _deconvolved(counts: Floats, volumes: Floats, edges: Sequence[Floats], orders: Sequence[int]) -> Floats:
    """One coefficient for each bin of the quadratic spline that has these contents and is level at its ends.

    Next to a steep fall some would be negative. Richardson and Lucy's iteration mends those, and keeps the total.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    matrices = []
    for own, order in zip(edges, orders, strict=True):
        widths = np.pad(np.diff(own), 1)
        # A bin's mean height is its own coefficient and a share of each neighbour's.
        down = widths[2:-1] / (widths[2:-1] + widths[1:-2]) / 3 * (order == 2)
        up = widths[1:-2] / (widths[1:-2] + widths[2:-1]) / 3 * (order == 2)
        middle = 1 - np.append(0, down) - np.append(up, 0)
        matrices.append(
            sparse.csc_array(sparse.diags_array([down, middle, up], offsets=[-1, 0, 1], shape=(len(middle),) * 2))
        )

    def along_all(operators: Sequence[Any], values: Floats) -> Floats:
        for operator in operators:  # each turn brings the next axis to the front
            values = np.moveaxis(operator(values.reshape(len(values), -1)).reshape(values.shape), 0, -1)
        return values

    coefficients = along_all([splu(matrix).solve for matrix in matrices], counts / volumes)
    if coefficients.min() >= 0:
        return coefficients
    forward, backward = [matrix.dot for matrix in matrices], [matrix.T.dot for matrix in matrices]
    coefficients, areas = np.maximum(coefficients, 0.1 * counts / volumes), along_all(backward, volumes)
    for _ in range(int(np.clip(_MOST_UPDATES / counts.size, 20, _ITERATIONS))):
        heights = along_all(forward, coefficients)
        coefficients = coefficients * along_all(backward, counts / np.where(heights > 0, heights, 1)) / areas
    return coefficients
