"""The covariance at a minimum, from the exact curvature."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.evaluation import FISHER, GRADIENT, HESSIAN, Evaluation
from hepprof.minimize.bounds import covariance_from_bounds
from hepprof.minimize.covariance_matrix import Covariance, SparseRows
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.metric import Inverse, Metric, cholesky_metric, eigen_metric
from hepprof.minimize.local.rows import KINK

__all__ = ["Covariance", "Uncertainty", "measured_directions", "uncertainty"]

# Where correlations raise a variance by more than this, what is left of the gradient may pose as curvature.
_SUSPECT_INFLATION = 1e3
_DAMPING, _POLISHING_STEPS = 1e-4, 4
_ROUNDING = 1e-20
# A slope below this, in units of the parameter's error with all others held, does not press it against a bound.
_NO_SLOPE = 1e-6


class Uncertainty(NamedTuple):
    """The errors at a minimum.

    Attributes:
        point: The minimum.
        covariance: It leaves out the flat directions. A parameter at a bound counts as far as its slope lets it
            move: see `minimize.bounds`.
        at_bound: The free parameters that ended on a bound.
        flat: The sets of parameters that flat directions tie together.
        approximate: Whether the Fisher information stands in for the Hessian, as at a kink.
        inverse_curvature: How the minimum follows a force. Only weighted events make the covariance differ from it.
    """

    point: Evaluation
    covariance: Covariance
    at_bound: Mask
    flat: list[Indices]
    approximate: bool
    inverse_curvature: Covariance


def uncertainty(minimum: Minimum) -> Uncertainty:
    """The covariance of all parameters at a minimum, and what a reader must know of it."""
    problem, likelihood = minimum.problem, minimum.problem.likelihood
    point = minimum.point if minimum.point.order == HESSIAN else problem.evaluate(minimum.x, HESSIAN)
    x = point.x[: point.size]
    kinked = likelihood.templates.kinked if likelihood.templates else None
    approximate = kinked is not None and bool(np.count_nonzero((abs(x[kinked]) == KINK) > problem.held[kinked]))
    if not approximate:
        metric, inverse = _inverted(minimum, point)
        if _is_suspect(point, metric, inverse) and (closer := _polished(minimum, point)) is not point:
            point = problem.evaluate(closer.x, HESSIAN)
            metric, inverse = _inverted(minimum, point)
        approximate = metric.downhill is not None
    if approximate:
        point = problem.evaluate(point.x, FISHER)
        metric, inverse = _inverted(minimum, point)
    if len(bounded := (metric.pinned > problem.held).nonzero()[0]):
        update = covariance_from_bounds(point, metric, inverse.diagonal(), bounded)
        inverse = inverse + update @ update.T if isinstance(inverse, np.ndarray) else inverse.plus_squares(update)
    covariance, held_locals = _with_local_parameters(minimum, point, inverse)
    inverse_curvature = covariance
    if (excess := likelihood.excess_score_covariance(point.x)) is not None:
        dense = np.asarray(inverse)
        covariance = replace(covariance, _outer=dense + dense @ excess @ dense)
    at_bound = np.concatenate([((x <= problem.lower) | (x >= problem.upper)) > problem.held, held_locals])
    return Uncertainty(minimum.point, covariance, at_bound, _groups(metric.flat), approximate, inverse_curvature)


def measured_directions(minimum: Minimum, pinned: Mask) -> int:
    """In how many directions of the outer parameters, the pinned ones aside, the likelihood is not flat."""
    curvature = minimum.problem.evaluate(minimum.x, FISHER).curvature
    # A parameter that cancels, as in n / n, keeps a curvature made of rounding errors.
    inert = abs(curvature.diagonal()) * np.maximum(minimum.x[: len(pinned)] ** 2, 1) < _ROUNDING
    return (cholesky_metric(curvature, pinned | inert) or eigen_metric(curvature, pinned | inert)).rank


def _inverted(minimum: Minimum, point: Evaluation) -> tuple[Metric, Inverse]:
    """The factor and inverse of the curvature, without the parameters that are held or pressed against a bound."""
    problem, curvature = minimum.problem, point.curvature
    pinned = problem.pinned(point)
    if np.count_nonzero(pinned > problem.held):
        pinned &= problem.held | (point.gradient[: point.size] ** 2 > _NO_SLOPE**2 * abs(curvature.diagonal()))
    metric = minimum.metric
    if not (curvature is minimum.curvature and metric.regular and metric.pinned.tobytes() == pinned.tobytes()):
        metric = cholesky_metric(curvature, pinned) or eigen_metric(curvature, pinned)
    return metric, metric.inverse()


def _is_suspect(point: Evaluation, metric: Metric, inverse: Inverse) -> bool:
    """Whether the curvature along some direction is so slight that the distance from the minimum could explain it."""
    if not metric.regular:
        return True
    inflation = (inverse.diagonal() * point.curvature.diagonal()).max()
    if inflation < _SUSPECT_INFLATION:
        return False
    return bool(np.linalg.norm(metric.whiten(point.gradient[: point.size])) * inflation > 1e-2)


def _polished(minimum: Minimum, point: Evaluation) -> Evaluation:
    """A closer point at which to take the curvature; results keep MIGRAD's minimum.

    The Newton steps are judged by the gradient, since the value no longer shows the difference.
    """
    problem = minimum.problem
    # Steps along a curved flat valley lead off its floor again, so the second metric damps them.
    for metric in (minimum.metric, cholesky_metric(point.curvature, minimum.metric.pinned, _DAMPING)):
        for _ in range(_POLISHING_STEPS):
            if metric is None or (whitened := metric.whiten(point.gradient[: point.size])) @ whitened < 1e-22:
                break
            closer = problem.evaluate(problem.moved(point.x, -metric.step(whitened)), GRADIENT)
            left = metric.whiten(closer.gradient[: point.size])
            if not (left @ left < whitened @ whitened and closer.value < point.value + 1e-9):
                break
            point = closer
    return point


def _with_local_parameters(minimum: Minimum, point: Evaluation, inverse: Inverse) -> tuple[Covariance, Mask]:
    """The covariance of all parameters from that of the outer ones, and which per-bin ones are at a bound."""
    likelihood, profiled = minimum.problem.likelihood, minimum.problem.profiled
    if likelihood.templates is None or not len(profiled):
        none = np.empty(0)
        return Covariance(likelihood.names, inverse, none.reshape(0, point.size), none, none, np.arange(0)), profiled
    slopes, variances, coupling, bins = likelihood.templates.local_response(point, likelihood.data.parts[0])
    rows = slopes if isinstance(slopes, np.ndarray) else SparseRows.of(slopes)
    return Covariance(likelihood.names, inverse, rows, variances, coupling, bins), profiled & (variances == 0)


def _groups(flat: Floats) -> list[Indices]:
    """The sets of parameters that flat directions tie together."""
    if not flat.size:
        return []
    moving = np.flatnonzero((flat**2).sum(axis=1) > 1e-8)
    tied = abs(flat[moving] @ flat[moving].T) > 1e-8
    groups: list[set[int]] = []
    for row in tied:
        members = set(moving[row].tolist())
        touching = [group for group in groups if group & members]
        groups = [group for group in groups if not group & members] + [members.union(*touching)]
    return [np.array(sorted(group)) for group in groups]
