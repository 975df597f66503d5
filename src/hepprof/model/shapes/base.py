"""Shapes as users see them: evaluated, sampled and multiplied."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.functions import where
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula
from hepprof.model.checks import tuple_of
from hepprof.model.observables import distinct_observables, observables_in
from hepprof.model.shapes import queries
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of
from hepprof.model.shapes.distribution import Distribution, Factor, Term, landmarks_in, names_of
from hepprof.model.shapes.queries import Points, Values


class Shape(Distribution):
    """The base of all shapes: an immutable density, normalised on the ranges of its observables.

    `a * b` is the product over different observables; `acceptance * a` is normalised anew.

    Attributes:
        observables: The observables that it is a density of.
        given: The observables that it only takes as arguments, such as a per-event resolution.
    """

    __array_ufunc__ = None
    has_moving_ends = False
    children: tuple[Shape, ...] = ()

    def with_children(self, children: Sequence[Shape]) -> Shape:
        """A copy made of other shapes of the same observables."""
        changed = copy.copy(self)
        changed.children = tuple(children)
        return changed

    def replacing(self, old: Shape, new: Shape) -> Shape:
        """The shape with `new` wherever the object `old` was; itself if that is nowhere."""
        if self is old:
            return new
        children = tuple(child.replacing(old, new) for child in self.children)
        return self if children == self.children else self.with_children(children)

    def support(self) -> Formula:
        """A condition on observables. Where it fails the density is 0, and a channel leaves the events out."""
        conditions = [] if isinstance(self, Factor) else [child.support() for child in self.children]
        return ONE if not conditions or any(own is ONE for own in conditions) else reduce(Formula.__or__, conditions)

    def pdf(self, x: Points, values: Values = None) -> Floats:
        """The density at some points; 0 outside the range.

        Args:
            x: A number or an array; a dict of them by name if several observables are involved.
            values: Parameter values by name, such as `fit.values`. The others have their start values.

        Returns:
            An array of the shape of `x`.
        """
        return queries.pdf(self, x, values)

    def cdf(self, x: Points, values: Values = None) -> Floats:
        """The probability that each observable lies between the lower end of its range and `x`.

        Args:
            x: A number or an array; a dict of them by name if several observables are involved.
            values: Parameter values by name. The others have their start values.

        Returns:
            An array of the shape of `x`.
        """
        return queries.cdf(self, x, values)

    def sample(
        self,
        size: int,
        seed: int | np.random.Generator | None = None,
        values: Values = None,
        given: Mapping[str, ArrayLike] | None = None,
    ) -> dict[str, Floats]:
        """Random events from the shape.

        Args:
            size: The number of events.
            seed: A seed or a NumPy generator. Without one, each call gives other events.
            values: Parameter values by name. The others have their start values.
            given: A column for each observable that the shape only takes as an argument.

        Returns:
            A column for each observable by name, as a channel takes them.
        """
        return queries.sample(self, size, seed, values, given)

    def __mul__(self, other: Shape | Formula) -> Shape:
        if isinstance(other, Shape) and not (
            len(other.observables) == 1 and names_of(other.observables) == names_of(self.observables)
        ):
            return Product([self, other])
        return Acceptance(self, other)

    __rmul__ = __mul__

    def __add__(self, other: object) -> Shape:
        raise ModelError("shapes are added with hp.shapes.Sum([a, b], [fraction]), or as components of a channel")


class Univariate(Factor, Shape):
    """A shape of one observable."""

    children: tuple[Shape, ...] = ()


class Product(Shape):
    """A product of shapes of different observables. One may take another's observable as an argument.

    Args:
        shapes: The factors. `a * b` is short for `Product([a, b])`.
    """

    def __init__(self, shapes: Sequence[Shape]) -> None:
        given = tuple_of(shapes, Shape, "the shapes of a Product")
        self.children = tuple(part for s in given for part in (s.children if isinstance(s, Product) else [s]))
        self.observables = tuple(observable for shape in self.children for observable in shape.observables)
        if not self.children or len(set(names_of(self.observables))) < len(self.observables):
            raise ModelError(
                f"a Product needs shapes of different observables, not {list(self.children)}; "
                "multiply two shapes of one observable with each other first"
            )
        self._in_order()

    def _in_order(self) -> list[Shape]:
        """Each shape after those whose observables it takes."""
        ordered: list[Shape] = []
        waiting = list(self.children)
        while waiting:
            open_names = {observable.name for shape in waiting for observable in shape.observables}
            ready = [shape for shape in waiting if open_names.isdisjoint(names_of(shape.given))]
            if not ready:
                raise ModelError(
                    f"{waiting} take each other's observables as arguments, so their product is no density"
                )
            ordered += ready
            waiting = [shape for shape in waiting if shape not in ready]
        return ordered

    def arguments(self) -> tuple[Any, ...]:
        return (self.children,)

    def support(self) -> Formula:
        return all_of(shape.support() for shape in self.children)

    def density(self) -> Density:
        return reduce(Density.times, (shape.density() for shape in self.children))

    def terms(self) -> list[Term]:
        return [
            Term(reduce(Formula.__mul__, (t.weight for t in terms), ONE), tuple(f for t in terms for f in t.factors))
            for terms in product(*(shape.terms() for shape in self._in_order()))
        ]


class Acceptance(Univariate):
    """A shape of one observable times an `efficiency`, normalised anew. That is a formula or another shape.

    Args:
        shape: The shape before the acceptance.
        efficiency: A formula or a shape of the same observable. Its scale does not matter.
    """

    def __init__(self, shape: Shape, efficiency: Formula | Shape) -> None:
        if not isinstance(shape, Shape) or len(shape.observables) != 1:
            raise ModelError(
                f"an acceptance multiplies a shape of one observable, not {shape!r}; "
                "write (acceptance * shape) * other_shape"
            )
        super().__init__(shape.observables[0])
        if simulated := [s for part in (shape, efficiency) if isinstance(part, Shape) for s in on_simulation(part)]:
            raise ModelError(
                f"{simulated[0]!r} is normalised on a simulation, so put the acceptance into its expression"
            )
        if any(s.has_moving_ends for part in (shape, efficiency) if isinstance(part, Shape) for s in part.walk()):
            raise ModelError("the ends of a Truncated shape follow parameters, so put the acceptance inside it")
        self._efficiency: Formula = ONE
        if isinstance(efficiency, Shape):
            self.children = (shape, efficiency)
            used = distinct_observables([self.x, *efficiency.observables], repr(self))
        else:
            self.children = (shape,)
            self._efficiency = self._argument("the efficiency", efficiency, may_hold_x=True)
            used = tuple(o for o in observables_in(self.formulas) if o.name == self.x.name)[:1]
        if len(used) != 1:
            raise ModelError(
                f"the acceptance of {shape!r} must be a function of {self.x.name!r}; "
                "a yield goes into hp.Component(name, shape, events)"
            )

    def arguments(self) -> tuple[Any, ...]:
        return (*self.children, *self.formulas)

    def support(self) -> Formula:
        return all_of(shape.support() for shape in self.children)

    def curve(self) -> Density:
        return reduce(Density.times, map(_unnormalised, self.children)).scaled(self._efficiency)

    def landmarks(self) -> Landmarks:
        inner = (f.landmarks() for shape in self.children for term in shape.terms() for f in term.factors)
        return reduce(Landmarks.__or__, inner, landmarks_in(self._efficiency, self.x))

    def never_negative(self) -> Formula:
        return ZERO if self.formulas else super().never_negative()


def on_simulation(shape: Shape) -> list[Shape]:
    """The shapes in it that are normalised on a simulated sample."""
    return [part for part in shape.walk() if getattr(part, "simulation", None) is not None]


def _unnormalised(shape: Shape) -> Density:
    """The density up to a factor, which spares an integral that would cancel."""
    if not isinstance(shape, Univariate) or shape.given:
        return shape.density()
    tests = [test for _, test in shape.requirements]
    return shape.curve().scaled(where(all_of(tests), 1, math.nan)) if tests else shape.curve()
