"""Several measured quantities: their values beside a prediction, their correlations, and what moves them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.measurement.result import MeasureResult
from hepprof.plotting.canvas import SLANTED, Canvas
from hepprof.plotting.style import BLUE, ORANGE, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import MAIN, Views, pages, views
from hepprof.tables import number, percent

_MOST_IMPACTS, _MOST_NUMBERED = 25, 400
_CELL = 0.42  # inches


@views.register
def _(result: MeasureResult, style: Style) -> Views:
    names = list(result.values)
    found = pages(MAIN, names, partial(_summary, result, style), most=30)
    style = replace(style, xlim=None, ylim=None, logx=None)  # those are the summary's
    if len(names) > 1:
        found["correlations"] = partial(grid, names, names, result.correlation, "Correlation [%]", style)
    errors = np.array([error or np.inf for error in result.errors.values()])
    for view, parts, label in (("impacts", result.impacts, "Impact"), ("breakdown", result.groups, "Part")):
        shares = {name: part / errors for name, part in parts.items()}
        if rows := sorted(shares, key=lambda name: -np.nan_to_num(abs(shares[name])).max())[:_MOST_IMPACTS]:
            matrix = np.array([shares[name] for name in rows])
            found[view] = partial(grid, rows, names, matrix, f"{label} [% of the error]", style, view == "impacts")
    return found


def _summary(result: MeasureResult, style: Style, names: Sequence[str]) -> Canvas:
    """Quantities of different sizes share the axis as ratios to their predictions."""
    predicted = np.array([result.prediction[name] for name in names])
    is_ratio = bool(predicted.all() and np.ptp(predicted))
    units = predicted if is_ratio else np.ones(len(names))
    canvas, rows = Canvas.of_rows(style, list(map(style.label, names)), row=0.4), np.arange(len(names))
    axes, values = canvas.axes[0], np.array([result.values[name] for name in names]) / units
    pieces_of = [result.pieces.get(name, [result.intervals[name]]) for name in names]
    ends = np.concatenate([np.ravel(pieces) / unit for pieces, unit in zip(pieces_of, units, strict=True)])
    shown = np.concatenate([values, predicted / units, ends[np.isfinite(ends)]])
    reach = shown.min() - 0.1 * (np.ptp(shown) or 1), shown.max() + 0.1 * (np.ptp(shown) or 1)
    entries: dict[str, Any] = {}
    for label, parts, color, height in (
        ("Statistical", result.statistical, BLUE, 0.5),
        ("Systematic", result.systematic, ORANGE, 0.25),
    ):
        spans = np.array([parts[name] for name in names]) * [-1, 1] / units[:, None]
        low, high = np.clip(values[:, None] + np.nan_to_num(spans), *reach).T
        if (low != high).any():
            entries[label] = axes.barh(rows, high - low, height, low, color=color, linewidth=0)
    for row in rows:
        pieces = np.clip(np.array(pieces_of[row]) / units[row], *reach)
        bar = axes.plot(pieces.T, np.full(pieces.T.shape, row), "|-", color="black", linewidth=1.5, markersize=9)[0]
    point = axes.plot(values, rows, "o", color="black")[0]
    entries = {f"{percent(result.cl)} CL": (bar, point), **entries}
    entries["Prediction"] = axes.vlines(predicted / units, rows - 0.5, rows + 0.5, color=RED, linewidth=1.5)
    axes.set_xlim(reach)
    canvas.beside_rows([measurement(result.values[name], *result.around_best_fit(name)) for name in names])
    canvas.name_axes("Ratio to the prediction" if is_ratio else "Value")
    count = result.degrees_of_freedom
    tested = f"Prediction of {count} parameter{'s' * (count > 1)}: p = {number(result.p_value, 2)}" if count else ""
    canvas.legend_below(entries, "Asimov data" if result.asimov else tested)
    return canvas


def grid(
    rows: Sequence[str], columns: Sequence[str], shares: Floats, label: str, style: Style, is_signed: bool = True
) -> Canvas:
    """A matrix of shares between -1 and 1, in per cent."""
    cell = min(max(_CELL, min(4.4 / max(shares.shape), 0.8)), 9 / max(shares.shape))
    canvas = Canvas.of(style, [max(cell * len(rows), 1.5)], max(cell * len(columns), 1.5))
    axes, size = canvas.axes[0], min(11.5, 55 * cell)
    colors, lowest = ("RdBu_r", -100) if is_signed else ("Reds", 0)
    mesh = axes.imshow(100 * shares, cmap=colors, vmin=lowest, vmax=100, aspect="auto")
    for (row, column), share in np.ndenumerate(shares) if shares.size <= _MOST_NUMBERED else ():
        color = "white" if abs(share) > 0.6 else "black"
        axes.text(
            column,
            row,
            f"{100 * share:z.0f}".replace("-", "−"),
            ha="center",
            va="center",
            size=min(size, 22 * cell),
            color=color,
        )
    axes.set_xticks(range(len(columns)), list(map(style.label, columns)), **dict[str, Any](SLANTED, size=size))
    axes.set_yticks(range(len(rows)), list(map(style.label, rows)), size=size)
    axes.tick_params(which="both", length=0)
    width = canvas.get_figwidth()
    canvas.colorbar(mesh, cax=axes.inset_axes((1 + 0.15 / width, 0, 0.2 / width, 1))).set_label(label, size=size + 1)
    return canvas
