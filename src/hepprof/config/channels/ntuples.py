"""The `ntuples` of a config: what to fill, and how the histograms join its channels, samples and systematics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hepprof.config.document import Node
from hepprof.config.schema import Many, Named, Section, option
from hepprof.errors import ModelError
from hepprof.model.names import selected

if TYPE_CHECKING:
    from hepprof.io.ntuples.filled import Filled
    from hepprof.io.ntuples.filling import Booking
    from hepprof.model.histograms import Histogram

_FILE = "(ntuples).root"  # stands for the filled histograms wherever a config names a file


class RegionSection(Section):
    """A template channel whose histograms are filled from the samples' events."""

    observable: str = option("The formula to histogram.", ...)
    selection: str | None = option("The events to keep.")
    bins: tuple[int, float, float] | None = option("The number of bins, the low end and the high end.")
    edges: list[float] | None = option("The bin edges, in place of `bins`.")
    rebin: Many[float] | None = option("How many bins to join, or a list of the edges to keep.")
    flow: str | None = option("`drop` (the default) or `fold`: what becomes of events outside the bins.")
    label: str | None = option("The title of the axis, for plots.")


class _Source(Section):
    files: Many[str] | None = option("Files or patterns, relative to the config.")
    tree: str | None = option("The TTree or RNTuple, if not the usual one.")
    weight: str | None = option("The formula for an event's weight.")
    normalisation: str | None = option("A factor on all events: a number, or a formula such as `140 * 0.83`.")

    def keywords(self, at: Node) -> dict[str, Any]:
        from hepprof.formula.compile.program import Program
        from hepprof.formula.parser import parse

        if self.normalisation is None:
            return self.given()
        with at["normalisation"].blamed():
            return self.given() | {"normalisation": float(Program([parse(self.normalisation, ())], ())(())[0])}


class TruthSection(Section):
    """Splits a sample into `NAME_0`, `NAME_1`, ... with a free strength each, and `NAME_outside`, for `unfold`."""

    observable: str = option("The formula of the generator-level variable.", ...)
    edges: list[float] = option("Its bin edges.", ...)
    selection: str | None = option("The fiducial region.")
    weight: str | None = option("A generated event's weight, if the sample's own corrects for the detector too.")
    luminosity: float | None = option("What the generated events are divided by, to give a cross-section.")
    strength: str | None = option("The stem of the strengths' names, if not `r`. They need no declaration.")


class EventSampleSection(_Source):
    """A process, or with the name `data` the observed events."""

    files: Many[str] = option(_Source.model_fields["files"].description or "", ...)
    selection: str | None = option("A selection for this sample alone.")
    sum_of_weights: str | None = option("Divide by the total of this formula over all entries, before any selection.")
    sum_tree: str | None = option("The tree for that total, if not the sample's own.")
    regions: Many[str] | None = option("The regions that hold it, if not all: names or patterns.")
    truth: TruthSection | None = option("Its generator-level bins, if it is to be unfolded.")


class SideSection(_Source):
    """`up` or `down` of a systematic. What is given replaces the sample's own."""

    factor: str | None = option("A formula that multiplies the weight.")
    branches: dict[str, str] | None = option("Branches to read in place of others, as in `{met: met_up}`.")


class EventSystematicSection(Section):
    """One entry, or a list that shares its parameter. It becomes a `normsys` and a `histosys` that keeps the total."""

    up: SideSection | None = option("The events at +1. If only one side is given, the other mirrors it.")
    down: SideSection | None = option("The events at -1.")
    samples: Many[str] | None = option("The samples that it acts on, if not all but the data: names or patterns.")
    regions: Many[str] | None = option("The regions where it acts, if not all.")
    symmetrise: bool | None = option("Put both sides at half their difference from the nominal.")
    smooth: int | None = option("The number of passes of a 1-2-1 filter over the ratio to the nominal.")
    theory: bool | None = option("Divide out its effect on the generated spectrum of a sample with `truth`.")
    group: str | None = option("The group of its parameter.")


class NtuplesSection(Section):
    """Its regions, samples and systematics join those at the top level, where they can be given further keys."""

    tree: str | None = option("The usual TTree or RNTuple, if a file has several.")
    regions: Named[RegionSection] = option("By name.", ...)
    samples: Named[EventSampleSection] = option("By name.", ...)
    systematics: Named[Many[EventSystematicSection]] = option("By name.", {})
    prune: float | None = option("Drop an effect on a total or a shape that is less than this fraction.")

    def booking(self, root: Node) -> "Booking":
        from hepprof.io.ntuples import Region, Sample, Systematic, Truth, Variation
        from hepprof.io.ntuples.declarations import DATA
        from hepprof.io.ntuples.filling import Booking

        known = {"regions": list(self.regions), "samples": [name for name in self.samples if name != DATA]}

        def chosen(given: dict[str, Any]) -> dict[str, Any]:
            return given | {key: selected(given[key], known[key], key[:-1]) for key in known if key in given}

        regions, samples, systematics = [], [], []
        for name, region in self.regions.items():
            with root["regions"][name].blamed():
                rebin = region.rebin or [1.0]
                step: dict[str, Any] = {"rebin": int(rebin[0])} if len(rebin) == 1 and rebin[0].is_integer() else {}
                regions.append(Region(name, **region.given() | step))
        for name, sample in self.samples.items():
            with (at := root["samples"][name]).blamed():
                truth: dict[str, Any] = {"truth": sample.truth and Truth(**sample.truth.given())}
                samples.append(Sample(name, **self.given("tree") | chosen(sample.keywords(at)) | truth))
        for name, entries in self.systematics.items():
            for index, entry in enumerate(entries or root["systematics"][name].fail(f"{name!r} is empty")):
                with (at := root["systematics"][name][index]).blamed():
                    sides: dict[str, Any] = {
                        key: Variation(**side.keywords(at[key])) for key, side in entry.given("up", "down").items()
                    }
                    options = chosen(entry.given("samples", "regions", "symmetrise", "smooth", "theory"))
                    systematics.append(Systematic(name, **sides | options))
        with root.blamed():
            return Booking(regions, samples, systematics, **self.given("prune"))


def joined(root: Node, section: NtuplesSection, filled: "Filled") -> tuple[Node, dict[tuple[str, str], "Histogram"]]:
    """The config with entries for all that was filled, and the histograms that they name."""
    from hepprof.io.ntuples.declarations import DATA
    from hepprof.model.templates.modifiers import NormSys

    at, histograms = root["ntuples"], dict[tuple[str, str], Any]()

    def stored(histogram: Any) -> str:
        histograms[_FILE, str(len(histograms))] = histogram
        return f"{_FILE}:{len(histograms) - 1}"

    channels: dict[str, Any] = {region: {} for region in filled.regions}
    pieces = {name: [*one.samples, f"{name}_outside"] for name, one in filled.generated.items()}
    names = (piece for name in section.samples if name != DATA for piece in pieces.get(name, [name]))
    samples: dict[str, Any] = {name: {"channels": [], "histogram": {}} for name in names}
    strengths = {s: r for one in filled.generated.values() for s, r in zip(one.samples, one.strengths, strict=True)}
    for name, strength in strengths.items():
        samples[name]["scale"] = strength
    systematics: dict[str, list[Any]] = {}
    for region, name in ((region, name) for region, held in filled.regions.items() for name in held.samples):
        source = stored(filled.histogram(region, name))
        if name == DATA:
            channels[region]["data"] = source
            continue
        samples[name]["channels"].append(region)
        samples[name]["histogram"][region] = source
        for modifier in filled.modifiers(region, name):
            kind, spelt = ("normsys", repr) if isinstance(modifier, NormSys) else ("histosys", stored)
            group = next(filter(None, (entry.group for entry in section.systematics[modifier.name])), None)
            entry = {"type": kind, "samples": name, "channels": region, "group": group}
            sides = {"up": spelt(modifier.up), "down": spelt(modifier.down)}
            systematics.setdefault(modifier.name, []).append(entry | sides)
    for region in (region for region, entry in channels.items() if not entry):
        if not isinstance(root.value, dict) or not root.value.keys() & {"asimov", "toy", "histograms", "channels"}:
            at["regions"][region].fail(f"region {region!r} has no data; add a sample called {DATA!r}, or 'asimov'")
    added = {"channels": channels, "samples": samples, "systematics": systematics}
    entries = {key: _with(root, key, made, at["regions" if key == "channels" else key]) for key, made in added.items()}
    if strengths:
        entries["parameters"] = _with(root, "parameters", {name: {} for name in strengths.values()}, at["samples"])
        entries["poi"] = root["poi"] if root["poi"] is not root else _node([*dict.fromkeys(strengths.values())], at)
    assert isinstance(root.value, dict)
    return replace(root, value=root.value | entries), histograms


def _with(root: Node, key: str, made: Mapping[str, Any], at: Node) -> Node:
    """A top-level section, with what the ntuples add to it."""
    own = root[key] if root[key] is not root else replace(at, value=None)
    if isinstance(own.value, list) and all(isinstance(node.value, str) for node in own.value):
        own = replace(own, value={str(node.value): replace(node, value=None) for node in own.value})
    if not isinstance(own.value, dict | None):
        return own  # the schema says what is wrong with it
    entries = dict(own.value or {})
    for name, content in made.items():
        new, old = _node(content, at[name]), entries.get(name)
        if old is not None and isinstance(new.value, list):
            new = replace(new, value=[*(old.value if isinstance(old.value, list) else [old]), *new.value])
        elif old is not None and old.value is not None and isinstance(new.value, dict):
            with old.blamed():
                if not isinstance(old.value, dict):
                    raise ModelError(f"{name}: expected lines of 'key: value'")
                for clash in sorted(old.value.keys() & new.value.keys()):
                    old[clash].fail(f"{clash!r} of {name!r} already comes from 'ntuples'")
            new = replace(old, value=old.value | new.value)
        entries[name] = new
    return replace(own, value=entries)


def _node(content: Any, at: Node) -> Node:
    if isinstance(content, dict):
        return replace(at, value={key: _node(item, at) for key, item in content.items()})
    return replace(at, value=[_node(item, at) for item in content] if isinstance(content, list) else content)
