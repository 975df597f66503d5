"""The factors of a joint density whose owner knows its integrals."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.integrate.integral import Landmarks
from hepprof.formula.nodes import Formula, Symbol
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.base import Univariate
from hepprof.model.shapes.density import Density
from hepprof.model.shapes.distribution import Factor

_END = Symbol("\0end")
_HALVINGS = 30


class Integrable(Protocol):
    """A density of the observables in `order`, which has any categories last."""

    @property
    def order(self) -> Sequence[Observable]: ...

    def integrated(self, ends: Sequence[tuple[Formula, Formula]]) -> Density:
        """The density of the later observables, with the first ones integrated between these ends."""

    def landmarks_along(self, x: Observable) -> Landmarks: ...


def chain_of(owner: Integrable, arguments: Sequence[Symbol], kind: "type[Link] | None" = None) -> list[Factor]:
    """A factor for each observable. `arguments` are the parameters and the given observables."""
    links: list[Factor] = []
    for index in range(len(owner.order)):
        links.append((kind or Link)(owner, index, links[-1] if links else None, arguments))
    return links


class Link(Univariate):
    """One observable's density given the later ones, with the earlier ones integrated out."""

    def __init__(self, owner: Any, index: int, inner: Factor | None, arguments: Sequence[Symbol]) -> None:
        super().__init__(owner.order[index])
        self.owner, self.inner, self._earlier = owner, inner, [x.ends for x in owner.order[:index]]
        self._symbols: list[Symbol] = list({s.name: s for s in (*arguments, *owner.order[index + 1 :])}.values())
        self.formulas = tuple(self._symbols)

    def curve(self) -> Density:
        if self.inner is not None and isinstance(self.inner.x, Category):
            return Density(self.inner.whole_mass)
        density: Density = self.owner.integrated(self._earlier)
        return density

    def area(self, lower: Formula, upper: Formula) -> Formula:
        area: Formula = self.owner.integrated([*self._earlier, (lower, upper)]).value
        return area

    def landmarks(self) -> Landmarks:
        found: Landmarks = self.owner.landmarks_along(self.x)
        return found

    @cached_property
    def _cumulative(self) -> Graph | None:
        return Graph([self.area(self.x.ends[0], _END)]) if self.x.is_finite and self.has_closed_area() else None

    def draw(self, random: np.random.Generator, size: int, *arguments: Any) -> Floats | None:
        if (graph := self._cumulative) is None:
            return None
        named = {symbol.name: value for symbol, value in zip(self._symbols, arguments, strict=True)}
        lower, width = np.full(size, self.x.lower), self.x.upper - self.x.lower
        wanted = random.random(size) * graph.values(named | {_END.name: lower + width}, "compiled")[0]
        for _ in range(_HALVINGS):
            width /= 2
            lower += width * (graph.values(named | {_END.name: lower + width}, "compiled")[0] < wanted)
        return np.where(wanted > 0, lower + width * random.random(size), np.nan)

    def __repr__(self) -> str:
        return repr(self.owner)
