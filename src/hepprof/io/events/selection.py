"""Expressions evaluated for events. A result that depends on whether ROOT's or Python's reading is meant is refused."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import InputError
from hepprof.io.events.columns import Events, OpenList, Scope
from hepprof.io.events.expressions import Expression
from hepprof.io.events.operators import real

_SKIPPED = (
    "ROOT skips an event that lacks an element which the formula names. Write Alt$(pt[1], 0) to keep such events, "
    "or put Length$(pt) > 1 && before the formula to leave them out"
)


class _Readings(NamedTuple):
    """An expression's values to Python and to ROOT, and the events that ROOT skips."""

    expression: Expression
    python: Any
    root: Any
    skipped: Mask | None
    causes: set[str]

    @property
    def may_differ(self) -> bool:
        return self.root is not self.python or self.skipped is not None

    def differing(self, skipped_as: float) -> Mask:
        root = self.root if self.skipped is None else np.where(self.skipped, skipped_as, self.root)
        differ: Mask = (self.python != root) & ~(np.isnan(self.python) & np.isnan(root))
        return differ

    def refuse(self, place: str, index: int) -> NoReturn:
        is_skipped = self.skipped is not None and self.skipped[index]
        root, cause = ("nothing", _SKIPPED) if is_skipped else (f"{self.root[index]:g}", "; ".join(sorted(self.causes)))
        raise InputError(
            f"{place}: {self.expression.text!r} gives {root} in TTree::Draw, but {self.python[index]:g} as Python "
            f"reads it: {cause}"
        )


def _readings(expression: Expression, scope: Scope) -> _Readings:
    def run(scope: Scope) -> Any:
        try:
            with np.errstate(all="ignore"):
                values = expression.code.run(scope)
        except OpenList as found:
            raise InputError(
                f"{scope.events.table.place}: column {found.name!r} does not hold one number for each event, and an "
                f"event counts only once; choose an element with [0], or use Sum$ or Max$, in {expression.text!r}"
            ) from None
        return values if values.ndim else np.full(scope.size, values)

    python = run(scope)
    if not expression.may_be_roots:
        return _Readings(expression, python, python, None, set())
    root = run(scope.anew(as_root=True)) if scope.contested else python
    return _Readings(expression, python, root, scope.missing, scope.contested)


def selected(selections: Sequence[Expression], events: Events, block: slice) -> tuple[Indices, Floats | None]:
    """The rows of the block that pass all the selections, and their weights if a selection is a product with one."""
    size = block.stop - block.start
    all_readings = [_readings(selection, Scope(events, block, size)) for selection in selections]
    passed, passed_in_either = np.ones(size, bool), np.ones(size, bool)
    for readings in all_readings:
        passed &= (verdict := readings.python.astype(bool, copy=False))
        passed_in_either &= verdict | (readings.root != 0) if readings.may_differ else verdict
    rows, weights = np.flatnonzero(passed), None
    for readings in all_readings:
        if readings.python.dtype != bool:
            values = _checked_finite(readings.expression, real(readings.python)[rows], events, block.start + rows)
            if (values != 1).any():
                _check_is_weight(readings.expression, values, events, block.start + rows)
                weights = values if weights is None else weights * values
        for index in np.flatnonzero(passed_in_either & readings.differing(0))[:1] if readings.may_differ else ():
            readings.refuse(events.place(block.start + index), index)
    return block.start + rows, weights


def values_of(expression: Expression, events: Events, rows: Indices) -> Floats:
    """An observable or weight for selected rows, which rise. Each must be finite."""
    is_run = len(rows) > 0 and rows[-1] - rows[0] + 1 == len(rows)
    readings = _readings(expression, Scope(events, slice(rows[0], rows[-1] + 1) if is_run else rows, len(rows)))
    values = _checked_finite(expression, real(readings.python), events, rows)
    for index in np.flatnonzero(readings.differing(np.nan))[:1] if readings.may_differ else ():
        readings.refuse(events.place(rows[index]), index)
    return values


def _checked_finite(expression: Expression, values: Floats, events: Events, rows: Indices) -> Floats:
    if not (is_finite := np.isfinite(values)).all():
        index = is_finite.argmin()
        raise InputError(
            f"{events.place(rows[index])}: {expression.text!r} is missing or not finite ({values[index]}); "
            "fix the value, or leave the event out with a selection"
        )
    return values


def _check_is_weight(selection: Expression, values: Floats, events: Events, rows: Indices) -> None:
    if not selection.is_product:
        index, text = (values != 1).argmax(), selection.text
        raise InputError(
            f"{events.place(rows[index])}: the selection {text!r} is {values[index]:g}. TTree::Draw takes that as the "
            f"event's weight, and Python as true. Write '({text}) != 0' for a cut, or give it as the weight"
        )
