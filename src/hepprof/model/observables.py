"""The measured quantities of an event."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise

from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Symbol, symbols
from hepprof.formula.structure import argument
from hepprof.model.checks import checked_name, finite, settle, tuple_of
from hepprof.model.parameters import checked_bounds

# Stands in for infinity in formulas, where inf * 0 would spoil the derivatives.
FAR = 1e60
MAX_CATEGORY_VALUES = 100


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


@dataclass(frozen=True, init=False)
class Category(Observable):
    """A column of the data that takes only the listed values, such as a flavour tag.

    Shapes are summed over it where they would be integrated over an `Observable`.

    Args:
        name: The column's name.
        values: The numbers that it can take.
        label: The axis label in plots; by default the name.
        unit: The unit in plots.

    Examples:
        >>> q = hp.Category("q", [-1, 1])
        >>> hp.shapes.Formula(q, 1 + 0.5 * q).pdf([-1, 0, 1]).tolist()
        [0.25, 0.0, 0.75]
    """

    values: tuple[float, ...]

    def __init__(
        self, name: str, values: Iterable[float], *, label: str | None = None, unit: str | None = None
    ) -> None:
        owner = f"category {checked_name(name, 'category')!r}"
        listed = [finite(value, f"a value of {owner}") for value in tuple_of(values, object, f"the values of {owner}")]
        if not 2 <= len(set(listed)) == len(listed) <= MAX_CATEGORY_VALUES:
            raise ModelError(f"{owner} needs 2 to {MAX_CATEGORY_VALUES} values, none of them twice")
        listed.sort()
        lower, upper = 1.5 * listed[0] - 0.5 * listed[1], 1.5 * listed[-1] - 0.5 * listed[-2]
        settle(self, name=name, values=tuple(listed), lower=lower, upper=upper, label=label, unit=unit)

    @property
    def edges(self) -> tuple[float, ...]:
        """The edges of bins that hold one value each."""
        return (self.lower, *((a + b) / 2 for a, b in pairwise(self.values)), self.upper)


def refuse_edges_on_values(observable: Observable, edges: Iterable[float], owner: str) -> None:
    """A value of a category on the edge of a bin or a range would belong to both sides."""
    if isinstance(observable, Category) and (shared := set(observable.values).intersection(edges)):
        raise ModelError(
            f"{owner}: a bin or range of {observable.name!r} ends on its value {min(shared):g}; "
            f"put the ends between the values, such as at {list(observable.edges)}"
        )


def limit(value: float) -> Formula:
    """An end of an interval, for use in formulas."""
    return argument(min(max(value, -FAR), FAR))


def observables_in(formulas: Iterable[Formula]) -> list[Observable]:
    return [symbol for symbol in symbols(formulas) if isinstance(symbol, Observable)]


def distinct_observables(observables: Iterable[Observable], owner: str) -> tuple[Observable, ...]:
    """One for each name, refusing ranges that contradict each other."""
    found: dict[str, Observable] = {}
    for observable in observables:
        if (first := found.setdefault(observable.name, observable)) is observable:
            continue
        if getattr(first, "values", None) != getattr(observable, "values", None):
            raise ModelError(f"{owner} has two observables named {first.name!r}, which take different values")
        if (first.lower, first.upper) != (observable.lower, observable.upper):
            raise ModelError(
                f"{owner} has observable {first.name!r} with two ranges, [{first.lower:g}, {first.upper:g}] "
                f"and [{observable.lower:g}, {observable.upper:g}]"
            )
    return tuple(found.values())
