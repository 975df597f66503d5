"""What weights owe to the fit that they came from, and an array of weights that remembers it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Optional

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.model.histograms import Histogram, SummedSWeights


@dataclass(frozen=True, eq=False)
class FirstFit:
    """The estimates behind a set of weights, to first order: the weights follow them, and they follow the events.

    Attributes:
        labels: The estimates of the whole first fit. Channels that have a label in common share that estimate.
        covariance: Their covariance.
        own: The positions of those that these weights depend on.
        slopes: The derivatives of the weights by those, as (own estimate, event).
        scores: Each event's term in the equations of those, in the same layout.
        response: How far a unit of each score moves each estimate, as (estimate, own estimate).
        shares: Each event's probability of belonging to the weights' component.
        purity: The mean of `shares`, before any event was cut away.
        remarks: The code and message of each warning that a fit with these weights repeats.
        pool: In a toy or an Asimov set, what it was made of.
    """

    labels: tuple[str, ...]
    covariance: Floats
    own: Indices
    slopes: Floats
    scores: Floats
    response: Floats
    shares: Floats
    purity: float
    remarks: tuple[tuple[str, str], ...] = ()
    pool: Optional["Pool"] = None

    def at(self, rows: Any) -> "FirstFit":
        """The same for some of the events."""
        return replace(self, slopes=self.slopes[:, rows], scores=self.scores[:, rows], shares=self.shares[rows])


@dataclass(frozen=True, eq=False)
class Pool:
    """Observed weights with their first fit, and apart from them some events that are nearly all background."""

    weights: Floats
    first_fit: FirstFit
    sidebands: dict[str, Floats]


class EstimatedWeights(np.ndarray[Any, np.dtype[np.float64]]):
    """A read-only array that keeps its `first_fit` when it is indexed, copied, multiplied or divided.

    Anything else gives a plain array, or one whose `first_fit` is None.
    """

    first_fit: FirstFit | None = None

    @classmethod
    def of(cls, weights: Floats, first_fit: FirstFit | None) -> "EstimatedWeights":
        made = np.array(weights, np.float64).view(cls)
        made.first_fit, made.flags.writeable = first_fit, False
        return made

    def __getitem__(self, rows: Any) -> Any:
        chosen = np.asarray(self)[rows]
        if self.first_fit is None or np.ndim(chosen) != 1:
            return chosen
        return self.of(chosen, self.first_fit.at(np.arange(len(self))[rows]))

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        def plain(items: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(np.asarray(item) if isinstance(item, EstimatedWeights) else item for item in items)

        options |= {"out": plain(options["out"])} if "out" in options else {}
        result = getattr(ufunc, method)(*plain(inputs), **options)
        others = [item for item in inputs if not isinstance(item, EstimatedWeights)]
        is_scaled = ufunc is np.multiply or (ufunc is np.divide and inputs[0] is self)
        if self.first_fit is None or not (is_scaled and method == "__call__" and len(others) == 1 and not options):
            return result
        if result.shape != self.shape or result.dtype != np.float64:
            return result
        slopes = ufunc(self.first_fit.slopes, np.asarray(others[0]))
        return self.of(result, replace(self.first_fit, slopes=slopes))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, arguments, options)
        is_histogram = function in (np.histogram, np.histogram2d, np.histogramdd)
        if not is_histogram or options.get("weights") is not self or options.get("density"):
            return result
        # Plain sums of weights would pass for Poisson counts.
        variances = function(*arguments, **options | {"weights": np.asarray(self) ** 2})[0]
        contents = np.array(result[0]).view(SummedSWeights)
        contents.made_as = Histogram(np.array(contents), variances, of_sweights=True)
        return contents, *result[1:]

    def copy(self, order: Any = "C") -> Any:
        return self.of(self, self.first_fit)

    __copy__, __deepcopy__ = copy, copy

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.asarray(self), self.first_fit)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def first_fit_at(weights: object, rows: Any) -> FirstFit | None:
    """The first fit of these rows of some weights or events, if they have one."""
    first_fit: FirstFit | None = getattr(weights, "first_fit", None)
    return None if first_fit is None else first_fit.at(rows)


# The first fit of a channel's weights, those weights, and what gives the sums of some quantities for any others.
WeightedSums = tuple[FirstFit, Floats, Callable[[Floats], Floats]]


def covariance_from_first_fits(channels: Sequence[WeightedSums]) -> Floats:
    """What the first fits add to the covariance of sums that are linear in the weights, over all channels.

    The sums move with the estimates, and the estimates with the very events that are summed. Hence three terms: two
    for that correlation, and one for the estimates' own covariance (Langenbruch, Eur. Phys. J. C 82, 393).
    """
    labels = dict.fromkeys(label for first_fit, _, _ in channels for label in first_fit.labels)
    place = {label: index for index, label in enumerate(labels)}
    covariance, follows, shared = np.zeros((len(place), len(place))), [], []
    for first_fit, weights, sums in channels:
        rows = np.eye(len(place))[[place[label] for label in first_fit.labels]]
        covariance[np.ix_(*[rows.argmax(axis=1)] * 2)] = first_fit.covariance
        follows.append(np.transpose([sums(slopes) for slopes in first_fit.slopes]) @ rows[first_fit.own])
        by_score = np.transpose([sums(scores * weights) for scores in first_fit.scores])
        shared.append(by_score @ first_fit.response.T @ rows)
    slopes, cross = np.sum(follows, axis=0), np.sum(shared, axis=0)
    return np.asarray(slopes @ cross.T + cross @ slopes.T + slopes @ covariance @ slopes.T)
