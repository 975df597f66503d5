"""The HEPData tables of fits, scans and measurements."""

import itertools
from collections.abc import Iterator

import numpy as np

from hepprof.inference.fits.contour import ContourResult
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.fits.scan import ScanResult
from hepprof.inference.fits.scan2d import Scan2DResult
from hepprof.inference.limits.interval import IntervalResult
from hepprof.inference.marginal.marginal import MarginalResult
from hepprof.inference.measurement.eft import EftResult
from hepprof.inference.measurement.result import MeasureResult
from hepprof.inference.systematics.breakdown import BreakdownResult
from hepprof.inference.systematics.impacts import ImpactsResult
from hepprof.model.names import is_per_bin
from hepprof.tables import percent
from hepprof.workflow.hepdata.tables import DataTable, data_tables, matrix, pieces_table, variable

_MOST_CORRELATED = 100
_RISE = "-2 Delta ln L"


@data_tables.register
def _(result: IntervalResult) -> Iterator[DataTable]:
    level, pieces = percent(result.cl), result.intervals or ((result.lower, result.upper),)
    errors = {f"{level} CL": [np.subtract(pieces[0], result.best_fit)]} if len(pieces) == 1 else None
    yield DataTable(
        f"The best fit, with its {level} interval ({result.method}).",
        [variable("Parameter", [result.parameter])],
        [variable("Value", [result.best_fit], errors)],
    )
    if len(pieces) > 1 or not np.isfinite(pieces).all():
        yield from pieces_table(result.parameter, pieces, f"The {level} confidence set.", "set")


@data_tables.register
def _(result: ScanResult) -> Iterator[DataTable]:
    columns = [variable(_RISE, result.twice_delta_nll)]
    columns += [
        variable(_RISE, curve, Function=f"{envelope}: {name}")
        for envelope, curves in result.functions.items()
        for name, curve in curves.items()
    ]
    yield DataTable("The profile likelihood.", [variable(result.parameter, result.values)], columns)


@data_tables.register
def _(result: Scan2DResult) -> Iterator[DataTable]:
    grid = np.meshgrid(result.x_values, result.y_values, indexing="ij")
    axes = [variable(name, values.ravel()) for name, values in zip(result.parameters, grid, strict=True)]
    yield DataTable("The profile likelihood.", axes, [variable(_RISE, result.twice_delta_nll.ravel())])


@data_tables.register
def _(result: ContourResult) -> Iterator[DataTable]:
    x, y = result.parameters
    for cl, islands, holes in itertools.zip_longest(result.cl, result.islands, result.holes, fillvalue=()):
        named = {f", region {k}" * (len(islands) > 1): island for k, island in enumerate(islands, 1)}
        for suffix, outline in (named | {f", hole {k}": hole for k, hole in enumerate(holes, 1)}).items():
            part = f"{100 * cl:.3g}% CL{suffix}"
            yield DataTable(f"The contour at {part}.", [variable(x, outline[:, 0])], [variable(y, outline[:, 1])], part)


@data_tables.register
def _(result: MarginalResult) -> Iterator[DataTable]:
    axis = variable(result.parameter, result.values)
    yield DataTable("The marginal posterior.", [axis], [variable("Density", result.density)])


@data_tables.register
def _(result: MeasureResult) -> Iterator[DataTable]:
    names, parts = list(result.values), {"Statistical": result.statistical, "Systematic": result.systematic}
    errors = {label: [(-part[name][0], part[name][1]) for name in names] for label, part in parts.items()}
    columns = [variable("Measured", result.values.values(), errors), variable("Predicted", result.prediction.values())]
    columns += [
        variable(f"{side} end", [result.intervals[n][i] for n in names], CL=percent(result.cl))
        for i, side in enumerate(("Lower", "Upper"))
    ]
    yield DataTable(
        f"The measured values, with {percent(result.cl)} uncertainties.", [variable("Quantity", names)], columns
    )
    if len(names) > 1:
        yield matrix("covariance", names, result.covariance, "correlations")
        yield matrix("statistical covariance", names, result.statistical_covariance, "correlations")
    if result.impacts:
        shifts = np.array(list(result.impacts.values())).T
        columns = [variable(f"Change of {name}", own) for name, own in zip(names, shifts, strict=True)]
        description = "How far each quantity follows a systematic over its post-fit error."
        yield DataTable(description, [variable("Systematic", result.impacts)], columns, "impacts", "impacts")


@data_tables.register
def _(result: EftResult) -> Iterator[DataTable]:
    level = percent(result.cl)
    for fit, sets in result.intervals.items():
        names, lower, upper = zip(*((name, *piece) for name, pieces in sets.items() for piece in pieces), strict=True)
        columns = [variable("Best fit", [result.values[fit][name] for name in names], Fit=fit)]
        columns += [
            variable(f"{side} end", ends, Fit=fit, CL=level) for side, ends in (("Lower", lower), ("Upper", upper))
        ]
        description = f"The {level} confidence sets of the {fit} fit, with a row for each piece."
        yield DataTable(description, [variable("Coefficient", names)], columns, fit)
    columns = [variable("Expected error", result.direction_errors)]
    columns += [
        variable(f"Weight of {name}", own) for name, own in zip(result.coefficients, result.directions.T, strict=True)
    ]
    description = "The combinations of coefficients that the linear terms measure independently."
    yield DataTable(description, [variable("Direction", range(1, len(columns)))], columns, "directions", "directions")


@data_tables.register
def _(result: FitResult) -> Iterator[DataTable]:
    names = [name for name, error in result.errors.items() if error > 0]
    values = variable("Value", [result.values[n] for n in names], {"Fit": [result.errors[n] for n in names]})
    yield DataTable("The fitted parameters.", [variable("Parameter", names)], [values])
    whole = [name for name in names if not is_per_bin(name)] or names
    whole = [name for name in whole if len(whole) <= _MOST_CORRELATED or name not in result.measurements]
    if 1 < len(whole) <= _MOST_CORRELATED:
        yield matrix("correlation", whole, result.covariance.correlation(whole), "correlations")


@data_tables.register
def _(result: ImpactsResult) -> Iterator[DataTable]:
    columns = [variable("Value", [impact.value for impact in result.impacts.values()])]
    columns += [
        variable(
            f"Change of {result.parameter}",
            [getattr(i, field)[k] for i in result.impacts.values()],
            Shift=f"{stage} {side}",
        )
        for field, stage in (("post_fit", "Post-fit"), ("pre_fit", "Pre-fit"))
        for k, side in enumerate(("down", "up"))
    ]
    yield DataTable(f"Impacts on {result.parameter}.", [variable("Parameter", result.impacts)], columns)


@data_tables.register
def _(result: BreakdownResult) -> Iterator[DataTable]:
    shares = {
        "Total": result.total,
        "Statistical": result.statistical,
        "Systematic": result.systematic,
        **result.groups,
    }
    columns = [variable(f"Uncertainty {side}", [getattr(s, side) for s in shares.values()]) for side in ("down", "up")]
    description = f"The uncertainty on {result.parameter} = {result.best_fit:.6g}, by source."
    yield DataTable(description, [variable("Source", shares)], columns)
