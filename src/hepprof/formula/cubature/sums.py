"""An integral over several variables as a node of a formula: a sum over fixed points, with exact derivatives."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph, Outputs
from hepprof.formula.cubature.nested import NestedGrid
from hepprof.formula.cubature.rule import Axis, Named, Rule, at_rows, table
from hepprof.formula.external import Partial, Route
from hepprof.formula.hoisting import Hoisted
from hepprof.formula.integrate.integral import _with_partials
from hepprof.formula.nodes import Constant, Formula, Symbol

_WEIGHTS = ("\0weight", "\0first check", "\0second check")
_ROWS_AT_ONCE = {0: 4096, 1: 256, 2: 32, 3: 1}  # by the number of continuous axes
_MOST_KEPT = 20_000_000  # numbers
# A grid is replaced where its checks are so many times its tolerance, or so many times what they were at the start.
# From there to twice that, it gives way gradually: a fit would stick at a step in -ln L, however small.
_OF_TOLERANCE, _OF_START = 10.0, 3.0
_NUDGE = 0.7


def operand_name(index: int) -> str:
    return f"\0operand {index}"


def nudged(starts: Named) -> list[Named]:
    """The start values, and a variant in which those that are 0 no longer switch their terms off."""
    return [{}, zeros] if (zeros := {name: _NUDGE for name, value in starts.items() if value == 0}) else [{}]


def _weighted(formulas: Sequence[Formula], wanted: tuple[Partial, ...], is_summed: bool) -> Outputs:
    """The integral, its wanted derivatives, and its two checks."""
    value, *partials = _with_partials(formulas[:1], wanted).per_row
    weight, *checks = formulas[1:]
    outputs = [weight * value, *(weight * partial for partial in partials), *(check * value for check in checks)]
    return Outputs(outputs, [Constant(0)] * len(outputs) if is_summed else None)


class PointSum:
    """The integral of a formula of the `axes` and of operands, where the condition `inside` holds.

    `starts` has the start value of each operand that a fit moves, and None for the others, which are limits and
    per-event arguments. The points are given, as (columns, weights, checks); or they are a grid that suits the start
    values. At values that such a grid does not resolve, one is made for those, so the result depends on nothing else.
    `window` has an axis and the two operands outside which the condition never holds.
    """

    def __init__(
        self,
        integrand: Formula,
        inside: Formula,
        axes: Sequence[Sequence[Any]],
        starts: Sequence[float | None],
        points: tuple[dict[str, Floats], Floats, Floats] | None = None,
        refine: int = 0,
        window: tuple[str, str, str] | None = None,
    ) -> None:
        self._arguments = integrand, inside, tuple(map(tuple, axes)), tuple(starts), points, refine, window
        self._integrand, self._inside, self._axes = integrand, inside, [Axis(*axis) for axis in axes]
        self._points, self._refine, self._window = points, refine, window
        self._replaced: tuple[bytes | None, Any] = None, None
        self._memory: dict[str, Any] = {}
        self._names = [operand_name(index) for index in range(len(starts))]
        self._starts = {name: start for name, start in zip(self._names, starts, strict=True) if start is not None}

    def arguments(self) -> tuple[Any, ...]:
        return self._arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return PointSum, self._arguments

    def __call__(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        # All partials of an order come from one loop, whichever are asked for.
        by = sorted({i for i, name in enumerate(self._names) if name in self._starts}.union(*wanted))
        order = max(map(len, wanted))
        partials = [own for size in range(1, order + 1) for own in combinations_with_replacement(by, size)]
        found = dict(zip([(), *partials], self._sums(operands, tuple(partials), route), strict=False))
        return [found[own] for own in wanted]

    def check(self, operands: Sequence[Any], wanted: tuple[Partial, ...], route: Route) -> Sequence[Any]:
        """An external function too: how large the integral's error may be."""
        return [np.hypot(*self._sums(operands, (), route)[-2:])]

    def _sums(self, operands: Sequence[Any], partials: tuple[Partial, ...], route: Route) -> Floats:
        """By (output, row), or by output if no operand is a column."""
        if not any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
            key, (last, found) = tuple(map(float, operands)), self._memory.get("last", (None, {}))
            if key != last:
                self._memory["last"] = key, (found := {})
            if partials not in found:  # a `Program` asks for one partial at a time
                named = dict(zip(self._names, operands, strict=True))
                found[partials] = self._rows(named, 0, partials, "compiled" if self._starts else route)[:, 0]
            return np.asarray(found[partials])
        rows, places = np.unique(np.array(np.broadcast_arrays(*operands), float), axis=1, return_inverse=True)
        fitted = np.array([name in self._starts for name in self._names])
        settings, groups = np.unique(np.vstack([rows[fitted], np.ones(rows.shape[1])]), axis=1, return_inverse=True)
        found = np.empty((len(partials) + 3, rows.shape[1]))
        step = _ROWS_AT_ONCE[self._grid.dimensions] if self._points is None else 16
        for group, setting in enumerate(settings.T):
            members = np.flatnonzero(groups.ravel() == group)
            for part in np.split(members, range(step, len(members), step)):
                named = dict(zip(self._names, rows[:, part], strict=True)) | dict(
                    zip(self._starts, setting, strict=False)
                )
                found[:, part] = self._rows(named, len(part), partials, route)
        return found[:, places.ravel()]

    def _rows(self, named: Named, count: int, partials: tuple[Partial, ...], route: Route) -> Floats:
        """A `count` of 0 stands for one row of plain numbers."""
        others = {name: value for name, value in named.items() if name not in self._starts}
        kept = self._memory.setdefault("rules", {})
        if (known := kept.get(key := np.array(list(others.values()), float).tobytes())) is None:
            rule, allowed = self._rule(others | self._starts, count, nudged(self._starts)), np.inf
            if self._points is None:
                at_start = _roughness(self._summed(rule, others | self._starts, count, (), route))
                allowed = max(_OF_TOLERANCE * self._grid.tolerance, _OF_START * at_start if at_start < np.inf else 0)
            if sum(len(other.rows) * (4 + len(other.columns)) for other, _ in list(kept.values())) > _MOST_KEPT:
                kept.clear()
            known = kept[key] = rule, allowed
        found = self._summed(known[0], named, count, partials, route)
        if not (roughness := _roughness(found)) > known[1]:
            return found
        place, (last, rule) = key + np.array([named[name] for name in self._starts], float).tobytes(), self._replaced
        if place != last:  # the derivatives are asked for at the same values next
            self._replaced = _, rule = place, self._rule(named, count, [{}])
        better = self._summed(rule, named, count, partials, route)
        if not (way := roughness / known[1] - 1) < 1:
            return better
        blend = found + way**2 * (3 - 2 * way) * (better - found)
        # The gradient follows the share, as a minimiser needs. The curvature stays that of the integral.
        if first := [k for k, by in enumerate(partials, 1) if len(by) == 1 and self._names[by[0]] in self._starts]:
            rules = (known[0]._replace(weights=weights) for weights in known[0].checks)
            checks = np.array([self._summed(own, named, count, partials, route)[first] for own in rules])
            slopes = (checks * (found[-2:] / np.hypot(*found[-2:]).clip(1e-300))[:, None]).sum(axis=(0, 2))
            slopes = (slopes - roughness * found[first] @ np.sign(found[0])) / abs(found[0]).sum()
            blend[first] += 6 * way * (1 - way) / known[1] * slopes[:, None] * (better[0] - found[0])
        return np.asarray(blend)

    def _summed(self, rule: Rule, named: Named, count: int, partials: tuple[Partial, ...], route: Route) -> Floats:
        graph = self._hoisted.graph
        own = at_rows(named, rule.rows) | rule.columns | dict(zip(_WEIGHTS, (rule.weights, *rule.checks), strict=True))
        places = {getattr(node, "name", ""): index for index, node in enumerate(graph.inputs)}
        wanted = tuple(tuple(places.get(self._names[index], -1) for index in by) for by in partials)
        found = graph.values(own, route, _weighted, wanted, not count)
        return np.array([np.bincount(rule.rows, row, count) for row in found]) if count else found[:, None]

    def _rule(self, named: Named, count: int, variants: Sequence[Named]) -> Rule:
        """With the columns that no fit changes."""
        rule = self._grid.rule(named, count or 1, variants) if self._points is None else self._among(named, count or 1)
        others = at_rows({name: value for name, value in named.items() if name not in self._starts}, rule.rows)
        extended = self._hoisted.extended(rule.columns | others)
        return rule._replace(columns={name: column for name, column in extended.items() if name not in others})

    def _among(self, named: Named, count: int) -> Rule:
        """The given points that are inside, for each row."""
        points, first, last = self._sorted, np.zeros(count, int), np.full(count, len(self._sorted.rows))
        if self._window is not None:
            column, lower, upper = points.columns[self._window[0]], *(named[name] for name in self._window[1:])
            first, last = first + column.searchsorted(lower), first + column.searchsorted(upper, "right")
        chosen = []
        for row, (start, end) in enumerate(zip(first, np.maximum(first, last), strict=True)):
            own = at_rows(named, row) | at_rows(points.columns, slice(start, end))
            chosen.append(start + np.flatnonzero(table(self._condition, own, end - start, "numpy")[0]))
        return points.only(np.concatenate(chosen))._replace(rows=np.arange(count).repeat(list(map(len, chosen))))

    @cached_property
    def _sorted(self) -> Rule:
        assert self._points is not None
        points = Rule(*self._points, np.zeros(len(self._points[1]), int))
        return points if self._window is None else points.only(points.columns[self._window[0]].argsort())

    @cached_property
    def _condition(self) -> Graph:
        return Graph([self._inside])

    @cached_property
    def _grid(self) -> NestedGrid:
        return NestedGrid(self._integrand, self._inside, self._axes, self._refine)

    @cached_property
    def _hoisted(self) -> Hoisted:
        graph = Graph([self._integrand, *map(Symbol, _WEIGHTS)])
        return Hoisted(graph, lambda symbol: symbol.name in self._starts, 1)


def _roughness(sums: Floats) -> float:
    """The checks, relative to the integrals. It is infinite if the points miss the integrand altogether."""
    with np.errstate(all="ignore"):
        return float(np.hypot(*sums[-2:]).sum() / size) if (size := abs(sums[0]).sum()) else np.inf
