"""Whether the channels agree on the parameter of interest."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy.special import chdtrc

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import Target, fitting, freed
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.refits import one_sigma_ends, over_profiles
from hepprof.inference.limits.method import Method, MethodResult
from hepprof.inference.result import Notice, distinct
from hepprof.inference.submodels import fitted_parts, fix_within, rebuilt
from hepprof.inference.toys.fits import fit_toys
from hepprof.inference.toys.source import ToySettings, ToySource, chunks, failure_notices, toy_p_value
from hepprof.inference.yields.summary import at_values
from hepprof.likelihood.datasets import Datasets
from hepprof.likelihood.likelihood import Likelihood
from hepprof.likelihood.terms import TermEvaluator
from hepprof.minimize.covariance import measured_directions
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile
from hepprof.model.editing.exchange import substituted
from hepprof.model.model import Model
from hepprof.model.names import Names, grouped
from hepprof.model.parameters import Parameter
from hepprof.tables import Table, number, rounded_like

_TOYS = 2000
_ENOUGH_EVENTS = 10.0  # in each channel, for its likelihood ratio to follow chi-squared


@dataclass(frozen=True)
class Estimate:
    """A best fit and its 68% profile interval."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompatibilityResult(MethodResult):
    """The test of one common value of a parameter against a value for each channel.

    Attributes:
        method: Where the p-value comes from: "asymptotic" or "toys".
        parameter: The parameter's name.
        combined: The common value, with its 68% interval.
        channels: The value of each channel or group.
        statistic: 2 Δ(-ln L) between the two fits.
        dof: The degrees of freedom: one less than the values that the data measure.
        p_value: The chance of so large a statistic if the channels agree.
        p_value_error: Its MC error, if it comes from toys.
    """

    method: str = "asymptotic"
    parameter: str
    combined: Estimate
    channels: dict[str, Estimate]
    statistic: float
    dof: int
    p_value: float
    p_value_error: float = 0.0

    def table(self) -> Table:
        rows = [
            [name, *(rounded_like(value, (e.upper - e.lower) / 2) for value in (e.value, e.lower, e.upper))]
            for name, e in (*self.channels.items(), ("combined", self.combined))
        ]
        note = f"2 Δ(-ln L) = {self.statistic:.2f} for {self.dof} degree(s) of freedom: p = {number(self.p_value, 3)}"
        note += f" ± {self.p_value_error:.1g}" * bool(self.p_value_error)
        header = ["channel", "best fit", "68% lower", "68% upper"]
        return self._table(
            f"Compatibility of {self.parameter} between channels", header, rows, [note, *self._method_notes()]
        )


@fitting
def compatibility(
    model: Model,
    parameter: Target = None,
    *,
    groups: Mapping[str, Names] | None = None,
    method: Method = "auto",
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> CompatibilityResult:
    """Test whether the channels agree on a parameter, by a fit in which each has its own copy of it.

    The other parameters stay shared. The parameter's bounds are lifted where the model is defined beyond them:
    a channel with a deficit disagrees with one that has an excess, also if a strength cannot be negative.

    Args:
        model: The model, with its data.
        parameter: The parameter to compare; by default that of interest.
        groups: Channels that share a copy, as {group: names or patterns}. One in no group has its own.
        method: "asymptotic" takes the p-value from chi-squared, and "toys" from toys. "auto" draws toys if a
            channel has few events, or reaches a bound that cannot be lifted.
        fix: Parameters to hold, with their values.
        toys: The number of toys; 2,000 by default. Giving it makes "auto" draw them.
        seed: The seed of the toys.
        workers: The number of processes; by default all cores, for long jobs.
        executor: An executor to run the tasks on instead.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        Each channel's estimate, the combined one, and the p-value of their agreement.

    Examples:
        >>> samples = [hp.Sample("signal", [100], scale=hp.Parameter("mu", 1.0))]
        >>> channels = [hp.TemplateChannel("ee", [90], samples), hp.TemplateChannel("mm", [120], samples)]
        >>> round(hp.compatibility(hp.Model(channels, poi="mu")).p_value, 3)
        0.038
    """
    check_choice("method", method, get_args(Method))
    settings = ToySettings(toys, seed, "fitted", Workers(workers, executor))
    freed(model, [parameter], fix, minimizer)  # its complaints know of the masked channels
    # The masked channels' constraints would be in the joint fit alone.
    whole, parameter = model, model.poi if parameter is None else parameter
    model = rebuilt(whole, fitted_parts(whole)) if whole.masked else whole
    stated, (index,) = freed(model, [parameter], fix_within(model, fix), minimizer)
    name = stated.likelihood.names[index]
    if stated.likelihood.is_weighted:
        raise ModelError("with weighted events a likelihood ratio in several parameters has no known distribution")
    physical, bounds = stated.minimize(), _widest_bounds(model, stated, index)
    joint = Profile(fitter := stated.freeing(index, bounds), index, fitter.minimize(near=[physical.x]))
    combined = _estimate(joint)
    ends = (None if math.isinf(bounds[0]) else bounds[0], None if math.isinf(bounds[1]) else bounds[1])
    start = replace(model.parameters[name], value=combined.value, bounds=ends, fixed=False)
    split, copies = _split(whole, start, {} if groups is None else groups)
    separate = Fitter.of(split, fix_within(split, fix), minimizer)
    indices = [separate.likelihood.index(copy) for copy in copies.values()]
    origins = [fitter.likelihood.position.get(own, index) for own in separate.likelihood.names]
    pair = _Pair(fitter, replace(separate, start=joint.best.x[origins]), origins)
    best, estimates = over_profiles(
        pair.separate, lambda _: [(i, None) for i in indices], _estimate, settings.workers, "fitting channels"
    )
    statistic = max(2 * (joint.best.nll - best.nll), 0.0)
    if (dof := _measured_copies(best, indices) - 1) < len(indices) - 1:
        # A copy may sit where its effect has no slope, as a coupling does at 0.
        away = {
            i: one.upper if math.isfinite(one.upper) else one.value for i, one in zip(indices, estimates, strict=True)
        }
        dof = max(dof, _measured_copies(pair.separate.minimize(away, [best.x]), indices) - 1, 0)
    notices = [*review(fitter, joint.best), *review(separate, best)]
    if any(not stated.lower[index] <= one.value <= stated.upper[index] for one in (combined, *estimates)):
        notices.append(Notice("beyond_bound", f"the bounds of {name!r} were lifted, and an estimate is beyond them"))
    by_group, reason = dict(zip(copies, estimates, strict=True)), ""
    if method == "auto":
        reason = "a number of toys was given" if toys else _why_toys(pair, physical.x[origins], indices, by_group)
        if stated.likelihood.is_simulated and not reason:
            reason = "the large-sample formulae leave out the error of the simulated sample"
        method = "toys" if reason and dof else "asymptotic"
    if stated.likelihood.is_simulated and method != "toys":
        notices.append(Notice("simulation_error", "the p-value leaves out the error of the simulated sample"))
    fields: dict[str, Any] = {"p_value": float(chdtrc(dof, statistic)) if dof else math.nan}
    if method == "toys":
        fields = _from_toys(pair, physical.x, statistic, settings, notices)
    return CompatibilityResult(
        method=method,
        reason=reason * bool(dof),
        parameter=name,
        combined=combined,
        channels=by_group,
        statistic=statistic,
        dof=dof,
        warnings=distinct(notices),
        **fields,
    )


class _Pair(NamedTuple):
    """The fits with one value and with many. `origins` maps the second's parameters to the first's."""

    joint: Fitter
    separate: Fitter
    origins: list[int]

    def translated(self, toys: Datasets) -> Datasets:
        """Outcomes of the joint model, as those of the other."""
        parts: list[Any] = list(toys.parts)
        for place, term in enumerate(self.separate.likelihood.evaluators):
            if isinstance(term, TermEvaluator):  # its data go by parameter
                before = self.joint.likelihood.evaluators[place].parameters.tolist()
                order = [before.index(self.origins[own]) for own in term.parameters]
                parts[place] = [parts[place][row][order] for row in range(len(toys))]
        return Datasets(parts, toys.centres[:, self.origins])


def _measured_copies(minimum: Minimum, indices: list[int]) -> int:
    """The rank that the copies add to the Fisher information of the other parameters."""
    tied, free = minimum.problem.held.copy(), minimum.problem.held.copy()
    tied[indices], free[indices] = True, False
    return measured_directions(minimum, free) - measured_directions(minimum, tied)


def _widest_bounds(model: Model, fitter: Fitter, index: int) -> tuple[float, float]:
    """The parameter's bounds, without those past which every yield and term is defined. Those in shapes stay."""
    name, lower, upper = fitter.likelihood.names[index], float(fitter.lower[index]), float(fitter.upper[index])
    formulas = [formula for part in fitted_parts(model) for formula in part.scales()]

    def widened(bound: float, side: float) -> float:
        if math.isinf(bound) or fitter.likelihood.in_shapes[index]:
            return bound
        beyond = bound + side * max(abs(bound), abs(fitter.start[index] - bound), 1.0) * np.array([0, 1e-6, 1, 1e3])
        with np.errstate(all="ignore"):
            values = [at_values(formulas, model, {name: value}) for value in beyond if formulas]
        return side * math.inf if np.isfinite(values).all() else bound

    return widened(lower, -1.0), widened(upper, 1.0)


def _why_toys(pair: _Pair, x: Floats, indices: list[int], estimates: Mapping[str, Estimate]) -> str:
    """Why chi-squared does not hold around the common fit `x`, or nothing."""
    fitter = pair.separate
    for index, (group, estimate) in zip(indices, estimates.items(), strict=True):
        bounds, reach = (fitter.lower[index], fitter.upper[index]), (estimate.upper - estimate.lower) / 2
        if math.isinf(reach):
            continue
        if estimate.lower <= bounds[0] or estimate.upper >= bounds[1]:
            return f"{group!r} reaches a bound that cannot be lifted"
        moved = x.copy()
        moved[index] += reach if x[index] + reach < bounds[1] else -min(reach, (x[index] - bounds[0]) / 2)
        if not _effective_events(fitter.likelihood, x, moved) >= _ENOUGH_EVENTS:
            return f"{group!r} has too few events for chi-squared"
    return ""


def _effective_events(likelihood: Likelihood, first: Floats, second: Floats) -> float:
    """The mean of a Poisson count whose divergences between two points are as unequal as the model's.

    Between means b and b (1 + s), both are about b s²/2, and they differ by b s³/6.
    """
    asimovs = [likelihood.with_data(likelihood.expected(x)) for x in (first, second)]
    forward, backward = (asimov.log_density(first) - asimov.log_density(second) for asimov in asimovs)
    return math.inf if (excess := forward + backward) == 0 else 2 * min(forward, -backward) ** 3 / (9 * excess**2)


def _from_toys(
    pair: _Pair, x: Floats, statistic: float, settings: ToySettings, notices: list[Notice]
) -> dict[str, Any]:
    total, source = settings.toys or _TOYS, ToySource(x, settings.seed, "the common fit")
    statistics = np.concatenate(
        run_tasks(
            _toy_statistics,
            (pair, source),
            chunks(total, source.task_size(pair.joint)),
            settings.workers,
            "fitting toys",
        )
    )
    notices += failure_notices(total - len(statistics), total, "a fit did not converge")
    p_value, error = map(float, toy_p_value(statistics, statistic))
    if p_value < 1.5 / (1 + len(statistics)):
        notices.append(Notice("few_toys", "no toy disagrees as much as the data, so the p-value is an upper bound"))
    failed = total - len(statistics)
    return {"p_value": p_value, "p_value_error": error, "toys": total, "failed_toys": failed, "seed": settings.seed}


def _toy_statistics(shared: tuple[_Pair, ToySource], indices: range) -> Floats:
    """The statistic of each toy that could be fitted."""
    pair, source = shared
    toys, numbers, own = source.draw(pair.joint, indices), np.array(indices), replace(source, x=source.x[pair.origins])
    joint = fit_toys(pair.joint, source, toys, numbers)
    separate = fit_toys(pair.separate, own, pair.translated(toys), numbers, near=joint.x[:, pair.origins])
    fitted = np.isfinite(joint.nll) & np.isfinite(separate.nll)
    return 2 * (joint.nll[fitted] - separate.nll[fitted])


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
        parts[place] = substituted(part, name, replace(parameter, name=copies[group]))
        if name in parts[place].parameter_names() or copies[group] in model.parameters:
            raise ModelError(f"{part.name!r} cannot have its own {name!r}: a systematic or parameter has that name")
    if len(copies) < 2:
        raise ModelError(f"fewer than two channels or groups depend on {name!r}, so there is nothing to compare")
    return rebuilt(model, parts), copies
