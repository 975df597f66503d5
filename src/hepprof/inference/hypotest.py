"""The test of one value of the parameter of interest, or of a series of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.inference.arguments import band_labels, checked_quantiles, values_within_bounds
from hepprof.inference.asymptotics import BAND_QUANTILES, Asymptotics, Statistic, expected_log_tails, log_tails
from hepprof.inference.result import Result
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.threads import single_threaded
from hepprof.model.checks import finite, probability, whole_number
from hepprof.model.model import Model
from hepprof.progress import track
from hepprof.tables import Table, number


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HypotestResult(Result):
    """`cls` is `p_value` (CLs+b) over `clb`. `expected` is CLs at each of `quantiles` if there is no signal.

    `q` and `q_asimov` are the statistic of the data and of the Asimov set. Observed numbers are NaN when blind.
    """

    parameter: str
    value: float
    statistic: str
    method: str
    cls: float
    p_value: float
    clb: float
    q: float
    q_asimov: float
    expected: tuple[float, ...]
    quantiles: tuple[float, ...]

    def table(self) -> Table:
        rows = [("CLs", self.cls), ("CLs+b", self.p_value), ("CLb", self.clb), (self.statistic, self.q)]
        rows += zip((f"CLs {label}" for label in band_labels(self.quantiles)), self.expected, strict=True)
        title = f"Test of {self.parameter} = {self.value:g} ({self.method})"
        return self._table(title, ["quantity", "value"], [[label, number(value)] for label, value in rows])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClsScanResult(Result):
    """CLs at each of `values`: `observed` (NaN when blind), and `expected[i]` for `quantiles[i]`."""

    parameter: str
    cl: float
    values: Floats
    observed: Floats
    expected: Floats
    quantiles: tuple[float, ...]

    def table(self) -> Table:
        columns = np.vstack([self.values, self.observed, self.expected]).T
        header = [self.parameter, "observed", *band_labels(self.quantiles)]
        return self._table("CLs (asymptotic)", header, [list(map(number, row)) for row in columns])


@single_threaded
def hypotest(
    model: Model,
    value: float = 1.0,
    *,
    method: str = "asymptotic",
    statistic: Statistic = "qtilde",
    quantiles: Sequence[float] = BAND_QUANTILES,
    blind: bool = False,
    fix: Fix | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> HypotestResult:
    """CLs for one value of the parameter of interest, against the hypothesis that it is 0."""
    check_choice("method", method, ["asymptotic"])
    if statistic == "q0":
        raise ModelError("q0 tests the background-only hypothesis; use hp.significance")
    test = Asymptotics(model, statistic, blind, fix, minimizer)
    (tested,) = values_within_bounds(test.fitter, test.index, [finite(value, "the tested value")])
    return _tested(test, float(tested), checked_quantiles(quantiles))


@single_threaded
def cls_scan(
    model: Model,
    values: ArrayLike | None = None,
    *,
    cl: float = 0.95,
    points: int = 41,
    statistic: Statistic = "qtilde",
    blind: bool = False,
    fix: Fix | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> ClsScanResult:
    """Asymptotic CLs at `values`, or at `points` values from 0 to past the limits at `cl`."""
    check_choice("statistic for limits", statistic, ["qtilde", "q"])
    test, cl = Asymptotics(model, statistic, blind, fix, minimizer), probability(cl, "cl")
    if values is None:
        highest = test.expected_limit(cl, BAND_QUANTILES[-1])
        if not blind:
            highest = max(highest, test.observed_limit(cl, test.expected_limit(cl, 0.5)))
        values = np.linspace(0, 1.15 * highest, whole_number(points, "points", least=2))
    grid = values_within_bounds(test.fitter, test.index, values)
    results = [_tested(test, value, BAND_QUANTILES) for value in track(grid.tolist(), "testing", len(grid))]
    return ClsScanResult(
        parameter=test.parameter,
        cl=cl,
        values=grid,
        observed=np.array([result.cls for result in results]),
        expected=np.array([result.expected for result in results]).T,
        quantiles=BAND_QUANTILES,
        warnings=tuple(test.notices(grid)),
    )


def _tested(test: Asymptotics, value: float, quantiles: tuple[float, ...]) -> HypotestResult:
    asimov = test.background.twice_delta(value)[0]
    observed = math.nan if test.blind else test.observed(value)[0]
    tails = log_tails(test.statistic, observed, asimov)
    return HypotestResult(
        parameter=test.parameter,
        value=value,
        statistic=test.statistic,
        method="asymptotic",
        cls=math.exp(tails.log_cls),
        p_value=math.exp(tails.tested),
        clb=math.exp(tails.other),
        q=observed,
        q_asimov=asimov,
        expected=tuple(math.exp(expected_log_tails(test.statistic, asimov, p).log_cls) for p in quantiles),
        quantiles=quantiles,
        warnings=tuple(test.notices([value])),
    )
