"""A factorised curvature: Newton steps, and whitened coordinates, in which the curvature is the unit matrix."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpotri, dtrtri

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.curvature import Curvature, add_diagonal, submatrix
from hepprof.likelihood.curvature.blocks import BlockMatrix, unit_vector
from hepprof.likelihood.curvature.factor import BlockFactor, BlockInverse, factorise

# With the curvature scaled to a unit diagonal, a direction below this is flat.
FLAT = 1e-10
# A flat direction is followed if -ln L slopes along it by more than this.
_SLOPED = 1e-7
_FEW = 10


class Metric(ABC):
    """Maps whitened coordinates to steps of the outer parameters. Get one from `cholesky_metric` or `eigen_metric`."""

    pinned: Mask
    """The parameters that never move."""
    dimension: int
    """The number of whitened coordinates."""
    regular = True
    """Whether it comes from `cholesky_metric`, so that the curvature is safely positive."""
    downhill: Floats | None = None
    """A step along which the curvature is negative, if there is one."""

    @abstractmethod
    def step(self, whitened: Floats) -> Floats: ...

    @abstractmethod
    def whiten(self, gradient: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self) -> Floats | BlockInverse:
        """The inverse curvature, zero for what is pinned or flat."""

    def variances(self) -> Floats:
        """The diagonal of the inverse curvature."""
        return self.inverse().diagonal()

    def solve(self, gradient: Floats) -> Floats:
        return self.step(self.whiten(gradient))

    @property
    def retained(self) -> int:
        """How many whitened coordinates, from the first, MIGRAD moves. The rest are blocks, profiled for it."""
        return self.dimension

    @property
    def flat(self) -> Floats:
        """The flat directions as orthonormal columns, in units in which the curvature has a unit diagonal."""
        return np.zeros((len(self.pinned), 0))


def cholesky_metric(curvature: Curvature, pinned: Mask, ridge: float = 0.0) -> Metric | None:
    """None unless the curvature, with its diagonal raised by the fraction `ridge`, is safely positive."""
    free = (~pinned).nonzero()[0]
    if not len(free):
        return None
    if isinstance(curvature, BlockMatrix):
        return BlockMetric.positive(curvature, pinned, ridge)
    matrix = curvature.copy() if len(free) == len(pinned) else curvature.take(free, 0).take(free, 1)
    diagonal = matrix.reshape(-1)[:: len(free) + 1]
    if ridge:
        diagonal *= 1 + ridge
    root = _cholesky(matrix, diagonal)
    return None if root is None else CholeskyMetric(root, pinned, free)


def eigen_metric(curvature: Curvature, pinned: Mask, gradient: Floats | None = None) -> Metric:
    """The metric of a curvature that need not be positive. Negative directions count by their magnitude.

    Flat directions are left out unless `gradient` slopes along them.
    """
    if isinstance(curvature, BlockMatrix):
        return SingularBlockMetric(curvature, pinned, gradient)
    return EigenMetric(curvature, pinned, gradient)


def reused_metric(metric: Metric, curvature: Curvature, pinned: Mask) -> Metric | None:
    """A metric of the same curvature with other parameters pinned; without a new factor if those are a few more."""
    extra = np.flatnonzero(pinned & ~metric.pinned)
    if metric.regular and not (metric.pinned & ~pinned).any() and len(extra) <= min(_FEW, metric.dimension):
        return RestrictedMetric(metric, pinned, extra) if len(extra) else metric
    return cholesky_metric(curvature, pinned)


class CholeskyMetric(Metric):
    """A dense curvature that is safely positive."""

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
        triangle = dpotri(self._root, 1)[0]
        inverse: Floats = np.add(triangle, triangle.T, order="C")
        inverse.reshape(-1)[:: self.dimension + 1] /= 2
        if self.dimension == len(self.pinned):
            return inverse
        whole = np.zeros((len(self.pinned), len(self.pinned)))
        whole[self._free[:, None], self._free] = inverse
        return whole


class EigenMetric(Metric):
    """A dense curvature, by its eigenvectors."""

    regular = False

    def __init__(self, curvature: Curvature, pinned: Mask, gradient: Floats | None = None) -> None:
        self.pinned, free = pinned, (~pinned).nonzero()[0]
        block = submatrix(curvature, free)
        scale = _unit_scale(block.diagonal())
        values, vectors = _eigen(block, scale)
        directions = np.zeros((len(pinned), len(free)))
        directions[free] = vectors * scale[:, None]
        flat = abs(values) < FLAT
        self._flat = np.zeros((len(pinned), flat.sum()))
        self._flat[free] = vectors[:, flat]
        if gradient is not None:
            sloped = flat & (abs(gradient @ directions) > _SLOPED)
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

    @property
    def flat(self) -> Floats:
        return self._flat


class BlockMetric(Metric):
    """A curvature in blocks. `used` marks the factor's whitened coordinates; those of its root come first."""

    def __init__(self, factor: BlockFactor, pinned: Mask, used: Mask) -> None:
        self.factor, self.pinned = factor, pinned
        in_root = np.zeros(len(pinned), dtype=bool)
        in_root[factor.pattern.front(len(factor.pattern.own) - 1)[0]] = True
        self._coordinates = np.concatenate([np.flatnonzero(used & in_root), np.flatnonzero(used & ~in_root)])
        self.dimension, self._retained = len(self._coordinates), int(np.count_nonzero(used & in_root))

    @staticmethod
    def positive(curvature: BlockMatrix, pinned: Mask, ridge: float) -> "BlockMetric | None":
        matrix = curvature.copy()
        add_diagonal(matrix, ridge * matrix.diagonal())
        diagonal = matrix.diagonal()
        factor = factorise(matrix, lambda block, own: _inverse_cholesky(block, diagonal[own], pinned[own]))
        return None if factor is None else BlockMetric(factor, pinned, ~pinned)

    def step(self, whitened: Floats) -> Floats:
        placed = np.zeros(len(self.pinned))
        placed[self._coordinates] = whitened
        return self.factor.step(placed)

    def whiten(self, gradient: Floats) -> Floats:
        return self.factor.whiten(np.where(self.pinned, 0.0, gradient)).take(self._coordinates)

    def inverse(self) -> BlockInverse:
        return BlockInverse(self.factor, np.zeros((len(self.pinned), 0)))

    @property
    def retained(self) -> int:
        return self._retained


class SingularBlockMetric(BlockMetric):
    """A curvature in blocks, of which those that are not safely positive are taken by their eigenvectors."""

    regular = False

    def __init__(self, curvature: BlockMatrix, pinned: Mask, gradient: Floats | None) -> None:
        diagonal, pattern = curvature.diagonal(), curvature.pattern
        self._scale, eigenvalues = _unit_scale(diagonal), np.ones(len(pinned))

        def inverse_root(block: Floats, own: Indices) -> Floats:
            if (root := _inverse_cholesky(block, diagonal[own], pinned[own])) is not None:
                return root
            free = np.flatnonzero(~pinned[own])
            scale = self._scale[own[free]]
            values, vectors = _eigen(block[free[:, None], free], scale)
            eigenvalues[own[free]] = values
            root = np.zeros(block.shape)
            root[free[:, None], free] = (vectors / np.sqrt(np.where(abs(values) < FLAT, 1.0, abs(values)))).T * scale
            return root

        factor = factorise(curvature.copy(), inverse_root)
        assert factor is not None
        self._with_flat, self._is_flat = factor, abs(eigenvalues) < FLAT
        left_out, homes = self._is_flat, pattern.tables[2]
        if gradient is not None:
            left_out = left_out & ~(abs(factor.whiten(np.where(pinned, 0.0, gradient))) > _SLOPED)
        if left_out.any():
            factor = BlockFactor(pattern, factor.values.copy())
            for group, row in homes[left_out]:
                pattern.panel(factor.values, group)[row] = 0.0
        super().__init__(factor, pinned, ~pinned & ~left_out)
        if len(negative := np.flatnonzero(eigenvalues < -FLAT)):
            lowest = negative[eigenvalues[negative].argmin()]
            length = min(1.0, 10 * np.sqrt(-eigenvalues[lowest]))
            self.downhill = length * factor.step(unit_vector(len(pinned), lowest))

    @cached_property
    def flat(self) -> Floats:
        size, indices = len(self.pinned), np.flatnonzero(self._is_flat)
        directions = [self._with_flat.step(unit_vector(size, index)) / self._scale for index in indices]
        return np.asarray(np.linalg.qr(np.reshape(directions, (len(indices), size)).T)[0])


class RestrictedMetric(Metric):
    """Another metric with `extra` parameters pinned. Reflections turn them into its last whitened coordinates."""

    def __init__(self, whole: Metric, pinned: Mask, extra: Indices) -> None:
        self._whole, self.pinned, self.dimension = whole, pinned, whole.dimension - len(extra)
        self._mirrors: list[Floats] = []
        for last, index in zip(range(whole.dimension - 1, -1, -1), extra, strict=False):
            normal = _reflected(whole.whiten(unit_vector(len(pinned), index)), self._mirrors)
            normal[last + 1 :] = 0.0
            normal[last] += np.copysign(np.linalg.norm(normal), normal[last])
            self._mirrors.append(normal / np.linalg.norm(normal))

    def step(self, whitened: Floats) -> Floats:
        padded = np.concatenate([whitened, np.zeros(len(self._mirrors))])
        return np.where(self.pinned, 0.0, self._whole.step(_reflected(padded, self._mirrors[::-1])))

    def whiten(self, gradient: Floats) -> Floats:
        return _reflected(self._whole.whiten(np.where(self.pinned, 0.0, gradient)), self._mirrors)[: self.dimension]

    def inverse(self) -> Floats:
        return np.array([self.solve(unit_vector(len(self.pinned), index)) for index in range(len(self.pinned))])

    def variances(self) -> Floats:
        size = self._whole.dimension
        lost = (_reflected(unit_vector(size, last), self._mirrors[::-1]) for last in range(self.dimension, size))
        return np.where(self.pinned, 0.0, self._whole.variances() - sum(self._whole.step(u) ** 2 for u in lost))

    @property
    def retained(self) -> int:
        return min(self._whole.retained, self.dimension)


def _reflected(vector: Floats, mirrors: list[Floats]) -> Floats:
    for normal in mirrors:
        vector = vector - 2 * (normal @ vector) * normal
    return vector


def _cholesky(matrix: Floats, diagonal: Floats) -> Floats | None:
    """The lower root, made in place; None if a pivot is not safely positive beside the original `diagonal`."""
    least = 10 * FLAT * diagonal
    root, failed = dpotrf(matrix.T, 1, 1, 1)  # lower, cleaned, in place
    pivots = root.diagonal()
    return None if failed or np.count_nonzero(pivots * pivots > least) < len(least) else root


def _inverse_cholesky(block: Floats, diagonal: Floats, pinned: Mask) -> Floats | None:
    """The inverse of a block's lower root, with zeros for the pinned parameters."""
    matrix = block.copy()
    if any_pinned := np.count_nonzero(pinned):
        matrix[pinned] = matrix[:, pinned] = 0.0
        matrix[pinned, pinned], diagonal = 1.0, np.where(pinned, 1.0, diagonal)
    if (root := _cholesky(matrix, diagonal)) is None:
        return None
    inverse: Floats = dtrtri(root, 1, 0, 1)[0]  # lower, in place
    if any_pinned:
        inverse[pinned] = 0.0
    return inverse


def _unit_scale(diagonal: Floats) -> Floats:
    return np.asarray(1 / np.sqrt(np.where(abs(diagonal) > 0, abs(diagonal), 1.0)))


def _eigen(block: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues, lowest first, and eigenvectors of a block in the units of `scale`."""
    if not len(scale):
        return scale, block
    values, vectors = eigh(block * scale * scale[:, None], check_finite=False, driver="evd")
    return values, vectors
