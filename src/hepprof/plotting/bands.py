"""Expected results as a median with bands, beside the observed one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepprof.arrays import Floats
from hepprof.inference.arguments import NORMAL
from hepprof.plotting.style import BAND_COLORS
from hepprof.tables import percent

_FAR = 1e3  # times the largest finite value


def linear_range(values: Floats) -> tuple[float, float]:
    """An axis for the finite ones of these limits. It starts at 0 unless some are negative, as logarithms are."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() >= 0:
        return 0.0, 1.05 * values.max(initial=0) or 1.0
    margin = 0.1 * np.ptp(values) or 1.0
    return values.min() - margin, values.max() + margin


def draw_bands(
    axes: Axes, places: Floats, observed: Floats, expected: Floats, quantiles: Sequence[float], *, upright: bool = True
) -> dict[str, Any]:
    """`expected[i]` is the curve of `quantiles[i]` over `places`, which run upwards unless `upright`.

    An open band runs far out, so the caller must set the range. Returns the legend's entries.
    """

    def line(values: Floats, *form: Any, **look: Any) -> Any:
        return axes.plot(*((places, values) if upright else (values, places)), *form, color="black", **look)[0]

    curves = {round(quantile, 9): curve for quantile, curve in zip(quantiles, expected, strict=True)}
    far = _FAR * abs(np.append(expected, observed)[np.isfinite(np.append(expected, observed))]).max(initial=0)
    entries = {}
    if np.isfinite(observed).any():
        entries["Observed"] = line(observed, zorder=4)
    if 0.5 in curves:
        entries["Expected"] = line(curves.pop(0.5), "--", zorder=3)
    fill = axes.fill_between if upright else axes.fill_betweenx
    paired = sorted((q for q in curves if q < 0.5 and round(1 - q, 9) in curves), reverse=True)
    for depth, quantile in enumerate(paired):
        sigmas = round(-NORMAL.inv_cdf(quantile), 4)
        label = f"Expected ±{sigmas:.0f}σ" if sigmas.is_integer() else f"{percent(1 - 2 * quantile)} expected"
        ends, color = (curves.pop(quantile), curves.pop(round(1 - quantile, 9))), BAND_COLORS[depth % len(BAND_COLORS)]
        entries[label] = fill(
            places, *np.clip(ends, -far, far), color=color, linewidth=0, zorder=1 - depth / len(paired)
        )
    for rank, (quantile, curve) in enumerate(curves.items(), start=1):
        entries[f"Expected, {percent(quantile)} quantile"] = line(curve, linewidth=1.2, dashes=(rank, 2))
    return entries
