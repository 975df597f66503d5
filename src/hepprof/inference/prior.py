"""What the constraints alone say about the parameters."""

from collections.abc import Collection

import numpy as np

from hepprof.minimize.covariance import Covariance
from hepprof.model.model import Model
from hepprof.model.parts import MultivariateGaussian


def prior_covariance(model: Model, names: Collection[str]) -> Covariance:
    """The pre-fit covariance of those of `names` that are constrained and not fixed, with the others held."""
    free = {name: p for name, p in model.parameters.items() if name in names and not p.fixed}
    correlated = [part for part in model.parts if isinstance(part, MultivariateGaussian)]
    joint = list(dict.fromkeys(p.name for part in correlated for p in part.parameters if p.name in free))
    position, precision = {name: index for index, name in enumerate(joint)}, np.zeros((len(joint), len(joint)))
    for part in correlated:
        kept = [index for index, p in enumerate(part.parameters) if p.name in free]
        places = [position[part.parameters[index].name] for index in kept]
        precision[np.ix_(places, places)] += np.linalg.inv(part.covariance)[np.ix_(kept, kept)]
    widths = {name: p.constraint.width for name, p in free.items() if p.constraint and name not in position}
    return Covariance(
        names=(*joint, *widths),
        outer=np.linalg.inv(precision).astype(np.float64),
        slopes=np.zeros((len(widths), len(joint))),
        freedom=np.array(list(widths.values())) ** 2,
        coupling=np.zeros(len(widths)),
        bins=np.arange(len(widths)),
    )
