"""Checks of the options that say where and how a joint density is normalised."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import at_rows, table
from hepprof.formula.nodes import Formula, symbols
from hepprof.model.checks import whole_number
from hepprof.model.columns import check_values, checked_columns
from hepprof.model.observables import Category, Observable
from hepprof.model.shapes.domains.domain import Simulation

MOST_REFINED = 3
_CONDITIONS = ("less", "less_equal", "equal", "not_equal", "and", "or", "not")


def checked_region(region: object, owner: str) -> Formula | None:
    if region is None:
        return None
    if not isinstance(region, Formula) or getattr(region, "operation", "") not in _CONDITIONS:
        raise ModelError(f"the region of {owner} must be a condition on observables, such as (x + y < 1) & (y > 0.1)")
    for symbol in symbols([region]):
        if not isinstance(symbol, Observable):
            raise ModelError(
                f"the region of {owner} can hold only observables and numbers, not {symbol.name!r}; "
                "hp.shapes.Truncated has ends that follow parameters"
            )
    return region


def checked_refine(refine: object, owner: str) -> int:
    if (steps := whole_number(refine, f"refine= of {owner}")) > MOST_REFINED:
        raise ModelError(f"refine= of {owner} is at most {MOST_REFINED}, not {steps}")
    return steps


def need_finite_ranges(observables: Iterable[Observable], owner: str) -> None:
    for x in observables:
        if not x.is_finite:
            raise ModelError(f"{owner} is normalised on a grid, so {x.name!r} needs a finite range")


def checked_simulation(
    events: Any, weights: Any, observables: Sequence[Observable], region: Formula | None, owner: str
) -> Simulation | None:
    """Those of the events that lie in the ranges and the region."""
    if events is None and weights is not None:
        raise ModelError(f"the weights of {owner} are those of simulated events, so they need simulation=")
    if events is None or isinstance(events, Simulation):
        return events
    owner = f"the simulation of {owner}"
    columns, weights = checked_columns(events, weights, [x.name for x in observables], owner)
    for category in (x for x in observables if isinstance(x, Category)):
        check_values(columns, category, owner)
    inside = np.all([(columns[x.name] >= x.lower) & (columns[x.name] <= x.upper) for x in observables], axis=0)
    if region is not None and set((condition := Graph([region])).names) <= columns.keys():
        inside &= table(condition, columns, len(inside), "numpy")[0] != 0
    columns, weights = at_rows(columns, inside), (np.ones(len(inside)) if weights is None else weights)[inside]
    if not weights.sum() > 0:
        raise ModelError(f"{owner} has no events in the ranges and the region")
    return Simulation(columns, weights / weights.sum())
