"""A formula of parameters as a parameter of its own, tied to it by a stiff penalty."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Formula, substitute, symbols
from hepprof.formula.parser import parse
from hepprof.inference.arguments import Target, freed
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model, checked_model
from hepprof.model.parameters import Parameter, only_parameters
from hepprof.model.parts import Penalty

# The tie's width, in errors of the quantity. It widens an interval by half the square of that.
_SLACK = 0.01
_MOST_TIGHTENINGS = 5


@dataclass(frozen=True, eq=False)
class Quantity:
    """What is to be varied: the parameter `target` of `model`. If that stands for a `formula`, it strays from it by
    about `slack`."""

    model: Model
    target: Target
    formula: Formula | None = None
    slack: float = 0.0

    def exact(self, values: Mapping[str, float]) -> float:
        """The formula's own value at a point."""
        assert self.formula is not None
        return float(Program([self.formula], list(values))(np.array(list(values.values())))[0])


def quantity_of(model: Model, target: Target | Formula, fix: Fix | None, minimizer: Minimizer) -> Quantity:
    """The model and the target as they are; or, for a formula or its text, a model that has it as a parameter."""
    known = checked_model(model).parameters
    if isinstance(target, str) and target not in known and set(target) & set("+-*/^("):
        return _tied(model, parse(target, known.values()), target, fix, minimizer)
    if isinstance(target, Formula) and not isinstance(target, Parameter):
        return _tied(model, only_parameters(target, "the quantity"), None, fix, minimizer)
    return Quantity(model, target)


def _tied(model: Model, formula: Formula, name: str | None, fix: Fix | None, minimizer: Minimizer) -> Quantity:
    names = list(dict.fromkeys(symbol.name for symbol in symbols([formula])))
    fitter, program = Fitter.of(model, fix, minimizer), Program([formula], names)
    indices, name = [fitter.likelihood.index(one) for one in names], name or f"f({', '.join(names)})"
    best = fitter.minimize()
    centre, shifts = float(program(best.x[indices])[0]), []
    for row, index in enumerate(indices):
        if not fitter.held[index]:
            step = Profile(fitter, index, best).width * (np.arange(len(indices)) == row)
            moves = (abs(program(best.x[indices] + sign * step / 4)[0] - centre) for sign in (-1, 1))
            shifts.append(4 * max(filter(math.isfinite, moves), default=0.0))
    if not (error := math.hypot(*shifts)) > 0:
        cause = "does not depend on any free parameter" if math.isfinite(centre) else f"is {centre} at the best fit"
        raise ModelError(f"the quantity {name} {cause}")
    # The stiff valley is slow to follow, so fits start where it holds the minimum.
    starts = {one: {"value": best.x[i]} for one, i in zip(names, indices, strict=True) if not fitter.held[i]}
    model = model.with_parameters(starts)
    formula = substitute(formula, {one: model.parameters[one] for one in names})
    for _ in range(_MOST_TIGHTENINGS):  # correlations may make the true error much smaller
        slack = _SLACK * error
        tie = Penalty(f"the definition of {name}", ((formula - Parameter(name, centre)) / slack) ** 2 / 2)
        tied = model.with_parts([*model.parts, tie])
        own, (index,) = freed(tied, [name], fix, minimizer)
        low, high = Profile(own, index).interval(1.0)
        if (error := (high - low) / 2) > slack / (2 * _SLACK):
            break
    return Quantity(tied, name, formula, slack)
