"""Copies of channels that no longer hold their data, or the part of them in a window."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepprof.arrays import Mask
from hepprof.errors import ModelError, check_choice
from hepprof.model.checks import copy_with
from hepprof.model.first_fit import first_fit_at
from hepprof.model.hidden import Withheld, is_withheld
from hepprof.model.histograms import Histogram
from hepprof.model.model import Model
from hepprof.model.observables import Observable
from hepprof.model.parameters import checked_bounds
from hepprof.model.parametric.channel import BinnedChannel, Shaped, UnbinnedChannel
from hepprof.model.parametric.events import Counts, Events, bins_inside
from hepprof.model.parametric.points import EfficiencyChannel, Points, PointsChannel
from hepprof.model.parts import Channel
from hepprof.model.shapes.sampling import within
from hepprof.model.templates.bin_parameters import BinParameters
from hepprof.model.templates.channel import TemplateChannel

Interval = tuple[float | None, float | None]
Window = Interval | Mapping[str, Interval]
_Ranges = tuple[tuple[str, tuple[tuple[float, float], ...]], ...]


class _NoHistogram(Histogram, Withheld): ...


class _NoCounts(Counts, Withheld): ...


class _NoEvents(Events, Withheld): ...


class _NoPoints(Points, Withheld): ...


@dataclass(frozen=True, eq=False, kw_only=True)
class _SidebandEvents(Events):
    """What a window left of a channel's events. `whole` has the channel's ranges before it."""

    whole: _Ranges


@dataclass(frozen=True, eq=False, kw_only=True)
class _SidebandCounts(Counts):
    """What a window left of a channel's histogram. `whole` has the channel's ranges before it."""

    whole: _Ranges


@dataclass(frozen=True, eq=False, kw_only=True)
class _Sidebands(BinParameters):
    """Expects nothing in the `hidden` bins, which takes them out of the fit. `whole` predicts them too."""

    hidden: Mask
    whole: BinParameters


def without_data(channel: Channel) -> Channel:
    if isinstance(channel, TemplateChannel):
        empty = _NoHistogram(np.zeros(channel.data.values.shape))
        return copy_with(channel, data=empty, counts_per_unit=np.ones_like(channel.counts_per_unit))
    if isinstance(channel, BinnedChannel):
        return copy_with(channel, data=_NoCounts(np.zeros(len(channel.data.values))))
    if isinstance(channel, PointsChannel):
        return copy_with(channel, data=_NoPoints(np.zeros(channel.size), channel.data.variances))
    if isinstance(channel, EfficiencyChannel):
        return copy_with(channel, data=_NoCounts(channel.expected(np.zeros(channel.size))))
    if isinstance(channel, UnbinnedChannel):
        return copy_with(channel, data=_NoEvents({name: np.empty(0) for name in channel.data.columns}))
    raise ModelError(f"channel {channel.name!r} is a {type(channel).__name__}, which cannot be blinded")


def without_overflow(model: Model) -> Model:
    """What lies outside one channel's range may be the events that another hides."""
    data: dict[str, Any] = {name: getattr(channel, "data", None) for name, channel in model.channels.items()}
    counted = ((name, key) for name in data for key in ("outside", "left_out") if getattr(data[name], key, 0))
    return model.with_data({name: replace(data[name], **{key: 0}) for name, key in counted})


def without_window(channel: Channel, window: Window) -> Channel:
    """The channel on its sidebands. Nothing in it counts the events that were in the window."""
    if is_withheld(channel):
        raise ModelError(f"all of channel {channel.name!r} is blind, so it needs no window")
    if isinstance(channel, TemplateChannel):
        return _template_sidebands(channel, window)
    if not isinstance(channel, Shaped):
        raise ModelError(f"channel {channel.name!r} takes no window; blind all of it, or split it in two")
    expectation = channel.expectation
    axes = {o.name: o for o in channel.axes}
    if not isinstance(window, Mapping) and len(axes) == 1:
        window = dict.fromkeys(axes, window)
    if not isinstance(window, Mapping) or not window:
        raise ModelError(f"the window of channel {channel.name!r} must be a dict from an observable to (low, high)")
    ranges: dict[str, Any] = dict(expectation.ranges)
    for name, ends in window.items():
        check_choice("observable", name, axes)
        low, high = _ends(ends, channel)
        before = list(expectation.intervals(axes[name]))
        pieces = (piece for a, b in before for piece in ((a, min(b, low)), (max(a, high), b)))
        ranges[name] = [(a, b) for a, b in pieces if a < b]
        _check_share(channel, any(a < high and low < b for a, b in before), bool(ranges[name]))
    options: dict[str, Any] = {"extended": expectation.extended, "ranges": ranges}
    whole = getattr(channel.data, "whole", expectation.ranges)
    if isinstance(channel, UnbinnedChannel):
        events = channel.data
        kept = np.all([within(events.columns[name], ranges[name]) for name in window], axis=0)
        weights, own = (w[kept] if isinstance(w, np.ndarray) else w for w in (events.weights, events.event_weight))
        columns = {name: column[kept] for name, column in events.columns.items()}
        first_fit = first_fit_at(events, kept)
        left = _SidebandEvents(columns, weights, own, events.left_out, events.rules, first_fit, whole=whole)  # type: ignore[arg-type]
        return UnbinnedChannel(channel.name, left, channel.components, conditional=expectation.conditional, **options)

    def on_all_bins(flat: Any) -> Any:
        bins = np.zeros([len(fitted) for fitted in channel.fitted])
        bins[np.ix_(*channel.fitted)] = flat.reshape([fitted.sum() for fitted in channel.fitted])
        return bins

    counts = channel.data
    histogram = Histogram(
        on_all_bins(counts.values), None if counts.variances is None else on_all_bins(counts.variances)
    )
    narrow = _rebinned(channel, histogram, ranges)
    visible = np.ix_(*(own[fitted] for own, fitted in zip(narrow.fitted, channel.fitted, strict=True)))
    rows = np.arange(len(counts.values)).reshape([fitted.sum() for fitted in channel.fitted])[visible].ravel()
    kept = {"left_out": counts.left_out, "first_fit": first_fit_at(counts, rows), "whole": whole}
    return narrow.with_data(_SidebandCounts(narrow.data.values, narrow.data.variances, **kept))


def _rebinned(channel: BinnedChannel, histogram: Histogram, ranges: Mapping[str, Any]) -> BinnedChannel:
    edges, extended = channel.edges if len(channel.edges) > 1 else channel.edges[0], channel.expectation.extended
    options: dict[str, Any] = {
        "edges": edges,
        "observables": channel.axes,
        "extended": extended,
        "ranges": ranges or None,
    }
    options["at_centres"] = channel.expectation.at_centres
    return BinnedChannel(channel.name, histogram, channel.components, **options)


def has_window(channel: Channel) -> bool:
    """Whether `without_window` has hidden a part of the channel's data."""
    if isinstance(channel, TemplateChannel):
        return isinstance(channel.bin_parameters, _Sidebands)
    return isinstance(getattr(channel, "data", None), _SidebandEvents | _SidebandCounts)


def hides_data(model: Model) -> bool:
    """Whether the model has a blind channel or window."""
    return bool(model.blind_channels) or any(map(has_window, model.channels.values()))


def without_windows(model: Model) -> Model:
    """The model with each channel that has a window over its whole range, and without data until it gets some."""
    opened = {name: _opened(channel) for name, channel in model.channels.items() if has_window(channel)}
    if not opened:
        return model
    # The model is built around channels that hold data, since it would mask the others.
    whole = model.with_parts([opened.get(part.name, part) for part in model.parts])
    return copy_with(whole, parts=tuple(without_data(opened[p.name]) if p.name in opened else p for p in whole.parts))


def _opened(channel: Any) -> Channel:
    if isinstance(channel, TemplateChannel):
        assert isinstance(channel.bin_parameters, _Sidebands)
        return copy_with(channel, bin_parameters=channel.bin_parameters.whole)
    if isinstance(channel, BinnedChannel):
        ones = Histogram(np.ones([len(fitted) for fitted in channel.fitted]))
        return _rebinned(channel, ones, dict(channel.data.whole))  # type: ignore[attr-defined]
    opened: Channel = copy_with(channel, expectation=replace(channel.expectation, ranges=channel.data.whole))
    return opened


def check_predictable(channel: Channel) -> None:
    """Refuse a blind channel whose expectation rests on its own events."""
    shaped = isinstance(channel, Shaped) and channel.expectation
    if shaped and is_withheld(channel) and (shaped.conditional or not shaped.extended):
        raise ModelError(f"the blind channel {channel.name!r} is conditional or not extended, so it predicts no events")
    if isinstance(channel, TemplateChannel) and is_withheld(channel) and channel.data_errors == "weighted":
        raise ModelError(f"the blind channel {channel.name!r} has weighted data, whose hidden weights set its errors")


def hidden_bins(channel: TemplateChannel) -> Mask:
    """The bins whose data the channel does not hold."""
    layout = channel.bin_parameters
    in_window = layout.hidden if isinstance(layout, _Sidebands) else np.zeros(channel.counts.size, dtype=bool)
    return in_window | is_withheld(channel)


def predicting_all(model: Model) -> Model:
    """The model with every bin of every template channel in it. Not to be fitted: blind bins hold zeros."""
    opened = {
        name: _opened(channel)
        for name, channel in model.channels.items()
        if isinstance(channel, TemplateChannel) and has_window(channel)
    }
    return (model.with_parts([opened.get(p.name, p) for p in model.parts]) if opened else model).for_prediction()


def _template_sidebands(channel: TemplateChannel, window: Window) -> TemplateChannel:
    if channel.data.values.ndim > 1:
        raise ModelError(f"channel {channel.name!r} has several axes; blind all of it, or split it in two")
    edges = channel.axes[0].edges if channel.axes else np.arange(channel.counts.size + 1.0)
    low, high = _ends(window, channel)
    _check_share(channel, low < edges[-1] and edges[0] < high, True)
    axis = Observable("the window", edges[0], edges[-1])
    hidden = bins_inside(edges, [(low, high)], axis, f"channel {channel.name!r}") | hidden_bins(channel)
    _check_share(channel, True, not hidden.all())
    layout = channel.bin_parameters
    whole = layout.whole if isinstance(layout, _Sidebands) else layout
    sidebands = _Sidebands(**vars(whole.without_bins(hidden)), hidden=hidden, whole=whole)
    data = replace(channel.data, values=np.where(hidden, 0.0, channel.counts), variances=None)
    per_unit = np.where(hidden, 1.0, channel.counts_per_unit)  # the weights of hidden events go with them
    return copy_with(channel, data=data, bin_parameters=sidebands, counts_per_unit=per_unit)


def _ends(window: Any, channel: Channel) -> tuple[float, float]:
    low, high = checked_bounds(window, f"the window of channel {channel.name!r}")
    if low is not None and low == high:
        raise ModelError(f"the window of channel {channel.name!r} is empty: both ends are {low:g}")
    return -np.inf if low is None else low, np.inf if high is None else high


def _check_share(channel: Channel, hides_some: bool, leaves_some: bool) -> None:
    if not hides_some:
        raise ModelError(f"the window of channel {channel.name!r} lies outside its range, so it would hide nothing")
    if not leaves_some:
        raise ModelError(f"the window of channel {channel.name!r} covers all of it; name it in channels= instead")
