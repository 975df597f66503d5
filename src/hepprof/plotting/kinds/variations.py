"""The variations that validation finds suspect."""

from functools import partial

import numpy as np

from hepprof.inference.checks.validation import ValidationResult, VariedSample
from hepprof.plotting.binning import Binning, steps
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.stack import HATCHED
from hepprof.plotting.style import BLUE, RED, Style
from hepprof.plotting.views import Views, views


@views.register
def _(result: ValidationResult, style: Style) -> Views:
    return {f"{v.channel}/{v.sample}/{v.systematic}": partial(_variation, v, style) for v in result.variations}


def _variation(varied: VariedSample, style: Style) -> Canvas:
    canvas, binning = Canvas.of(style, [3.6, 1.7]), Binning.of(varied.shape, varied.axes, style)
    (axes, changes), edges, (widths, ylabel) = canvas.axes, binning.edges, binning.per_width(style)
    nominal, entries = varied.nominal, dict[str, object]()
    size = np.where(nominal == 0, np.nan, abs(nominal)) / 100
    for label, values, color, dashes in (
        ("Nominal", nominal, "black", "-"),
        ("Up", varied.up, RED, "--"),
        ("Down", varied.down, BLUE, ":"),
    ):
        for frame, shown in ((changes, (values - nominal) / size), (axes, values / widths)):
            line = frame.plot(edges.repeat(2)[1:-1], shown.repeat(2), color=color, linestyle=dashes)[0]
        entries[label] = line
    axes.set_ylim(bottom=min(0, 1.1 * (np.min([nominal, varied.up, varied.down], axis=0) / widths).min()))
    changes.set_ylim(changes.get_ylim())  # large MC errors must not squeeze the variations
    if varied.errors.any():
        low, high = (steps((nominal + sign * varied.errors) / widths) for sign in (-1, 1))
        axes.set_ylim(top=max(axes.get_ylim()[1], high.max()))
        entries["MC error"] = axes.fill_between(edges, low, high, **HATCHED)
        relative = steps(np.nan_to_num(varied.errors / size))
        changes.fill_between(edges, -relative, relative, **HATCHED)
    changes.set_ylabel("Change [%]", loc="center", size="small")
    binning.mark(canvas)
    canvas.name_axes(binning.label, ylabel)
    title = f"{style.label(varied.systematic)}\n{style.label(varied.sample)} in {style.label(varied.channel)}"
    canvas.legend_inside(entries, title)
    canvas.align_ylabels()
    return canvas
