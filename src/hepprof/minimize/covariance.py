"""The covariance at a minimum, from the exact curvature."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Mask
from hepprof.errors import check_choice
from hepprof.likelihood.evaluation import FISHER, HESSIAN, Evaluation, LocalResponse
from hepprof.minimize.local.local import KINK, Minimum
from hepprof.minimize.local.metric import EigenMetric, Metric, cholesky_metric

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Where correlations raise a variance by more than this, what is left of the gradient may pose as curvature.
_SUSPECT_INFLATION = 1e3
_ROUNDING = 1e-20


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance matrix: `covariance["a", "b"]`, `covariance[0, 1]`, or `np.asarray(covariance)`.

    It is kept in factors, because thousands of per-bin parameters would fill the memory: `outer` for the
    first parameters, and a `LocalResponse` for the rest.
    """

    names: tuple[str, ...]
    outer: Floats
    slopes: Floats
    freedom: Floats
    coupling: Floats
    bins: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.names), len(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) == 2 and all(isinstance(name, str) for name in keys):
            return float(self.of(keys)[0, 1])
        return np.asarray(self)[tuple(self._index(k) if isinstance(k, str) else k for k in keys)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self._block(np.arange(len(self.names)))

    def of(self, names: Sequence[str]) -> Floats:
        """The matrix of just these parameters."""
        return self._block(np.array([self._index(name) for name in names], dtype=np.intp))

    def correlation(self, names: Sequence[str] | None = None) -> Floats:
        """The correlation matrix of the named parameters, or of all. It is 0 where a variance is 0."""
        matrix = self.of(self.names if names is None else names)
        errors = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
        return matrix / errors / errors[:, None]

    def variances(self) -> Floats:
        local = np.einsum("ij,ij->i", self.slopes @ self.outer, self.slopes)
        return np.concatenate([self.outer.diagonal(), local + self.freedom - self.coupling**2])

    def column(self, index: int) -> Floats:
        """The covariance of one parameter with every parameter."""
        outer, own = self.with_outer(index), index - len(self.outer)
        local = self.slopes @ outer
        if own >= 0:
            local -= (self.bins == self.bins[own]) * self.coupling * self.coupling[own]
            local[own] += self.freedom[own]
        return np.concatenate([outer, local])

    def with_outer(self, index: int) -> Floats:
        """The covariance of any one parameter with the outer ones."""
        size = len(self.outer)
        row: Floats = self.outer[index] if index < size else self.slopes[index - size] @ self.outer
        return row

    def propagated(self, slopes: "csr_array") -> Floats:
        """The variance of each quantity that has a row of derivatives, by `names`, in `slopes`."""
        from scipy.sparse import csr_array

        size, count = len(self.outer), len(self.bins)
        local = slopes[:, size:]
        through = slopes[:, :size].toarray() + local @ self.slopes
        by_bin = csr_array((self.coupling, (np.arange(count), self.bins)), shape=(count, self.bins.max(initial=0) + 1))
        scatter = local.power(2) @ self.freedom - (local @ by_bin).power(2).sum(axis=1)
        variances: Floats = np.einsum("ij,ij->i", through @ self.outer.reshape(size, size), through) + scatter
        return variances

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _index(self, name: str) -> int:
        check_choice("parameter", name, self._position)
        return self._position[name]

    def _block(self, indices: Indices) -> Floats:
        size = len(self.outer)
        is_local = indices >= size
        rows, local = is_local.nonzero()[0], indices[is_local] - size
        through = np.zeros((len(indices), size))
        through[~is_local, indices[~is_local]] = 1.0
        through[rows] = self.slopes[local]
        matrix: Floats = through @ self.outer @ through.T
        first, second = (self.bins[local, None] == self.bins[local]).nonzero()
        own = np.where(local[first] == local[second], self.freedom[local[first]], 0.0)
        matrix[rows[first], rows[second]] += own - self.coupling[local[first]] * self.coupling[local[second]]
        return matrix


class Uncertainty(NamedTuple):
    """The covariance leaves out what is `at_bound`, and the `flat` directions (each a list of positions).

    It is `approximate`, from the Fisher information, at a kink, where there is no second derivative.
    `inverse_curvature` tells how the minimum follows a pull; only weighted events make the covariance differ.
    """

    point: Evaluation
    covariance: Covariance
    at_bound: Mask
    flat: list[Indices]
    approximate: bool
    inverse_curvature: Covariance


def uncertainty(minimum: Minimum) -> Uncertainty:
    problem, likelihood = minimum.problem, minimum.problem.likelihood
    point = problem.evaluate(minimum.x, HESSIAN)
    x = point.x[: point.size]
    kinked = likelihood.templates.kinked if likelihood.templates else np.empty(0, dtype=np.intp)
    at_kink = bool(((abs(x[kinked]) == KINK) & ~problem.held[kinked]).any())
    metric: Metric | None = cholesky_metric(point.curvature, problem.pinned(point))
    inverse = metric.inverse() if metric else None
    if not at_kink and (
        inverse is None or (inverse.diagonal() * point.curvature.diagonal()).max() > _SUSPECT_INFLATION
    ):
        point = _polished(minimum, point)
        metric = cholesky_metric(point.curvature, problem.pinned(point))
        inverse = metric.inverse() if metric else None
    pinned = problem.pinned(point)
    if metric is None:
        metric = EigenMetric(point.curvature, pinned)
    if approximate := at_kink or metric.downhill is not None:
        metric, inverse = EigenMetric(problem.evaluate(point.x, FISHER).curvature, pinned), None
    response = LocalResponse(np.empty((0, point.size)), np.empty(0), np.empty(0), np.empty(0, dtype=np.intp))
    if likelihood.templates is not None and len(problem.profiled):
        response = likelihood.templates.local_response(point, likelihood.data.parts[0])
    inverse = metric.inverse() if inverse is None else inverse
    covariance = inverse_curvature = Covariance(likelihood.names, inverse, *response)
    if (excess := likelihood.excess_score_covariance(point.x)) is not None:
        covariance = Covariance(likelihood.names, inverse + inverse @ excess @ inverse, *response)
    at_bound = np.concatenate([pinned & ~problem.held, problem.profiled & (response.freedom == 0)])
    flat = _groups(metric.flat) if isinstance(metric, EigenMetric) else []
    return Uncertainty(point, covariance, at_bound, flat, approximate, inverse_curvature)


def measured_directions(minimum: Minimum, pinned: Mask) -> int:
    """In how many directions of the outer parameters, the pinned ones aside, the likelihood is not flat."""
    curvature = minimum.problem.evaluate(minimum.x, FISHER).curvature
    # A parameter that cancels, as in n / n, keeps a curvature made of rounding errors.
    inert = abs(curvature.diagonal()) * np.maximum(minimum.x[: len(pinned)] ** 2, 1) < _ROUNDING
    return EigenMetric(curvature, pinned | inert).dimension


def _polished(minimum: Minimum, point: Evaluation) -> Evaluation:
    """Full Newton steps, judged by the gradient, since the value no longer shows the difference."""
    problem = minimum.problem
    for _ in range(3):
        whitened = minimum.metric.whiten(point.gradient[: point.size])
        if whitened @ whitened < 1e-22:
            break
        closer = problem.evaluate(problem.moved(point.x, -minimum.metric.step(whitened)), HESSIAN)
        left = minimum.metric.whiten(closer.gradient[: point.size])
        if not (left @ left < whitened @ whitened and closer.value < point.value + 1e-9):
            break
        point = closer
    return point


def _groups(flat: Floats) -> list[Indices]:
    """The sets of parameters that flat directions tie together."""
    tied = abs(flat @ flat.T) > 1e-8
    groups: list[set[int]] = []
    for index in tied.diagonal().nonzero()[0]:
        members = set(tied[index].nonzero()[0].tolist())
        touching = [group for group in groups if group & members]
        groups = [group for group in groups if not group & members] + [members.union(*touching)]
    return [np.array(sorted(group)) for group in groups]
