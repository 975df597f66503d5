"""The constraint terms of single parameters. Their data are the centres of the auxiliary measurements."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.curvature import add_diagonal
from hepprof.likelihood.evaluation import FISHER, GRADIENT, Evaluation
from hepprof.model.constraints import AsymmetricGaussian, Gaussian, LogNormal, Poisson
from hepprof.model.parameters import Parameter

C = TypeVar("C")
Terms = tuple[Floats, Floats, Floats]  # value, slope and curvature of each constraint


class Constraints:
    """Evaluates the outer parameters' constraints, and draws new measurements for all parameters."""

    def __init__(self, parameters: Sequence[Parameter], outer: int) -> None:
        def of_kind(kind: type[C]) -> tuple[Indices, list[C]]:
            found = {i: p.constraint for i, p in enumerate(parameters) if isinstance(p.constraint, kind)}
            return np.array(list(found), dtype=np.intp), list(found.values())

        self.constrained = np.array([p.constraint is not None for p in parameters], dtype=bool)
        self.centres = np.array([p.constraint.centre if p.constraint else 0.0 for p in parameters])
        self.widths = np.array([p.constraint.width for p in parameters if p.constraint])
        self._any = bool(self.constrained.any())
        self._gaussian, gaussians = of_kind(Gaussian)
        self._sigma = np.array([constraint.sigma for constraint in gaussians])
        precision = np.zeros(len(parameters))
        precision[self._gaussian] = self._sigma**-2
        self.precision = precision[:outer]
        asymmetric, sides = of_kind(AsymmetricGaussian)
        log_normal, logs = of_kind(LogNormal)
        poisson, counts = of_kind(Poisson)
        kinds: list[tuple[Indices, _Kind]] = [
            (asymmetric, _Asymmetric(np.array([(c.down, c.up) for c in sides]))),
            (log_normal, _LogNormal(np.log([c.kappa for c in logs]))),
            (poisson, _Poisson(np.array([c.scale for c in counts]))),
        ]
        self._others = [(indices, kind) for indices, kind in kinds if len(indices)]
        self.are_gaussian = not self._others
        self._outer_others = [
            (indices[indices < outer], type(kind)(kind.widths[indices < outer]))
            for indices, kind in self._others
            if indices[0] < outer
        ]

    def add(self, total: Evaluation) -> None:
        if not self._any:
            return
        size, centres = total.size, total.centres
        offset = total.x[:size] - centres[:size]
        slope, curvature = offset * self.precision, self.precision
        total.value += 0.5 * float(slope.dot(offset))
        for indices, kind in self._outer_others:
            curvature = curvature.copy()
            with np.errstate(all="ignore"):
                values, slope[indices], curvature[indices] = kind.terms(total.x[indices], centres[indices])
            total.value += float(values.sum())
        if total.order >= GRADIENT:
            total.gradient[:size] += slope
        if total.order >= FISHER:
            add_diagonal(total.own_curvature(), curvature)

    def expected(self, x: Floats) -> Floats:
        return np.where(self.constrained, x, 0.0)

    def sample(self, x: Floats, random: np.random.Generator) -> Floats:
        centres = np.zeros(len(x))
        if not self._any:
            return centres
        centres[self._gaussian] = x[self._gaussian] + self._sigma * random.standard_normal(len(self._sigma))
        for indices, kind in self._others:
            centres[indices] = kind.sample(x[indices], random)
        return centres

    def sample_prior(self, centres: Floats, random: np.random.Generator) -> Floats:
        """Parameter values drawn from the constraints, taken as densities of the parameters."""
        x = self.sample(centres, random)  # the same thing where a constraint is symmetric in the two
        for indices, kind in self._others:
            if isinstance(kind, _Poisson):
                x[indices] = random.gamma(kind.widths * centres[indices] + 1) / kind.widths
            elif isinstance(kind, _Asymmetric):
                x[indices] = 2 * centres[indices] - x[indices]
        return x

    def impossible(self, x: Floats, centres: Floats) -> list[int]:
        """The parameters that lie outside the domain of their constraint."""
        with np.errstate(all="ignore"):
            values = [(indices, kind.terms(x[indices], centres[indices])[0]) for indices, kind in self._others]
        return [int(index) for indices, value in values for index in indices[~np.isfinite(value)]]


class _Asymmetric:
    def __init__(self, widths: Floats) -> None:
        self.widths = widths

    def terms(self, x: Floats, centre: Floats) -> Terms:
        offset = x - centre
        precision = np.where(offset < 0, self.widths[:, 0], self.widths[:, 1]) ** -2
        return 0.5 * precision * offset**2, precision * offset, precision

    def sample(self, x: Floats, random: np.random.Generator) -> Floats:
        down, up = self.widths.T
        measured_high = random.random(len(x)) * (down + up) < down
        centres: Floats = x + np.where(measured_high, down, -up) * abs(random.standard_normal(len(x)))
        return centres


class _LogNormal:
    def __init__(self, widths: Floats) -> None:
        self.widths = widths

    def terms(self, x: Floats, centre: Floats) -> Terms:
        distance, precision = np.log(x / centre), self.widths**-2
        return 0.5 * precision * distance**2, precision * distance / x, precision * (1 - distance) / x**2

    def sample(self, x: Floats, random: np.random.Generator) -> Floats:
        return x * np.exp(self.widths * random.standard_normal(len(x)))


class _Poisson:
    def __init__(self, widths: Floats) -> None:
        self.widths = widths  # the counts expected per unit of the parameter

    def terms(self, x: Floats, centre: Floats) -> Terms:
        # As a deviance, because counts of 1e11 occur and would drown n ln(nu) - nu in rounding.
        seen, excess = centre > 0, x - centre
        deviance = excess - np.where(seen, centre * np.log1p(excess / centre), 0)
        return (
            self.widths * np.where(x < 0, np.inf, deviance),
            self.widths * np.where(seen, excess / x, 1),
            self.widths * np.where(seen, centre / x**2, 0),
        )

    def sample(self, x: Floats, random: np.random.Generator) -> Floats:
        return random.poisson(self.widths * x) / self.widths


_Kind = _Asymmetric | _LogNormal | _Poisson
