"""Random events from a joint density: proposed in cells under a ceiling, and accepted or rejected."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import Named, at_rows, table
from hepprof.formula.cubature.scattered import following
from hepprof.formula.external import Route
from hepprof.formula.functions import where
from hepprof.model.observables import Category
from hepprof.model.shapes.domains.domain import Domain

_CELLS, _PROBES_PER_CELL = 4096, 8
# A ceiling is this far above the highest value seen in its cell, or a share of that next door, or of the mean.
_MARGIN, _OF_NEIGHBOUR, _OF_MEAN = 1.25, 0.6, 0.01
_SETTINGS = 32  # of per-event arguments, at which the ceiling is measured
_FEWEST_PROPOSALS, _MOST_PROPOSALS, _MOST_PER_EVENT = 2048, 2**16, 100_000
_NEGLIGIBLE = 1e-3
_GUIDES_PER_CELL = 16


class Rejection:
    """Events at fixed parameter values. A proposal above its ceiling raises that, and the draw begins again.

    The cells of a simulated sample are its events, so those that are drawn carry its efficiency.
    """

    def __init__(self, domain: Domain, values: Named, route: Route) -> None:
        self._domain, self._values, self._route = domain, values, "auto" if route == "numpy" else route
        self._graph = Graph([where(domain.region, domain.expression, 0)])
        self._continuous = [x for x in domain.observables if not isinstance(x, Category)]
        self._factors: Any = 1.0
        self._known = None if domain.given else self._measured([{}])

    def bootstrapped(self, factors: Mapping[bytes, Floats]) -> "Rejection":
        """With a factor on the weight of each simulated event, by the key of its sample."""
        changed = copy.copy(self)
        changed._factors = factors[self._domain.simulation.key] if self._domain.simulation else 1.0
        return changed

    def draw(self, size: int, random: np.random.Generator, named: Named) -> dict[str, Floats]:
        """`named` has a column for each per-event argument."""
        given = {name: np.broadcast_to(named[name], size) for name in self._domain.given}
        edges, volumes, ceilings = self._known or self._measured(_settings(given))
        drawn, pending, spent, found = {name: np.empty(size) for name in self._domain.names}, np.arange(size), 0, 0
        running = np.cumsum(volumes * self._factors * ceilings)
        while len(pending):
            if given:
                rows = pending[:_MOST_PROPOSALS].repeat(max(_FEWEST_PROPOSALS // len(pending), 1))
            else:  # any proposal serves any row
                rows = np.zeros(min(int(1.1 * len(pending) * (spent + 3) / (found + 2)) + 30, _MOST_PROPOSALS), np.intp)
            cells = _chosen(running, random.random(len(rows)))
            columns = self._within(edges, cells, random)
            heights = self._heights(columns | at_rows(given, rows), len(rows))
            if (above := heights > ceilings[cells] * (1 + 1e-9)).any():
                ceilings, pending = ceilings.copy(), np.arange(size)
                np.maximum.at(ceilings, cells[above], _MARGIN * heights[above])
                running = np.cumsum(volumes * self._factors * ceilings)
                continue
            accepted = np.flatnonzero(ceilings[cells] * random.random(len(rows)) < heights)
            spent, found = spent + len(rows), found + len(accepted)
            rows, accepted = (
                (rows[accepted], accepted) if given else (pending[: len(accepted)], accepted[: len(pending)])
            )
            for name, column in drawn.items():
                column[rows] = columns[name][accepted]
            pending = pending[~np.isin(pending, rows)] if given else pending[len(rows) :]
            if spent > _MOST_PER_EVENT * (found + 100):
                raise ModelError(f"cannot draw events in {self._domain.names}: the density is empty for some of them")
        return drawn

    def weighted(self, size: int, random: np.random.Generator, named: Named) -> tuple[dict[str, Floats], Floats]:
        """Proposals with weights of mean 1 in place of their rejection, which keeps quasi-random points even."""
        if self._known is None:
            return self.draw(size, random, named), np.ones(size)
        edges, volumes, ceilings = self._known
        cells = _chosen(np.cumsum(volumes * ceilings), random.random(size))
        weights = self._heights(columns := self._within(edges, cells, random), size) / ceilings[cells]
        return columns, weights / (weights.mean() or 1.0)

    def _heights(self, columns: Named, size: int) -> Floats:
        heights = table(self._graph, {**self._values, **columns}, size, self._route)[0]
        return np.asarray(np.where(np.isfinite(heights), heights, 0).clip(0))

    def _measured(self, settings: list[Named]) -> tuple[list[Floats], Floats, Floats]:
        """The edges of the cells along each continuous axis, and the cells' volumes and ceilings."""
        domain, simulation = self._domain, self._domain.simulation

        def highest(columns: Named, size: int) -> Floats:
            return np.asarray(np.max([self._heights({**columns, **setting}, size) for setting in settings], axis=0))

        rule = domain.points({**self._values, **settings[0]})
        columns, weights = (simulation.columns, simulation.weights) if simulation else (rule.columns, rule.weights)
        heights = highest(columns, len(weights))
        if not (mass := weights @ heights) > 0:
            raise ModelError(f"the density of {domain.names} is undefined or empty at these parameter values")
        if simulation is not None:
            if weights.clip(None, 0) @ heights < -_NEGLIGIBLE * mass:
                raise ModelError(
                    "toys and Asimov sets are drawn from the simulated sample, and this one has negative weights; "
                    "describe the efficiency by a formula to make them"
                )
            return [], weights.clip(0), heights * (_MARGIN if domain.given else 1)
        count = max(int(_CELLS ** (1 / max(len(self._continuous), 1)) + 1e-9), 1)
        edges = [
            following(np.linspace(x.lower, x.upper, 16 * count + 1), columns[x.name], weights * heights, count)
            for x in self._continuous
        ]
        volumes = np.ravel(math.prod(np.ix_(*map(np.diff, edges)), start=np.ones(())))
        cells = np.arange(len(volumes)).repeat(_PROBES_PER_CELL)
        probes = highest(self._within(edges, cells, np.random.default_rng(0)), len(cells))
        ceilings, cells = probes.reshape(-1, _PROBES_PER_CELL).max(axis=1), np.zeros(len(heights), int)
        for x, own in zip(self._continuous, edges, strict=True):
            cells = cells * count + own[1:-1].searchsorted(columns[x.name])
        np.maximum.at(ceilings, cells, heights)
        nearby = ceilings.reshape([count] * len(edges))
        # A boundary may leave a sliver of a cell that no probe meets, and there the density is as high as next door.
        shares = np.where(probes.reshape(*nearby.shape, _PROBES_PER_CELL).all(axis=-1), _OF_NEIGHBOUR, 1.0)
        for axis in range(len(edges)):
            sides = (nearby.take(np.arange(count) + step, axis, mode="clip") for step in (-1, 1))
            nearby = np.maximum(nearby, shares * np.maximum(*sides))
        return edges, volumes, _MARGIN * nearby.ravel().clip(_OF_MEAN * mass / volumes.sum())

    def _within(self, edges: list[Floats], cells: Indices, random: np.random.Generator) -> dict[str, Floats]:
        """A random point in each of these cells."""
        if self._domain.simulation is not None:
            return at_rows(self._domain.simulation.columns, cells)
        places = np.indices([len(own) - 1 for own in edges])
        columns = {
            x.name: own[place].take(cells) + np.diff(own)[place].take(cells) * random.random(len(cells))
            for x, own, place in zip(self._continuous, edges, places, strict=True)
        }
        for x in self._domain.observables:
            if isinstance(x, Category):
                columns[x.name] = np.array(x.values)[(len(x.values) * random.random(len(cells))).astype(int)]
        return columns


def _chosen(running: Floats, shares: Floats) -> Indices:
    """The cell in which each share of the `running` sum falls."""
    rows, cells = np.arange(len(shares)), np.empty(len(shares), np.intp)
    if len(shares) > len(running):  # of evenly spaced shares, the two around most others are in one cell
        count = _GUIDES_PER_CELL * len(running)
        guide = np.bincount(np.ceil(running[:-1] / running[-1] * count).astype(np.intp), minlength=count + 1).cumsum()
        cells = guide[places := (count * shares).astype(np.intp)]
        rows = (cells != guide[1:][places]).nonzero()[0]
    rows = rows[shares[rows].argsort()]  # in order, the table is read much faster
    cells[rows] = running[:-1].searchsorted(running[-1] * shares[rows], "right")
    return cells


def _settings(given: dict[str, Floats]) -> list[Named]:
    """The distinct rows; if those are many, some across their span, and each column's extremes."""
    rows = np.unique(list(given.values()), axis=1)
    spread = np.linspace(0, rows.shape[1] - 1, _SETTINGS).astype(int)
    chosen = np.unique([*spread, *rows.argmin(axis=1), *rows.argmax(axis=1)])
    return [dict(zip(given, row, strict=True)) for row in rows.T[chosen].tolist()]
