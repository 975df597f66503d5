"""An array of sWeights that remembers its fit, and the way to tell those that have forgotten it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError
from hepprof.model.columns import column_names
from hepprof.model.first_fit import FirstFit, joined
from hepprof.model.histograms import Histogram, SummedSWeights

# Every sWeight ends in these bits, which changes it by less than 1e-12. They go wherever the numbers go.
_LAST_BITS, _MARK = 0xFFF, 0xA53
_MANY_NEGATIVE_WEIGHTS = 20  # different ones; a generator has few


class EstimatedWeights(np.ndarray[Any, np.dtype[np.float64]]):
    """A read-only array that keeps its `first_fit` when it is indexed, copied, joined, multiplied or divided.

    Anything else gives a plain array, or one whose `first_fit` is None.
    """

    first_fit: FirstFit | None = None
    __pandas_priority__ = 5000  # so that a column times these weights is left to them

    @classmethod
    def of(cls, weights: Floats, first_fit: FirstFit | None) -> "EstimatedWeights":
        made = _marked(weights).view(cls)
        made.first_fit, made.flags.writeable = first_fit, False
        return made

    def __getitem__(self, rows: Any) -> Any:
        chosen = np.asarray(self)[rows]
        if self.first_fit is None or np.ndim(chosen) != 1:
            return chosen
        return self.of(chosen, self.first_fit.at(np.arange(len(self))[rows]))

    def __rmul__(self, factor: Any) -> Any:
        return self * factor

    def __imul__(self, factor: Any) -> Any:  # type: ignore[misc]
        return self * factor

    def __itruediv__(self, divisor: Any) -> Any:  # type: ignore[misc]
        return self / divisor

    def __setitem__(self, rows: Any, values: Any) -> None:
        if self.first_fit is not None:
            raise ModelError("sWeights cannot be changed in place; multiply them, or use np.where(kept, weights, 0)")
        super().__setitem__(rows, values)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        def plain(items: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(np.asarray(item) if hasattr(item, "__array__") else item for item in items)

        options |= {"out": plain(options["out"])} if "out" in options else {}
        result = getattr(ufunc, method)(*plain(inputs), **options)
        if method != "__call__" or options or np.shape(result) != self.shape or result.dtype != np.float64:
            return result
        others = [item for item in inputs if not isinstance(item, EstimatedWeights)]
        is_scaled = ufunc is np.multiply or (ufunc is np.divide and inputs[0] is self)
        if self.first_fit is not None and is_scaled and len(others) == 1:
            return self.of(result, replace(self.first_fit, slopes=ufunc(self.first_fit.slopes, np.asarray(others[0]))))
        return _marked(result) if is_scaled or ufunc in (np.add, np.subtract, np.negative) else result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, arguments, options)
        if self.first_fit is None:
            return result
        if function in (np.histogram, np.histogram2d, np.histogramdd):
            if options.get("weights") is not self or options.get("density"):
                return result
            contents = np.array(result[0]).view(SummedSWeights)
            contents.made_as = histogram_of(self, lambda own: function(*arguments, **options | {"weights": own})[0])
            return contents, *result[1:]
        if function in (np.concatenate, np.hstack, np.append) and result.ndim == 1 and result.dtype == np.float64:
            pieces = arguments[:2] if function is np.append else arguments[0]
            fits = [(getattr(piece, "first_fit", None), np.size(piece)) for piece in pieces]
            if sum(size for _, size in fits) == len(result) and not any(map(has_lost_its_fit, pieces)):
                return self.of(result, joined(fits))
        if function is np.where and arguments[1:2] and arguments[1] is self and not np.any(arguments[2]):
            return self * np.asarray(arguments[0], bool)
        return result

    def copy(self, order: Any = "C") -> Any:
        return self.of(self, self.first_fit)

    __copy__, __deepcopy__ = copy, copy

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.asarray(self), self.first_fit)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def histogram_of(weights: Floats, sums: Callable[[Floats], Floats]) -> Histogram:
    """The histogram of these weights, with their first fit if they have one. `sums` fills it with any numbers."""
    plain, first_fit = np.asarray(weights), getattr(weights, "first_fit", None)
    in_bins = None if first_fit is None else first_fit.in_bins(plain, lambda own: sums(own).ravel())
    return Histogram(sums(plain), sums(plain**2), first_fit=in_bins)


def _marked(weights: Floats) -> Floats:
    """A copy. Round numbers, such as 0 and 1, stay as they are."""
    marked = np.array(weights, np.float64)
    bits = marked.view(np.int64)
    bits[...] = np.where(bits & _LAST_BITS, bits & ~_LAST_BITS | _MARK, bits)
    return marked


def has_many_negative_values(weights: Floats) -> bool:
    return len(np.unique(weights[weights < 0])) > _MANY_NEGATIVE_WEIGHTS


def has_lost_its_fit(weights: Any, columns: Iterable[Any] = ()) -> bool:
    """Whether these are sWeights without their first fit, or multiples of such a column among the `columns`."""
    if getattr(weights, "first_fit", None) is not None or (own := np.ravel(np.asarray(weights))).dtype.kind != "f":
        return False
    if _are_sweights(own := own.astype(np.float64, copy=False)):
        return True
    for column in map(np.asarray, columns if has_many_negative_values(own) else ()):
        is_like = column.shape == own.shape and column.dtype.kind == "f" and not (column * own < 0).any()
        if is_like and _are_sweights(column.astype(np.float64, copy=False)):
            return True
    return False


def refuse_lost_sweights(table: Any, weights: Any, owner: str) -> None:
    """The `weights` of a channel may be the name of a column in its `table`."""
    given = table[weights] if isinstance(weights, str) else weights
    if has_lost_its_fit(given, (table[name] for name in column_names(table) or ())):
        raise ModelError(
            f"the weights of {owner} are sWeights without the record of their fit, so errors would leave that fit "
            "out. A data frame or a file holds only the numbers. Take them from the result of hp.sweights, which "
            "hp.save can keep: weights=splot.weights_of(events)[component], where the events have the columns of "
            "the first fit. To take them as exact all the same, pass known_weights=True"
        )


def _are_sweights(weights: Floats) -> bool:
    # One number in 4096 has the mark by chance. Some readers of text get the last bit of many numbers wrong.
    marked = np.unique(weights[weights.view(np.int64) & _LAST_BITS == _MARK])
    return len(marked) > 4 + len(weights) / 500
