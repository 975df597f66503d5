"""The distributions of a test statistic over toys."""

import math
from functools import partial
from typing import Any

import numpy as np

from hepprof.inference.limits.toys.histogram import StatisticHistogram
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.style import BLUE, RED, Style
from hepprof.plotting.views import Views


def statistic_views(histogram: StatisticHistogram | None, name: str, tested: str, other: str, style: Style) -> Views:
    """`tested` and `other` describe the two hypotheses."""
    return {} if histogram is None else {"toys": partial(_draw, histogram, name, tested, other, style)}


def _draw(histogram: StatisticHistogram, name: str, tested: str, other: str, style: Style) -> Canvas:
    canvas, edges = Canvas.of(style), histogram.edges
    axes, entries = canvas.axes[0], dict[str, Any]()
    for label, toys, formula, color in (
        (tested, histogram.tested, histogram.asymptotic_tested, RED),
        (other, histogram.other, histogram.asymptotic_other, BLUE),
    ):
        entries[f"Toys, {label}"] = axes.stairs(toys, edges, color=color, linewidth=2)
        entries[f"Asymptotic, {label}"] = axes.plot((edges[1:] + edges[:-1]) / 2, formula, ":", color=color)[0]
    if not math.isnan(histogram.observed):
        entries["Observed"] = axes.plot([histogram.observed] * 2, [1e-300, 1], color="black")[0]
    chances = np.concatenate([histogram.tested, histogram.other])
    lowest = max(chances[chances > 0].min(initial=0.01) / 2, 1e-12)
    axes.set(yscale="log", ylim=(lowest, 1), xlim=(edges[0], edges[-1]))
    canvas.name_axes(f"Test statistic {name}", "Probability / bin")
    canvas.legend_inside(entries)
    return canvas
