"""A diagonal matrix plus one of low rank: the curvature of many rate uncertainties on few samples, and its inverse."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag, qr

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.curvature.blocks import Unformed

_WEAK = 1e-6  # a smaller share of a diagonal entry is too little to scale a parameter by


@dataclass(eq=False)
class LowRankMatrix(Unformed):
    """`diag(own) + vectors @ values @ vectorsᵀ`."""

    own: Floats
    vectors: Floats
    values: Floats

    def __len__(self) -> int:
        return len(self.own)

    def __matmul__(self, vector: Floats) -> Floats:
        return self.own * vector + self.vectors @ (self.values @ (vector @ self.vectors))

    def diagonal(self) -> Floats:
        return np.asarray(self.own + np.einsum("ij,ij->i", self.vectors @ self.values, self.vectors))

    def any(self, axis: int) -> Mask:
        """Whether each parameter has an entry that is not zero."""
        return np.asarray((self.own != 0) | (self.vectors @ self.values).any(axis=1))

    def copy(self) -> "LowRankMatrix":
        return LowRankMatrix(self.own.copy(), self.vectors.copy(), self.values.copy())

    def add(self, matrix: Floats, indices: Indices) -> None:
        self.vectors = np.hstack([self.vectors, np.arange(len(self))[:, None] == indices])
        self.values = block_diag(self.values, matrix)

    def add_diagonal(self, values: Floats) -> None:
        self.own += values

    def clear(self, index: int) -> None:
        self.own[index] = self.vectors[index] = 0.0

    def plus_squares(self, columns: Floats) -> "LowRankMatrix":
        values = block_diag(self.values, np.eye(columns.shape[1]))
        return LowRankMatrix(self.own, np.hstack([self.vectors, columns]), values)

    def submatrix(self, indices: Indices) -> Floats:
        return np.diag(self.own[indices]) + self.vectors[indices] @ self.values @ self.vectors[indices].T

    def quadratic_forms(self, rows: Any) -> Floats:
        along = rows @ self.vectors
        return np.asarray(rows**2 @ self.own + np.einsum("ij,ij->i", along @ self.values, along))

    def log_determinant(self) -> float:
        """Over the parameters whose diagonal entry is positive."""
        scale, _, core = self.reduced(self.diagonal() <= 0)
        return float(np.linalg.slogdet(core)[1] - 2 * np.log(scale[scale > 0]).sum())

    def reduced(self, pinned: Mask) -> tuple[Floats, Floats, Floats]:
        """Units, an orthonormal basis and a small matrix, for the parameters that are not pinned.

        In those units this is the small matrix within the basis, and the unit matrix across it.
        """
        scaled = ~pinned & (self.own > _WEAK * abs(self.diagonal()))
        scale, single = np.where(pinned, 0.0, np.where(scaled, self.own, 1.0) ** -0.5), ~(scaled | pinned)
        mixed, along = qr(self.vectors[scaled] * scale[scaled, None], mode="economic", check_finite=False)
        along, count = np.vstack([self.vectors[single], along]), np.count_nonzero(single)
        basis = np.zeros((len(self), len(along)))
        basis[single, np.arange(count)], basis[scaled, count:] = 1.0, mixed
        return scale, basis, along @ self.values @ along.T + np.diag(np.append(self.own[single], [1] * mixed.shape[1]))
