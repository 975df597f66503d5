"""Limits for many models: a band against one variable, contours in two, and otherwise a row for each model."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hepprof.arrays import Floats
from hepprof.inference.limits.exclusion import surface, theory_at
from hepprof.inference.limits.limit_series import LimitSeries
from hepprof.plotting.bands import draw_bands, linear_range
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.kinds.limits import limit_label
from hepprof.plotting.style import BAND_COLORS, GREY, RED, Style
from hepprof.plotting.views import MAIN, Views, pages, views
from hepprof.tables import number, percent

_MOST_MARKERS = 40
_MOST_NUMBERS = 150
_SIGNAL_STRENGTH = re.compile(r"(mu|μ|r)(_.*|[A-Z0-9].*)?")


@views.register
def _(result: LimitSeries, style: Style) -> Views:
    places = result.places()
    if len(result.points) == 1:
        return {MAIN: partial(_band, result, style)}
    if len(result.points) == 2 and np.linalg.matrix_rank(places - places[0]) == 2:
        return {MAIN: partial(_plane, result, style, False)} | (
            {"values": partial(_plane, result, style, True)} if len(places) <= _MOST_NUMBERS else {}
        )
    return pages(MAIN, range(len(places)), partial(_rows, result, style))


def _has_theory(result: LimitSeries, style: Style) -> bool:
    return style.theory is not None or result.theory is not None


def _band(result: LimitSeries, style: Style) -> Canvas:
    canvas, places, observed, expected = Canvas.of(style), result.values, result.observed, result.expected
    axes = canvas.axes[0]
    if single := len(places) == 1:  # a band needs a width
        places, observed, expected = places + np.array([-0.5, 0.5]), observed.repeat(2), expected.repeat(2, axis=1)
        axes.set_xticks(result.values)
    entries = draw_bands(axes, places, observed, expected, result.quantiles)
    if "Observed" in entries and not single and len(places) <= _MOST_MARKERS:
        entries["Observed"].set_marker("o")
    shown = np.concatenate([observed, *expected])
    if _has_theory(result, style):
        curve = result.prediction(style.theory)
        knots = np.union1d(np.linspace(places[0], places[-1], 200), curve[:, 0].clip(places[0], places[-1]))
        theory = np.full(len(knots), curve[0, 1]) if len(curve) == 1 else theory_at(curve, knots[:, None])
        entries[style.labels.get("theory", "Theory")] = axes.plot(knots, theory, color=RED, zorder=3)[0]
        entries |= _crossings(canvas, result, curve)
        shown = np.concatenate([shown, theory])
    elif _SIGNAL_STRENGTH.fullmatch(result.parameter) and np.nanmin(shown) < 30 and np.nanmax(shown) > 1 / 30:
        axes.axhline(1, color=RED, linewidth=1.2, zorder=3)
        shown = np.append(shown, [0.9, 1.1])
    _scale(axes.yaxis, shown, style)
    axes.set_xlim(places[0], places[-1])
    canvas.name_axes(style.label(result.variable), limit_label(result, style))
    canvas.legend_inside(entries)
    _label_ticks(axes.yaxis)
    return canvas


def _crossings(canvas: Canvas, result: LimitSeries, curve: Floats) -> dict[str, Any]:
    found, entries = list(result.crossings(dict(curve.tolist())).values()), {}
    medians = [values for values, quantile in zip(found[1:], result.quantiles, strict=True) if quantile == 0.5]
    for label, values, face in zip(("Observed", "Expected"), [found[0], *medians], (RED, "white"), strict=False):
        if values:
            heights = theory_at(curve, np.array(values)[:, None])
            where = f" at {', '.join(map(number, values))}" if len(values) <= 2 else ""
            (marks,) = canvas.axes[0].plot(values, heights, "D", color=RED, mfc=face, zorder=5)
            entries[f"{label} crossing{where}"] = marks
    return entries


def _scale(axis: Axis, values: Floats, style: Style) -> None:
    values, name = values[np.isfinite(values)], axis.axis_name  # type: ignore[attr-defined]
    if len(values) and values.min() > 0 and style.logarithmic(values.max() > 12 * values.min()):
        axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (values.min() / 1.5, values.max() * 1.05)})
    else:
        axis.axes.set(**{f"{name}lim": linear_range(values)})


def _label_ticks(axis: Axis) -> None:
    """Over a few decades, the powers of ten alone are too few to read a limit from."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high < 3e4 * low:
        steps = (1, 3) if high > 1e3 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
        axis.set_major_locator(LogLocator(subs=tuple(steps), numticks=30))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def _plane(result: LimitSeries, style: Style, with_numbers: bool) -> Canvas:
    canvas, places = Canvas.of(style), result.places()
    axes, theory = canvas.axes[0], theory_at(result.prediction(style.theory), places)
    power = -1 if result.alternative == "less" else 1  # so that the heights are negative where a model is excluded
    x, y, observed = surface(places, (result.observed / theory) ** power)
    heights = {
        round(q, 9): surface(places, (c / theory) ** power)[2]
        for q, c in zip(result.quantiles, result.expected, strict=True)
    }
    entries: dict[str, Any] = {}
    for label, height, color, dashes in (
        ("Observed", observed, RED, "-"),
        ("Expected", heights.get(0.5), "black", "--"),
    ):
        if height is not None and np.isfinite(height).any():
            if np.nanmin(height) < 0 < np.nanmax(height):
                axes.contour(x, y, np.ma.masked_invalid(height), [0.0], colors=color, linestyles=dashes, zorder=3)
            else:
                label += ": all excluded" if np.nanmax(height) <= 0 else ": nothing excluded"
            entries[label] = axes.plot([], [], color=color, linestyle=dashes)[0]
    # The innermost band, where the lower quantile excludes and the upper one does not.
    for quantile in sorted(q for q in heights if q < 0.5 and round(1 - q, 9) in heights)[-1:]:
        inside = np.ma.masked_invalid(np.minimum(-heights[quantile], heights[round(1 - quantile, 9)]))
        if inside.count() and inside.max() > 0:
            axes.contourf(x, y, inside, [0.0, inside.max()], colors=[BAND_COLORS[1]])
            label = "Expected ±1σ" if abs(quantile - 0.158655) < 1e-5 else f"{percent(1 - 2 * quantile)} expected"
            entries[label] = Patch(color=BAND_COLORS[1])
    entries |= _mark_points(canvas, result, theory, with_numbers)
    axes.use_sticky_edges = False
    axes.margins(0.06)
    canvas.name_axes(*map(style.label, result.points))
    canvas.legend_inside(entries, f"Exclusion at {percent(result.cl)} CL")
    return canvas


def _mark_points(canvas: Canvas, result: LimitSeries, theory: Floats, with_numbers: bool) -> dict[str, Any]:
    """Filled where excluded, so that it is plain which side of a contour is which."""
    axes, places, is_blind = canvas.axes[0], result.places(), np.isnan(result.observed).all()
    limits = result.expected[np.argmin(abs(np.array(result.quantiles) - 0.5))] if is_blind else result.observed
    margins = theory - limits if result.alternative == "less" else limits - theory
    kinds = {
        "Expected to be excluded" if is_blind else "Excluded": (margins < 0, "o", GREY),
        "Not excluded": (margins >= 0, "o", "white"),
        "Failed": (np.isnan(limits), "X", "black"),
    }
    for place, value in zip(places, limits, strict=True) if with_numbers else ():
        axes.annotate(number(value, 3), place, (0, 5), textcoords="offset points", ha="center", fontsize=9, zorder=5)
    return {
        label: axes.plot(*places[chosen].T, marker, color=GREY, mfc=face, zorder=4)[0]
        for label, (chosen, marker, face) in kinds.items()
        if chosen.any()
    }


def _rows(result: LimitSeries, style: Style, rows: Sequence[int]) -> Canvas:
    page = slice(rows[0], rows[-1] + 1)
    canvas = Canvas.of_rows(style, [style.label(name) for name in result.names[page]], row=0.4)
    entries: dict[str, Any] = {}
    axes, limits = canvas.axes[0], np.vstack([result.observed, result.expected])[:, page]
    for row, column in enumerate(limits.T):
        pair = column[:, None].repeat(2, axis=1)
        entries |= draw_bands(axes, row + np.array([-0.38, 0.38]), pair[0], pair[1:], result.quantiles, upright=False)
    if _has_theory(result, style):
        theory = theory_at(result.prediction(style.theory), result.places())[page]
        (marks,) = axes.plot(theory, range(len(theory)), "D", color=RED, zorder=5)
        entries[style.labels.get("theory", "Theory")] = marks
        limits = np.vstack([limits, theory])
    _scale(axes.xaxis, limits.ravel(), style)
    _label_ticks(axes.xaxis)
    canvas.name_axes(limit_label(result, style))
    canvas.legend_below(entries)
    return canvas
