"""An effective theory's coefficients: their intervals in each kind of fit, and the well-measured directions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hepprof.inference.measurement.eft import EftResult
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.kinds.measurements import grid
from hepprof.plotting.style import BLUE, RED, Style
from hepprof.plotting.views import MAIN, Views, pages, views
from hepprof.tables import number, percent


@views.register
def _(result: EftResult, style: Style) -> Views:
    found = pages(MAIN, list(result.coefficients), partial(_intervals, result, style), most=15)
    if len(result.coefficients) > 1:
        rows = [f"± {number(error, 2)}" if np.isfinite(error) else "not measured" for error in result.direction_errors]
        found["directions"] = partial(
            grid, rows, result.coefficients, result.directions, "Weight [%]", replace(style, xlim=None)
        )
    return found


def _intervals(result: EftResult, style: Style, names: Sequence[str]) -> Canvas:
    """Each row has a power of ten of its own, since coefficients differ by orders of magnitude."""
    ends = [np.concatenate([np.ravel(fit[name]) for fit in result.intervals.values()]) for name in names]
    sizes = np.array([abs(row[np.isfinite(row)]).max(initial=0) or 1.0 for row in ends])
    powers = np.round(np.log10(sizes)).astype(int)
    powers = powers * (np.ptp(powers) > 1)
    labels = [style.label(name) + (rf" / $10^{{{k}}}$" if k else "") for name, k in zip(names, powers, strict=True)]
    count, reach = len(result.intervals), 1.1 * (sizes / 10.0**powers).max()
    canvas, entries = Canvas.of_rows(style, labels, row=0.2 + 0.12 * count), {}
    axes = canvas.axes[0]
    axes.axvline(0, color="grey", linewidth=0.8)
    for place, (fit, pieces) in enumerate(result.intervals.items()):
        color, alpha = BLUE if fit.startswith("linear") else RED, 1.0 if fit.endswith("profiled") else 0.4
        heights = np.arange(len(names)) + 0.7 * (place - (count - 1) / 2) / count
        for name, height, unit in zip(names, heights, 10.0**powers, strict=True):
            spans = np.clip(np.array(pieces[name]) / unit, -reach, reach)
            bars = axes.hlines(np.full(len(spans), height), spans[:, 0], spans[:, 1], color, linewidth=4, alpha=alpha)
            entries[fit.capitalize()] = bars
        axes.plot(
            [result.values[fit][name] for name in names] / 10.0**powers, heights, "o", color="black", markersize=3
        )
    axes.set_xlim(-reach, reach)
    canvas.name_axes("Coefficient")
    canvas.legend_below(entries, f"{percent(result.cl)} CL")
    return canvas
