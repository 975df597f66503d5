"""Starts for the parameters of shapes other than a peak's position and width, and for fits that have no start yet."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer, best_of, changed, dealt

_HUGE_PULL, _REVIVALS = 5.0, 10
_PLATEAU, _TAIL_VALUES = 0.5, 5  # what -ln L rises by over a quarter of the range
_SEVERAL, _FEW_EVENTS, _SCATTERED = 3, 50, 12  # parameters, events for each, and starts
_DRAWS, _FOLLOWED = 256, 3


class Restarts(Proposer):
    """The starts that functions bring along, such as sums of exponentials: a row each, NaN for other parameters."""

    def __init__(self, values: Floats) -> None:
        self._values, self._given = values, ~np.isnan(values)

    def moves(self, pool: Pool) -> Iterator[Moves]:
        if len(case := pool.improved):
            rows, starts = (pool.cases.free(pool.x[case]) @ self._given.T).nonzero()
            yield Moves(
                case[rows], np.where(self._given[starts] & ~pool.cases.held, self._values[starts], pool.x[case[rows]])
            )


class Stranded(Proposer):
    """From a poor start, a component may vanish or stand in for another, in a false minimum.

    Its signs are a shape's parameter on a bound or without effect, and a huge pull. Such parameters, or their whole
    components, are then held at the start until the others have settled.

    `shaping` are the shapes' unconstrained parameters, `nonlinear` those whose bounds are a sign, and `screened` those
    that another proposer revives. `components` has a mask of parameters for each.
    """

    def __init__(self, shaping: Mask, nonlinear: Mask, screened: Mask, components: Mask) -> None:
        self._revived, self._nonlinear, self._components = shaping & ~screened, nonlinear, components

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.fresh
        if not len(case):
            return
        x, outer = pool.x[case], cases.likelihood.outer
        on_bound = ((x <= cases.lower) | (x >= cases.upper)) & ~cases.held
        pulled = np.zeros(x.shape, dtype=bool)
        pulls = (x - cases.centres(case))[:, :outer]
        pulled[:, :outer] = cases.likelihood.constraints.precision * pulls * pulls > _HUGE_PULL**2
        if not (suspect := (on_bound | (pulled & ~cases.held)).any(axis=1)).any():
            return
        case, x, free = case[suspect], x[suspect], cases.free(x[suspect])
        idle = self._revived & free & (cases.evaluate(case, x).gradient == 0)
        on_bound = on_bound[suspect] & (self._nonlinear | idle.any(axis=1)[:, None])
        stuck = (on_bound | pulled[suspect]) & free
        if not (rows := stuck.any(axis=1)).any():
            return
        related = stuck | (stuck @ self._components.T @ self._components)
        everything = cases.reset(x, free)[rows]
        yield Moves(case[rows], everything, stuck[rows])
        yield Moves(case[rows], everything, related[rows])
        yield Moves(case[rows], cases.reset(x, stuck | idle)[rows], stuck[rows])
        # A component whose yield ended at 0 leaves its shape wherever it was. With another, it may be wanted.
        rows, columns = (idle & self._nonlinear).nonzero()
        rows, values = rows.repeat(_REVIVALS), _spread(cases, columns, _REVIVALS).ravel()
        yield Moves(case[rows], changed(x[rows], columns.repeat(_REVIVALS), values))


class Tails(Proposer):
    """A peak's tail can move out to where it has no effect, and nothing draws it back from such a plateau."""

    def __init__(self, indices: Indices) -> None:
        self._indices = indices

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.fresh
        rows, columns = cases.free(pool.x[case])[:, self._indices].nonzero()
        if len(rows):
            case, indices = case[rows], self._indices[columns]
            values, here = _spread(cases, indices, _TAIL_VALUES), pool.x[case, indices, None]
            nearest = abs(abs(values - here) - np.ptp(values, axis=1)[:, None] / 3).argmin(axis=1)
            probes = changed(pool.x[case], indices, values[np.arange(len(case)), nearest])
            flat = cases.evaluate(case, probes).nll < pool.nll[case] + _PLATEAU
            case, indices = case[flat].repeat(_TAIL_VALUES), indices[flat].repeat(_TAIL_VALUES)
            x = changed(pool.x[case], indices, values[flat].ravel())
            yield Moves(case, x, np.arange(x.shape[1]) == indices[:, None])


class Mixtures(Proposer):
    """With few events for each of several shapes' parameters, any component can fasten on a handful of them."""

    def __init__(self, indices: Indices, places: Sequence[int]) -> None:
        self._indices, self._places = indices, places

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case, free = pool.cases, pool.fresh, self._indices[~pool.cases.held[self._indices]]
        if len(free) < _SEVERAL or pool.round:
            return
        events = np.sum([[data.total for data in cases.part(place, case)] for place in self._places], axis=0)
        if len(case := case[events < _FEW_EVENTS * len(free)]):
            # Each parameter takes each of its values once, in an order of its own.
            order = np.random.default_rng(0).random((_SCATTERED, len(free))).argsort(axis=0)
            places = dealt(order.astype(np.float64), pool.x[case[:, None], free]).reshape(-1, len(free)).astype(np.intp)
            x = cases.reset(pool.x[case], cases.free(pool.x[case])).repeat(_SCATTERED, axis=0)
            x[:, free] = _spread(cases, free, _SCATTERED)[np.arange(len(free)), places]
            yield Moves(case.repeat(_SCATTERED), x)


def _spread(cases: Cases, indices: Indices, count: int) -> Floats:
    """For each parameter, values across its bounds, or else around its start; in equal ratios if all are positive."""
    lower, upper, start = (values[indices, None] for values in (cases.lower, cases.upper, cases.likelihood.start))
    shares, reach = (np.arange(count) + 0.5) / count, 2 * np.where(start == 0, 1.0, abs(start))
    is_bounded = upper - lower < math.inf
    low = np.where(is_bounded, lower, np.maximum(lower, start - reach))
    high = np.where(is_bounded, upper, np.minimum(upper, start + reach))
    with np.errstate(all="ignore"):
        return np.where(low > 0, low * (high / low) ** shares, low + shares * (high - low))


class Feasible(Proposer):
    """Where no fit has succeeded, looks for starts at which the data are possible.

    Most draws leave some unconstrained parameters alone, set some to 0, and give the others any sign and size. The rest
    scatter all parameters around the start. `shaping` are the parameters of shapes, which get more draws.
    """

    finds_minima = False

    def __init__(self, shaping: Mask) -> None:
        self._shaping = shaping

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases = pool.cases
        for case in np.flatnonzero(pool.nll == math.inf) if pool.round == 0 else ():
            free = cases.free(pool.x[case, None])[0] & (np.arange(len(cases.held)) < cases.likelihood.outer)
            if not free.any():
                continue
            here, wild = pool.x[case, free], ~cases.likelihood.constraints.constrained[free]
            count, random = _DRAWS if self._shaping[free].any() else _DRAWS // 4, np.random.default_rng(0)
            normal, uniform, kind = (
                dealt(draw((count, len(here))), here[None])[0]
                for draw in (random.standard_normal, random.random, random.random)
            )
            size = np.maximum(abs(here), 1.0)
            nearby = here + np.geomspace(0.01, 3, count)[:, None] * size * normal
            anywhere = np.where(kind < 0.3, 0.0, np.sign(normal) * size * 10 ** (6 * uniform - 3.5))
            values = np.where(wild & (kind < 0.8), anywhere, here)
            x = np.tile(pool.x[case], (count, 1))
            x[:, free] = np.where(wild.any() & (np.arange(count) % 4 > 0)[:, None], values, nearby)
            x[0], x[1] = cases.reset(x[0], free), np.where(self._shaping & free, 0.0, pool.x[case])
            x = np.where(free, x.clip(cases.lower, cases.upper), x)
            _, rows = best_of(-cases.evaluate(case.repeat(count), x).nll[None], _FOLLOWED)
            yield Moves(case.repeat(len(rows)), x[rows])
