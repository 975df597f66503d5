"""What the constraints alone say about the parameters."""

import math
from collections.abc import Collection

import numpy as np
from scipy.special import lambertw

from hepprof.minimize.covariance import Covariance
from hepprof.model.constraints import AsymmetricGaussian, Constraint, LogNormal, Poisson
from hepprof.model.model import Model
from hepprof.model.parts import MultivariateGaussian

_MANY_COUNTS = 1e5


def prior_covariance(model: Model, names: Collection[str]) -> Covariance:
    """The pre-fit covariance of the named parameters that are constrained and not fixed, with the others held."""
    free = {name: p for name, p in model.parameters.items() if name in names and not p.fixed}
    correlated = [part for part in model.parts if isinstance(part, MultivariateGaussian)]
    joint = list(dict.fromkeys(p.name for part in correlated for p in part.parameters if p.name in free))
    position, precision = {name: index for index, name in enumerate(joint)}, np.zeros((len(joint), len(joint)))
    for part in correlated:
        kept = [index for index, p in enumerate(part.parameters) if p.name in free]
        places = [position[part.parameters[index].name] for index in kept]
        precision[np.ix_(places, places)] += np.linalg.inv(part.covariance)[np.ix_(kept, kept)]
    widths = {name: p.constraint.width for name, p in free.items() if p.constraint and name not in position}
    return Covariance.of_matrix(
        (*joint, *widths), np.linalg.inv(precision).astype(np.float64), np.array(list(widths.values())) ** 2
    )


def one_sigma_from(value: float, constraint: Constraint | None, width: float) -> tuple[float, float]:
    """The value moved down and up by its pre-fit error: by factors where the constraint keeps it positive."""
    if isinstance(constraint, AsymmetricGaussian):
        return value - constraint.down, value + constraint.up
    if isinstance(constraint, LogNormal):
        return value / constraint.kappa, value * constraint.kappa
    if isinstance(constraint, Poisson) and 0 < constraint.count < _MANY_COUNTS:
        # The two roots of count * (r - 1 - ln r) = 1/2.
        down, up = (-lambertw(-math.exp(-1 - 0.5 / max(constraint.count, 1e-2)), branch).real for branch in (0, -1))
        return value * float(down), value * float(up)
    return value - width, value + width


def local_width(value: float, constraint: Constraint) -> float:
    """The scatter of the auxiliary measurement if the parameter has this value."""
    if isinstance(constraint, AsymmetricGaussian):
        return constraint.down if value < constraint.mean else constraint.up
    if isinstance(constraint, LogNormal):
        return value * math.log(constraint.kappa)
    return math.sqrt(value / constraint.scale) if isinstance(constraint, Poisson) else constraint.width
