"""A sparse symmetric matrix, stored as the panels of a `BlockPattern`."""

from abc import ABC, abstractmethod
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


class Unformed(ABC):
    """A symmetric matrix that is never formed, but reads like a NumPy array."""

    __array_ufunc__ = None  # so that arithmetic with an array cannot quietly make it dense

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __matmul__(self, vector: Floats) -> Floats: ...

    @abstractmethod
    def submatrix(self, indices: Indices) -> Floats:
        """A dense copy of some rows and columns."""

    def __rmatmul__(self, vector: Floats) -> Floats:
        return self @ vector

    def __getitem__(self, index: int) -> Floats:
        return self @ unit_vector(len(self), index)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self.submatrix(np.arange(len(self)))


@dataclass(frozen=True, eq=False)
class BlockMatrix(Unformed):
    pattern: BlockPattern
    values: Floats

    def __len__(self) -> int:
        return self.pattern.size

    def __matmul__(self, vector: Floats) -> Floats:
        product = np.zeros(len(self))
        kernels().multiply(*self.pattern.tables, self.values, np.array(vector, dtype=np.float64), product)
        return product

    def diagonal(self) -> Floats:
        return self.values[self.pattern.diagonal]

    def any(self, axis: int) -> Mask:
        """Whether each parameter has an entry that is not zero."""
        return (BlockMatrix(self.pattern, abs(self.values)) @ np.ones(len(self))).astype(bool)

    def copy(self) -> "BlockMatrix":
        return BlockMatrix(self.pattern, self.values.copy())

    def add_diagonal(self, values: Floats) -> None:
        self.values[self.pattern.diagonal] += values

    def clear(self, index: int) -> None:
        self.values[self.pattern.places_of(index)] = 0.0

    def add(self, matrix: Floats, indices: Indices) -> None:
        if not kernels().scatter(*self.pattern.tables, self.values, matrix.reshape(-1), indices.astype(np.intp)):
            raise AssertionError("a term couples parameters that it did not declare as a block")

    def submatrix(self, indices: Indices, absent: float = 0.0) -> Floats:
        """A dense copy of some rows and columns, with `absent` for the entries that are not stored."""
        matrix = np.full((len(indices), len(indices)), absent)
        kernels().gather(*self.pattern.tables, self.values, indices.astype(np.intp), matrix)
        return matrix
