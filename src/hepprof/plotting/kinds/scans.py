"""Scans, intervals and contours."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from hepprof.arrays import Floats
from hepprof.inference.arguments import ONE_SIGMA
from hepprof.inference.fits.contour import ContourResult
from hepprof.inference.fits.scan import ScanResult
from hepprof.inference.fits.scan2d import Scan2DResult
from hepprof.inference.limits.interval import IntervalResult
from hepprof.plotting.canvas import HEIGHT, Canvas
from hepprof.plotting.curves import RISE_LABEL, draw_curve, frame_curves, one_sigma_ends
from hepprof.plotting.looks import line_looks
from hepprof.plotting.style import BLUE, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import MAIN, Views, views
from hepprof.tables import number

_LISTED = 2  # intervals in a title
_DASHES: Sequence[Any] = ("-", "--", ":", "-.")


@views.register
def _(result: ScanResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, values, rises = Canvas.of(style), result.values, result.twice_delta_nll
        axes, name = canvas.axes[0], style.label(result.parameter)
        top = frame_curves(axes, values, rises)
        entries = {"Profiled": draw_curve(axes, values, rises, top, color="black", zorder=4)}
        for label, curve, color, dashes in (
            ("Others fixed", result.fixed_nuisances, BLUE, "--"),
            ("Parabola", result.parabola, RED, ":"),
        ):
            if np.isfinite(curve).any():
                entries[label] = draw_curve(axes, values, curve, top, color=color, linestyle=dashes)
        lower, upper = one_sigma_ends(values, rises, result.best_fit)
        title = f"Best fit {name} = {number(result.best_fit)}"
        if len(result.intervals) > 1:
            pieces = " and ".join(f"[{number(low)}, {number(high)}]" for low, high in result.intervals[:_LISTED])
            title = f"{name} in {pieces}" + " and more" * (len(result.intervals) > _LISTED)
            for ends in np.clip(result.intervals, values.min(), values.max()):
                entries["68.3% intervals"] = axes.fill_between(ends, 0, 1, color=BLUE, alpha=0.2, linewidth=0)
        elif not math.isnan(upper - lower):
            title = f"{name} = {measurement(result.best_fit, lower, upper)}"
            entries["68.3% interval"] = axes.fill_between([lower, upper], 0, 1, color=BLUE, alpha=0.2, linewidth=0)
        canvas.name_axes(name, RISE_LABEL)
        canvas.legend_inside(entries, title)
        return canvas

    return {MAIN: draw} | {f"envelope_{name}": partial(_envelope, result, name, style) for name in result.functions}


def _envelope(result: ScanResult, envelope: str, style: Style) -> Canvas:
    """Each function's curve, its penalty included, and the lowest of them."""
    canvas, values, rises = Canvas.of(style), result.values, result.twice_delta_nll
    axes, curves = canvas.axes[0], result.functions[envelope]
    top = frame_curves(axes, values, rises)
    entries = [("Envelope", draw_curve(axes, values, rises, top, color="black", linewidth=5, alpha=0.3))]
    for name, look in line_looks(curves, style).items():
        label = style.label(name) + " (above)" * (not (curves[name] < top).any())
        entries.append((label, draw_curve(axes, values, curves[name], top, **look)))
    places, order = np.array([value for value, _, _ in result.switches(envelope)]), np.argsort(values)
    heights = np.interp(places, values[order], rises[order])
    if (shown := heights <= top).any():
        look = {"color": "black", "markerfacecolor": "white", "markersize": 7, "zorder": 5, "clip_on": False}
        entries.insert(1, ("Switch", axes.plot(places[shown], heights[shown], "o", **look)[0]))
    canvas.name_axes(style.label(result.parameter), f"{RISE_LABEL} + penalty")
    canvas.legend_inside(entries, style.label(envelope))
    return canvas


@views.register
def _(result: IntervalResult, style: Style) -> Views:
    def draw() -> Canvas:
        name, best, ends = style.label(result.parameter), result.best_fit, (result.lower, result.upper)
        canvas = Canvas.of_rows(style, [""])
        axes = canvas.axes[0]
        reach = max((abs(end - best) for end in ends if math.isfinite(end)), default=0) or max(abs(best), 1)
        pieces = result.intervals or (ends,)
        for piece in pieces:
            shown = np.clip(piece, best - 1.5 * reach, best + 1.5 * reach)
            bar = axes.plot(shown, [0, 0], color="black")[0]
            for end, place, arrow in zip(piece, shown, "<>", strict=True):
                axes.plot(place, 0, marker="|" if math.isfinite(end) else arrow, markersize=12, mew=2, color="black")
        point = axes.plot(best, 0, "o", markersize=8, color="black")[0]
        axes.margins(x=0.25)
        canvas.name_axes(name)
        entries = {"Best fit": point, f"{_level(result.cl)} ({result.method})": bar}
        canvas.legend_below(entries, f"{name} = {measurement(best, *ends) if len(pieces) == 1 else number(best)}")
        return canvas

    return {MAIN: draw}


@views.register
def _(result: Scan2DResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas = Canvas.of(style, width=1.15 * HEIGHT)
        axes, across, upwards = canvas.axes[0], np.argsort(result.x_values), np.argsort(result.y_values)
        grid = result.x_values[across], result.y_values[upwards]
        rises = np.ma.masked_invalid(result.twice_delta_nll[np.ix_(across, upwards)].T)
        mesh = axes.pcolormesh(*grid, rises, cmap="Blues_r", vmin=-4, vmax=14, shading="nearest", rasterized=True)
        bar = canvas.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=RISE_LABEL, extend="max")
        bar.ax.set_ylim(0, 14)
        entries = {}
        for cl, dashes in zip((ONE_SIGMA, 0.95), _DASHES, strict=False):
            level = -2 * math.log(1 - cl)
            if min(rises.shape) > 1 and rises.count() and rises.min() < level < rises.max():
                axes.contour(*grid, rises, [level], colors="black", linestyles=dashes)
                entries[_level(cl)] = Line2D([], [], color="black", linestyle=dashes)
        axes.autoscale(False)
        canvas.legend_below(_plane(canvas, result.parameters, result.best_fit) | entries)
        return canvas

    return {MAIN: draw}


@views.register
def _(result: ContourResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas = Canvas.of(style)
        axes, entries = canvas.axes[0], _plane(canvas, result.parameters, result.best_fit)
        for rank, index in enumerate(np.argsort(result.cl)):
            outlines = contour_outlines(result, index)  # holes run the other way round, so they stay empty
            region = Path.make_compound_path(*(Path(np.vstack([one, one[:1]]), closed=True) for one in outlines))
            area = axes.add_patch(PathPatch(region, color=BLUE, alpha=0.25, linewidth=0))
            for x, y in (outline.T for outline in outlines):
                line = axes.plot(x, y, color="black", linestyle=_DASHES[rank % len(_DASHES)])[0]
            entries[_level(result.cl[index])] = (area, line)
        axes.margins(0.1)
        canvas.legend_inside(entries)
        return canvas

    return {MAIN: draw}


def contour_outlines(result: ContourResult, level: int) -> list[Floats]:
    return [*result.islands[level], *(result.holes[level] if result.holes else ())]


def _plane(canvas: Canvas, parameters: Sequence[str], best_fit: Sequence[float]) -> dict[str, Any]:
    canvas.name_axes(*map(canvas.style.label, parameters))
    return {"Best fit": canvas.axes[0].plot(*best_fit, "+", color="black", markersize=12, mew=2, zorder=4)[0]}


def _level(cl: float) -> str:
    return f"{100 * cl:.{3 if cl < 0.999 else 7}g}% CL"
