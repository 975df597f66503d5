"""Limits for a series of signal hypotheses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.inference.arguments import band_labels
from hepprof.inference.limit import limit
from hepprof.inference.result import Notice, Result
from hepprof.model.checks import finite
from hepprof.model.model import Model
from hepprof.progress import track
from hepprof.tables import Table, number, percent


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitSeries(Result):
    """Limits on `parameter` at each of `values` of `variable`. `expected[i]` is for `quantiles[i]`."""

    variable: str
    values: Floats
    parameter: str
    cl: float
    observed: Floats
    expected: Floats
    quantiles: tuple[float, ...]
    methods: tuple[str, ...]

    def table(self) -> Table:
        columns = np.vstack([self.values, self.observed, self.expected]).T
        rows = [[*map(number, row), method] for row, method in zip(columns, self.methods, strict=True)]
        header = [self.variable, "observed", *band_labels(self.quantiles), "method"]
        return self._table(f"{percent(self.cl)} CLs upper limits on {self.parameter}", header, rows)


def limits(models: Mapping[float, Model], *, variable: str = "mass", **options: Any) -> LimitSeries:
    """`limit(model, **options)` for each model, by its value of `variable`."""
    values = sorted(finite(value, f"a value of {variable}") for value in models)
    if not values:
        raise ModelError("limits needs at least one model")
    results = [limit(models[value], **options) for value in track(values, "limits", len(values))]
    return LimitSeries(
        variable=variable,
        values=np.array(values),
        parameter=results[0].parameter,
        cl=results[0].cl,
        observed=np.array([result.observed for result in results]),
        expected=np.array([result.expected for result in results]).T,
        quantiles=results[0].quantiles,
        methods=tuple(result.method for result in results),
        warnings=tuple(
            Notice(notice.code, f"at {variable} = {value:g}: {notice.message}")
            for value, result in zip(values, results, strict=True)
            for notice in result.warnings
        ),
    )
