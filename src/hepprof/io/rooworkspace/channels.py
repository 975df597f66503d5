"""A pdf and its data as channels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.io.lines import notice
from hepprof.io.rooworkspace.classes.composites import (
    Process,
    Processes,
    distinct,
    factors,
    independent,
    is_extended,
    multiplied,
)
from hepprof.io.rooworkspace.graph import MAX_BINS, Data, Node
from hepprof.io.rooworkspace.samples import Template, samples_of
from hepprof.io.rooworkspace.scope import Scope, blamed_on, has_external
from hepprof.io.rooworkspace.templates import NeedsShapes, Templates, edges_of
from hepprof.model import shapes
from hepprof.model.histograms import Axis, Histogram
from hepprof.model.observables import Category, Observable
from hepprof.model.parametric.channel import BinnedChannel, Component, UnbinnedChannel
from hepprof.model.parametric.events import Events, bins_inside, selected_events
from hepprof.model.parts import Channel
from hepprof.model.shapes.combined import Scaled
from hepprof.model.shapes.curves import Intervals
from hepprof.model.shapes.density import ONE, ZERO, all_of, total
from hepprof.model.shapes.sampling import within
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import BinFactors
from hepprof.model.templates.samples import Sample

_POISSON_REACH = 5.0  # standard deviations


@dataclass(frozen=True)
class Fitted:
    """How a channel is fitted: in which `ranges`, by observable, and conditional on which observables.

    `boxes` take the place of ranges that are no product of intervals.
    """

    ranges: Mapping[str, Intervals] = field(default_factory=dict)
    conditional: frozenset[str] = frozenset()
    integrate_bins: bool = False
    boxes: Sequence[Mapping[str, Intervals]] = ()


def channels_of(name: str, scope: Scope, pdf: Node, data: Data, fitted: Fitted) -> list[Channel]:
    """One channel; or, for a product of independent pdfs such as counting experiments, one for each factor."""
    terms = factors(scope, pdf, fitted.conditional)
    if fitted.boxes:
        return _in_boxes(name, scope, pdf, data, fitted)
    if len(terms) == 1 and (inner := _without_bin_sampling(terms[0][0])):
        (channel,) = channels_of(name, scope, inner, data, replace(fitted, integrate_bins=True))
        if isinstance(channel, UnbinnedChannel):
            raise InputError(f"{terms[0][0]} averages over bins, but {data.name!r} is not binned")
        return [channel]
    is_whole = is_extended(scope, pdf) or (len(data) > 1 and not any(node.kind == "RooPoisson" for node, _ in terms))
    groups = [terms] if is_whole else independent(scope, terms, True)
    names = [name] if len(groups) == 1 else distinct(_factor_name(name, pdf, group[0][0]) for group in groups)
    return [_channel(own, scope, group, data, fitted) for own, group in zip(names, groups, strict=True)]


def _in_boxes(name: str, scope: Scope, pdf: Node, data: Data, fitted: Fitted) -> list[Channel]:
    """The boxes of an extended pdf are independent channels. Any other is normalised anew on their union."""
    if is_extended(scope, pdf):
        each = (replace(fitted, ranges=box, boxes=()) for box in fitted.boxes)
        return [c for index, own in enumerate(each) for c in channels_of(f"{name}_{index}", scope, pdf, data, own)]
    shape, inside, kept = scope.shape(pdf, fitted.conditional), ZERO, np.zeros(len(data), dtype=bool)
    for box in fitted.boxes:
        sides = ((scope.observables[key], parts) for key, parts in box.items())
        inside |= all_of(total((x >= low) & (x <= high) for low, high in parts) for x, parts in sides)
        kept |= np.all([within(data.columns[key], ends) for key, ends in box.items()], axis=0)
    cut = Process(pdf.name, shapes.Formula(list(shape.observables), inside * shape.density().value), ONE)
    return [shape_channel(name, Processes([cut], False), data.where(kept), replace(fitted, boxes=()))]


def _without_bin_sampling(pdf: Node) -> Node | None:
    """The pdf inside a RooBinSamplingPdf, or the sum of those inside each term of a sum."""
    if pdf.kind == "RooAddPdf" and all(term.kind == "RooBinSamplingPdf" for term in pdf["_pdfList"]):
        return Node(pdf.name, pdf.kind, {**pdf.members, "_pdfList": [term["_pdf"] for term in pdf["_pdfList"]]}, True)
    inner: Node | None = pdf["_pdf"] if pdf.kind == "RooBinSamplingPdf" else None
    return inner


def _factor_name(name: str, whole: Node, factor: Node) -> str:
    own = factor.name.removeprefix("pdf_bin")
    return own if name == whole.name else f"{name}_{own}"


def _channel(
    name: str, scope: Scope, terms: Sequence[tuple[Node, frozenset[str]]], data: Data, fitted: Fitted
) -> Channel:
    pdf, given = terms[0]
    with blamed_on(pdf):
        if len(terms) == 1 and pdf.kind == "RooPoisson" and pdf["x"].name in scope.observables:
            if data.weights is not None and (data.weights != 1).any():
                raise InputError(f"the counts in {data.name!r} cannot have weights")
            _note_cut_counts(pdf, counts := data.columns[pdf["x"].name])
            return counting_channel(name, scope, pdf, counts)
        if len(terms) == 1 and not given and is_extended(scope, pdf) and (edges := edges_of(scope, pdf)):
            with suppress(NeedsShapes):
                templates = Templates(scope, edges)
                return template_channel(name, scope, templates, templates.counts(pdf), data, fitted)
        return shape_channel(name, multiplied(scope, terms), data, fitted)


def _note_cut_counts(poisson: Node, counts: Floats) -> None:
    binning, reach = poisson["x"]["binning"], _POISSON_REACH * np.sqrt(counts + 1)
    if (counts + reach > binning.high).any() or (binning.low >= 1 and (counts - reach < binning.low).any()):
        notice(
            f"{poisson} is taken as a whole Poisson distribution. RooFit cuts it off at the ends of "
            f"{poisson['x'].name!r}, [{binning.low:g}, {binning.high:g}], which are near the data, so its "
            "results differ"
        )


def counting_channel(name: str, scope: Scope, poisson: Node, counts: Floats) -> TemplateChannel:
    """A bin for each time that the number was counted."""
    try:
        terms = Templates(scope, {}, len(counts)).summands(poisson["mean"])
    except NeedsShapes:
        raise InputError("its mean cannot depend on observables or on numerical integrals") from None
    observed = counts if poisson.get("_noRounding") else np.floor(counts)
    return TemplateChannel(name, observed, samples_of(terms, name, counts.shape), mc_stat=False)


def template_channel(
    name: str,
    scope: Scope,
    templates: Templates,
    terms: Sequence[Template],
    data: Data,
    fitted: Fitted,
    others: Sequence[Sample] = (),
) -> TemplateChannel:
    """Where the density is constant within bins, events count only through the bin that they lie in."""
    observables: Any = {key: scope.observables[key] for key in templates.edges}
    ranges = {key: fitted.ranges.get(key, [(x.lower, x.upper)]) for key, x in observables.items()}
    inside = data.where(reduce(and_, [within(data.columns[key], ranges[key]) for key in ranges]))
    columns = [inside.columns[key] for key in ranges]
    counts = np.histogramdd(columns, list(templates.edges.values()), weights=inside.weights)[0]
    if not abs(beyond := (events := inside.total) - counts.sum()) <= 1e-8 + 1e-9 * abs(events):
        raise InputError(f"{data.name!r} has {beyond:g} events beyond the bins of channel {name!r}")
    if cut := [key for key in ranges if key in fitted.ranges]:
        for key in cut:
            bins_inside(templates.edges[key], ranges[key], observables[key], f"channel {name!r}")
        kept = np.all([within(templates.centres[key], ranges[key]) for key in cut], axis=0)
        switch = BinFactors("fit range", [None] * len(kept), kept.astype(np.float64))
        terms = [replace(term, factors=(*term.factors, switch)) for term in terms]
    observed = Histogram(counts, axes=tuple(Axis(edges, key) for key, edges in templates.edges.items()))
    return TemplateChannel(
        name, observed, [*others, *samples_of(terms, name, counts.shape)], mc_stat=templates.pooled or False
    )


def shape_channel(name: str, found: Processes, data: Data, fitted: Fitted) -> Channel:
    names = distinct(term.name for term in found.terms)
    components = [
        Component(own, Scaled(shape, weight), 1) if has_external(weight) else Component(own, shape, weight)
        for own, (_, shape, weight) in zip(names, found.terms, strict=True)
    ]
    axes = {x.name: x for component in components for x in component.shape.observables}
    given = {x.name: x for component in components for x in component.shape.given if x.name not in axes}
    ranges = {key: parts for key, parts in fitted.ranges.items() if key in axes}
    options: dict[str, Any] = {"extended": found.is_extended, "ranges": ranges or None}
    if not given and (edges := _edges_of_rows(data, axes)):
        columns = [data.columns[key] for key in axes]
        counts = np.histogramdd(columns, edges, weights=data.weights)[0]
        options |= {"observables": list(axes), "at_centres": not fitted.integrate_bins}
        return BinnedChannel(name, counts, components, edges=edges[0] if len(edges) == 1 else edges, **options)
    wanted = {key: fitted.ranges.get(key, [(x.lower, x.upper)]) for key, x in (axes | given).items()}
    events = selected_events({key: data.columns[key] for key in wanted}, data.weights, wanted, f"channel {name!r}")
    if events.weights is not None and (events.weights > 0).all():  # RooFit takes weights as numbers of events
        events = Events(events.columns, events.weights, left_out=events.left_out)
    return UnbinnedChannel(name, events, components, conditional=list(given), **options)


def _edges_of_rows(data: Data, axes: Mapping[str, Observable]) -> list[Floats] | None:
    """The bins at whose centres the rows lie, if they stand for a histogram that fills the observables' ranges."""
    if data.weights is None or (data.weights < 0).any() or ((data.weights == 1).all() and not data.is_binned):
        return None
    found = []
    for name, x in axes.items():
        points = np.unique(data.columns[name])
        if isinstance(x, Category) or not x.is_finite or not np.isfinite(points).all():
            return None
        # Combine keeps one binning for all channels, so the rows' own spacing is tried too.
        bins = round((x.upper - x.lower) / np.diff(points).min(initial=x.upper - x.lower))
        candidates = [np.linspace(x.lower, x.upper, bins + 1)] if 1 < bins <= 2 * len(points) else []
        if name in data.binnings and np.isfinite([data.binnings[name].low, data.binnings[name].high]).all():
            candidates.insert(0, data.binnings[name].edges)
        if (edges := next((edges for edges in candidates if _fits(edges, points, x)), None)) is None:
            return None
        found.append(edges)
    return found if np.prod([len(edges) for edges in found], dtype=float) <= MAX_BINS else None


def _fits(edges: Floats, points: Floats, x: Observable) -> bool:
    """Whether the points are bin centres, and the range ends on edges."""
    centres, slack = (edges[1:] + edges[:-1]) / 2, 1e-6 * np.diff(edges).min()
    nearest = centres[(edges.searchsorted(points) - 1).clip(0, len(centres) - 1)]
    return bool(
        (abs(nearest - points) <= slack).all() and all(abs(edges - e).min() <= slack for e in (x.lower, x.upper))
    )
