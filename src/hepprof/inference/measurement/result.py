"""Several quantities, each with its interval and its parts, and their covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.result import Result
from hepprof.tables import Table, number, percent, rounded_like

Pair = tuple[float, float]


def piece_around(pieces: Sequence[Pair], value: float) -> Pair:
    """The piece of a confidence set that holds the value, or else is nearest to it."""
    return min(pieces, key=lambda piece: max(piece[0] - value, value - piece[1], 0.0))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeasureResult(Result):
    """The result of `hp.measure`. Matrices are in the order of `values`.

    Attributes:
        cl: The confidence level of the intervals.
        values: Each quantity's best fit.
        intervals: The lower and upper end of each one's confidence set.
        pieces: The pieces of those sets that have more than one.
        methods: Whether each set is from the "profile" or from "feldman-cousins".
        statistical: The distances down and up to the ends of the profile interval, with all constrained parameters and
            envelopes frozen.
        systematic: What those leave of the full profile interval, in quadrature.
        covariance: The covariance of the quantities, from the curvature of the likelihood.
        statistical_covariance: The same with the systematics frozen.
        impacts: For each constrained parameter, how far each quantity follows it over its post-fit error.
        groups: For each group of systematics, its part of each quantity's error, from shifting its measurements.
        prediction: The predicted value of each quantity.
        statistic: -2 ln of the likelihood ratio of the prediction, with all the measured parameters held at once.
        degrees_of_freedom: The number of those parameters.
        p_value: The probability of a statistic as large if the prediction is true; NaN if no parameter is measured.
        toys: The number of toys behind the p-value; 0 if it is from the chi-squared distribution.
        asimov: Whether the data are Asimov data.
    """

    cl: float
    values: dict[str, float]
    intervals: dict[str, Pair]
    pieces: dict[str, tuple[Pair, ...]]
    methods: dict[str, str]
    statistical: dict[str, Pair]
    systematic: dict[str, Pair]
    covariance: Floats
    statistical_covariance: Floats
    impacts: dict[str, Floats]
    groups: dict[str, Floats]
    prediction: dict[str, float]
    statistic: float
    degrees_of_freedom: int
    p_value: float
    toys: int
    asimov: bool = False

    @property
    def errors(self) -> dict[str, float]:
        """Each quantity's error, from the covariance."""
        return dict(zip(self.values, np.sqrt(self.covariance.diagonal()).tolist(), strict=True))

    @property
    def correlation(self) -> Floats:
        """The correlation matrix of the quantities."""
        errors = np.sqrt(np.where(self.covariance.diagonal() > 0, self.covariance.diagonal(), np.inf))
        with np.errstate(invalid="ignore"):  # a direction that nothing measures has an infinite variance
            correlation: Floats = self.covariance / errors / errors[:, None]
        return correlation

    def around_best_fit(self, name: str) -> Pair:
        """The piece of a quantity's confidence set that holds its best fit. The errors' parts are those of that piece.

        Args:
            name: The quantity's name.
        """
        return piece_around(self.pieces.get(name, [self.intervals[name]]), self.values[name])

    def table(self) -> Table:
        """Each value with its errors."""
        rows = []
        for name, value in self.values.items():
            lower, upper = self.around_best_fit(name)
            pairs, scale = (
                [(value - lower, upper - value), self.statistical[name], self.systematic[name]],
                upper - lower,
            )
            cells = [f"+{rounded_like(up, scale / 2)} -{rounded_like(down, scale / 2)}" for down, up in pairs]
            rows.append(
                [name, rounded_like(value, scale / 2), *cells, number(self.prediction[name]), self.methods[name]]
            )
        notes = [
            f"the set of {name} is {' and '.join(f'[{number(low)}, {number(high)}]' for low, high in pieces)}"
            for name, pieces in self.pieces.items()
        ]
        if not math.isnan(self.p_value):
            source = f"from {self.toys} toys" if self.toys else f"for {self.degrees_of_freedom} degree(s) of freedom"
            notes.append(f"prediction: -2 ln λ = {number(self.statistic)}: p = {number(self.p_value, 3)} {source}")
        header = ["quantity", "value", "total", "statistical", "systematic", "predicted", "method"]
        return self._table(
            f"Measurement at {percent(self.cl)} CL" + " in Asimov data" * self.asimov, header, rows, notes
        )
