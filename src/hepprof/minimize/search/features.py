"""The peaks and edges of a model's shapes."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.compile.program import Program
from hepprof.formula.external import External
from hepprof.formula.nodes import Formula, Symbol, as_formula, constant_value, sources_of, symbols
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.forms import forms_of
from hepprof.minimize.search.frequencies import PULL, finite_range, screened_range
from hepprof.minimize.search.pool import changed
from hepprof.model.observables import Observable
from hepprof.model.parameters import Choice, Parameter, parameters_in
from hepprof.model.parametric.channel import BinnedChannel, Component, Shaped
from hepprof.model.parametric.envelope import Envelope
from hepprof.model.shapes.base import Shape, Univariate
from hepprof.model.shapes.combined import Mixture


def unconstrained(likelihood: Likelihood, found: Iterable[Symbol]) -> Mask:
    """A mask of the parameters among these symbols that have no constraint."""
    mask = np.zeros(len(likelihood.names), dtype=bool)
    for symbol in found:
        if isinstance(symbol, Parameter) and not isinstance(symbol, Choice):
            index = likelihood.position[symbol.name]
            mask[index] = not likelihood.constraints.constrained[index]
    return mask


class Evaluated:
    """A formula by NumPy, for a row of parameters each and for the `columns` of its other symbols."""

    def __init__(self, formula: Formula) -> None:
        nodes = sources_of(formula)
        self._names = list(dict.fromkeys(node.name for node in nodes if isinstance(node, Symbol)))
        self._graph = Graph([formula]) if any(isinstance(node, External) for node in nodes) else None
        self._program = Program([] if self._graph else [formula], self._names)

    def __call__(self, position: dict[str, int], x: Floats, columns: dict[str, Any], size: int = 1) -> Floats:
        found = np.empty((len(x), size))
        # An integral or a user's function takes one value of each parameter at a time; and numbers are quicker.
        for rows, own in zip(found, x, strict=True) if self._graph or len(x) == 1 else [(found, x.T[..., None])]:
            named = {name: own[position[name]] if name in position else columns[name] for name in self._names}
            rows[:] = (self._graph.values(named, "auto") if self._graph else self._program([*named.values()]))[0]
        return found


class Feature:
    """A peak or an edge of one shape.

    Attributes:
        place: The position of its channel among the likelihood's evaluators.
        positions: The parameters that move it by more than its width.
        anchors: The constrained parameters that move it by less.
        sizers: The parameters in its width.
        scale: The parameter that sets its width, if one is free.
        shaping: The shape's unconstrained parameters.
        strength: Those of its component's yield and fractions.
        yields: Those of all the channel's yields and fractions.
    """

    def __init__(
        self, likelihood: Likelihood, place: int, component: Component, x: Observable, used: Iterable[Symbol], mark: Any
    ) -> None:
        channel: Any = likelihood.parts[place - len(likelihood.evaluators)]
        self.channel: Shaped = channel
        self.place, self.x, self._likelihood = place, x, likelihood
        self.is_unbinned = not isinstance(channel, BinnedChannel)
        self.low, self.high = finite_range(likelihood, x)
        centre, width = (_bare(as_formula(value)) for value in mark)
        self._centre, self._width, self._events = centre, width, component.events
        self._evaluated: dict[int, Evaluated] = {}
        self.start_width = float(self.width(likelihood.start[None])[0])
        self.has_width = 0 < self.start_width < math.inf
        self.shaping = unconstrained(likelihood, used)
        self.strength = unconstrained(likelihood, weights_of(component))
        self.yields = unconstrained(likelihood, (s for one in channel.components for s in weights_of(one)))
        movers, sizers = (
            {likelihood.position[name]: forms for name, forms in forms_of([f]).items()} for f in (centre, width)
        )
        self.sizers = set(sizers)
        self.anchors = [i for i in movers if not (likelihood.fixed[i] or self._moves_far(i))]
        movers = {i: forms for i, forms in movers.items() if not likelihood.fixed[i] and i not in self.anchors}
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
        if (value := constant_value(formula)) is not None:
            return np.full(len(x), value)
        if id(formula) not in self._evaluated:
            self._evaluated[id(formula)] = Evaluated(formula)
        return self._evaluated[id(formula)](self._likelihood.position, x, self.typical)[:, 0]

    def _moves_far(self, index: int) -> bool:
        if not self._likelihood.constraints.constrained[index]:
            return True
        x = self._likelihood.start[None].repeat(2, axis=0)
        x[:, index] = screened_range(self._likelihood, index)
        return self.has_width and bool(np.ptp(self.centre(x)) > PULL * self.start_width)

    def with_centre(self, x: Floats, index: int, centres: Floats) -> Floats:
        return self._solved(self._centre, x, index, centres)

    def with_width(self, x: Floats, index: int, widths: Floats) -> Floats:
        return self._solved(self._width, x, index, widths * np.sign(self._at(self._width, x)))

    def with_events(self, x: Floats, among: Mask, events: Floats) -> Floats:
        """By the one parameter of its yield that is `among` these, if there is just one."""
        own = np.flatnonzero(among & unconstrained(self._likelihood, symbols([self._events])))
        return self._solved(self._events, x, int(own[0]), events) if len(own) == 1 else x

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
                        yield Feature(likelihood, place, component, shape.x, shape.symbols, mark)
