"""The Laplace approximation of the marginal, on a grid that adapts to it."""

import math
from itertools import pairwise

import numpy as np
import scipy

from hepprof.arrays import Floats
from hepprof.errors import ZeroLikelihoodError
from hepprof.inference.marginal.posterior import Posterior
from hepprof.inference.marginal.priors import check_integrable, improper
from hepprof.likelihood.evaluation import VALUE
from hepprof.minimize.covariance import Covariance, uncertainty
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import Profile

_MAX_POINTS = 150
_FURTHEST = 1e13  # widths


class ReachedBound(Exception):
    """A parameter that seemed far from its bound ends on it, or is flat up to it, in some fit.

    Its name is the argument.
    """


class LaplaceCurve:
    """At each of `values`: -ln of the joint density at its mode, and the Laplace estimate of ln of its integral."""

    def __init__(self, posterior: Posterior, negligible: float) -> None:
        """The grid leaves out a probability of about `negligible`."""
        self.posterior, self._profile = posterior, Profile(posterior.fitter, posterior.index)
        self.centre, self.width = self._profile.estimate, self._profile.width
        self.minima: dict[float, Minimum] = {}
        self._logs: dict[float, float] = {}
        fitter, index = posterior.fitter, posterior.index
        self.width = min(self.width, (fitter.upper[index] - fitter.lower[index]) / 6)
        self._log_integral(self.centre)
        _check_tails(posterior, self.minima[self.centre])
        _check_poles(posterior, self.minima[self.centre])
        others = [
            other.x[index] for other in fitter.other_minima(self._profile.best, -math.log(negligible), thorough=True)
        ]
        for peak in [self.centre, *(float(value) for value in others if abs(value - self.centre) > 3 * self.width)]:
            self._log_integral(peak)
            for edge in (fitter.lower[index], fitter.upper[index]):
                self._walk(peak, float(edge), negligible)
        self._refine()
        self.values = np.array(sorted(self._logs))
        self.log_integral = np.array([self._logs[value] for value in self.values])
        self.nll = np.array([self.minima[v].nll if v in self.minima else math.inf for v in self.values])

    def scaled(self, values: Floats) -> Floats:
        """An abscissa in which the peak and long tails are both smooth."""
        return np.arcsinh((values - self.centre) / (2 * self.width))

    def unscaled(self, positions: Floats) -> Floats:
        return self.centre + 2 * self.width * np.sinh(positions)

    def density(self, log_values: Floats, at: Floats) -> Floats:
        """A curve given by its logarithm on the grid (the first axis), interpolated, with its peak near 1."""
        return _interpolated(self.scaled(self.values), log_values, self.scaled(at))

    def _log_integral(self, value: float) -> float:
        if value not in self._logs:
            try:
                minimum = self.minima[value] = self._profile.refitted(value)
                poles = float(self.posterior.log_pole_ratio(minimum.x[None])[0])
                self._logs[value] = log_volume(self.posterior, minimum) - minimum.nll + poles
            except ZeroLikelihoodError:
                self._logs[value] = -math.inf
        return self._logs[value]

    def _walk(self, peak: float, edge: float, negligible: float) -> None:
        side, distance, value = math.copysign(1.0, edge - peak), 0.0, peak
        while value != edge:
            distance += max(self.width, 0.4 * distance)
            value = peak + side * distance if distance + 0.2 * self.width < abs(edge - peak) else edge
            here = self._log_integral(value)
            if here + math.log(distance / self.width) < max(self._logs.values()) + math.log(negligible):
                return
            if distance > _FURTHEST * self.width:
                raise improper([self.posterior.fitter.likelihood.names[self.posterior.index]])

    def _refine(self) -> None:
        """Halve each step until interpolation predicts its middle."""
        steps = list(pairwise(sorted(self._logs)))
        while steps and len(self._logs) < _MAX_POINTS:
            values = np.array(sorted(self._logs))
            logs = np.array([self._logs[value] for value in values])
            middles = self.unscaled(self.scaled(np.array(steps)).mean(axis=1))
            predicted = _interpolated(self.scaled(values), logs, self.scaled(middles))
            found = np.exp([self._log_integral(value) - logs.max() for value in middles.tolist()])
            missed = abs(found - predicted) * np.ptp(steps, axis=1) / np.trapezoid(np.exp(logs - logs.max()), values)
            steps = [
                half
                for (low, high), middle, miss in zip(steps, middles.tolist(), missed, strict=True)
                for half in ((low, middle), (middle, high))
                if miss > 1e-4
            ]


def _interpolated(positions: Floats, logs: Floats, at: Floats) -> Floats:
    logs = logs - logs.max(axis=0)
    finite = np.isfinite(logs.reshape(len(logs), -1)[:, 0])
    inner, inside = positions[finite], at.clip(positions[finite][0], positions[finite][-1])
    smooth = (
        scipy.interpolate.CubicSpline(inner, logs[finite])(inside)
        if len(inner) > 1
        else logs[finite][np.zeros(len(at), dtype=int)]
    )
    # A spline can overshoot next to a zero; and between the last positive point and a zero, go straight.
    step = np.searchsorted(positions, at).clip(1, len(positions) - 1)
    density = np.exp(np.minimum(smooth, np.maximum(logs[step - 1], logs[step]) + 1.0))
    weighted: Floats = (density.T * np.interp(at, positions, finite.astype(float))).T
    return weighted


def conditional_covariance(posterior: Posterior, minimum: Minimum) -> Covariance:
    names, spread = posterior.fitter.likelihood.names, uncertainty(minimum)
    for group in spread.flat:
        unmapped = posterior.free[~posterior.angles]
        boxed = unmapped[np.isfinite(posterior.fitter.upper - posterior.fitter.lower)[unmapped]]
        for index in np.intersect1d(group, boxed):  # such as the position of a peak without events
            raise ReachedBound(names[index])
        raise improper([names[index] for index in group])
    for index in np.flatnonzero(spread.at_bound):
        raise ReachedBound(names[index])
    return spread.covariance


def log_volume(posterior: Posterior, minimum: Minimum) -> float:
    """ln of the Gaussian's volume, up to a constant."""
    log_determinant, free = conditional_covariance(posterior, minimum).log_determinant(), posterior.free
    return float(log_determinant / 2 - np.log(posterior.stretch(posterior.coordinates(minimum.x[free]))).sum())


def _check_tails(posterior: Posterior, minimum: Minimum) -> None:
    """Along each parameter without a prior or a bound, the density must fall faster than 1 / distance."""
    fitter, likelihood = posterior.fitter, posterior.fitter.likelihood
    errors = np.sqrt(conditional_covariance(posterior, minimum).variances())
    for index in posterior.free[~likelihood.constraints.constrained[posterior.free]]:
        for edge in (fitter.lower[index], fitter.upper[index]):
            if math.isinf(edge):
                x = minimum.x.copy()
                x[index] += math.copysign(1e8 * errors[index], edge)
                if likelihood.evaluate(x, VALUE).value - minimum.nll < math.log(1e8):
                    raise improper([likelihood.names[index]])


def _check_poles(posterior: Posterior, minimum: Minimum) -> None:
    """A nuisance parameter's prior must be integrable at its pole, unless the data rule that value out."""
    likelihood, errors = posterior.fitter.likelihood, np.sqrt(conditional_covariance(posterior, minimum).variances())
    for name, pole in posterior.poles.items():
        for place in pole.places:
            x, index = minimum.x.copy(), likelihood.position[name]
            x[index] = place + math.copysign(1e-9 * errors[index], x[index] - place)
            # The fit's density has the Jacobian of the coordinates, which accounts for a rise of 14 at the most.
            if likelihood.evaluate(x, VALUE).value - minimum.nll < 25:
                check_integrable(name, pole, place, minimum.x[index])
