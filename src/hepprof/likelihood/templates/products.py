"""Matrix products for the kernel: plain loops where they are small, BLAS where they are large."""

import ctypes
import math
from functools import cache
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.formula.compile.jit import array_at, call_fortran, helper

RANK = 384  # the most rows in one rank-k update
_PLAIN, _TRANSPOSED, _UPPER = b"NTU"
_LARGE_MATRIX, _LARGE_PRODUCT = 50_000, 3_000  # the numbers of multiplications at which BLAS is quicker


@cache
def blas_address(name: str) -> int:
    from scipy.linalg import cython_blas

    capsule, api = vars(cython_blas)["__pyx_capi__"][name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    return int(pointer(capsule, label))


@helper
def multiply(gemv: int, matrix: Floats, transposed: bool, vector: Floats, out: Floats) -> None:
    """The matrix, or its transpose, times the vector."""
    rows, columns = matrix.shape
    if gemv and rows * columns > _LARGE_MATRIX:
        form = _PLAIN if transposed else _TRANSPOSED  # Fortran sees the transpose
        call_fortran(gemv, (form, columns, rows, 1.0, matrix, columns, vector, 1, 0.0, out, 1))
    elif transposed:
        for i in range(rows):
            weight = vector[i]
            for k in range(columns):
                out[k] = (out[k] if i else 0.0) + weight * matrix[i, k]
    else:
        for i in range(rows):
            total = 0.0
            for k in range(columns):
                total += matrix[i, k] * vector[k]
            out[i] = total


@helper
def add_products(syrk: int, work: Any, rows: Floats, weights: Floats, half: Floats) -> None:
    """Add half of `sum(weight * row rowᵀ)` to `half`, at the `places` of the `Work`."""
    places, used = work.places, work.used
    count, width = rows.shape
    if not syrk or count * width * width < _LARGE_PRODUCT:
        for r in range(count):
            for i in range(width if weights[r] else 0):
                weight = 0.5 * weights[r] * rows[r, i]
                for j in range(width if weight else 0):
                    half[np.uint64(places[i]), np.uint64(places[j])] += weight * rows[r, j]
        return
    size = 0
    for i in range(width):  # a column of zeros is left out
        for r in range(count):
            if rows[r, i] != 0 and weights[r] != 0:
                used[size] = i
                size += 1
                break
    scaled = array_at(work.scaled.ctypes.data, (min(count, RANK), size), np.float64)
    product, kept = array_at(work.product.ctypes.data, (size, size), np.float64), 0.0
    for sign in (1.0, -1.0):
        rank = 0
        for r in range(count if size else 0):
            if not sign * weights[r] <= 0:
                root = math.sqrt(abs(weights[r]))
                line, row = scaled[rank], rows[r]
                for i in range(size if size == width else 0):
                    line[i] = root * row[i]
                for i in range(0 if size == width else size):
                    line[i] = root * row[np.uint64(used[i])]
                rank += 1
            if rank == RANK or (rank and r == count - 1):
                call_fortran(syrk, (_UPPER, _PLAIN, size, rank, sign, scaled, size, kept, product, size))
                rank, kept = 0, 1.0
    for i in range(size):
        used[i] = places[used[i]]
        product[i, i] *= 0.5
        for j in range(i + 1):
            half[np.uint64(used[i]), np.uint64(used[j])] += product[i, j]
