"""The order selection, the bias matrix, and limits and p-values against mass."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import NullLocator
from scipy.special import ndtr

from hepprof.arrays import Floats
from hepprof.inference.arguments import ONE_SIGMA
from hepprof.inference.bump_hunt.mass_scan import MassScan
from hepprof.inference.bump_hunt.order_selection import OrderSelection
from hepprof.inference.toys.bias_study import BiasStudy
from hepprof.plotting.canvas import SLANTED, Canvas
from hepprof.plotting.kinds.projections import draw_functions
from hepprof.plotting.style import BLUE, RED, Style
from hepprof.plotting.views import MAIN, Views, views
from hepprof.tables import percent

_CELL = 0.85, 0.55  # inches
_SMALLEST_P = 1e-300


@views.register
def _(result: OrderSelection, style: Style) -> Views:
    return {MAIN: partial(draw_functions, result.projection, result.curves, style)}


@views.register
def _(result: BiasStudy, style: Style) -> Views:
    name, draw = style.label(result.parameter), partial(_matrix, result, style)
    return {
        "pulls": partial(draw, result.mean_pulls, f"Mean pull of {name}", 0.0, 0.6, "+.2f"),
        "coverage": partial(draw, result.coverage, f"Coverage of {percent(ONE_SIGMA)}", ONE_SIGMA, 0.12, ".3f"),
        "coverage_95": partial(draw, partial(result.coverage, 0.95), "Coverage of 95%", 0.95, 0.05, ".3f"),
    }


def _matrix(
    result: BiasStudy,
    style: Style,
    compute: Callable[[], tuple[Floats, Floats]],
    label: str,
    ideal: float,
    reach: float,
    form: str,
) -> Canvas:
    (values, errors), failed = compute(), result.failed()
    rows, columns = values.shape
    canvas = Canvas.of(style, [max(_CELL[1] * rows, 2.6)], max(_CELL[0] * columns, 2.6))
    axes = canvas.axes[0]
    mesh = axes.imshow(values, cmap="RdBu_r", vmin=ideal - reach, vmax=ideal + reach, aspect="auto")
    canvas.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.2 / canvas.get_figwidth(), 1)), label=label, extend="both")
    for (row, column), value in np.ndenumerate(values):
        text = "" if math.isnan(value) else format(value, form).replace("-", "−")
        text += f"\n{failed[row, column]:.0f} failed" * bool(failed[row, column])
        color = "white" if abs(value - ideal) > 0.6 * reach else "black"
        axes.text(column, row, text, ha="center", va="center", size=11.5, color=color)
    axes.axvline(columns - 1.5, color="black", linewidth=2)
    axes.set_xticks(range(columns), [*map(style.label, result.fitted), "Envelope"], **SLANTED)
    axes.set_yticks(range(rows), list(map(style.label, result.profiled)), size=11.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.tick_params(length=0)
    canvas.name_axes("Fitted with", "Generated with")
    truth = f"{style.label(result.parameter)} = {result.truth:g}"
    canvas.legend_below([], f"{result.toys} toys at {truth}\nMC errors up to {np.nan_to_num(errors).max():.2g}")
    return canvas


@views.register
def _(result: MassScan, style: Style) -> Views:
    bands = {} if result.limits is None else views(result.limits, style)
    return {f"limits_{view}".rstrip("_"): draw for view, draw in bands.items()} | {
        "p_values": partial(_p_values, result, style)
    }


def _p_values(result: MassScan, style: Style) -> Canvas:
    canvas, entries = Canvas.of(style), dict[str, Any]()
    axes, marker = canvas.axes[0], "o" * (len(result.values) == 1)
    observed, expected = result.p_values.clip(_SMALLEST_P), result.expected_p_values.clip(_SMALLEST_P)
    if has_data := not np.isnan(observed).all():
        entries["Observed"] = axes.plot(result.values, observed, color="black", marker=marker, zorder=3)[0]
    label = f"Expected, {style.label(result.parameter)} = {result.signal:g}"
    entries[label] = axes.plot(result.values, expected, "--", color=BLUE, marker=marker)[0]
    # A very strong expected signal must not flatten the observed curve.
    lowest = np.nanmin([1e-3, *observed, *(expected.clip(1e-7) if has_data else expected)]) / 3
    axes.set(yscale="log", ylim=(lowest, 1))
    axes.margins(x=0)
    levels = [sigmas for sigmas in range(1, 38) if ndtr(-sigmas) > lowest]
    for sigmas in levels[:: 1 + len(levels) // 9]:
        axes.axhline(ndtr(-sigmas), color=RED, linewidth=0.8, linestyle=":", zorder=0)
        axes.text(1.01, ndtr(-sigmas), f"{sigmas}σ", transform=axes.get_yaxis_transform(), va="center", size="x-small")
    (place, local), found, title = result.largest_excess, result.global_significance, ""
    if local > 0:
        title = f"{local:.2f}σ local at {place:g}"
    if local > 0 and found is not None:
        z, error = found.significance, found.significance_error
        title += f", ({z:.2f} ± {max(error, 0.01):.2f})σ global" if z > 0 else f", global p = {found.p_value:.2g}"
    canvas.name_axes(style.label(result.variable), "Local p-value")
    canvas.legend_inside(entries, title)
    axes.set_yticks([tick for tick in axes.get_yticks() if lowest <= tick <= 1])
    return canvas
