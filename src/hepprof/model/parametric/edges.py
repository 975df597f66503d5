"""The jumps and kinks of a density that parameters move. -ln L is not smooth where one of them passes an event."""

import math
import operator
from collections.abc import Iterator, Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import at_rows, table
from hepprof.formula.nodes import Call, Formula, walk
from hepprof.model.observables import Category, Observable, observables_in
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.parametric.channel import Expectation
from hepprof.model.shapes.base import Shape

_SWITCHES = frozenset({"less", "less_equal", "min", "max", "abs", "sign"})
_PROBES, _TRIED = 256, 6
_STEP = 1e-6  # of the parameter, relative to its size


class Edge(NamedTuple):
    """A place where a component's density jumps, or else its slope does. The `side` changes its sign there.

    Integrals have exact derivatives by an edge that `is_end` of a shape, but not by one within a formula.
    """

    parameter: Parameter
    side: Graph
    is_jump: bool
    is_end: bool
    component: str

    def beyond(self, values: Mapping[str, object], size: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(table(self.side, values, size, "numpy")[0] > 0)

    def passes(self, values: Mapping[str, float], columns: Mapping[str, Floats]) -> tuple[Indices, Floats]:
        """The rows that it passes within the parameter's bounds, and the parameter's value when it does."""
        name, size, grid = self.parameter.name, len(next(iter(columns.values()))), _grid(self.parameter)
        sides = np.array([self.beyond({**values, **columns, name: value}, size) for value in grid])
        steps, rows = np.nonzero(sides[1:] != sides[:-1])
        low, high, named = grid[steps], grid[steps + 1], {**values, **at_rows(columns, rows)}
        for _ in range(55 if len(rows) else 0):
            middle = (low + high) / 2
            is_before = self.beyond(named | {name: middle}, len(rows)) == sides[steps, rows]
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        return rows, high


def _grid(parameter: Parameter) -> Floats:
    """Values within its bounds, at all distances from its start."""
    distances = (abs(parameter.value) or 1.0) * 2.0 ** np.arange(-12, 13)
    even = np.linspace(*parameter.limits, 17) if np.isfinite(parameter.limits).all() else np.empty(0)
    return np.unique(np.r_[parameter.value - distances, parameter.value + distances, even].clip(*parameter.limits))


@lru_cache(maxsize=1024)
def edges_of(expectation: Expectation) -> tuple[Edge, ...]:
    """Formulas tell where a density may be rough, and its values on both sides whether it is."""
    found = []
    for component in expectation.components:
        for shape, side, is_end in _sides(component.shape):
            for parameter in parameters_in([side]) if observables_in([side]) else ():
                edge = Edge(parameter, Graph([side]), False, is_end, component.name)
                if (is_jump := _roughness(shape, edge)) is not None:
                    found.append(edge._replace(is_jump=is_jump))
    return tuple(found)


def _sides(shape: Shape) -> Iterator[tuple[Shape, Formula, bool]]:
    """Each formula at whose zero a definition changes, with the largest shape around it that has a density."""
    if not getattr(shape, "smears", False):
        own = shape.formulas if any(isinstance(symbol, Observable) for symbol in shape.symbols) else ()
        for formulas, is_end in ((own, False), (getattr(shape, "moving_ends", ()), True)):
            for node in walk(formulas) if formulas else ():
                if isinstance(node, Call) and node.operation in _SWITCHES:
                    yield shape, reduce(operator.sub, node.operands), is_end
        for child in shape.children:
            for found, side, is_end in _sides(child):
                yield found if any(hasattr(inner, "choice") for inner in shape.walk()) else shape, side, is_end


def _roughness(shape: Shape, edge: Edge) -> bool | None:
    """True for a jump, False for a kink and None for neither, by how the density's differences shrink with the step."""
    random, name, found = np.random.default_rng(0), edge.parameter.name, None
    points = {x.name: _anywhere(x, random) for x in (*shape.observables, *shape.given)}
    # A jump whose height starts at 0 is a jump too.
    values = {s.name: s.value or min(0.01, s.limits[1]) for s in shape.symbols if isinstance(s, Parameter)}
    rows, places = edge.passes(values, points)
    density, tried = Graph([shape.density().value]), 0
    for index in abs(places - edge.parameter.value).argsort():
        place, point = places[index], {key: column[rows[index]] for key, column in points.items()}
        steps = _STEP * max(abs(place), abs(place - edge.parameter.value)) * np.array([-20, -10, 10, 20, -2, -1, 1, 2])
        with np.errstate(all="ignore"):
            heights = np.array([density.values(values | point | {name: place + step})[0, 0] for step in steps])
        if heights.max() > 0:
            (wide_jump, jump), (wide_bend, bend) = abs([[0, 1, -1, 0], [1, -1, -1, 1]] @ heights.reshape(2, 4).T)
            if jump > max(0.8 * wide_jump, 1e-5 * heights.max()):
                return True
            found = False if bend > max(0.05 * wide_bend, 1e-8 * heights.max()) else found
            if (tried := tried + 1) == _TRIED:
                break
    return found


def _anywhere(x: Observable, random: np.random.Generator) -> Floats:
    if isinstance(x, Category):
        return random.choice(np.array(x.values, float), _PROBES)
    if x.is_finite:
        return random.uniform(x.lower, x.upper, _PROBES)
    distances = 10 ** random.uniform(-4, 6, _PROBES)
    if math.isfinite(x.lower):
        return x.lower + distances
    return x.upper - distances if math.isfinite(x.upper) else distances * random.choice([-1, 1], _PROBES)
