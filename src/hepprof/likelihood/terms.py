"""Evaluators for the parts without events: users' terms and correlated constraints."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import entry, unpack
from hepprof.formula.compile.packing import Matrix
from hepprof.formula.nodes import Constant, Formula, Symbol, constant_value, walk
from hepprof.formula.sums import summands
from hepprof.likelihood.entry import Call, Entry
from hepprof.likelihood.evaluation import FISHER, GRADIENT, Evaluation, Evaluator
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.model.parts import MultivariateGaussian, Penalty, Term

_UNIT_WEIGHT = np.ones(1)
_FEW_SUMMANDS = 8
_MOST_REPEATED = 30  # how many times the size of a formula its summands may have, each with all that they share


class _Precision(NamedTuple):
    matrix: Matrix


@entry
def _add_term(tables: int, arguments: int) -> float:
    """The first input is a summand of the term. Any others are all the term's parameters, for its tilt."""
    call = unpack(arguments, Call)
    value, call.gradient[0] = call.inputs[0], 1.0
    for i in range(len(call.inputs) - 1):
        value, call.gradient[1 + i] = value - call.data[i] * call.inputs[1 + i], -call.data[i]
    return float(value)


@entry
def _add_gaussian(tables: int, arguments: int) -> float:
    """The measured values are the last of the data."""
    precision, call, value = unpack(tables, _Precision).matrix, unpack(arguments, Call), 0.0
    size = len(call.inputs)
    measured = call.data[len(call.data) - size :]
    for i in range(size):
        for j in range(size):
            call.gradient[i] += precision[i, j] * (call.inputs[j] - measured[j])
            call.curvature[i, j] = precision[i, j]
        value += 0.5 * call.gradient[i] * (call.inputs[i] - measured[i])
    return value


def gaussian_entry(means: Sequence[Formula], precision: Floats) -> Entry:
    return Entry(_add_gaussian, _Precision(precision), means)


class TermEvaluator(Evaluator):
    """A term has no data of its own. Another outcome is modelled as a tilt, -slopes·x.

    That is exact for Gaussian terms, and otherwise keeps the term's curvature. A penalty is never tilted.
    """

    def __init__(self, term: Term, position: Mapping[str, int]) -> None:
        self._name, self._formula = term.name, term.formula
        self._is_penalty = isinstance(term, Penalty)
        self.is_density = self._is_penalty or _degree(term.formula) <= 2
        self._function = ParameterFunctions([term.formula], position)
        self.parameters = self._function.parameters
        self._names = sorted({p.name for p in term.declared_parameters()}, key=position.__getitem__)

    def observed(self) -> Floats:
        return np.zeros(len(self.parameters))

    def add(self, total: Evaluation, data: Floats) -> None:
        total.value += self._function.values(total.x)[0] - data @ total.x[self.parameters]
        if total.order >= GRADIENT:
            total.gradient[self.parameters] += self._function.jacobian(total.x)[0] - data
        if total.order >= FISHER:
            total.add_curvature(self._function.weighted_hessian(total.x, _UNIT_WEIGHT), self.parameters)

    def expected(self, x: Floats) -> Floats:
        slopes: Floats = self._function.jacobian(x)[0]
        return self.observed() if self._is_penalty else slopes

    def entries(self, data: Floats) -> list[Entry]:
        (first, *others), tables = _pieces(self._formula), _Precision(np.empty((0, 0)))
        inputs = [[first, *map(Symbol, self._names)], *([other] for other in others)]
        return [Entry(_add_term, tables, own, exact=True) for own in inputs]

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Floats]:
        if self._is_penalty:
            return lambda random, count: np.zeros((count, len(self.parameters)))
        # The score of a measurement scatters with the measurement's information.
        information, axes = np.linalg.eigh(self._function.weighted_hessian(x, _UNIT_WEIGHT))
        return _normal_sampler(self.expected(x), axes * np.sqrt(information.clip(0)))

    def as_model_data(self, data: Floats) -> Mapping[str, Any]:
        return {} if self._is_penalty else {self._name: dict(zip(self._names, data.tolist(), strict=True))}

    def why_impossible(self, x: Floats, data: Floats) -> str | None:
        value = self._function.values(x)[0]
        return None if np.isfinite(value) else f"term {self._name!r} is {value}"


class MultivariateGaussianEvaluator(Evaluator):
    """Its data are the measured values."""

    def __init__(self, constraint: MultivariateGaussian, position: Mapping[str, int]) -> None:
        self._constraint = constraint
        self.parameters = np.array([position[p.name] for p in constraint.parameters], dtype=np.intp)
        self._root = np.asarray(np.linalg.cholesky(constraint.covariance), np.float64)
        whitening = np.linalg.inv(self._root)
        self._precision: Floats = whitening.T @ whitening

    def observed(self) -> Floats:
        return self._constraint.mean

    def add(self, total: Evaluation, data: Floats) -> None:
        offset = total.x[self.parameters] - data
        slope = self._precision @ offset
        total.value += 0.5 * float(slope @ offset)
        total.gradient[self.parameters] += slope
        if total.order >= FISHER:
            total.add_curvature(self._precision, self.parameters)

    def expected(self, x: Floats) -> Floats:
        return x[self.parameters]

    def entries(self, data: Floats) -> list[Entry]:
        return [gaussian_entry(self._constraint.parameters, self._precision)]

    def batch_sampler(self, x: Floats) -> Callable[[np.random.Generator, int], Floats]:
        return _normal_sampler(x[self.parameters], self._root)

    def as_model_data(self, data: Floats) -> Mapping[str, Any]:
        return {self._constraint.name: data}

    def why_impossible(self, x: Floats, data: Floats) -> str | None:
        return None


def _normal_sampler(mean: Floats, root: Floats) -> Callable[[np.random.Generator, int], Floats]:
    return lambda random, count: mean + random.standard_normal((count, len(mean))) @ root.T


def _pieces(formula: Formula) -> list[Formula]:
    """A long sum in its summands. Those of a chi-square differ only in their numbers, so they share their code."""
    terms, room = list(summands(formula)), _MOST_REPEATED * len(walk([formula]))
    if len(terms) <= _FEW_SUMMANDS or any(size > room for size in accumulate(len(walk([t])) for _, t in terms)):
        return [formula]
    return [Constant(weight) * term for weight, term in terms]


def _degree(formula: Formula) -> float:
    """The degree of a polynomial in the parameters; infinite for anything else."""
    degree: dict[int, float] = {}
    for node in walk([formula]):
        own, operation = [degree[id(operand)] for operand in node.operands], getattr(node, "operation", "")
        if not any(own):
            degree[id(node)] = float(isinstance(node, Symbol))
        elif operation in ("add", "sub", "neg") or (operation == "div" and not own[1]):
            degree[id(node)] = max(own)
        elif operation == "pow" and constant_value(node.operands[1]) == 2:
            degree[id(node)] = 2 * own[0]
        else:
            degree[id(node)] = sum(own) if operation == "mul" else math.inf
    return degree[id(formula)]
