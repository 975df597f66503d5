"""Goodness of fit, and the compatibility of channels."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtr, chdtri

from hepprof.inference.checks.compatibility import CompatibilityResult
from hepprof.inference.checks.goodness_of_fit import GoodnessOfFit
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.style import BAND_COLORS, BLUE, GREY, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import MAIN, Views, pages, views
from hepprof.tables import number

_SMALLEST_P = 1e-12


@views.register
def _(result: GoodnessOfFit, style: Style) -> Views:
    channels = pages("channels", list(result.channels), partial(_p_values, result=result, style=style))
    return {MAIN: partial(_distribution, result, style)} | (channels if len(result.channels) > 1 else {})


@views.register
def _(result: CompatibilityResult, style: Style) -> Views:
    return pages(MAIN, list(result.channels), partial(_estimates, result=result, style=style))


def _distribution(result: GoodnessOfFit, style: Style) -> Canvas:
    canvas, toys, dof = Canvas.of(style), result.toy_statistics, result.dof
    axes, entries = canvas.axes[0], dict[str, Any]()
    ends = [result.statistic, *chdtri(dof or 1, [0.9995, 0.0005]), *toys]
    span = np.array([min(ends), max(ends) * 1.05])
    span[0] = 0 if span[0] < span[1] / 3 else span[0] - (span[1] - span[0]) / 20
    top = 0.0
    if len(toys):
        heights, edges = np.histogram(toys, 40, (span[0], span[1]), density=True)
        entries[f"{len(toys)} toys"], top = axes.stairs(heights, edges, fill=True, color=BLUE, alpha=0.6), heights.max()
    if dof:
        edges = np.linspace(span[0], span[1], 200)
        density = np.diff(chdtr(dof, edges)) / np.diff(edges)
        entries[f"χ², {dof} degrees of freedom"] = axes.plot((edges[1:] + edges[:-1]) / 2, density, color="black")[0]
        top = max(top, density.max())
    entries["Observed"] = axes.plot([result.statistic] * 2, [0, 0.7 * (top or 1)], color=RED)[0]
    axes.set(xlim=span, ylim=(0, top or 1))
    canvas.name_axes("−2 Δ ln L against the saturated model", "Probability density")
    canvas.legend_inside(entries, f"Goodness of fit: p = {number(result.p_value, 2)}")
    return canvas


def _p_values(names: Sequence[str], result: GoodnessOfFit, style: Style) -> Canvas:
    canvas, tests = Canvas.of_rows(style, list(map(style.label, names))), [result.channels[name] for name in names]
    axes, p_values = canvas.axes[0], np.array([test.p_value for test in tests]).clip(_SMALLEST_P)
    axes.errorbar(p_values, range(len(names)), xerr=[test.p_value_error for test in tests], fmt="o", color="black")
    axes.axvline(0.05, color=RED, linewidth=1, linestyle="--")
    axes.set(xscale="log", xlim=(np.nanmin([*p_values, 0.01]) / 2, 1.3))
    canvas.beside_rows(
        [
            "nothing to test" if math.isnan(t.p_value) else f"{t.statistic:.1f} / {t.dof:g}, p = {number(t.p_value, 2)}"
            for t in tests
        ]
    )
    canvas.name_axes("p-value of the saturated test")
    return canvas


def _estimates(names: Sequence[str], result: CompatibilityResult, style: Style) -> Canvas:
    estimates, combined = [*(result.channels[name] for name in names), result.combined], result.combined
    canvas = Canvas.of_rows(style, [*map(style.label, names), "Combined"], row=0.34)
    axes, rows = canvas.axes[0], np.arange(len(estimates))
    places = np.array([(estimate.value, estimate.lower, estimate.upper) for estimate in estimates])
    # Channels that hardly measure it must not squeeze the others; their numbers are beside the frame.
    widths = places[:, 2] - places[:, 1]
    shown = places[widths <= 12 * widths.min()]
    shown = shown[np.isfinite(shown)]
    margin = 0.15 * np.ptp(shown) or 1.0
    low, high = shown.min() - margin, shown.max() + margin
    value, lower, upper = places.clip(low - margin, high + margin).T
    band = axes.axvspan(lower[-1], upper[-1], color=BAND_COLORS[2], linewidth=0, zorder=0)
    axes.axvline(combined.value, color=BLUE, linewidth=1, zorder=1)
    axes.axhline(rows[-1] - 0.5, color=GREY, linewidth=0.8)
    points = axes.errorbar(value, rows, xerr=[value - lower, upper - value], fmt="o", color="black", linewidth=1.5)
    for outside, edge, arrow in ((value < low, low + margin / 5, "<"), (value > high, high - margin / 5, ">")):
        axes.plot(np.full(outside.sum(), edge), rows[outside], arrow, color="black", markerfacecolor="white", zorder=4)
    axes.set_xlim(low, high)
    canvas.beside_rows([measurement(*place) for place in places])
    canvas.name_axes(style.label(result.parameter))
    title = f"Compatibility: p = {number(result.p_value, 2)}"
    canvas.legend_below({"Best fit, 68% CL": points, "Combined": band}, title)
    return canvas
