"""How a variation, given at ±1, continues to any value of its parameter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Records
from hepprof.formula.compile.jit import helper
from hepprof.likelihood.templates.records import COMBINE, LINEAR, NORM, POLYNOMIAL, QUADRATIC
from hepprof.model.templates.modifiers import HistoSys

Derivatives = tuple[float, float, float]  # a value and its first two derivatives
_EPSILON = 1e-15


def morph_shifts(nominal: Floats, variations: list[HistoSys], logarithmic: bool) -> tuple[list[HistoSys], Floats]:
    """The variations that change anything, asymmetric ones first; and by bin their odd parts, then the even ones."""
    if not variations:
        return [], np.empty((len(nominal), 0))
    sides = [(v.up or v.down).values for v in variations] + [(v.down or v.up).values for v in variations]  # type: ignore[union-attr]
    changes = np.concatenate(sides, dtype=np.float64).reshape(2, len(variations), -1)
    if logarithmic:
        changes *= np.divide(1, nominal, out=np.zeros(len(nominal)), where=nominal > 0)
        changes[changes <= 0] = 1.0
        np.log(changes, out=changes)
    else:
        changes -= nominal
    for k, variation in enumerate(variations):
        if variation.up is None or variation.down is None:
            changes[int(variation.down is None), k] *= -1
    odd, even = changes
    even += odd
    even *= 0.5
    odd -= even
    large = abs(changes) > (_EPSILON if logarithmic else _EPSILON * abs(nominal))  # beyond mere rounding
    has_odd, has_even = large.any(axis=2)
    asymmetric, symmetric = has_even.nonzero()[0].tolist(), (has_odd > has_even).nonzero()[0].tolist()
    kept = asymmetric + symmetric
    shifts = changes.reshape(-1, len(nominal))[kept + [len(variations) + k for k in asymmetric]]
    return [variations[k] for k in kept], shifts.T


def norm_records(norms: Sequence[tuple[int, int, float, float]]) -> Records:
    """From the input, the interpolation, and the factors up and down."""
    records = np.zeros(len(norms), dtype=NORM)
    records["input"], records["kind"], up, down = np.array(norms).reshape(-1, 4).T
    records["log_up"], records["log_down"] = np.log(up), np.log(down)
    for power, coefficients in enumerate(_matching_polynomials(records["log_up"], records["log_down"]), start=1):
        records[f"c{power}"] = coefficients
    return records


def _matching_polynomials(log_up: Floats, log_down: Floats) -> Floats:
    """Coefficients 1 to 6 of the polynomials that are 1 at 0, and join up**x and down**-x at ±1 to second order."""
    powers = np.arange(1.0, 7.0)
    at_plus = np.array([np.ones(6), powers, powers * (powers - 1)])
    at_minus = at_plus * (-1.0) ** (powers - np.arange(3)[:, None])
    up, down = np.exp(log_up), np.exp(log_down)
    targets = [np.expm1(log_up), up * log_up, up * log_up**2, np.expm1(log_down), -down * log_down, down * log_down**2]
    coefficients: Floats = np.linalg.inv(np.vstack([at_plus, at_minus])) @ np.array(targets)
    return coefficients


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
