"""Priors as terms of a model, and the poles that a fit cannot work with.

A prior such as 1/sqrt(s) is infinite at a bound, where -ln posterior then has no minimum. The fits get the prior
with its pole moved a little outside the range, and the exact ratio of the two is restored in the integral.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.functions import log
from hepprof.formula.nodes import Formula, as_formula, substitute
from hepprof.inference.arguments import freed
from hepprof.minimize.fitter import Fix
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import dict_of
from hepprof.model.constraints import Constraint, LogNormal
from hepprof.model.model import Model
from hepprof.model.parameters import parameters_in
from hepprof.model.parts import Term
from hepprof.tables import listing

Priors = Mapping[str, Constraint | Formula]
_INSET = 0.3  # how far a pole is moved, in errors of its parameter


class Pole(NamedTuple):
    """The `places` where a parameter's prior is infinite, and the `ratio` of that prior to the fits' finite one."""

    places: tuple[float, ...]
    ratio: Formula


@dataclass(frozen=True, eq=False)
class WithPriors:
    """A `model` whose -ln L is -ln posterior, but for the `poles`, which go by parameter."""

    model: Model
    poles: dict[str, Pole] = field(default_factory=dict)


def with_priors(model: Model, priors: Priors | None, fix: Fix | None) -> WithPriors:
    """The model with its priors. A prior is a constraint, or a density as a formula."""
    densities: dict[str, Formula] = {}
    for name, prior in dict_of(priors, "priors").items():
        check_choice("parameter", name, model.parameters)
        if name in model.measurements():
            raise ModelError(f"{name!r} has a constraint, which is its prior; change that with with_parameter")
        if isinstance(prior, Constraint):
            model = model.with_parameter(name, constraint=prior)
        elif isinstance(prior, Formula):
            densities[name] = prior
        else:
            raise ModelError(f"the prior of {name!r} must come from hp.constraints or be a formula, not {prior!r}")
    penalty, poles = as_formula(0), {}
    for name, density in densities.items():
        if name not in (fix or ()) and not model.parameters[name].fixed:
            model = _bounded_by_a_pole_at_zero(model, name, density)
            if places := tuple(end for end in model.parameters[name].limits if _is_pole(model, name, density, end)):
                if others := sorted({parameter.name for parameter in parameters_in([density])} - {name}):
                    raise ModelError(
                        f"the prior of {name!r} is infinite at {places[0]:g} and also depends on {listing(others)}; "
                        "give each parameter its own factor in priors="
                    )
                finite = _without_poles(model, name, density, places, fix)
                poles[name], density = Pole(places, density / finite), finite
        penalty = penalty - log(density)
    for parameter in model.parameters.values():
        if isinstance(parameter.constraint, LogNormal):  # as a density it has a factor 1/x
            penalty = penalty + log(parameter)
    return WithPriors(plus_term(model, "priors", penalty), poles)


def plus_term(model: Model, name: str, formula: Formula) -> Model:
    """The model with a formula added to its -ln L."""
    if not formula.operands:
        return model
    extended = Model([*model.parts, Term(f"({name})", formula)], model.pois, parameters=list(model.parameters.values()))
    return extended.mask(*model.masked)


def values_of(formula: Formula, values: Mapping[str, float | Floats]) -> Floats:
    """A formula for numbers or arrays by name; infinite or NaN where it is undefined."""
    with np.errstate(all="ignore"):
        row: Floats = Graph([formula]).values(values)[0]
    return row


def _at(model: Model, name: str, density: Formula, value: float) -> float:
    starts = {other: parameter.value for other, parameter in model.parameters.items()}
    return float(values_of(density, starts | {name: value})[0])


def _is_pole(model: Model, name: str, density: Formula, place: float) -> bool:
    return math.isfinite(place) and _at(model, name, density, place) == math.inf


def _bounded_by_a_pole_at_zero(model: Model, name: str, density: Formula) -> Model:
    """A prior such as 1/s or 1/sqrt(s) is no density below 0, so the range ends there."""
    lower, upper = model.parameters[name].limits
    if lower < 0 < upper and _is_pole(model, name, density, 0.0) and not _at(model, name, density, -1e-9) > 0:
        return model.with_parameter(name, bounds=(0.0, model.parameters[name].bounds[1]))
    return model


def _without_poles(model: Model, name: str, density: Formula, places: tuple[float, ...], fix: Fix | None) -> Formula:
    """The density of the parameter moved inwards from each of these bounds."""
    parameter = model.parameters[name]
    (lower, upper), width = parameter.limits, max(abs(parameter.value), 1.0)
    with suppress(FitError, ModelError):  # then the prior itself is what confines it
        fitter, (index,) = freed(model, [name], fix)
        width = Profile(fitter, index).width
    inset = _INSET * min(width, (upper - lower) / 4)
    if len(places) == 2:
        moved = lower + inset + (parameter - lower) * (1 - 2 * inset / (upper - lower))
    else:
        moved = parameter + (inset if places[0] == lower else -inset)
    return substitute(density, {name: moved})


def improper(names: list[str]) -> ModelError:
    return ModelError(f"the posterior is improper: nothing confines {listing(names)}; give it bounds or a prior")


def check_integrable(name: str, pole: Pole, place: float, inside: float) -> float:
    """The power a with which a prior grows as 1 / distance^a towards a pole, given a point `inside` the range.

    For a posterior that does not vanish there, so that a must be below 1.
    """
    near, far = values_of(pole.ratio, {name: place + (inside - place) * np.array([1e-9, 1e-7])})
    if (power := math.log(near / far) / math.log(100)) > 0.99:
        raise ModelError(
            f"the posterior is improper: the prior of {name!r} cannot be integrated at {place:g}, and the data "
            "allow that value; use a weaker pole such as 1/sqrt, or move the bound"
        )
    return power
