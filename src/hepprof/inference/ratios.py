"""A quantity whose denominator may come close to 0, tied in a way that has no pole there."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.fractions import Fraction, as_fraction
from hepprof.formula.functions import minimum, tanh
from hepprof.formula.nodes import Formula
from hepprof.likelihood.yields import QuantityFunctions
from hepprof.minimize.covariance import Uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.model.parameters import Parameter
from hepprof.model.yields import Ratio

_REACH = 6.0  # errors of the parameters, within which a denominator's zero matters
_NEAR = 0.02  # to 0, as a share of the values or slopes within that reach
_SAME_ZERO, _STEPS_TO_ZERO = 1e-4, 60


class Mismatch(NamedTuple):
    """The `square` of how many errors a parameter is from a ratio; and whether that may have several minima."""

    square: Formula
    is_bent: bool


def without_pole(formula: Formula, name: str, fitter: Fitter, spread: Uncertainty) -> Mismatch | None:
    """For a formula that is a ratio N / D with an uncertain D, Fieller's N - ratio D over its error."""
    if spread.flat or (fraction := as_fraction(formula)) is None:
        return None
    sides = QuantityFunctions(fraction[:2], fitter.likelihood.position)
    x, names = spread.point.x, [fitter.likelihood.names[index] for index in sides.parameters]
    slopes, covariance = sides.jacobian(x), spread.covariance.of(names)
    (above, mixed), (_, below) = (both := slopes @ covariance @ slopes.T).tolist()
    (numerator, denominator, poles), (top, bottom) = fraction, sides.values(x).tolist()
    if not bottom**2 < _REACH**2 * below or _shares_a_zero(fraction, fitter, spread):
        return None
    if not mixed**2 < (1 - 1e-9) * above * below:  # they move together, as in 1 / b
        mixed, above = 0.0, top**2 * below / (bottom**2 + below)
    # Steps of one error, in the plane in which the sides move fastest.
    variances, axes = np.linalg.eigh(both)
    steps = covariance @ slopes.T @ axes / np.sqrt(variances.clip(1e-12 * variances.max()))
    ellipses = _ellipses(x, sides.parameters, steps).clip(fitter.lower, fitter.upper)
    around = np.apply_along_axis(sides.values, 2, ellipses)
    zeros = {factor: _zero_of(factor, power, fitter, spread) for factor, power in poles.items()}
    if crossing := [factor for factor, zero in zeros.items() if zero in ("steep", "flat")]:
        gaussian = (above * bottom - mixed * top) / (mixed * bottom - below * top or 1e-9)
        ratio: Parameter = Ratio(name, top / bottom, ridge=next(_gaps(around), gaussian))
    else:  # where both sides vanish, the tie allows either sign
        signs = around.prod(axis=2) if "touching" in zeros.values() else np.array([-1, 1])
        ratio = Parameter(
            name, top / bottom, bounds=(None if (signs < 0).any() else 0, None if (signs > 0).any() else 0)
        )
    square = (numerator - ratio * denominator) ** 2 / (above - 2 * mixed * ratio + below * ratio * ratio)
    if not {"flat", "touching"}.isdisjoint(zeros.values()):
        # At such a zero any large ratio is within the slack, so its sign is tied too.
        signed = math.prod(crossing, start=numerator)
        function = QuantityFunctions([signed, math.prod(crossing, start=denominator)], fitter.likelihood.position)
        largest = np.nanmax(abs(np.apply_along_axis(function.values, 1, ellipses[-2])[:, 0]))
        size = math.copysign(largest, function.values(x)[1])
        square += minimum(tanh(ratio * math.sqrt(below / above)) * signed / size, 0) ** 2
    turns = any((sides.jacobian(point) * slopes < 0).any() for points in ellipses[6:] for point in points[::4])
    return Mismatch(square, turns or "flat" in zeros.values())


def _ellipses(x: Floats, own: Indices, steps: Floats) -> Floats:
    """Points on twelve ever smaller ellipses around the minimum."""
    angles, circle = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.zeros((48, len(x)))
    circle[:, own] = (steps @ [np.cos(angles), np.sin(angles)]).T
    return np.asarray(x + np.linspace(_REACH, 0, 12, endpoint=False)[:, None, None] * circle)


def _gaps(around: Floats) -> Iterator[float]:
    """Values that lie between the ratios of either sign of the denominator, from the sides on each ellipse."""
    for top, bottom in around.swapaxes(1, 2):
        pieces = [top[own] / bottom[own] for own in (bottom < 0, bottom > 0)]
        for first, second in (pieces, pieces[::-1]) if all(map(len, pieces)) else ():
            if first.max() < second.min():
                yield float(first.max() + second.min()) / 2


def _zero_of(
    factor: Formula, power: int, fitter: Fitter, spread: Uncertainty
) -> Literal["steep", "flat", "touching", "none"]:
    """How its power passes through 0 within reach, or whether it only comes close."""
    values = _across(factor, fitter, spread)
    if (crosses := values.min() < 0 < values.max()) and power % 2:
        slopes = abs(np.diff(values))
        return "steep" if power == 1 and slopes[np.diff(values > 0)].min() > _NEAR * slopes.mean() else "flat"
    return "touching" if crosses or abs(values).min() < _NEAR * abs(values).max() else "none"


def _shares_a_zero(fraction: Fraction, fitter: Fitter, spread: Uncertainty) -> bool:
    """Whether the numerator vanishes with the denominator, as in sin(a) / a or the share of one of two yields.

    The tie would allow any ratio there. Damped Newton steps lead towards the zero.
    """
    sides, x = QuantityFunctions(fraction[:2], fitter.likelihood.position), spread.point.x.copy()
    own, start = sides.parameters, abs(sides.values(x))
    covariance = spread.covariance.of([fitter.likelihood.names[index] for index in own])
    size = start[0] + math.sqrt(abs((slopes := sides.jacobian(x)[0]) @ covariance @ slopes))
    for _ in range(_STEPS_TO_ZERO):
        (top, bottom), slopes = sides.values(x), sides.jacobian(x)[1]
        if abs(bottom) < _SAME_ZERO**2 * start[1]:
            return bool(abs(top) < _SAME_ZERO * size)
        step = -bottom * covariance @ slopes
        step[np.where(step < 0, x[own] <= fitter.lower[own], x[own] >= fitter.upper[own])] = 0.0
        if not (fall := -slopes @ step / bottom) > 0:
            break
        x[own] = (x[own] + 0.9 * step / fall).clip(fitter.lower[own], fitter.upper[own])
    return False


def _across(factor: Formula, fitter: Fitter, spread: Uncertainty) -> Floats:
    """Its values on the way along which it moves fastest, within the bounds."""
    function, x = QuantityFunctions([factor], fitter.likelihood.position), spread.point.x
    own, slopes = function.parameters, function.jacobian(x)[0]
    step = spread.covariance.of([fitter.likelihood.names[index] for index in own]) @ slopes
    points = np.tile(x, (120, 1))
    points[:, own] += np.outer(np.linspace(-_REACH, _REACH, len(points)), step / math.sqrt(abs(slopes @ step) or 1.0))
    values = np.apply_along_axis(function.values, 1, points.clip(fitter.lower, fitter.upper))
    return np.asarray(values[np.isfinite(values)])
