"""Shapes over their data with a pull panel, and the resolution densities and shifts of a Punzi check."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from hepprof.arrays import Floats
from hepprof.inference.checks.punzi import PunziResult, ResolutionDensities
from hepprof.inference.yields.curves import CurveProjection
from hepprof.inference.yields.projection import Projection
from hepprof.plotting.binning import steps
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.looks import line_looks
from hepprof.plotting.stack import poisson_interval
from hepprof.plotting.style import BLUE, PALETTE, RED, Style
from hepprof.plotting.views import MAIN, Views, pages, views


@views.register
def _(result: Projection, style: Style) -> Views:
    figures: Views = {MAIN: partial(_projection, result, style)}
    if 0 < len(result.signals) < len(result.curves):
        figures["subtracted"] = partial(_subtracted, result, style)
    if result.functions:
        figures["functions"] = partial(draw_functions, result, result.functions, style)
    return figures


@views.register
def _(result: PunziResult, style: Style) -> Views:
    densities: Views = {f"{d.channel}_{d.observable}": partial(_densities, d, style) for d in result.densities}
    return densities | pages("shifts", list(result.shifts.items()), partial(_shifts, style))


def component_colors(names: Iterable[str], signals: Sequence[str], style: Style) -> dict[str, str]:
    others = dict(zip(names, cycle(color for color in PALETTE if color != RED)))
    return others | dict.fromkeys(signals[:1], RED) | dict(style.colors)


def axis_title(observable: str, label: str, unit: str | None, style: Style) -> str:
    shown = Style(labels={observable: label} if label != observable else {})
    name = (style if observable in style.labels else shown).label(observable)
    return name + (f" [{style.label(unit)}]" if unit else "")


def caption(result: Projection | CurveProjection, style: Style) -> str:
    """The channels, the slice, and whether the curves are fitted."""
    channels = [result.channel] if result.channel in style.labels else result.channel.split(" + ")
    lines = [" + ".join(map(style.label, channels)) if len(channels) <= 3 else f"Sum of {len(channels)} channels"]
    lines += ["S/(S+B) weighted"] * bool(getattr(result, "channel_weights", None))
    for name, intervals in result.ranges.items():
        label = style.label(name)
        if (intervals[:, 0] == intervals[:, 1]).all():
            text = f"{label} = " + ", ".join(f"{value:g}" for value in intervals[:, 0])
        else:
            text = ", ".join(f"{low:g} < {label} < {high:g}" for low, high in intervals)
        lines.append(text.replace("-inf < ", "").replace(" < inf", ""))
    return "\n".join([*lines, f"{'Post' if result.post_fit else 'Pre'}-fit"])


def draw_band(axes: Axes, points: Floats, curve: Floats, band: Floats) -> tuple[str, Any]:
    return "Fit ±1σ", axes.fill_between(points, curve - band, curve + band, color=BLUE, alpha=0.3, linewidth=0)


def draw_pulls(axes: Axes, centres: Floats, widths: Floats, pulls: Floats) -> None:
    reach = 1.15 * max(3, *abs(pulls[np.isfinite(pulls)]), 0)
    pulls, left, right = np.nan_to_num(pulls, posinf=reach, neginf=-reach), centres - widths / 2, centres + widths / 2
    corners = np.transpose([[left, left, right, right], [0 * pulls, pulls, pulls, 0 * pulls]])
    outline = 0.3 * (len(pulls) > 200)  # or bars that are thinner than a pixel vanish
    axes.add_collection(PolyCollection(corners, color="#999", linewidth=outline))  # type: ignore[arg-type]
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set_ylim(-reach, reach)
    axes.set_ylabel("Pull", loc="center", size="small")


def _projection(result: Projection, style: Style) -> Canvas:
    canvas, unit, entries = _frames(result, style)
    (axes, pull_axes), widths = canvas.axes, np.diff(result.edges)
    entries.append(("Total", axes.plot(result.points, result.curve * unit, color="#444")[0]))
    if result.band is not None:
        entries.append(draw_band(axes, result.points, result.curve * unit, result.band * unit))
    colors = component_colors(result.curves, result.signals, style)
    for name, curve in result.curves.items() if len(result.curves) > 1 else ():
        entries.append((style.label(name), axes.plot(result.points, curve * unit, "--", color=colors[name])[0]))
    draw_pulls(pull_axes, result.edges[:-1] + widths / 2, widths, result.pulls)
    return _finished(canvas, result, entries, "Pull")


def _subtracted(result: Projection, style: Style) -> Canvas:
    """Signal plus background, above the data less the background."""
    canvas, unit, entries = _frames(result, style, lower=1.9)
    axes, lower_axes = canvas.axes
    signal, in_bins = (sum(parts[name] for name in result.signals) for parts in (result.curves, result.components))
    color = component_colors((), result.signals, style)[result.signals[0]]
    for label, above, below, look in (
        ("Signal + background", result.curve, signal, {"color": color, "zorder": 3}),
        ("Background", result.curve - signal, 0 * signal, {"color": BLUE, "linestyle": "--"}),
    ):
        entries.append((label, axes.plot(result.points, above * unit, **look)[0]))
        lower_axes.plot(result.points, below * unit, **look)
    if result.band is not None:
        entries.append(draw_band(axes, result.points, result.curve * unit, result.band * unit))
        draw_band(lower_axes, result.points, np.asarray(signal * unit), result.band * unit)
    _draw_data(lower_axes, result, unit, result.total - in_bins)
    return _finished(canvas, result, entries, "Data − bkg.")


def draw_functions(result: Projection, curves: Mapping[str, Floats], style: Style) -> Canvas:
    """Rival functions over the data, above their differences from the projection's own."""
    canvas, unit, entries = _frames(result, style, lower=1.9)
    axes, lower_axes = canvas.axes
    for name, look in line_looks(curves, style).items():
        entries.append((style.label(name), axes.plot(result.points, curves[name] * unit, **look)[0]))
        lower_axes.plot(result.points, (curves[name] - result.curve) * unit, **look)
    _draw_data(lower_axes, result, unit, result.total)
    return _finished(canvas, result, entries, "Less best fit")


def _frames(result: Projection, style: Style, lower: float = 1.25) -> tuple[Canvas, float, list[tuple[str, Any]]]:
    """With the data drawn. Also the bin width that contents refer to, and the legend so far."""
    canvas, unit = Canvas.of(style, [4.2, lower]), float(np.median(np.diff(result.edges)))
    label, events = "Asimov data" if result.asimov else "Data", "Weighted events" if result.weighted else "Events"
    entries = [] if np.isnan(result.data).all() else [(label, _draw_data(canvas.axes[0], result, unit))]
    title = axis_title(result.observable, result.label, result.unit, style)
    canvas.name_axes(title, f"{events} / {unit:.3g} {style.label(result.unit or '')}".strip())
    return canvas, unit, entries


def _draw_data(axes: Axes, result: Projection, unit: float, less: Floats | float = 0.0) -> Any:
    data, widths = result.data, np.diff(result.edges)
    low, high = data + np.outer([-1, 1], np.sqrt(result.variances)) if result.weighted else poisson_interval(data)
    bars = np.maximum([data - low, high - data], 0) * unit / widths
    size = 3.5 if len(data) <= 100 else 2.2
    centres, heights = result.edges[:-1] + widths / 2, (data - less) * unit / widths
    return axes.errorbar(centres, heights, bars, fmt="o", color="black", markersize=size, lw=size / 3.5, zorder=1.5)


def _finished(canvas: Canvas, result: Projection, entries: list[tuple[str, Any]], lower_label: str) -> Canvas:
    (axes, lower_axes), style = canvas.axes, canvas.style
    filled = result.total[result.total > 0]
    if style.logarithmic(len(filled) > 0 and _falls_steeply(filled)):
        top = axes.get_ylim()[1]
        axes.set(yscale="log", ylim=(min(0.3, top / 1e3), top))
    elif axes.dataLim.y0 >= 0:
        axes.set_ylim(bottom=0)
    windows = result.edges[np.flatnonzero(np.diff(~result.fitted, prepend=False, append=False))].reshape(-1, 2)
    for frame, window in product(canvas.axes, windows):
        frame.set_ylim(ends := frame.get_ylim())
        shade = frame.fill_between(window, *ends, color="#e9e9e9", linewidth=0, zorder=0)
    if len(windows):
        entries.append(("Not fitted", shade))
    lower_axes.set_xlim(result.edges[0], result.edges[-1])
    lower_axes.set_ylabel(lower_label, loc="center", size="small")
    canvas.legend_inside(entries, caption(result, style))
    canvas.align_ylabels()
    return canvas


def _falls_steeply(contents: Floats) -> bool:
    """As a dijet spectrum does, whose tail only a logarithmic axis shows."""
    return bool(contents.argmax() == 0 and contents[0] > 300 * contents[-1])


def _densities(found: ResolutionDensities, style: Style) -> Canvas:
    canvas, colors, entries = Canvas.of(style), component_colors(found.densities, (), style), []
    (axes,) = canvas.axes
    for name, density in found.densities.items():
        low, high = (steps(density + side * found.errors[name]) for side in (-1, 1))
        axes.fill_between(found.edges, low, high, step="post", color=colors[name], alpha=0.3, linewidth=0)
        line = axes.plot(found.edges, steps(density), drawstyle="steps-post", color=colors[name])[0]
        entries.append((style.label(name), line))
    axes.set(xlim=found.edges[[0, -1]], ylim=(0, None))
    canvas.name_axes(axis_title(found.observable, found.label, found.unit, style), "Density")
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
