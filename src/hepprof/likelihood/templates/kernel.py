"""The compiled entry of template channels, the same for every model."""

import numpy as np

from hepprof.formula.compile.jit import array_at, entry, unpack
from hepprof.likelihood.entry import Call
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN
from hepprof.likelihood.templates.bins import eliminate_locals, solve_bins
from hepprof.likelihood.templates.products import add_products
from hepprof.likelihood.templates.records import Layout, Work, as_int
from hepprof.likelihood.templates.rows import add_derivatives, add_yields

_TILE = 16  # rows at a time, so that reading a transpose stays in the cache


@entry
def add_templates(tables: int, arguments: int) -> float:
    """-ln L of the layout's blocks. Asked for a curvature with no room for it, it stops at the Jacobian."""
    layout, call = unpack(tables, Layout), unpack(arguments, Call)
    space = as_int(call.scratch.ctypes.data)
    words = array_at(space, (len(layout.spans),), np.int64)
    for k in range(len(layout.spans) // 2):
        words[2 * k], words[2 * k + 1] = space + 8 * layout.spans[2 * k], layout.spans[2 * k + 1]
    work, total = unpack(space, Work), 0.0
    for b in range(len(layout.blocks)):
        block = layout.blocks[b]
        size, columns, bins = as_int(block.inputs), as_int(block.columns), as_int(block.bins)
        inputs, first, last = layout.inputs[block.input :], as_int(block.row), as_int(block.row + block.rows)
        for p in range(size):
            work.values[p], work.gradient[p] = call.inputs[inputs[p]], 0.0
        for c in range(columns):
            work.yields[c] = 0.0
        for r in range(first, last):
            add_yields(layout, work, r, call.barrier_width > 0)
        total += solve_bins(layout, call, work, block)
        if call.order < GRADIENT:
            continue

        width = size if call.order >= FISHER else 0
        side = width if len(call.curvature) else 0
        for k in range(columns * width):
            work.jacobian[k] = 0.0
        for k in range(side * side):
            work.half[k] = 0.0
        jacobian = array_at(work.jacobian.ctypes.data, (columns, width), np.float64)
        half = array_at(work.half.ctypes.data, (side, side), np.float64)
        for r in range(first, last):
            add_derivatives(layout, work, r, jacobian, half[: side if call.order == HESSIAN else 0])
        for p in range(size):
            call.gradient[inputs[p]] += work.gradient[p]
            work.places[p] = p
        if call.order >= FISHER:
            eliminate_locals(layout, call, work, block, jacobian)
        if not side:
            continue

        # The local parameters' rows are often narrower than the bins', so they get a product of their own.
        for start, end in ((0 * bins, bins), (bins, columns)):
            add_products(layout.syrk, work, jacobian[start:end], work.weights[start:], half)
        for p in range(side):
            line = call.curvature[inputs[p]]
            for q in range(side):
                line[np.uint64(inputs[q])] += half[p, q]
    whole = call.curvature
    for tile in range(0, len(whole) * (call.order >= FISHER), _TILE):
        end = min(tile + _TILE, len(whole))
        for q in range(np.uint64(end)):
            for p in range(np.uint64(max(tile, as_int(q))), np.uint64(end)):
                whole[p, q] = whole[q, p] = whole[p, q] + whole[q, p]
    return total
