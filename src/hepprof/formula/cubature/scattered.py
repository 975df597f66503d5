"""Quasi-random points, for more axes than a grid can afford."""

from collections.abc import Sequence

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.cubature.rule import Axis, Named, Rule, summed, table
from hepprof.formula.nodes import Formula

_PILOT_POWER, _POWER, _PILOTS, _SLICES = 14, 16, 3, 64
_EVEN_SHARE = 0.5  # of the points along each axis, so that the integrand may move
# Four independent sets of points: the differences between two halves are as large as the error of their sum.
_HALVES = np.array([[1.0, 1.0, -1.0, -1.0], [1.0, -1.0, 1.0, -1.0]])


def scattered_rule(
    integrand: Formula, inside: Formula, axes: Sequence[Axis], variants: Sequence[Named], refine: int = 0
) -> Rule:
    """Sobol points that gather, along each axis, where the integrand is large. `refine` multiplies them by 4."""
    from scipy.stats.qmc import Sobol

    graph, condition = Graph([integrand]), Graph([inside])
    edges = [np.linspace(axis.lower, axis.upper, _SLICES + 1) for axis in axes]

    def points(power: int, seeds: Sequence[int]) -> Rule:
        shares = np.concatenate([Sobol(len(axes), bits=52, seed=seed).random_base2(power) for seed in seeds]).T
        columns, weights = {}, np.full(shares.shape[1], 1 / shares.shape[1])
        for axis, own, share in zip(axes, edges, shares, strict=True):
            if axis.values:
                columns[axis.name] = np.array(axis.values)[(share * len(axis.values)).astype(int)]
                weights *= len(axis.values)
            else:
                columns[axis.name] = np.interp(share, np.linspace(0, 1, _SLICES + 1), own)
                weights *= _SLICES * np.diff(own)[(share * _SLICES).astype(int)]
        rule = Rule(
            columns, weights, weights * _HALVES[:, : len(seeds)].repeat(2**power, 1), np.zeros(len(weights), int)
        )
        return rule.only(table(condition, columns, len(weights))[0] != 0)

    for seed in range(_PILOTS):
        pilot = points(_PILOT_POWER, [seed])
        masses = pilot.weights * abs(summed(graph, pilot.columns, len(pilot.weights), variants))
        if masses.any():
            edges = [following(own, pilot.columns[a.name], masses) for a, own in zip(axes, edges, strict=True)]
    return points(_POWER + 2 * refine, range(_PILOTS, _PILOTS + _HALVES.shape[1]))


def following(edges: Floats, places: Floats, masses: Floats, count: int = _SLICES) -> Floats:
    """The edges of `count` slices that are narrow where the masses lie. `edges` are bins to collect them in."""
    running = np.append(0, np.histogram(places, edges, weights=masses)[0].cumsum())
    shares = (1 - _EVEN_SHARE) * running / running[-1] + _EVEN_SHARE * (edges - edges[0]) / np.ptp(edges)
    return np.asarray(np.interp(np.linspace(0, 1, count + 1), shares, edges))
