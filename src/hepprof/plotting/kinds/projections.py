"""Shapes over their data with a pull panel, and the resolution densities and shifts of a Punzi check."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from hepprof.inference.projection import Projection
from hepprof.inference.punzi import PunziResult, ResolutionDensities
from hepprof.plotting.binning import steps
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.stack import poisson_interval
from hepprof.plotting.style import PALETTE, RED, Style
from hepprof.plotting.views import MAIN, Views, pages, views


@views.register
def _(result: Projection, style: Style) -> Views:
    return {MAIN: partial(_projection, result, style)}


@views.register
def _(result: PunziResult, style: Style) -> Views:
    densities: Views = {f"{d.channel}_{d.observable}": partial(_densities, d, style) for d in result.densities}
    return densities | pages("shifts", list(result.shifts.items()), partial(_shifts, style))


def _colors(names: Iterable[str], signals: Sequence[str], style: Style) -> dict[str, str]:
    others = dict(zip(names, cycle(color for color in PALETTE if color != RED)))
    return others | dict.fromkeys(signals[:1], RED) | dict(style.colors)


def _axis_title(source: Projection | ResolutionDensities, style: Style) -> str:
    shown = Style(labels={source.observable: source.label} if source.label != source.observable else {})
    name = (style if source.observable in style.labels else shown).label(source.observable)
    return name + (f" [{style.label(source.unit)}]" if source.unit else "")


def _projection(result: Projection, style: Style) -> Canvas:
    canvas = Canvas.of(style, [4.2, 1.25])
    (axes, pull_axes), widths = canvas.axes, np.diff(result.edges)
    centres, unit = result.edges[:-1] + widths / 2, float(np.median(widths))
    entries: list[tuple[str, Any]] = []
    if not np.isnan(result.data).all():
        low, high = (
            result.data + np.outer([-1, 1], np.sqrt(result.variances))
            if result.weighted
            else poisson_interval(result.data)
        )
        bars = np.maximum([result.data - low, high - result.data], 0) * unit / widths
        points = axes.errorbar(centres, result.data * unit / widths, bars, fmt="o", color="black", markersize=3.5, lw=1)
        entries.append(("Data", points))
    entries.append(("Total", axes.plot(result.points, result.curve * unit, color="#444")[0]))
    colors = _colors(result.curves, result.signals, style)
    for name, curve in result.curves.items():
        entries.append((style.label(name), axes.plot(result.points, curve * unit, "--", color=colors[name])[0]))
    if style.logarithmic(False):
        top = axes.get_ylim()[1]
        axes.set(yscale="log", ylim=(min(0.3, top / 1e3), top))
    elif axes.dataLim.y0 >= 0:
        axes.set_ylim(bottom=0)
    reach = 1.15 * max(3, *abs(result.pulls[np.isfinite(result.pulls)]), 0)
    pull_axes.bar(centres, np.nan_to_num(result.pulls, posinf=reach, neginf=-reach), widths, color="#999")
    pull_axes.axhline(0, color="black", linewidth=0.8)
    pull_axes.set(xlim=result.edges[[0, -1]], ylim=(-reach, reach))
    pull_axes.set_ylabel("Pull", loc="center", size="small")
    canvas.name_axes(_axis_title(result, style), f"Events / {unit:.3g} {style.label(result.unit or '')}".strip())
    canvas.legend_inside(entries, f"{style.label(result.channel)}\n{'Post' if result.post_fit else 'Pre'}-fit")
    canvas.align_ylabels()
    return canvas


def _densities(found: ResolutionDensities, style: Style) -> Canvas:
    canvas, colors, entries = Canvas.of(style), _colors(found.densities, (), style), []
    (axes,) = canvas.axes
    for name, density in found.densities.items():
        low, high = (steps(density + side * found.errors[name]) for side in (-1, 1))
        axes.fill_between(found.edges, low, high, step="post", color=colors[name], alpha=0.3, linewidth=0)
        line = axes.plot(found.edges, steps(density), drawstyle="steps-post", color=colors[name])[0]
        entries.append((style.label(name), line))
    axes.set(xlim=found.edges[[0, -1]], ylim=(0, None))
    canvas.name_axes(_axis_title(found, style), "Density")
    canvas.legend_inside(entries, style.label(found.channel))
    return canvas


def _shifts(style: Style, shifts: Sequence[tuple[str, float]]) -> Canvas:
    canvas = Canvas.of_rows(style, [style.label(name) for name, _ in shifts])
    (axes,), sizes = canvas.axes, np.nan_to_num([shift for _, shift in shifts])
    axes.axvspan(-1, 1, color="#e5e5e5", linewidth=0)
    axes.barh(range(len(shifts)), sizes, 0.6, color=PALETTE[0])
    reach = 1.15 * max(2, *abs(sizes))
    axes.set_xlim(-reach, reach)
    canvas.beside_rows([f"{shift:+.2f}" for _, shift in shifts])
    canvas.name_axes("Shift without the densities, in standard deviations")
    return canvas
