"""Weighted sums of shapes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hepprof.errors import ModelError
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, as_formula, symbols
from hepprof.formula.structure import argument
from hepprof.model.checks import finite, tuple_of
from hepprof.model.observables import Category, Observable, distinct_observables, observables_in
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.base import Shape
from hepprof.model.shapes.curves import landmarks_of
from hepprof.model.shapes.density import ONE, Density, all_of, mixture, total
from hepprof.model.shapes.distribution import Term, marked, names_of
from hepprof.model.shapes.links import chain_of
from hepprof.model.shapes.marginals import marginal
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
        fractions: The share of each shape but the last: numbers, or formulas of parameters and of other observables.
    """

    def __init__(self, shapes: Sequence[Shape], fractions: Sequence[Operand]) -> None:
        self.children = tuple_of(shapes, Shape, "the shapes of a Sum")
        given = tuple_of(fractions, object, "the fractions of a Sum")
        if len(given) != len(self.children) - 1:
            raise ModelError(
                f"a Sum needs one fraction fewer than it has shapes, not {len(given)} for {len(self.children)}"
            )
        self.observables = common_observables(self.children, "a Sum")
        what = "a fraction of a Sum"
        self.formulas = tuple(f if isinstance(f, Formula) else as_formula(finite(f, what)) for f in given)
        for symbol in symbols(self.formulas):
            if not isinstance(symbol, Parameter | Observable):
                raise ModelError(f"{what} holds {symbol.name!r}, which is neither a parameter nor an observable")
            if symbol.name in names_of(self.observables):
                raise ModelError(f"{what} cannot depend on {symbol.name!r}, the shapes' own observable")
        weights = [marked(fraction) for fraction in self.formulas]
        self._weights = [*weights, 1 - total(weights)]

    def terms(self) -> list[Term]:
        # The weight of a term is the same for all events, so fractions that are not make one factor of the whole.
        return self._chain if observables_in(self.formulas) else super().terms()

    @cached_property
    def _chain(self) -> list[Term]:
        arguments = [symbol for symbol in self.symbols if symbol.name not in names_of(self.observables)]
        return [Term(ONE, tuple(reversed(chain_of(self, arguments))))]

    @property
    def order(self) -> Sequence[Observable]:
        return sorted(self.observables, key=lambda x: isinstance(x, Category))

    def integrated(self, ends: Sequence[tuple[Formula, Formula]]) -> Density:
        if not ends:
            return self.density()
        region = {x.name: [own] for x, own in zip(self.order, ends, strict=False) if own != x.ends}
        kept = names_of(self.order[len(ends) :])
        return Density(total(w * marginal(s, region, kept) for s, w in zip(self.children, self._weights, strict=True)))

    def landmarks_along(self, x: Observable) -> Landmarks:
        breaks, peaks = landmarks_of(super().terms(), x)
        earlier = set(names_of(self.order[: self.order.index(x)]))
        names = (names_of(observables_in(map(as_formula, peak))) for peak in peaks)
        return Landmarks(breaks, tuple(peak for peak, own in zip(peaks, names, strict=True) if earlier.isdisjoint(own)))


def common_observables(shapes: Sequence[Shape], owner: str) -> tuple[Observable, ...]:
    observables = distinct_observables((x for shape in shapes for x in shape.observables), owner)
    for shape in shapes:
        if len(shape.observables) != len(observables):
            raise ModelError(
                f"each shape of {owner} must be a density of {listing(names_of(observables))}; {shape!r} is not"
            )
    return observables


def summands(shape: Shape) -> list[Term]:
    """Like its `terms`, but with weights that may differ from event to event."""
    if not isinstance(shape, Mixture):
        return shape.terms()
    pairs = zip(shape.children, shape._weights, strict=True)
    return [Term(weight * term.weight, term.factors) for child, weight in pairs for term in summands(child)]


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
