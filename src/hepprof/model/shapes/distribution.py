"""The mathematics that every shape defines: its density, as a sum of products of factors of one observable."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.external import External
from hepprof.formula.functions import maximum, minimum, where
from hepprof.formula.integrate.integral import Landmarks, integral
from hepprof.formula.integrate.quadrature import even_breaks
from hepprof.formula.nodes import (
    Call,
    Formula,
    Operand,
    Symbol,
    as_formula,
    call,
    constant_value,
    sources_of,
    substitute,
    symbols,
    walk,
)
from hepprof.formula.structure import argument, small_whole_number
from hepprof.model.checks import finite
from hepprof.model.observables import Category, Observable, distinct_observables
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of, total
from hepprof.model.shapes.tables import Table

_MAX_LANDMARKS = 16
_ROUGH = frozenset({"less", "less_equal", "abs", "min", "max", "sign", "floor", "mod"})
_FAR_TAIL = 450.0


class Term(NamedTuple):
    """A weight times a product of factors, each of which depends only on the observables of earlier ones."""

    weight: Formula
    factors: tuple[Factor, ...]


class Distribution(ABC):
    """An immutable density, normalised on the ranges of its `observables`.

    Declaring a channel uses only `observables`, `children` and `formulas`; the methods are first called when the
    likelihood is laid out.
    """

    observables: tuple[Observable, ...]
    children: tuple[Self, ...] = ()
    formulas: tuple[Formula, ...] = ()
    """Its own arguments, without its children's."""
    shown_as = ""
    """What messages call it, if not by its class."""

    @abstractmethod
    def density(self) -> Density:
        """The normalised density."""

    @abstractmethod
    def terms(self) -> list[Term]:
        """The density as a sum of products."""

    @abstractmethod
    def arguments(self) -> tuple[Any, ...]:
        """The arguments with which its class makes an equal object. Model files hold these."""

    def never_negative(self) -> Formula:
        """A condition on the parameters that, if it holds, spares a search for negative values."""
        return all_of(child.never_negative() for child in self.children)

    def walk(self) -> Iterator[Self]:
        """This shape and all those inside it."""
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The parameters and observables in its arguments, and in its children's."""
        return (*symbols(self.formulas), *(symbol for child in self.children for symbol in child.symbols))

    @cached_property
    def given(self) -> tuple[Observable, ...]:
        """The observables that it takes as arguments and is no density of, such as a per-event resolution."""
        own = {observable.name for observable in self.observables}
        used = [symbol for symbol in self.symbols if isinstance(symbol, Observable) and symbol.name not in own]
        return distinct_observables(used, repr(self)) if used else ()

    def __copy__(self) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(self.__getstate__())
        return changed

    def __getstate__(self) -> dict[str, Any]:
        cached = cached_property
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached)}

    def __repr__(self) -> str:
        return (
            f"{self.shown_as or type(self).__name__}({', '.join(observable.name for observable in self.observables)})"
        )


class Factor(Distribution):
    """A density of one observable. It defines `curve`, and `area` if that has a closed form."""

    inner: Factor | None = None
    """In a joint density, the factor whose integral is this one's curve."""
    is_smooth = False
    """Whether its curve and slope are known to be continuous at its landmarks."""
    _is_levelled = True

    def __init__(self, observable: Observable) -> None:
        if not isinstance(observable, Observable):
            kind = type(observable).__name__
            raise ModelError(f"the first argument of {type(self).__name__} must be an hp.Observable, not a {kind}")
        self.x, self.observables = observable, (observable,)
        self.requirements: tuple[tuple[str, Formula], ...] = ()

    @abstractmethod
    def curve(self) -> Density:
        """The density at `self.x`, up to a factor."""

    def area(self, lower: Formula, upper: Formula) -> Formula:
        """The integral of the curve."""
        return self.integral(self.curve().value, lower, upper)

    def mass(self, lower: Formula, upper: Formula) -> Formula:
        """The `area`, or for a category the sum of the curve over its values."""
        if isinstance(self.x, Category):
            return self.integral(self.curve().value, lower, upper)
        return self.area(lower, upper)

    @cached_property
    def whole_mass(self) -> Formula:
        """The `mass` in the whole range."""
        mass = self.mass(*self.x.ends)
        if isinstance(mass, External) and not symbols([mass]):  # a fit would repeat the quadrature at every step
            return argument(Graph([mass]).values({})[0, 0])
        return mass

    def landmarks(self) -> Landmarks:
        """Its peaks and kinks."""
        return Landmarks()

    def curve_at(self, place: Formula) -> Density:
        return Density(*(substitute(part, {self.x.name: place}) for part in self.curve()))

    def has_closed_area(self) -> bool:
        """Whether its `area` needs no quadrature, so that its limits may be anything."""
        area = self.area(Symbol("\0from"), Symbol("\0to"))
        return not any(getattr(n.function, "is_quadrature", False) for n in walk([area]) if isinstance(n, External))

    def may_jump(self) -> bool:
        """Whether the curve or its slope may jump: at a break, or at a peak of no width."""
        breaks, peaks = self.landmarks()
        if self.is_smooth or not (breaks or any(constant_value(as_formula(width)) == 0 for _, width in peaks)):
            return False
        return any(isinstance(n, External) or getattr(n, "operation", "") in _ROUGH for n in walk(self.curve()))

    def extent(self) -> tuple[float, float] | None:
        """For a template, the fixed edges beyond which it is 0."""
        return None

    def steps(self) -> tuple[Floats, Floats] | None:
        """For a fixed histogram, its edges and the heights of its curve between them."""
        return None

    def unmoved(self) -> tuple[Factor, Formula, Formula]:
        """The factor, offset and scale such that its curve is that factor's at (x - offset) / scale."""
        return self, ZERO, ONE

    def unlevelled(self) -> Self:
        """A copy without a `_level`, for use beyond the range."""
        plain = copy.copy(self)
        plain._is_levelled = False
        plain.children = tuple(c.unlevelled() if isinstance(c, Factor) else c for c in self.children)
        return plain

    def _level(self, highest: Formula) -> Formula:
        """What to take off an exponent that is at most this in the range, lest the whole area underflow or overflow."""
        return call("frozen", where(abs(highest) > _FAR_TAIL, highest, 0)) if self._is_levelled else ZERO

    def _levelled(self, curve: Density, mode: Formula) -> Density:
        """A curve with one peak, less its `_level`."""
        highest = substitute(curve.exponent, {self.x.name: self._nearest(mode)})
        return Density(curve.factor, curve.exponent - self._level(highest))

    def _nearest(self, place: Formula) -> Formula:
        """The point of the range that is nearest to a place."""
        return minimum(maximum(place, self.x.ends[0]), self.x.ends[1])

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats | None:
        """Random values on the whole real line for these values of `formulas`, if there is a direct way."""
        return None

    def integral(self, integrand: Formula, lower: Formula, upper: Formula) -> Formula:
        """The integral over its observable of something that varies as this shape does; a sum for a category."""
        if isinstance(self.x, Category):
            parts = {value: substitute(integrand, {self.x.name: value}) for value in self.x.values}
            if lower is self.x.ends[0] and upper is self.x.ends[1]:
                return total(parts.values())
            return total(where((lower <= value) & (upper >= value), part, 0) for value, part in parts.items())
        return integral(integrand, self.x, lower, upper, self._guides())

    def _guides(self) -> Landmarks:
        """Where a quadrature starts to divide its range."""
        return Landmarks(tuple(even_breaks(self.x.lower, self.x.upper).tolist())) | self.landmarks()

    def density(self) -> Density:
        return self.curve().scaled(self.normalisation)

    def probability(self, lower: Formula, upper: Formula) -> Formula:
        return self.mass(lower, upper) * self.normalisation

    def terms(self) -> list[Term]:
        return [Term(ONE, (self,))]

    def arguments(self) -> tuple[Any, ...]:
        return (self.x, *self.formulas)

    @cached_property
    def normalisation(self) -> Formula:
        area = self.whole_mass
        # A curve that is negative everywhere must not pass for a density.
        return where(all_of([area > 0, *(test for _, test in self.requirements)]), 1, math.nan) / area

    def _argument(self, name: str, value: Operand, *, may_hold_x: bool = False) -> Formula:
        """Check and register an argument. The result is for use in `curve` and `area`."""
        self.formulas += (checked_argument(self, name, value, self.x, may_hold_x=may_hold_x),)
        return marked(self.formulas[-1])

    def _positive(self, name: str, value: Operand) -> Formula:
        formula = self._argument(name, value)
        if (number := constant_value(self.formulas[-1])) is not None and number <= 0:
            raise ModelError(f"{name} of {self!r} must be positive, not {number:g}")
        self.requirements += ((f"{name} is not positive", formula > 0),)
        return formula

    def _arguments(self, name: str, values: Iterable[Operand]) -> list[Formula]:
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise ModelError(f"the {name}s of {self!r} must be a list, not {type(values).__name__}")
        return [self._argument(f"{name} {index}", value) for index, value in enumerate(values)]

    def _need_finite_range(self) -> None:
        if not self.x.is_finite:
            raise ModelError(f"{self!r} needs an observable with a finite range")


def checked_argument(shape: Distribution, name: str, value: Operand, x: Observable, *, may_hold_x: bool) -> Formula:
    formula = value if isinstance(value, Formula) else as_formula(finite(value, f"{name} of {shape!r}"))
    for symbol in symbols([formula]):
        if not isinstance(symbol, (Parameter, Observable)):
            raise ModelError(
                f"{name} of {shape!r} holds {symbol.name!r}, which is neither a parameter nor an observable"
            )
        if symbol.name == x.name and not (may_hold_x and isinstance(symbol, Observable)):
            raise ModelError(f"{name} of {shape!r} cannot depend on {symbol.name!r}, the shape's own observable")
    return formula


def marked(formula: Formula) -> Formula:
    """A user's formula, with its largest parts that hold no observable, table or integral marked as arguments."""
    if not formula.operands:
        return formula if isinstance(formula, Observable) else argument(formula)
    if all(isinstance(source, Parameter) for source in sources_of(formula)):
        return argument(formula)
    kept: dict[int, Formula] = {}
    for node in walk([formula]):
        if isinstance(node, Observable):
            kept[id(node)] = node
        elif isinstance(node, External) or not kept.keys().isdisjoint(map(id, node.operands)):
            operands = [kept[id(o)] if id(o) in kept else argument(o) for o in node.operands]
            if isinstance(node, Call) and node.operation == "pow" and small_whole_number(node.operands[1]) is not None:
                operands[1] = node.operands[1]  # stays in the code, where it becomes a product
            kept[id(node)] = node.with_operands(operands)
        elif isinstance(node, Call) and node.operation == "frozen":  # marking it would give it a derivative
            kept[id(node)] = Call("frozen", (argument(node.operands[0]),))
    return kept[id(formula)] if id(formula) in kept else argument(formula)


def one_or_more(given: Any) -> tuple[Any, ...]:
    """An argument that is one value or a list of them."""
    return tuple(given) if isinstance(given, list | tuple) or np.ndim(given) else (given,)


def depends_on(formula: Formula, observable: Observable) -> bool:
    return observable.name in [other.name for other in sources_of(formula) if isinstance(other, Observable)]


def names_of(observables: Sequence[Observable]) -> list[str]:
    return sorted(observable.name for observable in observables)


def landmarks_in(formula: Formula, x: Observable) -> Landmarks:
    """The likely places of narrow peaks, steps and kinks: what `x` is compared with or offset by, and tables' knots."""
    places: dict[int, Formula] = {}
    breaks: set[float] = set()

    def is_x(node: Formula) -> bool:
        return isinstance(node, Observable) and node.name == x.name

    for node in walk([formula]):
        if isinstance(node, External) and isinstance(node.function, Table) and is_x(node.operands[0]):
            breaks.update(node.function.knots.tolist())
        elif isinstance(node, External):  # a histogram of several observables
            for axis, degree in enumerate(getattr(node.function, "degrees", ())):
                if degree < 2 and is_x(node.operands[axis]):
                    breaks.update(node.function.edges(axis).tolist())
        elif isinstance(node, Call) and node.operation in ("sub", "less", "less_equal", "min", "max"):
            for one, other in (node.operands, node.operands[::-1]):
                if is_x(one) and not depends_on(other, x):
                    places[id(other)] = other
    return Landmarks(tuple(sorted(breaks)), tuple((place, 0) for place in places.values())[:_MAX_LANDMARKS])
