"""The result of `impacts`."""

import math
from dataclasses import dataclass, field

from hepprof.inference.result import Result
from hepprof.tables import Table, number, rounded_like

Pair = tuple[float, float]
SHIFTS = ("post-fit down", "post-fit up", "pre-fit down", "pre-fit up")


@dataclass(frozen=True)
class Impact:
    """How one parameter moves the parameter of interest. Pairs are (down, up).

    Attributes:
        value: Its best fit. For an envelope, values are positions in its options.
        measurement: The centre and width of its constraint. Without one, this and the pre-fit numbers are NaN.
        post_fit: The changes in the parameter of interest when it moves by its post-fit errors. For an envelope, the
            lowest and highest change among the functions that raise -2 ln L by at most 1.
        post_fit_at: The values that it then has.
        pre_fit: The changes when it moves by its constraint's errors.
        pre_fit_at: The values that it then has.
        functions: For an envelope, the change and the rise of -2 ln L with each of its functions.
        cut: The shifts, such as "pre-fit down", that a bound or an expectation of zero cut short.
        linear: Whether it comes from the covariance although refits were asked for, as for the lower ranks of a
            large model.
    """

    value: float
    measurement: Pair
    post_fit: Pair
    post_fit_at: Pair
    pre_fit: Pair
    pre_fit_at: Pair
    functions: dict[str, Pair] = field(default_factory=dict)
    cut: tuple[str, ...] = ()
    linear: bool = False

    @property
    def size(self) -> float:
        """The larger of the post-fit changes, which the ranking goes by."""
        return max(0.0, *map(abs, self.post_fit))  # a NaN is never larger

    @property
    def chosen(self) -> str:
        """The function that an envelope chose; empty for other entries."""
        return list(self.functions)[int(self.value)] if self.functions else ""

    @property
    def pull(self) -> tuple[float, float, float]:
        """The value and the ends of its post-fit interval, in widths from the centre of its constraint, if any."""
        centre, width = (0.0, 1.0) if math.isnan(self.measurement[0]) else self.measurement
        value, lower, upper = ((place - centre) / width for place in (self.value, *self.post_fit_at))
        return value, lower, upper


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImpactsResult(Result):
    """The ranking of parameters by their impact.

    Attributes:
        parameter: The parameter that they move.
        method: How the impacts were found.
        best_fit: Its value in the global fit, which may lie beyond a bound that was lifted.
        error: Its error in that fit.
        impacts: Each `Impact` by name, the largest first.
    """

    parameter: str
    method: str
    best_fit: float
    error: float
    impacts: dict[str, Impact]

    def table(self) -> Table:
        """One row for each parameter, with its pull and its four changes."""

        def change(value: float) -> str:
            return ("+" if value > 0 else "") + rounded_like(value, self.error / 10)

        rows, notes = [], []
        for name, impact in self.impacts.items():
            value, lower, upper = impact.pull
            pull = f"{value:+.2f} +{upper - value:.2f} -{value - lower:.2f}"
            if impact.functions:
                pull = f"envelope: {impact.chosen}"
                others = (f"{label} {change(c)} ({rise:.2f})" for label, (c, rise) in impact.functions.items())
                notes.append(f"{name}, change and (2 Δ(-ln L)) with each function: {', '.join(others)}")
            elif math.isnan(impact.measurement[0]):
                pull = f"free: {number(value)} +{number(upper - value, 3)} -{number(value - lower, 3)}"
            changes = zip(SHIFTS, (*impact.post_fit, *impact.pre_fit), strict=True)
            cells = [change(size) + "*" * (shift in impact.cut) + "~" * impact.linear for shift, size in changes]
            rows.append([name, pull, *cells])
        if any(impact.cut for impact in self.impacts.values()):
            notes.append("* cut short by a bound or by an expectation of zero")
        if any(impact.linear for impact in self.impacts.values()):
            notes.append("~ from the covariance, without a refit")
        estimate = " ± ".join(rounded_like(value, self.error) for value in (self.best_fit, self.error))
        title = f"Impacts on {self.parameter} = {estimate} ({self.method})"
        return self._table(title, ["parameter", "pull", *SHIFTS], rows, notes)
