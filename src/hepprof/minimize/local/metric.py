"""A factorised curvature: Newton steps, and coordinates in which -ln L is a unit bowl."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dtrtri

from hepprof.arrays import Floats, Indices, Mask

# With the curvature scaled to a unit diagonal, a direction below this is flat.
FLAT = 1e-10


class Metric(ABC):
    """Maps whitened coordinates to steps of the outer parameters. `pinned` ones never move."""

    pinned: Mask
    dimension: int
    downhill: Floats | None = None
    """A step along which the curvature is negative, if there is one."""

    @abstractmethod
    def step(self, whitened: Floats) -> Floats: ...

    @abstractmethod
    def whiten(self, gradient: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self) -> Floats:
        """The inverse curvature, zero for what is pinned or flat."""

    def solve(self, gradient: Floats) -> Floats:
        return self.step(self.whiten(gradient))


class CholeskyMetric(Metric):
    def __init__(self, root: Floats, pinned: Mask, free: Indices) -> None:
        self._root, self.pinned, self._free, self.dimension = root, pinned, free, len(free)

    def step(self, whitened: Floats) -> Floats:
        step = np.zeros(len(self.pinned))
        step[self._free] = dtrsv(self._root, whitened, 1, 0, 1, 1)  # lower, transposed
        return step

    def whiten(self, gradient: Floats) -> Floats:
        whitened: Floats = dtrsv(self._root, gradient[self._free], 1, 0, 1, 0, 0, 1)  # lower, in place
        return whitened

    def inverse(self) -> Floats:
        inverse_root = np.zeros((self.dimension, len(self.pinned)), order="F")
        inverse_root[:, self._free] = dtrtri(self._root, 1)[0]
        return inverse_root.T @ inverse_root


class EigenMetric(Metric):
    """For a curvature that is not safely positive. Negative directions count by their magnitude.

    Flat directions are left out unless `gradient` slopes along them.
    """

    def __init__(self, curvature: Floats, pinned: Mask, gradient: Floats | None = None) -> None:
        self.pinned, free = pinned, (~pinned).nonzero()[0]
        block = curvature[free[:, None], free]
        diagonal = abs(block.diagonal())
        scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        values, vectors = (
            eigh(block * scale * scale[:, None], check_finite=False, driver="evd") if len(free) else (scale, block)
        )
        directions = np.zeros((len(pinned), len(free)))
        directions[free] = vectors * scale[:, None]
        flat = abs(values) < FLAT
        self.flat = np.zeros((len(pinned), flat.sum()))
        self.flat[free] = vectors[:, flat]
        if gradient is not None:
            sloped = flat & (abs(gradient @ directions) > 1e-7)
            values, flat = np.where(sloped, 1.0, values), flat & ~sloped
        self._basis = directions[:, ~flat] / np.sqrt(abs(values[~flat]))
        self.dimension = self._basis.shape[1]
        if len(free) and values[0] < -FLAT:
            self.downhill = directions[:, 0] / np.sqrt(max(-values[0], 1e-2))

    def step(self, whitened: Floats) -> Floats:
        return self._basis @ whitened

    def whiten(self, gradient: Floats) -> Floats:
        return gradient @ self._basis

    def inverse(self) -> Floats:
        return self._basis @ self._basis.T


def cholesky_metric(curvature: Floats, pinned: Mask, ridge: float = 0.0) -> CholeskyMetric | None:
    """None unless the curvature, with its diagonal raised by the fraction `ridge`, is safely positive."""
    free = (~pinned).nonzero()[0]
    if not len(free):
        return None
    matrix = curvature.copy() if len(free) == len(pinned) else curvature.take(free, 0).take(free, 1)
    diagonal = matrix.reshape(-1)[:: len(free) + 1]
    if ridge:
        diagonal *= 1 + ridge
    least = 10 * FLAT * diagonal
    root, failed = dpotrf(matrix.T, 1, 1, 1)  # lower, cleaned, in place
    return (
        None
        if failed or np.count_nonzero(diagonal * diagonal > least) < len(free)
        else CholeskyMetric(root, pinned, free)
    )
