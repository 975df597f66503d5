"""Turning the axes of a finished figure into plain lines and texts, which are drawn several times faster.

matplotlib keeps five artists for each tick, and works out all ticks anew for every measurement and every file.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import NullLocator
from matplotlib.transforms import ScaledTranslation


def freeze(frames: Sequence[Axes]) -> None:
    """Afterwards their ranges and their sizes in inches must stay as they are."""
    axes = [axis for frame in frames if frame.axison for axis in (frame.xaxis, frame.yaxis) if axis.get_visible()]
    marks = [list(_marks(axis)) for axis in axes]
    with without_plain_minor_ticks(axes):
        for axis in axes:
            axis.get_tightbbox()  # places its texts
        texts = [list(_texts(axis)) for axis in axes]
    for axis, lines, labels in zip(axes, marks, texts, strict=True):
        for artist in (*lines, *labels):
            axis.axes.add_artist(artist).set(clip_on=False, zorder=axis.get_zorder())
        axis.set_visible(False)


@contextmanager
def without_plain_minor_ticks(axes: Sequence[Axis]) -> Iterator[None]:
    """Those without labels take no room, and making them is most of the cost of measuring an axis."""
    plain = [axis for axis in axes if not any(axis.get_minor_formatter().format_ticks([*axis.get_minorticklocs()]))]
    locators = [axis.get_minor_locator() for axis in plain]
    for axis in plain:
        axis.set_minor_locator(NullLocator())
    try:
        yield
    finally:
        for axis, locator in zip(plain, locators, strict=True):
            axis.set_minor_locator(locator)


def _in_view(axis: Axis, places: Sequence[float]) -> list[bool]:
    scale = axis.get_transform().transform
    (low, high), scaled = np.sort(scale(np.array(axis.get_view_interval()))), scale(np.array(places, dtype=float))
    return list((low - 1e-10 * (high - low) <= scaled) & (scaled <= high + 1e-10 * (high - low)))


def _marks(axis: Axis) -> Iterator[Line2D]:
    """All major, and all minor, ticks on each side as one line of markers."""
    for places, (tick,) in (
        (axis.get_majorticklocs(), axis.get_major_ticks(1)),
        (axis.get_minorticklocs(), axis.get_minor_ticks(1)),
    ):
        shown = np.compress(_in_view(axis, list(places)), places)
        for side, model in enumerate((tick.tick1line, tick.tick2line)):
            if len(shown) and model.get_visible():
                across = np.full(len(shown), side)
                line = Line2D(*((shown, across) if axis is axis.axes.xaxis else (across, shown)))
                line.update_from(model)
                yield line


def _texts(axis: Axis) -> Iterator[Text]:
    for places, ticks in (
        (axis.get_majorticklocs(), axis.get_major_ticks),
        (axis.get_minorticklocs(), axis.get_minor_ticks),
    ):
        for is_shown, tick in zip(_in_view(axis, list(places)), ticks(len(places)), strict=True):
            yield from (
                text for text in (tick.label1, tick.label2) if is_shown and text.get_visible() and text.get_text()
            )
    # These are placed in pixels, so they are tied to the frame's corner.
    figure, frame = axis.axes.figure, axis.axes
    for text in (text for text in (axis.label, axis.offsetText) if text.get_visible() and text.get_text()):
        inches = (text.get_transform().transform(text.get_position()) - frame.bbox.p0) / figure.dpi
        corner = ScaledTranslation(0, 0, frame.transAxes)  # type: ignore[arg-type]
        text.set(position=inches, transform=figure.dpi_scale_trans + corner)
        yield text
