"""Where a rising function, each value of which costs a fit, crosses zero."""

import math
from collections.abc import Callable

from hepprof.errors import FitError

_MAX_STEPS, _MAX_FAILURES = 120, 5
_GROWTH, _FAR = 4.0, 200.0


def crossing(
    probe: Callable[[float], tuple[float, float]],
    inside: float,
    guess: float,
    edge: float,
    tolerance: float = 3e-3,
    scale: float = 0.0,
) -> float | None:
    """The root between `inside`, where the function is negative, and `edge`; None if it stays negative.

    `probe` gives the function, in standard deviations, and its slope. An edge may be infinite. Within
    `tolerance` the last Newton step is taken without a probe, which leaves about the square of that.
    The function counts as level only far beyond both the guess and the `scale` of its argument.
    """
    side = math.copysign(1.0, edge - inside)
    room = abs(edge - inside)
    low, high, distance = 0.0, math.inf, min(side * (guess - inside), room)
    first, last_miss, is_flat, failures = distance, math.inf, False, 0
    for _ in range(_MAX_STEPS):
        try:
            excess, slope = probe(edge if distance == room else inside + side * distance)
        except FitError:  # far out along a flat valley, rounding defeats the fits
            if is_flat and room == math.inf:
                return None
            if (failures := failures + 1) > _MAX_FAILURES or high < math.inf:
                raise
            distance = math.sqrt(low * distance) or distance / 1000
            first = min(first, distance)
            continue
        if excess < 0:
            low, size, change = distance, max(first, scale), abs(abs(excess) - last_miss)
            is_rising = change / 2 < side * slope * distance < 4 * change  # however slowly
            is_flat = high == math.inf and distance > _FAR * size and change < 0.03 * abs(excess) and not is_rising
            if low == room or (is_flat and change < 1e-3 and room == math.inf) or low > 1e14 * size:
                return None
        else:
            high, is_flat = distance, False
        newton = distance - excess / (side * slope) if side * slope > 0 and math.isfinite(excess) else math.nan
        if abs(excess) < tolerance and low <= newton <= min(high, room) and abs(newton - distance) < 0.03 * distance:
            return inside + side * newton
        if high - low < 1e-7 * low or high < 1e-14 * first:
            return inside + side * high
        if high == math.inf:
            reach = _GROWTH * distance * (1 if distance < 100 * first else _GROWTH)
            distance = min(newton if low < newton < reach else reach, room)
        elif low < newton < high and abs(excess) < 0.7 * last_miss:
            distance = newton
        else:
            distance = math.sqrt(low * high) if 0 < 10 * low < high else (low + high) / 2
        last_miss = abs(excess)
    return inside + side * (low + high) / 2 if high < math.inf else None
