"""Data along one observable, however they are given, and rough fits to them for starting values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.model.columns import column_names, numeric_column
from hepprof.model.histograms import has_axes
from hepprof.model.observables import Observable
from hepprof.model.parametric.channel import BinnedChannel, Component, Ranges, Shaped, UnbinnedChannel
from hepprof.model.shapes.continua import Uniform

_BINS = 100
_STEPS = 100


def spectrum_channel(
    x: Observable, data: Any, edges: Any = None, ranges: Ranges = None, component: Component | None = None
) -> Shaped:
    """Events, a histogram or a channel's data within the `ranges`, as a channel with one component, or a flat one."""
    components = [component or Component("background", Uniform(x), 1.0)]
    if isinstance(data, Shaped):
        return _of_channel(x, data, components, ranges)
    if edges is not None or has_axes(data):
        return BinnedChannel("data", data, components, edges=edges, ranges=ranges)
    if column_names(data) is None and len(column := numeric_column(data, "the data")) and not (column % 1).any():
        raise ModelError(
            f"the data are whole numbers: give edges= if they are counts in bins, or {{{x.name!r}: values}} for events"
        )
    return UnbinnedChannel("data", data, components, ranges=ranges)


def _of_channel(x: Observable, channel: Shaped, components: list[Component], ranges: Ranges) -> Shaped:
    axes = channel.axes if isinstance(channel, BinnedChannel) else channel.observables
    if not (own := [axis for axis in axes if axis.name == x.name]):
        raise ModelError(f"channel {channel.name!r} has no data along {x.name!r}")
    wanted = UnbinnedChannel("data", [], components, ranges=ranges).expectation.intervals(x)
    overlaps = ((max(a, c), min(b, d)) for a, b in wanted for c, d in channel.expectation.intervals(own[0]))
    both = [(low, high) for low, high in overlaps if low < high]
    if isinstance(channel, UnbinnedChannel):
        columns, weights = channel.data.columns, channel.data.weights
        return UnbinnedChannel(channel.name, columns, components, weights=weights, ranges=both, known_weights=True)
    index, sizes = axes.index(own[0]), [np.count_nonzero(fitted) for fitted in channel.fitted]
    counts = np.zeros(len(channel.fitted[index]))
    along = np.moveaxis(channel.data.values.reshape(sizes), index, 0)
    counts[channel.fitted[index]] = along.reshape(sizes[index], -1).sum(axis=1).clip(0)
    return BinnedChannel(channel.name, counts, components, edges=channel.edges[index], ranges=both)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Counts in bins, which need not touch."""

    centres: Floats
    widths: Floats
    counts: Floats

    @classmethod
    def of(cls, channel: Shaped) -> Self:
        """From a channel of one observable."""
        (x,) = channel.observables
        if not channel.data.total > 0:
            raise ModelError(f"the data have no events in the fitted range of {x.name!r}")
        if isinstance(channel, BinnedChannel):
            low, high = channel.edges[0][:-1][channel.fitted[0]], channel.edges[0][1:][channel.fitted[0]]
            return cls((low + high) / 2, high - low, channel.data.values.clip(0))
        grids = [np.linspace(low, high, _BINS + 1) for low, high in channel.expectation.intervals(x)]
        column, weights = channel.data.columns[x.name], channel.data.weights
        counts = np.concatenate([np.histogram(column, grid, weights=weights)[0] for grid in grids])
        low, high = np.concatenate([grid[:-1] for grid in grids]), np.concatenate([grid[1:] for grid in grids])
        return cls((low + high) / 2, high - low, counts.clip(0).astype(np.float64))

    @classmethod
    def falling(cls, x: Observable) -> Self:
        """What stands in where there are no data."""
        shares = (np.arange(_BINS) + 0.5) / _BINS
        return cls(x.lower + shares * (x.upper - x.lower), np.ones(_BINS), 100 * np.exp(-1.5 * shares))

    def exponents(self, basis: Floats) -> Floats:
        """The c for which exp(c · basis) describes the counts. A weak pull to 0 keeps them finite."""
        design, counts = np.vstack([np.ones(len(self.counts)), basis]), self.counts
        ridge = np.diag([0.0] + [1e-3] * len(basis))
        found = np.zeros(len(design))
        found[0] = np.log(counts.sum() / self.widths.sum())
        for _ in range(_STEPS):
            means = self.widths * np.exp(found @ design)
            step = np.linalg.solve((design * means) @ design.T + ridge, design @ (counts - means) - ridge @ found)
            found += step / max(1.0, (step @ design).max())
            if abs(step).max() < 1e-6:
                break
        return found[1:]

    def weights(self, densities: Floats) -> Floats:
        """The shares, none of them 0, in which the rows of `densities` describe the counts."""
        terms = (densities * self.widths).clip(1e-300)
        shares = np.ones(len(terms))
        for _ in range(_STEPS):  # expectation-maximisation
            shares = shares * (terms @ (self.counts / (shares @ terms))) / terms.sum(axis=1)
            shares = (shares / shares.sum()).clip(1e-4)
        return np.asarray(shares / shares.sum())
