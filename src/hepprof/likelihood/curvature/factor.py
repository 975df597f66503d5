"""Factorising a `BlockMatrix`: each group is eliminated in turn, and leaves its Schur complement to the later ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.curvature.blocks import BlockMatrix, kernels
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

    def whiten(self, gradient: Floats) -> Floats:
        whitened = np.array(gradient, dtype=np.float64)
        kernels().forward(*self.pattern.tables, self.values, whitened)
        return whitened

    def step(self, whitened: Floats) -> Floats:
        step = np.array(whitened, dtype=np.float64)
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
            matrix.add((-coupling.T @ coupling).reshape(-1), later, np.array([0, len(later)]))
    return BlockFactor(pattern, matrix.values)
