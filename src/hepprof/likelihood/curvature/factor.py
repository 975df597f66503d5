"""Factorising a `BlockMatrix`: each group is eliminated in turn, and leaves its Schur complement to the later ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.curvature.blocks import BlockMatrix, Unformed, kernels, unit_vector
from hepprof.likelihood.curvature.pattern import BlockPattern


@dataclass(frozen=True, eq=False)
class BlockFactor:
    """A root of the inverse of a block matrix.

    With A a group's block once the earlier groups are eliminated, and B its coupling to later ones, its panel holds
    W and W B, where W A Wᵀ is the unit matrix. Each row of W is a whitened coordinate, kept at the position of one of
    the group's parameters. Rows of zeros stand for directions that are left out.
    """

    pattern: BlockPattern
    values: Floats

    def __post_init__(self) -> None:
        if self.values.shape != (self.pattern.entries,):
            raise ValueError("the blocks of a matrix do not fit together")

    def whiten(self, gradient: Floats) -> Floats:
        whitened = np.array(gradient, dtype=np.float64).reshape(self.pattern.size)
        kernels().forward(*self.pattern.tables, self.values, whitened)
        return whitened

    def step(self, whitened: Floats) -> Floats:
        step = np.array(whitened, dtype=np.float64).reshape(self.pattern.size)
        kernels().backward(*self.pattern.tables, self.values, step)
        return step

    def solve(self, vector: Floats) -> Floats:
        return self.step(self.whiten(vector))

    @cached_property
    def selected_inverse(self) -> BlockMatrix:
        """The entries of the inverse that the pattern has places for (Takahashi's recurrence)."""
        pattern = self.pattern
        inverse = BlockMatrix(pattern, np.empty(pattern.entries))
        for group in reversed(range(len(pattern.own))):
            own, later = pattern.front(group)
            panel, target, count = pattern.panel(self.values, group), pattern.panel(inverse.values, group), len(own)
            root = np.ascontiguousarray(panel[:, :count])
            response = root.T @ panel[:, count:]
            target[:, count:] = -(response @ inverse.submatrix(later))
            target[:, :count] = root.T @ root - target[:, count:] @ response.T
        return inverse


@dataclass(frozen=True, eq=False)
class BlockInverse(Unformed):
    """The inverse of a block matrix, plus `update updateᵀ`."""

    factor: BlockFactor
    update: Floats

    def __len__(self) -> int:
        return self.factor.pattern.size

    def __matmul__(self, vector: Floats) -> Floats:
        return np.asarray(self.factor.solve(vector) + self.update @ (vector @ self.update))

    def plus_squares(self, columns: Floats) -> "BlockInverse":
        return BlockInverse(self.factor, np.hstack([self.update, columns]))

    def submatrix(self, indices: Indices) -> Floats:
        """A dense copy of some rows and columns. Within one block it needs no solve."""
        matrix = self.factor.selected_inverse.submatrix(indices, absent=np.nan)
        for row in np.flatnonzero(np.isnan(matrix).any(axis=1)):
            matrix[row] = self.factor.solve(unit_vector(len(self), indices[row]))[indices]
        return np.asarray(matrix + self.update[indices] @ self.update[indices].T)

    def diagonal(self) -> Floats:
        return np.asarray(self.factor.selected_inverse.diagonal() + (self.update**2).sum(axis=1))

    def quadratic_forms(self, rows: Any) -> Floats:
        """`row @ self @ row` for each row of a dense or sparse matrix. One that stays within a block needs no solve."""
        from scipy.sparse import csr_array

        rows, inverse = csr_array(rows), self.factor.selected_inverse
        rows.sum_duplicates()
        forms, starts, widest = np.empty(rows.shape[0]), rows.indptr, np.diff(inverse.pattern.starts).max()
        for _, group in groupby(range(len(forms)), lambda row: rows.indices[starts[row] : starts[row + 1]].tobytes()):
            run = list(group)
            used = rows.indices[starts[run[0]] : starts[run[0] + 1]]
            slopes = rows.data[starts[run[0]] : starts[run[-1] + 1]].reshape(len(run), len(used))
            if len(used) <= widest and not np.isnan(block := inverse.submatrix(used, absent=np.nan)).any():
                forms[run] = (slopes @ block * slopes).sum(axis=1)
            else:
                forms[run] = [(self.factor.whiten(rows[[row]].toarray()[0]) ** 2).sum() for row in run]
        return np.asarray(forms + ((rows @ self.update) ** 2).sum(axis=1))

    def log_determinant(self) -> float:
        """Without the update, and over the parameters that are not left out."""
        pattern, total = self.factor.pattern, 0.0
        for group, count in enumerate(pattern.own):
            root = pattern.panel(self.factor.values, group)[:, :count]
            root = root[root.any(axis=1)]
            total += np.linalg.slogdet(root @ root.T)[1]
        return float(total)


def factorise(matrix: BlockMatrix, inverse_root: Callable[[Floats, Indices], Floats | None]) -> BlockFactor | None:
    """Turn the matrix into its factor, in place. `inverse_root` gives W from A and its parameters, or gives up."""
    pattern = matrix.pattern
    for group in range(len(pattern.own)):
        own, later = pattern.front(group)
        panel, count = pattern.panel(matrix.values, group), len(own)
        if (root := inverse_root(panel[:, :count], own)) is None:
            return None
        panel[:, :count] = root
        if len(later):
            panel[:, count:] = coupling = root @ panel[:, count:]
            matrix.add(-coupling.T @ coupling, later)
    return BlockFactor(pattern, matrix.values)
