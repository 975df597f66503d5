"""The ranking of nuisance parameters, and the breakdown of an uncertainty."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from hepprof.inference.systematics.breakdown import BreakdownResult, Share
from hepprof.inference.systematics.ranking import SHIFTS, ImpactsResult
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.curves import RISE_LABEL, draw_curve, frame_curves
from hepprof.plotting.kinds.fits import PULL_LABEL
from hepprof.plotting.style import BLUE, GREY, ORANGE, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import MAIN, Views, pages, views
from hepprof.tables import rounded_like

_RANKED_PER_PAGE = 25
_MOST_DRAWN = 500  # the table has the rest
_WIDEST_PULL = 5.0
_BARS = (*SHIFTS[2:], *SHIFTS[:2])


@views.register
def _(result: ImpactsResult, style: Style) -> Views:
    names = list(result.impacts)[:_MOST_DRAWN]
    return pages(MAIN, names, partial(_ranking, result=result, style=style), _RANKED_PER_PAGE)


@views.register
def _(result: BreakdownResult, style: Style) -> Views:
    shares = [("Total", result.total), ("Statistical", result.statistical), ("Systematic", result.systematic)]
    shares += [(style.label(name), share) for name, share in result.groups.items()]
    return pages(MAIN, shares, partial(_shares, result=result, style=style)) | {"scan": partial(_scans, result, style)}


def _ranking(names: Sequence[str], result: ImpactsResult, style: Style) -> Canvas:
    """Bars for the impacts against the upper axis, and points for the pulls against the lower."""
    impacts, rows = [result.impacts[name] for name in names], np.arange(len(names))
    target = style.label(result.parameter)
    canvas = Canvas.of_rows(style, list(map(style.label, names)), row=0.3)
    axes, entries = canvas.axes[0], dict[str, Any]()
    pulls = np.array([impact.pull for impact in impacts])
    free = np.array([math.isnan(impact.measurement[0]) for impact in impacts])
    reach = float(np.clip(1.05 * np.nan_to_num(abs(pulls[~free]), posinf=0).max(initial=0), 2.2, _WIDEST_PULL))
    changes = np.nan_to_num([(*impact.pre_fit, *impact.post_fit) for impact in impacts])
    scale = reach / (1.08 * abs(changes).max() or 1)
    for stage, first in (("Pre-fit", 0), ("Post-fit", 2)):
        for side, column, color in (("up", first + 1, BLUE), ("down", first, ORANGE)):
            look: dict[str, Any] = (
                {"color": color, "alpha": 0.75} if first else {"fill": False, "ec": color, "zorder": 1.5}
            )
            entries[f"{stage}, {side}"] = axes.barh(rows, scale * changes[:, column], 0.72, **look)
    for place in (-1, 0, 1):
        axes.axvline(place, color="black", linewidth=0.7, linestyle="--" if place else "-")
    if not free.all():
        value, lower, upper = np.clip(pulls[~free], -2 * reach, 2 * reach).T
        bars = np.nan_to_num([value - lower, upper - value]).clip(0)
        entries["Pull"] = axes.errorbar(value, rows[~free], xerr=bars, fmt="o", color="black", linewidth=1.3)
    texts = [""] * len(impacts)
    for row, impact in enumerate(impacts):
        if impact.functions:
            texts[row] = f"envelope: {style.label(impact.chosen)}"
        elif free[row] or abs(pulls[row, 0]) > reach:
            texts[row] = measurement(*pulls[row])
    if (cut := np.array([[shift in impact.cut for shift in _BARS] for impact in impacts])).any():
        places = scale * changes[cut], cut.nonzero()[0]
        (entries["Cut short"],) = axes.plot(*places, "*", color=RED, markersize=8, zorder=4)
    canvas.beside_rows(texts)
    axes.set_xlim(-reach, reach)
    axes.tick_params(which="both", top=False)
    above = axes.secondary_xaxis(
        "top", functions=(lambda pull: np.divide(pull, scale), lambda change: np.multiply(change, scale))
    )
    above.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], symmetric=True))
    above.set_xlabel(f"Change in {target}")
    canvas.name_axes(PULL_LABEL)
    first_rank = list(result.impacts).index(names[0]) + 1
    estimate = " ± ".join(rounded_like(value, result.error) for value in (result.best_fit, result.error))
    estimate = estimate.replace("-", "−").removesuffix(" ± −")
    ranks = f"; ranks {first_rank} to {first_rank + len(names) - 1} of {len(result.impacts)}"
    linear = sum(impact.linear for impact in impacts)
    remark = f"; {linear} without a refit" if linear else ""
    canvas.legend_below(entries, f"{target} = {estimate}" + ranks * (len(names) < len(result.impacts)) + remark)
    return canvas


def _shares(shares: Sequence[tuple[str, Share]], result: BreakdownResult, style: Style) -> Canvas:
    canvas = Canvas.of_rows(style, [label for label, _ in shares], row=0.34)
    axes, rows = canvas.axes[0], np.arange(len(shares))
    down, up, shifted = np.nan_to_num([(share.down, share.up, share.shifted) for _, share in shares], posinf=0).T
    overall = (result.total, result.statistical, result.systematic)
    colors = [GREY if any(share is one for one in overall) else BLUE for _, share in shares]
    entries = {
        "By freezing": axes.barh(rows, down + up, 0.66, left=-down, color=colors),
        "By shifted measurements": axes.errorbar(0 * rows, rows, xerr=shifted, fmt="none", color="black", capsize=4),
    }
    reach = 1.1 * max(*down, *up, *shifted) or 1
    axes.set_xlim(-reach, reach)
    shown = partial(rounded_like, error=(result.total.down + result.total.up) / 2)
    canvas.beside_rows([f"+{shown(share.up)} −{shown(share.down)}" for _, share in shares])
    canvas.name_axes(f"Uncertainty of {style.label(result.parameter)}")
    canvas.legend_below(entries)
    return canvas


def _scans(result: BreakdownResult, style: Style) -> Canvas:
    canvas, name, best = Canvas.of(style), style.label(result.parameter), result.best_fit
    axes = canvas.axes[0]
    top = frame_curves(axes, result.values, result.twice_delta_nll)
    shown = partial(rounded_like, error=(result.total.down + result.total.up) / 2)
    entries = {
        f"{label}: +{shown(share.up)} −{shown(share.down)}": draw_curve(
            axes, values, rises, top, color=color, ls=dashes
        )
        for label, share, values, rises, color, dashes in (
            ("Total", result.total, result.values, result.twice_delta_nll, "black", "-"),
            ("Statistical", result.statistical, result.statistical_values, result.statistical_scan, RED, "--"),
        )
    }
    canvas.name_axes(name, RISE_LABEL)
    canvas.legend_inside(entries, f"{name} = {shown(best).replace('-', '−')}")
    return canvas
