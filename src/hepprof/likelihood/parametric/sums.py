"""-ln L and its derivatives as sums over rows, derived from a channel's formulas."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph, Outputs, Recipe
from hepprof.formula.derivatives import tangents
from hepprof.formula.external import Route, Spline
from hepprof.formula.nodes import Formula, Symbol, symbols
from hepprof.formula.structure import simplified
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ZERO

# With more variables, the outer product is left to BLAS: as straight-line code it would take seconds to compile.
_MOST_IN_CODE = 24
_BLOCK = 8192


class Loss(NamedTuple):
    """A row's term of -ln L, and how it follows the parameters through `inner` and `exponent`.

    With s = root * inner', the gradient is slope * (s + exponent'), and the Hessian is
    weight * s sᵀ + slope * (root * inner'' + exponent''). The Fisher curvature is `information` times the outer
    product of s + exponent'. `once` is added one time only. `extras` are further outputs, as (per row, once).
    """

    value: Formula
    inner: Formula
    root: Formula
    slope: Formula
    weight: Formula
    information: Formula
    exponent: Formula = ZERO
    once: Formula = ZERO
    extras: Sequence[tuple[Formula, Formula]] = ()


LossOf = Callable[..., Loss]


class RowSums:
    """A channel's formulas. Their `arguments` hold the parameters `names`; other symbols are numbers or columns."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._named = {
            i: f.name for i, f in graph.open.items() if isinstance(f, Symbol) and not isinstance(f, Parameter)
        }
        self.variables = tuple([index for index in graph.open if index not in self._named])
        self.arguments = [graph.inputs[index] for index in self.variables]
        self.names = list(dict.fromkeys(symbol.name for symbol in symbols(self.arguments)))

    def __call__(self, loss: LossOf, order: int, arguments: Floats, named: Mapping[str, Any], route: Route) -> Floats:
        """The value, the gradient and flat curvature by the arguments if `order` asks for them, and the extras."""
        varying, scalars, columns = self._inputs(arguments, named)
        kernel, size = self.graph.structure.kernel(varying, derived, loss, self.variables, order), len(arguments)
        sums = kernel(scalars, columns, self.graph.functions, route)
        if order >= FISHER and size > _MOST_IN_CODE:
            for rows in self.outer_factors(loss, order, arguments, named, route):
                sums[1 + size : 1 + size + size * size] += ((rows[0] * rows[1:]) @ rows[1:].T).ravel()
        return sums

    def values(self, recipe: Recipe, arguments: Floats, named: Mapping[str, Any]) -> Floats:
        """By (output, row), what a recipe makes of the formulas. NumPy does it, so nothing is compiled."""
        varying, scalars, columns = self._inputs(arguments, named)
        return self.graph.structure.kernel(varying, recipe)(scalars, columns, self.graph.functions, "numpy")

    def outer_factors(
        self, loss: LossOf, order: int, arguments: Floats, named: Mapping[str, Any], route: Route
    ) -> Iterator[Floats]:
        """For blocks of rows, the weight and then the vector of the curvature's outer product: FISHER's scores."""
        varying, scalars, columns = self._inputs(arguments, named)
        kernel = self.graph.structure.kernel(varying, _outer_factors, loss, self.variables, order)
        for start in range(0, len(columns[0]), _BLOCK):
            yield kernel(scalars, [column[start : start + _BLOCK] for column in columns], self.graph.functions, route)

    @property
    def needs_python(self) -> bool:
        """Whether a sum calls BLAS, or a user's function."""
        own = (isinstance(function, Spline) or hasattr(function, "routine") for function in self.graph.functions)
        return len(self.arguments) > _MOST_IN_CODE or not all(own)

    def slots(self, named: Mapping[str, Any], *names: str) -> tuple[tuple[bool, ...], Floats, Indices, list[str]]:
        """Which inputs are columns; the rest; the places there of the arguments and `names`; the columns' names."""
        varying, scalars, _ = self._inputs(np.zeros(len(self.variables)), named)
        place = [count - 1 for count in accumulate(not varies for varies in varying)]
        by_name = {name: index for index, name in self._named.items()}
        slots = np.array([place[index] for index in (*self.variables, *(by_name[name] for name in names))])
        return varying, scalars, slots, [name for index, name in self._named.items() if varying[index]]

    def _inputs(self, arguments: Floats, named: Mapping[str, Any]) -> tuple[tuple[bool, ...], Floats, list[Floats]]:
        own, names = iter(arguments.tolist()), self._named
        return self.graph.bound([named[names[index]] if index in names else next(own) for index in self.graph.open])


class _Slopes:
    """A loss's first derivatives, one for each variable."""

    def __init__(self, loss: Loss, variables: Sequence[int]) -> None:
        self.loss, self.names = loss, [str(index) for index in variables]
        found = tangents([loss.inner, loss.exponent, loss.once], set(self.names))
        self.inner, self.exponent, self.once = ([slopes.get(name, ZERO) for name in self.names] for slopes in found)
        self.scaled = [loss.root * slope for slope in self.inner]
        self.scores = [first + second for first, second in zip(self.scaled, self.exponent, strict=True)]

    def outer_product(self, order: int) -> tuple[Formula, list[Formula]]:
        """The weight and the vector of the curvature's dense part."""
        return (self.loss.information, self.scores) if order == FISHER else (self.loss.weight, self.scaled)


def _outer_factors(formulas: Sequence[Formula], loss_of: LossOf, variables: tuple[int, ...], order: int) -> Outputs:
    weight, vector = _Slopes(loss_of(*formulas), variables).outer_product(order)
    return Outputs([weight, *vector])


def derived(formulas: Sequence[Formula], loss_of: LossOf, variables: tuple[int, ...], order: int) -> Outputs:
    loss, size = loss_of(*formulas), len(variables)
    outputs = [(loss.value, loss.once)]
    entries: dict[tuple[int, int], tuple[Formula, Formula]] = {}
    if order >= GRADIENT:
        slopes = _Slopes(loss, variables)
        pairs = zip(slopes.scaled, slopes.exponent, slopes.once, strict=True)
        outputs += [(loss.slope * scaled + loss.slope * exponent, once) for scaled, exponent, once in pairs]
    if order >= FISHER:
        weight, vector = slopes.outer_product(order)
        weighted = [weight * entry if size <= _MOST_IN_CODE else ZERO for entry in vector]
        entries = {(i, j): (weighted[i] * vector[j], ZERO) for i in range(size) for j in range(i, size)}
    if order == HESSIAN:
        second = tangents(simplified([*slopes.inner, *slopes.exponent, *slopes.once]), set(slopes.names))
        for (i, j), (outer, _) in entries.items():
            inner, exponent, once = (second[i + part * size].get(slopes.names[j], ZERO) for part in range(3))
            entries[i, j] = (outer + loss.slope * loss.root * inner + loss.slope * exponent, once)
    if entries:
        outputs += [entries[min(i, j), max(i, j)] for i in range(size) for j in range(size)]
    return Outputs(*zip(*outputs, *loss.extras, strict=True))
