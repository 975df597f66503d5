"""The look of all plots, and the options that change it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields
from typing import Any, Self

import matplotlib.style
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like

from hepprof.errors import ModelError, check_choice
from hepprof.model.checks import positive, settle, tuple_of
from hepprof.model.parameters import Bounds as Range
from hepprof.model.parameters import checked_bounds
from hepprof.plotting.text import FONTS, checked_label, literal

# The ten colours of M. Petroff, arXiv:2107.02270, which readers with any colour vision tell apart.
BLUE, ORANGE, RED, GREY, PURPLE = "#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"
PALETTE = (BLUE, ORANGE, RED, GREY, PURPLE, "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd")
BAND_COLORS = ("#4fb848", "#ffdf3f", "#cfe6f7")  # from the inside out

_SETTINGS = {
    **mplhep.style.ROOT,
    "font.family": list(FONTS),
    "font.size": 15,
    "mathtext.default": "it",
    "axes.linewidth": 1.2,
    "axes.unicode_minus": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "legend.borderpad": 0.2,
    "legend.borderaxespad": 0.9,
    "legend.labelspacing": 0.35,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 2,
    "lines.markersize": 5.5,
    "hatch.linewidth": 0.7,
    "savefig.dpi": 130,
    "svg.hashsalt": "hepprof",
    **{f"{axis}tick.{kind}.size": size for axis in "xy" for kind, size in (("major", 8), ("minor", 4))},
}


def house_style() -> AbstractContextManager[None]:
    """matplotlib's settings inside the block are ours alone, and the user's again after it."""
    return matplotlib.style.context(_SETTINGS, after_reset=True)


@dataclass(frozen=True, kw_only=True)
class Style:
    """The options of `hp.plot`. Texts given here may hold mathtext, as in `r"$t\\bar{t}$"`.

    `labels` and `colors` are by the name of a sample, channel, parameter or group. `luminosity` is in fb⁻¹
    and `energy` in TeV, unless they are text. `log` and `density` are chosen from the contents if None.
    `theory` is the predicted value of the limited parameter: a number, or one for each of several masses.
    The manual's page on plots describes each option. `ax` holds the user's own axes, if the figure is to go there.
    """

    experiment: str | None = None
    status: str | None = None
    luminosity: float | str | None = None
    energy: float | str | None = None
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    colors: Mapping[str, str] = field(default_factory=dict)
    log: bool | None = None
    density: bool | None = None
    theory: float | Sequence[float] | Mapping[float, float] | None = None
    xlim: Range | None = None
    ylim: Range | None = None
    ratio_lim: Range | None = None
    logx: bool | None = None
    equal_bins: bool | None = None
    order: Sequence[str] = ()
    panel: str = "ratio"
    ax: Sequence[Axes] = ()

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        for name in options:
            check_choice("plot option", name, [option.name for option in fields(cls)])
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        for name, unit in (("luminosity", "fb$^{-1}$"), ("energy", "TeV")):
            if not isinstance(value := getattr(self, name), str | None):
                settle(self, **{name: f"{positive(value, f'the {name}'):g} {unit}"})
        for name in ("experiment", "status", "luminosity", "energy", "title", "xlabel", "ylabel"):
            if (value := getattr(self, name)) is not None:
                settle(self, **{name: checked_label(value, f"the plot option {name}")})
        for name in ("labels", "colors"):
            if not isinstance(getattr(self, name), Mapping):
                raise ModelError(f"the plot option {name} must be a dict by name, not {getattr(self, name)!r}")
        for name in ("log", "density", "logx", "equal_bins"):
            if not isinstance(getattr(self, name), bool | None):
                raise ModelError(f"the plot option {name} must be True or False, not {getattr(self, name)!r}")
        for name in ("xlim", "ylim", "ratio_lim"):
            if getattr(self, name) is not None:
                settle(self, **{name: checked_bounds(getattr(self, name), f"the plot option {name}")})
        check_choice("panel", self.panel, ("ratio", "significance"))
        settle(self, order=tuple_of(self.order, str, "the plot option order"))
        settle(self, ax=tuple_of(np.ravel(np.array(self.ax, dtype=object)), Axes, "the plot option ax"))
        settle(self, labels={key: checked_label(text, f"the label of {key!r}") for key, text in self.labels.items()})
        for name, color in self.colors.items():
            if not is_color_like(color):
                raise ModelError(f"the colour of {name!r}, {color!r}, is not one that matplotlib knows")

    def label(self, name: str) -> str:
        """What stands for this name in a plot."""
        return self.labels[name] if name in self.labels else literal(name)

    def logarithmic(self, automatic: bool) -> bool:
        return bool(automatic) if self.log is None else self.log
