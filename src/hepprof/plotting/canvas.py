"""A figure whose frames have a set size, and which grows around them to hold its labels and legend."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D, Bbox

from hepprof.errors import ModelError
from hepprof.plotting.freezing import freeze, without_plain_minor_ticks
from hepprof.plotting.style import Style, house_style

# Lengths are in inches.
WIDTH, HEIGHT, ROW = 6.4, 4.8, 0.26
_GAP, _MARGIN = 0.1, 0.1
_MOST_FOR_LEGEND = 0.35  # of a frame's height; a taller legend stretches the frame
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "size": 11.5}
Entries = Mapping[str, Any] | Sequence[tuple[str, Any]]


class Canvas(Figure):
    """A matplotlib `Figure` that pyplot does not know of. It keeps its style wherever it is drawn or saved."""

    style: Style

    @classmethod
    def of(cls, style: Style, heights: Sequence[float] = (HEIGHT,), width: float = WIDTH) -> "Canvas":
        """Frames of these heights, from the top down, that share the horizontal axis."""
        if style.ax:
            return _UsersAxes(style, heights)
        total = sum(heights) + _GAP * (len(heights) - 1)
        canvas, top = cls(figsize=(width, total)), total
        canvas.style = style
        FigureCanvasAgg(canvas)
        for height in heights:
            above = canvas.axes[-1] if canvas.axes else None
            canvas.add_axes((0, (top - height) / total, 1, height / total), sharex=above)
            top -= height + _GAP
            if above is not None:
                above.tick_params(which="both", labelbottom=False)
        return canvas

    @classmethod
    def of_rows(cls, style: Style, labels: Sequence[str], row: float = ROW) -> "Canvas":
        """One frame with a row for each label, at y = 0, 1, ... from the top."""
        canvas = cls.of(style, [max(row * (len(labels) + 0.4), 1.2)])
        axes = canvas.axes[0]
        axes.set_yticks(range(len(labels)), labels, fontsize=11.5 if row <= ROW else "small")
        axes.yaxis.set_minor_locator(NullLocator())
        axes.tick_params(axis="y", left=False, right=False)
        axes.set_ylim(len(labels) - 0.3, -0.7)
        return canvas

    def name_axes(self, x: str, y: str = "") -> None:
        """Label the axes, unless the user has."""
        self.axes[-1].set_xlabel(x if self.style.xlabel is None else self.style.xlabel)
        self.axes[0].set_ylabel(y if self.style.ylabel is None else self.style.ylabel)

    def beside_rows(self, texts: Sequence[str]) -> None:
        """A text to the right of each row."""
        axes = self.axes[0]
        for row, text in enumerate(texts):
            axes.text(1.02, row, text, transform=axes.get_yaxis_transform(), va="center", fontsize=11.5)

    def legend_inside(self, entries: Entries, title: str = "") -> None:
        """A legend at the top of the first frame, whose vertical range is extended to make room for it.

        Call it last, when the range holds all that is drawn.
        """
        axes = self.axes[0]
        legend = self._legend(entries, title, loc="upper left")
        needed = float(legend.get_window_extent().height) / self.dpi + 0.3
        share = self._make_room(axes, needed)
        scale = axes.yaxis.get_transform()
        low, high = scale.transform(np.array(axes.get_ylim()))
        limits = np.array([low, low + (high - low) / (1 - share)])
        axes.set_ylim(*scale.inverted().transform(limits))

    def legend_below(self, entries: Entries, title: str = "") -> None:
        """A legend under the frames and their labels, for plots that fill their frame."""
        axes = self.axes[0]
        with without_plain_minor_ticks([self.axes[-1].xaxis]):
            labels = self.axes[-1].xaxis.get_tightbbox() or self.axes[-1].bbox
        bottom = axes.transAxes.inverted().transform((0, labels.y0))[1]
        self._legend(entries, title, loc="upper left", bbox_to_anchor=(0, bottom), borderaxespad=0.2)

    def finish(self, frozen: bool = False) -> Self:
        """Apply the user's ranges, add the experiment's label, and fit the figure around everything on it.

        A `frozen` figure is quicker to write, but its axes cannot be changed any more.
        """
        style, top, bottom = self.style, self.axes[0], self.axes[-1]
        if style.logx:
            if max(bottom.get_xlim()) <= 0 or ((style.xlim or (None,))[0] or min(bottom.get_xlim())) <= 0:
                raise ModelError("a logarithmic axis must start above 0; give xlim")
            bottom.set_xlim(*style.xlim or bottom.get_xlim())
            bottom.set_xscale("log")
        for set_range, ends in ((bottom.set_xlim, style.xlim), (top.set_ylim, style.ylim)):
            if ends is not None:
                set_range(*ends)
        if style.ratio_lim is not None and bottom is not top:
            bottom.set_ylim(*style.ratio_lim)
            bottom.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], prune="upper"))
        if style.title and top.get_legend() is None:
            self.legend_below([])
        self._stamp()
        if frozen:
            freeze([axes for axes in self.axes if axes.get_axes_locator() is None and axes.get_aspect() == "auto"])
        self._fit_around()
        return self

    @property
    def shown(self) -> Figure:
        """The figure that holds the frames."""
        return self

    def _make_room(self, axes: Axes, needed: float) -> float:
        """Stretch the frame if a legend of this height would crowd it, and return the legend's share of it."""
        frame = self._inches(axes)
        if needed > _MOST_FOR_LEGEND * frame.height:
            frame.y1 = frame.y0 + (1 - _MOST_FOR_LEGEND) * frame.height + needed
            axes.set_position(frame.transformed(self.dpi_scale_trans - self.transFigure))
        return needed / frame.height

    def _fit_around(self) -> None:
        frames, extent = [self._inches(axes) for axes in self.axes], self.get_tightbbox().padded(_MARGIN)
        self.set_size_inches(extent.width, extent.height)
        to_figure = Affine2D().translate(-extent.x0, -extent.y0).scale(1 / extent.width, 1 / extent.height)
        for axes, frame in zip(self.axes, frames, strict=True):
            axes.set_position(frame.transformed(to_figure))

    def draw(self, renderer: RendererBase) -> None:
        with house_style():
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with house_style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi="figure")
        return image.getvalue()

    def _inches(self, axes: Axes) -> Bbox:
        return axes.get_position().transformed(self.transFigure - self.dpi_scale_trans)

    def _legend(self, entries: Entries, title: str, **placement: Any) -> Legend:
        """In as many columns as the frame has room for."""
        axes, pairs = self.axes[0], list(entries.items() if isinstance(entries, Mapping) else entries)
        title = title if self.style.title is None else self.style.title
        room = axes.bbox.width - 0.3 * self.dpi

        def build(columns: int) -> Legend:
            handles, blanks = [handle for _, handle in pairs], [" "] * len(pairs)
            legend = axes.legend(handles, blanks, title=title, ncols=columns, alignment="left", **placement)
            for text, (label, _) in zip(legend.get_texts(), pairs, strict=True):
                text.set_text(label)  # afterwards, because matplotlib may drop a label that starts with "_"
            return legend

        for columns in range(min(max(len(pairs) // 2, 2), 3), 0, -1):
            legend = build(columns)
            if legend.get_window_extent().width <= room:
                return legend
        shrink = room / legend.get_window_extent().width
        for text in (*legend.get_texts(), legend.get_title()):
            text.set_fontsize(0.9 * shrink * float(text.get_fontsize()))
        return legend

    def _stamp(self) -> None:
        axes, style = self.axes[0], self.style
        # What stands above the frame, a power of ten or a second axis, comes between it and the stamp.
        axes.yaxis.get_offset_text().set(horizontalalignment="right", x=-0.01)
        above = [child.xaxis.get_tightbbox() for child in axes.child_axes]
        rise = max([0.0, *(box.y1 - axes.bbox.y1 for box in above if box)]) * 72 / self.dpi + 7
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "baseline"}
        indent, left = 0.0, None
        if style.experiment:
            left = axes.annotate(style.experiment, (0, 1), (0, rise), weight="bold", size="large", **place)
            indent = left.get_window_extent().width * 72 / self.dpi + 6
        if style.status:
            left = axes.annotate(style.status, (0, 1), (indent, rise), style="italic", **place)
        if style.luminosity or style.energy:
            both = style.luminosity and style.energy
            text = f"{style.luminosity} ({style.energy})" if both else str(style.luminosity or style.energy)
            right = axes.annotate(text, (1, 1), (0, rise), ha="right", size="small", **place)
            if left is not None and left.get_window_extent().padded(0.1 * self.dpi).x1 > right.get_window_extent().x0:
                right.xyann = (0, rise + 20)  # a narrow frame has no room for both on one line


class _UsersAxes(Canvas):
    """Draws into frames of the user's figure, whose size and places stay as they are."""

    def __init__(self, style: Style, heights: Sequence[float]) -> None:
        self._frames: list[Axes] = []
        host = style.ax[0]
        self._users: Any = host.figure.figure  # through any subfigure
        super().__init__(figsize=tuple(np.divide(host.bbox.size, self._users.dpi)), dpi=self._users.dpi)
        self.style, self._frames = style, list(style.ax)
        if len(style.ax) == 1 and len(heights) > 1:  # it is divided
            host.set_axis_off()
            tops = 1 - np.cumsum([0, *(height + _GAP for height in heights)]) / (sum(heights) + _GAP * len(heights))
            self._frames = []
            for top, height in zip(tops, np.divide(heights, sum(heights) + _GAP * len(heights)), strict=False):
                self._frames.append(
                    host.inset_axes((0, top - height, 1, height), sharex=next(iter(self._frames), None))
                )
        if len(self._frames) != len(heights):
            raise ModelError(f"this figure has {len(heights)} frame(s); give one axes or as many, not {len(style.ax)}")
        for above in self._frames[:-1]:
            above.tick_params(which="both", labelbottom=False)
            if not above.get_shared_x_axes().joined(above, self._frames[-1]):
                above.sharex(self._frames[-1])

    @property  # type: ignore[misc]
    def axes(self) -> list[Axes]:  # type: ignore[override]
        return self._frames

    @property
    def shown(self) -> Figure:
        figure: Figure = self._users
        return figure

    def colorbar(self, *args: Any, **kwargs: Any) -> Any:
        return self._users.colorbar(*args, **kwargs)

    def align_ylabels(self, axs: Any = None) -> None:
        """Left to the user."""

    def _make_room(self, axes: Axes, needed: float) -> float:
        return min(needed * self.dpi / float(axes.bbox.height), 0.6)

    def _fit_around(self) -> None:
        """The user's layout does that."""
