"""The minimum nearest to a start: Newton steps, then MIGRAD."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from hepprof.arrays import Floats
from hepprof.likelihood.curvature import Curvature
from hepprof.likelihood.evaluation import GRADIENT, HESSIAN, Evaluation
from hepprof.minimize.local import migrad
from hepprof.minimize.local.metric import Metric, cholesky_metric, eigen_metric
from hepprof.minimize.local.newton import Descent, Guide, descend
from hepprof.minimize.local.rows import KINK
from hepprof.minimize.problem import Problem

# The expected fall in -ln L below which MIGRAD takes over; the second value is for when that was too early.
HANDOVER = (1e-3, 1e-9)
# MIGRAD's own matrix work grows with the cube of this.
_MAX_FOR_WHOLE_FIT = 1500


End = TypeVar("End", "Minimum", Descent)


class Alternative(NamedTuple):
    """An estimate of the minimum with another function in an envelope."""

    nll: float
    x: Floats


@dataclass(frozen=True, eq=False)
class Minimum:
    """The end of a fit. `curvature` and `metric` come from close by, and serve to predict other fits."""

    problem: Problem
    point: Evaluation
    curvature: Curvature
    metric: Metric
    valid: bool
    edm: float
    alternatives: tuple[Alternative, ...] = ()
    others: tuple[Alternative, ...] = ()  # further local minima, lowest first

    @property
    def x(self) -> Floats:
        return self.point.x

    @property
    def nll(self) -> float:
        return self.point.value

    @property
    def has_rivals(self) -> bool:
        """Whether any of the `others` is more than a rough end of this one, or a place on the same plateau."""
        steps = ((other.x - self.x)[: self.point.size] for other in self.others)
        return any(
            abs(step @ (self.curvature @ step)) > 1 or abs(other.nll - self.nll) > 0.1
            for step, other in zip(steps, self.others, strict=True)
        )

    def by_function(self) -> Floats:
        """The lowest estimate for each (choice, option) of the envelopes, if any; infinite where there is none."""
        if (envelopes := self.problem.likelihood.envelopes) is None:
            return np.zeros((0, 0))
        lowest, rows = np.full(envelopes.free_counts.shape, np.inf), np.arange(len(envelopes.positions))
        heights, points = zip((self.nll, self.x), *self.alternatives, strict=True)
        chosen = np.array(points)[:, envelopes.positions].astype(np.intp)
        np.minimum.at(lowest, (rows, chosen), np.array(heights)[:, None])
        return np.maximum(lowest, self.nll)


def local_minimum(
    problem: Problem, start: Evaluation, guide: Guide | None = None, metric: Metric | None = None
) -> Minimum:
    """The nearest minimum from a `first_point`, with MIGRAD's verdict. With a `metric`, the steps have arrived."""
    minimum, settled = across_kinks(
        problem, start, lambda sided, point: _smooth_minimum(sided, point, guide, metric if point is start else None)
    )
    if not settled:
        return migrad_minimum(problem, minimum.x)
    return minimum if minimum.problem is problem else replace(minimum, problem=problem)


def across_kinks(problem: Problem, start: Evaluation, fit: Callable[[Problem, Evaluation], End]) -> tuple[End, bool]:
    """A fit in which a kink at 0 acts as a bound until its other side is downhill too; and whether that ended."""
    templates = problem.likelihood.templates
    if templates is None or not len(templates.kinked):
        return fit(problem, start), True
    kinked = np.zeros(start.size, dtype=bool)
    kinked[templates.kinked] = True
    kinked &= ~problem.held & (problem.lower < 0) & (problem.upper > 0)
    x = start.x
    for _ in range(10 + 2 * len(templates.kinked)):
        above = x[: start.size] >= 0
        lower, upper = np.where(kinked & above, KINK, problem.lower), np.where(kinked & ~above, -KINK, problem.upper)
        sided = replace(problem, lower=lower, upper=upper)
        end = fit(
            sided,
            start
            if x is start.x and sided.contains(x)
            else sided.evaluate(sided.moved(x, np.zeros(start.size)), start.order),
        )
        x = end.point.x.copy()
        at_kink = (kinked & (abs(x[: start.size]) <= KINK)).nonzero()[0]
        if not len(at_kink):
            return end, True
        x[at_kink] *= -1
        stays = problem.evaluate(x, GRADIENT).gradient[at_kink] * np.sign(x[at_kink]) > -1e-6
        if stays.all():
            return end, True
        x[at_kink[stays]] *= -1
    return end, False


def migrad_minimum(problem: Problem, x: Floats) -> Minimum:
    """MIGRAD does the whole job."""
    verdict = migrad.whole_fit(problem, x)
    point = problem.evaluate(verdict.point.x, HESSIAN)
    pinned = problem.pinned(point)
    metric = cholesky_metric(point.curvature, pinned) or eigen_metric(point.curvature, pinned)
    return Minimum(problem, point, point.curvature, metric, verdict.valid, verdict.edm)


def _smooth_minimum(problem: Problem, start: Evaluation, guide: Guide | None, metric: Metric | None) -> Minimum:
    minimum = _newton_then_migrad(problem, start, guide, metric)
    if minimum.valid or np.count_nonzero(~problem.held) > _MAX_FOR_WHOLE_FIT:
        return minimum
    for x in (minimum.x, start.x):
        if np.isfinite((rescued := migrad_minimum(problem, x)).nll):
            # Minuit calls a saddle valid, and may have passed what stopped the Newton steps: try those once more.
            again = _newton_then_migrad(problem, rescued.point)
            lowest = min(minimum, again, key=lambda found: found.nll)
            for found in (again, rescued):
                if found.valid and found.nll <= lowest.nll + 1e-3:
                    return found
            minimum = lowest
    return minimum


def _newton_then_migrad(
    problem: Problem, point: Evaluation, guide: Guide | None = None, known: Metric | None = None
) -> Minimum:
    for goal in HANDOVER:
        point, metric, arrived = (point, known, True) if known else descend(problem, point, goal, guide=guide)
        known = None
        if not arrived:
            break
        end, valid, edm = migrad.finish(problem, point, metric)
        fall, is_inside = point.value - end.value, problem.contains(end.x)
        if not is_inside and (goal > HANDOVER[-1] or fall >= migrad.EDM_GOAL):
            continue
        if not is_inside or (problem.likelihood.is_large and fall < migrad.EDM_GOAL / 10):
            end = point  # MIGRAD confirms its start, which is within the bounds and has the Hessian
        as_predicted = fall < 3 * max(goal, migrad.EDM_GOAL)
        if valid and as_predicted and not _released(problem, end, point.curvature, metric):
            return Minimum(problem, end, point.curvature, metric, True, edm)
        point = problem.evaluate(end.x, HESSIAN)
    return Minimum(problem, point, point.curvature, metric, False, np.inf)


def _released(problem: Problem, end: Evaluation, curvature: Curvature, metric: Metric) -> bool:
    """Whether a parameter that was pressed against its bound now has something to gain by leaving it."""
    if metric.pinned.tobytes() == problem.held.tobytes() or not (loose := metric.pinned & ~problem.pinned(end)).any():
        return False
    slopes, room = abs(end.gradient[: end.size][loose]), (problem.upper - problem.lower)[loose]
    is_sloped = slopes**2 > 1e-12 * abs(curvature.diagonal()[loose])
    return bool((is_sloped & (slopes > migrad.EDM_GOAL / room.clip(1e-300))).any())
