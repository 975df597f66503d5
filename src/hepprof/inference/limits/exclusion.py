"""Where limits meet a prediction. Between models, their logarithms are taken to be straight lines or planes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.model.histograms import float_array

Theory: TypeAlias = float | Sequence[float] | Mapping[Any, float]
_RESOLUTION = 301


def theory_curve(theory: Theory, places: Floats) -> Floats:
    """Sorted rows of a place and the prediction there, from one number, one for each place, or a dict by place."""
    values = float_array(list(theory.values()) if isinstance(theory, Mapping) else theory, "the theory curve")
    own = (
        float_array(list(theory), "the theory curve").reshape(len(theory), -1)
        if isinstance(theory, Mapping)
        else places
    )
    if values.shape not in ((1,), (len(own),)) or own.shape[1] != places.shape[1]:
        raise ModelError(f"theory needs one value, or one for each of {len(places)} limits, or a dict by their places")
    if (values <= 0).any():
        raise ModelError(f"the theory curve must be positive, but it holds {values.min():g}")
    curve = np.column_stack([own, np.broadcast_to(values, len(own))])[np.lexsort(own.T[::-1])]
    if places.shape[1] > 1 and np.isnan(at := theory_at(curve, places)).any():
        raise ModelError(f"theory has no value at {tuple(places[np.isnan(at)][0].tolist())}")
    return curve


def theory_at(curve: Floats, places: Floats) -> Floats:
    """NaN where the curve does not reach. In several variables it is only looked up."""
    known = {tuple(place): value for *place, value in curve.tolist()}
    between = np.full(len(places), np.nan)
    if places.shape[1] == 1:
        between = np.exp(np.interp(places[:, 0], curve[:, 0], np.log(curve[:, 1]), left=np.nan, right=np.nan))
    return np.array([known.get(tuple(place), other) for place, other in zip(places.tolist(), between, strict=True)])


def crossings(values: Floats, limits: Floats, curve: Floats) -> list[float]:
    """None is claimed beyond the outermost models, or next to one without a limit."""
    knots = np.union1d(values, curve[:, 0])
    heights = np.interp(knots, values, _log(limits), left=np.nan, right=np.nan)
    heights -= np.log(theory_at(curve, knots[:, None]))
    before, after = heights[:-1], heights[1:]
    at = np.flatnonzero(((before < 0) != (after < 0)) & np.isfinite(before + after))
    found: list[float] = (knots[at] + np.diff(knots)[at] * before[at] / (before[at] - after[at])).tolist()
    return found


def surface(places: Floats, ratios: Floats) -> tuple[Floats, Floats, Floats]:
    """x, y and ln(limit / theory) by (y, x) on a fine grid; NaN outside the models and around those without a limit."""
    from scipy.interpolate import LinearNDInterpolator

    if np.linalg.matrix_rank(places - places[0]) < 2:
        raise ModelError("contours need at least three models that are not on one line")
    x, y = (np.union1d(np.linspace(column.min(), column.max(), _RESOLUTION), column) for column in places.T)
    return x, y, np.asarray(LinearNDInterpolator(places, _log(ratios), rescale=True)(*np.meshgrid(x, y)))


def contours(places: Floats, ratios: Floats) -> list[Floats]:
    import contourpy

    x, y, heights = surface(places, ratios)
    return [np.array(line) for line in contourpy.contour_generator(x, y, np.ma.masked_invalid(heights)).lines(0.0)]


def _log(limits: Floats) -> Floats:
    return np.log(np.where((limits > 0) & (limits < np.inf), limits, np.nan))
