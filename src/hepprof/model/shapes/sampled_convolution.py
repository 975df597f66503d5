"""A cyclic convolution of two sampled functions, interpolated between its points: RooFit's `RooFFTConvPdf`."""

from collections.abc import Sequence
from itertools import compress, product
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.external import External, Partial, Route
from hepprof.formula.functions import maximum
from hepprof.formula.integrate.integral import Landmarks, _with_partials
from hepprof.formula.nodes import Formula, Symbol, substitute
from hepprof.formula.structure import argument
from hepprof.model.observables import Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import Density
from hepprof.model.shapes.tables import stencils

_POINTS = (Symbol("\0first"), Symbol("\0second"))
_MOST_BREAKS = 256


class SampledConvolution(Univariate):
    """The cyclic convolution of `first` and `second`, which are sampled at the two rows of `points`.

    Its entries from `offset` on are the heights of `bins` even bins, which are interpolated at the given `order`.
    """

    smears = True

    def __init__(
        self,
        observable: Observable,
        first: Formula,
        second: Formula,
        points: Floats,
        offset: int,
        bins: int,
        order: int,
    ) -> None:
        super().__init__(observable)
        self._need_finite_range()
        self._declared = points, offset, bins, order
        functions = [self._argument("a convolved function", f, may_hold_x=True) for f in (first, second)]
        graph = Graph([substitute(f, {self.x.name: at}) for f, at in zip(functions, _POINTS, strict=True)])
        self._operands = [argument(node) for node in graph.inputs if not any(node is at for at in _POINTS)]
        heights = _Heights(graph, points, (np.arange(bins) + offset) % points.shape[1])
        edges = np.linspace(self.x.lower, self.x.upper, bins + 1)
        self._curve, self._cumulative = _Interpolated(heights, edges, order), _Cumulative(heights, edges)
        self._breaks = tuple(((edges[1:] + edges[:-1]) / 2)[:: bins // _MOST_BREAKS + 1].tolist())

    def arguments(self) -> tuple[Any, ...]:
        return (self.x, *self.formulas, *self._declared)

    def curve(self) -> Density:
        return Density(maximum(External(self._curve, [*self._operands, self.x]), 0))

    def area(self, lower: Formula, upper: Formula) -> Formula:
        above, below = (External(self._cumulative, [*self._operands, end]) for end in (upper, lower))
        return above - below

    def landmarks(self) -> Landmarks:
        return Landmarks(self._breaks)


def _both_with_partials(formulas: Sequence[Formula], needed: tuple[Partial, ...]) -> Outputs:
    """The needed derivatives of the first function, then those of the second."""
    return Outputs([row for formula in formulas for row in _with_partials([formula], needed).per_row[1:]])


def _shared_out(by: Partial) -> list[tuple[Partial, Partial]]:
    """The product rule: every way to share the derivatives between two factors."""
    masks = product((False, True), repeat=len(by))
    return [(tuple(compress(by, mask)), tuple(compress(by, [not m for m in mask]))) for mask in masks]


class _Heights:
    """The bins' heights and their derivatives. The last table is kept, since a density and its area both need it."""

    def __init__(self, graph: Graph, points: Floats, entries: Any) -> None:
        self._graph, self._entries = graph, entries
        pairs = zip(_POINTS, points, strict=True)
        self._columns = {i: row for at, row in pairs for i, node in enumerate(graph.inputs) if node is at}
        self._places = [index for index in range(len(graph.inputs)) if index not in self._columns]
        self._size = points.shape[1]
        self._last: tuple[object, Floats] = (None, np.empty(0))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": (None, np.empty(0))}

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Floats:
        key, (known, table) = (tuple(map(float, operands)), wanted, route), self._last
        if key != known:
            splits = [_shared_out(tuple(self._places[index] for index in by)) for by in wanted]
            needed = tuple(sorted({by for split in splits for by, _ in split}))
            inputs = dict(zip(self._places, operands, strict=True)) | self._columns
            sampled = self._graph.run([inputs[i] for i in range(len(inputs))], route, _both_with_partials, needed)
            spectra = np.fft.rfft(np.broadcast_to(sampled, (len(sampled), self._size)))
            first, second = (dict(zip(needed, half, strict=True)) for half in np.split(spectra, 2))
            products = [sum(first[a] * second[b] for a, b in split) for split in splits]
            table = np.fft.irfft(np.array(products), self._size)[:, self._entries]
            self._last = key, table
        return table


class _Interpolated:
    """The height at the last operand."""

    def __init__(self, heights: _Heights, edges: Floats, order: int) -> None:
        self._heights = heights
        self._knots, self._points, self._bins = stencils(edges, order)
        if order == 0:
            self._knots, self._points, self._bins = edges, edges[:-1, None], np.arange(len(edges) - 1)[:, None]

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        x = np.asarray(operands[-1])
        piece = (self._knots.searchsorted(x, "right") - 1).clip(0, len(self._points) - 1)
        points, table = self._points[piece].T, self._heights(operands[:-1], wanted, route)
        found = np.zeros((len(wanted), *x.shape))
        for k, bins in enumerate(self._bins[piece].T):
            lagrange = np.prod([(x - other) / (points[k] - other) for j, other in enumerate(points) if j != k], axis=0)
            found += table[:, bins] * lagrange
        return list(found)


class _Cumulative:
    """The sum of the bins up to the last operand, by which RooFit normalises."""

    def __init__(self, heights: _Heights, edges: Floats) -> None:
        self._heights, self._edges = heights, edges

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        running = np.pad(self._heights(operands[:-1], wanted, route) * np.diff(self._edges), ((0, 0), (1, 0))).cumsum(1)
        return [np.interp(operands[-1], self._edges, row) for row in running]
