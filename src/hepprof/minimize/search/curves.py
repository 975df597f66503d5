"""Starts for a curve through points or efficiencies, where a step can be misplaced or a fit can end on a plateau."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.formula.nodes import as_formula
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.frequencies import Screen, Span
from hepprof.minimize.search.pool import Moves, Pool, Proposer
from hepprof.minimize.search.scatter import STRATA, Scatter
from hepprof.model.parameters import Parameter, parameters_in
from hepprof.model.shapes.distribution import landmarks_in

_POOR, _PER_POINT = 3.0, 0.02  # in -ln L, above a good fit
_IMPRECISE, _RUNAWAY = 0.3, 100.0  # an error over the value; a value over the start
_LOOSE = 0.03  # the error of a position over its range
_ROUNDS, _FLIPPED = 3, 0.2  # the second is a share of the draws


def proposers_of_curves(
    likelihood: Likelihood, curves: Sequence[Any], bent: Collection[str], screened: Collection[str]
) -> tuple[dict[str, Span | None], list[Proposer]]:
    """The positions with their spans, and the proposers. The curves are not linear in the `bent` parameters."""
    own = (likelihood.position[name] for name in bent if any(name in curve.parameter_names() for curve in curves))
    nonlinear = np.array(sorted(index for index in own if not likelihood.constraints.constrained[index]), np.intp)
    spans = {name: span for curve in curves for name, span in _positions_in(curve) if name in bent}
    found: list[Proposer] = [Curves(nonlinear)] if len(nonlinear) else []
    found += [
        Step(likelihood, likelihood.position[n], span, nonlinear) for n, span in spans.items() if n not in screened
    ]
    return spans, found


def _positions_in(curve: Any) -> Iterator[tuple[str, Span | None]]:
    """The parameters that an observable is offset by or compared with, and the range of the points if they are bare."""
    for x in curve.observables:
        span = float(curve.columns[x.name].min()), float(curve.columns[x.name].max())
        for place in (as_formula(place) for place, _ in landmarks_in(curve.predictions[0], x).peaks):
            yield from ((p.name, span if isinstance(place, Parameter) else None) for p in parameters_in([place]))


def _is_doubtful(pool: Pool, nonlinear: Indices) -> Mask:
    """For each improved minimum: it fits poorly, or one of these parameters is on a bound, imprecise or far away."""
    cases, case, likelihood = pool.cases, pool.improved, pool.cases.likelihood
    free = nonlinear[~cases.held[nonlinear]]
    x, errors = pool.x[case[:, None], free], pool.errors(np.arange(likelihood.outer))[:, free]
    is_far = abs(x) > _RUNAWAY * np.maximum(abs(likelihood.start[free]), 1)
    is_odd = is_far | (errors > _IMPRECISE * abs(x)) | (x <= cases.lower[free]) | (x >= cases.upper[free])
    return np.asarray(is_odd.any(axis=1) | (pool.misfit(case) > _POOR + _PER_POINT * likelihood.measured_numbers))


class Step(Screen):
    """The position of a step or a kink, which is screened where the fit is in doubt or does not pin it down."""

    def __init__(self, likelihood: Likelihood, index: int, span: Span | None, nonlinear: Indices) -> None:
        super().__init__(likelihood, index, (), span)
        self._nonlinear = nonlinear

    def doubted(self, pool: Pool) -> Indices:
        is_loose = pool.errors(np.arange(pool.cases.likelihood.outer))[:, self._index] > _LOOSE * np.ptp(self._near)
        return np.asarray(pool.improved[is_loose | _is_doubtful(pool, self._nonlinear)])


class Curves(Scatter):
    """Starts the `nonlinear` parameters anew where the fit is in doubt."""

    has_margin = True

    def __init__(self, nonlinear: Indices) -> None:
        self.indices = nonlinear

    def moves(self, pool: Pool) -> Iterator[Moves]:
        if pool.round < _ROUNDS and len(pool.improved):
            yield from self.scatter(pool, pool.improved, 2 * STRATA * _is_doubtful(pool, self.indices))

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        """Within a factor 10 of the start, or anywhere between two bounds. The linear parameters settle first."""
        cases, start = pool.cases, pool.cases.likelihood.start[free]
        lower, upper, x = cases.lower[free], cases.upper[free], cases.reset(pool.x[case], cases.free(pool.x[case]))
        around = np.where(start == 0, 1.0, start) * 10 ** (2 * shares - 1)
        around = np.where((kinds < _FLIPPED) & (lower < -around) & (-around < upper), -around, around)
        is_drawn = (upper - lower < math.inf) & (kinds > 1 - _FLIPPED) | (around < lower) | (around > upper)
        x[:, free] = np.where(is_drawn & (upper - lower < math.inf), lower + shares * (upper - lower), around)
        x[:, free] = x[:, free].clip(lower, upper)
        return Moves(case, x, np.isin(np.arange(x.shape[1]), free))
