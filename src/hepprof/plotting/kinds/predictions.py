"""Pre- and post-fit stacks: one for each channel, and a summary with a bin for each channel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from hepprof.arrays import Floats
from hepprof.errors import check_choice
from hepprof.inference.yields.prediction import Prediction
from hepprof.plotting.binning import Binning
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.stack import Layer, draw_stack
from hepprof.plotting.style import PALETTE, PURPLE, RED, Style
from hepprof.plotting.views import Views, pages, views

_MOST_LAYERS = 13
_OTHERS_COLOR = "#dddddd"
_SIGNAL_COLORS = (RED, "#f4a3b4", "#7a0177", "#fb6a4a", "#dd3497", "#fdd5c4")


@views.register
def _(result: Prediction, style: Style) -> Views:
    stacks = _Stacks(result, style)
    found: Views = {}
    if len(result.channels) > 1:
        name = "summary"
        while any(channel.startswith(name) for channel in result.channels):
            name = f"all_{name}"
        found = pages(name, list(result.channels), stacks.summary, most=48)
        # Regions outside the fit whose data are shown test the prediction.
        if tests := [key for key, c in result.channels.items() if c.masked and not np.isnan(c.data).any()]:
            judged = _Stacks(result, replace(style, panel="significance"))
            found |= pages(f"{name}_validation", tests, judged.summary, most=48)
    alone = [name for name, channel in result.channels.items() if len(channel.total) > 1 or not found]
    return found | {name: partial(stacks.channel, name) for name in alone}


class _Stacks:
    """A sample has one colour and place in all figures of a prediction. Samples with one label are drawn as one."""

    def __init__(self, prediction: Prediction, style: Style) -> None:
        self.prediction, self.style = prediction, style
        self.stage = "Post-fit" if prediction.post_fit else "Pre-fit"
        self.data_label = "Asimov data" if prediction.asimov else "Data"
        if len({self._key(name) for name in prediction.signals}) > len(_SIGNAL_COLORS):  # too many to tell apart
            self.style = style = replace(style, labels=dict.fromkeys(prediction.signals, "Signal") | dict(style.labels))
        self.signals = [self._key(name) for name in prediction.signals]
        # In the model's order, so that a fit does not change the colours.
        keys = dict.fromkeys(self._key(name) for channel in prediction.channels.values() for name in channel.samples)
        colors = [*PALETTE, *(to_hex(colormaps["tab20b"](4 * hue + shade)) for shade in (3, 0, 2) for hue in range(5))]
        # Signals have the reds and pinks to themselves.
        signals = list(dict.fromkeys(self.signals))
        colors = [color for color in colors if not (signals and color == RED) and not (signals[1:] and color == PURPLE)]
        self.colors = dict(zip((key for key in keys if key not in signals), cycle(colors)))
        self.colors |= dict(zip(signals, cycle(_SIGNAL_COLORS)))
        self.colors |= {self._key(name): color for name, color in style.colors.items()}
        # The smallest backgrounds go to the bottom, where a logarithmic axis shows them, and signals on top.
        rising = dict.fromkeys([*map(self._key, prediction.by_size), *keys])
        for name in style.order:
            check_choice("sample in the order", name, {s for c in prediction.channels.values() for s in c.samples})
        self.order = list(dict.fromkeys([*map(self._key, style.order), *sorted(rising, key=self.signals.__contains__)]))

    def channel(self, name: str) -> Canvas:
        channel, style = self.prediction.channels[name], self.style
        title = f"{style.label(name)}\n{self.stage}{', not in the fit' if channel.masked else ''}"
        binning = Binning.of(channel.shape, channel.axes, style)
        return draw_stack(
            binning, self._layers(channel.samples), channel.errors, channel.data, title, style, self.data_label
        )

    def summary(self, names: Sequence[str]) -> Canvas:
        channels = [self.prediction.channels[name] for name in names]
        samples = dict.fromkeys(sample for channel in channels for sample in channel.samples)
        yields = {name: np.array([np.sum(channel.samples.get(name, 0.0)) for channel in channels]) for name in samples}
        labels = [self.style.label(name) + "*" * channel.masked for name, channel in zip(names, channels, strict=True)]
        title = self.stage + " (* not in the fit)" * any(channel.masked for channel in channels)
        errors, data = np.array([(channel.total_error, channel.data.sum()) for channel in channels]).T
        canvas = draw_stack(
            Binning.named(labels), self._layers(yields), errors, data, title, self.style, self.data_label
        )
        canvas.axes[0].set_ylabel(self.style.ylabel or "Events")
        canvas.axes[-1].set_xlabel("")
        return canvas

    def _key(self, sample: str) -> tuple[str, bool]:
        return self.style.labels.get(sample, sample), sample in self.style.labels

    def _layers(self, samples: Mapping[str, Floats]) -> list[Layer]:
        merged: dict[tuple[str, bool], Layer] = {}
        for name, yields in samples.items():
            if yields.any():
                key = self._key(name)
                summed = yields + merged[key].yields if key in merged else yields
                merged[key] = Layer(self.style.label(name), self.colors[key], summed, key in self.signals)
        layers = [merged[key] for key in self.order if key in merged]
        if len(layers) <= _MOST_LAYERS:
            return layers
        everything = np.sum([abs(layer.yields) for layer in layers], axis=0) + 1e-300
        shares = [np.inf if layer.signal else (abs(layer.yields) / everything).max() for layer in layers]
        rest = np.argsort(shares)[: 1 - _MOST_LAYERS]
        others = Layer(f"{len(rest)} others", _OTHERS_COLOR, np.sum([layers[i].yields for i in rest], axis=0))
        return [others, *(layer for i, layer in enumerate(layers) if i not in rest)]
