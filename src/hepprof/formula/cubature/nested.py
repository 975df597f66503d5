"""A grid that follows a region and an integrand: Gauss rules along one axis after the other."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate

import numpy as np
from numpy.polynomial import legendre

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.crossings import Crossings, switches
from hepprof.formula.cubature.rule import Axis, Named, Rule, at_rows, summed, table
from hepprof.formula.external import Route
from hepprof.formula.integrate.quadrature import Panels, gauss_rule
from hepprof.formula.nodes import Call, Formula, as_formula, symbols

MOST_AXES = 3
# By the number of continuous axes: the first panels of each, the most, and by how much a panel's polynomial may miss
# the integrand at its ends, relative to the whole integral. The integral itself is good to about the square of that.
_PLANS = {0: (1, 1, 1e-9), 1: (32, 2000, 1e-9), 2: (8, 100, 1e-5), 3: (3, 12, 1e-4)}
_ROUNDS, _POINTS_AT_ONCE = 40, 200_000
_NODES, _WEIGHTS = gauss_rule(10)
_ENDS = np.array([1e-7, 1 - 1e-7])  # an end itself may belong to the next piece
_POLYNOMIALS = legendre.legvander(2 * _NODES - 1, len(_NODES) - 1)
_MISSES = np.hstack([(legendre.legvander(2 * _ENDS - 1, len(_NODES) - 1) @ np.linalg.inv(_POLYNOMIALS)), -np.eye(2)])
_PROBES = np.concatenate([_NODES, _ENDS])

# Panels along several axes in turn. The rows of each are the nodes of the panels before, counted through.
Levels = list[Panels]


class NestedGrid:
    """Each axis is cut where the integrand or the condition `inside` turns, and halved where the integrand needs it.

    Discrete axes come first. Each step of `refine` doubles the points along every continuous one.
    """

    def __init__(self, integrand: Formula, inside: Formula, axes: Sequence[Axis], refine: int = 0) -> None:
        self._axes, self._integrand = sorted(axes, key=lambda axis: not axis.values), Graph([integrand])
        self.dimensions = sum(not axis.values for axis in axes)
        first, most, tolerance = _PLANS[self.dimensions]
        self._first, self._most, self.tolerance = first << refine, most << refine, tolerance / 10**refine
        names = [axis.name for axis in self._axes]

        def at_each_depth(formulas: Sequence[Formula], default: int) -> list[list[Formula]]:
            """Each goes to the last axis that it depends on."""
            held = [{symbol.name for symbol in symbols([formula])} for formula in formulas]
            depths = [max((i for i, name in enumerate(names) if name in own), default=default) for own in held]
            return [[f for f, own in zip(formulas, depths, strict=True) if own == i] for i in range(len(names))]

        conditions = at_each_depth(list(_conjuncts(inside)), 0)
        self._conditions = [Graph([reduce(Formula.__and__, own, as_formula(1))]) for own in conditions]
        turning = at_each_depth(switches([inside, integrand], names), -1)
        self._crossings = [Crossings(own, axis) for own, axis in zip(turning, self._axes, strict=True)]

    def rule(self, named: Named, count: int = 1, variants: Sequence[Named] = ({},)) -> Rule:
        """For `count` rows of the other symbols. It suits the sum of the integrand over the `variants` of those."""
        rule = Rule({}, np.ones(count), np.zeros((2, count)), np.arange(count))
        for depth, axis in enumerate(self._axes):
            own, size = {**at_rows(named, rule.rows), **rule.columns}, len(rule.rows)
            if axis.values:
                rows, places = self._values(depth, own, size)
                rule = rule.only(rows)
            else:
                if depth == len(self._axes) - self.dimensions:
                    levels = iter(self._panels(depth, own, size, variants)[0])
                rows, lower, upper = next(levels)
                places = (lower[:, None] + (upper - lower)[:, None] * _NODES).ravel()
                rule, widths = rule.only(rows.repeat(len(_NODES))), ((upper - lower)[:, None] * _WEIGHTS).ravel()
                # The two highest Legendre terms of each panel, with signs that keep neighbours from cancelling.
                signs = np.sign(np.sin(977 * (lower + upper) / (axis.upper - axis.lower) + depth))
                terms = (signs[:, None] * _POLYNOMIALS.T[-2:, None]).reshape(2, -1)
                rule = rule._replace(weights=rule.weights * widths, checks=rule.checks + terms)
            rule.columns[axis.name] = places
        return rule._replace(checks=rule.checks * rule.weights)

    def _values(self, depth: int, named: Named, count: int) -> tuple[Indices, Floats]:
        values = self._axes[depth].values
        rows, places = np.arange(count).repeat(len(values)), np.tile(values, count)
        inside = self._holds(depth, named, rows, places)
        return rows[inside], places[inside]

    def _holds(self, depth: int, named: Named, rows: Indices, places: Floats) -> Indices:
        own = at_rows(named, rows) | {self._axes[depth].name: places}
        return np.flatnonzero(table(self._conditions[depth], own, len(rows), "numpy")[0])

    def _first_panels(self, depth: int, named: Named, count: int) -> Panels:
        axis = self._axes[depth]
        fixed = np.clip([*np.linspace(axis.lower, axis.upper, self._first + 1), *axis.breaks], axis.lower, axis.upper)
        rows, places = self._crossings[depth](named, count)
        rows, places = np.append(rows, np.arange(count).repeat(len(fixed))), np.append(places, np.tile(fixed, count))
        order = np.lexsort((places, rows))
        rows, places = rows[order], places[order]
        panels = Panels(rows[1:], places[:-1], places[1:])
        panels = panels.only(panels.upper - panels.lower > 1e-12 * (axis.upper - axis.lower))  # a new row starts lower
        return panels.only(self._holds(depth, named, panels.rows, (panels.lower + panels.upper) / 2))

    def _panels(self, depth: int, named: Named, count: int, variants: Sequence[Named]) -> tuple[Levels, Floats]:
        """The panels along this axis and the later ones, and for each row the integral and that of the magnitude."""
        panels, totals = self._first_panels(depth, named, count), np.zeros((2, count))
        settled = [[panels.only(panels.rows[:0])] * (len(self._axes) - depth)]
        room = self._most - np.minimum(np.bincount(panels.rows, minlength=count), self._most // 2)
        for rounds_left in reversed(range(_ROUNDS if len(panels.rows) else 0)):
            rows, lower, upper = panels
            later, values = self._along(depth, named, panels, variants)
            areas = values[:, :, : len(_NODES)] @ _WEIGHTS * (width := upper - lower)
            misses = np.maximum(*abs(_MISSES @ values[0].T)) * width
            rough = misses > self.tolerance * (totals[1] + np.bincount(rows, areas[1], count))[rows]
            rough &= (room[rows] > 0) & (rounds_left > 0)
            settled.append(_only([panels, *later], smooth := np.flatnonzero(~rough)))
            for total, own in zip(totals, areas, strict=True):
                total += np.bincount(rows[smooth], own[smooth], count)
            if len(smooth) == len(rows):
                break
            rows, lower, upper = panels.only(rough)
            room, middle = room - np.bincount(rows, minlength=count), (lower + upper) / 2
            panels = Panels.joined([Panels(rows, lower, middle), Panels(rows, middle, upper)])
        return _joined(settled), totals

    def _along(self, depth: int, named: Named, panels: Panels, variants: Sequence[Named]) -> tuple[Levels, Floats]:
        """The panels along the later axes; and by (panel, probe), the integral over those and that of the magnitude."""
        rows = panels.rows.repeat(len(_PROBES))
        places = (panels.lower[:, None] + (panels.upper - panels.lower)[:, None] * _PROBES).ravel()
        later, parts = len(self._axes) - 1 - depth, list[Levels]()
        step, found = max(_POINTS_AT_ONCE // (2 * self._first * len(_PROBES)) ** later, 1), np.empty((2, len(rows)))
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            own, size = at_rows(named, rows[part]) | {self._axes[depth].name: places[part]}, len(rows[part])
            if later:
                (first, *others), found[:, part] = self._panels(depth + 1, own, size, variants)
                panel, probe = np.divmod(first.rows + part.start, len(_PROBES))
                first = first._replace(rows=panel * len(_NODES) + probe)
                parts.append(_only([first, *others], np.flatnonzero(probe < len(_NODES))))
            else:
                route: Route = "compiled" if self.dimensions > 1 else "auto"
                np.abs(values := summed(self._integrand, own, size, variants, route), out=found[1, part])
                found[0, part] = values
        return _joined(parts) if parts else [], found.reshape(2, -1, len(_PROBES))


def _only(levels: Levels, chosen: Indices) -> Levels:
    """These panels of the first axis, with those that start from their nodes."""
    first, *later = levels
    if not later:
        return [first.only(chosen)]
    place = np.full(len(first.rows), -1)
    place[chosen] = np.arange(len(chosen))
    panel, node = np.divmod(later[0].rows, len(_NODES))
    later[0] = later[0]._replace(rows=place[panel] * len(_NODES) + node)
    return [first.only(chosen), *_only(later, np.flatnonzero(later[0].rows >= 0))]


def _joined(parts: Sequence[Levels]) -> Levels:
    levels, starts = [], [0] * len(parts)
    for own in zip(*parts, strict=True):
        levels.append(
            Panels.joined(
                p._replace(rows=p.rows + start) if start else p for p, start in zip(own, starts, strict=False)
            )
        )
        starts = [0, *accumulate(len(panels.rows) * len(_NODES) for panels in own)]
    return levels


def _conjuncts(condition: Formula) -> Iterator[Formula]:
    if isinstance(condition, Call) and condition.operation == "and":
        for operand in condition.operands:
            yield from _conjuncts(operand)
    else:
        yield condition
