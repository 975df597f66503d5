"""The value of the parameter of interest at which there is no signal."""

import math

import numpy as np

from hepprof.errors import ModelError
from hepprof.inference.limits.poi.scales import Scales, monotonic_length

_NOTHING = 1e-12  # of a factor's size: what counts as zero


def null_of(scales: Scales) -> float:
    """0, or where a monotonic function of a signal strength vanishes. Raises `ModelError` if it could be either."""
    name, lower, upper = scales.name, scales.lower, scales.upper
    if not scales.factors:
        return _zero_within_bounds(scales)
    at_zero, at_minus_infinity = scales.at(np.array([0.0, -math.inf])).T
    settles = np.isfinite(at_minus_infinity).all() and scales.domain[0] == -math.inf
    if settles and (scales.is_only_in_scales or not scales.is_measured):
        if (vanishing(scales, -math.inf) & (scales.trend > 0)).any():  # such as 10**x
            return -math.inf
        if ((at_zero == 0) & (scales.trend < 0) & (at_minus_infinity > 0)).all():  # such as 1 - 10**x
            raise _ambiguous(name, 0.0, -math.inf)
    if not at_zero.all():
        return 0.0
    trend = scales.trend
    is_shared_trend = abs(trend.sum()) == len(trend)
    root = _root(scales, float(trend[0])) if is_shared_trend else None
    if root is None or scales.is_measured or scales.in_shapes:
        return _zero_within_bounds(scales)
    if not (lower <= 0 <= upper and (np.isfinite(at_zero) & (at_zero > 0)).all()):
        return root
    if lower == 0 or scales.fills_a_channel:  # such as b * (1 - lost), which takes events away from a background
        return 0.0
    raise _ambiguous(name, root, 0.0)


def vanishing(scales: Scales, value: float) -> np.ndarray:
    """Which factors are zero at a value."""
    if math.isinf(value):
        # A limit like inf / inf is read at the end of the grid.
        limit, last = scales.at(value)[:, 0], scales.table[:, -1 if value > 0 else 0]
        return np.asarray(abs(np.where(np.isnan(limit), last, limit)) <= _NOTHING * abs(scales.at(scales.start)[:, 0]))
    here, beside = scales.at(np.array([value, value * (1 + 1e-3)])).T
    return np.asarray((here == 0) | (abs(here) <= 1e-9 * abs(np.nan_to_num(beside))))


def _root(scales: Scales, trend: float) -> float | None:
    """Where all factors reach zero as they fall, which may lie beyond the bounds."""
    inside = scales.grid[scales.within_bounds(scales.grid)]
    values = scales.outwards(float(inside[-1 if trend > 0 else 0]), -trend)
    table = scales.at(values)
    length = monotonic_length(table)
    if trend < 0 and length == len(values) and vanishing(scales, math.inf).all():
        return math.inf
    if scales.has_other_parameters:  # it would move with them
        return None
    # The root is in the last step before the first factor is no longer positive, or no longer defined.
    after = int(np.flatnonzero(table[0, :length] <= 0).min(initial=length))
    if after == 0 or (after == length < len(values)):
        return None
    positive = float(values[after - 1])
    other = float(values[after]) if after < len(values) else positive - trend * 0.2 * abs(positive)
    while (middle := (positive + other) / 2) not in (positive, other):
        positive, other = (middle, other) if scales.at(middle)[0, 0] > 0 else (positive, middle)
    return next((root for root in (float(f"{other:.12g}"), other) if vanishing(scales, root).all()), None)


def _zero_within_bounds(scales: Scales) -> float:
    if scales.lower <= 0 <= scales.upper and np.isfinite(scales.at(0.0)).all():
        return 0.0
    raise ModelError(
        f"{scales.name!r} is no signal strength: at none of its values does a signal vanish, and it cannot be 0. "
        "Measure it with hp.interval, or state the value to test against with null="
    )


def _ambiguous(name: str, vanishes: float, other: float) -> ModelError:
    return ModelError(
        f"the model does not tell which value of {name!r} means no signal: the samples that it scales vanish at "
        f"{vanishes:g}, but are a background to a change from {other:g}. State it with null={vanishes:g} or "
        f"null={other:g}, or measure {name!r} with hp.interval"
    )
