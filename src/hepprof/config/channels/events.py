"""Events that a config reads, as columns or filled into bins."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Protocol

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter

from hepprof.arrays import Floats
from hepprof.config.context import Context
from hepprof.config.document import Node
from hepprof.config.schema import LISTS, Many, Section, option
from hepprof.config.sources import OneSource, Source, filled, located
from hepprof.errors import HepprofError, InputError, check_choice
from hepprof.io.inputs import current_inputs, noted
from hepprof.model.estimated_weights import has_lost_its_fit, histogram_of
from hepprof.model.histograms import Axis, Histogram, checked_edges
from hepprof.model.observables import Category, Observable

MAX_BINS = 1_000_000
_WEIGHT = ""  # no observable has this name


class EventSource(Protocol):
    def read(self, names: Sequence[str], context: Context, at: Node) -> tuple[dict[str, Floats], Floats | None]: ...


class EventsSection(Section):
    """Events from files or in place. A plain file name will do. Its texts may hold `{channel}` and `{mass}`."""

    file: Many[str] | None = option("ROOT files with a TTree or RNTuple, or CSV files.")
    values: dict[str, list[float]] | None = option("The columns themselves, in place of a file.")
    tree: str | None = option("The TTree or RNTuple, if a file has several.")
    selection: str | None = option("A formula of columns that is true for the events to keep.")
    columns: dict[str, str] = option("A formula of columns for each observable that has no column of its name.", {})
    weight: str | None = option("A column, or a formula of columns, that weights each event.")

    def read(self, names: Sequence[str], context: Context, at: Node) -> tuple[dict[str, Floats], Floats | None]:
        """A column for each of the named observables, and the weights."""
        from hepprof.io.events.reader import read_events

        if (self.file is None) == (self.values is None):
            at.fail("events need either 'file' or 'values'")
        for name in self.columns:
            with at["columns"][name].blamed():
                check_choice("observable", name, context.names.observables)
        wanted = {name: self.columns.get(name, name) for name in sorted(names)}
        wanted |= {} if self.weight is None else {_WEIGHT: self.weight}
        with at.blamed():
            wanted = {name: filled(text, context.placeholders) for name, text in wanted.items()}
            options = {key: filled(text, context.placeholders) for key, text in self.given("tree", "selection").items()}
            if self.file is None:
                columns = read_events(self.values, wanted, **options)
            else:
                paths = [located(context.histograms.folder, filled(name, context.placeholders)) for name in self.file]
                key = tuple(map(noted, paths)), tuple(wanted.items()), tuple(options.items())
                cache = current_inputs().made
                if key not in cache:
                    cache[key] = read_events(paths, wanted, **options)
                columns = cache[key]
        return {name: columns[name] for name in names}, columns.get(_WEIGHT)

    def refuse_lost_sweights(self, names: Sequence[str], context: Context, at: Node) -> None:
        """As data, such weights would give errors that leave their fit out."""

        def factors() -> Iterator[Any]:
            for name in re.findall(r"`[^`]*`|[A-Za-z_][\w.]*", filled(self.weight or "", context.placeholders)):
                with suppress(HepprofError):  # it may be a function's name
                    yield self.model_copy(update={"weight": name}).read([], context, at)[1]

        if self.weight is not None and has_lost_its_fit(self.read(names, context, at)[1], factors()):
            at["weight"].fail(
                "these are sWeights, and a file holds no record of their fit, so errors would leave that fit out. Put "
                "its channel into this config, and write 'sweights: {from: CHANNEL, component: NAME}' in place of "
                "'data'. To take them as exact all the same, give the channel 'known_weights: true'"
            )


def _histogram_or_events(value: Any) -> Source | EventsSection:
    source: Source | EventsSection = TypeAdapter(
        EventsSection if isinstance(value, dict) else OneSource
    ).validate_python(value)
    return source


Events = Annotated[
    EventsSection, BeforeValidator(lambda value: {"file": value} if isinstance(value, str | list) else value)
]
Contents = Annotated[Source | EventsSection, PlainValidator(_histogram_or_events)]


class Binning(Section):
    edges: Annotated[list[list[float]], LISTS] | None = option(
        "The bin edges, unless a histogram brings them; a list of lists for several axes."
    )
    bins: Many[Annotated[int, Field(ge=1, le=MAX_BINS)]] | None = option(
        "In place of `edges`: the number of equal bins over each observable's range."
    )

    def binned(
        self,
        contents: Source | EventSource | None,
        axes: Sequence[Observable],
        context: Context,
        at: Node,
        key: str,
    ) -> Histogram:
        """The histogram that `at[key]` names or fills; an empty one if there are no contents."""
        edges = self._edges(axes, at)
        binning = None if edges is None else tuple(map(Axis, edges))
        if isinstance(contents, str | list):
            found = context.histograms.get(contents, context.config.histograms.file, context.placeholders, at[key])
            if binning is None:
                return found
            fits = found.values.shape == tuple(len(axis.edges) - 1 for axis in binning)
            if not (fits and all(map(Axis.matches, found.axes or (), binning))):
                at[key].fail("this histogram does not have the bins that 'edges' or 'bins' gives")
            return Histogram(found.values, found.variances, binning, found.outside)
        if edges is None:
            at.fail("give 'edges' or 'bins'")
        if contents is None:
            return Histogram(np.zeros([len(bins) - 1 for bins in edges]), None, binning)
        columns, weights = contents.read([x.name for x in axes], context, at[key])
        points = np.column_stack(list(columns.values()))

        def sums(numbers: Floats | None) -> Floats:
            return np.asarray(np.histogramdd(points, edges, weights=numbers)[0])

        made = Histogram(sums(None)) if weights is None else histogram_of(weights, sums)
        outside = ((points < [bins[0] for bins in edges]) | (points > [bins[-1] for bins in edges])).any(axis=1)
        return replace(made, axes=binning, outside=float((outside if weights is None else weights[outside]).sum()))

    def _edges(self, axes: Sequence[Observable], at: Node) -> list[Floats] | None:
        given = self.given("edges", "bins")
        if not given:
            return None
        if len(given) > 1:
            at["bins"].fail("give 'edges' or 'bins', not both")
        ((key, entries),) = given.items()
        with at[key].blamed():
            if len(entries) != len(axes):
                raise InputError(
                    f"'{key}' is for {len(entries)} axes, but the observables are {[x.name for x in axes]}"
                )
            if np.prod(self.bins or [len(bins) - 1 for bins in entries], dtype=float) > MAX_BINS:
                raise InputError(f"this is over the limit of {MAX_BINS:,} bins")
            if self.bins is not None:
                if not all(x.is_finite for x in axes):
                    raise InputError("an open range has no equal bins; give 'edges'")
                entries = [
                    x.edges if isinstance(x, Category) else np.linspace(x.lower, x.upper, count + 1)
                    for x, count in zip(axes, self.bins, strict=True)
                ]
            return [checked_edges(bins, repr(x.name)) for x, bins in zip(axes, entries, strict=True)]
