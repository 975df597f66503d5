"""Toys and Asimov sets of a channel with sWeights. They hold background too, which their weights take out again.

The channel's model knows only the signal. So an event's weight is that of an observed event, picked by its
probability of being signal or background, and a background event lies where one of the sidebands does. The first
fit is repeated to first order.
"""

from dataclasses import replace

import numpy as np

from hepprof.arrays import Floats, Indices
from hepprof.errors import ModelError
from hepprof.model.first_fit import FirstFit, Pool
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.curves import at_rows

_MOST_SIDEBAND_ROWS = 5000  # in an Asimov set
_LEAST_BACKGROUND = 1e-9
_LEAST_SIGNIFICANCE = 3.0


class WeightedSimulation:
    """Turns events of the signal alone into weighted data like the observed ones.

    Attributes:
        signal_weight: The mean weight of a signal event.
    """

    def __init__(self, channel: str, observed: Events) -> None:
        assert observed.first_fit is not None
        self._pool = observed.first_fit.pool or _pool(observed.first_fit, observed)
        self._channel, self._fit, weights = channel, self._pool.first_fit, self._pool.weights
        self._labels = tuple(f"{channel}: {label}" for label in np.array(self._fit.labels)[self._fit.own])
        signal = _shares_after_cuts(self._fit)
        background = (1 - signal).clip(_LEAST_BACKGROUND)
        self._count = float(background.sum())
        self._signal, self._background = signal / signal.sum(), background / self._count
        # What the observed background's weights add up to by chance must not bias every toy.
        self._offset = float(self._background @ weights)
        self.signal_weight = float(self._signal @ weights) - self._offset
        self._response = self._fit.response[self._fit.own]
        self._rest = self._fit.unexplained(self._fit.scores @ self._fit.scores.T)

    def check(self, total: float) -> None:
        """Refuse an expected sum of weights that the background's could cancel."""
        if total <= _LEAST_SIGNIFICANCE * np.sqrt(self._count * self._background @ self._pool.weights**2):
            raise ModelError(
                f"at these parameter values the sWeights of channel {self._channel!r} could add up to less than 0, "
                "where a fit has no minimum; for so small a signal, fit the observables of both fits together"
            )

    def toy(self, signal: Events, expected: float, random: np.random.Generator) -> Events:
        """A toy around these signal events, of which so many were `expected`."""
        sidebands, count = self._pool.sidebands, random.poisson(self._count)
        places = random.integers(len(next(iter(sidebands.values()))), size=count)
        columns = {name: np.append(own, sidebands[name][places]) for name, own in signal.columns.items()}
        rows = np.append(_picked(self._signal, len(signal), random), _picked(self._background, count, random))
        drawn = self._fit.at(rows)
        surplus = drawn.scores.sum(axis=1) - self._fit.scores @ self._rows_expected(expected)
        moved = self._response @ surplus + self._rest @ random.standard_normal(len(self._rest))
        weights = self._pool.weights[rows] - self._offset + moved @ drawn.slopes
        return Events(columns, weights, weights, first_fit=self._repeated(drawn, drawn.scores @ drawn.scores.T))

    def asimov(self, signal: Events) -> Events:
        """The signal's Asimov set, and each sideband event twice, with opposite weights: it adds only variance."""
        if signal.weights is None:
            self.check(0.0)
        assert signal.weights is not None
        fit, weights, sidebands = self._fit, self._pool.weights - self._offset, self._pool.sidebands
        sidebands = at_rows(
            sidebands, slice(None, None, 1 + len(next(iter(sidebands.values()))) // _MOST_SIDEBAND_ROWS)
        )
        size, spread = len(next(iter(sidebands.values()))), np.sqrt(self._background @ weights**2)
        each, pieces = np.full(size, self._count / (2 * size)), []
        for counts, shares, mean in (
            (signal.weights / self.signal_weight, self._signal, self.signal_weight),
            (each, self._background, spread),
            (each, self._background, -spread),
        ):
            mean, ones = mean or _LEAST_BACKGROUND, np.ones(len(counts))
            slopes, scores = np.outer(fit.slopes @ shares, counts), np.outer(fit.scores @ (shares * weights), ones)
            pieces.append((counts * mean, ones * (shares @ weights**2) / mean, slopes, scores / mean))
        own, event_weight, slopes, scores = (np.concatenate(piece, axis=-1) for piece in zip(*pieces, strict=True))
        columns = {name: np.append(column, np.tile(sidebands[name], 2)) for name, column in signal.columns.items()}
        rows = replace(fit, slopes=slopes, scores=scores, shares=np.repeat([1.0, 0.0], [len(signal), 2 * size]))
        information = (fit.scores * self._rows_expected(signal.total / self.signal_weight)) @ fit.scores.T
        first_fit = self._repeated(rows, information)
        return replace(signal, columns=columns, weights=own, event_weight=event_weight, first_fit=first_fit)

    def _rows_expected(self, signal: float) -> Floats:
        return np.asarray(signal * self._signal + self._count * self._background)

    def _moved_by(self, information: Floats) -> Floats:
        return self._response @ information @ self._response.T

    def _repeated(self, rows: FirstFit, information: Floats) -> FirstFit:
        """The first fit of simulated events, which is their channel's alone."""
        covariance, own = self._moved_by(information) + self._rest @ self._rest.T, np.arange(len(self._labels))
        rows = replace(rows, remarks=(), pool=self._pool)
        return replace(rows, labels=self._labels, covariance=covariance, own=own, response=self._response)


def _pool(first_fit: FirstFit, observed: Events) -> Pool:
    """The sidebands are the half of the background that has the least signal among it."""
    assert observed.weights is not None
    order = np.argsort(first_fit.shares, kind="stable")
    background = (1 - first_fit.shares[order]).cumsum()
    purest = np.sort(order[: 1 + background.searchsorted(background[-1] / 2)])
    return Pool(observed.weights, first_fit, at_rows(observed.columns, purest))


def _shares_after_cuts(first_fit: FirstFit) -> Floats:
    """Each event's probability of being signal, at the purity that these events have (by expectation-maximisation)."""
    purity = min(max(first_fit.purity, _LEAST_BACKGROUND), 1 - _LEAST_BACKGROUND)
    shares = first_fit.shares.clip(_LEAST_BACKGROUND, 1)
    signal, background = shares / purity, (1 - shares) / (1 - purity)
    for _ in range(50):
        shares = purity * signal / (purity * signal + (1 - purity) * background)
        purity = float(shares.mean())
    return shares


def _picked(probabilities: Floats, count: int, random: np.random.Generator) -> Indices:
    return random.choice(len(probabilities), count, p=probabilities)
