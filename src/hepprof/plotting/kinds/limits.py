"""Limits, CLs and significances."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.hypotest import ClsScanResult, HypotestResult
from hepprof.inference.limit import LimitResult
from hepprof.inference.limit_series import LimitSeries
from hepprof.inference.significance import SignificanceResult
from hepprof.model.histograms import float_array
from hepprof.plotting.bands import draw_bands
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.style import BLUE, GREY, RED, Style
from hepprof.plotting.toy_statistics import statistic_views
from hepprof.plotting.views import MAIN, Views, views
from hepprof.tables import number, percent

_MOST_MARKERS = 40
_SMALLEST_CLS = 1e-300


@views.register
def _(result: ClsScanResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, order = Canvas.of(style), np.argsort(result.values)
        axes, size = canvas.axes[0], 1 - result.cl
        entries = draw_bands(
            axes, result.values[order], result.observed[order], result.expected[:, order], result.quantiles
        )
        entries[f"{percent(result.cl)} CL"] = axes.axhline(size, color=RED, linewidth=1.5)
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
def _(result: LimitSeries, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, places, observed, expected = Canvas.of(style), result.values, result.observed, result.expected
        axes = canvas.axes[0]
        if single := len(places) == 1:  # a band needs a width
            places, observed, expected = places + np.array([-0.5, 0.5]), observed.repeat(2), expected.repeat(2, axis=1)
            axes.set_xticks(result.values)
        entries = draw_bands(axes, places, observed, expected, result.quantiles)
        if "Observed" in entries and not single and len(places) <= _MOST_MARKERS:
            entries["Observed"].set_marker("o")
        shown = [observed, *expected]
        if style.theory is not None:
            masses, theory = _theory_curve(style.theory, places)
            entries[style.labels.get("theory", "Theory")] = axes.plot(masses, theory, color=RED, zorder=3)[0]
            shown.append(theory[(masses >= places[0]) & (masses <= places[-1])])
        values = np.concatenate(shown)
        values = values[np.isfinite(values) & (values > 0)]
        if len(values) and style.logarithmic(values.max() > 12 * values.min()):
            axes.set(yscale="log", ylim=(values.min() / 1.5, values.max()))
        else:
            axes.set_ylim(0, values.max(initial=0) or 1)
        axes.set_xlim(places[0], places[-1])
        canvas.name_axes(style.label(result.variable), _limit_label(result.cl, result.parameter, style))
        canvas.legend_inside(entries)
        return canvas

    return {MAIN: draw}


@views.register
def _(result: LimitResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, entries = _strip(result, result.observed, style)
        axes = canvas.axes[0]
        if style.theory is not None:
            theory = _theory_curve(style.theory, np.zeros(1))[1][0]
            entries[style.labels.get("theory", "Theory")] = axes.axvline(theory, color=RED)
        axes.set(xscale="log") if style.logarithmic(False) else axes.set_xlim(left=0)
        canvas.name_axes(_limit_label(result.cl, result.parameter, style))
        canvas.legend_below(entries)
        return canvas

    return {MAIN: draw}


@views.register
def _(result: HypotestResult, style: Style) -> Views:
    def draw() -> Canvas:
        canvas, entries = _strip(result, result.cls, style)
        axes = canvas.axes[0]
        entries["95% CL"] = axes.axvline(0.05, color=RED, linewidth=1.5)
        lowest = max(np.nanmin([result.cls, *result.expected, 0.05]), _SMALLEST_CLS)
        axes.set(xscale="log", xlim=(lowest / 3, 1)) if style.logarithmic(True) else axes.set_xlim(0, 1)
        canvas.name_axes(f"CLs for {style.label(result.parameter)} = {result.value:g}")
        canvas.legend_below(entries)
        return canvas

    tested, other = (f"{style.label(result.parameter)} = {value:g}" for value in (result.value, 0))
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
        canvas.name_axes("Local significance [σ]")
        return canvas

    tested, other = (f"{style.label(result.parameter)} = {value:g}" for value in (0, result.signal))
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


def _limit_label(cl: float, parameter: str, style: Style) -> str:
    return f"{percent(cl)} CL upper limit on {style.label(parameter)}"


def _theory_curve(theory: Any, places: Floats) -> tuple[Floats, Floats]:
    if isinstance(theory, Mapping):
        masses, values = (float_array(list(part), "the theory curve") for part in (theory, theory.values()))
        return np.sort(masses), values[np.argsort(masses)]
    values = float_array(theory, "the theory curve")
    if values.shape not in ((1,), places.shape):
        raise ModelError(f"theory needs one value, or one for each of {len(places)} limits, or a dict by mass")
    return places, np.broadcast_to(values, places.shape)
