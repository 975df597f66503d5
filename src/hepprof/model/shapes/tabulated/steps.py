"""Free steps, and fixed polynomials between knots."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.external import External
from hepprof.formula.functions import maximum, minimum
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula
from hepprof.model.checks import checked_name
from hepprof.model.histograms import checked_edges, float_array
from hepprof.model.observables import Category, Observable, limit
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import ONE, Density, all_of, total
from hepprof.model.shapes.tables import Table, zero_beyond

MAX_STEPS = 50


class Piecewise(Univariate):
    """A polynomial between each two `knots`, as in a `Table`, and 0 beyond them."""

    def __init__(self, observable: Observable, knots: Floats, coefficients: Floats) -> None:
        super().__init__(observable)
        self._knots, self._coefficients, self._table = knots, coefficients, Table(*zero_beyond(knots, coefficients))
        if not self._table.polynomial.integrate(*np.clip([self.x.lower, self.x.upper], knots[0], knots[-1])) > 0:
            raise ModelError(f"{self!r} has no entries in the range [{self.x.lower:g}, {self.x.upper:g}]")

    def arguments(self) -> tuple[Any, ...]:
        return self.x, self._knots, self._coefficients

    def curve(self) -> Density:
        return Density(External(self._table, [self.x]))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        return self._table.between(lower, upper)

    def landmarks(self) -> Landmarks:
        return Landmarks(tuple(self._knots.tolist()))

    def extent(self) -> tuple[float, float]:
        return float(self._knots[0]), float(self._knots[-1])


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
