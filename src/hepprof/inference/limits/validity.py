"""What makes the asymptotic formulae fail: few events, parameters that the null does not know, and a bent model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.likelihood.datasets import Dataset
from hepprof.likelihood.evaluation import GRADIENT
from hepprof.likelihood.yields import QuantityFunctions
from hepprof.minimize.fitter import Fitter
from hepprof.model.constraints import AsymmetricGaussian, Poisson
from hepprof.model.parts import Channel, Penalty

C = TypeVar("C")
# A bin's mean is taken to change at most by this factor, so that a signal without background counts by its size.
_LARGEST_RATIO = 1e3
_TOO_CLOSE = 1e-3  # a divergence that is too small for its asymmetry to stand out from rounding
_SHORTEST_STEP = 0.05  # in standard deviations, squared: the direction of a shorter one does not matter
# For a count b and a signal of b * s, the two divergences are b (s - ln(1 + s)) and b ((1 + s) ln(1 + s) - s).
_SIGNALS = np.geomspace(1e-4, 1e9, 400)
_UNIT_DIVERGENCES = _SIGNALS - np.log1p(_SIGNALS)
_ASYMMETRIES = ((1 + _SIGNALS) * np.log1p(_SIGNALS) - _SIGNALS) / _UNIT_DIVERGENCES


class Sparsity(NamedTuple):
    """The number of `events` that tell two hypotheses apart, and the `place` where they are fewest, if there is one.

    `steps` is 1 if the likelihood ratio takes evenly spaced values, as in a single bin, and 0 if it is smooth.
    """

    events: float
    steps: float
    place: str


class Comparison:
    """Compares the expectations of one likelihood at pairs of points. `calibration` allows for event weights."""

    def __init__(self, fitter: Fitter, calibration: float) -> None:
        self._likelihood, self._calibration = fitter.likelihood, calibration
        self._asimov: dict[bytes, Dataset] = {}
        penalties = [part.formula for part in fitter.likelihood.parts if isinstance(part, Penalty)]
        self._penalties = QuantityFunctions(penalties, fitter.likelihood.position) if penalties else None

    def sparsity(self, first: Floats, second: Floats) -> Sparsity:
        """The mean of the single Poisson count whose two hypotheses are as far apart, and as unlike each other.

        Between Gaussians the Kullback-Leibler divergence is the same in both directions, and between Poisson means it
        is not. That holds for any kind of channel and however the model is parametrised. The asymmetries of the bins
        and auxiliary counts are added without their signs, so that a control region cannot cancel a signal region's.
        """
        before, after = self._counts(first), self._counts(second)
        for name, cells in self._unbinned_cells(first, second):
            before[name], after[name] = cells
        places, sizes = list(before), [len(group) for group in before.values()]
        one, other = (np.concatenate([np.empty(0), *groups.values()]).clip(0) for groups in (before, after))
        high = np.maximum(one, other)
        low = np.minimum(one, other).clip(high / _LARGEST_RATIO)
        logs = np.log(np.divide(high, low, out=np.ones(len(low)), where=low > 0))
        smaller, larger = high - low - low * logs, high * logs - (high - low)
        # What is not counted in bins, such as weighted events and Gaussian constraints, is taken as one more bin.
        rest = np.array([self._divergence(first, second), self._divergence(second, first)])
        if np.isfinite(rest).all():
            rest = (rest - [_poisson_divergence(one, other), _poisson_divergence(other, one)]).clip(0)
            rest = self._calibration * np.sort(np.nan_to_num(rest))
        elif low.clip(max=np.minimum(one, other)).all(where=high > 0):
            return Sparsity(0.0, 1.0, "")
        else:
            rest = np.zeros(2)
        divergence, asymmetries = smaller.sum() + rest[0], larger - smaller
        asymmetry = 1 + (asymmetries.sum() + rest[1] - rest[0]) / max(divergence, _TOO_CLOSE)
        if divergence < _TOO_CLOSE or asymmetry < _ASYMMETRIES[0]:
            return Sparsity(math.inf, 0.0, "")
        events = divergence / math.exp(np.interp(math.log(asymmetry), np.log(_ASYMMETRIES), np.log(_UNIT_DIVERGENCES)))
        if asymmetries.sum() <= rest[1] - rest[0]:
            return Sparsity(events, 0.0, "")
        # The size of the ratio's characteristic function, at the frequency of the steps of the most sensitive bin.
        frequency = 2 * np.pi / logs[smaller.argmax()]
        blur = low @ (1 - np.cos(frequency * logs)) + frequency**2 * rest[0]
        place = places[int(np.cumsum(sizes).searchsorted(asymmetries.argmax(), side="right"))]
        return Sparsity(events, math.exp(-blur), place if len(places) > 1 else "")

    def turning_angle(self, path: Sequence[Floats]) -> float:
        """The sum of the angles, in radians, by which the expectation changes its direction along a path."""

        def squared_distance(one: Floats, other: Floats) -> float:
            return self._divergence(one, other) + self._divergence(other, one)

        corners, lengths, total = [path[0]], [], 0.0
        for point in path[1:]:
            if _SHORTEST_STEP < (length := squared_distance(corners[-1], point)) < math.inf:
                corners.append(point)
                lengths.append(length)
        for first, last, before, after in zip(corners, corners[2:], lengths, lengths[1:], strict=False):
            cosine = (squared_distance(first, last) - before - after) / (2 * math.sqrt(before * after))
            total += math.acos(min(max(cosine, -1.0), 1.0))
        return total

    def _expected(self, x: Floats) -> Dataset:
        if (key := x.tobytes()) not in self._asimov:
            self._asimov[key] = self._likelihood.expected(x)
        return self._asimov[key]

    def _divergence(self, truth: Floats, other: Floats) -> float:
        asimov = self._likelihood.with_data(self._expected(truth))
        divergence = asimov.log_density(truth) - asimov.log_density(other) + self._penalty(truth) - self._penalty(other)
        for index, constraint in self._constraints(AsymmetricGaussian):  # its two widths are no sign of few events
            shift = float(other[index] - truth[index])
            divergence += (
                shift**2 / 2 * (constraint.width**-2 - (constraint.up if shift > 0 else constraint.down) ** -2)
            )
        return divergence

    def _penalty(self, x: Floats) -> float:
        """What penalties add to -ln L. They are no part of the distribution of the data."""
        return 0.0 if self._penalties is None else float(self._penalties.values(x).sum())

    def _counts(self, x: Floats) -> dict[str, Floats]:
        """The Poisson means of the bins and auxiliary counts at a point, by place."""
        likelihood, templates, groups = self._likelihood, self._likelihood.templates, {}
        terms = {part.name for part in likelihood.parts if not isinstance(part, Channel)}
        for evaluator, part in zip(likelihood.evaluators, self._expected(x).parts, strict=True):
            by_name = (
                templates.by_channel(part) if templates and evaluator is templates else evaluator.as_model_data(part)
            )
            for name, data in by_name.items():
                counts = data if isinstance(data, np.ndarray) else getattr(data, "values", None)
                if name not in terms and counts is not None and getattr(data, "variances", None) is None:
                    groups[f"channel {name!r}"] = counts
        for index, constraint in self._constraints(Poisson):
            groups[f"the constraint of {likelihood.names[index]!r}"] = constraint.scale * x[index : index + 1]
        return groups

    def _unbinned_cells(self, first: Floats, second: Floats) -> Iterator[tuple[str, tuple[Floats, Floats]]]:
        """The means of each unbinned channel at both points, with the nodes of its Asimov set for bins."""
        likelihood, points = self._likelihood, (first, second)
        for row, part in enumerate(likelihood.parts, start=len(likelihood.evaluators) - len(likelihood.parts)):
            sets = [self._expected(x).parts[row] for x in points]
            if not hasattr(sets[0], "columns") or likelihood.data.parts[row].typical_weight is not None:
                continue
            fuller = int(sets[1].total > sets[0].total)
            if (weights := sets[fuller].weights) is not None:
                densities = [self._densities(part, x, sets[fuller].columns) for x in points]
                means = [weights * density / densities[fuller].clip(1e-300) for density in densities]
                one, other = (mean * (own.total / (mean.sum() or 1.0)) for mean, own in zip(means, sets, strict=True))
                yield f"channel {part.name!r}", (one, other)

    def _densities(self, channel: Any, x: Floats, columns: dict[str, Floats]) -> Floats:
        from hepprof.formula.compile.kernel import Graph
        from hepprof.model.parametric.envelope import with_choices

        likelihood = self._likelihood
        values, graphs = (
            dict(zip(likelihood.names, x.tolist(), strict=True)),
            likelihood.cache.setdefault("densities", {}),
        )
        if (key := (channel.name, *likelihood.choices(x).values())) not in graphs:
            graphs[key] = Graph([with_choices(channel, values).expectation.mixture.density().value])
        return np.asarray(np.nan_to_num(graphs[key].values(values | columns)[0]).clip(0))

    def _constraints(self, kind: type[C]) -> Iterable[tuple[int, C]]:
        return ((index, constraint) for index, constraint in self._non_gaussian if isinstance(constraint, kind))

    @cached_property
    def _non_gaussian(self) -> list[tuple[int, Poisson | AsymmetricGaussian]]:
        constraints = (self._likelihood.parameters[name].constraint for name in self._likelihood.names)
        return [(index, c) for index, c in enumerate(constraints) if isinstance(c, Poisson | AsymmetricGaussian)]


def unknown_to_null(fitter: Fitter, index: int, null: Floats, signal: float, among: Mask) -> list[int]:
    """Those `among` the parameters, such as a peak's mass, that change no expectation at the point `null`, but do if
    the parameter at `index` is `signal` instead."""
    likelihood = fitter.likelihood
    free = among & ~fitter.held
    free[index] = False
    if likelihood.envelopes is not None:
        free &= ~likelihood.envelopes.held(null)
    if not free.any():
        return []
    # Off the minimum and off the bounds, only a parameter without any effect has a slope of exactly 0.
    step = 1e-4 * (abs(null) + 1e-6) * np.linspace(1, 2, len(null))
    x = np.where(free, np.where(null + step < fitter.upper, null + step, null - step), null)
    likelihood = likelihood.with_data(Dataset(likelihood.data.parts, likelihood.constraints.expected(x)))
    without = likelihood.evaluate(x, GRADIENT)
    if not (candidates := free & (without.gradient == 0)).any() or without.value == math.inf:
        return []
    x[index] = signal
    return np.flatnonzero(candidates & (likelihood.evaluate(x, GRADIENT).gradient != 0)).tolist()


def _poisson_divergence(truth: Floats, other: Floats) -> float:
    filled = (truth > 0) & (other > 0)
    return float((other - truth).sum() - truth[filled] @ np.log(other[filled] / truth[filled]))
