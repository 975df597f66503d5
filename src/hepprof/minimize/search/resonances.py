"""Where the mass or width of an amplitude may belong, however far from there it started.

A pass at each value would need a new grid. So the data are compared with the fit's own expectation, in the three
ways that a further amplitude of that line shape would show: by its square, and by interfering in and out of phase.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.complex_numbers import parts
from hepprof.formula.cubature.rule import Named, table
from hepprof.formula.nodes import Formula
from hepprof.likelihood.likelihood import Likelihood
from hepprof.model.parameters import parameters_in
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.density import total
from hepprof.model.shapes.joint.coherent import CoherentSum

_REACH = 3.0  # a parameter without bounds is tried up to this factor from its start
_OVERLAP, _FIRST_VALUES, _MOST_VALUES = 0.6, 5, 400  # neighbouring values give line shapes that are this alike
_MOST_EVENTS = 20_000
_POWER = 0.1  # of the further amplitude, beside that of the fitted ones
_BEST = 2  # values of each parameter


class Line(NamedTuple):
    """A `value` for the parameter at `position`, and the chi-squared of three degrees of freedom that speaks for it.

    `others` are the names of the parameters in its amplitudes.
    """

    chi_squared: float
    position: int
    value: float
    others: list[str]


class _Rows(NamedTuple):
    """Those of the data, then those of the expectation. Either's weights add up to 1."""

    columns: dict[str, Floats]
    observed: Floats
    expected: Floats
    events: float


def promising_lines(
    likelihood: Likelihood, x: Floats, ranges: Mapping[str, tuple[float, float]], units: Mapping[str, float]
) -> Iterator[Line]:
    """For the parameters with these bounds, at the minimum `x`. At the `units`, no coefficient is 0."""
    fitted = dict(zip(likelihood.names, x.tolist(), strict=True))
    starts = {name: float(likelihood.start[likelihood.position[name]]) for name in ranges}
    for part, evaluator, data in zip(
        likelihood.parts[::-1], likelihood.evaluators[::-1], likelihood.data.parts[::-1], strict=False
    ):
        shapes = [shape for shape in getattr(part, "shapes", tuple)() if isinstance(shape, CoherentSum)]
        pairs = [(shape, name) for shape in dict.fromkeys(shapes) for name in ranges if _amplitudes(shape, name)[1]]
        rows = None
        with suppress(ModelError):  # no expectation can be made, as from a simulation with negative weights
            rows = _rows(part, data, evaluator.expected(x)) if pairs and data.total > 0 else None
        for shape, name in pairs:
            (graph, names), whole = _amplitudes(shape, name), _amplitudes(shape, None)[0]
            if rows is not None and set(whole.names) <= {*fitted, *rows.columns}:
                named = {**fitted, **starts, **units, **rows.columns}
                values, scores = _scan(graph, named, name, ranges[name], rows, _at(whole, fitted | rows.columns, rows))
                is_peak = (scores >= np.append(0, scores[:-1])) & (scores > np.append(scores[1:], 0))
                for place in sorted(is_peak.nonzero()[0], key=lambda place: -scores[place])[:_BEST]:
                    yield Line(scores[place], likelihood.position[name], values[place], names)


@lru_cache(maxsize=256)
def _amplitudes(shape: CoherentSum, name: str | None) -> tuple[Graph, list[str]]:
    """The parts of the sum of those with this parameter, or of all; and their parameters."""

    def names(formulas: Sequence[Formula]) -> list[str]:
        return [parameter.name for parameter in parameters_in(formulas)]

    chosen = [own for own in shape.amplitudes.values() if name is None or name in names([own])]
    return Graph(parts(total(chosen))), names(chosen)


def _rows(channel: Any, data: Any, expected: Any) -> _Rows:
    if isinstance(data, Events):
        few = data.thinned(step) if (step := len(data) // _MOST_EVENTS) > 1 else data
        columns = {name: np.append(column, expected.columns[name]) for name, column in few.columns.items()}
        weights = [np.ones(len(own)) if own.weights is None else own.weights for own in (few, expected)]
    else:
        centres = ((edges[1:] + edges[:-1])[own] / 2 for edges, own in zip(channel.edges, channel.fitted, strict=True))
        grids = zip(channel.axes, np.meshgrid(*centres, indexing="ij"), strict=True)
        columns = {x.name: np.tile(grid.ravel(), 2) for x, grid in grids}
        weights, step = [data.values, expected.values], 1
    events = data.total / (data.typical_weight or 1.0) / max(step, 1)
    return _Rows(columns, weights[0] / weights[0].sum(), weights[1] / weights[1].sum(), events)


def _at(graph: Graph, named: Named, rows: _Rows) -> Any:
    """A complex amplitude at the rows, of mean square 1 in the data; 0 where it is undefined."""
    real, imaginary = table(graph, named, len(rows.observed) + len(rows.expected), "compiled")
    values = np.where(np.isfinite(real + imaginary), real + 1j * imaginary, 0.0)
    observed = values[: len(rows.observed)]
    return values / (math.sqrt(np.vdot(observed, abs(rows.observed) * observed).real) or 1.0)


@np.errstate(all="ignore")
def _scan(
    graph: Graph, named: Named, name: str, bounds: tuple[float, float], rows: _Rows, fitted: Any
) -> tuple[list[float], Floats]:
    """Values in order, at steps that follow the line shape's own width; and the chi-squared of each."""
    start, count, power = named[name], len(rows.observed), abs(fitted) ** 2
    open_ends = sorted([start / _REACH, start * _REACH]) if start else [-_REACH, _REACH]
    lower, upper = (
        bounds if math.isfinite(bounds[1] - bounds[0]) else (max(bounds[0], open_ends[0]), min(bounds[1], open_ends[1]))
    )
    shapes, scores = dict[float, Any](), dict[float, float]()
    pending = {*np.linspace(lower, upper, _FIRST_VALUES).tolist(), min(max(start, lower), upper)}
    while pending and len(scores) + len(pending) <= _MOST_VALUES:
        for value in pending:
            line = math.sqrt(_POWER) * _at(graph, {**named, name: value}, rows)
            own, cross = line.real**2 + line.imag**2, line * fitted.conj()
            signs = np.array([own, cross.real, cross.imag]) / (own + power + 1e-300)  # bounded: no event dominates
            mean = signs[:, count:] @ rows.expected
            spread, excess = signs[:, count:] - mean[:, None], signs[:, :count] @ rows.observed - mean
            covariance = (spread * rows.expected) @ spread.T + np.eye(3) / rows.events**2
            scores[value] = np.nan_to_num(rows.events * excess @ np.linalg.solve(covariance, excess))
            shapes[value] = (line[:count] * np.sqrt(abs(rows.observed) / _POWER)).astype(np.complex64)
        # Where the amplitude is undefined, as below a threshold, the steps close in on that only so far.
        pending = {
            (low + high) / 2
            for low, high in pairwise(sorted(scores))
            if np.vdot(shapes[low], shapes[high]).real < _OVERLAP
            and high - low > (upper - lower) * (1e-6 if shapes[low].any() and shapes[high].any() else 0.03)
        }
    values = sorted(scores)
    return values, np.array([scores[value] for value in values])
