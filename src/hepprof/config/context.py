"""What a section needs from the rest of the config in order to build its part of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from hepprof.config.document import Node
from hepprof.config.parameters import Names
from hepprof.config.schema import Section, option
from hepprof.config.sources import Histograms, Patterns, PerChannel, Placeholders, Source
from hepprof.model.histograms import Histogram
from hepprof.model.parts import Channel


class Declared(Protocol):
    """The top-level keys that sections look up."""

    @property
    def channels(self) -> Mapping[str, object]: ...
    @property
    def shapes(self) -> Mapping[str, Any]: ...
    @property
    def histograms(self) -> Patterns: ...
    @property
    def is_simulated(self) -> bool: ...


@dataclass
class OwnData:
    """A channel's data for its own shapes. If one asks for them, the channel is first drafted with stand-ins."""

    is_draft: bool = True
    is_wanted: bool = False
    visible: Channel | None = None


@dataclass(frozen=True)
class Context:
    """The config at one mass. `root` has its lines."""

    config: Declared
    root: Node
    names: Names
    histograms: Histograms
    placeholders: Placeholders
    own_data: OwnData = field(default_factory=OwnData)
    first: object = None  # the `FirstModel`, if channels have sWeights


class ChannelSection(Section):
    """Keys that every kind of channel takes. Its `type` is `template` unless stated."""

    masked: bool = option("Leave it out of fits. It can still be predicted.", False)


@dataclass(frozen=True)
class Site:
    """One sample in one channel. `file` is the pattern for the file of its nominal histogram."""

    context: Context
    channel: str
    sample: str
    file: str | None
    placeholders: Placeholders

    def pick(self, values: PerChannel[Any], at: Node) -> tuple[Any, Node]:
        return values.pick(self.channel, self.context.config.channels, at)

    def read(self, source: Source, at: Node) -> Histogram:
        return self.context.histograms.get(source, self.file, self.placeholders, at)
