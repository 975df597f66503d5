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
from hepprof.errors import check_choice
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import Target, fitting, freed, values_within_bounds
from hepprof.inference.derived import quantity_of
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.result import Notice, Result
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.local.many import fit_many
from hepprof.minimize.profile.points import ProfilePoint
from hepprof.minimize.profile.profile import Profile
from hepprof.model.checks import whole_number
from hepprof.model.model import Model
from hepprof.tables import Table, number

_AUTOMATIC_REACH = 3.2  # standard deviations
_LEVELS = {1.0: "68%", 1.96: "95%"}
_STRETCH = 10  # the most points in one task
_SHORT_SCAN = 25  # points; each stretch starts cold, so up to here a whole side is one task
_FEW_NUMBERS, _QUICK_SCAN = 20_000, 64  # with so few data, so many points take less time than another task would
_HERE = Workers(1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScanResult(Result):
    """The profile likelihood along one parameter. Its curves are infinite where the data are impossible.

    Attributes:
        parameter: The name of the scanned parameter.
        values: Its values.
        twice_delta_nll: 2 Δ(-ln L) at each value, with the other parameters profiled.
        fixed_nuisances: The same with every other parameter held at its best fit; NaN for a formula.
        parabola: What the slope and curvature at the best fit predict.
        best_fit: The value at the lowest minimum.
        choices: For each envelope, its function at each value.
        functions: For each envelope, the curve of each function on the same scale, to about 1%.
        intervals: The pieces of the 68% confidence set, if the profile has several minima; otherwise empty.
    """

    parameter: str
    values: Floats
    twice_delta_nll: Floats
    fixed_nuisances: Floats
    parabola: Floats
    best_fit: float
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    functions: dict[str, dict[str, Floats]] = field(default_factory=dict)
    intervals: tuple[tuple[float, float], ...] = ()

    def switches(self, envelope: str) -> list[tuple[float, str, str]]:
        """The places at which an envelope changes its function.

        Args:
            envelope: The envelope's name.

        Returns:
            For each place, the parameter's value and the functions below and above it.
        """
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


@fitting
def scan(
    model: Model,
    parameter: Target | Formula = None,
    values: ArrayLike | None = None,
    *,
    points: int = 41,
    fix: Fix | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ScanResult:
    """Profile the likelihood along one parameter.

    Args:
        model: The model, with its data.
        parameter: The parameter to scan, or a formula such as a / b; by default the parameter of interest.
        values: The values to fit at; by default they reach past 3 standard deviations around every minimum.
        points: The number of values, if none are given.
        fix: Parameters to hold, with their values, by name.
        workers: The number of processes; by default all cores, if the job is long enough.
        executor: An executor to run on in place of local processes, such as a cluster's.
        minimizer: "newton+migrad" searches for the lowest minimum; "migrad" does too, and leaves every local fit to
            Minuit; "local" takes the minimum nearest to the start.

    Returns:
        2 Δ(-ln L) at each value: profiled, with the other parameters held, and as a parabola.

    Examples:
        >>> mu = hp.Parameter("mu", 1.0)
        >>> channel = hp.TemplateChannel("sr", [25], [hp.Sample("s", [5], scale=mu), hp.Sample("b", [20])])
        >>> hp.scan(hp.Model([channel], poi="mu"), values=[0, 1, 2]).twice_delta_nll.round(2).tolist()
        [1.16, 0.0, 0.88]
    """
    quantity = quantity_of(model, parameter, fix, minimizer)
    fitter, (index,) = freed(quantity.model, [quantity.target], fix, minimizer)
    grid = None if values is None else values_within_bounds(fitter, index, values)
    profile = Profile(fitter, index)
    if grid is None:
        grid = _automatic_grid(profile, whole_number(points, "points", least=2))
    twice_delta = profile_on(profile, grid, Workers(workers, executor))
    intervals, notices = _several_minima(profile, twice_delta[np.argsort(grid)])
    best, lowest, steps = profile.best, profile.at(profile.estimate), grid - profile.estimate
    moved = best.x[None].repeat(len(grid), axis=0)
    moved[:, index] = grid
    curvature = lowest.curvature
    if index >= best.point.size:
        curvature = 1 / (uncertainty(best).covariance.variances()[index] or math.nan)
    others_fixed = fit_many(fitter.likelihood, moved, np.ones(len(best.x), dtype=bool), fitter.lower, fitter.upper).nll
    if quantity.formula is not None:  # it cannot move while all parameters are held
        others_fixed[:] = math.nan
    return ScanResult(
        parameter=fitter.likelihood.names[index],
        values=grid,
        twice_delta_nll=twice_delta,
        fixed_nuisances=2 * profile.calibration * (others_fixed - best.nll),
        parabola=profile.calibration * steps * (2 * lowest.slope + curvature * steps),
        best_fit=profile.estimate,
        **_envelope_fields(profile, grid, twice_delta),
        intervals=intervals,
        warnings=(*review(fitter, best), *notices),
    )


def _automatic_grid(profile: Profile, count: int) -> Floats:
    """Evenly spaced values. Minima that are far apart share them, with one on each ridge."""
    pieces, (low, high) = np.array(profile.intervals(_AUTOMATIC_REACH)), automatic_range(profile, _AUTOMATIC_REACH)
    if np.diff(pieces.clip(low, high)).sum() > 0.8 * (high - low) or count < 6 * len(pieces):
        return np.linspace(low, high, count)
    shares = np.array_split(range(count + 1 - len(pieces)), len(pieces))
    values = [np.linspace(a, b, len(share)) for (a, b), share in zip(pieces.clip(low, high), shares, strict=True)]
    return np.sort(np.concatenate([*values, (pieces[1:, 0] + pieces[:-1, 1]) / 2]))


def _several_minima(profile: Profile, rises: Floats) -> tuple[tuple[tuple[float, float], ...], list[Notice]]:
    """The 68% set and a warning, if the pool or the curve, in the order of its values, shows a second minimum."""
    runs = max(np.count_nonzero(np.diff(rises < level**2, prepend=False, append=False)) // 2 for level in _LEVELS)
    if runs < 2 and not profile.other_minima(max(_LEVELS)):
        return (), []
    sets, name = [profile.intervals(level) for level in _LEVELS], profile.fitter.likelihood.names[profile.index]
    notices = [
        Notice("disjoint", f"the {cl} confidence set of {name!r} is {len(pieces)} separate intervals")
        for cl, pieces in zip(_LEVELS.values(), sets, strict=True)
        if len(pieces) > 1
    ]
    return tuple(sets[0]), notices[:1]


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
    sides = [[value for value in values if value < estimate][::-1], [value for value in values if value > estimate]]
    likelihood = profile.fitter.likelihood
    size = _STRETCH if len(values) > _SHORT_SCAN and likelihood.envelopes is None else _SHORT_SCAN
    if (
        likelihood.is_small
        and likelihood.compiled
        and likelihood.datasets.spans(likelihood.evaluators)[0, 1::2].sum() < _FEW_NUMBERS
    ):
        sides, size = [sides[0] + sides[1]], _QUICK_SCAN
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
    pieces = profile.intervals(reach)
    lower, upper = pieces[0][0], pieces[-1][1]
    span = max(abs(end - profile.estimate) for end in (lower, upper, profile.estimate) if math.isfinite(end))
    span = 2 * span or reach * profile.width
    return (
        lower if math.isfinite(lower) else profile.estimate - span,
        upper if math.isfinite(upper) else profile.estimate + span,
    )
