"""The profile likelihood along one parameter."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.blas import single_threaded
from hepprof.errors import check_choice
from hepprof.inference.arguments import Target, freed, values_within_bounds
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.result import Result
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.many import fit_many
from hepprof.minimize.profile.profile import Profile, ProfilePoint
from hepprof.minimize.profile.regions import confidence_set
from hepprof.model.checks import whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, number

_AUTOMATIC_REACH = 3.2  # standard deviations
_STRETCH = 10  # the most points in one task
_SHORT_SCAN = 25  # points; each stretch starts cold, so up to here a whole side is one task
_HERE = Workers(1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScanResult(Result):
    """2 Δ(-ln L) at each of `values`, three ways; infinite where the data are impossible.

    `twice_delta_nll` is profiled. `fixed_nuisances` holds every other parameter at its best fit. `parabola`
    follows the slope and curvature at the best fit. `choices` has each envelope's function at each value, and
    `functions` the curve of each of its functions on the same scale, to about 1%; that of a losing function
    which would turn negative may be lower.
    """

    parameter: str
    values: Floats
    twice_delta_nll: Floats
    fixed_nuisances: Floats
    parabola: Floats
    best_fit: float
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    functions: dict[str, dict[str, Floats]] = field(default_factory=dict)

    def switches(self, envelope: str) -> list[tuple[float, str, str]]:
        """Each value at which the envelope changes its function, with the functions below and above."""
        check_choice("envelope", envelope, self.choices)
        chosen, found = self.choices[envelope], []
        for low, high in pairwise(np.argsort(self.values).tolist()):
            if chosen[low] != chosen[high] and chosen[low] and chosen[high]:
                lead = (self.functions[envelope][chosen[high]] - self.functions[envelope][chosen[low]])[[low, high]]
                share = float(np.nan_to_num(lead[0] / (lead[0] - lead[1]), nan=0.5).clip(0, 1))
                value = self.values[low] + share * (self.values[high] - self.values[low])
                found.append((float(value), chosen[low], chosen[high]))
        return found

    def table(self) -> Table:
        curves = zip(self.twice_delta_nll, self.fixed_nuisances, self.parabola, strict=True)
        rows = [
            [number(value, 6), *(f"{rise:.4f}" for rise in rises), *(chosen[i] for chosen in self.choices.values())]
            for i, (value, rises) in enumerate(zip(self.values, curves, strict=True))
        ]
        title = f"Scan of 2 Δ(-ln L); best fit {self.parameter} = {number(self.best_fit, 6)}"
        return self._table(title, [self.parameter, "profiled", "others fixed", "parabola", *self.choices], rows)


@single_threaded
def scan(
    model: Model,
    parameter: Target = None,
    values: ArrayLike | None = None,
    *,
    points: int = 41,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ScanResult:
    """The profile of a parameter at `values`, or at `points` values that reach past 3 standard deviations."""
    fitter, (index,) = freed(model, [parameter], fix, minimizer)
    grid = None if values is None else values_within_bounds(fitter, index, values)
    profile = Profile(fitter := fitter.for_many_fits(), index)
    if grid is None:
        grid = np.linspace(*automatic_range(profile, _AUTOMATIC_REACH), whole_number(points, "points", least=2))
    twice_delta = profile_on(profile, grid, Workers(workers, executor))
    best, lowest, steps = profile.best, profile.at(profile.estimate), grid - profile.estimate
    moved = best.x[None].repeat(len(grid), axis=0)
    moved[:, index] = grid
    curvature = lowest.curvature
    if index >= best.point.size:
        curvature = 1 / (uncertainty(best).covariance.variances()[index] or math.nan)
    others_fixed = fit_many(fitter.likelihood, moved, np.ones(len(best.x), dtype=bool), fitter.lower, fitter.upper).nll
    return ScanResult(
        parameter=fitter.likelihood.names[index],
        values=grid,
        twice_delta_nll=twice_delta,
        fixed_nuisances=2 * profile.calibration * (others_fixed - best.nll),
        parabola=profile.calibration * steps * (2 * lowest.slope + curvature * steps),
        best_fit=profile.estimate,
        **_envelope_fields(profile, grid, twice_delta),
        warnings=tuple(review(fitter, best)),
    )


def _envelope_fields(profile: Profile, grid: Floats, twice_delta: Floats) -> dict[str, Any]:
    envelopes = profile.fitter.likelihood.envelopes
    if envelopes is None:
        return {}
    possible = np.isfinite(twice_delta)
    points = [profile.at(value) for value in grid[possible].tolist()]
    curves = np.full((*envelopes.free_counts.shape, len(grid)), math.inf)
    chosen = np.full((len(envelopes.choices), len(grid)), -1)
    if points:
        rises = 2 * (np.array([point.functions for point in points]) - profile.best.nll).clip(0)
        curves[..., possible] = rises.transpose(1, 2, 0)
        chosen[:, possible] = np.array([point.x for point in points])[:, envelopes.positions].T
    choices, functions = {}, {}
    for choice, options, own in zip(envelopes.choices, chosen.tolist(), curves, strict=True):
        choices[choice.name] = tuple(map((*choice.options, "").__getitem__, options))
        functions[choice.name] = dict(zip(choice.options, own, strict=False))
    return {"choices": choices, "functions": functions}


def profile_on(profile: Profile, grid: Floats, workers: Workers = _HERE) -> Floats:
    """Fits outwards from the best fit, then lets any lower valley spread to its neighbours.

    The stretches depend on the grid alone, so each fit has the same start wherever it runs.
    """
    values, estimate = sorted(set(grid.tolist())), profile.estimate
    sides = [value for value in values if value < estimate][::-1], [value for value in values if value > estimate]
    size = _STRETCH if len(values) > _SHORT_SCAN and profile.fitter.likelihood.envelopes is None else _SHORT_SCAN
    stretches = [p.tolist() for side in sides if side for p in np.array_split(side, math.ceil(len(side) / size))]
    shared = (profile.fitter, profile.index, profile.best)
    name = profile.fitter.likelihood.names[profile.index]
    for points in run_tasks(_fit_stretch, shared, stretches, workers, f"scanning {name}"):
        for point in points:
            profile.include(point)
    neighbours = list(pairwise(values))
    for low, high in neighbours:
        profile.revisit(high, low)
    for low, high in reversed(neighbours):
        profile.revisit(low, high)
    return profile.settled(lambda: np.array([profile.twice_delta(value)[0] for value in grid.tolist()]))


def _fit_stretch(shared: tuple[Fitter, int, Minimum], values: list[float]) -> list[ProfilePoint]:
    return Profile(*shared).fill(values)


def automatic_range(profile: Profile, reach: float) -> tuple[float, float]:
    """Out to `reach` standard deviations or to a bound; some widths on a side that never rises that far."""
    pieces = confidence_set(profile, reach)
    lower, upper = pieces[0][0], pieces[-1][1]
    span = max(abs(end - profile.estimate) for end in (lower, upper, profile.estimate) if math.isfinite(end))
    span = 2 * span or reach * profile.width
    return (
        lower if math.isfinite(lower) else profile.estimate - span,
        upper if math.isfinite(upper) else profile.estimate + span,
    )
