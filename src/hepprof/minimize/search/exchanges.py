"""Starts for two peaks of one spectrum, which may each be better off at the other's place, or share one excess."""

from collections.abc import Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Indices
from hepprof.minimize.search.features import Feature
from hepprof.minimize.search.peaks import Peak
from hepprof.minimize.search.pool import Moves, Pool, Proposer

_PULLED = 2.0  # standard deviations


class _Mover(NamedTuple):
    feature: Feature
    position: int


class Exchanges(Proposer):
    """One of the two may be anchored by a constraint."""

    def __init__(self, peaks: Sequence[Peak], features: Sequence[Feature]) -> None:
        floating = [_Mover(peak.features[0], peak.position) for peak in peaks if peak.position is not None]
        anchored = {(f.place, i): _Mover(f, i) for f in features if not f.positions for i in f.anchors}.values()
        self.pairs = [
            (one, other)
            for one, other in (*combinations(floating, 2), *((one, other) for one in floating for other in anchored))
            if len({(feature.place, feature.x.name) for feature, _ in (one, other)}) == 1
            and one.feature is not other.feature
        ]

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases = pool.cases
        for pair in self.pairs:
            case = pool.fresh if pair[1].feature.positions else _strained(pool, *pair)
            positions = [position for _, position in pair]
            if not len(case) or cases.held[positions].any():
                continue
            here, yields = pool.x[case], pair[0].feature.yields
            shaping = pair[0].feature.shaping | pair[1].feature.shaping
            starts = [cases.reset(here, shaping)]
            for (one, position), (other, _) in permutations(pair):
                centre, width = other.centre(here), other.width(here)
                if one.scale is not None and not cases.held[one.scale] and other.has_width:
                    starts[0] = one.with_width(starts[0], one.scale, width)
                starts[0], shared = one.with_centre(starts[0], position, centre), cases.reset(here, one.shaping)
                starts += [one.with_centre(shared, position, centre + shift) for shift in (width / 2, -width / 2)]
            x, own = cases.reset(np.concatenate(starts), yields, yields), np.tile(case, len(starts))
            shaping[positions] = True
            inside = np.asarray(((x >= cases.lower) & (x <= cases.upper))[:, positions].all(axis=1))
            inside[: len(case)] |= not pair[1].feature.positions  # the bounds may keep it from quite that place
            yield Moves(own[inside], np.where(cases.held, x, x.clip(cases.lower, cases.upper))[inside], shaping)


def _strained(pool: Pool, floating: _Mover, anchored: _Mover) -> Indices:
    """The cases whose data pull against the anchor, or against a held yield by enough to pay for the anchor's move."""
    cases, x, (feature, index) = pool.cases, pool.x[pool.improved], anchored
    centres, precision = cases.centres(pool.improved)[:, index], cases.likelihood.constraints.precision[index]
    is_strained = precision * (x[:, index] - centres) ** 2 > _PULLED**2
    if len(x) and (held := (floating.feature.strength | feature.strength) & cases.held).any():
        moved = feature.with_centre(x, index, floating.feature.centre(x))[:, index]
        is_strained |= abs(pool.derivatives[0] * x)[:, held].sum(axis=1) > precision * (moved - centres) ** 2 / 2
    return np.asarray(pool.improved[is_strained & (pool.nll[pool.improved] < np.inf)])
