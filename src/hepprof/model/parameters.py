"""Named parameters."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from hepprof.errors import ModelError, unknown_name
from hepprof.formula.nodes import Formula, Symbol, symbols
from hepprof.model.checks import checked_name, finite, settle
from hepprof.model.constraints import Constraint, Gaussian, LogNormal, Poisson

Bounds = tuple[float | None, float | None]
UNIT_GAUSSIAN = Gaussian()


@dataclass(frozen=True)
class Parameter(Symbol):
    """A parameter and the value that fits start from. `bounds` takes None for an open end."""

    name: str
    value: float
    _: KW_ONLY
    bounds: Bounds = (None, None)
    fixed: bool = False
    constraint: Constraint | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        owner = f"parameter {checked_name(self.name, 'parameter')!r}"
        settle(self, value=finite(self.value, f"the value of {owner}"), fixed=bool(self.fixed))
        settle(self, bounds=checked_bounds(self.bounds, owner))
        if not (self.constraint is None or isinstance(self.constraint, Constraint)):
            raise ModelError(f"the constraint of {owner} must come from hp.constraints, not {self.constraint!r}")
        if self.group is not None:
            checked_name(self.group, "group")
        lower, upper = self.limits
        if not lower <= self.value <= upper:
            raise ModelError(f"{owner} has the value {self.value:g}, outside its range [{lower:g}, {upper:g}]")

    @property
    def limits(self) -> tuple[float, float]:
        """The range that a fit may explore: the bounds, within the domain of the constraint."""
        lower = -math.inf if self.bounds[0] is None else self.bounds[0]
        if isinstance(self.constraint, Poisson | LogNormal):
            lower = max(lower, 0.0)
        return lower, math.inf if self.bounds[1] is None else self.bounds[1]


@dataclass(frozen=True, kw_only=True)
class Choice(Parameter):
    """An envelope's discrete parameter. Its value is a position in `options`, and can be given as the name."""

    options: tuple[str, ...]
    penalty: float | str | tuple[float, ...]

    def __post_init__(self) -> None:
        if self.constraint is not None or self.bounds != (None, None):
            raise ModelError(f"{self.name!r} is the choice of an envelope, so it takes no bounds or constraint")
        settle(self, value=self.position(self.value))
        super().__post_init__()

    def position(self, value: object) -> int:
        for position, option in enumerate(self.options):
            if value in (position, option):
                return position
        raise ModelError(f"envelope {self.name!r}: {unknown_name('function', value, self.options)}")


def Nuisance(
    name: str,
    value: float = 0.0,
    *,
    bounds: Bounds = (None, None),
    fixed: bool = False,
    group: str | None = None,
) -> Parameter:
    """A parameter with a unit Gaussian constraint at 0."""
    return Parameter(name, value, bounds=bounds, fixed=fixed, constraint=UNIT_GAUSSIAN, group=group)


def parameters_in(formulas: Iterable[Formula]) -> list[Parameter]:
    """The parameters that formulas depend on."""
    return [symbol for symbol in symbols(formulas) if isinstance(symbol, Parameter)]


def only_parameters(formula: Formula, owner: str) -> Formula:
    """The formula, if it depends on nothing but parameters."""
    for symbol in symbols([formula]):
        if not isinstance(symbol, Parameter):
            raise ModelError(f"{owner} can depend only on parameters, and {symbol.name!r} is not one")
    return formula


def checked_bounds(bounds: Any, owner: str) -> Bounds:
    try:
        lower, upper = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ModelError(f"the bounds of {owner} must be a pair (lower, upper), not {bounds!r}") from None
    lower = None if lower is None or lower == -math.inf else finite(lower, f"the lower bound of {owner}")
    upper = None if upper is None or upper == math.inf else finite(upper, f"the upper bound of {owner}")
    if lower is not None and upper is not None and lower > upper:
        raise ModelError(f"the lower bound of {owner}, {lower:g}, is above its upper bound, {upper:g}")
    return lower, upper
