"""Curves of 2 Δ(-ln L) along one parameter."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepprof.arrays import Floats
from hepprof.plotting.style import GREY

RISE_LABEL = "−2 Δ ln L"
_HIGHEST = 30.0


def draw_curve(axes: Axes, values: Floats, rises: Floats, top: float, **look: Any) -> Any:
    """The curve up to `top`, where it is cut so that it cannot run into the legend."""
    order = np.argsort(values)
    x, y = values[order], np.where(np.isfinite(rises[order]), rises[order], math.nan)
    segments = np.flatnonzero((y[:-1] - top) * (y[1:] - top) < 0)
    cuts = x[segments] + np.diff(x)[segments] * (top - y[segments]) / np.diff(y)[segments]
    x, y = np.insert(x, segments + 1, cuts), np.insert(y, segments + 1, top)
    return axes.plot(x, np.where(y <= top, y, math.nan), **look)[0]


def frame_curves(axes: Axes, values: Floats, rises: Floats) -> float:
    """Set the ranges for a profile, mark the levels of whole standard deviations, and return the top."""
    finite = rises[np.isfinite(rises)]
    top = max(min(finite.max(initial=0), _HIGHEST + finite.min(initial=math.inf) * 2), 1.2)
    for sigmas in range(1, min(math.isqrt(int(top)), 5) + 1):
        axes.axhline(sigmas**2, color=GREY, linewidth=0.8, zorder=0)
        axes.text(1.01, sigmas**2, f"{sigmas}σ", transform=axes.get_yaxis_transform(), va="center", size="x-small")
    if values.max() > values.min():
        axes.set_xlim(values.min(), values.max())
    axes.set_ylim(0, top)
    return float(top)


def one_sigma_ends(values: Floats, rises: Floats, best: float) -> tuple[float, float]:
    """Where the curve first reaches 1 on each side of the best fit, or NaN if the values do not show it.

    The root of the curve is interpolated, which is exact for a parabola.
    """

    def end(side: float) -> float:
        distances = side * (values - best)
        outwards = np.argsort(distances)[np.sort(distances) > 0]
        distances, roots = np.append(0.0, distances[outwards]), np.append(0.0, np.sqrt(rises[outwards]))
        past = int(np.argmax(roots >= 1))
        if not past or roots[past] - roots[past - 1] > 0.6:
            return math.nan
        return best + side * float(np.interp(1.0, roots[past - 1 : past + 1], distances[past - 1 : past + 1]))

    return end(-1.0), end(1.0)
