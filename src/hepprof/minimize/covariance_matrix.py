"""A covariance matrix that is kept in factors, since one of 20,000 parameters would fill the memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import check_choice
from hepprof.minimize.local.metric import Inverse

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A compressed sparse row matrix as plain arrays, which can be saved."""

    values: Floats
    columns: Indices
    starts: Indices

    @classmethod
    def of(cls, matrix: "csr_array") -> "SparseRows":
        return cls(matrix.data, matrix.indices.astype(np.intp), matrix.indptr.astype(np.intp))


@dataclass(frozen=True, eq=False, repr=False)
class Covariance:
    """The covariance of a fit's parameters.

    `covariance["a", "b"]` is one entry, `covariance["a"]` a row, and `covariance[["a", "b"]]` the block of those
    parameters; two lists give its rows and columns. `np.asarray(covariance)` is the whole matrix.
    Only what is asked for is computed, so all but the last are quick for a model of any size.

    Attributes:
        names: The parameters, in the order of the rows.

    Examples:
        >>> a, b = hp.Parameter("a", 0.0), hp.Parameter("b", 0.0)
        >>> covariance = hp.fit(hp.Model([hp.Term("t", a**2 / 2 + (b - a) ** 2 / 2)])).covariance
        >>> covariance.of(["a", "b"]).round(3).tolist()
        [[1.0, 1.0], [1.0, 2.0]]
    """

    names: tuple[str, ...]
    # The first parameters are the outer ones. The rest belong to one bin each, and follow those with these slopes.
    # With the outer ones held, their covariance is `diag(variances) - coupling couplingᵀ` within each bin.
    _outer: Inverse
    _slopes: Floats | SparseRows
    _variances_if_held: Floats
    _coupling: Floats
    _bins: Indices

    @classmethod
    def of_matrix(cls, names: Sequence[str], matrix: Floats, variances: Sequence[float] | Floats = ()) -> "Covariance":
        """A covariance from plain numbers.

        Args:
            names: All parameters.
            matrix: The covariance of the first of them.
            variances: The variances of the rest, which are independent.
        """
        count = len(variances)
        slopes = np.zeros((count, len(matrix)))
        return cls(tuple(names), matrix, slopes, np.array(variances, dtype=float), np.zeros(count), np.arange(count))

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the whole matrix."""
        return len(self.names), len(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Covariance of {len(self.names)} parameters>"

    def __getitem__(self, key: Any) -> Any:
        keys = key if type(key) is tuple else (key,)
        rows, columns = ([k] if isinstance(k, str) else k for k in (keys[0], keys[-1]))
        if list in map(type, keys) and all(type(k) is list and set(map(type, k)) == {str} for k in (rows, columns)):
            block = self.of([*rows, *columns])[: len(rows), len(rows) :]
            return block[0] if isinstance(keys[0], str) else block[:, 0] if isinstance(keys[-1], str) else block
        first, *rest = (self._index(k) if isinstance(k, str) else k for k in keys)
        if isinstance(first, int):
            return self.column(range(len(self))[first])[tuple(rest)]
        return np.asarray(self)[(first, *rest)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self._block(np.arange(len(self.names)))

    def of(self, names: Sequence[str]) -> Floats:
        """The covariance matrix of some parameters.

        Args:
            names: The parameters, in the order of the rows.
        """
        return self._block(np.array([self._index(name) for name in names], dtype=np.intp))

    def correlation(self, names: Sequence[str] | None = None) -> Floats:
        """The correlation matrix. It is 0 where a variance is 0.

        Args:
            names: The parameters, in the order of the rows; by default all.
        """
        matrix = self.of(self.names if names is None else names)
        errors = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
        return matrix / errors / errors[:, None]

    def variances(self) -> Floats:
        """The diagonal, in the order of `names`."""
        return np.array(self._variances if len(self._bins) else self._outer.diagonal())

    def column(self, index: int) -> Floats:
        """The covariance of one parameter with every parameter.

        Args:
            index: Its position in `names`.
        """
        outer, own = self._with_outer(index), index - len(self._outer)
        local = self._slope_rows @ outer
        if own >= 0:
            local -= (self._bins == self._bins[own]) * self._coupling * self._coupling[own]
            local[own] += self._variances_if_held[own]
        return np.concatenate([outer, local])

    def propagated(self, slopes: "csr_array") -> Floats:
        """The variances of quantities that depend on the parameters, to first order.

        Args:
            slopes: A SciPy sparse array with a row of derivatives for each quantity, in the order of `names`.
        """
        from scipy.sparse import csr_array

        size, count = len(self._outer), len(self._bins)
        local = slopes[:, size:]
        by_bin = csr_array(
            (self._coupling, (np.arange(count), self._bins)), shape=(count, self._bins.max(initial=0) + 1)
        )
        through: Any = slopes[:, :size] + local @ self._slope_rows
        scatter: Floats = local.power(2) @ self._variances_if_held - (local @ by_bin).power(2).sum(axis=1)
        return self._quadratic_forms(through) + scatter

    def log_determinant(self) -> float:
        """The logarithm of the determinant, over the parameters that have a variance."""
        if not isinstance(self._outer, np.ndarray):
            outer = self._outer.log_determinant()
        else:
            free = np.flatnonzero(self._outer.diagonal() > 0)
            outer = np.linalg.slogdet(self._outer[np.ix_(free, free)])[1]
        varied = self._variances_if_held > 0
        coupled = np.bincount(self._bins[varied], self._coupling[varied] ** 2 / self._variances_if_held[varied])
        return float(outer + np.log(self._variances_if_held[varied]).sum() + np.log1p(-coupled).sum())

    @cached_property
    def _variances(self) -> Floats:
        local = self._quadratic_forms(self._slope_rows) + self._variances_if_held - self._coupling**2
        return np.concatenate([self._outer.diagonal(), local])

    @cached_property
    def _slope_rows(self) -> "Floats | csr_array":
        if not isinstance(rows := self._slopes, SparseRows):
            return rows
        from scipy.sparse import csr_array

        matrix = csr_array((rows.values, rows.columns, rows.starts), shape=(len(self._bins), len(self._outer)))
        matrix.check_format()  # they may come from a file
        return matrix

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _index(self, name: str) -> int:
        check_choice("parameter", name, self._position)
        return self._position[name]

    def _with_outer(self, index: int) -> Floats:
        size = len(self._outer)
        return self._outer[index] if index < size else self._outer @ _dense(self._slope_rows[[index - size]])[0]

    def _quadratic_forms(self, rows: "Floats | csr_array") -> Floats:
        """The variance of each row's sum over the outer parameters."""
        if not isinstance(self._outer, np.ndarray):
            return self._outer.quadratic_forms(rows)
        rows, size = _dense(rows), len(self._outer)
        return np.asarray(np.einsum("ij,ij->i", rows @ self._outer.reshape(size, size), rows))

    def _block(self, indices: Indices) -> Floats:
        size = len(self._outer)
        is_local = indices >= size
        rows, local = is_local.nonzero()[0], indices[is_local] - size
        slopes, kept = self._slope_rows[local], indices[~is_local]
        # Only the outer parameters that these are, or that they follow.
        used = np.union1d(
            kept, np.flatnonzero(slopes.any(axis=0)) if isinstance(slopes, np.ndarray) else slopes.indices
        )
        if not isinstance(self._outer, np.ndarray):
            outer = self._outer.submatrix(used)
        else:
            outer = self._outer.reshape(size, size)[np.ix_(used, used)]
        slopes, places = _dense(slopes[:, used]), np.searchsorted(used, kept)
        with_outer, matrix = np.empty((len(indices), len(used))), np.empty((len(indices), len(indices)))
        with_outer[~is_local], with_outer[rows] = outer[places], slopes @ outer
        matrix[~is_local], matrix[rows] = with_outer[:, places].T, slopes @ with_outer.T
        first, second = (self._bins[local, None] == self._bins[local]).nonzero()
        own = np.where(local[first] == local[second], self._variances_if_held[local[first]], 0.0)
        matrix[rows[first], rows[second]] += own - self._coupling[local[first]] * self._coupling[local[second]]
        return (matrix + matrix.T) / 2


def _dense(rows: "Floats | csr_array") -> Floats:
    return rows if isinstance(rows, np.ndarray) else np.asarray(rows.toarray())
