"""A quantity whose denominator may pass through 0, tied in a way that has no pole there."""

import math
from collections.abc import Iterator

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.functions import sqrt
from hepprof.formula.nodes import Call, Formula, as_formula, symbols, walk
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.minimize.covariance import Uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.model.yields import Ratio, yields_in

_REACH = 6.0  # errors of the parameters, within which a denominator's change of sign matters
_LEAST_SLOPE = 0.1  # of a denominator at its zero, relative to that at the minimum


def without_pole(formula: Formula, name: str, fitter: Fitter, spread: Uncertainty) -> tuple[Formula, bool] | None:
    """For a formula that is a ratio N / D, Fieller's N - ratio D over its error.

    With it comes whether N or D turns round within three errors, so that the tie may have several minima.
    """
    if yields_in([formula]) or spread.flat:
        return None
    divisions = [node for node in walk([formula]) if isinstance(node, Call) and node.operation == "div"]
    poles = [node for node in divisions if _changes_sign(node.operands[1], fitter, spread)]
    if len(poles) > 1 or (fraction := _as_fraction(formula, poles[0] if poles else formula)) is None:
        return None
    sides = ParameterFunctions(fraction, fitter.likelihood.position)
    if not poles and (not sides.is_linear or np.isfinite([fitter.lower, fitter.upper])[:, sides.parameters].any()):
        return None
    if spread.at_bound[sides.parameters].any():
        return None
    x, names = spread.point.x, [fitter.likelihood.names[index] for index in sides.parameters]
    slopes, covariance = sides.jacobian(x), spread.covariance.of(names)
    (above, mixed), (_, below) = (both := slopes @ covariance @ slopes.T).tolist()
    (numerator, denominator), (top, bottom) = fraction, sides.values(x).tolist()
    if not mixed**2 < (1 - 1e-9) * above * below:  # they move together, as in 1 / b
        if not poles:
            return None
        mixed, above = 0.0, top**2 * below / (bottom**2 + below)
    # Steps of one error, in the plane in which the sides move fastest.
    variances, axes = np.linalg.eigh(both)
    steps = covariance @ slopes.T @ axes / np.sqrt(variances.clip(1e-12 * variances.max()))
    ellipses = [] if sides.is_linear else _ellipses(x, sides.parameters, steps)
    ridge = next(_gaps(sides, ellipses), (above * bottom - mixed * top) / (mixed * bottom - below * top or 1e-9))
    ratio = Ratio(name, top / bottom, ridge=ridge)
    turns = any((sides.jacobian(point) * slopes < 0).any() for points in ellipses[6:] for point in points[::4])
    return (numerator - ratio * denominator) / sqrt(above - 2 * mixed * ratio + below * ratio * ratio), turns


def _ellipses(x: Floats, own: Indices, steps: Floats) -> list[Floats]:
    """Points on twelve ever smaller ellipses around the minimum."""
    angles, circle = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.zeros((48, len(x)))
    circle[:, own] = (steps @ [np.cos(angles), np.sin(angles)]).T
    return [x + radius * circle for radius in np.linspace(_REACH, 0, 12, endpoint=False)]


def _gaps(sides: ParameterFunctions, ellipses: list[Floats]) -> Iterator[float]:
    """Values that lie between the ratios of either sign of the denominator."""
    for points in ellipses:
        top, bottom = np.transpose([sides.values(point) for point in points])
        pieces = [top[own] / bottom[own] for own in (bottom < 0, bottom > 0)]
        for first, second in (pieces, pieces[::-1]) if all(map(len, pieces)) else ():
            if first.max() < second.min():
                yield float(first.max() + second.min()) / 2


def _changes_sign(formula: Formula, fitter: Fitter, spread: Uncertainty) -> bool:
    """On the way along which it moves fastest, within the bounds. A flat zero would leave the tie slack."""
    if not symbols([formula]):
        return False
    function, x = ParameterFunctions([formula], fitter.likelihood.position), spread.point.x
    own, slopes = function.parameters, function.jacobian(x)[0]
    step = spread.covariance.of([fitter.likelihood.names[index] for index in own]) @ slopes
    if not (variance := slopes @ step) > 0:
        return False
    points = np.tile(x, (121, 1))
    points[:, own] += np.outer(np.linspace(-_REACH, _REACH, len(points)), step / math.sqrt(variance))
    values = np.array([function.values(point)[0] for point in points.clip(fitter.lower, fitter.upper)])
    steepness = abs(np.diff(values)[np.diff(values > 0)]) * (len(points) - 1) / (2 * _REACH)
    return bool(values.min() < 0 < values.max() and steepness.min() > _LEAST_SLOPE * math.sqrt(variance))


def _as_fraction(formula: Formula, division: Formula) -> tuple[Formula, Formula] | None:
    """The numerator and denominator, if the four operations lead from that one division to the whole formula."""
    if not isinstance(formula, Call) or formula.operation not in ("add", "sub", "mul", "div", "neg"):
        return None
    if formula is division:
        return (formula.operands[0], formula.operands[1]) if formula.operation == "div" else None
    holds = [any(node is division for node in walk([operand])) for operand in formula.operands]
    if sum(holds) != 1 or (inner := _as_fraction(formula.operands[holds.index(True)], division)) is None:
        return None
    if formula.operation == "neg":
        return -inner[0], inner[1]
    (a, b), (c, d) = (inner if has else (own, as_formula(1)) for own, has in zip(formula.operands, holds, strict=True))
    forms = {"add": (a * d + c * b, b * d), "sub": (a * d - c * b, b * d), "mul": (a * c, b * d), "div": (a * d, b * c)}
    return forms[formula.operation]
