"""A costly formula of one observable, read from a table that is made once for each point of the parameters.

The table has Chebyshev polynomials of the formula and of each wanted derivative, on pieces that are halved until the
formula's series has converged. Where it has not, at a kink or a zero, and outside the table, the formula itself is run.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.jit import array_at, call_entry, entry, helper, stack_space, unpack
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.compile.packing import Matrix, pack
from hepprof.formula.compile.staged import BLOCK, Operands, Routine, run_routine
from hepprof.formula.external import External, Partial, Route
from hepprof.formula.integrate.compiled import with_edge
from hepprof.formula.integrate.integral import only_partials
from hepprof.formula.integrate.wrapped import Wrapper, as_operands, run_from_python
from hepprof.formula.nodes import Formula, Operand, Symbol, call

_NODES: Final = 16
_MOST_PIECES: Final = 256
_MOST_WORDS = 40_000  # compiled callers have the table on their stack
_FEWEST_ROWS: Final = 64  # that repay a table
_NARROWEST: Final = 2.0**-20  # of the range
_FLANKS: Final = np.array([-162.0, -54, -18, -6, -2, 0, 2, 6, 18, 54, 162])
_TABLES_KEPT = 4
# The memory starts with the number of pieces. For each come its lower edge, its centre, and 2 / its width, which is 0
# if it has no polynomials; then the piece in which each of some even cells starts; then the coefficients by
# (piece, output, power).
_HEAD: Final = 3
_CELLS: Final = 1024
_SORTED: Final = 1024  # rows at a time


def interpolated(
    formula: Formula,
    variable: Symbol,
    ends: tuple[float, float],
    *,
    tolerance: float,
    is_logarithm: bool = False,
    peaks: Sequence[tuple[Operand, Operand]] = (),
    longest: Operand = math.inf,
) -> Formula:
    """The formula, whose other inputs are the same for all events, from a table between the `ends` of `variable`.

    Args:
        formula: What to tabulate.
        variable: The symbol that varies from event to event.
        ends: The finite range of the table.
        tolerance: The size of the last terms of a series: absolute if the formula `is_logarithm`, else relative.
        is_logarithm: Whether it is the logarithm of what is wanted.
        peaks: The centres and widths of places that need short pieces.
        longest: The length of a piece whose nodes can miss nothing.
    """
    graph = Graph([formula, variable])
    varying = tuple(isinstance(node, Symbol) and node.name == variable.name for node in graph.inputs)
    others = as_operands([node for node, varies in zip(graph.inputs, varying, strict=True) if not varies])
    guides = [call("frozen", guide) for guide in (longest, *(part for peak in peaks for part in peak))]
    return External(Interpolated(graph, varying, ends, tolerance, is_logarithm), [*others, *guides, variable])


class _Tables(NamedTuple):
    """The formula's routine, which writes its value and then the wanted derivatives; and its number of scalars.

    Two matrices take the values at the nodes to a Chebyshev series, and that to powers. Their product would lose
    four digits.
    """

    function: int
    tables: int
    scalars: int
    first_wanted: int
    lower: float
    upper: float
    tolerance: float
    is_logarithm: int
    nodes: Floats
    to_series: Matrix
    to_powers: Matrix


class _Request(NamedTuple):
    """`numbers` are the formula's scalars, the longest piece, and each peak's centre and width."""

    numbers: Floats
    x: Floats
    results: Matrix
    memory: Floats


@cache
def _transform() -> tuple[Floats, Floats, Floats]:
    nodes = chebyshev.chebpts2(_NODES) * (1 - 1e-9)  # nearly on the edges, so that no kink hides beyond them
    series = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
    powers = np.array([np.pad(chebyshev.cheb2poly(np.eye(k + 1)[k]), (0, _NODES - 1 - k)) for k in range(_NODES)])
    return nodes, series.astype(np.float64), powers.T.copy()


@entry
def _read_rows(tables: int, arguments: int) -> float:
    """Rows are sorted by their piece, so that each polynomial is one loop in vectors."""
    t, call = unpack(tables, _Tables), unpack(arguments, _Request)
    outputs = len(call.results)
    room = max(len(call.memory) - 1 - _CELLS, 0) // (_HEAD + _NODES * outputs)
    head, table = call.memory[: 1 + _HEAD * room], call.memory[1 + _HEAD * room + _CELLS :]
    centres, scales = head[1 + room :], head[1 + 2 * room :]
    firsts = array_at(call.memory.ctypes.data + 8 * len(head), (_CELLS,), np.int64)
    # The points to run the formula at, and its outputs.
    work = array_at(stack_space((2 + outputs) * BLOCK), ((2 + outputs) * BLOCK,), np.float64)
    column = array_at(stack_space(1), (1,), np.int64)
    column[0] = work.ctypes.data
    points = array_at(stack_space(_SORTED), (_SORTED,), np.float64)
    found = array_at(stack_space(_SORTED), (_SORTED,), np.float64)
    places = array_at(stack_space(_SORTED), (_SORTED,), np.uint64)
    ends = array_at(stack_space(room + 2), (room + 2,), np.int64)
    if room and head[0] == 0 and len(call.x) >= _FEWEST_ROWS:
        head[0] = _tabulate(t, call, head, table, work, column.ctypes.data)
        piece = 0
        for cell in range(_CELLS):
            while piece + 1 < head[0] and (head[2 + piece] - t.lower) * ((_CELLS - 1) / (t.upper - t.lower)) < cell:
                piece += 1
            firsts[cell] = piece
    count = int(head[0])
    for start in range(0, len(call.x), _SORTED):
        size = min(_SORTED, len(call.x) - start)
        _sort(t, head, firsts, call.x[start : start + size], places, ends, points)
        listed = ends[count - 1] if count else 0
        for k in range(outputs):
            for piece in range(count):
                first = ends[piece - 1] if piece else 0
                own = table[(piece * outputs + k) * _NODES :]
                _polynomial(own, centres[piece], scales[piece], points[first : ends[piece]], found[first:])
            target = call.results[k, start:]
            for row in range(size):
                target[row] = found[places[row]]
        for first in range(listed, size, BLOCK):
            missing, values = min(BLOCK, size - first), work[BLOCK:]
            for n in range(missing):
                work[n] = points[first + n]
            run_routine(t.function, t.tables, call.numbers.ctypes.data, column.ctypes.data, missing, values.ctypes.data)
            for row in range(size):
                n = int(places[row]) - first
                for k in range(outputs if 0 <= n < missing else 0):
                    call.results[k, start + row] = values[(t.first_wanted + k) * missing + n]
    return 0.0


@helper
def _sort(t: _Tables, head: Floats, firsts: Indices, x: Floats, places: Any, ends: Indices, points: Floats) -> None:
    """Gives each row its place among the `points`, and each piece its end. Rows without polynomials come last."""
    count, edges, scales = int(head[0]), head[1:], head[1 + 2 * (len(head) // _HEAD) :]
    lower, upper, cells_per_unit = t.lower, t.upper, (_CELLS - 1) / (t.upper - t.lower)
    for piece in range(count + 2):
        ends[piece] = 0
    for row in range(len(x)):
        piece = count
        if count and lower <= x[row] <= upper:
            piece = firsts[np.uintp(int((x[row] - lower) * cells_per_unit))]
            while piece + 1 < count and edges[np.uintp(piece + 1)] <= x[row]:
                piece += 1
            piece = piece if scales[np.uintp(piece)] else count
        places[row] = piece
        ends[np.uintp(piece + 1)] += 1
    for piece in range(count):
        ends[piece + 1] += ends[piece]
    for row in range(len(x)):
        place = ends[places[row]]
        ends[places[row]] = place + 1
        places[row], points[np.uintp(place)] = place, x[row]


@helper
def _polynomial(c: Floats, centre: float, scale: float, points: Floats, found: Floats) -> None:
    """Written out, since only an innermost loop is vectorised."""
    for row in range(len(points)):
        s = (points[row] - centre) * scale
        z = s * s
        even = ((((((c[14] * z + c[12]) * z + c[10]) * z + c[8]) * z + c[6]) * z + c[4]) * z + c[2]) * z + c[0]
        odd = ((((((c[15] * z + c[13]) * z + c[11]) * z + c[9]) * z + c[7]) * z + c[5]) * z + c[3]) * z + c[1]
        found[row] = even + s * odd


@helper
def _tabulate(t: _Tables, call: _Request, head: Floats, table: Floats, work: Floats, column: int) -> int:
    """Fills the table from its lower end up, and returns the number of pieces."""
    room = len(head) // _HEAD
    edges, centres, scales = head[1:], head[1 + room :], head[1 + 2 * room :]
    guides, values, outputs, count = call.numbers[t.scalars :], work[BLOCK:], len(call.results), 1
    edges[0] = t.lower
    for peak in range(1, len(guides), 2):
        for k in range(len(_FLANKS) if count + len(_FLANKS) < room else 0):
            count = with_edge(edges, count, guides[peak] + guides[peak + 1] * _FLANKS[k], t.upper)
    piece, largest, series = 0, 0.0, work[_NODES:]
    while piece < count:
        lower, upper = edges[piece], edges[piece + 1] if piece + 1 < count else t.upper
        centre, half, is_good, is_defined = 0.5 * (lower + upper), 0.5 * (upper - lower), False, True
        if not upper - lower > guides[0]:
            for n in range(_NODES):
                work[n] = centre + half * t.nodes[n]
            run_routine(t.function, t.tables, call.numbers.ctypes.data, column, _NODES, values.ctypes.data)
            _transformed(t.to_series, values, series)
            size, finite = 0.0, 0
            for n in range(_NODES):
                size, finite = max(size, abs(values[n])), finite + math.isfinite(values[n])
            largest = max(largest, size) if finite == _NODES else largest
            # A short piece holds few events, and what it has not resolved is more likely the formula's rounding.
            relaxed = min(max((t.upper - t.lower) / (64 * half), 1.0) ** 4, 1e5)
            allowed = t.tolerance * (1 + 0.01 * size if t.is_logarithm else relaxed * max(size, 1e-3 * largest))
            is_good, is_defined = (
                finite == _NODES and abs(series[_NODES - 1]) + abs(series[_NODES - 2]) <= allowed,
                finite > 0,
            )
        has_room = count < room and upper - lower > _NARROWEST * (t.upper - t.lower) and lower < centre < upper
        if not is_good and is_defined and has_room:
            count = with_edge(edges, count, centre, t.upper)
            continue
        centres[piece], scales[piece] = centre, 1 / half if is_good else 0.0
        for k in range(outputs if is_good else 0):
            _transformed(t.to_series, values[(t.first_wanted + k) * _NODES :], series)
            _transformed(t.to_powers, series, table[(piece * outputs + k) * _NODES :])
        piece += 1
    return count


@helper
def _transformed(matrix: Matrix, values: Floats, target: Floats) -> None:
    for row in range(_NODES):
        total = 0.0
        for n in range(_NODES):
            total += matrix[row, n] * values[n]
        target[row] = total


class _Reader(NamedTuple):
    function: int
    tables: int


@entry
def _read_operands(tables: int, arguments: int) -> float:
    t, call = unpack(tables, _Reader), unpack(arguments, Operands)
    size = len(call.values) - 1
    numbers = array_at(stack_space(size), (size,), np.float64)
    for k in range(size):
        numbers[k] = call.values[k, 0]
    return call_entry(t.function, t.tables, _Request(numbers, call.values[size], call.results, call.memory))


class Interpolated(Wrapper):
    """Its operands are the formula's other inputs, the guides to the pieces, and last the variable."""

    algorithm = _read_rows
    is_table = keeps_table = True

    def __init__(
        self, graph: Graph, varying: tuple[bool, ...], ends: tuple[float, float], tolerance: float, is_logarithm: int
    ) -> None:
        super().__init__(graph, varying)
        self._settings = ends[0], ends[1], tolerance, int(is_logarithm)

    def arguments(self) -> tuple[Any, ...]:
        return self.graph, self.varying, self._settings[:2], *self._settings[2:]

    def _by_input(self, wanted: tuple[Partial, ...]) -> tuple[Partial, ...]:
        places = sorted(range(len(self.varying)), key=self.varying.__getitem__)  # the variable's is the last
        return tuple(tuple(sorted(places[min(index, len(places) - 1)] for index in by)) for by in wanted)

    def _make_routine(self, wanted: tuple[Partial, ...]) -> Routine:
        first = int(wanted[0] != ())
        loop = self._loop(only_partials, ((),) * first + self._by_input(wanted))
        pieces = min(max(_MOST_WORDS // (_NODES * len(wanted)), 32), _MOST_PIECES)
        tables = pack(_Tables(loop.function, loop.tables, len(self.varying) - 1, first, *self._settings, *_transform()))
        memory = _CELLS + pieces * (_HEAD + _NODES * len(wanted))
        return Routine(_read_rows.address, tables.address, (tables, loop), memory)

    def routine(self, wanted: tuple[Partial, ...]) -> Routine | None:
        if (inner := super().routine(wanted)) is None:
            return None
        tables = pack(_Reader(inner.function, inner.tables))
        return Routine(_read_operands.address, tables.address, (tables, inner), inner.memory)

    @cached_property
    def _kept(self) -> list[tuple[object, Floats]]:
        """The last tables, since a density's blocks of events and its integral all need the same."""
        return []

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        *others, x = operands
        if any(isinstance(operand, np.ndarray) and operand.ndim for operand in others):
            inputs = others[: len(self.varying) - 1]
            inputs.insert(self.varying.index(True), x)
            return list(self.graph.run(inputs, route, only_partials, self._by_input(wanted)))
        routine, numbers, points = self._routine(wanted), np.array(others), np.ascontiguousarray(x, np.float64)
        # Few rows are never read from a table, so that no value depends on what was asked before.
        key, is_long = (numbers.tobytes(), wanted), len(points) >= _FEWEST_ROWS
        memory = next((table for known, table in self._kept[:] if is_long and known == key), None)
        if is_new := memory is None:
            memory = np.empty(1 + routine.memory)
            memory[0] = 0
        results = np.empty((len(wanted), len(points)))
        run_from_python(_read_rows, routine, _Request(numbers, points, results, memory))
        if is_new and is_long:
            self._kept[:] = [(key, memory), *self._kept[: _TABLES_KEPT - 1]]
        return list(results if np.ndim(x) else results[:, 0])
