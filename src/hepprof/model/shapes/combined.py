"""Weighted sums of shapes."""

from collections.abc import Sequence
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.formula.structure import argument
from hepprof.model.checks import finite, tuple_of
from hepprof.model.observables import distinct_observables
from hepprof.model.parameters import only_parameters
from hepprof.model.shapes.base import Shape
from hepprof.model.shapes.density import Density, all_of, mixture, total
from hepprof.model.shapes.distribution import Term, marked, names_of
from hepprof.tables import listing


class Mixture(Shape):
    """Shapes of the same observables times any weights, so not normalised: a channel's expected density."""

    def __init__(self, shapes: Sequence[Shape], weights: Sequence[Formula]) -> None:
        self.children, self.formulas, self.observables = tuple(shapes), tuple(weights), shapes[0].observables
        self._weights = [argument(weight) for weight in weights]

    def arguments(self) -> tuple[Any, ...]:
        return self.children, self.formulas

    def density(self) -> Density:
        return mixture([shape.density() for shape in self.children], self._weights)

    def terms(self) -> list[Term]:
        pairs = zip(self.children, self._weights, strict=True)
        return [Term(weight * term.weight, term.factors) for shape, weight in pairs for term in shape.terms()]

    def never_negative(self) -> Formula:
        return all_of([super().never_negative(), *(weight >= 0 for weight in self._weights)])


class Sum(Mixture):
    """A mixture of shapes of the same observables. The last shape takes what the `fractions` leave.

    Args:
        shapes: The shapes, each normalised by itself.
        fractions: The share of each shape but the last: numbers or formulas of parameters.
    """

    def __init__(self, shapes: Sequence[Shape], fractions: Sequence[Operand]) -> None:
        self.children = tuple_of(shapes, Shape, "the shapes of a Sum")
        given = tuple_of(fractions, object, "the fractions of a Sum")
        if len(given) != len(self.children) - 1:
            raise ModelError(
                f"a Sum needs one fraction fewer than it has shapes, not {len(given)} for {len(self.children)}"
            )
        self.observables = distinct_observables((o for shape in self.children for o in shape.observables), "a Sum")
        for shape in self.children:
            if len(shape.observables) != len(self.observables):
                raise ModelError(
                    f"each shape of a Sum must be a density of {listing(names_of(self.observables))}; {shape!r} is not"
                )
        what = "a fraction of a Sum"
        self.formulas = tuple(
            only_parameters(f if isinstance(f, Formula) else as_formula(finite(f, what)), what) for f in given
        )
        weights = [argument(fraction) for fraction in self.formulas]
        self._weights = [*weights, 1 - total(weights)]


class Scaled(Shape):
    """A shape times a `factor` of parameters, so not normalised. Unlike a yield, the factor may hold integrals."""

    def __init__(self, shape: Shape, factor: Formula) -> None:
        self.children, self.formulas, self.observables = (shape,), (factor,), shape.observables
        self._factor = marked(factor)

    def arguments(self) -> tuple[Any, ...]:
        return (*self.children, *self.formulas)

    def density(self) -> Density:
        return self.children[0].density().scaled(self._factor)

    def terms(self) -> list[Term]:
        return [Term(self._factor * term.weight, term.factors) for term in self.children[0].terms()]

    def never_negative(self) -> Formula:
        return all_of([super().never_negative(), self._factor >= 0])
