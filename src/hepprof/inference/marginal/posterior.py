"""The joint posterior, in coordinates in which it is close to a Gaussian.

A parameter near a bound is replaced by the cube root of its distance from it, or by an angle if both
bounds are near. The Jacobians are ordinary terms of a model, so the ordinary fitter finds the mode.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import ModelError, check_choice
from hepprof.formula.functions import log
from hepprof.formula.nodes import Formula, as_formula
from hepprof.inference.arguments import freed
from hepprof.inference.fit import errors_of
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix
from hepprof.model.constraints import Constraint, LogNormal, Poisson
from hepprof.model.model import Model
from hepprof.model.parts import Term

Priors = Mapping[str, Constraint | Formula]
_NEAR_FREE, _NEAR_CONSTRAINED = 6.0, 2.5  # standard deviations from a bound


def with_priors(model: Model, priors: Priors | None) -> Model:
    """The model whose -ln L is the -ln posterior. A prior is a constraint, or a density as a formula."""
    penalty = as_formula(0)
    for name, prior in (priors or {}).items():
        check_choice("parameter", name, model.parameters)
        if name in model.measurements():
            raise ModelError(f"{name!r} has a constraint, which is its prior; change that with with_parameter")
        if isinstance(prior, Constraint):
            model = model.with_parameter(name, constraint=prior)
        elif isinstance(prior, Formula):
            penalty = penalty - log(prior)
        else:
            raise ModelError(f"the prior of {name!r} must come from hp.constraints or be a formula, not {prior!r}")
    for parameter in model.parameters.values():
        if isinstance(parameter.constraint, LogNormal):  # as a density it has a factor 1/x
            penalty = penalty + log(parameter)
    return _plus(model, "priors", penalty)


def _clear_of(constraint: Poisson, upper: float) -> bool:
    return constraint.count + 1 + _NEAR_CONSTRAINED * math.sqrt(constraint.count + 1) < constraint.scale * upper


def _plus(model: Model, name: str, formula: Formula) -> Model:
    if not formula.operands:
        return model
    extended = Model([*model.parts, Term(f"({name})", formula)], model.poi, parameters=list(model.parameters.values()))
    return extended.mask(*model.masked)


@dataclass(frozen=True, eq=False)
class Posterior:
    """`fitter` minimises -ln of the density in the new coordinates of `free`, the parameters to integrate.

    `lower` and `upper` are the bounds that those coordinates start from, and NaN where there is none.
    """

    fitter: Fitter
    index: int
    free: Indices
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, model: Model, parameter: str, fix: Fix | None, also_bounded: frozenset[str]) -> "Posterior":
        fitter, (index,) = freed(model, [parameter], fix, "newton+migrad")
        names, best = fitter.likelihood.names, fitter.minimize()
        errors = np.nan_to_num(errors_of(uncertainty(best)), posinf=math.inf)
        origins: dict[str, tuple[float, float]] = {}
        changes, jacobians = {}, as_formula(0)
        for i in np.flatnonzero(~fitter.held):
            p, low, high = model.parameters[names[i]], fitter.lower[i], fitter.upper[i]
            if i == index:
                continue
            if isinstance(p.constraint, Poisson) and p.name not in also_bounded and _clear_of(p.constraint, high):
                changes[p.name] = {"constraint": replace(p.constraint, count=p.constraint.count + 2 / 3)}
                origins[p.name] = (0.0, math.nan)
                continue
            reach = _NEAR_CONSTRAINED * min(errors[i], p.constraint.width) if p.constraint else _NEAR_FREE * errors[i]
            if p.name in also_bounded or isinstance(p.constraint, Poisson):
                reach = math.inf
            near_low = math.isfinite(low) and best.x[i] - low <= reach
            near_high = math.isfinite(high) and high - best.x[i] <= reach
            if not (near_low or near_high):
                continue
            origins[p.name] = (low if near_low else math.nan, high if near_high else math.nan)
            if near_low and near_high:
                jacobians = jacobians - log((p - low) * (high - p)) / 2
            else:
                jacobians = jacobians - log(p - low if near_low else high - p) * (2 / 3)
            inset = 1e-3 * min(high - low, errors[i] or 1.0, max(abs(best.x[i]), 1.0))
            changes[p.name] = {"value": min(max(best.x[i], low + inset), high - inset)}
        if changes:
            guide = _plus(model.with_parameters(changes), "coordinates", jacobians)
            fitter, (index,) = freed(guide, [parameter], fix, "newton+migrad")
        free = np.array([i for i in np.flatnonzero(~fitter.held) if i != index], dtype=np.intp)
        pairs = [origins.get(fitter.likelihood.names[i], (math.nan, math.nan)) for i in free]
        return cls(fitter.for_many_fits(), index, free, *np.array(pairs).reshape(-1, 2).T)

    def coordinates(self, values: Floats) -> Floats:
        """Of the free parameters' values."""
        above, below = values - self.lower, self.upper - values
        angle = 2 * np.arctan2(np.sqrt(above), np.sqrt(below))
        return self._by_kind(values, np.cbrt(above), -np.cbrt(below), angle)

    def values(self, y: Floats) -> Floats:
        """The inverse of `coordinates`, along the last axis; NaN outside their range."""
        between = self.lower + (self.upper - self.lower) * np.sin(y / 2) ** 2
        between = np.where((y > 0) & (y < math.pi), between, math.nan)
        return self._by_kind(y, self.lower + y**3, self.upper + y**3, between)

    def stretch(self, y: Floats) -> Floats:
        """The derivative of `values`."""
        return self._by_kind(np.ones_like(y), 3 * y**2, 3 * y**2, (self.upper - self.lower) * np.sin(y) / 2)

    def _by_kind(self, plain: Floats, from_lower: Floats, from_upper: Floats, between: Floats) -> Floats:
        no_lower, no_upper = np.isnan(self.lower), np.isnan(self.upper)
        return np.where(no_upper, np.where(no_lower, plain, from_lower), np.where(no_lower, from_upper, between))
