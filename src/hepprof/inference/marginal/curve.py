"""The marginal density as a curve with replicas, from which intervals and their errors follow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts on first use: plots import this module, and need none

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError
from hepprof.inference.marginal.importance import Proposal, log_weights, proposals, tuned
from hepprof.inference.marginal.laplace import LaplaceCurve
from hepprof.inference.marginal.posterior import Posterior
from hepprof.inference.marginal.priors import Pole, check_integrable, values_of

REPLICAS = 100
_FINE_POINTS = 2001
_POLE_STEP = 0.04  # in the logarithm of the distance from a pole
_NODES = 7
_FIRST_BLOCKS = 10
_MOST_BLOCKS = 640
_LEAST_EFFECTIVE = 100
_GOOD_SHARE, _MOST_STAGES = 0.08, 3  # with fewer effective samples than this, the proposals are tuned further
_UNTUNED_SHARE = 0.3  # and with more than this they need no tuning, whose cost is cubic in the parameters


class NotConverged(FitError):
    """The sampling failed its own checks."""


class Summary(NamedTuple):
    """Each is an estimate followed by its replicas."""

    lower: Floats
    upper: Floats
    shortest_lower: Floats
    shortest_upper: Floats
    upper_limit: Floats
    median: Floats


@dataclass(frozen=True, eq=False)
class Curve:
    """`densities[:, 0]` is the estimate at `values`, up to a factor. The other columns scatter by its error.

    `effective_samples` is the least over the curve.
    """

    values: Floats
    densities: Floats
    effective_samples: float = math.nan

    def summary(self, cl: float) -> Summary:
        cumulative = scipy.integrate.cumulative_trapezoid(self.densities, self.values, axis=0, initial=0)
        cumulative /= cumulative[-1]
        starts = np.linspace(0, 1 - cl, 401)
        rows = []
        for column in cumulative.T:
            rising = slice(max(np.searchsorted(column, 0, "right") - 1, 0), np.searchsorted(column, 1) + 1)
            lows, highs, (limit, median) = (
                np.interp(p, column[rising], self.values[rising]) for p in (starts, starts + cl, [cl, 0.5])
            )
            central, shortest = len(starts) // 2, (highs - lows).argmin()
            rows.append([lows[central], highs[central], lows[shortest], highs[shortest], limit, median])
        return Summary(*np.array(rows).T)

    def mode(self) -> float:
        """The middle of the shortest interval that holds a tenth, or its end if that is the edge."""
        top = replace(self, densities=self.densities[:, :1]).summary(0.1)
        ends = [float(top.shortest_lower[0]), float(top.shortest_upper[0])]
        return next((end for end in ends if end in (self.values[0], self.values[-1])), sum(ends) / 2)

    def above(self, value: float) -> "Curve | None":
        """The part of the curve above a value; None if that holds under a tenth of the probability."""
        kept, estimate = self.values > value, self.densities[:, 0]
        edge = [np.interp(value, self.values, column) for column in self.densities.T]
        part = replace(
            self, values=np.append(value, self.values[kept]), densities=np.vstack([edge, self.densities[kept]])
        )
        share = np.trapezoid(part.densities[:, 0], part.values) / np.trapezoid(estimate, self.values)
        return part if share > 0.1 else None

    def with_pole(self, name: str, pole: Pole | None) -> "Curve":
        """The curve under a prior with a pole, from that under the finite prior that the fits had."""
        if pole is None:
            return self
        values, span = self.values, self.values[-1] - self.values[0]
        for place, end in ((place, 0 if place <= values[0] else -1) for place in pole.places):
            if self.values[end] == place:
                middle, allowed = float(self.values.mean()), self.densities[end, 0] > 1e-9 * self.densities[:, 0].max()
                power = check_integrable(name, pole, place, middle) if allowed else 0.0
                # Ever closer to the pole, until a millionth of the probability is left or the digits run out.
                nearest = max(span * 1e-6 ** (1 / max(1 - power, 0.05)), 1e-15 * abs(place))
                distances = np.geomspace(nearest, span / 20, math.ceil(math.log(span / nearest) / _POLE_STEP))
                values = np.union1d(values, place + np.sign(middle - place) * distances)
        densities = np.array([np.interp(values, self.values, column) for column in self.densities.T]).T
        densities *= np.nan_to_num(values_of(pole.ratio, {name: values}), posinf=0.0)[:, None]
        for end, neighbour in ((0, 1), (-1, -2)):
            densities[end] = densities[neighbour if values[end] in pole.places else end]
        return replace(self, values=values, densities=densities)

    def relative_error(self, cl: float) -> float:
        """The larger error of the central interval's ends, in units of the posterior's width."""
        ends, core = self.summary(cl), replace(self, densities=self.densities[:, :1]).summary(0.6827)
        return float(max(ends.lower.std(), ends.upper.std()) / (core.upper[0] - core.lower[0]) * 2)


def resampling(count: int, seed: int) -> Floats:
    """How often each of so many blocks of samples counts: once in the estimate, then in each bootstrap replica."""
    replicas = np.random.default_rng([seed, 2]).multinomial(count, np.full(count, 1 / count), REPLICAS)
    return np.vstack([np.ones(count), replicas]).T


def laplace_curve(laplace: LaplaceCurve) -> Curve:
    return _curve(laplace, laplace.log_integral[:, None])


def _curve(laplace: LaplaceCurve, logs: Floats, effective_samples: float = math.nan) -> Curve:
    positions = laplace.scaled(laplace.values)
    # Evenly between the grid's points, which are dense where the curve has structure.
    values = laplace.unscaled(
        np.interp(np.linspace(0, len(positions) - 1, _FINE_POINTS), np.arange(len(positions)), positions)
    )
    values[[0, -1]] = laplace.values[[0, -1]]
    return Curve(values, laplace.density(logs, values), effective_samples)


def sampled_curve(laplace: LaplaceCurve, cl: float, precision: float, seed: int, workers: Workers) -> Curve:
    """Samples the volume at a few values, doubling the samples until the interval is precise enough."""
    count, blocks = 2 * _NODES - 1 if _has_kinks(laplace) else _NODES, _FIRST_BLOCKS
    nodes, sampler = _nodes(laplace, laplace_curve(laplace), count, cl), _Sampler(laplace, seed, workers)
    while True:
        weights = sampler.log_weights(nodes, blocks)
        curve, interpolation_error = _corrected(laplace, nodes, weights, seed)
        error, effective, samples = curve.relative_error(cl), curve.effective_samples, weights[0].size
        reliable = effective >= _LEAST_EFFECTIVE
        if effective < (_GOOD_SHARE if sampler.stages else _UNTUNED_SHARE) * samples and sampler.stages < _MOST_STAGES:
            sampler.tune_further()
            continue
        count = (
            2 * len(nodes) - 1 if reliable and interpolation_error(cl) > precision / 2 else 2
        )  # the ends may have moved
        if len(more := _nodes(laplace, curve, count, cl, nodes)) > len(nodes):
            nodes = more
        elif reliable and (error <= precision or blocks >= _MOST_BLOCKS):
            break
        elif blocks >= _MOST_BLOCKS or (blocks >= 80 and 3 * effective * _MOST_BLOCKS < _LEAST_EFFECTIVE * blocks):
            raise NotConverged(f"only {effective:.0f} of {samples} importance samples count")
        else:
            blocks *= 2
    fitter, index = laplace.posterior.fitter, laplace.posterior.index
    tails = curve.densities[[0, -1], 0] / curve.densities[:, 0].max()
    if (tails[curve.values[[0, -1]] != [fitter.lower[index], fitter.upper[index]]] > 1e-2 * (1 - cl)).any():
        raise NotConverged("the sampled posterior lies far from its Laplace approximation")
    return curve


class _Sampler:
    """Keeps the proposals and the samples at each node, an index into the Laplace curve's grid."""

    def __init__(self, laplace: LaplaceCurve, seed: int, workers: Workers) -> None:
        self.laplace, self.seed, self.workers, self.stages = laplace, seed, workers, 0
        self._proposals: dict[int, tuple[int, list[Proposal]]] = {}
        self._weights: dict[int, Floats] = {}

    def tune_further(self) -> None:
        self.stages += 1
        self._weights.clear()

    def log_weights(self, nodes: list[int], blocks: int) -> Floats:
        """By (node, block, sample)."""
        laplace, posterior = self.laplace, self.laplace.posterior
        for node in nodes:
            if node not in self._proposals:
                self._proposals[node] = 0, proposals(posterior, laplace.minima[laplace.values[node]])
        behind = {
            node: (range(done, self.stages), parts)
            for node, (done, parts) in self._proposals.items()
            if done < self.stages
        }
        ready = run_tasks(_tune, (posterior, self.seed), list(behind.values()), self.workers, "tuning the sampling")
        self._proposals.update({node: (self.stages, parts) for node, parts in zip(behind, ready, strict=True)})
        jobs = [
            (node, range(first, min(first + 40, blocks)))
            for node in nodes
            for first in range(len(self._weights.get(node, ())), blocks, 40)
        ]
        sampled = run_tasks(_sample, (posterior, self._proposals, self.seed), jobs, self.workers, "sampling")
        for (node, _), more in zip(jobs, sampled, strict=True):
            self._weights[node] = np.concatenate([self._weights.get(node, more[:0]), more])
        return np.array([self._weights[node] for node in nodes])


def _tune(shared: tuple[Posterior, int], task: tuple[range, list[Proposal]]) -> list[Proposal]:
    (posterior, seed), (stages, parts) = shared, task
    for stage in stages:
        parts = [tuned(posterior, part, seed, stage) for part in parts]
    return parts


def _sample(shared: tuple[Posterior, dict[int, tuple[int, list[Proposal]]], int], task: tuple[int, range]) -> Floats:
    (posterior, ready, seed), (node, blocks) = shared, task
    summed: Floats = np.logaddexp.reduce([log_weights(posterior, part, seed, blocks) for part in ready[node][1]])
    return summed


def _has_kinks(laplace: LaplaceCurve) -> bool:
    """As a signal fades, its fitted shape jumps from one fluctuation to another, and the volume there means nothing."""
    return bool(len(laplace.posterior.roaming) and np.isfinite(laplace.nll).all())


def _nodes(laplace: LaplaceCurve, curve: Curve, count: int, cl: float, kept: Sequence[int] = ()) -> list[int]:
    """Grid points spread over the bulk of the curve, added to those `kept` where those leave a gap."""
    bulk = replace(curve, densities=curve.densities[:, :1]).summary(1 - min(1 - cl, 0.05) / 10)
    first, last = laplace.scaled(np.array([bulk.lower[0], bulk.upper[0]]))
    if _has_kinks(laplace):
        first = laplace.scaled(laplace.values[0])
    wanted = np.linspace(first, last, count)
    positions = np.where(np.isfinite(laplace.nll), laplace.scaled(laplace.values), math.inf)
    gap = (wanted[-1] - wanted[0]) / (2.5 * max(count - 1, _NODES - 1))
    missing = [place for place in wanted if all(abs(positions[node] - place) > gap for node in kept)]
    return sorted({*kept, *(int(abs(positions - place).argmin()) for place in missing)})


def _corrected(
    laplace: LaplaceCurve, nodes: list[int], weights: Floats, seed: int
) -> tuple[Curve, Callable[[float], float]]:
    """The curve from ln weights by (node, block, sample), and the part of its error that interpolation causes."""
    peaks = weights.max(axis=(1, 2))
    if not np.isfinite(peaks).all():
        raise NotConverged("no importance sample has a positive density")
    scaled = np.exp(weights - peaks[:, None, None])
    effective = float((scaled.sum(axis=(1, 2)) ** 2 / (scaled**2).sum(axis=(1, 2))).min())
    means = scaled.mean(axis=2) @ resampling(weights.shape[1], seed) / weights.shape[1]
    # What is interpolated is the volume, the ratio to the profile, wherever that is the smoother.
    profile = np.zeros(len(laplace.nll)) if _has_kinks(laplace) else laplace.nll
    volumes = np.log(means.clip(1e-300)) + (peaks + profile[nodes])[:, None]
    positions = laplace.scaled(laplace.values)
    within = np.arange(len(positions)).clip(nodes[0], nodes[-1])
    with np.errstate(invalid="ignore"):
        # Beyond the last node the volume changes as the Laplace approximation's does.
        base = np.nan_to_num(
            laplace.log_integral - (laplace.log_integral + profile)[within], nan=-math.inf, neginf=-math.inf
        )
    smooth = scipy.interpolate.CubicSpline(positions[nodes], volumes)(positions[within])
    other = scipy.interpolate.PchipInterpolator(positions[nodes], volumes[:, 0])(positions[within])
    difference = (other - smooth[:, 0])[:, None] * np.r_[0, (-1.0) ** np.arange(REPLICAS)]
    alone = _curve(laplace, (base + smooth[:, 0])[:, None] + difference[:, :3])
    return _curve(laplace, base[:, None] + smooth + difference, effective), alone.relative_error
