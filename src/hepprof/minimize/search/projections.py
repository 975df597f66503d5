"""A channel's data and expectation in bins along the observable of a peak."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.jit import entry, unpack
from hepprof.formula.compile.packing import Matrix, pack
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import symbols
from hepprof.likelihood.datasets import FlatBatch
from hepprof.likelihood.likelihood import Likelihood
from hepprof.likelihood.parametric.rows import HEADER
from hepprof.minimize.search.features import Evaluated, Feature
from hepprof.minimize.search.pool import Cases
from hepprof.model.observables import Category
from hepprof.model.parametric.channel import BinnedChannel, Expectation, Shaped
from hepprof.model.parametric.envelope import envelopes_in, with_choices
from hepprof.model.parametric.outline import outlined
from hepprof.model.shapes.density import total
from hepprof.model.shapes.distribution import Term
from hepprof.model.shapes.marginals import cell_region, term_marginal

_FEWEST_BINS, _MOST_BINS = 30, 1000
_WINDOW = 1.4  # the half width of the window that shows a Gaussian best, in standard deviations
_HISTOGRAMS: WeakKeyDictionary[Any, dict[bytes, Floats]] = WeakKeyDictionary()  # by events


class _Filling(NamedTuple):
    """Even bins from `low` on, for each run of values. What lies outside counts in the first or the last bin."""

    values: Floats
    weights: Floats  # or empty
    starts: Indices
    sizes: Indices
    low: float
    per_unit: float
    counts: Matrix


@entry
def fill_bins(address: int, _: int) -> float:
    f = unpack(address, _Filling)
    last = f.counts.shape[1] - 1.0
    for run in range(len(f.starts)):
        for row in range(f.starts[run], f.starts[run] + f.sizes[run]):
            place = (f.values[row] - f.low) * f.per_unit
            f.counts[run, int(min(place, last) if place > 0 else 0.0)] += f.weights[row] if len(f.weights) else 1.0
    return 0.0


class _Windows(NamedTuple):
    counts: Matrix
    means: Matrix
    first: Indices
    last: Indices
    greatest: Floats


@entry
def bound_gains(address: int, _: int) -> float:
    w = unpack(address, _Windows)
    for row in range(len(w.greatest)):
        greatest = 0.0
        for k in range(len(w.first)):
            count = w.counts[row, w.last[k]] - w.counts[row, w.first[k]]
            mean = w.means[row, w.last[k]] - w.means[row, w.first[k]]
            greatest = max(greatest, (count - mean) ** 2 / (mean + min(max(count, 0.0), mean) + 1e-9))
        w.greatest[row] = greatest
    return 0.0


def greatest_gain(counts: Floats, means: Floats, first: Indices, last: Indices) -> Floats:
    """For each row of running sums, a bound on what -ln L gains if a peak or a dip is fitted in any of the windows."""
    windows = pack(_Windows(counts, means, first, last, greatest := np.empty(len(counts))))
    bound_gains(windows.address, 0)
    return greatest


class Projection:
    """The channel of a feature, in bins along its observable that resolve a `width`."""

    def __init__(self, likelihood: Likelihood, feature: Feature, width: float) -> None:
        self.feature, self._likelihood = feature, likelihood
        channel, x = self.feature.channel, self.feature.x
        if isinstance(channel, BinnedChannel):
            self._axis = [axis.name for axis in channel.axes].index(x.name)
            edges, fitted = channel.edges[self._axis].clip(x.lower, x.upper), channel.fitted[self._axis]
            low, high = edges[:-1][fitted], edges[1:][fitted]
            merged = np.arange(len(low)) % math.ceil(len(low) / _MOST_BINS) == 0
            self._firsts: Indices = np.flatnonzero(merged | (low != np.roll(high, 1)))
            self._low, self._high = low[self._firsts], np.maximum.reduceat(high, self._firsts)
        else:
            span = self.feature.high - self.feature.low
            count = int(min(max(1.4 * span / width, _FEWEST_BINS), _MOST_BINS))
            edges = self._edges = self.feature.low + np.arange(count + 1) * (span / count)
            edges[-1] = self.feature.high
            inside = [(edges[:-1] >= low) & (edges[1:] <= high) for low, high in channel.expectation.intervals(x)]
            self._firsts = np.logical_or.reduce(inside).nonzero()[0]
            self._low, self._high = edges[self._firsts], edges[self._firsts + 1]
        # How far off a place may be: bins that were merged, or made for events, hide where the peak is within them.
        is_blurred = feature.is_unbinned or len(self._firsts) < len(low)
        self.bin_width = float(np.sort(self._high - self._low)[len(self._low) // 2])
        self.blur = self.bin_width * is_blurred
        self._choices = [likelihood.position[envelope.name] for envelope in envelopes_in(channel)]
        self._expectations: dict[bytes, Callable[..., Floats]] = {}

    def windows(self, centres: Floats, widths: Floats) -> tuple[Indices, Indices]:
        """The first bin under each of some peaks, and the one after the last."""
        middles = (self._low + self._high).clip(2 * self.feature.low, 2 * self.feature.high) / 2
        first, last = (middles.searchsorted(centres + side * _WINDOW * widths) for side in (-1, 1))
        own, after = self._high.searchsorted(centres, "right"), self._low.searchsorted(centres, "right")
        return np.minimum(first, own), np.maximum(last, after)

    def compared(self, cases: Cases, case: Indices, x: Floats) -> tuple[Floats, Floats, Floats]:
        """By (case, edge) running sums of the observed and expected counts, in units of the events' typical weight,
        which comes last."""
        channel, name, (counts, units) = self.feature.channel, self.feature.x.name, self._observed(cases, case)
        means, keys = np.zeros(counts.shape), [row.tobytes() for row in x[:, self._choices]]
        ((low, high),) = cell_region([name])[name]
        columns = {repr(low): self._low, repr(high): self._high, name: (self._low + self._high) / 2}
        for key in set(keys):
            rows = [row for row, other in enumerate(keys) if other == key]
            if key not in self._expectations:
                self._expectations[key] = self._means(with_choices(channel, self._likelihood.choices(x[rows[0]])))
            means[rows] = self._expectations[key](x[rows], self.feature.typical | columns, len(self._low))
        if self.feature.is_unbinned:
            means *= self._high - self._low
        if not channel.expectation.extended:
            means *= (counts.sum(axis=1) / means.sum(axis=1))[:, None]
        running = np.zeros((2, len(x), counts.shape[1] + 1))
        np.cumsum(counts / units, axis=1, out=running[0, :, 1:])
        np.cumsum(np.fmax(means / units, 1e-9), axis=1, out=running[1, :, 1:])
        return running[0], running[1], units

    def _means(self, channel: Shaped) -> Callable[..., Floats]:
        """A function of rows of parameters, of the other symbols' values and of the number of bins."""
        (outline, arguments), position = outlined(channel.expectation), self._likelihood.position
        in_bins = _in_bins(outline, self.feature.x.name, self.feature.is_unbinned)
        if not arguments:
            return partial(in_bins, position)
        names = list({symbol.name for symbol in symbols(arguments.values())})
        program, places = Program(list(arguments.values()), names), [position[name] for name in names]
        own = {name: index for index, name in enumerate(arguments)}

        def means(x: Floats, *others: Any) -> Floats:
            values = np.empty((len(x), len(own)))
            for column, value in enumerate(program(x[0, places] if len(x) == 1 else x.T[places])):
                values[:, column] = value
            return in_bins(own, values, *others)

        return means

    def _observed(self, cases: Cases, case: Indices) -> tuple[Floats, Floats]:
        """By (case, bin) the counts, and a column of the events' typical weights."""
        batch = None if cases.data is None else cases.data.parts[self.feature.place]
        if not (isinstance(batch, FlatBatch) and self.feature.is_unbinned):
            data = cases.part(self.feature.place, case)
            known = {id(one): self._counts(one) for one in {id(one): one for one in data}.values()}
            return np.array([known[id(one)] for one in data]), np.array([[one.typical_weight or 1.0] for one in data])
        # A flat toy has its total, then its columns one after the other, and last its weights, which are all equal.
        names, which = list(batch[0].columns), cases.which[case]
        starts, sizes = batch.starts[which], (batch.sizes[which] - HEADER) // (len(names) + 1)
        units = np.where(sizes > 0, batch.numbers[starts] / sizes.clip(1), 1.0)[:, None]
        starts = starts + HEADER + names.index(self.feature.x.name) * sizes
        return self._filled(batch.numbers, None, starts, sizes) * units, units

    def _filled(self, values: Floats, weights: Floats | None, starts: Indices, sizes: Indices) -> Floats:
        edges, counts = self._edges, np.zeros((len(starts), len(self._edges) - 1))
        values, weights = (np.ascontiguousarray(() if own is None else own, float) for own in (values, weights))
        filling = pack(_Filling(values, weights, starts, sizes, edges[0], 1 / (edges[1] - edges[0]), counts))
        fill_bins(filling.address, 0)
        return counts[:, self._firsts]

    def _counts(self, data: Any) -> Floats:
        if isinstance(channel := self.feature.channel, BinnedChannel):
            counts = data.values
            if len(channel.axes) > 1:
                counts = counts.reshape([np.count_nonzero(fitted) for fitted in channel.fitted])
                counts = np.moveaxis(counts, self._axis, 0).reshape(counts.shape[self._axis], -1).sum(axis=1)
            return np.asarray(np.add.reduceat(counts, self._firsts))
        edges, column = self._edges, data.columns[self.feature.x.name]
        if data.rules and len(column):  # the nodes of an Asimov set stand for the intervals around them
            nodes, which = np.unique(column, return_inverse=True)
            weights = np.bincount(which, data.weights)
            return np.asarray(np.diff(np.interp(edges, nodes, weights.cumsum() - weights / 2))[self._firsts])
        known = _HISTOGRAMS.setdefault(data, {})
        if (key := self.feature.x.name.encode() + edges.tobytes() + self._firsts.tobytes()) not in known:
            known[key] = self._filled(column, data.weights, np.zeros(1, np.intp), np.array([len(column)]))[0]
        return known[key]


def _without_nested(term: Term, name: str) -> Term:
    """Several per-event arguments stay at their typical values, since integrals over all would take minutes."""
    given = {o.name for f in term.factors if f.x.name == name for o in f.given if not isinstance(o, Category)}
    return term if len(given) < 2 else term._replace(factors=tuple(f for f in term.factors if f.x.name not in given))


@lru_cache(maxsize=64)
def _in_bins(expectation: Expectation, name: str, at_centres: bool) -> Evaluated:
    """The expected events in a bin along one observable, or their density at its centre."""
    region = {**expectation.region, **cell_region([name])}
    terms = (_without_nested(term, name) for term in expectation.mixture.terms())
    return Evaluated(total([t.weight * term_marginal(t, region, (name,) * at_centres) for t in terms]))
