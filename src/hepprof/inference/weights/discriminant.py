"""The fitted channel that weights are made from, and how those weights follow its fit."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import ModelError, check_choice
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.functions import exp, log
from hepprof.formula.nodes import Formula
from hepprof.inference.fits.fit import FitResult
from hepprof.likelihood.likelihood import likelihood_of
from hepprof.likelihood.parametric.evaluator import magnification
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.local.many import finish
from hepprof.model.blinding import has_window
from hepprof.model.first_fit import FirstFit
from hepprof.model.hidden import depends_on_shifted, is_withheld
from hepprof.model.model import Model, checked_model
from hepprof.model.parametric.channel import UnbinnedChannel
from hepprof.model.parametric.envelope import with_choices
from hepprof.model.parametric.events import Events
from hepprof.model.shapes.base import Shape
from hepprof.model.shapes.marginals import marginal

_STEP = 1e-4  # in standard deviations
Values = Mapping[str, float]


class Discriminant:
    """An unbinned channel at its fit.

    Attributes:
        channel: The channel, with its envelopes' functions chosen.
        own_weights: The weights that its events had in the fit.
        names: Its parameters that the fit measured.
    """

    def __init__(self, model: Model, fit: FitResult, name: str | None) -> None:
        whole = _channel(checked_model(model), name)
        if not isinstance(fit, FitResult) or model.parameters.keys() - fit.values.keys():
            raise ModelError("sWeights need a result of hp.fit for the same model")
        self._model, self.fit, self.channel = model, fit, with_choices(whole, fit.values)
        events, expectation = self.channel.data, self.channel.expectation
        self.own_weights = np.ones(len(events)) if events.weights is None else events.weights
        self.names = self._measured([self.channel])
        scale = 1.0 if expectation.extended else events.total * expectation.per_fitted_event
        self._whole = expectation.mixture.density().scaled(scale)
        shares = [marginal(component.shape, expectation.region) for component in self.channel.components]
        pairs = list(zip(self.channel.components, shares, strict=True))
        yields = [scale * component.events * share for component, share in pairs]
        ratios = [self.ratio(component.shape) / share for component, share in pairs]
        self._components = Graph([*yields, *ratios])
        self._log_density = Graph([log(self._whole.factor) + self._whole.exponent])

    def ratio(self, shape: Shape) -> Formula:
        """A shape's density over the expected density of all events."""
        density = shape.density()
        return density.factor * exp(density.exponent - self._whole.exponent) / self._whole.factor

    def components(self, values: Values) -> tuple[Floats, Floats]:
        """Each yield in the fitted ranges, and the `ratio` of each density on them, as (component, event)."""
        yields, ratios = np.split(self._components.values({**values, **self.channel.data.columns}), 2)
        return yields, ratios

    def probabilities(self, values: Values) -> Floats:
        """Each component's share at each event."""
        return np.multiply(*self.components(values))

    def log_density(self, values: Values, events: Events) -> Floats:
        return np.broadcast_to(self._log_density.values({**values, **events.columns})[0], len(events))

    def slopes(self, function: Callable[[Values], Floats]) -> Floats:
        """The derivatives of a function of the parameters by each of `names`, along a new first axis."""
        values, centre = self.fit.values, function(self.fit.values)
        found = np.empty((len(self.names), *centre.shape))
        for row, name in enumerate(self.names):
            step = _STEP * self.fit.errors[name]
            step = step if values[name] + step < self._model.parameters[name].limits[1] else -step
            found[row] = (function(values | {name: values[name] + step}) - centre) / step
        return found

    def shifts(self) -> Floats:
        """The change of the `probabilities` along each independent standard deviation of the fit."""
        errors = np.sqrt(self.fit.covariance.of(self.names).diagonal())
        variances, axes = np.linalg.eigh(self.fit.covariance.correlation(self.names))
        return np.tensordot((errors[:, None] * axes * np.sqrt(variances.clip(0))).T, self.slopes(self.probabilities), 1)

    def first_fit(self, component: int, slopes: Floats, sums: tuple[Floats, Floats], **notes: Any) -> FirstFit:
        """What one component's weights owe to the fit.

        Args:
            component: Its position.
            slopes: The derivatives of its weights by `names`.
            sums: For the sums over the events that the weights depend on besides: the weights' derivatives by
                them, and their terms, each as (sum, event).
            **notes: Further fields of the result.
        """
        shared, inverse, key = self._shared
        by_sums, terms = sums
        size, own = len(shared), np.array([shared.index(name) for name in self.names], dtype=np.intp)
        response = np.zeros((size + len(terms), len(own) + len(terms)))
        response[:size, : len(own)], response[size:, len(own) :] = inverse[:, own], np.eye(len(terms))
        cross = inverse[:, own] @ (self._scores @ terms.T)
        place = f"{key} {self.channel.name} {self.channel.components[component].name}"
        shares = self.probabilities(self.fit.values)[component].clip(0, 1)
        return FirstFit(
            labels=(*(f"{key} {name}" for name in shared), *(f"{place} sum {k}" for k in range(len(terms)))),
            covariance=np.block([[self.fit.covariance.of(shared), cross], [cross.T, terms @ terms.T]]),
            own=np.append(own, size + np.arange(len(terms))),
            slopes=np.vstack([slopes, by_sums]),
            scores=np.vstack([self._scores, terms]),
            response=response,
            shares=shares,
            purity=float(shares.mean()),
            **notes,
        )

    @cached_property
    def _scores(self) -> Floats:
        events = self.channel.data
        slopes = self.slopes(lambda values: self.log_density(values, events))
        return magnification(events.typical_weight) * self.own_weights * slopes

    @cached_property
    def _shared(self) -> tuple[list[str], Floats, str]:
        """The measured parameters of all channels that can have weights, their inverse curvature, and the fit's key."""
        names = self._measured([c for c in self._model.channels.values() if isinstance(c, UnbinnedChannel)])
        likelihood, inverse = likelihood_of(self._model), self.fit.covariance
        if likelihood.is_weighted:
            x = likelihood.vector(self.fit.values)
            held = np.array([self.fit.errors[name] == 0 for name in likelihood.names])
            inverse = uncertainty(finish(likelihood, x, held, likelihood.lower, likelihood.upper)).inverse_curvature
        return names, inverse.of(names), hashlib.sha256(repr(self.fit.values).encode()).hexdigest()[:12]

    def _measured(self, channels: Sequence[UnbinnedChannel]) -> list[str]:
        names = sorted({name for channel in channels for name in channel.parameter_names()})
        return [name for name in names if 0 < self.fit.errors[name] < math.inf]


def solved(matrix: Floats, rows: Floats, channel: str, what: str) -> Floats:
    """The inverse of a matrix of overlaps, times some rows."""
    scale = np.sqrt(abs(matrix.diagonal()))
    if not (np.isfinite(matrix).all() and scale.all()) or np.linalg.cond(matrix / np.outer(scale, scale)) > 1e10:
        raise ModelError(f"the events of channel {channel!r} cannot tell its {what} apart, so there are no sWeights")
    return np.asarray(np.linalg.solve(matrix, rows))


def _channel(model: Model, name: str | None) -> UnbinnedChannel:
    unbinned = {key: part for key, part in model.channels.items() if isinstance(part, UnbinnedChannel)}
    if name is None and len(unbinned) != 1:
        raise ModelError(
            f"name a channel, one of {list(unbinned)}" if unbinned else "sWeights need an unbinned channel"
        )
    check_choice("unbinned channel", name := next(iter(unbinned)) if name is None else name, unbinned)
    channel = unbinned[name]
    if is_withheld(channel) or has_window(channel) or depends_on_shifted(channel):
        raise ModelError(f"channel {name!r} is blind, and its sWeights would give away what is hidden")
    if name in model.masked:
        raise ModelError(f"channel {name!r} is masked, so the fit has not seen its events")
    if getattr(channel.data, "first_fit", None) is not None:
        raise ModelError(
            f"the events of channel {name!r} have sWeights already, and the errors of two fits cannot be passed on; "
            "fit both sets of observables together"
        )
    return channel
