"""What weights owe to the fit that they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Optional

import numpy as np

from hepprof.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class FirstFit:
    """The estimates behind a set of weights, to first order: the weights follow them, and they follow the events.

    In that of a histogram the flat bins stand for the events; see `in_bins`.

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

    def in_bins(self, weights: Floats, sums: Callable[[Floats], Floats]) -> "FirstFit":
        """The same for the `sums` of these weights in flat bins.

        A bin's scores include the weights, and its share is the variance that each expected event brings.
        """
        slopes, scores = (np.array([sums(row) for row in rows]) for rows in (self.slopes, self.scores * weights))
        variance = (self.shares @ weights**2) / (self.shares @ weights)
        return replace(self, slopes=slopes, scores=scores, shares=np.full(len(sums(weights)), variance))

    def unexplained(self, information: Floats) -> Floats:
        """A root of the covariance that the own estimates have beyond that from scores with this information.

        It is what else the first fit knew: constraints, other channels, and events that were cut away since.
        """
        covariance, response = self.covariance[np.ix_(self.own, self.own)], self.response[self.own]
        scale = np.sqrt(abs(covariance.diagonal())).clip(1e-300)
        variances, axes = np.linalg.eigh((covariance - response @ information @ response.T) / scale / scale[:, None])
        return np.asarray(scale[:, None] * axes * np.sqrt(variances.clip(0)))


@dataclass(frozen=True, eq=False)
class Pool:
    """Observed weights with their first fit, and apart from them some events that are nearly all background."""

    weights: Floats
    first_fit: FirstFit
    sidebands: dict[str, Floats]


def joined(pieces: Sequence[tuple[FirstFit | None, int]]) -> FirstFit:
    """That of several sets of events in a row, given with their numbers. Weights without a first fit are exact."""
    fits = [fit for fit, _ in pieces if fit is not None]
    place, covariance = _all_estimates(fits)
    own = np.unique([place[fit.labels[index]] for fit in fits for index in fit.own]).astype(np.intp)
    ends, response = np.cumsum([size for _, size in pieces]), np.zeros((len(place), len(own)))
    (slopes, scores), shares = np.zeros((2, len(own), ends[-1])), np.ones(ends[-1])
    for (fit, size), end in zip(pieces, ends, strict=True):
        if fit is not None:
            estimates, events = np.array([place[label] for label in fit.labels], np.intp), slice(end - size, end)
            rows = own.searchsorted(estimates[fit.own])
            slopes[rows, events], scores[rows, events], shares[events] = fit.slopes, fit.scores, fit.shares
            response[np.ix_(estimates, rows)] = fit.response
    purity = sum(size * (fit.purity if fit else 1.0) for fit, size in pieces) / max(int(ends[-1]), 1)
    remarks = tuple(dict.fromkeys(remark for fit in fits for remark in fit.remarks))
    return FirstFit(tuple(place), covariance, own, slopes, scores, response, shares, purity, remarks)


def _all_estimates(fits: Sequence[FirstFit]) -> tuple[dict[str, int], Floats]:
    """The position of each label, and the covariance."""
    place = {label: index for index, label in enumerate(dict.fromkeys(label for fit in fits for label in fit.labels))}
    covariance = np.zeros((len(place), len(place)))
    for fit in fits:
        covariance[np.ix_(*[[place[label] for label in fit.labels]] * 2)] = fit.covariance
    return place, covariance


def first_fit_at(weights: object, rows: Any) -> FirstFit | None:
    """The first fit of these rows of some weights or events, if they have one."""
    first_fit: FirstFit | None = getattr(weights, "first_fit", None)
    return None if first_fit is None else first_fit.at(rows)


# The first fit of a channel's weights, those weights (1 for bins), and what sums some quantities with any others.
WeightedSums = tuple[FirstFit, Floats | float, Callable[[Floats], Floats]]


def covariance_from_first_fits(channels: Sequence[WeightedSums]) -> Floats:
    """What the first fits add to the covariance of sums that are linear in the weights, over all channels.

    The sums move with the estimates, and the estimates with the very events that are summed. Hence three terms: two
    for that correlation, and one for the estimates' own covariance (Langenbruch, Eur. Phys. J. C 82, 393).
    """
    (place, covariance), follows, shared = _all_estimates([first_fit for first_fit, _, _ in channels]), [], []
    for first_fit, weights, sums in channels:
        rows = np.eye(len(place))[[place[label] for label in first_fit.labels]]
        follows.append(np.transpose([sums(slopes) for slopes in first_fit.slopes]) @ rows[first_fit.own])
        by_score = np.transpose([sums(scores * weights) for scores in first_fit.scores])
        shared.append(by_score @ first_fit.response.T @ rows)
    slopes, cross = np.sum(follows, axis=0), np.sum(shared, axis=0)
    return np.asarray(slopes @ cross.T + cross @ slopes.T + slopes @ covariance @ slopes.T)
