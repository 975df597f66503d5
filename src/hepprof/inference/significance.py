"""The significance of an excess."""

import math
from dataclasses import dataclass

from scipy.special import ndtr

from hepprof.errors import check_choice
from hepprof.inference.asymptotics import Asymptotics
from hepprof.inference.result import Result
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile import Profile
from hepprof.minimize.threads import single_threaded
from hepprof.model.checks import positive
from hepprof.model.model import Model
from hepprof.tables import Table, number


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SignificanceResult(Result):
    """Local significances in standard deviations, 0 for a deficit. Observed numbers are NaN when blind.

    `expected` is the median if the parameter of interest is `signal`.
    """

    parameter: str
    method: str
    observed: float
    p_value: float
    expected: float
    expected_p_value: float
    signal: float

    def table(self) -> Table:
        rows = [
            ["observed", number(self.observed), number(self.p_value)],
            [f"expected for {self.parameter} = {self.signal:g}", number(self.expected), number(self.expected_p_value)],
        ]
        return self._table(f"Significance ({self.method}, q0)", ["", "standard deviations", "p-value"], rows)


@single_threaded
def significance(
    model: Model,
    *,
    method: str = "asymptotic",
    signal: float = 1.0,
    blind: bool = False,
    fix: Fix | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> SignificanceResult:
    """How strongly the data reject 0 for the parameter of interest, in favour of a positive value."""
    check_choice("method", method, ["asymptotic"])
    test = Asymptotics(model, "q0", blind, fix, minimizer)
    expected = _rejection(test.asimov(positive(signal, "signal")))
    observed = math.nan if blind else _rejection(test.data)
    return SignificanceResult(
        parameter=test.parameter,
        method=method,
        observed=observed,
        p_value=float(ndtr(-observed)),
        expected=expected,
        expected_p_value=float(ndtr(-expected)),
        signal=float(signal),
        warnings=tuple(test.notices([] if blind else [test.data.estimate])),
    )


def _rejection(profile: Profile) -> float:
    profile.at(0.0)  # data that are impossible without a signal are an error, not an infinite significance
    return math.sqrt(profile.twice_delta(0.0)[0])
