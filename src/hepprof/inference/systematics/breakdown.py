"""The uncertainty of a parameter, split by its sources."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.blas import single_threaded
from hepprof.inference.arguments import Target, freed
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.fits.fit import errors_of
from hepprof.inference.fits.refits import one_sigma_ends
from hepprof.inference.fits.scan import automatic_range, profile_on
from hepprof.inference.names import Names, grouped
from hepprof.inference.prior import local_width, prior_covariance
from hepprof.inference.result import Notice, Result
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model
from hepprof.tables import Table, listing, rounded_like

UNGROUPED = "other systematics"
_SCAN_REACH, _SCAN_POINTS = 2.6, 21


@dataclass(frozen=True)
class Share:
    """A part of the uncertainty: `down` and `up` by freezing, and `shifted` by moving auxiliary measurements."""

    down: float
    up: float
    shifted: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BreakdownResult(Result):
    """The `shifted` parts add in quadrature: the groups to `systematic`, and that with `statistical` to `total`.

    `twice_delta_nll` is the scan over `values`, and `statistical_scan` that over `statistical_values` with
    every constrained parameter and every envelope frozen. An envelope has no `shifted` part.
    """

    parameter: str
    best_fit: float
    total: Share
    statistical: Share
    systematic: Share
    groups: dict[str, Share]
    values: Floats
    twice_delta_nll: Floats
    statistical_values: Floats
    statistical_scan: Floats

    def table(self) -> Table:
        scale = (self.total.down + self.total.up) / 2
        shares = [("total", self.total), ("statistical", self.statistical), ("systematic", self.systematic)]
        shares += [(f"  {name}", share) for name, share in self.groups.items()]
        rows = [[name, *(rounded_like(part, scale) for part in (s.down, s.up, s.shifted))] for name, s in shares]
        title = f"Uncertainty of {self.parameter} = {rounded_like(self.best_fit, scale)}"
        return self._table(title, ["source", "frozen, down", "frozen, up", "shifted"], rows)


@single_threaded
def breakdown(
    model: Model,
    parameter: Target = None,
    *,
    groups: Mapping[str, Names] | None = None,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> BreakdownResult:
    """The statistical and systematic uncertainty, and that of each group: the parameters' own, unless given.

    Constrained parameters and envelopes are systematic. Free ones, such as normalisations, are statistical.
    """
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    fitter, pool, likelihood = fitter.for_many_fits(), Workers(workers, executor), fitter.likelihood
    free = {name: i for i, name in enumerate(likelihood.names) if i != index and not fitter.held[i]}
    constrained = [name for name in model.measurements() if name in free]
    choices = [name for name in model.choices if name in free]
    members = _members(model, groups, free, constrained, choices)
    profile = Profile(fitter, index)

    def whole() -> tuple[Floats, Floats, Floats]:
        grid = np.linspace(*automatic_range(profile, _SCAN_REACH), _SCAN_POINTS)
        grid = np.union1d(grid, [profile.estimate, *filter(math.isfinite, one_sigma_ends(profile))])
        return _errors(profile), grid, profile_on(profile, grid)

    total, values, twice_delta = profile.settled(whole)
    best = profile.best
    statistical = _frozen(fitter, index, best.x, [free[name] for name in (*constrained, *choices)])
    tasks = [[free[name] for name in names] for names in members.values()]
    remaining = run_tasks(_frozen_errors, (fitter, index, best.x), tasks, pool, "freezing groups")
    # Finer near the best fit, where the curve without systematics may be much the narrower.
    narrow = np.linspace(*automatic_range(statistical, _SCAN_REACH), _SCAN_POINTS)
    narrow = np.union1d(narrow, [statistical.estimate])
    spread = uncertainty(best)
    error = float(errors_of(spread)[index])
    # At a bound or along a flat direction there is no variance to share out, and every shifted part is NaN.
    variance, zero = (error**2, 0.0) if error < math.inf else (math.nan, math.nan)
    column = spread.inverse_curvature.column(index) + zero
    shifts = _shifted_variances(model, constrained, fitter.named(best.x), fitter.named(column))
    systematic = sum(shifts.values(), zero)

    def share(left: Floats, variance: float) -> Share:
        with np.errstate(invalid="ignore"):  # both intervals may be open
            down, up = np.sqrt((total**2 - left**2).clip(0)).tolist()
        return Share(down, up, math.sqrt(variance))

    shares = {
        group: share(left, sum((shifts.get(name, 0.0) for name in names), zero))
        for (group, names), left in zip(members.items(), remaining, strict=True)
    }
    for group, names in members.items():
        if names and set(names) <= set(choices):
            shares[group] = replace(shares[group], shifted=math.nan)
    notices = list(review(fitter, best, spread))
    if choices:
        notices.append(Notice("chosen_functions", "the shifted parts hold for the envelopes' chosen functions only"))
    if {float(fitter.lower[index]), float(fitter.upper[index])} & set(profile.interval(1.0)):
        message = "the interval ends at the edge of the parameter's range, so freezing cannot split that side"
        notices.append(Notice("open_interval", message))
    if total_is_short := systematic > variance * (1 + 1e-6):
        notices.append(Notice("not_gaussian", "the shifted parts exceed the total, so the fit is far from Gaussian"))
    if unshifted := [name for names in members.values() for name in names if name not in (*shifts, *choices)]:
        notices.append(Notice("unconstrained", f"no measurement of {listing(unshifted)} can be shifted; freezing only"))
    down, up = _errors(statistical).tolist()
    return BreakdownResult(
        parameter=likelihood.names[index],
        best_fit=profile.estimate,
        total=Share(float(total[0]), float(total[1]), math.sqrt(variance)),
        statistical=Share(down, up, math.nan if total_is_short else math.sqrt(max(variance - systematic, 0.0))),
        systematic=share(np.array([down, up]), systematic),
        groups=dict(sorted(shares.items(), key=lambda item: -np.nan_to_num(item[1].down + item[1].up))),
        values=values,
        twice_delta_nll=twice_delta,
        statistical_values=narrow,
        statistical_scan=profile_on(statistical, narrow),
        warnings=tuple(notices),
    )


def _members(
    model: Model,
    groups: Mapping[str, Names] | None,
    free: Mapping[str, int],
    constrained: list[str],
    choices: list[str],
) -> dict[str, list[str]]:
    """The free parameters of each group, the constrained ones that are in none, and each envelope that is in none."""
    chosen = model.groups if groups is None else grouped(groups, model.parameters, "parameter")
    members = {group: [name for name in names if name in free] for group, names in chosen.items()}
    taken = {name for names in members.values() for name in names}
    for name in (name for name in choices if name not in taken):
        members.setdefault(f"envelope {name}", []).append(name)
    if members and (rest := [name for name in constrained if name not in taken]):
        members.setdefault(UNGROUPED, []).extend(rest)
    return members


def _frozen(fitter: Fitter, index: int, x: Floats, indices: list[int]) -> Profile:
    held = fitter.held.copy()
    held[indices] = True
    frozen = replace(fitter, start=x, held=held)
    return Profile(frozen, index, frozen.minimize(near=[x]))


def _errors(profile: Profile) -> Floats:
    return np.array([abs(end - profile.estimate) for end in one_sigma_ends(profile)])


def _frozen_errors(shared: tuple[Fitter, int, Floats], indices: list[int]) -> Floats:
    return _errors(_frozen(*shared, indices))


def _shifted_variances(
    model: Model, names: list[str], values: Mapping[str, float], covariances: Mapping[str, float]
) -> dict[str, float]:
    """The square of how far the best fit follows each auxiliary measurement, moved by its own scatter.

    Correlated measurements are made independent by the symmetric root of their correlation matrix, the
    choice that stays closest to the originals and does not depend on their order or units.
    """
    prior = prior_covariance(model, set(names))
    joint, widths = prior.names[: len(prior.outer)], np.sqrt(prior.outer.diagonal())
    scales, axes = np.linalg.eigh(prior.outer / np.outer(widths, widths))
    shifts = axes @ (axes.T @ (np.array([covariances[name] for name in joint]) / widths) / np.sqrt(scales))
    variances = dict(zip(joint, (shifts**2).tolist(), strict=True))
    for name in names:
        if (constraint := model.parameters[name].constraint) is not None:
            width = local_width(values[name], constraint)
            variances[name] = (covariances[name] / width) ** 2 if width else 0.0
    return variances
