"""A formula of parameters and yields as a parameter of its own, tied to it by a stiff penalty."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula, Symbol, substitute, symbols
from hepprof.formula.parser import parse
from hepprof.inference.arguments import Target, freed
from hepprof.inference.ratios import without_pole
from hepprof.inference.region_yields import with_yields_of
from hepprof.likelihood.evaluation import FISHER, HESSIAN
from hepprof.likelihood.yields import QuantityFunctions
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model, checked_model
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.counting import unpooled
from hepprof.model.yields import Tie, Yield, parameters_behind, yields_in

# The tie's width, in errors of the quantity. It widens an interval by half the square of that.
_SLACK = 0.01
_RATIO_SLACK = 0.002  # in errors at the ratio's own value, which grow with its square
_MOST_TIGHTENINGS = 5
# How far the quantity's slope may change over one error, relative to itself, for -ln L to stay convex along its level
# sets. That then holds out to about ten errors.
_STRAIGHT = 0.1
_YIELD = re.compile(r"\byield\s*\(([^()]*)\)")
_FRACTION = re.compile(r"\bfraction\s*\(([^()]*)\)")


@dataclass(frozen=True, eq=False)
class Quantity:
    """What is to be varied: the parameter `target` of `model`. If that stands for a `formula`, it strays from it by
    about `slack`."""

    model: Model
    target: Target
    formula: Formula | None = None
    slack: float = 0.0
    is_straight: bool = False  # then the model has no minima but those that it had without the tie

    def exact(self, values: Mapping[str, float]) -> float:
        """The formula's own value at a point."""
        return float(self._function.values(np.array([values[name] for name in self.model.parameters]))[0])

    @cached_property
    def _function(self) -> QuantityFunctions:
        assert self.formula is not None
        return QuantityFunctions([self.formula], {name: index for index, name in enumerate(self.model.parameters)})


def quantity_of(model: Model, target: Target | Formula, fix: Fix | None, minimizer: Minimizer) -> Quantity:
    """The model and the target as they are; or, for a formula or its text, a model that has it as a parameter."""
    if not is_derived(model, target):
        return Quantity(model, target)  # type: ignore[arg-type]
    formula = formula_of(model, target)
    if isinstance(formula, Parameter):
        return Quantity(model, formula.name)
    model = with_parameters_of([formula], model)
    best = (fitter := Fitter.of(model, fix, minimizer)).minimize()
    return tied(model, formula, name_of(target), fix, fitter, best, uncertainty(best))


def name_of(target: Any) -> str:
    if isinstance(target, str | Symbol):
        return str(getattr(target, "name", target))
    names = list(dict.fromkeys(symbol.name for symbol in symbols([target])))
    return f"f({', '.join(names if len(names) < 7 else [*names[:3], '…', names[-1]])})"


def is_derived(model: Model, target: object) -> bool:
    """Whether it is a formula or the text of one, rather than a parameter or a name."""
    known = checked_model(model).parameters
    if isinstance(target, str):
        return target not in known and bool(set(target) & set("+-*/^("))
    return isinstance(target, Formula) and not isinstance(target, Parameter)


def formula_of(model: Model, given: object) -> Formula:
    """A formula or its text, checked against the model, with its yields made of the model's channels."""
    if isinstance(given, str):
        found = {text: Yield.from_text(text) for text in _YIELD.findall(given)}
        text = _YIELD.sub(lambda match: f"`{found[match[1]].name}`", given)
        known = model.parameters
        fractions = _fractions(model, text)
        text = _FRACTION.sub(lambda match: f"`{match[0]}`", text)
        named = [*known.values(), *found.values(), *map(Symbol, fractions)]
        given = known[given] if given in known else substitute(parse(text, named), fractions)
    if not isinstance(given, Formula) or not (used := symbols([given])):
        raise ModelError(f"a quantity must be a parameter, a yield or a formula of those, not {given!r}")
    for symbol in used:
        if not isinstance(symbol, Yield):
            check_choice("parameter", symbol.name, model.parameters)
        if symbol.name in model.choices:
            raise ModelError(f"{symbol.name!r} is a choice of function, not a number")
    return with_yields_of(model, given)


def _fractions(model: Model, text: str) -> dict[str, Formula]:
    """The fit fractions of amplitudes that the text names, by their spelling."""
    if not (matches := list(_FRACTION.finditer(text))):
        return {}
    from hepprof.model.parametric.fractions import fraction_from_text

    return {match[0]: fraction_from_text(model, match[1]) for match in matches}


def with_parameters_of(formulas: Sequence[Formula], model: Model) -> Model:
    """The model with the parameters that only a blind window has, if the formulas need any. Its fit is the same."""
    missing = [p for name, p in parameters_behind(formulas).items() if name not in model.parameters]
    if not missing:
        return model
    nothing = sum((parameter - parameter for parameter in missing[1:]), missing[0] - missing[0])
    return model.with_parts([*model.parts, Tie("(the blind bins)", nothing, is_bent=False)])


def tied(
    model: Model, formula: Formula, name: str, fix: Fix | None, fitter: Fitter, best: Minimum, spread: Uncertainty
) -> Quantity:
    """The model with a further parameter that follows the formula. It starts at the fitter's minimum."""
    likelihood, function = fitter.likelihood, QuantityFunctions([formula], fitter.likelihood.position)
    for unknown in (
        likelihood.names[i] for i in function.parameters if likelihood.unused[i] and not likelihood.fixed[i]
    ):
        if unknown not in (fix or ()):
            raise ModelError(
                f"{name} depends on {unknown!r}, which only masked channels have, so the fit knows nothing about it; "
                "hold it with fix=, or leave out its samples"
            )
    if not math.isfinite(centre := float(function.values(best.x)[0])):
        raise ModelError(f"the quantity {name} is {centre} at the best fit")
    error, is_straight = _first_order_error(function, best.x, spread, bool(yields_in([formula])))
    if not is_straight and not (error := _error_by_steps(function, fitter, best)) > 0:
        raise ModelError(f"the quantity {name} does not depend on any free parameter")
    # The stiff valley is slow to follow, so fits start where it holds the minimum.
    free = (likelihood.names[i] for i in np.flatnonzero(~fitter.held))
    model = model.with_parameters(
        {n: {"value": best.x[likelihood.position[n]]} for n in free if n not in model.choices}
    )
    used = parameters_behind([formula]).keys()
    parts = [
        unpooled(part) if isinstance(part, TemplateChannel) and _pools(part) & used else part for part in model.parts
    ]
    if not is_straight and (found := without_pole(formula, name, fitter, spread)) is not None:
        tie = Tie(
            f"the definition of {name}",
            found.square / (2 * _RATIO_SLACK**2),
            is_bent=found.is_bent and not yields_in([formula]),
        )
        return Quantity(model.with_parts([*parts, tie]), name, formula, _SLACK * error)

    def with_slack(slack: float) -> Quantity:
        penalty = ((formula - Parameter(name, centre)) / slack) ** 2 / 2
        tie = Tie(f"the definition of {name}", penalty, is_bent=not (is_straight or yields_in([formula])))
        return Quantity(model.with_parts([*parts, tie]), name, formula, slack, is_straight)

    return with_slack(_SLACK * error) if is_straight else _tightened(with_slack, error, fix, fitter.minimizer)


def _tightened(
    with_slack: Callable[[float], Quantity], error: float, fix: Fix | None, minimizer: Minimizer
) -> Quantity:
    """A tie that is narrow beside the interval, and beside the distance over which the profile rises at its ends."""

    def tried(slack: float) -> tuple[Quantity, float, Floats]:
        """With the interval's half width, and how many slacks the tie is stretched at each finite end."""
        quantity = with_slack(slack)
        fitter, (index,) = freed(quantity.model, [quantity.target], fix, minimizer)
        ends = np.ravel((profile := Profile(fitter, index)).intervals(1.0)).tolist()
        stretches = [
            abs(quantity.exact(fitter.named(profile.at(t).x)) - t) / slack for t in filter(math.isfinite, ends)
        ]
        return quantity, (ends[-1] - ends[0]) / 2, np.array(stretches)

    for _ in range(_MOST_TIGHTENINGS):  # correlations may make the true error much smaller
        quantity, error, stretches = tried(_SLACK * error)
        if error > quantity.slack / (2 * _SLACK):
            break
    if stretches.max(initial=0.0) < 3 * _SLACK:
        return quantity
    # A ratio rises far faster on one side. But where the quantity can go no further, any tie is stretched.
    tighter, _, left = tried(quantity.slack * max(_SLACK / stretches.max(), 3 * _SLACK))
    return tighter if np.count_nonzero(left > 3 * _SLACK) < np.count_nonzero(stretches >= 3 * _SLACK) else quantity


def _pools(channel: TemplateChannel) -> set[str]:
    return {parameter.name for parameter in channel.bin_parameters.pooled if parameter is not None}


def _first_order_error(
    function: QuantityFunctions, x: Floats, spread: Uncertainty, has_yields: bool
) -> tuple[float, bool]:
    """The error from the covariance, and whether the quantity is straight enough over it for that to be right."""
    own, slopes = function.parameters, function.jacobian(x)[0]
    covariance = spread.covariance.of([spread.covariance.names[index] for index in own])
    error = math.sqrt(max(slopes @ covariance @ slopes, 0.0))
    if not 0 < error < math.inf or any(np.isin(group, own).any() for group in spread.flat):
        return error, False
    curvature = function.weighted(x, np.ones(1), FISHER if has_yields else HESSIAN)[2]  # yields count as straight
    if has_yields and not curvature.any():
        return error, True
    bend = curvature @ covariance
    return error, bool(not spread.at_bound[own].any() and np.sum(bend * bend.T) < (_STRAIGHT * error) ** 2)


def _error_by_steps(function: QuantityFunctions, fitter: Fitter, best: Minimum) -> float:
    """How far the quantity moves with each parameter over its own width, in quadrature."""
    centre, shifts = function.values(best.x)[0], []
    for index in function.parameters[~fitter.held[function.parameters]].tolist():
        step = Profile(fitter, index, best).width * (np.arange(len(best.x)) == index)
        moves = (abs(function.values(best.x + sign * step / 4)[0] - centre) for sign in (-1, 1))
        shifts.append(4 * max(filter(math.isfinite, moves), default=0.0))
    return math.hypot(*shifts)
