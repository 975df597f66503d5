"""Rows whose cells have a factor that is quadratic in some inputs, the row's *terms*.

A row's *form* has a line for each term's linear part and, if it has `squares`, for each entry of the lower triangle
of their matrix. Cells run along a line, `stride` numbers from line to line, so all loops over them vectorise.
The factors' `slopes` are laid out alike, with a last line of working space.
"""

from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import array_at, helper
from hepprof.likelihood.templates.records import VECTOR, Layout, Work, as_int


@helper
def _rounded_up(number: int, step: int) -> int:
    return (number + step - 1) // step * step


@helper
def _slopes_of(work: Work, row: Any) -> int:
    return _rounded_up(as_int(work.term_slopes.ctypes.data), 8 * VECTOR) + 8 * as_int(row.term_state)


@helper
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@helper
def _add_square(rows: Any, columns: Any, upper: Any, lower: Any, by_row: Floats, by_column: Floats, cells: int) -> None:
    """Add to the slopes of two `rows` and two `columns` what their four entries of the triangle give."""
    row, next_row, column, next_column = rows[0], rows[1], columns[0], columns[1]
    first, second, third, fourth = upper[0], upper[1], lower[0], lower[1]
    a, next_a, b, next_b = by_row[0], by_row[1], by_column[0], by_column[1]
    for i in range(cells):
        p, q, r, s = first[i], second[i], third[i], fourth[i]
        row[i] += b * p + next_b * q
        next_row[i] += b * r + next_b * s
        column[i] += a * p + next_a * r
        next_column[i] += a * q + next_a * s


@helper
def apply_quadratic(layout: Layout, work: Work, r: int) -> None:
    """Multiply each cell's unit by its factor, and keep that factor's gradient."""
    row, values = layout.rows[r], work.term_values  # twice the terms, as the gradient needs them
    count, cells = as_int(row.terms), as_int(row.cells)
    form = array_at(layout.shifts.ctypes.data + 8 * row.form, (count * (count + 3) // 2, row.stride), np.float64)
    slopes = array_at(_slopes_of(work, row), (count + 1, _rounded_up(as_int(row.cells), VECTOR)), np.float64)
    factors = slopes[count]
    for a in range(count):
        values[a], own, linear = 2 * work.values[layout.factors[row.term + a]], slopes[a], form[a]
        for i in range(cells):
            own[i] = linear[i]
    for a in range(count * row.squares):
        own, value, first = slopes[a], values[a], count + a * (a + 1) // 2
        # Stores set the pace, so two rows of the triangle take their columns two at a time, as far as both have them.
        paired = a - a % 2 if a | 1 < count else 0
        for b in range(0, 0 if a % 2 else paired, 2):
            _add_square(
                slopes[a:], slopes[b:], form[first + b :], form[first + a + 1 + b :], values[a:], values[b:], cells
            )
        for b in range(paired, a):
            other, second, weight = slopes[b], form[first + b], values[b]
            for i in range(cells):
                entry = second[i]
                own[i] += weight * entry
                other[i] += value * entry
        second = form[first + a]
        for i in range(cells):
            own[i] += value * second[i]
    for a in range(count):
        own, linear, weight = slopes[a], form[a], 0.25 * values[a]
        for i in range(cells):
            factors[i] = (factors[i] if a else 1.0) + weight * (linear[i] + own[i])
    for i in range(cells):
        work.cells[row.cell + i].unit *= factors[i]


@helper
def add_quadratic_derivatives(layout: Layout, work: Work, r: int, jacobian: Floats, half: Floats) -> None:
    """What the factors' own derivatives add. `work.partner` must hold the gradient of the row's scale."""
    row, scale = layout.rows[r], work.rows[r].scale
    count, morphs, inputs = as_int(row.terms), as_int(row.morphs), layout.factors[row.term :]
    form = array_at(layout.shifts.ctypes.data + 8 * row.form, (count * (count + 3) // 2, row.stride), np.float64)
    slopes = array_at(_slopes_of(work, row), (count + 1, _rounded_up(as_int(row.cells), VECTOR)), np.float64)
    shifts = array_at(layout.shifts.ctypes.data + 8 * row.shift, (row.cells, row.morphs + row.evens), np.float64)
    number, weights = count, slopes[count][: row.cells]
    for i in range(row.cells):
        cell = layout.cells[row.cell + i]
        content = cell.unit * work.cells[row.cell + i].shape
        weights[i], content = work.slopes[cell.column] * content, scale * content
        line = jacobian[cell.column]
        for a in range(row.terms if len(line) else np.uint32(0)):
            line[inputs[a]] += content * slopes[a, i]
    for a in range(count):
        total = _dot(weights, slopes[a])
        work.gradient[inputs[a]] += scale * total
        for q in range(len(half)):
            half[inputs[a], q] += total * work.partner[q]
        for b in range((a + 1) * row.squares if len(half) else 0):
            half[inputs[a], inputs[b]] += (2 * scale if b < a else scale) * _dot(weights, form[number])
            number += 1
    for k in range(morphs if len(half) else 0):
        for i in range(row.cells):
            cell = layout.cells[row.cell + i]
            slope = shifts[i, k] + (work.per_morph[k] * shifts[i, morphs + k] if k < row.evens else 0.0)
            weights[i] = work.slopes[cell.column] * cell.unit * work.cells[row.cell + i].response * slope
        for a in range(count):
            half[np.uint64(work.places[k]), inputs[a]] += scale * _dot(weights, slopes[a])
