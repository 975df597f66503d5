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
_OF_POSITIVE_VALUES = (Poisson, LogNormal)


@dataclass(frozen=True)
class Parameter(Symbol):
    """A named parameter. Arithmetic on parameters gives formulas, and parameters of one name are the same.

    Args:
        name: Its name in fits and results.
        value: The value that fits start from, or at which it is fixed.
        bounds: The lower and upper bound, with None for an open end.
        fixed: Whether fits leave it at `value`.
        constraint: An auxiliary measurement of it, from `hp.constraints`.
        group: The group under which `breakdown` counts it.

    Examples:
        >>> mu = hp.Parameter("mu", 1.0, bounds=(0, None))
        >>> lumi = hp.Parameter("lumi", 1.0, constraint=hp.constraints.Gaussian(1.0, 0.02))
        >>> signal = hp.Sample("signal", [12.0], scale=mu * lumi)
    """

    name: str
    value: float
    _: KW_ONLY
    bounds: Bounds = (None, None)
    fixed: bool = False
    constraint: Constraint | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        owner = f"parameter {checked_name(self.name, 'parameter')!r}"
        value, bounds = finite(self.value, f"the value of {owner}"), checked_bounds(self.bounds, owner)
        settle(self, value=value, bounds=bounds, fixed=bool(self.fixed))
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
        if isinstance(self.constraint, _OF_POSITIVE_VALUES):
            lower = max(lower, 0.0)
        return lower, math.inf if self.bounds[1] is None else self.bounds[1]


@dataclass(frozen=True, kw_only=True)
class Choice(Parameter):
    """The discrete parameter of an envelope, which says which function it uses.

    Attributes:
        value: A position in `options`. It can be given as the function's name.
        options: The names of the functions.
        penalty: What each free parameter of a function adds to -2 ln L, the name of a correction, or what each
            function adds.
    """

    options: tuple[str, ...]
    penalty: float | str | tuple[float, ...]

    def __post_init__(self) -> None:
        if self.constraint is not None or self.bounds != (None, None):
            raise ModelError(f"{self.name!r} is the choice of an envelope, so it takes no bounds or constraint")
        settle(self, value=self.position(self.value))
        super().__post_init__()

    def position(self, value: object) -> int:
        """The position of a function in `options`.

        Args:
            value: Its name or position.
        """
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
    """A parameter with a Gaussian constraint of mean 0 and width 1.

    Args:
        name: Its name. A systematic of the same name uses it.
        value: The value that fits start from, or at which it is fixed.
        bounds: The lower and upper bound, with None for an open end.
        fixed: Whether fits leave it at `value`.
        group: The group under which `breakdown` counts it.

    Returns:
        The `Parameter`.

    Examples:
        >>> scale = hp.Nuisance("energy_scale", group="detector")
        >>> mass = 125 * (1 + 0.002 * scale)
    """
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
