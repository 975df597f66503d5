"""-ln L and its derivatives as sums over rows, derived from a channel's formulas."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.derivatives import tangents
from hepprof.formula.external import Route
from hepprof.formula.kernel import Graph, Outputs
from hepprof.formula.nodes import Constant, Formula, Symbol, symbols
from hepprof.formula.program import Program
from hepprof.formula.structure import simplified
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN
from hepprof.model.parameters import Parameter
from hepprof.model.shapes.density import ZERO


class Loss(NamedTuple):
    """A row's term of -ln L, and how it follows the parameters through `inner` and `exponent`.

    With s = root * inner', the gradient is pull * (s + exponent'), and the Hessian is
    weight * s sᵀ + pull * (root * inner'' + exponent''). The Fisher curvature is `information` times the outer
    product of s + exponent'. `once` is added one time only. `extras` are further outputs, as (per row, once).
    """

    value: Formula
    inner: Formula
    root: Formula
    pull: Formula
    weight: Formula
    information: Formula
    exponent: Formula = ZERO
    once: Formula = ZERO
    extras: Sequence[tuple[Formula, Formula]] = ()


LossOf = Callable[..., Loss]


class RowSums:
    """A channel's formulas. Their `arguments` depend on parameters; other symbols are numbers or columns by name."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        self._graph = Graph(formulas)
        inputs = self._graph.inputs
        self._named = [
            (i, f.name) for i, f in enumerate(inputs) if isinstance(f, Symbol) and not isinstance(f, Parameter)
        ]
        kinds = [[isinstance(symbol, Parameter) for symbol in symbols([formula])] for formula in inputs]
        self._variables = tuple(index for index, kind in enumerate(kinds) if any(kind))
        self.arguments = [inputs[index] for index in self._variables]
        numbers = [index for index, kind in enumerate(kinds) if not kind]
        self._numbers = np.zeros(len(inputs))
        self._numbers[numbers] = [_number(inputs[index]) for index in numbers]
        self._places = np.array(self._variables, dtype=np.intp)
        self._layouts: dict[tuple[int, ...], tuple[tuple[bool, ...], Any]] = {}

    def __call__(self, loss: LossOf, order: int, arguments: Floats, named: Mapping[str, Any], route: Route) -> Floats:
        """The value, the gradient and flat curvature by the arguments if `order` asks for them, and the extras."""
        inputs, columns, places = self._numbers.copy(), [], []
        inputs[self._places] = arguments
        for index, name in self._named:
            if isinstance(value := named[name], np.ndarray):
                columns.append(value)
                places.append(index)
            else:
                inputs[index] = value
        if (key := tuple(places)) not in self._layouts:
            varying = tuple(index in places for index in range(len(inputs)))
            self._layouts[key] = varying, np.flatnonzero(~np.array(varying))
        varying, scalars = self._layouts[key]
        kernel = self._graph.structure.kernel(varying, _derived, loss, self._variables, order)
        return kernel(inputs[scalars], columns, self._graph.functions, route)


def _number(formula: Formula) -> float:
    return formula.value if isinstance(formula, Constant) else float(Program([formula], [])([])[0])


def _derived(formulas: Sequence[Formula], loss_of: LossOf, variables: tuple[int, ...], order: int) -> Outputs:
    loss, names = loss_of(*formulas), [str(index) for index in variables]
    outputs = [(loss.value, loss.once)]
    if order >= GRADIENT:
        slopes = tangents([loss.inner, loss.exponent, loss.once], names)
        inner, exponent, once = ([found.get(name, ZERO) for name in names] for found in slopes)
        scaled = [loss.root * slope for slope in inner]
        scores = [first + second for first, second in zip(scaled, exponent, strict=True)]
        outputs += [(loss.pull * score, extra) for score, extra in zip(scores, once, strict=True)]
    size = len(names)
    pairs = [(row, column) for row in range(size) for column in range(row, size)]
    entries: dict[tuple[int, int], tuple[Formula, Formula]] = {}
    if order == FISHER:
        entries = {(i, j): (loss.information * scores[i] * scores[j], ZERO) for i, j in pairs}
    if order == HESSIAN:
        bends = tangents(simplified([*inner, *exponent, *once]), names)
        for i, j in pairs:
            of_inner, of_exponent, of_once = (bends[i + part * size].get(names[j], ZERO) for part in range(3))
            bend = loss.pull * loss.root * of_inner + loss.pull * of_exponent
            entries[i, j] = (loss.weight * scaled[i] * scaled[j] + bend, of_once)
    if entries:
        outputs += [entries[min(i, j), max(i, j)] for i in range(size) for j in range(size)]
    return Outputs(*zip(*outputs, *loss.extras, strict=True))
