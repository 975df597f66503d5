"""A formula's loop with its external functions, tables and integrals, run without returning to Python."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Records
from hepprof.formula.compile.jit import array_at, call_entry, call_loop, entry, helper, stack_space, unpack
from hepprof.formula.compile.packing import Matrix, pack
from hepprof.formula.external import Partial

BLOCK: Final = 256  # rows at a time; a loop that does not sum gets no more
_MOST_MEMORY = 250_000  # words, which are on the stack
_STAGE: Final = np.dtype(
    [(name, np.intp) for name in ("loop", "function", "tables", "memory", "operands", "results", "varies")]
)


class Routine(NamedTuple):
    """An entry with its packed tables; or, if those are 0, a bare loop. `owners` keep the addresses valid.

    An external function may ask for so many words of `memory`.
    """

    function: int
    tables: int
    owners: Any
    memory: int = 0


class Operands(NamedTuple):
    """What the entry of an external function gets: a row for each operand, and one to fill for each wanted partial.

    The `memory` lasts while only the columns change, and may be less than was asked for. Its first word starts as 0.
    """

    values: Matrix
    results: Matrix
    memory: Floats


class _Rows(NamedTuple):
    scalars: int
    columns: int
    rows: int
    out: int


class _Tables(NamedTuple):
    """Each stage's results follow the `scalars` or the `columns`. `sums` is 0 unless the last `loop` has so many."""

    stages: Annotated[Records, _STAGE]
    loop: int
    scalars: int
    columns: int
    sums: int


def staged(
    stages: Sequence[tuple[Any, Routine, int, int, bool]], loop: Any, scalars: int, columns: int, sums: int
) -> Routine:
    """A stage is the loop of its operands, its function, the numbers of operands and results, and whether it varies."""
    table = np.array([(own.address, r.function, r.tables, r.memory, *rest) for own, r, *rest in stages], _STAGE)
    table["memory"] = table["memory"] * min(_MOST_MEMORY / max(table["memory"].sum(), 1), 1)
    tables = pack(_Tables(table, loop.address, scalars, columns, sums))
    return Routine(_run_stages.address, tables.address, (tables, stages, loop))


@helper
def run_routine(function: int, tables: int, scalars: int, columns: int, rows: int, out: int) -> None:
    """`call_loop` for a `Routine`."""
    if tables:
        call_entry(function, tables, _Rows(scalars, columns, rows, out))
    else:
        call_loop(function, scalars, columns, rows, 1, out)


@entry
def _run_stages(tables: int, arguments: int) -> float:
    t, call, results, widest, words = unpack(tables, _Tables), unpack(arguments, _Rows), 0, 0, 0
    for k in range(len(t.stages)):
        results, widest = results + t.stages[k].results, max(widest, t.stages[k].operands)
        words += 1 + t.stages[k].memory
    start_of_memory = stack_space(words)
    start_of_scalars = stack_space(t.scalars + results)
    scalars = array_at(start_of_scalars, (t.scalars + results,), np.float64)
    columns = array_at(stack_space(t.columns + results), (t.columns + results,), np.int64)
    operands, found, sums = stack_space(widest * BLOCK), stack_space(results * BLOCK), stack_space(t.sums)
    for k in range(t.scalars):
        scalars[k] = array_at(call.scalars, (t.scalars,), np.float64)[k]
    for start in range(0, max(call.rows, 1), BLOCK):
        rows, scalar, column, memory = min(call.rows - start, BLOCK), t.scalars, t.columns, start_of_memory
        for k in range(t.columns):
            columns[k] = array_at(call.columns, (t.columns,), np.int64)[k] + 8 * start
        for k in range(len(t.stages)):
            stage = t.stages[k]
            if stage.varies:
                count, target = rows, found + 8 * BLOCK * (column - t.columns)
                for j in range(stage.results):
                    columns[column + j] = target + 8 * rows * j
                column += stage.results
            else:
                count, target = int(start == 0), start_of_scalars + 8 * scalar
                scalar += stage.results
            if count:
                call_loop(stage.loop, scalars.ctypes.data, columns.ctypes.data, count, 1, operands)
                values = array_at(operands, (stage.operands, count), np.float64)
                own = array_at(memory, (1 + stage.memory,), np.float64)
                if start == 0:
                    own[0] = 0.0
                filled = array_at(target, (stage.results, count), np.float64)
                call_entry(stage.function, stage.tables, Operands(values, filled, own))
            memory += 8 + 8 * stage.memory
        call_loop(t.loop, scalars.ctypes.data, columns.ctypes.data, rows, int(start == 0), sums if start else call.out)
        for k in range(t.sums if start else 0):
            array_at(call.out, (t.sums,), np.float64)[k] += array_at(sums, (t.sums,), np.float64)[k]
    return 0.0


class _Pieces(NamedTuple):
    """A polynomial from each knot on, highest power first; the orders of the wanted derivatives; and where it holds."""

    knots: Floats
    coefficients: Matrix
    orders: Indices
    lower: float
    upper: float


def spline_routine(spline: Any, wanted: tuple[Partial, ...]) -> Routine | None:
    """For one of SciPy's piecewise polynomials or B-splines."""
    from scipy.interpolate import PPoly

    if spline.extrapolate == "periodic":
        return None
    pieces = spline if isinstance(spline, PPoly) else PPoly.from_spline(spline)
    ends = (pieces.x[0], pieces.x[-1]) if pieces is spline else (spline.t[spline.k], spline.t[-1 - spline.k])
    kept = (pieces.x[:-1] >= ends[0]) & (pieces.x[:-1] < ends[1])
    knots, coefficients = pieces.x[:-1][kept], np.ascontiguousarray(pieces.c.T[kept])
    orders = np.array([len(by) for by in wanted])
    tables = pack(_Pieces(knots, coefficients, orders, *((-math.inf, math.inf) if spline.extrapolate else ends)))
    return Routine(_evaluate_pieces.address, tables.address, tables)


@entry
def _evaluate_pieces(tables: int, arguments: int) -> float:
    t, call = unpack(tables, _Pieces), unpack(arguments, Operands)
    piece = 0
    for row in range(call.values.shape[1]):
        x, span = call.values[0, row], 1
        if not (piece + 1 < len(t.knots) and t.knots[piece] <= x < t.knots[piece + 1]):  # a quadrature's points stay
            piece, span = 0, len(t.knots)
        while span > 1:
            half = span >> 1
            piece, span = piece + half * (t.knots[piece + half] <= x), span - half
        distance, value, slope, second = x - t.knots[piece], t.coefficients[piece, 0], 0.0, 0.0
        for k in range(1, t.coefficients.shape[1]):
            second, slope = second * distance + 2 * slope, slope * distance + value
            value = value * distance + t.coefficients[piece, k]
        for k in range(len(t.orders)):
            found = value if t.orders[k] == 0 else slope if t.orders[k] == 1 else second
            call.results[k, row] = found if t.lower <= x <= t.upper else math.nan
    return 0.0
