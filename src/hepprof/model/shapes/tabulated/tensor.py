"""B-splines in up to three dimensions, and their integrals, as functions in formulas."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.jit import array_at, entry, helper, stack_space, unpack
from hepprof.formula.compile.packing import Matrix, pack
from hepprof.formula.compile.staged import Operands, Routine
from hepprof.formula.external import External, Partial
from hepprof.formula.integrate.wrapped import CompiledFunction
from hepprof.formula.nodes import Formula
from hepprof.model.shapes.tables import Table, zero_beyond

MAX_AXES: Final = 3
_SIZE: Final = 5  # the B-splines on one interval, up to the integral of a cubic


class _Tables(NamedTuple):
    """Axes that the spline lacks have one B-spline, which is 1.

    Attributes:
        edges: Of each axis's intervals in turn, from its entry of `starts`.
        powers: For each interval, by (B-spline, power), the polynomials in the distance from its lower edge.
        sizes: For each axis, the number of B-splines on an interval.
        orders: By (wanted partial, axis), the order of the derivative.
    """

    edges: Floats
    starts: Indices
    powers: Matrix
    sizes: Indices
    strides: Indices
    integrated: int
    coefficients: Floats
    orders: Indices


@entry
def _evaluate(tables: int, arguments: int) -> float:
    t, call = unpack(tables, _Tables), unpack(arguments, Operands)
    basis = array_at(stack_space(3 * MAX_AXES * _SIZE), (3 * MAX_AXES, _SIZE), np.float64)
    for axis in range(MAX_AXES):
        basis[3 * axis, 0] = 1.0
    for row in range(call.values.shape[1]):
        first = 0
        for axis in range(len(call.values)):
            first += t.strides[axis] * _basis_at(t, axis, call.values[axis, row], basis)
        for k in range(len(call.results)):
            a, b, c, found = t.orders[3 * k], 3 + t.orders[3 * k + 1], 6 + t.orders[3 * k + 2], 0.0
            for i in range(t.sizes[0]):
                for j in range(t.sizes[1]):
                    for n in range(t.sizes[2]):
                        place = first + i * t.strides[0] + j * t.strides[1] + n
                        found += basis[a, i] * basis[b, j] * basis[c, n] * t.coefficients[place]
            call.results[k, row] = found
    return 0.0


@helper
def _basis_at(t: _Tables, axis: int, x: float, basis: Floats) -> int:
    """Fills in one axis's B-splines and two derivatives of them, and returns the number of the first."""
    start, last = t.starts[axis], t.starts[axis + 1] - 1
    inside = min(max(x, t.edges[start]), t.edges[last])
    piece, span, within = start, last - start, 1.0 if inside == x else 0.0 if x == x else math.nan
    while span > 1:
        half = span >> 1
        piece, span = piece + half * (t.edges[piece + half] <= inside), span - half
    for k in range(t.sizes[axis]):
        distance, value, slope, second = inside - t.edges[piece], 0.0, 0.0, 0.0
        for power in range(t.sizes[axis] - 1, -1, -1):
            second, slope = second * distance + 2 * slope, slope * distance + value
            value = value * distance + t.powers[piece, k * _SIZE + power]
        # Beyond the ends an integral stays as it is, and the spline itself is 0.
        basis[3 * axis, k] = value if axis < t.integrated and x == x else value * within
        basis[3 * axis + 1, k], basis[3 * axis + 2, k] = slope * within, second * within
    return int(piece - start)


class TensorSpline(CompiledFunction):
    """A sum of products of B-splines, with one array of `knots` for each axis, and 0 beyond them.

    No knot is repeated but at the ends. The first axes may have been `integrated`.
    """

    algorithm = _evaluate
    is_table = True

    def __init__(self, knots: Sequence[Floats], coefficients: Floats, integrated: int = 0) -> None:
        self.knots, self.coefficients, self._integrated = tuple(knots), coefficients, integrated
        self.degrees = [len(own) - size - 1 for own, size in zip(knots, coefficients.shape, strict=True)]

    def arguments(self) -> tuple[Any, ...]:
        return self.knots, self.coefficients, self._integrated

    def edges(self, axis: int) -> Floats:
        """Where its polynomials join, and both ends."""
        return self.knots[axis][self.degrees[axis] : self.coefficients.shape[axis] + 1]

    def _areas(self, axis: int) -> Floats:
        knots, order = self.knots[axis], self.degrees[axis] + 1
        return np.asarray((knots[order:] - knots[:-order]) / order)

    @cached_property
    def cumulative(self) -> "TensorSpline":
        """The integral along the first axis that is not integrated yet."""
        axis = self._integrated
        sums = np.cumsum(np.moveaxis(self.coefficients, axis, -1) * self._areas(axis), axis=-1)
        coefficients = np.moveaxis(np.concatenate([np.zeros((*sums.shape[:-1], 1)), sums], axis=-1), -1, axis)
        knots = [np.pad(own, int(index == axis), mode="edge") for index, own in enumerate(self.knots)]
        return TensorSpline(knots, coefficients, axis + 1)

    def _powers(self, axis: int, coefficients: Floats) -> Floats:
        """By (power, interval, ...), lowest first, the polynomials of a spline along one axis."""
        from scipy.interpolate import BSpline

        spline, starts = BSpline(self.knots[axis], coefficients, self.degrees[axis]), self.edges(axis)[:-1]
        return np.array([spline(starts, order) / math.factorial(order) for order in range(self.degrees[axis] + 1)])

    @cached_property
    def _table(self) -> Table:
        return Table(*zero_beyond(self.edges(0), self._powers(0, self.coefficients)[::-1]))

    def integral(self, ends: Sequence[tuple[Formula, Formula]], places: Sequence[Formula]) -> Formula:
        """The integral between the `ends` of the first axes, at the `places` on the others."""
        if len(self.knots) == 1:
            return self._table.between(*ends[0]) if ends else External(self._table, places)
        return self._corners(ends, [], places)

    def _corners(self, ends: Sequence[Sequence[Formula]], chosen: list[Formula], places: Sequence[Formula]) -> Formula:
        if not ends:
            return External(self, [*chosen, *places])
        below, above = (self.cumulative._corners(ends[1:], [*chosen, end], places) for end in ends[0])
        return above - below

    @cached_property
    def _bases(self) -> Floats:
        parts = []
        for axis, degree in enumerate(self.degrees):
            # The B-splines of one interval differ in their number modulo degree + 1.
            powers = self._powers(axis, np.eye(degree + 1)[np.arange(self.coefficients.shape[axis]) % (degree + 1)])
            pieces = np.arange(powers.shape[1])[:, None]
            table = np.zeros((len(pieces) + 1, _SIZE, _SIZE))
            own = powers.transpose(1, 2, 0)[pieces, (pieces + np.arange(degree + 1)) % (degree + 1)]
            table[:-1, : degree + 1, : degree + 1] = own
            parts.append(table.reshape(len(table), -1))
        return np.concatenate(parts)

    def _make_routine(self, wanted: tuple[Partial, ...]) -> Routine:
        edges, missing = [self.edges(axis) for axis in range(len(self.knots))], MAX_AXES - len(self.knots)
        shape = (*self.coefficients.shape, *[1] * missing)
        tables = _Tables(
            np.concatenate(edges),
            np.cumsum([0, *map(len, edges)]),
            self._bases,
            np.array([*self.degrees, *[0] * missing]) + 1,
            np.array([shape[1] * shape[2], shape[2], 1]),
            self._integrated,
            np.ascontiguousarray(self.coefficients).ravel(),
            np.array([by.count(axis) for by in wanted for axis in range(MAX_AXES)]),
        )
        packed = pack(tables)
        return Routine(_evaluate.address, packed.address, packed)
