"""From the yields of the columns to -ln L, with each bin's local parameters solved for.

A bin expects `fixed + sum(value * yield)` over its local parameters. At the minimum each of them is a
known function of q = observed / expected, which leaves one monotonic equation in q (Barlow and Beeston).
"""

import math
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import helper
from hepprof.likelihood.entry import Call
from hepprof.likelihood.evaluation import GRADIENT, HESSIAN
from hepprof.likelihood.templates.records import Layout, Work

# An empty bin would reward a negative expectation. Fits meet a quadratic barrier there, this many events wide.
BARRIER = 1e-6
# Outside fits, a bin whose parameters can shift it below this expects this much, as in Combine.
_FLOOR = 1e-9
# With an auxiliary count of exactly 0 a parameter would jump with q, and the equation have no root.
_LEAST_COUNT = 1e-8


@helper
def deviance(observed: float, expected: float) -> float:
    """The Poisson -ln L, less its value at expected = observed."""
    if observed == 0:
        return expected
    if not expected > 0:
        return math.inf
    excess = (expected - observed) / observed
    if abs(excess) < 0.5:
        return observed * (excess - math.log1p(excess))
    return expected - observed + observed * (math.log(observed) - math.log(expected))


@helper
def _best_value(local: Any, centre: float, force: float) -> tuple[float, float]:
    """The value that minimises the constraint plus `force * value`, and the constraint's variance there."""
    if local.poisson:
        count = max(centre * local.strength, _LEAST_COUNT)
        if local.strength + force <= 4e-15 * local.strength:  # nothing holds it back
            return min(local.upper, 1e30), 0.0
        value = count / (local.strength + force)
        variance = value * value / count
    else:
        value, variance = centre - force / local.strength, 1 / local.strength
    if value <= local.lower:
        return local.lower, 0.0
    if value >= local.upper:
        return local.upper, 0.0
    return value, variance


@helper
def _next_ratio(observed: float, q: float, mean: float, growth: float, pole: float, barrier: float) -> float:
    """The root if the bin expects `mean + growth * t / (1 - pole * t)` at q + t: exact for one local parameter."""
    if observed == 0:
        return max(growth * q - mean, 0.0) / (barrier + growth)
    if not growth and mean > 0:
        return observed / mean
    square, linear = growth - mean * pole, mean - growth * q + pole * (mean * q + observed)
    constant = observed * (1 + pole * q)
    root = math.sqrt(max(linear * linear + 4 * square * constant, 0.0))
    return 2 * constant / (linear + root) if linear > 0 else (root - linear) / (2 * square) if square else math.inf


@helper
def solve_bins(layout: Layout, call: Call, work: Work, block: Any) -> float:
    """-ln L of a block's bins and of their local constraints, with its derivatives by the columns and the locals."""
    yields, values, centres, barrier = work.yields, call.local_values, call.local_centres, BARRIER * call.barrier_width
    total = 0.0
    for i in range(block.bins):
        b = block.bin + i
        first, last, observed = layout.first_local[b], layout.first_local[b + 1], call.data[b]
        fixed, shifted, solved = yields[i], False, False
        for j in range(first, last):
            local, state = layout.locals[j], work.locals[j]
            shifted, solved = shifted or local.lower < 0, solved or call.profiled[j]
            state.coefficient = math.sqrt(yields[local.column]) if local.root else local.share * yields[local.column]
            state.variance = 0.0
            fixed += (1 - local.share) * yields[local.column]
        q, low, high, mean = 1.0, 0.0, math.inf, 0.0
        for _ in range(200):
            mean, growth, pole = fixed, 0.0, 0.0
            for j in range(first, last):
                state = work.locals[j]
                if call.profiled[j]:
                    values[j], state.variance = _best_value(layout.locals[j], centres[j], (1 - q) * state.coefficient)
                mean += values[j] * state.coefficient
                growth += state.variance * state.coefficient * state.coefficient
                if state.variance and layout.locals[j].poisson:  # one over the distance to its pole in q
                    pole = max(pole, state.coefficient * state.variance / values[j])
            better = _next_ratio(observed, q, mean, growth, pole, barrier or BARRIER)
            step = abs(better - q)
            if not (solved and (step * growth > 1e-13 * abs(mean) or step > 1e-7 * q) and step > 4e-16 * q):
                q = better
                break
            if better > q:
                low = q
            else:
                high = q
            if low <= better < high and (better > low or low == 0):
                q = better
            elif high - low > 4e-16 * low and low < 1e30:
                q = (low + high) / 2 if high < math.inf else 16 * low
            else:
                break
        work.bins[b].expected, q = mean, q if barrier or observed else 0.0
        if shifted and not barrier and mean < _FLOOR:
            mean, q = _FLOOR, 1.0
        total += deviance(observed, mean)
        if barrier and observed == 0 and mean < 0:
            total += mean * mean / (2 * barrier)
            call.barrier[0] += mean * mean / (2 * barrier)
        work.bins[b].ratio, work.slopes[i] = q, 1 - q
        for j in range(first, last):
            local, coefficient, offset = layout.locals[j], work.locals[j].coefficient, values[j] - centres[j]
            total += local.strength * (deviance(centres[j], values[j]) if local.poisson else 0.5 * offset * offset)
            if call.order >= GRADIENT:
                work.slopes[local.column] = (1 - q) * (1 - local.share + values[j] * _by_column(local, coefficient))
                relative = offset if not local.poisson else offset / values[j] if centres[j] else 1.0
                call.local_gradient[j] += (1 - q) * coefficient + local.strength * relative
    return total


@helper
def _by_column(local: Any, coefficient: float) -> float:
    """The derivative of a local parameter's coefficient by its column."""
    return local.share if not local.root else 0.5 / coefficient if coefficient else 0.0


@helper
def eliminate_locals(layout: Layout, call: Call, work: Work, block: Any, jacobian: Floats) -> None:
    """Rewrite the Jacobian so that the Schur complement of the local parameters is `sum(weight * row rowᵀ)`.

    A bin's row becomes the gradient of its expectation; a local parameter's the gradient of its coefficient.
    If the call has no room for a curvature, the latter becomes the gradient of the parameter itself.
    """
    exact, barrier = call.order == HESSIAN, BARRIER * call.barrier_width or BARRIER
    for i in range(block.bins):
        b = block.bin + i
        mean, ratio, observed = work.bins[b].expected, work.bins[b].ratio, call.data[b]
        slope, growth = 1 - ratio if exact else 0.0, 0.0
        for j in range(layout.first_local[b], layout.first_local[b + 1]):
            local, state, value = layout.locals[j], work.locals[j], call.local_values[j]
            column, chain = local.column, _by_column(local, state.coefficient)
            part = 1 - local.share + chain * (value - slope * state.variance * state.coefficient)
            for p in range(jacobian.shape[1]):
                jacobian[np.uint64(i), p] += part * jacobian[column, p]
                jacobian[column, p] *= chain
            work.weights[column] = -slope * slope * state.variance - (2 * slope * value * chain if local.root else 0.0)
            growth += state.variance * state.coefficient * state.coefficient
        if observed == 0 and ratio > 0:
            variance = barrier
        elif exact:
            variance = mean * mean / observed if observed else math.inf
        else:
            variance = max(mean, min(BARRIER, observed) if observed else barrier)
        work.weights[i] = weight = 1 / (variance + growth)
        for j in range(layout.first_local[b], layout.first_local[b + (len(call.curvature) == 0)]):
            state, column = work.locals[j], layout.locals[j].column
            own, of_bin = -state.variance * slope, -state.variance * state.coefficient * weight
            for p in range(jacobian.shape[1]):
                jacobian[column, p] = own * jacobian[column, p] + of_bin * jacobian[np.uint64(i), p]
            state.coupling = state.variance * state.coefficient * math.sqrt(weight)
