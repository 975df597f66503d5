"""The pulls and estimates of toys."""

import math
from functools import partial

import numpy as np

from hepprof.inference.toys.toy_study import ToyStudy
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.style import BLUE, RED, Style
from hepprof.plotting.text import measurement
from hepprof.plotting.views import Views, views

_WIDEST_PULL = 8.0


@views.register
def _(result: ToyStudy, style: Style) -> Views:
    kinds = {"pulls": _pulls, "estimates": _estimates}
    return {
        f"{kind}_{name}": partial(draw, result, name, style) for name in result.truth for kind, draw in kinds.items()
    }


def _bin_count(toys: int) -> int:
    return int(np.clip(1.5 * math.sqrt(toys), 8, 60))


def _pulls(result: ToyStudy, name: str, style: Style) -> Canvas:
    canvas, pulls = Canvas.of(style), result.pulls(name)
    axes, pulls = canvas.axes[0], pulls[np.isfinite(pulls)]
    reach = float(np.clip(abs(pulls).max(initial=0), 4, _WIDEST_PULL))
    counts, edges = np.histogram(pulls.clip(-reach, reach), _bin_count(len(pulls)), (-reach, reach))
    places = np.linspace(-reach, reach, 200)
    unit = len(pulls) * (edges[1] - edges[0]) * np.exp(-(places**2) / 2) / math.sqrt(2 * math.pi)
    entries = {
        f"{len(pulls)} toys": axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.6),
        "Unit Gaussian": axes.plot(places, unit, color="black")[0],
    }
    axes.set(xlim=(-reach, reach), ylim=(0, max(counts.max(), unit.max(), 1)))
    canvas.name_axes(f"(fitted − true) / error of {style.label(name)}", "Toys / bin")
    title = f"Mean {pulls.mean():.2f}, width {pulls.std(ddof=1):.2f}".replace("-", "−") if len(pulls) > 1 else ""
    canvas.legend_inside(entries, title)
    return canvas


def _estimates(result: ToyStudy, name: str, style: Style) -> Canvas:
    canvas, estimates = Canvas.of(style), result.estimates[name]
    axes, estimates = canvas.axes[0], estimates[np.isfinite(estimates)]
    counts, edges = np.histogram(estimates, _bin_count(len(estimates)))
    top, (bias, error) = max(counts.max(), 1), result.bias(name)
    entries = {
        f"{len(estimates)} toys": axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.6),
        "True value": axes.vlines(result.truth[name], 0, top, color=RED),
    }
    axes.set_ylim(0, top)
    canvas.name_axes(f"Fitted {style.label(name)}", "Toys / bin")
    canvas.legend_inside(entries, f"Bias {measurement(bias, bias - error, bias + error)}")
    return canvas
