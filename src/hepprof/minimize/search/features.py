"""The peaks and edges of a model's shapes, and a channel's data and expectation in bins along one of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.nodes import Formula, Symbol, as_formula, constant_value, symbols
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.couplings import finite_range
from hepprof.minimize.search.forms import forms_of
from hepprof.minimize.search.pool import Cases
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.parametric.channel import BinnedChannel, Component, Shaped
from hepprof.model.parametric.envelope import Envelope, envelopes_in, with_choices
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.combined import Mixture
from hepprof.model.shapes.density import total
from hepprof.model.shapes.marginals import cell_region, term_marginal

_PULL = 4.0  # how far a constrained position is screened, in widths of its constraint
_FEWEST_BINS, _MOST_BINS = 30, 1000
_BACKGROUND_DEGREE, _DERIVATIVES = 4, 4
_HISTOGRAMS: WeakKeyDictionary[Events, dict[bytes, Floats]] = WeakKeyDictionary()


def unconstrained(likelihood: Likelihood, found: Iterable[Symbol]) -> Mask:
    """A mask of the parameters among these symbols that have no constraint."""
    mask = np.zeros(len(likelihood.names), dtype=bool)
    mask[[likelihood.position[symbol.name] for symbol in found if isinstance(symbol, Parameter)]] = True
    if likelihood.envelopes is not None:
        mask[likelihood.envelopes.positions] = False
    return np.asarray(mask & ~likelihood.constraints.constrained)


class _Values:
    """Formulas at rows of parameters. Per-event arguments are at their `typical` values."""

    def __init__(self, formulas: Sequence[Formula], likelihood: Likelihood, typical: dict[str, float]) -> None:
        self._graph, self._typical = Graph(formulas), typical
        self._indices = {p.name: likelihood.position[p.name] for p in parameters_in(formulas)}

    def __call__(self, x: Floats) -> Floats:
        named = self._typical | {name: x[:, index] for name, index in self._indices.items()}
        return np.broadcast_to(self._graph.values(named)[0], len(x)) if len(x) else x[:, 0]

    def over(self, x: Floats, columns: dict[str, Floats], size: int) -> Floats:
        """By (formula, row, entry of the columns)."""
        if len(x) == 1 or self._graph.functions:  # an integral would be taken anew for each entry
            named = ({name: row[index] for name, index in self._indices.items()} for row in x)
            return np.stack([self._graph.values(self._typical | own | columns) for own in named], axis=1)
        tiled = {name: np.tile(column, len(x)) for name, column in columns.items()}
        tiled |= {name: x[:, index].repeat(size) for name, index in self._indices.items()}
        return self._graph.values(self._typical | tiled).reshape(-1, len(x), size)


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
        centre, width = map(as_formula, mark)
        self.typical = {
            o.name: float(np.median(channel.data.columns[o.name][:10_000]))
            if self.is_unbinned and len(channel.data)
            else sum(finite_range(likelihood, o)) / 2
            for o in channel.observables
            if o.name != shape.x.name
        }
        self.centre, self.events = (_Values([f], likelihood, self.typical) for f in (centre, component.events))
        self.width = _Values([abs(width)], likelihood, self.typical)
        self.start_width = float(self.width(likelihood.start[None])[0])
        self.has_width = 0 < self.start_width < math.inf
        self.shaping = unconstrained(likelihood, shape.symbols)
        self.strength = unconstrained(likelihood, _weights(component))
        self.yields = unconstrained(likelihood, (s for one in channel.components for s in _weights(one)))
        movers, sizers = (
            {likelihood.position[name]: forms for name, forms in forms_of([f]).items()} for f in (centre, width)
        )
        movers = {i: forms for i, forms in movers.items() if not likelihood.fixed[i] and self._moves_far(i)}
        apart = [index for index in movers if index not in sizers]
        self.positions = [index for index in apart if movers[index] == {()}] or apart or list(movers)
        free = [i for i in sizers if self.shaping[i] and not likelihood.fixed[i] and i not in self.positions]
        self.scale = min(free, key=lambda index: sizers[index] != {()}, default=None)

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
        return _solved(self.centre, x, index, centres)

    def with_width(self, x: Floats, index: int, widths: Floats) -> Floats:
        return _solved(self.width, x, index, widths)


def _solved(function: Callable[[Floats], Floats], x: Floats, index: int, targets: Floats) -> Floats:
    """`x` with one parameter changed so that the function has these values, by damped secant steps."""
    x, value = x.copy(), function(x)
    step = 1e-3 * np.where(x[:, index] == 0, 1.0, x[:, index])
    with np.errstate(all="ignore"):
        for _ in range(30):
            trial = x.copy()
            trial[:, index] += step
            found = function(trial)
            slope, is_closer = (found - value) / step, abs(found - targets) < abs(value - targets)
            x[is_closer], value = trial[is_closer], np.where(is_closer, found, value)
            if not (missing := abs(value - targets) > 1e-9 * abs(targets) + 1e-300).any():
                break
            step = np.where(missing, np.where(abs(slope) > 0, (targets - value) / slope, step / 2), 0.0)
    return x


def _weights(component: Component) -> list[Symbol]:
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
    """The channel of some features, in bins along their observable that resolve a `width`."""

    def __init__(self, likelihood: Likelihood, features: Sequence[Feature], width: float) -> None:
        self.feature, self._likelihood = features[0], likelihood
        self._shapes = [feature.shape for feature in features]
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
            count = int(np.clip(1.2 * span / width, _FEWEST_BINS, _MOST_BINS))
            edges = self._edges = np.linspace(self.feature.low, self.feature.high, count + 1)
            inside = [(edges[:-1] >= low) & (edges[1:] <= high) for low, high in channel.expectation.intervals(x)]
            self._firsts = np.flatnonzero(np.any(inside, axis=0))
            self._low, self._high = edges[self._firsts], edges[self._firsts + 1]
        # How far off a place may be: bins that were merged, or made for events, hide where the peak is within them.
        is_exact = isinstance(channel, BinnedChannel) and len(self._firsts) == np.count_nonzero(
            channel.fitted[self._axis]
        )
        self.blur = 0.0 if is_exact else float(np.median(self._high - self._low))
        self._choices = [likelihood.position[envelope.name] for envelope in envelopes_in(channel)]
        self._expectations: dict[bytes, tuple[_Values, dict[str, Floats], Any]] = {}
        order = np.linspace(-1, 1, len(self._low))
        self._polynomials = np.polynomial.legendre.legvander(order, _BACKGROUND_DEGREE)

    def gaussians(self, centres: Floats, widths: Floats) -> tuple[Floats, Floats, Floats]:
        """By (bin, Gaussian) their heights and the squares of those; and the mean height under each."""
        sizes = (self._high - self._low).clip(0, self.feature.high - self.feature.low)[:, None]
        widths = np.sqrt(widths**2 + sizes**2 / 12)
        heights = np.exp(-0.5 * ((((self._low + self._high)[:, None] / 2 - centres) / widths) ** 2).clip(0, 100))
        heights[heights < 1e-6] = 0.0
        return heights, heights**2, (heights**2 * sizes / (math.sqrt(2 * math.pi) * widths)).sum(axis=0)

    def compared(self, cases: Cases, case: Indices, x: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """By (case, bin) the observed and expected counts; by case what -ln L gains from the features, and what
        it would gain from another size of them.

        Weighted events are counted in units of their typical weight, which comes last.
        """
        data = cases.part(self.feature.place, case)
        counts = np.array([self._counts(one) for one in data])
        means, own = np.zeros((2, *counts.shape))
        keys = [row.tobytes() for row in x[:, self._choices]]
        for key in set(keys):
            rows = np.flatnonzero([other == key for other in keys])
            values, columns, volumes = self._expectation(key, x[rows[0]])
            means[rows], own[rows] = values.over(x[rows], columns, len(self._low)) * volumes
        if not self.feature.channel.expectation.extended:
            scale = (counts.sum(axis=1) / means.sum(axis=1))[:, None]
            means, own = means * scale, own * scale
        units = np.array([one.typical_weight or 1.0 for one in data])[:, None]
        counts, means, own = counts / units, np.nan_to_num(means / units).clip(1e-9), np.nan_to_num(own / units)
        rest = means - own
        gain = (counts * np.log(means / rest.clip(1e-9)) - own).sum(axis=1)
        # Fitted anew, a background makes up for much of a broad peak, and another peak for one that it overlaps.
        slopes = [rest]
        for _ in range(_DERIVATIVES if len(self.feature.channel.components) > 2 and rest.shape[1] > 1 else 0):
            slopes.append(np.gradient(slopes[-1], axis=1))
        design = np.dstack([rest[:, :, None] * self._polynomials, *slopes[1:]]) / np.sqrt(means)[:, :, None]
        overlap = ((own / np.sqrt(means))[:, None] @ design)[:, 0]
        matrix = design.swapaxes(1, 2) @ design
        matrix += np.eye(design.shape[2]) * (1e-9 + 1e-9 * matrix)
        absorbed = (overlap * np.linalg.solve(matrix, overlap[..., None])[..., 0]).sum(axis=1)
        score, information = (own * (counts / means - 1)).sum(axis=1), (own * own / means).sum(axis=1) - absorbed
        gain, misfit = np.nan_to_num(np.minimum(gain, information / 2)), score**2 / (2 * information.clip(1e-12))
        # A user's formula may hold its background too.
        return counts, means, gain * (self.feature.has_width or len(self.feature.channel.components) > 1), misfit, units

    def _expectation(self, key: bytes, x: Floats) -> tuple[_Values, dict[str, Floats], Any]:
        """The expected counts of the channel and of the features, with the envelopes' functions at `x`."""
        if key not in self._expectations:
            name, likelihood = self.feature.x.name, self._likelihood
            expectation = with_choices(self.feature.channel, likelihood.choices(x)).expectation
            ((low, high),) = cell_region([name])[name]
            region, terms = dict(expectation.region), expectation.mixture.terms()
            kept = (name,) * self.feature.is_unbinned  # bins made for events are fine enough for their centres
            shares = [t.weight * term_marginal(t, {**region, name: [(low, high)]}, kept) for t in terms]
            own = (s for s, t in zip(shares, terms, strict=True) if any(f in self._shapes for f in t.factors))
            values = _Values([total(shares), total(own)], likelihood, self.feature.typical)
            columns = {repr(low): self._low, repr(high): self._high, name: (self._low + self._high) / 2}
            self._expectations[key] = values, columns, self._high - self._low if kept else 1.0
        return self._expectations[key]

    def _counts(self, data: Any) -> Floats:
        if isinstance(channel := self.feature.channel, BinnedChannel):
            counts = data.values
            if len(channel.axes) > 1:
                counts = counts.reshape([np.count_nonzero(fitted) for fitted in channel.fitted])
                counts = np.moveaxis(counts, self._axis, 0).reshape(counts.shape[self._axis], -1).sum(axis=1)
            return np.asarray(np.add.reduceat(counts, self._firsts))
        edges, column, known = self._edges, data.columns[self.feature.x.name], _HISTOGRAMS.setdefault(data, {})
        if (key := self.feature.x.name.encode() + edges.tobytes()) not in known:
            if data.rules and len(column):  # the nodes of an Asimov set stand for the intervals around them
                nodes, which = np.unique(column, return_inverse=True)
                weights = np.bincount(which, data.weights)
                known[key] = np.diff(np.interp(edges, nodes, weights.cumsum() - weights / 2))
            else:
                bins = ((column - edges[0]) * (1 / (edges[1] - edges[0]))).clip(0, len(edges) - 2).astype(np.intp)
                known[key] = np.bincount(bins, data.weights, len(edges) - 1).astype(np.float64)
        return known[key][self._firsts]
