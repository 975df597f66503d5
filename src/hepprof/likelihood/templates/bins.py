"""From the yields of the columns to -ln L, with each bin's local parameters solved for.

A bin expects `fixed + sum(value * yield)` over its local parameters. At the minimum each of them is a
known function of q = observed / expected, which leaves one monotonic equation in q (Barlow and Beeston).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.likelihood.jit import helper
from hepprof.likelihood.templates.records import Layout

# An empty bin would reward a negative expectation. Fits meet a wall there, soft by this many events.
WALL = 1e-6
# Outside fits, a bin whose parameters can shift it below this expects this much, as in Combine.
_FLOOR = 1e-9
# With an auxiliary count of exactly 0 a parameter would jump with q, and the equation have no root.
_LEAST_COUNT = 1e-8


class BinState(NamedTuple):
    expected: Floats  # per bin
    ratio: Floats  # per bin: q, or one minus the slope of -ln L by the expectation
    leverage: Floats  # per local parameter: the yield that it multiplies
    freedom: Floats  # per local parameter: the inverse curvature of its constraint; 0 if held or at a bound
    wall: float
    walled: bool  # whether a bin is at the wall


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
def _settle(local: Any, centre: float, force: float) -> tuple[float, float]:
    """The value that minimises the constraint plus `force * value`, and the freedom there."""
    if local.poisson:
        count = max(centre * local.strength, _LEAST_COUNT)
        if local.strength + force <= 1e-30 * count:  # nothing holds it back
            return min(local.upper, 1e30), 0.0
        value = count / (local.strength + force)
        freedom = value * value / count
    else:
        value, freedom = centre - force / local.strength, 1 / local.strength
    if value <= local.lower:
        return local.lower, 0.0
    if value >= local.upper:
        return local.upper, 0.0
    return value, freedom


@helper
def _ratio(observed: float, base: float, growth: float, wall: float) -> float:
    """The q of a bin that expects `base + growth * q`."""
    if observed == 0:
        return max(-base, 0.0) / (wall + growth)
    root = math.sqrt(base * base + 4 * growth * observed)
    return 2 * observed / (base + root) if base > 0 else (root - base) / (2 * growth) if growth else math.inf


@helper
def solve_bins(
    layout: Layout, yields: Floats, counts: Floats, centres: Floats, values: Floats, profiled: Mask, wall: float
) -> tuple[float, BinState]:
    """-ln L of the bins and their local constraints. The `profiled` ones of `values` are overwritten.

    `wall` is its softness in a fit, and 0 outside one.
    """
    expected, ratio = np.empty(len(counts)), np.empty(len(counts))
    leverage, freedom = np.empty(len(values)), np.zeros(len(values))
    total, walled = 0.0, False
    for b in range(len(counts)):
        first, last, observed = layout.first_local[b], layout.first_local[b + 1], counts[b]
        shifted = False
        for j in range(first, last):
            local = layout.locals[j]
            shifted |= local.lower < 0
            leverage[j] = math.sqrt(yields[local.column]) if local.root else yields[local.column]
        q, low, high, mean = 1.0, 0.0, math.inf, 0.0
        for _ in range(200):
            mean, growth = yields[b], 0.0
            for j in range(first, last):
                if profiled[j]:
                    values[j], freedom[j] = _settle(layout.locals[j], centres[j], (1 - q) * leverage[j])
                mean += values[j] * leverage[j]
                growth += freedom[j] * leverage[j] ** 2
            better = _ratio(observed, mean - growth * q, growth, wall or WALL)
            step = abs(better - q)
            if not (step * growth > 1e-13 * abs(mean) or step > 1e-7 * q) or step <= 4e-16 * q or math.isnan(step):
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
        expected[b], ratio[b] = mean, q if wall or observed else 0.0
        if shifted and not wall and mean < _FLOOR:
            mean, ratio[b] = _FLOOR, 1.0
        total += deviance(observed, mean)
        if wall and observed == 0 and mean < 0:
            total, walled = total + mean * mean / (2 * wall), True
        for j in range(first, last):
            local = layout.locals[j]
            if local.poisson:
                total += deviance(local.strength * centres[j], local.strength * values[j])
            else:
                total += 0.5 * local.strength * (values[j] - centres[j]) ** 2
    return total, BinState(expected, ratio, leverage, freedom, wall or WALL, walled)


@helper
def column_slopes(
    layout: Layout, state: BinState, centres: Floats, values: Floats, slopes: Floats, local_gradient: Floats
) -> None:
    """The derivatives of -ln L by each column's yield and by each local parameter."""
    for b in range(len(state.ratio)):
        slope = slopes[b] = 1 - state.ratio[b]
        for j in range(layout.first_local[b], layout.first_local[b + 1]):
            local, leverage = layout.locals[j], state.leverage[j]
            slopes[local.column] = slope * values[j] * _leverage_slope(local, leverage)
            offset = values[j] - centres[j]
            relative = offset if not local.poisson else offset / values[j] if centres[j] else 1.0
            local_gradient[j] += slope * leverage + local.strength * relative


@helper
def _leverage_slope(local: Any, leverage: float) -> float:
    return 1.0 if not local.root else 0.5 / leverage if leverage else 0.0


@helper
def project(
    layout: Layout, state: BinState, counts: Floats, values: Floats, exact: bool, jacobian: Floats, weights: Floats
) -> None:
    """Rewrite the Jacobian so that the curvature, with local parameters profiled, is `sum(weight * row rowᵀ)`.

    A bin's row becomes the slope of its expectation; a local parameter's the slope of its leverage.
    """
    size = jacobian.shape[1]
    for b in range(len(counts)):
        mean, slope, growth = state.expected[b], 1 - state.ratio[b] if exact else 0.0, 0.0
        for j in range(layout.first_local[b], layout.first_local[b + 1]):
            local, leverage, freedom = layout.locals[j], state.leverage[j], state.freedom[j]
            column, chain = local.column, _leverage_slope(local, leverage)
            share = values[j] - slope * freedom * leverage
            for p in range(size):
                jacobian[column, p] *= chain
                jacobian[b, p] += share * jacobian[column, p]
            weights[column] = -slope * slope * freedom - (2 * slope * values[j] * chain if local.root else 0.0)
            growth += freedom * leverage**2
        if counts[b] == 0 and state.ratio[b] > 0:
            variance = state.wall
        elif exact:
            variance = mean * mean / counts[b] if counts[b] else math.inf
        else:
            variance = max(mean, min(WALL, counts[b]) if counts[b] else state.wall)
        weights[b] = 1 / (variance + growth)
