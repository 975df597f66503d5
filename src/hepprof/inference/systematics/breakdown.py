"""The uncertainty of a parameter, split by its sources."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import Target, fitting, freed
from hepprof.inference.derived import quantity_of
from hepprof.inference.fits.profile_errors import errors_of
from hepprof.inference.fits.refits import one_sigma_ends
from hepprof.inference.fits.scan import automatic_range, profile_on
from hepprof.inference.prior import local_width, prior_covariance
from hepprof.inference.result import Notice, Result
from hepprof.inference.systematics.estimates import estimate
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile
from hepprof.model.model import Model
from hepprof.model.names import Names, grouped
from hepprof.model.parts import MultivariateGaussian
from hepprof.tables import Table, listing, rounded_like

UNGROUPED = "other systematics"
_SCAN_REACH, _SCAN_POINTS = 2.6, 21


@dataclass(frozen=True)
class Share:
    """A part of the uncertainty.

    Attributes:
        down: What the lower error loses, in quadrature, when the part's parameters are frozen.
        up: The same for the upper error.
        shifted: How far the best fit follows the part's auxiliary measurements, each moved by its own error. These
            add up in quadrature. It is NaN where the likelihood is too far from Gaussian for that.
    """

    down: float
    up: float
    shifted: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BreakdownResult(Result):
    """The uncertainty of one parameter, by source.

    Attributes:
        parameter: Its name.
        best_fit: Its value.
        total: The whole uncertainty.
        statistical: What is left with every constrained parameter and every envelope frozen.
        systematic: The rest.
        groups: The systematic parts by name, the largest first.
        values: The values of the parameter in the scan.
        twice_delta_nll: The profile at those values.
        statistical_values: The values in the scan without systematics.
        statistical_scan: That profile.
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
        """One row for each source."""
        scale = (self.total.down + self.total.up) / 2
        shares = [("total", self.total), ("statistical", self.statistical), ("systematic", self.systematic)]
        shares += [(f"  {name}", share) for name, share in self.groups.items()]
        rows = [[name, *(rounded_like(part, scale) for part in (s.down, s.up, s.shifted))] for name, s in shares]
        title = f"Uncertainty of {self.parameter} = {rounded_like(self.best_fit, scale)}"
        return self._table(title, ["source", "frozen, down", "frozen, up", "shifted"], rows)


@fitting
def breakdown(
    model: Model,
    parameter: Target | Formula = None,
    *,
    groups: Mapping[str, Names] | None = None,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> BreakdownResult:
    """Split a parameter's uncertainty into its statistical part and groups of systematics.

    Constrained parameters and envelopes are systematic. Free ones, such as normalisations, are statistical.

    Args:
        model: The model, with its data.
        parameter: The parameter, or a formula such as `a / b`; by default the model's parameter of interest.
        groups: The names or patterns of each group's parameters; by default the parameters' own groups.
        fix: Parameters to hold, with their values.
        workers: The number of local processes; by default one, or all cores if the work proves long.
        executor: Where to run the refits instead, such as a cluster.
        minimizer: "migrad" leaves every local fit to Minuit alone, as a cross-check.

    Returns:
        Each part, found both by freezing its parameters and by shifting their measurements.

    Examples:
        >>> signal = hp.Sample("signal", [10], scale=hp.Parameter("mu", 1.0))
        >>> background = hp.Sample("background", [50], systematics=[hp.ShapeSys("sideband", [5])])
        >>> result = hp.breakdown(hp.Model([hp.TemplateChannel("sr", [81], [signal, background])], poi="mu"))
        >>> round(result.statistical.shifted, 2), round(result.systematic.shifted, 2)
        (0.9, 0.5)
    """
    quantity = quantity_of(model, parameter, fix, minimizer)
    model, parameter = quantity.model, quantity.target
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    pool, likelihood = Workers(workers, executor), fitter.likelihood
    free = {name: i for i, name in enumerate(likelihood.names) if i != index and not fitter.held[i]}
    constrained = [name for name in model.measurements() if name in free]
    choices = [name for name in model.choices if name in free]
    members = group_members(model, groups, free, constrained, choices)
    profile = Profile(fitter, index)

    def whole() -> tuple[Floats, Floats, Floats]:
        grid = np.linspace(*automatic_range(profile, _SCAN_REACH), _SCAN_POINTS)
        grid = np.union1d(grid, [profile.estimate, *filter(math.isfinite, one_sigma_ends(profile))])
        return _errors(profile), grid, profile_on(profile, grid)

    total, values, twice_delta = profile.settled(whole)
    best = profile.best
    statistical = frozen_profile(fitter, index, best, [free[name] for name in (*constrained, *choices)])
    tasks = [[free[name] for name in names] for names in members.values()]
    remaining = run_tasks(_frozen_errors, (fitter, index, best), tasks, pool, "freezing groups")
    # Finer near the best fit, where the curve without systematics may be much the narrower.
    narrow = np.linspace(*automatic_range(statistical, _SCAN_REACH), _SCAN_POINTS)
    narrow = np.union1d(narrow, [statistical.estimate])
    _, spread, error, warnings = estimate(fitter, best, index)
    variance, parabola = error**2 if error < math.inf else math.nan, float(errors_of(spread)[index]) ** 2
    # At a bound, a kink or a flat direction the curvature does not tell how the fit follows a measurement.
    zero = 0.0 if parabola < math.inf and (choices or abs(parabola - variance) < 0.2 * variance) else math.nan
    column = spread.inverse_curvature.column(index) + zero
    shifts = shifted_variances(model, constrained, fitter.named(best.x), fitter.named(column))
    from_choices = max(variance - parabola, 0.0) if choices else 0.0
    systematic = sum(shifts.values(), zero + from_choices)
    # What the choice of functions adds cannot be shared out among several envelopes.
    shifts |= dict.fromkeys(choices, from_choices if len(choices) == 1 else math.nan)

    def share(left: Floats, variance: float) -> Share:
        with np.errstate(invalid="ignore"):  # both intervals may be open
            down, up = np.sqrt((total**2 - left**2).clip(0)).tolist()
        return Share(down, up, math.sqrt(variance))

    shares = {
        group: share(left, sum((shifts.get(name, 0.0) for name in names), zero))
        for (group, names), left in zip(members.items(), remaining, strict=True)
    }
    notices = list(warnings)
    if {float(fitter.lower[index]), float(fitter.upper[index])} & set(profile.interval(1.0)):
        message = "the interval ends at the edge of the parameter's range, so freezing cannot split that side"
        notices.append(Notice("open_interval", message))
    if total_is_short := systematic > variance * (1 + 1e-6):
        notices.append(Notice("not_gaussian", "the shifted parts exceed the total, so the fit is far from Gaussian"))
    if unshifted := [name for names in members.values() for name in names if name not in shifts]:
        notices.append(Notice("unconstrained", f"no measurement of {listing(unshifted)} can be shifted; freezing only"))
    down, up = _errors(statistical).tolist()
    # The tie of a formula has a width of its own, which is no part of the statistical error.
    alone = [math.sqrt(max(square - quantity.slack**2, 0.0)) for square in (down**2, up**2, variance - systematic)]
    return BreakdownResult(
        parameter=likelihood.names[index],
        best_fit=profile.estimate,
        total=Share(float(total[0]), float(total[1]), math.sqrt(variance)),
        statistical=Share(alone[0], alone[1], math.nan if total_is_short else alone[2]),
        systematic=share(np.array([down, up]), systematic),
        groups=dict(sorted(shares.items(), key=lambda item: -np.nan_to_num(item[1].down + item[1].up))),
        values=values,
        twice_delta_nll=twice_delta,
        statistical_values=narrow,
        statistical_scan=profile_on(statistical, narrow),
        warnings=tuple(notices),
    )


def group_members(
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


def frozen_profile(fitter: Fitter, index: int, best: Minimum, indices: list[int]) -> Profile:
    held = fitter.held.copy()
    held[indices] = True
    frozen = replace(fitter, start=best.x, held=held)
    return Profile(frozen, index, frozen.minimize(near=[best.x], guide=replace(best, others=())))


def _errors(profile: Profile) -> Floats:
    return np.array([abs(end - profile.estimate) for end in one_sigma_ends(profile)])


def _frozen_errors(shared: tuple[Fitter, int, Minimum], indices: list[int]) -> Floats:
    return _errors(frozen_profile(*shared, indices))


def shifted_variances(
    model: Model, names: list[str], values: Mapping[str, float], covariances: Mapping[str, float]
) -> dict[str, float]:
    """The square of how far the best fit follows each auxiliary measurement, moved by its own scatter.

    Correlated measurements are made independent by the symmetric root of their correlation matrix, the
    choice that stays closest to the originals and does not depend on their order or units.
    """
    correlated = {p.name for part in model.parts if isinstance(part, MultivariateGaussian) for p in part.parameters}
    joint = [name for name in names if name in correlated]
    prior = prior_covariance(model, joint).of(joint)
    widths = np.sqrt(prior.diagonal())
    scales, axes = np.linalg.eigh(prior / np.outer(widths, widths))
    shifts = axes @ (axes.T @ (np.array([covariances[name] for name in joint]) / widths) / np.sqrt(scales))
    variances = dict(zip(joint, (shifts**2).tolist(), strict=True))
    for name in names:
        if (constraint := model.parameters[name].constraint) is not None:
            width = local_width(values[name], constraint)
            variances[name] = (covariances[name] / width) ** 2 if width else 0.0
    return variances
