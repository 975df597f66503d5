"""The HEPData tables of limits and p-values."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.arguments import NORMAL
from hepprof.inference.bump_hunt.mass_scan import MassScan
from hepprof.inference.limits.cls_scan import ClsScanResult
from hepprof.inference.limits.limit import LimitResult
from hepprof.inference.limits.limit_series import LimitSeries
from hepprof.tables import percent
from hepprof.workflow.hepdata.tables import DataTable, Variable, data_tables, pieces_table, variable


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
        yield from pieces_table(result.parameter, result.allowed, f"The values that {level} CLs allows.", "allowed")
    columns = _bands(
        _limit_name(result), [result.observed], np.array(result.expected)[:, None], result.quantiles, CL=level
    )
    yield DataTable(f"{level} CLs limit ({result.method}).", [variable("Parameter", [result.parameter])], columns)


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
