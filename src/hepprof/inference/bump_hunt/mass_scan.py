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
from hepprof.blas import single_threaded
from hepprof.errors import FitError, ModelError, check_choice
from hepprof.inference.arguments import Target, freed, values_within_bounds
from hepprof.inference.bump_hunt.look_elsewhere import GlobalMethod, GlobalSignificance, Hypothesis, global_significance
from hepprof.inference.limits.asymptotics import BAND_QUANTILES
from hepprof.inference.limits.limit import LimitResult, limit
from hepprof.inference.limits.limit_series import LimitSeries
from hepprof.inference.limits.method import Method
from hepprof.inference.limits.significance import SignificanceResult, significance
from hepprof.inference.limits.toys.ensemble import ToySettings
from hepprof.inference.result import Notice, Result
from hepprof.inference.toys.source import Nuisances
from hepprof.minimize.fitter import Fix
from hepprof.model.checks import finite, tuple_of
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.templates.histograms import float_array
from hepprof.tables import Table, number, percent, with_error

Models = Model | Sequence[Model] | Mapping[float, Model]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MassScan(Result):
    """Local p-values and significances at each of `values` of `variable`. The observed ones are NaN when blind.

    The expected ones are for `parameter` = `signal`. `choices` has each envelope's function at each best fit.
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
        """Its place and its local significance."""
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
        return self._table(f"Search for {self.parameter} > 0", header, rows, notes)


@single_threaded
def mass_scan(
    model: Models,
    variable: Target = "mass",
    values: ArrayLike | None = None,
    *,
    limits: bool = True,
    cl: float = 0.95,
    quantiles: Sequence[float] = BAND_QUANTILES,
    signal: float = 1.0,
    method: Method = "auto",
    global_method: GlobalMethod | None = "upcrossings",
    global_toys: int | None = None,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
) -> MassScan:
    """`significance` and `limit` with the parameter `variable` held at each of `values`.

    Or for each of several models: a dict by the variable's value, or a list, in the order of `values` if given.
    The global significance comes from `global_toys` scans of background-only data: by default 100 for counting
    upcrossings, or 1,000 for `global_method="toys"`. None leaves it out, as does `blind`.
    """
    check_choice("global method", global_method or "toys", get_args(GlobalMethod))
    settings = ToySettings(global_toys, seed, nuisances, Workers(workers, executor))
    name = variable.name if isinstance(variable, Parameter) else variable or "mass"
    grid, hypotheses = _hypotheses(model, name, values, fix)
    common = {"method": method, "toys": toys, "blind": blind, "seed": seed, "nuisances": nuisances, "workers": 1}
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
        found, more = global_significance(hypotheses, significances, global_method, settings)
        notices += more
        if found.method == "upcrossings" and any(one.method == "toys" for one in local) and toys is None:
            message = "the upcrossing formula is asymptotic, and some hypotheses have too few events for that"
            notices.append(Notice("low_counts", f'{message}; use global_method="toys"'))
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
    """In rising order of the variable."""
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
    )
