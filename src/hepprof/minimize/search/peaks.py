"""Starts for the position and width of a peak, from a score test of the binned residuals over the whole range."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.features import Feature, unconstrained
from hepprof.minimize.search.frequencies import screened_range
from hepprof.minimize.search.pool import Cases, Moves, Pool, Proposer, best_of, changed, local_maxima
from hepprof.minimize.search.projections import Projection, greatest_gain

_SCALES = 2.0 ** np.arange(-3, 5)  # of a free width, around its start
_NARROWEST, _WIDEST = 1 / 300, 1 / 4  # as shares of the range
_UNKNOWN_WIDTHS = np.array([1 / 150, 1 / 50, 1 / 16])  # for a user's formula, which does not tell
_STEP, _MOST_POSITIONS = 0.7, 1500  # in widths
_OVERLAPPING, _MOST_OFFSETS = 2, 100  # steps; of places so close, only the best is tried
_OF_ONE_WIDTH, _CANDIDATES, _PER_WIDTH = 8, 5, 2  # places tried for a fixed width; at most and at least for a free one
_FEW_PLACES = 50  # of a broad peak
# Beside a peak that is not weak, a place is tried if its gain in -ln L is this share of what that one gains, or
# _SIGNIFICANT by itself; but against a narrow peak it needs a smaller share at least.
_SHARE, _SIGNIFICANT = 0.25, 6.0
_SHARE_OF_STRONG, _BROAD, _NEGLIGIBLE = 0.15, 1 / 8, 0.03
_OTHER_WIDTH = 3.5  # a ratio; in one place, a strong peak has no rival of a more similar width
_WEAK = 12.0  # a gain
_IN_WINDOW = 0.84  # the share of a peak's events
_COLLAPSED, _FEW_EVENTS = 0.1, 3  # a width below this share of its start that holds so few events


class _Grid(NamedTuple):
    """The places that are screened: the parameters `x`, and in each channel the bins under a peak there."""

    x: Floats
    centres: Floats
    widths: list[slice]
    windows: list[tuple[Projection, Indices, Indices]]


class Peak(Proposer):
    """The features that one parameter moves, or that stay in place and share a free width."""

    has_margin = True

    def __init__(self, likelihood: Likelihood, position: int | None, features: Sequence[Feature]) -> None:
        self.position, self.features, self._likelihood = position, features, likelihood
        self._widths = {feature.scale: feature for feature in features[::-1] if feature.scale is not None}
        self.coordinates = np.array([position] * (position is not None) + list(self._widths), dtype=np.intp)
        self.shaping: Mask = np.logical_or.reduce([feature.shaping for feature in features])
        self.yields: Mask = np.logical_or.reduce([feature.yields for feature in features])
        self._strength: Mask = np.logical_or.reduce([feature.strength for feature in features])
        used = (p for feature in features for component in feature.channel.components for p in component.parameters)
        self._measured = unconstrained(likelihood, used)
        self._measured[self.coordinates] = True

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case, first = pool.cases, pool.improved, self.features[0]
        if not len(case) or cases.held[self.coordinates].all():
            return
        here, is_held = pool.x[case], cases.held[self._strength].all()
        if is_held and not (pool.derivatives[0][:, self.coordinates].any() or first.events(here).any()):
            return
        base = cases.reset(here, self.shaping | self.yields, self.yields)
        with np.errstate(all="ignore"):
            present = self._present_gain(pool)
            least = self._least_gain(cases, here, present)
            if not self._is_movable(cases):
                yield from self._other_widths(pool, base, least)
                return
            rows, rankings = self._gains(cases, case, here, base, least)
        case, here, base, least, is_weak = case[rows], here[rows], base[rows], least[rows], present[rows] < _WEAK
        if rankings and first.has_width and is_weak.any():
            if len(self._grid.widths) > 1:
                # A weak peak may be better described by a part of it, or by a broader one, which inherit what it gains.
                overlaps = abs(self._grid.centres - first.centre(here)[:, None]) < first.width(here)[:, None]
                inherited = np.where(overlaps & is_weak[:, None], np.max(rankings[:-1], axis=0), -math.inf)
                yield from self._best_places(cases, case, [inherited], least, base, _PER_WIDTH)
            if len(first.channel.observables) > 1:
                rankings.append(self._by_likelihood(cases, case, base, is_weak))
        yield from self._best_places(cases, case, rankings, least, base, _CANDIDATES)

    def _other_widths(self, pool: Pool, base: Floats, least: Floats) -> Iterator[Moves]:
        """A peak that stays in place gets each width if it is weak, and else those that the residuals favour."""
        cases, case, first, here = pool.cases, pool.improved, self.features[0], pool.x[pool.improved]
        away = np.exp(abs(np.log(first.width(self._scaled) / first.width(here)[:, None])))
        tried = ~(away < _OTHER_WIDTH) | (least == -math.inf)[:, None]
        if not tried.any():
            return
        if cases.held[self._strength].all():
            tried &= ((first.events(base) != 0) | pool.derivatives[0][:, self.coordinates].any(axis=1))[:, None]
        if len(strong := np.flatnonzero(tried.any(axis=1) & (least > -math.inf))):
            rows, rankings = self._gains(cases, case[strong], here[strong], base[strong], least[strong])
            rows, is_favoured = strong[rows], np.zeros_like(tried)
            for gains, (column, own) in product(rankings, enumerate(self._grid.widths[: len(self._scaled)])):
                nearest = abs(self._grid.centres[own] - first.centre(here[rows])[:, None]).argmin(axis=1)
                is_favoured[rows, column] |= gains[np.arange(len(rows)), own.start + nearest] > least[rows]
            tried[strong] &= is_favoured[strong]
        (rows, columns), moved = tried.nonzero(), self.coordinates[~cases.held[self.coordinates]]
        # A broad peak may stand in for part of the background, which gives way only while the peak is kept large.
        strength = self._strength & ~cases.held
        is_broad = (columns == len(self._scaled) - 1) & strength.any()
        x = np.where(self.shaping | is_broad[:, None], base[rows], here[rows])
        x[:, moved] = self._scaled[columns[:, None], moved].clip(cases.lower[moved], cases.upper[moved])
        yield Moves(case[rows[~is_broad]], x[~is_broad], self.shaping, moved)
        if len(case := case[rows[is_broad]]):
            x = first.with_events(x[is_broad], strength, np.array([d.total / 2 for d in cases.part(first.place, case)]))
            yield Moves(case, np.where(cases.held, x, x.clip(cases.lower, cases.upper)), strength | self.shaping)

    def _present_gain(self, pool: Pool) -> Floats:
        """What -ln L gains from the peak where it is. That is its width squared over the variance of its position."""
        cases, first, x = pool.cases, self.features[0], pool.x[pool.improved]
        index = self.coordinates[0 if self._is_movable(cases) else -1]
        wanted = self._measured.nonzero()[0]
        step = pool.errors(wanted)[:, wanted.searchsorted(index)]
        measure = first.centre if index == self.position else first.width
        width = first.width(x) if first.has_width else _UNKNOWN_WIDTHS[0] * (first.high - first.low)
        gain = (width / (measure(changed(x, index, x[:, index] + step)) - measure(x))) ** 2
        if cases.held[self._strength].all():  # it counts for less if the data there want another size
            gain -= abs(pool.derivatives[0] * x)[:, self._strength].sum(axis=1)
        # A dip can rest against a density of zero, where the curvature is steep however little it gains.
        gain = np.where((events := first.events(x)) < 0, np.minimum(gain, -events / 4), gain)
        return np.where((step < 1e50) & (gain < math.inf), gain, 0.0)

    def _best_places(
        self, cases: Cases, case: Indices, rankings: list[Floats], least: Floats, base: Floats, most: int
    ) -> Iterator[Moves]:
        """For each width, starts from `base` at the best places by each ranking that gain more than `least`."""
        grid, moved = self._grid, self.coordinates[~cases.held[self.coordinates]]
        rankings = [np.where(gains > least[:, None], gains, -math.inf) for gains in rankings]
        for gains, own in product([gains for gains in rankings if (gains > -math.inf).any()], grid.widths):
            scores = gains[:, own]
            count = _OF_ONE_WIDTH if len(grid.widths) == 1 else min(_PER_WIDTH + scores.shape[1] // 50, most)
            rows, columns = best_of(local_maxima(scores, _OVERLAPPING), count)
            x = base[rows]
            x[:, moved] = grid.x[own.start + columns[:, None], moved]
            x = self._placed(x, grid.centres[own.start + columns])
            x, held = self._sharpened(cases, case[rows], x), self.shaping & self.features[0].has_width
            held[self.coordinates] = True
            yield Moves(case[rows], np.where(cases.held, x, x.clip(cases.lower, cases.upper)), held)

    def _sharpened(self, cases: Cases, case: Indices, x: Floats) -> Floats:
        """A peak far narrower than the bins of the screening is placed within them by the likelihood itself."""
        first, reach = self.features[0], self._grid.windows[0][0].blur
        if not (len(case) and first.has_width and 0 < 2 * first.width(x).min() <= reach):
            return x
        offsets = np.linspace(-reach, reach, int(min(2 * reach / first.width(x).min() + 1, _MOST_OFFSETS)))
        trials = self._placed(x.repeat(len(offsets), axis=0), (first.centre(x)[:, None] + offsets).ravel())
        values = cases.heights(case.repeat(len(offsets)), trials).reshape(len(x), -1)
        return np.asarray(trials[np.arange(len(x)) * len(offsets) + values.argmin(axis=1)])

    def _is_movable(self, cases: Cases) -> bool:
        return self.position is not None and not cases.held[self.position]

    def _placed(self, x: Floats, centres: Floats) -> Floats:
        return self.features[0].with_centre(x, self.coordinates[0], centres)

    def _by_likelihood(self, cases: Cases, case: Indices, base: Floats, wanted: Mask) -> Floats:
        """A peak that other observables set apart can be invisible along its own, so this asks the likelihood."""
        grid = self._grid
        gains, own = np.full((len(case), len(grid.x)), -math.inf), grid.widths[len(grid.widths) // 2]
        for row in np.flatnonzero(wanted).tolist():
            x = self._placed(base[row, None].repeat(len(grid.x[own]), axis=0), grid.centres[own])
            values = cases.heights(case[row].repeat(len(x)), x)
            gains[row, own] = _SIGNIFICANT + values[values < math.inf].max(initial=-1e300) - values
        return gains

    def _least_gain(self, cases: Cases, x: Floats, present: Floats) -> Floats:
        """What another place must gain to be tried, given what the present peak does."""
        first, own = self.features[0], x[:, self.coordinates]
        least = np.minimum(_SHARE * present, _SIGNIFICANT)
        # A broad peak may stand in for the background, and then its gain says little.
        centre, is_alone = first.centre(x), len(first.channel.components) == 1
        is_narrow = (first.width(x) < _BROAD * (first.high - first.low)) & (first.low < centre) & (centre < first.high)
        least = np.where(is_narrow | is_alone, np.maximum(least, _SHARE_OF_STRONG * present), least)
        is_inside = ((own > cases.lower[self.coordinates]) & (own < cases.upper[self.coordinates])).all(axis=1)
        return np.where(is_inside & (present > _WEAK), least, -math.inf)

    def _gains(
        self, cases: Cases, case: Indices, x: Floats, base: Floats, least: Floats
    ) -> tuple[Indices, list[Floats]]:
        """The rows in which a further peak may gain more than `least`, and by (row, place) estimates of that gain."""
        grid, is_held = self._grid, cases.held[self._strength].all()
        is_crowded = len(self.features[0].channel.components) > 2
        sizes = np.array([projection.feature.events(base) for projection, _, _ in grid.windows])
        if not is_held:
            sizes = np.where(sizes.any(axis=0), abs(sizes), 1.0)
        elif not sizes.any():
            return case[:0], []
        binned = [projection.compared(cases, case, x) for projection, _, _ in grid.windows]
        greatest = sum(greatest_gain(*own[:2], *ends) for own, (_, *ends) in zip(binned, grid.windows, strict=True))
        if not len(rows := np.flatnonzero(~(greatest <= least) | (is_held and is_crowded))):
            return rows, []
        # The channels' counts in each window, added with the weights that are best for this signal.
        observed, expected, variance = np.zeros((3, len(rows), len(grid.x)))
        for own, (_, first, last), size in zip(binned, grid.windows, sizes[:, rows], strict=True):
            counts, means, units = (one[rows] for one in own)
            counts, means = (running[:, last] - running[:, first] for running in (counts, means))
            signal = _IN_WINDOW * size[:, None] / units * (last > first)
            weight = signal / np.maximum(means, 1e-9)
            observed, expected, variance = observed + weight * counts, expected + signal, variance + weight * signal
        scale = expected / variance  # which makes those sums Poisson counts
        gains = scale * (observed * np.log(np.maximum(observed / expected, 1e-300)) - observed + expected)
        # A background makes up for much of a broad peak, most of all near an end, so that the residuals hide it.
        ends = np.full(gains.shape, -math.inf)
        ends[:, [end for own in grid.widths[0 if is_held else -1 :] for end in (own.start, own.stop - 1)]] = 0.0
        if len(grid.widths) == 1 and len(grid.x) < _FEW_PLACES:
            ends[:, np.linspace(0, len(grid.x) - 1, _OF_ONE_WIDTH).round().astype(np.intp)] = 0.0
        excesses, dips = (
            np.where((gains > _NEGLIGIBLE) & (side * (observed - expected) > 0), gains, -math.inf) for side in (1, -1)
        )
        if is_held:  # a peak of a given size goes where the data want one, or where the background hides it best
            if is_crowded:  # however strong it is, another may take its place
                ends[ends == 0] = math.inf
            rankings = [excesses, scale * (observed * np.log1p(variance / expected) - variance), ends]
            return rows, rankings if self.features[0].has_width else [dips, *rankings]  # a formula's may be a dip
        may_dip = (cases.lower < 0)[self._strength & ~cases.held].any()
        return rows, [excesses, dips, ends] if may_dip else [excesses, ends]

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest value of the position that are screened."""
        return float(self._grid.x[:, self.position].min()), float(self._grid.x[:, self.position].max())

    @cached_property
    def _grid(self) -> _Grid:
        first, (low, high) = self.features[0], self._range
        widths = first.width(self._scaled) if first.has_width else _UNKNOWN_WIDTHS * (high - low)
        way, spacing = self._spacing()
        steps = ((high - low) * way[-1] / (_STEP * widths)).clip(8, _MOST_POSITIONS).astype(np.intp)
        steps *= self.position is not None
        block = np.arange(len(widths)).repeat(steps + 1)
        x = self._scaled[block % len(self._scaled)]
        if self.position is not None:
            shares = (np.arange(len(block)) - block.searchsorted(block)) / steps[block]
            x = first.with_centre(x, self.position, np.interp(shares * way[-1], way, spacing))
            places = x[:, self.position] = x[:, self.position].clip(*screened_range(self._likelihood, self.position))
            is_new = shares == 0
            is_new[1:] |= places[1:] != places[:-1]
            x, block = x[is_new], block[is_new]
        ends, widths = block.searchsorted(np.arange(len(widths) + 1)).tolist(), widths[block]
        windows: list[tuple[Projection, Indices, Indices]] = []
        for feature in {(one.place, one.x.name): one for one in self.features[::-1]}.values():
            sigmas = feature.width(x) if feature.has_width else widths
            projection = Projection(
                self._likelihood, feature, float(np.min(sigmas, where=sigmas > 0, initial=high - low))
            )
            windows.insert(0, (projection, *projection.windows(feature.centre(x), sigmas)))
        return _Grid(x, first.centre(x), list(map(slice, ends, ends[1:])), windows)

    def _spacing(self) -> tuple[Floats, Floats]:
        """The way along the range, as a share of it but longer where the peak is narrower; and the places on it."""
        first, (low, high) = self.features[0], self._range
        if not (first.has_width and self.position in first.sizers):
            return np.array([0.0, 1.0]), np.array([low, high])
        places = np.linspace(low, high, _MOST_POSITIONS + 1)
        x = self._placed(self._likelihood.start[None].repeat(_MOST_POSITIONS, axis=0), (places[1:] + places[:-1]) / 2)
        widths = np.fmax(first.width(x), (high - low) / (4 * _MOST_POSITIONS))
        return np.append(0.0, np.cumsum(first.start_width / widths + 1e-6)) / _MOST_POSITIONS, places

    @cached_property
    def _range(self) -> tuple[float, float]:
        alike = [feature for feature in self.features if feature.x.name == self.features[0].x.name]
        return min(feature.low for feature in alike), max(feature.high for feature in alike)

    @cached_property
    def _scaled(self) -> Floats:
        """The model's start, with each of the widths that are tried."""
        likelihood, first = self._likelihood, self.features[0]
        if not (first.has_width and self._widths):
            return likelihood.start[None]
        starts = likelihood.start[None].repeat(len(_SCALES), axis=0)
        for index, feature in self._widths.items():
            starts = feature.with_width(starts, index, _SCALES * feature.start_width)
        starts = starts.clip(likelihood.lower, likelihood.upper)
        shares = first.width(starts) / (self._range[1] - self._range[0])
        kept = ((_SCALES == 1) | ((shares > _NARROWEST) & (shares < _WIDEST))).nonzero()[0].tolist()
        return starts[list({starts[row].astype(np.float32).tobytes(): row for row in kept}.values())]

    def spurious(self, cases: Cases, case: Indices, x: Floats) -> Mask:
        """Where a width has collapsed onto an event, or onto a centre that stands for its bin, -ln L has no floor."""
        found = np.zeros(len(case), dtype=bool)
        for index, feature in self._widths.items():
            widths = feature.width(x)
            is_narrow = (widths < _COLLAPSED * feature.start_width) & ~cases.held[index]
            if not feature.is_unbinned:
                if feature.channel.expectation.at_centres and is_narrow.any():
                    found |= is_narrow & (widths < self._grid.windows[0][0].bin_width / 4)
                continue
            for row in is_narrow.nonzero()[0]:
                (events,) = cases.part(feature.place, case[row, None])
                near = abs(events.columns[feature.x.name] - feature.centre(x[row, None])) < 3 * widths[row]
                found[row] |= 0 < np.count_nonzero(near) <= _FEW_EVENTS
        return found
