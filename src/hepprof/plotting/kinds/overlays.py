"""Several results of one kind in one figure, such as an observed and an expected scan."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from hepprof.errors import ModelError
from hepprof.inference.fits.contour import ContourResult
from hepprof.inference.fits.scan import ScanResult
from hepprof.inference.limits.interval import IntervalResult
from hepprof.inference.limits.limit import LimitResult
from hepprof.inference.limits.limit_series import LimitSeries
from hepprof.inference.marginal.marginal import MarginalResult
from hepprof.inference.measurement.result import MeasureResult
from hepprof.plotting.bands import draw_bands, linear_range
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.curves import RISE_LABEL, draw_curve, frame_curves, one_sigma_ends
from hepprof.plotting.kinds.limits import limit_label
from hepprof.plotting.kinds.scans import contour_outlines
from hepprof.plotting.style import BLUE, PALETTE, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import MAIN, Views, views
from hepprof.tables import listing, number, percent

_COLORS = ("black", BLUE, RED, *(color for color in PALETTE if color not in (BLUE, RED)))
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")


@views.register(Mapping)
def _(results: Mapping[str, Any], style: Style) -> Views:
    kinds = {next((k for k in _OVERLAYS if isinstance(result, k)), type(result)) for result in results.values()}
    if len(kinds) != 1 or not kinds <= _OVERLAYS.keys():
        raise ModelError(
            "to overlay scans, contours, intervals, measurements, limits or marginals, "
            "give several of one kind by their labels; "
            f"these are {listing(sorted(kind.__name__ for kind in kinds)) or 'none'}"
        )
    labelled = {str(name): result for name, result in results.items()}
    style = replace(style, labels={name: name for name in labelled} | dict(style.labels))  # so they may hold mathtext
    return {MAIN: partial(_OVERLAYS[kinds.pop()], labelled, style)}


def _shared(results: Mapping[str, Any], field: str, what: str) -> Any:
    """One axis or legend describes them all, so they must agree."""
    values = dict.fromkeys(getattr(result, field) for result in results.values())
    if len(values) > 1:
        raise ModelError(f"these results cannot share a figure: their {what} differ, {' and '.join(map(repr, values))}")
    return next(iter(values))


def _colors(results: Mapping[str, Any], style: Style) -> dict[str, str]:
    return {name: style.colors.get(name, color) for name, color in zip(results, cycle(_COLORS))}


def _parameter_label(results: Mapping[str, Any], style: Style) -> str:
    """Channels may each have their own name for the quantity."""
    return ", ".join(dict.fromkeys(style.label(result.parameter) for result in results.values()))


def _scans(results: Mapping[str, ScanResult], style: Style) -> Canvas:
    canvas, colors, entries = Canvas.of(style), _colors(results, style), []
    values, rises = (
        np.concatenate([getattr(r, name) for r in results.values()]) for name in ("values", "twice_delta_nll")
    )
    top = frame_curves(canvas.axes[0], values, rises)
    for (name, scan), dashes in zip(results.items(), cycle(_DASHES)):
        lower, upper = one_sigma_ends(scan.values, scan.twice_delta_nll, scan.best_fit)
        is_one_interval = len(scan.intervals) <= 1 and not math.isnan(upper - lower)
        label = style.label(name) + (f": {measurement(scan.best_fit, lower, upper)}" if is_one_interval else "")
        look = {"color": colors[name], "linestyle": dashes}
        entries.append((label, draw_curve(canvas.axes[0], scan.values, scan.twice_delta_nll, top, **look)))
    canvas.name_axes(_parameter_label(results, style), RISE_LABEL)
    canvas.legend_inside(entries)
    return canvas


def _marginals(results: Mapping[str, MarginalResult], style: Style) -> Canvas:
    canvas, colors = Canvas.of(style), _colors(results, style)
    axes = canvas.axes[0]
    entries = [
        (style.label(name), axes.plot(result.values, result.density, color=colors[name], linestyle=dashes)[0])
        for (name, result), dashes in zip(results.items(), cycle(_DASHES))
    ]
    axes.margins(x=0)
    axes.set_ylim(bottom=0)
    canvas.name_axes(_parameter_label(results, style), "Posterior density")
    canvas.legend_inside(entries)
    return canvas


def _contours(results: Mapping[str, ContourResult], style: Style) -> Canvas:
    canvas, colors, entries = Canvas.of(style), _colors(results, style), []
    axes, levels = canvas.axes[0], sorted({cl for result in results.values() for cl in result.cl})
    dashes = dict(zip(levels, cycle(_DASHES)))
    for name, result in results.items():
        for level, cl in enumerate(result.cl):
            for outline in contour_outlines(result, level):
                axes.plot(*outline.T, color=colors[name], linestyle=dashes[cl])
        axes.plot(*result.best_fit, "+", color=colors[name], markersize=12, mew=2)
        entries.append((style.label(name), Line2D([], [], color=colors[name], marker="+", markersize=10)))
    entries += [(f"{100 * cl:.3g}% CL", Line2D([], [], color="grey", linestyle=dashes[cl])) for cl in levels]
    axes.margins(0.1)
    canvas.name_axes(*map(style.label, _shared(results, "parameters", "parameters")))
    canvas.legend_inside(entries)
    return canvas


def _intervals(results: Mapping[str, IntervalResult], style: Style) -> Canvas:
    cl, canvas = (
        _shared(results, "cl", "confidence levels"),
        Canvas.of_rows(style, list(map(style.label, results)), 0.4),
    )
    axes, texts = canvas.axes[0], []
    ends = np.array([end for r in results.values() for end in (r.best_fit, *np.ravel(r.intervals), r.lower, r.upper)])
    finite = ends[np.isfinite(ends)]
    margin = 0.1 * np.ptp(finite) or 1.0
    axes.set_xlim(reach := (finite.min() - margin, finite.max() + margin))
    for row, result in enumerate(results.values()):
        pieces = result.intervals or ((result.lower, result.upper),)
        bar = axes.hlines([row] * len(pieces), *np.clip(pieces, *reach).T, color="black")
        (point,) = axes.plot(result.best_fit, row, "o", color="black")
        texts.append(measurement(result.best_fit, *pieces[0]) if len(pieces) == 1 else number(result.best_fit))
    canvas.beside_rows(texts)
    canvas.name_axes(_parameter_label(results, style))
    canvas.legend_below({"Best fit": point, f"{percent(cl)} CL": bar})
    return canvas


def _measurements(results: Mapping[str, MeasureResult], style: Style) -> Canvas:
    """A row for each quantity, with a bar from each result that has it."""
    cl, names = (
        _shared(results, "cl", "confidence levels"),
        [*dict.fromkeys(n for r in results.values() for n in r.values)],
    )
    canvas, entries = Canvas.of_rows(style, list(map(style.label, names)), row=0.2 + 0.14 * len(results)), {}
    axes, colors = canvas.axes[0], _colors(results, style)
    ends = np.array(
        [end for r in results.values() for name in r.values for end in (r.values[name], *r.intervals[name])]
    )
    finite = ends[np.isfinite(ends)]
    margin = 0.1 * np.ptp(finite) or 1.0
    axes.set_xlim(reach := (finite.min() - margin, finite.max() + margin))
    for place, (label, result) in enumerate(results.items()):
        for name, value in result.values.items():
            row = names.index(name) + 0.7 * (place - (len(results) - 1) / 2) / len(results)
            pieces = np.clip(result.pieces.get(name, [result.intervals[name]]), *reach)
            bar = axes.hlines([row] * len(pieces), *pieces.T, color=colors[label])
            entries[style.label(label)] = bar, axes.plot(value, row, "o", color=colors[label])[0]
    canvas.name_axes("Value")
    canvas.legend_below(entries, f"{percent(cl)} CL")
    return canvas


def _limits(results: Mapping[str, LimitResult], style: Style) -> Canvas:
    """A row for each, as for the channels of a combination."""
    _shared(results, "cl", "confidence levels")
    _shared(results, "alternative", "directions")
    if in_pieces := [name for name, result in results.items() if result.has_pieces]:
        raise ModelError(f"{listing(in_pieces)}: the excluded set has several pieces, so draw it by itself")
    canvas, entries = Canvas.of_rows(style, list(map(style.label, results)), row=0.4), dict[str, Any]()
    axes = canvas.axes[0]
    for row, result in enumerate(results.values()):
        pair = np.array([result.observed, *result.expected])[:, None].repeat(2, axis=1)
        entries |= draw_bands(axes, row + np.array([-0.38, 0.38]), pair[0], pair[1:], result.quantiles, upright=False)
    canvas.beside_rows([number(result.observed, 3) for result in results.values()])
    _set_range(axes, "x", np.concatenate([[r.observed, *r.expected] for r in results.values()]), style)
    canvas.name_axes(limit_label(next(iter(results.values())), style))
    canvas.legend_below(entries)
    return canvas


def _series(results: Mapping[str, LimitSeries], style: Style) -> Canvas:
    """The first has its bands, and the others their observed and median limits."""
    _shared(results, "cl", "confidence levels")
    variable = _shared(results, "variable", "variables")
    if any(len(result.points) != 1 for result in results.values()):
        raise ModelError("only limits against one variable can be overlaid")
    canvas, colors, ((first_name, first), *others) = Canvas.of(style), _colors(results, style), results.items()
    axes, shown = canvas.axes[0], [first.observed, *first.expected]
    entries = list(draw_bands(axes, first.values, first.observed, first.expected, first.quantiles).items())
    for name, result in others:
        medians = result.expected[np.isclose(result.quantiles, 0.5)]
        shown += [result.observed, *medians]
        expected = [axes.plot(result.values, median, "--", color=colors[name], linewidth=1.5)[0] for median in medians]
        observed = axes.plot(result.values, result.observed, color=colors[name], linewidth=1.5)[0]
        entries.append((style.label(name), expected[0] if expected and np.isnan(result.observed).all() else observed))
    axes.margins(x=0)
    _set_range(axes, "y", np.concatenate(shown), style)
    canvas.name_axes(style.label(variable), limit_label(first, style))
    canvas.legend_inside(entries, style.label(first_name))
    return canvas


def _set_range(axes: Any, axis: str, values: Any, style: Style) -> None:
    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and style.logarithmic(values.max() > 12 * values.min()):
        axes.set(**{f"{axis}scale": "log", f"{axis}lim": (values.min() / 1.5, values.max() * 1.05)})
    else:
        axes.set(**{f"{axis}lim": linear_range(values)})


_OVERLAYS: dict[type, Callable[[Mapping[str, Any], Style], Canvas]] = {
    ScanResult: _scans,
    ContourResult: _contours,
    IntervalResult: _intervals,
    MeasureResult: _measurements,
    LimitResult: _limits,
    LimitSeries: _series,
    MarginalResult: _marginals,
}
