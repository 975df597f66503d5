"""The pulls, free parameters and correlations of a fit."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.ticker import MaxNLocator

from hepprof.inference.fits.fit import FitResult
from hepprof.model.names import is_per_bin
from hepprof.plotting.canvas import SLANTED, Canvas
from hepprof.plotting.style import BAND_COLORS, GREY, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import ROWS_PER_PAGE, Views, pages, views
from hepprof.tables import number

PULL_LABEL = "(fitted − nominal) / pre-fit error"
_MOST_CORRELATED, _MOST_COMPARED = 20, 1500
_FEW_PER_BIN = 5  # more would bury the systematics
Pull = tuple[str, tuple[float, float]]


@views.register
def _(result: FitResult, style: Style) -> Views:
    pulls, draw = list(result.pulls.items()), partial(_pulls, style=style)
    per_bin = [pull for pull in pulls if is_per_bin(pull[0])]
    per_bin = per_bin if len(per_bin) > _FEW_PER_BIN else []
    systematics = [pull for pull in pulls if not (per_bin and is_per_bin(pull[0]))]
    found: Views = {}
    if len(systematics) > ROWS_PER_PAGE:
        found["largest_pulls"] = partial(draw, sorted(systematics, key=_remarkable, reverse=True)[:30])
    found |= pages("pulls", systematics, draw)
    if len(per_bin) > ROWS_PER_PAGE:
        found["bin_pulls"] = partial(_bin_pulls, per_bin, style)
    elif per_bin:
        found["bin_pulls"] = partial(draw, per_bin)
    free = [name for name, error in result.errors.items() if error != 0 and name not in result.measurements]
    free.sort(key=lambda name: name != result.poi)
    found |= pages("parameters", free, partial(_parameters, result=result, style=style))
    measured = [name for name in result.covariance.names if 0 < result.errors[name] < math.inf]
    single = {name for name, _ in per_bin} - {result.poi}
    if len(others := [name for name in measured if name not in single]) > 1:
        measured = others
    if len(measured) > 1:
        found["correlations"] = partial(_correlations, result, measured, style)
    return found


def _remarkable(pull: Pull) -> float:
    """Large for a parameter that the fit moves far or constrains much."""
    shift, error = pull[1]
    return abs(shift) + (2 * abs(1 - error) if math.isfinite(error) else 1)


def _pulls(pulls: Sequence[Pull], style: Style) -> Canvas:
    canvas = Canvas.of_rows(style, [style.label(name) for name, _ in pulls])
    axes, (shifts, errors) = canvas.axes[0], np.array([pull for _, pull in pulls]).T
    for sigmas in (2, 1):
        axes.axvspan(-sigmas, sigmas, color=BAND_COLORS[sigmas - 1], linewidth=0, zorder=0)
    axes.axvline(0, color="black", linewidth=0.8, linestyle=":")
    bars = np.where(np.isfinite(errors), errors, 0)
    axes.errorbar(shifts, range(len(pulls)), xerr=bars, fmt="o", color="black", linewidth=1.5)
    reach = max(2.9, 1.05 * (abs(shifts) + bars).max())
    axes.set_xlim(-reach, reach)
    canvas.beside_rows(
        [
            f"{_signed(shift)} " + (f"± {error:.2f}" if math.isfinite(error) else _no_error(error))
            for _, (shift, error) in pulls
        ]
    )
    canvas.name_axes(PULL_LABEL)
    return canvas


def _bin_pulls(pulls: Sequence[Pull], style: Style) -> Canvas:
    """Too many to name: all in their order, and the names of the largest in the legend."""
    canvas = Canvas.of(style, width=9)
    axes, (shifts, errors) = canvas.axes[0], np.array([pull for _, pull in pulls]).T
    places, bars = np.arange(len(pulls)), np.where(np.isfinite(errors), errors, 0)
    for sigmas in (2, 1):
        axes.axhspan(-sigmas, sigmas, color=BAND_COLORS[sigmas - 1], linewidth=0, zorder=0)
    if len(pulls) <= 400:
        axes.vlines(places, shifts - bars, shifts + bars, color="black", linewidth=0.7)
    axes.plot(places, shifts, "o", color="black", markersize=3 if len(pulls) <= 400 else 1)
    entries = [
        (
            f"{style.label(pulls[index][0])}: {_signed(shifts[index])}σ",
            axes.plot(index, shifts[index], mark, color=RED)[0],
        )
        for index, mark in zip(np.argsort(-abs(shifts)), "osD^", strict=False)
    ]
    reach = max(2.5, 1.05 * (abs(shifts) + bars).max())
    axes.set(xlim=(-1, len(pulls)), ylim=(-reach, reach))
    canvas.name_axes("Parameters of single bins", PULL_LABEL)
    canvas.legend_inside(entries)
    return canvas


def _parameters(names: Sequence[str], result: FitResult, style: Style) -> Canvas:
    canvas = Canvas.of_rows(style, [style.label(name) for name in names])
    axes, values = canvas.axes[0], np.array([result.values[name] for name in names])
    errors = np.array([result.errors[name] for name in names])
    profiled = result.one_sided | result.intervals
    ends = np.array([profiled.get(name, (v - e, v + e)) for name, v, e in zip(names, values, errors, strict=True)])
    bars = abs(np.where(np.isfinite(ends), ends - values[:, None], 0)).T
    axes.errorbar(values, range(len(names)), xerr=bars, fmt="o", color="black", linewidth=1.5)
    sizes = abs(values) + bars.max(axis=0)
    if style.logarithmic(sizes.max() > 100 * max(sizes.min(), 1)):
        axes.set_xscale("symlog")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if sizes.min() > 0.2 and sizes.max() < 20:  # they look like scale factors
        axes.axvline(1, color=GREY, linewidth=1, linestyle="--", zorder=0)
    canvas.beside_rows(
        [
            measurement(value, *end) if np.isfinite(end).any() else f"{number(value)} {_no_error(error)}"
            for value, error, end in zip(values, errors, ends, strict=True)
        ]
    )
    canvas.name_axes("Fitted value")
    return canvas


def _signed(pull: float) -> str:
    return f"{round(pull, 2) + 0.0:+.2f}".replace("-", "−")


def _no_error(error: float) -> str:
    return "(at bound)" if math.isnan(error) else "(undetermined)"


def _correlations(result: FitResult, names: list[str], style: Style) -> Canvas:
    """The parameter of interest, those most correlated with it, and those most correlated with any other."""
    if (total := len(names)) > _MOST_COMPARED:
        known = {name: index for index, name in enumerate(result.covariance.names)}
        column = result.covariance.column(known[result.poi if result.poi in names else names[0]])
        names = sorted(names, key=lambda name: -abs(column[known[name]]) / result.errors[name])[:_MOST_COMPARED]
    matrix = result.covariance.correlation(names)
    strength = abs(matrix - np.eye(len(names))).max(axis=1)
    if result.poi in names:
        with_poi = abs(matrix[names.index(result.poi)])
        closest = np.argsort(-with_poi)[: _MOST_CORRELATED // 3]
        strength[closest] = 1 + with_poi[closest]
    kept = sorted(np.argsort(-strength)[:_MOST_CORRELATED], key=lambda index: (names[index] != result.poi, index))
    matrix, labels = matrix[np.ix_(kept, kept)], [style.label(names[index]) for index in kept]
    side = max(0.4 * len(kept), 3.6)
    canvas = Canvas.of(style, [side], side)
    axes, edges = canvas.axes[0], np.arange(len(kept) + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, 100 * matrix, cmap="RdBu_r", vmin=-100, vmax=100)
    canvas.colorbar(mesh, cax=axes.inset_axes((1 + 0.15 / side, 0, 0.22 / side, 1)), label="Correlation [%]")
    for row, column in np.argwhere(abs(matrix) >= (0.095 if len(kept) > 8 else 0)):
        value = round(100 * matrix[row, column])
        color = "white" if abs(value) > 60 else "black"
        axes.text(column, row, str(value).replace("-", "−"), ha="center", va="center", size=10.5, color=color)
    axes.set_xticks(range(len(kept)), labels, **SLANTED)
    axes.set_yticks(range(len(kept)), labels, size=11.5)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.invert_yaxis()
    canvas.name_axes(f"The {len(kept)} most correlated of {total} parameters" if len(kept) < total else "")
    return canvas
