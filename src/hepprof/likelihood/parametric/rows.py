"""The compiled entry of channels of shapes: it runs the loops that `sums` derives from their formulas."""

import math
from typing import Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.jit import array_at, entry, helper, unpack
from hepprof.formula.compile.staged import run_routine
from hepprof.likelihood.entry import Call
from hepprof.likelihood.evaluation import FISHER, GRADIENT, VALUE

# A fit that would gain from a negative expectation meets a quadratic barrier there, soft by this many events.
BARRIER: Final = 1e-4
# Outside a fit, an expectation that is further below 0 than a fit could push it is impossible.
TOLERATED_PENALTY: Final = 1.0
# Flat data are the number of events and a factor on -ln L, and then their columns.
HEADER: Final = 2
# Loop `order` sums over the data, and loop `TEST + order` sums the barrier over the test points.
TEST: Final = 4
# A pass asks for a loop by its number plus 1, and for the test points by this.
POINTS: Final = 1 + 2 * TEST


class RowTables(NamedTuple):
    """A loop's outputs end with the barrier's share, whether the test points are needed, and the peaks' centres.

    Attributes:
        loops: The function of each one's `Routine`; 0 until it is needed.
        stages: The tables of each.
        places: For each loop in turn, the place of each output among those that it writes.
        scalars: The loops' scalars.
        slots: The places among those of the inputs, the number of events and the barrier's width.
        columns: The address of each column, or -1 - k for the data's column k.
        test_columns: The addresses of the test points' columns.
        test_rows: Their length, as its only number; -1 until they are needed, as few densities can be negative.
        peaks: The number of peaks whose centres are test points too.
        observable: The column that has those.
    """

    loops: Indices
    stages: Indices
    places: Indices
    scalars: Floats
    slots: Indices
    columns: Indices
    test_columns: Indices
    test_rows: Indices
    peaks: int
    observable: int


@helper
def barrier_width(barrier_width: float) -> float:
    """As wide as that of templates, once that is the wider one."""
    return max(BARRIER, 1e-6 * barrier_width)


@entry
def add_rows(tables: int, arguments: int) -> float:
    t, call = unpack(tables, RowTables), unpack(arguments, Call)
    size, order, scratch, own = len(call.inputs), call.order, call.scratch, 0
    columns = array_at(scratch.ctypes.data + 8 * len(t.scalars), (len(t.columns),), np.int64)
    centres = scratch[len(t.scalars) + len(columns) :]
    out = centres[t.peaks :]
    for k in range(len(t.scalars)):
        scratch[k] = t.scalars[k]
    for k in range(size):
        scratch[t.slots[k]] = call.inputs[k]
    scratch[t.slots[size]], scratch[t.slots[size + 1]] = call.data[0], barrier_width(call.barrier_width)
    for k in range(len(columns)):
        own += t.columns[k] < 0
    rows = (len(call.data) - HEADER) // own
    for k in range(len(columns)):
        columns[k] = (
            t.columns[k] if t.columns[k] >= 0 else call.data.ctypes.data + 8 * (HEADER - (1 + t.columns[k]) * rows)
        )
    value = _add_loop(t, call, order, columns.ctypes.data, rows, out.ctypes.data)
    if not math.isfinite(value):
        return math.inf
    extras = t.places[(order + 1) * len(t.places) // len(t.loops) - 2 - t.peaks :]
    penalty = out[extras[0]]
    if out[extras[1]]:
        if t.test_rows[0] < 0:
            call.barrier[1] = POINTS
            return math.inf
        for k in range(t.peaks):
            centres[k] = out[extras[2 + k]]
        for k in range(len(columns)):
            columns[k] = t.test_columns[k]
        for count in (t.test_rows[0], t.peaks):
            more = _add_loop(t, call, TEST + VALUE, columns.ctypes.data, count, out.ctypes.data)
            if more > 0 and order != VALUE:
                _add_loop(t, call, TEST + order, columns.ctypes.data, count, out.ctypes.data)
            value, penalty, columns[t.observable] = value + more, penalty + more, centres.ctypes.data
    call.barrier[0] += call.data[1] * penalty
    return math.inf if penalty > TOLERATED_PENALTY and not call.barrier_width else call.data[1] * value


@helper
def _add_loop(t: RowTables, call: Call, loop: int, columns: int, rows: int, address: int) -> float:
    """Runs one loop, adds its derivatives, and returns its value."""
    if not t.loops[loop]:
        call.barrier[1] = 1 + loop
        return math.nan
    size, factor, stride = len(call.inputs), call.data[1], len(t.places) // len(t.loops)
    run_routine(t.loops[loop], t.stages[loop], call.scratch.ctypes.data, columns, rows, address)
    out, places = array_at(address, (stride,), np.float64), t.places[loop * stride :]
    for i in range(size if loop % TEST >= GRADIENT else 0):
        call.gradient[i] += factor * out[places[1 + i]]
        for j in range(size if loop % TEST >= FISHER else 0):
            call.curvature[i, j] += factor * out[places[1 + (1 + i) * size + j]]
    return float(out[places[0]])
