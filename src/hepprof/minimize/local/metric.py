"""A factorised curvature: Newton steps, and whitened coordinates, in which the curvature is the unit matrix."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpotri, dpstrf, dtrtri

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.curvature import Curvature, submatrix, zeros
from hepprof.likelihood.curvature.blocks import BlockMatrix, unit_vector
from hepprof.likelihood.curvature.factor import BlockFactor, BlockInverse, factorise
from hepprof.likelihood.curvature.low_rank import LowRankMatrix

# With the curvature scaled to a unit diagonal, a direction below this is flat.
FLAT = 1e-10
# A flat direction is followed if -ln L slopes along it by more than this.
_SLOPED = 1e-7
_FEW, _DEAR_FACTOR = 10, 60  # parameters: more pinned ones, or fewer in all, are worth a new factor
_DEAR_EIGENVECTORS, _FIRM = 50, 1e-6  # from this size on, a smaller pivot is left to eigenvectors
Inverse: TypeAlias = Floats | BlockInverse | LowRankMatrix


class Metric(ABC):
    """Maps whitened coordinates to steps of the outer parameters. Get one from `cholesky_metric` or `eigen_metric`."""

    pinned: Mask
    """The parameters that never move."""
    dimension: int
    """The number of whitened coordinates."""
    rank: int
    """The number of independent directions that they span."""
    coupled: int
    """The size of the largest dense block, which sets the cost of a new factor."""
    regular = True
    """Whether it comes from `cholesky_metric`, so that the curvature is safely positive."""
    downhill: Floats | None = None
    """A step along which the curvature is negative, if there is one."""

    @abstractmethod
    def step(self, whitened: Floats) -> Floats: ...

    @abstractmethod
    def whiten(self, gradient: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self) -> Inverse:
        """The inverse curvature, zero for what is pinned or flat."""

    def solve(self, gradient: Floats) -> Floats:
        return self.step(self.whiten(gradient))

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
        blocks = curvature.copy()
        blocks.add_diagonal(ridge * blocks.diagonal())
        entries = blocks.diagonal()
        factor = factorise(blocks, lambda block, own: _inverse_cholesky(block, entries[own], pinned[own]))
        return None if factor is None else BlockMetric(factor, pinned, len(free))
    if isinstance(curvature, LowRankMatrix):
        scale, basis, core = replace(curvature, own=curvature.own + ridge * curvature.diagonal()).reduced(pinned)
        within = cholesky_metric(core, np.zeros(len(core), dtype=bool))
        return None if within is None else LowRankMetric(within, scale, basis)
    matrix = _copy(curvature) if len(free) == len(pinned) else submatrix(curvature, free)
    diagonal = matrix.reshape(-1)[:: len(free) + 1]
    if ridge:
        diagonal *= 1 + ridge
    root = _cholesky(matrix, diagonal)
    return None if root is None else CholeskyMetric(root, free, len(pinned))


def eigen_metric(curvature: Curvature, pinned: Mask, gradient: Floats | None = None) -> Metric:
    """The metric of a curvature that need not be positive. Negative directions count by their magnitude.

    Flat directions are left out unless `gradient` slopes along them.
    """
    if isinstance(curvature, BlockMatrix):
        return SingularBlockMetric(curvature, pinned, gradient)
    if isinstance(curvature, LowRankMatrix):
        scale, basis, core = curvature.reduced(pinned)
        slopes = None if gradient is None else (gradient * scale) @ basis
        return LowRankMetric(EigenMetric(core, np.zeros(len(core), dtype=bool), slopes), scale, basis)
    return EigenMetric(curvature, pinned, gradient)


def reused_metric(metric: Metric, curvature: Curvature, pinned: Mask) -> Metric | None:
    """A metric of the same curvature with other parameters pinned; without a new factor if those are a few more."""
    extra = np.flatnonzero(pinned & ~metric.pinned)
    most = min(_FEW, metric.rank - 1) if len(pinned) >= _DEAR_FACTOR else 0
    if metric.regular and not (metric.pinned & ~pinned).any() and len(extra) <= most:
        return RestrictedMetric(metric, pinned, extra) if len(extra) else metric
    return cholesky_metric(curvature, pinned)


class CholeskyMetric(Metric):
    """A dense curvature that is safely positive, from its lower root over the `free` parameters, in any order."""

    def __init__(self, root: Floats, free: Indices, size: int) -> None:
        self._root, self.pinned, self._free = root, np.empty(size, dtype=bool), free
        self.pinned.fill(True)
        self.pinned[free] = False
        self.dimension = self.rank = self.coupled = len(free)

    def step(self, whitened: Floats) -> Floats:
        step = np.zeros(len(self.pinned))
        step[self._free] = dtrsv(self._root, whitened, 1, 0, 1, 1)  # lower, transposed
        return step

    def whiten(self, gradient: Floats) -> Floats:
        whitened: Floats = dtrsv(self._root, gradient[self._free], 1, 0, 1, 0, 0, 1)  # lower, in place
        return whitened

    def inverse(self) -> Floats:
        triangle = dpotri(_copy(self._root.T).T, 1, 1)[0]  # lower, in place
        inverse: Floats = np.add(triangle, triangle.T, out=zeros(*triangle.shape))
        inverse.reshape(-1)[:: self.dimension + 1] /= 2
        if self.dimension == len(self.pinned) and (self._free[1:] > self._free[:-1]).all():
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
        self.dimension = self.rank = self.coupled = self._basis.shape[1]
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


class LowRankMetric(Metric):
    """A curvature as `LowRankMatrix.reduced` gives it. The coordinates `within` the basis come first."""

    def __init__(self, within: Metric, scale: Floats, basis: Floats) -> None:
        self._within, self._scale, self._basis, self.pinned = within, scale, basis, scale == 0
        self.dimension, self.coupled, self.regular = within.dimension + len(scale), within.coupled, within.regular
        self.rank = within.rank + int(np.count_nonzero(scale)) - basis.shape[1]
        self.downhill = None if within.downhill is None else scale * (basis @ within.downhill)

    def step(self, whitened: Floats) -> Floats:
        within, across = np.split(whitened, [self._within.dimension])
        return self._scale * (across + self._basis @ (self._within.step(within) - across @ self._basis))

    def whiten(self, gradient: Floats) -> Floats:
        along = (scaled := np.where(self.pinned, 0.0, gradient) * self._scale) @ self._basis
        return np.append(self._within.whiten(along), scaled - self._basis @ along)

    def inverse(self) -> LowRankMatrix:
        # The parameters that are directions of the basis themselves get no diagonal: it could swamp their variance.
        single = self._basis == 1
        own, values = ~single.any(axis=1) * self._scale**2, self._within.inverse() - np.diag(~single.any(axis=0) * 1.0)
        return LowRankMatrix(own, self._basis * self._scale[:, None], values)

    @property
    def flat(self) -> Floats:
        return self._basis @ self._within.flat


class BlockMetric(Metric):
    """A curvature in blocks. The whitened coordinates of what is left out are always 0."""

    def __init__(self, factor: BlockFactor, pinned: Mask, rank: int) -> None:
        self.factor, self.pinned, self.dimension, self.rank = factor, pinned, len(pinned), rank
        self.coupled = int(factor.pattern.own.max())

    def step(self, whitened: Floats) -> Floats:
        return self.factor.step(whitened)

    def whiten(self, gradient: Floats) -> Floats:
        return self.factor.whiten(np.where(self.pinned, 0.0, gradient))

    def inverse(self) -> BlockInverse:
        return BlockInverse(self.factor, np.zeros((len(self.pinned), 0)))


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
        super().__init__(factor, pinned, int(np.count_nonzero(~pinned & ~left_out)))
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
    """Another metric with `extra` parameters pinned, whose directions it projects out of the whitened coordinates."""

    def __init__(self, whole: Metric, pinned: Mask, extra: Indices) -> None:
        self._whole, self.pinned, self.dimension, self.rank = whole, pinned, whole.dimension, whole.rank - len(extra)
        self.coupled, self._normals = whole.coupled, np.empty((0, whole.dimension))
        for index in extra:
            normal = self._projected(whole.whiten(unit_vector(len(pinned), index)))
            self._normals = np.vstack([self._normals, normal / np.sqrt(normal @ normal)])

    def step(self, whitened: Floats) -> Floats:
        return np.where(self.pinned, 0.0, self._whole.step(self._projected(whitened)))

    def whiten(self, gradient: Floats) -> Floats:
        return self._projected(self._whole.whiten(np.where(self.pinned, 0.0, gradient)))

    def inverse(self) -> Floats:
        return np.array([self.solve(unit_vector(len(self.pinned), index)) for index in range(len(self.pinned))])

    def _projected(self, whitened: Floats) -> Floats:
        return whitened - (self._normals @ whitened) @ self._normals


def _copy(matrix: Floats) -> Floats:
    copy = zeros(*matrix.shape)
    copy[:] = matrix
    return copy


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
    """Curvatures, lowest first, along conjugate directions of a block, in the units of `scale`.

    Eigenvectors cost ten times as much as Cholesky's factor, so in a large block only its weak directions get them.
    """
    size, scaled = len(scale), block * scale * scale[:, None]
    if size < _DEAR_EIGENVECTORS:
        return np.linalg.eigh(scaled)
    root, order, rank, _ = dpstrf(scaled, _FIRM, 1)  # lower, with pivoting
    firm, weak = np.zeros((size, rank)), np.eye(size)[:, order[rank:] - 1]
    if rank:
        firm[order[:rank] - 1] = dtrtri(np.tril(root[:rank, :rank]), 1)[0].T
    weak = np.linalg.qr(weak - firm @ root[rank:, :rank].T)[0]
    values, turn = np.linalg.eigh(weak.T @ scaled @ weak)
    weak = weak @ turn
    flat = weak[:, abs(values) < FLAT]
    return np.append(values, np.ones(rank)), np.hstack([weak, firm - flat @ (flat.T @ firm)])
