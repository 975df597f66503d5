"""MIGRAD, which finishes every reported fit and gives the verdict."""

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
_PROFILING_STEPS = 20
_MOST_PER_BIN = 200  # MIGRAD's matrices grow with the square of this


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


def finish(problem: Problem, start: Evaluation, metric: Metric) -> Verdict:
    """MIGRAD in the metric's whitened coordinates, where it starts out knowing the curvature.

    Those coordinates have no bounds: the caller checks them. A large model's blocks are profiled for each point.
    """
    size, in_blocks = metric.retained, metric.dimension - metric.retained

    def moved(point: Evaluation, whitened: Floats) -> Evaluation:
        x = point.x.copy()
        x[: start.size] += metric.step(whitened)
        return problem.evaluate(x, GRADIENT)

    def profiled(point: Evaluation) -> Evaluation:
        for _ in range(_PROFILING_STEPS):
            whitened = metric.whiten(point.gradient[: start.size])
            if not EDM_GOAL < whitened[size:] @ whitened[size:] < 1:
                break
            whitened[:size] = 0.0
            point = moved(point, -whitened)
        return point

    def at(coordinates: Floats) -> Evaluation:
        if (key := coordinates.tobytes()) not in seen:
            step = coordinates - _ORIGIN
            seen[key] = profiled(moved(first, np.pad(step, (0, in_blocks)))) if in_blocks else moved(first, step)
        return seen[key]

    def gradient(coordinates: Floats) -> Any:
        return metric.whiten(at(coordinates).gradient[: start.size])[:size].tolist()

    def verdict(valid: bool, edm: float) -> Verdict:
        lowest = min(seen.values(), key=lambda point: point.value)
        left = 0.5 * float((metric.whiten(lowest.gradient[: start.size])[size:] ** 2).sum()) if in_blocks else 0.0
        return Verdict(lowest, valid and left < EDM_GOAL, edm + left)

    first = profiled(start) if in_blocks else start
    seen = {_whitened_start(size)[1]: first}
    if size == 0:
        return verdict(True, 0.0) if in_blocks else _per_bin_verdict(problem, start)
    return verdict(*_migrad(size, lambda u: at(u).value - start.value, gradient))


def _per_bin_verdict(problem: Problem, start: Evaluation) -> Verdict:
    """With nothing else to move, MIGRAD checks the per-bin parameters' solution, in their constraints' widths."""
    likelihood, outer, x = problem.likelihood, start.size, start.x
    widths = np.zeros(len(x))
    widths[likelihood.constraints.constrained] = likelihood.constraints.widths
    room = np.minimum(x - likelihood.lower, likelihood.upper - x)
    free = outer + (problem.profiled & (room > 1e-4 * widths)[outer:]).nonzero()[0]
    if not 0 < len(free) <= _MOST_PER_BIN:
        return Verdict(start, True, 0.0)
    scale, seen = np.minimum(widths, room)[free], {_whitened_start(len(free))[1]: start}

    def at(coordinates: Floats) -> Evaluation:
        if (key := coordinates.tobytes()) not in seen:
            moved = x.copy()
            moved[free] += scale * (coordinates - _ORIGIN)
            seen[key] = likelihood.evaluate(moved, GRADIENT, np.zeros_like(problem.profiled))
        return seen[key]

    gradient = lambda u: (at(u).gradient[free] * scale).tolist()  # noqa: E731
    return Verdict(start, *_migrad(len(free), lambda u: at(u).value - start.value, gradient))


def _migrad(size: int, rise: Callable[[Floats], float], gradient: Callable[[Floats], Any]) -> tuple[bool, float]:
    """The verdict and EDM of MIGRAD, started at the origin with a unit curvature."""
    state, _, ones = _whitened_start(size)
    # Less 1, because MIGRAD judges progress against the size of the value.
    function = FCN(lambda u: rise(u) - 1, gradient, lambda u: ones, None, True, 0.5)
    with _Quietly():
        result = MnMigrad(function, state, _STRATEGY)(200, _TOLERANCE)
    return result.is_valid, result.edm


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
