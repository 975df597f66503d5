"""The marginal posterior, alone and beside the profile."""

from functools import partial

import numpy as np

from hepprof.inference.marginal.comparison import ProfileVsMarginal
from hepprof.inference.marginal.marginal import MarginalResult
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.curves import RISE_LABEL, draw_curve, frame_curves
from hepprof.plotting.style import BLUE, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import MAIN, Views, views
from hepprof.tables import number, percent

_LOOKS = {"profile": ("Profiled", "black", "-"), "marginal": ("Marginal", RED, "-."), "fixed": ("Fixed", BLUE, "--")}
_VISIBLE = 1e-3  # of the peak density
_MOST_SHIFTS = 15


@views.register
def _(result: MarginalResult, style: Style) -> Views:
    return {MAIN: partial(_posterior, result, style)}


@views.register
def _(result: ProfileVsMarginal, style: Style) -> Views:
    found: Views = {MAIN: partial(_curves, result, style), "posterior": partial(_posterior, result.marginal, style)}
    return found | ({"volume": partial(_shifts, result, style)} if result.volume_shifts else {})


def _posterior(result: MarginalResult, style: Style) -> Canvas:
    canvas, values, density = Canvas.of(style), result.values, result.density
    axes, level, peak = canvas.axes[0], percent(result.cl), result.peak_density
    inside = np.linspace(result.lower, result.upper, 200)
    density = density.clip(max=2 * peak)  # towards a pole it leaves the frame
    entries = {
        "Posterior": axes.plot(values, density, color="black")[0],
        f"{level} central": axes.fill_between(inside, np.interp(inside, values, density), color=BLUE, alpha=0.4, lw=0),
        f"{level} limit: {number(result.upper_limit, 3)}": axes.vlines(result.upper_limit, 0, 0.8 * peak, color=RED),
    }
    shown = [*values[density > _VISIBLE * peak], result.lower, result.upper, result.upper_limit]
    axes.set(xlim=(min(shown), max(shown)), ylim=(0, peak))
    name = style.label(result.parameter)
    canvas.name_axes(name, "Posterior density")
    canvas.legend_inside(entries, f"Median {name} = {measurement(result.median, result.lower, result.upper)}")
    return canvas


def _curves(result: ProfileVsMarginal, style: Style) -> Canvas:
    canvas, entries = Canvas.of(style), {}
    axes = canvas.axes[0]
    top = frame_curves(axes, result.values, result.curves["profile"])
    for treatment, (label, color, dashes) in _LOOKS.items():
        curve = draw_curve(axes, result.values, result.curves[treatment], top, color=color, linestyle=dashes)
        (low, high), peak = result.intervals[treatment], result.estimates[treatment]
        shown = measurement(peak, low, high) if low <= peak <= high else f"[{number(low, 3)}, {number(high, 3)}]"
        entries[f"{label}: {shown}"] = curve
    canvas.name_axes(style.label(result.parameter), RISE_LABEL)
    canvas.legend_inside(entries, f"{percent(result.cl)} intervals, by treatment of the nuisances")
    return canvas


def _shifts(result: ProfileVsMarginal, style: Style) -> Canvas:
    names, shifts = zip(*list(result.volume_shifts.items())[:_MOST_SHIFTS], strict=True)
    canvas = Canvas.of_rows(style, list(map(style.label, names)))
    canvas.axes[0].barh(range(len(names)), shifts, 0.7, color=BLUE)
    canvas.axes[0].axvline(0, color="black", linewidth=0.8)
    canvas.axes[0].locator_params(axis="x", nbins=5)
    canvas.name_axes(f"Shift of the marginal of {style.label(result.parameter)} from its profile")
    return canvas
