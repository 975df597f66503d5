"""The scales of a model's samples and components, as functions of the parameter of interest alone."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Call, Constant, Formula, Symbol, symbols, walk
from hepprof.formula.structure import simplified
from hepprof.minimize.fitter import Fitter
from hepprof.model.model import Model
from hepprof.model.parts import Channel, Part, Term, counts_events
from hepprof.model.templates.channel import TemplateChannel

_LARGEST = 1e20
_MAGNITUDES, _ONE_EVENT = np.geomspace(1 / _LARGEST, _LARGEST, 1201), np.ones(1)
_ROUNDING = 1e-12


class _Use(NamedTuple):
    """One scale: `factor` is its factor that depends on the parameter, and `events` is what that multiplies."""

    factor: Formula
    events: Floats


class Scales:
    """The distinct factors through which one parameter scales expected events, on a grid of its values.

    Other parameters keep their start values. The grid is the stretch around the start on which all factors are
    finite. It covers forty orders of magnitude, so that nothing depends on the parameter's unit, and is fine only if
    a factor can bend.
    """

    def __init__(self, model: Model, fitter: Fitter, index: int) -> None:
        self._fitter, self.name = fitter, fitter.likelihood.names[index]
        self.start, self.lower, self.upper = (float(x[index]) for x in (fitter.start, fitter.lower, fitter.upper))
        templates = fitter.likelihood.templates
        self.in_shapes = templates is not None and index in templates.interpolated  # where any value may matter
        self.in_terms = False
        self.is_measured = model.parameters[self.name].constraint is not None
        self.fills_a_channel = False  # some channel has no sample without it
        self.is_only_in_scales = not (self.is_measured or self.in_shapes)
        self._found = [use for part in model.parts if part.name not in model.masked for use in self._uses(part)]
        self._factor_of = simplified([use.factor for use in self._found])
        self.factors = list({id(factor): factor for factor in self._factor_of}.values())
        self.can_bend = not all(isinstance(factor, Symbol) for factor in self.factors)
        self.grid, self.table = self._tabulated()

    def at(self, values: Floats | float, formulas: Sequence[Formula] | None = None) -> Floats:
        """A row for each factor, or for each of `formulas`, and a column for each value."""
        values = np.array(values, dtype=np.float64, ndmin=1)
        program, names = self._program if formulas is None else _program_of(formulas)
        start, position = self._fitter.start, self._fitter.likelihood.position
        rows = program([values if name == self.name else start[position[name]] for name in names])
        table = np.empty((len(rows), len(values)))
        for index, row in enumerate(rows):
            table[index] = row
        return table

    def changes(self) -> Floats:
        """The events that one unit of each factor adds, and in a second row those that it removes."""
        row = {id(factor): index for index, factor in enumerate(self.factors)}
        rows = np.repeat([row[id(factor)] for factor in self._factor_of], [len(use.events) for use in self._found])
        events = np.concatenate([[], *(use.events for use in self._found)])
        return np.array([np.bincount(rows.astype(int), np.maximum(side, 0), len(row)) for side in (events, -events)])

    @cached_property
    def trend(self) -> Floats:
        """The `trends` of the factors within the bounds."""
        return trends(self.table[:, self.within_bounds(self.grid)])

    def is_constant(self, symbol: Symbol) -> bool:
        return symbol.name != self.name and bool(self._fitter.held[self._fitter.likelihood.position[symbol.name]])

    @property
    def has_other_parameters(self) -> bool:
        return not all(symbol.name == self.name or self.is_constant(symbol) for symbol in symbols(self.factors))

    @property
    def is_curved(self) -> bool:
        """Whether the factors are more than straight functions of one, so that the expectation follows a curve."""
        return not is_one_line(self.table[:, self.within_bounds(self.grid)])

    @cached_property
    def domain(self) -> tuple[float, float]:
        """The range on which the factors are defined, to the precision of the grid."""
        if not self.can_bend:
            return -math.inf, math.inf
        ends = self.grid[[0, -1]]
        goes_on = (abs(ends) >= _LARGEST) | np.isinf(self.at(1.1 * ends)).any(axis=0)  # or merely overflows
        lower, upper = np.where(goes_on, [-np.inf, np.inf], ends * (abs(ends) > _MAGNITUDES[0])).tolist()
        return lower, upper

    def outwards(self, origin: float, sign: float) -> Floats:
        """The grid's values from `origin` on, in the direction of `sign`."""
        gap = _ROUNDING * abs(origin) if math.isfinite(origin) else 0.0
        beyond = self.grid[sign * self.grid > sign * origin + gap]
        return np.concatenate([[origin], beyond[:: int(sign)]])

    def within_bounds(self, values: Floats) -> Mask:
        return (self.lower <= values) & (values <= self.upper)

    @cached_property
    def _program(self) -> tuple[Program, list[str]]:
        return _program_of(self.factors)

    def _tabulated(self) -> tuple[Floats, Floats]:
        special = [value for value in (0.0, self.start, self.lower, self.upper) if math.isfinite(value)]
        if not self.can_bend:
            grid = np.array(sorted({-_LARGEST, *special, _LARGEST}))
            return grid, grid[None].repeat(len(self.factors), axis=0)
        even = np.linspace(self.lower, self.upper, 401) if np.isfinite(self.upper - self.lower) else np.empty(0)
        grid = np.unique(np.concatenate([-_MAGNITUDES, _MAGNITUDES, special, even]))
        table, start = self.at(grid), grid.searchsorted(self.start)
        undefined = np.flatnonzero(~np.isfinite(table).all(axis=0))
        first = undefined[undefined <= start].max(initial=-1) + 1
        kept = slice(first, undefined[undefined > start].min(initial=len(grid)))
        return grid[kept], table[:, kept]

    def _uses(self, part: Part) -> Iterator[_Use]:
        if not counts_events(part):
            if self.name in part.parameter_names():
                self.is_measured, self.is_only_in_scales = True, False
                self.in_terms |= isinstance(part, Term | Channel)
            return
        scales = (
            [(s.scale, s.nominal) for s in part.samples] if isinstance(part, TemplateChannel) else [*self._yields(part)]
        )
        uses = [use for formula, events in scales if (use := _use_of(formula, events, self.name))]
        self.fills_a_channel |= len(uses) == len(scales)
        yield from uses

    def _yields(self, channel: Part) -> Iterator[tuple[Formula, Floats]]:
        from hepprof.model.parametric.channel import ParametricChannel
        from hepprof.model.parametric.envelope import Envelope

        assert isinstance(channel, ParametricChannel)
        for component in channel.components:
            yields = [component.events]
            if self._is_in(component.shape.symbols):
                self.is_only_in_scales = False
                if any(isinstance(shape, Envelope) for shape in component.shape.walk()):
                    self.in_shapes = True
                else:  # a fraction of a sum of shapes is a scale too
                    terms = component.shape.terms()
                    yields = [component.events * term.weight for term in terms]
                    self.in_shapes |= any(self._is_in(shape.symbols) for term in terms for shape in term.factors)
            for events in yields:
                yield events, _ONE_EVENT

    def _is_in(self, found: Sequence[Symbol]) -> bool:
        return self.name in [symbol.name for symbol in found]


def steps(table: Floats) -> Floats:
    """+1, -1 or 0 for each step along each row: it rises, falls, or is level to rounding."""
    change = table[..., 1:] - table[..., :-1]
    found: Floats = np.sign(change) * (abs(change) > _ROUNDING * abs(table[..., 1:]))
    return found


def trends(table: Floats) -> Floats:
    """For each row, +1 if it only rises, -1 if it only falls, and else 0."""
    signs = steps(table)
    return np.asarray(np.fmax.reduce(signs, axis=-1, initial=0) + np.fmin.reduce(signs, axis=-1, initial=0))


def is_one_line(table: Floats) -> bool:
    """Whether all rows are straight functions of one of them."""
    if len(table) < 2:
        return True
    smallest = table[:, [abs(table).sum(axis=0).argmin()]]
    changes, slack = table - smallest, 1e-9 * abs(smallest)
    with np.errstate(all="ignore"):
        ratios = changes[:, [largest := abs(changes[0]).argmax()]] / changes[0, largest]
        return bool((abs(changes - ratios * changes[0]) <= 1e-6 * abs(changes) + slack + abs(ratios) * slack[0]).all())


def monotonic_length(table: Floats) -> int:
    """The number of leading columns over which no row turns back."""
    signs = steps(table)
    has_turned = np.fmax.accumulate(signs, axis=1) - np.fmin.accumulate(signs, axis=1) == 2
    return int(signs.shape[1] + 1 - np.count_nonzero(has_turned.any(axis=0)))


def depending_on(formulas: Sequence[Formula], name: str) -> set[int]:
    """The ids of the nodes that depend on a parameter."""
    found: set[int] = set()
    for node in walk(formulas):
        if (isinstance(node, Symbol) and node.name == name) or any(id(operand) in found for operand in node.operands):
            found.add(id(node))
    return found


def _program_of(formulas: Sequence[Formula]) -> tuple[Program, list[str]]:
    names = list(dict.fromkeys(symbol.name for symbol in symbols(formulas)))
    return Program(formulas, names), names


def _use_of(scale: Formula, events: Floats, name: str) -> _Use | None:
    """Takes a product apart. Its factors of other parameters, such as a luminosity, are taken to be positive."""
    if name not in [symbol.name for symbol in symbols([scale])]:
        return None
    dependent = depending_on([scale], name)
    coefficient, factors, pending = 1.0, [], [scale]
    while pending:
        node = pending.pop()
        operation = node.operation if isinstance(node, Call) else ""
        if isinstance(node, Constant):
            coefficient *= node.value
        elif id(node) not in dependent:
            continue
        elif operation in ("mul", "neg"):
            coefficient *= -1 if operation == "neg" else 1
            pending += node.operands
        elif operation == "div":
            numerator, denominator = node.operands
            pending.append(numerator)
            if id(denominator) in dependent:
                factors.append(1 / denominator)
            elif isinstance(denominator, Constant):
                pending.append(1 / denominator)
        else:
            factors.append(node)
    return _Use(reduce(Formula.__mul__, factors), coefficient * events)
