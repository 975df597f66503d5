"""The peaks and edges of a model's shapes, and a channel's data and expectation in bins along one of them."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.program import Program
from hepprof.formula.external import External
from hepprof.formula.nodes import Formula, Symbol, as_formula, constant_value, symbols, walk
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.forms import forms_of
from hepprof.minimize.search.frequencies import finite_range
from hepprof.minimize.search.pool import Cases, changed
from hepprof.model.observables import Category
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.parametric.channel import BinnedChannel, Component, Expectation, Shaped
from hepprof.model.parametric.envelope import Envelope, envelopes_in, with_choices
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.combined import Mixture
from hepprof.model.shapes.density import total
from hepprof.model.shapes.distribution import Term
from hepprof.model.shapes.marginals import cell_region, term_marginal

_PULL = 4.0  # how far a constrained position is screened, in widths of its constraint
_FEWEST_BINS, _MOST_BINS = 30, 1000
_WINDOW = 1.4  # the half width of the window that shows a Gaussian best, in standard deviations
_MANY_EVENTS = 10_000  # from which their histogram is kept
_HISTOGRAMS: WeakKeyDictionary[Events, dict[bytes, Any]] = WeakKeyDictionary()


def unconstrained(likelihood: Likelihood, found: Iterable[Symbol]) -> Mask:
    """A mask of the parameters among these symbols that have no constraint."""
    mask = np.zeros(len(likelihood.names), dtype=bool)
    mask[[likelihood.position[symbol.name] for symbol in found if isinstance(symbol, Parameter)]] = True
    if likelihood.envelopes is not None:
        mask[likelihood.envelopes.positions] = False
    return np.asarray(mask & ~likelihood.constraints.constrained)


class _Evaluated:
    """A formula by NumPy, for a row of parameters each and for the `columns` of its other symbols."""

    def __init__(self, formula: Formula) -> None:
        self._names = list(dict.fromkeys(symbol.name for symbol in symbols([formula])))
        self._program = Program([formula], self._names)
        self._is_plain = not any(isinstance(node, External) for node in walk([formula]))

    def __call__(self, position: dict[str, int], x: Floats, columns: dict[str, Any], size: int = 1) -> Floats:
        found = np.empty((len(x), size))
        # An integral or a user's function takes one value of each parameter at a time.
        for rows, own in [(found, x.T[..., None])] if self._is_plain else zip(found, x, strict=True):
            rows[:] = self._program([own[position[n]] if n in position else columns[n] for n in self._names])[0]
        return found


class Feature:
    """A peak or an edge of one shape.

    Attributes:
        place: The position of its channel among the likelihood's evaluators.
        positions: The parameters that move it by more than its width.
        scale: The parameter that sets its width, if one is free.
        shaping: The shape's unconstrained parameters.
        strength: Those of its component's yield and fractions.
        yields: Those of all the channel's yields and fractions.
    """

    def __init__(self, likelihood: Likelihood, place: int, component: Component, shape: Univariate, mark: Any) -> None:
        channel: Any = likelihood.parts[place - len(likelihood.evaluators)]
        self.channel: Shaped = channel
        self.place, self.shape, self.x, self._likelihood = place, shape, shape.x, likelihood
        self.is_unbinned = not isinstance(channel, BinnedChannel)
        self.low, self.high = finite_range(likelihood, shape.x)
        centre, width = (_bare(as_formula(value)) for value in mark)
        self._centre, self._width, self._events = centre, width, component.events
        self._evaluated: dict[int, _Evaluated] = {}
        self.start_width = float(self.width(likelihood.start[None])[0])
        self.has_width = 0 < self.start_width < math.inf
        self.shaping = unconstrained(likelihood, shape.symbols)
        self.strength = unconstrained(likelihood, weights_of(component))
        self.yields = unconstrained(likelihood, (s for one in channel.components for s in weights_of(one)))
        movers, sizers = (
            {likelihood.position[name]: forms for name, forms in forms_of([f]).items()} for f in (centre, width)
        )
        movers = {i: forms for i, forms in movers.items() if not likelihood.fixed[i] and self._moves_far(i)}
        apart = [index for index in movers if index not in sizers]
        self.positions = [index for index in apart if movers[index] == {()}] or apart or list(movers)
        free = [i for i in sizers if self.shaping[i] and not likelihood.fixed[i] and i not in self.positions]
        self.scale = min(free, key=lambda index: sizers[index] != {()}, default=None)

    @property
    def rank(self) -> tuple[float, ...]:
        """The narrowest comes first."""
        return not self.has_width, self.start_width, self.centre(self._likelihood.start[None])[0], self.low

    @cached_property
    def typical(self) -> dict[str, np.float64]:
        """The values at which the channel's other observables are taken, as in per-event resolutions."""
        data: Any = getattr(self.channel, "data", None)
        has_events, others = (
            self.is_unbinned and len(data),
            (o for o in self.channel.observables if o.name != self.x.name),
        )
        return {
            o.name: np.median(data.columns[o.name][:10_000] if has_events else finite_range(self._likelihood, o))
            for o in others
        }

    def centre(self, x: Floats) -> Floats:
        return self._at(self._centre, x)

    def width(self, x: Floats) -> Floats:
        return abs(self._at(self._width, x))

    def events(self, x: Floats) -> Floats:
        return self._at(self._events, x)

    def _at(self, formula: Formula, x: Floats) -> Floats:
        if isinstance(formula, Parameter):
            return x[:, self._likelihood.position[formula.name]]
        if id(formula) not in self._evaluated:
            self._evaluated[id(formula)] = _Evaluated(formula)
        return self._evaluated[id(formula)](self._likelihood.position, x, self.typical)[:, 0]

    def limits(self, index: int) -> tuple[float, float]:
        """The range in which a position is screened."""
        likelihood = self._likelihood
        lower, upper = float(likelihood.lower[index]), float(likelihood.upper[index])
        if (own := likelihood.parameters[likelihood.names[index]].constraint) is None:
            return lower, upper
        return max(lower, own.centre - _PULL * own.width), min(upper, own.centre + _PULL * own.width)

    def _moves_far(self, index: int) -> bool:
        if not self._likelihood.constraints.constrained[index]:
            return True
        x = self._likelihood.start[None].repeat(2, axis=0)
        x[:, index] = self.limits(index)
        return self.has_width and bool(np.ptp(self.centre(x)) > _PULL * self.start_width)

    def with_centre(self, x: Floats, index: int, centres: Floats) -> Floats:
        return self._solved(self._centre, x, index, centres)

    def with_width(self, x: Floats, index: int, widths: Floats) -> Floats:
        return self._solved(self._width, x, index, widths * np.sign(self._at(self._width, x)))

    @np.errstate(all="ignore")
    def _solved(self, formula: Formula, x: Floats, index: int, targets: Floats) -> Floats:
        """`x` with one parameter changed so that the formula has these values, by damped secant steps."""
        if isinstance(formula, Parameter):
            return changed(x, index, targets)
        x, value, step = x.copy(), self._at(formula, x), 1e-3 * np.where(x[:, index] == 0, 1.0, x[:, index])
        for _ in range(30):
            found = self._at(formula, trial := changed(x, index, x[:, index] + step))
            slope, is_closer = (found - value) / step, abs(found - targets) < abs(value - targets)
            x[is_closer], value = trial[is_closer], np.where(is_closer, found, value)
            if not (missing := abs(value - targets) > 1e-9 * abs(targets) + 1e-300).any():
                break
            step = np.where(missing, np.where(abs(slope) > 0, (targets - value) / slope, step / 2), 0.0)
        return x


def _bare(formula: Formula) -> Formula:
    """Without the mark of a shape's argument."""
    return formula.operands[0] if getattr(formula, "operation", "") == "argument" else formula


@lru_cache(maxsize=256)
def weights_of(component: Component) -> list[Symbol]:
    """The symbols of a component's yield and fractions."""
    fractions = (f for shape in component.shape.walk() if isinstance(shape, Mixture) for f in shape.formulas)
    return symbols([component.events, *fractions])


def _factors(shape: Shape) -> Iterator[Univariate]:
    if any(isinstance(inner, Envelope) for inner in shape.walk()):
        yield from (factor for child in shape.children for factor in _factors(child))
    else:
        yield from dict.fromkeys(f for term in shape.terms() for f in term.factors if isinstance(f, Univariate))


def features_of(likelihood: Likelihood) -> Iterator[Feature]:
    """The features of all shapes that have a free parameter."""
    for place, channel in enumerate(likelihood.parts, len(likelihood.evaluators) - len(likelihood.parts)):
        axes = {axis.name for axis in getattr(channel, "axes", ())}
        for component in getattr(channel, "components", ()):
            for shape in _factors(component.shape):
                marks = shape.landmarks().peaks if shape.x.name in axes else ()
                # The joints of a peak's tails are no features of their own.
                for mark in [mark for mark in marks if constant_value(as_formula(mark[1])) != 0] or marks:
                    if not all(likelihood.parameters[p.name].fixed for p in parameters_in(shape.symbols)):
                        yield Feature(likelihood, place, component, shape, mark)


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
            count = int(np.clip(1.4 * span / width, _FEWEST_BINS, _MOST_BINS))
            edges = self._edges = np.linspace(self.feature.low, self.feature.high, count + 1)
            inside = [(edges[:-1] >= low) & (edges[1:] <= high) for low, high in channel.expectation.intervals(x)]
            self._firsts = np.flatnonzero(np.any(inside, axis=0))
            self._low, self._high = edges[self._firsts], edges[self._firsts + 1]
        # How far off a place may be: bins that were merged, or made for events, hide where the peak is within them.
        is_blurred = feature.is_unbinned or len(self._firsts) < len(low)
        self.bin_width = float(np.median(self._high - self._low))
        self.blur = self.bin_width * is_blurred
        self._choices = [likelihood.position[envelope.name] for envelope in envelopes_in(channel)]
        self._expectations: dict[bytes, Expectation] = {}

    def windows(self, centres: Floats, widths: Floats) -> tuple[Indices, Indices]:
        """The first bin under each of some peaks, and the one after the last."""
        middles = (self._low + self._high).clip(2 * self.feature.low, 2 * self.feature.high) / 2
        first, last = (middles.searchsorted(centres + side * _WINDOW * widths) for side in (-1, 1))
        own, after = self._high.searchsorted(centres, "right"), self._low.searchsorted(centres, "right")
        return np.minimum(first, own), np.maximum(last, after)

    def compared(self, cases: Cases, case: Indices, x: Floats) -> tuple[Floats, Floats, Floats]:
        """By (case, bin) the observed and expected counts, in units of the events' typical weight, which comes last."""
        data, channel, name = cases.part(self.feature.place, case), self.feature.channel, self.feature.x.name
        counts = np.array([self._counts(one) for one in data[: 1 if cases.data is None else None]])
        counts = np.broadcast_to(counts, (len(x), counts.shape[1]))
        means, keys = np.zeros(counts.shape), [row.tobytes() for row in x[:, self._choices]]
        ((low, high),) = cell_region([name])[name]
        columns = {repr(low): self._low, repr(high): self._high, name: (self._low + self._high) / 2}
        for key in set(keys):
            rows = np.flatnonzero([other == key for other in keys])
            if key not in self._expectations:
                self._expectations[key] = with_choices(channel, self._likelihood.choices(x[rows[0]])).expectation
            in_bins = _in_bins(self._expectations[key], name, self.feature.is_unbinned)
            means[rows] = in_bins(self._likelihood.position, x[rows], self.feature.typical | columns, len(self._low))
        if self.feature.is_unbinned:
            means *= self._high - self._low
        if not channel.expectation.extended:
            means *= (counts.sum(axis=1) / means.sum(axis=1))[:, None]
        units = np.array([one.typical_weight or 1.0 for one in data])[:, None]
        return counts / units, np.fmax(means / units, 1e-9), units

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
        known = _HISTOGRAMS.setdefault(data, {}) if len(column) > _MANY_EVENTS else {}
        if (key := self.feature.x.name.encode() + edges.tobytes()) not in known:
            bins = np.maximum((column - edges[0]) * (1 / (edges[1] - edges[0])), 0).astype(np.intp)
            known[key] = np.bincount(np.minimum(bins, len(edges) - 2), data.weights, len(edges) - 1)
        return np.asarray(known[key][self._firsts])


def _without_nested(term: Term, name: str) -> Term:
    """Several per-event arguments stay at their typical values, since integrals over all would take minutes."""
    given = {o.name for f in term.factors if f.x.name == name for o in f.given if not isinstance(o, Category)}
    return term if len(given) < 2 else term._replace(factors=tuple(f for f in term.factors if f.x.name not in given))


@lru_cache(maxsize=64)
def _in_bins(expectation: Expectation, name: str, at_centres: bool) -> _Evaluated:
    """The expected events in a bin along one observable, or their density at its centre."""
    region = {**expectation.region, **cell_region([name])}
    terms = (_without_nested(term, name) for term in expectation.mixture.terms())
    return _Evaluated(total([t.weight * term_marginal(t, region, (name,) * at_centres) for t in terms]))
