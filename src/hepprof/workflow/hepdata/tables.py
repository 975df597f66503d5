"""The numbers of each kind of result, as HEPData's independent and dependent variables."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.arguments import NORMAL
from hepprof.inference.bump_hunt.mass_scan import MassScan
from hepprof.inference.fits.contour import ContourResult
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.fits.scan import ScanResult
from hepprof.inference.fits.scan2d import Scan2DResult
from hepprof.inference.limits.hypotest import ClsScanResult
from hepprof.inference.limits.interval import IntervalResult
from hepprof.inference.limits.limit import LimitResult
from hepprof.inference.limits.limit_series import LimitSeries
from hepprof.inference.marginal.marginal import MarginalResult
from hepprof.inference.measurement.result import MeasureResult
from hepprof.inference.result import Result
from hepprof.inference.systematics.breakdown import BreakdownResult
from hepprof.inference.systematics.impacts import ImpactsResult
from hepprof.inference.unfolding.result import UnfoldResult
from hepprof.inference.yields.overview import Overview
from hepprof.inference.yields.prediction import Prediction
from hepprof.inference.yields.projection import Projection
from hepprof.model.histograms import Axis
from hepprof.model.names import is_per_bin
from hepprof.tables import percent

Variable = dict[str, Any]
Errors = Mapping[str, Iterable[Any]]  # by label: for each row a size, or the signed shifts down and up
_MOST_CORRELATED = 100
_RISE = "-2 Delta ln L"


class DataTable(NamedTuple):
    """`part` tells several tables of one result apart, and `view` names the result's figure that goes with it."""

    description: str
    independent: list[Variable]
    dependent: list[Variable]
    part: str = ""
    view: str | None = None


def variable(name: str, values: Iterable[Any], errors: Errors | None = None, /, **qualifiers: str) -> Variable:
    """A column. HEPData has no NaN or infinity, so a missing value is a dash and an open end is text."""
    rows: list[dict[str, Any]] = [{"value": _plain(value)} for value in values]
    for label, sizes in (errors or {}).items():
        for row, size in zip(rows, sizes, strict=True):
            if np.isfinite(size).all() and np.any(size) and not isinstance(row["value"], str):
                sides = dict(zip(("minus", "plus"), map(_plain, size), strict=True)) if np.ndim(size) else None
                error = {"symerror": _plain(size)} if sides is None else {"asymerror": sides}
                row.setdefault("errors", []).append({"label": label, **error})
    listed = [{"name": key, "value": value} for key, value in qualifiers.items()]
    return {"header": {"name": name}, **({"qualifiers": listed} if listed else {}), "values": rows}


def _plain(value: Any) -> float | str:
    if isinstance(value, str):
        return value
    return (
        float(f"{value:.8g}") if math.isfinite(value) else "-" if math.isnan(value) else f"{'-' * (value < 0)}infinity"
    )


def binned(name: str, pairs: Iterable[Sequence[float]], unit: str | None = None) -> Variable:
    header = {"name": name} | ({"units": unit} if unit else {})
    return {"header": header, "values": [{"low": float(low), "high": float(high)} for low, high in pairs]}


def matrix(name: str, names: Sequence[str], values: Floats, view: str | None = None) -> DataTable:
    """A covariance or correlation matrix, with a row for each pair."""
    rows, columns = zip(*itertools.product(names, names), strict=True)
    axes = [variable("First parameter", rows), variable("Second parameter", columns)]
    return DataTable(f"The {name} matrix.", axes, [variable(name.title(), values.ravel())], name, view)


@singledispatch
def data_tables(result: Result) -> Iterator[DataTable]:
    """The tables of a result. Add a kind with `@data_tables.register`; the others give their printed table."""
    table = result.table()
    first, *rest = (variable(name or "Quantity", cells) for name, *cells in zip(table.header, *table.rows, strict=True))
    yield DataTable(" ".join([f"{table.title}.", *table.notes]), [first], rest)


def _bands(name: str, observed: Any, expected: Floats, quantiles: Sequence[float], **qualifiers: str) -> list[Variable]:
    """Bands are the errors of the median, as HEPData draws them. Any other quantile has a column of its own."""
    curves = {round(quantile, 9): curve for quantile, curve in zip(quantiles, expected, strict=True)}
    columns = [] if np.isnan(observed).all() else [variable(name, observed, Limit="Observed", **qualifiers)]
    if (median := curves.pop(0.5, None)) is not None:
        errors = {}
        for low in sorted((q for q in curves if q < 0.5 and round(1 - q, 9) in curves), reverse=True):
            if np.isfinite([curves[low], curves[round(1 - low, 9)]])[:, ~np.isnan(median)].all():
                sigmas = round(-NORMAL.inv_cdf(low), 4)
                label = f"{sigmas:.0f} s.d." if sigmas.is_integer() else percent(1 - 2 * low)
                errors[label] = np.column_stack([curves.pop(low), curves.pop(round(1 - low, 9))]) - median[:, None]
        columns.append(variable(name, median, errors, Limit="Expected", **qualifiers))
    return columns + [
        variable(name, c, Limit=f"Expected, {percent(q)} quantile", **qualifiers) for q, c in curves.items()
    ]


def _limit_name(result: LimitResult | LimitSeries) -> str:
    return f"{'Lower' if result.alternative == 'less' else 'Upper'} limit on {result.parameter}"


@data_tables.register
def _(result: LimitResult) -> Iterator[DataTable]:
    level = percent(result.cl)
    if result.has_pieces and result.allowed is not None:
        yield from _pieces(result.parameter, result.allowed, f"The values that {level} CLs allows.", "allowed")
    columns = _bands(
        _limit_name(result), [result.observed], np.array(result.expected)[:, None], result.quantiles, CL=level
    )
    yield DataTable(f"{level} CLs limit ({result.method}).", [variable("Parameter", [result.parameter])], columns)


def _pieces(name: str, pieces: Sequence[tuple[float, float]], description: str, part: str) -> Iterator[DataTable]:
    ends = [
        variable(f"{side} end of {name}", [piece[i] for piece in pieces]) for i, side in enumerate(("Lower", "Upper"))
    ]
    if pieces:
        yield DataTable(description, [variable("Piece", range(1, len(pieces) + 1))], ends, part)


@data_tables.register
def _(result: LimitSeries) -> Iterator[DataTable]:
    places = [variable(name, values) for name, values in result.points.items()] or [variable("Model", result.names)]
    if not result.points and not result.names:
        places = [variable(result.variable, result.values)]
    columns = _bands(_limit_name(result), result.observed, result.expected, result.quantiles, CL=percent(result.cl))
    yield DataTable(f"{percent(result.cl)} CLs limits.", places, columns)


@data_tables.register
def _(result: ClsScanResult) -> Iterator[DataTable]:
    columns = _bands("CLs", result.observed, result.expected, result.quantiles)
    yield DataTable(f"CLs against {result.parameter}.", [variable(result.parameter, result.values)], columns)


@data_tables.register
def _(result: MassScan) -> Iterator[DataTable]:
    columns = [
        variable(name, values, Kind=kind)
        for kind, pair in (
            ("Observed", (result.p_values, result.significances)),
            ("Expected", (result.expected_p_values, result.expected_significances)),
        )
        for name, values in zip(("Local p-value", "Local significance"), pair, strict=True)
        if not np.isnan(values).all()
    ]
    yield DataTable("Local p-values.", [variable(result.variable, result.values)], columns, "p-values", "p_values")
    for table in () if result.limits is None else data_tables(result.limits):
        yield table._replace(part="limits", view="limits")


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
        yield from _pieces(result.parameter, pieces, f"The {level} confidence set.", "set")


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
    for cl, islands in zip(result.cl, result.islands, strict=True):
        for count, island in enumerate(islands, 1):
            part = f"{100 * cl:.3g}% CL" + f", region {count}" * (len(islands) > 1)
            yield DataTable(f"The contour at {part}.", [variable(x, island[:, 0])], [variable(y, island[:, 1])], part)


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


@data_tables.register
def _(result: UnfoldResult) -> Iterator[DataTable]:
    errors = {"Total": np.column_stack([result.lower, result.upper]) - result.values[:, None]}
    columns = [variable("Unfolded", result.values, errors)]
    columns += [variable("Predicted", values, Prediction=name) for name, values in result.predictions.items()]
    yield DataTable("The unfolded spectrum.", [binned("Bin", itertools.pairwise(result.edges))], columns)
    yield matrix("covariance", result.parameters, result.covariance, "correlations")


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


@data_tables.register
def _(result: Prediction) -> Iterator[DataTable]:
    stage = "Post-fit" if result.post_fit else "Pre-fit"
    for name, channel in result.channels.items():
        columns = [] if np.isnan(channel.data).all() else [variable("Events", channel.data, Process="Data")]
        columns.append(variable("Events", channel.total, {"Total": channel.errors}, Process="Total prediction"))
        columns += [variable("Events", yields, Process=sample) for sample, yields in channel.samples.items()]
        yield DataTable(f"{stage} yields in {name}.", _bins(channel.shape, channel.axes), columns, name, name)


def _bins(shape: Sequence[int], axes: Sequence[Axis]) -> list[Variable]:
    columns = []
    for place, index in enumerate(np.indices(shape).reshape(len(shape), -1)):
        axis = axes[place] if axes else None
        name = (axis and axis.label) or "Bin" + f" of axis {place + 1}" * (len(shape) > 1)
        if axis is None or axis.categories:
            columns.append(variable(name, index if axis is None else [axis.categories[i] for i in index]))
        elif np.isfinite(axis.edges).all():
            columns.append(binned(name, np.column_stack([axis.edges[index], axis.edges[index + 1]])))
        else:
            columns.append(variable(name, [f"[{axis.edges[i]:g}, {axis.edges[i + 1]:g})" for i in index]))
    return columns


@data_tables.register
def _(result: Projection) -> Iterator[DataTable]:
    errors = {"Statistical": np.sqrt(result.variances)} if result.weighted else None
    columns = [] if np.isnan(result.data).all() else [variable("Events", result.data, errors, Process="Data")]
    columns += [
        variable("Events", c, Process=name)
        for name, c in {"Total prediction": result.total, **result.components}.items()
    ]
    axis = binned(result.label or result.observable, itertools.pairwise(result.edges), result.unit)
    yield DataTable(f"{'Post' if result.post_fit else 'Pre'}-fit yields in {result.channel}.", [axis], columns)


@data_tables.register
def _(result: Overview) -> Iterator[DataTable]:
    yield from () if result.prediction is None else data_tables(result.prediction)
    for channel, projections in result.projections.items():
        for name, projection in projections.items():
            view = f"{channel}_{name}"
            yield from (table._replace(part=view, view=view) for table in data_tables(projection))
