"""From parameters to the yield of each column, and back for the derivatives.

A row's yield in a cell is `scale * product(factors) * product(norms) * shape`, where the shape is the
nominal plus `x * odd + even_curve(x) * even` for each morph.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.jit import helper
from hepprof.likelihood.templates.interpolation import even_curve, norm_curve
from hepprof.likelihood.templates.records import Layout


class RowState(NamedTuple):
    """What the forward pass leaves for the derivatives."""

    smooth: Floats  # per row: the scale times its norms
    scale: Floats  # per row: the same, times its factors
    shape: Floats  # per cell
    response: Floats  # per cell: the derivative of the shape by the sum of its morphs
    bend: Floats  # per cell: the second such derivative, over the first
    curves: Floats  # per curve: value, slope and bend of the even curve
    norms: Floats  # per norm: its value, and the first two derivatives of its logarithm


@helper
def forward(layout: Layout, z: Floats, derivatives: bool, fitting: bool, yields: Floats) -> RowState:
    """Add each cell to its column of `yields`."""
    rows, shifts, cells = layout.rows, layout.shifts, len(layout.nominal)
    smooth, scale, shape, response = np.empty(len(rows)), np.empty(len(rows)), np.empty(cells), np.empty(cells)
    curves, norms = np.empty((len(layout.curves), 3)), np.empty((len(layout.norms), 3))
    weights, bends = np.empty(2 * len(layout.curves)), np.empty(cells)
    for k in range(len(layout.curves)):
        curve = layout.curves[k]
        curves[k, 0], curves[k, 1], curves[k, 2] = even_curve(np.int64(curve.kind), curve.width, z[curve.parameter])
    for r in range(len(rows)):
        row = rows[r]
        product, morphs = row.scale, np.int64(row.morphs)
        for k in range(row.norms):
            e = row.norm + k
            norm = layout.norms[e]
            value, slope, bend = norm_curve(norm, z[norm.parameter])
            product *= value
            if derivatives:
                inverse = 1 / value
                norms[e, 0], norms[e, 1] = value, slope * inverse
                norms[e, 2] = (bend - slope * slope * inverse) * inverse
        smooth[r], scale[r] = product, product * _factors(layout.factors, row, z, -1, -1)
        for k in range(morphs):
            weights[k] = z[layout.morph_parameter[row.morph + k]]
            weights[morphs + k] = curves[layout.morph_curve[row.morph + k], 0]
        total = 0.0
        for i in range(row.cells):
            c, at, moved = row.cell + i, row.shift + i * 2 * morphs, 0.0
            for k in range(2 * morphs):
                moved += weights[k] * shifts[np.uint64(at + k)]
            value = layout.nominal[c] * math.exp(moved) if row.logarithmic else layout.nominal[c] + moved
            shape[c] = max(value, row.floor)
            response[c] = 0.0 if value < row.floor else value if row.logarithmic else 1.0
            bends[c], height, reach = 1.0 if row.logarithmic else 0.0, value - row.floor, layout.rounding[c]
            if fitting and 0 <= height < reach:  # a cubic joins the floor to the line, so that fits can end here
                u = max(height / reach, 1e-12)
                shape[c], response[c] = row.floor + height * u * (2 - u), u * (4 - 3 * u)
                bends[c] = (4 - 6 * u) / (reach * response[c])
            total += shape[c]
        rescale = row.total / total if row.total else 1.0
        for i in range(row.cells):
            c = row.cell + i
            shape[c] *= rescale
            response[c] *= rescale
            yields[layout.column[c]] += scale[r] * layout.unit[c] * shape[c]
    return RowState(smooth, scale, shape, response, bends, curves, norms)


@helper
def _factors(factors: Any, row: Any, z: Floats, skip: int, skip_too: int) -> float:
    """The product of a row's factors, less those at two positions: no division, because one may be 0."""
    product = 1.0
    for k in range(row.factors):
        if k != skip and k != skip_too:
            product *= z[factors[row.factor + k]]
    return product


@helper
def weigh_cells(layout: Layout, r: int, state: RowState, slopes: Floats, pulls: Floats, sums: Floats) -> float:
    """The row's shape summed with the columns' slopes. Fills its derivatives by each cell's sum of morphs
    (`pulls`) and by each morph's odd and even weight (`sums`)."""
    row, shifts = layout.rows[r], layout.shifts
    weighted, width = 0.0, 2 * np.int64(row.morphs)
    for i in range(row.cells):
        c = row.cell + i
        pulls[c] = slopes[layout.column[c]] * layout.unit[c]
        weighted += pulls[c] * state.shape[c]
    mean = weighted / row.total if row.total else 0.0
    for k in range(width):
        sums[k] = 0.0
    for i in range(row.cells):
        c, at = row.cell + i, row.shift + i * width
        pull = pulls[c] = (pulls[c] - mean) * state.response[c]
        for k in range(width):
            sums[k] += pull * shifts[np.uint64(at + k)]
    return weighted


@helper
def backward(
    layout: Layout, z: Floats, state: RowState, slopes: Floats, gradient: Floats, jacobian: Floats, half: Floats
) -> None:
    """Add the gradient of `slopes · yields`. Unless they are empty, fill the Jacobian of the yields, and
    add to `half` a matrix which, plus its transpose, is the Hessian of `slopes · yields`."""
    pulls, sums = np.empty(len(layout.nominal)), np.empty(2 * len(layout.curves))
    scratch = np.empty((4, len(z)))
    for r in range(len(layout.rows)):
        row, scale = layout.rows[r], state.scale[r]
        morphs = np.int64(row.morphs)
        weighted = weigh_cells(layout, r, state, slopes, pulls, sums)
        for k in range(row.factors):
            others = _factors(layout.factors, row, z, k, -1)
            gradient[layout.factors[row.factor + k]] += weighted * state.smooth[r] * others
        for k in range(row.norms):
            gradient[layout.norms[row.norm + k].parameter] += weighted * scale * state.norms[row.norm + k, 1]
        for k in range(morphs):
            slope = state.curves[layout.morph_curve[row.morph + k], 1]
            gradient[layout.morph_parameter[row.morph + k]] += scale * (sums[k] + slope * sums[morphs + k])
        if len(jacobian):
            _row_jacobian(layout, r, z, state, jacobian, scratch)
        if len(half):
            _row_hessian(layout, r, z, state, weighted, pulls, sums, half, scratch)


# Rows of `scratch`. The first two are dense over the inputs, the last is over one row's morphs.
_LOG_SLOPE, _TOTAL_SLOPE, _WORK, _CELL_SLOPE = range(4)


@helper
def _row_jacobian(layout: Layout, r: int, z: Floats, state: RowState, jacobian: Floats, scratch: Floats) -> None:
    """Also leaves in `scratch` the slopes of the logarithms of the row's norms and of its sum before rescaling."""
    row, shifts, size, scale = layout.rows[r], layout.shifts, len(z), state.scale[r]
    morphs = np.int64(row.morphs)
    for p in range(size):
        scratch[_LOG_SLOPE, p] = scratch[_TOTAL_SLOPE, p] = 0.0
    for k in range(row.norms):
        scratch[_LOG_SLOPE, layout.norms[row.norm + k].parameter] += state.norms[row.norm + k, 1]
    for k in range(morphs):
        scratch[_CELL_SLOPE, k] = state.curves[layout.morph_curve[row.morph + k], 1]
    for i in range(row.cells):
        c, at = row.cell + i, row.shift + i * 2 * morphs
        column, response = layout.column[c], state.response[c]
        weight = scale * layout.unit[c] * response
        for k in range(morphs):
            slope = shifts[np.uint64(at + k)] + scratch[_CELL_SLOPE, k] * shifts[np.uint64(at + morphs + k)]
            jacobian[column, layout.morph_parameter[row.morph + k]] += weight * slope
            if row.total:
                scratch[_TOTAL_SLOPE, layout.morph_parameter[row.morph + k]] += response * slope / row.total
    for p in range(size):
        scratch[_WORK, p] = scale * (scratch[_LOG_SLOPE, p] - scratch[_TOTAL_SLOPE, p])
    for k in range(row.factors):
        scratch[_WORK, layout.factors[row.factor + k]] += state.smooth[r] * _factors(layout.factors, row, z, k, -1)
    for i in range(row.cells):
        c = row.cell + i
        column, shape = layout.column[c], layout.unit[c] * state.shape[c]
        for p in range(size):
            jacobian[column, p] += shape * scratch[_WORK, p]


@helper
def _row_hessian(
    layout: Layout,
    r: int,
    z: Floats,
    state: RowState,
    weighted: float,
    pulls: Floats,
    sums: Floats,
    half: Floats,
    scratch: Floats,
) -> None:
    row, size, scale, smooth = layout.rows[r], len(z), state.scale[r], state.smooth[r]
    morphs = np.int64(row.morphs)
    for p in range(size):
        scratch[_WORK, p] = 0.0
    for k in range(morphs):
        p, curve = layout.morph_parameter[row.morph + k], layout.morph_curve[row.morph + k]
        scratch[_WORK, p] += sums[k] + state.curves[curve, 1] * sums[morphs + k]
        half[p, p] += 0.5 * scale * state.curves[curve, 2] * sums[morphs + k]
    if row.total:
        for k in range(morphs):
            p = layout.morph_parameter[row.morph + k]
            for q in range(size):
                half[p, q] -= scale * scratch[_TOTAL_SLOPE, p] * scratch[_WORK, q]
    for i in range(row.cells):
        if state.bend[row.cell + i]:
            at, pull = row.shift + i * 2 * morphs, 0.5 * scale * pulls[row.cell + i] * state.bend[row.cell + i]
            for k in range(morphs):
                p = layout.morph_parameter[row.morph + k]
                first = layout.shifts[at + k] + scratch[_CELL_SLOPE, k] * layout.shifts[at + morphs + k]
                for m in range(morphs):
                    second = layout.shifts[at + m] + scratch[_CELL_SLOPE, m] * layout.shifts[at + morphs + m]
                    half[p, layout.morph_parameter[row.morph + m]] += pull * first * second
    for k in range(row.factors):
        p, others = layout.factors[row.factor + k], smooth * _factors(layout.factors, row, z, k, -1)
        for q in range(size):
            half[p, q] += others * (scratch[_WORK, q] + weighted * scratch[_LOG_SLOPE, q])
        for m in range(k):
            half[p, layout.factors[row.factor + m]] += weighted * smooth * _factors(layout.factors, row, z, k, m)
    for q in range(size):
        scratch[_WORK, q] += 0.5 * weighted * scratch[_LOG_SLOPE, q]
    for k in range(row.norms):
        p, slope = layout.norms[row.norm + k].parameter, scale * state.norms[row.norm + k, 1]
        for q in range(size):
            half[p, q] += slope * scratch[_WORK, q]
        half[p, p] += 0.5 * scale * weighted * state.norms[row.norm + k, 2]
