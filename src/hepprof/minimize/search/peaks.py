"""Starts for the position and width of a peak, from a score test of the binned residuals over the whole range."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.features import Feature, Projection
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer, best_of, local_maxima

_SCALES = 2.0 ** np.arange(-3, 5)  # of a free width, around its start
_NARROWEST, _WIDEST = 1 / 300, 1 / 4  # as shares of the range
_UNKNOWN_WIDTHS = np.array([1 / 150, 1 / 50, 1 / 16])  # for a user's formula, which does not tell
_STEP, _MOST_POSITIONS = 0.7, 1500  # in widths
_MOST_OFFSETS = 100
_CANDIDATES, _PER_WIDTH = 5, 2
# A place is tried if its gain in -ln L is this share of what the present peak gains, or within _NEAR of it, or
# _SIGNIFICANT by itself; but against a narrow peak it needs a smaller share at least.
_SHARE, _NEAR, _SIGNIFICANT = 0.25, 4.5, 6.0
_SHARE_OF_STRONG, _BROAD, _NEGLIGIBLE = 0.05, 1 / 8, 0.03
_WEAK, _RESHAPED = 12.0, ((-0.6, 0.4), (0.6, 0.4), (0.0, 2.5))  # a gain; shifts in widths, and factors on them
_COLLAPSED, _FEW_EVENTS = 0.1, 3  # a width below this share of its start that holds so few events


class _Grid(NamedTuple):
    """The places that are screened: the parameters `x`, and in each channel a Gaussian there over the bins."""

    x: Floats
    centres: Floats
    widths: list[slice]
    kernels: list[tuple[Floats, Floats, Floats]]  # its values, their squares, and their mean under itself


class Screening(NamedTuple):
    """By case: estimates of each place's gain, the `least` worth a fit, and where such a fit starts."""

    rankings: list[Floats]
    least: Floats
    is_weak: Mask
    base: Floats


class Peak(Proposer):
    """The features that one parameter moves, or that stay in place and share a free width."""

    def __init__(self, likelihood: Likelihood, position: int | None, features: Sequence[Feature]) -> None:
        self.position, self.features, self._likelihood = position, features, likelihood
        self._widths = {feature.scale: feature for feature in features[::-1] if feature.scale is not None}
        self.coordinates = np.array([position] * (position is not None) + list(self._widths), dtype=np.intp)
        self.shaping: Mask = np.logical_or.reduce([feature.shaping for feature in features])
        self.yields: Mask = np.logical_or.reduce([feature.yields for feature in features])
        self._strength: Mask = np.logical_or.reduce([feature.strength for feature in features])
        self._grid: _Grid | None = None
        self._projections: list[Projection] = []

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case, first = pool.cases, pool.improved, self.features[0]
        if not len(case) or cases.held[self.coordinates].all():
            return
        here, base = pool.x[case], cases.reset(pool.x[case], self.shaping | self.yields)
        with np.errstate(all="ignore"):
            rankings, present = self._gains(cases, case, here, base)
        if self._is_movable(cases) and first.has_width and len(first.channel.observables) > 1:
            present = np.maximum(present, self._with_other_observables(pool, rankings, base))
        least = self._least_gain(cases, here, present)
        is_weak = ((present < _WEAK) | (least == -math.inf)) & (pool.nll[case] < math.inf) & bool(rankings)
        pool.notes[self] = Screening(rankings, least, is_weak, base)
        yield from self.places(pool, least)
        # A weak peak of free width may be better described by either of its halves, or by a broader one.
        if is_weak.any() and first.has_width and first.scale is not None and not cases.held[first.scale]:
            centre, width = first.centre(here[is_weak]), first.width(here[is_weak])
            for shift, scale in _RESHAPED:
                x = first.with_width(base[is_weak], first.scale, scale * width)
                yield self.staged(cases, case[is_weak], self._placed(cases, x, centre + shift * width))

    def places(self, pool: Pool, least: Floats) -> Iterator[Moves]:
        """For each width, the best places of this round's screening that gain more than `least`."""
        cases, case, grid, (rankings, _, _, base) = pool.cases, pool.improved, self._laid_out(), pool.notes[self]
        moved = self.coordinates[~cases.held[self.coordinates]]
        rankings = [np.where(gains > least[:, None], gains, -math.inf) for gains in rankings]
        for gains, own in product([gains for gains in rankings if gains.max() > -math.inf], grid.widths):
            scores = gains[:, own]
            if not self._is_movable(cases):
                away = abs(grid.centres[own] - self.features[0].centre(pool.x[case])[:, None])
                scores = np.where(away == away.min(axis=1)[:, None], scores, -math.inf)
            count = _CANDIDATES if len(grid.widths) == 1 else min(_PER_WIDTH + scores.shape[1] // 50, _CANDIDATES)
            rows, columns = best_of(local_maxima(scores), count)
            x = base[rows]
            x[:, moved] = grid.x[own.start + columns[:, None], moved]
            x = self._placed(cases, x, grid.centres[own.start + columns])
            yield self.staged(cases, case[rows], self._sharpened(cases, case[rows], x))

    def _sharpened(self, cases: Cases, case: Indices, x: Floats) -> Floats:
        """A peak far narrower than the bins of the screening is placed within them by the likelihood itself."""
        first, reach = self.features[0], self._projections[0].blur
        if not (len(case) and first.has_width and self._is_movable(cases)) or reach < 2 * first.width(x).min():
            return x
        offsets = np.linspace(-reach, reach, min(int(2 * reach / first.width(x).min()) + 1, _MOST_OFFSETS))
        trials = self._placed(cases, x.repeat(len(offsets), axis=0), (first.centre(x)[:, None] + offsets).ravel())
        values = cases.evaluate(case.repeat(len(offsets)), trials).nll.reshape(len(x), -1)
        return np.asarray(trials[np.arange(len(x)) * len(offsets) + values.argmin(axis=1)])

    def _is_movable(self, cases: Cases) -> bool:
        return self.position is not None and not cases.held[self.position]

    def _placed(self, cases: Cases, x: Floats, centres: Floats) -> Floats:
        return self.features[0].with_centre(x, self.coordinates[0], centres) if self._is_movable(cases) else x

    def _with_other_observables(self, pool: Pool, rankings: list[Floats], base: Floats) -> Floats:
        """A peak that other observables set apart can be invisible along its own, so this asks the likelihood itself.

        It returns a low estimate of the present peak's gain, and where that is small adds a ranking of the places.
        """
        cases, case, first, grid = pool.cases, pool.improved, self.features[0], self._laid_out()
        here = pool.x[case].repeat(2, axis=0)
        aside = self._placed(cases, here, first.centre(here) + np.resize([-5, 5], len(here)) * first.width(here))
        lowest = cases.evaluate(case.repeat(2), aside).nll.reshape(-1, 2).min(axis=1)
        # A dip elsewhere may be impossible, however slight it is.
        is_known = (lowest < math.inf) & (pool.nll[case] < math.inf) & (first.events(pool.x[case]) > 0)
        present = np.subtract(lowest, pool.nll[case], out=np.zeros(len(case)), where=is_known) / 4
        gains, own = np.full((len(case), len(grid.x)), -math.inf), grid.widths[len(grid.widths) // 2]
        for row in np.flatnonzero(present < _WEAK).tolist():
            x = self._placed(cases, base[row, None].repeat(len(grid.x[own]), axis=0), grid.centres[own])
            values = cases.evaluate(case[row].repeat(len(x)), x).nll
            gains[row, own] = _SIGNIFICANT + values[values < math.inf].max(initial=-1e300) - values
        rankings += [gains] * bool(rankings)
        return np.asarray(present)

    def _least_gain(self, cases: Cases, x: Floats, present: Floats) -> Floats:
        """What another place must gain to be tried, given what the present peak does."""
        first, own = self.features[0], x[:, self.coordinates]
        least = np.minimum(_SHARE * present, present - _NEAR).clip(0, _SIGNIFICANT)
        # A broad peak may stand in for the background, and then its gain says little.
        centre, is_alone = first.centre(x), len(first.channel.components) == 1
        is_narrow = (first.width(x) < _BROAD * (first.high - first.low)) & (first.low < centre) & (centre < first.high)
        least = np.where(is_narrow | is_alone, np.maximum(least, _SHARE_OF_STRONG * present), least)
        is_inside = ((own > cases.lower[self.coordinates]) & (own < cases.upper[self.coordinates])).all(axis=1)
        return np.where(is_inside & (present > _NEAR), least, -math.inf)

    def staged(self, cases: Cases, case: Indices, x: Floats) -> Moves:
        held = self.shaping.copy() if self.features[0].has_width else np.zeros_like(self.shaping)
        held[self.coordinates] = True
        return Moves(case, np.where(cases.held, x, x.clip(cases.lower, cases.upper)), held)

    def _gains(self, cases: Cases, case: Indices, x: Floats, base: Floats) -> tuple[list[Floats], Floats]:
        """Estimates of what -ln L would gain from a further peak at each place; and its gain from the present one."""
        grid = self._laid_out()
        observed = expected = variance = np.zeros((len(case), len(grid.x)))
        present = misfit = np.zeros(len(case))
        sizes = np.array([projection.feature.events(base) for projection in self._projections])
        is_held = cases.held[self._strength].all()
        if not is_held:
            sizes = np.where(sizes.any(axis=0), abs(sizes), 1.0)
        elif not sizes.any():
            return [], present
        # The channels' counts under each Gaussian, added with the weights that are best for this signal.
        for projection, size, (kernel, square, mean) in zip(self._projections, sizes, grid.kernels, strict=True):
            counts, means, gain, loss, units = projection.compared(cases, case, x)
            spread = (means @ square).clip(1e-12)
            weight = size[:, None] / units * mean / spread
            observed, expected = observed + weight * (counts @ kernel), expected + weight * (means @ kernel)
            variance, present, misfit = variance + weight * weight * spread, present + gain, misfit + loss
        scale = expected / variance  # which makes those sums Poisson counts
        gains = scale * (observed * np.log((observed / expected).clip(1e-300)) - observed + expected)
        excesses = np.where(observed > expected, gains, -math.inf)
        if not is_held:
            gains = gains if (cases.lower < 0)[self._strength & ~cases.held].any() else excesses
            return [np.where(gains > _NEGLIGIBLE, gains, -math.inf)], present
        # A peak of a given size goes where the data want one, or where the background hides it best, as at an end.
        # Its present place counts for less if the data there want another size.
        present = np.where(misfit < _NEAR, present, present / 10)
        ends = np.full(gains.shape, -math.inf)
        ends[:, [end for own in grid.widths for end in (own.start, own.stop - 1)]] = 0.0
        return [excesses, scale * (observed * np.log1p(variance / expected) - variance), ends], present

    def _laid_out(self) -> _Grid:
        if self._grid is None:
            blocks = list(self._places())
            x, widths = (np.concatenate(column) for column in zip(*blocks, strict=True))
            ends = np.cumsum([0, *(len(block) for block, _ in blocks)]).tolist()
            kernels = []
            for place in dict.fromkeys((feature.place, feature.x.name) for feature in self.features):
                own = [feature for feature in self.features if (feature.place, feature.x.name) == place]
                sigmas = np.where(own[0].has_width, own[0].width(x), widths)
                self._projections.append(projection := Projection(self._likelihood, own, float(sigmas.min())))
                kernels.append(projection.gaussians(own[0].centre(x), sigmas))
            self._grid = _Grid(x, self.features[0].centre(x), list(map(slice, ends, ends[1:])), kernels)
        return self._grid

    def _places(self) -> Iterator[tuple[Floats, Floats]]:
        """For each width, the parameters at each position, and the widths there."""
        likelihood, first = self._likelihood, self.features[0]
        alike = [feature for feature in self.features if feature.x.name == first.x.name]
        low, high = min(feature.low for feature in alike), max(feature.high for feature in alike)
        starts, widths = likelihood.start[None], _UNKNOWN_WIDTHS * (high - low)
        if first.has_width:
            scaled = _SCALES * first.width(starts) / (high - low)
            scales = _SCALES[(_SCALES == 1) | ((scaled > _NARROWEST) & (scaled < _WIDEST))]
            starts = starts.repeat(len(scales), axis=0)
            for index, feature in self._widths.items():
                starts = feature.with_width(starts, index, scales * feature.width(likelihood.start[None]))
            starts = np.unique(starts.clip(likelihood.lower, likelihood.upper), axis=0)
            widths = first.width(starts)
        for start, width in zip(np.broadcast_to(starts, (len(widths), starts.shape[1])), widths, strict=True):
            x = start[None]
            if self.position is not None:
                centres = np.linspace(low, high, int(np.clip((high - low) / (_STEP * width), 8, _MOST_POSITIONS)) + 1)
                x = first.with_centre(x.repeat(len(centres), axis=0), self.position, centres)
                x[:, self.position] = x[:, self.position].clip(*first.limits(self.position))
                x = x[np.unique(x[:, self.position], return_index=True)[1]]
            yield x, np.full(len(x), width)

    def spurious(self, cases: Cases, case: Indices, x: Floats) -> Mask:
        """Where a width has collapsed onto an event, -ln L falls without end."""
        found = np.zeros(len(case), dtype=bool)
        for index, feature in self._widths.items():
            if cases.held[index] or not feature.is_unbinned:
                continue
            widths = feature.width(x)
            for row in np.flatnonzero(widths < _COLLAPSED * feature.start_width):
                (events,) = cases.part(feature.place, case[row, None])
                near = abs(events.columns[feature.x.name] - feature.centre(x[row, None])) < 3 * widths[row]
                found[row] |= 0 < np.count_nonzero(near) <= _FEW_EVENTS
        return found


class Exchanges(Proposer):
    """Two peaks of one spectrum may be better off with one at the other's place, and that one anywhere."""

    def __init__(self, peaks: Sequence[Peak]) -> None:
        self._pairs = [
            (one, other)
            for one, other in permutations([peak for peak in peaks if peak.position is not None], 2)
            if len({(peak.features[0].place, peak.features[0].x.name) for peak in (one, other)}) == 1
            and one.features[0] is not other.features[0]
        ]

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, own = pool.cases, pool.improved
        for one, other in self._pairs if len(own) else ():
            if cases.held[positions := [one.coordinates[0], other.coordinates[0]]].any():
                continue
            first, second, here = one.features[0], other.features[0], pool.x[own]
            places = [Moves(own, first.with_centre(here, positions[0], second.centre(here)))] * bool(
                positions[0] < positions[1]
            )
            if cases.lower[positions].max() < cases.upper[positions].min():
                places += one.places(pool, pool.notes[other].least)
                weak = pool.notes[one].is_weak
                for side in (-1, 1):  # or they share one excess
                    centres = second.centre(here[weak]) + side * second.width(here[weak])
                    x = first.with_centre(cases.reset(here[weak], one.yields), positions[0], centres)
                    yield one.staged(cases, own[weak], x)
            for case, x, _ in places:
                x = second.with_centre(
                    cases.reset(x, other.shaping | one.yields), positions[1], first.centre(pool.x[case])
                )
                inside = ((x >= cases.lower) & (x <= cases.upper))[:, positions].all(axis=1)
                # Peaks at one place have nothing to exchange.
                inside &= abs(first.centre(x) - first.centre(pool.x[case])) > 0.1 * first.width(x)
                yield Moves(case[inside], x[inside], one.shaping | other.shaping)
