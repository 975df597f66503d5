"""Starts for the choices of envelopes.

Each function is searched within its own category only, which gives its -ln L as a quadratic in the free parameters
that the categories share. Combinations are compared on those quadratics, and only the promising ones are proposed,
so the cost is linear in the categories. A single category is the whole likelihood, and shares nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.categories import Category, categories_of
from hepprof.likelihood.datasets import Datasets
from hepprof.minimize.local.many import Fits
from hepprof.minimize.search.combinations import Quadratics, promising_combinations
from hepprof.minimize.search.loop import TIE, search
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer

_TOLERANCE = 1e-3  # of each function's fit, whose estimate of the minimum is far better than that


class _Options(NamedTuple):
    """One category's minima by (case, option), with the present option first; `own` are its parameters.

    Where the present option `gained`, it has a lower minimum than the pool's.
    """

    own: Indices
    x: Floats
    nll: Floats
    slopes: Floats
    curvatures: Floats
    gained: Mask


class Choices(Proposer):
    """`proposers_of` gives the proposers for a category whose functions are chosen."""

    def __init__(self, proposers_of: Callable[[Cases], Sequence[Proposer]]) -> None:
        self._proposers_of = proposers_of

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.improved
        categories = categories_of(cases.likelihood)
        is_shared = np.zeros(len(cases.held), dtype=bool)
        for category in categories if len(categories) > 1 else ():
            is_shared[category.parameters[category.shared]] = True
        shared = np.flatnonzero(is_shared & ~cases.held)
        if not len(case) or (pool.round and not len(shared)):
            return
        found = [self._options(pool, case, one, shared) for one in (categories if len(categories) > 1 else [None])]
        x, rows = pool.x[case], np.arange(len(case))
        values = _stacked([options.nll for options in found], math.inf)
        chosen = values.argmin(axis=2)
        chosen[values.min(axis=2) > values[..., 0] - TIE / 10] = 0
        neighbours = np.tile(x[:, None, None], (1, *values.shape[1:], 1))
        best = x.copy()
        for column, options in enumerate(found):
            best[:, options.own] = options.x[rows, chosen[:, column]]
        # Without shared parameters, or a minimum to expand around, each category simply takes its best.
        alone = (pool.nll[case] == math.inf) | (not len(shared)) | ~np.isfinite(values[..., 0]).all(axis=1)
        neighbours[alone] = best[alone, None, None]
        for column, options in enumerate(found):
            neighbours[:, column, : options.x.shape[1]][..., options.own] = options.x
        with np.errstate(invalid="ignore"):
            rises = values - np.where(alone[:, None], values.min(axis=2), values[..., 0])[..., None]
        gained = np.any([options.gained for options in found], axis=0)
        moved = alone & (gained | chosen.any(axis=1) | (pool.nll[case] == math.inf))
        yield Moves(case[moved], best[moved])
        if not alone.all():
            slopes, curvatures = _stacked([o.slopes for o in found], 0.0), _stacked([o.curvatures for o in found], 0.0)
            slopes, curvatures = slopes - slopes[:, :, :1], curvatures - curvatures[:, :, :1]
            whole = _profiled(cases, cases.evaluate(case[~alone], x[~alone], curvature=True), shared)
            for row, slope, curvature in zip(rows[~alone], *whole, strict=True):
                box = cases.lower[shared] - x[row, shared], cases.upper[shared] - x[row, shared]
                quadratics = Quadratics(slope, curvature, rises[row].copy(), slopes[row], curvatures[row], *box)
                starts = [(chosen[row], np.zeros(len(shared)))] * int(gained[row])
                starts += promising_combinations(quadratics)
                yield Moves(case[row].repeat(len(starts)), _combined(found, x[row], row, starts, shared))
                rises[row], steps, _ = quadratics.single_changes(quadratics.present)
                neighbours[row][..., shared] += steps
        if not pool.rises.size:
            pool.rises = np.full((len(pool.x), rises[0].size), math.inf)
            pool.neighbours = np.zeros((*pool.rises.shape, x.shape[1]))
        pool.rises[case], pool.neighbours[case] = (
            rises.reshape(len(case), -1),
            neighbours.reshape(len(case), -1, x.shape[1]),
        )

    def _options(self, pool: Pool, case: Indices, category: Category | None, shared: Indices) -> _Options:
        cases = pool.cases if category is None else _within(pool.cases, category)
        own = np.arange(len(cases.held)) if category is None else category.parameters
        envelopes = cases.likelihood.envelopes
        assert envelopes is not None
        positions, sizes = envelopes.positions, [len(choice.options) for choice in envelopes.choices]
        shifts = np.array(list(product(*map(range, np.where(cases.held[positions], 1, sizes)))))
        x = pool.x[case[:, None], own].repeat(len(shifts), axis=0)
        x[:, positions] = (x[:, positions] + np.tile(shifts, (len(case), 1))) % sizes
        held = cases.held.copy()
        held[positions] = True
        cases, rows = (
            replace(cases, starts=x, held=held, which=cases.which[case].repeat(len(shifts))),
            np.arange(len(x)),
        )
        # Along a scan, a function starts from its minimum at the point before. Its place among the options may differ.
        after, functions = np.full(len(x), -1), np.ravel_multi_index(tuple(x[:, positions].astype(np.intp).T), sizes)
        order = functions.argsort(kind="stable")
        if cases.data is None:
            after[order[1:]] = np.where(np.diff(functions[order]) == 0, order[:-1], -1)
        fits = cases.fit(rows, x, after=after, tolerance=_TOLERANCE, curvature=True)
        estimates = fits.nll - np.where(fits.converged, fits.edm, 0.0)
        before = pool.nll[case] if category is None else estimates[:: len(shifts)].copy()
        found = Pool(cases, fits.x, estimates, pool.thorough)
        found.derivatives = fits.gradient, fits.curvature
        search(found, self._proposers_of(cases))
        # Each function's parameters go along with the others', as starts for the next fit.
        shape = len(case), len(shifts)
        uses: Mask = (cases.free(found.x) & envelopes.optional & (found.nll < math.inf)[:, None]).reshape(*shape, -1)
        minima = found.x.reshape(*shape, -1)
        carried = np.take_along_axis(minima, uses.argmax(axis=1)[:, None], axis=1)
        minima = np.where(uses.any(axis=1, keepdims=True) & ~uses, carried, minima)
        idle = np.asarray(uses.any(axis=1)) & ~uses[:, 0]
        pool.x[case[:, None], own] = np.where(idle, carried[:, 0], pool.x[case[:, None], own])
        slopes, curvatures = np.zeros((len(x), len(shared))), np.zeros((len(x), len(shared), len(shared)))
        if category is None:
            rows, others, heights = found.met()
            wins = rows % len(shifts) == found.nll.reshape(shape).argmin(axis=1)[rows // len(shifts)]
            pool.remember(case[rows[wins] // len(shifts)], others[wins], heights[wins])
        elif len(shared):
            inside, among = category.share_of(shared)
            if found.moved.any():
                again = cases.evaluate(rows[found.moved], found.x[found.moved], curvature=True)
                fits.gradient[found.moved], fits.curvature[found.moved] = again.gradient, again.curvature
            slopes[:, among], curvatures[:, among[:, None], among] = _profiled(
                cases, fits._replace(x=found.x, nll=found.nll), inside
            )
        nll, size = found.nll.reshape(shape), len(shared)
        derivatives = slopes.reshape(*shape, size), curvatures.reshape(*shape, size, size)
        return _Options(own, minima, nll, *derivatives, nll[:, 0] < before - _TOLERANCE)


def _within(cases: Cases, category: Category) -> Cases:
    """The cases of one category, with what it shares held."""
    own, data = category.parameters, cases.data
    if data is not None:
        data = Datasets(tuple(data.parts[part] for part in category.parts), data.centres[:, own])
    box = cases.held[own] | category.shared, cases.lower[own], cases.upper[own]
    return Cases(category.within(cases.likelihood), cases.starts[:, own], *box, data, cases.which, cases.by_migrad)


def _stacked(arrays: Sequence[Floats], filler: float) -> Floats:
    """By (case, category, option), from an array by (case, option) for each category."""
    most = max(array.shape[1] for array in arrays)
    stacked = np.full((len(arrays[0]), len(arrays), most, *arrays[0].shape[2:]), filler)
    for column, array in enumerate(arrays):
        stacked[:, column, : array.shape[1]] = array
    return stacked


def _combined(found: Sequence[_Options], x: Floats, row: int, starts: Sequence[tuple], shared: Indices) -> Floats:  # type: ignore[type-arg]
    """A row of parameters for each (combination of options, step of the shared parameters)."""
    combined = np.tile(x, (len(starts), 1))
    for start, (combination, step) in zip(combined, starts, strict=True):
        for options, option in zip(found, combination, strict=True):
            start[options.own] = options.x[row, option]
        start[shared] += step
    return combined


def _profiled(cases: Cases, found: Fits, retained: Indices) -> tuple[Floats, Floats]:
    """At each minimum, the slope and curvature by the retained parameters as the others follow: Schur's complement."""
    x, outer = found.x, cases.likelihood.outer
    found.curvature[found.nll == math.inf] = found.gradient[found.nll == math.inf] = 0.0
    hessian, gradient = found.curvature, found.gradient[:, :outer]
    diagonal = hessian.diagonal(axis1=1, axis2=2)
    follows = (cases.free(x) & (x > cases.lower) & (x < cases.upper))[:, :outer] & (diagonal > 0)
    follows[:, retained] = False
    scale = follows / np.sqrt(np.where(follows, diagonal, 1.0))
    block = hessian * scale[:, None] * scale[..., None] + np.eye(outer) * np.where(follows, 1e-8, 1.0)[:, None]
    coupling = hessian[:, :, retained] * scale[..., None]
    response = np.linalg.solve(block, coupling)
    slopes = gradient[:, retained] - ((gradient * scale)[:, None] @ response)[:, 0]
    return slopes, hessian[:, retained[:, None], retained] - coupling.swapaxes(1, 2) @ response
