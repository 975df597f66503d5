"""Template channels, put together from the config's `samples` and `systematics`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from hepprof.errors import ModelError
from hepprof.io.config.context import ChannelSection, Context, Site
from hepprof.io.config.document import Node
from hepprof.io.config.schema import Many, Section, flag_or, matches, matching, option
from hepprof.io.config.sources import OneSource, Sources, Texts, address, file_pattern, filled
from hepprof.io.config.systematics import Systematic, Variation
from hepprof.model.histograms import Histogram
from hepprof.model.modifiers import Modifier, Morphing
from hepprof.model.samples import Sample
from hepprof.model.templates import TemplateChannel


class MorphingSection(Section):
    """How a sample's `histosys` variations combine. By default their shifts add."""

    logarithmic: bool | None = option("Multiply their ratios instead.")
    floor: float | None = option("No bin goes below this.")
    keep_total: bool | None = option("Rescale the result to the nominal sum.")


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


class _Use(NamedTuple):
    """One entry of a systematic, with its line."""

    key: str
    entry: Systematic
    at: Node

    def name(self, channel: str, sample: str, context: Context) -> str:
        known = {**context.placeholders, "systematic": self.key, "channel": channel, "sample": sample}
        with self.at["name"].blamed():
            return filled(self.entry.name or self.entry.default_name, known)


class TemplateSection(ChannelSection):
    """Observed counts, predicted by the `samples`."""

    alias: str | None = option("What `{channel}` stands for in the names of histograms, if not its own name.")
    data: OneSource | None = option("The observed histogram, if not by the pattern `data`.")
    edges: list[float] | None = option("The bin edges of numbers given in place, for plots.")
    label: str | None = option("The title of the axis, for plots.")
    mc_stat: Annotated[Any, flag_or("scaled")] = option(
        "MC statistics: `true` as in HistFactory, `scaled` as in Combine, or `false`.", True
    )

    def prepare(self, name: str, context: Context) -> None:
        nuisances = context.names.nuisances
        for sample in _samples_in(name, context):
            for use in _uses_on(name, sample, context):
                if isinstance(use.entry, Variation):
                    parameter = use.name(name, sample, context)
                    groups = {nuisances.get(parameter), use.entry.group} - {None}
                    if len(groups) > 1:
                        use.at["group"].fail(f"{parameter!r} is already in the group {nuisances[parameter]!r}")
                    nuisances[parameter] = groups.pop() if groups else None

    def build(self, name: str, at: Node, context: Context) -> TemplateChannel:
        with at["alias"].blamed():
            stored = name if self.alias is None else filled(self.alias, context.placeholders)
        patterns = context.config.histograms
        site = Site(context, name, "data", patterns.file, {**context.placeholders, "channel": stored, "sample": "data"})
        samples = [_sample(replace(site, sample=sample)) for sample in _samples_in(name, context)]
        if not samples:
            at.fail(f"channel {name!r} has no samples")
        if not context.config.is_simulated:
            source = self.data if self.data is not None else patterns.data or patterns.nominal
            data = site.read(source, at["data"])
        else:
            data = Histogram(np.zeros_like(samples[0].histogram.values))
        return TemplateChannel(name, data, samples, **self.given("mc_stat", "edges", "label"))


def check_selections(context: Context) -> None:
    """Refuse a pattern that matches nothing, and a sample or systematic that ends up nowhere."""
    config = context.config
    channels = [name for name, channel in config.channels.items() if isinstance(channel, TemplateSection)]
    homes = {}
    for name, sample in config.samples.items():
        at = context.root["samples"][name]
        homes[name] = _checked(sample, "channels", channels, at)
        if not homes[name]:
            at.fail(f"sample {name!r} is in no channel")
    for key, entry, at in _uses(context):
        chosen = _checked(entry, "channels", channels, at)
        if not any(chosen & homes[sample] for sample in _checked(entry, "samples", config.samples, at)):
            at.fail(f"systematic {key!r} acts on nothing: none of its samples is in any of its channels")


def _checked(section: Section, key: str, names: Iterable[str], at: Node) -> set[str]:
    for field in (key, f"except_{key}"):
        for index, pattern in enumerate(getattr(section, field)):
            with at[field][index].blamed():
                matching([pattern], names, key.removesuffix("s"))
    return {name for name in names if _selects(section, key, name)}


def _selects(section: Section, key: str, name: str) -> bool:
    wanted, unwanted = (any(matches(name, item) for item in getattr(section, k)) for k in (key, f"except_{key}"))
    return wanted and not unwanted


def _samples_in(channel: str, context: Context) -> list[str]:
    return [name for name, sample in context.config.samples.items() if _selects(sample, "channels", channel)]


def _uses(context: Context) -> Iterator[_Use]:
    for key, entries in context.config.systematics.items():
        at = context.root["systematics"][key]
        if not entries:
            at.fail(f"systematic {key!r} is empty")
        yield from (_Use(key, entry, at[index]) for index, entry in enumerate(entries))


def _uses_on(channel: str, sample: str, context: Context) -> Iterator[_Use]:
    for use in _uses(context):
        if _selects(use.entry, "samples", sample) and _selects(use.entry, "channels", channel):
            yield use


def _sample(site: Site) -> Sample:
    context = site.context
    section, at = context.config.samples[site.sample], context.root["samples"][site.sample]
    source, line = context.config.histograms.nominal, at
    if section.histogram is not None:
        source, line = site.pick(section.histogram, at["histogram"])
    site = _aliased(site, "sample", site.sample, section.alias, at)
    nominal = site.read(source, line)
    if isinstance(source, str):
        placeholders = {**site.placeholders, "nominal": address(source, None, site.placeholders)[1]}
        site = replace(site, file=file_pattern(source, site.file), placeholders=placeholders)
    options: dict[str, Any] = {"mc_stat": section.mc_stat, "morphing": Morphing(**section.morphing.given())}
    if section.scale is not None:
        options["scale"] = context.names.formula(*site.pick(section.scale, at["scale"]))
    if section.variances is not None:
        options["variances"] = site.read(*site.pick(section.variances, at["variances"]))
    systematics: dict[tuple[type, str], Modifier] = {}
    for use in _uses_on(site.channel, site.sample, context):
        with use.at.blamed(f"sample {site.sample!r} in channel {site.channel!r}: "):
            name = use.name(site.channel, site.sample, context)
            modifier = use.entry.build(name, _aliased(site, "systematic", use.key, use.entry.alias, use.at), use.at)
            if systematics.setdefault((type(modifier), name), modifier) is not modifier:
                raise ModelError(f"an earlier entry already gives it the {type(modifier).__name__} {name!r}")
    with at.blamed(f"in channel {site.channel!r}: "):
        return Sample(site.sample, nominal, systematics=list(systematics.values()), **options)


def _aliased(site: Site, placeholder: str, name: str, alias: str | None, at: Node) -> Site:
    with at["alias"].blamed():
        stored = name if alias is None else filled(alias, site.placeholders)
    return replace(site, placeholders={**site.placeholders, placeholder: stored})
