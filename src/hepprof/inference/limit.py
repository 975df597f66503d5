"""Upper limits on the parameter of interest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hepprof.errors import check_choice
from hepprof.inference.arguments import band_labels, checked_quantiles
from hepprof.inference.asymptotics import BAND_QUANTILES, Asymptotics, Statistic
from hepprof.inference.result import Result
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.threads import single_threaded
from hepprof.model.checks import probability
from hepprof.model.model import Model
from hepprof.tables import Table, number, percent


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitResult(Result):
    """The observed limit (NaN when blind), and the expected one at each of `quantiles` if there is no signal."""

    parameter: str
    cl: float
    statistic: str
    method: str
    observed: float
    expected: tuple[float, ...]
    quantiles: tuple[float, ...]

    def table(self) -> Table:
        rows = [("observed", "blind" if math.isnan(self.observed) else number(self.observed))]
        rows += zip(band_labels(self.quantiles), map(number, self.expected), strict=True)
        title = f"{percent(self.cl)} CLs upper limit ({self.method}, {self.statistic})"
        return self._table(title, ["", self.parameter], rows)


@single_threaded
def limit(
    model: Model,
    *,
    cl: float = 0.95,
    method: str = "asymptotic",
    statistic: Statistic = "qtilde",
    quantiles: Sequence[float] = BAND_QUANTILES,
    blind: bool = False,
    fix: Fix | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> LimitResult:
    """The value of the parameter of interest at which CLs falls to 1 - `cl`.

    Expected limits come from the background-only fit to the data, or with `blind` from the start values.
    """
    check_choice("method", method, ["asymptotic"])
    check_choice("statistic for limits", statistic, ["qtilde", "q"])
    cl, quantiles = probability(cl, "cl"), checked_quantiles(quantiles)
    test = Asymptotics(model, statistic, blind, fix, minimizer)
    found = {quantile: test.expected_limit(cl, quantile) for quantile in sorted({*quantiles, 0.5})}
    observed = math.nan if blind else test.observed_limit(cl, found[0.5])
    return LimitResult(
        parameter=test.parameter,
        cl=cl,
        statistic=statistic,
        method=method,
        observed=observed,
        expected=tuple(found[quantile] for quantile in quantiles),
        quantiles=quantiles,
        warnings=tuple(test.notices([*found.values(), observed])),
    )
