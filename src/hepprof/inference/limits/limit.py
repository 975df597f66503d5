"""Upper limits on the parameter of interest."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import starmap, zip_longest
from typing import Any

from hepprof.batch.tasks import Workers
from hepprof.blas import single_threaded
from hepprof.errors import check_choice
from hepprof.inference.arguments import band_labels, checked_quantiles
from hepprof.inference.limits.asymptotics import BAND_QUANTILES, Asymptotics, Statistic
from hepprof.inference.limits.method import Method, MethodResult, chosen
from hepprof.inference.limits.toys.cls import mc_error, toy_limits
from hepprof.inference.limits.toys.ensemble import ToySettings
from hepprof.inference.result import Notice
from hepprof.inference.toys.source import Nuisances
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.model.checks import probability
from hepprof.model.model import Model
from hepprof.tables import Table, percent, with_error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitResult(MethodResult):
    """The observed limit (NaN when blind), and the expected one at each of `quantiles` if there is no signal.

    The errors are those of the toys, and 0 or empty for the asymptotic formulae.
    """

    parameter: str
    cl: float
    statistic: str
    observed: float
    expected: tuple[float, ...]
    quantiles: tuple[float, ...]
    observed_error: float = 0.0
    expected_errors: tuple[float, ...] = ()

    def table(self) -> Table:
        rows = [("observed", "blind" if math.isnan(self.observed) else with_error(self.observed, self.observed_error))]
        expected = starmap(with_error, zip_longest(self.expected, self.expected_errors, fillvalue=0.0))
        rows += zip(band_labels(self.quantiles), expected, strict=True)
        title = f"{percent(self.cl)} CLs upper limit ({self.method}, {self.statistic})"
        return self._table(title, ["", self.parameter], rows, self._method_notes())


@single_threaded
def limit(
    model: Model,
    *,
    cl: float = 0.95,
    method: Method = "auto",
    statistic: Statistic = "qtilde",
    quantiles: Sequence[float] = BAND_QUANTILES,
    blind: bool = False,
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    nuisances: Nuisances = "fitted",
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> LimitResult:
    """The value of the parameter of interest at which CLs falls to 1 - `cl`.

    Expected limits come from the background-only fit to the data, or with `blind` from the start values.
    `method="auto"` uses toys where too few events carry the sensitivity for the asymptotic formulae.
    """
    check_choice("statistic for limits", statistic, ["qtilde", "q"])
    cl, quantiles = probability(cl, "cl"), checked_quantiles(quantiles)
    settings = ToySettings(toys, seed, nuisances, Workers(workers, executor))
    test = Asymptotics(model, statistic, blind, fix, minimizer)
    used, reason = chosen(method, test, toys)
    fields: dict[str, Any] = {}
    lost: tuple[Notice, ...] = ()
    if used == "asymptotic":
        expected = [test.expected_limit(cl, quantile) for quantile in quantiles]
        observed = math.nan if blind else test.observed_limit(cl)
    else:
        found, ensemble = toy_limits(test, settings, cl, quantiles)
        observed, *expected = found[:, 0].tolist()
        errors, lost = tuple(map(mc_error, found)), ensemble.notices()
        fields = {**ensemble.fields(), "observed_error": errors[0], "expected_errors": errors[1:]}
    return LimitResult(
        parameter=test.parameter,
        cl=cl,
        statistic=statistic,
        method=used,
        reason=reason,
        choices=test.choices(),
        observed=observed,
        expected=tuple(expected),
        quantiles=quantiles,
        warnings=(*test.notices([*expected, 0.0 if blind else observed]), *lost),
        **fields,
    )
