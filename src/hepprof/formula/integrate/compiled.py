"""The quadrature of `quadrature.integrate` in compiled code, one integral after another."""

import math
from typing import Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import array_at, entry, helper, stack_space, unpack
from hepprof.formula.compile.packing import pack
from hepprof.formula.compile.staged import BLOCK, Operands, Routine, run_routine
from hepprof.formula.integrate.quadrature import AROUND_A_PEAK, HORIZON, MAX_ROUNDS, TOLERANCE, checked_rule

_MOST_PANELS: Final = 4096  # in one round
_SAFE_EXPONENT: Final = 250.0


class Rule(NamedTuple):
    """A panel's Gauss nodes and Lobatto nodes; how far the two may differ; and the edges around a peak, in widths."""

    size: int = 12
    checks: int = 9
    tolerance: float = TOLERANCE
    flanks: Floats = AROUND_A_PEAK


class _Quadrature(NamedTuple):
    """The routines of the integrand alone, and of its wanted derivatives; their number of scalars; and the rule."""

    value: int
    value_tables: int
    partials: int
    partials_tables: int
    scalars: int
    breaks: Floats
    nodes: Floats
    weights: Floats
    errors: Floats
    flanks: Floats
    tolerance: float
    level: int
    level_row: int


def quadrature_routine(
    value: Routine, partials: Routine, scalars: int, breaks: Floats, rule: Rule, level: int = -1, level_row: int = -1
) -> Routine:
    """The routine of an integral.

    The scalar at `level` is taken off the integrand's exponent, and `value` also gives what is left of that. The
    scalar is then chosen so that nothing underflows, and is returned in the results' `level_row`.
    """
    nodes, both = checked_rule(rule.size, rule.checks)
    weights = nodes, both[: rule.size, 0].copy(), both[:, 1].copy()
    routines = value.function, value.tables, partials.function, partials.tables
    tables = pack(
        _Quadrature(*routines, scalars, breaks.astype(float), *weights, rule.flanks, rule.tolerance, level, level_row)
    )
    return Routine(integrate_rows.address, tables.address, (tables, value, partials))


@entry
def integrate_rows(tables: int, arguments: int) -> float:
    """The operands are the integrand's scalars, then the limits, and the centres and widths of its peaks."""
    t, call = unpack(tables, _Quadrature), unpack(arguments, Operands)
    operands, results, size = call.values, call.results, t.scalars
    peaks, outputs = (len(operands) - size - 2) >> 1, len(results)
    room = _MOST_PANELS + len(t.breaks) + peaks * len(t.flanks)
    # Of the panels: both ends, the area and its error; and both ends of the next round's.
    panels = array_at(stack_space(6 * room), (6, room), np.float64)
    scalars = array_at(stack_space(size), (size,), np.float64)
    # The points, their weights, and the outputs.
    work = array_at(stack_space((4 + outputs) * BLOCK), ((4 + outputs) * BLOCK,), np.float64)
    column = array_at(stack_space(1), (1,), np.int64)
    column[0] = work.ctypes.data
    for row in range(operands.shape[1]):
        for k in range(size):
            scalars[k] = operands[k, row]
        for k in range(outputs):
            results[k, row] = 0.0
        count, total, has_failed = _first_panels(t, call, row, panels), 0.0, False
        for _ in range(MAX_ROUNDS):
            allowed, highest = _estimate(t, panels, count, scalars.ctypes.data, column.ctypes.data, work)
            if highest > _SAFE_EXPONENT or (total == 0 and -math.inf < highest < -_SAFE_EXPONENT):
                scale = math.exp(-max(highest, 0.0))
                scalars[t.level], total = scalars[t.level] + highest, total * scale
                for k in range(outputs):
                    results[k, row] *= scale
                continue
            allowed, settled, divided = t.tolerance * (allowed + total) + 1e-290, 0, 0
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
            _accumulate(t, call, row, panels, settled, scalars.ctypes.data, column.ctypes.data, work)
            for p in range(divided):
                panels[0, p], panels[1, p] = panels[4, p], panels[5, p]
            count = divided
            if has_failed or not count:
                break
        for k in range(outputs if has_failed or count else 0):
            results[k, row] = math.nan
        if t.level_row >= 0:
            results[t.level_row, row] = scalars[t.level]
    return 0.0


@helper
def _estimate(t: _Quadrature, panels: Floats, count: int, scalars: int, column: int, work: Floats) -> tuple[float, ...]:
    """Each panel's area and error. Returns the sum of the areas, and the highest exponent if there is a level."""
    size, values, total, highest = len(t.nodes), work[2 * BLOCK :], 0.0, -math.inf
    for first in range(0, count, BLOCK // size):
        group = min(count - first, BLOCK // size)
        for p in range(group):
            lower, width = panels[0, first + p], panels[1, first + p] - panels[0, first + p]
            points = work[p * size :]
            for n in range(size):
                points[n] = lower + width * t.nodes[n]
        run_routine(t.value, t.value_tables, scalars, column, group * size, values.ctypes.data)
        for p in range(group):
            area, error, width, own = 0.0, 0.0, panels[1, first + p] - panels[0, first + p], values[p * size :]
            for n in range(len(t.weights)):
                area += own[n] * t.weights[n]
            for n in range(size):
                error += own[n] * t.errors[n]
            panels[2, first + p], panels[3, first + p] = abs(area) * width, abs(error) * width
            total += abs(area) * width
        exponents = values[group * size :]
        if t.level >= 0 and not 1e-90 < total < 1e90:
            for n in range(group * size):
                highest = exponents[n] if exponents[n] > highest else highest
    return total, 0.0 if 1e-90 < total < 1e90 else highest


@helper
def _accumulate(
    t: _Quadrature, call: Operands, row: int, panels: Floats, count: int, scalars: int, column: int, work: Floats
) -> None:
    """Adds the integrals of the wanted derivatives over the first panels."""
    size, weights, values = len(t.weights), work[BLOCK:], work[2 * BLOCK :]
    for first in range(0, count, BLOCK // size):
        group = min(count - first, BLOCK // size)
        for p in range(group):
            lower, width = panels[0, first + p], panels[1, first + p] - panels[0, first + p]
            points, shares = work[p * size :], weights[p * size :]
            for n in range(size):
                points[n], shares[n] = lower + width * t.nodes[n], width * t.weights[n]
        run_routine(t.partials, t.partials_tables, scalars, column, group * size, values.ctypes.data)
        for k in range(len(call.results)):
            area, own = 0.0, values[k * group * size :]
            for n in range(group * size):
                area += own[n] * weights[n]
            call.results[k, row] += area


@helper
def _first_panels(t: _Quadrature, call: Operands, row: int, panels: Floats) -> int:
    """The range, divided at the breaks and around the peaks. Returns the number of panels."""
    operands, size, count = call.values, t.scalars, 1
    peaks, lower, upper = (len(operands) - size - 2) >> 1, operands[size, row], operands[size + 1, row]
    lower, upper = lower if lower > -HORIZON else -HORIZON, upper if upper < HORIZON else HORIZON
    edges = panels[0]
    edges[0] = lower
    for k in range(len(t.breaks)):
        count = with_edge(edges, count, t.breaks[k], upper)
    for peak in range(peaks):
        centre, width = operands[size + 2 + peak, row], operands[size + 2 + peaks + peak, row]
        for k in range(len(t.flanks) if width else 1):
            count = with_edge(edges, count, centre + width * t.flanks[k], upper)
    for p in range(count):
        panels[1, p] = edges[p + 1] if p + 1 < count else upper
    return count if lower < upper else 0


@helper
def with_edge(edges: Floats, count: int, edge: float, upper: float) -> int:
    """Puts an edge among the first sorted ones, if it is new and lies between the lowest and `upper`."""
    if not edges[0] < edge < upper:
        return count
    place = count
    while edges[place - 1] > edge:
        place -= 1
    if edges[place - 1] == edge:
        return count
    for p in range(count, place, -1):
        edges[p] = edges[p - 1]
    edges[place] = edge
    return count + 1
