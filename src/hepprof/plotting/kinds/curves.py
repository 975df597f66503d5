"""Points, efficiencies and asymmetries with their prediction; maps of pulls; and sWeights."""

from functools import partial
from typing import Any

import numpy as np

from hepprof.inference.weights.sweights import SWeights
from hepprof.inference.yields.curves import CurveProjection
from hepprof.inference.yields.maps import Projection2D
from hepprof.plotting.canvas import HEIGHT, Canvas
from hepprof.plotting.kinds.projections import axis_title, caption, component_colors, draw_band, draw_pulls
from hepprof.plotting.style import BLUE, Style
from hepprof.plotting.views import MAIN, Views, views

_MOST_DOTS = 3000


@views.register
def _(result: CurveProjection, style: Style) -> Views:
    return {MAIN: partial(_curve, result, style)}


@views.register
def _(result: Projection2D, style: Style) -> Views:
    kinds = ["expected"] if np.isnan(result.data).all() else ["pulls", "data", "expected"]
    return {MAIN if kind == kinds[0] else kind: partial(_map, result, kind, style) for kind in kinds}


@views.register
def _(result: SWeights, style: Style) -> Views:
    return {name: partial(_weights, result, name, style) for name in result.fitted}


def _curve(result: CurveProjection, style: Style) -> Canvas:
    canvas, entries = Canvas.of(style, [4.2, 1.25]), list[tuple[str, Any]]()
    (axes, pull_axes), places, edges = canvas.axes, result.centres, result.edges
    span = np.ptp(places) or 1.0
    widths = np.diff(edges) if edges is not None else np.full(len(places), 0.6 * span / max(len(places), 5))
    if not np.isnan(result.data).all():
        bars, size = np.maximum([result.data - result.lower, result.upper - result.data], 0), _marker_size(len(places))
        look: dict[str, Any] = {"fmt": "o", "color": "black", "markersize": size, "lw": size / 3.5, "zorder": 1.5}
        dots = axes.errorbar(places, result.data, bars, None if edges is None else widths / 2, **look)
        entries.append(("Asimov data" if result.asimov else "Data", dots))
    label = "Fit" if result.post_fit else "Model"
    if np.array_equal(result.points, places):  # no smooth curve exists, so each prediction is a dash
        entries.append((label, axes.hlines(result.curve, places - widths / 2, places + widths / 2, color=BLUE)))
        if result.band is not None:
            low, known = result.curve - result.band, np.isfinite(result.curve)
            boxes = axes.bar(places[known], 2 * result.band[known], widths[known], low[known], color=BLUE, alpha=0.3)
            entries.append(("Fit ±1σ", boxes))
            axes.use_sticky_edges = False
    else:
        entries.append((label, axes.plot(result.points, result.curve, color=BLUE)[0]))
        entries += [] if result.band is None else [draw_band(axes, result.points, result.curve, result.band)]
    draw_pulls(pull_axes, places, widths, result.pulls)
    pull_axes.set_xlim(
        (edges[0], edges[-1]) if edges is not None else (places.min() - widths[0], places.max() + widths[0])
    )
    if result.observable == "point" and edges is None:
        pull_axes.locator_params(axis="x", integer=True)
    for level in {"asymmetry": [0], "efficiency": [1], "value": []}[result.quantity]:
        axes.axhline(level, color="#999", linewidth=0.8, zorder=0)
    if style.logarithmic(False):
        axes.set_yscale("log")
    elif result.quantity == "efficiency" and axes.get_ylim()[0] < 0:
        axes.set_ylim(bottom=0)
    canvas.name_axes(axis_title(result.observable, result.label, result.unit, style), result.quantity.capitalize())
    canvas.legend_inside(entries, caption(result, style))
    canvas.align_ylabels()
    return canvas


def _marker_size(points: int) -> float:
    return 3.5 if points <= 100 else 2.2 if points <= 1000 else 1.0


def _map(result: Projection2D, kind: str, style: Style) -> Canvas:
    canvas = Canvas.of(style, [HEIGHT], HEIGHT + 0.5)
    (axes,), look = canvas.axes, dict[str, Any](cmap="viridis")
    data = "Asimov data" if result.asimov else "Data"
    contents, label = {
        "pulls": (result.pulls, f"Pull ({'post' if result.post_fit else 'pre'}-fit)"),
        "data": (result.data, f"{data}: events / bin"),
        "expected": (result.total, "Expected events / bin"),
    }[kind]
    if kind == "pulls":
        reach = float(np.ceil(max(3, *abs(contents[np.isfinite(contents)]), 0)))
        contents, look = contents.clip(-reach, reach), {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        axes.set_facecolor("#bbb")
    else:  # one scale for both
        look |= {"vmin": 0, "vmax": np.nanmax([result.data, result.total])}
    mesh = axes.pcolormesh(*result.edges, contents.T, **look)
    canvas.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=label)
    canvas.name_axes(
        *(axis_title(*own, style) for own in zip(result.observables, result.labels, result.units, strict=True))
    )
    return canvas


def _weights(result: SWeights, observable: str, style: Style) -> Canvas:
    canvas, colors, entries = Canvas.of(style), component_colors(result.weights, (), style), []
    (axes,), column = canvas.axes, result.fitted[observable]
    rows = np.argsort(column)[np.linspace(0, len(column) - 1, min(len(column), _MOST_DOTS)).astype(np.intp)]
    for name, weights in result.weights.items():
        axes.plot(column[rows], np.asarray(weights)[rows], ".", markersize=2, color=colors[name])
        entries.append((style.label(name), axes.plot([], [], color=colors[name])[0]))
    axes.axhline(0, color="#999", linewidth=0.8, zorder=0)
    axes.margins(x=0)
    canvas.name_axes(axis_title(observable, *result.titles[observable], style), "Weight")
    canvas.legend_inside(entries, style.label(result.channel))
    return canvas
