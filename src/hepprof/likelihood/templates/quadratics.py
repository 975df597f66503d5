"""Rows whose cells have a factor that is quadratic in some inputs, the row's *terms*."""

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import array_at, helper
from hepprof.likelihood.templates.records import Layout, Work, as_int


@helper
def apply_quadratic(layout: Layout, work: Work, r: int) -> None:
    """Multiply each cell's unit by its factor, and keep that factor's gradient."""
    row, values = layout.rows[r], work.term_values
    count = as_int(row.terms)
    forms = array_at(layout.shifts.ctypes.data + 8 * row.form, (row.cells, count + 1, count), np.float64)
    slopes = array_at(work.term_slopes.ctypes.data + 8 * as_int(row.term_state), (row.cells, count), np.float64)
    for a in range(count):
        values[a] = work.values[layout.factors[row.term + a]]
    for i in range(row.cells):
        for a in range(count):
            slopes[i, a] = forms[i, count, a]
        for b in range(count):
            twice = 2 * values[b]
            for a in range(count):
                slopes[i, a] += twice * forms[i, b, a]
        factor = 1.0
        for a in range(count):
            factor += 0.5 * values[a] * (forms[i, count, a] + slopes[i, a])
        work.cells[row.cell + i].unit *= factor


@helper
def add_quadratic_derivatives(layout: Layout, work: Work, r: int, jacobian: Floats, half: Floats) -> None:
    """What the factors' own derivatives add. `work.partner` must hold the gradient of the row's scale."""
    row, scale, total = layout.rows[r], work.rows[r].scale, work.term_values
    count, morphs, inputs = as_int(row.terms), as_int(row.morphs), layout.factors[row.term :]
    forms = array_at(layout.shifts.ctypes.data + 8 * row.form, (row.cells, count + 1, count), np.float64)
    slopes = array_at(work.term_slopes.ctypes.data + 8 * as_int(row.term_state), (row.cells, count), np.float64)
    shifts = array_at(layout.shifts.ctypes.data + 8 * row.shift, (row.cells, row.morphs + row.evens), np.float64)
    second = work.product
    for a in range(count):
        total[a] = 0.0
    for k in range(count * count if len(half) else 0):
        second[k] = 0.0
    for i in range(row.cells):
        cell, state = layout.cells[row.cell + i], work.cells[row.cell + i]
        column, content, by_yield = cell.column, cell.unit * state.shape, work.slopes[cell.column]
        for a in range(count):
            total[a] += by_yield * content * slopes[i, a]
        for a in range(count if jacobian.shape[1] else 0):
            jacobian[column, inputs[a]] += scale * content * slopes[i, a]
        if len(half):
            form = array_at(forms[i].ctypes.data, (count * count,), np.float64)
            for k in range(count * count):
                second[k] += by_yield * content * form[k]
            for k in range(morphs):
                slope = shifts[i, k] + (work.per_morph[k] * shifts[i, morphs + k] if k < row.evens else 0.0)
                p, weight = np.uint64(work.places[k]), by_yield * scale * cell.unit * state.response * slope
                for a in range(count):
                    half[p, inputs[a]] += weight * slopes[i, a]
    for a in range(count):
        work.gradient[inputs[a]] += scale * total[a]
        for q in range(len(half)):
            half[inputs[a], q] += total[a] * work.partner[q]
        for b in range(count if len(half) else 0):
            half[inputs[a], inputs[b]] += scale * second[a * count + b]
