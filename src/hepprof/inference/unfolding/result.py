"""An unfolded spectrum, with the tests of its regularisation."""

from dataclasses import dataclass

import numpy as np

from hepprof.arrays import Floats
from hepprof.inference.result import Result
from hepprof.tables import Table, number, percent, rounded_like


@dataclass(frozen=True, eq=False)
class Closure:
    """How well one true spectrum is recovered. Each array has an entry for each bin.

    Attributes:
        bias: The fit to its Asimov data less the truth, in the spectrum's units.
        errors: The errors of that fit.
        coverage: How often the truth lies within one error of the estimate: in toys, or else if that is Gaussian.
    """

    bias: Floats
    errors: Floats
    coverage: Floats


@dataclass(frozen=True, eq=False)
class StrengthScan:
    """The fit to the data at many strengths of the regularisation.

    Attributes:
        strengths: The strengths, rising.
        global_correlation: The mean over the bins of each one's global correlation with the others.
        misfit: How far -2 ln L without the regularisation is above its lowest value in the scan.
        roughness: The sum of squares that the strength multiplies. Against `misfit` it is the L-curve.
    """

    strengths: Floats
    global_correlation: Floats
    misfit: Floats
    roughness: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UnfoldResult(Result):
    """A spectrum at generator level. Each array has an entry for each bin.

    Attributes:
        parameters: The names of the bins' strengths.
        edges: The bin edges.
        values: The unfolded contents, in the units of the generated spectrum.
        lower: The lower ends of the 68% intervals.
        upper: Their upper ends.
        covariance: The covariance of `values` over repeated experiments. It leaves out a regularisation's bias.
        statistical_covariance: The same with the constrained parameters held at their best fit.
        predictions: The generated spectrum as "Nominal", and the others to compare with.
        p_values: Each prediction's p-value, from the fit without regularisation; NaN if that measures too little.
        regularisation: "curvature", "size", or None.
        strength: Its strength.
        scan: The scan of the strength, if there is a regularisation.
        closures: The closure test for each prediction as the truth, and for the unfolded spectrum itself.
        toys: The number of toys behind each coverage.
        asimov: Whether the data are Asimov data.
    """

    parameters: tuple[str, ...]
    edges: Floats
    values: Floats
    lower: Floats
    upper: Floats
    covariance: Floats
    statistical_covariance: Floats
    predictions: dict[str, Floats]
    p_values: dict[str, float]
    regularisation: str | None
    strength: float
    scan: StrengthScan | None
    closures: dict[str, Closure]
    toys: int
    asimov: bool = False

    @property
    def errors(self) -> Floats:
        """The roots of the covariance's diagonal."""
        return np.asarray(np.sqrt(self.covariance.diagonal()))

    @property
    def correlation(self) -> Floats:
        """The correlation matrix of the bins."""
        return np.asarray(self.covariance / np.outer(self.errors, self.errors))

    def table(self) -> Table:
        statistical, rows = np.sqrt(self.statistical_covariance.diagonal()), []
        for i, error in enumerate(self.errors.tolist()):
            numbers = (self.values[i], self.lower[i], self.upper[i], statistical[i])
            cells = [rounded_like(value, error) for value in (*numbers, *(p[i] for p in self.predictions.values()))]
            rows.append([f"{self.edges[i]:g} to {self.edges[i + 1]:g}", *cells])
        notes = [f"{name}: p = {number(p_value, 2)}" for name, p_value in self.p_values.items()]
        notes += [f"{self.regularisation} regularisation of strength {number(self.strength, 3)}"] * (self.strength > 0)
        notes += [
            f"if the truth is {name}: bias up to {abs(one.bias / one.errors).max():.2f} errors, "
            f"coverage down to {percent(round(float(one.coverage.min()), 2))}"
            for name, one in self.closures.items()
        ]
        header = ["bin", "unfolded", "68% lower", "68% upper", "statistical error", *self.predictions]
        return self._table("Unfolded spectrum" + " of Asimov data" * self.asimov, header, rows, notes)
