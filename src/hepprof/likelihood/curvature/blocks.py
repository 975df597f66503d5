"""A sparse symmetric matrix, stored as the panels of a `BlockPattern`."""

from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.likelihood.curvature.pattern import BlockPattern


@cache
def kernels() -> ModuleType:
    """Imported on first use, since a small model of shapes does not load numba."""
    from hepprof.likelihood.curvature import kernels

    return kernels


def unit_vector(size: int, index: int | np.integer[Any]) -> Floats:
    vector = np.zeros(size)
    vector[index] = 1.0
    return vector


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """It reads like a NumPy array, as far as `likelihood.curvature` promises."""

    pattern: BlockPattern
    values: Floats

    __array_ufunc__ = None  # so that arithmetic with an array cannot quietly make it dense

    def __len__(self) -> int:
        return self.pattern.size

    def __matmul__(self, vector: Floats) -> Floats:
        product = np.zeros(len(self))
        kernels().multiply(*self.pattern.tables, self.values, np.array(vector, dtype=np.float64), product)
        return product

    __rmatmul__ = __matmul__

    def __getitem__(self, index: int) -> Floats:
        return self @ unit_vector(len(self), index)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self.submatrix(np.arange(len(self)))

    def diagonal(self) -> Floats:
        return self.values[self.pattern.diagonal]

    def any(self, axis: int) -> Mask:
        """Whether each parameter has an entry that is not zero."""
        return (BlockMatrix(self.pattern, abs(self.values)) @ np.ones(len(self))).astype(bool)

    def copy(self) -> "BlockMatrix":
        return BlockMatrix(self.pattern, self.values.copy())

    def add(self, values: Floats, indices: Indices, starts: Indices) -> None:
        """Add symmetric blocks, given as for `add_blocks`."""
        indices, starts = indices.astype(np.intp, copy=False), starts.astype(np.intp, copy=False)
        if not kernels().scatter(*self.pattern.tables, self.values, values, indices, starts):
            raise AssertionError("a term couples parameters that it did not declare as a block")

    def submatrix(self, indices: Indices, absent: float = 0.0) -> Floats:
        """A dense copy of some rows and columns, with `absent` for the entries that are not stored."""
        matrix = np.full((len(indices), len(indices)), absent)
        kernels().gather(*self.pattern.tables, self.values, indices.astype(np.intp), matrix)
        return matrix
