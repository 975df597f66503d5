"""An unfolded spectrum beside its predictions, and the tests of its regularisation."""

from dataclasses import replace
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from hepprof.inference.arguments import ONE_SIGMA
from hepprof.inference.unfolding.result import StrengthScan, UnfoldResult
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.kinds.measurements import grid
from hepprof.plotting.style import BLUE, GREY, ORANGE, PURPLE, RED, Style
from hepprof.plotting.views import MAIN, Views, views
from hepprof.tables import number

_COLORS, _AXIS = (RED, BLUE, ORANGE, PURPLE), "Generator-level variable"


@views.register
def _(result: UnfoldResult, style: Style) -> Views:
    bins = [
        name if name in style.labels else f"{low:g} to {high:g}"
        for name, (low, high) in zip(result.parameters, pairwise(result.edges), strict=True)
    ]
    # The user's titles and ranges are those of the spectrum.
    along_x = replace(style, ylabel=None, ylim=None, ratio_lim=None)
    plain = replace(along_x, xlabel=None, xlim=None, logx=None)
    found: Views = {MAIN: partial(_spectrum, result, style)}
    found["correlations"] = partial(grid, bins, bins, result.correlation, "Correlation [%]", plain)
    if result.closures:
        found["closure"] = partial(_closure, result, along_x)
    if result.scan is not None:
        found["strength"] = partial(_strengths, result.scan, result.strength, plain)
        found["l_curve"] = partial(_l_curve, result.scan, result.strength, plain)
    return found


def _spectrum(result: UnfoldResult, style: Style) -> Canvas:
    canvas, edges, entries = Canvas.of(style, [4.2, 1.5]), result.edges, dict[str, Any]()
    centres, widths, nominal = (edges[1:] + edges[:-1]) / 2, np.diff(edges), next(iter(result.predictions.values()))
    per_width = not np.allclose(widths, widths[0]) if style.density is None else style.density
    statistical = np.sqrt(result.statistical_covariance.diagonal())
    bars = abs(np.array([result.lower, result.upper]) - result.values)
    for axes, unit in zip(canvas.axes, (widths if per_width else 1.0, nominal), strict=True):
        values = result.values / unit
        entries["Unfolded Asimov data" if result.asimov else "Unfolded data"] = axes.errorbar(
            centres, values, bars / unit, fmt="o", color="black", zorder=3
        )
        entries["Statistical"] = axes.bar(
            centres, 2 * statistical / unit, widths, values - statistical / unit, color=GREY, alpha=0.4, linewidth=0
        )
        for (name, spectrum), color in zip(result.predictions.items(), cycle(_COLORS)):
            p_value = result.p_values[name]
            label = style.label(name) + f", p = {number(p_value, 2)}" * bool(np.isfinite(p_value))
            entries[label] = axes.stairs(spectrum / unit, edges, baseline=None, color=color, linewidth=1.8)
        axes.use_sticky_edges = False
        axes.set_xlim(edges[0], edges[-1])
    heights = nominal / (widths if per_width else 1.0)
    if style.logarithmic(heights.max() > 30 * heights.min() and result.values.min() > 0):
        canvas.axes[0].set_yscale("log")
    canvas.axes[1].set_ylabel("Ratio to\nnominal", loc="center", size="small")
    canvas.name_axes(_AXIS, "Unfolded / bin width" if per_width else "Unfolded")
    canvas.legend_inside(entries)
    canvas.align_ylabels()
    return canvas


def _closure(result: UnfoldResult, style: Style) -> Canvas:
    canvas, entries = Canvas.of(style, [3.2, 2.0]), {}
    upper, lower = canvas.axes
    for (name, one), color in zip(result.closures.items(), cycle(_COLORS)):
        entries[style.label(name)] = upper.stairs(one.bias / one.errors, result.edges, baseline=None, color=color, lw=2)
        lower.stairs(one.coverage, result.edges, baseline=None, color=color, lw=2)
    upper.axhspan(-0.5, 0.5, color=GREY, alpha=0.25, linewidth=0, zorder=0)
    upper.set_ylim(np.array([-1, 1]) * max(1.2, *np.abs(upper.get_ylim())))
    lower.axhline(ONE_SIGMA, color=GREY, linestyle="--", linewidth=1, zorder=0)
    lower.set(xlim=result.edges[[0, -1]], ylim=(0, 0.95), ylabel="Coverage")
    canvas.name_axes(_AXIS, "Bias / error")
    canvas.legend_inside(entries, "If the truth is")
    return canvas


def _strengths(scan: StrengthScan, chosen: float, style: Style) -> Canvas:
    canvas = Canvas.of(style)
    axes = canvas.axes[0]
    axes.plot(scan.strengths, scan.global_correlation, color="black")
    mark = axes.plot(chosen, np.interp(np.log(chosen), np.log(scan.strengths), scan.global_correlation), "o", c=RED)[0]
    axes.set_xscale("log")
    canvas.name_axes("Strength of the regularisation", "Mean global correlation")
    canvas.legend_inside({f"Used: {number(chosen, 3)}": mark})
    return canvas


def _l_curve(scan: StrengthScan, chosen: float, style: Style) -> Canvas:
    canvas, places = Canvas.of(style), np.log(scan.strengths)
    axes = canvas.axes[0]
    axes.plot(scan.misfit, scan.roughness, ".-", color="black")
    mark = axes.plot(*(np.interp(np.log(chosen), places, y) for y in (scan.misfit, scan.roughness)), "o", c=RED)[0]
    axes.set_yscale("log")
    canvas.name_axes("Rise in −2 ln L", "Sum of squares in the penalty")
    canvas.legend_inside({f"Used: {number(chosen, 3)}": mark})
    return canvas
