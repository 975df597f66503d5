"""The profile of -ln L along the place of a hard edge among unbinned events."""

import math
from contextlib import suppress
from itertools import pairwise

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import FitError, ModelError
from hepprof.inference.edges import edges_in, is_unbinned
from hepprof.likelihood.evaluation import VALUE
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.model.model import Model

_FIRST_POINTS, _RESOLUTION, _NEAREST = 33, 50, 8
_MARGIN = 7.0  # away from the edge, -ln L falls by this much again with a probability below exp(-7)
_BESIDE = 1e-11  # of the parameter's size: the step to either side of an event


def measured_edge(model: Model, fitter: Fitter, index: int, cl: float) -> tuple[Minimum, float, float]:
    """The lowest minimum and the ends of the interval, for the parameter at this position."""
    name = fitter.likelihood.names[index]
    if not (edges := [(c, e) for c, e in edges_in(model) if is_unbinned(c) and e.is_jump and e.parameter.name == name]):
        raise ModelError(f"{name!r} moves no hard edge of an unbinned channel; measure it with hp.interval")
    if fitter.likelihood.is_weighted or fitter.likelihood.is_simulated or model.is_asimov:
        raise ModelError(
            "the interval of a hard edge holds for unweighted events only, and not for Asimov data or shapes that are "
            "normalised on a simulation; smear the edge with its resolution, or fit a BinnedChannel"
        )
    values = fitter.named(fitter.start)
    events = np.unique(np.concatenate([edge.passes(values, channel.data.columns)[1] for channel, edge in edges]))
    if not len(events):
        raise ModelError(f"within the bounds of {name!r} its edge passes no event; widen them")
    profile = _Sawtooth(fitter, index, events)
    profile.refine(_rise(cl, 0.0))
    best = fitter.minimize({index: profile.estimate()}, [profile.fits[profile.estimate()].x])
    lower, upper = profile.ends(_rise(cl, profile.smallest_jump(best.x)))
    return best, lower, upper


class _Sawtooth:
    """The profile of -ln L at some values of the parameter. At each of the `events` its edge passes one."""

    def __init__(self, fitter: Fitter, index: int, events: Floats) -> None:
        self._fitter, self._index, self._events = fitter, index, events
        self._bounds, self._beside = (fitter.lower[index], fitter.upper[index]), _BESIDE * abs(events).max()
        self.fits: dict[float, Minimum] = {}
        self._heights: dict[float, float] = {}
        reach = 10 * (np.ptp(events) or abs(events[0]) or 1.0)
        ends = [
            b if math.isfinite(b) else e for b, e in zip(self._bounds, events[[0, -1]] + [-reach, reach], strict=True)
        ]
        quantiles = events[np.linspace(0, len(events) - 1, _FIRST_POINTS).astype(int)]
        points = np.r_[np.linspace(ends[0], ends[1], _FIRST_POINTS), quantiles - self._beside, quantiles + self._beside]
        for value in sorted(points.clip(*self._bounds), key=lambda value: abs(value - fitter.start[index])):
            self._height(value)
        if not self.fits:
            fitter.minimize({index: fitter.start[index]})  # says why

    def _height(self, value: float) -> float:
        """Infinite where the data are impossible."""
        if (value := float(value)) not in self._heights:
            near = [self.fits[min(self.fits, key=lambda other: abs(other - value))].x] if self.fits else []
            near += [self.fits[self.estimate()].x] if self.fits else []
            self._heights[value] = math.inf
            # Far from the edge a component may fade, and a fit fail; any point of it is an upper bound.
            with suppress(FitError):
                if (minimum := self._fitter.nearest({self._index: value}, near).minimum) is not None:
                    self.fits[value], self._heights[value] = minimum, minimum.nll
        return self._heights[value]

    def estimate(self) -> float:
        return min(self._heights, key=self._heights.__getitem__)

    def _around(self, rise: float) -> tuple[list[float], int, int]:
        """The values in order, and the positions of the first and the last within this rise."""
        values = sorted(self._heights)
        accepted = np.flatnonzero([self._heights[value] <= self._heights[self.estimate()] + rise for value in values])
        return values, int(accepted[0]), int(accepted[-1])

    def refine(self, rise: float) -> None:
        """Halve every gap that could hide an accepted value, until it is a small part of the interval."""
        while True:
            values, first, last = self._around(rise)
            ends = values[max(first - 1, 0)], values[min(last + 1, len(values) - 1)]
            few, narrow = np.diff(self._events.searchsorted(ends))[0] // _RESOLUTION, np.diff(ends)[0] / _RESOLUTION
            level, wanted = self._heights[self.estimate()] + rise, []
            for low, high in pairwise(values):
                lowest = min(self._heights[low], self._heights[high])
                inside = self._events[slice(*self._events.searchsorted([low, high]))]
                if lowest > level + _MARGIN or high - low < 4 * self._beside:
                    continue
                if len(inside) > few:
                    wanted += [inside[len(inside) // 2] + side * self._beside for side in (-1, 1)]
                elif lowest <= level and high - low > 2 * narrow:
                    wanted.append((low + high) / 2)
            if not (wanted := [value for value in np.clip(wanted, *self._bounds) if value not in self._heights]):
                return
            for value in wanted:
                self._height(value)

    def ends(self, rise: float) -> tuple[float, float]:
        (values, first, last), level, found = self._around(rise), self._heights[self.estimate()] + rise, []
        for place, beyond, bound in ((first, first - 1, self._bounds[0]), (last, last + 1, self._bounds[1])):
            inner, outer = (values[place], values[beyond]) if 0 <= beyond < len(values) else (bound, bound)
            for _ in range(20 if abs(outer - inner) > 4 * self._beside else 0):
                middle = (inner + outer) / 2
                inner, outer = (middle, outer) if self._height(middle) <= level else (inner, middle)
            found.append(float(inner))
        return found[0], found[1]

    def smallest_jump(self, x: Floats) -> float:
        """Of -ln L at the nearest events; 0 if they differ in direction, as for the two ends of a window."""

        def height(value: float) -> float:
            moved = np.where(np.arange(len(x)) == self._index, value, x)
            return self._fitter.likelihood.evaluate(moved, VALUE).value

        nearest = self._events[abs(self._events - x[self._index]).argsort()[:_NEAREST]]
        jumps = np.array([height(event + self._beside) - height(event - self._beside) for event in nearest])
        jumps = jumps[~np.isnan(jumps)]
        return float(abs(jumps).min()) if len(set(np.sign(jumps))) == 1 else 0.0


def _rise(cl: float, jump: float) -> float:
    """By how much -ln L at the true edge is above its lowest value at most, with the probability `cl`.

    Towards the denser side ln L drifts up and drops by `jump` at each event, so its highest value is exponential.
    Towards the other it drifts down and jumps up, so that it is the waiting time in a queue with a fixed service
    time, which Erlang gave. The two sides are independent.
    """
    from scipy.optimize import brentq

    def waiting(rise: float) -> float:
        if jump < 1e-3 or jump > 30:
            return 1.0 if jump > 30 else -math.expm1(-rise)
        load, services = jump / math.expm1(jump), rise / jump
        if services > 10:  # where the sum loses its digits
            return 1 - (1 - load) / (load * math.exp(jump) - 1) * math.exp(-rise)
        terms = (load * (k - services) for k in range(int(services) + 1))
        return (1 - load) * sum(z**k / math.factorial(k) * math.exp(-z) for k, z in enumerate(terms))

    return float(brentq(lambda rise: -math.expm1(-rise) * waiting(rise) - cl, 0, 50))
