"""Data on a stack of predicted yields, above their ratio."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy.special import gammaincinv, ndtr, xlog1py, xlogy

from hepprof.arrays import Floats
from hepprof.plotting.binning import Binning, steps
from hepprof.plotting.canvas import WIDTH, Canvas
from hepprof.plotting.style import GREY, RED, Style

HATCHED: dict[str, Any] = {"step": "post", "facecolor": "none", "edgecolor": "#444", "hatch": "/////", "linewidth": 0}
_WIDEST_RATIO = 2.4
_VISIBLE_ON_TOP = 0.3  # a smaller share of a bin is a thin line on a logarithmic stack


class Layer(NamedTuple):
    label: str
    color: str
    yields: Floats
    signal: bool = False


def poisson_interval(counts: Floats) -> tuple[Floats, Floats]:
    """Garwood's central 68.3% interval for the mean of each count."""
    tail = ndtr(-1.0)
    low, high = np.array([gammaincinv(counts, tail), gammaincinv(counts + 1, 1 - tail)])
    return np.where(counts == 0, 0.0, low), high


def draw_stack(
    binning: Binning,
    layers: Sequence[Layer],
    errors: Floats,
    data: Floats,
    title: str,
    style: Style,
    data_label: str = "Data",
) -> Canvas:
    """`layers` run from the bottom up. `data` is NaN in bins that are blind. Negative yields hang down from zero."""
    size = len(data)
    width = max(WIDTH, min(0.26 * len(binning.ticks), 11), 9 if binning.dividers and size > 30 else 0)
    canvas = Canvas.of(style, [4.2, 1.25], width)
    (axes, lower_axes), edges, (widths, ylabel) = canvas.axes, binning.edges, binning.per_width(style)
    total = sum((layer.yields for layer in layers), np.zeros(size))
    heights, band = total / widths, errors / widths
    below = sum((layer.yields.clip(max=0) for layer in layers), np.zeros(size)) / widths
    filled = heights[heights > 0]
    visibly_negative = (below < -0.02 * abs(heights)).any() and below.min() < -0.01 * heights.max()
    wide_range = len(filled) > 0 and filled.max() > 50 * np.quantile(filled, 0.1)
    log = len(filled) > 0 and style.logarithmic(wide_range and not visibly_negative)
    entries: list[tuple[str, Any]] = []
    tops, bottoms = np.zeros(size), np.zeros(size)
    for layer in layers:
        part = layer.yields / widths
        base = np.where(part < 0, bottoms, tops)
        area = axes.fill_between(edges, steps(base), steps(base + part), step="post", color=layer.color, linewidth=0)
        entries.insert(0, (layer.label, area))
        tops, bottoms = tops + part.clip(0), bottoms + part.clip(max=0)
    outline = axes.plot(edges, steps(heights), drawstyle="steps-post", color="black", linewidth=1)[0]
    if visibly_negative:
        entries.append(("Total", outline))
    signal = sum((layer.yields for layer in layers if layer.signal), np.zeros(size)) / widths
    if log and signal.max() > 0 and (signal < _VISIBLE_ON_TOP * heights)[signal > 0].all():
        line = axes.plot(edges, steps(signal), drawstyle="steps-post", color=RED, linestyle="--", linewidth=1.5)[0]
        line.set_path_effects([withStroke(linewidth=3, foreground="white")])
        entries.append(("Signal alone", line))
    if errors.any():
        entries.append(
            ("Uncertainty", axes.fill_between(edges, steps(heights - band), steps(heights + band), **HATCHED))
        )
    low, high = poisson_interval(data)
    if not np.isnan(data).all():
        entries.insert(
            0,
            (
                style.labels.get("data", data_label),
                _points(axes, binning.centres, data / widths, low / widths, high / widths),
            ),
        )
    top = np.nanmax([*tops, *(heights + band), *(high / widths)]) or 1.0
    if log:
        smallest = np.nanmin([*filled, *(data / widths)[data > 0]])
        smallest = min(smallest, max(signal.max(), smallest / 100)) if signal.max() > 0 else smallest
        axes.set(yscale="log", ylim=(max(smallest / 8, min(top / 1e3, 0.02 / widths.max()), top / 1e10), top))
    else:
        axes.set_ylim(1.1 * bottoms.min() if visibly_negative else 0, top)
    (_draw_ratio if style.panel == "ratio" else _draw_significances)(lower_axes, binning, total, errors, data)
    axes.vlines(binning.dividers, axes.get_ylim()[0], top, color="black", linewidth=0.6, linestyle=":")
    binning.mark(canvas)
    canvas.name_axes(binning.label, ylabel)
    canvas.legend_inside(entries, title)
    canvas.align_ylabels()
    return canvas


def _points(axes: Axes, places: Floats, values: Floats, low: Floats, high: Floats) -> Any:
    size = 5.5 if len(places) <= 50 else 3 if len(places) <= 300 else 1
    bars = np.maximum([values - low, high - values], 0)
    return axes.errorbar(places, values, bars, fmt="o", color="black", markersize=size, linewidth=size / 4, zorder=4)


def _draw_ratio(axes: Axes, binning: Binning, total: Floats, errors: Floats, data: Floats) -> None:
    expected = np.where(total > 0, total, np.nan)
    ratio, relative = data / expected, np.nan_to_num(errors / expected)
    low, high = (end / expected for end in poisson_interval(data))
    axes.fill_between(binning.edges, steps(1 - relative), steps(1 + relative), **HATCHED)
    axes.axhline(1, color="black", linewidth=0.8)
    _points(axes, binning.centres, ratio, low, high)
    typical_bar = np.median(bars) if len(bars := (high - ratio)[np.isfinite(ratio)]) else 0.0
    reach = 1.25 * np.nanmax([*(abs(ratio - 1) + typical_bar / 2), typical_bar, *relative]) or 0.5
    bottom, top = max(1 - reach, 0), min(1 + reach, _WIDEST_RATIO)
    beyond = binning.centres[ratio > top]
    axes.plot(beyond, np.full(len(beyond), top - 0.07 * (top - bottom)), "^", color="black", markerfacecolor="white")
    axes.vlines(binning.dividers, bottom, top, color="black", linewidth=0.6, linestyle=":")
    axes.set_ylim(bottom, top)
    ticks = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(bottom, top)
    axes.set_yticks([tick for tick in ticks if bottom <= tick < top - 0.08 * (top - bottom)])
    axes.set_ylabel("Data / pred.", loc="center", size="small")


def significances(counts: Floats, expected: Floats, errors: Floats) -> Floats:
    """The signed likelihood-ratio significance of each count, for a prediction with a Poisson-like error.

    It is that of Li and Ma, with the off-region that would give the prediction this error.
    """
    with np.errstate(all="ignore"):
        spread = np.where(errors > 1e-6 * expected, errors**2 / expected, 0.0)  # off-region events weigh this much
        gap = counts - expected
        auxiliary = np.where(spread > 0, xlog1py(expected / spread, gap * spread / (expected * (1 + spread))), gap)
        half = xlogy(counts, counts * (1 + spread) / (expected + counts * spread)) - auxiliary
        return np.where(expected > 0, np.sign(gap) * np.sqrt(2 * np.maximum(half, 0)), np.nan)


def _draw_significances(axes: Axes, binning: Binning, total: Floats, errors: Floats, data: Floats) -> None:
    values = significances(data, total, errors)
    axes.bar(binning.centres, np.nan_to_num(values), 0.8 * np.diff(binning.edges), color=GREY)
    axes.axhline(0, color="black", linewidth=0.8)
    reach = 1.2 * max(2.5, np.nanmax([0, *abs(values)]))
    axes.set_ylim(-reach, reach)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, symmetric=True))
    axes.set_ylabel("Significance", loc="center", size="small")
