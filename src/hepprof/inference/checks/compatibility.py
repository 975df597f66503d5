"""Whether the channels agree on the parameter of interest."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from scipy.special import chdtrc

from hepprof.batch.tasks import Workers
from hepprof.blas import single_threaded
from hepprof.errors import ModelError
from hepprof.inference.arguments import Target, freed
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.refits import one_sigma_ends, over_profiles
from hepprof.inference.names import Names, grouped
from hepprof.inference.result import Notice, Result, distinct
from hepprof.inference.submodels import exchanged, fitted_parts, fix_within, rebuilt
from hepprof.minimize.covariance import measured_directions
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.tables import Table, number, rounded_like


@dataclass(frozen=True)
class Estimate:
    """A best fit and its 68% profile interval."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompatibilityResult(Result):
    """`statistic` is 2 Δ(-ln L) between one value of `parameter` and a value for each of `channels`."""

    parameter: str
    combined: Estimate
    channels: dict[str, Estimate]
    statistic: float
    dof: int
    p_value: float

    def table(self) -> Table:
        rows = [
            [name, *(rounded_like(value, (e.upper - e.lower) / 2) for value in (e.value, e.lower, e.upper))]
            for name, e in (*self.channels.items(), ("combined", self.combined))
        ]
        note = f"2 Δ(-ln L) = {self.statistic:.2f} for {self.dof} degree(s) of freedom: p = {number(self.p_value, 3)}"
        header = ["channel", "best fit", "68% lower", "68% upper"]
        return self._table(f"Compatibility of {self.parameter} between channels", header, rows, [note])


@single_threaded
def compatibility(
    model: Model,
    parameter: Target = None,
    *,
    groups: Mapping[str, Names] | None = None,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> CompatibilityResult:
    """One fit in which each channel, or each of `groups` of channels, has its own copy of the parameter.

    The nuisance parameters stay shared. A channel that is in no group is a group by itself.
    """
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    name, pool = fitter.likelihood.names[index], Workers(workers, executor)
    if fitter.likelihood.is_weighted:
        raise ModelError("with weighted events a likelihood ratio in several parameters has no known distribution")
    joint = Profile(fitter, index)
    combined = _estimate(joint)
    start = replace(model.parameters[name], value=combined.value, fixed=False)
    split, copies = _split(model, start, {} if groups is None else groups)
    separate = Fitter.of(split, fix_within(split, fix), minimizer)
    origin = separate.likelihood.vector(fix_within(split, fitter.named(joint.best.x)))
    separate = replace(separate, start=origin)
    indices = [separate.likelihood.index(copy) for copy in copies.values()]
    best, estimates = over_profiles(
        separate, lambda _: [(i, None) for i in indices], _estimate, pool, "fitting channels"
    )
    # Constraints of parameters that only masked channels have are in the joint model alone, and add a constant.
    statistic = max(2 * (separate.minimize(dict.fromkeys(indices, combined.value)).nll - best.nll), 0.0)
    tied = best.problem.held.copy()
    tied[indices] = True
    dof = measured_directions(best, best.problem.held) - measured_directions(best, tied) - 1
    notices = [*review(fitter, joint.best), *review(separate, best)]
    if any(estimate.value in start.limits for estimate in estimates):
        notices.append(Notice("conservative", f"the bounds of {name!r} hold a channel back, so p is too high"))
    return CompatibilityResult(
        parameter=name,
        combined=combined,
        channels=dict(zip(copies, estimates, strict=True)),
        statistic=statistic,
        dof=max(dof, 0),
        p_value=float(chdtrc(dof, statistic)) if dof > 0 else math.nan,
        warnings=distinct(notices),
    )


def _estimate(profile: Profile, _: None = None) -> Estimate:
    lower, upper = one_sigma_ends(profile)
    return Estimate(profile.estimate, lower, upper)


def _split(model: Model, parameter: Parameter, groups: Mapping[str, Names]) -> tuple[Model, dict[str, str]]:
    """The model with a copy of the parameter for each group, and the copies' names by group."""
    name, parts = parameter.name, fitted_parts(model)
    if parameter.constraint is not None:
        raise ModelError(f"{name!r} has a constraint, which cannot be shared out among channels")
    members = grouped(groups, [part.name for part in model.parts], "channel")
    group_of = {channel: group for group, channels in members.items() for channel in channels}
    copies: dict[str, str] = {}
    for place, part in enumerate(parts):
        if name not in part.parameter_names():
            continue
        if part.name in members and part.name not in group_of:
            raise ModelError(f"the group {part.name!r} has the name of a channel that is not in it")
        group = group_of.get(part.name, part.name)
        copies[group] = f"{name} in {group}"
        parts[place] = exchanged(part, name, replace(parameter, name=copies[group]))
        if name in parts[place].parameter_names() or copies[group] in model.parameters:
            raise ModelError(f"{part.name!r} cannot have its own {name!r}: a systematic or parameter has that name")
    if len(copies) < 2:
        raise ModelError(f"fewer than two channels or groups depend on {name!r}, so there is nothing to compare")
    return rebuilt(model, parts), copies
