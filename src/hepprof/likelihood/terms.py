"""Evaluators for the parts without events: users' terms and correlated constraints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import FISHER, GRADIENT, Evaluation, Evaluator
from hepprof.likelihood.formulas import ParameterFunctions
from hepprof.model.parts import MultivariateGaussian, Term

_UNIT_WEIGHT = np.ones(1)


class TermEvaluator(Evaluator):
    """A term has no data of its own. Another outcome is modelled as a tilt, -slopes·x.

    That is exact for Gaussian terms, and otherwise keeps the term's curvature.
    """

    is_density = False

    def __init__(self, term: Term, position: Mapping[str, int]) -> None:
        self._name = term.name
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
        return slopes

    def sample(self, x: Floats, random: np.random.Generator) -> Floats:
        # The score of a measurement scatters with the measurement's information.
        information, axes = np.linalg.eigh(self._function.weighted_hessian(x, _UNIT_WEIGHT))
        scatter: Floats = axes @ (np.sqrt(information.clip(0)) * random.standard_normal(len(information)))
        return self.expected(x) + scatter

    def as_model_data(self, data: Floats) -> Mapping[str, Any]:
        return {self._name: dict(zip(self._names, data.tolist(), strict=True))}

    def why_impossible(self, x: Floats, data: Floats) -> str | None:
        value = self._function.values(x)[0]
        return None if np.isfinite(value) else f"term {self._name!r} is {value}"


class MultivariateGaussianEvaluator(Evaluator):
    """Its data are the measured values."""

    def __init__(self, constraint: MultivariateGaussian, position: Mapping[str, int]) -> None:
        self._constraint = constraint
        self.parameters = np.array([position[p.name] for p in constraint.parameters], dtype=np.intp)
        self._root = np.linalg.cholesky(constraint.covariance)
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

    def sample(self, x: Floats, random: np.random.Generator) -> Floats:
        return x[self.parameters] + self._root @ random.standard_normal(len(self.parameters))

    def as_model_data(self, data: Floats) -> Mapping[str, Any]:
        return {self._constraint.name: data}

    def why_impossible(self, x: Floats, data: Floats) -> str | None:
        return None
