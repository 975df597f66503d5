"""Arrays and histograms of any library, checked and copied into one form."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.model.first_fit import FirstFit

HistogramLike = Any  # numbers in any shape, what numpy.histogram returns, or a histogram that follows UHI


@dataclass(frozen=True, eq=False)
class Axis:
    """The bins along one dimension. `categories` names the bins of an axis that is not numeric."""

    edges: Floats
    label: str = ""
    categories: tuple[str, ...] = ()

    def matches(self, other: "Axis") -> bool:
        if self is other:  # the histograms of a file share theirs
            return True
        if self.categories != other.categories or len(self.edges) != len(other.edges):
            return False
        # Edges that went through a 32-bit float still match.
        tolerance = 1e-4 * np.diff(self.edges).min()
        return bool(np.allclose(self.edges, other.edges, rtol=2e-7, atol=tolerance))


@dataclass(frozen=True, eq=False)
class Histogram:
    """Bin contents. Plain arrays have no axes; `outside` is what underflow and overflow held.

    `first_fit` is what sums of sWeights owe to the fit that they came from.
    """

    values: Floats
    variances: Floats | None = None
    axes: tuple[Axis, ...] | None = None
    outside: float = 0.0
    first_fit: FirstFit | None = None


class SummedSWeights(np.ndarray[Any, np.dtype[np.float64]]):
    """The contents that NumPy's histograms give for sWeights. As long as they are unchanged, they have variances."""

    made_as: Histogram | None = None


def _contents(source: Any, what: str) -> Histogram:
    values = float_array(source, what)
    if not isinstance(source, SummedSWeights):
        return Histogram(values)
    if source.made_as is None or not np.array_equal(source.made_as.values, values):
        raise ModelError(
            f"{what} are sums of sWeights that were changed since, so their errors are unknown; scale, cut or join "
            "the weights before np.histogram. np.array(contents) makes plain counts of them"
        )
    return source.made_as


def float_array(values: Any, what: str, copy: bool = True) -> Floats:
    """A read-only float64 array with at least one dimension and only finite entries. Only a `copy` may be kept."""
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise ModelError(f"{what} has masked entries; fill or remove them first")
    try:
        given = np.asarray(values)
        if given.dtype.kind not in "biufO":
            raise TypeError
        array = np.array(given if copy else given.view(), dtype=np.float64, ndmin=1, order="C", copy=copy or None)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"{what} must be an array of numbers, not {_brief(values)}") from None
    if array.size == 0:
        raise ModelError(f"{what} is empty")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        index = int(np.flatnonzero(~np.isfinite(array))[0])
        raise ModelError(f"{what} holds {array.flat[index]} in {bin_name(index, array.shape)}")
    array.flags.writeable = False
    return array


def checked_edges(edges: Any, what: str) -> Floats:
    array = float_array(edges, f"the edges of {what}")
    if array.ndim != 1 or len(array) < 2 or (np.diff(array) <= 0).any():
        raise ModelError(f"the edges of {what} must be a rising list of at least two numbers")
    return array


def non_negative(values: Floats, what: str) -> Floats:
    if np.count_nonzero(values < 0):
        index = int(np.flatnonzero(values < 0)[0])
        raise ModelError(f"{what} cannot be negative, but {bin_name(index, values.shape)} holds {values.flat[index]:g}")
    return values


def bin_name(index: int, shape: tuple[int, ...]) -> str:
    """A bin as users address it, counted from 0."""
    return f"bin {index}" if len(shape) == 1 else f"bin {tuple(map(int, np.unravel_index(index, shape)))}"


def has_axes(source: HistogramLike) -> bool:
    """Whether it brings its own bin edges."""
    return _is_counts_and_edges(source) or (hasattr(source, "axes") and hasattr(source, "variances"))


def _is_counts_and_edges(source: HistogramLike) -> bool:
    is_pair = isinstance(source, tuple) and len(source) == 2
    return is_pair and all(isinstance(s, Sized) and np.iterable(s) for s in source) and len(source[0]) < len(source[1])


def as_histogram(source: HistogramLike, what: str) -> Histogram:
    """The contents of an array, of the pair from `numpy.histogram`, or of anything that follows the UHI protocol."""
    if isinstance(source, Histogram):
        return source
    if type(source) is np.ndarray:
        return Histogram(float_array(source, what))
    if _is_counts_and_edges(source):
        contents, edges = _contents(source[0], what), checked_edges(source[1], what)
        if contents.values.shape != (len(edges) - 1,):
            raise ModelError(f"{what} has {len(edges)} edges for counts of shape {contents.values.shape}")
        return replace(contents, axes=(Axis(edges),))
    if not has_axes(source):
        return _contents(source, what)
    if source.kind != "COUNT":
        raise ModelError(f"{what} is a profile of means, not a histogram of counts")
    values, variances = float_array(source.values(), what), source.variances()
    if variances is not None:
        # A histogram that keeps no squared weights reports its contents, negative ones too.
        variances = float_array(np.abs(variances), f"the variance of {what}")
    try:
        outside = float(np.nansum(source.values(flow=True), dtype=float) - values.sum())
    except TypeError:  # flow bins are not part of the protocol
        outside = 0.0
    negligible = abs(outside) <= 1e-12 * abs(values).sum()
    return Histogram(values, variances, tuple(map(_axis, source.axes)), 0.0 if negligible else outside)


def _axis(axis: Any) -> Axis:
    title = axis.member("fTitle") if hasattr(axis, "member") else getattr(axis, "label", "")
    if axis.traits.discrete:
        return Axis(np.arange(len(axis) + 1.0), str(title or ""), tuple(map(str, axis)))
    edges = axis.edges() if callable(axis.edges) else axis.edges
    return Axis(np.array(edges, dtype=np.float64), str(title or ""))


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
