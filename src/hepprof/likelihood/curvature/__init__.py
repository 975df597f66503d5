"""The matrix of second derivatives of -ln L: a plain array or, for a large model, blocks or a low rank.

Code that reads a `Curvature` uses only what all forms have: `diagonal()`, `[index]` for a column, `@ vector`,
`any(axis=0)`, `copy()` and `len`. It changes one through the functions here, and factorises it with
`minimize.local.metric`. `np.asarray` gives the whole matrix, which for a large model fills the memory.
"""

import math
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.formula.compile.threads import in_order
from hepprof.likelihood.curvature.blocks import BlockMatrix
from hepprof.likelihood.curvature.low_rank import LowRankMatrix
from hepprof.likelihood.curvature.pattern import LARGE as LARGE
from hepprof.likelihood.curvature.pattern import BlockPattern as BlockPattern
from hepprof.likelihood.curvature.pattern import block_pattern as block_pattern

Curvature: TypeAlias = Floats | BlockMatrix | LowRankMatrix
_STRETCH = 2**20  # numbers


def zeros(*shape: int) -> Floats:
    """`np.zeros`, written by all threads if it is large: the first touch of new memory is much of a large fit."""
    array, size = np.zeros(shape), math.prod(shape)
    if size > _STRETCH:
        in_order(lambda start: array.reshape(-1)[start : start + _STRETCH].fill(0.0), range(0, size, _STRETCH))
    return array


def zero_curvature(size: int, pattern: BlockPattern | None) -> Curvature:
    """An empty curvature: dense if there is no pattern."""
    return np.zeros((size, size)) if pattern is None else BlockMatrix(pattern, np.zeros(pattern.entries))


def add_block(curvature: Curvature, matrix: Floats, indices: Indices) -> None:
    """Add a symmetric matrix over distinct parameters, in any order, that lie within one of the declared blocks."""
    if not isinstance(curvature, np.ndarray):
        curvature.add(matrix, indices)
    elif len(indices) < 32:
        curvature.reshape(-1)[_flat_places(indices.tobytes(), len(curvature))] += matrix.reshape(-1)
    else:
        curvature[np.ix_(indices, indices)] += matrix


def add_diagonal(curvature: Curvature, values: Floats) -> None:
    """Add one number for each parameter to the diagonal."""
    if not isinstance(curvature, np.ndarray):
        curvature.add_diagonal(values)
    else:
        curvature.ravel(order="K")[:: len(values) + 1] += values


def clear_parameter(curvature: Curvature, index: int) -> None:
    """Set a parameter's row and column to zero."""
    if not isinstance(curvature, np.ndarray):
        curvature.clear(index)
    else:
        curvature[index] = curvature[:, index] = 0.0


def entries(curvature: Curvature) -> Floats:
    """The stored numbers, to test or change one by one in place."""
    return curvature if isinstance(curvature, np.ndarray) else curvature.values


def submatrix(curvature: Curvature, indices: Indices) -> Floats:
    """A dense copy of the rows and columns of some parameters."""
    if not isinstance(curvature, np.ndarray):
        return curvature.submatrix(indices)
    return curvature.take(indices, 0).take(indices, 1)


@lru_cache(maxsize=1024)
def _flat_places(indices: bytes, size: int) -> Indices:
    """Indexing a small matrix by rows and columns is several times slower than by these."""
    positions = np.frombuffer(indices, dtype=np.intp)
    return (positions[:, None] * size + positions).reshape(-1)
