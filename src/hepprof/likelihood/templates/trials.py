"""For the search for other minima: how far the interpolations depart from straight lines, one input at a time."""

import math
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import array_at, call_entry, entry, unpack
from hepprof.formula.compile.packing import Matrix
from hepprof.likelihood.entry import Call
from hepprof.likelihood.templates.interpolation import even_curve, norm_curve
from hepprof.likelihood.templates.records import TRIAL_VALUES, Layout, Work, as_int

_COUNT = len(TRIAL_VALUES)


class Trials(NamedTuple):
    """Many points, one to a row. `call` is the address of a `Call` for the gradient, which each is copied into."""

    kernel: int
    call: int
    inputs: Matrix
    local_values: Matrix
    counts: Matrix
    norms: Matrix  # each norm's factor at the trial values; NaN until first needed
    morphed: Matrix  # zeros, inputs by trial values
    changes: Floats  # zeros, points by inputs by trial values


@entry
def try_values(tables: int, arguments: int) -> float:
    """What -ln L gains beyond its tangent, to first order in the yields, as each input moves to each trial value."""
    layout, trials = unpack(tables, Layout), unpack(arguments, Trials)
    call, morphed = unpack(trials.call, Call), trials.morphed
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
                row, scale, by_scale = layout.rows[r], work.rows[r].scale, work.rows[r].slope
                for k in range(row.morphs):
                    morph = layout.morphs[row.morph + k]
                    p, kind = np.uint64(layout.inputs[block.input + morph.input]), as_int(morph.kind)
                    x, by_odd = call.inputs[p], work.sums[row.sums + k]
                    for t in range(_COUNT):
                        morphed[p, t] = by_odd * (TRIAL_VALUES[t] - x)
                    if k < row.evens:
                        by_even = work.sums[row.sums + row.morphs + k]
                        even, even_slope, _ = even_curve(kind, morph.width, x)
                        for t in range(_COUNT):
                            rise = by_even * (even_curve(kind, morph.width, TRIAL_VALUES[t])[0] - even)
                            morphed[p, t] += rise
                            changes[point, p, t] += scale * (rise - by_even * even_slope * (TRIAL_VALUES[t] - x))
                for k in range(row.norms):
                    norm, state, n = layout.norms[row.norm + k], work.norms[row.norm_state + k], row.norm + k
                    for t in range(_COUNT if math.isnan(trials.norms[n, _COUNT - 1]) else 0):
                        trials.norms[n, t] = norm_curve(norm, TRIAL_VALUES[t])[0]
                    p = np.uint64(layout.inputs[block.input + norm.input])
                    x, inverse, log_slope = call.inputs[p], 1 / state.value, state.log_slope
                    for t in range(_COUNT):
                        rise, tangent = trials.norms[n, t] * inverse - 1, log_slope * (TRIAL_VALUES[t] - x)
                        changes[point, p, t] += scale * ((rise - tangent) * by_scale + rise * morphed[p, t])
                for k in range(row.morphs):
                    p = np.uint64(layout.inputs[block.input + layout.morphs[row.morph + k].input])
                    for t in range(_COUNT):
                        morphed[p, t] = 0.0
    return 0.0
