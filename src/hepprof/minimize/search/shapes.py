"""Starts for the parameters of shapes, other than those that screening finds for a peak."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.search.exchanges import Exchanges
from hepprof.minimize.search.features import Feature, features_of, unconstrained, weights_of
from hepprof.minimize.search.forms import degree_of, shapes_in
from hepprof.minimize.search.peaks import Peak
from hepprof.minimize.search.pool import KEPT, Cases, Moves, Pool, Proposer
from hepprof.minimize.search.scatter import Afresh, Scatter
from hepprof.minimize.search.shifts import shifts_of
from hepprof.model.parametric.envelope import envelopes_in
from hepprof.model.restarts import Restarted
from hepprof.model.shapes import Bernstein, Chebyshev, Exponential, PowerLaw, Steps, Sum, custom
from hepprof.model.shapes.base import Shape

_HUGE_PULL, _SIGNIFICANT, _CLEAR_OF_BOUNDS = 5.0, 5.0, 2.0  # in standard deviations
_PRECISE = 0.1  # an error, as a share of the parameter's range
# Starts for each parameter in doubt that is not screened, for a pair in doubt, and at most.
_PER_PARAMETER, _PER_PAIR, _MOST = 6, 4, 72
_MANY = 50  # parameters that make a start dear, as Python does
_FEW = 6, 2  # dear starts of a global and of a conditional fit
_RUNGS = 5  # for a lone parameter in doubt
_SAME = 0.05  # a minimum that is lower by less takes no starts of its own
_STAYING, _AT_END = 0.25, 0.1  # shares of a parameter's draws
_CLOSE, _STAGED = 0.35, 0.5  # shares of the starts


def proposers_of_shapes(likelihood: Likelihood, taken: Mask) -> tuple[Mask, list[Proposer], list[Proposer]]:
    """The positions, widths and slopes of shapes; the proposers for whole channels; and those for one function of an
    envelope at a time. The parameters that are `taken` have a proposer already."""
    groups: dict[tuple[int | None, int | None], list[Feature]] = {}
    # The first of a group sets its grid, so no name may decide which that is.
    features = [one for one in features_of(likelihood) if one.positions or one.anchors or one.scale is not None]
    for feature in (features := sorted(features, key=lambda one: one.rank)):
        for index in feature.positions:
            groups.setdefault((index, None), []).append(feature)
        if not feature.positions and feature.scale is not None:
            groups.setdefault((None, feature.scale), []).append(feature)
    peaks = [Peak(likelihood, position, own) for (position, _), own in groups.items()]
    starts, taken = dict[tuple[str, int], Floats](), taken | likelihood.fixed
    for index, name in enumerate(likelihood.names):
        if isinstance(parameter := likelihood.parameters[name], Restarted):
            taken[index] = True
            for count, value in enumerate(parameter.restarts):
                starts.setdefault((parameter.function, count), np.full(len(taken), np.nan))[index] = value
    of_functions: list[Proposer] = [Restarts(np.array(list(starts.values())))] if starts else []
    leaves = (shape for shape in shapes_in(likelihood.components) if not shape.children or hasattr(shape, "smears"))
    curved = [shape for shape in leaves if not isinstance(shape, Bernstein | Chebyshev | Steps | Sum)]
    symbols = (symbol for shape in curved if not _is_linear(shape) for symbol in shape.symbols)
    if (nonlinear := unconstrained(likelihood, symbols) & ~taken).any():
        of_functions.append(Shapes(likelihood, nonlinear, peaks))
        if likelihood.measured_numbers:
            of_functions.append(Afresh(nonlinear.nonzero()[0], along_profiles=False))
    exchangeable = unconstrained(likelihood, (symbol for shape in curved for symbol in shape.symbols))
    of_channels: list[Proposer] = [*peaks, pairs] if (pairs := Exchanges(peaks, features)).pairs else [*peaks]
    taken[[index for peak in peaks for index in peak.coordinates]] = True
    return exchangeable, [*of_channels, *shifts_of(likelihood, taken)], of_functions


def _is_linear(shape: Shape) -> bool:
    """Whether it is a user's formula that is linear in its parameters, as a polynomial is."""
    degrees = map(degree_of, shape.formulas)  # of its expression, then of its region
    return type(shape) is custom.Formula and next(degrees) <= 1 and not any(degrees)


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


class Shapes(Scatter):
    """A component can vanish, stand in for another or fasten on a few events, and a tail can move out to a plateau.

    Such a minimum shows: a yield is not significant, a pull is huge, or one of the `nonlinear` parameters of shapes is
    imprecise or near a bound. The slope of a channel's only exponential or power law has one minimum, so it is in doubt
    only on a bound or without effect. Each start serves all channels at once, and each channel keeps its best.
    """

    has_margin = True

    def __init__(self, likelihood: Likelihood, nonlinear: Mask, peaks: Sequence[Peak]) -> None:
        shapes = np.array([unconstrained(likelihood, one.shape.symbols) for one in likelihood.components])
        self._yields = np.array([unconstrained(likelihood, weights_of(one)) for one in likelihood.components])
        self._shapes, self._all, self._nonlinear = shapes & nonlinear, shapes, nonlinear
        self._measured = np.flatnonzero((shapes | self._yields).any(axis=0))
        self._peaks, self._unscreened = peaks, nonlinear.copy()
        self._is_dear = likelihood.outer > _MANY or likelihood.compiled is None
        self.is_persistent = len({peak.features[0].place for peak in peaks}) < len(peaks) and not self._is_dear
        # With a position or width in doubt, so are all parameters of all peaks: one can take another's place.
        self._placing = [index for peak in peaks for index in peak.coordinates]
        self._peaked = nonlinear & False
        self._has_range = likelihood.upper - likelihood.lower < math.inf
        for peak in peaks:
            self._unscreened[peak.coordinates] = len(peaks) > 1
            self._peaked |= peak.shaping
            self._has_range |= peak.shaping & peak.features[0].has_width
            self._has_range[peak.coordinates] = True
        # Several unbounded coefficients of one formula make sense only together, so they go back to their starts.
        self.indices, self._drawn, self._slopes = nonlinear.nonzero()[0], self._has_range.copy(), nonlinear & False
        channels = []
        for part in (part for part in likelihood.parts if hasattr(part, "components")):
            slopes = []
            for shape in (shape for shape in shapes_in(part.components) if not shape.children):
                own = unconstrained(likelihood, shape.symbols) & ~likelihood.fixed
                if np.count_nonzero(own) == 1:
                    self._drawn |= own
                if isinstance(shape, Exponential | PowerLaw):
                    slopes.append(own)
            for own in slopes if len(slopes) == 1 or envelopes_in(part) else ():
                self._slopes |= own
            channels.append(unconstrained(likelihood, (p for one in part.components for p in one.parameters)))
        self._channels = np.array(channels)
        self._own = self._channels & (self._channels.sum(axis=0) == 1)

    def moves(self, pool: Pool) -> Iterator[Moves]:
        cases, case = pool.cases, pool.improved
        counts, (doubtful, is_stranded) = np.zeros(len(case), np.intp), self._doubts(pool)
        last = pool.notes.setdefault("doubted at", np.full(len(pool.x), math.inf))
        is_repeat, last[case] = last[case] - pool.nll[case] < _SAME, pool.nll[case]
        if np.count_nonzero(doubtful) or np.count_nonzero(is_stranded):
            inside = doubtful[:, None] & self._channels
            counts = _PER_PAIR * np.maximum(inside.sum(axis=2) - 1, 0) ** 4
            counts = (counts + _PER_PARAMETER * (inside & self._unscreened).sum(axis=2)).max(axis=1)
            most = _FEW[cases.is_conditional] if self._is_dear else _MOST
            counts = np.minimum(counts + _PER_PARAMETER * is_stranded, most) * ~is_repeat
            is_loose = doubtful[:, self._placing].any(axis=1) | is_stranded
            doubtful |= is_loose[:, None] & self._peaked & self._nonlinear & cases.free(pool.x[case])
            pool.notes.setdefault("doubtful", np.zeros(pool.x.shape, dtype=bool))[case] |= doubtful
            is_lone = (counts > 0) & (doubtful.sum(axis=1) == 1) & ~is_stranded & (pool.nll[case] < math.inf)
            for index in ((is_lone @ doubtful) & self._drawn).nonzero()[0]:
                rows = is_lone & doubtful[:, index]
                counts[rows] = 0
                yield self._ladder(pool, case[rows], index, min(_RUNGS, most))
        if self in pool.notes and len(self._own) > 1:
            yield self._recombined(pool)
        yield from self.scatter(pool, case, counts)

    def _doubts(self, pool: Pool) -> tuple[Mask, Mask]:
        """For each improved minimum, the parameters in doubt; and whether it is stranded, wherever the fault lies."""
        cases, case, x = pool.cases, pool.improved, pool.x[pool.improved]
        # A component whose yield is held at 0 has no shape to find.
        moving = ~((cases.held & (x == 0)) @ self._yields.T) @ self._all & cases.free(x)
        if not np.count_nonzero(shaping := moving & self._nonlinear):
            return shaping, np.zeros(len(x), dtype=bool)
        if np.count_nonzero(idle := moving & (pool.derivatives[0] == 0)):  # a fit can also end on a slope of exactly 0
            level = idle.any(axis=0).nonzero()[0]
            idle[:, level] &= pool.hessians(level).diagonal(axis1=1, axis2=2) == 0
        doubtful = (x <= cases.lower) | (x >= cases.upper) | idle | (pool.nll[case] == math.inf)[:, None]
        unsettled = shaping & ~self._settled(pool)
        if np.count_nonzero(curved := unsettled & ~self._slopes):
            doubtful |= self._undetermined(pool) & curved
        pulls = ((x - cases.centres(case)) * ~cases.held)[:, : cases.likelihood.outer]
        is_pulled = (cases.likelihood.constraints.precision * pulls**2 > _HUGE_PULL**2).any(axis=1)
        return doubtful & unsettled, (is_pulled | (idle & ~shaping).any(axis=1)) & shaping.any(axis=1)

    def _ladder(self, pool: Pool, case: Indices, index: int, rungs: int) -> Moves:
        """Starts from one end of a parameter's range to the other."""
        held, (low, high) = np.arange(pool.x.shape[1]) == index, self._ranges(pool.cases)
        x = pool.x[case].repeat(rungs, axis=0)
        x[:, index] = _within(low[index], high[index], np.arange(len(x)) % rungs / (rungs - 1))
        return Moves(case.repeat(rungs), x, held, held.nonzero()[0])

    def _settled(self, pool: Pool) -> Mask:
        """For conditional fits close to a global minimum without a rival, the shapes of the components that nothing
        held acts on and no new bound. The data say as much about those as when the global search tried their starts."""
        cases, guide, outer = pool.cases, pool.cases.guide, pool.cases.likelihood.outer
        if pool.round or not (guide and cases.is_conditional) or guide.has_rivals:
            return np.zeros(len(cases.held), dtype=bool)
        here, there = ((x <= cases.lower) | (x >= cases.upper) for x in (pool.x, guide.x))
        changed = (here != there)[:, :outer] | (cases.held[:outer] & ~guide.problem.held)
        affected = changed @ (self._all | self._yields)[:, :outer].T @ self._all
        return np.asarray((pool.nll[:, None] < guide.nll + KEPT) & ~affected)

    def _recombined(self, pool: Pool) -> Moves:
        """The lowest minimum with one channel's own parameters from another minimum, where that is lower."""
        (case, x, _), (low, high) = pool.met(), self._ranges(pool.cases)
        steps = np.round((x - pool.x[case])[:, self.indices] / (2 * _PRECISE * (high - low)[self.indices]))
        differs = (steps != 0) @ self._own[:, self.indices].T
        rows, channels = (differs & (differs.sum(axis=1, keepdims=True) > 1)).nonzero()
        if len(rows):
            keys = np.column_stack([case[rows], steps[rows] * self._own[channels][:, self.indices] + 0.0])
            kept = np.unique(keys, axis=0, return_index=True)[1]
            rows, channels = rows[kept], channels[kept]
        case, x = case[rows], np.where(self._own[channels], x[rows], pool.x[case[rows]])
        is_lower = pool.cases.heights(case, x) < pool.nll[case] - _SAME if len(rows) else rows
        return Moves(case[is_lower], x[is_lower])

    def _undetermined(self, pool: Pool) -> Mask:
        """For each improved minimum, the parameters that are imprecise or in a faint component."""
        cases, x, (low, high) = pool.cases, pool.x[pool.improved], self._ranges(pool.cases)
        moving, errors = cases.free(x), np.zeros(x.shape)
        errors[:, self._measured] = pool.errors(self._measured)
        room = np.minimum(x - cases.lower, cases.upper - x) / _CLEAR_OF_BOUNDS
        imprecise = errors >= np.minimum(room, np.where(self._has_range, _PRECISE * (high - low), 1e50))
        return np.asarray(imprecise | (moving & (_SIGNIFICANT * errors >= abs(x))) @ self._yields.T @ self._shapes)

    def scattered(self, pool: Pool, case: Indices, free: Indices, kinds: Floats, shares: Floats) -> Moves:
        """Each parameter in doubt stays, or is anywhere in its range or at an end. At times the others settle first.

        Those come from their starts, which a false minimum has not bent; or stay close, since from far off the first
        steps would throw a tail back onto its plateau.
        """
        cases, here, doubtful = pool.cases, pool.x[case], pool.notes["doubtful"][case]
        low, high = (ends[free] for ends in self._ranges(cases))
        anywhere = _within(low, high, ((1 + 2 * _AT_END) * shares - _AT_END).clip(0, 1))
        kind = kinds.sum(axis=1, keepdims=True) % 1
        x = cases.reset(here, cases.free(here) & (doubtful | (kind > _CLOSE)), np.asarray(self._yields.any(axis=0)))
        drawn = np.where((kinds > _STAYING) | (doubtful.sum(axis=1, keepdims=True) == 1), anywhere, here[:, free])
        x[:, free] = np.where((doubtful & self._drawn)[:, free], drawn, x[:, free])
        return Moves(case, x, doubtful & (kind < _STAGED))

    def _ranges(self, cases: Cases) -> tuple[Floats, Floats]:
        """Each parameter's bounds; else the places screened for a position, and values around the start for others."""
        start, is_open = cases.likelihood.start, cases.upper - cases.lower == math.inf
        reach = np.where(is_open, 2 * np.where(start == 0, 1.0, abs(start)), math.inf)
        low, high = start - reach, start + reach
        for peak in self._peaks:
            if peak.position is not None and is_open[peak.position] and not cases.held[peak.position]:
                low[peak.position], high[peak.position] = peak.span
        return np.maximum(cases.lower, low), np.minimum(cases.upper, high)


@np.errstate(all="ignore")
def _within(low: Floats, high: Floats, shares: Floats) -> Floats:
    """Values at these shares of their ranges; in equal ratios if a range is positive."""
    return np.where(low > 0, low * (high / low) ** shares, low + shares * (high - low)).clip(low, high)
