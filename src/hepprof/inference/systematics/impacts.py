"""How far each nuisance parameter moves the parameter of interest."""

import math
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.blas import single_threaded
from hepprof.errors import ZeroLikelihoodError, check_choice
from hepprof.inference.arguments import Target, freed
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.fit import errors_of
from hepprof.inference.fits.refits import over_profiles, with_functions_of
from hepprof.inference.names import Names, selected
from hepprof.inference.prior import one_sigma_from
from hepprof.inference.result import Notice, Result
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.nearby import TooFar, Valley
from hepprof.minimize.profile.profile import NOISE, Profile
from hepprof.model.checks import whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, listing, number, rounded_like

ImpactMethod = Literal["refit", "hessian-refit", "covariance"]
Pair = tuple[float, float]
_NONE: Pair = (math.nan, math.nan)


@dataclass(frozen=True)
class Impact:
    """`post_fit` and `pre_fit` are the changes in the parameter of interest when this one moves (down, up).

    It then has the values `post_fit_at` and `pre_fit_at`. `measurement` is the centre and width of its
    constraint; without one, that and the pre-fit numbers are NaN.

    For an envelope, `functions` has the change and the rise of -2 ln L with each of its functions, and `post_fit`
    the lowest and highest change among those that rise by at most 1. Its values are positions in its options.
    """

    value: float
    measurement: Pair
    post_fit: Pair
    post_fit_at: Pair
    pre_fit: Pair
    pre_fit_at: Pair
    functions: dict[str, Pair] = field(default_factory=dict)

    @property
    def size(self) -> float:
        """What the ranking goes by: the larger of the post-fit changes."""
        return float(np.nan_to_num(np.abs(self.post_fit)).max())

    @property
    def chosen(self) -> str:
        """The function that an envelope chose; empty for other entries."""
        return list(self.functions)[int(self.value)] if self.functions else ""

    @property
    def pull(self) -> tuple[float, float, float]:
        """The value and the ends of its post-fit interval, in widths from the centre of its constraint, if any."""
        centre, width = (0.0, 1.0) if math.isnan(self.measurement[0]) else self.measurement
        value, lower, upper = ((place - centre) / width for place in (self.value, *self.post_fit_at))
        return value, lower, upper


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImpactsResult(Result):
    """`impacts` by name, the largest first, on `parameter`, whose fit gave `best_fit` ± `error`."""

    parameter: str
    method: str
    best_fit: float
    error: float
    impacts: dict[str, Impact]

    def table(self) -> Table:
        def change(value: float) -> str:
            return ("+" if value > 0 else "") + rounded_like(value, self.error / 10)

        rows, notes = [], []
        for name, impact in self.impacts.items():
            value, lower, upper = impact.pull
            pull = f"{value:+.2f} +{upper - value:.2f} -{value - lower:.2f}"
            if impact.functions:
                pull = f"envelope: {impact.chosen}"
                others = (f"{label} {change(c)} ({rise:.2f})" for label, (c, rise) in impact.functions.items())
                notes.append(f"{name}, change and (2 Δ(-ln L)) with each function: {', '.join(others)}")
            elif math.isnan(impact.measurement[0]):
                pull = f"free: {number(value)} +{number(upper - value, 3)} -{number(value - lower, 3)}"
            rows.append([name, pull, *map(change, (*impact.post_fit, *impact.pre_fit))])
        estimate = " ± ".join(rounded_like(value, self.error) for value in (self.best_fit, self.error))
        header = ["parameter", "pull", "post-fit down", "post-fit up", "pre-fit down", "pre-fit up"]
        return self._table(f"Impacts on {self.parameter} = {estimate} ({self.method})", header, rows, notes)


class _Step(NamedTuple):
    """The work on one nuisance parameter: its impact by the covariance, to be replaced by refits."""

    linear: Impact
    target: int
    by_profile: bool
    valley: Valley | None


@single_threaded
def impacts(
    model: Model,
    parameter: Target = None,
    *,
    method: ImpactMethod = "refit",
    of: Names | None = None,
    top: int | None = None,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ImpactsResult:
    """The ranking of the other free parameters, or of those named in `of`, by their effect on `parameter`.

    "refit" holds each at the ends of its 68% profile interval, and a pre-fit error to either side, and refits.
    "hessian-refit" takes the post-fit error from the covariance, and "covariance" needs no refit at all.
    `top` keeps only so many, chosen by the covariance. An envelope is one entry, always from refits; the other
    entries keep its best function.
    """
    check_choice("method", method, get_args(ImpactMethod))
    fitter, (target,) = freed(model, [parameter], fix, minimizer)
    fitter, pool, names = fitter.for_many_fits(), Workers(workers, executor), fitter.likelihood.names
    wanted = names if of is None else selected(of, model.parameters, "parameter")
    most = None if top is None else whole_number(top, "top", least=1)
    indices = [index for index in map(fitter.likelihood.index, wanted) if index != target and not fitter.held[index]]
    of_envelopes: dict[int, Impact] = {}
    if fitter.likelihood.envelopes is not None:
        x, of_envelopes = _by_functions(model, fitter, target, [i for i in indices if names[i] in model.choices], pool)
        fitter = with_functions_of(fitter, x)
        indices = [index for index in indices if not fitter.held[index]]
    linear: dict[int, Impact] = {}

    def plan(best: Minimum) -> list[tuple[int, _Step]]:
        linear.clear()
        spread = uncertainty(best)
        linear.update(_ranked(_from_covariance(model, fitter, best, spread, target, indices))[:most])
        if method == "covariance":
            return []
        valleys = _valleys(fitter, spread, list(linear))
        return [(i, _Step(impact, target, method == "refit", valleys.get(i))) for i, impact in linear.items()]

    best, refitted = over_profiles(fitter, plan, _by_refits, pool, "ranking")
    found = dict(zip(linear, refitted, strict=True)) if refitted else linear
    found = dict(_ranked(found | of_envelopes)[:most])
    spread, notices = uncertainty(best), []
    if open_ended := [names[index] for index, impact in found.items() if np.isnan(impact.post_fit).any()]:
        notices.append(Notice("no_impact", f"there is no post-fit error to move {listing(open_ended)} by"))
    return ImpactsResult(
        parameter=names[target],
        method=method,
        best_fit=float(best.x[target]),
        error=float(errors_of(spread)[target]),
        impacts={names[index]: impact for index, impact in found.items()},
        warnings=(*review(fitter, best, spread), *notices),
    )


def _ranked(found: dict[int, Impact]) -> list[tuple[int, Impact]]:
    return sorted(found.items(), key=lambda item: -item[1].size)


def _by_functions(
    model: Model, fitter: Fitter, target: int, choices: list[int], pool: Workers
) -> tuple[Floats, dict[int, Impact]]:
    """The global minimum, and the impact of each of these envelopes."""
    options = {index: model.choices[fitter.likelihood.names[index]].options for index in choices}
    tasks = [(index, position) for index, labels in options.items() for position in range(len(labels))]
    best = fitter.minimize()
    while True:
        fits = dict(zip(tasks, run_tasks(_with_function, (fitter, best.x), tasks, pool, "envelopes"), strict=True))
        nll, x = min(fits.values(), key=lambda fit: fit[0], default=(math.inf, best.x))
        if nll >= best.nll - NOISE:
            break
        best = fitter.minimize(near=[x])
    found = {}
    for index, labels in options.items():
        chosen, own = int(best.x[index]), [fits[index, position] for position in range(len(labels))]
        outcomes = [(float(x[target] - best.x[target]), 2 * max(nll - best.nll, 0.0)) for nll, x in own]
        outcomes[chosen] = (0.0, 0.0)
        allowed = sorted((change, float(place)) for place, (change, rise) in enumerate(outcomes) if rise <= 1)
        changes, places = zip(allowed[0], allowed[-1], strict=True)
        found[index] = Impact(
            float(chosen), _NONE, changes, places, _NONE, _NONE, dict(zip(labels, outcomes, strict=True))
        )
    return best.x, found


def _with_function(shared: tuple[Fitter, Floats], task: tuple[int, int]) -> tuple[float, Floats]:
    fitter, x = shared
    try:
        minimum = fitter.minimize({task[0]: task[1]}, [x])
    except ZeroLikelihoodError:
        return math.inf, x * math.nan
    return minimum.nll, minimum.x


def _from_covariance(
    model: Model, fitter: Fitter, best: Minimum, spread: Uncertainty, target: int, indices: list[int]
) -> dict[int, Impact]:
    measurements = model.derived(Model.measurements)
    errors, own = errors_of(spread), spread.inverse_curvature.variances()
    errors[errors == math.inf] = math.nan
    slopes = np.divide(spread.inverse_curvature.column(target), own, out=np.full(len(own), math.nan), where=own > 0)
    found = {}
    for index in indices:
        name, value = fitter.likelihood.names[index], float(best.x[index])
        measurement = measurements.get(name, _NONE)
        before = one_sigma_from(value, model.parameters[name].constraint, measurement[1])
        places = np.clip(
            [value - errors[index], value + errors[index], *before], fitter.lower[index], fitter.upper[index]
        )
        at, change = places.tolist(), (slopes[index] * (places - value)).tolist()
        found[index] = Impact(
            value, measurement, (change[0], change[1]), (at[0], at[1]), (change[2], change[3]), (at[2], at[3])
        )
    return found


def _valleys(fitter: Fitter, spread: Uncertainty, indices: list[int]) -> dict[int, Valley]:
    """For smooth template models only: elsewhere a shift may change more than the continuous parameters."""
    likelihood, covariance = fitter.likelihood, spread.covariance
    if likelihood.evaluators != [likelihood.templates] or spread.flat or spread.approximate:
        return {}
    if fitter.minimizer == "migrad":
        return {}
    variances, errors = covariance.variances().tolist(), np.sqrt(covariance.outer.diagonal())
    usable = (index for index in indices if variances[index] > 0 and not spread.at_bound[index])
    return {i: Valley(i, covariance.with_outer(i) / variances[i], variances[i], errors) for i in usable}


def _by_short_refits(profile: Profile, step: _Step, valley: Valley) -> Impact:
    best, linear, index = profile.best, step.linear, profile.index
    lower, upper = profile.fitter.lower[index], profile.fitter.upper[index]
    if math.isnan(linear.pre_fit_at[0]):
        raise TooFar
    before = [valley.at(best, place) for place in linear.pre_fit_at]
    if step.by_profile:
        down, up = (valley.crossing(best, solution) for solution in before)
    else:
        down, up = (valley.at(best, place).x for place in linear.post_fit_at)
    if not lower <= down[index] < linear.value < up[index] <= upper:
        raise TooFar
    changes = [float(x[step.target] - best.x[step.target]) for x in (down, up, before[0].x, before[1].x)]
    places = float(down[index]), float(up[index])
    return replace(linear, post_fit=(changes[0], changes[1]), post_fit_at=places, pre_fit=(changes[2], changes[3]))


def _by_refits(profile: Profile, step: _Step) -> Impact:
    if step.valley is not None:
        with suppress(TooFar):
            return _by_short_refits(profile, step, step.valley)
    origin = float(profile.best.x[step.target])

    def moved(place: float) -> Pair:
        """The change and the place, which is nearer to the best fit if the data are impossible at the one asked."""
        while math.isfinite(place):
            try:
                return float(profile.at(place).x[step.target]) - origin, place
            except ZeroLikelihoodError:
                place += (profile.estimate - place) / 4
        return math.nan, place

    def both(places: Pair) -> tuple[Pair, Pair]:
        (down, lower), (up, upper) = map(moved, places)
        return (down, up), (lower, upper)

    linear = step.linear
    pre_fit = both(linear.pre_fit_at)
    by_profile = step.by_profile or math.isnan(linear.post_fit_at[0])  # at a bound only the profile has an error
    post_fit = both(profile.interval(1.0) if by_profile else linear.post_fit_at)
    return Impact(linear.value, linear.measurement, *post_fit, *pre_fit)
