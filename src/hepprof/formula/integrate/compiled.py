"""The quadrature of `quadrature.integrate` in compiled code, one integral after another."""

import math
from typing import Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import array_at, entry, helper, stack_space, unpack
from hepprof.formula.compile.staged import BLOCK, Operands, run_routine
from hepprof.formula.integrate.quadrature import AROUND_A_PEAK, HORIZON, MAX_ROUNDS, NODES, TOLERANCE, WEIGHTS

_GAUSS: Final = 12  # the first nodes; the others only check
_ALL: Final = len(NODES)
_MOST_PANELS: Final = 4096  # in one round


class Quadrature(NamedTuple):
    """The routines of the integrand alone, and of it with its wanted derivatives; their number of scalars."""

    value: int
    value_tables: int
    partials: int
    partials_tables: int
    scalars: int
    breaks: Floats


@entry
def integrate_rows(tables: int, arguments: int) -> float:
    """The operands are the integrand's scalars, then the limits, and the centres and widths of its peaks."""
    t, call = unpack(tables, Quadrature), unpack(arguments, Operands)
    operands, results, size = call.values, call.results, t.scalars
    peaks, outputs = (len(operands) - size - 2) >> 1, len(results)
    room = _MOST_PANELS + len(t.breaks) + peaks * len(AROUND_A_PEAK)
    # Of the panels: both ends, the area and its error; and both ends of the next round's.
    panels = array_at(stack_space(6 * room), (6, room), np.float64)
    scalars, points = (
        array_at(stack_space(size), (size,), np.float64),
        array_at(stack_space(BLOCK), (BLOCK,), np.float64),
    )
    column = array_at(stack_space(1), (1,), np.int64)
    values = array_at(stack_space((1 + outputs) * BLOCK), ((1 + outputs) * BLOCK,), np.float64)
    column[0] = points.ctypes.data
    for row in range(operands.shape[1]):
        for k in range(size):
            scalars[k] = operands[k, row]
        for k in range(outputs):
            results[k, row] = 0.0
        count, total, has_failed = _first_panels(t, call, row, panels), 0.0, False
        for _ in range(MAX_ROUNDS):
            allowed = total
            for first in range(0, count, BLOCK // _ALL):
                group = min(count - first, BLOCK // _ALL)
                _place(panels, first, group, _ALL, points)
                run_routine(
                    t.value, t.value_tables, scalars.ctypes.data, column.ctypes.data, group * _ALL, values.ctypes.data
                )
                for p in range(group):
                    area, error, width = 0.0, 0.0, panels[1, first + p] - panels[0, first + p]
                    for n in range(_ALL):
                        area += values[p * _ALL + n] * WEIGHTS[n, 0] if n < _GAUSS else 0.0
                        error += values[p * _ALL + n] * WEIGHTS[n, 1]
                    panels[2, first + p], panels[3, first + p] = abs(area) * width, abs(error) * width
                    allowed += abs(area) * width
            allowed, settled, divided = TOLERANCE * allowed + 1e-290, 0, 0
            for p in range(count):
                lower, upper, area = panels[0, p], panels[1, p], panels[2, p]
                has_failed |= max(upper, -lower) >= HORIZON and area > allowed
                # Once rounding leaves no room to divide, a small error is accepted.
                has_room = upper - lower > 1e-14 * abs(upper) or area > 1e4 * allowed
                if panels[3, p] <= allowed or not (has_room and allowed < math.inf):
                    panels[0, settled], panels[1, settled], settled, total = lower, upper, settled + 1, total + area
                elif divided + 4 > room:
                    has_failed = True
                else:
                    for k in range(4):
                        panels[4, divided + k] = lower + (upper - lower) * 0.25 * k
                        panels[5, divided + k] = lower + (upper - lower) * 0.25 * (k + 1)
                    divided += 4
            for first in range(0, settled, BLOCK // _GAUSS):
                group = min(settled - first, BLOCK // _GAUSS)
                _place(panels, first, group, _GAUSS, points)
                run_routine(
                    t.partials,
                    t.partials_tables,
                    scalars.ctypes.data,
                    column.ctypes.data,
                    group * _GAUSS,
                    values.ctypes.data,
                )
                for k in range(outputs):
                    for p in range(group):
                        area, start = 0.0, ((1 + k) * group + p) * _GAUSS
                        for n in range(_GAUSS):
                            area += values[start + n] * WEIGHTS[n, 0]
                        results[k, row] += area * (panels[1, first + p] - panels[0, first + p])
            for p in range(divided):
                panels[0, p], panels[1, p] = panels[4, p], panels[5, p]
            count = divided
            if has_failed or not count:
                break
        for k in range(outputs if has_failed or count else 0):
            results[k, row] = math.nan
    return 0.0


@helper
def _first_panels(t: Quadrature, call: Operands, row: int, panels: Floats) -> int:
    """The range, divided at the breaks and around the peaks. Returns the number of panels."""
    operands, size, count = call.values, t.scalars, 1
    peaks, lower, upper = (len(operands) - size - 2) >> 1, operands[size, row], operands[size + 1, row]
    lower, upper = lower if lower > -HORIZON else -HORIZON, upper if upper < HORIZON else HORIZON
    panels[0, 0] = lower
    for k in range(len(t.breaks) + peaks * len(AROUND_A_PEAK)):
        if k < len(t.breaks):
            edge = t.breaks[k]
        else:
            peak, flank = divmod(k - len(t.breaks), len(AROUND_A_PEAK))
            edge = operands[size + 2 + peak, row] + operands[size + 2 + peaks + peak, row] * AROUND_A_PEAK[flank]
        if lower < edge < upper:
            place = count
            while panels[0, place - 1] > edge:
                place -= 1
            if panels[0, place - 1] < edge:
                for p in range(count, place, -1):
                    panels[0, p] = panels[0, p - 1]
                panels[0, place], count = edge, count + 1
    for p in range(count):
        panels[1, p] = panels[0, p + 1] if p + 1 < count else upper
    return count if lower < upper else 0


@helper
def _place(panels: Floats, first: int, count: int, nodes: int, points: Floats) -> None:
    for p in range(count):
        for n in range(nodes):
            points[p * nodes + n] = panels[0, first + p] + (panels[1, first + p] - panels[0, first + p]) * NODES[n]
