"""How a variation, given at ±1, continues to any value of its parameter."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Records
from hepprof.formula.compile.jit import helper
from hepprof.formula.compile.threads import in_order
from hepprof.likelihood.templates.records import COMBINE, LINEAR, NORM, POLYNOMIAL, QUADRATIC

Derivatives = tuple[float, float, float]  # a value and its first two derivatives
_ROUNDING = 1e-15  # a smaller relative shift counts as none
_CHUNK = 60_000  # bins of variations at a time, which stay in the cache
_POWERS = np.arange(1.0, 7.0)
_AT_PLUS = np.array([np.ones(6), _POWERS, _POWERS * (_POWERS - 1)])  # the powers and their two derivatives, at 1
_MATCHING = np.linalg.inv(np.hstack([_AT_PLUS, _AT_PLUS * (-1.0) ** _POWERS]).reshape(6, 6)).T  # also by -x, at -1


def morph_shifts(nominal: Floats, sides: Sequence[Any] | Floats, logarithmic: bool) -> tuple[list[int], list[Floats]]:
    """From the `sides` of a `VariationTable`: the positions of the variations that change anything, asymmetric ones
    first; and in chunks their odd parts, then the even ones."""
    if not len(sides):
        return [], []
    step = 1 + _CHUNK // len(nominal)

    def split(start: int) -> tuple[Any, ...]:
        parts = _odd_and_even(nominal, sides[2 * start : 2 * (start + step)], logarithmic)
        changing = np.logical_or.reduce(abs(parts) > _ROUNDING * (1 if logarithmic else abs(nominal)), axis=1)
        uneven, odd = changing[1::2].nonzero()[0], (changing[::2] > changing[1::2]).nonzero()[0]
        return (
            (start + uneven).tolist(),
            (start + odd).tolist(),
            *(parts.take(rows, axis=0) for rows in (2 * uneven, 2 * odd, 2 * uneven + 1)),
        )

    by_kind: list[Any] = list(zip(*in_order(split, range(0, len(sides) // 2, step)), strict=True))
    return list(chain(*chain(*by_kind[:2]))), [chunk for chunk in chain(*by_kind[2:]) if len(chunk)]


def _odd_and_even(nominal: Floats, sides: Sequence[Any] | Floats, logarithmic: bool) -> Floats:
    mirrored = [] if isinstance(sides, np.ndarray) else [k for k, side in enumerate(sides) if side is None]
    parts: Floats = np.array([nominal if side is None else side for side in sides] if mirrored else sides, np.float64)
    if logarithmic:
        parts /= np.where(nominal > 0, nominal, np.inf)
        parts[parts <= 0] = 1.0
        np.log(parts, out=parts)
    else:
        parts -= nominal
    for k in mirrored:
        parts[k] = -parts[k ^ 1]
    odd, even = parts[::2], parts[1::2]
    even += odd
    even /= 2
    odd -= even
    return parts


def norm_records(norms: Sequence[tuple[int, int, float, float]]) -> Records:
    """From the input, the interpolation, and the factors up and down."""
    records = np.zeros(len(norms), dtype=NORM)
    if norms:
        given = np.fromiter(chain.from_iterable(norms), float).reshape(-1, 4)
        numbers, sides = records.view(np.float64).reshape(len(norms), -1), given[:, 2:]
        records["input"], records["kind"] = given[:, 0], given[:, 1]  # together they are the first of `numbers`
        numbers[:, 1:3] = logs = np.log(sides)
        # The polynomial is 1 at 0, and joins up**x and down**-x at ±1 to second order.
        numbers[:, 3:] = np.concatenate([sides - 1, sides * logs, sides * logs * logs], axis=1) @ _MATCHING
    return records


@helper
def even_curve(kind: int | np.int64, width: float, x: float) -> Derivatives:
    """A rounded |x|: the weight of the part that the up and down variations have in common."""
    sign, u = math.copysign(1.0, x), x / width
    if kind == LINEAR or abs(u) >= 1:
        return (2 * abs(x) - width, 2 * sign, 0.0) if kind == QUADRATIC else (abs(x), sign, 0.0)
    if kind == QUADRATIC:
        return x * u, 2 * u, 2 / width
    s = u * u
    return x * u * (15 + s * (3 * s - 10)) / 8, u * (15 + s * (9 * s - 20)) / 4, (15 + s * (45 * s - 60)) / (4 * width)


@helper
def norm_curve(norm: Any, x: float) -> Derivatives:
    """The factor of a normalisation systematic."""
    if norm.kind == POLYNOMIAL and abs(x) < 1:
        c1, c2, c3, c4, c5, c6 = norm.c1, norm.c2, norm.c3, norm.c4, norm.c5, norm.c6
        return (
            1 + x * (c1 + x * (c2 + x * (c3 + x * (c4 + x * (c5 + x * c6))))),
            c1 + x * (2 * c2 + x * (3 * c3 + x * (4 * c4 + x * (5 * c5 + x * 6 * c6)))),
            2 * c2 + x * (6 * c3 + x * (12 * c4 + x * (20 * c5 + x * 30 * c6))),
        )
    if norm.kind == LINEAR:
        slope = math.expm1(norm.log_up) if x >= 0 else -math.expm1(norm.log_down)
        return 1 + slope * x, slope, 0.0
    odd, even = (norm.log_up - norm.log_down) / 2, (norm.log_up + norm.log_down) / 2
    weight, weight_slope, weight_second = even_curve(POLYNOMIAL if norm.kind == COMBINE else LINEAR, 0.5, x)
    factor, slope = math.exp(odd * x + even * weight), odd + even * weight_slope
    return factor, factor * slope, factor * (slope * slope + even * weight_second)
