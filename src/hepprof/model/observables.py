"""The measured quantities of an event."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Symbol, symbols
from hepprof.formula.structure import argument
from hepprof.model.checks import checked_name, settle
from hepprof.model.parameters import checked_bounds

# Stands in for infinity in formulas, where inf * 0 would spoil the derivatives.
FAR = 1e60


@dataclass(frozen=True)
class Observable(Symbol):
    """A column of the data, and the range that shapes are normalised on.

    Args:
        name: The column's name.
        lower: The lower end of the range; may be `-np.inf`.
        upper: The upper end of the range; may be `np.inf`.
        label: The axis label in plots; by default the name.
        unit: The unit in plots.
    """

    name: str
    lower: float
    upper: float
    _: KW_ONLY
    label: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        owner = f"observable {checked_name(self.name, 'observable')!r}"
        lower, upper = checked_bounds((self.lower, self.upper), owner)
        settle(self, lower=-math.inf if lower is None else lower, upper=math.inf if upper is None else upper)
        if self.lower == self.upper:
            raise ModelError(f"the range of {owner} is empty: both ends are {self.lower:g}")

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.upper - self.lower)

    @cached_property
    def ends(self) -> tuple[Formula, Formula]:
        """The range, for use in formulas."""
        return limit(self.lower), limit(self.upper)


def limit(value: float) -> Formula:
    """An end of an interval, for use in formulas."""
    return argument(min(max(value, -FAR), FAR))


def observables_in(formulas: Iterable[Formula]) -> list[Observable]:
    return [symbol for symbol in symbols(formulas) if isinstance(symbol, Observable)]


def distinct_observables(observables: Iterable[Observable], owner: str) -> tuple[Observable, ...]:
    """One for each name, refusing ranges that contradict each other."""
    found: dict[str, Observable] = {}
    for observable in observables:
        first = found.setdefault(observable.name, observable)
        if (first.lower, first.upper) != (observable.lower, observable.upper):
            raise ModelError(
                f"{owner} has observable {first.name!r} with two ranges, [{first.lower:g}, {first.upper:g}] "
                f"and [{observable.lower:g}, {observable.upper:g}]"
            )
    return tuple(found.values())
