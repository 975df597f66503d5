"""For the search for other minima: how far the interpolations depart from straight lines, one input at a time."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Records
from hepprof.formula.compile.jit import array_at, call_entry, entry, helper, unpack
from hepprof.formula.compile.packing import Matrix
from hepprof.likelihood.entry import Call
from hepprof.likelihood.templates.interpolation import even_curve, norm_curve
from hepprof.likelihood.templates.records import PENDING, TRIAL_VALUES, Layout, Work, as_int

_COUNT = len(TRIAL_VALUES)


class Trials(NamedTuple):
    """Many points, one to a row. `call` is the address of a `Call` for the gradient, which each is copied into."""

    kernel: int
    call: int
    inputs: Matrix
    local_values: Matrix
    counts: Matrix
    norms: Matrix  # each norm's factor at the trial values; NaN until first needed
    evens: Matrix  # inputs by trial values
    pending: Annotated[Records, PENDING]  # zeros, by input
    changes: Floats  # zeros, points by inputs by trial values


@entry
def try_values(tables: int, arguments: int) -> float:
    """What -ln L gains beyond its tangent, to first order in the yields, as each input moves to each trial value."""
    layout, trials = unpack(tables, Layout), unpack(arguments, Trials)
    call, pending = unpack(trials.call, Call), trials.pending
    shape = (len(trials.inputs), len(call.inputs), _COUNT)
    changes = array_at(trials.changes.ctypes.data, shape, np.float64)
    for point in range(len(changes)):
        for k in range(len(call.inputs)):
            call.inputs[k] = trials.inputs[point, k]
        for k in range(len(call.local_values)):
            call.local_values[k] = trials.local_values[point, k]
        for k in range(len(call.data)):
            call.data[k] = trials.counts[point, k]
        call_entry(trials.kernel, tables, trials.call)
        work = unpack(as_int(call.scratch.ctypes.data), Work)
        for b in range(len(layout.blocks)):
            block = layout.blocks[b]
            for r in range(block.row, block.row + block.rows):
                _add_row(layout, work, trials, r, layout.inputs[block.input :], call.inputs, changes[point])
        for p in range(len(pending)):
            _settle(pending[p], trials.evens[p], changes[point, p])
    return 0.0


@helper
def _add_row(layout: Layout, work: Work, trials: Trials, r: int, inputs: Any, values: Floats, changes: Floats) -> None:
    row, scale, evens = layout.rows[r], work.rows[r].scale, trials.evens
    for k in range(row.morphs):
        morph = layout.morphs[row.morph + k]
        p, kind = np.uint64(inputs[morph.input]), as_int(morph.kind)
        own = trials.pending[p]
        own.by_odd = scale * work.sums[row.sums + k]
        if k < row.evens:
            if own.curve != kind + morph.width:
                _settle(own, evens[p], changes[p])
                own.curve = kind + morph.width
                for t in range(_COUNT):
                    evens[p, t] = even_curve(kind, morph.width, TRIAL_VALUES[t])[0]
            own.even, slope, _ = even_curve(kind, morph.width, values[p])
            own.by_even = scale * work.sums[row.sums + row.morphs + k]
            own.weight += own.by_even
            own.constant -= own.by_even * (own.even - slope * values[p])
            own.slope -= own.by_even * slope
    for k in range(row.norms):
        norm, state, n = layout.norms[row.norm + k], work.norms[row.norm_state + k], row.norm + k
        for t in range(_COUNT if math.isnan(trials.norms[n, _COUNT - 1]) else 0):
            trials.norms[n, t] = norm_curve(norm, TRIAL_VALUES[t])[0]
        p, inverse, by_factor = np.uint64(inputs[norm.input]), 1 / state.value, scale * work.rows[r].slope
        own, x = trials.pending[p], values[p]
        own.constant -= by_factor * (1 - state.log_slope * x)
        own.slope -= by_factor * state.log_slope
        by_odd, by_even, even = own.by_odd, own.by_even, own.even
        for t in range(_COUNT):
            ratio, morphed = (
                trials.norms[n, t] * inverse,
                by_odd * (TRIAL_VALUES[t] - x) + by_even * (evens[p, t] - even),
            )
            changes[p, t] += by_factor * ratio + (ratio - 1) * morphed
    for k in range(row.morphs):
        own = trials.pending[np.uint64(inputs[layout.morphs[row.morph + k].input])]
        own.by_odd = own.by_even = 0.0


@helper
def _settle(own: Any, evens: Floats, changes: Floats) -> None:
    for t in range(_COUNT):
        changes[t] += own.weight * evens[t] + own.constant + own.slope * TRIAL_VALUES[t]
    own.weight = own.constant = own.slope = 0.0
