"""Limits, CLs and significances."""

import math
from typing import Any

import numpy as np

from hepprof.inference.arguments import band_labels
from hepprof.inference.limits.cls_scan import ClsScanResult
from hepprof.inference.limits.exclusion import theory_curve
from hepprof.inference.limits.hypotest import HypotestResult
from hepprof.inference.limits.limit import LimitResult, limit_kind
from hepprof.inference.limits.limit_series import LimitSeries
from hepprof.inference.limits.significance import SignificanceResult
from hepprof.plotting.bands import draw_bands, linear_range
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.style import BLUE, GREY, RED, Style
from hepprof.plotting.toy_statistics import statistic_views
from hepprof.plotting.views import MAIN, Views, views
from hepprof.tables import number, percent

_SMALLEST_CLS = 1e-300


@views.register
def _(result: ClsScanResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, order = Canvas.of(style), np.argsort(result.values)
        axes, size = canvas.axes[0], 1 - result.cl
        entries = draw_bands(
            axes, result.values[order], result.observed[order], result.expected[:, order], result.quantiles
        )
        entries[f"CL$_\\mathrm{{s}}$ = {size:.3g}"] = axes.axhline(size, color=RED, linewidth=1.5)
        axes.margins(x=0)
        if style.logarithmic(False):
            axes.set(yscale="log", ylim=(size / 100, 1))
        else:
            axes.set_ylim(0, 1)
        canvas.name_axes(style.label(result.parameter), "CL$_\\mathrm{s}$")
        canvas.legend_inside(entries)
        axes.set_yticks([tick for tick in axes.get_yticks() if axes.get_ylim()[0] <= tick <= 1 + 1e-9])
        return canvas

    return {MAIN: draw}


@views.register
def _(result: LimitResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, entries = _sets(result, style) if result.has_pieces else _strip(result, result.observed, style)
        axes, shown = canvas.axes[0], [result.observed, *result.expected]
        if result.has_pieces:
            shown = [end for pieces in (result.allowed or (), *result.expected_allowed) for end in np.ravel(pieces)]
        if style.theory is not None:
            shown.append(theory_curve(style.theory, np.zeros((1, 1)))[0, 1])
            entries[style.labels.get("theory", "Theory")] = axes.axvline(shown[-1], color=RED)
        positive = [value for value in shown if 0 < value < math.inf]
        if positive and style.logarithmic(False):
            axes.set(xscale="log", xlim=(min(positive) / 1.5, 1.5 * max(positive)))
        else:
            axes.set_xlim(linear_range(np.array(shown) * (1.15 if np.isinf(result.expected).any() else 1)))
        canvas.name_axes(style.label(result.parameter) if result.has_pieces else limit_label(result, style))
        canvas.legend_below(entries)
        return canvas

    return {MAIN: draw}


def _sets(result: LimitResult, style: Style) -> tuple[Canvas, dict[str, Any]]:
    """A row for the data and for each expected outcome, with a bar for each piece that is not excluded."""
    rows = {"Observed": result.allowed} if result.allowed else {}
    rows |= zip((label.capitalize() for label in band_labels(result.quantiles)), result.expected_allowed, strict=True)
    canvas, entries = Canvas.of_rows(style, list(rows), row=0.4), {}
    ends = np.concatenate([np.ravel(pieces) for pieces in rows.values()])
    far = 10 * abs(ends[np.isfinite(ends)]).max(initial=1.0)
    for row, (label, pieces) in enumerate(rows.items()):
        low, high = np.clip(pieces, -far, far).T
        color, name = (BLUE, "Observed") if label == "Observed" else (GREY, "Expected")
        bars = canvas.axes[0].barh(row, high - low, 0.6, low, color=color)
        entries[f"{name}: not excluded at {percent(result.cl)} CL"] = bars
    return canvas, entries


@views.register
def _(result: HypotestResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, entries = _strip(result, result.cls, style)
        axes = canvas.axes[0]
        entries["CL$_\\mathrm{s}$ = 0.05"] = axes.axvline(0.05, color=RED, linewidth=1.5)
        lowest = max(np.nanmin([result.cls, *result.expected, 0.05]), _SMALLEST_CLS)
        axes.set(xscale="log", xlim=(lowest / 3, 1)) if style.logarithmic(True) else axes.set_xlim(0, 1)
        canvas.name_axes(f"CLs for {style.label(result.parameter)} = {result.value:g}")
        canvas.legend_below(entries)
        return canvas

    tested, other = (f"{style.label(result.parameter)} = {value:g}" for value in (result.value, result.null))
    return {MAIN: draw} | statistic_views(result.distributions, result.statistic, tested, other, style)


@views.register
def _(result: SignificanceResult, style: Style) -> Views:
    def draw() -> Canvas:
        expected = f"Expected, {style.label(result.parameter)} = {result.signal:g}"
        rows = {"Observed": (result.observed, result.p_value), expected: (result.expected, result.expected_p_value)}
        rows = {label: row for label, row in rows.items() if not math.isnan(row[0])}
        canvas = Canvas.of_rows(style, list(rows), row=0.6)
        axes, sigmas = canvas.axes[0], np.nan_to_num([z for z, _ in rows.values()], posinf=0)
        axes.barh(range(len(rows)), sigmas, 0.6, color=[GREY if label == expected else BLUE for label in rows])
        for threshold in (3, 5):
            axes.axvline(threshold, color=RED, linewidth=1, linestyle="--")
        axes.set_xlim(0, 1.1 * max(*sigmas, 5))
        canvas.beside_rows([f"{z:.2f}σ, p = {number(p, 2)}" for z, p in rows.values()])
        canvas.name_axes(f"{'Global' if result.is_global else 'Local'} significance [σ]")
        return canvas

    tested, other = (f"{style.label(result.parameter)} = {value:g}" for value in (result.null, result.signal))
    return {MAIN: draw} | statistic_views(result.distributions, "q0", tested, other, style)


def _strip(result: LimitResult | HypotestResult, observed: float, style: Style) -> tuple[Canvas, dict[str, Any]]:
    """One observed value on its expected bands, with the numbers in the legend."""
    canvas = Canvas.of(style, [1.5])
    axes, expected = canvas.axes[0], np.array(result.expected)[:, None].repeat(2, axis=1)
    entries = draw_bands(axes, np.array([-1.0, 1.0]), np.full(2, observed), expected, result.quantiles, upright=False)
    axes.set(ylim=(-1.8, 1.8), yticks=[])
    axes.tick_params(axis="y", which="both", left=False, right=False)
    median = dict(zip(result.quantiles, result.expected, strict=True)).get(0.5, math.nan)
    numbers = {"Observed": f": {number(observed, 3)}", "Expected": f": {number(median, 3)}"}
    return canvas, {label + numbers.get(label, ""): handle for label, handle in entries.items()}


def limit_label(result: LimitResult | LimitSeries, style: Style) -> str:
    return f"{percent(result.cl)} CL {limit_kind(result.alternative)} limit on {style.label(result.parameter)}"
