"""Points that cover a channel's observables: to integrate over them, and to look for a negative density."""

from collections.abc import Mapping, Sequence

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.quadrature import gauss_rule
from hepprof.model.events import Events
from hepprof.model.observables import Observable
from hepprof.model.parametric import Expectation
from hepprof.model.shapes.curves import Curve, Quantiles, at_rows, landmarks_of
from hepprof.model.shapes.density import total
from hepprof.model.shapes.sampling import within

Grid = tuple[dict[str, Floats], Floats]  # columns, and the volume that each point stands for

_TEST_POINTS = 512
_CONDITIONS = 32
_ROWS_FOR_RANKS = 50_000
# Panels along each axis, by the number of observables. One observable gets as many as it needs.
_PANELS = {2: 32, 3: 12, 4: 5, 5: 2}
_MAX_NODES = 5_000_000


class Grids:
    def __init__(self, expectation: Expectation) -> None:
        self._expectation, terms = expectation, expectation.mixture.terms()
        factors = list(dict.fromkeys(factor for term in terms for factor in term.factors))
        self._curves: dict[str, Curve] = {}
        self._breaks: dict[str, Floats] = {}
        # Every shape counts alike, since the data may be fitted with a signal that their truth lacks.
        for x in expectation.observables:
            own = total(abs(factor.density().value) for factor in factors if factor.x.name == x.name)
            landmarks = landmarks_of(terms, x)
            self._curves[x.name], self._breaks[x.name] = Curve(own, x, landmarks), np.array(landmarks.breaks)
        self._needs = {x.name: {o.name for f in factors if f.x.name == x.name for o in f.given} for x in self._axes}

    @property
    def _axes(self) -> Sequence[Observable]:
        return self._expectation.observables

    def nodes(self, values: Mapping[str, float], observed: Events) -> list[Grid]:
        """A quadrature rule for each axis of the density at these values. Conditional ones follow the data."""
        grids = [typical_conditions(self._expectation, observed, _CONDITIONS)] if self._expectation.conditional else []
        if len(self._axes) == 1 and not grids:
            x = self._axes[0]
            panels = self._curves[x.name].refined(values, self._expectation.intervals(x)).panels
            return [_rule(x, panels.lower, panels.upper, 12)]
        count = _PANELS.get(len(self._axes) + len(grids), 1)
        for x, quantiles in self._quantiles(values, grids[0][0] if grids else {}):
            # Equal shares, thinning out into the tails; no panel is wider than a few of an even division.
            shares = 1 / (1 + np.exp(-np.sinh(np.linspace(-3.6, 3.6, max(count, 4) + 1))))
            edges = [*(table(shares) for table in quantiles), self._breaks[x.name]]
            even = np.linspace(x.lower, x.upper, count // 2 + 1) if x.is_finite else np.empty(0)
            ends = np.ravel(self._expectation.intervals(x))
            thinned = np.sort(np.concatenate(edges[:-1]))[:: len(quantiles)]
            cuts = np.unique(np.concatenate([thinned, edges[-1], even, ends[np.isfinite(ends)]]))
            inside = within((cuts[1:] + cuts[:-1]) / 2, self._expectation.intervals(x))
            grids.append(_rule(x, cuts[:-1][inside], cuts[1:][inside], 6 if count > 12 else 4 if count > 2 else 3))
        return grids

    def test_points(self, observed: Events) -> tuple[dict[str, Floats], float]:
        """Points that do not move during a fit, and the volume that a fit's wall gives each."""
        grids = [typical_conditions(self._expectation, observed, 3)] if self._expectation.conditional else []
        count = max(round((_TEST_POINTS * len(self._axes) ** 2) ** (1 / len(self._axes))), 3)
        volume = 1 / 64
        for x in self._axes:
            parts = [
                np.linspace(*self._finite(x, low, high, observed), count // len(self._expectation.intervals(x)) + 2)
                for low, high in self._expectation.intervals(x)
            ]
            volume *= sum(part[-1] - part[0] for part in parts)
            points = np.concatenate(parts)
            grids.append(({x.name: points}, np.ones(len(points))))
        return crossed(grids)[0], volume

    def _finite(self, x: Observable, low: float, high: float, observed: Events) -> tuple[float, float]:
        """An open interval is tested over three times the span of the data."""
        column = observed.columns[x.name]
        seen = [*([column.min(), column.max()] if len(column) else [0.0]), *filter(np.isfinite, (low, high))]
        span = (max(seen) - min(seen)) or 1.0
        return low if np.isfinite(low) else min(seen) - span, high if np.isfinite(high) else max(seen) + span

    def _quantiles(
        self, values: Mapping[str, float], conditions: Mapping[str, Floats]
    ) -> list[tuple[Observable, list[Quantiles]]]:
        """Each axis' quantiles, at low, middle and high values of the observables that it depends on."""
        shares = np.array([0.02, 0.5, 0.98])
        typical = {name: np.quantile(column, shares) for name, column in conditions.items()}
        found, waiting = [], list(self._axes)
        while waiting:
            x = min(waiting, key=lambda axis: len(self._needs[axis.name] - set(typical)))
            waiting.remove(x)
            middle = {o.name: np.full(3, np.clip(1.0, o.lower, o.upper)) for o in waiting}  # only if they form a circle
            tables = [
                Quantiles(
                    self._curves[x.name],
                    {**values, **{name: float(column[index]) for name, column in (middle | typical).items()}},
                    self._expectation.intervals(x),
                )
                for index in (range(3) if self._needs[x.name] else [1])
            ]
            typical[x.name] = tables[len(tables) // 2](shares)
            found.append((x, tables))
        return found


def typical_conditions(expectation: Expectation, observed: Events, count: int) -> Grid:
    """The conditional observables of `count` observed rows at evenly spaced ranks, or of all if there are fewer."""
    columns = {o.name: observed.columns[o.name] for o in expectation.conditional}
    if observed.weights is None and len(observed) <= count:
        return columns, np.full(len(observed), 1 / len(observed))
    stride = 1 if observed.rules else len(observed) // _ROWS_FOR_RANKS + 1
    columns = at_rows(columns, slice(None, None, stride))
    order = np.lexsort(list(columns.values()))
    running = np.cumsum(np.ones(len(order)) if observed.weights is None else observed.weights[::stride][order])
    rows = order[np.maximum.accumulate(running).searchsorted(running[-1] * (np.arange(count) + 0.5) / count)]
    return {name: column[rows] for name, column in columns.items()}, np.full(count, 1 / count)


def _rule(x: Observable, lower: Floats, upper: Floats, size: int) -> Grid:
    nodes, weights = gauss_rule(size)
    width = (upper - lower)[:, None]
    return {x.name: (lower[:, None] + width * nodes).ravel()}, (width * weights).ravel()


def crossed(grids: Sequence[Grid]) -> Grid:
    sizes = [len(volumes) for _, volumes in grids]
    if np.prod(sizes, dtype=float) > _MAX_NODES:
        raise ModelError(f"a grid over {len(sizes)} observables would have over {_MAX_NODES:,} points; use toys")
    places = np.indices(sizes).reshape(len(sizes), -1)
    columns = {
        name: column[place] for (own, _), place in zip(grids, places, strict=True) for name, column in own.items()
    }
    return columns, np.prod([volumes[place] for (_, volumes), place in zip(grids, places, strict=True)], axis=0)
