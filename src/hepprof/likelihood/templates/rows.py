"""From a block's inputs to the yield of each column, and back for the derivatives.

A row's yield in a cell is `scale * product(factors) * product(norms) * shape`, where the shape is the nominal plus
`x * odd + even_curve(x) * even` for each morph.
"""

import math
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import array_at, helper
from hepprof.likelihood.templates.interpolation import even_curve, norm_curve
from hepprof.likelihood.templates.products import add_products, multiply
from hepprof.likelihood.templates.quadratics import add_quadratic_derivatives, apply_quadratic
from hepprof.likelihood.templates.records import Layout, Work, as_bool, as_int


@helper
def add_yields(layout: Layout, work: Work, r: int, fitting: bool) -> None:
    """Add each cell of the row to its column."""
    row, values, moved, morph_weights = layout.rows[r], work.values, work.per_cell, work.per_morph
    normed = row.scale
    for k in range(row.norms):
        norm, state = layout.norms[row.norm + k], work.norms[row.norm_state + k]
        value, slope, second = norm_curve(norm, values[norm.input])
        normed, inverse = normed * value, 1 / value
        state.value, state.log_slope = value, slope * inverse
        state.log_second = (second - slope * slope * inverse) * inverse
    scale = normed * _product(layout.factors, row, values, as_int(-1), as_int(-1))
    work.rows[r].normed, work.rows[r].scale = normed, scale
    for k in range(row.morphs):
        morph = layout.morphs[row.morph + k]
        morph_weights[k] = values[morph.input]
        if k < row.evens:
            morph_weights[row.morphs + k] = even_curve(as_int(morph.kind), morph.width, values[morph.input])[0]
    shifts = array_at(layout.shifts.ctypes.data + 8 * row.shift, (row.cells, row.morphs + row.evens), np.float64)
    multiply(layout.gemv, shifts, as_bool(False), morph_weights, moved)
    total = 0.0
    for i in range(row.cells):
        cell, state = layout.cells[row.cell + i], work.cells[row.cell + i]
        value = cell.nominal * math.exp(moved[i]) if row.logarithmic else cell.nominal + moved[i]
        height = value - row.floor
        state.shape, state.second = row.floor if height < 0 else value, 1.0 if row.logarithmic else 0.0
        state.response = 0.0 if height < 0 else value if row.logarithmic else 1.0
        if fitting and 0 <= height < cell.rounding:  # a cubic joins the floor to the line, so that fits can end here
            u = max(height / cell.rounding, 1e-12)
            state.shape, state.response = row.floor + height * u * (2 - u), u * (4 - 3 * u)
            state.second = (4 - 6 * u) / (cell.rounding * state.response)
        state.unit = cell.unit
        total += state.shape
    if row.terms:
        apply_quadratic(layout, work, r)
    rescale = row.total / total if row.total else 1.0
    for i in range(row.cells):
        cell, state = layout.cells[row.cell + i], work.cells[row.cell + i]
        state.shape *= rescale
        state.response *= rescale
        work.yields[cell.column] += scale * state.unit * state.shape


@helper
def _product(factors: Any, row: Any, values: Floats, skip: int, skip_too: int) -> float:
    """The product of a row's factors, less those at two positions: no division, because one may be 0."""
    product = 1.0
    for k in range(row.factors):
        if k != skip and k != skip_too:
            product *= values[factors[row.factor + k]]
    return product


@helper
def add_derivatives(layout: Layout, work: Work, r: int, jacobian: Floats, half: Floats) -> None:
    """Add the row's share to the gradient of `slopes · yields`; unless they are empty, also to the Jacobian of the
    yields, and to `half` of the Hessian of `slopes · yields`."""
    row, values, gradient, by_cell = layout.rows[r], work.values, work.gradient, work.per_cell
    normed, scale, size, morphs = work.rows[r].normed, work.rows[r].scale, jacobian.shape[1], as_int(row.morphs)
    shifts = array_at(layout.shifts.ctypes.data + 8 * row.shift, (row.cells, row.morphs + row.evens), np.float64)
    sums, by_scale = work.sums[row.sums :], 0.0
    for i in range(row.cells):
        by_cell[i] = work.slopes[layout.cells[row.cell + i].column] * work.cells[row.cell + i].unit
        by_scale += by_cell[i] * work.cells[row.cell + i].shape
    work.rows[r].slope, mean = by_scale, by_scale / row.total if row.total else 0.0
    for i in range(row.cells):
        by_cell[i] = (by_cell[i] - mean) * work.cells[row.cell + i].response
    multiply(layout.gemv, shifts, as_bool(True), by_cell, sums)

    # `partner` is the gradient of the scale, and later also of the rescaling to the total.
    log_slopes, by_morphs, partner, places = work.log_slopes, work.by_morphs, work.partner, work.places
    even_slopes, total_slopes = work.per_morph, work.per_morph[morphs:]
    for p in range(size):
        log_slopes[p] = by_morphs[p] = partner[p] = 0.0
    for k in range(row.norms):
        p, state = layout.norms[row.norm + k].input, work.norms[row.norm_state + k]
        gradient[p] += by_scale * scale * state.log_slope
        log_slopes[p] += state.log_slope
        if len(half):
            half[p, p] += 0.5 * scale * by_scale * state.log_second
    for k in range(morphs):
        morph = layout.morphs[row.morph + k]
        p, by_morph = morph.input, sums[k]
        if k < row.evens:
            _, even_slopes[k], second = even_curve(as_int(morph.kind), morph.width, values[p])
            by_morph += even_slopes[k] * sums[morphs + k]
            if len(half):
                half[p, p] += 0.5 * scale * second * sums[morphs + k]
        gradient[p] += scale * by_morph
        if size:
            places[k], by_morphs[p], total_slopes[k] = p, by_morph, 0.0
    for k in range(row.factors):
        p, others = layout.factors[row.factor + k], _product(layout.factors, row, values, as_int(k), as_int(-1))
        gradient[p] += by_scale * normed * others
        partner[p] += normed * others

    cell_slopes, curved = array_at(work.cell_slopes.ctypes.data, (row.cells, morphs), np.float64), 0
    for i in range(row.cells if morphs and size else np.uint32(0)):
        cell, state, line = layout.cells[row.cell + i], work.cells[row.cell + i], np.uint64(curved)
        column, weight, response = cell.column, scale * state.unit * state.response, state.response
        for k in range(morphs):
            cell_slopes[line, k] = shifts[i, k]
        for k in range(row.evens):
            cell_slopes[line, k] += even_slopes[k] * shifts[i, np.uint64(morphs + k)]
        for k in range(morphs):
            jacobian[column, np.uint64(places[k])] += weight * cell_slopes[line, k]
        for k in range(morphs if row.total else 0):
            total_slopes[k] += response * cell_slopes[line, k]
        if len(half) and state.second:  # such cells are gathered at the front, for one product
            by_cell[line] = scale * by_cell[i] * state.second
            curved += 1
    for p in range(size):
        partner[p] += scale * log_slopes[p]
    for k in range(morphs if row.total and size else 0):
        partner[places[k]] -= total_slopes[k] * scale / row.total
    for i in range(row.cells if size else np.uint32(0)):
        state = work.cells[row.cell + i]
        column, shape = layout.cells[row.cell + i].column, state.unit * state.shape
        for p in range(size if shape else 0):
            jacobian[column, p] += shape * partner[p]
    if row.terms:
        add_quadratic_derivatives(layout, work, r, jacobian, half)
    if not len(half):
        return

    if curved:
        add_products(layout.syrk, work, cell_slopes[:curved], by_cell, half)
    for p in range(size):
        own, by_norms = partner[p], 0.5 * by_scale * scale * log_slopes[p]
        for q in range(size if by_norms or (own and morphs) else 0):
            half[p, q] += own * by_morphs[q] + by_norms * log_slopes[q]
    for k in range(row.factors):
        p = layout.factors[row.factor + k]
        slope = by_scale * normed * _product(layout.factors, row, values, as_int(k), as_int(-1))
        for q in range(size):
            half[p, q] += slope * log_slopes[q]
        for m in range(k):
            others = _product(layout.factors, row, values, as_int(k), as_int(m))
            half[p, layout.factors[row.factor + m]] += by_scale * normed * others
