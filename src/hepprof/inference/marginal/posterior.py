"""The joint posterior, in coordinates in which it is close to a Gaussian.

A parameter near a bound is replaced by the cube root of its distance from it, or by an angle if both
bounds are near. The Jacobians are ordinary terms of a model, so the ordinary fitter finds the mode.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import FitError
from hepprof.formula.functions import log
from hepprof.formula.nodes import as_formula
from hepprof.inference.arguments import freed
from hepprof.inference.fits.profile_errors import errors_of
from hepprof.inference.marginal.priors import Pole, improper, plus_term, values_of
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.model.constraints import Poisson
from hepprof.model.model import Model

_NEAR_FREE, _NEAR_CONSTRAINED = 6.0, 2.5  # standard deviations from a bound
_RUNAWAY = 1e6  # times a parameter's best fit or its error


def _clear_of(constraint: Poisson, upper: float) -> bool:
    """Whether an upper bound is too far out to matter."""
    return constraint.count + 1 + _NEAR_CONSTRAINED * math.sqrt(constraint.count + 1) < constraint.scale * upper


def _check_peak(guide: Fitter, scales: Mapping[str, float]) -> None:
    """Along a valley that levels off, the Jacobians push the fit out without end."""
    try:
        guide.minimize()
    except FitError as failure:
        if lost := [name for name, value in failure.values.items() if abs(value) > _RUNAWAY * scales[name]]:
            raise improper(lost) from None
        raise


@dataclass(frozen=True, eq=False)
class Posterior:
    """`fitter` minimises -ln of the density in the new coordinates of `free`, the parameters to integrate.

    `lower` and `upper` are the bounds that those coordinates start from, and NaN where there is none.
    `poles` are those of the integrated parameters' priors, which `fitter` does not have.
    """

    fitter: Fitter
    index: int
    free: Indices
    lower: Floats
    upper: Floats
    poles: Mapping[str, Pole]

    @classmethod
    def of(
        cls,
        model: Model,
        parameter: str,
        fix: Fix | None,
        also_bounded: frozenset[str],
        poles: Mapping[str, Pole],
        minimizer: Minimizer,
    ) -> "Posterior":
        fitter, (index,) = freed(model, [parameter], fix, minimizer)
        names, best = fitter.likelihood.names, fitter.minimize()
        errors = np.nan_to_num(errors_of(uncertainty(best)), posinf=math.inf)
        origins: dict[str, tuple[float, float]] = {}
        changes, jacobians = {}, as_formula(0)
        for i in np.flatnonzero(~fitter.held):
            p, low, high = model.parameters[names[i]], fitter.lower[i], fitter.upper[i]
            if i == index:
                continue
            if isinstance(p.constraint, Poisson) and p.name not in also_bounded and _clear_of(p.constraint, high):
                # The cube root's Jacobian is a power of the parameter, and so the same as a larger count.
                changes[p.name] = {"constraint": replace(p.constraint, count=p.constraint.count + 2 / 3)}
                origins[p.name] = (0.0, math.nan)
                continue
            reach = _NEAR_CONSTRAINED * min(errors[i], p.constraint.width) if p.constraint else _NEAR_FREE * errors[i]
            if p.name in also_bounded or isinstance(p.constraint, Poisson):
                reach = math.inf
            near_low = math.isfinite(low) and best.x[i] - low <= reach
            near_high = math.isfinite(high) and high - best.x[i] <= reach
            if not (near_low or near_high):
                continue
            origins[p.name] = (low if near_low else math.nan, high if near_high else math.nan)
            if near_low and near_high:
                jacobians = jacobians - log((p - low) * (high - p)) / 2
            else:
                jacobians = jacobians - log(p - low if near_low else high - p) * (2 / 3)
            inset = 1e-3 * min(high - low, errors[i] or 1.0, max(abs(best.x[i]), 1.0))
            changes[p.name] = {"value": min(max(best.x[i], low + inset), high - inset)}
        if changes:
            guide = plus_term(model.with_parameters(changes), "coordinates", jacobians)
            scales = fitter.named(np.maximum(abs(best.x), np.where(errors < math.inf, errors, 0.0)).clip(1.0))
            fitter, (index,) = freed(guide, [parameter], fix, minimizer)
            _check_peak(fitter, scales)
        free = np.array([i for i in np.flatnonzero(~fitter.held) if i != index], dtype=np.intp)
        pairs = [origins.get(fitter.likelihood.names[i], (math.nan, math.nan)) for i in free]
        lower, upper = np.array(pairs).reshape(-1, 2).T
        return cls(fitter, index, free, lower, upper, poles)

    def log_pole_ratio(self, points: Floats) -> Floats:
        """What the priors' poles add to ln density, for each row of parameter values."""
        position = self.fitter.likelihood.position
        ratios = (values_of(pole.ratio, {name: points[:, position[name]].copy()}) for name, pole in self.poles.items())
        return sum((np.log(ratio) for ratio in ratios), np.zeros(len(points)))

    def coordinates(self, values: Floats) -> Floats:
        """Of the free parameters' values."""
        above, below = values - self.lower, self.upper - values
        one_sided = np.where(np.isnan(above), -np.cbrt(below), np.cbrt(above))
        angle = 2 * np.arctan2(np.sqrt(above), np.sqrt(below))
        return np.where(self.angles, angle, np.where(np.isnan(one_sided), values, one_sided))

    def values(self, y: Floats) -> Floats:
        """The inverse of `coordinates`, along the last axis; NaN outside their range."""
        origin, angle = np.fmin(self.lower, self.upper), y[..., self.angles]
        values = np.where(np.isnan(origin), y, origin + y * y * y)
        between = origin[self.angles] + (self.upper - self.lower)[self.angles] * np.sin(angle / 2) ** 2
        values[..., self.angles] = np.where((angle > 0) & (angle < math.pi), between, math.nan)
        return values

    def stretch(self, y: Floats) -> Floats:
        """The derivative of `values`."""
        slopes = np.where(np.isnan(self.lower) & np.isnan(self.upper), 1.0, 3 * y * y)
        slopes[..., self.angles] = (self.upper - self.lower)[self.angles] * np.sin(y[..., self.angles]) / 2
        return slopes

    @cached_property
    def angles(self) -> Mask:
        """The coordinates that run from 0 to π between two bounds."""
        return np.isfinite(self.upper - self.lower)

    @cached_property
    def roaming(self) -> Indices:
        """The angles of shapes' parameters. Like a faint peak's position, these can have a mode anywhere."""
        return np.flatnonzero(self.angles & self.fitter.likelihood.in_shapes[self.free])
