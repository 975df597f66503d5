"""What a fit gains when one channel alone is saturated, which is that channel's test of the goodness of fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.inference.checks.saturated import counts_of, fitter_of_parts, fixed_totals, misfit, spare_bins
from hepprof.inference.fits.refits import with_functions_of
from hepprof.inference.submodels import fitted_parts
from hepprof.likelihood.evaluation import HESSIAN, Evaluation
from hepprof.minimize.covariance import Covariance, uncertainty
from hepprof.minimize.fitter import Fitter
from hepprof.minimize.local.local import Minimum
from hepprof.model.model import Model
from hepprof.model.parts import Part

# A refit for each channel takes a time that grows with their square. Beyond this many, only the worst are refitted.
_MOST_REFITTED, _WORST = 20, 5
_ALL_ITS_OWN = 1 - 1e-6  # the share of a direction's information above which no other channel measures it


class Gain(NamedTuple):
    """The fall in -2 ln L, and its degrees of freedom."""

    statistic: float
    dof: int


def channel_gains(
    model: Model, fitter: Fitter, best: Minimum, names: list[str], whole: Gain, workers: Workers
) -> dict[str, Gain]:
    """Each named channel's gain, given the misfit and the spare bins of the `whole` fit."""
    fitter = with_functions_of(fitter, best.x)  # another function in a refit would have other degrees of freedom
    gains: dict[str, Gain] = {}
    if len(names) > _MOST_REFITTED:
        at_bounds = np.flatnonzero(best.problem.pinned(best.point) & ~best.problem.held).tolist()
        inside = fitter.minimize({index: best.x[index] for index in at_bounds}, [best.x]) if at_bounds else best
        covariance = uncertainty(inside).covariance
        channels = model.channels
        gains = {n: gain for n in names if (gain := _estimated(model, fitter, best.x, covariance, channels[n]))}
        tested = (name for name, gain in gains.items() if gain.dof > 0)
        for name in sorted(tested, key=lambda name: chdtrc(gains[name].dof, gains[name].statistic))[:_WORST]:
            del gains[name]
    refitted = [name for name in names if name not in gains]
    rests = run_tasks(_without, (model, fitter, best.x), refitted, workers, "leaving channels out")
    for name, rest in zip(refitted, rests, strict=True):
        gains[name] = Gain(whole.statistic - rest.statistic, whole.dof - rest.dof)
    return gains


def _without(shared: tuple[Model, Fitter, Floats], channel: str) -> Gain:
    """The misfit and the spare bins of all but one channel."""
    model, whole, x = shared
    if not (parts := [part for part in fitted_parts(model) if part.name != channel]):
        return Gain(0.0, 0)
    fitter = fitter_of_parts(model, parts, whole, x)
    minimum = fitter.minimize()
    counts = counts_of(fitter.likelihood, minimum.x)
    return Gain(misfit(fitter, minimum.x, counts), spare_bins(fitter, minimum, counts) - fixed_totals(parts))


def _estimated(model: Model, whole: Fitter, x: Floats, covariance: Covariance, channel: Part) -> Gain | None:
    """The gain with the other channels and the constraints taken as quadratic; None if it shares a bin's parameter.

    Their curvature is the whole one less the channel's, and their gradient cancels the channel's.
    """
    parts = [channel]
    fitter = fitter_of_parts(model, parts, whole, x)
    likelihood, start, outer = fitter.likelihood, fitter.start, fitter.likelihood.outer
    if any(whole.likelihood.position[name] < whole.likelihood.outer for name in likelihood.names[outer:]):
        return None
    point = likelihood.evaluate(start, HESSIAN, ~fitter.held[outer:])
    likelihood.constraints.add(priors := Evaluation(start.copy(), likelihood.data.centres, outer, HESSIAN, None))
    names = likelihood.names[:outer]
    variances, axes = np.linalg.eigh(covariance.correlation(names))
    root = np.sqrt(covariance.of(names).diagonal())[:, None] * axes * np.sqrt(variances.clip(0))
    shares, directions = np.linalg.eigh(
        root.T @ (np.asarray(point.own_curvature()) - np.asarray(priors.own_curvature())) @ root
    )
    slopes, shared = (point.gradient - priors.gradient)[:outer] @ root @ directions, shares < _ALL_ITS_OWN
    counts = counts_of(likelihood, start)
    own = misfit(replace(fitter, held=fitter.held | (np.arange(len(start)) < outer)), start, counts)
    dof = len(counts[channel.name].used) - fixed_totals(parts) - int(np.count_nonzero(~shared))
    return Gain(own + float(np.sum(slopes[shared] ** 2 / (1 - shares[shared]))), dof)
