"""What every shape can do, and what a shape of one observable must define."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.functions import where
from hepprof.formula.integrate.integral import Landmarks, integral
from hepprof.formula.integrate.quadrature import even_breaks
from hepprof.formula.nodes import Formula, Operand, Symbol, as_formula, constant_value, symbols
from hepprof.formula.structure import with_arguments
from hepprof.model.checks import finite
from hepprof.model.observables import Observable, distinct_observables, observables_in
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ONE, Density, all_of

Points = ArrayLike | Mapping[str, ArrayLike]
Values = Mapping[str, float] | None


class Term(NamedTuple):
    """A weight times a product of shapes, each of which depends only on the observables of earlier ones."""

    weight: Formula
    factors: tuple[Univariate, ...]


class Shape(ABC):
    """An immutable density, normalised on the ranges of its `observables`.

    `a * b` is the product over different observables; `acceptance * a` is normalised anew. Declaring a channel
    uses only `observables`, `children` and `formulas`; the other hooks are first called when it is laid out.
    """

    __array_ufunc__ = None
    observables: tuple[Observable, ...]
    children: tuple[Shape, ...] = ()
    formulas: tuple[Formula, ...] = ()
    """Its own arguments, without its children's."""

    @abstractmethod
    def density(self) -> Density:
        """The normalised density."""

    @abstractmethod
    def terms(self) -> list[Term]:
        """The density as a sum of products."""

    def never_negative(self) -> Formula:
        """A condition on the parameters that, if it holds, spares a search for negative values."""
        return all_of(child.never_negative() for child in self.children)

    def with_children(self, children: Sequence[Shape]) -> Shape:
        """A copy made of other shapes of the same observables."""
        changed = copy.copy(self)
        changed.children = tuple(children)
        return changed

    def walk(self) -> Iterator[Shape]:
        """This shape and all those inside it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def replacing(self, old: Shape, new: Shape) -> Shape:
        """The shape with `new` wherever the object `old` was; itself if that is nowhere."""
        if self is old:
            return new
        children = tuple(child.replacing(old, new) for child in self.children)
        return self if children == self.children else self.with_children(children)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The parameters and observables in its arguments, and in its children's."""
        return (*symbols(self.formulas), *(symbol for child in self.children for symbol in child.symbols))

    @cached_property
    def given(self) -> tuple[Observable, ...]:
        """The observables that it takes as arguments and is no density of, such as a per-event resolution."""
        own = {observable.name for observable in self.observables}
        used = (symbol for symbol in self.symbols if isinstance(symbol, Observable) and symbol.name not in own)
        return distinct_observables(used, repr(self))

    def pdf(self, x: Points, values: Values = None) -> Floats:
        """The density at `x`, which is a dict by name if several observables are involved; 0 outside the range.

        Parameters that `values` does not name have their start values.
        """
        from hepprof.model.shapes.queries import pdf

        return pdf(self, x, values)

    def cdf(self, x: Points, values: Values = None) -> Floats:
        """The probability that each observable lies between the lower end of its range and `x`."""
        from hepprof.model.shapes.queries import cdf

        return cdf(self, x, values)

    def sample(
        self,
        size: int,
        seed: int | np.random.Generator | None = None,
        values: Values = None,
        given: Mapping[str, ArrayLike] | None = None,
    ) -> dict[str, Floats]:
        """Random events by observable, as a channel takes them. `given` has the columns of `self.given`."""
        from hepprof.model.shapes.queries import sample

        return sample(self, size, seed, values, given)

    def __mul__(self, other: Shape | Formula) -> Shape:
        from hepprof.model.shapes.combined import multiplied

        return multiplied(self, other)

    __rmul__ = __mul__

    def __add__(self, other: object) -> Shape:
        raise ModelError("shapes are added with hp.shapes.Sum([a, b], [fraction]), or as components of a channel")

    def __copy__(self) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(self.__getstate__())
        return changed

    def __getstate__(self) -> dict[str, Any]:
        cached = cached_property
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(observable.name for observable in self.observables)})"


class Univariate(Shape):
    """A shape of one observable. It defines `curve`, and `area` if that has a closed form."""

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

    def landmarks(self) -> Landmarks:
        """Its peaks and kinks."""
        return Landmarks()

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats | None:
        """Random values on the whole real line for these values of `formulas`, if there is a direct way."""
        return None

    def integral(self, integrand: Formula, lower: Formula, upper: Formula) -> Formula:
        """The integral over its observable of something that varies as this shape does."""
        grid = Landmarks(tuple(even_breaks(self.x.lower, self.x.upper)))
        return integral(integrand, self.x, lower, upper, grid | self.landmarks())

    def density(self) -> Density:
        return self.curve().scaled(self.normalisation)

    def probability(self, lower: Formula, upper: Formula) -> Formula:
        return self.area(lower, upper) * self.normalisation

    def terms(self) -> list[Term]:
        return [Term(ONE, (self,))]

    @cached_property
    def normalisation(self) -> Formula:
        area = self.area(*self.x.ends)
        # A curve that is negative everywhere must not pass for a density.
        return where(all_of([area > 0, *(test for _, test in self.requirements)]), 1, math.nan) / area

    def _argument(self, name: str, value: Operand, *, may_hold_x: bool = False) -> Formula:
        """Check and register an argument. The result is for use in `curve` and `area`."""
        what = f"{name} of {self!r}"
        formula = as_formula(value if isinstance(value, Formula) else finite(value, what))
        for symbol in symbols([formula]):
            if not isinstance(symbol, Parameter | Observable):
                raise ModelError(f"{what} holds {symbol.name!r}, which is neither a parameter nor an observable")
            if symbol.name == self.x.name and not (may_hold_x and isinstance(symbol, Observable)):
                raise ModelError(f"{what} cannot depend on {symbol.name!r}, the shape's own observable")
        self.formulas += (formula,)
        return marked(formula)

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


def marked(formula: Formula) -> Formula:
    """A user's formula, with its parameters and numbers kept out of generated code."""
    return with_arguments(formula, lambda symbol: isinstance(symbol, Observable))


def depends_on(formula: Formula, observable: Observable) -> bool:
    return any(other.name == observable.name for other in observables_in([formula]))
