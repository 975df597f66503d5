"""Bins of any kind laid out along one horizontal axis."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from hepprof.arrays import Floats
from hepprof.model.histograms import Axis
from hepprof.plotting.canvas import SLANTED, Canvas
from hepprof.plotting.style import Style

_MOST_NAMED_SLICES, _MOST_SLICES, _MOST_NAMED_BINS = 16, 60, 60
_MOST_NAMED_EDGES = 8


@dataclass(frozen=True)
class Binning:
    """`edges` are those of the variable if `numeric`, and otherwise count the bins. `ticks` names places on it."""

    edges: Floats
    label: str
    numeric: bool = False
    ticks: Sequence[tuple[float, str]] = ()
    dividers: Sequence[float] = ()

    @classmethod
    def named(cls, names: Sequence[str], label: str = "") -> "Binning":
        ticks = list(enumerate(names)) if len(names) <= _MOST_NAMED_BINS else []
        return cls(_numbered(len(names)), label, ticks=ticks)

    @classmethod
    def of(cls, shape: Sequence[int], axes: Sequence[Axis], style: Style) -> "Binning":
        """Several dimensions are unrolled, with the last one running fastest."""
        numbered = _numbered(math.prod(shape))
        labels = [style.label(axis.label) for axis in axes]
        if len(shape) > 1:
            starts = numbered[:: shape[-1]]
            slices = itertools.product(*map(_bin_names, axes[:-1], itertools.repeat(style))) if axes else ()
            named = zip((starts[1:] + starts[:-1]) / 2, map(", ".join, slices), strict=False)
            label = f"Bins of {labels[-1]} in slices of {', '.join(labels[:-1])}" if axes and all(labels) else "Bin"
            ticks = list(named) if len(starts) <= _MOST_NAMED_SLICES + 1 else []
            return cls(numbered, label, ticks=ticks, dividers=list(starts[1:-1]) if len(starts) <= _MOST_SLICES else [])
        if not axes:
            return cls(numbered, "Bin")
        if axes[0].categories or not np.isfinite(axes[0].edges).all():
            return cls.named(_bin_names(axes[0], style), labels[0])
        return cls(axes[0].edges, labels[0], numeric=True)

    @property
    def centres(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def per_width(self, style: Style) -> tuple[Floats, str]:
        """What to divide contents by, and the vertical axis's label: events per unit if the bins differ in width."""
        widths = np.diff(self.edges)
        found = re.search(r"[\[(]([^\[\]()$]+)[\])]$", self.label if style.xlabel is None else style.xlabel)
        uniform = np.allclose(widths, widths[0], rtol=1e-4, atol=0)
        if self.numeric and (not uniform if style.density is None else style.density):
            return widths, f"Events / {found[1] if found else 'unit'}"
        width = f"{widths[0]:.3g} {found[1]}" if self.numeric and uniform and found else "bin"
        return np.ones(len(widths)), f"Events / {width}"

    def mark(self, canvas: Canvas) -> None:
        """Set the range and the ticks of the horizontal axis."""
        axes = canvas.axes[-1]
        if self.ticks:
            places, names = zip(*self.ticks, strict=True)
            crowded = max(map(len, names)) * len(names) > 9 * canvas.get_figwidth()
            axes.set_xticks(places, names, **(SLANTED if crowded else {}))
        elif self.numeric and canvas.style.equal_bins:
            _equal_widths(axes, self.edges)
        elif not self.numeric:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if not self.numeric:
            axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(self.edges[0], self.edges[-1])


def steps(contents: Floats) -> Floats:
    """A value for each edge, as matplotlib's steps of the kind "post" take them."""
    return np.append(contents, contents[-1])


def _equal_widths(axes: Axes, edges: Floats) -> None:
    """Each bin gets the same room, and the ticks are at edges."""
    knots = np.array([edges[0] - np.ptp(edges), *edges, edges[-1] + np.ptp(edges)])
    places = np.arange(len(knots))
    axes.set_xscale(
        "function", functions=(lambda x: np.interp(x, knots, places), lambda x: np.interp(x, places, knots))
    )
    named = edges[np.unique(np.linspace(0, len(edges) - 1, _MOST_NAMED_EDGES).round().astype(int))]
    axes.set_xticks(named, [f"{edge:.4g}".replace("-", "−") for edge in named])
    axes.set_xticks(edges, minor=True)


def _numbered(count: int) -> Floats:
    return np.arange(-0.5, count, dtype=np.float64)


def _bin_names(axis: Axis, style: Style) -> list[str]:
    if axis.categories:
        return [style.label(name) for name in axis.categories]
    return [f"[{low:g}, {high:g})" for low, high in itertools.pairwise(axis.edges)]
