"""Fitting again from further starts: those that some parameters bring along, and those that a poor start calls for."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.formula.nodes import Symbol
from hepprof.likelihood.evaluation import FISHER, Evaluation
from hepprof.likelihood.likelihood import Likelihood
from hepprof.minimize.local.local import Minimum, local_minimum
from hepprof.minimize.local.newton import descend
from hepprof.minimize.problem import Problem
from hepprof.model.parameters import Parameter
from hepprof.model.restarts import Restarted

_GAIN = 1e-5
_POOR_START = 0.3  # in -ln L for each event: about what yields that are wrong by a factor of 2 cost
_FEW_COMPONENTS = 4
_HUGE_PULL = 5.0


def further_starts(problem: Problem, x: Floats) -> Iterator[Floats]:
    """`x` with the free parameters of one function at a time at each of their restarts."""
    functions: dict[str, dict[int, Restarted]] = {}
    for index in (~problem.held).nonzero()[0].tolist():
        if isinstance(parameter := problem.likelihood.parameters[problem.likelihood.names[index]], Restarted):
            functions.setdefault(parameter.function, {})[index] = parameter
    for parameters in functions.values():
        indices = list(parameters)
        for values in zip(*(parameter.restarts for parameter in parameters.values()), strict=True):
            start = x.copy()
            start[indices] = values
            start[indices] = start[indices].clip(problem.lower[indices], problem.upper[indices])
            yield start


def unstuck(minimum: Minimum, start: Evaluation) -> Minimum:
    """From a poor start, a peak may vanish or patch up the background, in a false minimum.

    Its signs are parameters on bounds or plateaus, huge pulls, or a long way down. Then this fits again in two stages.
    """
    for find in (_on_bounds, _on_plateaus, _pulled_far):
        if (stuck := find(minimum)).any():
            minimum = restarted(minimum, _with_stuck_waiting(minimum, start.x, stuck))
    likelihood = minimum.problem.likelihood
    events = sum(getattr(data, "total", 0.0) for data in likelihood.data.parts)
    if start.value - minimum.nll > _POOR_START * events:
        shapes = [likelihood.shaping & _mask(likelihood, part.shape.symbols) for part in likelihood.components]
        waiting = shapes if len(shapes) <= _FEW_COMPONENTS else [likelihood.shaping]
        minimum = restarted(minimum, _staged(minimum.problem, [(start.x, held) for held in waiting]))
    return minimum


def _on_bounds(minimum: Minimum) -> Mask:
    return minimum.metric.pinned & ~minimum.problem.held


def _on_plateaus(minimum: Minimum) -> Mask:
    """The shapes' parameters whose errors span much of their range; without one, more than their size.

    If there are any, those on bounds too.
    """
    problem, size = minimum.problem, minimum.point.size
    span = problem.upper - problem.lower
    limit = np.where(span < math.inf, span / 4, np.maximum(abs(minimum.x[:size]), 1.0))
    loose: Mask = problem.likelihood.shaping & (minimum.metric.inverse().diagonal() > limit * limit)
    return loose | _on_bounds(minimum) if loose.any() else loose


def _pulled_far(minimum: Minimum) -> Mask:
    likelihood, size = minimum.problem.likelihood, minimum.point.size
    squares = likelihood.constraints.precision * (minimum.x - likelihood.data.centres)[:size] ** 2
    return np.asarray((squares > _HUGE_PULL**2) & ~minimum.problem.held)


def _with_stuck_waiting(minimum: Minimum, start: Floats, stuck: Mask) -> Iterator[Floats]:
    """They wait at their start values, with the others from the start and from the minimum; then their components."""
    likelihood, size = minimum.problem.likelihood, len(stuck)
    returned, related = minimum.x.copy(), stuck.copy()
    returned[:size] = np.where(stuck, start[:size], returned[:size])
    for component in likelihood.components:
        own = _mask(likelihood, component.parameters)
        related |= own & stuck[own].any()
    stages = [(start, stuck), (returned, stuck)]
    return _staged(minimum.problem, stages if (related == stuck).all() else [*stages, (start, related)])


def _mask(likelihood: Likelihood, symbols: Iterable[Symbol]) -> Mask:
    mask = np.zeros(likelihood.outer, dtype=bool)
    mask[[likelihood.position[symbol.name] for symbol in symbols if isinstance(symbol, Parameter)]] = True
    return mask


def _staged(problem: Problem, stages: Iterable[tuple[Floats, Mask]]) -> Iterator[Floats]:
    """Each start after a rough fit with those parameters held too."""
    for x, held in stages:
        waiting = replace(problem, held=problem.held | held)
        if (held & ~problem.held).any() and (point := waiting.evaluate(x, FISHER)).value < math.inf:
            yield descend(waiting, point, 0.1).point.x


def restarted(minimum: Minimum, starts: Iterable[Floats]) -> Minimum:
    """The minimum, or a lower one that one of the starts leads to."""
    problem = minimum.problem
    for start in starts:
        if (point := problem.evaluate(start, FISHER)).value < math.inf:
            point = descend(problem, point, 1e-3, minimum.nll).point
            if point.value < minimum.nll + 1e-3:
                other = local_minimum(problem, point)
                minimum = other if other.valid and other.nll < minimum.nll - _GAIN else minimum
    return minimum
