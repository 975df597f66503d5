"""Shapes made of other shapes."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

from hepprof.errors import ModelError
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Operand, as_formula
from hepprof.formula.structure import argument
from hepprof.model.checks import finite, tuple_of
from hepprof.model.observables import Observable, distinct_observables, observables_in
from hepprof.model.parameters import only_parameters
from hepprof.model.shapes.base import Shape, Term, Univariate
from hepprof.model.shapes.custom import landmarks_in
from hepprof.model.shapes.density import ONE, ZERO, Density, all_of, mixture, total
from hepprof.tables import listing


def names_of(observables: Sequence[Observable]) -> list[str]:
    return sorted(observable.name for observable in observables)


class Mixture(Shape):
    """Shapes of the same observables times any weights, so not normalised: a channel's expected density."""

    def __init__(self, shapes: Sequence[Shape], weights: Sequence[Formula]) -> None:
        self.children, self.formulas, self.observables = tuple(shapes), tuple(weights), shapes[0].observables
        self._weights = [argument(weight) for weight in weights]

    def density(self) -> Density:
        return mixture([shape.density() for shape in self.children], self._weights)

    def terms(self) -> list[Term]:
        pairs = zip(self.children, self._weights, strict=True)
        return [Term(weight * term.weight, term.factors) for shape, weight in pairs for term in shape.terms()]

    def never_negative(self) -> Formula:
        return all_of([super().never_negative(), *(weight >= 0 for weight in self._weights)])


class Sum(Mixture):
    """A mixture of shapes of the same observables. The last shape takes what the `fractions` leave."""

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


class Product(Shape):
    """A product of shapes of different observables. One may take another's observable as an argument."""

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

    def density(self) -> Density:
        return reduce(Density.times, (shape.density() for shape in self.children))

    def terms(self) -> list[Term]:
        return [
            Term(reduce(Formula.__mul__, (t.weight for t in terms), ONE), tuple(f for t in terms for f in t.factors))
            for terms in product(*(shape.terms() for shape in self._in_order()))
        ]


class Acceptance(Univariate):
    """A shape of one observable times an `efficiency`, normalised anew. That is a formula or another shape."""

    def __init__(self, shape: Shape, efficiency: Formula | Shape) -> None:
        if not isinstance(shape, Shape) or len(shape.observables) != 1:
            raise ModelError(
                f"an acceptance multiplies a shape of one observable, not {shape!r}; "
                "write (acceptance * shape) * other_shape"
            )
        super().__init__(shape.observables[0])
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

    def curve(self) -> Density:
        return reduce(Density.times, (shape.density() for shape in self.children)).scaled(self._efficiency)

    def landmarks(self) -> Landmarks:
        inner = (f.landmarks() for shape in self.children for term in shape.terms() for f in term.factors)
        return reduce(Landmarks.__or__, inner, landmarks_in(self._efficiency, self.x))

    def never_negative(self) -> Formula:
        return ZERO if self.formulas else super().never_negative()


def multiplied(shape: Shape, other: Shape | Formula) -> Shape:
    if isinstance(other, Shape) and not (
        len(other.observables) == 1 and names_of(other.observables) == names_of(shape.observables)
    ):
        return Product([shape, other])
    return Acceptance(shape, other)
