"""How far each nuisance parameter moves the parameter of interest."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, compress
from typing import Literal, NamedTuple, get_args

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError, ZeroLikelihoodError, check_choice
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import Target, fitting, freed
from hepprof.inference.derived import quantity_of
from hepprof.inference.fits.profile_errors import errors_of
from hepprof.inference.fits.refits import with_functions_of
from hepprof.inference.fits.shifts import MOST_OUTER, Shifts, shifted_minima
from hepprof.inference.prior import one_sigma_from
from hepprof.inference.result import Notice
from hepprof.inference.systematics.estimates import Estimate, estimate
from hepprof.inference.systematics.ranking import SHIFTS, Impact, ImpactsResult, Pair
from hepprof.likelihood.evaluation import GRADIENT, Evaluation
from hepprof.minimize.covariance import Covariance
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.points import NOISE
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import whole_number
from hepprof.model.model import Model
from hepprof.model.names import Names, selected
from hepprof.tables import listing

__all__ = ["Impact", "ImpactsResult", "impacts"]

ImpactMethod = Literal["refit", "hessian-refit", "covariance"]
_Shared = tuple[Fitter, Minimum, Covariance, int, float]  # with the target's position and error
_NONE: Pair = (math.nan, math.nan)
# With more entries than the first number, only as many as the second are refitted by default.
_MOST_REFITTED, _LEADING = 500, 10
# Where the best fit rests on an expectation of zero, every impact is cut and each refit costs several.
_MOST_REFITTED_AT_ZERO = 50
# A bound further from the best fit than this many errors cannot cut an impact, and stays.
_REACH = 3.0
_TOGETHER, _TASKS = 32, 8  # the most entries in one task, and the fewest tasks to share out


@fitting
def impacts(
    model: Model,
    parameter: Target | Formula = None,
    *,
    method: ImpactMethod = "refit",
    of: Names | None = None,
    top: int | None = None,
    refit: int | None = None,
    lift_bounds: bool = True,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ImpactsResult:
    """Rank the other free parameters by how far they move the parameter of interest.

    Each is held a post-fit and a pre-fit error to either side of its best fit, and the rest are refitted. An envelope
    is one entry, from a refit with each of its functions.

    Args:
        model: The model, with its data.
        parameter: The parameter that is moved, or a formula such as `a / b`; by default the one of interest.
        method: "refit" takes the post-fit shifts from the ends of each 68% profile interval, and "hessian-refit" from
            the covariance. "covariance" also takes the changes from it, and refits only parameters at a bound.
        of: The names, patterns or groups of the parameters to rank; by default all.
        top: Keep only this many, chosen by the covariance before any refit.
        refit: Refit only this many, and take the rest from the covariance. By default all are refitted if there are
            at most 500 (50 if the fit rests on an expectation of zero), and otherwise the leading 10.
        lift_bounds: Whether the parameter that is moved may pass a bound near its best fit, such as 0. At a bound
            every impact would be zero.
        fix: Parameters to hold, with their values.
        workers: The number of local processes; by default one, or all cores if the work proves long.
        executor: Where to run the refits instead, such as a cluster.
        minimizer: "migrad" leaves every local fit to Minuit alone, as a cross-check.

    Returns:
        The impacts by name, the largest first.

    Examples:
        >>> signal = hp.Sample("signal", [20], scale=hp.Parameter("mu", 1.0))
        >>> background = hp.Sample("background", [100], systematics=[hp.NormSys("theory", 1.1)])
        >>> model = hp.Model([hp.TemplateChannel("sr", [130], [signal, background])], poi="mu")
        >>> [round(change, 2) for change in hp.impacts(model).impacts["theory"].post_fit]
        [0.45, -0.5]
    """
    check_choice("method", method, get_args(ImpactMethod))
    quantity = quantity_of(model, parameter, fix, minimizer)
    model, parameter = quantity.model, quantity.target
    fitter, (target,) = freed(model, [parameter], fix, minimizer)
    wanted = fitter.likelihood.names if of is None else selected(of, model.parameters, "parameter")
    ranking = _Ranking(
        model,
        target,
        [index for index in map(fitter.likelihood.index, wanted) if index != target and not fitter.held[index]],
        method,
        None if top is None else whole_number(top, "top", least=1),
        None if refit is None else whole_number(refit, "refit"),
        Workers(workers, executor),
    )
    best = fitter.minimize()
    if lift_bounds and (lifted := _lifted(model, fitter, best, target)) is not None:
        with suppress(FitError):  # the likelihood may not go on beyond the bound, as with a root
            result = ranking.around(lifted, lifted.minimize(near=[best.x]))
            return replace(result, warnings=(*result.warnings, *_passed_bounds(result, fitter, target)))
    return ranking.around(fitter, best)


def _lifted(model: Model, fitter: Fitter, best: Minimum, target: int) -> Fitter | None:
    """The fitter without the target's bounds that lie within reach of its best fit, if any do."""
    lower, upper, value = float(fitter.lower[target]), float(fitter.upper[target]), best.x[target]
    domain = replace(model.parameters[fitter.likelihood.names[target]], bounds=(None, None)).limits
    if (lower, upper) == domain:
        return None
    reach = _REACH * Profile(fitter, target, best).width
    bounds = domain[0] if value - lower < reach else lower, domain[1] if upper - value < reach else upper
    return None if bounds == (lower, upper) else fitter.freeing(target, bounds)


def _passed_bounds(result: ImpactsResult, bounded: Fitter, target: int) -> Iterator[Notice]:
    changes = [0.0, *(change for impact in result.impacts.values() for change in (*impact.post_fit, *impact.pre_fit))]
    values = result.best_fit + np.array(changes)
    for bound, side in ((bounded.lower[target], -1), (bounded.upper[target], 1)):
        if (side * (values - bound) > 1e-3 * result.error).any():
            message = f"{result.parameter!r} was allowed past its bound at {bound:g}, which would hide the impacts"
            yield Notice("lifted_bound", message)


class _Task(NamedTuple):
    """One entry to refit: by the ends of its profile interval, or at the places in `linear`."""

    position: int
    linear: Impact
    by_profile: bool


class _Refit(NamedTuple):
    """An entry, and the lowest point that its refits met."""

    impact: Impact
    nll: float
    x: Floats


@dataclass(frozen=True)
class _Ranking:
    model: Model
    target: int
    indices: list[int]
    method: ImpactMethod
    top: int | None
    refit: int | None
    pool: Workers

    def around(self, fitter: Fitter, best: Minimum) -> ImpactsResult:
        """The ranking at this global minimum, or at a lower one if a refit finds it."""
        fit, names = estimate(fitter, best, self.target), fitter.likelihood.names
        best, idle = fit.best, with_functions_of(fitter, fit.best.x).held
        linear = _from_covariance(self.model, fitter, fit, self.target, [i for i in self.indices if not idle[i]])
        found = dict(_ranked(linear)[: self.top])
        most = _MOST_REFITTED_AT_ZERO if best.point.barrier else _MOST_REFITTED
        count = self.refit if self.refit is not None else _LEADING if len(found) > most else len(found)
        leading = [] if self.method == "covariance" else list(found)[:count]
        # The covariance cannot rank what is at a bound, and only the profile gives it an error.
        bounded = [i for i in linear if fit.spread.at_bound[i]]
        bounded = bounded[: None if len(linear) <= most else max(count, _LEADING)]
        tasks = [
            _Task(i, linear[i], self.method == "refit" or math.isnan(linear[i].post_fit_at[0]))
            for i in dict.fromkeys([*leading, *bounded])
        ]
        choices = [(i, self.model.choices[names[i]].options) for i in self.indices if names[i] in self.model.choices]
        shared = (fitter, best, fit.spread.inverse_curvature, self.target, fit.error)
        size = 1 if fitter.likelihood.outer > MOST_OUTER else min(_TOGETHER, 1 + len(tasks) // _TASKS)
        groups = [tasks[first : first + size] for first in range(0, len(tasks), size)]
        outcomes = list(chain(*run_tasks(_by_refits, shared, groups, self.pool, "ranking")))
        outcomes += run_tasks(_by_functions, shared, choices, self.pool, "envelopes")
        if outcomes and (lowest := min(outcomes, key=lambda outcome: outcome.nll)).nll < best.nll - NOISE:
            return self.around(fitter, fitter.minimize(near=[lowest.x]))
        indices = [*(task.position for task in tasks), *(index for index, _ in choices)]
        refitted = {index: outcome.impact for index, outcome in zip(indices, outcomes, strict=True)}
        if self.method != "covariance":
            found = {i: replace(impact, linear=True) for i, impact in found.items() if i not in refitted}
        by_name = {names[index]: impact for index, impact in _ranked(found | refitted)[: self.top]}
        return ImpactsResult(
            parameter=names[self.target],
            method=self.method,
            best_fit=float(best.x[self.target]),
            error=fit.error,
            impacts=by_name,
            warnings=(*fit.warnings, *_notices(by_name)),
        )


def _notices(found: dict[str, Impact]) -> Iterator[Notice]:
    if open_ended := [name for name, impact in found.items() if math.isnan(sum(impact.post_fit))]:
        yield Notice("no_impact", f"there is no post-fit error to move {listing(open_ended)} by")
    if cut := [name for name, impact in found.items() if impact.cut]:
        yield Notice("cut_impact", f"a bound or an expectation of zero cuts short the impact of {listing(cut)}")
    if linear := sum(impact.linear for impact in found.values()):
        message = f"{len(found) - linear} leading impacts are from refits, and the other {linear} from the covariance"
        yield Notice("linear_impacts", f"{message}; refit= sets how many are refitted")


def _ranked(found: dict[int, Impact]) -> list[tuple[int, Impact]]:
    return sorted(found.items(), key=lambda item: -item[1].size)


def _from_covariance(model: Model, fitter: Fitter, fit: Estimate, target: int, indices: list[int]) -> dict[int, Impact]:
    """The impacts to first order."""
    names, response = [fitter.likelihood.names[index] for index in indices], fit.spread.inverse_curvature
    known, parameters = model.derived(Model.measurements), model.parameters
    values, errors, own = fit.best.x[indices], errors_of(fit.spread)[indices], response.variances()[indices]
    errors[errors == math.inf] = math.nan
    slopes = np.divide(response.column(target)[indices], own, out=np.full(len(own), math.nan), where=own > 0)
    measurements = [known.get(name, _NONE) for name in names]
    before = [
        one_sigma_from(value, parameters[name].constraint, width)
        for name, value, (_, width) in zip(names, values.tolist(), measurements, strict=True)
    ]
    asked = np.column_stack([values - errors, values + errors, np.reshape(before, (-1, 2))])
    lower, upper = fitter.lower[indices, None], fitter.upper[indices, None]
    places = asked.clip(lower, upper)
    # A measurement that lies on the bound, such as no MC event, is one-sided by its nature.
    cuts = ((asked < lower) | (asked > upper)) & (places != np.reshape(measurements, (-1, 2))[:, :1])
    cuts |= np.isfinite(places) & bool(fit.best.point.barrier or fit.spread.at_bound[target])
    changes = slopes[:, None] * (places - values[:, None])
    rows = zip(indices, values.tolist(), measurements, changes.tolist(), places.tolist(), cuts.tolist(), strict=True)
    return {index: _entry(*row) for index, *row in rows}


def _entry(value: float, measurement: Pair, change: list[float], at: list[float], cut: list[bool]) -> Impact:
    """From lists in the order of `SHIFTS`."""
    pairs = (change[0], change[1]), (at[0], at[1]), (change[2], change[3]), (at[2], at[3])
    return Impact(value, measurement, *pairs, cut=tuple(compress(SHIFTS, cut)))


def _by_refits(shared: _Shared, tasks: list[_Task]) -> list[_Refit]:
    """The entries whose four refits are all easy, together; the others along their profiles."""
    fitter, best, covariance, _, _ = shared
    indices = np.repeat([task.position for task in tasks], 4)
    places = np.ravel([(*task.linear.post_fit_at, *task.linear.pre_fit_at) for task in tasks])
    levels = np.ravel([[float(task.by_profile)] * 2 + [0.0] * 2 for task in tasks])
    found = shifted_minima(fitter, best, covariance, Shifts(indices, places, levels))
    return [_refit(shared, task, [found.get(4 * k + shift) for shift in range(4)]) for k, task in enumerate(tasks)]


def _refit(shared: _Shared, task: _Task, known: list[Minimum | None]) -> _Refit:
    """One entry, of whose minima some are `known`, in the order of `SHIFTS`."""
    (fitter, best, _, target, error), (index, linear, by_profile) = shared, task
    likelihood = fitter.likelihood
    if likelihood.envelopes is not None and likelihood.envelopes.optional[index]:
        fitter = with_functions_of(fitter, best.x)  # it means nothing under another function
    profile = cache(lambda: Profile(fitter, index, best))

    def outcome(point: Evaluation, is_short: bool = False) -> tuple[float, float, bool]:
        """The change, the place, and whether it is cut."""
        x = point.x
        moving = (target,) if x[index] == linear.measurement[0] else (index, target)
        is_cut = is_short or any(not fitter.lower[i] < x[i] < fitter.upper[i] for i in moving)
        # A slope is left where the model itself ends, as a root does at 0. An infinite error gives no measure.
        is_cut = is_cut or point.barrier > 0 or (error < math.inf and abs(point.gradient[target]) * error > 0.1)
        return float(x[target] - best.x[target]), float(x[index]), bool(is_cut)

    def moved(asked: float) -> tuple[float, float, bool]:
        """Where the data are impossible, the place draws nearer."""
        place = asked
        while math.isfinite(place):
            try:
                x = profile().at(place).x
                return outcome(likelihood.evaluate(x, GRADIENT, np.zeros_like(best.problem.profiled)), place != asked)
            except ZeroLikelihoodError:
                place += (profile().estimate - place) / 4
        return math.nan, place, False

    def outcomes(minima: list[Minimum | None], places: Pair) -> list[tuple[float, float, bool]]:
        return [outcome(one.point) if one else moved(place) for one, place in zip(minima, places, strict=True)]

    pre_fit = outcomes(known[2:], linear.pre_fit_at)
    if by_profile and not all(known[:2]):
        post_fit = outcomes([None, None], profile().interval(1.0))
    else:
        post_fit = outcomes(known[:2], linear.post_fit_at)
    changes, places, cuts = map(list, zip(*post_fit, *pre_fit, strict=True))
    met = [profile().best if profile.cache_info().currsize else best, *filter(None, known)]
    lowest = min(met, key=lambda minimum: minimum.nll)
    return _Refit(_entry(linear.value, linear.measurement, changes, places, cuts), lowest.nll, lowest.x)


def _by_functions(shared: _Shared, task: tuple[int, tuple[str, ...]]) -> _Refit:
    """The impact of one envelope."""
    (fitter, best, _, target, _), (index, labels) = shared, task
    chosen, fits = int(best.x[index]), []
    for position in range(len(labels)):
        try:
            minimum = best if position == chosen else fitter.minimize({index: position}, [best.x])
            fits.append((minimum.nll, minimum.x))
        except ZeroLikelihoodError:
            fits.append((math.inf, best.x * math.nan))
    outcomes = [(float(x[target] - best.x[target]), 2 * max(nll - best.nll, 0.0)) for nll, x in fits]
    allowed = sorted((change, float(place)) for place, (change, rise) in enumerate(outcomes) if rise <= 1)
    changes, places = zip(allowed[0], allowed[-1], strict=True)
    impact = Impact(float(chosen), _NONE, changes, places, _NONE, _NONE, dict(zip(labels, outcomes, strict=True)))
    return _Refit(impact, *min(fits, key=lambda fit: fit[0]))
