"""Limits and p-values for a series of signal hypotheses, and the global significance of the largest excess."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.inference.arguments import Target, fitting, freed, values_within_bounds
from hepprof.inference.bump_hunt.look_elsewhere import GlobalMethod, GlobalSignificance, global_significance
from hepprof.inference.limits.asymptotics import BAND_QUANTILES
from hepprof.inference.limits.limit import LimitResult, limit
from hepprof.inference.limits.limit_series import LimitSeries
from hepprof.inference.limits.method import Method
from hepprof.inference.limits.poi.interest import Alternative, Interest
from hepprof.inference.limits.significance import SignificanceResult, significance
from hepprof.inference.result import Notice, Result
from hepprof.inference.toys.source import Nuisances, ToySettings
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import finite, tuple_of
from hepprof.model.histograms import float_array
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.tables import Table, number, percent, with_error

Hypothesis = tuple[Model, Fix]
Models = Model | Sequence[Model] | Mapping[float, Model]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MassScan(Result):
    """Significances and limits for a series of signal hypotheses. The observed numbers are NaN when blind.

    Attributes:
        variable: The name of the scanned variable.
        values: Its values, in rising order.
        parameter: The parameter of interest.
        signal: Its value for the expected significances.
        p_values: The local p-value at each of `values`.
        significances: The same in standard deviations.
        expected_p_values: The median local p-values if the signal is there.
        expected_significances: The same in standard deviations.
        methods: Whether each point was "asymptotic" or took "toys".
        limits: The observed and expected limits, unless they were left out.
        global_significance: The global significance of the largest excess, unless it was left out.
        choices: Each envelope's function at each best fit.
    """

    variable: str
    values: Floats
    parameter: str
    signal: float
    p_values: Floats
    significances: Floats
    expected_p_values: Floats
    expected_significances: Floats
    methods: tuple[str, ...]
    limits: LimitSeries | None
    global_significance: GlobalSignificance | None
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def largest_excess(self) -> tuple[float, float]:
        """The place of the largest excess, and its local significance."""
        index = int(self.significances.argmax())
        highest = float(self.significances[index])
        return math.nan if math.isnan(highest) else float(self.values[index]), highest

    def table(self) -> Table:
        columns = {"local p": self.p_values, "local σ": self.significances, "expected σ": self.expected_significances}
        if self.limits is not None:
            columns[f"{percent(self.limits.cl)} limit"] = self.limits.observed
            if 0.5 in self.limits.quantiles:
                columns["expected limit"] = self.limits.expected[self.limits.quantiles.index(0.5)]
        rows = [
            [number(value, 6), *(number(column[i], 3) for column in columns.values()), self.methods[i]]
            + [chosen[i] for chosen in self.choices.values()]
            for i, value in enumerate(self.values)
        ]
        (place, local), found = self.largest_excess, self.global_significance
        notes = [f"largest excess: {local:.2f}σ local at {self.variable} = {place:g}"] * (local > 0)
        if found is not None:
            sigmas, p_value = (
                with_error(found.significance, found.significance_error),
                with_error(found.p_value, found.p_value_error),
            )
            notes.append(f"global, by {found.method}: {sigmas} σ, p = {p_value}")
            notes += [f"{found.toys} toys, {found.failed_toys} failed, seed {found.seed}"] * bool(found.toys)
        header = [self.variable, *columns, "method", *self.choices]
        return self._table(f"Search for a signal in {self.parameter}", header, rows, notes)


@fitting
def mass_scan(
    model: Models,
    variable: Target = "mass",
    values: ArrayLike | None = None,
    *,
    limits: bool = True,
    cl: float = 0.95,
    quantiles: Sequence[float] = BAND_QUANTILES,
    signal: float | None = None,
    null: float | None = None,
    alternative: Alternative = "auto",
    method: Method = "auto",
    global_method: GlobalMethod | None = "auto",
    global_toys: int | None = None,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> MassScan:
    """Search for a signal at each of many masses, and give the global significance of the largest excess.

    Args:
        model: A model with the mass as a parameter; or a model for each mass, as a dict by mass or a list.
        variable: The parameter to scan; for several models, only its label.
        values: The masses at which to hold it, or those of a list of models.
        limits: Whether to set a limit at each mass too.
        cl: The confidence level of the limits.
        quantiles: The quantiles of the expected limits.
        signal: The value of the parameter of interest for the expected significances; by default its start value.
        null: The value at which there is no signal. By default it follows from the model, and is 0 for a strength.
        alternative: The values that count as a signal: "greater" or "less" than the null, or "two-sided". "auto"
            takes one side for a signal strength, and both for a coupling.
        method: "auto", "asymptotic" or "toys", for the local significances and the limits.
        global_method: "upcrossings" or "toys". "auto" takes toys if any local significance does. None leaves
            the global significance out.
        global_toys: The number of background-only scans: by default 100 for upcrossings, and 1,000 for toys.
        blind: Whether to give only expected results, without looking at the data.
        fix: Further parameters to hold, with their values.
        toys: The number of toys for each local test.
        seed: The seed of all toys.
        nuisances: "fitted" draws toys at the conditional fit; "prior" draws constrained parameters from their
            constraints.
        workers: The number of processes; by default all cores, for long jobs.
        executor: An executor to run the tasks on instead.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        The local p-values and limits at each mass, and the global significance.

    Examples:
        >>> m, mass = hp.Observable("m", 0, 5), hp.Parameter("mass", 2.5)
        >>> peak = hp.Component("peak", hp.shapes.Gaussian(m, mass, 0.3), 30 * hp.Parameter("mu", 1.0))
        >>> flat = hp.Component("flat", hp.shapes.Uniform(m), 500)
        >>> model = hp.Model([hp.BinnedChannel("c", [100, 96, 104, 135, 99], [peak, flat])], poi="mu")
        >>> hp.mass_scan(model, "mass", [1.5, 2.5, 3.5], limits=False, global_method=None).largest_excess[0]
        3.5
    """
    check_choice("global method", global_method or "toys", get_args(GlobalMethod))
    settings = ToySettings(global_toys, seed, nuisances, Workers(workers, executor))
    name = variable.name if isinstance(variable, Parameter) else variable or "mass"
    grid, hypotheses = _hypotheses(model, name, values, fix)
    common: dict[str, Any] = {
        "method": method,
        "toys": toys,
        "blind": blind,
        "seed": seed,
        "nuisances": nuisances,
        "workers": 1,
    }
    common |= {"null": null, "alternative": alternative, "minimizer": minimizer}
    job = _Job(
        name,
        grid,
        hypotheses,
        common | {"signal": signal},
        common | {"cl": cl, "quantiles": quantiles} if limits else None,
    )
    points = run_tasks(_point, job, range(len(grid)), settings.workers, f"scanning {name}")
    local, bounds = [point[0] for point in points], [point[1] for point in points if point[1] is not None]
    significances, found = np.array([one.observed for one in local]), None
    notices = _placed(name, grid, [[*one.warnings, *(other.warnings if other else ())] for one, other in points])
    if global_method is not None and not blind and len(grid) > 1:
        interests = [Interest.of(one, null, alternative, held, minimizer) for one, held in hypotheses]
        found, more = global_significance(interests, local, global_method, settings)
        notices += more
    return MassScan(
        variable=name,
        values=grid,
        parameter=local[0].parameter,
        signal=local[0].signal,
        p_values=np.array([one.p_value for one in local]),
        significances=significances,
        expected_p_values=np.array([one.expected_p_value for one in local]),
        expected_significances=np.array([one.expected for one in local]),
        methods=tuple(one.method for one in local),
        limits=_series(name, grid, bounds) if bounds else None,
        global_significance=found,
        choices={key: tuple(one.choices.get(key, "") for one in local) for key in local[0].choices},
        warnings=tuple(notices),
    )


def _hypotheses(model: Models, name: str, values: ArrayLike | None, fix: Fix | None) -> tuple[Floats, list[Hypothesis]]:
    """The values of the variable in rising order, and the model and fixed parameters of each."""
    if isinstance(model, Model):
        if values is None:
            raise ModelError(f"a mass scan of one model needs the values of {name!r}")
        fitter, (index, _) = freed(model, [name, None], fix)
        grid = values_within_bounds(fitter, index, values)
        hypotheses: list[Hypothesis] = [(model, {**(fix or {}), name: value}) for value in grid.tolist()]
    else:
        if isinstance(model, Mapping):
            if values is not None:
                raise ModelError(f"the keys of the dict of models are the values of {name!r}; leave values out")
            values = [finite(key, f"a key of the dict of models, which is a value of {name!r},") for key in model]
        models = tuple_of(model.values() if isinstance(model, Mapping) else model, Model, "the models of a mass scan")
        grid = float_array(np.arange(len(models)) if values is None else values, f"the values of {name!r}")
        if grid.shape != (len(models),):
            raise ModelError(f"there are {len(models)} models, but {grid.size} values of {name!r}")
        if len({one.poi for one in models}) > 1:
            raise ModelError("the models of a mass scan must have the same parameter of interest")
        hypotheses = [(one, fix or {}) for one in models]
    if not len(grid) or len(set(grid.tolist())) < len(grid):
        raise ModelError(f"a mass scan needs at least one value of {name!r}, and none of them twice")
    return np.sort(grid), [hypotheses[index] for index in np.argsort(grid)]


@dataclass(frozen=True, eq=False)
class _Job:
    variable: str
    values: Floats
    hypotheses: list[Hypothesis]
    for_significance: dict[str, Any]
    for_limit: dict[str, Any] | None


def _point(job: _Job, index: int) -> tuple[SignificanceResult, LimitResult | None]:
    model, fix = job.hypotheses[index]
    try:
        local = significance(model, fix=fix, **job.for_significance)
        bound = None if job.for_limit is None else limit(model, fix=fix, **job.for_limit)
    except FitError as failure:
        failure.args = (f"at {job.variable} = {job.values[index]:g}: {failure}", *failure.args[1:])
        raise
    return local, bound


def _placed(name: str, grid: Floats, warnings: Sequence[Sequence[Notice]]) -> list[Notice]:
    """Each notice once, with the values at which it was given."""
    places: dict[Notice, dict[str, None]] = {}
    for value, notices in zip(grid, warnings, strict=True):
        for notice in notices:
            places.setdefault(notice, {})[f"{value:g}"] = None
    return [
        notice if len(at) == len(grid) else Notice(notice.code, f"at {name} = {', '.join(at)}: {notice.message}")
        for notice, at in places.items()
    ]


def _series(name: str, grid: Floats, results: Sequence[LimitResult]) -> LimitSeries:
    return LimitSeries(
        variable=name,
        values=grid,
        parameter=results[0].parameter,
        cl=results[0].cl,
        observed=np.array([result.observed for result in results]),
        expected=np.array([result.expected for result in results]).T,
        quantiles=results[0].quantiles,
        methods=tuple(result.method for result in results),
        alternative=results[0].alternative,
    )
