"""The choice of a function as a discrete nuisance parameter (Dauncey, Kenzie, Wardle and Davies, arXiv:1408.6865)."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.nodes import Symbol, symbols
from hepprof.model.checks import checked_name, copy_with, finite
from hepprof.model.model import Model
from hepprof.model.parameters import Choice
from hepprof.model.parametric.channel import ParametricChannel
from hepprof.model.parts import Part
from hepprof.model.shapes.base import Shape
from hepprof.model.shapes.distribution import names_of
from hepprof.model.shapes.queries import Points, Values
from hepprof.tables import listing

P = TypeVar("P", bound=Part)
Penalty = float | Literal["p-value"]


class Envelope(Shape):
    """One of several `functions`, by name: whichever fits best once each has paid for its free parameters.

    Args:
        name: The name of the choice, a discrete parameter. Envelopes of one name share it.
        functions: The candidate shapes by name, all of the same observables.
        penalty: What is added to -2 ln L for each free parameter of the chosen function: 1 by default, 2 for
            Akaike's criterion, or 0. For binned data, `"p-value"` is the exact correction that 1 approximates.
    """

    def __init__(self, name: str, functions: Mapping[str, Shape], penalty: Penalty = 1.0) -> None:
        owner = f"envelope {checked_name(name, 'envelope')!r}"
        if not isinstance(functions, Mapping) or not functions:
            raise ModelError(f"{owner} needs its functions as a dict of shapes by name")
        for label, shape in functions.items():
            if not isinstance(shape, Shape) or any(isinstance(inner, Envelope) for inner in shape.walk()):
                raise ModelError(f"function {label!r} of {owner} must come from hp.shapes, and hold no other envelope")
        self.name, self.children = name, tuple(functions.values())
        self.observables = self.children[0].observables
        for label, shape in functions.items():
            if names_of(shape.observables) != names_of(self.observables):
                raise ModelError(
                    f"function {label!r} of {owner} must be a density of {listing(names_of(self.observables))}"
                )
        if penalty != "p-value" and finite(penalty, f"the penalty of {owner}, unless it is 'p-value',") < 0:
            raise ModelError(f"the penalty of {owner} cannot be negative")
        options = tuple(checked_name(label, "function") for label in functions)
        self.choice = Choice(name, 0, options=options, penalty=penalty)
        self.formulas = (self.choice,)

    @property
    def functions(self) -> dict[str, Shape]:
        """The candidate shapes by name."""
        return dict(zip(self.choice.options, self.children, strict=True))

    def chosen(self, values: Mapping[str, float | str] | None) -> Shape:
        """One of the functions.

        Args:
            values: Parameter values, in which the envelope's name picks a function by name or position.

        Returns:
            That function, or else the first.
        """
        return self.children[self.choice.position((values or {}).get(self.name, 0))]

    def arguments(self) -> tuple[Any, ...]:
        return self.name, self.functions, self.choice.penalty

    def density(self) -> NoReturn:
        raise ModelError(f"envelope {self.name!r} has no density until one of its functions is chosen")

    def terms(self) -> NoReturn:
        self.density()

    def pdf(self, x: Points, values: Values = None) -> Floats:
        shape = self.chosen(values)
        return shape.pdf(x, _only_of(shape, values))

    def cdf(self, x: Points, values: Values = None) -> Floats:
        shape = self.chosen(values)
        return shape.cdf(x, _only_of(shape, values))

    def sample(
        self,
        size: int,
        seed: int | np.random.Generator | None = None,
        values: Values = None,
        given: Mapping[str, ArrayLike] | None = None,
    ) -> dict[str, Floats]:
        shape = self.chosen(values)
        return shape.sample(size, seed, _only_of(shape, values), given)

    def __repr__(self) -> str:
        return f"Envelope({self.name!r})"


def _only_of(shape: Shape, values: Values) -> dict[str, float]:
    names = {symbol.name for symbol in shape.symbols}
    return {name: value for name, value in (values or {}).items() if name in names}


def envelopes_in(part: Part) -> list[Envelope]:
    shapes = part.shapes() if isinstance(part, ParametricChannel) else ()
    return list(dict.fromkeys(shape for shape in shapes if isinstance(shape, Envelope)))


def with_choices(part: P, values: Mapping[str, float | str]) -> P:
    """The part with each envelope replaced by the function that `values` names."""
    for envelope in envelopes_in(part):
        assert isinstance(part, ParametricChannel)
        part = part.replacing(envelope, envelope.chosen(values))
        part = copy_with(part, expectation=replace(part.expectation, is_chosen=True))
    return part


def resolved(model: Model, values: Mapping[str, float | str] | None = None) -> Model:
    """The model without envelopes: each is the function that `values` names, or else its start."""
    if not model.choices:
        return model
    chosen = {name: (values or {}).get(name, choice.value) for name, choice in model.choices.items()}
    return model.with_parts([with_choices(part, chosen) for part in model.parts])


def names_outside_envelopes(part: Part) -> set[str]:
    """The parameters that a part depends on whichever functions are chosen."""

    def outside(shape: Shape) -> Iterator[Symbol]:
        yield from symbols(shape.formulas)
        for child in () if isinstance(shape, Envelope) else shape.children:
            yield from outside(child)

    if not isinstance(part, ParametricChannel):
        return part.parameter_names()
    return {s.name for c in part.components for s in (*symbols([c.events]), *outside(c.shape))}
