"""MIGRAD, which finishes every reported fit and gives the verdict."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from iminuit import Minuit

# Private, but `Minuit.migrad` copies the covariance in a Python loop that costs more than our whole fit.
from iminuit._core import FCN, MnMigrad, MnPrint, MnStrategy, MnUserParameterState

from hepprof.arrays import Floats
from hepprof.likelihood.evaluation import FISHER, GRADIENT, VALUE, Evaluation
from hepprof.minimize.local.metric import Metric
from hepprof.minimize.problem import Problem

EDM_GOAL = 1e-7
_TOLERANCE = EDM_GOAL / 0.001  # Minuit's goal is 0.002 * tolerance * errordef
# MIGRAD stops a line search at steps that are negligible beside the coordinates, so those must not be 0.
_ORIGIN = 64.0
_STRATEGY = MnStrategy(0)
_MOST_AXES = 24  # MIGRAD's matrices grow with the square of this


class Verdict(NamedTuple):
    point: Evaluation
    valid: bool
    edm: float


class _Quietly:
    """Minuit prints its troubles, which we handle, into the user's output."""

    def __enter__(self) -> None:
        self._level, MnPrint.global_level = MnPrint.global_level, -1

    def __exit__(self, *exception: object) -> None:
        MnPrint.global_level = self._level


def first_trial(start: Evaluation, metric: Metric) -> Floats | None:
    """Where `finish` will first evaluate -ln L, if that can be told: after a Newton step."""
    if not 0 < metric.dimension <= 3 * _MOST_AXES:
        return None
    x = start.x.copy()
    x[: start.size] += metric.step((_ORIGIN - metric.whiten(start.gradient[: start.size])) - _ORIGIN)
    return x


def finish(problem: Problem, start: Evaluation, metric: Metric, known: Evaluation | None = None) -> Verdict:
    """MIGRAD in the metric's whitened coordinates, where it starts out knowing the curvature.

    Those coordinates have no bounds: the caller checks them. A `known` point is not evaluated again.
    """
    if not metric.dimension:
        return _per_bin_verdict(problem, start)

    def moved(whitened: Floats) -> Evaluation:
        x = start.x.copy()
        x[: start.size] += metric.step(whitened)
        is_known = known is not None and known.x[: start.size].tobytes() == x[: start.size].tobytes()
        return known if known and is_known else problem.evaluate(x, GRADIENT)

    return _migrad(start, metric.dimension, moved, lambda point: metric.whiten(point.gradient[: start.size]))


def _per_bin_verdict(problem: Problem, start: Evaluation) -> Verdict:
    """With nothing else to move, MIGRAD checks the per-bin parameters' solution, in their constraints' widths."""
    likelihood, outer, x = problem.likelihood, start.size, start.x
    widths = np.zeros(len(x))
    widths[likelihood.constraints.constrained] = likelihood.constraints.widths
    room = np.minimum(x - likelihood.lower, likelihood.upper - x)
    free = outer + (problem.profiled & (room > 1e-4 * widths)[outer:]).nonzero()[0]
    if not len(free):
        return Verdict(start, True, 0.0)
    scale = np.minimum(widths, room)[free]

    def moved(step: Floats) -> Evaluation:
        y = x.copy()
        y[free] += scale * step
        return likelihood.evaluate(y, GRADIENT, np.zeros_like(problem.profiled))

    return _migrad(start, len(free), moved, lambda point: point.gradient[free] * scale)._replace(point=start)


class _Axes:
    """MIGRAD starts with a unit curvature, so it only steps within the span of the gradients that it has seen.

    With axes along those, made as they come, it takes the same steps with far smaller matrices.
    """

    def __init__(self, size: int) -> None:
        self.basis, self.count = np.zeros((_MOST_AXES, size)), 0

    def components(self, gradient: Floats) -> Floats:
        known = self.basis @ gradient
        rest = gradient - known @ self.basis
        if (length := math.sqrt(rest @ rest)) > 1e-7 * math.sqrt(known @ known):
            if self.count < _MOST_AXES:
                self.basis[self.count], known[self.count] = rest / length, length
            self.count += 1
        return known


def _migrad(
    start: Evaluation, size: int, moved: Callable[[Floats], Evaluation], slopes: Callable[[Evaluation], Floats]
) -> Verdict:
    """MIGRAD over `size` coordinates, which are 0 at the start and in which the curvature is near the unit matrix."""
    axes = _Axes(size) if size > 3 * _MOST_AXES else None
    state, origin, ones = _whitened_start(_MOST_AXES if axes else size)
    seen = {origin: start}

    def at(coordinates: Floats) -> Evaluation:
        if (key := coordinates.tobytes()) not in seen:
            seen[key] = moved((coordinates - _ORIGIN) @ axes.basis if axes else coordinates - _ORIGIN)
        return seen[key]

    def gradient(coordinates: Floats) -> Any:
        found = slopes(at(coordinates))
        return (axes.components(found) if axes else found).tolist()

    # Less 1, because MIGRAD judges progress against the size of the value.
    function = FCN(lambda u: at(u).value - start.value - 1, gradient, lambda u: ones, None, True, 0.5)
    with _Quietly():
        result = MnMigrad(function, state, _STRATEGY)(200, _TOLERANCE)
    valid = result.is_valid and not (axes and axes.count > _MOST_AXES)
    return Verdict(min(seen.values(), key=lambda point: point.value), valid, result.edm)


@lru_cache(maxsize=256)
def _whitened_start(size: int) -> tuple[Any, bytes, list[float]]:
    state = MnUserParameterState()
    for index in range(size):
        state.add(str(index), _ORIGIN, 1.0)
    return state, np.full(size, _ORIGIN).tobytes(), [1.0] * size


def whole_fit(problem: Problem, x: Floats) -> Verdict:
    """MIGRAD alone, in the parameters themselves and with its own limits."""
    free = (~problem.held).nonzero()[0]
    start = problem.evaluate(x, FISHER)
    if not len(free):
        return Verdict(start, True, 0.0)
    information = abs(start.curvature.diagonal()[free])
    errors = 1 / np.sqrt(np.where(information > 0, information, 1.0))
    lower, upper = problem.lower[free], problem.upper[free]
    errors = np.minimum(errors, (upper - lower) / 4)

    def at(values: Floats, order: int) -> Evaluation:
        moved = x.copy()
        moved[free] = values
        return problem.evaluate(moved, order)

    def gradient(values: Floats) -> Floats:
        return at(values, GRADIENT).gradient[free]

    values = x[free]
    # At a kink the exact gradient never vanishes; Minuit's own differences, and a looser goal, average over it.
    attempts: list[tuple[Callable[[Floats], Floats] | None, float]] = [(gradient, 10 * _TOLERANCE), (None, 0.02)]
    for derivative, tolerance in attempts:
        # On a limit Minuit's transformation is flat, and it would stay there.
        inside = np.clip(values, lower + 1e-3 * errors, upper - 1e-3 * errors)
        minuit = Minuit(lambda values: at(values, VALUE).value, inside, grad=derivative)
        minuit.errordef, minuit.tol, minuit.errors = Minuit.LIKELIHOOD, tolerance, errors
        minuit.limits = list(zip(lower, upper, strict=True))
        with _Quietly():
            minuit.migrad(iterate=3)
        if np.isfinite(minuit.fval):
            values = np.array(minuit.values)
        if minuit.valid:
            break
    # Its transformation also only approaches a limit.
    point = at(values, GRADIENT)
    bound = np.where(point.gradient[free] > 0, lower, upper)
    on_bounds = at(np.where(abs(values - bound) < 1e-2 * errors, bound, values), GRADIENT)
    point = on_bounds if on_bounds.value <= point.value else point
    return Verdict(point, bool(minuit.valid and np.isfinite(minuit.fval)), minuit.fmin.edm)
