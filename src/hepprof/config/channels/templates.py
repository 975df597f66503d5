"""Template channels, put together from the config's `samples` and `systematics`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from hepprof.config.channels.systematics import Systematic, Variation
from hepprof.config.context import ChannelSection, Context, Site
from hepprof.config.document import Node
from hepprof.config.schema import Many, Section, flag_or, option
from hepprof.config.sources import OneSource, Sources, Texts, address, file_pattern, filled
from hepprof.errors import ModelError
from hepprof.model.histograms import Histogram
from hepprof.model.names import selected
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.interpolated import morphed_sample, start_value
from hepprof.model.templates.modifiers import Modifier, Morphing
from hepprof.model.templates.samples import Sample


class MorphingSection(Section):
    """How a sample's `histosys` variations combine. By default their shifts add."""

    logarithmic: bool | None = option("Multiply their ratios instead.")
    floor: float | None = option("No bin goes below this.")
    keep_total: bool | None = option("Rescale the result to the nominal sum.")


class MorphSection(Section):
    """A sample that follows a mass or a width, between templates at some of its values."""

    parameter: str = option("A declared parameter with bounds within the templates' values, or a formula.", ...)
    templates: dict[float, Sources] = option("The histogram at each value. May be given by channel.", ...)
    method: str | None = option("`horizontal` (the default) moves the quantiles, and `vertical` each bin's content.")
    degree: int | None = option("Fit a polynomial of this degree through the templates, in place of a spline.")
    reference: float | None = option("The template that shape variations vary, if not that at the start value.")


class SampleSection(Section):
    """A process, in every template channel unless `channels` says otherwise."""

    channels: Many[str] = option("The channels that hold it: names, or patterns with `*` and `?`.", ["*"])
    except_channels: Many[str] = option("Channels to leave out of those.", [])
    alias: str | None = option("What `{sample}` stands for in the names of histograms, such as `signal_m{mass}`.")
    histogram: Sources | None = option("Its histogram, if not by the pattern `nominal`. May be given by channel.")
    variances: Sources | None = option("The sums of squared weights, if not the histogram's own.")
    scale: Texts | None = option("A formula that multiplies it. May be given by channel.")
    mc_stat: Annotated[Any, flag_or("separate")] = option(
        "`false` ignores its variances; `separate` gives it parameters of its own.", True
    )
    morphing: MorphingSection = option("How its shape variations combine.", MorphingSection())
    morph: MorphSection | None = option("In place of one histogram: templates at several values of a mass or width.")


class _Use(NamedTuple):
    """One entry of a systematic, with its line."""

    key: str
    entry: Systematic
    at: Node

    def name(self, channel: str, sample: str, context: Context) -> str:
        known = {**context.placeholders, "systematic": self.key, "channel": channel, "sample": sample}
        with self.at["name"].blamed():
            return filled(self.entry.name or self.entry.default_name, known)


class _Placed(NamedTuple):
    """A sample in one channel, with the systematics that act on it there."""

    section: SampleSection
    uses: list[_Use]


Layout = dict[str, dict[str, _Placed]]  # by channel and sample


class TemplateSection(ChannelSection):
    """Observed counts, predicted by the `samples`."""

    alias: str | None = option("What `{channel}` stands for in the names of histograms, if not its own name.")
    data: OneSource | None = option("The observed histogram, if not by the pattern `data`.")
    edges: list[float] | None = option("The bin edges of numbers given in place, for plots.")
    label: str | None = option("The title of the axis, for plots.")
    mc_stat: Annotated[Any, flag_or("histfactory", "scaled")] = option(
        "MC statistics: `true` for Poisson terms, `histfactory` or `scaled` for HistFactory's or Combine's Gaussian "
        "ones, or `false`.",
        True,
    )
    data_errors: str | None = option(
        "If the data's variances are not their contents: `weighted` for weighted events, `poisson` for pseudo-data."
    )

    def build(self, name: str, at: Node, context: Context, placed: Mapping[str, _Placed]) -> TemplateChannel:
        with at["alias"].blamed():
            stored = name if self.alias is None else filled(self.alias, context.placeholders)
        patterns = context.config.histograms
        site = Site(context, name, "data", patterns.file, {**context.placeholders, "channel": stored, "sample": "data"})
        samples = [_sample(replace(site, sample=sample), *entry) for sample, entry in placed.items()]
        if not samples:
            at.fail(f"channel {name!r} has no samples")
        if not context.config.is_simulated:
            source = self.data if self.data is not None else patterns.data or patterns.nominal
            data = site.read(source, at["data"])
        else:
            data = Histogram(np.zeros_like(samples[0].histogram.values))
        return TemplateChannel(name, data, samples, **self.given("mc_stat", "data_errors", "edges", "label"))


def layout_of(
    channels: Mapping[str, object],
    samples: Mapping[str, SampleSection],
    systematics: Mapping[str, list[Systematic]],
    root: Node,
) -> Layout:
    """Where each sample and systematic goes. Refuses a pattern that matches nothing, and one that ends up nowhere."""
    layout: Layout = {name: {} for name, channel in channels.items() if isinstance(channel, TemplateSection)}
    for name, sample in samples.items():
        at = root["samples"][name]
        for channel in _chosen(sample, "channels", layout, at) or at.fail(f"sample {name!r} is in no channel"):
            layout[channel][name] = _Placed(sample, [])
    for key, entries in systematics.items():
        for index, entry in enumerate(entries or root["systematics"][key].fail(f"systematic {key!r} is empty")):
            at = root["systematics"][key][index]
            where, whom = _chosen(entry, "channels", layout, at), _chosen(entry, "samples", samples, at)
            places = [layout[channel][name] for channel in where for name in whom & layout[channel].keys()]
            if not places:
                at.fail(f"systematic {key!r} acts on nothing: none of its samples is in any of its channels")
            for placed in places:
                placed.uses.append(_Use(key, entry, at))
    return layout


def announce_nuisances(layout: Layout, context: Context) -> None:
    """Make the systematics' parameters known, with their groups, before any formula is read."""
    nuisances = context.names.nuisances
    uses = ((channel, name, use) for channel in layout for name, one in layout[channel].items() for use in one.uses)
    for channel, sample, use in uses:
        if isinstance(use.entry, Variation):
            parameter = use.name(channel, sample, context)
            groups = {nuisances.get(parameter), use.entry.group} - {None}
            if len(groups) > 1:
                use.at["group"].fail(f"{parameter!r} is already in the group {nuisances[parameter]!r}")
            nuisances[parameter] = groups.pop() if groups else None


def _chosen(section: Section, key: str, names: Collection[str], at: Node) -> set[str]:
    """Those of the names that match the section's `key` and not its `except_key`."""
    wanted, unwanted = set[str](), set[str]()
    for field, found in ((key, wanted), (f"except_{key}", unwanted)):
        for index, pattern in enumerate(getattr(section, field)):
            with at[field][index].blamed():
                found.update(selected([pattern], names, key.removesuffix("s")))
    return wanted - unwanted


def _sample(site: Site, section: SampleSection, uses: list[_Use]) -> Sample:
    context, at = site.context, site.context.root["samples"][site.sample]
    source, line = context.config.histograms.nominal, at
    if section.histogram is not None:
        source, line = site.pick(section.histogram, at["histogram"])
    if section.morph is not None:
        for key in section.given("histogram", "variances", "morphing").keys() & at.value.keys():  # type: ignore[union-attr]
            at[key].fail(f"{key!r} does not apply to a sample with 'morph'")
        variable = context.names.formula(section.morph.parameter, at["morph"]["parameter"])
        sources = {value: site.pick(one, at["morph"]["templates"]) for value, one in section.morph.templates.items()}
        with at["morph"].blamed():  # the patterns of varied histograms start from the reference's name
            varied = start_value(variable) if section.morph.reference is None else section.morph.reference
        source, line = sources.get(varied) or next(iter(sources.values()), (source, line))
    site = _aliased(site, "sample", site.sample, section.alias, at)
    nominal = site.read(source, line)
    templates = {} if section.morph is None else {value: site.read(*one) for value, one in sources.items()}
    if isinstance(source, str):
        placeholders = {**site.placeholders, "nominal": address(source, None, site.placeholders)[1]}
        site = replace(site, file=file_pattern(source, site.file), placeholders=placeholders)
    options: dict[str, Any] = {"mc_stat": section.mc_stat, "morphing": Morphing(**section.morphing.given())}
    if section.scale is not None:
        options["scale"] = context.names.formula(*site.pick(section.scale, at["scale"]))
    if section.variances is not None:
        options["variances"] = site.read(*site.pick(section.variances, at["variances"]))
    systematics: dict[tuple[type, str], Modifier] = {}
    for use in uses:
        with use.at.blamed(f"sample {site.sample!r} in channel {site.channel!r}: "):
            name = use.name(site.channel, site.sample, context)
            modifier = use.entry.build(name, _aliased(site, "systematic", use.key, use.entry.alias, use.at), use.at)
            if systematics.setdefault((type(modifier), name), modifier) is not modifier:
                raise ModelError(f"an earlier entry already gives it the {type(modifier).__name__} {name!r}")
    with at.blamed(f"in channel {site.channel!r}: "):
        if section.morph is not None:
            del options["morphing"]
            options |= section.morph.given("method", "degree", "reference")
            return morphed_sample(site.sample, variable, templates, systematics=list(systematics.values()), **options)
        return Sample(site.sample, nominal, systematics=list(systematics.values()), **options)


def _aliased(site: Site, placeholder: str, name: str, alias: str | None, at: Node) -> Site:
    with at["alias"].blamed():
        stored = name if alias is None else filled(alias, site.placeholders)
    return replace(site, placeholders={**site.placeholders, placeholder: stored})
