"""A formula of parameters as a parameter of its own, tied to it by a stiff penalty."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.program import Program
from hepprof.formula.nodes import Formula, substitute, symbols
from hepprof.formula.parser import parse
from hepprof.inference.arguments import Target, freed
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter, only_parameters
from hepprof.model.parts import Penalty

# The tie's width, in errors of the quantity. It widens an interval by half the square of that.
_SLACK = 0.01
_MOST_TIGHTENINGS = 5


@dataclass(frozen=True, eq=False)
class Derived:
    """`model` has the quantity as a parameter, which `test` varies. `value` gives the formula itself at a point."""

    model: Model
    test: Hypotheses
    value: Callable[[Floats], float]
    slack: float

    def exact(self, end: float) -> float:
        """The formula's value in the fit at which the tied parameter is at an end."""
        return self.value(self.test.generator(end)) if math.isfinite(end) else end

    def is_out_of_reach(self, end: float) -> bool:
        """Whether the tie is stretched there, because the bounds of its parameters stop the formula."""
        return abs(self.exact(end) - end) > 0.2 * self.slack


def formula_of(model: Model, target: Target | Formula) -> Formula | None:
    """The formula that a target is, or that it spells out; None for a parameter or its name."""
    if isinstance(target, str) and target not in model.parameters and set(target) & set("+-*/^("):
        return parse(target, model.parameters.values())
    return target if isinstance(target, Formula) and not isinstance(target, Parameter) else None


def derived(model: Model, formula: Formula, name: str | None, fix: Fix | None, minimizer: Minimizer) -> Derived:
    names = list(dict.fromkeys(symbol.name for symbol in symbols([only_parameters(formula, "the quantity")])))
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
    formula = substitute(formula, {one: model.parameters[one] for one in names})
    for _ in range(_MOST_TIGHTENINGS):  # correlations may make the true error much smaller
        slack = _SLACK * error
        tie = Penalty(f"the definition of {name}", ((formula - Parameter(name, centre)) / slack) ** 2 / 2)
        tied = model.with_parts([*model.parts, tie])
        own, (index,) = freed(tied, [name], fix, minimizer)
        start = own.start.copy()
        start[[own.likelihood.position[one] for one in fitter.likelihood.names]] = best.x
        test = Hypotheses(own, index)
        test.data = Profile(own, index, own.minimize(near=[start]))
        low, high = test.data.interval(1.0)
        if (error := (high - low) / 2) > slack / (2 * _SLACK):
            break
    places = [own.likelihood.position[one] for one in names]
    return Derived(tied, test, lambda x: float(program(x[places])[0]), slack)
